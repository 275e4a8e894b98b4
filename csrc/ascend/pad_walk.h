// Finds what a place in the destination reads. Shared by all the pad kernels, in both directions.
#pragma once

#include "copy.h"
#include "kernel_operator.h"
#include "pad_structs.h"

namespace layoutops {

constexpr int32_t kPadLastAxis = kPadAxes - 1;

// The source of a run: consecutive destination indices that read consecutive source indices and
// have as many terms each.
struct PadSource {
  int64_t length;
  int64_t offset_elems;  // of the first index's first term
  int64_t terms[kPadAxes];
  bool hole;
};

// Narrows `source` to the run that starts at `index` on one more axis. With `repeats`, the caller
// can repeat a period itself, so a run that starts with one goes on to the end of the axis.
__aicore__ inline PadSource Descend(const PadWalk& walk, PadSource source, int32_t axis,
                                    int64_t index, bool repeats = false) {
  const PadAxisMap& map = walk.axes[axis];
  if (source.hole || index < map.lo || index >= map.hi) {
    source.length = (!source.hole && index < map.lo ? map.lo : map.extent) - index;
    source.hole = true;
    return source;
  }
  const int64_t residue = (index - map.lo + map.phase) % map.period;
  const bool extra = residue < map.extra;
  source.length = map.hi - index;
  if (!repeats || residue != 0) {
    source.length = Least(source.length, (extra ? map.extra : map.period) - residue);
  }
  source.offset_elems += (map.base + residue) * map.src_stride_elems;
  source.terms[axis] = map.terms + (extra ? 1 : 0);
  return source;
}

// The run along `run_axis` that starts at `unit`, a flat index over the axes up to that one.
__aicore__ inline PadSource Locate(const PadWalk& walk, int32_t run_axis, int64_t unit,
                                   bool repeats = false) {
  int64_t index[kPadAxes] = {};
  for (int32_t axis = run_axis; axis > 0; --axis) {
    index[axis] = unit % walk.axes[axis].extent;
    unit /= walk.axes[axis].extent;
  }
  index[0] = unit;
  PadSource source = {0, 0, {1, 1, 1, 1}, false};
  for (int32_t axis = 0; axis <= run_axis; ++axis) {
    source = Descend(walk, source, axis, index[axis], repeats);
  }
  return source;
}

__aicore__ inline Range PadShare(const PadWalk& walk) {
  const int64_t core = AscendC::GetBlockIdx();
  return {walk.shares[core], walk.shares[core + 1]};
}

// Writes the fill to the first `elems` of `dst`, and to the rest of their last block.
template <typename T>
__aicore__ inline void FillHole(const PadWalk& walk, const AscendC::LocalTensor<T>& dst,
                                int64_t elems) {
  const int64_t words = DivUp(elems, kBlockElems<T>) * kBlockElems<uint32_t>;
  AscendC::Duplicate(dst.template ReinterpretCast<uint32_t>(), walk.fill_bits,
                     static_cast<int32_t>(words));
  AscendC::PipeBarrier<PIPE_V>();
}

}  // namespace layoutops
