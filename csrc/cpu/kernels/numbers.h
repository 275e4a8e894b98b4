// How each dtype adds. A register of stored bits widens into kParts registers that add, and those
// narrow back. Which lane goes to which part is up to the dtype: only the round trip matters.
#pragma once

#include "simd.h"

namespace layoutops::LAYOUTOPS_ISA {

template <int kBytes>
using Bits = Vector<std::uint32_t, kBytes>;

// Floats, and integers, which wrap.
template <class T>
struct Native {
  using Stored = T;
  using Lane = T;
  static constexpr int kParts = 1;
  static constexpr bool kEvenOdd = false;  // or else part 0 is the first half of the lanes
  static constexpr Stored kOne = 1;

  template <class B>
  static LAYOUTOPS_INLINE auto widen(B bits, int) {
    return (Vector<T, sizeof(B)>)bits;
  }
  template <class V>
  static LAYOUTOPS_INLINE V add(V a, V b) {
    return a + b;
  }
  template <class V>
  static LAYOUTOPS_INLINE auto narrow(V value, V) {
    return (Bits<sizeof(V)>)value;
  }
};

struct Boolean : Native<std::uint8_t> {
  template <class V>
  static LAYOUTOPS_INLINE V add(V a, V b) {
    return a | b;
  }
};

// Integers whose sums are wider, so that they do not wrap. Only running sums take these.
template <class T>
struct Exact : Native<ExactSum<T>> {
  using Stored = T;
  static constexpr int kParts = sizeof(ExactSum<T>) / sizeof(T);
};

struct OddFromSecond {
  static constexpr int pick(int i, int n) { return i % 2 * n + i; }
};

// Even lanes make part 0 and odd lanes part 1, which takes no shuffle.
struct BFloat16 : Native<float> {
  using Stored = std::uint16_t;
  static constexpr int kParts = 2;
  static constexpr bool kEvenOdd = true;
  static constexpr Stored kOne = 0x3f80;

  template <class B>
  static LAYOUTOPS_INLINE auto widen(B bits, int part) {
    return (Vector<float, sizeof(B)>)(part ? bits & 0xffff0000 : bits << 16);
  }
  // To nearest even. A NaN needs no care: it came from a bfloat16 or is the default one, so its low
  // 16 bits are zero and nothing carries.
  template <class V>
  static LAYOUTOPS_INLINE auto narrow(V even, V odd) {
    using B = Bits<sizeof(V)>;
#if defined(LAYOUTOPS_AVX512)
    using H = Vector<std::uint16_t, sizeof(V)>;
    const H kept = (H)((B)even >> 16 | ((B)odd & 0xffff0000));
    const H dropped = (H)((B)odd << 16 | ((B)even & 0xffff));
    return (B)((dropped | (kept & 1)) > 0x8000 ? kept + 1 : kept);
#elif defined(LAYOUTOPS_AVX2)
    using H = Vector<std::uint16_t, sizeof(V)>;
    const H kept = rearrange<OddFromSecond>((H)((B)even >> 16), (H)odd);
    const H dropped = rearrange<OddFromSecond>((H)even, (H)((B)odd << 16));
    if constexpr (sizeof(V) > kHalfBytes) {  // a tie keeps its top bit only where `kept` is odd
      return (B)(kept + ((H)_mm256_subs_epu16((__m256i)dropped, (__m256i)(~kept & 1)) >> 15));
    } else {
      return (B)(kept + ((H)_mm_subs_epu16((__m128i)dropped, (__m128i)(~kept & 1)) >> 15));
    }
#else
    const B low = (B)even + 0x7fff + ((B)even >> 16 & 1),
            high = (B)odd + 0x7fff + ((B)odd >> 16 & 1);
    return low >> 16 | (high & 0xffff0000);
#endif
  }
};

struct Float16 : Native<float> {
  using Stored = std::uint16_t;
  static constexpr int kParts = 2;
  static constexpr Stored kOne = 0x3c00;

#if defined(LAYOUTOPS_AVX512)
  // The forms with a mask, since GCC 12 warns about its own header for the plain ones.
  static LAYOUTOPS_INLINE Vector<float, 64> widen(Bits<64> bits, int part) {
    return _mm512_maskz_cvtph_ps(-1, part ? _mm512_maskz_extracti64x4_epi64(-1, (__m512i)bits, 1)
                                          : _mm512_maskz_extracti64x4_epi64(-1, (__m512i)bits, 0));
  }
  static LAYOUTOPS_INLINE Bits<64> narrow(Vector<float, 64> low, Vector<float, 64> high) {
    return (Bits<64>)_mm512_maskz_inserti64x4(
        -1, _mm512_castsi256_si512(_mm512_maskz_cvtps_ph(-1, low, _MM_FROUND_TO_NEAREST_INT)),
        _mm512_maskz_cvtps_ph(-1, high, _MM_FROUND_TO_NEAREST_INT), 1);
  }
#elif defined(LAYOUTOPS_AVX2)
  static LAYOUTOPS_INLINE Vector<float, 32> widen(Bits<32> bits, int part) {
    return _mm256_cvtph_ps(part ? _mm256_extracti128_si256((__m256i)bits, 1)
                                : _mm256_castsi256_si128((__m256i)bits));
  }
  static LAYOUTOPS_INLINE Vector<float, 16> widen(Bits<16> bits, int part) {
    return _mm_cvtph_ps(part ? _mm_srli_si128((__m128i)bits, 8) : (__m128i)bits);
  }
  static LAYOUTOPS_INLINE Bits<32> narrow(Vector<float, 32> low, Vector<float, 32> high) {
    return (Bits<32>)_mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                                      _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
  }
  static LAYOUTOPS_INLINE Bits<16> narrow(Vector<float, 16> low, Vector<float, 16> high) {
    return (Bits<16>)_mm_unpacklo_epi64(_mm_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT),
                                        _mm_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__aarch64__)
  static LAYOUTOPS_INLINE Vector<float, 16> widen(Bits<16> bits, int part) {
    const float16x8_t halves = vreinterpretq_f16_u32((uint32x4_t)bits);
    return (Vector<float, 16>)(part ? vcvt_high_f32_f16(halves)
                                    : vcvt_f32_f16(vget_low_f16(halves)));
  }
  static LAYOUTOPS_INLINE Bits<16> narrow(Vector<float, 16> low, Vector<float, 16> high) {
    const float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)low), (float32x4_t)high);
    return (Bits<16>)vreinterpretq_u32_f16(halves);
  }
