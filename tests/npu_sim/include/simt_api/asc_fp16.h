#pragma once

#include "common_functions.h"

inline float __half2float(half value) { return static_cast<float>(value); }
inline half __float2half_rn(float value) {
  return static_cast<half>(npu_sim::BeforeNarrowing(value, 65504.0f));
}
