// SIMT threads reach GM through plain pointers. To see those accesses, *_simt.asc is compiled with
// -fsanitize=thread, which calls a hook before each one, and the hooks are defined here in place of
// the sanitizer's runtime.

#include <dlfcn.h>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>

#include "core.h"

namespace npu_sim {
namespace {

constexpr uint32_t kWarpThreads = 32;
constexpr int64_t kMaxUbBytesWithSimt = 216 * 1024;
constexpr uintptr_t kKernelFramesBytes = 1 << 16;

Dim3 thread_index, thread_count;
uint64_t warp_request;

void Observe(Access access, const void* pointer, int64_t bytes) {
  const uintptr_t stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!in_simt_function || address - stack < kKernelFramesBytes) return;
  if (address - Address({}) < kMaxUbBytes) {
    const Ub ub = BufferHolding(address);
    AccessUb(access, ub, 0, bytes);
    if (access == Access::kWrite) std::memset(ub_undefined + ub.at, 0, bytes);
    if (AnyUndefined(ub.at, bytes)) Fail("uninitialised: a thread reads UB that holds no value");
    return;
  }
  Dl_info library;
  if (!InTensors(address) && dladdr(pointer, &library)) return;  // a constant of the kernel
  if (address % bytes != 0)
    Fail("misaligned: a thread accesses %" PRId64 " bytes at %p", bytes, pointer);
  AccessGm(access, address, bytes, warp_request);
}

}  // namespace

thread_local bool in_simt_function;
bool saturates_globally;

bool SaturatesGlobally() { return saturates_globally; }
void SetSaturatesGlobally(bool on) { saturates_globally = on; }
float BeforeNarrowing(float value, float largest) {
  if (!saturates_globally) return value;
  return std::isnan(value) ? 0.0f : std::clamp(value, -largest, largest);
}

Dim3 ThreadIndex() { return thread_index; }
Dim3 ThreadCount() { return thread_count; }

void RunThreads(Dim3 threads, void (*body)(const void*), const void* arguments) {
  Issue(kVector, "asc_vf_call", __builtin_return_address(0));
  const int64_t count = int64_t{threads.x} * threads.y * threads.z;
  RequireInRange("thread count", count, 1, 2048);
  // The threads' cache takes whatever UB the launch does not declare.
  RequireInRange("declared UB", DynamicUbBytes(), AllocatedUbBytes(), kMaxUbBytesWithSimt);
  thread_count = threads;
  in_simt_function = true;
  for (uint32_t thread = 0; thread < count; ++thread) {
    if (thread % kWarpThreads == 0) warp_request = NewGmRequest();
    thread_index = {thread % threads.x, thread / threads.x % threads.y,
                    thread / threads.x / threads.y};
    body(arguments);
  }
  in_simt_function = false;
}

}  // namespace npu_sim

using npu_sim::Access;

#define NPU_SIM_HOOKS(bytes)                                                                  \
  void __tsan_read##bytes(void* pointer) { npu_sim::Observe(Access::kRead, pointer, bytes); } \
  void __tsan_write##bytes(void* pointer) { npu_sim::Observe(Access::kWrite, pointer, bytes); }

#pragma GCC visibility push(default)
extern "C" {
NPU_SIM_HOOKS(1)
NPU_SIM_HOOKS(2)
NPU_SIM_HOOKS(4)
NPU_SIM_HOOKS(8)
NPU_SIM_HOOKS(16)
void __tsan_read_range(void* pointer, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) __tsan_read1(static_cast<char*>(pointer) + i);
}
void __tsan_write_range(void* pointer, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) __tsan_write1(static_cast<char*>(pointer) + i);
}
void __tsan_init() {}
}
#pragma GCC visibility pop
