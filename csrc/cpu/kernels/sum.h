// Each output is the sum of its terms, gathered in order into registers and rounded once. So no
// bit depends on the vector width, the tiling or the threads.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

// What all the registers of one step share.
struct Summation {
  static constexpr Index kMostListed = 64;
  struct Term {
    Index src;
    Index mask;
  };

  const Step& step;
  const Operands& at;
  Index first = 0;  // the least and the greatest offset of a term
  Index last = 0;
  Index listed = 0;  // terms in `list`; 0 if they are too many, or nested
  Term list[kMostListed];

  Summation(const Step& s, const Operands& operands) : step(s), at(operands) {
    Index count = 1;
    for (const Loop& loop : step.terms->loops) {
      (loop.src_stride < 0 ? first : last) += (loop.extent - 1) * loop.src_stride;
      count *= loop.extent;
    }
    if (count <= kMostListed && !(step.terms->nested && step.terms->loops.size > 1))
      append(0, {0, 0});
  }

  void append(Index level, Term term) {
    const Loop& loop = step.terms->loops[level];
    for (Index i = 0; i < loop.extent; ++i) {
      const Term next{term.src + i * loop.src_stride, term.mask + i * loop.dst_stride};
      if (level + 1 < step.terms->loops.size) {
        append(level + 1, next);
      } else {
        list[listed++] = next;
      }
    }
  }
};

// The register tile: kCount independent sums of kBytes each, a fixed step apart.
template <class N, int kBytes, int kCount, bool kMasked>
struct Sums {
  using V = Vector<typename N::Lane, kBytes>;
  using B = Bits<kBytes>;
  static constexpr bool kScalar = kBytes == sizeof(typename N::Stored);
  static constexpr int kParts = kScalar ? 1 : N::kParts;

  V v[kCount][kParts];

  // -0 is the float that leaves a first term as it is.
  LAYOUTOPS_INLINE explicit Sums(bool from_zero) {
    const V start = from_zero ? V{} : -V{};
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount * kParts; ++i) v[i / kParts][i % kParts] = start;
  }

  LAYOUTOPS_INLINE void add(int i, B bits) {
    LAYOUTOPS_UNROLL
    for (int part = 0; part < kParts; ++part) v[i][part] = N::add(v[i][part], N::widen(bits, part));
  }

  // A masked lane adds +0, which changes no sum that started from +0. A lone one is not even read.
  LAYOUTOPS_INLINE void add_term(const Byte* src, const Byte* mask, Loop apart, Index mask_step) {
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (kMasked && kScalar && !mask[i * mask_step]) continue;
      B bits = load<B, kBytes>(src + i * apart.src_stride);
      if constexpr (kMasked && !kScalar) bits &= load<B, kBytes>(mask + i * mask_step);
      add(i, bits);
    }
  }

  // The general form of the loop over Summation::list.
  static Sums add_loops(Sums sums, const Step& step, Index level, const Byte* src, const Byte* mask,
                        Loop apart, Index mask_step) {
    const Loop loop = step.terms->loops[level];
    for (Index t = 0; t < loop.extent; ++t) {
      const Byte* const term = src + t * loop.src_stride;
      const Byte* const term_mask = mask + t * loop.dst_stride;
      if (level + 1 == step.terms->loops.size) {
        sums.add_term(term, term_mask, apart, mask_step);
      } else if (!step.terms->nested) {
        sums = add_loops(sums, step, level + 1, term, term_mask, apart, mask_step);
      } else {
        const Sums inner =
            add_loops(Sums(false), step, level + 1, term, term_mask, apart, mask_step);
        LAYOUTOPS_UNROLL
        for (int i = 0; i < kCount * kParts; ++i) {
          V& sum = sums.v[i / kParts][i % kParts];
          sum = N::add(sum, inner.v[i / kParts][i % kParts]);
        }
      }
    }
    return sums;
  }

  // Under a mask the divisor leaves out the innermost terms, which are counted lane by lane.
  LAYOUTOPS_INLINE void divide(const Step& step, const Byte* mask, Index mask_step) {
    const Loop loop = step.terms->loops[step.terms->loops.size - 1];
    const B ones = (B)(Vector<typename N::Stored, kBytes>{} + N::kOne);
    Sums counts(true);
    for (Index t = 0; kMasked && t < loop.extent; ++t) {
      LAYOUTOPS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        counts.add(i, ones & load<B, kBytes>(mask + t * loop.dst_stride + i * mask_step));
      }
    }
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount * kParts; ++i) {
      const V count = counts.v[i / kParts][i % kParts];
      v[i / kParts][i % kParts] /=
          (count > 0 ? count : V{} + 1) * typename N::Lane(step.terms->divisor);
    }
  }

  static LAYOUTOPS_INLINE void run(const Summation& s, const Byte* src, Byte* dst, const Byte* mask,
                                   Loop apart, Index mask_step) {
    Sums sums(s.step.from_zero);
    if (s.listed) {
      for (const Summation::Term *term = s.list, *end = term + s.listed; term != end; ++term) {
        sums.add_term(src + term->src, mask + term->mask, apart, mask_step);
      }
    } else {
      sums = add_loops(Sums(s.step.from_zero), s.step, 0, src, mask, apart, mask_step);
    }
    if constexpr (std::is_floating_point_v<typename N::Lane>) {
      if (s.step.terms->divisor) sums.divide(s.step, mask, mask_step);
    }
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const V second = kParts > 1 ? sums.v[i][kParts - 1] : V{};
      store<kBytes>(dst + i * apart.dst_stride, N::narrow(sums.v[i][0], second));
    }
  }
};

