// Compiler vectors, and the few shuffles that the kernels are built from.
//
// A register is one or two 16-byte halves, and shuffles stay inside a half. That is what AVX2 does
// fast, and it lets one body serve both widths. To AVX-512 a whole register is as one half.
#pragma once

#include "prelude.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kHalfBytes = kHalfVectorBytes;
#if defined(LAYOUTOPS_AVX512)
constexpr int kVectorBytes = 64;
#elif defined(LAYOUTOPS_AVX2)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};
// The smallest register that holds kBytes.
template <class T, int kBytes>
using Vector = typename VectorOf<T, (kBytes < kHalfBytes ? kHalfBytes : kBytes)>::type;

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, std::uint8_t,
    std::conditional_t<kBytes == 2, std::uint16_t,
                       std::conditional_t<kBytes == 4, std::uint32_t, std::uint64_t>>>;

template <class V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;

// Loads kBytes from any address; the rest of the register is zero.
template <class V, int kBytes = sizeof(V)>
LAYOUTOPS_INLINE V load(const Byte* from) {
  if constexpr (kBytes == sizeof(V)) {
    V value;
    __builtin_memcpy(&value, from, kBytes);
    return value;
  } else {
    Unsigned<kBytes> bits;
    __builtin_memcpy(&bits, from, kBytes);
    return (V)Vector<Unsigned<(kBytes < 4 ? 4 : kBytes)>, sizeof(V)>{bits};
  }
}

template <int kBytes, class V>
LAYOUTOPS_INLINE void store(Byte* to, V value) {
  if constexpr (kBytes == sizeof(V)) {
    __builtin_memcpy(to, &value, kBytes);
  } else {
    const Unsigned<kBytes> bits = ((Vector<Unsigned<kBytes>, sizeof(V)>)value)[0];
    __builtin_memcpy(to, &bits, kBytes);
  }
}

// Loads one half of a register. Half 0 comes first, and the halves after it are not yet defined.
template <class V>
LAYOUTOPS_INLINE void load_half(V& value, [[maybe_unused]] int half, const Byte* from) {
#if defined(LAYOUTOPS_AVX512)
  const __m128i bits = _mm_loadu_si128((const __m128i*)from);
  value = (V)(half ? _mm512_mask_broadcast_i32x4((__m512i)value, 15 << 4 * half, bits)
                   : _mm512_castsi128_si512(bits));
#elif defined(LAYOUTOPS_AVX2)
  const __m128i bits = _mm_loadu_si128((const __m128i*)from);
  value =
      (V)(half ? _mm256_inserti128_si256((__m256i)value, bits, 1) : _mm256_castsi128_si256(bits));
#else
  value = load<V>(from);
#endif
}

// With one half to a register, `high` is ignored.
template <class V>
LAYOUTOPS_INLINE V load_halves(const Byte* low, [[maybe_unused]] const Byte* high) {
#ifdef LAYOUTOPS_AVX2
  if constexpr (sizeof(V) > kHalfBytes) {
    return (V)_mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i*)low)),
                                      _mm_loadu_si128((const __m128i*)high), 1);
  } else
#endif
    return load<V>(low);
}

template <class V>
LAYOUTOPS_INLINE void store_halves(Byte* low, [[maybe_unused]] Byte* high, V value) {
#ifdef LAYOUTOPS_AVX2
  if constexpr (sizeof(V) > kHalfBytes) {
    _mm_storeu_si128((__m128i*)low, _mm256_castsi256_si128((__m256i)value));
    _mm_storeu_si128((__m128i*)high, _mm256_extracti128_si256((__m256i)value, 1));
  } else
#endif
    store<kHalfBytes>(low, value);
}

// The two parts of one half of a register.
template <class V>
LAYOUTOPS_INLINE void store_quarters(Byte* low, Byte* high, V value, int half) {
  Vector<double, kHalfBytes> parts;  // as floats, which are stored without a trip through integers
  __builtin_memcpy(&parts, reinterpret_cast<const Byte*>(&value) + half * kHalfBytes, kHalfBytes);
  const double first = parts[0], second = parts[1];
  __builtin_memcpy(low, &first, sizeof(first));
  __builtin_memcpy(high, &second, sizeof(second));
}

