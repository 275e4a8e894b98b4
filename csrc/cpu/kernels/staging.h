// Moves a box of a tensor to dense rows of wide floats in scratch, and back.
//
// The step's loops are two of planes, then slices, rows and cells. Whichever way the cells move, a
// loop's src_stride is the tensor's. Scratch is read and written in whole vectors.
#pragma once

#include "numbers.h"

namespace layoutops::LAYOUTOPS_ISA {

template <class N>
struct Staging {
  using Lane = typename N::Lane;
  using Stored = typename N::Stored;
  using V = Vector<Lane, kVectorBytes>;
  static constexpr Index kItem = sizeof(Stored);
  static constexpr int kLanes = kVectorBytes / sizeof(Lane);
  using Cells = typename VectorOf<Stored, kLanes * kItem>::type;

  static LAYOUTOPS_INLINE V widen(Cells cells) {
    if constexpr (N::kParts == 1) {
      return cells;
    } else if constexpr (N::kEvenOdd) {
      return N::widen(__builtin_convertvector(cells, Bits<kVectorBytes>), 0);
    } else {
      Bits<kVectorBytes> bits{};
      __builtin_memcpy(&bits, &cells, sizeof(cells));
      return N::widen(bits, 0);
    }
  }

  static LAYOUTOPS_INLINE Cells narrow(V value) {
    if constexpr (N::kParts == 1) {
      return value;
    } else if constexpr (N::kEvenOdd) {
      return __builtin_convertvector(N::narrow(value, V{}), Cells);
    } else {
      const auto bits = N::narrow(value, value);
      return load<Cells>(reinterpret_cast<const Byte*>(&bits));
    }
  }

  // The lanes from `count` on are zero. Nothing is read from `end` on.
  static LAYOUTOPS_INLINE Cells load_some(const Byte* from, Index count,
                                          [[maybe_unused]] const Byte* end) {
    if (count >= kLanes) return load<Cells>(from);
#ifdef LAYOUTOPS_AVX512
    const std::uint64_t mask = (std::uint64_t{1} << count * kItem) - 1;
    if constexpr (sizeof(Cells) == kVectorBytes)
      return (Cells)_mm512_maskz_loadu_epi8(mask, from);
    else
      return (Cells)_mm256_maskz_loadu_epi8(mask, from);
#else
    Cells cells{};
    if (end - from < Index{sizeof(Cells)}) return std::memcpy(&cells, from, count * kItem), cells;
    using Bytes = typename VectorOf<Byte, sizeof(Cells)>::type;
    static constexpr std::uint64_t kOnesThenZeros[8] = {~0ull, ~0ull, ~0ull, ~0ull};
    const auto* zeros = reinterpret_cast<const Byte*>(kOnesThenZeros + 4);
    return (Cells)(load<Bytes>(from) & load<Bytes>(zeros - count * kItem));
#endif
  }

  static LAYOUTOPS_INLINE void store_some(Byte* to, Index count, Cells cells) {
    if (count >= kLanes) return store<sizeof(Cells)>(to, cells);
#ifdef LAYOUTOPS_AVX512
    const std::uint64_t mask = (std::uint64_t{1} << count * kItem) - 1;
    if constexpr (sizeof(Cells) == kVectorBytes)
      _mm512_mask_storeu_epi8(to, mask, (__m512i)cells);
    else
      _mm256_mask_storeu_epi8(to, mask, (__m256i)cells);
#else
    std::memcpy(to, &cells, count * kItem);
#endif
  }

  // Calls body(the tensor's offset, scratch's, cells left in the row or kLanes) for each vector.
  template <class Body>
  static __attribute__((noinline)) void in_planes(const Loop& of_planes, const Loop* cells,
                                                  Index src, Index dst, const Body& shared) {
    const Body body = shared;  // stores to bytes could alias anything that is not a local
    const Loop planes = of_planes, rows = cells[1];
    const Index whole = cells[2].extent / kLanes, rest = cells[2].extent % kLanes,
                step = kLanes * cells[2].src_stride;
    for (Index p = planes.extent; p; --p, src += planes.src_stride, dst += planes.dst_stride) {
      for (Index y = rows.extent, row = src, wide = dst; y;
           --y, row += rows.src_stride, wide += rows.dst_stride) {
        Index from = row, to = wide;
        for (Index x = whole; x; --x, from += step, to += kVectorBytes) body(from, to, kLanes);
        if (rest) body(from, to, rest);
      }
    }
  }

  template <class Body>
  static LAYOUTOPS_INLINE void for_each_vector(const Loop& outer, const Loop& inner,
                                               const Loop* cells, const Body& body) {
    for (Index i = 0; i < outer.extent; ++i) {
      for (Index z = 0; z < cells[0].extent; ++z)
        in_planes(inner, cells, i * outer.src_stride + z * cells[0].src_stride,
                  i * outer.dst_stride + z * cells[0].dst_stride, body);
    }
  }

