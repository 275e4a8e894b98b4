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
  uint32_t dynamic_ub_bytes;
  void* stream;
};

using KernelEntry = void (*)(const KernelCall*);

}  // namespace layoutops

#define LAYOUTOPS_EXPORT extern "C" __attribute__((visibility("default")))

// A launch's second argument is a pointer in CANN 8.5, and may be a size from 9.0 on. Only chips
// with SIMT read it, and they need 9.0.
#ifdef LAYOUTOPS_CHIP_HAS_SIMT
#define LAYOUTOPS_DYNAMIC_UB(call) (call)->dynamic_ub_bytes
#else
#define LAYOUTOPS_DYNAMIC_UB(call) nullptr
#endif

// Makes `kernel(src, dst, ARGUMENTS(tiling))` launchable from Python as `name`. The kernel comes
// last because its template arguments may hold commas. Use at global scope.
#define LAYOUTOPS_EXPORT_KERNEL_TAKING(ARGUMENTS, name, Tiling, ...)                              \
  LAYOUTOPS_EXPORT uint32_t layoutops_layout_##name() { return Tiling::kLayoutId; }               \
  LAYOUTOPS_EXPORT void layoutops_kernel_##name(const layoutops::KernelCall* call) {              \
    Tiling tiling;                                                                                \
    std::memcpy(&tiling, call->tiling, sizeof(tiling));                                           \
    __VA_ARGS__<<<call->blocks, LAYOUTOPS_DYNAMIC_UB(call), call->stream>>>(call->src, call->dst, \
                                                                            ARGUMENTS(tiling));   \
  }

// For a kernel that takes its struct by value.
#define LAYOUTOPS_WHOLE(tiling) tiling
#define LAYOUTOPS_EXPORT_KERNEL(name, Tiling, ...) \
  LAYOUTOPS_EXPORT_KERNEL_TAKING(LAYOUTOPS_WHOLE, name, Tiling, __VA_ARGS__)
