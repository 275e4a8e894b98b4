// Submits kernels the way torch_npu submits its own ops, so the two stay in order on a stream.

#include <c10/core/DeviceGuard.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <exception>
#include <string>

#include "entry.h"

// Returns null, or an error message that lasts until this thread's next call.
//
// The task holds addresses, not tensors. That is safe because the caching allocator hands a freed
// block only to later work on the same stream, which queues up behind this task.
LAYOUTOPS_EXPORT const char* layoutops_launch(const char* name, layoutops::KernelEntry entry,
                                              int32_t device, uint8_t* src, uint8_t* dst,
                                              const char* tiling, size_t tiling_bytes,
                                              uint32_t blocks, uint32_t dynamic_ub_bytes) {
  try {
    const c10::DeviceGuard guard(
        c10::Device(c10::DeviceType::PrivateUse1, static_cast<c10::DeviceIndex>(device)));
    // The stream is per thread, so it is read here and not in the task. `false` leaves the task
    // queue undrained; RunOpApi keeps the order instead.
    void* const stream = c10_npu::getCurrentNPUStream().stream(false);
    at_npu::native::OpCommand::RunOpApi(name, [=, packed = std::string(tiling, tiling_bytes)] {
      const layoutops::KernelCall call{src, dst, packed.data(), blocks, dynamic_ub_bytes, stream};
      entry(&call);
      return 0;
    });
    return nullptr;
  } catch (const std::exception& error) {
    static thread_local std::string message;
    message = error.what();
    return message.c_str();
  }
}
