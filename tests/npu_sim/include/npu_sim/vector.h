// Element-wise vector instructions.
#pragma once

#include <limits>

#include "buffers.h"

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC };

}  // namespace AscendC

namespace npu_sim {

using AscendC::LocalTensor;
using AscendC::RoundMode;

// The dtypes of each family of instructions. The 950's are listed as far as they are emulated.
template <typename T>
constexpr bool kArithmetic =
    kOneOf<T, int16_t, int32_t, half, float> || (k950 && kOneOf<T, bfloat16_t>);
template <typename T>
constexpr bool kDivisible = kOneOf<T, half, float>;
template <typename T>
constexpr bool kMovable =
    kOneOf<T, int16_t, uint16_t, int32_t, uint32_t, half, bfloat16_t, float> ||
    (k950 && kOneOf<T, int8_t, uint8_t, int64_t, uint64_t>);

// Integers wrap, and floats round once.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

template <typename T>
Operand Strided(const LocalTensor<T>& tensor, int64_t block_stride = 1, int64_t repeat_stride = 8) {
  return {tensor.ub, sizeof(T), block_stride, repeat_stride};
}

enum class Operation { kAdd, kSubtract, kMultiply, kDivide, kMin, kMax };

template <typename W>
W Apply(Operation operation, W a, W b) {
  if (operation == Operation::kAdd) return a + b;
  if (operation == Operation::kSubtract) return a - b;
  if (operation == Operation::kMultiply) return a * b;
  if (operation == Operation::kDivide) return a / b;
  const bool is_nan = a != a;
  return is_nan || (operation == Operation::kMin ? a < b : a > b) ? a : b;
}

// `b` is null when the second operand is the scalar.
template <typename T, Operation kOperation>
void Combine(void* dst, const void* a, const void* b, int64_t count, const void* scalar) {
  const T* const right = static_cast<const T*>(b ? b : scalar);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(dst)[i] =
        static_cast<T>(Apply(kOperation, static_cast<Wide<T>>(static_cast<const T*>(a)[i]),
                             static_cast<Wide<T>>(right[b ? i : 0])));
  }
}

template <typename T>
void Fill(void* dst, const void*, const void*, int64_t count, const void* scalar) {
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(dst)[i] = *static_cast<const T*>(scalar);
}

template <typename T>
void CountUp(void* dst, const void*, const void*, int64_t count, const void* scalar) {
  const auto first = static_cast<Wide<T>>(*static_cast<const T*>(scalar));
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(dst)[i] = static_cast<T>(first + i);
}

inline void ScaleAndAdd(void* dst, const void* a, const void* b, int64_t count,
                        const void* scalar) {
  const float scale = *static_cast<const float*>(scalar);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<float*>(dst)[i] =
        static_cast<const float*>(a)[i] * scale + static_cast<const float*>(b)[i];
  }
}

inline void ShiftDown(void* dst, const void* a, const void*, int64_t count, const void* bits) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<int32_t*>(dst)[i] =
        static_cast<const int32_t*>(a)[i] >> *static_cast<const int32_t*>(bits);
  }
}

// Whether both chips have the conversion, and it is emulated in this mode.
template <typename To, typename From>
constexpr bool Converts(RoundMode mode) {
  const bool exact = (kOneOf<From, half, bfloat16_t, int16_t> && kOneOf<To, float>) ||
                     (kOneOf<From, int8_t, uint8_t> && kOneOf<To, half>);
  const bool to_nearest = (kOneOf<From, float> && kOneOf<To, half, bfloat16_t>) ||
                          (kOneOf<From, int32_t> && kOneOf<To, float>) ||
                          (kOneOf<From, int16_t> && kOneOf<To, half>);
  const bool to_integer = (kOneOf<From, float, half> && kOneOf<To, int16_t, int32_t>) ||
                          (kOneOf<From, half> && kOneOf<To, int8_t, uint8_t>);
  if (mode == RoundMode::CAST_NONE) return exact;
  return to_integer || (kOneOf<From, float> && kOneOf<To, float>) ||
         (to_nearest && mode == RoundMode::CAST_RINT);
}

inline float RoundToWhole(float value, RoundMode mode) {
  if (mode == RoundMode::CAST_FLOOR) return __builtin_floorf(value);
  if (mode == RoundMode::CAST_CEIL) return __builtin_ceilf(value);
  if (mode == RoundMode::CAST_ROUND) return __builtin_roundf(value);
  return mode == RoundMode::CAST_TRUNC ? __builtin_truncf(value) : __builtin_rintf(value);
}

template <typename To, typename From>
void Convert(void* dst, const void* src, const void*, int64_t count, const void* mode) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<float>(static_cast<const From*>(src)[i]);
    if constexpr (std::is_integral_v<To>) {  // saturates, and NaN becomes 0
      const double low = std::numeric_limits<To>::min(), high = std::numeric_limits<To>::max();
      const double whole =
          value == value ? RoundToWhole(value, *static_cast<const RoundMode*>(mode)) : 0;
      static_cast<To*>(dst)[i] = static_cast<To>(whole < low ? low : whole > high ? high : whole);
    } else if constexpr (std::is_same_v<To, From>) {
      static_cast<To*>(dst)[i] = RoundToWhole(value, *static_cast<const RoundMode*>(mode));
    } else {
      static_cast<To*>(dst)[i] = static_cast<To>(value);
    }
  }
}

}  // namespace npu_sim

