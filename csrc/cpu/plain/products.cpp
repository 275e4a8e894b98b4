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

  // Without a sum over the channels, a tile's chunks can go to different threads.
  void run(int share, int shares) {
    const Index chunks = ceil_div(plan_.channels, plan_.chunk);
    const Index together = plan_.sums_channels ? chunks : 1;
    Index parts = plan_.batch * plan_.groups * chunks / together;
    for (int d = 0; d < kRank; ++d) parts *= ceil_div(plan_.counts[d], plan_.tile[d]);
    const Index begin = parts * share / shares * together;
    for (Index i = begin, end = parts * (share + 1) / shares * together; i < end; ++i) {
      const Index chunk = i % chunks;
      const bool is_new = i == begin || chunk == 0;
      if (is_new) move_to(i / chunks);
      channel_ = chunk * plan_.chunk;
      channels_ = std::min(plan_.chunk, plan_.channels - channel_);
      if (is_new || plan_.sums_channels) fetch(plan_.second[0], call_.other, call_.program->other_bytes, plan_.sums_channels);
      fetch(plan_.first[0], call_.input, call_.program->input_bytes, true);
      for (Index phase = 0; phase < plan_.phases.size; ++phase) {
        multiply(plan_.phases[phase]);
        if (!plan_.sums_channels || chunk + 1 == chunks) store(plan_.result->pieces[phase]);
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

  void fetch(const Operand& operand, const Byte* tensor, Index bytes, bool has_channels) {
    for (const Piece& piece : operand.pieces) {
      for_each_box(operand, piece, has_channels, [&](Index at, Byte* wide, bool reads) {
        run_step(Kind::kWiden, call_.program->number,
                 {reads ? tensor + at : nullptr, wide, tensor, tensor + bytes, nullptr, 0, 0});
      });
    }
  }

  void store(const Piece& piece) {
    for_each_box(plan_.result[0], piece, !plan_.sums_channels, [&](Index at, Byte* wide, bool exists) {
      if (exists) run_step(Kind::kNarrow, plan_.result_number, {wide, call_.output + at, nullptr, nullptr, nullptr, 0, 0});
    });
  }

  void multiply(const Phase& phase) {
    const Index terms = plan_.sums_channels ? channels_ : phase.terms.size / 2;
    const Multiplication work{plan_, extent_, plan_.sums_channels ? plan_.outer.size : channels_,
                              phase.terms.begin(), terms, plan_.sums_channels && channel_ > 0};
    run_step(Kind::kMultiply, call_.program->number,
             {scratch_, scratch_ + plan_.result->pieces[0].scratch_offset, nullptr, nullptr, nullptr, 0, 0, nullptr, &work});
  }

  void run_step(Kind kind, Number number, const Operands& at) {
    box_.step.kind = kind, box_.step.number = number;
    call_.run_step(box_.step, at);
  }

  // Calls body(offset in the tensor, place in scratch, whether the tensor has those cells), with
  // the box's loops in `box_`. Along a row, the boxes come in order.
  template <class Body>
  void for_each_box(const Operand& operand, const Piece& piece, bool has_channels, Body body) {
    box_.step.loops.point_at(box_.loops, kPlaneLoops + kRank);
    std::copy_n(piece.planes.begin(), kPlaneLoops, box_.loops);
    if (has_channels) box_.loops[0].extent = channels_;
    const Index at = image_ * operand.batch_stride + group_ * operand.group_stride +
                     channel_ * operand.channel_stride + piece.offset;
    walk(operand, piece, 0, at, scratch_ + piece.scratch_offset, true, false, body);
  }

  template <class Body>
  void walk(const Operand& operand, const Piece& piece, int d, Index at, Byte* wide, bool reads, bool rolls, Body& body) {
    if (d == kRank) return body(at, wide, reads);
    const PadDim& dim = operand.dims[d];
    const Index step = operand.steps[d];
    // The lanes beyond the tile are dropped, but what a shifted load finds there must be no slow
    // subnormal. A row with no halo ends in zeros anyway.
    const Index lanes = d + 1 == kRank && operand.halos[d] ? kLineBytes / dim.dst_stride : 1;
    const Index cells = ceil_div(extent_[d], lanes) * lanes + operand.halos[d];
    for (Index i = 0, count; i < cells; i += count) {
      Stretch next = reads ? sources(dim, piece.firsts[d] + (origin_[d] + i) * step) : Stretch{cells * step};
      if (rolls) next = across_pole(dim, next);
      const bool is_last = !next.terms && piece.firsts[d] + (origin_[d] + i) * step >= dim.lead;
      count = is_last ? cells - i : std::min(ceil_div(next.count, step), cells - i);
      box_.loops[kPlaneLoops + d] = {count, count > 1 ? next.step * step * dim.src_stride : 0, dim.dst_stride};
      walk(operand, piece, d + 1, at + next.first * dim.src_stride, wide + i * dim.dst_stride, next.terms, dim.rolls && next.step < 0, body);
    }
  }

  const Call& call_;
  const Contraction& plan_;
  Byte* const scratch_;
  Index image_, group_, channel_, channels_;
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
