#include "executor.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "plain/plain.h"

namespace layoutops {
namespace {

constexpr Index kScratchGapBytes = 8 << 10;

// A share is an equal slice of every stage. Thread i takes share i, so that a call like the last
// finds its lines in the same core's cache; taking over part of a slow thread's share measured
// worse. Only a share that nobody has begun passes on, as it must if the runtime grants fewer
// threads.
struct alignas(kLineBytes) Share {
  std::atomic<bool> taken{false};
};

struct Team {
  const Call& call;
  Share* shares;
  Byte* scratch;
  Index scratch_pitch;
  int size;
};

struct Origin {
  Index input;
  Index output;
};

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

void run_steps(const Call& call, const Span<Step>& steps, Origin at, Origin next, Byte* scratch) {
  const Program& program = *call.program;
  // Indexed by Buffer.
  const Byte* const begins[] = {call.input, call.output, scratch};
  const Index sizes[] = {program.input_bytes, program.output_bytes, program.scratch_bytes};
  const Index origins[] = {at.input, at.output, 0};
  for (const Step& step : steps) {
    const auto src = static_cast<int>(step.src);
    Byte* const dst = step.dst == Buffer::kOutput ? call.output + at.output : scratch;
    const Index src_ahead = step.src_ahead == kNextTile ? next.input - at.input : step.src_ahead;
    const Index dst_ahead = step.dst_ahead == kNextTile ? next.output - at.output : step.dst_ahead;
    call.run_step(step, {begins[src] + (origins[src] + step.src_offset), dst + step.dst_offset,
                         begins[src], begins[src] + sizes[src], call.fill, src_ahead, dst_ahead});
  }
}

void run_tiles(const Call& call, const Stage& stage, Index begin, Index end, Byte* scratch) {
  const Loop inner = stage.grid[stage.grid.size - 1];
  Origin at = tile_origin(stage, begin);
  run_steps(call, stage.setup, {}, {}, scratch);
  // Divisions would cost a small tile a few percent, so most tiles step along the inner loop.
  for (Index tile = begin + 1, index = begin % inner.extent; tile < end; ++tile) {
    if (++index == inner.extent) index = 0;
    const Origin next = index ? Origin{at.input + inner.src_stride, at.output + inner.dst_stride}
                              : tile_origin(stage, tile);
    run_steps(call, stage.steps, at, next, scratch);
    at = next;
  }
  run_steps(call, stage.steps, at, at, scratch);
}

void run_share(const Team& team, int share, Byte* scratch) {
  const Program& program = *team.call.program;
  if (program.form == Form::kPad || program.form == Form::kPadBackward)
    return run_plain_pad(team.call, share, team.size, scratch);
  if (program.form == Form::kPixels) return run_plain_pixels(team.call, share, team.size, scratch);
  if (program.form == Form::kProducts)
    return run_plain_products(team.call, share, team.size, scratch);
  if (program.form != Form::kStages) return run_plain_windows(team.call, share, team.size, scratch);
  for (Index i = 0, rotation = 0; i < program.parts.size; ++i) {
    const Stage& stage = program.parts.as<Stage>()[i];
    // Stages with fewer tiles than threads take turns, or one thread would get them all.
    const Index slot = stage.tiles < team.size ? (share + ++rotation) % team.size : share;
    const Index begin = stage.tiles * slot / team.size, end = stage.tiles * (slot + 1) / team.size;
    if (begin < end) run_tiles(team.call, stage, begin, end, scratch);
  }
}

void work(void* data) {
  const Team& team = *static_cast<Team*>(data);
  const int self = team.call.runtime.thread_number();
  for (int turn = 0; self < team.size && turn < team.size; ++turn) {
    const int share = (self + turn) % team.size;
    if (!team.shares[share].taken.exchange(true, std::memory_order_relaxed)) {
      run_share(team, share, team.scratch + self * team.scratch_pitch);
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
  if (!std::strcmp(name, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return avx2::run_step;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    if (!std::strcmp(name, "avx512bw")) return avx512bw::run_step;
    if (!std::strcmp(name, "avx512") && __builtin_cpu_supports("avx512vbmi"))
      return avx512::run_step;
  }
#endif
  return std::strcmp(name, "baseline") ? nullptr : baseline::run_step;
}

bool execute(const Call& call) noexcept {
  const Program& program = *call.program;
  const Index wanted =
      call.runtime.parallel ? std::min<Index>(call.threads, program.max_threads) : 1;
  const int threads = static_cast<int>(std::max<Index>(wanted, 1));
  // A core's prefetcher runs on past the end of its scratch; the gap keeps it off the next core's.
  const Index gap = threads > 1 && program.scratch_bytes ? kScratchGapBytes : 0;
  const Index pitch = (program.scratch_bytes + kLineBytes - 1) / kLineBytes * kLineBytes + gap;

  std::size_t room = threads * (sizeof(Share) + pitch) + kLineBytes;
  const std::unique_ptr<void, void (*)(void*)> memory(std::malloc(room), std::free);
  void* aligned = memory.get();
  if (!aligned) return false;
  auto* shares = static_cast<Share*>(std::align(kLineBytes, room - kLineBytes, aligned, room));

  for (int i = 0; i < threads; ++i) new (shares + i) Share;
  ask_for_huge_pages(call.output, program.output_bytes);
  Team team{call, shares, reinterpret_cast<Byte*>(shares + threads), pitch, threads};
  if (threads == 1) {
    run_share(team, 0, team.scratch);
  } else {
    // Ask for torch's full team: a smaller one would make libgomp retire the spare workers.
    call.runtime.parallel(work, &team, call.threads, 0);
  }
  return true;
}

}  // namespace layoutops
