// From a run of bytes to a plane of normalised values for each channel.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

using Ints = Vector<std::int32_t, kVectorBytes>;
using Floats = Vector<float, kVectorBytes>;
using Bytes = Vector<Byte, kVectorBytes>;

constexpr int kLanes = kVectorBytes / sizeof(float);
constexpr int kHalfLanes = kHalfBytes / sizeof(float);
constexpr int kMostChannels = 3;
constexpr int kMostPixelBytes = 4;  // or a register's pixels would not lie in one load

// The pixels of one register of results.
template <class N>
constexpr int kBlock = kLanes * N::kParts;

template <int... kLane>
LAYOUTOPS_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}
LAYOUTOPS_INLINE Ints lane_numbers() {
  return lane_numbers(std::make_integer_sequence<int, kLanes>{});
}

// Puts a byte or two of each pixel in its lane. It loads kVectorBytes at most.
class Picker {
 public:
  // The pixels of each half start `half_bytes` after the last's, a multiple of 4. From there on,
  // `pattern` names the bytes of each lane as look_up takes them.
  LAYOUTOPS_INLINE Picker(int half_bytes, Ints pattern)
      : half_bytes_(half_bytes), pattern_((Bytes)pattern) {}

  LAYOUTOPS_INLINE static Picker of_bytes(int stride) {
    return {kHalfLanes * stride, (lane_numbers() % kHalfLanes * stride) | ~0xff};
  }

  LAYOUTOPS_INLINE Ints operator()(const Byte* src) const {
#ifdef LAYOUTOPS_AVX512
    const Ints words =
        lane_numbers() / kHalfLanes * (half_bytes_ / 4) + lane_numbers() % kHalfLanes;
    const __m512i halves = _mm512_maskz_permutexvar_epi32(-1, (__m512i)words, load<__m512i>(src));
    return (Ints)_mm512_shuffle_epi8(halves, (__m512i)pattern_);
#else
    return (Ints)look_up(load_halves<Bytes>(src, src + half_bytes_), pattern_);
#endif
  }

 private:
  int half_bytes_;
  Bytes pattern_;
};

