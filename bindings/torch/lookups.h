#pragma once

#include <torch/csrc/stable/library.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "errors.h"
#include "handles.h"
#include "tensors.h"

// What the lookup operators share.
namespace rowpool::binding {

// Where a call runs, and where it reports bad ids.
struct Call {
  // With `poll`, throws PastFault if the record is not empty.
  explicit Call(Device where, int64_t fault_record = -1, bool poll = false);

  void check_device(const Tensor& tensor, const char* name) const;
  // Also checks the device.
  [[nodiscard]] rowpool_dtype id_dtype(const Tensor& ids, const char* name) const;
  void select(const rowpool_selection* selections, size_t count) const;

  Device device;
  const rowpool_context* context;
  rowpool_faults* faults;
  void* stream;
};

// The elements in the axes from `begin` up to `end`.
int64_t product(Shape shape, size_t begin, size_t end);
// The one stride that walks those axes in order, if there is one.
std::optional<int64_t> merged_stride(Shape shape, Shape strides, size_t begin, size_t end);

// A tensor as [outer, rows, inner] around one axis.
using ThreeStrides = std::array<int64_t, 3>;
std::optional<ThreeStrides> strides_around(const Tensor& tensor, size_t axis);

// A selection from `input` by ids of any rank, without its output. It copies a tensor only if the
// C interface's strides cannot describe it, and must outlive the call.
class Selection {
 public:
  Selection(const Call& call, const Tensor& input, size_t axis, const Tensor& ids);
  [[nodiscard]] rowpool_selection into(const Tensor& output) const;

 private:
  Tensor input_;
  Tensor ids_;
  ThreeStrides input_strides_{};
  int64_t id_stride_ = 1;
  rowpool_selection selection_ = sized<rowpool_selection>();
};

rowpool_dtype table_dtype(ScalarType type, const char* name);

// Runs rowpool_embedding_backward, with the workspace that it needs.
void run_backward(const Call& call, rowpool_embedding_backward_args args);

// A forward operator has two overloads with one kernel. Python gives the default one an autograd
// formula, for tracers. `eager` has none, which would cost more host time than the lookup does.
template <class Library>
void define_overloads(Library& library, const std::string& name, const char* before_record,
                      const std::string& after_record) {
  // A symbolic number lets modules share a compiled graph, but takes longer to pass.
  library.def(concat(name, before_record, "SymInt fault_record, ", after_record).c_str());
  library.def(concat(name, ".eager", before_record, "int fault_record, ", after_record).c_str());
}

template <class Library>
void define_lookup(Library& library, const std::string& name, const std::string& signature) {
  define_overloads(library, name, "(", "bool poll, " + signature);
}

template <class Library, class Kernel>
void implement_lookup(Library& library, const std::string& name, Kernel kernel) {
  library.impl(name.c_str(), kernel);
  library.impl((name + ".eager").c_str(), kernel);
}

}  // namespace rowpool::binding
