// Builds the output a cache line at a time, each from the few moves that a table lists for it.
// Row ends and padding are in the moves' masks, so a row of any length takes the same loop.
#pragma once

#include "numbers.h"
#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

// The kinds of line. Each takes its first move and then the others, under what `select` has made
// of the move's `lanes`. Each holds the lane type of its instruction, or GCC copies it every time.

// `lanes` has a bit for every two bytes. The others are not read, so they may lie anywhere.
struct Spliced {
  static constexpr bool kFetchesMoves = false;
  static constexpr bool kMergesMoves = false;
  Vector<short, kLineBytes> bits;

  static LAYOUTOPS_INLINE __mmask32 select(const Byte*, std::uint32_t lanes) { return lanes; }
  template <bool kFirst>
  LAYOUTOPS_INLINE void take(const Byte* from, __mmask32 lanes) {
    bits = (decltype(bits))_mm512_mask_loadu_epi16(kFirst ? __m512i{} : (__m512i)bits, lanes, from);
  }
  LAYOUTOPS_INLINE __m512i result() const { return (__m512i)bits; }
};

// The same moves as terms, with a bit for every item. A masked lane adds +0 or nothing, which is
// the same to a sum that started from +0.
template <class N>
struct SplicedSum {
  static constexpr bool kFetchesMoves = true;  // nearly every move reads a new line
  static constexpr bool kMergesMoves = false;
  Vector<float, kLineBytes> parts[N::kParts];

  static LAYOUTOPS_INLINE __mmask32 select(const Byte*, std::uint32_t lanes) { return lanes; }
  template <bool kFirst>
  LAYOUTOPS_INLINE void take(const Byte* from, __mmask32 lanes) {
    if constexpr (N::kParts == 1) {
      const __m512 sum = kFirst ? __m512{} : parts[0];
      parts[0] = _mm512_mask_add_ps(sum, lanes, sum, _mm512_maskz_loadu_ps(lanes, from));
    } else {
      const auto bits = (Bits<kLineBytes>)_mm512_maskz_loadu_epi16(lanes, from);
      LAYOUTOPS_UNROLL
      for (int part = 0; part < N::kParts; ++part) {
        parts[part] = N::widen(bits, part) + (kFirst ? __m512{} : parts[part]);
      }
    }
  }
  LAYOUTOPS_INLINE __m512i result() const {
    return (__m512i)N::narrow(parts[0], parts[N::kParts - 1]);
  }
};

// `lanes` is the offset of a pattern: for each lane its index in the load, and in the top bit
// whether to take it. A lane is an item or 4 bytes of one, since wider lanes permute faster on
// Intel. With kFromZero the items are floats, and lose their -0.
template <int kItemBytes, bool kFromZero = false>
struct Permuted {
  static constexpr bool kFetchesMoves = false;
  static constexpr bool kMergesMoves = false;
  struct Pattern {
    __m512i indices;
    Unsigned<8 / std::min(kItemBytes, 4)> lanes;
  };
  using Lane =
      std::conditional_t<kItemBytes == 1, char, std::conditional_t<kItemBytes == 2, short, int>>;
  Vector<Lane, kLineBytes> bits;

  static LAYOUTOPS_INLINE Pattern select(const Byte* patterns, std::uint32_t offset) {
    const __m512i indices = _mm512_loadu_si512(patterns + offset);
    if constexpr (kItemBytes == 1) {
      return {indices, _mm512_movepi8_mask(indices)};
    } else if constexpr (kItemBytes == 2) {
      return {indices, _mm512_movepi16_mask(indices)};
    } else {
      return {indices, _mm512_movepi32_mask(indices)};
    }
  }
  template <bool kFirst>
  LAYOUTOPS_INLINE void take(const Byte* from, const Pattern& pattern) {
    const __m512i kept = kFirst ? __m512i{} : (__m512i)bits, loaded = _mm512_loadu_si512(from);
    const auto& [indices, lanes] = pattern;
    if constexpr (kItemBytes == 1) {
      bits = (decltype(bits))_mm512_mask_permutexvar_epi8(kept, lanes, indices, loaded);
    } else if constexpr (kItemBytes == 2) {
      bits = (decltype(bits))_mm512_mask_permutexvar_epi16(kept, lanes, indices, loaded);
    } else {
      bits = (decltype(bits))_mm512_mask_permutexvar_epi32(kept, lanes, indices, loaded);
    }
  }
  LAYOUTOPS_INLINE __m512i result() const {
    using V = Vector<Unsigned<kItemBytes>, kLineBytes>;
    return (__m512i)(kFromZero ? zero_where_equal((V)bits, sign_bits<V>()) : (V)bits);
  }
};

// The same moves as terms. A lane that is not taken adds -0, which changes no sum at all. Where the
// low bit of `lanes` is set, the next move fills more lanes of the same term.
//
// A pad's gradient has up to four terms: (a + b) + (c + d).
template <class N>
struct PermutedSum : SplicedSum<N> {
  static constexpr bool kFetchesMoves = false;
  static constexpr bool kMergesMoves = true;
  using Term = Permuted<sizeof(typename N::Stored)>;
  using Pattern = typename Term::Pattern;

  Term term;
  Term held;

  static LAYOUTOPS_INLINE Pattern select(const Byte* patterns, std::uint32_t lanes) {
    return Term::select(patterns, lanes & ~1u);
  }
  template <bool kFirst>
  LAYOUTOPS_INLINE void take(const Byte* from, const Pattern& pattern) {
    using Items = Vector<Unsigned<sizeof(typename N::Stored)>, kLineBytes>;
    if (kFirst) term.bits = (decltype(term.bits))sign_bits<Items>();
    term.template take<false>(from, pattern);
  }

