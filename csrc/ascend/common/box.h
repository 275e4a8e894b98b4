// Walks the tiles of col2im and im2col, and moves their boxes between GM and UB.
#pragma once

#include <type_traits>

#include "common/copy.h"
#include "common/flags.h"
#include "common/split.h"
#include "common_structs.h"
#include "kernel_operator.h"

namespace layoutops::fold {

// Boxes are moved and gathered as raw bits.
template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t,
                                std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;

template <typename T>
__aicore__ inline void Clear(const AscendC::LocalTensor<T>& tensor, int32_t elems) {
  const auto pairs = static_cast<int32_t>(elems * sizeof(T) / 2);  // A2 cannot fill single bytes
  AscendC::Duplicate(tensor.template ReinterpretCast<uint16_t>(), static_cast<uint16_t>(0), pairs);
  Then();
}

// The plan's odometer.
class Cursor {
 public:
  // The levels after the first `levels` stay at 0.
  __aicore__ inline Cursor(const int64_t* counts, int64_t reading, int levels = kBoxLevels)
      : counts_(counts) {
    for (int i = levels * kBoxDims - 1; i >= 0; --i) {
      if (counts_[i] == 1) continue;
      last_ = last_ < 0 ? i : last_;
      counters_[i] = reading % counts_[i];
      reading /= counts_[i];
    }
  }

  __aicore__ inline void Advance() {
    for (int i = last_; i >= 0 && ++counters_[i] == counts_[i]; --i) counters_[i] = 0;
  }

  // Unsigned, because a tile that lies past the end of its tensor may pass 2^63 too.
  __aicore__ inline int64_t At(const BoxStart& start) const {
    auto index = static_cast<uint64_t>(start.origin);
    for (int level = 0; level < kBoxLevels; ++level) {
      index += static_cast<uint64_t>(start.moves[level]) * counters_[level * kBoxDims + start.slot];
    }
    return static_cast<int64_t>(index);
  }

 private:
  const int64_t* counts_;
  int64_t counters_[kBoxCounters] = {};
  int last_ = -1;  // of those that count at all
};

// A box at one reading of the odometer. Indices are merged ones (see BoxAxis).
class Placement {
 public:
  __aicore__ inline Placement(const BoxLayout& box, const Cursor& cursor) : box_(box) {
    for (int i = 0; i < box.axis_count && !empty_; ++i) {
      const BoxAxis& axis = box.axes[i];
      int64_t start = cursor.At(axis.start);
      if (axis.divisor > 1) {
        empty_ = start % axis.divisor != 0;
        start /= axis.divisor;
      }
      empty_ = empty_ || start >= axis.size || start <= -axis.reach;
      if (empty_) break;
      clipped_ = clipped_ || start < 0 || start + axis.reach > axis.size;
      starts_[i] = start * axis.inner;
      sizes_[i] = axis.size * axis.inner;
      run_limits_[i] = (axis.period ? axis.period - start % axis.period : axis.reach) * axis.inner;
    }
  }

  __aicore__ inline bool empty() const { return empty_; }
  __aicore__ inline bool clipped() const { return clipped_; }

  // Moves all of the box that lies inside the tensor.
  template <bool kToUb, typename T>
  __aicore__ inline void Copy(const AscendC::LocalTensor<T>& ub,
                              const AscendC::GlobalTensor<T>& gm) const {
    if (empty_) return;
    const int outer_loops = box_.loop_count - 2;
    int32_t turns[kBoxLoops] = {};
    int carry;
    do {
      int64_t indices[kBoxAxes];
      for (int i = 0; i < box_.axis_count; ++i) indices[i] = starts_[i];
      int64_t ub_elems = 0;
      for (int i = 0; i < outer_loops; ++i) {
        indices[box_.loops[i].axis] += turns[i] * box_.loops[i].step;
        ub_elems += turns[i] * box_.loops[i].ub_pitch_elems;
      }
      CopyRows<kToUb>(ub, gm, indices, ub_elems);
      carry = outer_loops - 1;
      while (carry >= 0 && ++turns[carry] == Extent(box_.loops[carry])) turns[carry--] = 0;
    } while (carry >= 0);
  }

 private:
  __aicore__ inline int64_t Extent(const BoxLoop& loop) const {
    return loop.step == 1 ? Least(loop.extent, run_limits_[loop.axis]) : loop.extent;
  }

