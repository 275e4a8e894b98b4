// The vector unit's part of a reorder: block copies and square transposes between two UB buffers.
#pragma once

#include "common/split.h"
#include "common/squares.h"
#include "kernel_operator.h"
#include "reorder_structs.h"

namespace layoutops {

// Runs the steps of a program. A square is kBlockElems<T> blocks, one for each of its rows.
template <typename T>
class StepRunner {
 public:
  using Buffer = AscendC::LocalTensor<T>;

  __aicore__ inline void Init(AscendC::TPipe& pipe) { squares_.Init(pipe); }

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

  // The step's first loop, in as few instructions as the repeat field allows.
  __aicore__ inline void Repeat(const ReorderStep& step, const Buffer& dst, uint32_t dst_block,
                                const Buffer& src, uint32_t src_block) {
    ReorderLoop repeats = step.loops[0];
    for (uint32_t left = step.loops[0].count; left > 0; left -= repeats.count) {
      repeats.count = left < kMaxRepeats ? left : kMaxRepeats;
      const Buffer to = dst[dst_block * kBytes / sizeof(T)];
      const Buffer from = src[src_block * kBytes / sizeof(T)];
      if (step.transposes) {
        squares_.Transpose(EvenRows{AddressOf(to), step.group.dst_blocks},
                           EvenRows{AddressOf(from), step.group.src_blocks},
                           {repeats.count, repeats.src_blocks, repeats.dst_blocks});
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

  Squares<T> squares_;
};

}  // namespace layoutops
