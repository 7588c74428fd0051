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

HWY_INLINE void add_squares(const Block& block, int32_t width, Floats& squares) {
  for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const Floats values = load<Float32>(block.data(), column, count);
    squares = hn::MulAdd(values, values, squares);
  });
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

template <class Visitor>
HWY_INLINE void visit_16_bit_format(FloatType type, const Visitor& visit) {
  type == FloatType::kFloat16 ? visit(Float16{}) : visit(BFloat16{});
}

// A row's weights as floats, a block at a time. All the optimizers share its code.
class RowWeights {
 public:
  // Without `noise`, it rounds to nearest.
  RowWeights(std::byte* row, FloatType type, const RoundingNoise* noise)
      : row_(row), type_(type), noise_(noise) {}

  HWY_INLINE float* open(int32_t first, int32_t width) {
    if (type_ == FloatType::kFloat32) return reinterpret_cast<float*>(row_) + first;
    if (first != first_) decode(first, width);
    return block_.data();
  }

  // Stores the block that was opened last.
  HWY_INLINE void store_block(int32_t width) {
    if (type_ != FloatType::kFloat32) encode(width);
  }

 private:
  HWY_NOINLINE void decode(int32_t first, int32_t width) {
    first_ = first;
    const std::byte* row = row_;
    visit_16_bit_format(type_, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        hn::StoreU(load<decltype(format)>(row, first + column, count), kFloats, &block_[column]);
      });
    });
  }

  HWY_NOINLINE void encode(int32_t width) {
    const int32_t first = first_;
    std::byte* row = row_;
    visit_16_bit_format(type_, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      using Format = decltype(format);
      if (noise_ != nullptr) round_block<Format>(block_, width, *noise_, first);
      for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        store<Format>(hn::LoadU(kFloats, &block_[column]), row, first + column, count);
      });
    });
  }

  std::byte* row_;
  FloatType type_;
  const RoundingNoise* noise_;
  int32_t first_ = -1;  // The column at which the block starts.
  Block block_;
};

// The same columns of a row's weights, gradient and moments.
template <class Optimizer>
struct Columns {
  float* weights;
  const float* gradient;
  float* first_moments;
  float* second_moments;

  [[nodiscard]] HWY_INLINE Element at(int32_t column) const {
    return {weights[column], gradient[column],
            has<Optimizer>(kFirstMoment) ? first_moments[column] : 0,
            has<Optimizer>(kSecondMoment) ? second_moments[column] : 0};
  }

  HWY_INLINE void apply(const Optimizer& optimizer, RowFactors row, int32_t width) const {
    ROWPOOL_CPU_INDEPENDENT_ITERATIONS
    for (int32_t column = 0; column < width; ++column) {
      Element element = at(column);
      optimizer.apply(element, row);
      weights[column] = element.weight;
      if (has<Optimizer>(kFirstMoment)) first_moments[column] = element.first_moment;
      if (has<Optimizer>(kSecondMoment)) second_moments[column] = element.second_moment;
    }
  }
};

// One task's share of the terms.
template <class Optimizer>
class Trainer {
 public:
  Trainer(const Backward& backward, const TermShare& share)
      : backward_(backward),
        terms_(backward.terms),
        options_(backward.problem.optimizer),
        optimizer_(options_, *options_.step),
        noise_(*options_.seed, *options_.step),
        share_(share),
        table_(backward.layout) {}

  // Trains the rows whose terms are all here, and leaves the sums of the others.
  void train_whole_rows() {
    const SumTerms sum_terms = term_summer(backward_, Band{});
    const Range mine = share_.range();
    for (Range run{mine.begin, mine.begin}; run.end < mine.end; run.begin = run.end) {
      const uint32_t key = terms_[run.begin].key;
      table_.seek(key);
      for (; run.end < mine.end && terms_[run.end].key == key; ++run.end) {
        prefetch_row(run.end + kPrefetchDistance);
      }
      auto* sum = share_.sum_for<float>(run);
      sum_terms(backward_, Band{}, run, table_->dim, sum);
      if (share_.is_whole_row(run)) train_row(key, sum);
    }
  }

  void train_split_row() {
    const std::optional<Range> run = share_.split_row();
    if (!run) return;
    const uint32_t key = terms_[run->begin].key;
    table_.seek(key);
    train_row(key, share_.join<float>(*run, table_->dim));
  }

