// Interleaves 2, 3, 4 or 9 runs into one, and back: transposes that would fill a square tile badly.
// With AVX-512, 8 or 16 runs would too.
#pragma once

#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kLeastWayBytes = kShuffleBytes > kHalfBytes ? kVectorBytes : 8;

// The ways lie in groups of this many.
template <int kWays>
constexpr int kGroupWays = kWays == 4   ? 2
                           : kWays == 9 ? 3
                           : kWays < 4  ? kWays
                                        : 4;

template <int kWays>
struct WayRows {
  Index stride;
  Index group_stride;

  template <class T>
  LAYOUTOPS_INLINE T* at(T* base, int way) const {
    return opaque(base + way / kGroupWays<kWays> * group_stride) + way % kGroupWays<kWays> * stride;
  }

  LAYOUTOPS_INLINE void fetch(Lookahead next, const Byte* base) const {
    if (!next) return;
    LAYOUTOPS_UNROLL
    for (int way = 0; way < kWays; ++way) next.line(at(base, way));
  }
};

// The reverse of interleave().
template <int kWays, class V>
LAYOUTOPS_INLINE void deinterleave(V (&v)[kWays]) {
  LAYOUTOPS_UNROLL
  for (int round = 0; round < __builtin_ctz(kWays); ++round) {
    V next[kWays];
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kWays / 2; ++i) {
      next[i] = rearrange<EveryOther<0>>(v[2 * i], v[2 * i + 1]);
      next[i + kWays / 2] = rearrange<EveryOther<1>>(v[2 * i], v[2 * i + 1]);
    }
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kWays; ++i) v[i] = next[i];
  }
}

// An odd number of ways is coprime with the number of lanes, so the elements of one way sit in
// different lanes of the interleaved registers. Each lane rotates the registers by a distance of
// its own, in a round of blends for each bit of its index. One permutation then orders each way.
template <int kWays, int kWay, bool kZip>
struct WayOrder {
  static constexpr int pick(int i, int n) {
    int element = 0;
    while (kZip && (kWays * element + kWay) % n != i) ++element;
    return kZip ? element : (kWays * i + kWay) % n;
  }
};

template <int kWays, int kBit>
struct LanesWithBit {
  static constexpr int pick(int i, int n) { return i % kWays & kBit ? n + i : i; }
};

// The distance from the register that has one way in a lane, to the one that has the next way
// there.
constexpr int register_step(int ways, int lanes) {
  int step = 1;
  while (step * lanes % ways != 1) ++step;
  return step;
}

template <int kBit, int kStep, int kWays, class V>
LAYOUTOPS_INLINE void rotate_lanes(V (&v)[kWays]) {
  if constexpr (kBit < kWays && kBit * sizeof(LaneOf<V>) < kShuffleBytes) {
    V next[kWays];
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r)
      next[r] = rearrange<LanesWithBit<kWays, kBit>>(v[r], v[(r + kBit * kStep) % kWays]);
    rotate_lanes<2 * kBit, kStep>(next);
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) v[r] = next[r];
  }
}

template <bool kZip, int kWays, class V, int... kWay>
LAYOUTOPS_INLINE void zip_odd(V (&v)[kWays], std::integer_sequence<int, kWay...>) {
  constexpr int kStep = register_step(kWays, kShuffleBytes / sizeof(LaneOf<V>));
  if constexpr (!kZip) rotate_lanes<1, kWays - kStep>(v);
  const V given[] = {v[kZip ? kWay : kWay * kStep % kWays]...};
  ((v[kZip ? kWay * kStep % kWays : kWay] =
        rearrange<WayOrder<kWays, kWay, kZip>>(given[kWay], given[kWay])),
   ...);
  if constexpr (kZip) rotate_lanes<1, kStep>(v);
}

template <int kWays, bool kZip, class V>
LAYOUTOPS_INLINE void zip_registers(V (&v)[kWays]) {
  if constexpr (kWays % 2) {
    zip_odd<kZip>(v, std::make_integer_sequence<int, kWays>{});
  } else if constexpr (kZip) {
    interleave(v);
  } else {
    deinterleave(v);
  }
}

// The interleaved side of a register tile is kWays * kWidth bytes: first every register's low half,
// then every high half. With kWidth = 8 the last half may be only half used.
template <int kWays, int kWidth, class Whole, class Part>
LAYOUTOPS_INLINE void for_each_register(Whole whole, Part part) {
  constexpr int kBytes = kWays * (kWidth < kHalfBytes ? kWidth : kHalfBytes);
  LAYOUTOPS_UNROLL
  for (int r = 0; r < kBytes / kHalfBytes; ++r) whole(r, r * kHalfBytes, (kWays + r) * kHalfBytes);
  if constexpr (kBytes % kHalfBytes) part(kBytes / kHalfBytes, kBytes - kWidth);
}

