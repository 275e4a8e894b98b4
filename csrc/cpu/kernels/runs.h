// Steps on contiguous runs: copy, fill, and adding zero.
#pragma once

#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kLineBytes = 64;

// Applies move(Constant<width>, src, dst) over every run of a step, in as few pieces as its length
// allows. Pieces may overlap. The choice is made once for the step, not once for each run.
template <int kLeastBytes, class Move>
LAYOUTOPS_INLINE void move_runs(const Step& step, const Operands& at, Move move) {
  const Index bytes = step.run_bytes, src_ahead = at.src_ahead, dst_ahead = at.dst_ahead;
  with_width<kLeastBytes, kLineBytes>(bytes, [&](auto widest) {
    constexpr int kPiece = decltype(widest)::value;
    constexpr int kWidth = kPiece < kVectorBytes ? kPiece : kVectorBytes;
    const auto piece = [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      LAYOUTOPS_UNROLL
      for (int i = 0; i < kPiece; i += kWidth) move(Constant<kWidth>{}, src + i, dst + i);
    };
    const auto leading = [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      if constexpr (kPiece >= kHalfBytes) prefetch(src, src_ahead), prefetch(dst, dst_ahead);
      piece(src, dst);
    };
    if (bytes == kPiece) return for_each_run(step, at, leading);
    for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      if constexpr (kPiece < kLineBytes) {
        leading(src, dst);
        piece(src + (bytes - kPiece), dst + (bytes - kPiece));
      } else {
        cover(bytes, kPiece, [=](Index i) LAYOUTOPS_INLINE_LAMBDA { leading(src + i, dst + i); });
      }
    });
  });
}

inline void copy_runs(const Step& step, const Operands& at) {
  move_runs<1>(step, at, [](auto width, const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    if constexpr (kWidth < kHalfBytes) {
      __builtin_memcpy(dst, src, kWidth);
    } else {
      store<kWidth>(dst, load<Vector<Byte, kWidth>>(src));
    }
  });
}

// Every piece starts on an element, because element sizes are powers of two.
inline void fill_runs(const Step& step, const Operands& at, const Byte* pattern) {
  const auto wide = load<Vector<Byte, kVectorBytes>>(pattern);
  const auto half = load<Vector<Byte, kHalfBytes>>(pattern);
  move_runs<1>(step, at, [=](auto width, const Byte*, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    if constexpr (kWidth > kHalfBytes) {
      store<kWidth>(dst, wide);
    } else {
      store<kWidth>(dst, half);
    }
  });
}

// A float plus +0: the same bits, except that -0 becomes +0.
template <int kItemBytes>
void add_zero(const Step& step, const Operands& at) {
  using Bits = Unsigned<kItemBytes>;
  const auto move = [](auto width, const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    using V = Vector<Bits, kWidth>;
    const V bits = load<V, kWidth>(src);
    store<kWidth>(dst, bits & ~(V)(bits == Bits(Bits{1} << (8 * kItemBytes - 1))));
  };
  move_runs<kItemBytes>(step, at, move);
}

}  // namespace layoutops::LAYOUTOPS_ISA
