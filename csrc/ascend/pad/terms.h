// The part of a pad's gradient that DMA lines up: every term of a tile is loaded to the start of a
// buffer, wherever it lies in GM, so the additions are plain aligned ones.
#pragma once

#include "common/copy.h"
#include "kernel_operator.h"
#include "pad/turner.h"
#include "pad/walk.h"

namespace layoutops {

__aicore__ inline void AddTerm(const AscendC::LocalTensor<float>& sums,
                               const AscendC::LocalTensor<float>& term, int64_t elems) {
  AscendC::Add(sums, sums, term, static_cast<int32_t>(elems));
  AscendC::PipeBarrier<PIPE_V>();
}

template <typename T>
class PadTermSum {
 public:
  __aicore__ inline PadTermSum(AscendC::TPipe& pipe, __gm__ uint8_t* src, const PadWalk& walk,
                               int32_t tile_elems, int32_t turn_elems)
      : walk_(walk),
        src_(GlobalAt<T>(src, walk.streams)),
        turner_(pipe, turn_elems),
        tile_elems_(tile_elems) {
    pipe.InitBuffer(in_, 2, tile_elems * sizeof(T));
    pipe.InitBuffer(unturned_, Most(turn_elems * sizeof(float), kBlockBytes));
  }

  // Starts to load the first term. The caller may work on the vector unit until Finish. If it
  // `turns`, there is one row, and terms that step back along it are loaded and then turned round.
  __aicore__ inline void Start(const PadSource& source, const Rows& rows, bool turns) {
    source_ = source;
    turns_ = turns;
    rows_ = rows;
    elems_ = static_cast<int32_t>(rows.count * rows.ub_pitch_elems);
    Load(source.offset_elems, Falls(kPadLastAxis, 0));
    loaded_ = true;
  }

  // `partials` has room for one tile for each axis with several terms.
  __aicore__ inline void Finish(const AscendC::LocalTensor<float>& total,
                                const AscendC::LocalTensor<float>& partials) {
    partials_ = partials;
    Sum<kPadAxes - 1>(total, 0, source_.offset_elems, false);
  }

 private:
  // The sum over the first kAxes of the summation order. The partial sums before `spare` are taken.
  // Each level starts from its first term, not from zero, which would turn -0.0 into +0.0.
  template <int32_t kAxes>
  __aicore__ inline void Sum(const AscendC::LocalTensor<float>& dst, int32_t spare,
                             int64_t offset_elems, bool falls) {
    if constexpr (kAxes == 0) {
      if (!loaded_) Load(offset_elems, falls);
      loaded_ = false;
      const AscendC::LocalTensor<float> wide = falls ? unturned_.template Get<float>() : dst;
      Widen(wide);
      if (falls) turner_.Turn(dst, wide, static_cast<int32_t>(rows_.length_elems), -1);
    } else {
      const int32_t axis = walk_.sum_order[kAxes - 1];
      const PadTerms& terms = source_.terms[axis];
      for (int64_t j = 0; j < terms.count; ++j) {
        const AscendC::LocalTensor<float> term = j == 0 ? dst : partials_[spare * tile_elems_];
        Sum<kAxes - 1>(term, j == 0 ? spare : spare + 1, offset_elems + terms.OffsetOf(j),
                       falls || Falls(axis, j));
        if (j > 0) AddTerm(dst, term, elems_);
      }
    }
  }

  __aicore__ inline bool Falls(int32_t axis, int64_t term) const {
    return turns_ && axis == kPadLastAxis && source_.terms[axis].steps[term % 2] < 0;
  }

  __aicore__ inline void Load(int64_t offset_elems, bool falls) {
    const AscendC::LocalTensor<T> term = in_.template AllocTensor<T>();
    CopyIn(term, src_[offset_elems - (falls ? rows_.length_elems - 1 : 0)], rows_);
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
  PadTurner<float> turner_;
  AscendC::TBuf<AscendC::TPosition::VECCALC> unturned_;
  AscendC::LocalTensor<float> partials_;
  PadSource source_;
  Rows rows_;
  bool turns_;
  bool loaded_;  // whether the next term is on its way already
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
