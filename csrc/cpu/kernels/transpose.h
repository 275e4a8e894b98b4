// Element i of source row j goes to element j of destination row i.
#pragma once

#include "walk.h"

namespace layoutops::LAYOUTOPS_ISA {

enum class Store {
  kWhole,
  kMasked,    // some source rows stand in for zeros
  kHalves,    // destination rows are shorter than a vector, so its halves overlap
  kQuarters,  // they fit in a half, so each half is a row, and its two parts overlap
};

template <int kItemBytes, class SrcRows, class DstRows, Store kStore>
struct Transposer {
  static constexpr int kSide = kHalfBytes / kItemBytes;  // of the square that one half transposes
  static constexpr int kWide = kVectorBytes / kItemBytes;
  static constexpr bool kNarrow = kStore == Store::kHalves || kStore == Store::kQuarters;
  static constexpr int kDeep = kStore == Store::kQuarters ? kWide : kSide;
  static constexpr int kPart = kStore == Store::kQuarters ? kSide / 2 : kSide;  // of a narrow row
  using Item = Unsigned<kItemBytes>;
  using V = Vector<Item, kVectorBytes>;

  SrcRows src_rows;
  DstRows dst_rows;
  Index src_count;
  Index dst_count;
  const Byte* mask;
  Lookahead next_src;
  Lookahead next_dst;
  bool from_zero;

  // The register tile: kDeep elements from `i` on, of the kWide source rows from `j` on, or of all
  // if they are fewer. Only the destination rows [i + first, i + end) are stored.
  LAYOUTOPS_INLINE void tile(const Byte* src, Byte* dst, Index i, Index j, Index first = 0,
                             Index end = kDeep) const {
    const auto each_src = [&](auto body) LAYOUTOPS_INLINE_LAMBDA {
      if constexpr (kNarrow) {
        src_rows.template each<kPart>(src + i * kItemBytes, 0, body);
        src_rows.template each<kPart>(src + i * kItemBytes, src_count - kPart,
                                      [&](int r, const Byte* row)
                                          LAYOUTOPS_INLINE_LAMBDA { body(kPart + r, row); });
      } else {
        src_rows.template each<kWide>(src + i * kItemBytes, j, body);
      }
    };
    const auto each_dst = [&](auto body) LAYOUTOPS_INLINE_LAMBDA {
      const auto stored = [&](int r, Byte* row) LAYOUTOPS_INLINE_LAMBDA {
        if (r >= first) body(r, row);
      };
      dst_rows.template each<kDeep>(dst + j * kItemBytes, i, stored, end);
    };
    if (next_src && (i * kItemBytes & (kLineBytes - 1)) == 0) {
      each_src([&](int, const Byte* row) LAYOUTOPS_INLINE_LAMBDA { next_src.line(row); });
    }
    V v[kSide];
    each_src([&](int r, const Byte* row) LAYOUTOPS_INLINE_LAMBDA {
      if constexpr (kStore == Store::kQuarters) {
        v[r] = load<V>(row);
      } else {
        load_half(v[r % kSide], r / kSide, row);
      }
    });
    if (kItemBytes > 1 && from_zero) add_zero(v);
    interleave<kHalfBytes>(v);
    const V keep = kStore == Store::kMasked ? load<V>(mask + j * kItemBytes) : ~V{};
    if (next_dst && (j * kItemBytes & (kLineBytes - kVectorBytes)) == 0) {
      each_dst([&](int, Byte* row) LAYOUTOPS_INLINE_LAMBDA { next_dst.line(row); });
    }
    each_dst([&](int r, Byte* row) LAYOUTOPS_INLINE_LAMBDA {
      if constexpr (kStore == Store::kHalves) {
        store_halves(row, row + (src_count - kPart) * kItemBytes, v[r]);
      } else if constexpr (kStore == Store::kQuarters) {
        store_quarters(row, row + (src_count - kPart) * kItemBytes, v[r % kSide], r / kSide);
      } else {
        store<kVectorBytes>(row, v[r] & keep);
      }
    });
  }

  void elements(const Byte* src, Byte* dst, Index j) const {
    const Transposer self = *this;
    const Byte* const row = src + self.src_rows.offset(j);
    const Item keep = kStore != Store::kMasked || mask[j * kItemBytes] ? -1 : 0;
    _Pragma("GCC unroll 4") for (Index i = 0; i < self.dst_count; ++i) {
      Item item = load<Item>(row + i * kItemBytes) & keep;
      if (self.from_zero && item == Item{1} << (8 * kItemBytes - 1)) item = 0;
      store<kItemBytes>(dst + (j * kItemBytes + self.dst_rows.offset(i)), item);
    }
  }

