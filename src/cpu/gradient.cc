#include "cpu/gradient.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "core/log.h"
#include "cpu/bags.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/rows.h"

namespace rowpool::cpu {
namespace {

void zero_bytes(const Threads& threads, std::byte* data, int64_t bytes) {
  constexpr int64_t kLeastBytesPerTask = 1 << 19;
  if (bytes == 0) return;
  threads.share(bytes, kLeastBytesPerTask,
                [&](Range share) { std::memset(data + share.begin, 0, share.end - share.begin); });
}

// Names every entry's row, and zeroes the entries that get no sum.
void prepare_entries(const Threads& threads, const Backward& backward, int64_t* rows) {
  const Table& table = backward.layout.tables[0];
  const int64_t used = backward.num_terms;
  const uint32_t idle_row = backward.problem.pieces[0].batch.rule.idle_row();
  threads.share(backward.problem.num_ids, least_rows_per_task(table.dim), [&](Range share) {
    for (int64_t entry = share.begin; entry < share.end; ++entry) {
      rows[entry] = used == 0 ? idle_row : backward.terms[smaller(entry, used - 1)].key;
      if (entry < used && !backward.continues_row(entry)) continue;
      std::memset(backward.problem.storage + (entry * table.stride), 0, table.row_bytes());
    }
  });
}

// One task's share of the terms, in one band.
template <class Scalar>
class GradientWriter {
 public:
  GradientWriter(const Backward& backward, const GradientOutput& options, const TermShare& share,
                 Band band)
      : backward_(backward),
        options_(options),
        share_(share),
        band_(band),
        table_(backward.layout.tables[0]),
        encode_(row_converter(kScalarType<Scalar>, table_.type)) {}

  // Writes the rows whose terms are all here, and leaves the sums of the others.
  void write_whole_rows() const {
    const SumTerms sum_terms = term_summer(backward_, band_);
    const Range mine = share_.range();
    for (Range run{mine.begin, mine.begin}; run.end < mine.end; run.begin = run.end) {
      ++run.end;
      while (run.end < mine.end && backward_.continues_row(run.end)) ++run.end;
      if (run.begin + kPrefetchDistance < mine.end) {
        prefetch(row_at(run.begin + kPrefetchDistance), table_.row_bytes());
      }
      auto* sum = share_.sum_for<Scalar>(run);
      sum_terms(backward_, band_, run, table_.dim, sum);
      if (share_.is_whole_row(run)) write(run, sum);
    }
  }

  void write_split_row() const {
    if (const std::optional<Range> run = share_.split_row()) {
      write(*run, share_.join<Scalar>(*run, width()));
    }
  }

 private:
  [[nodiscard]] int32_t width() const { return band_.layers * table_.dim; }
  [[nodiscard]] int64_t layer_bytes() const { return table_.row_offset(table_.rows); }

  // Where the sum of a run that starts at `term` goes.
  [[nodiscard]] std::byte* row_at(int64_t term) const {
    const int64_t row = options_.sparse_rows == nullptr ? backward_.terms[term].key : term;
    return backward_.problem.storage + (band_.first_layer * layer_bytes()) + (row * table_.stride);
  }

  void write(Range run, Scalar* sum) const {
    if (options_.by_frequency) {
      const auto frequency = static_cast<Scalar>(run.end - run.begin);
      std::for_each(sum, sum + width(), [frequency](Scalar& value) { value /= frequency; });
    }
    if (band_.layers == 1) {
      encode_(sum, row_at(run.begin), table_.dim, options_.scale);
      return;
    }
    alignas(Scalar) std::array<std::byte, Band::kMostColumns * sizeof(Scalar)> packed;
    encode_(sum, packed.data(), width(), options_.scale);
    const StridedCopy unpack{band_.layers, table_.row_bytes(), table_.row_bytes(), layer_bytes()};
    unpack(packed.data(), row_at(run.begin));
  }

