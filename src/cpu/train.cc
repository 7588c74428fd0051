#include "cpu/train.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "core/log.h"
#include "core/optimizers.h"
#include "core/rounding.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/train.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// The rules in core/ are scalar, so they run in plain loops, which the compiler vectorizes, over a
// block of decoded columns.
constexpr int32_t kBlockColumns = 128;
using Block = std::array<float, kBlockColumns>;

HWY_INLINE float mean_square(const float* gradient, int32_t dim) {
  Floats squares = hn::Zero(kFloats);
  for_each_vector<float>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const Floats values = load<Float32>(gradient, column, count);
    squares = hn::MulAdd(values, values, squares);
  });
  return hn::ReduceSum(kFloats, squares) / static_cast<float>(dim);
}

template <class Format>
HWY_INLINE void round_block(Block& values, int32_t width, const RoundingNoise& noise,
                            int32_t first_column) {
  static_assert(HWY_IS_LITTLE_ENDIAN);
  std::array<uint16_t, kBlockColumns> bits;
  for (int32_t column = 0; column < width; column += RoundingNoise::kColumnsPerDraw) {
    const uint64_t draw = noise.draw(first_column + column);
    std::memcpy(&bits[column], &draw, sizeof(draw));
  }
  for (int32_t column = 0; column < width; ++column) {
    values[column] = round_stochastically(values[column], Format::kType, bits[column]);
  }
}

// One task's share of the terms.
template <class Optimizer>
class Trainer {
 public:
  Trainer(const Backward& backward, const TermShare& share)
      : backward_(backward),
        terms_(backward.terms),
        options_(backward.problem.optimizer),
        optimizer_(options_),
        noise_(*options_.seed, *options_.step),
        share_(share),
        table_(backward.layout.tables[0]) {}

  // Trains the rows whose terms are all here, and leaves the sums of the others.
  void train_whole_rows() {
    const SumTerms sum_terms = term_summer(backward_, Band{});
    const Range mine = share_.range();
    for (Range run{mine.begin, mine.begin}; run.end < mine.end; run.begin = run.end) {
      const uint32_t key = terms_[run.begin].key;
      seek_table(key);
      for (; run.end < mine.end && terms_[run.end].key == key; ++run.end) {
        prefetch_row(run.end + kPrefetchDistance);
      }
      auto* sum = share_.sum_for<float>(run);
      sum_terms(backward_, Band{}, run, table_.dim, sum);
      if (share_.is_whole_row(run)) train_row(key, sum);
    }
  }

  void train_split_row() {
    const std::optional<Range> run = share_.split_row();
    if (!run) return;
    const uint32_t key = terms_[run->begin].key;
    seek_table(key);
    train_row(key, share_.join<float>(*run, table_.dim));
  }

 private:
  [[nodiscard]] bool is_in_table(uint32_t key) const {
    return key - table_.first_key < table_.rows;
  }

  [[nodiscard]] std::byte* row_of(uint32_t key) const {
    return backward_.problem.storage + table_.row_offset(key - table_.first_key);
  }

  void seek_table(uint32_t key) {
    if (is_in_table(key)) return;
    const auto& tables = backward_.layout.tables;
    const auto found = std::partition_point(tables.begin(), tables.end(), [&](const Table& table) {
      return table.first_key + table.rows <= key;
    });
    table_ = *found;
    table_index_ = static_cast<uint32_t>(found - tables.begin());
  }

  HWY_INLINE void prefetch_row(int64_t index) const {
    if (index >= share_.range().end) return;
    const uint32_t key = terms_[index].key;
    if (key == terms_[index - 1].key || !is_in_table(key)) return;
    prefetch(row_of(key), table_.row_bytes());
    if constexpr (Optimizer::kHasRowState) __builtin_prefetch(options_.row_state + key);
  }

  void train_row(uint32_t key, const float* gradient) const {
    float factor = 0;
    if constexpr (Optimizer::kHasRowState) {
      factor = optimizer_.begin_row(options_.row_state[key], mean_square(gradient, table_.dim));
    } else {
      float no_state = 0;
      factor = optimizer_.begin_row(no_state, 0);
    }
    visit_format<float>(table_.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      apply<decltype(format)>(key, gradient, factor);
    });
  }

  template <class Format>
  HWY_INLINE void apply(uint32_t key, const float* gradient, float factor) const {
    const bool stochastic =
        Format::kType != FloatType::kFloat32 && options_.rounding == ROWPOOL_ROUNDING_STOCHASTIC;
    const RoundingNoise noise = noise_.of_row(table_index_, key - table_.first_key);
    std::byte* row = row_of(key);
    for (int32_t first = 0; first < table_.dim; first += kBlockColumns) {
      const int32_t width = smaller(table_.dim - first, kBlockColumns);
      Block weights;
      for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        hn::StoreU(load<Format>(row, first + column, count), kFloats, &weights[column]);
      });
      for (int32_t column = 0; column < width; ++column) {
        weights[column] = Optimizer::apply(weights[column], gradient[first + column], factor);
      }
      if (stochastic) round_block<Format>(weights, width, noise, first);
      for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        store<Format>(hn::LoadU(kFloats, &weights[column]), row, first + column, count);
      });
    }
  }

  const Backward& backward_;
  const Term* terms_;
  rowpool_optimizer options_;
  Optimizer optimizer_;
  RoundingNoise noise_;
  TermShare share_;
  Table table_;  // The one that holds the current row.
  uint32_t table_index_ = 0;
};

void train_whole_rows(const Backward& backward, const TermShare& share) {
  visit_optimizer(backward.problem.optimizer.kind, [&](auto tag) {
    Trainer<typename decltype(tag)::Type>(backward, share).train_whole_rows();
  });
}

void train_split_row(const Backward& backward, const TermShare& share) {
  visit_optimizer(backward.problem.optimizer.kind, [&](auto tag) {
    Trainer<typename decltype(tag)::Type>(backward, share).train_split_row();
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(train_whole_rows);
HWY_EXPORT(train_split_row);

void train_rows(const Threads& threads, const Backward& backward) {
  const int tasks = TaskSums::tasks_for(backward.layout, backward.num_terms);
  log_line("cpu update: ", backward.num_terms, " ids, ", tasks, " tasks");
  threads.run(tasks, [&](int task) {
    HWY_DYNAMIC_DISPATCH(train_whole_rows)(backward, {backward, tasks, task});
  });
  threads.run(tasks, [&](int task) {
    HWY_DYNAMIC_DISPATCH(train_split_row)(backward, {backward, tasks, task});
  });
}

}  // namespace rowpool::cpu
#endif
