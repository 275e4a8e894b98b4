// One dim of a pad as runs of indices, each way. _geometry/modes.py defines the modes.
#pragma once

#include "walker.h"

namespace layoutops {

// Neighbouring cells of a result that are alike. Term t of the i-th is `first + i * step + t *
// gap`.
struct Stretch {
  static constexpr Index kUneven = -1;  // as `terms`, where they have no such formula

  Index count;
  Index first = 0;
  Index terms = 0;  // with none, the cells are the fill
  Index step = 1;
  Index gap = 0;
};

inline bool wraps(const PadDim& dim) { return dim.step > 0 && !dim.fills; }
inline bool mirrors(const PadDim& dim) { return dim.step < 0 && dim.size > dim.skip; }
inline Index mirror_of(const PadDim& dim) { return 2 * dim.size - 1 - dim.skip; }
inline Index period_of(const PadDim& dim) { return 2 * (dim.size - dim.skip); }

// The source of the padded cells from `at` on. On a pole, those that step back are its added rows.
inline Stretch sources(const PadDim& dim, Index at) {
  const Index place = at - dim.lead;
  if (wraps(dim)) {
    const Index residue = wrapped(place, dim.kept);
    return {dim.kept - residue, dim.start + residue, 1};
  }
  if (place >= 0 && place < dim.kept) return {dim.kept - place, dim.start + place, 1};
  const Index count = place < 0 ? -place : dim.padded;
  if (dim.fills) return {count};
  if (!mirrors(dim)) return {count, place < 0 ? 0 : dim.size - 1, 1, 0};
  const Index residue = wrapped(place, period_of(dim));
  if (residue < dim.size) return {dim.size - residue, residue, 1};
  return {period_of(dim) - residue, mirror_of(dim) - residue, 1, -1};
}

// The same cells of the dim inside a pole, for one of its added rows.
inline Stretch across_pole(const PadDim& dim, Stretch cells) {
  cells.first = (cells.first + dim.size / 2) % dim.size;
  cells.count = std::min(cells.count, dim.size - cells.first);
  return cells;
}

// The copies of a cell that lie a period apart, from `first` on, and how far the next cells go
// alike.
inline Stretch rising_copies(const PadDim& dim, Index first, Index period) {
  const Index terms = ceil_div(dim.padded - first, period);
  const Index room = terms ? dim.padded - first - (terms - 1) * period : period;
  return {std::min(period - first, room), first, terms, 1, period};
}

inline Stretch mirrored_copies(const PadDim& dim, Index at) {
  const Index period = period_of(dim), edges = dim.skip;
  Stretch rising = rising_copies(dim, wrapped(at + dim.lead, period), period);
  if (edges && (at == 0 || at == dim.size - 1)) return rising.count = 1, rising;
  const Index image = wrapped(mirror_of(dim) - at + dim.lead, period);
  const Index images = ceil_div(dim.padded - image, period);
  const Index until_next_image = std::min(image, image + images * period - dim.padded) + 1;
  rising.count = std::min({rising.count, dim.size - edges - at, until_next_image});
  if (!images) return rising;
  if (dim.rolls || rising.terms + images > 2) return {rising.count, 0, Stretch::kUneven};
  if (!rising.terms) return {rising.count, image, images, -1, period};
  // The two part from cell to cell, so a step of 0 marks them as true of the first alone.
  return {rising.count, std::min(rising.first, image), 2, 0, std::abs(rising.first - image)};
}

inline Stretch replicated_copies(const PadDim& dim, Index at) {
  const Index own = at + dim.lead, last = dim.size - 1;
  if (at == 0 || at == last) {
    const Index first = at ? std::max<Index>(own, 0) : 0;
    const Index end = at < last ? std::min(own + 1, dim.padded) : dim.padded;
    return {1, first < end ? first : 0, std::max<Index>(end - first, 0), 1, 1};
  }
  if (own < 0 || own >= dim.padded) return {std::min(own < 0 ? -own : last, last - at)};
  return {std::min(dim.padded - own, last - at), own, 1};
}

// The copies of the input's cells from `at` on, in ascending order.
inline Stretch copies(const PadDim& dim, Index at) {
  if (mirrors(dim)) return mirrored_copies(dim, at);
  if (dim.step <= 0) return replicated_copies(dim, at);
  const Index place = at - dim.start;
  if (place < 0 || place >= dim.kept) return {place < 0 ? -place : dim.size};
  if (dim.fills || dim.padded == dim.kept) return {dim.kept - place, place + dim.lead, 1};
  Stretch found = rising_copies(dim, wrapped(place + dim.lead, dim.kept), dim.kept);
  found.count = std::min(found.count, dim.kept - place);
  return found;
}

}  // namespace layoutops
