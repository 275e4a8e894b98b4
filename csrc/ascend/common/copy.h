// Copies of equally spaced rows between GM and UB. Only this file knows the limits of a DMA
// instruction: callers may ask for any number of rows at any GM pitch.
#pragma once

#include "common/split.h"
#include "kernel_operator.h"

namespace layoutops {

// Pitches run from the start of one row to the start of the next, and are ignored for one row.
// The UB pitch is a whole number of blocks, and at least the row's length.
struct Rows {
  int64_t count;
  int64_t length_elems;
  int64_t gm_pitch_elems;
  int64_t ub_pitch_elems;
};

namespace dma {

constexpr int64_t kMaxRows = 4095;
constexpr int64_t kMaxGapBytes = 0xFFFFFFFF;  // on Atlas A2 and A3; the 950 allows more

// As many instructions as `rows` needs. Only a load has padding, of `padding_elems` on the left.
template <bool kToUb, typename T>
__aicore__ inline void Copy(const AscendC::LocalTensor<T>& ub, const AscendC::GlobalTensor<T>& gm,
                            Rows rows, const AscendC::DataCopyPadExtParams<T>& padding,
                            int64_t padding_elems = 0) {
  if (rows.count <= 0 || rows.length_elems <= 0) return;
  if (rows.gm_pitch_elems == rows.length_elems && rows.ub_pitch_elems == rows.length_elems) {
    rows = {1, rows.count * rows.length_elems, 0, 0};
  }
  constexpr int64_t kElemBytes = sizeof(T);
  const int64_t gm_gap_bytes = (rows.gm_pitch_elems - rows.length_elems) * kElemBytes;
  const int64_t ub_gap_blocks = rows.ub_pitch_elems / kBlockElems<T> -
                                DivUp(rows.length_elems + padding_elems, kBlockElems<T>);
  // Rows that overlap, run backwards or lie too far apart have no gap that an instruction can hold.
  const int64_t step = gm_gap_bytes >= 0 && gm_gap_bytes <= kMaxGapBytes ? kMaxRows : 1;
  for (int64_t row = 0; row < rows.count; row += step) {
    AscendC::DataCopyExtParams params;
    params.blockCount = static_cast<uint16_t>(Least(step, rows.count - row));
    params.blockLen = static_cast<uint32_t>(rows.length_elems * kElemBytes);
    const auto gm_gap = static_cast<uint32_t>(params.blockCount > 1 ? gm_gap_bytes : 0);
    const auto ub_gap = static_cast<uint32_t>(params.blockCount > 1 ? ub_gap_blocks : 0);
    params.srcStride = kToUb ? gm_gap : ub_gap;
    params.dstStride = kToUb ? ub_gap : gm_gap;
    const auto ub_elems = static_cast<uint32_t>(row * rows.ub_pitch_elems);
    if constexpr (kToUb) {
      AscendC::DataCopyPad(ub[ub_elems], gm[row * rows.gm_pitch_elems], params, padding);
    } else {
      AscendC::DataCopyPad(gm[row * rows.gm_pitch_elems], ub[ub_elems], params);
    }
  }
}

}  // namespace dma

// GM to UB. The rest of each row's last block is overwritten with values of no use.
template <typename T>
__aicore__ inline void CopyIn(const AscendC::LocalTensor<T>& dst,
                              const AscendC::GlobalTensor<T>& src, const Rows& rows) {
  dma::Copy<true>(dst, src, rows, AscendC::DataCopyPadExtParams<T>());
}

// GM to UB. Each row lands `left_elems` (a block at most) into its place in UB. Those cells, and
// the rest of the row's last block, get `fill`.
template <typename T>
__aicore__ inline void CopyInFilled(const AscendC::LocalTensor<T>& dst,
                                    const AscendC::GlobalTensor<T>& src, const Rows& rows, T fill,
                                    int64_t left_elems = 0) {
  // The tail must be asked for: with no padding on either side it repeats the row's first element.
  const int64_t used_elems = left_elems + rows.length_elems;
  const int64_t right_elems = RoundUpTo(used_elems, kBlockElems<T>) - used_elems;
  const AscendC::DataCopyPadExtParams<T> padding(true, static_cast<uint8_t>(left_elems),
                                                 static_cast<uint8_t>(right_elems), fill);
  dma::Copy<true>(dst, src, rows, padding, left_elems);
}

// UB to GM. Exactly the rows' bytes are written.
template <typename T>
__aicore__ inline void CopyOut(const AscendC::GlobalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& src, const Rows& rows) {
  dma::Copy<false>(src, dst, rows, AscendC::DataCopyPadExtParams<T>());
}

// A GM argument of a kernel, as elements of T. One that `streams` passes L2 by.
template <typename T>
__aicore__ inline AscendC::GlobalTensor<T> GlobalAt(__gm__ uint8_t* address, bool streams = false) {
  AscendC::GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
  if (streams) tensor.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);
  return tensor;
}

}  // namespace layoutops
