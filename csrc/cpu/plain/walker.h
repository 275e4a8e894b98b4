// What the walkers of plain plans share. Each takes one tile dim by dim. Along a dim it finds the
// stretches that are alike, and below the last dim it has a box. Offsets are in elements, and a Box
// is in bytes.
#pragma once

#include "box.h"

namespace layoutops {

struct Range {
  Index begin;
  Index end;

  Index size() const { return end - begin; }
  bool operator==(const Range& other) const { return begin == other.begin && end == other.end; }
};

inline Index ceil_div(Index n, Index d) { return n > 0 ? (n - 1) / d + 1 : 0; }  // and at least 0
inline Index wrapped(Index n, Index period) {
  return n >= 0 && n < period ? n : n % period + (n % period < 0 ? period : 0);
}

// Counts through the tiles, the last dim fastest.
class Grid {
 public:
  void add(Index count, Index tile) { dims_[size_++] = {count, tile}; }
  const Range& operator[](Index dim) const { return ranges_[dim]; }

  // Halves the tiles along some dims, outermost first, until the shares are even. Tiles that are
  // `alike` in size are so as soon as their number divides.
  void even_out(int shares, Range dims, bool alike) {
    const auto uneven = [&](Index tiles) {
      return tiles < kEvenTiles * shares && (!alike || tiles % shares);
    };
    for (Index d = dims.begin; d < dims.end && shares > 1; ++d) {
      Index& tile = dims_[d].tile;
      while (tile > 1 && uneven(count_tiles())) tile = ceil_div(tile, 2);
    }
  }

  template <class Body>
  void for_share(int share, int shares, Body body) {
    const Index tiles = count_tiles();
    for (Index tile = tiles * share / shares; tile < tiles * (share + 1) / shares; ++tile) {
      for (Index d = size_ - 1, rest = tile; d >= 0; --d) {
        const auto [count, extent] = dims_[d];
        ranges_[d] = {0, count};
        if (extent >= count) continue;
        const Index along = ceil_div(count, extent), begin = rest % along * extent;
        ranges_[d] = {begin, std::min(begin + extent, count)};
        rest /= along;
      }
      body();
    }
  }

 private:
  static constexpr int kEvenTiles = 8;

  Index count_tiles() const {
    Index tiles = 1;
    for (int d = 0; d < size_; ++d) tiles *= ceil_div(dims_[d].count, dims_[d].tile);
    return tiles;
  }

  struct {
    Index count;
    Index tile;
  } dims_[2 * kMostDims];
  Range ranges_[2 * kMostDims];
  int size_ = 0;
};

template <class Dim>
class Walker {
 protected:
  Walker(const Call& call, Byte* scratch)
      : call_(call),
        dims_(call.program->parts.as<Dim>()),
        rank_(call.program->parts.size),
        item_(call.program->item_bytes),
        form_(call.program->form),
        box_(call, scratch) {}

  const Call& call_;
  const Dim* const dims_;
  const Index rank_;
  const Index item_;
  const Form form_;
  Box box_;
  Grid tile_;
};

}  // namespace layoutops
