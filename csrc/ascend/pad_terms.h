// The part of a pad's gradient that DMA lines up: every term of a tile is loaded to the start of a
// buffer, wherever it lies in GM, so the additions are plain aligned ones.
#pragma once

#include "copy.h"
#include "kernel_operator.h"
#include "pad_walk.h"

namespace layoutops {

template <typename T>
class PadTermSum {
 public:
  __aicore__ inline PadTermSum(AscendC::TPipe& pipe, __gm__ uint8_t* src, const PadWalk& walk,
                               int32_t tile_elems)
      : walk_(walk), src_(GlobalAt<T>(src)), tile_elems_(tile_elems) {
    pipe.InitBuffer(in_, 2, tile_elems * sizeof(T));
  }

  // Starts to load the first term. The caller may work on the vector unit until Finish.
  __aicore__ inline void Start(const PadSource& source, const Rows& rows) {
    source_ = source;
    rows_ = rows;
    elems_ = static_cast<int32_t>(rows.count * rows.ub_pitch_elems);
    Load(source.offset_elems);
  }

  // `partials` has room for one tile for each axis with several terms.
  __aicore__ inline void Finish(const AscendC::LocalTensor<float>& total,
                                const AscendC::LocalTensor<float>& partials) {
    partials_ = partials;
    Sum<kPadAxes - 1>(total, 0, source_.offset_elems);
  }

 private:
  // The sum over the first kAxes of the summation order. The partial sums before `spare` are taken.
  // Each level starts from its first term, not from zero, which would turn -0.0 into +0.0.
  template <int32_t kAxes>
  __aicore__ inline void Sum(const AscendC::LocalTensor<float>& dst, int32_t spare,
                             int64_t offset_elems) {
    if constexpr (kAxes == 0) {
      if (offset_elems != source_.offset_elems) Load(offset_elems);
      Widen(dst);
    } else {
      const int32_t axis = walk_.sum_order[kAxes - 1];
      const int64_t step_elems = walk_.axes[axis].period * walk_.axes[axis].src_stride_elems;
      for (int64_t j = 0; j < source_.terms[axis]; ++j) {
        const AscendC::LocalTensor<float> term = j == 0 ? dst : partials_[spare * tile_elems_];
        Sum<kAxes - 1>(term, j == 0 ? spare : spare + 1, offset_elems + j * step_elems);
        if (j == 0) continue;
        AscendC::Add(dst, dst, term, elems_);
        AscendC::PipeBarrier<PIPE_V>();
      }
    }
  }

  __aicore__ inline void Load(int64_t offset_elems) {
    const AscendC::LocalTensor<T> term = in_.template AllocTensor<T>();
    CopyIn(term, src_[offset_elems], rows_);
    in_.EnQue(term);
  }

  __aicore__ inline void Widen(const AscendC::LocalTensor<float>& dst) {
    AscendC::LocalTensor<T> term = in_.template DeQue<T>();
    if constexpr (sizeof(T) == sizeof(float)) {
      // An exact move. DataCopy is not documented from VECIN to VECOUT, where dst may be.
      AscendC::Adds(dst.ReinterpretCast<int32_t>(), term.template ReinterpretCast<int32_t>(),
                    int32_t{0}, elems_);
    } else {
      AscendC::Cast(dst, term, AscendC::RoundMode::CAST_NONE, elems_);
    }
    AscendC::PipeBarrier<PIPE_V>();
    in_.FreeTensor(term);
  }

  const PadWalk& walk_;
  AscendC::GlobalTensor<T> src_;
  AscendC::TQue<AscendC::TPosition::VECIN, 1> in_;
  AscendC::LocalTensor<float> partials_;
  PadSource source_;
  Rows rows_;
  int32_t tile_elems_;
  int32_t elems_;  // of the current tile in UB: whole blocks, the ends of its rows included
};

// The one rounding of a half type's sum: to nearest even, as torch rounds.
template <typename T>
__aicore__ inline void RoundSums(const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<float>& sums, int64_t elems) {
  AscendC::Cast(dst, sums, AscendC::RoundMode::CAST_RINT, static_cast<uint32_t>(elems));
  AscendC::PipeBarrier<PIPE_V>();
}

}  // namespace layoutops
