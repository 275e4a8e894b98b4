// The cycle model: a clock for each pipe of each core. docs/npu_timing.md explains it.
#pragma once

#include "core.h"

namespace npu_sim {

// An instruction holds its pipe for `cycles`, and then for as long as GM takes over `gm_bytes`.
struct Price {
  double cycles;
  double gm_bytes = 0;
};

// prices.cpp

double GmBytesPerCycle();             // of the whole chip
double PipeBytesPerCycle(Pipe pipe);  // the most that one pipe takes of that
Price ElementwisePrice(const Elementwise& op);
Price GatherPrice(int64_t count, int64_t elem_bytes);
Price TransposePrice(const int64_t* dst_blocks, const int64_t* src_blocks, int64_t repeats);
Price LoadPrice(uintptr_t gm, const Dma& dma);
Price StorePrice(uintptr_t gm, const Dma& dma);

// timing.cpp. A core's instructions are recorded as it runs, and all cores are timed together.

// The kernel adds its own instructions to `instructions`, and each of the calls below takes them.
void BeginTrace(int64_t* instructions, int64_t argument_bytes);
// The scalar pipe takes `issue_cycles` to hand the instruction to its pipe.
void Trace(Pipe pipe, const Price& price, double issue_cycles);
void TraceSet(Event event, int id);
void TraceWait(Event event, int id);
void TraceBarrierOfAll();
// Adds to the counters, and forgets the traces.
void TimeTraces();

// The scalar pipe's cycles for one instruction of a kernel's own, and for a byte of its arguments,
// which it loads and stores 8 at a time.
constexpr double kInstructionCycles = 1;
constexpr double kArgumentByteCycles = 0.25;

// A call sets its mask four times, and a transpose fills two lists of addresses.
constexpr double kIssueCycles = 4;
constexpr double kTransposeIssueCycles = 32;

}  // namespace npu_sim
