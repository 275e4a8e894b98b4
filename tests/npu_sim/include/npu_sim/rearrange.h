// Vector instructions that move elements within UB and change no bit.
#pragma once

#include "vector.h"

namespace AscendC {

constexpr int NCHW_CONV_ADDR_LIST_SIZE = 16;

struct CopyRepeatParams {
  CopyRepeatParams() = default;
  CopyRepeatParams(uint16_t dst_block, uint16_t src_block, uint16_t dst_repeat, uint16_t src_repeat)
      : dstStride(dst_block),
        srcStride(src_block),
        dstRepeatSize(dst_repeat),
        srcRepeatSize(src_repeat) {}

  uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct TransDataTo5HDParams {
  TransDataTo5HDParams() = default;
  TransDataTo5HDParams(bool dst_high, bool src_high, uint8_t repeats, uint16_t dst_stride,
                       uint16_t src_stride)
      : dstHighHalf(dst_high),
        srcHighHalf(src_high),
        repeatTimes(repeats),
        dstRepStride(dst_stride),
        srcRepStride(src_stride) {}

  bool dstHighHalf = false, srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0, srcRepStride = 0;
};

template <typename T>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint64_t mask, uint8_t repeats,
          const CopyRepeatParams& p) {
  static_assert(npu_sim::kMovable<T> && sizeof(T) % 2 == 0, "this chip lacks the dtype");
  if (p.dstRepeatSize > 4095 || p.srcRepeatSize > 4095) {
    npu_sim::Fail("field out of range: Copy has a repeat stride over 4095");
  }
  npu_sim::Execute({"Copy",
                    nullptr,
                    nullptr,
                    {static_cast<int64_t>(mask), true, repeats},
                    npu_sim::Strided(dst, p.dstStride, p.dstRepeatSize),
                    npu_sim::Strided(src, p.srcStride, p.srcRepeatSize)});
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base_bytes, uint32_t count) {
  static_assert(npu_sim::kMovable<T>, "this chip lacks the dtype");
  npu_sim::Gather(dst.ub, src.ub, offsets.ub, base_bytes, count, sizeof(T));
}

template <typename T>
void TransDataTo5HD(uint64_t dst[NCHW_CONV_ADDR_LIST_SIZE], uint64_t src[NCHW_CONV_ADDR_LIST_SIZE],
                    const TransDataTo5HDParams& p) {
  static_assert(
      npu_sim::kOneOf<T, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, half, float> ||
          (npu_sim::k950 && npu_sim::kOneOf<T, bfloat16_t>),
      "this chip lacks the dtype");
  npu_sim::Transpose(
      dst, src,
      {sizeof(T), p.dstHighHalf, p.srcHighHalf, p.repeatTimes, p.dstRepStride, p.srcRepStride});
}

}  // namespace AscendC
