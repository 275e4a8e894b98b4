// The table of Gather offsets that turns a source box into a target box. Each core computes it
// once, on the vector unit, while its first box is on the way.
#pragma once

#include "common/box.h"
#include "common/flags.h"
#include "gather_structs.h"
#include "kernel_operator.h"

namespace layoutops::fold {

using Ints = AscendC::LocalTensor<int32_t>;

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

  __aicore__ inline Ints Vector(int index) { return buffer_.Get<int32_t>()[index * kFoldLanes]; }
  __aicore__ inline AscendC::LocalTensor<float> Wide() { return buffer_.Get<float>(); }

  template <typename T>
  __aicore__ inline AscendC::LocalTensor<T> Narrow() {
    return buffer_.Get<T>()[kChunkElems * sizeof(float) / sizeof(T)];
  }

 private:
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer_;
};

// Integer arithmetic on up to kFoldLanes consecutive positions of a box.
class Lanes {
 public:
  __aicore__ inline Lanes(Scratch& scratch, int32_t first, int32_t box_elems)
      : scratch_(scratch),
        first_(first),
        count_(static_cast<int32_t>(Least(kFoldLanes, box_elems - first))),
        rest_(scratch.Vector(kWindowRank)),
        quotient_(scratch.Vector(kWindowRank + 1)),
        spare_(scratch.Vector(kWindowRank + 2)) {}

  __aicore__ inline int32_t count() const { return count_; }
  __aicore__ inline Ints Coordinate(int axis) const { return scratch_.Vector(axis); }
  __aicore__ inline Ints Result() const { return scratch_.Vector(kWindowRank + 3); }

  // Sets each Coordinate, and Result, to the weighted sum of its digits.
  __aicore__ inline void ReadDigits(const FoldDigits& digits, int rank) const {
    // On Atlas A2 and A3, CreateVecIndex starts with scalar stores, which could overtake the
    // vector instructions that last used the scratch.
    Fence<AscendC::HardEvent::V_S>();
    for (int axis = 0; axis < rank; ++axis) AscendC::Duplicate(Coordinate(axis), 0, count_);
    AscendC::Duplicate(Result(), 0, count_);
    AscendC::CreateVecIndex(rest_, first_, count_);
    Then();
    for (int i = 0; i < digits.count; ++i) {
      const FoldDigit& digit = digits.digits[i];
      DivideRest(digit.ub_pitch_elems);
      AddScaled(digit.axis == kWindowRank ? Result() : Coordinate(digit.axis), quotient_,
                digit.weight);
    }
  }

  // out = floor((in + addend) / divisor).
  __aicore__ inline void Divide(const Ints& out, const Ints& in, int32_t addend,
                                int32_t divisor) const {
    AscendC::Adds(rest_, in, addend, count_);
    Then();
    DivideRest(divisor);
    AscendC::Adds(out, quotient_, 0, count_);
    Then();
  }

  // Sets Result to this axis's part of the source offset, or to kMiss or more if it has none.
  __aicore__ inline void Solve(const FoldLookup& lookup, int axis, int32_t pass) const {
    // Offsets this far apart hold one solution at most, and a pass looks at one such range.
    const auto range = static_cast<int32_t>(Most(lookup.chunked.step, lookup.reached.step));
    const int32_t passed = (lookup.descending ? lookup.passes - 1 - pass : pass) * range;
    AscendC::Duplicate(Result(), 0, count_);
    AscendC::Adds(rest_, Coordinate(axis), lookup.origin - passed, count_);
    Then();
    DivideRest(lookup.reached.step);
    AddQuotient(lookup.reached);
    if (range == 1 && passed == 0) return;
    AscendC::Adds(rest_, rest_, passed, count_);
    Then();
    DivideRest(lookup.chunked.step);
    AddQuotient(lookup.chunked);
    if (lookup.chunked.step > 1) MissUnlessZero(rest_);
  }

 private:
  static constexpr int32_t kMiss = 1 << 20;  // beyond any offset in UB

