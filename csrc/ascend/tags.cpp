// Reads and writes torch_npu's format tag, which sits on a tensor's storage.
//
// Python can do neither in full. It cannot see the storage's shape, the only record of C0, and it
// can tag memory only with the shape that torch_npu derives from the id and the dtype.

#include <torch_npu/csrc/core/NPUStorageImpl.h>

#include <cstring>
#include <string>
#include <typeinfo>

#include "common/entry.h"

namespace {

// Null for a fake tensor or one of torch.func's wrappers. torch_npu does not export the class's
// type_info, so dynamic_cast cannot tell.
torch_npu::NPUStorageImpl* NpuStorage(const c10::TensorImpl* tensor) {
  c10::StorageImpl* const storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  const bool is_npu = storage && std::strstr(typeid(*storage).name(), "NPUStorageImpl");
  return is_npu ? static_cast<torch_npu::NPUStorageImpl*>(storage) : nullptr;
}

bool IsBaseFormat(aclFormat format) {
  return format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW || format == ACL_FORMAT_NHWC ||
         format == ACL_FORMAT_NCDHW;
}

}  // namespace

// Null if the strides describe the storage. Otherwise a JSON list, which lasts until this thread's
// next call: the id, the itemsize, the logical sizes, the storage's shape, its bytes, and whether
// the tensor is all of it, in order.
LAYOUTOPS_EXPORT const char* layoutops_read_tag(const c10::TensorImpl* tensor) {
  const torch_npu::NPUStorageImpl* const storage = NpuStorage(tensor);
  if (!storage || IsBaseFormat(storage->npu_desc_.npu_format_)) return nullptr;
  const torch_npu::NPUStorageDesc& tag = storage->npu_desc_;
  const c10::IntArrayRef sizes = tag.base_sizes_, stored = tag.storage_sizes_;
  const bool whole = tensor->sizes() == sizes && tensor->is_contiguous() &&
                     tensor->storage_offset() == 0 &&
                     tensor->dtype().itemsize() == tag.data_type_.itemsize();

  static thread_local std::string text;
  text.assign(1, '[');
  const auto add = [](int64_t number) { text.append(std::to_string(number)).push_back(','); };
  const auto add_list = [&](c10::IntArrayRef numbers) {
    text.push_back('[');
    for (const int64_t number : numbers) add(number);
    if (!numbers.empty()) text.pop_back();
    text.append("],");
  };
  add(tag.npu_format_);
  add(static_cast<int64_t>(tag.data_type_.itemsize()));
  add_list(sizes);
  add_list(stored);
  add(static_cast<int64_t>(storage->nbytes()));
  return text.append(whole ? "true]" : "false]").c_str();
}

// `tensor` is contiguous, has the storage's shape, and is alone on its storage object. It gets the
// logical sizes and the tag. Returns false if it is no NPU tensor.
LAYOUTOPS_EXPORT bool layoutops_write_tag(c10::TensorImpl* tensor, int32_t format,
                                          int32_t base_format, const int64_t* sizes, int32_t rank) {
  torch_npu::NPUStorageImpl* const storage = NpuStorage(tensor);
  if (!storage) return false;
  torch_npu::NPUStorageDesc& tag = storage->npu_desc_;
  tag.storage_sizes_ = tensor->sizes();
  tensor->set_sizes_contiguous({sizes, static_cast<size_t>(rank)});
  tag.base_sizes_ = tensor->sizes();
  tag.base_strides_ = tensor->strides();
  tag.data_type_ = tensor->dtype();
  tag.npu_format_ = static_cast<aclFormat>(format);
  tag.origin_format_ = static_cast<aclFormat>(base_format);
  return true;
}

// So that autograd notices a write through either of two tensors on one memory, as with views.
LAYOUTOPS_EXPORT void layoutops_share_version(c10::TensorImpl* alias, c10::TensorImpl* source) {
  if (!alias->is_inference() && !source->is_inference()) {
    alias->set_version_counter(source->version_counter());
  }
}

LAYOUTOPS_EXPORT void layoutops_set_resizable(c10::StorageImpl* storage, bool resizable) {
  storage->set_resizable(resizable);
}