// Interleaves the first kWidth bytes of each register.
template <int kWidth, class V, int kWays>
LAYOUTOPS_INLINE void store_zipped(Byte* dst, V (&v)[kWays]) {
  if constexpr (kWays > 1) zip_registers<kWays, true>(v);
  if constexpr (kWidth == kShuffleBytes || kWays == 1) {
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) store<kWidth>(dst + r * kWidth, v[r]);
  } else if constexpr (kWidth > kHalfBytes) {  // pair the halves up, for half as many stores
    using Q = Vector<std::uint64_t, kWidth>;
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) {
      const Q a = (Q)v[2 * r % kWays], b = (Q)v[(2 * r + 1) % kWays];
      store<kWidth>(dst + r * kWidth, 2 * r + 1 < kWays ? shuffle<0, 1, 4, 5>(a, b)
                                      : 2 * r < kWays   ? shuffle<0, 1, 6, 7>(a, b)
                                                        : shuffle<2, 3, 6, 7>(a, b));
    }
  } else {
    for_each_register<kWays, kWidth>(
        [&](int r, int at, int) LAYOUTOPS_INLINE_LAMBDA { store<kHalfBytes>(dst + at, v[r]); },
        [&](int r, int at) LAYOUTOPS_INLINE_LAMBDA { store<kWidth>(dst + at, v[r]); });
  }
}

// In both tiles, loaded(v) may change the registers before they are shuffled.
template <class V, int kWays, int kWidth, class Loaded>
LAYOUTOPS_INLINE void zip_tile(const Byte* src, WayRows<kWays> ways, Byte* dst, Loaded loaded) {
  V v[kWays];
  LAYOUTOPS_UNROLL
  for (int way = 0; way < kWays; ++way) v[way] = load<V, kWidth>(ways.at(src, way));
  loaded(v);
  store_zipped<kWidth>(dst, v);
}

template <class V, int kWays, int kWidth, class Loaded>
LAYOUTOPS_INLINE void unzip_tile(const Byte* src, Byte* dst, WayRows<kWays> ways, Loaded loaded) {
  V v[kWays] = {};
  if constexpr (kWidth == kShuffleBytes) {
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) v[r] = load<V>(src + r * kWidth);
  } else {
    for_each_register<kWays, kWidth>(
        [&](int r, int low, int high)
            LAYOUTOPS_INLINE_LAMBDA { v[r] = load_halves<V>(src + low, src + high); },
        [&](int r, int at) LAYOUTOPS_INLINE_LAMBDA { v[r] = load<V, kWidth>(src + at); });
  }
  loaded(v);
  zip_registers<kWays, false>(v);
  LAYOUTOPS_UNROLL
  for (int way = 0; way < kWays; ++way) store<kWidth>(ways.at(dst, way), v[way]);
}

// The tile that starts `i` bytes into each way.
template <class V, int kWidth, bool kZip, int kWays, class Loaded>
LAYOUTOPS_INLINE void tile_at(const Byte* src, Byte* dst, Index i, WayRows<kWays> ways,
                              Loaded loaded) {
  if constexpr (kZip) {
    zip_tile<V, kWays, kWidth>(src + i, ways, dst + i * kWays, loaded);
  } else {
    unzip_tile<V, kWays, kWidth>(src + i * kWays, dst + i, ways, loaded);
  }
}

#ifdef LAYOUTOPS_AVX512
// Ways of half a line, from two interleaved runs `pair_stride` apart that share each line. Packed
// weights have such ways, and so far apart that a line would leave L1 between its two halves.
template <int kItemBytes, int kWays, bool kZip>
void zip_pairs(const Step& step, const Operands& at) {
  using V = Vector<Unsigned<kItemBytes>, kLineBytes>;
  constexpr int kHalfLine = kLineBytes / 2;
  const WayRows<kWays> ways{step.ways->stride, step.ways->group_stride};
  const Lookahead next_ways{kZip ? at.src_ahead : at.dst_ahead},
      next_runs{kZip ? at.dst_ahead : at.src_ahead};
  const Index apart = step.ways->pair_stride;
  const bool from_zero = kItemBytes > 1 && step.from_zero;
  const auto half = [=](auto* runs, int i) LAYOUTOPS_INLINE_LAMBDA {
    return runs + i / kWays * apart + i % kWays * kHalfLine;
  };
  for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    ways.fetch(next_ways, kZip ? src : dst);
    for (const int i : {0, kWays}) next_runs.lines<kWays * kHalfLine>(half(kZip ? dst : src, i));
    V v[kWays];
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) {
      v[r] = kZip                 ? load<V>(ways.at(src, r))
             : 2 * r + 1 == kWays ? load_half_lines<V>(half(src, 2 * r), half(src, 2 * r + 1))
                                  : load<V>(half(src, 2 * r));
    }
    if (from_zero) add_zero(v);
    zip_registers<kWays, kZip>(v);
    LAYOUTOPS_UNROLL
    for (int r = 0; r < kWays; ++r) {
      if (kZip && 2 * r + 1 == kWays) {
        store_half_lines(half(dst, 2 * r), half(dst, 2 * r + 1), v[r]);
      } else {
        store<kLineBytes>(kZip ? half(dst, 2 * r) : ways.at(dst, r), v[r]);
      }
    }
  });
}
#endif