  const Backward& backward_;
  GradientOutput options_;
  TermShare share_;
  Band band_;
  Table table_;
  ConvertRow encode_;
};

template <class Scalar>
void write_sums(const Threads& threads, const Backward& backward, const GradientOutput& options) {
  const TableLayout& layout = backward.layout;
  const int64_t bands = Band::count(layout);
  const int most_tasks = TaskSums::tasks_for(layout, backward.num_terms);
  // Tasks share the bands. Only if there are too few do several share the terms of each.
  const auto groups = static_cast<int>(smaller<int64_t>(bands, most_tasks));
  const int parts = most_tasks / groups;
  log_line("cpu gradient: ", backward.num_terms, " ids, ", groups * parts, " tasks");
  const auto run = [&](auto write) {
    threads.run(groups * parts, [&](int task) {
      const int group = task / parts;
      const TermShare share(backward, parts, task % parts, group * parts);
      const int64_t end = share_start(bands, groups, group + 1);
      for (int64_t band = share_start(bands, groups, group); band < end; ++band) {
        (GradientWriter<Scalar>(backward, options, share, Band::at(layout, band)).*write)();
      }
    });
  };
  run(&GradientWriter<Scalar>::write_whole_rows);
  if (parts > 1) run(&GradientWriter<Scalar>::write_split_row);
}

// Returns false at a fault.
bool multiply_span(const TableLayout& layout, const WeightGradientProblem& problem, BagSpan span) {
  const Batch& batch = problem.batch;
  const Table& table = layout.tables[0];
  const MultiplyRows multiply = row_multiplier(table.type, problem.gradient.type);
  const int64_t bytes_each = scalar_bytes(table.type);
  const auto row_at = [&](int64_t position) {
    return position < span.ids.end ? batch.rule.row_of(batch.ids[position], table.rows) : kNoRow;
  };
  for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
    const Range whole{batch.offset(bag), batch.offset(bag + 1)};
    if (!batch.is_sound(bag, whole.begin, whole.end)) return false;
    const Range part = span.clip(whole);
    for (int64_t position = part.begin; position < part.end; ++position) {
      if (const uint32_t later = row_at(position + kPrefetchDistance); is_row(later)) {
        prefetch(problem.storage + table.row_offset(later), table.row_bytes());
      }
      const uint32_t row = row_at(position);
      if (row == kBadRow) return false;
      if (row == kNoRow) continue;
      multiply(problem.storage + table.row_offset(row), problem.gradient.at(bag, 0), table.dim,
               static_cast<std::byte*>(problem.output) + (position * bytes_each));
    }
  }
  return true;
}

}  // namespace

void write_table_gradient(const Threads& threads, const Backward& backward,
                          const GradientOutput& options) {
  const Table& table = backward.layout.tables[0];
  if (options.sparse_rows == nullptr) {
    zero_bytes(threads, backward.problem.storage,
               backward.layout.layers * table.row_offset(table.rows));
  } else {
    prepare_entries(threads, backward, options.sparse_rows);
  }
  if (backward.layout.layers == 0 || backward.num_terms == 0) return;
  if (table.type == FloatType::kFloat64) {
    write_sums<double>(threads, backward, options);
  } else {
    write_sums<float>(threads, backward, options);
  }
}

void write_weight_gradients(const TableLayout& layout, const Threads& threads,
                            const WeightGradientProblem& problem) {
  const Batch& batch = problem.batch;
  zero_bytes(threads, static_cast<std::byte*>(problem.output),
             int64_t{batch.num_ids} * scalar_bytes(layout.tables[0].type));
  const BagSplit split(batch, least_rows_per_task(layout.widest_dim), Cuts::kAnywhere);
  if (!split.run(threads, [&](BagSpan span) { return multiply_span(layout, problem, span); })) {
    throw_first_fault(layout, batch, ROWPOOL_OPERATOR_EMBEDDING);
  }
}

}  // namespace rowpool::cpu