  // Tails step back to fit. A tail of one, which every odd square has (3x3, 7x7), is cheaper alone.
  __attribute__((noinline)) void run(const Byte* src, Byte* dst, bool along_src) const {
    const Transposer self = *this;  // no store can alias a local copy
    const bool lone_row = !kNarrow && src_count % kWide == 1;
    const Index last_j = kNarrow ? 0 : src_count - lone_row - kWide;
    const Index whole = dst_count / kDeep * kDeep, tail = dst_count - whole;
    const auto for_each_j = [=](auto body) LAYOUTOPS_INLINE_LAMBDA {
      for (Index j = 0;; j = j + kWide < last_j ? j + kWide : last_j) {
        body(j);
        if (j == last_j) break;
      }
    };
    if (along_src) {
      for_each_j([&](Index j) LAYOUTOPS_INLINE_LAMBDA {
        for (Index i = 0; i < whole; i += kDeep) self.tile(src, dst, i, j);
      });
    } else {
      for (Index i = 0; i < whole; i += kDeep) {
        for_each_j([&](Index j) LAYOUTOPS_INLINE_LAMBDA { self.tile(src, dst, i, j); });
      }
    }
    if (tail == 1 && whole) {
      for_each_j([&](Index j) LAYOUTOPS_INLINE_LAMBDA {
        self.tile(src, dst, whole + 1 - kDeep, j, kDeep - 1, kDeep);
      });
    } else if (tail) {  // with no room to step back, this reads past the end of the rows
      const Index i = whole ? whole + tail - kDeep : 0;
      for_each_j([&](Index j) LAYOUTOPS_INLINE_LAMBDA {
        self.tile(src, dst, i, j, whole - i, whole + tail - i);
      });
    }
    if (lone_row) elements(src, dst, src_count - 1);
  }
};

// There are at least kPart source rows, and the furthest starts run_bytes in.
template <int kItemBytes, class SrcRows, class DstRows, Store kStore = Store::kWhole>
void transpose(const Step& step, const Operands& at) {
  using T = Transposer<kItemBytes, SrcRows, DstRows, kStore>;
  const T matrix{{step.rows->src, step.rows->src_pitch},
                 {step.rows->dst, step.rows->dst_pitch},
                 step.rows->src_count,
                 step.rows->dst_count,
                 step.rows->mask.begin(),
                 {at.src_ahead},
                 {at.dst_ahead},
                 bool(step.from_zero)};
  walk(step.loops.begin(), step.loops.size, at.src, at.dst, [&](const Byte* src, Byte* dst) {
    if (matrix.dst_count >= T::kDeep ||
        readable(at, src, 0, step.run_bytes + T::kDeep * kItemBytes)) {
      return matrix.run(src, dst, step.rows->along_src);
    }
    for (Index j = 0; j < matrix.src_count; ++j) matrix.elements(src, dst, j);
  });
}

// A masked or narrow transpose comes with both tables. A masked one is never narrow.
template <int kItemBytes>
void transpose_any(const Step& step, const Operands& at) {
  using Listed = ListedRows;
  using Spaced = SpacedRows;
  if constexpr (kVectorBytes < kLineBytes) {
    if (step.rows->mask.size)
      return transpose<kItemBytes, Listed, Listed, Store::kMasked>(step, at);
  }
  if constexpr (kVectorBytes < kLineBytes && kItemBytes < 8) {
    if (step.rows->src_count * kItemBytes < kHalfBytes) {
      return transpose<kItemBytes, Listed, Listed, Store::kQuarters>(step, at);
    }
  }
  if constexpr (kVectorBytes == 2 * kHalfBytes) {
    if (step.rows->src_count * kItemBytes < kVectorBytes) {
      return transpose<kItemBytes, Listed, Listed, Store::kHalves>(step, at);
    }
  }
  if (step.rows->src.size && step.rows->dst.size)
    return transpose<kItemBytes, Listed, Listed>(step, at);
  if (step.rows->src.size) return transpose<kItemBytes, Listed, Spaced>(step, at);
  if (step.rows->dst.size) return transpose<kItemBytes, Spaced, Listed>(step, at);
  transpose<kItemBytes, Spaced, Spaced>(step, at);
}

}  // namespace layoutops::LAYOUTOPS_ISA
