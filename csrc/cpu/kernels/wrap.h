// A row with the same circular pad on both sides, and its gradient, each in one pass. The edges are
// item_bytes wide, and ride along while the core waits for the row's lines. With no shuffle to do,
// short rows go up to three times as fast as by edges.h.
#pragma once

#include "numbers.h"
#include "runs.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kLeastWrappedBytes = 8;
constexpr int kMostUnrolledWrap = 4;

// dst is where the run goes. Its end also goes just before that, and its start just after.
inline void wrap_runs(const Step& step, const Operands& at) {
  const Index bytes = step.run_bytes;
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  with_width<2, kHalfBytes>(step.item_bytes, [&](auto edge) {
    with_run<kLeastWrappedBytes, kMostUnrolledWrap>(bytes, kMoveBytes, [&](auto run) {
      for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        next_src.run(src, bytes), next_dst.run(dst, bytes);
        move_bytes(edge, src + bytes - edge, dst - edge);
        run(src, dst);
        move_bytes(edge, src, dst + bytes);
      });
    });
  });
}

// Two edges of kEdge bytes from `a` on, plus two from `b` on.
template <class N, int kEdge>
LAYOUTOPS_INLINE std::pair<Unsigned<kEdge>, Unsigned<kEdge>> add_edges(const Byte* a,
                                                                       const Byte* b) {
  using B = Bits<kHalfBytes>;
  using Edges = Vector<Unsigned<kEdge>, kHalfBytes>;
  // Lanes 0 and 2 of a half type widen into the same part, so lone items need just that one.
  constexpr bool kLone = kEdge == 2;
  const auto widen = [&](const Byte* from, int part) LAYOUTOPS_INLINE_LAMBDA {
    const Edges edges = load<Edges, 2 * kEdge>(from);
    return N::widen((B)(kLone ? rearrange<Interleaved<0>>(edges, Edges{}) : edges), part);
  };
  const auto first = widen(a, 0) + widen(b, 0);
  const auto sums = (Edges)N::narrow(first, kLone ? decltype(first){} : widen(a, 1) + widen(b, 1));
  return {sums[0], sums[1 + kLone]};
}

// src is the run inside its padded row, which holds at least two edges. The two edges around the
// run's start, plus the two around its end, are the result's last edge and then its first.
template <class N>
void unwrap_runs(const Step& step, const Operands& at) {
  const Index bytes = step.run_bytes;
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  with_width<sizeof(typename N::Stored), kHalfBytes / 2>(step.item_bytes, [&](auto width) {
    constexpr int kEdge = decltype(width)::value;
    with_run<kLeastWrappedBytes, kMostUnrolledWrap>(bytes, kMoveBytes, [&](auto run) {
      for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        next_src.run(src, bytes), next_dst.run(dst, bytes);
        const auto sums = add_edges<N, kEdge>(src - kEdge, src + bytes - kEdge);
        run(src, dst);
        store<kEdge>(dst, sums.second);
        store<kEdge>(dst + bytes - kEdge, sums.first);
      });
    });
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
