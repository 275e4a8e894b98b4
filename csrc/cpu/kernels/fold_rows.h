// Rows of a fold's image, each written once and in order. The pixels of one phase read neighbouring
// windows, under masks that drop those which do not exist. Up to four phases are summed side by
// side and interleaved in registers. The bits are those of sum.h: a masked lane adds +0, which
// changes no sum that started from +0.
#pragma once

#include "numbers.h"
#include "zip.h"

namespace layoutops::LAYOUTOPS_ISA {

// A careful plane is a mean, or lies at an end of the input, where masked lanes may be outside it.
template <class N, int kWays, bool kCareful>
struct PlaneFolder {
  using V = Vector<typename N::Lane, kVectorBytes>;
  using B = Bits<kVectorBytes>;
  static constexpr int kItemBytes = sizeof(typename N::Stored), kZippedBytes = kWays * kVectorBytes;
  using Cells = Vector<Unsigned<kItemBytes>, kVectorBytes>;

  const Overlap& overlap;
  const Operands& at;
  Index row_bytes;
  const Byte* dense_end;  // up to here, what passes a row's end is written again later
  Lookahead next_src{at.src_ahead};
  Lookahead next_dst{at.dst_ahead};

  static LAYOUTOPS_INLINE void add(V (&sums)[N::kParts], B bits) {
    LAYOUTOPS_UNROLL
    for (int part = 0; part < N::kParts; ++part)
      sums[part] = N::add(sums[part], N::widen(bits, part));
  }

  LAYOUTOPS_INLINE B masked(const Byte* from, const Byte* mask) const {
    if (!kCareful || readable(at, from, 0, kVectorBytes)) return load<B>(from) & load<B>(mask);
    Byte kept[kVectorBytes];
    for (int i = 0; i < kVectorBytes; ++i) kept[i] = mask[i] ? from[i] : 0;
    return load<B>(kept);
  }

  // kCount registers of each phase, of which `bytes` lie in the row.
  template <int kCount>
  LAYOUTOPS_INLINE void tile(const MaskedTerm* term, const Byte* src, const Byte* masks, Byte* dst,
                             Index bytes) const {
    Cells cells[kCount][kWays];
    const std::uintptr_t ahead = opaque(reinterpret_cast<std::uintptr_t>(src) + next_src.distance);
    src = opaque(src);
    LAYOUTOPS_UNROLL
    for (int way = 0; way < kWays; ++way, ++term) {
      V sums[kCount][N::kParts] = {}, counts[kCount][N::kParts] = {};
      for (; term->mask_offset >= 0; ++term) {
        LAYOUTOPS_UNROLL
        for (int k = 0; k < kCount * kVectorBytes; k += kVectorBytes) {
          const Byte* const mask = masks + term->mask_offset + k;
          if (k % kLineBytes == 0)
            Lookahead{term->src_offset + k}.line(reinterpret_cast<const Byte*>(ahead));
          add(sums[k / kVectorBytes], masked(src + term->src_offset + k, mask));
          if constexpr (kCareful) {
            const auto ones = (B)(Vector<typename N::Stored, kVectorBytes>{} + N::kOne);
            add(counts[k / kVectorBytes], ones & load<B>(mask));
          }
        }
      }
      LAYOUTOPS_UNROLL
      for (int k = 0; k < kCount; ++k) {
        if constexpr (kCareful && std::is_floating_point_v<typename N::Lane>) {
          for (int part = 0; overlap.mean && part < N::kParts; ++part)
            sums[k][part] /= counts[k][part] > 0 ? counts[k][part] : V{} + 1;
        }
        cells[k][way] = (Cells)N::narrow(sums[k][0], sums[k][N::kParts - 1]);
      }
    }
    const auto write = [&](Byte* to) LAYOUTOPS_INLINE_LAMBDA {
      LAYOUTOPS_UNROLL
      for (int k = 0; k < kCount; ++k) store_zipped<kVectorBytes>(to + k * kZippedBytes, cells[k]);
    };
    next_dst.lines<kCount * kZippedBytes>(dst);
    if (__builtin_expect(dense_end - dst >= kCount * kZippedBytes || bytes >= kCount * kZippedBytes,
                         1))
      return write(dst);
    // With no call, which would cost every tile its registers.
    Byte last[kCount * kZippedBytes];
    write(last);
    Index i = 0;
    for (; i + kHalfBytes <= bytes; i += kHalfBytes)
      std::memcpy(dst + i, last + opaque(i), kHalfBytes);
    for (; i < bytes; i += kItemBytes) std::memcpy(dst + i, last + opaque(i), kItemBytes);
  }

  __attribute__((noinline)) void run(const Byte* src, Byte* dst) const {
    const PlaneFolder self = *this;  // no store can alias a local copy
    const Byte* const masks = overlap.masks.begin();
    const MaskedTerm* const terms = overlap.terms.begin();
    const Index bytes = row_bytes;
    const auto each_row = [&](auto body) LAYOUTOPS_INLINE_LAMBDA {
      for (const ImageRow& row : overlap.rows)
        body(terms + row.first_term, src + row.src_offset, dst + row.dst_offset);
    };
    if (!kCareful && bytes <= kZippedBytes) {
      each_row([&](auto term, auto from, auto to)
                   LAYOUTOPS_INLINE_LAMBDA { self.tile<1>(term, from, masks, to, bytes); });
    } else if (!kCareful && bytes <= 2 * kZippedBytes) {
      each_row([&](auto term, auto from, auto to)
                   LAYOUTOPS_INLINE_LAMBDA { self.tile<2>(term, from, masks, to, bytes); });
    } else {
      each_row([&](auto term, auto from, auto to) LAYOUTOPS_INLINE_LAMBDA {
        Index i = 0, left = bytes;
        for (; !kCareful && left > kZippedBytes; i += 2 * kVectorBytes, left -= 2 * kZippedBytes)
          self.tile<2>(term, from + i, masks + i, to + i * kWays, left);
        for (; left > 0; i += kVectorBytes, left -= kZippedBytes)
          self.tile<1>(term, from + i, masks + i, to + i * kWays, left);
      });
    }
  }
};

template <class N, int kWays>
void fold_rows(const Step& step, const Operands& at) {
  const Overlap& overlap = *step.overlap.begin();
  const PlaneFolder<N, kWays, false> quick{overlap, at, step.run_bytes,
                                           at.dst + overlap.dense_bytes};
  const PlaneFolder<N, kWays, true> careful{overlap, at, step.run_bytes, quick.dense_end};
  const Index end = overlap.most_offset + step.run_bytes / kWays + kVectorBytes;
  walk(step.loops.begin(), step.loops.size, at.src, at.dst, [&](const Byte* src, Byte* dst) {
    if (overlap.mean || !readable(at, src, overlap.least_offset, end)) return careful.run(src, dst);
    quick.run(src, dst);
  });
}

// Only the floats that models train in have several phases in a step.
template <class N>
void fold_rows(const Step& step, const Operands& at) {
  constexpr int kMostWays = std::is_same_v<typename N::Lane, float> ? kMostFoldedPhases : 1;
  with_constant<1, kMostWays>(step.overlap->phases,
                              [&](auto ways) { fold_rows<N, decltype(ways)::value>(step, at); });
}

}  // namespace layoutops::LAYOUTOPS_ISA
