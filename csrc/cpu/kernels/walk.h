// Loop drivers that the kernels share.
#pragma once

#include "simd.h"

namespace layoutops::LAYOUTOPS_ISA {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Hides a value's origin from the optimiser, which would otherwise precompute an address for every
// use in the loops around it and then spill them all.
template <class T>
LAYOUTOPS_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// Asks for the lines at a fixed distance from where a kernel is working, a few at a time: the
// processor drops a burst of prefetches. They go to L2, since the current tile fills L1.
struct Lookahead {
  Index distance;

  LAYOUTOPS_INLINE explicit operator bool() const { return distance; }

  // The address may lie past the end of its buffer.
  LAYOUTOPS_INLINE void line(const Byte* at) const {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(at) + distance), 0,
                       2);
  }

  template <int kBytes>
  LAYOUTOPS_INLINE void lines(const Byte* at) const {
    if (!distance) return;
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kBytes; i += kLineBytes) line(at + i);
  }

  LAYOUTOPS_INLINE void run(const Byte* at, Index bytes) const {
    if (!distance) return;
    Index i = 0;
    do line(at + opaque(i));
    while ((i += kLineBytes) < bytes);
  }
};

template <class Body>
LAYOUTOPS_INLINE void repeat(Loop loop, const Byte* src, Byte* dst, const Body& body) {
  Index left = loop.extent;
  do {
    body(src, dst);
    src = opaque(src + loop.src_stride), dst = opaque(dst + loop.dst_stride);
  } while (--left);
}

// Calls body(src, dst) at every point of `count` loops.
template <class Body>
__attribute__((noinline)) void walk(const Loop* loops, Index count, const Byte* src, Byte* dst,
                                    const Body& shared) {
  if (count > 1) {
    return repeat(*loops, src, dst, [&](const Byte* from, Byte* to) LAYOUTOPS_INLINE_LAMBDA {
      walk(loops + 1, count - 1, from, to, shared);
    });
  }
  const Body body = shared;  // a copy whose fields no store can alias, so they stay in registers
  repeat(count ? *loops : Loop{1, 0, 0}, src, dst, body);
}

// The same over all of a step's loops, for a small body: the inner two make no call.
template <class Body>
LAYOUTOPS_INLINE void for_each_run(const Step& step, const Operands& at, Body body) {
  const Loop rows = step.loops[step.loops.size - 1];
  walk(step.loops.begin(), step.loops.size - 1, at.src, at.dst,
       [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA { repeat(rows, src, dst, body); });
}

// Calls body(Constant<value>) for a value in [kLeast, kMost].
template <int kLeast, int kMost, class Body>
LAYOUTOPS_INLINE void with_constant(Index value, Body body) {
  if constexpr (kLeast < kMost) {
    if (value > kLeast) return with_constant<kLeast + 1, kMost>(value, body);
  }
  body(Constant<kLeast>{});
}

// Calls body(Constant<W>) with the largest power of two W in [kLeast, kMost] that is at most size.
template <int kLeast, int kMost, class Body>
LAYOUTOPS_INLINE void with_width(Index size, Body body) {
  if constexpr (kMost > kLeast) {
    if (size < kMost) return with_width<kLeast, kMost / 2>(size, body);
  }
  body(Constant<kMost>{});
}

// Rows a fixed distance apart.
struct SpacedRows {
  Index pitch;
  Index three_pitches;

  explicit SpacedRows(Index pitch_bytes) : pitch(pitch_bytes), three_pitches(3 * pitch_bytes) {}
  SpacedRows(const Span<Index>&, Index pitch_bytes) : SpacedRows(pitch_bytes) {}

  LAYOUTOPS_INLINE Index offset(Index row) const { return row * pitch; }

  // Calls body(r, row first + r) for up to kCount rows of the matrix at `base`. Four rows share one
  // pointer, through x86's scaled indices.
  template <int kCount, class T, class Body>
  LAYOUTOPS_INLINE void each(T* base, Index first, Body body, Index count = kCount) const {
    const Index one = opaque(pitch), three = opaque(three_pitches);
    base = opaque(base + first * pitch);
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kCount; ++r) {
      if (r >= count) break;
      if (r && r % 4 == 0) base = opaque(base + 4 * one);
      body(r, r % 4 == 3 ? base + three : base + r % 4 * one);
    }
  }
};

// Rows from a table, so that one row index can stand for several loops.
struct ListedRows {
  const Index* offsets;

  ListedRows(const Span<Index>& table, Index) : offsets(table.begin()) {}

  LAYOUTOPS_INLINE Index offset(Index row) const { return offsets[row]; }

  template <int kCount, class T, class Body>
  LAYOUTOPS_INLINE void each(T* base, Index first, Body body, Index count = kCount) const {
    const Index* const table = opaque(offsets + first);
    base = opaque(base);
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kCount; ++r) {
      if (r < count) body(r, base + table[r]);
    }
  }
};

LAYOUTOPS_INLINE bool readable(const Operands& at, const Byte* base, Index first, Index end) {
  return base - at.readable_begin >= -first && at.readable_end - base >= end;
}

// Whether so many bytes from the start of each of a step's runs lie in their buffer.
inline bool all_readable(const Step& step, const Operands& at, Index bytes) {
  Index first = 0, end = bytes;
  for (const Loop& loop : step.loops)
    (loop.src_stride < 0 ? first : end) += (loop.extent - 1) * loop.src_stride;
  return readable(at, at.src, first, end);
}

}  // namespace layoutops::LAYOUTOPS_ISA
