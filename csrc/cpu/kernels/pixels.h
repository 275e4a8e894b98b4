// A run of from_pixels. Dense bytes go straight to planes of the output. Any other source is first
// gathered, and any other output is spread from planes, both a few pixels at a time, in L1.
#pragma once

#include "colours.h"

namespace layoutops::LAYOUTOPS_ISA {

struct ThreeOfFour {
  static constexpr int pick(int i, int n) { return i < n / 4 * 3 ? i / 3 * 4 + i % 3 : i; }
};

template <class N>
class PixelWriter {
 public:
  explicit PixelWriter(const Operands& at)
      : at_(at),
        run_(*at.pixels),
        frames_(run_.frames),
        stride_(frames_.dims[1].src_stride),
        pixel_bytes_(frames_.dims[1].dst_stride * kItem),
        row_(at.src + run_.row * frames_.dims[0].src_stride) {}

  void write() {
    const bool planar = pixel_bytes_ == kItem, in_place = run_.fills || can_read_in_place();
    for (Index done = 0, count; done < run_.count; done += count) {
      count = planar && in_place ? run_.count : std::min(kChunk, run_.count - done);
      const bool staged = !planar || count < kBlock<N>;
      Byte* const dst = at_.dst + done * pixel_bytes_;
      Byte* planes[kMostChannels] = {};
      for (Index c = 0; c < frames_.channels.size; ++c)
        planes[c] = staged ? staged_[c] : dst + c * frames_.group_stride * kItem;
      if (run_.fills) {
        fill(count, planes);
      } else if (frames_.resizing.size) {
        from_floats(run_.first + done * run_.step, count, in_place, planes);
      } else if (frames_.luma_weight) {
        from_yuv(run_.first + done * run_.step, count, in_place, planes);
      } else {
        from_bytes(run_.first + done * run_.step, count, in_place, planes);
      }
      if (staged) spread(dst, count, run_.count - done);
    }
  }

 private:
  using Cell = Unsigned<sizeof(typename N::Stored)>;
  using Planes = Byte* const (&)[kMostChannels];
  static constexpr Index kItem = sizeof(Cell), kChunk = 128, kQuadBytes = 4 * kItem;

  const Byte* chroma_row() const {
    return at_.src + (frames_.dims[0].size + run_.row / 2) * frames_.dims[0].src_stride;
  }

  bool can_read_in_place() const {
    if (frames_.resizing.size) return run_.step == 1;
    const bool yuv = frames_.luma_weight;
    if (run_.step != 1 || (yuv ? stride_ != 1 : stride_ > kMostPixelBytes)) return false;
    Index furthest = 0;
    for (const PixelChannel& channel : frames_.channels)
      furthest = std::max(furthest, channel.src_offset);
    const Index reach = furthest + (run_.first + run_.count + kBlock<N>)*stride_ + kVectorBytes;
    return reach <= at_.readable_end - (yuv ? chroma_row() : row_);
  }

  // Each channel has four bytes of the call's fill.
  void fill(Index count, Planes planes) const {
    const Index last = std::max<Index>(count - kBlock<N>, 0);
    for (Index c = 0; c < frames_.channels.size; ++c) {
      const auto value = Bits<kVectorBytes>{} + load<Bits<4>, 4>(at_.fill + 4 * c)[0];
      for (Index i = 0; i < count; i += kBlock<N>)
        store<kVectorBytes>(planes[c] + std::min(i, last) * kItem, value);
    }
  }

  void from_bytes(Index first, Index count, bool in_place, Planes planes) {
    const Index stride = stride_, apart = run_.step * stride;
    for (Index c = 0; c < frames_.channels.size; ++c) {
      const Byte* const src = row_ + first * stride + frames_.channels[c].src_offset;
      for (Index i = 0; i < count && !in_place; ++i) gathered_[i] = src[i * apart];
      normalise_bytes<N>(frames_.channels[c], in_place ? src : gathered_, in_place ? stride : 1,
                         count, planes[c], {at_.dst_ahead});
    }
  }

  void from_floats(Index first, Index count, bool in_place, Planes planes) {
    for (Index c = 0; c < frames_.channels.size; ++c) {
      const Byte* const src = row_ + first * stride_ + frames_.channels[c].src_offset;
      for (Index i = 0; i < count && !in_place; ++i)
        __builtin_memcpy(gathered_ + i * sizeof(float), src + i * run_.step * stride_,
                         sizeof(float));
      normalise_floats<N>(frames_.channels[c], in_place ? src : gathered_, count, planes[c]);
    }
  }

