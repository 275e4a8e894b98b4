#include "executor.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

namespace layoutops {
namespace {

constexpr Index kLineBytes = 64;

// The chunks that one thread starts on. Neighbouring tiles stay on one core, and so do the page
// faults of one huge page; a thread that has run out then helps the others.
struct alignas(kLineBytes) Share {
  std::atomic<Index> next;
  Index end;
};

struct Team {
  const Call& call;
  Share* shares;
  Byte* scratch;
  Index scratch_pitch;
  int size;
  std::atomic<int> arrived{0};
};

struct Origin {
  Index input;
  Index output;
};

Index chunk_count(const Stage& stage) {
  return (stage.tiles + stage.chunk_tiles - 1) / stage.chunk_tiles;
}

Origin tile_origin(const Stage& stage, Index tile) {
  Origin origin{stage.input_offset, stage.output_offset};
  for (Index level = stage.grid.size - 1; level >= 0; --level) {
    const Loop& loop = stage.grid[level];
    origin.input += tile % loop.extent * loop.src_stride;
    origin.output += tile % loop.extent * loop.dst_stride;
    tile /= loop.extent;
  }
  return origin;
}

void run_steps(const Call& call, const Span<Step>& steps, Origin at, Origin ahead, Byte* scratch) {
  const Program& program = *call.program;
  // Indexed by Buffer.
  const Byte* const begins[] = {call.input, call.output, scratch};
  const Index sizes[] = {program.input_bytes, program.output_bytes, program.scratch_bytes};
  const Index origins[] = {at.input, at.output, 0};
  for (const Step& step : steps) {
    const auto src = static_cast<int>(step.src);
    const bool to_output = step.dst == Buffer::kOutput;
    call.run_step(
        step, {begins[src] + (origins[src] + step.src_offset),
               to_output ? call.output + (at.output + step.dst_offset) : scratch + step.dst_offset,
               step.src == Buffer::kInput ? ahead.input : 0, to_output ? ahead.output : 0,
               begins[src], begins[src] + sizes[src], call.fill});
  }
}

void run_tiles(const Call& call, const Stage& stage, Index first, Index end, Byte* scratch) {
  Origin at = tile_origin(stage, first);
  for (Index tile = first; tile < end; ++tile) {
    const Origin next = tile + 1 < stage.tiles ? tile_origin(stage, tile + 1) : at;
    const Origin ahead{stage.prefetch & 1 ? next.input - at.input : 0,
                       stage.prefetch & 2 ? next.output - at.output : 0};
    run_steps(call, stage.steps, at, ahead, scratch);
    at = next;
  }
}

void work(Team& team, int self) {
  Byte* const scratch = team.scratch + self * team.scratch_pitch;
  const Stage* prepared = nullptr;
  for (int turn = 0; turn < team.size; ++turn) {
    Share& share = team.shares[(self + turn) % team.size];
    const Stage* stage = team.call.program->stages.begin();
    Index stage_start = 0;
    for (Index chunk; (chunk = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
      while (chunk >= stage_start + chunk_count(*stage)) stage_start += chunk_count(*stage++);
      if (stage != prepared) run_steps(team.call, stage->setup, {}, {}, scratch);
      prepared = stage;
      const Index first = (chunk - stage_start) * stage->chunk_tiles;
      const Index end = std::min(first + stage->chunk_tiles, stage->tiles);
      run_tiles(team.call, *stage, first, end, scratch);
    }
  }
}

// A large output is usually fresh from the system, and faulting it in 4 KiB at a time costs several
// times the kernel. This is only advice: where it fails, nothing changes.
void ask_for_huge_pages([[maybe_unused]] Byte* begin, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (bytes < Index{2 * kHugePage}) return;
  const auto address = reinterpret_cast<std::uintptr_t>(begin);
  const std::uintptr_t first = (address + kHugePage - 1) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), ((address + bytes) & -kHugePage) - first, MADV_HUGEPAGE);
#endif
}

}  // namespace

StepRunner find_isa(const char* name) {
#ifdef __x86_64__
  // Every CPU with AVX2 has F16C, which not every compiler can ask about.
  if (!std::strcmp(name, "avx2") && __builtin_cpu_supports("avx2")) return avx2::run_step;
#endif
  return std::strcmp(name, "baseline") ? nullptr : baseline::run_step;
}

bool execute(const Call& call) noexcept {
  const Program& program = *call.program;
  const Index wanted = call.parallel ? std::min<Index>(call.threads, program.max_threads) : 1;
  const int threads = static_cast<int>(std::max<Index>(wanted, 1));
  const Index pitch = (program.scratch_bytes + kLineBytes - 1) / kLineBytes * kLineBytes;

  std::size_t room = threads * (sizeof(Share) + pitch) + kLineBytes;
  const std::unique_ptr<void, void (*)(void*)> memory(std::malloc(room), std::free);
  void* aligned = memory.get();
  if (!aligned) return false;
  auto* shares = static_cast<Share*>(std::align(kLineBytes, room - kLineBytes, aligned, room));

  Index chunks = 0;
  for (const Stage& stage : program.stages) chunks += chunk_count(stage);
  for (int i = 0; i < threads; ++i) {
    new (shares + i) Share{{chunks * i / threads}, chunks * (i + 1) / threads};
  }
  ask_for_huge_pages(call.output, program.output_bytes);
  Team team{call, shares, reinterpret_cast<Byte*>(shares + threads), pitch, threads};
  if (threads == 1) {
    work(team, 0);
  } else {
    // Ask for torch's full team: a smaller one would make libgomp retire the spare workers.
    const auto member = [](void* data) {
      Team& joined = *static_cast<Team*>(data);
      const int self = joined.arrived.fetch_add(1, std::memory_order_relaxed);
      if (self < joined.size) work(joined, self);
    };
    call.parallel(member, &team, call.threads, 0);
  }
  return true;
}

}  // namespace layoutops
