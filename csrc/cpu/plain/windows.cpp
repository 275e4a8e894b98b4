// The walkers of unfolds, folds and reorders.
#include <cstdlib>
#include <cstring>

#include "plain.h"
#include "walker.h"

namespace layoutops {
namespace {

// Those of some inner indices that lie on some pixels, at one outer index.
Range landing(const WindowDim& dim, Index outer, Range inner, Range pixels) {
  const Index origin = outer * dim.outer_spacing - dim.before, spacing = dim.inner_spacing;
  const auto first_from = [&](Index pixel) {
    return std::clamp(spacing == 1 ? pixel - origin : ceil_div(pixel - origin, spacing),
                      inner.begin, inner.end);
  };
  return {first_from(pixels.begin), first_from(pixels.end)};
}

// An unfold, or the same copy the other way. A tile is a box of the columns.
class Unfold : Walker<WindowDim> {
 public:
  Unfold(const Call& call, int share, int shares) : Walker(call, nullptr) {
    for (Index d = 0; d < rank_; ++d) {
      tile_.add(dims_[d].outer_count, dims_[d].outer_tile);
      tile_.add(dims_[d].inner_count, dims_[d].inner_tile);
    }
    tile_.for_share(share, shares, [&] { walk(0, 0, 0, false); });
  }

 private:
  void walk(Index d, Index pixel, Index cell, bool blank) {
    if (d == rank_) {
      if (form_ == Form::kUnpack) std::swap(pixel, cell);
      Byte* const to = call_.output + cell * item_;
      return blank ? box_.blank(Kind::kZero, to, item_)
                   : box_.copy(Buffer::kInput, call_.input + pixel * item_, to, item_);
    }
    const WindowDim& dim = dims_[d];
    const Range outer = tile_[2 * d], inner = tile_[2 * d + 1], image{0, dim.size};
    if (blank) return descend(d, outer, inner, 0, cell, true);
    for (Index i = outer.begin, end; i < outer.end; i = end) {
      const Range real = landing(dim, i, inner, image);
      end = i + 1;
      if (real == inner) {  // up to where the last of them leaves the image
        const Index room = dim.size + dim.before - (inner.end - 1) * dim.inner_spacing;
        end = std::min(ceil_div(room, dim.outer_spacing), outer.end);
      }
      while (end < outer.end && landing(dim, end, inner, image) == real) ++end;
      descend(d, {i, end}, real, pixel, cell, false);
      if (form_ == Form::kUnpack) continue;
      descend(d, {i, end}, {inner.begin, real.begin}, 0, cell, true);
      descend(d, {i, end}, {real.end, inner.end}, 0, cell, true);
    }
  }

  void descend(Index d, Range outer, Range inner, Index pixel, Index cell, bool blank) {
    if (!inner.size()) return;
    const WindowDim& dim = dims_[d];
    const Index pixel_stride = blank ? 0 : dim.pixel_stride;
    const auto push = [&](Index count, Index spacing, Index stride) {
      if (count == 1) return;
      const Index apart = spacing * pixel_stride;
      const bool unpacks = form_ == Form::kUnpack;
      box_.loops.push(count, unpacks ? stride : apart, item_, unpacks ? apart : stride, item_);
    };
    const int loops = box_.loops.size();
    push(outer.size(), dim.outer_spacing, dim.outer_stride);
    push(inner.size(), dim.inner_spacing, dim.inner_stride);
    const Index first = outer.begin * dim.outer_spacing + inner.begin * dim.inner_spacing;
    walk(d + 1, pixel + (first - dim.before) * pixel_stride,
         cell + outer.begin * dim.outer_stride + inner.begin * dim.inner_stride, blank);
    box_.loops.shrink_to(loops);
  }
};

// Integers round half to even.
template <class Sum>
Sum quotient(Sum sum, Sum terms) {
  const Sum whole = sum / terms;
  if constexpr (std::is_integral_v<Sum>) {
    const bool away = 2 * std::abs(sum % terms) + (whole & 1) > terms;
    return whole + away * (sum < 0 ? -1 : 1);
  }
  return whole;
}

// A tile is a box of the image, whose sums lie in scratch until every term is in. Along the last
// dim they lie by residue of pixel % inner_spacing, so that a run of terms meets a run of sums.
class Fold : Walker<WindowDim> {
 public:
  Fold(const Call& call, int share, int shares, Byte* scratch)
      : Walker(call, scratch),
        sums_(scratch),
        exact_(call.program->number >= Number::kExactI8),
        sum_bytes_(exact_                                 ? (item_ < 4 ? 4 : 8)
                   : call.program->number <= Number::kF32 ? 4
                                                          : item_) {
    for (Index d = 0; d < rank_; ++d) tile_.add(dims_[d].size, dims_[d].inner_tile);
    tile_.even_out(shares, {std::max<Index>(rank_ - 2, 0), rank_}, true);
    tile_.for_share(share, shares, [&] { run_tile(); });
  }

