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
        List<kListSize>(from, src, dst_half * kListSize, 0);
        for (uint32_t src_half = 0; src_half < 2; ++src_half) {
          List<kListSize>(to, dst, src_half * kListSize, 0);
          Issue(to, from, repeats, dst_half > 0, src_half > 0);
        }
      }
    } else if constexpr (sizeof(T) == 2) {
      List<kListSize>(from, src, 0, 0);
      List<kListSize>(to, dst, 0, 0);
      Issue(to, from, repeats);
    } else {
      // The two squares are read from the halves of one list, and written to the even and the odd
      // entries of the other. The first half of the repeats is paired with the second.
      constexpr uint32_t kRows = kListSize / 2;
      const Repeats pairs{repeats.count / 2, repeats.src_blocks, repeats.dst_blocks};
      const uint32_t src_half_blocks = pairs.count * pairs.src_blocks;
      const uint32_t dst_half_blocks = pairs.count * pairs.dst_blocks;
      if (pairs.count > 0) {
        List<kRows>(from, src, 0, 0);
        List<kRows>(from + kRows, src, 0, src_half_blocks);
        List<kRows, 2>(to, dst, 0, 0);
        List<kRows, 2>(to + 1, dst, 0, dst_half_blocks);
        Issue(to, from, pairs);
      }
      if (repeats.count % 2 != 0) {
        List<kRows>(from, src, 0, 2 * src_half_blocks);
        List<kRows>(from + kRows, src, 0, 2 * src_half_blocks);
        List<kRows, 2>(to, dst, 0, 2 * dst_half_blocks);
        List<kRows, 2>(to + 1, EvenRows{AddressOf(spare_.template Get<T>()), 1}, 0, 0);
        AscendC::PipeBarrier<PIPE_V>();  // the last odd square also wrote the spare blocks
        Issue(to, from, {1, 0, 0});
      }
    }
  }

 private:
  static constexpr uint32_t kListSize = 16;

  template <uint32_t kCount, uint32_t kEvery = 1, typename Rows>
  __aicore__ inline static void List(uint64_t* list, const Rows& rows, uint32_t first_row,
                                     uint32_t shift_blocks) {
    for (uint32_t i = 0; i < kCount; ++i) {
      list[i * kEvery] = rows(first_row + i) + shift_blocks * kBlockBytes;
    }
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
