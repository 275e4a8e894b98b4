// The sums of products that aggregate, correlate and splat all come to, on one tile in scratch.
//
// A block of sums stays in registers through all its terms. It is several i by several j, so that
// each load of a factor serves every i, and each shifted load every j.
#pragma once

#include "staging.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

#if defined(LAYOUTOPS_AVX512) || defined(__aarch64__)
constexpr int kMostSums = 24;  // of 32 registers
#else
constexpr int kMostSums = 12;  // of 16
#endif
constexpr int kMostSets = kMostSums == 24 ? 4 : 2;
constexpr int most_outer(int sets) { return std::min(kMostSums / sets, 8); }  // each has a pointer

template <class V>
LAYOUTOPS_INLINE V multiply_add(V a, V b, V sum) {
  [[maybe_unused]] constexpr bool kIsDouble = sizeof(LaneOf<V>) == 8;
#if defined(LAYOUTOPS_AVX512)
  if constexpr (kIsDouble)
    return _mm512_fmadd_pd(a, b, sum);
  else
    return _mm512_fmadd_ps(a, b, sum);
#elif defined(LAYOUTOPS_AVX2)
  if constexpr (kIsDouble)
    return _mm256_fmadd_pd(a, b, sum);
  else
    return _mm256_fmadd_ps(a, b, sum);
#else
  return a * b + sum;
#endif
}

template <class T, int kOuter, int kSets>
void multiply_block(const Multiplication& work, Byte* scratch, const Places* outer, Index j0) {
  using V = Vector<T, kVectorBytes>;
  const Pass& pass = work.pass;
  const Index set_pitch = pass.set_pitch, factor_pitch = pass.factor_pitch;
  const Places *const terms = pass.terms.begin(), *const terms_end = pass.terms.end();
  Index shifts[kOuter];
  for (int i = 0; i < kOuter; ++i) shifts[i] = outer[i].first - outer[0].first;
  for (Index z = 0; z < work.extent[0]; ++z) {
    for (Index y = 0; y < work.extent[1]; y += pass.rows) {
      for (Index x = 0, end = work.extent[2] * sizeof(T); x < end; x += kVectorBytes) {
        const auto cell = [&](const Span<Operand>& of) {
          return scratch + z * of->dims[0].dst_stride + y * of->dims[1].dst_stride + x;
        };
        const Byte* const first = cell(work.round.first) + outer[0].first;
        const Byte* const second = cell(work.round.second) + j0 * factor_pitch;
        Byte* const sums = cell(work.round.result) + j0 * set_pitch;
        V sum[kOuter][kSets];
        const auto each = [&](auto body) LAYOUTOPS_INLINE_LAMBDA {
          LAYOUTOPS_UNROLL
          for (int i = 0; i < kOuter; ++i) {
            Byte* const at = sums + opaque(outer)[i].other;
            LAYOUTOPS_UNROLL
            for (int j = 0; j < kSets; ++j) body(sum[i][j], at + j * set_pitch);
          }
        };
        each([&](V& value, const Byte*) LAYOUTOPS_INLINE_LAMBDA { value = V{}; });
        if (work.continues)
          each([&](V& value, const Byte* at) LAYOUTOPS_INLINE_LAMBDA { value = load<V>(at); });
        for (const Places* term = terms; term < terms_end; ++term) {
          const Byte *const shifted = opaque(first + term->first), *const factors =
                                                                       opaque(second + term->other);
          V factor[kSets];
          LAYOUTOPS_UNROLL
          for (int j = 0; j < kSets; ++j) factor[j] = load<V>(factors + j * factor_pitch);
          LAYOUTOPS_UNROLL
          for (int i = 0; i < kOuter; ++i) {
            V cells = load<V>(shifted + (i ? shifts[i] : 0));
#ifdef __x86_64__
            if (kSets > 1) asm("" : "+v"(cells));  // or GCC loads it again for each j
#endif
            LAYOUTOPS_UNROLL
            for (int j = 0; j < kSets; ++j) sum[i][j] = multiply_add(cells, factor[j], sum[i][j]);
          }
        }
        each([&](V& value, Byte* at) LAYOUTOPS_INLINE_LAMBDA { store<kVectorBytes>(at, value); });
      }
    }
  }
}

// Cuts `count` into even blocks of at most kMost, and calls body(Constant<size>, first) on each.
template <int kMost, class Body, int... kLess>
void for_each_block(Index count, Body body, std::integer_sequence<int, kLess...>) {
  for (Index first = 0, blocks = (count + kMost - 1) / kMost; blocks; --blocks) {
    const Index size = (count - first) / blocks;
    ((size == kLess + 1 ? body(Constant<kLess + 1>{}, first) : void()), ...);
    first += size;
  }
}
template <int kMost, class Body>
void for_each_block(Index count, Body body) {
  for_each_block<kMost>(count, body, std::make_integer_sequence<int, kMost>{});
}

template <class T>
void multiply(const Operands& at) {
  const Multiplication& work = *at.multiplication;
  for_each_block<kMostSets>(work.pass.sets, [&](auto sets, Index j) {
    constexpr int kSets = decltype(sets)::value;
    for_each_block<most_outer(kSets)>(work.pass.outer.size, [&](auto outer, Index i) {
      multiply_block<T, decltype(outer)::value, kSets>(work, at.dst, &work.pass.outer[i], j);
    });
  });
}

inline void run_products(const Step& step, const Operands& at) {
  const bool is_double = step.number == Number::kF64;
  if (step.kind == Kind::kMultiply) return is_double ? multiply<double>(at) : multiply<float>(at);
  const auto move = [&](auto number) {
    using Mover = Staging<decltype(number)>;
    return step.kind == Kind::kWiden ? Mover::fetch(step, at) : Mover::put_back(step, at), true;
  };
  is_double ? move(Native<double>{}) : with_trained(step.number, move);
}

}  // namespace layoutops::LAYOUTOPS_ISA