  // Floor division of rest_, which becomes the remainder. A2 has no integer division. Below 2^21,
  // the half that is added outweighs the rounding errors of the reciprocal and of the product.
  __aicore__ inline void DivideRest(int32_t divisor) const {
    if (divisor == 1) {
      AscendC::Adds(quotient_, rest_, 0, count_);
      Then();
      AscendC::Duplicate(rest_, 0, count_);
      Then();
      return;
    }
    const auto real = spare_.ReinterpretCast<float>();
    AscendC::Cast(real, rest_, AscendC::RoundMode::CAST_RINT, count_);
    Then();
    AscendC::Adds(real, real, 0.5f, count_);
    Then();
    AscendC::Muls(real, real, 1.0f / static_cast<float>(divisor), count_);
    Then();
    AscendC::Cast(quotient_, real, AscendC::RoundMode::CAST_FLOOR, count_);
    Then();
    AddScaled(rest_, quotient_, -divisor);
  }

  __aicore__ inline void AddScaled(const Ints& sum, const Ints& term, int32_t factor) const {
    AscendC::Muls(spare_, term, factor, count_);
    Then();
    AscendC::Add(sum, sum, spare_, count_);
    Then();
  }

  __aicore__ inline void Clamp(const Ints& out, const Ints& in, int32_t low, int32_t high) const {
    AscendC::Maxs(out, in, low, count_);
    Then();
    AscendC::Mins(out, out, high, count_);
    Then();
  }

  // Adds the offset of index quotient_ to Result. An index outside the box is a miss.
  __aicore__ inline void AddQuotient(const FoldIndex& index) const {
    Clamp(spare_, quotient_, 0, index.extent - 1);
    AscendC::Sub(quotient_, quotient_, spare_, count_);
    Then();
    AddScaled(Result(), spare_, index.pitch_bytes);
    MissUnlessZero(quotient_);
  }

  __aicore__ inline void MissUnlessZero(const Ints& values) const {
    Clamp(values, values, -1, 1);
    AscendC::Mul(spare_, values, values, count_);
    Then();
    AddScaled(Result(), spare_, kMiss);
  }

  Scratch& scratch_;
  int32_t first_;
  int32_t count_;
  Ints rest_;
  Ints quotient_;
  Ints spare_;
};

// For each pass and each cell of the target, the byte offset of a term in the source. A cell with
// no term in a pass points at the zeros after the source box, so nothing is masked by multiplying.
class Table {
 public:
  __aicore__ inline Table(AscendC::TPipe& pipe, Scratch& scratch, const FoldTiling& tiling,
                          int32_t element_bytes)
      : pass_elems_(tiling.target.ub_elems) {
    pipe.InitBuffer(buffer_, tiling.passes * pass_elems_ * sizeof(int32_t));
    const Ints all = buffer_.Get<int32_t>();
    for (int32_t first = 0; first < tiling.seed_elems; first += kFoldLanes) {
      Fill(tiling, Lanes(scratch, first, tiling.seed_elems), all[first]);
    }
    for (int32_t copies = 1; copies * tiling.seed_elems < pass_elems_; copies *= 2) {
      const int32_t done = copies * tiling.seed_elems;
      const auto count = static_cast<int32_t>(Least(done, pass_elems_ - done));
      for (int32_t at = 0; at < tiling.passes * pass_elems_; at += pass_elems_) {
        AscendC::Adds(all[at + done], all[at], copies * tiling.seed_shift_bytes, count);
      }
      Then();
    }
    AscendC::Mins(all, all, tiling.source.ub_elems * element_bytes, tiling.passes * pass_elems_);
    Then();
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
  __aicore__ inline void Fill(const FoldTiling& tiling, const Lanes& lanes, const Ints& out) const {
    lanes.ReadDigits(tiling.digits, tiling.rank);
    AscendC::Adds(out, lanes.Result(), 0, lanes.count());
    Then();
    int32_t filled = 1;
    for (int axis = tiling.rank - 1; axis >= 0; --axis) {
      const FoldLookup& lookup = tiling.lookups[axis];
      // Pass 0 comes last because it overwrites what the others start from.
      for (int32_t pass = lookup.passes - 1; pass >= 0; --pass) {
        lanes.Solve(lookup, axis, pass);
        for (int32_t inner = 0; inner < filled; ++inner) {
          AscendC::Add(out[(pass * filled + inner) * pass_elems_], out[inner * pass_elems_],
                       lanes.Result(), lanes.count());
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