#ifdef LAYOUTOPS_AVX512
// The forms with a mask, since GCC 12 warns about its own header for the plain ones.
template <class V>
LAYOUTOPS_INLINE V load_half_lines(const Byte* low, const Byte* high) {
  return (V)_mm512_maskz_inserti64x4(-1, _mm512_castsi256_si512(load<__m256i>(low)),
                                     load<__m256i>(high), 1);
}

template <class V>
LAYOUTOPS_INLINE void store_half_lines(Byte* low, Byte* high, V value) {
  __builtin_memcpy(low, &value, kLineBytes / 2);
  store<kLineBytes / 2>(high, _mm512_maskz_extracti64x4_epi64(-1, (__m512i)value, 1));
}
#endif

// Each byte of a half is the one that `pattern` names in that half, or 0 for a name of 0x80.
#ifndef LAYOUTOPS_AVX512
template <class V>
LAYOUTOPS_INLINE V look_up(V bytes, V pattern) {
#if defined(LAYOUTOPS_AVX2)
  return (V)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)pattern);
#elif defined(__aarch64__)
  return (V)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)pattern);
#else
  V found;
  for (int i = 0; i < kHalfBytes; ++i) found[i] = bytes[pattern[i] % kHalfBytes];
  return found & (V)(pattern < 0x80);
#endif
}
#endif

template <int... kLanes, class V>
LAYOUTOPS_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLanes...);
#else
  return __builtin_shuffle(a, b, V{kLanes...});
#endif
}

constexpr int kShuffleBytes = kVectorBytes == 64 ? kVectorBytes : kHalfBytes;

// Lane i of each span is lane Pattern::pick(i, n) of that span of a and b, laid end to end.
template <class Pattern, int kSpanBytes, class V, int... kLane>
LAYOUTOPS_INLINE V rearrange(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int n = kSpanBytes / sizeof(LaneOf<V>), all = sizeof...(kLane);
  return shuffle<(Pattern::pick(kLane % n, n) / n * all + kLane / n * n +
                  Pattern::pick(kLane % n, n) % n)...>(a, b);
}
template <class Pattern, int kSpanBytes = kShuffleBytes, class V>
LAYOUTOPS_INLINE V rearrange(V a, V b) {
  return rearrange<Pattern, kSpanBytes>(
      a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(LaneOf<V>)>{});
}

template <int kHigh>
struct Interleaved {
  static constexpr int pick(int i, int n) { return i % 2 * n + kHigh * n / 2 + i / 2; }
};

template <int kOdd>
struct EveryOther {
  static constexpr int pick(int i, int) { return 2 * i + kOdd; }
};

// Interleaves kWays registers, a power of two: lane 0 of each comes first, then lane 1 of each.
// With as many registers as a span has lanes, that is a transpose.
template <int kSpanBytes = kShuffleBytes, int kWays, class V>
LAYOUTOPS_INLINE void interleave(V (&v)[kWays]) {
  LAYOUTOPS_UNROLL
  for (int round = 0; round < __builtin_ctz(kWays); ++round) {
    V next[kWays];
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kWays / 2; ++i) {
      next[2 * i] = rearrange<Interleaved<0>, kSpanBytes>(v[i], v[i + kWays / 2]);
      next[2 * i + 1] = rearrange<Interleaved<1>, kSpanBytes>(v[i], v[i + kWays / 2]);
    }
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kWays; ++i) v[i] = next[i];
  }
}

template <class V>
LAYOUTOPS_INLINE V sign_bits() {
  return (V{} + 1) << (8 * sizeof(LaneOf<V>) - 1);
}

// With sign_bits(), this adds +0 to floats of any size: only -0 changes. With 0 it does nothing.
template <class V>
LAYOUTOPS_INLINE V zero_where_equal(V bits, V pattern) {
  return bits == pattern ? V{} : bits;
}

template <int kCount, class V>
LAYOUTOPS_INLINE void add_zero(V (&floats)[kCount]) {
  LAYOUTOPS_UNROLL
  for (int i = 0; i < kCount; ++i) floats[i] = zero_where_equal(floats[i], sign_bits<V>());
}

}  // namespace layoutops::LAYOUTOPS_ISA
