// Loop drivers that the kernels share.
#pragma once

#include "simd.h"

namespace layoutops::LAYOUTOPS_ISA {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls body(src, dst) at every point of `count` loops, one or more.
template <class Body>
void walk(const Loop* loops, Index count, const Byte* src, Byte* dst, const Body& shared) {
  const Loop loop = *loops;
  if (count > 1) {
    for (Index i = 0; i < loop.extent; ++i) {
      walk(loops + 1, count - 1, src + i * loop.src_stride, dst + i * loop.dst_stride, shared);
    }
    return;
  }
  const Body body = shared;  // a copy whose fields no store can alias, so they stay in registers
  for (Index i = 0; i < loop.extent; ++i)
    body(src + i * loop.src_stride, dst + i * loop.dst_stride);
}

// The same over all of a step's loops, for a small body: the inner two loops make no call.
template <class Body>
LAYOUTOPS_INLINE void for_each_run(const Step& step, const Operands& at, Body body) {
  const Loop rows = step.loops[step.loops.size - 1];
  walk(step.loops.begin(), step.loops.size - 1, at.src, at.dst,
       [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
         _Pragma("GCC unroll 2") for (Index i = 0; i < rows.extent; ++i) {
           body(src + i * rows.src_stride, dst + i * rows.dst_stride);
         }
       });
}

// Covers [0, size) with pieces of `width`, no more than `size`. The last one steps back to fit, so
// a tail reuses the vector body.
template <class Body>
LAYOUTOPS_INLINE void cover(Index size, Index width, Body body) {
  const Index last = size - width;
  for (Index at = 0; at < last; at += width) body(at);
  body(last);
}

// Calls body(Constant<W>) with the largest power of two W in [kLeast, kMost] that is at most size.
template <int kLeast, int kMost, class Body>
LAYOUTOPS_INLINE void with_width(Index size, Body body) {
  if constexpr (kMost > kLeast) {
    if (size < kMost) return with_width<kLeast, kMost / 2>(size, body);
  }
  body(Constant<kMost>{});
}

LAYOUTOPS_INLINE bool readable(const Operands& at, const Byte* base, Index first, Index end) {
  return base - at.readable_begin >= -first && at.readable_end - base >= end;
}

}  // namespace layoutops::LAYOUTOPS_ISA