template <class N, int kBytes, bool kMasked>
void sum_rows(const Summation& s, const Byte* src, Byte* dst, const Byte* mask, Loop rows,
              Index bytes) {
  constexpr int kCount = 4, kItemBytes = sizeof(typename N::Stored);
  // Constant strides are worth a second copy of the tile only for the floats that models train in.
  constexpr bool kTrained = std::is_same_v<typename N::Lane, float>;
  using Tile = Sums<N, kBytes, kCount, kMasked>;

  // Masked lanes are loaded too. At the two ends of the input they may lie outside it: narrow that
  // down to single vectors, and take those by elements.
  if constexpr (kMasked && kBytes > kItemBytes) {
    if (!readable(s.at, src, s.first, (rows.extent - 1) * rows.src_stride + s.last + bytes)) {
      if (rows.extent > 1) {
        const Index half = rows.extent / 2;
        sum_rows<N, kBytes, true>(s, src, dst, mask, {half, rows.src_stride, rows.dst_stride},
                                  bytes);
        rows.extent -= half;
        src += half * rows.src_stride, dst += half * rows.dst_stride;
        sum_rows<N, kBytes, true>(s, src, dst, mask, rows, bytes);
      } else if (bytes >= 2 * kBytes) {
        const Index half = bytes / (2 * kBytes) * kBytes;
        sum_rows<N, kBytes, true>(s, src, dst, mask, rows, half);
        sum_rows<N, kBytes, true>(s, src + half, dst + half, mask + half, rows, bytes - half);
      } else {
        sum_rows<N, kItemBytes, true>(s, src, dst, mask, rows, bytes);
      }
      return;
    }
  }

  // A tile goes along the run if that is long, and across rows if not. Either way the last tile
  // steps back to fit.
  const bool along = bytes >= (rows.extent < kCount ? 1 : 4) * kCount * kBytes;
  const bool across = !along && rows.extent >= kCount;
  const Index height = across ? kCount : 1, width = along ? kCount * kBytes : kBytes;
  const Loop apart = across ? rows : Loop{kCount, kBytes, kBytes};
  for (Index next_row = 0; next_row < rows.extent; next_row += height) {
    const Index row = next_row + height < rows.extent ? next_row : rows.extent - height;
    for (Index next = 0; next < bytes; next += width) {
      const Index i = next + width < bytes ? next : bytes - width;
      const Byte* const from = src + (row * rows.src_stride + i);
      Byte* const to = dst + (row * rows.dst_stride + i);
      const Byte* const lanes = kMasked ? mask + i : mask;
      if (kTrained && along) {
        Tile::run(s, from, to, lanes, {kCount, kBytes, kBytes}, kBytes);
      } else if (across || along) {
        Tile::run(s, from, to, lanes, apart, !kTrained && along ? kBytes : 0);
      } else {
        Sums<N, kBytes, 1, kMasked>::run(s, from, to, lanes, apart, 0);
      }
    }
  }
}

template <class N, bool kMasked>
auto choose_sum_rows(Index bytes) {
  return bytes >= kVectorBytes ? sum_rows<N, kVectorBytes, kMasked>
         : bytes >= kHalfBytes ? sum_rows<N, kHalfBytes, kMasked>
                               : sum_rows<N, sizeof(typename N::Stored), kMasked>;
}

template <class N>
void sum(const Step& step, const Operands& at) {
  const Summation summation(step, at);
  const Byte* const mask = step.terms->mask.begin() + step.terms->mask_offset;
  const Loop rows = step.loops[step.loops.size - 1];
  const auto kernel = step.terms->mask.size ? choose_sum_rows<N, true>(step.run_bytes)
                                            : choose_sum_rows<N, false>(step.run_bytes);
  walk(step.loops.begin(), step.loops.size - 1, at.src, at.dst, [&](const Byte* src, Byte* dst) {
    kernel(summation, src, dst, mask, rows, step.run_bytes);
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
