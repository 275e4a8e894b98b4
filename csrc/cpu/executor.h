// Runs a plan: shares its tiles among threads, and each tile's steps go to the kernels.
// This and the kernels need neither Python nor torch.
#pragma once

#include "program.h"

namespace layoutops {

// GOMP_parallel's signature. The caller passes the one that torch uses, so we share its workers.
using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

struct Call {
  const Program* program;
  const Byte* input;
  Byte* output;
  const Byte* fill;  // kFillBytes; may be null if no step fills
  StepRunner run_step;
  ParallelRegion parallel;  // null for one thread
  int threads;
};

// The kernels of an instruction set, "baseline" or "avx2"; null if this CPU lacks it.
StepRunner find_isa(const char* name);

// False if the scratch could not be allocated. Workers allocate nothing, so they cannot fail.
[[nodiscard]] bool execute(const Call& call) noexcept;

}  // namespace layoutops
