#include "tensors.h"

#include <algorithm>
#include <vector>

#include "errors.h"
#include "huge_pages.h"

namespace rowpool::binding {
namespace {

using torch::stable::detail::from;

std::vector<int64_t> contiguous_strides(Shape shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t elements = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = elements;
    elements *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Tensor allocate_elements(const char* name, Shape shape, Shape strides, int32_t dtype,
                         Device device) {
  AtenTensorHandle tensor = nullptr;
  // The stable ABI logs PyTorch's own exception and hands back only a failure.
  if (aoti_torch_empty_strided(static_cast<int64_t>(shape.size()), shape.data(), strides.data(),
                               dtype, static_cast<int32_t>(from(device.type())), device.index(),
                               &tensor) != AOTI_TORCH_SUCCESS) {
    int64_t elements = 1;
    for (const int64_t length : shape) elements *= length;
    throw OutOfMemory(concat("out of memory on ", NameOf{device}, ": ", name, " needs ",
                             elements * aoti_torch_dtype_element_size(dtype), " bytes"));
  }
  Tensor result(tensor);
  if (device.is_cpu()) prefer_huge_pages(result);
  return result;
}

int32_t dtype_code(const Tensor& tensor) {
  int32_t dtype = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
  return dtype;
}

}  // namespace

std::string_view Text::view() const {
  const char* data = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle_.get(), &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle_.get(), &length));
  return {data, length};
}

std::ostream& operator<<(std::ostream& out, const ShapeOf& shape) {
  out << '[';
  for (int64_t axis = 0; axis < shape.tensor.dim(); ++axis) {
    out << (axis == 0 ? "" : ", ") << shape.tensor.size(axis);
  }
  return out << ']';
}

rowpool_dtype float_dtype(ScalarType type, const char* name) {
  if (type == ScalarType::Half) return ROWPOOL_FLOAT16;
  if (type == ScalarType::BFloat16) return ROWPOOL_BFLOAT16;
  require(type == ScalarType::Float, name, " is ", type,
          "; it must be float32, float16 or bfloat16");
  return ROWPOOL_FLOAT32;
}

rowpool_dtype table_dtype(ScalarType type, const char* name) {
  if (type == ScalarType::Double) return ROWPOOL_FLOAT64;
  expect(type == ScalarType::Float || type == ScalarType::Half || type == ScalarType::BFloat16,
         name, " is ", type, "; it must be float64, float32, float16 or bfloat16");
  return float_dtype(type, name);
}

rowpool_dtype index_dtype(ScalarType type, const char* name) {
  if (type == ScalarType::Int) return ROWPOOL_INT32;
  require(type == ScalarType::Long, name, " is ", type, "; it must be int32 or int64");
  return ROWPOOL_INT64;
}

int32_t as_int32(int64_t value, const char* name) {
  require(value >= INT32_MIN && value <= INT32_MAX, name, " is ", value, "; there is none such");
  return static_cast<int32_t>(value);
}

void check_device(const Tensor& tensor, const char* name, Device device) {
  const Device found = tensor.device();
  require(found == device, name, " is on ", NameOf{found}, ", but the tables are on ",
          NameOf{device});
}

void check_buffer(const Tensor& tensor, const char* name, Device device, ScalarType type) {
  check_device(tensor, name, device);
  require(tensor.scalar_type() == type, name, " is ", tensor.scalar_type(), "; it must be ", type);
  require(tensor.is_contiguous(), name, " is not contiguous");
}

Tensor check_vector(const Tensor& tensor, const char* name, Device device) {
  check_device(tensor, name, device);
  require(tensor.dim() == 1, name, " has shape ", ShapeOf{tensor}, "; it must be 1-D");
  return contiguous(tensor);
}

Tensor check_id_count(const Tensor& ids, const char* name) {
  require(ids.numel() <= ROWPOOL_MAX_COUNT, name, " has ", ids.numel(), " elements; the limit is ",
          ROWPOOL_MAX_COUNT);
  return ids;
}

size_t bytes_of(const Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

bool have_one_type(const Tensor& one, const Tensor& other) {
  return dtype_code(one) == dtype_code(other);
}

int64_t product(Shape shape, size_t begin, size_t end) {
  int64_t elements = 1;
  for (size_t axis = begin; axis < end; ++axis) elements *= shape[axis];
  return elements;
}

std::optional<int64_t> merged_stride(Shape shape, Shape strides, size_t begin, size_t end) {
  int64_t stride = 1;
  int64_t length = 1;
  for (size_t axis = end; axis-- > begin;) {
    if (shape[axis] <= 1) continue;
    if (length == 1) stride = strides[axis];
    if (strides[axis] != stride * length) return std::nullopt;
    length *= shape[axis];
  }
  return stride;
}

std::optional<ThreeStrides> strides_around(const Tensor& tensor, size_t axis) {
  const Shape shape = tensor.sizes();
  if (shape.empty()) return ThreeStrides{1, 1, 1};
  const Shape strides = tensor.strides();
  const auto outer = merged_stride(shape, strides, 0, axis);
  const auto inner = merged_stride(shape, strides, axis + 1, shape.size());
  if (!outer || !inner) return std::nullopt;
  return ThreeStrides{*outer, strides[axis], *inner};
}

Tensor contiguous(const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor;
  Tensor result = allocate_like("a contiguous copy", tensor.sizes(), tensor);
  copy(tensor, result);
  return result;
}

Tensor allocate(const char* name, Shape shape, ScalarType type, Device device) {
  return allocate_elements(name, shape, contiguous_strides(shape), static_cast<int32_t>(from(type)),
                           device);
}

Tensor allocate_like(const char* name, Shape shape, const Tensor& model) {
  return allocate_like(name, shape, contiguous_strides(shape), model);
}

Tensor allocate_like(const char* name, Shape shape, Shape strides, const Tensor& model) {
  return allocate_elements(name, shape, strides, dtype_code(model), model.device());
}

Tensor as_float32(const Tensor& tensor, const char* name) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Float) return tensor;
  require(type == ScalarType::Half || type == ScalarType::BFloat16 || type == ScalarType::Double,
          name, " is ", type, "; it must be float64, float32, float16 or bfloat16");
  Tensor result = allocate(name, tensor.sizes(), ScalarType::Float, tensor.device());
  copy(tensor, result);
  return result;
}

void copy(const Tensor& source, const Tensor& target) {
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(target.get(), source.get(), /*non_blocking=*/0));
}

Scratch::Scratch(const char* name, size_t bytes, Device device) {
  if (bytes > 0) tensor_ = allocate(name, {static_cast<int64_t>(bytes)}, ScalarType::Byte, device);
}

}  // namespace rowpool::binding
