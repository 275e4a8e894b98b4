// The table of Gather offsets that turns a source box into a target box. Each core computes it
// once, on the vector unit, while its first box is on the way.
#pragma once

#include "common/box.h"
#include "common/indices.h"
#include "gather_structs.h"
#include "kernel_operator.h"

namespace layoutops::fold {

// Elements are gathered and converted this many at a time, so that the scratch holds a float32
// and a 16-bit copy of them. It also keeps Gather under its 255 repeats.
constexpr int32_t kChunkElems = 4 * kFoldLanes;
static_assert(kChunkElems * (sizeof(float) + sizeof(half)) <= kFoldScratchBytes);

// Working space that holds nothing from one use to the next.
class Scratch {
 public:
  __aicore__ inline explicit Scratch(AscendC::TPipe& pipe) {
    pipe.InitBuffer(buffer_, kFoldScratchBytes);
  }

  __aicore__ inline Lane Vector(int index) { return buffer_.Get<float>()[index * kFoldLanes]; }
  __aicore__ inline AscendC::LocalTensor<float> Wide() { return buffer_.Get<float>(); }

  template <typename T>
  __aicore__ inline AscendC::LocalTensor<T> Narrow() {
    return buffer_.Get<T>()[kChunkElems * sizeof(float) / sizeof(T)];
  }

 private:
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer_;
};

// Up to kFoldLanes consecutive positions of a box.
class Lanes : public Indices {
 public:
  __aicore__ inline Lanes(Scratch& scratch, int32_t first, int32_t box_elems)
      : Indices{static_cast<int32_t>(Least(kFoldLanes, box_elems - first))},
        scratch_(scratch),
        first_(first),
        rest_(scratch.Vector(kWindowRank)),
        quotient_(scratch.Vector(kWindowRank + 1)),
        spare_(scratch.Vector(kWindowRank + 2)) {}

  __aicore__ inline Lane Coordinate(int axis) const { return scratch_.Vector(axis); }
  __aicore__ inline Lane Result() const { return scratch_.Vector(kWindowRank + 3); }

  // Sets each Coordinate, and Result, to the weighted sum of its digits.
  __aicore__ inline void ReadDigits(const FoldDigits& digits, int rank) const {
    CountFrom(rest_, first_);
    for (int axis = 0; axis < rank; ++axis) AscendC::Duplicate(Coordinate(axis), 0.0f, count);
    AscendC::Duplicate(Result(), 0.0f, count);
    Then();
    for (int i = 0; i < digits.count; ++i) {
      const FoldDigit& digit = digits.digits[i];
      Split(quotient_, rest_, digit.ub_pitch_elems);
      AddScaled(digit.axis == kWindowRank ? Result() : Coordinate(digit.axis), quotient_,
                digit.weight);
    }
  }

  // Sets Result to this axis's part of the source offset, or to kBeyondUb or more if it has none.
  __aicore__ inline void Solve(const FoldLookup& lookup, int axis, int32_t pass) const {
    // Offsets this far apart hold one solution at most, and a pass looks at one such range.
    const auto range = static_cast<int32_t>(Most(lookup.chunked.step, lookup.reached.step));
    const int32_t passed = (lookup.descending ? lookup.passes - 1 - pass : pass) * range;
    AscendC::Duplicate(Result(), 0.0f, count);
    Shift(rest_, Coordinate(axis), lookup.origin - passed);
    AddQuotient(lookup.reached);
    if (range == 1 && passed == 0) return;
    Shift(rest_, rest_, passed);
    AddQuotient(lookup.chunked);
    if (lookup.chunked.step > 1) MissUnlessZero(rest_);
  }

 private:
  // Takes whole steps off rest_, and adds their offset to Result. An index outside the box misses.
  __aicore__ inline void AddQuotient(const FoldIndex& index) const {
    Split(quotient_, rest_, index.step);
    AtLeast(spare_, quotient_, 0);
    AtMost(spare_, spare_, index.extent - 1);
    AddScaled(Result(), spare_, index.pitch_bytes);
    AddScaled(quotient_, spare_, -1);
    MissUnlessZero(quotient_);
  }

  __aicore__ inline void MissUnlessZero(const Lane& values) const {
    Multiply(values, values);
    AddScaled(Result(), values, kBeyondUb);
  }

  Scratch& scratch_;
  int32_t first_;
  Lane rest_;
  Lane quotient_;
  Lane spare_;
};

// For each pass and each cell of the target, the byte offset of a term in the source. A cell with
// no term in a pass points at the zeros after the source box, so nothing is masked by multiplying.
class Table {
 public:
  __aicore__ inline Table(AscendC::TPipe& pipe, Scratch& scratch, const FoldTiling& tiling,
                          int32_t element_bytes)
      : pass_elems_(tiling.target.ub_elems) {
    pipe.InitBuffer(buffer_, tiling.passes * pass_elems_ * sizeof(int32_t));
    const Lane all = buffer_.Get<float>();
    for (int32_t first = 0; first < tiling.seed_elems; first += kFoldLanes) {
      Fill(tiling, Lanes(scratch, first, tiling.seed_elems), all[first]);
    }
    for (int32_t copies = 1; copies * tiling.seed_elems < pass_elems_; copies *= 2) {
      const int32_t done = copies * tiling.seed_elems;
      const auto count = static_cast<int32_t>(Least(done, pass_elems_ - done));
      for (int32_t at = 0; at < tiling.passes * pass_elems_; at += pass_elems_) {
        AscendC::Adds(all[at + done], all[at], Real(copies * tiling.seed_shift_bytes), count);
      }
      Then();
    }
    const Indices whole{tiling.passes * pass_elems_};
    whole.AtMost(all, all, tiling.source.ub_elems * element_bytes);
    whole.ToIntegers(all);
  }

  // Gathers `count` cells of the target from cell `first` on, to the start of `out`.
  template <typename T>
  __aicore__ inline void Gather(const AscendC::LocalTensor<T>& out,
                                const AscendC::LocalTensor<T>& source, int32_t pass, int32_t first,
                                int32_t count) {
    AscendC::Gather(out, source, buffer_.Get<uint32_t>()[pass * pass_elems_ + first], 0, count);
    Then();
  }

 private:
  // Passes are numbered like taps, the last axis fastest. Axes are added from the last to the
  // first: each multiplies the passes that are filled so far.
  __aicore__ inline void Fill(const FoldTiling& tiling, const Lanes& lanes, const Lane& out) const {
    lanes.ReadDigits(tiling.digits, tiling.rank);
    lanes.Shift(out, lanes.Result(), 0);
    int32_t filled = 1;
    for (int axis = tiling.rank - 1; axis >= 0; --axis) {
      const FoldLookup& lookup = tiling.lookups[axis];
      // Pass 0 comes last because it overwrites what the others start from.
      for (int32_t pass = lookup.passes - 1; pass >= 0; --pass) {
        lanes.Solve(lookup, axis, pass);
        for (int32_t inner = 0; inner < filled; ++inner) {
          AscendC::Add(out[(pass * filled + inner) * pass_elems_], out[inner * pass_elems_],
                       lanes.Result(), lanes.count);
        }
        Then();
      }
      filled *= lookup.passes;
    }
  }

  int32_t pass_elems_;
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer_;
};

}  // namespace layoutops::fold