  // The last two loops. Bursts run along axis 0, which is contiguous in GM.
  template <bool kToUb, typename T>
  __aicore__ inline void CopyRows(const AscendC::LocalTensor<T>& ub,
                                  const AscendC::GlobalTensor<T>& gm, const int64_t* indices,
                                  int64_t ub_elems) const {
    const BoxLoop& rows = box_.loops[box_.loop_count - 2];
    const int64_t burst_elems = Extent(box_.loops[box_.loop_count - 1]);
    int64_t gm_elems = 0;
    int64_t row = 0;
    int64_t end = Extent(rows);
    for (int i = 1; i < box_.axis_count; ++i) {
      if (i == rows.axis) {
        if (indices[i] < 0) row = DivUp(-indices[i], rows.step);
        end = Least(end, DivUp(sizes_[i] - indices[i], rows.step));
      } else if (indices[i] < 0 || indices[i] >= sizes_[i]) {
        return;
      }
      gm_elems += indices[i] * box_.axes[i].gm_pitch_elems;
    }
    const int64_t gm_pitch_elems = rows.step * box_.axes[rows.axis].gm_pitch_elems;
    // Rows that are runs of axis 0 are each clipped in their own way, so the first and the last
    // may need a DMA to themselves.
    const int64_t drift = rows.axis == 0 ? rows.step : 0;
    while (row < end) {
      const int64_t first = indices[0] + row * drift;
      const int64_t skipped = Most(0, -first);
      const int64_t length = Least(burst_elems, sizes_[0] - first) - skipped;
      int64_t count = end - row;
      if (drift > 0) {
        const int64_t spare = sizes_[0] - first - burst_elems;
        count = length == burst_elems ? Least(count, spare / drift + 1) : 1;
      }
      if (length > 0) {
        const int64_t in_gm = gm_elems + row * gm_pitch_elems + indices[0] + skipped;
        const auto in_ub = static_cast<uint32_t>(ub_elems + row * rows.ub_pitch_elems + skipped);
        const Rows moved{count, length, gm_pitch_elems, rows.ub_pitch_elems};
        if constexpr (kToUb) {
          // A clipped burst starts inside a block, which the DMA's left padding reaches.
          const uint32_t left_elems = in_ub % kBlockElems<T>;
          CopyInFilled<T>(ub[in_ub - left_elems], gm[in_gm], moved, 0, left_elems);
        } else {
          CopyOut(gm[in_gm], ub[in_ub], moved);
        }
      }
      row += count;
    }
  }

  const BoxLayout& box_;
  bool empty_ = false;
  bool clipped_ = false;
  int64_t starts_[kBoxAxes];
  int64_t sizes_[kBoxAxes];
  int64_t run_limits_[kBoxAxes];
};

// Delivers this core's source boxes in order, loading each as soon as a buffer is free.
// Cells outside the tensor are zero, and so is one more block after the box.
template <typename T>
class SourceBoxes {
 public:
  __aicore__ inline SourceBoxes(AscendC::TPipe& pipe, __gm__ uint8_t* gm, const BoxLayout& box,
                                const int64_t* counts, const Range& readings, int32_t buffers,
                                int levels = kBoxLevels)
      : box_(box),
        gm_(GlobalAt<T>(gm)),
        cursor_(counts, readings.begin, levels),
        remaining_(readings.end - readings.begin),
        single_(buffers == 1) {
    pipe.InitBuffer(queue_, static_cast<uint8_t>(buffers), box_.ub_elems * sizeof(T) + kBlockBytes);
    Load();
  }

  // The reading that the next Take delivers.
  __aicore__ inline const Cursor& cursor() const { return cursor_; }

  // False, with nothing to release, if the box misses the tensor.
  __aicore__ inline bool Take(AscendC::LocalTensor<T>& box) {
    const bool loaded = loaded_;
    if (loaded) {
      box = queue_.template DeQue<T>();
      Clear(box[box_.ub_elems], kBlockElems<T>);
    }
    cursor_.Advance();
    if (--remaining_ > 0 && !(single_ && loaded)) Load();
    return loaded;
  }

  __aicore__ inline void Release(AscendC::LocalTensor<T>& box) {
    queue_.FreeTensor(box);
    if (single_ && remaining_ > 0) Load();
  }

 private:
  __aicore__ inline void Load() {
    const Placement placement(box_, cursor_);
    loaded_ = !placement.empty();
    if (!loaded_) return;
    const auto box = queue_.template AllocTensor<T>();
    if (placement.clipped()) {
      Clear(box, box_.ub_elems);
      Fence<AscendC::HardEvent::V_MTE2>();  // the DMA overwrites most of those zeros
    }
    placement.Copy<true>(box, gm_);
    queue_.EnQue(box);
  }

  const BoxLayout& box_;
  AscendC::GlobalTensor<T> gm_;
  AscendC::TQue<AscendC::TPosition::VECIN, 1> queue_;
  Cursor cursor_;
  int64_t remaining_;
  bool single_;
  bool loaded_ = false;
};

// Stores each target box while the next is computed.
template <typename T>
class TargetBoxes {
 public:
  __aicore__ inline TargetBoxes(AscendC::TPipe& pipe, __gm__ uint8_t* gm, const BoxLayout& box,
                                int32_t buffers)
      : gm_(GlobalAt<T>(gm)) {
    pipe.InitBuffer(queue_, static_cast<uint8_t>(buffers), box.ub_elems * sizeof(T));
  }

  __aicore__ inline AscendC::LocalTensor<T> Allocate() { return queue_.template AllocTensor<T>(); }

  // Targets are clipped only at their far ends, so every burst starts on a block.
  __aicore__ inline void Store(const AscendC::LocalTensor<T>& filled, const Placement& placement) {
    queue_.EnQue(filled);
    auto box = queue_.template DeQue<T>();
    placement.Copy<false>(box, gm_);
    queue_.FreeTensor(box);
  }

 private:
  AscendC::GlobalTensor<T> gm_;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> queue_;
};

}  // namespace layoutops::fold
