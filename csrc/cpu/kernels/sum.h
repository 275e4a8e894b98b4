// Each output is the sum of its terms, gathered in order into registers and rounded once. So no
// bit depends on the vector width, the tiling or the threads.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

// What all the registers of one step share.
struct Summation {
  static constexpr Index kMostListed = 64;

  const Step& step;
  Index listed = 0;  // offsets of terms in `list`; 0 if they are too many, or nested
  Index list[kMostListed];

  explicit Summation(const Step& s) : step(s) {
    Index count = 1;
    for (const Loop& loop : step.terms->loops) count *= loop.extent;
    if (count <= kMostListed && !(step.terms->nested && step.terms->loops.size > 1)) append(0, 0);
  }

  void append(Index level, Index offset) {
    const Loop& loop = step.terms->loops[level];
    for (Index i = 0; i < loop.extent; ++i) {
      if (level + 1 < step.terms->loops.size) {
        append(level + 1, offset + i * loop.src_stride);
      } else {
        list[listed++] = offset + i * loop.src_stride;
      }
    }
  }
};

// The register tile: kCount independent sums of kBytes each, a fixed step apart.
template <class N, int kBytes, int kCount>
struct Sums {
  using V = Vector<typename N::Lane, kBytes>;
  static constexpr int kParts = kBytes == sizeof(typename N::Stored) ? 1 : N::kParts;

  V v[kCount][kParts];

  // -0 is the float that leaves a first term as it is.
  LAYOUTOPS_INLINE explicit Sums(bool from_zero) {
    const V start = from_zero ? V{} : -V{};
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount * kParts; ++i) v[i / kParts][i % kParts] = start;
  }

  LAYOUTOPS_INLINE void add_term(const Byte* src, Loop apart) {
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const auto bits = load<Bits<kBytes>, kBytes>(src + i * apart.src_stride);
      LAYOUTOPS_UNROLL
      for (int part = 0; part < kParts; ++part)
        v[i][part] = N::add(v[i][part], N::widen(bits, part));
    }
  }

  // The general form of the loop over Summation::list.
  static Sums add_loops(Sums sums, const Step& step, Index level, const Byte* src, Loop apart) {
    const Loop loop = step.terms->loops[level];
    for (Index t = 0; t < loop.extent; ++t) {
      const Byte* const term = src + t * loop.src_stride;
      if (level + 1 == step.terms->loops.size) {
        sums.add_term(term, apart);
      } else if (!step.terms->nested) {
        sums = add_loops(sums, step, level + 1, term, apart);
      } else {
        const Sums inner = add_loops(Sums(false), step, level + 1, term, apart);
        LAYOUTOPS_UNROLL
        for (int i = 0; i < kCount * kParts; ++i) {
          V& sum = sums.v[i / kParts][i % kParts];
          sum = N::add(sum, inner.v[i / kParts][i % kParts]);
        }
      }
    }
    return sums;
  }

  static LAYOUTOPS_INLINE void run(const Summation& s, const Byte* src, Byte* dst, Loop apart) {
    Sums sums(s.step.from_zero);
    if (s.listed) {
      for (const Index *term = s.list, *end = term + s.listed; term != end; ++term)
        sums.add_term(src + *term, apart);
    } else {
      sums = add_loops(Sums(s.step.from_zero), s.step, 0, src, apart);
    }
    if constexpr (std::is_floating_point_v<typename N::Lane>) {
      if (const Index divisor = s.step.terms->divisor) {
        LAYOUTOPS_UNROLL
        for (int i = 0; i < kCount * kParts; ++i)
          sums.v[i / kParts][i % kParts] /= typename N::Lane(divisor);
      }
    }
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const V second = kParts > 1 ? sums.v[i][kParts - 1] : V{};
      store<kBytes>(dst + i * apart.dst_stride, N::narrow(sums.v[i][0], second));
    }
  }
};

template <class N, int kBytes>
void sum_rows(const Summation& s, const Byte* src, Byte* dst, Loop rows, Index bytes) {
  constexpr int kCount = 4;
  // Constant strides are worth a second copy of the tile only for the floats that models train in.
  constexpr bool kTrained = std::is_same_v<typename N::Lane, float>;
  using Tile = Sums<N, kBytes, kCount>;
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
      if (kTrained && along) {
        Tile::run(s, from, to, {kCount, kBytes, kBytes});
      } else if (across || along) {
        Tile::run(s, from, to, apart);
      } else {
        Sums<N, kBytes, 1>::run(s, from, to, apart);
      }
    }
  }
}

template <class N>
void sum(const Step& step, const Operands& at) {
  const Summation summation(step);
  const Loop rows = step.loops[step.loops.size - 1];
  const auto kernel = step.run_bytes >= kVectorBytes ? sum_rows<N, kVectorBytes>
                      : step.run_bytes >= kHalfBytes ? sum_rows<N, kHalfBytes>
                                                     : sum_rows<N, sizeof(typename N::Stored)>;
  walk(step.loops.begin(), step.loops.size - 1, at.src, at.dst,
       [&](const Byte* src, Byte* dst) { kernel(summation, src, dst, rows, step.run_bytes); });
}

}  // namespace layoutops::LAYOUTOPS_ISA
