// The walker of a pad and of its gradient. A tile is a box of the output.
#include <optional>

#include "pad_ends.h"
#include "pad_sums.h"
#include "plain.h"

namespace layoutops {
namespace {

class Pad : Walker<PadDim> {
 public:
  Pad(const Call& call, int share, int shares, Byte* scratch)
      : Walker(call, nullptr), backward_(form_ == Form::kPadBackward), scratch_(scratch) {
    for (Index d = 0; d < rank_; ++d)
      tile_.add(backward_ ? dims_[d].size : dims_[d].padded, dims_[d].tile);
    const bool whole_rows = rank_ && dims_[rank_ - 1].whole_rows;
    wraps_ = whole_rows && wraps_evenly(dims_[rank_ - 1], item_, backward_);
    has_ends_ = whole_rows && !wraps_ && plan_ends(box_.ends, dims_[rank_ - 1], item_, backward_);
    tile_.even_out(shares, {0, rank_ - whole_rows}, false);
    tile_.for_share(share, shares, [&] { walk(0, 0, 0, Reads::kInput); });
  }

 private:
  enum class Reads { kInput, kAcrossPole, kNothing };

  // Along the last dim, a longer stretch of mirrored pairs is not worth a step for each cell.
  static constexpr Index kMostLoneCells = 8;

  Stretch next_stretch(Index d, Index at, Reads reads) const {
    const PadDim& dim = dims_[d];
    if (reads == Reads::kNothing) return {tile_[d].size()};
    Stretch next = backward_ ? copies(dim, at) : sources(dim, at);
    if (reads == Reads::kAcrossPole) next = across_pole(dim, next);
    if (backward_ && !next.step) {
      if (d + 1 == rank_ && next.count > kMostLoneCells) return {next.count, 0, Stretch::kUneven};
      next.count = 1;
    }
    return next;
  }

  void walk(Index d, Index src, Index dst, Reads reads) {
    const Byte* const from = call_.input + src * item_;
    Byte* const to = call_.output + dst * item_;
    if (d == rank_) {
      if (reads == Reads::kNothing) return box_.blank(Kind::kFill, to, item_);
      return terms_.size() ? box_.sum(terms_, from, to, item_)
                           : box_.copy(Buffer::kInput, from, to, item_);
    }
    if (d + 1 == rank_ && reads == Reads::kInput) {
      if (wraps_ && !terms_.size()) return wrap_rows(from, to);
      if (has_ends_) return shuffle_rows(from, to);
    }
    const PadDim& dim = dims_[d];
    const int loops = box_.loops.size(), terms = terms_.size();
    for (Index at = tile_[d].begin, count; at < tile_[d].end; at += count) {
      const Stretch next = next_stretch(d, at, reads);
      count = std::min(next.count, tile_[d].end - at);
      cells_[d] = {at, at + count};
      if (next.terms == Stretch::kUneven) {
        sum_unevenly(d);
        continue;
      }
      // The whole periods of a wide wrap are one box.
      const bool repeats = !backward_ && wraps(dim) && reads == Reads::kInput;
      const Index left = tile_[d].end - at;
      const Index periods = repeats && count == dim.kept && left > count ? left / count : 1;
      const Index stride = next.terms ? next.step * dim.src_stride : 0;
      box_.loops.push(periods, 0, 0, count * dim.dst_stride, item_);
      box_.loops.push(count, stride, item_, dim.dst_stride, item_);
      if (next.terms > 1) terms_.push(next.terms, dim.src_stride, next.gap * item_, dim.order, 1);
      const bool crosses = dim.rolls && next.step < 0;
      walk(d + 1, src + next.first * dim.src_stride, dst + at * dim.dst_stride,
           !next.terms ? Reads::kNothing
           : crosses   ? Reads::kAcrossPole
                       : Reads::kInput);
      box_.loops.shrink_to(loops), terms_.shrink_to(terms);
      count *= periods;
    }
  }

  void wrap_rows(const Byte* from, Byte* to) {
    const Index edge = dims_[rank_ - 1].lead * item_, row = dims_[rank_ - 1].size * item_;
    backward_ ? box_.rows(Kind::kUnwrap, terms_, from + edge, to, edge, row)
              : box_.rows(Kind::kWrap, terms_, from, to + edge, edge, row);
  }

  void shuffle_rows(const Byte* from, Byte* to) {
    const PadDim& row = dims_[rank_ - 1];
    if (terms_.size() && row.size * item_ > 2 * kHalfVectorBytes) {
      const int loops = box_.loops.size();
      box_.loops.push(row.size, 1, item_, 1, item_);
      box_.sum(terms_, from + row.lead * item_, to, item_);
      box_.loops.shrink_to(loops);
    }
    const Kind kind = backward_ ? Kind::kEdgesSum : Kind::kEdges;
    box_.rows(kind, terms_, from, to, row.lead * item_, row.size * item_);
  }

  // All of the tile inside the stretches of the dims up to this one.
  void sum_unevenly(Index d) {
    while (++d < rank_) cells_[d] = tile_[d];
    if (!sums_) sums_.emplace(call_, scratch_);
    sums_->write(cells_);
  }

  const bool backward_;
  Byte* const scratch_;
  bool wraps_;
  bool has_ends_;
  Loops terms_;
  Range cells_[kMostDims];
  std::optional<RunningSums> sums_;
};

}  // namespace

void run_plain_pad(const Call& call, int share, int shares, Byte* scratch) {
  Pad(call, share, shares, scratch);
}

}  // namespace layoutops
