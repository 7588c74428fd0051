#pragma once

#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string_view>
#include <tuple>

#include "devices.h"
#include "rowpool/rowpool.h"

// PyTorch's values in the terms of the C interface.
namespace rowpool::binding {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;
using OptionalTensor = std::optional<Tensor>;
using TensorPair = std::tuple<Tensor, Tensor>;

// Owns a `str` argument. Taking it as std::string would leak a copy on every call in torch 2.11.
class Text {
 public:
  explicit Text(StringHandle handle) : handle_(handle, torch_delete_string) {}
  [[nodiscard]] std::string_view view() const;

 private:
  std::unique_ptr<StringOpaque, decltype(&torch_delete_string)> handle_;
};

// It prints as it does in Python, and costs nothing until a check fails.
struct ShapeOf {
  const Tensor& tensor;
};
std::ostream& operator<<(std::ostream& out, const ShapeOf& shape);

rowpool_dtype float_dtype(ScalarType type, const char* name);
// The same, or float64.
rowpool_dtype table_dtype(ScalarType type, const char* name);
rowpool_dtype index_dtype(ScalarType type, const char* name);
// A schema's `int` has 64 bits, and the C interface's enumerations have 32.
int32_t as_int32(int64_t value, const char* name);

void check_device(const Tensor& tensor, const char* name, Device device);
// For a tensor that is used in place, and so cannot be replaced by a tidy copy.
void check_buffer(const Tensor& tensor, const char* name, Device device, ScalarType type);
// Returns it, or a contiguous copy.
Tensor check_vector(const Tensor& tensor, const char* name, Device device);
// Returns them. Too many are refused here, before a copy or an output is sized by them.
Tensor check_id_count(const Tensor& ids, const char* name);

size_t bytes_of(const Tensor& tensor);
// Also of the types that ScalarType cannot name.
bool have_one_type(const Tensor& one, const Tensor& other);

// The elements in the axes from `begin` up to `end`.
int64_t product(Shape shape, size_t begin, size_t end);
// The one stride that walks those axes in order, if there is one.
std::optional<int64_t> merged_stride(Shape shape, Shape strides, size_t begin, size_t end);

// A tensor as [outer, rows, inner] around one axis.
using ThreeStrides = std::array<int64_t, 3>;
std::optional<ThreeStrides> strides_around(const Tensor& tensor, size_t axis);

// Points two fields of a C struct at a buffer, if it is given.
template <class Element>
void set_buffer(const OptionalTensor& tensor, const char* name, Device device, ScalarType type,
                Element*& data, size_t& bytes) {
  if (!tensor) return;
  check_buffer(*tensor, name, device, type);
  data = static_cast<Element*>(tensor->data_ptr());
  bytes = bytes_of(*tensor);
}

Tensor contiguous(const Tensor& tensor);
Tensor allocate(const char* name, Shape shape, ScalarType type, Device device);
// Of the type and on the device of `model`. The type may be one that ScalarType cannot name.
Tensor allocate_like(const char* name, Shape shape, const Tensor& model);
// The same with these strides, which must leave no gaps.
Tensor allocate_like(const char* name, Shape shape, Shape strides, const Tensor& model);
// It, or a float32 copy. Its type must be a floating-point one.
Tensor as_float32(const Tensor& tensor, const char* name);
void copy(const Tensor& source, const Tensor& target);

// Bytes from PyTorch's allocator, which keeps them for the work enqueued on the current stream.
class Scratch {
 public:
  Scratch(const char* name, size_t bytes, Device device);
  [[nodiscard]] void* data() const { return tensor_ ? tensor_->data_ptr() : nullptr; }

 private:
  OptionalTensor tensor_;
};

}  // namespace rowpool::binding
