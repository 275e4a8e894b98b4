// The keywords and scalar types that bisheng builds in.
#pragma once

#include <type_traits>

#include "machine.h"

#define __aicore__
#define __global__
#define __vector__

// Under clang the qualifiers are real, so a pointer that loses or swaps one does not compile.
#ifdef NPU_SIM_ADDRESS_SPACES
#define __gm__ __attribute__((address_space(1)))
#define __ubuf__ __attribute__((address_space(2)))
#else
#define __gm__
#define __ubuf__
#endif

#define GM_ADDR __gm__ uint8_t*

namespace npu_sim {

constexpr bool k950 = __NPU_ARCH__ == 3510;

template <typename T, typename... Options>
constexpr bool kOneOf = (std::is_same_v<T, Options> || ...);

// Conversion to float is explicit, because `float += half` is ambiguous in the vendor's headers.
template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
struct Float16 {
  Float16() = default;
  Float16(float value) : bits(kNarrow(value)) {}
  explicit operator float() const { return kWiden(bits); }
  uint16_t bits;
};

}  // namespace npu_sim

#ifdef NPU_SIM_ADDRESS_SPACES
// A class cannot be copied out of an address space. This build only checks types.
enum class half : uint16_t {};
enum class bfloat16_t : uint16_t {};
#else
using half = npu_sim::Float16<npu_sim::HalfToFloat, npu_sim::FloatToHalf>;
using bfloat16_t = npu_sim::Float16<npu_sim::BfloatToFloat, npu_sim::FloatToBfloat>;
#endif

enum pipe_t {
  PIPE_S = npu_sim::kScalar,
  PIPE_V = npu_sim::kVector,
  PIPE_MTE2 = npu_sim::kLoad,
  PIPE_MTE3 = npu_sim::kStore,
  PIPE_ALL = npu_sim::kPipes,
};

enum event_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};
