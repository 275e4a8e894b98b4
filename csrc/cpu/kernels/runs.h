// Steps on contiguous runs: copy, fill, and adding zero.
#pragma once

#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

template <int kBytes>
LAYOUTOPS_INLINE void move_bytes(Constant<kBytes>, const Byte* src, Byte* dst) {
  if constexpr (kBytes < kHalfBytes) {
    __builtin_memcpy(dst, src, kBytes);
  } else {
    store<kBytes>(dst, load<Vector<Byte, kBytes>>(src));
  }
}

// Calls use(run), where run(src, dst) applies move(Constant<width>, src, dst) over `bytes` in as
// few pieces as can be; the last piece steps back to fit. So lengths are looked at once for a step.
template <int kLeastBytes, int kMostUnrolled, class Move, class Use>
LAYOUTOPS_INLINE void with_run(Index bytes, Move move, Use use) {
  const auto unrolled = [&](auto width, auto count) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value, kLeading = (decltype(count)::value - 1) * kWidth;
    const Index last = kLeading ? bytes - kWidth : 0;
    use([=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      LAYOUTOPS_UNROLL
      for (int i = 0; i < kLeading; i += kWidth) move(width, src + i, dst + i);
      move(width, src + last, dst + last);
    });
  };
  constexpr Constant<kVectorBytes> kFull;
  if constexpr (kLeastBytes < kVectorBytes) {
    if (bytes < kVectorBytes) {
      return with_width<kLeastBytes, kVectorBytes / 2>(bytes, [&](auto width) {
        bytes == width ? unrolled(width, Constant<1>{}) : unrolled(width, Constant<2>{});
      });
    }
  }
  if (bytes <= kMostUnrolled * kVectorBytes) {
    return with_constant<1, kMostUnrolled>((bytes - 1) / kVectorBytes + 1,
                                           [&](auto count) { unrolled(kFull, count); });
  }
  // After the first piece, stores are aligned: one that straddles two vectors costs double.
  use([=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    const Index last = bytes - kVectorBytes;
    Index i = kVectorBytes - reinterpret_cast<std::uintptr_t>(dst) % kVectorBytes;
    move(kFull, src, dst);
    for (; i < last - kVectorBytes; i += 2 * kVectorBytes) {
      move(kFull, src + i, dst + i), move(kFull, src + i + kVectorBytes, dst + i + kVectorBytes);
    }
    if (i < last) move(kFull, src + i, dst + i);
    move(kFull, src + last, dst + last);
  });
}

constexpr int kMostUnrolledCopy = 8;
constexpr auto kMoveBytes = [](auto width, const Byte* src, Byte* dst)
                                LAYOUTOPS_INLINE_LAMBDA { move_bytes(width, src, dst); };

// Short runs that lie end to end in dst, as in a transpose of runs. The register tile is eight of
// them, and sweeps along the next loop out. False if the step is not of this kind.
template <class Move>
bool stack_runs(const Step& step, const Operands& at, Move move) {
  constexpr int kRows = 8;
  const Index depth = step.loops.size - 2;
  const Loop sweep = step.loops[depth], rows = step.loops[depth + 1];
  if ((step.run_bytes != kHalfBytes && step.run_bytes != 2 * kHalfBytes) ||
      rows.dst_stride != step.run_bytes || rows.extent < kRows || step.rows.size) {
    return false;
  }
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  const SpacedRows reads(rows.src_stride);
  with_width<kHalfBytes, 2 * kHalfBytes>(step.run_bytes, [&](auto run) {
    constexpr int kRun = decltype(run)::value, kWidth = std::min(kRun, kVectorBytes);
    const auto tile = [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      if (next_src)
        reads.each<kRows>(
            src, 0, [&](int, const Byte* row) LAYOUTOPS_INLINE_LAMBDA { next_src.line(row); });
      next_dst.lines<kRows * kRun>(dst);
      reads.each<kRows>(src, 0, [&](int r, const Byte* row) LAYOUTOPS_INLINE_LAMBDA {
        LAYOUTOPS_UNROLL
        for (int i = 0; i < kRun; i += kWidth)
          move(Constant<kWidth>{}, row + i, dst + r * kRun + i);
      });
    };
    walk(step.loops.begin(), depth, at.src, at.dst, [=](const Byte* src, Byte* dst) {
      for (Index next = 0; next < rows.extent; next += kRows) {
        const Index first = std::min(next, rows.extent - kRows);
        repeat(sweep, src + first * rows.src_stride, dst + first * kRun, tile);
      }
    });
  });
  return true;
}

