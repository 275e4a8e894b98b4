// State shared by the parts of the emulator. Cores run one after another, under the device's lock.
#pragma once

#include <functional>
#include <string>

#include "npu_sim/machine.h"

namespace npu_sim {

// device.cpp

struct Soc {
  const char* name;
  int arch;
  int64_t vector_cores;
  int64_t ub_bytes;
  double gigahertz;
};

// Mirrored, in this order, by npu_sim.Counters.
struct Counters {
  int64_t launches;
  int64_t queued_launches;
  int64_t builtin_ops;
  int64_t read_bytes;
  int64_t written_bytes;
  int64_t line_bytes;
  int64_t busiest_core_bytes;
  int64_t dma_instructions;
  int64_t dma_bytes;
  int64_t vector_instructions;
  int64_t scalar_accesses;
  int64_t cycles;
  int64_t gm_cycles;
  int64_t pipe_cycles[kPipes];
};

extern Counters counters;
const Soc& TheSoc();
void Enqueue(void* stream, std::function<void()> work);
// Keeps the first fault for the next synchronisation to report. Only for work on a stream.
void RecordFault(const std::string& message);
// If the runtime would refuse a launch on this stream, this sets the thread's last error.
bool RejectsLaunch(void* stream);
bool OnDeviceOf(void* stream, uintptr_t address);
bool Capturing();

// launch.cpp

enum class Access { kRead, kWrite };

// The lines of kernel source that a return address stands for, innermost first.
std::string SourceLines(const void* return_address);
// Checks and counts a GM access.
void AccessGm(Access access, uintptr_t address, int64_t bytes);

// pipes.cpp

constexpr int64_t kMaxUbBytes = 256 * 1024;

void BeginCore();
void EndCore();
// Starts an instruction, to which the accesses that follow belong.
void Issue(Pipe pipe, const char* name, const void* return_address);
// Checks bounds and hazards, then records the access.
void AccessUb(Access access, const Ub& ub, int64_t offset_bytes, int64_t bytes);
int ReserveEventId(Event event);
void ReleaseEventId(Event event, int id);
void RequireAligned(const Ub& ub);
void RequireInRange(const char* field, int64_t value, int64_t low, int64_t high);

// buffers.cpp

extern uint8_t ub_data[kMaxUbBytes];
extern uint8_t ub_undefined[kMaxUbBytes];  // 1 for each byte that holds no value
void ResetBuffers();
Ub BufferHolding(uint64_t address);
void MoveUb(int64_t dst, int64_t src, int64_t bytes);
bool AnyUndefined(int64_t at, int64_t bytes);

}  // namespace npu_sim
