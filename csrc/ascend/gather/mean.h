// The divisors of a mean: how many windows cover each pixel of the image's box.
#pragma once

#include "common/box.h"
#include "common/flags.h"
#include "gather/table.h"
#include "gather_structs.h"
#include "kernel_operator.h"

namespace layoutops::fold {

// The count for a pixel is the product of one count for each axis. Those are written as lines and
// then multiplied out. Both are skipped while the counts stay the same: from plane to plane, and
// among tiles that are clear of the image's edges. A pixel that no window covers has a sum of +0
// or is never read, so 1 serves as its count.
class Covers {
 public:
  __aicore__ inline Covers(AscendC::TPipe& pipe, Scratch& scratch, const FoldTiling& tiling,
                           const BoxLayout& image)
      : scratch_(scratch), tiling_(tiling), box_elems_(image.ub_elems) {
    if (!tiling.mean) return;
    for (int axis = 0; axis < tiling.rank; ++axis) {
      const int64_t elems = RoundUpTo(Length(tiling.covers[axis]), kBlockElems<float>);
      line_starts_[axis + 1] = line_starts_[axis] + static_cast<int32_t>(elems);
    }
    pipe.InitBuffer(lines_, line_starts_[tiling.rank] * sizeof(float));
    pipe.InitBuffer(divisors_, box_elems_ * sizeof(float));
  }

  __aicore__ inline void MoveTo(const Cursor& cursor) {
    bool changed = false;
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      const FoldCover& cover = tiling_.covers[axis];
      const int64_t start = FirstWithSameCounts(cover, Least(cursor.At(cover.start), cover.size));
      if (written_ && start == starts_[axis]) continue;
      changed = true;
      starts_[axis] = start;
      const Lane line = lines_.Get<float>()[line_starts_[axis]];
      if (cover.minor_step == 1 && cover.major_step + Reach(cover) < kFoldMaxCoordinate) {
        for (int32_t first = 0; first < Length(cover); first += kFoldLanes) {
          ComputeLine(line[first], cover, start, Lanes(scratch_, first, Length(cover)));
        }
      } else {
        SearchLine(line, cover, start);
      }
    }
    written_ = true;
    if (!changed) return;
    for (int32_t first = 0; first < box_elems_; first += kFoldLanes) MultiplyLines(first);
  }

  // Divides `values`, which are the box's cells from `first` on.
  __aicore__ inline void Divide(const AscendC::LocalTensor<float>& values, int32_t first,
                                int32_t count) {
#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
    // The 950's default may be one ulp off, and flushes subnormals.
    static constexpr AscendC::DivConfig kExact = {AscendC::DivAlgo::PRECISION_0ULP_FTZ_FALSE};
    AscendC::Div<float, kExact>(values, values, divisors_.Get<float>()[first], count);
#else
    AscendC::Div(values, values, divisors_.Get<float>()[first], count);
#endif
    Then();
  }

 private:
  __aicore__ static inline int32_t Length(const FoldCover& cover) {
    return cover.runs * cover.width;
  }

  __aicore__ static inline int64_t Reach(const FoldCover& cover) {
    return (cover.runs - 1) * cover.period + cover.width;
  }

  // Where every minor index has a major one, the counts repeat with the major step.
  __aicore__ static inline int64_t FirstWithSameCounts(const FoldCover& cover, int64_t start) {
    const int64_t low = Most(0, (cover.minor_count - 1) * cover.minor_step - cover.before);
    const int64_t high =
        Least(cover.size - 1, (cover.major_count - 1) * cover.major_step - cover.before);
    if (start < low || start + Reach(cover) - 1 > high) return start;
    return low + (start - low) % cover.major_step;
  }