#define NPU_SIM_WITH_TENSOR(Name, kDtypes, operation)                                            \
  template <typename T>                                                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,         \
            const int32_t& count) {                                                              \
    using namespace npu_sim;                                                                     \
    static_assert(kDtypes<T>, "this chip lacks the dtype");                                      \
    Execute(                                                                                     \
        {#Name, Combine<T, operation>, nullptr, {count}, Strided(dst), Strided(a), Strided(b)}); \
  }

#define NPU_SIM_WITH_SCALAR(Name, operation)                                        \
  template <typename T>                                                             \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const T& b,         \
            const int32_t& count) {                                                 \
    using namespace npu_sim;                                                        \
    static_assert(kArithmetic<T>, "this chip lacks the dtype");                     \
    Execute({#Name, Combine<T, operation>, &b, {count}, Strided(dst), Strided(a)}); \
  }

namespace AscendC {

struct BinaryRepeatParams {
  BinaryRepeatParams(uint8_t dst_block, uint8_t a_block, uint8_t b_block, uint8_t dst_repeat,
                     uint8_t a_repeat, uint8_t b_repeat)
      : dstBlkStride(dst_block),
        src0BlkStride(a_block),
        src1BlkStride(b_block),
        dstRepStride(dst_repeat),
        src0RepStride(a_repeat),
        src1RepStride(b_repeat) {}

  uint8_t dstBlkStride, src0BlkStride, src1BlkStride, dstRepStride, src0RepStride, src1RepStride;
};

template <typename T>
void Add(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, uint64_t mask,
         uint8_t repeats, const BinaryRepeatParams& p) {
  using namespace npu_sim;
  static_assert(kArithmetic<T>, "this chip lacks the dtype");
  Execute({"Add",
           Combine<T, Operation::kAdd>,
           nullptr,
           {static_cast<int64_t>(mask), true, repeats},
           Strided(dst, p.dstBlkStride, p.dstRepStride),
           Strided(a, p.src0BlkStride, p.src0RepStride),
           Strided(b, p.src1BlkStride, p.src1RepStride)});
}

NPU_SIM_WITH_TENSOR(Add, kArithmetic, Operation::kAdd)
NPU_SIM_WITH_TENSOR(Sub, kArithmetic, Operation::kSubtract)
NPU_SIM_WITH_TENSOR(Mul, kArithmetic, Operation::kMultiply)
NPU_SIM_WITH_TENSOR(Div, kDivisible, Operation::kDivide)
NPU_SIM_WITH_TENSOR(Min, kArithmetic, Operation::kMin)
NPU_SIM_WITH_TENSOR(Max, kArithmetic, Operation::kMax)
NPU_SIM_WITH_SCALAR(Adds, Operation::kAdd)
NPU_SIM_WITH_SCALAR(Muls, Operation::kMultiply)
NPU_SIM_WITH_SCALAR(Mins, Operation::kMin)
NPU_SIM_WITH_SCALAR(Maxs, Operation::kMax)

#if __NPU_ARCH__ == 3510
// The host's division is always correctly rounded, which the 950's is only when asked to be.
enum class DivAlgo { PRECISION_0ULP_FTZ_TRUE, PRECISION_0ULP_FTZ_FALSE };

struct DivConfig {
  DivAlgo algo;
};

template <typename T, const DivConfig& kConfig>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count) {
  Div(dst, a, b, count);
}
#endif

inline void Axpy(const LocalTensor<float>& dst, const LocalTensor<float>& src, const float& scale,
                 const int32_t& count) {
  using npu_sim::Strided;
  npu_sim::Execute(
      {"Axpy", npu_sim::ScaleAndAdd, &scale, {count}, Strided(dst), Strided(src), Strided(dst)});
}

// It keeps the sign.
inline void ShiftRight(const LocalTensor<int32_t>& dst, const LocalTensor<int32_t>& src,
                       const int32_t& bits, const int32_t& count) {
  using npu_sim::Strided;
  if (bits < 0 || bits > 31) npu_sim::Fail("field out of range: ShiftRight by %d bits", bits);
  npu_sim::Execute({"ShiftRight", npu_sim::ShiftDown, &bits, {count}, Strided(dst), Strided(src)});
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& value, const int32_t& count) {
  static_assert(npu_sim::kMovable<T>, "this chip lacks the dtype");
  npu_sim::Execute({"Duplicate", npu_sim::Fill<T>, &value, {count}, npu_sim::Strided(dst)});
}

template <typename T>
void CreateVecIndex(LocalTensor<T> dst, const T& first, uint32_t count) {
  static_assert(npu_sim::kOneOf<T, int16_t, int32_t, half, float>, "this chip lacks the dtype");
  if constexpr (!npu_sim::k950) {  // Atlas A2 and A3 write the first block from the scalar unit
    dst.SetValue(0, first);
    const auto id = GetTPipePtr()->FetchEventID(HardEvent::S_V);
    SetFlag<HardEvent::S_V>(id);
    WaitFlag<HardEvent::S_V>(id);
  }
  npu_sim::Execute({"CreateVecIndex", npu_sim::CountUp<T>, &first, {count}, npu_sim::Strided(dst)});
}

template <typename To, typename From>
void Cast(const LocalTensor<To>& dst, const LocalTensor<From>& src, const RoundMode& mode,
          uint32_t count) {
  using namespace npu_sim;
  static_assert(
      Converts<To, From>(RoundMode::CAST_NONE) || Converts<To, From>(RoundMode::CAST_RINT),
      "this chip lacks the dtype");
  if (!Converts<To, From>(mode)) Fail("field out of range: the round mode does not suit this Cast");
  Execute({"Cast", Convert<To, From>, &mode, {count}, Strided(dst), Strided(src)});
}

}  // namespace AscendC
