// One row of a resized frame, as a plane of floats for each channel. The source's rows are turned
// into colours and summed in scratch, and that one row is then resampled.
#pragma once

#include "colours.h"

namespace layoutops::LAYOUTOPS_ISA {

// Takes a register's worth of pixels from a row of one plane, starting at an even one.
class PlaneReader {
 public:
  LAYOUTOPS_INLINE PlaneReader(const ResizedRow& row, Index number, Index source_row)
      : plane_(row.frames.resizing->planes[number]),
        deep_(row.frames.resizing->deep),
        cells_(row.starts[number] + row.image * plane_.image_stride +
               (source_row >> plane_.row_shift) * plane_.row_stride),
        room_(row.ends[number] - cells_),
        stride_(plane_.stride),
        shift_(plane_.shift),
        pick_(picker()) {}

  // How many pixels from the row's start may be loaded where they lie.
  LAYOUTOPS_INLINE Index in_place() const {
    if (stride_ < 1 || stride_ > kMostPixelBytes || (shift_ && stride_ == 3)) return 0;
    return std::max<Index>(room_ - kVectorBytes, 0) / stride_ << shift_;
  }

  LAYOUTOPS_INLINE Ints load(Index x) const { return pick_(cells_ + (x >> shift_) * stride_); }

  template <class Column>
  LAYOUTOPS_INLINE void gather(std::int32_t* to, Index count, Column column) const {
    const Byte* const cells = cells_;
    const Index stride = stride_, shift = shift_;
    for (Index i = 0; i < count; ++i) {
      const Byte* const cell = cells + (column(i) >> shift) * stride;
      to[i] = deep_ ? cell[0] | cell[1] << 8 : cell[0];
    }
  }

 private:
  LAYOUTOPS_INLINE Picker picker() const {
    const int stride = std::min<Index>(stride_, kMostPixelBytes), shift = shift_;
    const bool one_half = shift && stride == 1;  // holds all the pixels of a register
    const Ints bytes = (lane_numbers() % (one_half ? kLanes : kHalfLanes) >> shift) * stride;
    return {one_half ? 0 : (kHalfLanes >> shift) * stride,
            deep_ ? (bytes * 0x101 + 0x100) | ~0xffff : bytes | ~0xff};
  }

