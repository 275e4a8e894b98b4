// The steps that gain from AVX-512's lane masks, its permutes, or storing a whole line at once. The
// others are AVX2's, and so are items of one byte: see isa_avx512.cpp.
#ifdef __x86_64__

// Everything shared with other files comes first, as in isa_avx2.cpp.
#include <immintrin.h>

#include "prelude.h"

#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512vl,avx512dq"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c,avx512f,avx512bw,avx512vl,avx512dq")
#endif

#define LAYOUTOPS_ISA avx512bw
#define LAYOUTOPS_AVX2
#define LAYOUTOPS_AVX512
#include "fold_rows.h"
#include "gather.h"
#include "pixels.h"
#include "products.h"
#include "resize.h"
#include "sum_few.h"
#include "transpose.h"
#include "zip.h"

void layoutops::avx512bw::run_step(const Step& step, const Operands& at) {
  switch (step.kind) {
    case Kind::kWiden:
    case Kind::kNarrow:
    case Kind::kMultiply:
      return run_products(step, at);
    case Kind::kPixels:
      return write_pixels(step, at);
    case Kind::kResize:
      return resize_row(at);
    case Kind::kSplice:
      return gather<Spliced>(step, at);
    case Kind::kPermute:
      if (!step.from_zero) {
        return (step.item_bytes == 2 ? gather<Permuted<2>> : gather<Permuted<4>>)(step, at);
      }
      return with_width<2, 8>(step.item_bytes, [&](auto size) {
        gather<Permuted<decltype(size)::value, true>>(step, at);
      });
    case Kind::kSpliceSum:
    case Kind::kPermuteSum:
      with_trained(step.number,
                   [&](auto number) { return gather_sums<decltype(number)>(step, at), true; });
      return;
    case Kind::kTranspose:
      if (!step.rows->wide) break;
      return with_width<2, 8>(step.item_bytes,
                              [&](auto size) { transpose_any<decltype(size)::value>(step, at); });
    case Kind::kZip:
    case Kind::kUnzip:
      if (step.item_bytes == 1 || step.run_bytes < kLeastWayBytes) break;
      return with_width<2, 8>(step.item_bytes,
                              [&](auto size) { zip_any<decltype(size)::value>(step, at); });
    case Kind::kFoldRows:
      if (2 * step.run_bytes > step.overlap->phases * kVectorBytes &&
          with_trained(step.number,
                       [&](auto number) { return fold_rows<decltype(number)>(step, at), true; }))
        return;
      break;
    case Kind::kSum:
      if (with_trained(step.number,
                       [&](auto number) { return sum_few<decltype(number)>(step, at); }))
        return;
      break;
    default:
      break;
  }
  avx2::run_step(step, at);
}

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
