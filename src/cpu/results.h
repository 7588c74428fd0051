#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/bags.h"
#include "cpu/rows.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// Where a forward's results go.
namespace rowpool::cpu {

// One span's part of the output. A row is a bag's rank in the span, or without pooling an id's
// position. An int8 result is first written as floats to the workspace.
class Results {
 public:
  Results(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span);
  // For a part of a bag.
  Results(std::byte* sum, FloatType table_type);

  [[nodiscard]] FloatType type() const { return type_; }

  // Room for one result, in cache lines that no other task writes. A plan's workspace may follow.
  static int64_t int8_workspace_per_task(const TableLayout& layout) {
    return round_up<int64_t>(layout.widest_dim * int64_t{sizeof(float)}, 16) + 128;
  }

  // Where to write a result before it is finished.
  [[nodiscard]] std::byte* place(int64_t row) const { return first_place_ + (row * place_stride_); }

  [[nodiscard]] int64_t stride() const { return place_stride_; }
  // Then each result must be finished before the next is written.
  [[nodiscard]] bool has_one_place() const { return first_int8_ != nullptr; }

  // Divides some of a result's columns, and puts them in its place.
  template <class Scalar>
  void write(int64_t row, int32_t column, int32_t width, Scalar* sums, uint32_t divisor) const {
    for (int32_t at = 0; at < width; ++at) sums[at] /= static_cast<Scalar>(divisor);
    row_converter(kScalarType<Scalar>, type_)(
        sums, place(row) + (int64_t{column} * element_bytes(type_)), width, 1);
  }

  void finish(int64_t row) const {
    if (has_one_place()) quantize(*this, row);
  }

 private:
  // Cold, so that the callers' loops are laid out for floats. By value, so that they keep the
  // members in registers.
  [[gnu::cold]] static void quantize(Results results, int64_t row);

  std::byte* first_place_;
  int64_t place_stride_ = 0;
  std::byte* first_int8_ = nullptr;
  int64_t int8_stride_ = 0;
  int32_t dim_ = 0;
  FloatType type_;
};

// Of an output of any type.
std::byte* output_row(const ForwardProblem& problem, int64_t row);

// Writes to each huge page of a large pooled output. If they are new, each is then cleared by one
// thread, and not by all that begin their features in it.
void touch_pages(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem);

// Of an unpooled output.
void zero_rows(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem,
               Range rows);

}  // namespace rowpool::cpu
