// All that the kernels include from outside their own namespace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <utility>

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "runtime/program.h"

#define LAYOUTOPS_INLINE inline __attribute__((always_inline))
#define LAYOUTOPS_INLINE_LAMBDA __attribute__((always_inline))
#define LAYOUTOPS_UNROLL _Pragma("GCC unroll 64")
