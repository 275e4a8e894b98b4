// A stand-in for the ACL runtime: as much as the real torch_npu needs to run on host memory.
//
// Streams are as lazy as the rules allow. Work runs only when something waits for it, so a kernel
// put on the wrong stream, or not waited for, gives a wrong result every time.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "timing.h"

namespace npu_sim {
namespace {

// Not read from the package's chip table, so that a mistake there shows.
constexpr Soc kSocs[] = {
    {"Ascend910B1", 2201, 48, 188160, 1.85},
    {"Ascend910B4", 2201, 40, 188160, 1.5},
    {"Ascend950PR_9599", 3510, 72, 253952, 1.8},
};

constexpr int kDevices = 2;

constexpr int kNoDevice = 107002;
constexpr int kStreamOfAnotherContext = 107003;
constexpr int kIllegalInCapture = 107027;
constexpr int kKernelNotFound = 507027;
constexpr int kInvalidParameter = 100000;
constexpr int kOutOfMemory = 207001;
constexpr int kVectorCoreFault = 507035;
constexpr int kHostToDevice = 1;

using Graph = std::vector<std::function<void()>>;

struct Stream {
  int device = 0;
  Graph* capture = nullptr;
  std::deque<std::function<void()>> waiting;
  uint64_t started = 0;

  uint64_t End() const { return started + waiting.size(); }
};

// A position in a stream.
struct Marker {
  void* stream = nullptr;
  uint64_t position = 0;
};

// Never destroyed: torch_npu still synchronises while the process exits.
struct Device {
  std::recursive_mutex mutex;
  std::map<void*, Stream> streams;
  std::map<uintptr_t, int> owners;  // of each allocation
  int captures = 0;
  std::string fault;
  std::string reported_fault;
}& device = *new Device;

thread_local int current_device = -1;
thread_local int last_error;
std::atomic<int> errors_left;  // on every thread
thread_local int errors_seen;
std::atomic<bool> reject_next_launch;
char contexts[kDevices];
int64_t system_options[16];

void RunUpTo(const Marker& marker) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = device.streams[marker.stream];
  while (stream.started < marker.position) {
    const std::function<void()> work = std::move(stream.waiting.front());
    stream.waiting.pop_front();
    ++stream.started;
    work();
  }
}

Marker EndOf(void* stream) {
  const std::lock_guard lock(device.mutex);
  return {stream, device.streams[stream].End()};
}

void RunEverything() {
  const std::lock_guard lock(device.mutex);
  for (auto& [handle, stream] : device.streams) RunUpTo({handle, stream.End()});
}

// The vendor forbids waiting, querying and synchronous copies while any stream is being captured.
int RefuseInCapture(const char* function) {
  const std::lock_guard lock(device.mutex);
  if (device.captures == 0) return 0;
  device.reported_fault = std::string("npu_sim: ") + function + " is illegal during a capture";
  return last_error = kIllegalInCapture;
}

#define NOT_IN_CAPTURE() \
  if (const int error = RefuseInCapture(__func__)) return error

int ReportFault() {
  const std::lock_guard lock(device.mutex);
  if (device.fault.empty()) return 0;
  device.reported_fault = "npu_sim: " + device.fault;
  device.fault.clear();
  return kVectorCoreFault;
}

}  // namespace

Counters counters;

const Soc& TheSoc() {
  static const Soc& soc = []() -> const Soc& {
    const char* const name = std::getenv("NPU_SIM_SOC");
    for (const Soc& known : kSocs) {
      if (name && std::strcmp(name, known.name) == 0) return known;
    }
    std::fputs("npu_sim: start this program through tests/npu_sim/run\n", stderr);
    std::abort();
  }();
  return soc;
}

void Enqueue(void* stream, std::function<void()> work) {
  const std::lock_guard lock(device.mutex);
  Stream& target = device.streams[stream];
  target.capture ? target.capture->push_back(std::move(work))
                 : target.waiting.push_back(std::move(work));
}

