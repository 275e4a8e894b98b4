// DataCopy and DataCopyPad.
#pragma once

#include "buffers.h"

namespace AscendC {

struct DataCopyExtParams {
  using Gap = std::conditional_t<npu_sim::k950, int64_t, uint32_t>;

  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t length, Gap src_gap, Gap dst_gap, uint32_t)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}

  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  Gap srcStride = 0;
  Gap dstStride = 0;
};

template <typename T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool is_pad, uint8_t left, uint8_t right, T value)
      : isPad(is_pad), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue = {};
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& padding) {
  static_assert(npu_sim::k950 || !std::is_same_v<T, bool>, "this chip lacks the dtype");
  npu_sim::Load(
      dst.ub, src.address,
      {sizeof(T), params.blockCount, params.blockLen, params.srcStride, params.dstStride},
      {padding.leftPadding, padding.rightPadding, padding.isPad ? &padding.paddingValue : nullptr});
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params) {
  static_assert(npu_sim::k950 || !std::is_same_v<T, bool>, "this chip lacks the dtype");
  npu_sim::Store(
      dst.address, src.ub,
      {sizeof(T), params.blockCount, params.blockLen, params.dstStride, params.srcStride});
}

// As on the chip, the count is silently rounded down to whole blocks.
template <typename T>
DataCopyExtParams WholeBlocksOf(uint32_t count) {
  const auto bytes = static_cast<uint32_t>(count * sizeof(T));
  return {1, static_cast<uint32_t>(bytes - bytes % npu_sim::kBlockBytes), 0, 0, 0};
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint32_t count) {
  DataCopyPad(dst, src, WholeBlocksOf<T>(count), {});
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count) {
  DataCopyPad(dst, src, WholeBlocksOf<T>(count));
}

}  // namespace AscendC
