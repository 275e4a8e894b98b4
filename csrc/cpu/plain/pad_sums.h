// A box of a pad's gradient whose terms no loop describes: across a pole, or where mirrored copies
// are many. The dims are reduced in turn, by adding each run of the pad itself to running sums.
#pragma once

#include <cstring>

#include "boundary.h"

namespace layoutops {

class RunningSums {
 public:
  RunningSums(const Call& call, Byte* scratch)
      : call_(call),
        dims_(call.program->parts.as<PadDim>()),
        rank_(call.program->parts.size),
        item_(call.program->item_bytes),
        sum_bytes_(call.program->number < Number::kF32 ? 2 * item_ : item_),
        scratch_(scratch),
        box_(call, scratch) {
    for (int d = 0; d < rank_; ++d) {
      const PadDim& dim = dims_[d];
      if (dim.lead || dim.padded != dim.size || dim.kept != dim.size) padded_[levels_++] = d;
    }
    std::sort(padded_, padded_ + levels_,
              [&](int a, int b) { return dims_[a].order > dims_[b].order; });
  }

  // `cells` has a range for each dim, and is left as it was.
  void write(Range* cells) {
    cells_ = cells;
    Index count = 1;
    for (int d = 0; d < rank_; ++d) count *= cells[d].size();
    if (count <= kPadSums) return write_whole(count);
    Range& cut = *std::find_if(cells, cells + rank_, [](Range x) { return x.size() > 1; });
    const Range whole = cut;
    const Index step = std::max<Index>(kPadSums / (count / whole.size()), 1);
    for (Index at = whole.begin; at < whole.end; at += step) {
      cut = {at, std::min(at + step, whole.end)};
      write(cells);
    }
    cut = whole;
  }

 private:
  // Every level's sums have the pitches of the whole box. A run of copies is never longer than it.
  void write_whole(Index count) {
    Index dst = 0;
    for (Index d = rank_ - 1, pitch = 1; d >= 0; pitch *= cells_[d--].size()) {
      pitches_[d] = pitch, dst += cells_[d].begin * dims_[d].dst_stride;
    }
    count_ = count;
    reduce(0);
    if (sum_bytes_ > item_) box_.round(scratch_, count * sum_bytes_);
    box_.loops.shrink_to(0);
    for (int d = 0; d < rank_; ++d)
      box_.loops.push(cells_[d].size(), pitches_[d], item_, dims_[d].dst_stride, item_);
    box_.copy(Buffer::kScratch, scratch_, call_.output + dst * item_, item_);
  }

  // Calls body(padded cells, the least place in `cells` that they read, step) for each run that
  // reads some.
  template <class Body>
  static void for_each_run(const PadDim& dim, Range cells, Body body) {
    for (Index at = 0, count; at < dim.padded; at += count) {
      const Stretch run = sources(dim, at);
      const bool repeats = !run.step && run.first >= cells.begin && run.first < cells.end;
      count = repeats ? 1 : std::min(run.count, dim.padded - at);
      const Index begin = run.step < 0 ? run.first + 1 - cells.end : cells.begin - run.first;
      const Range met{std::max<Index>(begin, 0), std::min(begin + cells.size(), count)};
      if (!run.terms || met.size() <= 0 || (!run.step && !repeats)) continue;
      const Index least = run.step < 0 ? run.first + 1 - met.end : run.first + met.begin;
      body(Range{at + met.begin, at + met.end}, least - cells.begin, run.step < 0 ? -1 : 1);
    }
  }

  // Sums this level's dim, and those that are summed before it, into the level's scratch. The dims
  // of earlier levels range over padded cells by now.
  void reduce(int level) {
    const int d = padded_[level];
    const Range cells = cells_[d];
    Byte* const sums = sums_of(level);
    start(d, sums);
    for_each_run(dims_[d], cells, [&](Range padded, Index place, Index step) {
      cells_[d] = padded;
      Byte* const to = sums + place * pitches_[d] * sum_bytes_;
      if (!dims_[d].rolls || step > 0) return add_run(level, to, step);
      const Range inner = cells_[d + 1];
      const Index size = dims_[d + 1].size;
      for (Index at = inner.begin; at < inner.end; at += cells_[d + 1].size()) {
        const Index across = (at + size / 2) % size;
        cells_[d + 1] = {across, std::min(across + inner.end - at, size)};
        add_run(level, to + (at - inner.begin) * pitches_[d + 1] * sum_bytes_, step);
      }
      cells_[d + 1] = inner;
    });
    cells_[d] = cells;
  }

  void add_run(int level, Byte* to, Index step) {
    const bool last = level + 1 == levels_;
    if (!last) reduce(level + 1);
    Index src = 0;
    box_.loops.shrink_to(0);
    for (int d = 0; d < rank_; ++d) {
      const Index stride = last ? dims_[d].src_stride : pitches_[d];
      const bool falls = d == padded_[level] && step < 0;
      src += ((last ? cells_[d].begin : 0) + falls * (cells_[d].size() - 1)) * stride;
      box_.loops.push(cells_[d].size(), falls ? -stride : stride, last ? item_ : sum_bytes_,
                      pitches_[d], sum_bytes_);
    }
    last ? box_.add({1, 0, 0}, call_.input + src * item_, to, item_, sum_bytes_)
         : box_.add_sums(sums_of(level + 1) + src * sum_bytes_, to, sum_bytes_);
  }

  // With -0, which leaves a first term as it is, but with +0 for the cells that have none.
  void start(int d, Byte* sums) {
    const Number number = call_.program->number;
    const Index bytes = ceil_div(count_ * sum_bytes_, kLineBytes) * kLineBytes;
    const std::uint64_t word = number < Number::kF64    ? 0x8000000080000000
                               : number == Number::kF64 ? 0x8000000000000000
                                                        : 0;
    const std::uint64_t line[kLineBytes / 8] = {word, word, word, word, word, word, word, word};
    for (Index i = 0; i < bytes; i += kLineBytes) std::memcpy(sums + i, line, kLineBytes);
    for (Index at = cells_[d].begin, count; at < cells_[d].end; at += count) {
      const Stretch next = copies(dims_[d], at);
      count = std::min(next.count, cells_[d].end - at);
      if (next.terms) continue;
      box_.loops.shrink_to(0);
      for (int k = 0; k < rank_; ++k)
        box_.loops.push(k == d ? count : cells_[k].size(), 0, 0, pitches_[k], sum_bytes_);
      box_.blank(Kind::kZero, sums + (at - cells_[d].begin) * pitches_[d] * sum_bytes_, sum_bytes_);
    }
  }

  Byte* sums_of(int level) const { return scratch_ + level * kPadSums * sum_bytes_; }

  const Call& call_;
  const PadDim* const dims_;
  const Index rank_;
  const Index item_;
  const Index sum_bytes_;
  Byte* const scratch_;
  Box box_;
  int padded_[kMostDims];  // the dim of each level: the last to be summed comes first
  int levels_ = 0;
  Range* cells_ = nullptr;
  Index pitches_[kMostDims];
  Index count_ = 0;
};

}  // namespace layoutops
