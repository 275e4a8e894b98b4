// Launching a kernel. The build rewrites `kernel<<<a, b, c>>>(...)`, which only bisheng parses, as
// `kernel | npu_sim::Chevrons(a, b, c)(...)`.
#pragma once

#include "types.h"

// What the kernels' own code has executed. counting.py makes them add to it.
extern "C" {
__attribute__((weak, visibility("hidden"))) int64_t npu_sim_instructions;
}

namespace npu_sim {

template <typename Apply>
struct PendingLaunch {
  Grid grid;
  uint8_t* src;
  uint8_t* dst;
  Apply apply;  // calls a kernel with the arguments
};

struct Chevrons {
  Chevrons(uint32_t blocks, void*, void* stream) : grid{blocks, stream} {}

  template <typename... Rest>
  auto operator()(uint8_t* src, uint8_t* dst, Rest... rest) const {
    static_assert((std::is_trivially_copyable_v<Rest> && ...), "arguments must be plain data");
    const auto apply = [=](void (*kernel)(GM_ADDR, GM_ADDR, Rest...)) {
      kernel(reinterpret_cast<GM_ADDR>(reinterpret_cast<uintptr_t>(src)),
             reinterpret_cast<GM_ADDR>(reinterpret_cast<uintptr_t>(dst)), rest...);
    };
    return PendingLaunch<decltype(apply)>{grid, src, dst, apply};
  }

  Grid grid;
};

template <typename Kernel, typename Apply>
void operator|(Kernel* kernel, const PendingLaunch<Apply>& launch) {
  const auto call = [kernel, apply = launch.apply] { apply(kernel); };
  const auto body = [](const void* closure) { (*static_cast<decltype(&call)>(closure))(); };
  Launch(__NPU_ARCH__, launch.grid, launch.src, launch.dst, body, &call, sizeof(call),
         &npu_sim_instructions);
}

}  // namespace npu_sim

namespace AscendC {

inline int64_t GetBlockIdx() { return npu_sim::BlockIndex(); }
inline int64_t GetBlockNum() { return npu_sim::BlockCount(); }
inline void InitSocState() {}

}  // namespace AscendC
