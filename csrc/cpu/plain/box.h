// A loop nest under construction, and the step that runs it. All is in bytes.
#pragma once

#include <algorithm>

#include "runtime/executor.h"

namespace layoutops {

// A tensor has under 64 dims of more than one cell, and a plan has no others on both of its sides.
constexpr int kMostDims = 128;

class Loops {
 public:
  // The strides of a single step may be anything, so they are not multiplied.
  void push(Index extent, Index src_stride, Index src_item, Index dst_stride, Index dst_item) {
    if (extent > 1) loops_[size_++] = {extent, src_stride * src_item, dst_stride * dst_item};
  }
  void shrink_to(int size) { size_ = size; }
  int size() const { return size_; }
  const Loop& operator[](int i) const { return loops_[i]; }

 private:
  Loop loops_[kMostDims];
  int size_ = 0;
};

// The ends of a pad's rows, as edges.h takes them.
struct Ends {
  static constexpr int kMostRounds = 4;
  Table table;
  Line lines[2];
  Move moves[2 * kMostRounds];
  Byte patterns[2 * kMostRounds][kHalfVectorBytes];
};

class Box {
 public:
  Box(const Call& call, Byte* scratch) : call_(call), scratch_(scratch) {
    step_.number = call.program->number;
    nest_[0] = {1, 0, 0};
  }

  Loops loops;  // in any order
  Ends ends;

  void blank(Kind kind, Byte* dst, Index item) {
    arrange(item, item, true);
    run(kind, Buffer::kInput, dst, dst);
  }

  void copy(Buffer from, const Byte* src, Byte* dst, Index item) {
    arrange(item, item);
    run(step_.run_bytes == item && item <= 8 ? across(item) : Kind::kCopy, from, src, dst);
  }

  // Each point of the loops is a row, with `lead_bytes` of padding in front. Rows with `terms` get
  // only their ends.
  void rows(Kind kind, const Loops& terms, const Byte* src, Byte* dst, Index lead_bytes,
            Index row_bytes) {
    arrange(-1, -1);
    nest_terms(terms);
    step_.table.point_at(&ends.table, 1);
    step_.item_bytes = lead_bytes, step_.run_bytes = row_bytes;
    run(kind, Buffer::kInput, src, dst);
  }

  // `turns` add to the same sums, so they stay the outermost loop.
  void add(Loop turns, const Byte* src, Byte* sums, Index item, Index sum_bytes) {
    arrange(item, sum_bytes);
    step_.from_zero = call_.program->form != Form::kPadBackward;
    run(Kind::kAdd, Buffer::kInput, src, sums, turns);
    step_.from_zero = false;
  }

  // From other running sums.
  void add_sums(const Byte* src, Byte* sums, Index sum_bytes) {
    const Number number = step_.number;
    step_.number = std::max(number, Number::kF32);
    arrange(sum_bytes, sum_bytes);
    run(Kind::kAdd, Buffer::kScratch, src, sums);
    step_.number = number;
  }

  void sum(const Loops& terms, const Byte* src, Byte* dst, Index item) {
    arrange(item, item);
    nest_terms(terms);
    run(Kind::kSum, Buffer::kInput, src, dst);
  }

  // Straight into the result. False if its runs are too short for that.
  bool round_into(const Byte* sums, Byte* dst) {
    arrange(4, 2);
    if (step_.run_bytes < kLineBytes) return false;
    run(Kind::kRound, Buffer::kScratch, sums, dst);
    return true;
  }

  void round(Byte* sums, Index bytes) {
    end_ = kFirst;
    step_.run_bytes = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    run(Kind::kRound, Buffer::kScratch, sums, sums);
  }

 private:
  static constexpr int kFirst = 2;  // a step has at least two loops
  static constexpr Index kLeastStreamBytes = 1024;
  static constexpr Index kLeastRowBytes = 2 * kHalfVectorBytes;

  // In place of a dst_stride each of `terms` has its dim's order. The lowest is the innermost sum.
  void nest_terms(const Loops& terms) {
    for (int i = 0; i < terms.size(); ++i) {
      int place = 0;
      for (int j = 0; j < terms.size(); ++j) place += terms[j].dst_stride > terms[i].dst_stride;
      term_loops_[place] = {terms[i].extent, terms[i].src_stride, 0};
    }
    terms_.loops.point_at(term_loops_, terms.size());
    terms_.nested = true;
    step_.terms.point_at(&terms_, 1);
  }

