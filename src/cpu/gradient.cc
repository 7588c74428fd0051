#include "cpu/gradient.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "core/log.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/row_sums.h"
#include "cpu/rows.h"

namespace rowpool::cpu {
namespace {

// Names every entry's row, and zeroes the entries that get no sum.
void prepare_entries(const Threads& threads, const Backward& backward, int64_t* rows) {
  const Table& table = backward.layout.tables[0];
  const int64_t used = backward.terms.count();
  const uint32_t idle_row = backward.problem.pieces[0].batch.rule.idle_row();
  threads.share(backward.problem.num_ids, least_rows_per_task(table.dim), [&](Range share) {
    for (int64_t entry = share.begin; entry < share.end; ++entry) {
      rows[entry] = used == 0 ? idle_row : backward.terms.key(smaller(entry, used - 1));
      if (entry < used && !backward.terms.continues_row(entry)) continue;
      std::memset(backward.problem.storage + (entry * table.row_bytes()), 0, table.row_bytes());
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
        table_(backward.layout),
        encode_(row_converter(kScalarType<Scalar>, table_->type)) {}

  // Writes the rows whose terms are all here, and leaves the sums of the others.
  void write_whole_rows() {
    RowSums rows(backward_, share_, band_);
    while (rows.next()) {
      seek_table(rows.key(0));
      if (rows.needs_strips()) {
        write_in_strips(rows);
        continue;
      }
      const int distance = prefetch_distance(table_->row_bytes());
      for (int row = 0; row < rows.count(); ++row) {
        if (const int later = row + distance;
            rows.is_known(later) && table_.holds(rows.key(later))) {
          prefetch(row_at(rows.key(later), rows.run(later)), table_->row_bytes());
        }
        write(rows.key(row), rows.run(row), whole_row(), rows.sum<Scalar>(row));
      }
    }
  }

  void write_split_row() {
    if (const std::optional<Range> run = share_.split_row()) {
      const uint32_t key = backward_.terms.key(run->begin);
      seek_table(key);
      write(key, *run, whole_row(), share_.join<Scalar>(*run, band_.layers * table_->dim));
    }
  }

 private:
  [[nodiscard]] Strip whole_row() const { return {0, table_->dim}; }
  [[nodiscard]] int64_t layer_bytes() const { return backward_.layout.storage_bytes; }

  void seek_table(uint32_t key) {
    if (table_.seek(key)) encode_ = row_converter(kScalarType<Scalar>, table_->type);
  }

  // Where the sum of a run goes.
  [[nodiscard]] std::byte* row_at(uint32_t key, Range run) const {
    const int64_t offset =
        options_.sparse_rows == nullptr ? table_.offset_of(key) : run.begin * table_->row_bytes();
    return backward_.problem.storage + (band_.first_layer * layer_bytes()) + offset;
  }

  [[gnu::noinline]] void write_in_strips(RowSums& rows) const {
    for (int32_t first = 0; first < table_->dim; first += Strip::kColumns) {
      const Strip strip = Strip::at(first, table_->dim);
      rows.sum_strip(strip);
      write(rows.key(0), rows.run(0), strip, rows.sum<Scalar>(0));
    }
  }

  [[gnu::always_inline]] void write(uint32_t key, Range run, Strip strip, Scalar* sum) const {
    const int32_t width = band_.layers * strip.width;
    if (options_.by_frequency) {
      const auto frequency = static_cast<Scalar>(run.end - run.begin);
      std::for_each(sum, sum + width, [frequency](Scalar& value) { value /= frequency; });
    }
    if (band_.layers == 1) {
      const int64_t skipped = int64_t{strip.first} * element_bytes(table_->type);
      encode_(sum, row_at(key, run) + skipped, width, options_.scale);
      return;
    }
    alignas(Scalar) std::array<std::byte, Band::kMostColumns * sizeof(Scalar)> packed;
    encode_(sum, packed.data(), width, options_.scale);
    const StridedCopy unpack{band_.layers, table_->row_bytes(), table_->row_bytes(), layer_bytes()};
    unpack(packed.data(), row_at(key, run));
  }

  const Backward& backward_;
  GradientOutput options_;
  TermShare share_;
  Band band_;
  TableCursor table_;
  ConvertRow encode_;
};

template <class Scalar>
void write_sums(const Threads& threads, const Backward& backward, const GradientOutput& options) {
  const TableLayout& layout = backward.layout;
  const int64_t bands = Band::count(layout);
  const int most_tasks = TaskSums::tasks_for(layout, backward.terms.count());
  // Tasks share the bands. Only if there are too few do several share the terms of each.
  const auto groups = static_cast<int>(smaller<int64_t>(bands, most_tasks));
  const int parts = most_tasks / groups;
  log_line("cpu gradient: ", backward.terms.count(), " ids, ", groups * parts, " tasks");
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

}  // namespace

void write_table_gradient(const Threads& threads, const Backward& backward,
                          const GradientOutput& options) {
  if (options.sparse_rows == nullptr) {
    zero_bytes(threads, backward.problem.storage,
               backward.layout.layers * backward.layout.storage_bytes);
  } else {
    prepare_entries(threads, backward, options.sparse_rows);
  }
  if (backward.layout.layers == 0 || backward.terms.count() == 0) return;
  if (backward.layout.tables[0].type == FloatType::kFloat64) {
    write_sums<double>(threads, backward, options);
  } else {
    write_sums<float>(threads, backward, options);
  }
}

}  // namespace rowpool::cpu
