// Ordering between the four pipes of a core.
//
// Instructions run at once, in program order, but the checks assume nothing that the chip does not
// promise. Each pipe has a vector clock: the newest instruction of every pipe that is known to have
// finished before its next one starts. Only flags and barriers advance it. Two accesses to a UB
// block, one of them a write, are a hazard unless the later pipe's clock covers the earlier one.

#include <algorithm>
#include <array>
#include <cinttypes>

#include "timing.h"

namespace npu_sim {
namespace {

constexpr const char* kPipeNames[kPipes] = {"S", "V", "MTE2", "MTE3"};
constexpr int kEventIds = 8;

// Instructions are numbered across all cores and launches, so `blocks` never needs clearing.
using Clock = std::array<uint64_t, kPipes>;

struct Block {
  uint64_t write;
  Pipe writer;
  Clock reads;
};

struct Flag {
  bool reserved;
  bool set;
  Clock clock;
};

struct Instruction {
  const char* name;
  const void* return_address;
};

Block blocks[kMaxUbBytes / kBlockBytes];
Flag flags[kPipes][kPipes][kEventIds];
Clock clocks[kPipes];
Clock newest;
uint64_t now;
Pipe current;
std::array<Instruction, 1 << 16> recent;

const char* CurrentName() { return recent[now % recent.size()].name; }

// What the scalar pipe has waited for precedes all that it issues afterwards. Its own UB accesses
// do not: those need a flag.
Clock& ClockOf(Pipe pipe) {
  for (int other = kVector; other < kPipes; ++other) {
    clocks[pipe][other] = std::max(clocks[pipe][other], clocks[kScalar][other]);
  }
  return clocks[pipe];
}

Flag& FlagOf(Event event, int id) {
  if (id < 0 || id >= kEventIds) Fail("field out of range: event id %d", id);
  return flags[event.from][event.to][id];
}

[[noreturn]] void FailHazard(const char* verb, int64_t block, Pipe pipe, uint64_t earlier,
                             const char* earlier_verb) {
  if (earlier == now) Fail("overlap: %s reads what it has itself written", CurrentName());
  static std::string origin;
  origin = "an instruction";
  if (now - earlier < recent.size()) {
    const Instruction& instruction = recent[earlier % recent.size()];
    origin = instruction.name + SourceLines(instruction.return_address);
  }
  Fail("hazard: %s on %s %s UB byte %" PRId64
       " with no queue, flag or barrier after %s %s it, in %s",
       CurrentName(), kPipeNames[current], verb, block * kBlockBytes, kPipeNames[pipe],
       earlier_verb, origin.c_str());
}

}  // namespace

void BeginCore() {
  for (Clock& clock : clocks) clock.fill(now);
  newest.fill(now);
  for (auto& from : flags) {
    for (auto& to : from) std::fill_n(to, kEventIds, Flag{});
  }
  ResetBuffers();
}

void EndCore() {
  for (int from = 0; from < kPipes; ++from) {
    for (int to = 0; to < kPipes; ++to) {
      for (const Flag& flag : flags[from][to]) {
        if (flag.set)
          Fail("flag: %s_%s is left set for the next kernel", kPipeNames[from], kPipeNames[to]);
      }
    }
  }
}

void Issue(Pipe pipe, const char* name, const void* return_address) {
  Clock& clock = ClockOf(pipe);
  if (pipe == kScalar || (pipe == kVector && TheSoc().arch == 3510)) clock[pipe] = now;
  current = pipe;
  newest[pipe] = ++now;
  recent[now % recent.size()] = {name, return_address};
  if (pipe == kScalar) Trace(kScalar, {}, 1);
  counters.scalar_accesses += pipe == kScalar;
  counters.vector_instructions += pipe == kVector;
  counters.dma_instructions += pipe == kLoad || pipe == kStore;
}

void AccessUb(Access access, const Ub& ub, int64_t offset_bytes, int64_t bytes) {
  const int64_t begin = ub.at + offset_bytes;
  if (begin < ub.begin || begin + bytes > ub.end) {
    Fail("UB overflow: %s touches bytes %" PRId64 " to %" PRId64 " of a buffer of %" PRId64,
         CurrentName(), begin - ub.begin, begin + bytes - ub.begin, ub.end - ub.begin);
  }
  const Clock clock = clocks[current];
  const bool reading = access == Access::kRead;
  for (int64_t index = begin / kBlockBytes; index * kBlockBytes < begin + bytes; ++index) {
    Block& block = blocks[index];
    if (block.write > clock[block.writer] && (reading || block.write != now)) {
      FailHazard(reading ? "reads" : "writes", index, block.writer, block.write, "wrote");
    }
    if (reading) {
      block.reads[current] = now;
      continue;
    }
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (block.reads[pipe] > clock[pipe] && block.reads[pipe] != now) {
        FailHazard("writes", index, static_cast<Pipe>(pipe), block.reads[pipe], "read");
      }
    }
    block.write = now;
    block.writer = current;
  }
}

void RequireAligned(const Ub& ub) {
  if (ub.at % kBlockBytes != 0) {
    Fail("misaligned: an operand of %s starts %" PRId64 " bytes into a block", CurrentName(),
         ub.at % kBlockBytes);
  }
}

void RequireInRange(const char* field, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) {
    Fail("field out of range: the %s of %s is %" PRId64 ", outside %" PRId64 " to %" PRId64, field,
         CurrentName(), value, low, high);
  }
}

int FreeEventId(Event event) {
  for (int id = 0; id < kEventIds; ++id) {
    if (!FlagOf(event, id).reserved) return id;
  }
  Fail("flag: every id of %s_%s is in use", kPipeNames[event.from], kPipeNames[event.to]);
}

int ReserveEventId(Event event) {
  const int id = FreeEventId(event);
  FlagOf(event, id).reserved = true;
  return id;
}

void ReleaseEventId(Event event, int id) { FlagOf(event, id).reserved = false; }

void SetFlag(Event event, int id) {
  Flag& flag = FlagOf(event, id);
  if (flag.set)
    Fail("flag: %s_%s %d is set twice", kPipeNames[event.from], kPipeNames[event.to], id);
  flag.set = true;
  TraceSet(event, id);
  flag.clock = ClockOf(event.from);
  flag.clock[event.from] = newest[event.from];
}

void WaitFlag(Event event, int id) {
  Flag& flag = FlagOf(event, id);
  if (!flag.set) {
    Fail("flag: %s_%s %d is not set, so the wait hangs", kPipeNames[event.from],
         kPipeNames[event.to], id);
  }
  flag.set = false;
  TraceWait(event, id);
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    clocks[event.to][pipe] = std::max(clocks[event.to][pipe], flag.clock[pipe]);
  }
}

void Barrier(Pipe pipe) {
  if (pipe == kPipes) {
    TraceBarrierOfAll();
    for (Clock& clock : clocks) clock.fill(now);
  } else {
    clocks[pipe][pipe] = now;
  }
}

}  // namespace npu_sim
