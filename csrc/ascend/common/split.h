// Integer helpers, and the division of work among cores.
#pragma once

#include "kernel_operator.h"

namespace layoutops {

// UB is addressed in blocks: every vector operand and every DMA row starts on one.
constexpr int64_t kBlockBytes = 32;

template <typename T>
constexpr int64_t kBlockElems = kBlockBytes / sizeof(T);

// These four take int64_t so that mixed integer types need no cast, and offsets never wrap.
__aicore__ inline int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
__aicore__ inline int64_t Most(int64_t a, int64_t b) { return a < b ? b : a; }
__aicore__ inline int64_t DivUp(int64_t n, int64_t d) { return (n + d - 1) / d; }
__aicore__ inline int64_t RoundUpTo(int64_t n, int64_t unit) { return DivUp(n, unit) * unit; }

struct Range {
  int64_t begin;
  int64_t end;
};

// This core's run of `items`. Runs are consecutive, and their lengths differ by one at most.
__aicore__ inline Range CoreShare(int64_t items) {
  const int64_t core = AscendC::GetBlockIdx();
  const int64_t cores = AscendC::GetBlockNum();
  const int64_t each = items / cores;
  const int64_t spare = items % cores;
  const int64_t begin = core * each + Least(core, spare);
  return {begin, begin + each + (core < spare ? 1 : 0)};
}

}  // namespace layoutops