 private:
  static constexpr int kMostFoldDims = 6;  // the parts of a complex number, N, C and three more

  void run_tile() {
    const Index width = tile_[rank_ - 1].size();
    residues_ = std::min(dims_[rank_ - 1].inner_spacing, width);
    row_ = ceil_div(width, residues_);
    if (residues_ > 1 && row_ >= 16) row_ |= 1;  // or they would share sets of the cache
    Index count = residues_ * row_;
    for (Index d = rank_ - 2; d >= 0; --d) pitches_[d] = count, count *= tile_[d].size();
    std::memset(sums_, 0, ceil_div(count * sum_bytes_, kLineBytes) * kLineBytes);
    add(0, 0, 0);
    if (form_ == Form::kFoldMean) {
      count_terms(reinterpret_cast<Index*>(sums_) + ceil_div(count * sum_bytes_, kLineBytes) * 8);
      if (exact_) {
        with_exact(call_.program->number, [&](auto cell) { average<decltype(cell)>(count); });
      } else {
        sum_bytes_ == 4 ? divide<float>(0, 0, 1) : divide<double>(0, 0, 1);
      }
    }
    const bool rounds = sum_bytes_ > item_ && !exact_;
    Byte* const to = push_rows(rounds ? sum_bytes_ : item_);
    if (rounds) {
      box_.loops.push(width, 1, sum_bytes_, dims_[rank_ - 1].pixel_stride, item_);
      const bool done = residues_ == 1 && box_.round_into(sums_, to);
      box_.loops.shrink_to(0);
      if (done) return;
      box_.round(sums_, count * sum_bytes_);
      push_rows(item_);
    }
    store(to);
  }

  // Of the sum of a tile's n-th pixel along a dim.
  Index place(Index d, Index n) const {
    return d < rank_ - 1    ? n * pitches_[d]
           : residues_ == 1 ? n
                            : n % residues_ * row_ + n / residues_;
  }

  // Calls body(outer index, lines, inner indices, the first one's pixel in the tile) in the order
  // of adding. If it `joins`, those that lie wholly in the tile are one call; or else `lines` is 1.
  template <class Body>
  void for_each_line(Index d, bool joins, Body body) const {
    const WindowDim& dim = dims_[d];
    const Range pixels = tile_[d];
    const Index reach = (dim.inner_count - 1) * dim.inner_spacing;
    const Index begin = ceil_div(pixels.begin + dim.before - reach, dim.outer_spacing);
    const Index end =
        std::min(ceil_div(pixels.end + dim.before, dim.outer_spacing), dim.outer_count);
    for (Index turn = begin, lines; turn < end; turn += lines) {
      lines = 1;
      const Index outer = dim.descending ? begin + end - 1 - turn : turn;
      const Range inner = landing(dim, outer, {0, dim.inner_count}, pixels);
      if (!inner
               .size()) {  // the tile lies between two of its pixels: skip until one of them enters
        const Index below =
            (pixels.begin + dim.before - outer * dim.outer_spacing) % dim.inner_spacing;
        const Index gap = dim.descending ? dim.inner_spacing - below - pixels.size() + 1 : below;
        lines = std::clamp<Index>(ceil_div(gap, dim.outer_spacing), 1, end - turn);
        continue;
      }
      const Index pixel = outer * dim.outer_spacing + inner.begin * dim.inner_spacing - dim.before;
      if (joins && inner.size() == dim.inner_count) {
        const Index room = dim.descending ? pixel - pixels.begin : pixels.end - 1 - pixel - reach;
        lines = std::min(room / dim.outer_spacing + 1, end - turn);
      }
      body(outer, lines, inner, pixel - pixels.begin);
    }
  }

