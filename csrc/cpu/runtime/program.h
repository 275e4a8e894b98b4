// What a kernel is given. A plan is an array of int64 words that starts with a Program: the build
// writes those structs from torch_layoutops/_backends/cpu/program.py, which says what each field
// means. Nothing in a plan is checked here: the planner has done that.
#pragma once

#include <type_traits>

#include "plan_structs.h"

namespace layoutops {

template <class T>
using ExactSum = std::conditional_t<(sizeof(T) < 4), std::int32_t, std::int64_t>;

// Calls body(T{}) for one of the EXACT numbers.
template <class Body>
void with_exact(Number number, Body body) {
  if (number == Number::kExactI8) body(std::int8_t{});
  if (number == Number::kExactU8) body(std::uint8_t{});
  if (number == Number::kExactI16) body(std::int16_t{});
  if (number == Number::kExactU16) body(std::uint16_t{});
  if (number == Number::kExactI32) body(std::int32_t{});
  if (number == Number::kExactU32) body(std::uint32_t{});
}

// Neighbouring pixels of a result. The i-th is the fill, or the source's at `first + i * step`.
struct PixelRun {
  const Frames& frames;
  Index row;
  Index first;
  Index step;
  Index count;
  bool fills;
};

// One row of a resized frame, and where the planes of its source begin and end.
struct ResizedRow {
  const Frames& frames;
  Index image;
  Index row;
  const Byte* starts[3];
  const Byte* ends[3];
};

// One pass of a sum of products, over a tile of this extent.
struct Multiplication {
  const Round& round;
  const Pass& pass;
  const Index* extent;
  bool continues;  // the sums go on from those in scratch
};

// Where one step of one tile works.
struct Operands {
  const Byte* src;
  Byte* dst;
  const Byte* readable_begin;  // a vector may load lanes that it drops, but only from here
  const Byte* readable_end;
  const Byte* fill;  // the fill value, repeated over kFillBytes
  Index src_ahead;   // the step's, as distances
  Index dst_ahead;
  const PixelRun* pixels = nullptr;                // then `src` is the start of its image
  const Multiplication* multiplication = nullptr;  // then `dst` is scratch
  const ResizedRow* resized = nullptr;             // the same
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
