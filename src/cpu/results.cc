#include "cpu/results.h"

#include <cstring>

#include "cpu/prefetch.h"
#include "cpu/quantize.h"

namespace rowpool::cpu {

PartialSums::PartialSums(const TableLayout& layout, const Batch& batch, const BagSplit& split) {
  ends_[0] = 0;
  for (int task = 1; task < split.tasks(); ++task) {
    ends_[task] = ends_[task - 1];
    if (layout.pooling == Pooling::kNone || !split.continues_bag(task)) continue;
    const Table& table = table_of(layout, batch.place_of(split.first_bag_of(task)));
    ends_[task] += 2 * round_up<int64_t>(int64_t{table.dim} * scalar_bytes(table.type), kLineBytes);
  }
  // NOLINTNEXTLINE(modernize-make-unique): that would clear it.
  if (const int64_t bytes = ends_[split.tasks() - 1]; bytes > 0) sums_.reset(new std::byte[bytes]);
}

void PartialSums::finish(const TableLayout& layout, const ForwardProblem& problem,
                         const BagSplit& split) const {
  if (sums_ == nullptr) return;
  for (int task = 0; task < split.tasks(); ++task) {
    const bool has_only_a_middle =
        split.continues_bag(task) && split.first_bag_of(task) == split.first_bag_of(task + 1);
    if (!split.continues_bag(task + 1) || has_only_a_middle) continue;
    layout.tables[0].type == FloatType::kFloat64 ? finish_bag<double>(layout, problem, split, task)
                                                 : finish_bag<float>(layout, problem, split, task);
  }
}

template <class Scalar>
void PartialSums::finish_bag(const TableLayout& layout, const ForwardProblem& problem,
                             const BagSplit& split, int first_task) const {
  const Batch& batch = problem.batch;
  const int32_t bag = split.first_bag_of(first_task + 1);
  const BagSpan span{first_task, batch.place_of(bag), bag, bag + 1, {}};
  const int32_t dim = table_of(layout, span.place).dim;
  auto* sum = reinterpret_cast<Scalar*>(of(first_task, BagPart::kFirst));
  for (int task = first_task + 1; split.first_bag_of(task) == bag; ++task) {
    const auto* part = reinterpret_cast<const Scalar*>(of(task, BagPart::kLater));
    for (int32_t column = 0; column < dim; ++column) sum[column] += part[column];
  }
  const auto length = static_cast<uint32_t>(batch.offset(bag + 1) - batch.offset(bag));
  const Results results(layout, problem, span);
  results.write(0, 0, dim, sum, layout.pooling == Pooling::kMean ? batch.divisor(bag, length) : 1);
  results.finish(0);
}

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
  quantize_result(reinterpret_cast<const float*>(results.first_place_), results.dim_,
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