#else
  // In integer arithmetic on even and odd lanes, with no subnormal float32 on the way.
  static constexpr bool kEvenOdd = true;
  using F = Vector<float, 16>;
  using I = Vector<std::int32_t, 16>;
  static constexpr int kRebias = (127 - 15) << 23;
  static constexpr int kSmallestNormal = kRebias + (1 << 23);

  static LAYOUTOPS_INLINE F widen(Bits<16> bits, int part) {
    const Bits<16> half = part ? bits >> 16 : bits;
    const I size = (I)(half & 0x7fff) << 13;
    const I subnormal = (I)((F)(size + kSmallestNormal) - 0x1p-14f);
    const I normal = size + kRebias + ((size >= 0x7c00 << 13) & kRebias);
    return (F)((size < 1 << 23 ? subnormal : normal) | (I)((half & 0x8000) << 16));
  }
  static LAYOUTOPS_INLINE Bits<16> round(F value) {
    const I size = (I)value & 0x7fffffff;
    // Next to 0.5 a float32's last place is float16's smallest step, so the addition rounds.
    const I subnormal = (I)((F)size + 0.5f) - 0x3f000000;
    const I normal = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
    const I beyond = 0x7c00 | ((size > 0x7f800000) & 0x200);
    const I half = size < kSmallestNormal ? subnormal : size < 0x47800000 ? normal : beyond;
    return (Bits<16>)half | ((Bits<16>)value >> 16 & 0x8000);
  }
  static LAYOUTOPS_INLINE Bits<16> narrow(F even, F odd) { return round(even) | round(odd) << 16; }
#endif
};

// From floats in the order of their cells.
template <class N, class V>
LAYOUTOPS_INLINE auto narrow_in_order(V first, V second) {
  if constexpr (N::kEvenOdd) {
    using B = Bits<sizeof(V)>;
    const B bits = N::narrow((V)rearrange<EveryOther<0>>((B)first, (B)second),
                             (V)rearrange<EveryOther<1>>((B)first, (B)second));
    if constexpr (sizeof(V) > kShuffleBytes) {  // each half has a quarter from both
      using Quarters = Vector<std::uint64_t, sizeof(V)>;
      return (B)shuffle<0, 2, 1, 3>((Quarters)bits, (Quarters)bits);
    } else {
      return bits;
    }
  } else {
    return N::narrow(first, second);
  }
}

// The result of body(N{}) for the floats that models train in, and false for the other numbers.
template <class Body>
LAYOUTOPS_INLINE bool with_trained(Number number, Body body) {
  return number == Number::kF16    ? body(Float16{})
         : number == Number::kBf16 ? body(BFloat16{})
                                   : number == Number::kF32 && body(Native<float>{});
}

}  // namespace layoutops::LAYOUTOPS_ISA
