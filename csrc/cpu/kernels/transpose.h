// Element i of source row j goes to element j of destination row i. Rows come from tables, so one
// row index can stand for several loops, and a source row can be zeros.
#pragma once

#include "runs.h"

namespace layoutops::LAYOUTOPS_ISA {

template <int kItemBytes, bool kHasZeros>
struct Transposer {
  static constexpr int kSide = kHalfBytes / kItemBytes;  // of the square that one half transposes
  static constexpr int kWide = kVectorBytes / kItemBytes;
  using V = Vector<Unsigned<kItemBytes>, kVectorBytes>;

  const Index* src_rows;
  const Index* dst_rows;
  Index src_count;
  Index dst_count;
  Index src_ahead;
  Index dst_ahead;

  LAYOUTOPS_INLINE const Byte* row(const Byte* src, Index j) const {
    alignas(kHalfBytes) static constexpr Byte kZeros[kHalfBytes] = {};
    return kHasZeros && src_rows[j] == kZeroRow ? kZeros : src + src_rows[j];
  }

  // The register tile: elements [i, i + kSide) of the kSide source rows from `low` on, and of those
  // from `high` on in the other half. put(address, value) stores destination rows [i, i + count).
  template <bool kPrefetch, class Put>
  LAYOUTOPS_INLINE void tile(const Byte* src, Byte* dst, Index i, Index skip, Index count,
                             Index low, Index high, Put put) const {
    V v[kSide];
    src += i * kItemBytes;
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kSide; ++r) {
      const Byte *a = row(src, low + r), *b = row(src, high + r);
      if constexpr (kPrefetch) prefetch(a, src_ahead), prefetch(b, src_ahead);
      v[r] = load_halves<V>(a, b);
    }
    interleave(v);
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kSide; ++r) {
      if (r >= skip && r < count) put(dst + dst_rows[i + r], v[r]);
    }
  }

  // Tiles along one cache line of the source rows, which is then done with.
  template <class Put>
  LAYOUTOPS_INLINE void line(const Byte* src, Byte* dst, Index i, Index end, Index low, Index high,
                             Put put) const {
    if (i + kSide <= end) {
      tile<true>(src, dst, i, 0, kSide, low, high, put);
      for (i += kSide; i + kSide <= end; i += kSide) {
        tile<false>(src, dst, i, 0, kSide, low, high, put);
      }
    }
    if (i < end) {  // step back to fit, or read past the rows if they are too short for that
      const Index back = end < kSide ? 0 : end - kSide;
      tile<true>(src, dst, back, i - back, end - back, low, high, put);
    }
  }

  void operator()(const Byte* src, Byte* dst) const {
    const Transposer self = *this;  // no store can alias a local copy
    constexpr Index kLine = kLineBytes / kItemBytes;
    for (Index i = 0; i < self.dst_count; i += kLine) {
      const Index end = i + kLine < self.dst_count ? i + kLine : self.dst_count;
      if (self.src_count >= kWide) {
        for (Index next = 0; next < self.src_count; next += kWide) {
          const Index j = next + kWide < self.src_count ? next : self.src_count - kWide;
          self.line(src, dst + j * kItemBytes, i, end, j, j + kWide - kSide,
                    [&](Byte* to, V value) LAYOUTOPS_INLINE_LAMBDA {
                      prefetch(to, self.dst_ahead);
                      store<kVectorBytes>(to, value);
                    });
        }
      } else {  // the halves overlap
        const Index high = self.src_count - kSide;
        self.line(src, dst, i, end, 0, high, [&](Byte* to, V value) LAYOUTOPS_INLINE_LAMBDA {
          prefetch(to, self.dst_ahead);
          store_halves(to, to + high * kItemBytes, value);
        });
      }
    }
  }

  void by_elements(const Byte* src, Byte* dst) const {
    for (Index i = 0; i < dst_count; ++i) {
      for (Index j = 0; j < src_count; ++j) {
        __builtin_memcpy(dst + dst_rows[i] + j * kItemBytes, row(src + i * kItemBytes, j),
                         kItemBytes);
      }
    }
  }
};

// There are at least kSide source rows. run_bytes reaches from the step's source to the start of
// its furthest row.
template <int kItemBytes, bool kHasZeros>
void transpose(const Step& step, const Operands& at) {
  using T = Transposer<kItemBytes, kHasZeros>;
  const T rows{step.src_rows.begin(), step.dst_rows.begin(), step.src_rows.size,
               step.dst_rows.size,    at.src_ahead,          at.dst_ahead};
  walk(step.loops.begin(), step.loops.size, at.src, at.dst, [&](const Byte* src, Byte* dst) {
    if (rows.dst_count >= T::kSide || readable(at, src, 0, step.run_bytes + kHalfBytes)) {
      rows(src, dst);
    } else {
      rows.by_elements(src, dst);
    }
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
