// DataCopy and DataCopyPad.
#pragma once

#include "buffers.h"

namespace AscendC {

struct DataCopyParams {
  DataCopyParams() = default;
  DataCopyParams(uint16_t count, uint16_t length, uint16_t src_gap, uint16_t dst_gap)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}

  uint16_t blockCount = 1;
  uint16_t blockLen = 0;
  uint16_t srcStride = 0;
  uint16_t dstStride = 0;
};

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

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params) {
  npu_sim::Load(dst.ub, src.address,
                {sizeof(T), params.blockCount, params.blockLen * npu_sim::kBlockBytes,
                 params.srcStride * npu_sim::kBlockBytes, params.dstStride},
                {});
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params) {
  npu_sim::Store(dst.address, src.ub,
                 {sizeof(T), params.blockCount, params.blockLen * npu_sim::kBlockBytes,
                  params.dstStride * npu_sim::kBlockBytes, params.srcStride});
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params) {
  npu_sim::CopyBlocks(dst.ub, src.ub, params.blockCount, params.blockLen, params.dstStride,
                      params.srcStride);
}

// As on the chip, the count is silently rounded down to whole blocks.
template <template <typename> class Dst, template <typename> class Src, typename T>
void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count) {
  const uint64_t blocks = count * sizeof(T) / npu_sim::kBlockBytes;
  if (blocks > UINT16_MAX) npu_sim::Fail("field out of range: DataCopy of %u elements", count);
  DataCopy(dst, src, DataCopyParams(1, static_cast<uint16_t>(blocks), 0, 0));
}

}  // namespace AscendC
