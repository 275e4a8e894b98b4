// Plays the recorded instructions of all cores side by side.
//
// A pipe runs its instructions one after another. Each starts once the pipe is free and the other
// pipes have got as far as its flags and barriers demand. The transfers that are under way at any
// moment share GM's rate equally, up to what one pipe can take.

#include "timing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <queue>
#include <utility>
#include <vector>

namespace npu_sim {
namespace {

using Progress = std::array<uint32_t, kPipes>;  // instructions that each pipe has finished

struct Instruction {
  Price price;
  Progress needs;
};

struct Core {
  std::vector<Instruction> pipes[kPipes];
  Progress finished = {};
  bool running[kPipes] = {};
};

// Blocks beyond the chip's cores run after the earlier ones.
std::vector<Core> cores;
Core* core;
Progress next_needs[kPipes];
Progress flags[kPipes][kPipes][8];

int64_t* uncharged;

// The scalar pipe runs the kernel's own instructions since the last call, and then so many cycles.
void RunScalar(double cycles) {
  cycles += kInstructionCycles * std::exchange(*uncharged, 0);
  if (cycles > 0) core->pipes[kScalar].push_back({{cycles}, next_needs[kScalar]});
}

void Raise(Progress& progress, const Progress& other) {
  for (int pipe = 0; pipe < kPipes; ++pipe) progress[pipe] = std::max(progress[pipe], other[pipe]);
}

// What must have finished for all that the pipe has been given so far to be done.
Progress Through(Pipe pipe) {
  Progress progress = next_needs[pipe];
  Raise(progress, next_needs[kScalar]);
  for (const Pipe own : {pipe, kScalar}) progress[own] = core->pipes[own].size();
  return progress;
}

class Player {
 public:
  double Play() {
    for (Core& each : cores) StartWhatCan(each);
    while (!timed_.empty() || !loads_.running.empty() || !stores_.running.empty()) {
      ShareGm();
      const double timed_end = timed_.empty() ? INFINITY : timed_.top().end - now_;
      Transfers& next = loads_.CyclesLeft() <= stores_.CyclesLeft() ? loads_ : stores_;
      const bool is_timed = timed_end <= next.CyclesLeft();
      const double cycles = is_timed ? timed_end : next.CyclesLeft();
      now_ += cycles;
      for (Transfers* each : {&loads_, &stores_}) each->moved += cycles * each->rate;
      auto& queue = is_timed ? timed_ : next.running;
      const Running first = queue.top();
      queue.pop();
      const double bytes = Current(*first.core, first.pipe).price.gm_bytes;
      if (is_timed && bytes > 0) {
        Transfers& joined = first.pipe == kStore ? stores_ : loads_;
        joined.running.push({joined.moved + bytes, first.core, first.pipe});
      } else {
        ++first.core->finished[first.pipe];
        first.core->running[first.pipe] = false;
        StartWhatCan(*first.core);
      }
    }
    return now_;
  }

 private:
  struct Running {
    double end;
    Core* core;
    int pipe;

    bool operator<(const Running& other) const { return end > other.end; }
  };

  struct Transfers {
    std::priority_queue<Running> running;  // each ends at a value of `moved`
    double moved = 0;  // the bytes that one would have moved, had it run from the start
    double rate = 0;

    double CyclesLeft() const {
      return running.empty() ? INFINITY : (running.top().end - moved) / rate;
    }
  };

  // A store's pipe is never the faster, and loads may take what stores leave.
  void ShareGm() {
    const double loads = loads_.running.size(), stores = stores_.running.size();
    const double fair = GmBytesPerCycle() / std::max(loads + stores, 1.0);
    stores_.rate = std::min(PipeBytesPerCycle(kStore), fair);
    const double left = GmBytesPerCycle() - stores * stores_.rate;
    loads_.rate = std::min(PipeBytesPerCycle(kLoad), left / std::max(loads, 1.0));
  }

  static const Instruction& Current(const Core& of, int pipe) {
    return of.pipes[pipe][of.finished[pipe]];
  }

  void StartWhatCan(Core& of) {
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (of.running[pipe] || of.finished[pipe] == of.pipes[pipe].size()) continue;
      const Instruction& next = Current(of, pipe);
      if (!std::equal(next.needs.begin(), next.needs.end(), of.finished.begin(), std::less_equal()))
        continue;
      of.running[pipe] = true;
      timed_.push({now_ + next.price.cycles, &of, pipe});
    }
  }

  std::priority_queue<Running> timed_;  // these end at a cycle
  Transfers loads_, stores_;
  double now_ = 0;
};

}  // namespace

void BeginTrace(int64_t* instructions, int64_t argument_bytes) {
  if (BlockIndex() == 0) cores.assign(std::min(BlockCount(), TheSoc().vector_cores), {});
  core = &cores[BlockIndex() % cores.size()];
  std::fill_n(next_needs, kPipes, Progress{});
  *(uncharged = instructions) = 0;
  TraceBarrierOfAll();
  RunScalar(kArgumentByteCycles * argument_bytes);
}

void Trace(Pipe pipe, const Price& price, double issue_cycles) {
  RunScalar(issue_cycles);
  if (pipe != kScalar) core->pipes[pipe].push_back({price, Through(pipe)});
}

void TraceSet(Event event, int id) {
  RunScalar(0);
  flags[event.from][event.to][id] = Through(event.from);
}

void TraceWait(Event event, int id) {
  RunScalar(0);
  Raise(next_needs[event.to], flags[event.from][event.to][id]);
}

void TraceBarrierOfAll() {
  RunScalar(0);
  for (int pipe = 0; pipe < kPipes; ++pipe) next_needs[kScalar][pipe] = core->pipes[pipe].size();
}

void TimeTraces() {
  double busiest[kPipes] = {}, gm_bytes = 0;
  for (const Core& each : cores) {
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      double cycles = 0;
      for (const Instruction& instruction : each.pipes[pipe]) {
        cycles +=
            instruction.price.cycles + instruction.price.gm_bytes / PipeBytesPerCycle(Pipe(pipe));
        gm_bytes += instruction.price.gm_bytes;
      }
      busiest[pipe] = std::max(busiest[pipe], cycles);
    }
  }
  for (int pipe = 0; pipe < kPipes; ++pipe)
    counters.pipe_cycles[pipe] += std::llround(busiest[pipe]);
  counters.gm_cycles += std::llround(gm_bytes / GmBytesPerCycle());
  counters.cycles += std::llround(Player().Play());
  cores.clear();
}

}  // namespace npu_sim
