// What each instruction costs, in cycles of a core. docs/npu_timing.md gives the source of every
// number. None comes from our own kernels, and the planners' table is kept apart from this one.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "timing.h"

namespace npu_sim {
namespace {

bool Is950() { return TheSoc().arch == 3510; }

int64_t DivUp(int64_t n, int64_t d) { return (n + d - 1) / d; }

// A call takes `fixed` cycles, and `each` for every 256 bytes of its widest operand.
struct Line {
  const char* name;
  double fixed;
  double each;
};

constexpr Line kLinesOfA2[] = {
    {"Add", 23, 1.32}, {"Sub", 23, 1.32},    {"Mul", 23, 1.32}, {"Min", 23, 1.32},
    {"Max", 23, 1.32}, {"Axpy", 23, 1.32},   {"Div", 29, 2.91}, {"Cast", 20, 1},
    {"Copy", 13, 1},   {"Duplicate", 17, 1}, {nullptr, 23, 1},
};
constexpr Line kLinesOf950[] = {
    {"Div", 34, 4}, {"Cast", 25, 2}, {"Duplicate", 28, 1}, {nullptr, 24, 1}};

const Line& LineOf(const char* name) {
  const Line* line = Is950() ? kLinesOf950 : kLinesOfA2;
  while (line->name && std::strcmp(line->name, name) != 0) ++line;
  return *line;
}

// A bank group takes one block a cycle. The 950 has half as many groups, and each can give two
// blocks, from different banks.
class BankGroups {
 public:
  explicit BankGroups(bool writes) : count_(writes && Is950() ? 8 : 16) {}
  void Add(int64_t block) { longest_ = std::max(longest_, ++queues_[block % count_]); }
  int Cycles() const { return longest_; }

 private:
  int count_;
  int queues_[16] = {};
  int longest_ = 0;
};

int BankCycles(const Elementwise& op, int64_t repeat, int64_t lanes) {
  BankGroups reads(false), writes(true);
  for (const Operand* operand : {&op.dst, &op.a, &op.b}) {
    const int64_t first = operand->ub.at / kBlockBytes + repeat * operand->repeat_stride;
    const int64_t blocks = DivUp(lanes * operand->elem_bytes, kBlockBytes);
    for (int64_t i = 0; i < std::min(blocks, operand->block_stride == 0 ? 1 : blocks); ++i) {
      (operand == &op.dst ? writes : reads).Add(first + i * operand->block_stride);
    }
  }
  return std::max(reads.Cycles(), writes.Cycles());
}

// The bytes of GM traffic that a run stands for: it moves in whole units.
int64_t InUnits(uintptr_t address, int64_t bytes) {
  const int64_t unit = Is950() ? 32 : bytes > 256 ? 512 : bytes > 128 ? 256 : 128;
  return DivUp(address % unit + bytes, unit) * unit;
}

double TrafficBytes(uintptr_t gm, const Dma& dma) {
  const int64_t row_overhead_bytes = Is950() ? 15 : 11;
  int64_t bytes = dma.rows * row_overhead_bytes;
  if (dma.gm_gap_bytes == 0) return bytes + InUnits(gm, dma.rows * dma.row_bytes);
  for (int64_t row = 0; row < dma.rows; ++row) {
    bytes += InUnits(gm + row * (dma.row_bytes + dma.gm_gap_bytes), dma.row_bytes);
  }
  return bytes;
}

}  // namespace

double GmBytesPerCycle() { return (Is950() ? 1630 : 1490) / TheSoc().gigahertz; }
double PipeBytesPerCycle(Pipe pipe) { return Is950() ? 18.45 : pipe == kStore ? 13.75 : 25.8; }

Price ElementwisePrice(const Elementwise& op) {
  const Line& line = LineOf(op.name);
  const int64_t lanes = kRepeatBytes / std::max(op.dst.elem_bytes, op.a.elem_bytes);
  if (!op.lanes.repeated) {
    const double each =
        std::max<double>(line.each, BankCycles(op, 0, std::min(lanes, op.lanes.count)));
    return {line.fixed + each * DivUp(op.lanes.count, lanes)};
  }
  // The 950 runs these on its strided loads, which take two cycles a register and do not pair up.
  const double least = std::max(line.each, Is950() ? (op.b.elem_bytes ? 4.0 : 2.0) : 0);
  double cycles = line.fixed;
  for (int64_t repeat = 0; repeat < op.lanes.repeats; ++repeat) {
    cycles += std::max<double>(least, BankCycles(op, repeat, op.lanes.count));
  }
  return {cycles};
}

Price GatherPrice(int64_t count, int64_t elem_bytes) {
  if (!Is950()) return {17 + 0.1875 * count};
  // A register of results also loads and shifts each register of offsets, packs two, and is stored.
  return {24 + (elem_bytes > 2 ? 5.0 * DivUp(count, 64) : 10.0 * DivUp(count, 128))};
}

Price TransposePrice(const int64_t* dst_blocks, const int64_t* src_blocks, int64_t repeats) {
  BankGroups reads(false), writes(true);
  for (int i = 0; i < 16; ++i) reads.Add(src_blocks[i]), writes.Add(dst_blocks[i]);
  return {LineOf("").fixed + repeats * std::max({2, reads.Cycles(), writes.Cycles()})};
}

Price LoadPrice(uintptr_t gm, const Dma& dma) {
  const double fixed = Is950() ? 31.2 : 15.6, traffic = TrafficBytes(gm, dma);
  const bool slivers = !Is950() && dma.row_bytes < kBlockBytes && dma.rows > 1;
  return {fixed + (slivers ? dma.rows * 512 / PipeBytesPerCycle(kLoad) : 0), traffic};
}

Price StorePrice(uintptr_t gm, const Dma& dma) {
  const double rows = dma.rows, length = dma.row_bytes, traffic = TrafficBytes(gm, dma);
  if (Is950()) {
    const bool short_rows = dma.gm_gap_bytes > 0 && length < 128;
    return {31.2, short_rows ? std::max(traffic, rows * 128) : traffic};
  }
  const double cores = BlockCount();
  if (length < kBlockBytes) {
    return {12 + rows * (96.2 + 8.89 * cores - (2.2 + 0.101 * cores) * length), traffic};
  }
  if (dma.row_bytes % kBlockBytes == 0) {
    return {12 + 0.02 * rows * (dma.gm_gap_bytes / dma.elem_bytes % 256), traffic};
  }
  // These formulas include the transfer itself, which is taken out because it is timed apart.
  if (length > 512) return {256 - 512 / (9.96 + 3.79 / cores), traffic};
  return {1.3 + rows * length * (0.5 - 1 / PipeBytesPerCycle(kStore)), traffic};
}

}  // namespace npu_sim
