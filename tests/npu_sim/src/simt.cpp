// SIMT threads reach GM through plain pointers. To see those accesses, *_simt.asc is compiled with
// -fsanitize=thread, which calls a hook before each one, and the hooks are defined here in place of
// the sanitizer's runtime.

#include <dlfcn.h>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "timing.h"

namespace npu_sim {
namespace {

constexpr uint32_t kWarpThreads = 32;
constexpr int64_t kMaxUbBytesWithSimt = 216 * 1024;
constexpr uintptr_t kKernelFramesBytes = 1 << 16;

Dim3 thread_index, thread_count;
uint64_t warp_request;

// Prices the threads' accesses to GM. The n-th read of each thread of a warp counts as one access,
// and so does its n-th write. A line comes from GM unless it is among the last to have come.
class Meter {
 public:
  void NextThread() { turns_[0] = turns_[1] = 0; }

  void Count(Access access, uintptr_t address) {
    const uintptr_t line = address / kLineBytes;
    const int side = access == Access::kWrite;
    if (turns_[side] == accesses_[side].size()) accesses_[side].emplace_back();
    std::vector<uintptr_t>& lines = accesses_[side][turns_[side]++];
    if (std::find(lines.begin(), lines.end(), line) != lines.end()) return;
    lines.push_back(line);
    const auto [cached, is_new] = fetched_at_.emplace(line, misses_);
    if (is_new || misses_ - cached->second > kCacheLines) cached->second = misses_++;
  }

  void EndWarp() {
    for (auto& side : accesses_) {
      for (const auto& lines : side) cycles_ += WarpAccessCycles(lines.size());
      side.clear();
    }
  }

  void Charge() const {
    Trace(kVector, {cycles_}, kIssueCycles);
    Trace(kLoad, {0, 1.0 * misses_ * kLineBytes}, 0);
  }

 private:
  static constexpr int64_t kLineBytes = 128, kCacheLines = 1024;

  std::vector<std::vector<uintptr_t>> accesses_[2];
  size_t turns_[2] = {};
  std::unordered_map<uintptr_t, int64_t> fetched_at_;
  int64_t misses_ = 0;
  double cycles_ = 0;
} meter;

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
  meter.Count(access, address);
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
  meter = {};
  in_simt_function = true;
  for (uint32_t thread = 0; thread < count; ++thread) {
    if (thread % kWarpThreads == 0) warp_request = NewGmRequest(), meter.EndWarp();
    meter.NextThread();
    thread_index = {thread % threads.x, thread / threads.x % threads.y,
                    thread / threads.x / threads.y};
    body(arguments);
  }
  in_simt_function = false;
  meter.EndWarp();
  meter.Charge();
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
