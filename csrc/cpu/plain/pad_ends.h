// Fills in the table by which edges.h shuffles the two ends of a row.
#pragma once

#include <cstring>

#include "boundary.h"

namespace layoutops {

// The rounds that one end takes, or more than kMostRounds. Each load starts at the least term that
// a lane waits for, and gives every lane its next term if it has that.
inline int plan_end(Ends& ends, int end, const PadDim& row, Index item, bool backward) {
  const Index lanes = kHalfVectorBytes / item, read = backward ? row.padded : row.size;
  const Index first = end * ((backward ? row.size : row.padded) - lanes);
  Stretch waiting[kHalfVectorBytes];
  for (Index i = 0; i < lanes; ++i) {
    const Index place = first + i - row.lead;
    const bool pads = end ? place >= row.size : place < 0;
    waiting[i] = backward ? copies(row, first + i) : pads ? sources(row, first + i) : Stretch{1};
    if (waiting[i].terms == Stretch::kUneven) return Ends::kMostRounds + 1;
  }
  ends.lines[end].dst_offset = first * item;
  const auto waits = [](const Stretch& lane) { return lane.terms > 0; };
  int round = 0;
  for (; std::any_of(waiting, waiting + lanes, waits); ++round) {
    if (round == Ends::kMostRounds) return round + 1;
    Index start = read - lanes;
    for (Index i = 0; i < lanes; ++i)
      start = waits(waiting[i]) ? std::min(start, waiting[i].first) : start;
    ends.moves[2 * round + end].src_offset = start * item;
    for (Index i = 0; i < lanes; ++i) {
      Stretch& lane = waiting[i];
      if (!waits(lane) || lane.first >= start + lanes) continue;
      Byte* const pattern = ends.patterns[2 * round + end] + i * item;
      for (Index k = 0; k < item; ++k) pattern[k] = (lane.first - start) * item + k;
      lane.first += lane.gap, --lane.terms;
    }
  }
  return round;
}

// Whether wrap.h takes the row, and needs no table.
inline bool wraps_evenly(const PadDim& row, Index item, bool backward) {
  const Index edge = row.lead * item, widest = kHalfVectorBytes / (backward ? 2 : 1);
  return wraps(row) && row.padded == row.size + 2 * row.lead && edge > 1 && edge <= widest &&
         !(edge & (edge - 1)) && row.size * item >= std::max<Index>(2 * edge, 8);
}

// False if the row's edges do not fit its ends. It has no crop.
inline bool plan_ends(Ends& ends, const PadDim& row, Index item, bool backward) {
  const Index lanes = kHalfVectorBytes / item;
  if (row.size < lanes) return false;
  if (backward) {  // with a fill there is nothing to add, and a plain copy does
    if (row.fills) return false;
    for (Index at = lanes; at < row.size - lanes;) {
      const Stretch middle = copies(row, at);
      if (middle.terms != 1) return false;
      at += middle.count;
    }
  }
  std::memset(ends.moves, 0, sizeof(ends.moves));
  std::memset(ends.patterns, 0x80, sizeof(ends.patterns));
  const int needed =
      std::max(plan_end(ends, 0, row, item, backward), plan_end(ends, 1, row, item, backward));
  const int rounds = !backward ? 1 : needed <= 2 ? 2 : Ends::kMostRounds;  // those with a kernel
  ends.table.lines.point_at(ends.lines, 2);
  ends.table.moves.point_at(ends.moves, 2 * rounds);
  ends.table.patterns.point_at(ends.patterns[0], sizeof(ends.patterns));
  return needed <= rounds;
}

}  // namespace layoutops