// Along each run in turn.
template <int kItemBytes, int kWays, bool kZip, int kWidth>
void zip_along(const Step& step, const Operands& at) {
  using V = Vector<Unsigned<kItemBytes>, kWidth>;
  const WayRows<kWays> ways{step.ways->stride, step.ways->group_stride};
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  const Index last = step.run_bytes - kWidth;
  const bool from_zero = kItemBytes > 1 && step.from_zero;
  const auto tile = [=](const Byte* src, Byte* dst, Index i) LAYOUTOPS_INLINE_LAMBDA {
    (kZip ? next_dst : next_src).lines<kWays * kWidth>((kZip ? dst : src) + i * kWays);
    ways.fetch(kZip ? next_src : next_dst, (kZip ? src : dst) + i);
    tile_at<V, kWidth, kZip>(src, dst, i, ways, [=](V(&v)[kWays]) LAYOUTOPS_INLINE_LAMBDA {
      if (__builtin_expect(from_zero, 0)) add_zero(v);
    });
  };
  for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    if constexpr (kWidth == kVectorBytes) {
      for (Index i = 0; i < last; i += kWidth) tile(src, dst, i);
    } else if (last) {
      tile(src, dst, 0);
    }
    tile(src, dst, last);  // steps back to fit
  });
}

// For a few ways of kTiles tiles each. Testing the options for each run would take several times
// as long as its work, so the innermost loop has no test. It looks ahead only on the interleaved
// side, which is enough where the ways are in scratch.
template <int kItemBytes, int kWays, bool kZip, int kWidth, int kTiles>
void zip_short(const Step& step, const Operands& at) {
  using V = Vector<Unsigned<kItemBytes>, kWidth>;
  const WayRows<kWays> ways{step.ways->stride, step.ways->group_stride};
  const Lookahead next_runs{kZip ? at.dst_ahead : at.src_ahead};
  const Index bytes = step.run_bytes;
  const V negative_zero = kItemBytes > 1 && step.from_zero ? sign_bits<V>() : V{};
  const auto loaded = [=](V(&v)[kWays]) LAYOUTOPS_INLINE_LAMBDA {
    LAYOUTOPS_UNROLL
    for (V& way : v) way = zero_where_equal(way, negative_zero);
  };
  const auto run = [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    // With no distance these are the run's own lines, which does no harm.
    LAYOUTOPS_UNROLL
    for (int i = 0; i < kWays * kTiles * kWidth; i += kLineBytes)
      next_runs.line((kZip ? dst : src) + i);
    tile_at<V, kWidth, kZip>(src, dst, 0, ways, loaded);
    if constexpr (kTiles > 1) tile_at<V, kWidth, kZip>(src, dst, bytes - kWidth, ways, loaded);
  };
  for_each_run(step, at, run);
}

// run_bytes is the length of each way, at least kLeastWayBytes.
template <int kItemBytes, int kWays, bool kZip>
void zip(const Step& step, const Operands& at) {
#ifdef LAYOUTOPS_AVX512
  if (step.ways->pair_stride) return zip_pairs<kItemBytes, kWays, kZip>(step, at);
#endif
  with_width<kLeastWayBytes, kVectorBytes>(step.run_bytes, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    constexpr bool kLight = kWays <= 4 && kWidth < kLineBytes;
    if constexpr (kLight) {
      if (step.run_bytes == kWidth) return zip_short<kItemBytes, kWays, kZip, kWidth, 1>(step, at);
      if (step.run_bytes < 2 * kWidth)
        return zip_short<kItemBytes, kWays, kZip, kWidth, 2>(step, at);
    }
    if constexpr (!kLight || kWidth == kVectorBytes)
      zip_along<kItemBytes, kWays, kZip, kWidth>(step, at);
  });
}

template <int kItemBytes>
void zip_any(const Step& step, const Operands& at) {
  const auto run = [&](auto ways) {
    constexpr int kWays = decltype(ways)::value;
    if (step.kind == Kind::kZip) return zip<kItemBytes, kWays, true>(step, at);
    zip<kItemBytes, kWays, false>(step, at);
  };
  if (step.ways->number == 9) return run(Constant<9>{});
  if constexpr (kVectorBytes == kLineBytes) {
    if (step.ways->number > 4) return with_width<8, 16>(step.ways->number, run);
  }
  with_constant<2, 4>(step.ways->number, run);
}

}  // namespace layoutops::LAYOUTOPS_ISA
