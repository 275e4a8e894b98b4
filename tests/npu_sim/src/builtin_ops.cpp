// Host versions of the CANN operators that the package reaches: the strided copy, the fill and the
// format cast. They are counted apart from kernels. Every other operator is a fault.

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "core.h"

namespace npu_sim {
namespace {

constexpr int kNchw = 0, kNd = 2, kNc1hwc0 = 3, kFractalZ = 4, kNz = 29, kNcdhw = 30;
constexpr int kNdc1hwc0 = 32, kFractalZ3d = 33, kNzOf16 = 50, kNzOf8 = 54;
constexpr int kFloat = 0, kHalf = 1, kInt64 = 9, kDouble = 11, kBool = 12, kBfloat = 27;
constexpr int kUnsupported = 161002;

using Sizes = std::vector<int64_t>;

// Indexed by aclDataType; only bfloat16 lies beyond.
int64_t ElemBytes(int dtype) {
  constexpr int64_t kBytes[] = {4, 2, 1, 4, 1, 0, 2, 2, 4, 8, 8, 8, 1, 0, 0, 0, 8, 16};
  return dtype == kBfloat ? 2 : dtype < 18 ? kBytes[dtype] : 0;
}

struct AclTensor {
  Sizes sizes;
  Sizes strides;  // none if it is contiguous
  int64_t offset;
  int dtype;
  int format;
  Sizes stored;
  uint8_t* storage;

  int64_t Count() const {
    return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  }
};

using Work = std::function<void()>;

int64_t Blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }
bool IsNz(int format) { return format == kNz || (format >= kNzOf16 && format <= kNzOf8); }

// None for a pair of shape and format that is not emulated.
Sizes StorageSizes(Sizes s, int format, int64_t c0) {
  if (format == kNc1hwc0 && s.size() == 4) return {s[0], Blocks(s[1], c0), s[2], s[3], c0};
  if (format == kNdc1hwc0 && s.size() == 5) return {s[0], s[2], Blocks(s[1], c0), s[3], s[4], c0};
  if ((format == kFractalZ && s.size() == 4) || (format == kFractalZ3d && s.size() == 5)) {
    const int64_t taps = std::accumulate(s.begin() + 2, s.end(), int64_t{1}, std::multiplies());
    return {Blocks(s[1], c0) * taps, Blocks(s[0], 16), 16, c0};
  }
  if (format == kNz && s.size() >= 2) {
    const int64_t rows = s.end()[-2], columns = s.back();
    s.resize(s.size() - 2);
    s.insert(s.end(), {Blocks(columns, c0), Blocks(rows, 16), 16, c0});
    return s;
  }
  return format == kNchw || format == kNd || format == kNcdhw ? s : Sizes{};
}

int64_t LocateInChannelBlocks(const AclTensor& tensor, int64_t position) {
  Sizes s = tensor.sizes;
  if (s.size() < 4) s.insert(s.begin(), 1), s.resize(4, 1);  // (C, H) stands for (1, C, H, 1)
  const int64_t c0 = tensor.stored.back(), c1 = Blocks(s[1], c0);
  const int64_t depth = s.size() == 5 ? s[2] : 1, area = s.end()[-2] * s.back();
  const int64_t pixel = position % area, d = position / area % depth;
  const int64_t c = position / area / depth % s[1], n = position / area / depth / s[1];
  const int64_t plane = (d * c1 + c / c0) * area + pixel;
  const bool weight = tensor.format == kFractalZ || tensor.format == kFractalZ3d;
  return (weight ? plane * Blocks(s[0], 16) * 16 + n : n * depth * c1 * area + plane) * c0 + c % c0;
}

// Where the element at a row-major position lies in storage.
int64_t Locate(const AclTensor& tensor, int64_t position) {
  const Sizes& sizes = tensor.sizes;
  for (const int format : {kNc1hwc0, kFractalZ, kNdc1hwc0, kFractalZ3d}) {
    if (tensor.format == format) return LocateInChannelBlocks(tensor, position);
  }
  if (IsNz(tensor.format)) {
    const int64_t rows = sizes.end()[-2], columns = sizes.back(), c0 = tensor.stored.back();
    const int64_t column = position % columns, row = position / columns % rows;
    const int64_t strip = position / columns / rows * Blocks(columns, c0) + column / c0;
    return (strip * Blocks(rows, 16) * 16 + row) * c0 + column % c0;
  }
  if (tensor.strides.empty()) return tensor.offset + position;
  int64_t offset = tensor.offset;
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) {
    offset += position % sizes[dim] * tensor.strides[dim];
  }
  return offset;
}