  // `vector(the tensor's offset, cells)` gives each vector of the box.
  template <class Source>
  static LAYOUTOPS_INLINE void fill(const Step& step, Byte* to, Source vector) {
    for_each_vector(step.loops[0], step.loops[1], &step.loops[kPlaneLoops],
                    [=](Index src, Index dst, Index count) LAYOUTOPS_INLINE_LAMBDA {
                      store<kVectorBytes>(to + dst, vector(src, count));
                    });
  }

  // For planes that are neighbours in the tensor, as with channels_last: a square at a time.
  static void transpose(Loop outer, Loop planes, const Loop* cells, const Operands& at) {
    const Loop row = cells[2];
    for (Index plane = 0; plane < planes.extent; plane += kLanes) {
      const Index count = planes.extent - plane;
      const Byte* const from = at.src + plane * kItem;
      Byte* const to = at.dst + plane * planes.dst_stride;
      const Byte* const end = at.readable_end;
      for_each_vector(
          outer, {1, 0, 0}, cells, [=](Index src, Index dst, Index left) LAYOUTOPS_INLINE_LAMBDA {
            using B = Vector<Unsigned<sizeof(Lane)>, kVectorBytes>;
            B square[kLanes];
            LAYOUTOPS_UNROLL
            for (int i = 0; i < kLanes; ++i)
              square[i] = (B)widen(load_some(
                  from + src + std::min<Index>(i, left - 1) * row.src_stride, count, end));
            interleave<kVectorBytes>(square);
            LAYOUTOPS_UNROLL
            for (int i = 0; i < kLanes; ++i)
              if (i < count) store<kVectorBytes>(to + dst + i * planes.dst_stride, square[i]);
          });
    }
  }

  // With no `at.src`, it writes zeros.
  static void fetch(const Step& step, const Operands& at) {
    const Byte *const from = at.src, *const end = at.readable_end;
    const Loop row = step.loops[kPlaneLoops + 2];
    if (!from) return fill(step, at.dst, [=](Index, Index) LAYOUTOPS_INLINE_LAMBDA { return V{}; });
    if (row.src_stride == kItem || row.extent == 1) {
      return fill(step, at.dst, [=](Index src, Index left) LAYOUTOPS_INLINE_LAMBDA {
        return widen(load_some(from + src, left, end));
      });
    }
    if (row.src_stride == 0) {
      return fill(step, at.dst, [=](Index src, Index) LAYOUTOPS_INLINE_LAMBDA {
        Cells cells;
        LAYOUTOPS_UNROLL
        for (int i = 0; i < kLanes; ++i) cells[i] = load<Stored>(from + src);
        return widen(cells);
      });
    }
    for (int inner : {0, 1}) {
      if (step.loops[inner].src_stride == kItem && 4 * step.loops[inner].extent > kLanes)
        return transpose(step.loops[1 - inner], step.loops[inner], &step.loops[kPlaneLoops], at);
    }
    if (row.src_stride == 2 * kItem) {
      return fill(step, at.dst, [=](Index src, Index left) LAYOUTOPS_INLINE_LAMBDA {
        using B = Vector<Unsigned<sizeof(Lane)>, kVectorBytes>;
        const Index more = 2 * left - 1 - kLanes;
        const V low = widen(load_some(from + src, 2 * left - 1, end));
        const V high = more > 0 ? widen(load_some(from + src + sizeof(Cells), more, end)) : V{};
        return rearrange<EveryOther<0>, kVectorBytes>((B)low, (B)high);
      });
    }
    fill(step, at.dst, [=](Index src, Index left) LAYOUTOPS_INLINE_LAMBDA {
      Cells cells;
      LAYOUTOPS_UNROLL
      for (int i = 0; i < kLanes; ++i)
        cells[i] = load<Stored>(from + src + std::min<Index>(i, left - 1) * row.src_stride);
      return widen(cells);
    });
  }

  static void put_back(const Step& step, const Operands& at) {
    const Index stride = step.loops[kPlaneLoops + 2].src_stride;
    const Byte* const from = at.src;
    Byte* const to = at.dst;
    for_each_vector(step.loops[0], step.loops[1], &step.loops[kPlaneLoops],
                    [=](Index offset, Index wide, Index count) LAYOUTOPS_INLINE_LAMBDA {
                      const Cells cells = narrow(load<V>(from + wide));
                      if (stride == kItem) return store_some(to + offset, count, cells);
                      for (Index i = 0; i < count; ++i)
                        store<kItem>(to + offset + i * stride, Stored{cells[i]});
                    });
  }
};

}  // namespace layoutops::LAYOUTOPS_ISA
