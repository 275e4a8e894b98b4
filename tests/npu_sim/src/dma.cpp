// Copies between GM and UB.

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "timing.h"

namespace npu_sim {
namespace {

int64_t WholeBlocks(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

void CheckFields(const Ub& ub, const Dma& dma, Access gm_access) {
  const bool is_950 = TheSoc().arch == 3510;
  RequireAligned(ub);
  RequireInRange("blockCount", dma.rows, 0, 4095);
  RequireInRange("blockLen", dma.row_bytes, 0, (1 << 21) - 1);
  RequireInRange("blockLen modulo the element size", dma.row_bytes % dma.elem_bytes, 0, 0);
  RequireInRange("GM gap", dma.gm_gap_bytes,
                 is_950 && gm_access == Access::kRead ? -dma.row_bytes : 0,
                 (int64_t{1} << (is_950 ? 40 : 32)) - 1);
  RequireInRange("UB gap", dma.ub_gap_blocks, 0, is_950 ? UINT16_MAX : UINT32_MAX);
  counters.dma_bytes += dma.rows * dma.row_bytes;
}

void Pad(int64_t begin, int64_t end, const void* value, int64_t elem_bytes) {
  std::memset(ub_undefined + begin, value == nullptr, end - begin);
  for (int64_t at = begin; value && at < end; at += elem_bytes) {
    std::memcpy(ub_data + at, value, elem_bytes);
  }
}

}  // namespace

void Load(const Ub& dst, uintptr_t src, const Dma& dma, const DmaPadding& padding) {
  Issue(kLoad, "DataCopy(Pad)", __builtin_return_address(0));
  CheckFields(dst, dma, Access::kRead);
  Trace(kLoad, LoadPrice(src, dma), kIssueCycles);
  const int64_t left_bytes = padding.left_elems * dma.elem_bytes;
  const int64_t right_bytes = padding.right_elems * dma.elem_bytes;
  RequireInRange("padding in bytes", std::max(left_bytes, right_bytes), 0, kBlockBytes);
  if (dma.elem_bytes == 8 && padding.value) {
    RequireInRange("64-bit padding value", *static_cast<const int64_t*>(padding.value), 0, 0);
  }
  const int64_t filled_bytes = WholeBlocks(left_bytes + dma.row_bytes + right_bytes);
  for (int64_t row = 0; row < dma.rows && dma.row_bytes > 0; ++row) {
    const uintptr_t gm = src + row * (dma.row_bytes + dma.gm_gap_bytes);
    const int64_t offset = row * (filled_bytes + dma.ub_gap_blocks * kBlockBytes);
    AccessGm(Access::kRead, gm, dma.row_bytes);
    AccessUb(Access::kWrite, dst, offset, filled_bytes);
    const int64_t at = dst.at + offset;
    std::memcpy(ub_data + at + left_bytes, reinterpret_cast<const void*>(gm), dma.row_bytes);
    std::memset(ub_undefined + at + left_bytes, 0, dma.row_bytes);
    // With no padding on either side the tail repeats the row's first element, whatever isPad says.
    const void* value = left_bytes + right_bytes == 0 ? ub_data + at : padding.value;
    Pad(at, at + left_bytes, value, dma.elem_bytes);
    Pad(at + left_bytes + dma.row_bytes, at + filled_bytes, value, dma.elem_bytes);
  }
}

void Store(uintptr_t dst, const Ub& src, const Dma& dma) {
  Issue(kStore, "DataCopy(Pad)", __builtin_return_address(0));
  CheckFields(src, dma, Access::kWrite);
  Trace(kStore, StorePrice(dst, dma), kIssueCycles);
  for (int64_t row = 0; row < dma.rows && dma.row_bytes > 0; ++row) {
    const uintptr_t gm = dst + row * (dma.row_bytes + dma.gm_gap_bytes);
    const int64_t offset = row * (WholeBlocks(dma.row_bytes) + dma.ub_gap_blocks * kBlockBytes);
    AccessUb(Access::kRead, src, offset, dma.row_bytes);
    AccessGm(Access::kWrite, gm, dma.row_bytes);
    const uint8_t* const undefined = ub_undefined + src.at + offset;
    if (AnyUndefined(src.at + offset, dma.row_bytes)) {
      Fail("uninitialised: byte %td of row %" PRId64 " reaches the output with no value",
           std::find(undefined, undefined + dma.row_bytes, 1) - undefined, row);
    }
    std::memcpy(reinterpret_cast<void*>(gm), ub_data + src.at + offset, dma.row_bytes);
  }
}

}  // namespace npu_sim
