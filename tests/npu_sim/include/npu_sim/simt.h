// SIMT functions. Threads run one after another, so barriers and warp operations are left out.
#pragma once

#include "types.h"

#define __simt_vf__
#define __simt_callee__
#define __launch_bounds__(threads)

#define threadIdx (npu_sim::ThreadIndex())
#define blockDim (npu_sim::ThreadCount())
#define blockIdx (npu_sim::Dim3(static_cast<uint32_t>(npu_sim::BlockIndex()), 0, 0))
#define gridDim (npu_sim::Dim3(static_cast<uint32_t>(npu_sim::BlockCount())))

using dim3 = npu_sim::Dim3;

namespace AscendC {

template <int8_t kFirst, int8_t kLast>
int64_t GetCtrlSpr() {
  static_assert(kFirst == 60 && kLast == 60, "no other bit of CTRL is emulated");
  return npu_sim::SaturatesGlobally();
}

template <int8_t kFirst, int8_t kLast>
void SetCtrlSpr(int64_t value) {
  static_assert(kFirst == 60 && kLast == 60, "no other bit of CTRL is emulated");
  npu_sim::SetSaturatesGlobally(value != 0);
}

}  // namespace AscendC

template <auto kFunction, typename... Arguments>
void asc_vf_call(dim3 threads, Arguments... arguments) {
  static_assert(((std::is_arithmetic_v<Arguments> || std::is_pointer_v<Arguments>) && ...),
                "a SIMT function takes only scalars and pointers");
  const auto call = [=] { kFunction(arguments...); };
  npu_sim::RunThreads(
      threads, [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); }, &call);
}
