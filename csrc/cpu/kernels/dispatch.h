// From a step to its kernel. Compiled once for each instruction set, in LAYOUTOPS_ISA's namespace.
#pragma once

#include "add.h"
#include "edges.h"
#include "fold_rows.h"
#include "pixels.h"
#include "products.h"
#include "resize.h"
#include "runs.h"
#include "sum.h"
#include "sum_few.h"
#include "transpose.h"
#include "wrap.h"
#include "zip.h"

namespace layoutops::LAYOUTOPS_ISA {

template <class N>
void run_sum(const Step& step, const Operands& at) {
  if (step.kind == Kind::kAdd) return add_runs<N>(step, at);
  if (step.kind == Kind::kFoldRows) return fold_rows<N>(step, at);
  if constexpr (N::kParts > 1) {
    if (step.kind == Kind::kRound) return round_runs<N>(step, at);
  }
  // The floats that models train in have kernels for their common cases.
  if constexpr (std::is_same_v<typename N::Lane, float>) {
    if (step.kind == Kind::kUnwrap) return unwrap_runs<N>(step, at);
    if (step.kind == Kind::kEdgesSum) return sum_edges<N>(step, at);
    if (sum_few<N>(step, at) || sum_thin<N>(step, at)) return;
  }
  sum<N>(step, at);
}

inline void run_sum(const Step& step, const Operands& at) {
  switch (step.number) {
    case Number::kF16:
      return run_sum<Float16>(step, at);
    case Number::kBf16:
      return run_sum<BFloat16>(step, at);
    case Number::kF32:
      return run_sum<Native<float>>(step, at);
    case Number::kF64:
      return run_sum<Native<double>>(step, at);
    case Number::kU8:
      return run_sum<Native<std::uint8_t>>(step, at);
    case Number::kU16:
      return run_sum<Native<std::uint16_t>>(step, at);
    case Number::kU32:
      return run_sum<Native<std::uint32_t>>(step, at);
    case Number::kU64:
      return run_sum<Native<std::uint64_t>>(step, at);
    case Number::kBool:
      return run_sum<Boolean>(step, at);
    default:
      return with_exact(step.number, [&](auto cell) { add_runs<Exact<decltype(cell)>>(step, at); });
  }
}

void run_step(const Step& step, const Operands& at) {
  static constexpr Byte kZeros[kFillBytes] = {};
  switch (step.kind) {
    case Kind::kZero:
      return fill_runs(step, at, kZeros);
    case Kind::kFill:
      return fill_runs(step, at, at.fill);
    case Kind::kCopy:
      return copy_runs(step, at);
    case Kind::kTranspose:
      return with_width<1, 8>(step.item_bytes,
                              [&](auto size) { transpose_any<decltype(size)::value>(step, at); });
    case Kind::kWrap:
      return wrap_runs(step, at);
    case Kind::kEdges:
      return copy_edges(step, at);
    case Kind::kZip:
    case Kind::kUnzip:
      return with_width<1, 8>(step.item_bytes,
                              [&](auto size) { zip_any<decltype(size)::value>(step, at); });
    case Kind::kSum:
    case Kind::kFoldRows:
    case Kind::kUnwrap:
    case Kind::kEdgesSum:
    case Kind::kAdd:
    case Kind::kRound:
      return run_sum(step, at);
    case Kind::kAddZero:
      return with_width<2, 8>(step.item_bytes,
                              [&](auto size) { add_zero_runs<decltype(size)::value>(step, at); });
    case Kind::kWiden:
    case Kind::kNarrow:
    case Kind::kMultiply:
      return run_products(step, at);
    case Kind::kPixels:
      return write_pixels(step, at);
    case Kind::kResize:
      return resize_row(at);
    case Kind::kSplice:
    case Kind::kSpliceSum:
    case Kind::kPermute:
    case Kind::kPermuteSum:
      __builtin_trap();  // planned only for AVX-512
  }
}

}  // namespace layoutops::LAYOUTOPS_ISA
