// Replays the copies and adds that the planner has spelled out. Their elements are UB blocks.
#pragma once

#include "common/flags.h"
#include "common/split.h"
#include "kernel_operator.h"
#include "lanes_structs.h"

namespace layoutops::lanes {

using Blocks = AscendC::LocalTensor<float>;  // a copy moves any bits

__aicore__ inline Blocks At(const Blocks& buffer, int32_t block) {
  return buffer[static_cast<uint32_t>(block * kBlockElems<float>)];
}

template <bool kAdds>
__aicore__ inline void Replay(const LanesMove& move, const Blocks& dst, const Blocks& src,
                              int32_t dst_at, int32_t src_at) {
  const AscendC::BinaryRepeatParams added(move.dst_block, move.dst_block, move.src_block,
                                          move.dst_repeat, move.dst_repeat, move.src_repeat);
  const AscendC::CopyRepeatParams copied(move.dst_block, move.src_block, move.dst_repeat,
                                         move.src_repeat);
  const uint64_t mask = move.blocks * kBlockElems<float>;
  for (int32_t turn = move.outer.count; turn > 0; --turn) {
    int32_t to = dst_at, from = src_at;
    for (int32_t left = move.inner.count; left > 0; --left) {
      if constexpr (kAdds) {
        AscendC::Add(At(dst, to), At(dst, to), At(src, from), mask, move.repeats, added);
      } else {
        AscendC::Copy(At(dst, to).ReinterpretCast<uint32_t>(),
                      At(src, from).ReinterpretCast<uint32_t>(), mask, move.repeats, copied);
      }
      to += move.inner.dst_blocks, from += move.inner.src_blocks;
    }
    if constexpr (kAdds) Then();  // the next turn may add to the same blocks
    dst_at += move.outer.dst_blocks, src_at += move.outer.src_blocks;
  }
}

__aicore__ inline void RunPasses(const LanesTiling& tiling, int32_t first, int32_t end,
                                 const Blocks& dst, const Blocks& src) {
  for (int32_t p = first; p < end; ++p) {
    const LanesPass& pass = tiling.passes[p];
    for (int32_t m = pass.first; m < pass.end; ++m) {
      const LanesMove& move = tiling.moves[m];
      const int32_t dst_at = pass.dst_at + move.dst_at, src_at = pass.src_at + move.src_at;
      pass.adds ? Replay<true>(move, dst, src, dst_at, src_at)
                : Replay<false>(move, dst, src, dst_at, src_at);
    }
    Then();
  }
}

}  // namespace layoutops::lanes
