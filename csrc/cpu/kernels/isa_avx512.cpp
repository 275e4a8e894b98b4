// What VBMI adds to isa_avx512bw.cpp: the same steps on items of one byte.
#ifdef __x86_64__

// Everything shared with other files comes first, as in isa_avx2.cpp.
#include <immintrin.h>

#include "prelude.h"

#ifdef __clang__
#pragma clang attribute push(                                                           \
    __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi")
#endif

#define LAYOUTOPS_ISA avx512
#define LAYOUTOPS_AVX2
#define LAYOUTOPS_AVX512
#include "gather.h"
#include "transpose.h"
#include "zip.h"

void layoutops::avx512::run_step(const Step& step, const Operands& at) {
  if (step.item_bytes == 1) {
    const bool zips = step.kind == Kind::kZip || step.kind == Kind::kUnzip;
    if (step.kind == Kind::kPermute) return gather<Permuted<1>>(step, at);
    if (step.kind == Kind::kTranspose && step.rows->wide) return transpose_any<1>(step, at);
    if (zips && step.run_bytes >= kLeastWayBytes) return zip_any<1>(step, at);
  }
  avx512bw::run_step(step, at);
}

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
