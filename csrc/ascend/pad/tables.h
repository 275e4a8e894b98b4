// Builds Gather's offset tables on the vector unit, once for each core: a scalar loop over a table
// would outlast the rest of the kernel, and a table from the host would be one more input.
#pragma once

#include "common/indices.h"
#include "kernel_operator.h"
#include "pad/walk.h"

namespace layoutops {

class PadTableBuilder : Indices {
 public:
  __aicore__ inline PadTableBuilder(const PadGatherTiling& tiling, const Lane& scratch,
                                    int32_t elem_bytes)
      : tiling_(tiling),
        scratch_(scratch),
        temp_(scratch),
        outside_(scratch[tiling.lane_elems]),
        cells_(scratch[2 * tiling.lane_elems]),
        elem_bytes_(elem_bytes) {}

  __aicore__ inline void Build(const AscendC::LocalTensor<uint32_t>& tables) {
    const Lane entries = tables.ReinterpretCast<float>();
    BuildForResult(entries, tiling_.tile_units, false);
    if (tiling_.rolled_table_elems) BuildForResult(entries[tiling_.rolled_table_elems], 1, true);
    for (int32_t i = 1; i < tiling_.region_count; ++i) {
      const PadRegion& region = tiling_.regions[i];
      BuildForSums(entries, region, 0);
      if (region.table_offsets_elems[1] != region.table_offsets_elems[0])
        BuildForSums(entries, region, 1);
    }
  }

 private:
  // Where each cell of a destination tile is found, once all sums are made.
  __aicore__ inline void BuildForResult(const Lane& table, int32_t units, bool across_pole) {
    const int32_t run_axis = tiling_.run_axis;
    int32_t extents[kPadAxes] = {};
    for (int32_t axis = run_axis + 1; axis < kPadAxes; ++axis) {
      extents[axis] = static_cast<int32_t>(tiling_.walk.axes[axis].extent);
    }
    const int32_t size = units * tiling_.dst_unit_elems;
    for (int32_t first = 0; first < size; first += count) {
      Unravel(first, size, extents, run_axis);
      if (tiling_.src_units < tiling_.tile_units) Wrap(Index(run_axis), 0, tiling_.src_units);
      bool holes = false;
      for (int32_t axis = run_axis + 1; axis < kPadAxes; ++axis) {
        const PadAxisMap& map = tiling_.walk.axes[axis];
        const bool rolls = across_pole && axis == run_axis + 1;
        if (rolls && tiling_.walk.backward) Roll(Index(axis), map.extent);
        holes = ClampHoles(axis, holes);
        map.edge == kPadWraps ? ToWrappedHome(axis) : ToTurnedHome(axis);
        if (rolls && !tiling_.walk.backward) Roll(Index(axis), map.src_extent);
      }
      const Lane entries = table[first];
      Address(entries, kPadAxes);
      if (holes) {  // the fill lies after every region
        AddScaled(entries, outside_, kBeyondUb);
        AtMost(entries, entries, tiling_.hole_offset_elems);
      }
      Scale(entries, entries, elem_bytes_);
      ToIntegers(entries);
    }
  }

  // Where term 0 or term 1 of each of a region's sums is found.
  __aicore__ inline void BuildForSums(const Lane& tables, const PadRegion& region, int32_t term) {
    const int32_t axis = region.axis;
    const PadAxisMap& map = tiling_.walk.axes[axis];
    const PadSum& sum = map.sums[region.sum];
    if (term >= sum.terms) return;
    for (int32_t first = 0; first < region.size_elems; first += count) {
      Unravel(first, region.size_elems, region.extents, axis);
      if (sum.steps[term] < 0) {
        Divide(cells_, Index(axis), 0, map.grain);
        AddScaled(Index(axis), cells_, -2 * map.grain);
      }
      if (const int64_t start = sum.first + term * sum.gap) Shift(Index(axis), Index(axis), start);
      const Lane entries = tables[region.table_offsets_elems[term] + first];
      Address(entries, axis);
      Scale(entries, entries, elem_bytes_);
      ToIntegers(entries);
    }
  }

  // Takes the next lane's worth of an array's cells, and gives each its index on every axis. The
  // array has `outermost` first, then the tile's other axes in order.
  __aicore__ inline void Unravel(int32_t first, int32_t size, const int32_t* extents,
                                 int32_t outermost) {
    count = static_cast<int32_t>(Least(tiling_.lane_elems, size - first));
    int32_t order[kPadAxes] = {};
    int32_t inner = 0;
    for (int32_t axis = kPadLastAxis; axis >= tiling_.run_axis; --axis) {
      if (axis != outermost) order[inner++] = axis;
    }
    order[inner] = outermost;
    CountFrom(Index(order[0]), first);
    for (int32_t i = 0; i < inner; ++i) {
      Split(Index(order[i + 1]), Index(order[i]), extents[order[i]]);
    }
  }

