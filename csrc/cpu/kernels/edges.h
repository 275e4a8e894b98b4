// Whole rows of a pad in any mode, and of its gradient, each in one pass. The row itself is a run.
// The half vector at each of its ends is shuffled together from a few loads, and rides along while
// the core waits for the row's lines.
//
// The step's table has a line for each end. A round is one move and one pattern for each end in
// turn. `item_bytes` is the padding in front of the run.
#pragma once

#include "numbers.h"
#include "runs.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kMostUnrolledRow = 4;
constexpr int kEndRegisters = 2 * kHalfBytes / kVectorBytes;
using EndBytes = Vector<Byte, kVectorBytes>;

// The ends that one register holds, from end `first` on. Lanes that a round leaves out get `blank`.
template <int kRounds>
struct EndShuffles {
  Index from[kRounds][2];
  Index to[2];
  EndBytes patterns[kRounds];
  EndBytes blanks[kRounds];

  LAYOUTOPS_INLINE void read(const Table& table, int first, EndBytes blank) {
    to[0] = table.lines[first].dst_offset, to[1] = table.lines[1].dst_offset;
    for (int r = 0; r < kRounds; ++r) {
      from[r][0] = table.moves[2 * r + first].src_offset;
      from[r][1] = table.moves[2 * r + 1].src_offset;
      patterns[r] = load<EndBytes>(table.patterns.begin() + (2 * r + first) * kHalfBytes);
      blanks[r] = blank & (EndBytes)(patterns[r] >= 0x80);
    }
  }

  LAYOUTOPS_INLINE EndBytes round(int r, const Byte* row) const {
    return look_up(load_halves<EndBytes>(row + from[r][0], row + from[r][1]), patterns[r]) |
           blanks[r];
  }
  LAYOUTOPS_INLINE void put(Byte* row, EndBytes ends) const {
    store_halves(row + to[0], row + to[1], ends);
  }
};

// The ends go first, and the run overwrites those of their lanes that are no padding.
inline void copy_edges(const Step& step, const Operands& at) {
  const Index lead = step.item_bytes, bytes = step.run_bytes;
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  EndShuffles<1> ends[kEndRegisters];
  for (int e = 0; e < kEndRegisters; ++e) ends[e].read(step.table[0], e, load<EndBytes>(at.fill));
  with_run<kHalfBytes, kMostUnrolledRow>(bytes, kMoveBytes, [&](auto run) {
    for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      next_src.run(src, bytes), next_dst.run(dst, bytes);
      for (const auto& end : ends) end.put(dst, end.round(0, src));
      run(src, dst + lead);
    });
  });
}

// A round gives each cell its next term, or -0, which changes no sum.
template <class N, int kRounds>
struct EndSums : EndShuffles<kRounds> {
  struct Sums {
    Vector<float, kVectorBytes> parts[N::kParts];

    LAYOUTOPS_INLINE void add(const Sums& other) {
      for (int i = 0; i < N::kParts; ++i) parts[i] += other.parts[i];
    }
  };

  LAYOUTOPS_INLINE Sums term(int r, const Byte* row) const {
    const auto bits = (Bits<kVectorBytes>)this->round(r, row);
    Sums sums;
    for (int i = 0; i < N::kParts; ++i) sums.parts[i] = N::widen(bits, i);
    return sums;
  }

  // Summed over the outer dims' terms first.
  Sums term(int r, const Byte* row, const Loop* outer, Index levels) const {
    const auto inner = [&](Index t) LAYOUTOPS_INLINE_LAMBDA {
      const Byte* const next = row + t * outer->src_stride;
      return levels > 1 ? term(r, next, outer + 1, levels - 1) : term(r, next);
    };
    Sums sums = inner(0);
    for (Index t = 1; t < outer->extent; ++t) sums.add(inner(t));
    return sums;
  }

  template <class... Outer>
  LAYOUTOPS_INLINE void sum(const Byte* src, Byte* dst, Outer... outer) const {
    Sums sums = term(0, src, outer...);
    LAYOUTOPS_UNROLL
    for (int r = 1; r < kRounds; ++r) sums.add(term(r, src, outer...));
    this->put(dst, (EndBytes)N::narrow(sums.parts[0], sums.parts[N::kParts - 1]));
  }
};

// The run goes first. Where the step has terms, a SUM has written it already.
template <class N>
void sum_edges(const Step& step, const Operands& at) {
  const Index lead = step.item_bytes, bytes = step.run_bytes;
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  const auto blank =
      (EndBytes)sign_bits<Vector<Unsigned<sizeof(typename N::Stored)>, kVectorBytes>>();
  with_width<2, 4>(step.table->moves.size / 2, [&](auto rounds) {
    EndSums<N, decltype(rounds)::value> ends[kEndRegisters];
    for (int e = 0; e < kEndRegisters; ++e) ends[e].read(step.table[0], e, blank);
    if (const Span<Loop>& outer = step.terms->loops; outer.size) {
      return for_each_run(step, at, [&](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        for (const auto& end : ends) end.sum(src, dst, outer.begin(), outer.size);
      });
    }
    with_run<kHalfBytes, kMostUnrolledRow>(bytes, kMoveBytes, [&](auto run) {
      for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        next_src.run(src, bytes), next_dst.run(dst, bytes);
        run(src + lead, dst);
        for (const auto& end : ends) end.sum(src, dst);
      });
    });
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
