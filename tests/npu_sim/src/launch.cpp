// Runs a grid, block after block, and accounts for every byte of GM that it touches.

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <cinttypes>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "timing.h"

namespace npu_sim {
namespace {

constexpr uintptr_t kLineBytes = 128;

struct Tensor {
  uintptr_t address;
  uintptr_t bytes;

  bool Holds(uintptr_t at, uintptr_t count) const {
    return at - address < bytes && count <= bytes - (at - address);
  }
};

// The launches that together write one output. A kernel gets bare pointers, so Python announces
// the tensors' sizes beforehand.
struct Call {
  Tensor src;
  Tensor dst;
  int64_t launches_left;
  std::thread::id caller;
  std::vector<uint8_t> written = {};
  std::vector<int64_t> core_bytes = {};
  bool started = false;
  bool failed = false;
};

const bool dropping_launches = std::getenv("NPU_SIM_DROP_LAUNCHES") != nullptr;

std::mutex announced_mutex;
std::deque<std::shared_ptr<Call>> announced;

Call* call;
Grid grid;
int64_t block;
std::jmp_buf on_failure;

// A function of its own, so that longjmp skips no destructor.
void RunBlocks(int arch, void (*body)(const void*), const std::vector<uint8_t>& arguments,
               int64_t* instructions, bool last) {
  if (setjmp(on_failure)) return;
  block = -1;
  if (arch != TheSoc().arch) Fail("wrong chip: the kernel was built for %d", arch);
  if (!OnDeviceOf(grid.stream, call->src.address) || !OnDeviceOf(grid.stream, call->dst.address))
    Fail("wrong device: a tensor is not on the device of the kernel's stream");
  if (grid.blocks < 1 || grid.blocks > UINT16_MAX)
    Fail("field out of range: %" PRId64 " blocks", grid.blocks);
  for (block = 0; block < grid.blocks; ++block) {
    BeginCore();
    BeginTrace(instructions, arguments.size());
    body(arguments.data());
    EndCore();
  }
  block = -1;
  TimeTraces();
  if (!last) return;
  const uint8_t* const written = call->written.data();
  if (const void* gap = std::memchr(written, 0, call->written.size())) {
    Fail("never written: output byte %td of %zu", static_cast<const uint8_t*>(gap) - written,
         call->written.size());
  }
  counters.busiest_core_bytes +=
      *std::max_element(call->core_bytes.begin(), call->core_bytes.end());
}

// A graph runs the same call again.
void Prepare(Call& fresh) {
  fresh.failed = false;
  fresh.written.assign(fresh.dst.bytes, 0);
  fresh.core_bytes.assign(TheSoc().vector_cores, 0);
}

}  // namespace

std::string SourceLines(const void* return_address) {
  Dl_info library;
  if (!dladdr(return_address, &library) || !std::strstr(library.dli_fname, "/kernels-")) return "";
  char text[4096];
  std::snprintf(
      text, sizeof(text), "addr2line -i -e '%s' %#tx", library.dli_fname,
      static_cast<const char*>(return_address) - static_cast<char*>(library.dli_fbase) - 1);
  std::string lines;
  FILE* const output = popen(text, "r");
  while (output && std::fgets(text, sizeof(text), output)) {
    if (!std::strstr(text, "include/npu_sim/"))
      lines.append("\n    ").append(text, std::strcspn(text, " \n"));
  }
  if (output) pclose(output);
  return lines;
}

void Fail(const char* format, ...) {
  {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    std::string message = text;
    if (block >= 0) message += "\n  raised by block " + std::to_string(block);
    void* frames[32];
    const int depth = backtrace(frames, 32);
    for (int i = 0; i < depth; ++i) message += SourceLines(frames[i]);
    RecordFault(message);
  }
  call->failed = true;
  std::longjmp(on_failure, 1);
}

void Launch(int arch, const Grid& shape, const void* src, const void* dst,
            void (*body)(const void*), const void* arguments, size_t argument_bytes,
            int64_t* instructions) {
  if (dropping_launches) return;
  std::unique_lock lock(announced_mutex);
  const auto found = std::find_if(announced.begin(), announced.end(), [&](const auto& candidate) {
    return candidate->src.address == reinterpret_cast<uintptr_t>(src) &&
           candidate->dst.address == reinterpret_cast<uintptr_t>(dst);
  });
  if (found == announced.end()) {
    return Enqueue(shape.stream, [] { RecordFault("a launch that npu_sim.py did not announce"); });
  }
  const std::shared_ptr<Call> owner = *found;
  const bool first = !std::exchange(owner->started, true), last = --owner->launches_left == 0;
  if (last) announced.erase(found);
  lock.unlock();
  if (RejectsLaunch(shape.stream)) return;

  const bool queued = owner->caller != std::this_thread::get_id();
  const auto* const bytes = static_cast<const uint8_t*>(arguments);
  Enqueue(shape.stream, [=, copied = std::vector(bytes, bytes + argument_bytes)] {
    ++counters.launches;
    counters.queued_launches += queued;
    call = owner.get();
    grid = shape;
    if (first) Prepare(*call);
    if (!call->failed) RunBlocks(arch, body, copied, instructions, last);
  });
}

int64_t BlockIndex() { return block; }
int64_t BlockCount() { return grid.blocks; }

void AccessGm(Access access, uintptr_t address, int64_t bytes) {
  const bool reading = access == Access::kRead;
  Tensor& tensor = reading ? call->src : call->dst;
  const auto offset = static_cast<int64_t>(address - tensor.address);
  if (!tensor.Holds(address, bytes)) {
    Fail("GM out of bounds: bytes %" PRId64 " to %" PRId64 " of an %s of %" PRIuPTR, offset,
         offset + bytes, reading ? "input" : "output", tensor.bytes);
  }
  if (!reading) {
    uint8_t* const written = call->written.data() + offset;
    if (const void* again = std::memchr(written, 1, bytes)) {
      Fail("written twice: output byte %td",
           static_cast<const uint8_t*>(again) - call->written.data());
    }
    std::memset(written, 1, bytes);
  }
  (reading ? counters.read_bytes : counters.written_bytes) += bytes;
  call->core_bytes[block % call->core_bytes.size()] += bytes;
  counters.line_bytes += (address % kLineBytes + bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

#pragma GCC visibility push(default)

extern "C" void npu_sim_announce(uintptr_t src, uintptr_t src_bytes, uintptr_t dst,
                                 uintptr_t dst_bytes, int64_t launches) {
  const std::lock_guard lock(announced_mutex);
  announced.push_back(std::make_shared<Call>(
      Call{{src, src_bytes}, {dst, dst_bytes}, launches, std::this_thread::get_id()}));
}

// Forgets the launches that this thread announced last, if they were not all made.
extern "C" void npu_sim_withdraw() {
  const std::lock_guard lock(announced_mutex);
  if (!announced.empty() && announced.back()->caller == std::this_thread::get_id())
    announced.pop_back();
}

#pragma GCC visibility pop

}  // namespace npu_sim