  // Moves indices out of the axis's holes, and makes outside_ positive for those that moved.
  // Returns whether outside_ is in use, given whether it already was.
  __aicore__ inline bool ClampHoles(int32_t axis, bool in_use) {
    const PadAxisMap& map = tiling_.walk.axes[axis];
    if (map.hi - map.lo == map.extent) return in_use;
    const Lane index = Index(axis);
    const Lane moved = in_use ? temp_ : outside_;
    Scale(moved, index, -1);
    AtLeast(index, index, map.lo);
    AtMost(index, index, map.hi - 1);
    AddScaled(moved, index, 1);
    Multiply(moved, moved);
    if (in_use) AddScaled(outside_, moved, 1);
    return true;
  }

  __aicore__ inline void ToWrappedHome(int32_t axis) {
    const PadAxisMap& map = tiling_.walk.axes[axis];
    const int64_t shift = map.phase - map.lo;
    if (map.hi + shift > map.period) Wrap(Index(axis), shift, map.period);
    if (map.base + shift != 0) Shift(Index(axis), Index(axis), map.base + shift);
  }

  __aicore__ inline void ToTurnedHome(int32_t axis) {
    const PadAxisMap& map = tiling_.walk.axes[axis];
    const int64_t phase = map.phase / map.grain, period = map.period / map.grain;
    const Lane cells = map.grain > 1 ? cells_ : Index(axis);
    if (map.grain > 1) Split(cells, Index(axis), map.grain);
    Shift(cells, cells, phase);
    if (map.edge == kPadClamps) {
      AtLeast(cells, cells, 0);
      AtMost(cells, cells, period - 1);
    } else {
      Wrap(cells, 0, period);
      Scale(temp_, cells, -1);
      Shift(temp_, temp_, map.mirror);
      AscendC::Min(cells, cells, temp_, count);
      Then();
    }
    if (map.grain > 1) AddScaled(Index(axis), cells, map.grain);
  }

  __aicore__ inline void Roll(const Lane& index, int64_t size) {
    Shift(index, index, size / 2);
    Wrap(index, 0, size);
  }

  // A cell's newest value is in the last region, of those before `end_axis`, that has it. Later
  // regions have higher offsets, so that is the largest offset once the others are made negative.
  __aicore__ inline void Address(const Lane& dst, int32_t end_axis) {
    const PadRegion& tile = tiling_.regions[0];
    Scale(dst, Index(tiling_.run_axis), tile.strides_elems[tiling_.run_axis]);
    AddStrides(dst, tile, tiling_.run_axis + 1);
    for (int32_t i = 1; i < tiling_.region_count && tiling_.regions[i].axis < end_axis; ++i) {
      const PadRegion& region = tiling_.regions[i];
      const PadAxisMap& map = tiling_.walk.axes[region.axis];
      const PadSum& sum = map.sums[region.sum];
      const int64_t last = sum.home + sum.count - 1;
      Shift(temp_, Index(region.axis), -last);
      AtLeast(temp_, temp_, 0);
      Scale(temp_, temp_, -kBeyondUb);
      if (sum.home > map.base) {  // some homes lie before it too
        Shift(cells_, Index(region.axis), -sum.home);
        AtMost(cells_, cells_, 0);
        AddScaled(temp_, cells_, kBeyondUb);
      }
      Shift(temp_, temp_, region.offset_elems - sum.home * region.strides_elems[region.axis]);
      AddStrides(temp_, region, tiling_.run_axis);
      AscendC::Max(dst, dst, temp_, count);
      Then();
    }
  }

  __aicore__ inline void AddStrides(const Lane& dst, const PadRegion& region, int32_t first_axis) {
    for (int32_t axis = first_axis; axis < kPadAxes; ++axis) {
      AddScaled(dst, Index(axis), region.strides_elems[axis]);
    }
  }

  // Takes whole periods off `index`, until index + shift is in [0, period).
  __aicore__ inline void Wrap(const Lane& index, int64_t shift, int64_t period) {
    Divide(temp_, index, shift, period);
    AddScaled(index, temp_, -period);
  }

  __aicore__ inline Lane Index(int32_t axis) const {
    return scratch_[(kPadSpareLanes + axis - tiling_.run_axis) * tiling_.lane_elems];
  }

  const PadGatherTiling& tiling_;
  Lane scratch_;
  Lane temp_;
  Lane outside_;
  Lane cells_;
  int32_t elem_bytes_;
};

}  // namespace layoutops
