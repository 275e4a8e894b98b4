// From a tile's planes, one for each channel, to the order of the result.
#pragma once

#include "common/squares.h"
#include "kernel_operator.h"
#include "pixels/tables.h"

namespace layoutops::pixels {

// T is an unsigned integer. The plane after the last channel's holds zeros.
template <typename T>
class Interleaver {
 public:
  __aicore__ inline Interleaver(AscendC::TPipe& pipe, const PixelsTiling& tiling, const Work& work)
      : tiling_(tiling), work_(work) {
    squares_.Init(pipe);
    if (tiling.form == kPixelPlanar) return;
    const auto spare = static_cast<int32_t>(kPixelZeroBlocks * kBlockElems<T>);
    AscendC::Duplicate(Plane(tiling.channel_count), T{0}, tiling.plane_cells + spare);
    Then();
    if (tiling.form == kPixelGathered) WriteTable();
  }

  __aicore__ inline void Write(const AscendC::LocalTensor<T>& out, int32_t cells) {
    const int32_t lanes = tiling_.lanes;
    if (tiling_.form == kPixelTransposed) return Transpose(out, cells);
    for (int32_t first = 0; first < tiling_.channel_count; first += lanes) {
      AscendC::Gather(out[first * tiling_.plane_cells], Plane(first),
                      At<uint32_t>(work_, tiling_.places.out_table), 0,
                      static_cast<uint32_t>(cells * lanes));
    }
  }

 private:
  struct PlaneRows {
    EvenRows planes;
    uint32_t channels;

    __aicore__ inline uint64_t operator()(uint32_t row) const {
      return row < channels ? planes(row) : planes(channels) + row * kBlockBytes;
    }
  };

  __aicore__ inline AscendC::LocalTensor<T> Plane(int32_t channel) const {
    return At<T>(work_, tiling_.places.narrowed)[channel * tiling_.plane_cells];
  }

  __aicore__ inline void WriteTable() {
    const Ints table = At<int32_t>(work_, tiling_.places.out_table);
    const int32_t lanes = tiling_.lanes, period = kBlockWords * lanes;
    for (int32_t i = 0; i < period; ++i) {
      const int64_t cell =
          Least(i % lanes, tiling_.channel_count) * tiling_.plane_cells + i / lanes;
      table.SetValue(i, static_cast<int32_t>(cell * sizeof(T)));
    }
    Fence<AscendC::HardEvent::S_V>();
    Continue(table, period, tiling_.plane_cells * lanes, kBlockWords * sizeof(T));
  }

  // Each pixel's first block is a column of a square. Any others are zeros.
  __aicore__ inline void Transpose(const AscendC::LocalTensor<T>& out, int32_t cells) {
    constexpr auto kSide = static_cast<uint32_t>(kBlockElems<T>);
    const uint32_t pixel_blocks = tiling_.lanes / kSide, plane_blocks = tiling_.plane_cells / kSide;
    if (pixel_blocks > 1) {
      AscendC::Duplicate(out, T{0}, cells * tiling_.lanes);
      Then();
    }
    const auto squares = static_cast<uint32_t>(DivUp(cells, kSide));
    for (uint32_t done = 0; done < squares; done += kMaxRepeats) {
      const auto count = static_cast<uint32_t>(Least(kMaxRepeats, squares - done));
      const PlaneRows from{{AddressOf(Plane(0)[done * kSide]), plane_blocks},
                           static_cast<uint32_t>(tiling_.channel_count)};
      const EvenRows to{AddressOf(out[done * kSide * tiling_.lanes]), pixel_blocks};
      squares_.Transpose(to, from, {count, 1, kSide * pixel_blocks});
    }
  }

  const PixelsTiling& tiling_;
  Work work_;
  Squares<T> squares_;
};

}  // namespace layoutops::pixels