 private:
  [[nodiscard]] std::byte* row_of(uint32_t key) const {
    return backward_.problem.storage + table_.offset_of(key);
  }

  HWY_INLINE void prefetch_row(int64_t index) const {
    if (index >= share_.range().end) return;
    const uint32_t key = terms_[index].key;
    if (key == terms_[index - 1].key || !table_.holds(key)) return;
    prefetch(row_of(key), table_->row_bytes());
    if (has<Optimizer>(kRowState)) __builtin_prefetch(options_.row_state + key);
    const auto request = [&](const float* moments) ROWPOOL_CPU_INLINE_LAMBDA {
      prefetch(reinterpret_cast<const std::byte*>(moments + first_element_of(key)),
               table_->dim * ptrdiff_t{sizeof(float)});
    };
    if (has<Optimizer>(kFirstMoment)) request(options_.first_moment);
    if (has<Optimizer>(kSecondMoment)) request(options_.second_moment);
  }

  [[nodiscard]] int64_t first_element_of(uint32_t key) const {
    return table_->first_element + (int64_t{table_.row_of(key)} * table_->dim);
  }

  // Calls visit(Columns, width) for each block of a row.
  template <class Visitor>
  HWY_INLINE void for_each_block(uint32_t key, RowWeights& weights, const float* gradient,
                                 const Visitor& visit) const {
    const int32_t dim = table_->dim;
    for (int32_t first = 0; first < dim; first += kBlockColumns) {
      const int32_t width = smaller(dim - first, kBlockColumns);
      const int64_t element = first_element_of(key) + first;
      visit(
          Columns<Optimizer>{
              weights.open(first, width), gradient + first,
              has<Optimizer>(kFirstMoment) ? options_.first_moment + element : nullptr,
              has<Optimizer>(kSecondMoment) ? options_.second_moment + element : nullptr},
          width);
    }
  }

  // The pass is a constant, so that the loop has no branch.
  template <int kPass>
  HWY_INLINE void measure_from(uint32_t key, RowWeights& weights, const float* gradient,
                               RowFactors& row) const {
    if constexpr (kPass < Optimizer::kMostPasses) {
      if (kPass >= optimizer_.passes()) return;
      Floats first_squares = hn::Zero(kFloats);
      Floats second_squares = first_squares;
      for_each_block(
          key, weights, gradient,
          [&](const Columns<Optimizer> columns, int32_t width) ROWPOOL_CPU_INLINE_LAMBDA {
            Block firsts;
            Block seconds;
            for (int32_t column = 0; column < width; ++column) {
              const Measures measures = optimizer_.measure(kPass, columns.at(column), row);
              firsts[column] = measures.first;
              seconds[column] = measures.second;
            }
            add_squares(firsts, width, first_squares);
            if (has<Optimizer>(kTwoMeasures)) add_squares(seconds, width, second_squares);
          });
      const Measures squares{hn::ReduceSum(kFloats, first_squares),
                             hn::ReduceSum(kFloats, second_squares)};
      optimizer_.settle(kPass, squares, static_cast<float>(table_->dim), row);
      measure_from<kPass + 1>(key, weights, gradient, row);
    }
  }

  HWY_NOINLINE void train_row(uint32_t key, const float* gradient) const {
    const RoundingNoise noise = noise_.of_row(table_.index(), table_.row_of(key));
    RowWeights weights(row_of(key), table_->type,
                       options_.rounds_stochastically ? &noise : nullptr);
    RowFactors row = optimizer_.begin(has<Optimizer>(kRowState) ? options_.row_state[key] : 0);
    measure_from<0>(key, weights, gradient, row);
    if (has<Optimizer>(kRowState)) options_.row_state[key] = row.state;
    for_each_block(key, weights, gradient,
                   [&](const Columns<Optimizer> columns, int32_t width) ROWPOOL_CPU_INLINE_LAMBDA {
                     columns.apply(optimizer_, row, width);
                     weights.store_block(width);
                   });
  }

  const Backward& backward_;
  const Term* terms_;
  OptimizerOptions options_;
  Optimizer optimizer_;
  RoundingNoise noise_;
  TermShare share_;
  TableCursor table_;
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
