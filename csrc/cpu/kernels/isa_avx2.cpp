// The kernels on AVX2 with F16C and FMA.
#ifdef __x86_64__

// Everything shared with other files comes first, so that it is not compiled for AVX2 here and
// then picked by the linker for all.
#include <immintrin.h>

#include "prelude.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,f16c,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c,fma")
#endif

#define LAYOUTOPS_ISA avx2
#define LAYOUTOPS_AVX2
#include "dispatch.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
