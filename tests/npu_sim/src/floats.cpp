// The two 16-bit float types. Narrowing rounds to nearest, ties to even.

#include <cmath>
#include <cstring>

#include "npu_sim/machine.h"

namespace npu_sim {
namespace {

template <typename To, typename From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// The difference between the exponent biases of float and half, placed as in a float.
constexpr uint32_t kRebias = (127 - 15) << 23;

uint32_t ShiftToNearestEven(uint32_t bits, int shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

}  // namespace

float HalfToFloat(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFF;
  float value = BitCast<float>((magnitude << 13) + kRebias);
  if (magnitude < 0x0400) value = static_cast<float>(magnitude) * 0x1p-24f;
  if (magnitude >= 0x7C00) value = BitCast<float>(magnitude << 13 | 0x7F800000);
  return bits & 0x8000 ? -value : value;
}

uint16_t FloatToHalf(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 65520.0f) return sign | 0x7C00;
  if (magnitude < 0x1p-14f) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24f));
  return sign | ShiftToNearestEven(BitCast<uint32_t>(magnitude) - kRebias, 13);
}

float BfloatToFloat(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

uint16_t FloatToBfloat(float value) {
  return std::isnan(value) ? 0x7FC0 : ShiftToNearestEven(BitCast<uint32_t>(value), 16);
}

}  // namespace npu_sim
