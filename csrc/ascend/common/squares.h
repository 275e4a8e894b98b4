// Transposes of squares, whose rows are one UB block each and may lie anywhere.
#pragma once

#include "common/split.h"
#include "kernel_operator.h"

namespace layoutops {

// A 32-bit instruction turns two squares. This is room for an unwanted second one.
constexpr uint32_t kSpareSquareBytes = 256;
constexpr uint32_t kMaxRepeats = 255;

// So many squares, each this many blocks on from the last.
struct Repeats {
  uint32_t count;
  uint32_t src_blocks;
  uint32_t dst_blocks;
};

// The addresses of evenly spaced rows.
struct EvenRows {
  uint64_t first;
  uint32_t spacing_blocks;

  __aicore__ inline uint64_t operator()(uint32_t row) const {
    return first + uint64_t{row} * spacing_blocks * kBlockBytes;
  }
};

template <typename T>
__aicore__ inline uint64_t AddressOf(const AscendC::LocalTensor<T>& tensor) {
  return (uint64_t)tensor.GetPhyAddr();
}

// T is an unsigned integer, and a square has kBlockElems<T> rows. TransDataTo5HD takes 16 blocks
// whatever the type: a quarter of a square of bytes, one of 16-bit elements, or two of 32-bit ones.
template <typename T>
class Squares {
 public:
  __aicore__ inline void Init(AscendC::TPipe& pipe) { pipe.InitBuffer(spare_, kSpareSquareBytes); }

  // `dst` and `src` give the address of each row of the first square. At most kMaxRepeats.
  template <typename Dst, typename Src>
  __aicore__ inline void Transpose(const Dst& dst, const Src& src, const Repeats& repeats) {
    uint64_t to[kListSize];
    uint64_t from[kListSize];
    if constexpr (sizeof(T) == 1) {
      for (uint32_t dst_half = 0; dst_half < 2; ++dst_half) {
        if (dst_half > 0) AscendC::PipeBarrier<PIPE_V>();  // both halves write the same blocks
        List(from, src, dst_half * kListSize);
        for (uint32_t src_half = 0; src_half < 2; ++src_half) {
          List(to, dst, src_half * kListSize);
          Issue(to, from, repeats, dst_half > 0, src_half > 0);
        }
      }
    } else if constexpr (sizeof(T) == 2) {
      List(from, src, 0);
      List(to, dst, 0);
      Issue(to, from, repeats);
    } else {
      // The first half of the repeats is paired with the second.
      const Repeats pairs{repeats.count / 2, repeats.src_blocks, repeats.dst_blocks};
      const uint32_t src_half = pairs.count * pairs.src_blocks;
      const uint32_t dst_half = pairs.count * pairs.dst_blocks;
      if (pairs.count > 0) TransposePairs(dst, src, pairs, dst_half, src_half);
      if (repeats.count % 2 != 0) {
        const EvenRows spare{AddressOf(spare_.template Get<T>()), 1};
        for (uint32_t i = 0; i < kRows; ++i) {
          from[i] = from[kRows + i] = src(i) + 2 * src_half * kBlockBytes;
          to[2 * i] = dst(i) + 2 * dst_half * kBlockBytes, to[2 * i + 1] = spare(i);
        }
        AscendC::PipeBarrier<PIPE_V>();  // the last odd square also wrote the spare blocks
        Issue(to, from, {1, 0, 0});
      }
    }
  }

  // 32-bit squares, each with a twin so many blocks on. The two are read from the halves of one
  // list, and written to the even and the odd entries of the other.
  template <typename Dst, typename Src>
  __aicore__ inline static void TransposePairs(const Dst& dst, const Src& src,
                                               const Repeats& repeats, uint32_t dst_twin,
                                               uint32_t src_twin) {
    uint64_t to[kListSize];
    uint64_t from[kListSize];
    for (uint32_t i = 0; i < kRows; ++i) {
      from[i] = src(i), from[kRows + i] = from[i] + src_twin * kBlockBytes;
      to[2 * i] = dst(i), to[2 * i + 1] = to[2 * i] + dst_twin * kBlockBytes;
    }
    Issue(to, from, repeats);
  }

 private:
  static constexpr uint32_t kListSize = 16, kRows = kListSize / 2;

  template <typename Rows>
  __aicore__ inline static void List(uint64_t* list, const Rows& rows, uint32_t first_row) {
    for (uint32_t i = 0; i < kListSize; ++i) list[i] = rows(first_row + i);
  }

  __aicore__ inline static void Issue(uint64_t* to, uint64_t* from, const Repeats& repeats,
                                      bool dst_high = false, bool src_high = false) {
    // A lone repeat has its strides added before it runs, so they must be zero.
    const bool lone = repeats.count == 1;
    const AscendC::TransDataTo5HDParams params(
        dst_high, src_high, static_cast<uint8_t>(repeats.count),
        static_cast<uint16_t>(lone ? 0 : repeats.dst_blocks),
        static_cast<uint16_t>(lone ? 0 : repeats.src_blocks));
    AscendC::TransDataTo5HD<T>(to, from, params);
  }

  AscendC::TBuf<AscendC::TPosition::VECCALC> spare_;
};

}  // namespace layoutops
