// Submits kernels the way torch_npu submits its own ops, so the two stay in order on a stream.

#include <c10/core/DeviceGuard.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <limits>
#include <memory>
#include <string>
#include <thread>

#include "common/entry.h"

namespace layoutops {

// What stays the same from call to call. The twin of _Step in runtime.py.
struct Step {
  const char* name;  // lasts as long as the process
  KernelEntry entry;
  const char* tiling;
  uint32_t tiling_bytes;
  uint32_t blocks;
  int32_t device;
  std::atomic<uint32_t> was_accepted;
};

namespace {

// A failure on a queue's thread ends that device's queue. torch_npu raises once, and from then on
// drops every task in silence, which would leave our results unwritten.
std::atomic<const char*> ended_the_queue[std::numeric_limits<c10::DeviceIndex>::max() + 1];

// After a stop or a fault of the device, torch_npu keeps raising, and can restart the queue.
bool IsRecoverable(aclError error) {
  return error == 107022 || (error >= 507053 && error <= 507057) || error == 507904;
}

// `<<<>>>` returns nothing, but the runtime keeps each thread's last error until it is read. Any
// other op may have left one, on the queue's thread too, so that is cleared first.
aclError Start(KernelEntry entry, const KernelCall& call) {
  static_cast<void>(aclrtGetLastError(ACL_RT_THREAD_LEVEL));
  entry(&call);
  return aclrtGetLastError(ACL_RT_THREAD_LEVEL);
}

// torch_npu empties a failed queue a moment before it marks it so, and a thread that starts to wait
// in between sees no error. The pause lets one that is about to read our result start before that.
void EndTheQueue(int32_t device, const char* name) {
  ended_the_queue[device] = name;
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

std::string Explained(aclError error) {
  const char* const detail = aclGetRecentErrMsg();
  return "the runtime rejected it with error " + std::to_string(error) + ". " +
         (detail ? detail : "");
}

// A step that the runtime rejects is nearly always rejected the first time. So that time the caller
// waits for the queue, not for the device, and gets the error itself, with the queue still alive.
//
// The task holds addresses, not tensors. That is safe because the caching allocator hands a freed
// block only to later work on the same stream, which queues up behind this task.
void Submit(Step& step, uint8_t* src, uint8_t* dst) {
  const char* const rejected = ended_the_queue[step.device];
  TORCH_CHECK(rejected == nullptr, "the runtime rejected an earlier launch of ", rejected,
              ", and torch_npu's task queue has stopped: restart the process");
  const c10::DeviceGuard guard(
      c10::Device(c10::DeviceType::PrivateUse1, static_cast<c10::DeviceIndex>(step.device)));
  // The stream is per thread, so it is read here and not in the task. `false` leaves the task
  // queue undrained; RunOpApi keeps the order instead.
  const c10_npu::NPUStream stream = c10_npu::getCurrentNPUStream();
  const KernelCall call{src, dst, nullptr, step.blocks, stream.stream(false)};
  const auto first_error = step.was_accepted ? nullptr : std::make_shared<std::string>();
  const auto task = [call, first_error, name = step.name, entry = step.entry, device = step.device,
                     tiling = std::string(step.tiling, step.tiling_bytes),
                     caller = std::this_thread::get_id()]() -> int {
    KernelCall complete = call;
    complete.tiling = tiling.data();
    const aclError error = Start(entry, complete);
    if (error == 0) return 0;
    if (first_error) {
      *first_error = Explained(error);
      return 0;
    }
    const bool queued = std::this_thread::get_id() != caller;
    if (queued && !IsRecoverable(error)) EndTheQueue(device, name);
    return error;
  };
  at_npu::native::OpCommand::RunOpApi(step.name, task);
  if (!first_error) return;
  static_cast<void>(stream.stream(true));
  TORCH_CHECK(first_error->empty(), *first_error);
  step.was_accepted = 1;
}

}  // namespace
}  // namespace layoutops

// Returns null, or an error message that lasts until this thread's next call.
LAYOUTOPS_EXPORT const char* layoutops_submit(layoutops::Step* step, uint8_t* src, uint8_t* dst) {
  static thread_local std::string message;
  try {
    layoutops::Submit(*step, src, dst);
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}
