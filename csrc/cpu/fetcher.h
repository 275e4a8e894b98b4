// Prefetches a thread's next tile while it works on this one, in address order whatever order the
// kernels take. The hardware then sees long streams and runs ahead of them, which it cannot do for
// the rows of a transpose taken a line at a time.
#pragma once

#include "program.h"

namespace layoutops {

constexpr int kFetchLines = 8;  // of every Fetch but the last in a run

class Fetcher {
 public:
  Fetcher(const Stage& stage, const Byte* input, const Byte* output)
      : next_(stage.fetches.begin()),
        end_(stage.fetches.end()),
        origins_{reinterpret_cast<std::uintptr_t>(input), reinterpret_cast<std::uintptr_t>(output)},
        pace_bytes_(stage.pace_bytes) {}

  // The kernels report their work as they go, because a burst of prefetches stalls the core, or is
  // dropped. The lines go to L2, since the current tile fills L1.
  __attribute__((always_inline)) void worked(Index bytes) {
    Index credit = credit_bytes_ + bytes;
    for (; credit > 0 && next_ != end_; ++next_) {
      const std::uintptr_t first = origins_[next_->buffer] + next_->offset;
      const int lines = next_->lines;
      credit -= lines * pace_bytes_;
      if (lines == kFetchLines) {
        _Pragma("GCC unroll 8") for (int i = 0; i < kFetchLines; ++i) fetch(first, i);
      } else {
        for (int i = 0; i < lines; ++i) fetch(first, i);
      }
    }
    credit_bytes_ = credit;
  }

  void finish() { worked(INT64_MAX / 2); }

 private:
  // The address may lie past the end of its buffer.
  static __attribute__((always_inline)) void fetch(std::uintptr_t first, int line) {
    __builtin_prefetch(reinterpret_cast<void*>(first + line * kLineBytes), 0, 2);
    asm volatile("");  // or GCC may delete a loop that only prefetches
  }

  const Fetch* next_;
  const Fetch* end_;
  std::uintptr_t origins_[2];  // of the tile, indexed by Buffer
  Index pace_bytes_;
  Index credit_bytes_ = 0;
};

}  // namespace layoutops