void CopyElements(const AclTensor& dst, const AclTensor& src) {
  const int64_t bytes = ElemBytes(dst.dtype);
  if (bytes == 0 || dst.dtype != src.dtype || dst.sizes != src.sizes) {
    return RecordFault("built-in operator: a copy that converts or broadcasts is not emulated");
  }
  ++counters.builtin_ops;
  for (int64_t i = 0, count = dst.Count(); i < count; ++i) {
    std::memcpy(dst.storage + Locate(dst, i) * bytes, src.storage + Locate(src, i) * bytes, bytes);
  }
}

void Fill(const AclTensor& dst, double value) {
  ++counters.builtin_ops;
  const auto single = static_cast<float>(value);
  const uint16_t narrow = dst.dtype == kHalf ? FloatToHalf(single) : FloatToBfloat(single);
  const bool is_narrow = dst.dtype == kHalf || dst.dtype == kBfloat;
  const bool is_real = is_narrow || dst.dtype == kFloat || dst.dtype == kDouble;
  const int64_t whole = is_real ? 0 : static_cast<int64_t>(value), bytes = ElemBytes(dst.dtype);
  const void* cell = &whole;
  if (is_real) cell = dst.dtype == kFloat ? static_cast<const void*>(&single) : &value;
  if (is_narrow) cell = &narrow;
  for (int64_t i = 0, count = dst.Count(); i < count; ++i) {
    std::memcpy(dst.storage + Locate(dst, i) * bytes, cell, bytes);
  }
}