  static LAYOUTOPS_INLINE auto widen(Term items, int part) {
    return N::widen((Bits<kLineBytes>)items.bits, part);
  }
  LAYOUTOPS_INLINE void start() {
    for (int i = 0; i < N::kParts; ++i) this->parts[i] = widen(term, i);
  }
  LAYOUTOPS_INLINE void add() {
    for (int i = 0; i < N::kParts; ++i) this->parts[i] += widen(term, i);
  }
  LAYOUTOPS_INLINE void add_pair() {
    for (int i = 0; i < N::kParts; ++i) this->parts[i] += widen(held, i) + widen(term, i);
  }
};

// A splice does little but store, to kCount lines in turn. Intel's cores wait for each of those
// that is not yet in L1.
constexpr int kWriteAheadBytes = 4 * kLineBytes;

// The register tile: the same line of kCount repeats, which share the cost of reading the table.
template <class Value, int kCount>
__attribute__((noinline)) void gather_lines(const Step& step, const Operands& operands,
                                            const Byte* src, Byte* dst, Loop outer, Loop repeats) {
  const Byte* const patterns = step.table->patterns.begin();
  const SpacedRows reads(repeats.src_stride), writes(repeats.dst_stride);
  const Index src_ahead = operands.src_ahead, dst_ahead = operands.dst_ahead;
  const auto fetch = [](int, const Byte* at) LAYOUTOPS_INLINE_LAMBDA { Lookahead{0}.line(at); };
  const auto fetch_to_l1 = [](int, const Byte* at)
                               LAYOUTOPS_INLINE_LAMBDA { __builtin_prefetch(at); };
  const Loop groups{repeats.extent / kCount, kCount * reads.pitch, kCount * writes.pitch};
  const Move* const moves = step.table->moves.begin();
  const Line *const lines = step.table->lines.begin(), *const lines_end = step.table->lines.end();
  const auto group = [&](const Byte* from, Byte* to) LAYOUTOPS_INLINE_LAMBDA {
    const Move* move = moves;
    const Line* next = lines;
    do {
      const Line& line = *next;
      Value values[kCount];
      const auto take = [&](auto first) LAYOUTOPS_INLINE_LAMBDA {
        const auto lanes = Value::select(patterns, move->lanes);
        const Byte* const at = from + move->src_offset;
        if (Value::kFetchesMoves && src_ahead) reads.each<kCount>(at + src_ahead, 0, fetch);
        reads.each<kCount>(at, 0, [&](int r, const Byte* row) LAYOUTOPS_INLINE_LAMBDA {
          values[r].template take<decltype(first)::value>(row, lanes);
        });
        ++move;
      };
      const Move* const end = move + line.moves;
      if constexpr (Value::kMergesMoves) {
        const auto take_term = [&](auto use) LAYOUTOPS_INLINE_LAMBDA {
          take(std::true_type{});
          while (move[-1].lanes & 1) take(std::false_type{});
          LAYOUTOPS_UNROLL
          for (int r = 0; r < kCount; ++r) use(values[r]);
        };
        take_term([](Value& value) LAYOUTOPS_INLINE_LAMBDA { value.start(); });
        if (move != end) take_term([](Value& value) LAYOUTOPS_INLINE_LAMBDA { value.add(); });
        if (move != end) {
          take_term([](Value& value) LAYOUTOPS_INLINE_LAMBDA { value.held = value.term; });
          take_term([](Value& value) LAYOUTOPS_INLINE_LAMBDA { value.add_pair(); });
        }
      } else {
        take(std::true_type{});
        while (move != end) take(std::false_type{});
      }
      if (!Value::kFetchesMoves && src_ahead && line.fetch_offset >= 0)
        reads.each<kCount>(from + line.fetch_offset + src_ahead, 0, fetch);
      if (dst_ahead) writes.each<kCount>(to + line.dst_offset + dst_ahead, 0, fetch);
      if (std::is_same_v<Value, Spliced> && dst_ahead)
        writes.each<kCount>(to + line.dst_offset + kWriteAheadBytes, 0, fetch_to_l1);
      writes.each<kCount>(to + line.dst_offset, 0, [&](int r, Byte* row) LAYOUTOPS_INLINE_LAMBDA {
        _mm512_storeu_si512(row, values[r].result());
      });
    } while (++next != lines_end);
  };
  repeat(outer, src, dst, [&](const Byte* from, Byte* to) LAYOUTOPS_INLINE_LAMBDA {
    repeat(groups, from, to, group);
  });
}

template <class Value>
void gather(const Step& step, const Operands& at) {
  const Index depth = step.loops.size - 2;
  const auto inner = [&](const Byte* src, Byte* dst) {
    for (Loop left = step.loops[depth + 1]; left.extent;) {
      with_width<1, 8>(left.extent, [&](auto count) {
        gather_lines<Value, decltype(count)::value>(step, at, src, dst, step.loops[depth], left);
        const Index done = left.extent / count * count;
        left.extent -= done;
        if (left.extent) src += done * left.src_stride, dst += done * left.dst_stride;
      });
    }
  };
  walk(step.loops.begin(), depth, at.src, at.dst, inner);
}

template <class N>
void gather_sums(const Step& step, const Operands& at) {
  if (step.kind == Kind::kSpliceSum) return gather<SplicedSum<N>>(step, at);
  gather<PermutedSum<N>>(step, at);
}

}  // namespace layoutops::LAYOUTOPS_ISA