// A run too long to prefetch for in one burst asks for a line as it moves one.
constexpr Index kLeastPacedBytes = 1024;

template <class Move>
LAYOUTOPS_INLINE void paced_run(const Byte* src, Byte* dst, Index bytes, Lookahead next_src,
                                Lookahead next_dst, Move move) {
  const auto line = [=](Index i) LAYOUTOPS_INLINE_LAMBDA {
    next_src.lines<1>(src + i), next_dst.lines<1>(dst + i);
    LAYOUTOPS_UNROLL
    for (int k = 0; k < kLineBytes; k += kVectorBytes)
      move(Constant<kVectorBytes>{}, src + i + k, dst + i + k);
  };
  const Index last = bytes - kLineBytes;
  line(0);
  for (Index i = kLineBytes - reinterpret_cast<std::uintptr_t>(dst) % kLineBytes; i < last;
       i += kLineBytes)
    line(i);
  line(last);
}

// The step's row tables, if it has them, are one more loop just outside the innermost.
template <int kLeastBytes, int kMostUnrolled, class Move>
void move_runs(const Step& step, const Operands& at, Move move) {
  if (stack_runs(step, at, move)) return;
  static constexpr Index kNoOffset = 0;
  const Index outer = step.loops.size - 1, count = step.rows.size ? step.rows->src.size : 1;
  const Index* const src_rows = step.rows.size ? step.rows->src.begin() : &kNoOffset;
  const Index* const dst_rows = step.rows.size ? step.rows->dst.begin() : &kNoOffset;
  const Loop rows = step.loops[outer];
  const Lookahead next_src{at.src_ahead}, next_dst{at.dst_ahead};
  const Index bytes = step.run_bytes;
  const auto each = [&](auto body) {
    walk(step.loops.begin(), outer, at.src, at.dst,
         [=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
           for (Index i = 0; i < count; ++i)
             repeat(rows, src + src_rows[i], dst + dst_rows[i], body);
         });
  };
  if ((next_src || next_dst) && bytes >= kLeastPacedBytes) {
    return each([=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      paced_run(src, dst, bytes, next_src, next_dst, move);
    });
  }
  with_run<kLeastBytes, kMostUnrolled>(bytes, move, [&](auto run) {
    if (!next_src && !next_dst) return each(run);
    each([=](const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
      next_src.run(src, bytes), next_dst.run(dst, bytes);
      run(src, dst);
    });
  });
}

inline void copy_runs(const Step& step, const Operands& at) {
  move_runs<1, kMostUnrolledCopy>(step, at, kMoveBytes);
}

// Every piece starts on an element, because element sizes are powers of two.
inline void fill_runs(const Step& step, const Operands& at, const Byte* pattern) {
  const auto wide = load<Vector<Byte, kVectorBytes>>(pattern);
  const auto half = load<Vector<Byte, kHalfBytes>>(pattern);
  const auto put = [=](auto width, const Byte*, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    if constexpr (kWidth > kHalfBytes) {
      store<kWidth>(dst, wide);
    } else {
      store<kWidth>(dst, half);
    }
  };
  with_run<1, 1>(step.run_bytes, put, [&](auto run) { for_each_run(step, at, run); });
}

template <int kItemBytes>
void add_zero_runs(const Step& step, const Operands& at) {
  const auto move = [](auto width, const Byte* src, Byte* dst) LAYOUTOPS_INLINE_LAMBDA {
    constexpr int kWidth = decltype(width)::value;
    using V = Vector<Unsigned<kItemBytes>, kWidth>;
    store<kWidth>(dst, zero_where_equal(load<V, kWidth>(src), sign_bits<V>()));
  };
  move_runs<kItemBytes, 1>(step, at, move);
}

}  // namespace layoutops::LAYOUTOPS_ISA
