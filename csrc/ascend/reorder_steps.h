// The vector unit's part of a reorder: block copies and square transposes between two UB buffers.
#pragma once

#include "kernel_operator.h"
#include "reorder_structs.h"
#include "split.h"

namespace layoutops {

// Runs the steps of a program. A square is kBlockElems<T> blocks, one for each of its rows.
template <typename T>
class StepRunner {
 public:
  using Buffer = AscendC::LocalTensor<T>;

  __aicore__ inline void Init(AscendC::TPipe& pipe) { pipe.InitBuffer(spare_, kReorderSpareBytes); }

  __aicore__ inline static void Clear(const Buffer& buffer, uint32_t blocks) {
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Duplicate(buffer.template ReinterpretCast<uint16_t>(), static_cast<uint16_t>(0),
                       static_cast<int32_t>(blocks * kBlockWords));
  }

  __aicore__ inline void Run(const ReorderStep& step, const Buffer& dst, const Buffer& src) {
    if (step.clear_blocks > 0) Clear(dst, step.clear_blocks);
    AscendC::PipeBarrier<PIPE_V>();

    uint32_t index[kReorderStepLoops] = {};
    uint32_t src_block = 0;
    uint32_t dst_block = 0;
    for (;;) {
      Repeat(step, dst, dst_block, src, src_block);
      uint32_t level = 1;
      for (; level < step.loop_count; ++level) {
        const ReorderLoop& loop = step.loops[level];
        src_block += loop.src_blocks;
        dst_block += loop.dst_blocks;
        if (++index[level] < loop.count) break;
        index[level] = 0;
        src_block -= loop.count * loop.src_blocks;
        dst_block -= loop.count * loop.dst_blocks;
      }
      if (level == step.loop_count) return;
    }
  }

 private:
  static constexpr uint32_t kBytes = kBlockBytes;
  static constexpr uint32_t kBlockWords = kBlockElems<uint16_t>;
  static constexpr uint32_t kListSize = 16;
  static constexpr uint32_t kMaxRepeats = 255;

  // The step's first loop, in as few instructions as the repeat field allows.
  __aicore__ inline void Repeat(const ReorderStep& step, const Buffer& dst, uint32_t dst_block,
                                const Buffer& src, uint32_t src_block) {
    ReorderLoop repeats = step.loops[0];
    for (uint32_t left = step.loops[0].count; left > 0; left -= repeats.count) {
      repeats.count = left < kMaxRepeats ? left : kMaxRepeats;
      const Buffer to = dst[dst_block * kBytes / sizeof(T)];
      const Buffer from = src[src_block * kBytes / sizeof(T)];
      if (step.transposes) {
        TransposeSquares(Address(to), Address(from), step.group, repeats);
      } else {
        CopyBlocks(to, from, step.group, repeats);
      }
      src_block += repeats.count * repeats.src_blocks;
      dst_block += repeats.count * repeats.dst_blocks;
    }
  }

  __aicore__ inline static void CopyBlocks(const Buffer& dst, const Buffer& src,
                                           const ReorderLoop& group, const ReorderLoop& repeats) {
    const AscendC::CopyRepeatParams strides(
        static_cast<uint16_t>(group.dst_blocks), static_cast<uint16_t>(group.src_blocks),
        static_cast<uint16_t>(repeats.dst_blocks), static_cast<uint16_t>(repeats.src_blocks));
    AscendC::Copy(dst.template ReinterpretCast<uint16_t>(),
                  src.template ReinterpretCast<uint16_t>(),
                  static_cast<uint64_t>(group.count * kBlockWords),
                  static_cast<uint8_t>(repeats.count), strides);
  }

  // TransDataTo5HD takes 16 blocks whatever the type: a quarter of a square of bytes, one square
  // of 16-bit elements, or two squares of 32-bit elements.
  __aicore__ inline void TransposeSquares(uint64_t dst, uint64_t src, const ReorderLoop& rows,
                                          const ReorderLoop& repeats) {
    const uint32_t dst_row_bytes = rows.dst_blocks * kBytes;
    const uint32_t src_row_bytes = rows.src_blocks * kBytes;
    uint64_t to[kListSize];
    uint64_t from[kListSize];
    if constexpr (sizeof(T) == 1) {
      for (uint32_t dst_half = 0; dst_half < 2; ++dst_half) {
        if (dst_half > 0) AscendC::PipeBarrier<PIPE_V>();  // both halves write the same blocks
        List<kListSize>(from, src + dst_half * kListSize * src_row_bytes, src_row_bytes);
        for (uint32_t src_half = 0; src_half < 2; ++src_half) {
          List<kListSize>(to, dst + src_half * kListSize * dst_row_bytes, dst_row_bytes);
          Issue(to, from, repeats, dst_half > 0, src_half > 0);
        }
      }
    } else if constexpr (sizeof(T) == 2) {
      List<kListSize>(from, src, src_row_bytes);
      List<kListSize>(to, dst, dst_row_bytes);
      Issue(to, from, repeats);
    } else {
      // The two squares are read from the halves of one list, and written to the even and the odd
      // entries of the other. The first half of the repeats is paired with the second.
      constexpr uint32_t kRows = kListSize / 2;
      const ReorderLoop pairs{repeats.count / 2, repeats.src_blocks, repeats.dst_blocks};
      const uint32_t src_half_bytes = pairs.count * pairs.src_blocks * kBytes;
      const uint32_t dst_half_bytes = pairs.count * pairs.dst_blocks * kBytes;
      if (pairs.count > 0) {
        List<kRows>(from, src, src_row_bytes);
        List<kRows>(from + kRows, src + src_half_bytes, src_row_bytes);
        List<kRows, 2>(to, dst, dst_row_bytes);
        List<kRows, 2>(to + 1, dst + dst_half_bytes, dst_row_bytes);
        Issue(to, from, pairs);
      }
      if (repeats.count % 2 != 0) {
        List<kRows>(from, src + 2 * src_half_bytes, src_row_bytes);
        List<kRows>(from + kRows, src + 2 * src_half_bytes, src_row_bytes);
        List<kRows, 2>(to, dst + 2 * dst_half_bytes, dst_row_bytes);
        List<kRows, 2>(to + 1, Address(spare_.template Get<T>()), kBytes);
        AscendC::PipeBarrier<PIPE_V>();  // the last odd square also wrote the spare blocks
        Issue(to, from, {1, 0, 0});
      }
    }
  }

  __aicore__ inline static uint64_t Address(const Buffer& buffer) {
    return (uint64_t)buffer.GetPhyAddr();
  }

  template <uint32_t kCount, uint32_t kEvery = 1>
  __aicore__ inline static void List(uint64_t* list, uint64_t first, uint32_t spacing_bytes) {
    for (uint32_t i = 0; i < kCount; ++i) list[i * kEvery] = first + i * spacing_bytes;
  }

  __aicore__ inline static void Issue(uint64_t* to, uint64_t* from, const ReorderLoop& repeats,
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
