// Host versions of the two CANN operators that the package reaches: the strided copy and the format
// cast. They are counted apart from kernels. Every other operator is a fault.

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "core.h"

namespace npu_sim {
namespace {

constexpr int kNchw = 0, kNd = 2, kNc1hwc0 = 3, kFractalNz = 29;
constexpr int kUnsupported = 161002;

using Sizes = std::vector<int64_t>;

struct AclTensor {
  Sizes sizes;
  Sizes strides;
  int64_t offset;
  int dtype;
  int format;
  uint8_t* storage;

  int64_t ElemBytes() const {
    // Indexed by aclDataType; only bfloat16, at 27, lies beyond.
    constexpr int64_t kBytes[] = {4, 2, 1, 4, 1, 0, 2, 2, 4, 8, 8, 8, 1, 0, 0, 0, 8, 16};
    return dtype == 27 ? 2 : dtype < 18 ? kBytes[dtype] : 0;
  }
};

struct Executor {
  AclTensor dst;
  AclTensor src;
};

int64_t Blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }
int64_t C0(const AclTensor& tensor) { return tensor.ElemBytes() == 1 ? 32 : 16; }

Sizes StorageSizes(const AclTensor& tensor, int format) {
  Sizes sizes = tensor.sizes;
  const int64_t c0 = C0(tensor);
  if (format == kNc1hwc0 && sizes.size() == 4)
    return {sizes[0], Blocks(sizes[1], c0), sizes[2], sizes[3], c0};
  if (format == kFractalNz && sizes.size() >= 2) {
    const int64_t rows = sizes.end()[-2], columns = sizes.back();
    sizes.resize(sizes.size() - 2);
    sizes.insert(sizes.end(), {Blocks(columns, c0), Blocks(rows, 16), 16, c0});
    return sizes;
  }
  return format == kNchw || format == kNd ? sizes : Sizes{};
}

// Where the element at a row-major position lies in storage.
int64_t Locate(const AclTensor& tensor, int64_t position) {
  const Sizes& sizes = tensor.sizes;
  const int64_t c0 = C0(tensor);
  if (tensor.format == kNc1hwc0) {
    const int64_t area = sizes[2] * sizes[3], c = position / area % sizes[1],
                  n = position / area / sizes[1];
    return ((n * Blocks(sizes[1], c0) + c / c0) * area + position % area) * c0 + c % c0;
  }
  if (tensor.format == kFractalNz) {
    const int64_t rows = sizes.end()[-2], columns = sizes.back();
    const int64_t column = position % columns, row = position / columns % rows;
    const int64_t strip = position / columns / rows * Blocks(columns, c0) + column / c0;
    return (strip * Blocks(rows, 16) * 16 + row) * c0 + column % c0;
  }
  int64_t offset = tensor.offset;
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) {
    offset += position % sizes[dim] * tensor.strides[dim];
  }
  return offset;
}

void CopyElements(const AclTensor& dst, const AclTensor& src) {
  const int64_t bytes = dst.ElemBytes();
  if (bytes == 0 || dst.dtype != src.dtype || dst.sizes != src.sizes) {
    return RecordFault("built-in operator: a copy that converts or broadcasts is not emulated");
  }
  ++counters.builtin_ops;
  const int64_t count =
      std::accumulate(dst.sizes.begin(), dst.sizes.end(), int64_t{1}, std::multiplies());
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(dst.storage + Locate(dst, i) * bytes, src.storage + Locate(src, i) * bytes, bytes);
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* aclCreateTensor(const int64_t* sizes, uint64_t dims, int dtype, const int64_t* strides,
                      int64_t offset, int format, const int64_t*, uint64_t, uint8_t* storage) {
  return new AclTensor{
      {sizes, sizes + dims}, {strides, strides + dims}, offset, dtype, format, storage};
}

int aclDestroyTensor(void* tensor) { return delete static_cast<AclTensor*>(tensor), 0; }

int aclnnInplaceCopyGetWorkspaceSize(void* dst, void* src, uint64_t* bytes, void** executor) {
  *bytes = 0;
  *executor = new Executor{*static_cast<AclTensor*>(dst), *static_cast<AclTensor*>(src)};
  return 0;
}

int aclnnInplaceCopy(void*, uint64_t, void* executor, void* stream) {
  const auto* const copy = static_cast<Executor*>(executor);
  Enqueue(stream, [dst = copy->dst, src = copy->src] { CopyElements(dst, src); });
  delete copy;
  return 0;
}

int aclnnNpuFormatCastCalculateSizeAndFormat(void* src, int format, int, int64_t** storage_sizes,
                                             uint64_t* dims, int* actual_format) {
  const Sizes sizes = StorageSizes(*static_cast<AclTensor*>(src), format);
  if (sizes.empty()) return kUnsupported;
  *storage_sizes = new int64_t[sizes.size()];
  std::copy(sizes.begin(), sizes.end(), *storage_sizes);
  *dims = sizes.size();
  *actual_format = format;
  return 0;
}

int aclnnNpuFormatCastGetWorkspaceSize(void* src, void* dst, uint64_t* bytes, void** executor) {
  return aclnnInplaceCopyGetWorkspaceSize(dst, src, bytes, executor);
}

int aclnnNpuFormatCast(void* workspace, uint64_t bytes, void* executor, void* stream) {
  return aclnnInplaceCopy(workspace, bytes, executor, stream);
}

// torch_npu falls back on this when an aclnn operator is missing. An error code from here would
// wedge its task queue, after which ops return garbage, so the fault goes on the stream instead.
int aclopCompileAndExecute(const char* name, int, void*, void*, int, void*, void*, void*, int, int,
                           const char*, void* stream) {
  Enqueue(stream, [op = std::string(name)] {
    RecordFault("built-in operator: " + op + " is not emulated");
  });
  return 0;
}

int aclopCompileAndExecuteV2(const char* name, int, void*, void*, int, void*, void*, void*, int,
                             int, const char*, void* stream) {
  return aclopCompileAndExecute(name, 0, {}, {}, 0, {}, {}, {}, 0, 0, {}, stream);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace npu_sim