  const Plane& plane_;
  const bool deep_;
  const Byte* const cells_;
  const Index room_, stride_, shift_;
  const Picker pick_;
};

// Adds one of the source's rows to the sums, or starts them with it.
template <int kPlanes, bool kYuv>
void add_source_row(const ResizedRow& row, Index source_row, float weight, bool starts,
                    Byte* sums) {
  const Resizing& resizing = row.frames.resizing[0];
  const PlaneReader readers[] = {{row, 0, source_row}, {row, 1, source_row}, {row, 2, source_row}};
  // Ten bits lie at the top of sixteen. Their colours keep the fraction of a byte.
  const int dropped = resizing.deep ? 6 : 0, rounded = resizing.deep ? 0 : 8;
  const Ints top = Ints{} + (resizing.deep ? 255 << 10 : 255);
  const Floats factor = Floats{} + (resizing.deep ? weight / 1024 : weight);
  const Ints luma_weight = Ints{} + static_cast<int>(row.frames.luma_weight);
  Ints weights[kPlanes], biases[kPlanes];
  LAYOUTOPS_UNROLL
  for (int c = 0; c < kPlanes; ++c) {
    weights[c] = chroma_weights(row.frames.channels[c]);
    biases[c] = Ints{} + static_cast<int>(row.frames.channels[c].bias);
  }
  const Index pitch = resizing.pitch, columns = resizing.columns;
  const auto add = [&](Index x, auto cells) LAYOUTOPS_INLINE_LAMBDA {
    Ints luma{}, chroma{};
    if constexpr (kYuv) {
      luma = dot(cells(0) >> dropped, luma_weight);
      chroma = cells(1) >> dropped | cells(2) >> dropped << 16;
    }
    LAYOUTOPS_UNROLL
    for (int c = 0; c < kPlanes; ++c) {
      const Ints colour =
          kYuv ? clamped((luma + dot(chroma, weights[c]) + biases[c]) >> rounded, top) : cells(c);
      Byte* const sum = sums + c * pitch + x * sizeof(float);
      const Floats term = __builtin_convertvector(colour, Floats) * factor;
      store<kVectorBytes>(sum, starts ? term : load<Floats>(sum) + term);
    }
  };
  Index x = 0, in_place = resizing.picks.size ? 0 : columns;
  LAYOUTOPS_UNROLL
  for (int c = 0; c < kPlanes; ++c) in_place = std::min(in_place, readers[c].in_place());
  for (; x < in_place; x += kLanes)
    add(x, [&](int c) LAYOUTOPS_INLINE_LAMBDA { return readers[c].load(x); });

  constexpr Index kChunk = 128;
  alignas(kVectorBytes) std::int32_t gathered[kPlanes][kChunk];
  for (; x < columns; x += kChunk) {
    const Index count = std::min(kChunk, columns - x);
    LAYOUTOPS_UNROLL
    for (int c = 0; c < kPlanes; ++c) {
      std::fill(gathered[c] + count, gathered[c] + kChunk, 0);
      if (resizing.picks.size) {
        const Index* const picks = resizing.picks.as<Index>() + x;
        readers[c].gather(gathered[c], count, [=](Index i) { return picks[i]; });
      } else {
        readers[c].gather(gathered[c], count, [=](Index i) { return x + i; });
      }
    }
    for (Index i = 0; i < count; i += kLanes) {
      add(x + i, [&](int c) LAYOUTOPS_INLINE_LAMBDA {
        return load<Ints>(reinterpret_cast<const Byte*>(gathered[c] + i));
      });
    }
  }
}

// Each half of a register multiplies four taps of one pixel. A transpose then sums them.
inline void resample(const Taps& taps, Index count, const Byte* from, Byte* to) {
  constexpr Index kQuadBytes = kTapBlock * kHalfBytes;
  const Index quads = taps.terms / kHalfLanes;
  for (Index x = 0; x < count; x += kLanes) {
    const Index* const firsts = taps.firsts.as<Index>() + x;
    const Byte* weights =
        taps.weights.begin() + x / kTapBlock * quads * kQuadBytes + x % kTapBlock * sizeof(float);
    Vector<std::uint32_t, kVectorBytes> sums[kHalfLanes] = {};
    for (Index quad = 0; quad < quads; ++quad, weights += kQuadBytes) {
      LAYOUTOPS_UNROLL
      for (int i = 0; i < kHalfLanes; ++i) {
        Floats cells;
        LAYOUTOPS_UNROLL
        for (int half = 0; half < kLanes / kHalfLanes; ++half)
          load_half(cells, half, from + firsts[half * kHalfLanes + i] * 4 + quad * kHalfBytes);
        const Floats term = cells * load<Floats>(weights + i * kQuadBytes / kHalfLanes);
        sums[i] = (Bits<kVectorBytes>)((Floats)sums[i] + term);
      }
    }
    interleave<kHalfBytes>(sums);
    store<kVectorBytes>(to + x * sizeof(float),
                        ((Floats)sums[0] + (Floats)sums[1]) + ((Floats)sums[2] + (Floats)sums[3]));
  }
}

inline void resize_row(const Operands& at) {
  const ResizedRow& row = *at.resized;
  const Frames& frames = row.frames;
  const Resizing& resizing = frames.resizing[0];
  const Taps& down = resizing.down[0];
  const auto add = frames.luma_weight          ? add_source_row<3, true>
                   : frames.channels.size == 3 ? add_source_row<3, false>
                                               : add_source_row<1, false>;
  Byte* const sums = at.dst + (resizing.across.size ? kMostChannels * resizing.pitch : 0);
  for (Index tap = 0, added = 0; tap < down.terms; ++tap) {
    if (const float weight = down.weights.as<float>()[row.row * down.terms + tap])
      add(row, down.firsts.as<Index>()[row.row] + tap, weight, !added++, sums);
  }
  for (Index c = 0; c < frames.channels.size && resizing.across.size; ++c) {
    Byte* const from = sums + c * resizing.pitch;
    std::memset(from + resizing.columns * sizeof(float), 0, kHalfBytes);  // under weights of 0
    resample(resizing.across[0], frames.dims[1].size, from, at.dst + c * resizing.pitch);
  }
}

}  // namespace layoutops::LAYOUTOPS_ISA