  // Along the last dim, lines that are alike but for a shift go to the kernel together.
  void add(Index d, Index cell, Index sum) {
    const WindowDim& dim = dims_[d];
    const int loops = box_.loops.size();
    const bool last = d == rank_ - 1;
    for_each_line(
        d, last && residues_ == 1, [&](Index outer, Index lines, Range inner, Index pixel) {
          const Index apart = !last && inner.size() > 1 ? dim.inner_spacing * pitches_[d] : 1;
          const Index from = cell + outer * dim.outer_stride + inner.begin * dim.inner_stride;
          const Index to = sum + place(d, pixel);
          box_.loops.push(inner.size(), dim.inner_stride, item_, apart, sum_bytes_);
          if (last) {
            const Index step = lines == 1 ? 0 : dim.descending ? -1 : 1;
            const Loop turns{lines, step * dim.outer_stride * item_,
                             step * dim.outer_spacing * sum_bytes_};
            box_.add(turns, call_.input + from * item_, sums_ + to * sum_bytes_, item_, sum_bytes_);
          } else {
            add(d + 1, from, to);
          }
          box_.loops.shrink_to(loops);
        });
  }

  // A pixel's terms are the product of its counts along each dim.
  void count_terms(Index* free) {
    for (Index d = 0; d < rank_; free += tile_[d++].size()) {
      counts_[d] = free;
      std::fill_n(free, tile_[d].size(), 0);
      for_each_line(d, false, [&](Index, Index, Range inner, Index pixel) {
        for (Index j = 0; j < inner.size(); ++j) ++free[pixel + j * dims_[d].inner_spacing];
      });
    }
  }

  template <class Sum>
  void divide(Index d, Index sum, Index terms) {
    Sum* const sums = reinterpret_cast<Sum*>(sums_) + sum;
    const Index size = tile_[d].size(), apart = residues_;
    if (d < rank_ - 1) {
      for (Index n = 0; n < size; ++n) divide<Sum>(d + 1, sum + place(d, n), terms * counts_[d][n]);
      return;
    }
    for (Index residue = 0; residue < apart; ++residue) {
      for (Index n = residue, at = residue * row_; n < size; n += apart, ++at) {
        const Index all = terms * counts_[d][n];
        if (all > 1) sums[at] = quotient(sums[at], static_cast<Sum>(all));
      }
    }
  }

  // Leaves the means of so many integer sums end to end, as cells.
  template <class Cell>
  void average(Index count) {
    using Sum = ExactSum<Cell>;
    divide<Sum>(0, 0, 1);
    Byte* const sums = sums_;
    for (Index i = 0; i < count; ++i) {
      const auto mean = static_cast<Cell>(reinterpret_cast<const Sum*>(sums)[i]);
      std::memcpy(sums + i * sizeof(Cell), &mean, sizeof(Cell));
    }
  }

  // The loops over the tile's rows, of cells that take so many bytes in scratch. Returns the tile.
  Byte* push_rows(Index bytes) {
    Byte* to = call_.output;
    for (Index d = 0; d < rank_; ++d) {
      to += tile_[d].begin * dims_[d].pixel_stride * item_;
      if (d < rank_ - 1)
        box_.loops.push(tile_[d].size(), pitches_[d], bytes, dims_[d].pixel_stride, item_);
    }
    return to;
  }

  void store(Byte* to) {
    const Index last = rank_ - 1, stride = dims_[last].pixel_stride;
    const int loops = box_.loops.size();
    const Index whole = tile_[last].size() / residues_, left = tile_[last].size() % residues_;
    box_.loops.push(whole, 1, item_, residues_ * stride, item_);
    box_.loops.push(residues_, row_, item_, stride, item_);
    box_.copy(Buffer::kScratch, sums_, to, item_);
    if (left) {
      box_.loops.shrink_to(loops);
      box_.loops.push(left, row_, item_, stride, item_);
      to += whole * residues_ * stride * item_;
      box_.copy(Buffer::kScratch, sums_ + whole * item_, to, item_);
    }
    box_.loops.shrink_to(0);
  }

  Byte* const sums_;
  const bool exact_;
  const Index sum_bytes_;
  Index residues_ = 1;
  Index row_ = 0;  // the sums of one residue
  Index pitches_[kMostFoldDims] = {};
  const Index* counts_[kMostFoldDims] = {};
};

}  // namespace

void run_plain_windows(const Call& call, int share, int shares, Byte* scratch) {
  const Form form = call.program->form;
  if (form == Form::kUnfold || form == Form::kUnpack) {
    Unfold(call, share, shares);
  } else {
    Fold(call, share, shares, scratch);
  }
}

}  // namespace layoutops