// Each lane is two int16, the first one lower. Multiplies them one by one, and adds the two.
LAYOUTOPS_INLINE Ints dot(Ints a, Ints b) {
#if defined(LAYOUTOPS_AVX512)
  return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(LAYOUTOPS_AVX2)
  return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
  return (a & 0xffff) * ((Ints)((Bits<kVectorBytes>)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

LAYOUTOPS_INLINE Ints clamped(Ints v, Ints top) {
#if defined(LAYOUTOPS_AVX512)  // GCC 12 would compare and blend
  const __m512i above = _mm512_maskz_max_epi32(-1, (__m512i)v, __m512i{});
  return (Ints)_mm512_maskz_min_epi32(-1, above, (__m512i)top);
#elif defined(LAYOUTOPS_AVX2)
  return (Ints)_mm256_min_epi32(_mm256_max_epi32((__m256i)v, __m256i{}), (__m256i)top);
#else
  return v < 0 ? 0 : v > top ? top : v;
#endif
}

LAYOUTOPS_INLINE Ints chroma_weights(const PixelChannel& c) {
  return Ints{} + static_cast<int>(c.second_weight * 0x10000 + (c.first_weight & 0xffff));
}

template <class N>
class Normaliser {
 public:
  explicit Normaliser(const PixelChannel& channel)
      : mean_((Floats)(Bits<kVectorBytes>{} + static_cast<std::uint32_t>(channel.mean_bits))),
        scale_((Floats)(Bits<kVectorBytes>{} + static_cast<std::uint32_t>(channel.scale_bits))) {}

  // `values(i)` gives the lanes from the block's i-th pixel on.
  template <class Values>
  LAYOUTOPS_INLINE void write(Byte* plane, Index at, Values values) const {
    const Floats first = scaled(values(0)), second = N::kParts > 1 ? scaled(values(kLanes)) : first;
    store<kVectorBytes>(plane + at * sizeof(typename N::Stored), narrow_in_order<N>(first, second));
  }

 private:
  template <class V>
  LAYOUTOPS_INLINE Floats scaled(V v) const {
    return (__builtin_convertvector(v, Floats) - mean_) * scale_;
  }

  Floats mean_;
  Floats scale_;
};

// These take whole blocks. The last one steps back to fit, unless it is the only one. They
// may load kVectorBytes from any of its pixels.

template <class N>
void normalise_bytes(const PixelChannel& channel, const Byte* src, Index stride, Index count,
                     Byte* plane, Lookahead ahead) {
  const Normaliser<N> normaliser(channel);
  const Picker pick = Picker::of_bytes(static_cast<int>(stride));
  const auto block = [=](Index at) LAYOUTOPS_INLINE_LAMBDA {
    ahead.line(src + at * stride), ahead.line(plane + at * sizeof(typename N::Stored));
    normaliser.write(plane, at,
                     [=](int i) LAYOUTOPS_INLINE_LAMBDA { return pick(src + (at + i) * stride); });
  };
  const Index last = std::max<Index>(count - kBlock<N>, 0);
  for (Index at = 0; at < last; at += kBlock<N>) block(at);
  block(last);
}

template <class N>
void normalise_floats(const PixelChannel& channel, const Byte* src, Index count, Byte* plane) {
  const Normaliser<N> normaliser(channel);
  const Index last = std::max<Index>(count - kBlock<N>, 0);
  for (Index next = 0; next < count; next += kBlock<N>) {
    const Index at = std::min(next, last);
    normaliser.write(plane, at, [=](int i) LAYOUTOPS_INLINE_LAMBDA {
      return load<Floats>(src + (at + i) * sizeof(float));
    });
  }
}

// Pixel x has the luma `y[x]`, and the pair of chroma bytes at `uv[2 * (x >> halved)]`.
struct YuvRow {
  const Byte* y;
  const Byte* uv;
  int halved;
};

template <class N>
void normalise_yuv(const Frames& frames, const YuvRow row, Index first, Index count,
                   Byte* const (&planes)[kMostChannels], Lookahead ahead) {
  const PixelChannel* const channels = frames.channels.begin();
  const Normaliser<N> normalisers[] = {Normaliser<N>(channels[0]), Normaliser<N>(channels[1]),
                                       Normaliser<N>(channels[2])};
  Ints weights[kMostChannels], biases[kMostChannels];
  for (int c = 0; c < kMostChannels; ++c) {
    weights[c] = chroma_weights(channels[c]);
    biases[c] = Ints{} + static_cast<int>(channels[c].bias);
  }
  Byte* const to[] = {planes[0], planes[1], planes[2]};
  const Ints luma_weight = Ints{} + static_cast<int>(frames.luma_weight);
  const Picker pick_luma = Picker::of_bytes(1);
  const auto pairs_from = [=](Index x) LAYOUTOPS_INLINE_LAMBDA {
    const Ints pairs =
        (lane_numbers() % kHalfLanes + static_cast<int>(x & row.halved)) >> row.halved;
    return Picker(2 * kHalfLanes >> row.halved, pairs * 0x20002 + static_cast<int>(0x80018000));
  };
  const auto block = [&](Index at, const Picker& pick_pairs) LAYOUTOPS_INLINE_LAMBDA {
    ahead.line(row.y + first + at), ahead.line(row.uv + first + at);
    Ints luma[N::kParts], chroma[N::kParts];
    LAYOUTOPS_UNROLL
    for (int part = 0; part < N::kParts; ++part) {
      const Index x = first + at + part * kLanes;
      luma[part] = dot(pick_luma(row.y + x), luma_weight);
      chroma[part] = pick_pairs(row.uv + 2 * (x >> row.halved));
    }
    LAYOUTOPS_UNROLL
    for (int c = 0; c < kMostChannels; ++c) {
      ahead.line(to[c] + at * sizeof(typename N::Stored));
      normalisers[c].write(to[c], at, [&](int i) LAYOUTOPS_INLINE_LAMBDA {
        const Ints sum = luma[i / kLanes] + dot(chroma[i / kLanes], weights[c]) + biases[c];
        return clamped(sum >> 8, Ints{} + 255);
      });
    }
  };
  const Index last = std::max<Index>(count - kBlock<N>, 0);
  const Picker pick_pairs = pairs_from(first);
  for (Index at = 0; at < last; at += kBlock<N>) block(at, pick_pairs);
  block(last, pairs_from(first + last));
}

}  // namespace layoutops::LAYOUTOPS_ISA
