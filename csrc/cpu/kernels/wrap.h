// A row with the same circular pad on both sides, and its gradient, each in one pass. The edges are
// item_bytes wide, and ride along while the core waits for the row's lines.
#pragma once

#include "numbers.h"
#include "runs.h"

namespace layoutops::LAYOUTOPS_ISA {

constexpr int kLeastWrappedBytes = 8;
constexpr int kMostUnrolledWrap = 4;

// dst is where the run goes. Its end also goes just before that, and its start just after.
inline void wrap_runs(const Step& step, const Operands& at) {
  const Index bytes = step.run_bytes;
  const Lookahead next_src{step.src_ahead}, next_dst{step.dst_ahead};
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

// src is the run inside its padded row, which holds at least two edges. The two edges around the
// run's start, plus the two around its end, are the result's last edge and then its first.
template <class N>
void unwrap_runs(const Step& step, const Operands& at) {
  const Index bytes = step.run_bytes;
  const Lookahead next_src{step.src_ahead}, next_dst{step.dst_ahead};
  with_width<sizeof(typename N::Stored), kHalfBytes / 2>(step.item_bytes, [&](auto width) {
    constexpr int kEdge = decltype(width)::value;
    using B = Bits<kHalfBytes>;
    with_run<kLeastWrappedBytes, kMostUnrolledWrap>(bytes, kMoveBytes, [&](auto run) {
      for_each_run(step, at, [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
        next_src.run(src, bytes), next_dst.run(dst, bytes);
        const B a = load<B, 2 * kEdge>(src - kEdge), b = load<B, 2 * kEdge>(src + bytes - kEdge);
        const auto sums = (Vector<Unsigned<kEdge>, kHalfBytes>)N::narrow(
            N::widen(a, 0) + N::widen(b, 0), N::widen(a, 1) + N::widen(b, 1));
        run(src, dst);
        store<kEdge>(dst, Unsigned<kEdge>{sums[1]});
        store<kEdge>(dst + bytes - kEdge, Unsigned<kEdge>{sums[0]});
      });
    });
  });
}

}  // namespace layoutops::LAYOUTOPS_ISA
