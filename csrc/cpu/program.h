// What a kernel is given. A plan is an array of int64 words that starts with a Program: the build
// writes those structs from torch_layoutops/_cpu/program.py, which says what each field means.
// Nothing in a plan is checked here: the planner has done that.
#pragma once

#include "plan_structs.h"

namespace layoutops {

// Where one step of one tile works.
struct Operands {
  const Byte* src;
  Byte* dst;
  const Byte* readable_begin;  // a vector may load lanes that it drops, but only from here
  const Byte* readable_end;
  const Byte* fill;  // the fill value, repeated over kFillBytes
  Index src_ahead;   // the step's, as distances
  Index dst_ahead;
};

// One for each instruction set.
using StepRunner = void (*)(const Step&, const Operands&);
namespace baseline {
void run_step(const Step& step, const Operands& at);
}
namespace avx2 {
void run_step(const Step& step, const Operands& at);
}
namespace avx512bw {
void run_step(const Step& step, const Operands& at);
}
namespace avx512 {
void run_step(const Step& step, const Operands& at);
}

}  // namespace layoutops
