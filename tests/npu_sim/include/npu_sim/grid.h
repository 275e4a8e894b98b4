// Launching a kernel. The build rewrites `kernel<<<a, b, c>>>(...)`, which only bisheng parses, as
// `kernel | npu_sim::Chevrons(a, b, c)(...)`.
#pragma once

#include "types.h"

namespace npu_sim {

template <typename Tiling>
struct PendingLaunch {
  Grid grid;
  uint8_t* src;
  uint8_t* dst;
  Tiling tiling;
  void (*kernel)(GM_ADDR, GM_ADDR, Tiling);
};

struct Chevrons {
  Chevrons(int64_t blocks, int64_t dynamic_ub_bytes, void* stream)
      : grid{blocks, dynamic_ub_bytes, stream} {}

  template <typename Tiling>
  PendingLaunch<Tiling> operator()(uint8_t* src, uint8_t* dst, const Tiling& tiling) const {
    return {grid, src, dst, tiling, nullptr};
  }

  Grid grid;
};

template <typename Tiling>
void operator|(decltype(PendingLaunch<Tiling>::kernel) kernel, PendingLaunch<Tiling> launch) {
  static_assert(std::is_trivially_copyable_v<Tiling>, "kernel arguments must be plain data");
  launch.kernel = kernel;
  const auto body = [](const void* arguments) {
    const auto& call = *static_cast<const PendingLaunch<Tiling>*>(arguments);
    call.kernel(reinterpret_cast<GM_ADDR>(reinterpret_cast<uintptr_t>(call.src)),
                reinterpret_cast<GM_ADDR>(reinterpret_cast<uintptr_t>(call.dst)), call.tiling);
  };
  Launch(__NPU_ARCH__, launch.grid, launch.src, launch.dst, body, &launch, sizeof(launch));
}

}  // namespace npu_sim

namespace AscendC {

inline int64_t GetBlockIdx() { return npu_sim::BlockIndex(); }
inline int64_t GetBlockNum() { return npu_sim::BlockCount(); }
inline void InitSocState() {}

}  // namespace AscendC
