// The vector pipe. Undefined bytes may be read and moved; they fail only where they would matter.

#include <algorithm>
#include <cstring>
#include <vector>

#include "timing.h"

namespace npu_sim {
namespace {

constexpr int kListSize = 16;

void RequireDisjoint(const char* name, int64_t a, int64_t a_bytes, int64_t b, int64_t b_bytes) {
  if (a < b + b_bytes && b < a + a_bytes) Fail("overlap: %s writes over part of its source", name);
}

// From the operand's start to a lane of a repeat.
int64_t OffsetBytes(const Operand& operand, int64_t repeat, int64_t lane) {
  const int64_t bytes = lane * operand.elem_bytes;
  return (repeat * operand.repeat_stride + bytes / kBlockBytes * operand.block_stride) *
             kBlockBytes +
         bytes % kBlockBytes;
}

// The repeats of a call overlap in time, so none may read what an earlier one wrote.
void RequireIndependentRepeats(const Elementwise& op) {
  static std::vector<int64_t> written_in(1 << 16);  // for each block, the number of a call
  static int64_t call = 0;
  ++call;
  for (int64_t repeat = 0; repeat < op.lanes.repeats; ++repeat) {
    for (const Operand* operand : {&op.a, &op.b, &op.dst}) {
      for (int64_t lane = 0; operand->elem_bytes && lane < op.lanes.count;
           lane += kBlockBytes / operand->elem_bytes) {
        const int64_t at = operand->ub.at + OffsetBytes(*operand, repeat, lane);
        int64_t& writer = written_in[at / kBlockBytes];
        if (operand == &op.dst) {
          writer = call;
        } else if (writer == call) {
          Fail("overlap: a repeat of %s reads what an earlier one wrote", op.name);
        }
      }
    }
  }
}

// Lanes that are consecutive in every operand.
void ExecuteRun(const Elementwise& op, int64_t repeat, int64_t lane, int64_t count) {
  const auto start = [&](const Operand& operand) {
    return operand.ub.at + OffsetBytes(operand, repeat, lane);
  };
  const int64_t dst = start(op.dst), dst_bytes = count * op.dst.elem_bytes;
  bool undefined = false;
  for (const Operand* source : {&op.a, &op.b}) {
    if (source->elem_bytes == 0) continue;
    const int64_t at = start(*source), bytes = count * source->elem_bytes;
    if (at != dst || bytes != dst_bytes) RequireDisjoint(op.name, dst, dst_bytes, at, bytes);
    undefined = undefined || AnyUndefined(at, bytes);
  }
  if (!op.run) return MoveUb(dst, start(op.a), dst_bytes);

  const int64_t a = start(op.a), b = start(op.b);
  op.run(ub_data + dst, ub_data + a, op.b.elem_bytes ? ub_data + b : nullptr, count, op.scalar);
  if (!undefined) {
    std::memset(ub_undefined + dst, 0, dst_bytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    uint8_t any = 0;
    for (int64_t k = 0; k < op.a.elem_bytes; ++k) any |= ub_undefined[a + i * op.a.elem_bytes + k];
    for (int64_t k = 0; k < op.b.elem_bytes; ++k) any |= ub_undefined[b + i * op.b.elem_bytes + k];
    std::memset(ub_undefined + dst + i * op.dst.elem_bytes, any, op.dst.elem_bytes);
  }
}

template <int64_t kElemBytes>
void GatherElements(const Ub& dst, const Ub& src, const Ub& offsets, int64_t base_bytes,
                    int64_t count) {
  const int64_t limit =
      TheSoc().arch == 3510 && kElemBytes < 4 ? (kElemBytes << 16) - 1 : UINT32_MAX;
  int64_t checked_block = -1;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t offset;
    std::memcpy(&offset, ub_data + offsets.at + i * sizeof(offset), sizeof(offset));
    const int64_t at = src.at + base_bytes + offset;
    if (offset > limit) RequireInRange("offset", offset, 0, limit);
    if (at % kElemBytes != 0) Fail("misaligned: Gather offset %u splits an element", offset);
    if (at / kBlockBytes != checked_block) {
      checked_block = at / kBlockBytes;
      AccessUb(Access::kRead, src, at - src.at, kElemBytes);
    }
    std::memcpy(ub_data + dst.at + i * kElemBytes, ub_data + at, kElemBytes);
    std::memcpy(ub_undefined + dst.at + i * kElemBytes, ub_undefined + at, kElemBytes);
  }
}

// One repeat of TransDataTo5HD, on the data or on its shadow.
template <int64_t kElemBytes>
void TransposeBlocks(uint8_t* ub, const int64_t* dst, const int64_t* src,
                     const BlockTranspose& op) {
  constexpr int kColumns = kElemBytes == 4 ? 8 : 16;
  const int64_t dst_half = kElemBytes == 1 && op.dst_high_half ? 16 : 0;
  const int64_t src_half = kElemBytes == 1 && op.src_high_half ? 16 : 0;
  for (int i = 0; i < kListSize; ++i) {
    for (int j = 0; j < kColumns; ++j) {
      const int64_t to =
          kElemBytes == 4 ? dst[2 * j + i / 8] + i % 8 * 4 : dst[j] + dst_half + i * kElemBytes;
      std::memcpy(ub + to, ub + src[i] + src_half + j * kElemBytes, kElemBytes);
    }
  }
}

}  // namespace

void Execute(const Elementwise& op) {
  Issue(kVector, op.name, __builtin_return_address(0));
  const int64_t widest = std::max(op.dst.elem_bytes, op.a.elem_bytes);
  // A count or repeat count of zero does nothing on Atlas A2, but the 950 does not promise that.
  RequireInRange(op.lanes.repeated ? "mask" : "count", op.lanes.count, 1,
                 op.lanes.repeated ? kRepeatBytes / widest : INT32_MAX);
  RequireInRange("repeat count", op.lanes.repeats, 1, UINT8_MAX);
  Trace(kVector, ElementwisePrice(op), kIssueCycles);
  int64_t run = op.lanes.count;
  for (const Operand* operand : {&op.dst, &op.a, &op.b}) {
    RequireAligned(operand->ub);
    if (operand->block_stride != 1) run = kBlockBytes / widest;
  }
  for (int64_t repeat = 0; repeat < op.lanes.repeats; ++repeat) {
    for (const Operand* operand : {&op.a, &op.b, &op.dst}) {
      for (int64_t lane = 0; lane < op.lanes.count && operand->elem_bytes; lane += run) {
        AccessUb(operand == &op.dst ? Access::kWrite : Access::kRead, operand->ub,
                 OffsetBytes(*operand, repeat, lane),
                 std::min(run, op.lanes.count - lane) * operand->elem_bytes);
      }
    }
    for (int64_t lane = 0; lane < op.lanes.count; lane += run) {
      ExecuteRun(op, repeat, lane, std::min(run, op.lanes.count - lane));
    }
  }
  if (op.lanes.repeats > 1) RequireIndependentRepeats(op);
}

void Gather(const Ub& dst, const Ub& src, const Ub& offsets, int64_t base_bytes, int64_t count,
            int64_t elem_bytes) {
  Issue(kVector, "Gather", __builtin_return_address(0));
  for (const Ub* operand : {&dst, &src, &offsets}) RequireAligned(*operand);
  // On Atlas A2 the whole repeats are counted in a uint8_t.
  RequireInRange("count", count, 1,
                 TheSoc().arch == 3510 ? INT32_MAX : 256 * kRepeatBytes / elem_bytes - 1);
  Trace(kVector, GatherPrice(count, elem_bytes), kIssueCycles);
  AccessUb(Access::kRead, offsets, 0, count * 4);
  // Recorded first, so that reading any of it back as the source fails.
  AccessUb(Access::kWrite, dst, 0, count * elem_bytes);
  RequireDisjoint("Gather", dst.at, count * elem_bytes, offsets.at, count * 4);
  if (AnyUndefined(offsets.at, count * 4)) Fail("uninitialised: a Gather offset holds no value");
  const auto gather = elem_bytes == 1   ? GatherElements<1>
                      : elem_bytes == 2 ? GatherElements<2>
                      : elem_bytes == 4 ? GatherElements<4>
                                        : GatherElements<8>;
  gather(dst, src, offsets, base_bytes, count);
}

void Transpose(const uint64_t* dst, const uint64_t* src, const BlockTranspose& op) {
  Issue(kVector, "TransDataTo5HD", __builtin_return_address(0));
  RequireInRange("repeat count", op.repeats, 1, UINT8_MAX);
  Ub dst_list[kListSize], src_list[kListSize];
  int64_t dst_blocks[kListSize], src_blocks[kListSize];
  for (int i = 0; i < kListSize; ++i) {
    RequireAligned(dst_list[i] = BufferHolding(dst[i]));
    RequireAligned(src_list[i] = BufferHolding(src[i]));
    dst_blocks[i] = dst_list[i].at / kBlockBytes;
    src_blocks[i] = src_list[i].at / kBlockBytes;
  }
  Trace(kVector, TransposePrice(dst_blocks, src_blocks, op.repeats), kTransposeIssueCycles);
  const auto transpose = op.elem_bytes == 1   ? TransposeBlocks<1>
                         : op.elem_bytes == 2 ? TransposeBlocks<2>
                                              : TransposeBlocks<4>;
  for (int64_t repeat = 0; repeat < op.repeats; ++repeat) {
    // As on the chip, a lone repeat has the strides added once.
    const int64_t step_bytes = (op.repeats == 1 ? 1 : repeat) * kBlockBytes;
    int64_t to[kListSize], from[kListSize];
    for (int i = 0; i < kListSize; ++i) {
      AccessUb(Access::kWrite, dst_list[i], step_bytes * op.dst_repeat_stride, kBlockBytes);
      to[i] = dst_list[i].at + step_bytes * op.dst_repeat_stride;
    }
    for (int i = 0; i < kListSize; ++i) {
      AccessUb(Access::kRead, src_list[i], step_bytes * op.src_repeat_stride, kBlockBytes);
      from[i] = src_list[i].at + step_bytes * op.src_repeat_stride;
    }
    transpose(ub_data, to, from, op);
    transpose(ub_undefined, to, from, op);
  }
}

}  // namespace npu_sim
