#include "cpu/weight_gradients.h"

#include <limits>

#include "cpu/bags.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/repairs.h"
#include "cpu/rows.h"
#include "cpu/window.h"

namespace rowpool::cpu {
namespace {

// Returns false at a fault.
template <class Scalar>
bool multiply_span(const TableLayout& layout, const WeightGradientProblem& problem,
                   const Attempt& attempt, BagSpan span) {
  const Batch& batch = attempt.batch;
  const Table& table = table_of(layout, span.place);
  const MultiplyRows multiply = row_multiplier(table.type, problem.gradient.type);
  const Matrix<const std::byte> gradient = results_of(layout, batch, span.place, problem.gradient);
  const float limit =
      problem.max_gradient == 0 ? std::numeric_limits<float>::infinity() : problem.max_gradient;
  Scalar* output = static_cast<Scalar*>(problem.output) + attempt.skipped;
  const int64_t row_bytes = table.row_bytes();
  RowWindow window(table, batch, problem.host.storage_of(table, problem.storage), span.ids);
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range whole{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const auto length = static_cast<uint32_t>(whole.end - whole.begin);
    const uint32_t divisor = layout.pooling == Pooling::kMean ? batch.divisor(bag, length) : 1;
    const std::byte* of_bag = gradient.at(bag - span.first_bag, 0);
    const auto write = [&](int64_t position, const std::byte* row, const std::byte* later) {
      prefetch(later, row_bytes);
      if (row == nullptr) return;
      output[position] = static_cast<Scalar>(multiply(row, of_bag, table.dim, limit) / divisor);
    };
    window.for_each_row(span.clip(whole), write);
  }
  return batch.repairs || !window.saw_bad_id();
}

}  // namespace

void write_weight_gradients(const TableLayout& layout, const Threads& threads,
                            const WeightGradientProblem& problem) {
  const FloatType type = layout.tables[0].type;
  const auto multiply = type == FloatType::kFloat64 ? multiply_span<double> : multiply_span<float>;
  const auto work = [&](const Attempt& attempt) {
    zero_bytes(threads, static_cast<std::byte*>(problem.output),
               int64_t{problem.batch.num_ids} * scalar_bytes(type));
    const BagSplit split(layout, attempt.batch, Cuts::kAnywhere);
    return split.run(threads,
                     [&](BagSpan span) { return multiply(layout, problem, attempt, span); });
  };
  run_checked(layout, problem.batch, ROWPOOL_OPERATOR_TABLES_UPDATE, nullptr, work);
}

}  // namespace rowpool::cpu
