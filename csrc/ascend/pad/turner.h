// Turns a short piece of a row round, or repeats its one element: the edges of a row that is too
// long for a table of its own.
#pragma once

#include "common/flags.h"
#include "common/split.h"
#include "kernel_operator.h"

namespace layoutops {

template <typename T>
class PadTurner {
 public:
  __aicore__ inline PadTurner(AscendC::TPipe& pipe, int32_t most_elems) {
    pipe.InitBuffer(table_, Most(most_elems * sizeof(int32_t), kBlockBytes));
  }

  // `step` is -1 or 0.
  __aicore__ inline void Turn(const AscendC::LocalTensor<T>& dst,
                              const AscendC::LocalTensor<T>& src, int32_t elems, int32_t step) {
    const AscendC::LocalTensor<int32_t> table = table_.template Get<int32_t>();
    if (elems != elems_ || step != step_) {
      Fence<AscendC::HardEvent::V_S>();  // Atlas A2 and A3 start an index with scalar stores
      AscendC::CreateVecIndex(table, 1 - elems, static_cast<uint32_t>(elems));
      AscendC::PipeBarrier<PIPE_V>();
      AscendC::Muls(table, table, step * static_cast<int32_t>(sizeof(T)), elems);
      AscendC::PipeBarrier<PIPE_V>();
      elems_ = elems, step_ = step;
    }
    AscendC::Gather(dst, src, table.template ReinterpretCast<uint32_t>(), 0,
                    static_cast<uint32_t>(elems));
    AscendC::PipeBarrier<PIPE_V>();
  }

 private:
  AscendC::TBuf<AscendC::TPosition::VECCALC> table_;
  int32_t elems_ = 0;  // what the table was built for
  int32_t step_ = 0;
};

}  // namespace layoutops