bool RejectsLaunch(void* stream) {
  const std::lock_guard lock(device.mutex);
  if (reject_next_launch.exchange(false)) return last_error = kKernelNotFound, true;
  if (device.streams[stream].device == current_device) return false;
  return last_error = kStreamOfAnotherContext, true;
}

bool OnDeviceOf(void* stream, uintptr_t address) {
  const auto next = device.owners.upper_bound(address);
  return next != device.owners.begin() && std::prev(next)->second == device.streams[stream].device;
}

bool Capturing() {
  const std::lock_guard lock(device.mutex);
  return device.captures > 0;
}

void RecordFault(const std::string& message) {
  if (device.fault.empty()) device.fault = message;
}

#pragma GCC visibility push(default)
extern "C" {

const Counters* npu_sim_counters() { return &counters; }

double npu_sim_gigahertz() { return TheSoc().gigahertz; }
double npu_sim_gm_bytes_per_cycle() { return GmBytesPerCycle(); }
void npu_sim_reject_next_launch() { reject_next_launch = true; }
void npu_sim_leave_an_error() { ++errors_left; }

int aclrtGetLastError(int) {
  const bool is_left = std::exchange(errors_seen, errors_left) != errors_left;
  const int own = std::exchange(last_error, 0);
  return own == 0 && is_left ? kInvalidParameter : own;
}
const char* aclrtGetSocName() { return TheSoc().name; }
const char* aclGetRecentErrMsg() { return device.reported_fault.c_str(); }

int aclsysGetCANNVersion(int, char* version) {
  return std::strcpy(version, std::getenv("NPU_SIM_CANN")), 0;
}
int aclrtGetDeviceCount(uint32_t* count) { return *count = kDevices, 0; }
int aclrtSetDevice(int index) { return current_device = index, 0; }
int aclrtGetDevice(int* index) {
  return *index = current_device, current_device < 0 ? last_error = kNoDevice : 0;
}
int aclrtGetCurrentContext(char** context) {
  return current_device < 0 ? kNoDevice : (*context = contexts + current_device, 0);
}
int aclrtSetCurrentContext(char* context) { return aclrtSetDevice(context - contexts); }
int aclrtGetMemInfo(int, size_t* free, size_t* total) {
  NOT_IN_CAPTURE();
  return *free = *total = size_t{32} << 30, 0;
}
int aclrtGetSysParamOpt(int option, int64_t* value) {
  return *value = system_options[option % 16], 0;
}
int aclrtSetSysParamOpt(int option, int64_t value) {
  return system_options[option % 16] = value, 0;
}
int aclrtCtxGetSysParamOpt(int option, int64_t* value) {
  return aclrtGetSysParamOpt(option, value);
}
int aclrtCtxSetSysParamOpt(int option, int64_t value) { return aclrtSetSysParamOpt(option, value); }

int aclGetDeviceCapability(uint32_t, int which, int64_t* value) {
  NOT_IN_CAPTURE();
  const int64_t cube_vector_l2[] = {TheSoc().vector_cores / 2, TheSoc().vector_cores, 128 << 20};
  return which < 3 ? (*value = cube_vector_l2[which], 0) : kInvalidParameter;
}

int aclrtMallocHost(void** memory, size_t bytes) {
  return posix_memalign(memory, 512, bytes) == 0 ? 0 : kOutOfMemory;
}
int aclrtMalloc(void** memory, size_t bytes, int) {
  if (const int error = aclrtMallocHost(memory, bytes)) return error;
  const std::lock_guard lock(device.mutex);
  return device.owners[reinterpret_cast<uintptr_t>(*memory)] = current_device, 0;
}
int aclrtMallocAlign32(void** memory, size_t bytes, int policy) {
  return aclrtMalloc(memory, bytes, policy);
}
int aclrtFree(void* memory) {
  const std::lock_guard lock(device.mutex);
  RunEverything();
  device.owners.erase(reinterpret_cast<uintptr_t>(memory));
  return std::free(memory), 0;
}
int aclrtFreeHost(void* memory) { return aclrtFree(memory); }
int aclrtMemset(void* dst, size_t, int value, size_t bytes) {
  NOT_IN_CAPTURE();
  return std::memset(dst, value, bytes), 0;
}

int aclrtMemcpy(void* dst, size_t capacity, const void* src, size_t bytes, int) {
  NOT_IN_CAPTURE();
  return bytes > capacity ? kInvalidParameter : (std::memmove(dst, src, bytes), 0);
}

int aclrtMemcpyAsync(void* dst, size_t capacity, const uint8_t* src, size_t bytes, int kind,
                     void* stream) {
  if (bytes > capacity) return kInvalidParameter;
  if (kind == kHostToDevice) {  // the caller may reuse pageable memory as soon as this returns
    NOT_IN_CAPTURE();
    Enqueue(stream, [=, staged = std::vector(src, src + bytes)] {
      std::memcpy(dst, staged.data(), bytes);
    });
  } else {
    Enqueue(stream, [=] { std::memmove(dst, src, bytes); });
  }
  return 0;
}

int aclrtCreateStream(void** stream) {
  const std::lock_guard lock(device.mutex);
  return device.streams[*stream = new char].device = current_device, 0;
}
int aclrtCreateStreamWithConfig(void** stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}
int aclrtSynchronizeStream(void* stream) {
  NOT_IN_CAPTURE();
  return RunUpTo(EndOf(stream)), ReportFault();
}
int aclrtSynchronizeStreamWithTimeout(void* stream, int32_t) {
  return aclrtSynchronizeStream(stream);
}
int aclrtSynchronizeDevice() {
  NOT_IN_CAPTURE();
  return RunEverything(), ReportFault();
}
int aclrtSynchronizeDeviceWithTimeout(int32_t) { return aclrtSynchronizeDevice(); }

int aclrtCreateEventWithFlag(Marker** event, uint32_t) { return *event = new Marker, 0; }
int aclrtCreateEventExWithFlag(Marker** event, uint32_t flag) {
  return aclrtCreateEventWithFlag(event, flag);
}
int aclrtDestroyEvent(Marker* event) { return delete event, 0; }
int aclrtRecordEvent(Marker* event, void* stream) { return *event = EndOf(stream), 0; }
int aclrtSynchronizeEvent(Marker* event) {
  NOT_IN_CAPTURE();
  return RunUpTo(*event), ReportFault();
}
int aclrtQueryEventStatus(Marker* event, int* complete) {
  NOT_IN_CAPTURE();
  return RunUpTo(*event), *complete = 1, 0;
}

int aclrtStreamWaitEvent(void* stream, Marker* event) {
  Enqueue(stream, [marker = *event] { RunUpTo(marker); });
  return 0;
}

int aclmdlRICaptureBegin(void* stream, int) {
  const std::lock_guard lock(device.mutex);
  return ++device.captures, device.streams[stream].capture = new Graph, 0;
}
int aclmdlRICaptureGetInfo(void* stream, int* active, Graph** graph) {
  const std::lock_guard lock(device.mutex);
  Graph* const capture = device.streams[stream].capture;
  if (graph) *graph = capture;
  return *active = capture != nullptr, 0;
}
int aclmdlRICaptureEnd(void* stream, Graph** graph) {
  const std::lock_guard lock(device.mutex);
  return --device.captures, *graph = std::exchange(device.streams[stream].capture, nullptr), 0;
}
int aclmdlRIExecuteAsync(Graph* graph, void* stream) {
  for (const auto& work : *graph) Enqueue(stream, work);
  return 0;
}
int aclmdlRIDestroy(Graph* graph) { return delete graph, 0; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace npu_sim
