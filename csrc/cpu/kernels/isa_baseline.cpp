// The kernels on 128-bit vectors: SSE2, NEON, or whatever the compiler makes of them elsewhere.
#define LAYOUTOPS_ISA baseline
#include "dispatch.h"
