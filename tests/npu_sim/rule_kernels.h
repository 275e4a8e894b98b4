// What the kernels that test the emulator itself have in common.
#pragma once

#include "common/entry.h"
#include "kernel_operator.h"

// The twin of a Struct with one I32 field named `variant`.
struct Variant {
  static constexpr uint32_t kLayoutId = 2224310692u;
  int32_t variant;
};

// The elements that each block handles.
constexpr uint32_t kElems = 64;
