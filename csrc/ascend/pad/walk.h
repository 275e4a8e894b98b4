// Finds what a place in the destination reads. Shared by all the pad kernels, in both directions.
#pragma once

#include "common/copy.h"
#include "kernel_operator.h"
#include "pad_structs.h"

namespace layoutops {

constexpr int32_t kPadLastAxis = kPadAxes - 1;
constexpr int32_t kPadPoleTerms = 3;  // a row itself, and its image across each pole

// Along one axis, the terms of a run's first index. The next index's lie `steps` further on.
struct PadTerms {
  int64_t count;
  int64_t gap_elems;     // from an even term to the next
  int64_t period_elems;  // from any term to the next but one
  int32_t steps[2];      // of the even terms and of the odd ones

  __aicore__ inline int64_t OffsetOf(int64_t term) const {
    return term / 2 * period_elems + term % 2 * gap_elems;
  }
  __aicore__ inline bool Rises() const { return steps[0] == 1 && (count == 1 || steps[1] == 1); }
};

struct PadSource {
  int64_t offset_elems;  // of the first index's first term
  PadTerms terms[kPadAxes];
  bool hole;
  bool rolls;  // it is across a pole, and the axis inside that is still to come
};

// Consecutive destination indices that are all alike. A pole is summed last, and its terms differ
// on the next axis, so each of them is a source of its own.
struct PadRun {
  int64_t length;
  int32_t count;
  PadSource sources[kPadPoleTerms];

  __aicore__ inline bool IsHole() const { return count == 1 && sources[0].hole; }
};

// What the caller can do by itself along an axis.
struct PadSkills {
  bool repeats;        // a period, so that a run that starts with one goes on to the axis's end
  int64_t turn_elems;  // so many elements that do not rise
};

struct PadHome {
  int64_t index;
  int64_t length;
  int32_t step;
};

__aicore__ inline PadHome HomeOf(const PadAxisMap& map, int64_t index, bool repeats) {
  const int64_t left = map.hi - index, place = index - map.lo + map.phase;
  if (map.edge == kPadClamps) {
    if (place < 0) return {index % map.grain, Least(left, -place), 0};
    if (place < map.period) return {place, Least(left, map.period - place), 1};
    return {map.period - map.grain + index % map.grain, left, 0};
  }
  const int64_t residue = place % map.period;
  if (map.edge == kPadWraps) {
    return {map.base + residue, repeats && !residue ? left : Least(left, map.period - residue), 1};
  }
  if (residue < map.src_extent) return {residue, Least(left, map.src_extent - residue), 1};
  const int64_t image = (map.mirror - residue / map.grain) * map.grain + residue % map.grain;
  return {image, Least(left, map.period - residue), -1};
}

// Narrows `source` to the run that starts at `index` on one more axis, and gives that run's length.
__aicore__ inline int64_t Descend(const PadWalk& walk, PadSource& source, int32_t axis,
                                  int64_t index, PadSkills skills) {
  const PadAxisMap& map = walk.axes[axis];
  const bool rolls = source.rolls;
  int64_t length = map.extent - index;
  source.rolls = false;
  if (rolls && walk.backward) {
    index = (index + map.extent / 2) % map.extent;
    length = Least(length, map.extent - index);
  }
  if (source.hole || index < map.lo || index >= map.hi) {
    const bool ends = !source.hole && index < map.lo;
    source.hole = true;
    return ends ? Least(length, map.lo - index) : length;
  }
  PadHome home = HomeOf(map, index, skills.repeats && !rolls);
  if (rolls && !walk.backward) {
    home.index = (home.index + map.src_extent / 2) % map.src_extent;
    length = Least(length, map.src_extent - home.index);
  }
  PadTerms terms = {1, 0, 0, {home.step, home.step}};
  int64_t first = home.index;
  length = Least(length, home.length);
  for (int32_t i = 0; i < map.sum_count; ++i) {
    const PadSum& sum = map.sums[i];
    const int64_t along = home.index - sum.home;
    if (along >= sum.count) continue;
    length = Least(length, along < 0 ? -along : sum.count - along);
    if (along < 0) break;
    const int64_t back = 2 * (along - along % map.grain);
    const int64_t even = sum.steps[0] < 0 ? back : 0, odd = sum.steps[1] < 0 ? back : 0;
    first = sum.first + along - even;
    terms = {sum.terms,
             (sum.gap + even - odd) * map.src_stride_elems,
             sum.period * map.src_stride_elems,
             {sum.steps[0], sum.steps[1]}};
  }
  source.offset_elems += first * map.src_stride_elems;
  source.terms[axis] = terms;
  if (terms.Rises()) return length;
  const int64_t turned = map.grain == 1 ? skills.turn_elems : 0;
  return Least(length, Most(map.grain - index % map.grain, turned));
}

__aicore__ inline void Descend(const PadWalk& walk, PadRun& run, int32_t axis, int64_t index,
                               PadSkills skills) {
  run.length = walk.axes[axis].extent;
  for (int32_t i = 0; i < run.count; ++i) {
    run.length = Least(run.length, Descend(walk, run.sources[i], axis, index, skills));
  }
  if (!walk.axes[axis].pole || run.sources[0].hole) return;
  const PadSource whole = run.sources[0];
  const PadTerms& terms = whole.terms[axis];
  run.count = static_cast<int32_t>(terms.count);
  for (int32_t i = 0; i < run.count; ++i) {
    PadSource& source = run.sources[i];
    source = whole;
    source.offset_elems += terms.OffsetOf(i);
    source.terms[axis].count = 1;
    source.rolls = terms.steps[i % 2] < 0;
  }
}

// The run along `run_axis` that starts at `unit`, a flat index over the axes up to that one.
__aicore__ inline PadRun Locate(const PadWalk& walk, int32_t run_axis, int64_t unit,
                                bool repeats = false) {
  int64_t index[kPadAxes] = {};
  for (int32_t axis = run_axis; axis > 0; --axis) {
    index[axis] = unit % walk.axes[axis].extent;
    unit /= walk.axes[axis].extent;
  }
  index[0] = unit;
  PadRun run = {};
  run.count = 1;
  for (int32_t axis = 0; axis < kPadAxes; ++axis) run.sources[0].terms[axis] = {1, 0, 0, {1, 1}};
  for (int32_t axis = 0; axis <= run_axis; ++axis) {
    Descend(walk, run, axis, index[axis], {repeats, 0});
  }
  return run;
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