  void from_yuv(Index first, Index count, bool in_place, Planes planes) {
    const Byte *const luma = row_, *const chroma = chroma_row();
    if (in_place)
      return normalise_yuv<N>(frames_, {luma, chroma, 1}, first, count, planes, {at_.dst_ahead});
    Byte* const pairs = gathered_ + kChunk;
    for (Index i = 0, x = first, step = run_.step, stride = stride_; i < count; ++i, x += step) {
      gathered_[i] = luma[x * stride];
      pairs[2 * i] = chroma[(x & ~1) * stride], pairs[2 * i + 1] = chroma[(x | 1) * stride];
    }
    normalise_yuv<N>(frames_, {gathered_, pairs, 0}, 0, count, planes, {at_.dst_ahead});
  }

  // `room` pixels from `dst` on are this run's to write.
  void spread(Byte* dst, Index count, Index room) {
    const Index lanes = frames_.lanes, channels = frames_.channels.size, apart = pixel_bytes_;
    for (Index first = 0; first < channels; first += lanes) {
      Byte* const to = dst + first / lanes * frames_.group_stride * kItem;
      const Index real = std::min(lanes, channels - first);
      Index done = 0;
      if (lanes > 1 && apart == lanes * kItem) {
        // Whole vectors spill onto the pixels that follow, so the last ones cannot take them.
        const Index spilled = (-apart & (kHalfBytes - 1)) + apart - 1;
        done = std::clamp<Index>(room - spilled / apart, 0, count);
        spread_vectors(staged_ + first, real, to, done);
      }
      for (Index c = 0; c < real; ++c) {
        for (Index i = done; i < count; ++i)
          __builtin_memcpy(to + i * apart + c * kItem, staged_[first + c] + i * kItem, kItem);
      }
      for (Index i = done; i < count && lanes > real; ++i)
        std::memset(to + i * apart + real * kItem, 0, (lanes - real) * kItem);
    }
  }

  // Four cells of each pixel are put together, zeros included, and stored with more zeros.
  void spread_vectors(const Byte (*planes)[kChunk * kItem], Index real, Byte* dst,
                      Index count) const {
    using Cells = Vector<Cell, kVectorBytes>;
    using Half = Vector<Cell, kHalfBytes>;
    alignas(kVectorBytes) Byte quads[kChunk * kQuadBytes];
    for (Index i = 0; i < count; i += kBlock<N>) {
      Cells v[4];
      LAYOUTOPS_UNROLL
      for (int c = 0; c < 4; ++c) v[c] = c < real ? load<Cells>(planes[c] + i * kItem) : Cells{};
      interleave(v);
      LAYOUTOPS_UNROLL
      for (int c = 0; c < 4; ++c) {
        Byte* const low = quads + i * kQuadBytes + c * kShuffleBytes;
        if constexpr (kShuffleBytes == kVectorBytes) {
          store<kVectorBytes>(low, v[c]);
        } else {
          store_halves(low, low + 4 * kHalfBytes, v[c]);
        }
      }
    }
    const Lookahead ahead{at_.dst_ahead};
    const Index apart = pixel_bytes_;
    const auto quad = [&](Index i) LAYOUTOPS_INLINE_LAMBDA {
      return load<Half, kQuadBytes>(quads + i * kQuadBytes);
    };
    if (apart == 3 * kItem) {
      for (Index i = 0; i < count; i += kHalfBytes / kQuadBytes) {
        const Half cells = load<Half>(quads + i * kQuadBytes);
        ahead.line(dst + i * 3 * kItem);
        store<kHalfBytes>(dst + i * 3 * kItem, rearrange<ThreeOfFour, kHalfBytes>(cells, cells));
      }
    } else if (apart == 2 * kHalfBytes) {
      for (Index i = 0; i < count; ++i) {
        Byte* const to = dst + i * 2 * kHalfBytes;
        ahead.line(to), store<kHalfBytes>(to, quad(i)), store<kHalfBytes>(to + kHalfBytes, Half{});
      }
    } else {
      for (Index i = 0; i < count; ++i) {
        ahead.line(dst + i * apart), store<kHalfBytes>(dst + i * apart, quad(i));
        for (Index at = kHalfBytes; at < apart; at += kHalfBytes)
          store<kHalfBytes>(dst + i * apart + at, Half{});
      }
    }
  }

  const Operands& at_;
  const PixelRun& run_;
  const Frames& frames_;
  const Index stride_;
  const Index pixel_bytes_;
  const Byte* const row_;
  alignas(kVectorBytes) Byte staged_[kMostChannels][kChunk * kItem];
  Byte gathered_[kChunk * sizeof(float)];
};

inline void write_pixels(const Step& step, const Operands& at) {
  with_trained(step.number,
               [&](auto number) { return PixelWriter<decltype(number)>(at).write(), true; });
}

}  // namespace layoutops::LAYOUTOPS_ISA
