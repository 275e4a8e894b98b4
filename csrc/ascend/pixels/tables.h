// Which source pixel each cell of a tile reads.
#pragma once

#include "common/flags.h"
#include "kernel_operator.h"
#include "pad/walk.h"
#include "pixels_structs.h"

namespace layoutops::pixels {

using Ints = AscendC::LocalTensor<int32_t>;
using Work = AscendC::LocalTensor<uint8_t>;

constexpr int32_t kNoSource = -1;
constexpr auto kBlockWords = static_cast<int32_t>(kBlockElems<int32_t>);

template <typename T>
__aicore__ inline AscendC::LocalTensor<T> At(const Work& work, int32_t offset_bytes) {
  return work[offset_bytes].template ReinterpretCast<T>();
}

// The sources from `index` on that are alike. `rolls` is for the columns of a row across a pole.
__aicore__ inline PadHome SourcesOf(const PadAxisMap& map, int64_t index, bool rolls = false) {
  if (index < map.lo) return {kNoSource, map.lo - index, 0};
  if (index >= map.hi) return {kNoSource, map.extent - index, 0};
  const PadHome home = HomeOf(map, index, false);
  if (!rolls) return home;
  const int64_t rolled = (home.index + map.src_extent / 2) % map.src_extent;
  return {rolled, Least(home.length, map.src_extent - rolled), home.step};
}

// Columns of the result whose sources lie in one window.
struct Piece {
  Range columns;
  Range sources;  // empty if all are the fill
  bool rolls;

  __aicore__ inline bool Reads() const { return sources.begin < sources.end; }
};

__aicore__ inline Piece PieceAt(const PixelsTiling& tiling, int64_t column, bool rolls) {
  const int64_t end = Least(column + tiling.tile_columns, tiling.columns.extent);
  const int64_t odd = tiling.streams[1].halved;  // a window holds whole pairs of chroma
  Piece piece{{column, column}, {tiling.columns.src_extent, 0}, rolls};
  while (piece.columns.end < end) {
    const PadHome run = SourcesOf(tiling.columns, piece.columns.end, rolls);
    const int64_t count = Least(run.length, end - piece.columns.end);
    if (run.index != kNoSource) {
      const int64_t last = run.index + (count - 1) * run.step;
      const Range sources{Least(piece.sources.begin, Least(run.index, last) & ~odd),
                          Most(piece.sources.end, (Most(run.index, last) | odd) + 1)};
      if (sources.end - sources.begin > tiling.window) break;
      piece.sources = sources;
    }
    piece.columns.end += count;
  }
  return piece;
}

// Continues the first `period` entries, whole blocks, up to `count`. Each period adds `rise`.
__aicore__ inline void Continue(const Ints& table, int32_t period, int32_t count, int32_t rise) {
  for (; period < count; period *= 2, rise *= 2) {
    AscendC::Adds(table[period], table, rise, static_cast<int32_t>(Least(period, count - period)));
    Then();
  }
}

class Tables {
 public:
  __aicore__ inline Tables(const PixelsTiling& tiling, const Work& work)
      : tiling_(tiling), work_(work) {}

  __aicore__ inline void MoveTo(const Piece& piece) {
    const bool is_yuv = tiling_.streams[1].halved;
    if (tiling_.is_in_order && !is_yuv) return;
    if (piece.columns.begin == column_ && piece.rolls == rolls_) return;
    column_ = piece.columns.begin, rolls_ = piece.rolls;
    const PixelPlaces& places = tiling_.places;
    const Ints table = At<int32_t>(work_, tiling_.is_in_order ? places.chroma_table : places.table);
    const int32_t cells = tiling_.plane_cells;
    WritePixelNumbers(table, piece);
    if (tiling_.has_fill) WriteMasks(table);
    AscendC::Maxs(table, table, 0, cells);
    Then();
    const auto pixel_bytes = static_cast<int32_t>(tiling_.columns.src_stride_elems * sizeof(half));
    if (is_yuv) {
      const Ints chroma = At<int32_t>(work_, places.chroma_table);
      AscendC::ShiftRight(chroma, table, 1, cells);
      Then();
      AscendC::Muls(chroma, chroma, 2 * pixel_bytes, cells);
    }
    if (!tiling_.is_in_order) AscendC::Muls(table, table, pixel_bytes, cells);
    Then();
  }

 private:
  static constexpr int32_t kFarBelow = -(1 << 24);  // a fill's, which no rise takes up to 0

  // Each cell's place among the loaded pixels.
  __aicore__ inline void WritePixelNumbers(const Ints& table, const Piece& piece) {
    const Ints ramp = At<int32_t>(work_, tiling_.places.scratch);
    const int32_t pitch = tiling_.tile_columns;
    Fence<AscendC::HardEvent::V_S>();  // Atlas A2 and A3 start an index with scalar stores
    AscendC::CreateVecIndex(ramp, 0, static_cast<uint32_t>(pitch + kBlockWords));
    AscendC::Duplicate(table, int32_t{kFarBelow}, tiling_.plane_cells);
    Then();
    int32_t rows = 1;
    while (rows < tiling_.tile_rows && rows * pitch % kBlockWords != 0) ++rows;
    // An instruction starts on a block, so it spoils the cells before its own. Those come later.
    for (int32_t row = rows - 1; row >= 0; --row) {
      for (int64_t end = piece.columns.end; end > piece.columns.begin;) {
        const int64_t begin = LastRunBefore(piece, end);
        const PadHome run = SourcesOf(tiling_.columns, begin, piece.rolls);
        const auto cell = static_cast<int32_t>(row * pitch + begin - piece.columns.begin);
        const int32_t early = cell % kBlockWords, count = static_cast<int32_t>(end - begin) + early;
        const int64_t first = row * tiling_.window + run.index - piece.sources.begin;
        const Ints cells = table[cell - early];
        AscendC::Muls(cells, ramp, run.step, count);
        Then();
        AscendC::Adds(
            cells, cells,
            run.index == kNoSource ? kFarBelow : static_cast<int32_t>(first - early * run.step),
            count);
        Then();
        end = begin;
      }
    }
    if (rows == tiling_.tile_rows) return;
    Continue(table, rows * pitch, tiling_.tile_rows * pitch, rows * tiling_.window);
  }

  __aicore__ inline int64_t LastRunBefore(const Piece& piece, int64_t end) const {
    for (int64_t begin = piece.columns.begin;;) {
      const int64_t length = SourcesOf(tiling_.columns, begin, piece.rolls).length;
      if (length >= end - begin) return begin;
      begin += length;
    }
  }

  __aicore__ inline void WriteMasks(const Ints& table) {
    const Ints keeps = At<int32_t>(work_, tiling_.places.keeps);
    const Ints fills = At<int32_t>(work_, tiling_.places.fills);
    const int32_t cells = tiling_.plane_cells;
    AscendC::ShiftRight(fills, table, 31, cells);  // -1 for a fill
    Then();
    AscendC::Adds(keeps, fills, 1, cells);
    Then();
    AscendC::Muls(fills, fills, -1, cells);
    Then();
    AscendC::Muls(fills, fills, tiling_.fill_bits, cells);
    Then();
  }

  const PixelsTiling& tiling_;
  Work work_;
  int64_t column_ = -1;  // what they were built for
  bool rolls_ = false;
};

}  // namespace layoutops::pixels