int Plan(Work work, uint64_t* workspace_bytes, Work** executor) {
  return *workspace_bytes = 0, *executor = new Work(std::move(work)), 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// aclnn

AclTensor* aclCreateTensor(const int64_t* sizes, uint64_t dims, int dtype, const int64_t* strides,
                           int64_t offset, int format, const int64_t* stored, uint64_t stored_dims,
                           uint8_t* storage) {
  return new AclTensor{{sizes, sizes + dims},
                       {strides, strides + dims},
                       offset,
                       dtype,
                       format,
                       {stored, stored + stored_dims},
                       storage};
}
int aclDestroyTensor(AclTensor* tensor) { return delete tensor, 0; }

double* aclCreateScalar(const void* value, int dtype) {
  if (dtype == kBool) return new double(*static_cast<const bool*>(value));
  if (dtype == kInt64) return new double(static_cast<double>(*static_cast<const int64_t*>(value)));
  return new double(*static_cast<const double*>(value));
}
int aclDestroyScalar(double* scalar) { return delete scalar, 0; }

int aclnnInplaceCopyGetWorkspaceSize(AclTensor* dst, AclTensor* src, uint64_t* bytes, Work** out) {
  return Plan([to = *dst, from = *src] { CopyElements(to, from); }, bytes, out);
}
int aclnnNpuFormatCastGetWorkspaceSize(AclTensor* src, AclTensor* dst, uint64_t* bytes,
                                       Work** out) {
  return aclnnInplaceCopyGetWorkspaceSize(dst, src, bytes, out);
}
int aclnnInplaceFillScalarGetWorkspaceSize(AclTensor* dst, double* value, uint64_t* bytes,
                                           Work** out) {
  return Plan([to = *dst, with = *value] { Fill(to, with); }, bytes, out);
}
// torch_npu wants this to exist before it fills with a number that a CPU tensor holds.
int aclnnInplaceFillTensorGetWorkspaceSize() { return kUnsupported; }
int aclnnInplaceZeroGetWorkspaceSize(AclTensor* dst, uint64_t* bytes, Work** out) {
  return Plan([to = *dst] { Fill(to, 0); }, bytes, out);
}

int aclnnInplaceCopy(void*, uint64_t, Work* executor, void* stream) {
  Enqueue(stream, std::move(*executor));
  return delete executor, 0;
}
#define RUNS_ITS_EXECUTOR(name) \
  int name(void*, uint64_t, Work*, void*) __attribute__((alias("aclnnInplaceCopy")))
RUNS_ITS_EXECUTOR(aclnnNpuFormatCast);
RUNS_ITS_EXECUTOR(aclnnInplaceFillScalar);
RUNS_ITS_EXECUTOR(aclnnInplaceFillTensor);
RUNS_ITS_EXECUTOR(aclnnInplaceZero);

// C0 is 32 bytes of `partner_dtype`. The 950 names a C0 that is not the tensor's own in the id.
int aclnnNpuFormatCastCalculateSizeAndFormat(AclTensor* src, int format, int partner_dtype,
                                             int64_t** storage_sizes, uint64_t* dims,
                                             int* actual_format) {
  const int dtype = partner_dtype < 0 ? src->dtype : partner_dtype;
  const Sizes sizes = StorageSizes(src->sizes, format, 32 / ElemBytes(dtype));
  if (sizes.empty()) return kUnsupported;
  *storage_sizes = new int64_t[sizes.size()];
  std::copy(sizes.begin(), sizes.end(), *storage_sizes);
  *dims = sizes.size();
  const bool named = format == kNz && TheSoc().arch == 3510 && dtype != src->dtype;
  return *actual_format = named ? kNzOf16 : format, 0;
}

// aclop: torch_npu's way to cast before CANN 9.1, and its fallback for a missing aclnn operator.

AclTensor* aclCreateTensorDesc(int dtype, int dims, const int64_t* sizes, int format) {
  return new AclTensor{{sizes, sizes + dims}, {}, 0, dtype, format, {}, nullptr};
}
int aclSetTensorFormat(AclTensor* tensor, int format) { return tensor->format = format, 0; }
int aclSetTensorShape(AclTensor* tensor, int dims, const int64_t* sizes) {
  return tensor->stored.assign(sizes, sizes + dims), 0;
}
void aclDestroyTensorDesc(AclTensor* tensor) { delete tensor; }
void* aclCreateDataBuffer(void* data, size_t) { return data; }

// An error code from here would wedge the task queue, so a fault goes on the stream instead.
int aclopCompileAndExecute(const char* name, int, AclTensor** inputs, uint8_t** input_data, int,
                           AclTensor** outputs, uint8_t** output_data, void*, int, int, const char*,
                           void* stream) {
  const std::string op = name, why = Capturing() ? " cannot be captured" : " is not emulated";
  if (op != "Identity" || Capturing()) {
    return Enqueue(stream, [=] { RecordFault("built-in operator: " + op + why); }), 0;
  }
  AclTensor src = *inputs[0], dst = *outputs[0];
  src.storage = input_data[0];
  dst.storage = output_data[0];
  return Enqueue(stream, [=] { CopyElements(dst, src); }), 0;
}
int aclopCompileAndExecuteV2(const char*, int, AclTensor**, uint8_t**, int, AclTensor**, uint8_t**,
                             void*, int, int, const char*, void*)
    __attribute__((alias("aclopCompileAndExecute")));

}  // extern "C"
#pragma GCC visibility pop

}  // namespace npu_sim
