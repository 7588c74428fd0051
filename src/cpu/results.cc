#include "cpu/results.h"

#include <cstring>

#include "cpu/encoders.h"

namespace rowpool::cpu {

Results::Results(const TableLayout& layout, const ForwardProblem& problem, const BagSpan& span)
    : dim_(table_of(layout, span.place).dim), type_(problem.output.type) {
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

Results::Results(std::byte* sum, FloatType table_type)
    : first_place_(sum),
      type_(table_type == FloatType::kFloat64 ? table_type : FloatType::kFloat32) {}

void Results::quantize(Results results, int64_t row) {
  store_result(reinterpret_cast<const float*>(results.first_place_), results.dim_,
               results.first_int8_ + (row * results.int8_stride_));
}

std::byte* output_row(const ForwardProblem& problem, int64_t row) {
  const Matrix<std::byte>& output = problem.output;
  return problem.int8_output ? output.data + (row * output.stride) : output.at(row, 0);
}

void touch_pages(const TableLayout& layout, const Threads& threads, const ForwardProblem& problem) {
  constexpr int64_t kPageBytes = 2 << 20;
  constexpr int64_t kLeastPages = 8;
  const int64_t rows = problem.batch.batch_size;
  if (layout.features.size() == 1) return;
  const int64_t bytes = rows * layout.output_columns * element_bytes(problem.output.type);
  const int64_t pages = smaller(bytes / kPageBytes, rows);
  if (pages < kLeastPages) return;
  threads.share(pages, 1, [&](Range share) {
    for (int64_t page = share.begin; page < share.end; ++page) {
      *output_row(problem, page * rows / pages) = {};
    }
  });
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
