// Sweeps: a small fold or unfold whose elements are whole UB blocks.
#pragma once

#include "common/box.h"
#include "common/split.h"
#include "common/squares.h"
#include "kernel_operator.h"
#include "lanes_structs.h"

namespace layoutops::lanes {

using Blocks = AscendC::LocalTensor<float>;  // a copy moves any bits

__aicore__ inline Blocks At(const Blocks& buffer, int32_t block) {
  return buffer[static_cast<uint32_t>(block * kBlockElems<float>)];
}

class Sweep {
 public:
  __aicore__ inline Sweep(const LanesSweep& sweep, const Blocks& pixels, const Blocks& windows)
      : sweep_(sweep),
        dst_(sweep.to_pixels ? pixels : windows),
        src_(sweep.to_pixels ? windows : pixels) {}

  // Taps go in ascending order, the last axis fastest. `rounds` has each axis's number of round.
  __aicore__ inline void Run(const int64_t* rounds) {
    int32_t taps[kBoxDims] = {};
    int changed = 0;
    do {
      bool lands = true;
      for (int a = 0; a < sweep_.axis_count; ++a) {
        const LanesAxis& axis = sweep_.axes[a];
        const auto first =
            static_cast<int32_t>(axis.taps < axis.kernel ? rounds[a] * axis.taps : 0);
        if (a >= changed) lines_[a] = LineOf(axis, first, taps[a]);
        lands = lands && lines_[a].count > 0;
      }
      if (lands) MoveTap();
      changed = sweep_.axis_count - 1;
      while (changed >= 0 && ++taps[changed] == sweep_.axes[changed].taps) taps[changed--] = 0;
    } while (changed >= 0);
    Then();
  }

 private:
  static constexpr int32_t kFloats = kBlockElems<float>;

  // The windows of one tap that land on pixels, along one axis.
  struct Line {
    int32_t count;
    int32_t dst_at;
    int32_t src_at;
    int32_t dst_step;
    int32_t src_step;
  };

  __aicore__ inline Line LineOf(const LanesAxis& axis, int32_t first_tap, int32_t tap) const {
    const int32_t shift = (first_tap + tap) * axis.dilation - axis.before;
    if (first_tap + tap >= axis.kernel || shift >= axis.pixels) return {};
    int32_t window = shift < 0 ? -shift : 0, end = axis.pixels - shift;
    int32_t pixel_at = (shift + window) * axis.period_blocks;
    if (axis.stride > 1) {  // divisions are slow, and most axes need none
      window = (window + axis.stride - 1) / axis.stride, end = (end - 1) / axis.stride + 1;
      const int32_t pixel = shift + window * axis.stride, period = pixel / axis.stride;
      pixel_at = (pixel - period * axis.stride) * axis.phase_blocks + period * axis.period_blocks;
    }
    const int32_t count = (end < axis.windows ? end : axis.windows) - window;
    const int32_t window_at = tap * axis.tap_blocks + window * axis.window_blocks;
    return sweep_.to_pixels
               ? Line{count, pixel_at, window_at, axis.period_blocks, axis.window_blocks}
               : Line{count, window_at, pixel_at, axis.window_blocks, axis.period_blocks};
  }

  __aicore__ inline void MoveTap() {
    int32_t dst = sweep_.to_pixels ? sweep_.pixels_at : sweep_.windows_at;
    int32_t src = sweep_.to_pixels ? sweep_.windows_at : sweep_.pixels_at;
    int32_t turns[kBoxDims] = {};
    for (int a = 0; a < sweep_.axis_count; ++a) dst += lines_[a].dst_at, src += lines_[a].src_at;
    int a;
    do {
      MoveSheet(dst, src);
      for (a = sweep_.axis_count - 1; a >= 0; --a) {
        if (a == sweep_.block_axis || a == sweep_.repeat_axis) continue;
        const Line& line = lines_[a];
        dst += line.dst_step, src += line.src_step;
        if (++turns[a] < line.count) break;
        dst -= line.count * line.dst_step, src -= line.count * line.src_step;
        turns[a] = 0;
      }
    } while (a >= 0);
    if (sweep_.adds) Then();  // the next tap may add to the same pixels
  }

  // The two axes that an instruction covers.
  __aicore__ inline void MoveSheet(int32_t dst, int32_t src) {
    const Line& along = lines_[sweep_.block_axis];
    const int32_t width = sweep_.width;
    int32_t done = 0;
    Line repeats{1, 0, 0, 0, 0};
    if (sweep_.repeat_axis != sweep_.block_axis) {
      repeats = lines_[sweep_.repeat_axis];
    } else {
      Move(dst, src, width,
           {along.count / width, 0, 0, width * along.dst_step, width * along.src_step});
      done = along.count / width * width;
    }
    for (; done < along.count; done += width) {
      const auto blocks = static_cast<int32_t>(Least(width, along.count - done));
      Move(dst + done * along.dst_step, src + done * along.src_step, blocks, repeats);
    }
  }

  __aicore__ inline void Move(int32_t dst, int32_t src, int32_t blocks, const Line& repeats) {
    const Line& along = lines_[sweep_.block_axis];
    // A stride that is never taken may be too large for its field.
    const int32_t dst_block = blocks > 1 ? along.dst_step : 1;
    const int32_t src_block = blocks > 1 ? along.src_step : 1;
    const int32_t dst_repeat = repeats.count > 1 ? repeats.dst_step : 0;
    const int32_t src_repeat = repeats.count > 1 ? repeats.src_step : 0;
    const auto mask = static_cast<uint64_t>(blocks * kFloats);
    for (int32_t done = 0; done < repeats.count; done += kMaxRepeats) {
      const auto count = static_cast<uint8_t>(Least(kMaxRepeats, repeats.count - done));
      const Blocks to = At(dst_, dst + done * dst_repeat), from = At(src_, src + done * src_repeat);
      if (sweep_.adds) {
        const AscendC::BinaryRepeatParams strides(
            static_cast<uint8_t>(dst_block), static_cast<uint8_t>(dst_block),
            static_cast<uint8_t>(src_block), static_cast<uint8_t>(dst_repeat),
            static_cast<uint8_t>(dst_repeat), static_cast<uint8_t>(src_repeat));
        AscendC::Add(to, to, from, mask, count, strides);
      } else {
        const AscendC::CopyRepeatParams strides(
            static_cast<uint16_t>(dst_block), static_cast<uint16_t>(src_block),
            static_cast<uint16_t>(dst_repeat), static_cast<uint16_t>(src_repeat));
        AscendC::Copy(to.ReinterpretCast<uint32_t>(), from.ReinterpretCast<uint32_t>(), mask, count,
                      strides);
      }
    }
  }

  const LanesSweep& sweep_;
  Blocks dst_;
  Blocks src_;
  Line lines_[kBoxDims];
};

}  // namespace layoutops::lanes