  __aicore__ static inline int64_t Count(const FoldCover& cover, int64_t pixel) {
    if (pixel < 0 || pixel >= cover.size) return 0;
    const int64_t padded = pixel + cover.before;
    const int64_t excess = padded - (cover.minor_count - 1) * cover.minor_step;
    const int64_t last = Least(cover.major_count - 1, padded / cover.major_step);
    const int64_t first = excess > 0 ? (excess - 1) / cover.major_step + 1 : 0;
    for (int64_t major = first; major <= last && major - first < cover.cycle; ++major) {
      if ((padded - major * cover.major_step) % cover.minor_step == 0) {
        return (last - major) / cover.cycle + 1;
      }
    }
    return 0;
  }

  // Any geometry, on the scalar unit.
  __aicore__ static inline void SearchLine(const Lane& line, const FoldCover& cover,
                                           int64_t start) {
    Fence<AscendC::HardEvent::V_S>();  // the last gathers still read the line
    for (int32_t run = 0; run < cover.runs; ++run) {
      for (int32_t phase = 0; phase < cover.width; ++phase) {
        const int64_t count = Count(cover, start + run * cover.period + phase);
        line.SetValue(run * cover.width + phase, Real(Most(count, 1)));
      }
    }
    Fence<AscendC::HardEvent::S_V>();
  }

  // With a minor step of 1, the count is the major indices that have begun, less those that have
  // ended. The scalar unit finds both at the line's start, and the lanes add what changes from
  // there, which is small enough for them.
  __aicore__ static inline void ComputeLine(const Lane& out, const FoldCover& cover, int64_t start,
                                            const Lanes& lanes) {
    const int64_t step = cover.major_step;
    const int64_t padded = start + cover.before;
    const int64_t begun = Least(padded / step + 1, cover.major_count);
    const int64_t past = padded - cover.minor_count;  // 0 where major index 0 ends
    const int64_t ended = past < 0 ? 0 : past / step + 1;
    const int64_t since_end = past < 0 ? Most(past + step, -kFoldMaxCoordinate) : past % step;
    const int64_t to_begin = Least(cover.major_count - begun, Reach(cover));

    const int32_t period = cover.runs > 1 ? static_cast<int32_t>(cover.period) : 0;
    lanes.ReadDigits({2, {{cover.width, 0, period}, {1, 0, 1}}}, 1);
    const Lane distance = lanes.Coordinate(0);
    const Lane ending = lanes.Result();
    lanes.Divide(out, distance, padded % step, step);
    lanes.Divide(ending, distance, since_end, step);
    lanes.AtMost(out, out, to_begin);
    lanes.AtLeast(ending, ending, 0);
    lanes.AddScaled(out, ending, -1);
    lanes.Shift(out, out, begun - ended);
    lanes.AtLeast(out, out, 1);
  }

  // The product is exact: a count of 2^24 would take columns of 2^48 elements.
  __aicore__ inline void MultiplyLines(int32_t first) {
    constexpr int32_t kCountBytes = sizeof(float);
    const Lanes lanes(scratch_, first, box_elems_);
    lanes.ReadDigits(tiling_.cover_digits, tiling_.rank);
    const Lane product = divisors_.Get<float>()[first];
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      // The cells that round a burst up to a block would read past the line.
      const Lane offsets = lanes.Coordinate(axis);
      lanes.AtMost(offsets, offsets, (Length(tiling_.covers[axis]) - 1) * kCountBytes);
      lanes.ToIntegers(offsets);
      AscendC::Gather(axis == 0 ? product : lanes.Result(), lines_.Get<float>(),
                      offsets.ReinterpretCast<uint32_t>(), line_starts_[axis] * kCountBytes,
                      lanes.count);
      Then();
      if (axis > 0) lanes.Multiply(product, lanes.Result());
    }
  }

  Scratch& scratch_;
  const FoldTiling& tiling_;
  int32_t box_elems_;
  int32_t line_starts_[kWindowRank + 1] = {};
  int64_t starts_[kWindowRank] = {};
  bool written_ = false;
  AscendC::TBuf<AscendC::TPosition::VECCALC> lines_;
  AscendC::TBuf<AscendC::TPosition::VECCALC> divisors_;
};

}  // namespace layoutops::fold
