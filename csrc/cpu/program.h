// The form in which Python hands a plan to the kernels: an array of int64 words that starts with a
// Program. torch_layoutops/_tiling/cpu/program.py writes it, and says what each step means.
// Offsets and strides are in bytes. Nothing here is checked: the planner has done that.
#pragma once

#include <cstdint>

namespace layoutops {

// Raised with every change to these structs or to what a step does, here and in program.py, so that
// a stale build is refused instead of misreading its plans.
constexpr int kPlanFormat = 6;

using Index = std::int64_t;
using Byte = unsigned char;

// Items stored elsewhere in the same plan, found relative to the Span itself.
template <class T>
struct Span {
  Index distance_words;
  Index size;

  const T* begin() const { return reinterpret_cast<const T*>(&distance_words + distance_words); }
  const T* end() const { return begin() + size; }
  const T& operator[](Index i) const { return begin()[i]; }
};

struct Loop {
  Index extent;
  Index src_stride;
  Index dst_stride;  // in a sum's terms, the mask's stride
};

constexpr int kLineBytes = 64;

// One store of kLineBytes, made of the next `moves` of its step's moves: at least one.
struct Line {
  std::int32_t dst_offset;
  std::int32_t moves;
  Index fetch_offset;  // its share of the source, to prefetch; negative for none
};

// One load of kLineBytes.
struct Move {
  std::int32_t src_offset;
  std::uint32_t lanes;  // see gather.h
};

enum class Kind : Index {
  kZero,
  kFill,
  kCopy,
  kTranspose,
  kZip,
  kUnzip,
  kSum,
  kAddZero,
  kWrap,
  kUnwrap,
  kSplice,
  kSpliceSum,
  kPermute,
  kPermuteSum
};
enum class Number : Index { kF16, kBF16, kF32, kF64, kU8, kU16, kU32, kU64, kBool };
enum class Buffer : Index { kInput, kOutput, kScratch };

constexpr Index kNextTile = -1;  // the same place in the next tile that this thread runs

struct Step {
  Kind kind;
  Buffer src;
  Index src_offset;
  Buffer dst;
  Index dst_offset;
  Index item_bytes;
  Index run_bytes;
  Index src_ahead;  // how far to prefetch: a distance, kNextTile, or 0 for not at all
  Index dst_ahead;
  Span<Loop> loops;  // at least two, outermost first

  Span<Index> src_rows;  // kTranspose; optional for kCopy
  Span<Index> dst_rows;
  Index src_count;
  Index dst_count;
  Index src_pitch;
  Index dst_pitch;
  Index dst_near;
  Index along_src;
  Index wide;

  Index ways;  // kZip, kUnzip
  Index way_stride;
  Index group_stride;
  Index pair_stride;

  Number number;  // kSum
  Span<Loop> terms;
  Span<Byte> mask;
  Index mask_offset;
  Index from_zero;
  Index nested;
  Index divisor;

  Span<Line> lines;  // kSplice and the kinds after it
  Span<Move> moves;
};

// A few lines in a row, to prefetch.
struct Fetch {
  Index offset;         // from a tile's origin
  std::int32_t buffer;  // the input or the output
  std::int32_t lines;
};

// Tiles that all run the same steps.
struct Stage {
  Index input_offset;
  Index output_offset;
  Index tiles;
  Span<Loop> grid;
  Span<Step> setup;  // prepares a thread's scratch for any number of these tiles
  Span<Step> steps;
  Span<Fetch> fetches;
  Index pace_bytes;  // of work, for each line fetched
};

struct Program {
  Index input_bytes;  // from the first element to the end of the last
  Index output_bytes;
  Index scratch_bytes;  // for each thread
  Index max_threads;
  Span<Stage> stages;
};

constexpr int kFillBytes = 32;

class Fetcher;

// Where one step of one tile works.
struct Operands {
  const Byte* src;
  Byte* dst;
  const Byte* readable_begin;  // a vector may load lanes that it drops, but only from here
  const Byte* readable_end;
  const Byte* fill;  // the fill value, repeated over kFillBytes
  Index src_ahead;   // the step's, as distances
  Index dst_ahead;
  Fetcher* fetcher;  // may be null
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
