#include "cpu/partial_sums.h"

#include "cpu/prefetch.h"
#include "cpu/results.h"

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

}  // namespace rowpool::cpu
