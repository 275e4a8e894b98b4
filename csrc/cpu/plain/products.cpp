// The walker of aggregate, correlate and splat. plain/products.py describes their plan.
#include "boundary.h"
#include "plain.h"

namespace layoutops {
namespace {

constexpr int kRank = 3;

class Products {
 public:
  Products(const Call& call, Byte* scratch)
      : call_(call), plan_(*call.program->parts.as<Contraction>()), scratch_(scratch) {}

  // A tile's rounds can go to different threads, unless they add to the same sums.
  void run(int share, int shares) {
    const Index rounds = plan_.round_count, together = plan_.rounds->result->lasts ? rounds : 1;
    Index parts = plan_.batch * plan_.groups * rounds / together;
    for (int d = 0; d < kRank; ++d) parts *= ceil_div(plan_.counts[d], plan_.tile[d]);
    const Index begin = parts * share / shares * together;
    for (Index i = begin, end = parts * (share + 1) / shares * together; i < end; ++i) {
      round_ = i % rounds;
      const bool is_first = i == begin || round_ == 0, is_last = round_ + 1 == rounds;
      const Round& round = plan_.rounds[is_last ? plan_.rounds.size - 1 : 0];
      if (is_first) move_to(i / rounds);
      if (is_first || !round.second->lasts)
        fetch(round.second[0], call_.other, call_.program->other_bytes);
      if (is_first || !round.first->lasts)
        fetch(round.first[0], call_.input, call_.program->input_bytes);
      for (const Phase& phase : round.phases) {
        for (const Pass& pass : phase.passes)
          multiply({round, pass, extent_, pass.continues || (round.result->lasts && round_ > 0)});
        if (is_last || !round.result->lasts) store(round.result[0], phase.result[0]);
      }
    }
  }

 private:
  void move_to(Index tile) {
    for (int d = kRank - 1; d >= 0; --d) {
      const Index tiles = ceil_div(plan_.counts[d], plan_.tile[d]);
      origin_[d] = tile % tiles * plan_.tile[d];
      extent_[d] = std::min(plan_.tile[d], plan_.counts[d] - origin_[d]);
      tile /= tiles;
    }
    image_ = tile / plan_.groups, group_ = tile % plan_.groups;
  }

  void fetch(const Operand& operand, const Byte* tensor, Index bytes) {
    for (const Piece& piece : operand.pieces) {
      for_each_box(operand, piece, [&](Index at, Byte* wide, bool reads) {
        run_step(Kind::kWiden, call_.program->number,
                 {reads ? tensor + at : nullptr, wide, tensor, tensor + bytes, nullptr, 0, 0});
      });
    }
  }

  void store(const Operand& result, const Piece& piece) {
    for_each_box(result, piece, [&](Index at, Byte* wide, bool exists) {
      if (exists)
        run_step(Kind::kNarrow, plan_.result_number,
                 {wide, call_.output + at, nullptr, nullptr, nullptr, 0, 0});
    });
  }

  void multiply(const Multiplication& work) {
    run_step(Kind::kMultiply, call_.program->number,
             {nullptr, scratch_, nullptr, nullptr, nullptr, 0, 0, nullptr, &work});
  }

  void run_step(Kind kind, Number number, const Operands& at) {
    box_.step.kind = kind, box_.step.number = number;
    call_.run_step(box_.step, at);
  }

  // Calls body(offset in the tensor, place in scratch, whether the tensor has those cells), with
  // the box's loops in `box_`. Along a row, the boxes come in order.
  template <class Body>
  void for_each_box(const Operand& operand, const Piece& piece, Body body) {
    box_.step.loops.point_at(box_.loops, kPlaneLoops + kRank);
    std::copy_n(piece.planes.begin(), kPlaneLoops, box_.loops);
    const Index at = image_ * operand.batch_stride + group_ * operand.group_stride +
                     round_ * operand.round_stride + piece.offset;
    walk(operand, piece, 0, at, scratch_ + piece.scratch_offset, true, false, body);
  }

  template <class Body>
  void walk(const Operand& operand, const Piece& piece, int d, Index at, Byte* wide, bool reads,
            bool rolls, Body& body) {
    if (d == kRank) return body(at, wide, reads);
    const PadDim& dim = operand.dims[d];
    const Index step = operand.steps[d];
    // Sums are made in whole vectors, and maybe for two rows at once. What lies beyond the tile is
    // dropped, but must be no slow subnormal. A row with no halo ends in zeros anyway.
    const Index lanes = d + 1 == kRank && operand.halos[d] ? kLineBytes / dim.dst_stride : 1;
    const Index unit = d == 1 ? std::min<Index>(plan_.tile[d], 2) : lanes;
    const Index cells = ceil_div(extent_[d], unit) * unit + operand.halos[d];
    for (Index i = 0, count; i < cells; i += count) {
      Stretch next =
          reads ? sources(dim, piece.firsts[d] + (origin_[d] + i) * step) : Stretch{cells * step};
      if (rolls) next = across_pole(dim, next);
      const bool is_last = !next.terms && piece.firsts[d] + (origin_[d] + i) * step >= dim.lead;
      count = is_last ? cells - i : std::min(ceil_div(next.count, step), cells - i);
      box_.loops[kPlaneLoops + d] = {count, count > 1 ? next.step * step * dim.src_stride : 0,
                                     dim.dst_stride};
      walk(operand, piece, d + 1, at + next.first * dim.src_stride, wide + i * dim.dst_stride,
           next.terms, dim.rolls && next.step < 0, body);
    }
  }

  const Call& call_;
  const Contraction& plan_;
  Byte* const scratch_;
  Index image_, group_, round_;
  Index origin_[kRank], extent_[kRank];
  struct {
    Step step;
    Loop loops[kPlaneLoops + kRank];  // the tensor is each one's src, whichever way the cells move
  } box_{};
};

}  // namespace

void run_plain_products(const Call& call, int share, int shares, Byte* scratch) {
  Products(call, scratch).run(share, shares);
}

}  // namespace layoutops
