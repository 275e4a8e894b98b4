// The boundary between the kernels, which bisheng compiles, and the launcher, which sees torch.
#pragma once

#include <cstdint>
#include <cstring>

namespace layoutops {

struct KernelCall {
  uint8_t* src;
  uint8_t* dst;
  const void* tiling;
  uint32_t blocks;
  void* stream;
};

using KernelEntry = void (*)(const KernelCall*);

}  // namespace layoutops

#define LAYOUTOPS_EXPORT extern "C" __attribute__((visibility("default")))

// Makes `kernel(src, dst, tiling)` launchable from Python as `name`. The kernel comes last because
// its template arguments may hold commas. Use at global scope. Every release of CANN takes a null
// pointer as a launch's second argument, and 8.5 takes nothing else.
#define LAYOUTOPS_EXPORT_KERNEL(name, Tiling, ...)                                      \
  LAYOUTOPS_EXPORT uint32_t layoutops_layout_##name() { return Tiling::kLayoutId; }     \
  LAYOUTOPS_EXPORT void layoutops_kernel_##name(const layoutops::KernelCall* call) {    \
    Tiling tiling;                                                                      \
    std::memcpy(&tiling, call->tiling, sizeof(tiling));                                 \
    __VA_ARGS__<<<call->blocks, nullptr, call->stream>>>(call->src, call->dst, tiling); \
  }
