// Runs a plan: shares its tiles among threads, and each tile's steps go to the kernels.
// This and the kernels need neither Python nor torch.
#pragma once

#include "program.h"

namespace layoutops {

// Entry points of torch's OpenMP runtime. Sharing its workers, and splitting the work among them as
// it does, leaves each part of a tensor in the cache of the core that will use it next.
struct Threads {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
};

struct Call {
  const Program* program;
  const Byte* input;
  Byte* output;
  const Byte* fill;  // kFillBytes; may be null if no step fills
  StepRunner run_step;
  Threads runtime;  // null for one thread
  int threads;
  const Byte* other;  // the second input, if there is one
  const Byte* third;
};

// The kernels in the isa_*.cpp of this name; null if this CPU lacks it.
StepRunner find_isa(const char* name);

// False if the scratch could not be allocated. Workers allocate nothing, so they cannot fail.
[[nodiscard]] bool execute(const Call& call) noexcept;

}  // namespace layoutops
