// Running sums in scratch, for a fold that takes its columns in their own order. Each term meets
// the same partial sum as in sum.h, so the bits are the same.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

// The first lanes of `cells`, each with zeros above it up to kLaneBytes, in a register of kBytes.
template <int kLaneBytes, int kBytes, class V>
LAYOUTOPS_INLINE auto zero_extended(V cells) {
  using Wide = Vector<Unsigned<kLaneBytes>, kBytes>;
  constexpr int kCellBytes = sizeof(LaneOf<V>);
#ifdef LAYOUTOPS_AVX2
  if constexpr (kBytes > kHalfBytes) {
    return (Wide)(kCellBytes == 1   ? _mm256_cvtepu8_epi32((__m128i)cells)
                  : kCellBytes == 2 ? _mm256_cvtepu16_epi32((__m128i)cells)
                                    : _mm256_cvtepu32_epi64((__m128i)cells));
  } else
#endif
      if constexpr (kCellBytes == kLaneBytes) {
    return (Wide)cells;
  } else {
    using Doubled = Vector<Unsigned<2 * kCellBytes>, kHalfBytes>;
    return zero_extended<kLaneBytes, kBytes>((Doubled)rearrange<Interleaved<0>>(cells, V{}));
  }
}

// kBytes of sums, in the order of their cells. That may be a lone one.
template <class N, int kBytes>
struct InOrder {
  using V = Vector<typename N::Lane, kBytes>;
  using B = Bits<kBytes>;
  static constexpr int kStoredBytes = kBytes / N::kParts;
  static constexpr bool kSpreads = N::kEvenOdd && kBytes > 4;  // each cell to an even lane

  static LAYOUTOPS_INLINE V widened(const Byte* from) {
    if constexpr (N::kParts == 1) {
      return load<V, kBytes>(from);
    } else {
      using Cell = typename N::Stored;
      const auto cells = load<Vector<Unsigned<sizeof(Cell)>, kHalfBytes>, kStoredBytes>(from);
      constexpr int kLaneBytes = sizeof(typename N::Lane);
      if constexpr (std::is_integral_v<typename N::Lane>) {
        constexpr int kSignShift = std::is_signed_v<Cell> * 8 * (kLaneBytes - sizeof(Cell));
        return (V)(zero_extended<kLaneBytes, kBytes>(cells) << kSignShift) >> kSignShift;
      } else if constexpr (kSpreads) {
        return N::widen(zero_extended<kLaneBytes, kBytes>(cells), 0);
#ifdef LAYOUTOPS_AVX2
      } else if constexpr (kBytes > kHalfBytes) {
        return N::widen((B)_mm256_castsi128_si256((__m128i)cells), 0);
#endif
      } else {
        return N::widen((B)cells, 0);
      }
    }
  }

  static LAYOUTOPS_INLINE V added(const Byte* src, const Byte* sums) {
    return N::add(load<V, kBytes>(sums), widened(src));
  }
};

// A run that fits a register, such as a window's row of taps, takes just one. The sums after it get
// +0, which changes none that started from +0. False if the step is not of this kind.
template <class N>
bool add_short_runs(const Step& step, const Operands& at) {
  const Index bytes = step.run_bytes * N::kParts;
  if (!step.from_zero || bytes > kVectorBytes || 2 * bytes <= kHalfBytes ||
      !all_readable(step, at, kVectorBytes)) {
    return false;
  }
  with_width<kHalfBytes, kVectorBytes>(2 * bytes - 1, [&](auto width) {
    using Sums = InOrder<N, decltype(width)::value>;
    using V = typename Sums::V;
    typename Sums::B keep{};
    std::memset(&keep, 0xff, std::min<std::size_t>(bytes, sizeof(keep)));
    const Lookahead next{at.src_ahead};
    for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      next.line(src);
      store<sizeof(V)>(dst, load<V>(dst) + (V)((typename Sums::B)Sums::widened(src) & keep));
    });
  });
  return true;
}

template <class N>
void add_runs(const Step& step, const Operands& at) {
  if constexpr (std::is_same_v<typename N::Lane, float>) {
    if (add_short_runs<N>(step, at)) return;
  }
  const Index bytes = step.run_bytes * N::kParts;
  with_width<sizeof(typename N::Lane), kVectorBytes>(bytes, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    using Sums = InOrder<N, kWidth>;
    const Index last = bytes - kWidth;
    if (!last) {
      return for_each_run(step, at, [](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        store<kWidth>(dst, Sums::added(src, dst));
      });
    }
    // The last piece steps back to fit. It is read first, so that no cell takes its term twice.
    for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      const auto tail = Sums::added(src + last / N::kParts, dst + last);
      Index i = 0;
      do store<kWidth>(dst + i * N::kParts, Sums::added(src + i, dst + i * N::kParts));
      while (kWidth == kVectorBytes && (i += Sums::kStoredBytes) * N::kParts < last);
      store<kWidth>(dst + last, tail);
    });
  });
}

// A run is at least a line. If it is whole lines, dst may be src.
template <class N>
void round_runs(const Step& step, const Operands& at) {
  using V = Vector<float, kVectorBytes>;
  const Index last = step.run_bytes / 2 - kVectorBytes;
  for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    const auto round = [=](Index i) LAYOUTOPS_INLINE_LAMBDA {
      const V first = load<V>(src + 2 * i), second = load<V>(src + 2 * i + kVectorBytes);
      store<kVectorBytes>(dst + i, narrow_in_order<N>(first, second));
    };
    for (Index i = 0; i < last; i += kVectorBytes) round(i);
    round(last);  // steps back to fit
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
