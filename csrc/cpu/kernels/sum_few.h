// Sums of a few terms, where sum.h would spend more on its loops than on adding. The number of
// terms is a constant here. The bits are the same.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

template <class N, int kOuter, int kInner>
void sum_unrolled(const Step& step, const Operands& at) {
  using V = Vector<float, kVectorBytes>;
  const Loop outer = step.terms->loops[0], inner = step.terms->loops[step.terms->loops.size - 1];
  const Index last = step.run_bytes - kVectorBytes;
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  const V start = step.from_zero ? V{} : -V{};
  const auto tile = [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    if (next_src) {
      LAYOUTOPS_UNROLL
      for (int t = 0; t < kOuter * kInner; ++t)
        next_src.line(opaque(src + t / kInner * outer.src_stride) + t % kInner * inner.src_stride);
    }
    next_dst.lines<1>(dst);
    V sums[N::kParts];
    LAYOUTOPS_UNROLL
    for (int part = 0; part < N::kParts; ++part) sums[part] = start;
    LAYOUTOPS_UNROLL
    for (int j = 0; j < kOuter; ++j) {
      const Byte* const row = j ? opaque(src + j * outer.src_stride) : src;
      LAYOUTOPS_UNROLL
      for (int k = 0; k < kInner; ++k) {
        const auto bits = load<Bits<kVectorBytes>>(row + k * inner.src_stride);
        LAYOUTOPS_UNROLL
        for (int part = 0; part < N::kParts; ++part) sums[part] += N::widen(bits, part);
      }
    }
    store<kVectorBytes>(dst, N::narrow(sums[0], sums[N::kParts - 1]));
  };
  for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    for (Index i = 0; i < last; i += kVectorBytes) tile(opaque(src + i), dst + i);
    tile(opaque(src + last), dst + last);
  });
}

// False if the step is not of this kind.
template <class N>
bool sum_few(const Step& step, const Operands& at) {
  constexpr int kMostOuter = 3, kMostInner = 4;
  const Index levels = step.terms->loops.size, inner = step.terms->loops[levels - 1].extent;
  const Index outer = levels > 1 ? step.terms->loops[0].extent : 1;
  if (step.run_bytes < kVectorBytes || step.terms->divisor ||
      levels > (step.terms->nested ? 1 : 2) || outer > kMostOuter || inner > kMostInner) {
    return false;
  }
  with_constant<1, kMostOuter>(outer, [&](auto rows) {
    with_constant<1, kMostInner>(inner, [&](auto columns) {
      sum_unrolled<N, decltype(rows)::value, decltype(columns)::value>(step, at);
    });
  });
  return true;
}

// Nested pairs of terms on runs shorter than a vector, as at the edges and corners of a padded
// plane. A register takes kChunkBytes from each of kRows rows.
template <class N, int kChunkBytes, int kRows, int kLevels>
struct ThinPairs {
  using Chunk = Unsigned<kChunkBytes>;
  using Chunks = Vector<Chunk, kHalfBytes>;
  struct Sums {
    Vector<float, kHalfBytes> parts[N::kParts];
  };

  Loop rows;
  Index apart[kLevels];

  template <int kLevel>
  LAYOUTOPS_INLINE Sums gather(const Byte* src) const {
    Sums sums;
    if constexpr (kLevel == kLevels) {
      Chunks lanes = load<Chunks, kChunkBytes>(src);
      SpacedRows(rows.src_stride)
          .each<kRows>(src, 0, [&](int r, const Byte* row) LAYOUTOPS_INLINE_LAMBDA {
            if (r) lanes[r] = load<Chunk>(row);
          });
      LAYOUTOPS_UNROLL
      for (int i = 0; i < N::kParts; ++i) sums.parts[i] = N::widen((Bits<kHalfBytes>)lanes, i);
    } else {
      const Sums a = gather<kLevel + 1>(src), b = gather<kLevel + 1>(src + apart[kLevel]);
      LAYOUTOPS_UNROLL
      for (int i = 0; i < N::kParts; ++i) sums.parts[i] = a.parts[i] + b.parts[i];
    }
    return sums;
  }

  LAYOUTOPS_INLINE void operator()(const Byte* src, Byte* dst) const {
    for (Index next = 0; next < rows.extent; next += kRows) {
      const Index first = next + kRows < rows.extent ? next : rows.extent - kRows;
      const Sums sums = gather<0>(src + first * rows.src_stride);
      const Chunks out = (Chunks)N::narrow(sums.parts[0], sums.parts[N::kParts - 1]);
      SpacedRows(rows.dst_stride)
          .each<kRows>(dst, first, [&](int r, Byte* row) LAYOUTOPS_INLINE_LAMBDA {
            store<kChunkBytes>(row, Chunk{out[r]});
          });
    }
  }
};

// False if the step is not of this kind.
template <class N>
bool sum_thin(const Step& step, const Operands& at) {
  constexpr int kItemBytes = sizeof(typename N::Stored), kMostLevels = 3;
  const Index outer = step.loops.size - 1, levels = step.terms->loops.size;
  const Loop rows = step.loops[outer], *terms = step.terms->loops.begin();
  const auto pair = [](const Loop& loop) { return loop.extent == 2; };
  if (!step.terms->nested || step.run_bytes >= kHalfBytes || levels > kMostLevels ||
      !std::all_of(terms, terms + levels, pair)) {
    return false;
  }
  with_width<kItemBytes, 8>(step.run_bytes, [&](auto chunk) {
    constexpr int kChunkBytes = decltype(chunk)::value;
    const auto run = [&](auto height, Index i) {
      constexpr int kRows = decltype(height)::value;
      with_constant<1, kMostLevels>(levels, [&](auto depth) {
        ThinPairs<N, kChunkBytes, kRows, decltype(depth)::value> pairs{rows, {}};
        for (int level = 0; level < depth; ++level) pairs.apart[level] = terms[level].src_stride;
        walk(step.loops.begin(), outer, at.src + i, at.dst + i, pairs);
      });
    };
    for (const Index i : {Index{0}, step.run_bytes - kChunkBytes}) {  // the two may overlap
      constexpr int kRows = kHalfBytes / kChunkBytes;
      rows.extent < kRows ? run(Constant<1>{}, i) : run(Constant<kRows>{}, i);
      if (step.run_bytes == kChunkBytes) break;
    }
  });
  return true;
}

}  // namespace layoutops::LAYOUTOPS_ISA
