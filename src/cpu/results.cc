#include "cpu/results.h"

#include <cstring>

#include "cpu/quantize.h"

namespace rowpool::cpu {

Results::Results(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span)
    : dim_(table_of(layout, span.place).dim) {
  const Matrix<std::byte>& output = problem.output;
  const bool pooled = layout.pooling != Pooling::kNone;
  if (!problem.int8_output) {
    const Matrix<std::byte> mine =
        pooled ? results_of(layout, problem.batch, span.place, output) : output;
    first_place_ = mine.data;
    place_stride_ = mine.stride * element_bytes(mine.type);
    return;
  }
  first_place_ =
      static_cast<std::byte*>(problem.workspace) + (span.task * int8_workspace_per_task(layout));
  first_int8_ = output.data;
  if (pooled) {
    first_int8_ += (span.place.sample * output.stride) +
                   layout.features[span.place.feature].first_column +
                   (int64_t{span.place.feature} * int8_output_coding().scales_bytes());
  }
  int8_stride_ = output.stride;
}

void Results::quantize(int64_t row) const {
  quantize_result(reinterpret_cast<const float*>(first_place_), dim_,
                  first_int8_ + (row * int8_stride_));
}

std::byte* output_row(const ForwardProblem& problem, int64_t row) {
  const Matrix<std::byte>& output = problem.output;
  return problem.int8_output ? output.data + (row * output.stride) : output.at(row, 0);
}

void zero_rows(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem,
               Range rows) {
  const int32_t dim = layout.output_columns;
  const size_t bytes = problem.int8_output ? int8_output_coding().row_bytes(dim)
                                           : int64_t{dim} * element_bytes(problem.output.type);
  threads.share(rows.end - rows.begin, least_rows_per_task(dim), [&](Range share) {
    for (int64_t row = rows.begin + share.begin; row < rows.begin + share.end; ++row) {
      std::memset(output_row(problem, row), 0, bytes);
    }
  });
}

}  // namespace rowpool::cpu
