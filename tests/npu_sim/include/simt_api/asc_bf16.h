#pragma once

#include "common_functions.h"

inline float __bfloat162float(bfloat16_t value) { return static_cast<float>(value); }
inline bfloat16_t __float2bfloat16_rn(float value) {
  return static_cast<bfloat16_t>(npu_sim::BeforeNarrowing(value, 0x1.FEp127f));
}
