// The divisors of a mean: how many windows cover each pixel of the image's box.
#pragma once

#include "flags.h"
#include "fold_box.h"
#include "fold_structs.h"
#include "fold_table.h"
#include "kernel_operator.h"

namespace layoutops::fold {

// The count for a pixel is the product of one count for each axis. The scalar unit writes those
// as lines, and the vector unit multiplies them out. Both are skipped while the counts stay the
// same: from plane to plane, and among tiles that are clear of the image's edges.
class Covers {
 public:
  __aicore__ inline Covers(AscendC::TPipe& pipe, Scratch& scratch, const FoldTiling& tiling,
                           const FoldBox& image)
      : scratch_(scratch), tiling_(tiling), box_elems_(image.ub_elems) {
    if (!tiling.mean) return;
    for (int axis = 0; axis < tiling.rank; ++axis) {
      line_starts_[axis + 1] =
          line_starts_[axis] + tiling.covers[axis].runs * tiling.covers[axis].width;
    }
    pipe.InitBuffer(lines_, line_starts_[tiling.rank] * sizeof(int32_t));
    pipe.InitBuffer(divisors_, box_elems_ * sizeof(float));
  }

  __aicore__ inline void MoveTo(const Cursor& cursor) {
    bool changed = false;
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      const FoldCover& cover = tiling_.covers[axis];
      const int64_t start = FirstWithSameCounts(cover, Least(cursor.At(cover.start), cover.size));
      if (written_ && start == starts_[axis]) continue;
      if (!changed) Fence<AscendC::HardEvent::V_S>();  // the last gathers still read the lines
      changed = true;
      starts_[axis] = start;
      WriteLine(axis);
    }
    written_ = true;
    if (!changed) return;
    Fence<AscendC::HardEvent::S_V>();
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
  // Where every minor index has a major one, the counts repeat with the major step.
  __aicore__ static inline int64_t FirstWithSameCounts(const FoldCover& cover, int64_t start) {
    const int64_t low = Most(0, (cover.minor_count - 1) * cover.minor_step - cover.before);
    const int64_t high =
        Least(cover.size - 1, (cover.major_count - 1) * cover.major_step - cover.before);
    const int64_t reach = (cover.runs - 1) * cover.period + cover.width;
    if (start < low || start + reach - 1 > high) return start;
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

  // A pixel that no window covers has a sum of +0 or is never read, so 1 serves as its count.
  __aicore__ inline void WriteLine(int axis) {
    const FoldCover& cover = tiling_.covers[axis];
    const Ints lines = lines_.Get<int32_t>();
    uint32_t at = line_starts_[axis];
    for (int32_t run = 0; run < cover.runs; ++run) {
      for (int32_t phase = 0; phase < cover.width; ++phase) {
        const int64_t count = Count(cover, starts_[axis] + run * cover.period + phase);
        lines.SetValue(at++, static_cast<int32_t>(Most(count, 1)));
      }
    }
  }

  __aicore__ inline void MultiplyLines(int32_t first) {
    constexpr int32_t kCountBytes = sizeof(int32_t);
    const Lanes lanes(scratch_, first, box_elems_);
    const int32_t count = lanes.count();
    lanes.ReadDigits(tiling_.cover_digits, tiling_.rank);
    const Ints product = lanes.Result();
    const Ints factor = divisors_.Get<int32_t>()[first];  // free until the end
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      // The cells that round a burst up to a block would read past the line.
      const Ints offsets = lanes.Coordinate(axis);
      const int32_t last = line_starts_[axis + 1] - line_starts_[axis] - 1;
      AscendC::Mins(offsets, offsets, last * kCountBytes, count);
      Then();
      AscendC::Gather(axis == 0 ? product : factor, lines_.Get<int32_t>(),
                      offsets.ReinterpretCast<uint32_t>(), line_starts_[axis] * kCountBytes, count);
      Then();
      if (axis > 0) AscendC::Mul(product, product, factor, count);
      Then();
    }
    AscendC::Cast(divisors_.Get<float>()[first], product, AscendC::RoundMode::CAST_RINT, count);
    Then();
  }

  Scratch& scratch_;
  const FoldTiling& tiling_;
  int32_t box_elems_;
  int32_t line_starts_[kFoldRank + 1] = {};
  int64_t starts_[kFoldRank] = {};
  bool written_ = false;
  AscendC::TBuf<AscendC::TPosition::VECCALC> lines_;
  AscendC::TBuf<AscendC::TPosition::VECCALC> divisors_;
};

}  // namespace layoutops::fold