  // Orders the loops by dst, and makes a run of those that are dense on both sides.
  void arrange(Index src_item, Index dst_item, bool in_place = false) {
    end_ = kFirst;
    nest_[kFirst - 1] = {1, 0, 0};
    for (int i = 0; i < loops.size(); ++i) {
      Loop loop = loops[i];
      if (in_place) loop.src_stride = loop.dst_stride;
      int at = end_++;
      for (; at > kFirst && nest_[at - 1].dst_stride < loop.dst_stride; --at)
        nest_[at] = nest_[at - 1];
      nest_[at] = loop;
    }
    Index cells = 1;
    while (end_ > kFirst && nest_[end_ - 1].src_stride == cells * src_item &&
           nest_[end_ - 1].dst_stride == cells * dst_item) {
      cells *= nest_[--end_].extent;
    }
    // Rows of neighbouring planes that follow each other are one longer loop.
    while (end_ > kFirst + 1) {
      Loop &outer = nest_[end_ - 2], inner = nest_[end_ - 1];
      if (outer.src_stride != inner.extent * inner.src_stride) break;
      if (outer.dst_stride != inner.extent * inner.dst_stride) break;
      outer = {outer.extent * inner.extent, inner.src_stride, inner.dst_stride}, --end_;
    }
    step_.item_bytes = src_item, step_.run_bytes = cells * src_item;
    step_.rows.size = 0;
  }

  // The kernel for a copy with no run. It takes the loop that is dense in dst, and that in src.
  Kind across(Index item) {
    const Loop in_dst = nest_[end_ - 1];
    Loop* const last = nest_ + end_ - 1;
    Loop* const found = std::find_if(nest_, last, [=](Loop x) { return x.src_stride == item; });
    if (found == last || in_dst.dst_stride != item || in_dst.src_stride < 0) return Kind::kCopy;
    const Loop in_src = *found;
    const auto zips = [=](Loop thin, Loop along, Index joined_stride, Index way_stride) {
      if (thin.extent > 4 || joined_stride != thin.extent * item) return false;
      if (along.extent * item < kHalfVectorBytes) return false;
      ways_ = {thin.extent, way_stride, 2 * way_stride, 0};
      step_.ways.point_at(&ways_, 1);
      step_.run_bytes = along.extent * item;
      return true;
    };
    Kind kind = Kind::kTranspose;
    if (zips(in_dst, in_src, in_src.dst_stride, in_dst.src_stride)) {
      kind = Kind::kZip;
    } else if (zips(in_src, in_dst, in_dst.src_stride, in_src.dst_stride)) {
      kind = Kind::kUnzip;
    } else if (in_dst.extent * item >= kLeastRowBytes) {
      rows_.src_count = in_dst.extent, rows_.src_pitch = in_dst.src_stride;
      rows_.dst_count = in_src.extent, rows_.dst_pitch = in_src.dst_stride;
      rows_.along_src = in_src.extent * item >= 2 * kLineBytes;
      step_.rows.point_at(&rows_, 1);
      step_.run_bytes = (in_dst.extent - 1) * in_dst.src_stride;
    } else {
      return Kind::kCopy;
    }
    std::copy(found + 1, last, found);
    end_ -= 2;
    return kind;
  }

  void run(Kind kind, Buffer from, const Byte* src, Byte* dst, Loop outermost = {1, 0, 0}) {
    // Starting the innermost loop has a cost, so it should be a long one.
    for (int i = end_ - 2; i >= kFirst && nest_[end_ - 1].extent < (kind == Kind::kAdd ? 5 : 8);
         --i) {
      if (nest_[i].extent > nest_[end_ - 1].extent) std::swap(nest_[i], nest_[end_ - 1]);
    }
    nest_[kFirst - 1] = outermost;
    const int count = std::max(end_ - kFirst + (outermost.extent > 1), 2);
    step_.kind = kind;
    step_.loops.point_at(nest_ + end_ - count, count);
    const Program& program = *call_.program;
    const bool input = from == Buffer::kInput;
    const Byte* const begin = input ? call_.input : scratch_;
    const Byte* const end = begin + (input ? program.input_bytes : program.scratch_bytes);
    const bool streams = kind == Kind::kWrap || kind == Kind::kUnwrap || kind == Kind::kEdges ||
                         kind == Kind::kEdgesSum || kind == Kind::kAdd ||
                         (kind == Kind::kCopy && step_.run_bytes >= kLeastStreamBytes);
    const Index ahead = streams ? program.ahead_bytes : 0;
    call_.run_step(step_, {src, dst, begin, end, call_.fill, ahead, ahead});
  }

  const Call& call_;
  Byte* const scratch_;
  Step step_{};
  Rows rows_{};
  Ways ways_{};
  Terms terms_{};
  Loop nest_[kFirst + kMostDims];
  Loop term_loops_[kMostDims];
  int end_ = kFirst;
};

}  // namespace layoutops
