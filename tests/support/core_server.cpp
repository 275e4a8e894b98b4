// Runs plans that arrive on stdin, so that the tests can drive a build of the CPU core that Python
// cannot load: one for another architecture, or with sanitizers. remote_core.py is the client.
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/executor.h"

namespace {

using layoutops::Byte;
using layoutops::Index;

// Followed by the plan, the fill and the inputs. With no plan, it asks whether `isa` exists.
struct Request {
  char isa[16];
  Index plan_bytes;
  Index input_misalignment_bytes;
  Index threads;
};

void receive(void* data, Index bytes) {
  if (std::fread(data, bytes, 1, stdin) != 1) std::exit(0);
}

void send(const void* data, Index bytes) {
  std::fwrite(data, bytes, 1, stdout);
  std::fflush(stdout);
}

thread_local int thread_number;

void run_on_threads(void (*body)(void*), void* data, unsigned count, unsigned) {
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < count; ++i) {
    threads.emplace_back([=] {
      thread_number = i;
      body(data);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void run(const Request& request, layoutops::StepRunner run_step) {
  // Each buffer is an allocation of its own that ends with its data, for AddressSanitizer to watch.
  std::vector<Index> plan(request.plan_bytes / sizeof(Index));
  receive(plan.data(), request.plan_bytes);
  const auto* program = reinterpret_cast<const layoutops::Program*>(plan.data());
  std::vector<Byte> fill(layoutops::kFillBytes);
  receive(fill.data(), fill.size());
  std::vector<Byte> storage(request.input_misalignment_bytes + program->input_bytes);
  Byte* const input = storage.data() + request.input_misalignment_bytes;
  receive(input, program->input_bytes);
  std::vector<Byte> other(program->other_bytes);
  if (program->other_bytes) receive(other.data(), other.size());
  std::vector<Byte> third(program->third_bytes);
  if (program->third_bytes) receive(third.data(), third.size());
  std::vector<Byte> output(program->output_bytes, 0xA5);
  const layoutops::Threads runtime{run_on_threads, [] { return thread_number; }};
  if (!layoutops::execute({program, input, output.data(), fill.data(), run_step, runtime,
                           static_cast<int>(request.threads), other.data(), third.data()})) {
    std::abort();
  }
  send(output.data(), output.size());
}

}  // namespace

int main() {
  for (Request request;;) {
    receive(&request, sizeof request);
    const layoutops::StepRunner run_step = layoutops::find_isa(request.isa);
    const bool found = run_step != nullptr;
    if (request.plan_bytes) {
      run(request, run_step);
    } else {
      send(&found, 1);
    }
  }
}
