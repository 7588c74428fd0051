#include "cpu/train.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "core/log.h"
#include "core/optimizers.h"
#include "core/rounding.h"
#include "cpu/prefetch.h"
#include "cpu/row_sums.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/train.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// 16-bit rows are rounded a block of columns at a time.
constexpr int32_t kBlockColumns = 128;
using Block = std::array<float, kBlockColumns>;
static_assert(Strip::kColumns % kBlockColumns == 0);

// round_stochastically in each lane.
template <class Format>
HWY_INLINE Floats round_with_noise(Floats values, Shorts noise) {
  constexpr bool kIsHalf = Format::kType == FloatType::kFloat16;
  const auto dropped = hn::Set(kInts, kIsHalf ? 0x1FFF : 0xFFFF);
  const Floats least_normal = hn::Set(kFloats, 0x1p-14F);
  const Floats lift = hn::IfThenElseZero(hn::Lt(hn::Abs(values), least_normal),
                                         hn::CopySignToAbs(least_normal, values));
  if constexpr (kIsHalf) values = hn::Add(values, lift);
  const auto added = hn::IfThenZeroElse(hn::RebindMask(kInts, hn::IsNaN(values)),
                                        hn::And(hn::PromoteTo(kInts, noise), dropped));
  const Floats rounded =
      hn::BitCast(kFloats, hn::AndNot(dropped, hn::Add(hn::BitCast(kInts, values), added)));
  return kIsHalf ? hn::Sub(rounded, lift) : rounded;
}

// Rounds to nearest if `noise` is null. All the optimizers share this code.
template <class Format>
HWY_NOINLINE void store_block(const Block& values, int32_t width, const RoundingNoise* noise,
                              std::byte* row, int32_t first) {
  static_assert(HWY_IS_LITTLE_ENDIAN);
  std::array<uint16_t, kBlockColumns> bits;
  const int32_t noisy_columns = noise == nullptr ? 0 : round_up(width, kLanes<float>);
  for (int32_t column = 0; column < noisy_columns; column += RoundingNoise::kColumnsPerDraw) {
    const uint64_t draw = noise->draw(first + column);
    std::memcpy(&bits[column], &draw, sizeof(draw));
  }
  for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    Floats some = hn::LoadU(kFloats, &values[column]);
    if (noise != nullptr) some = round_with_noise<Format>(some, hn::LoadU(kShorts, &bits[column]));
    store<Format>(some, row, first + column, count);
  });
}

template <class Count>
HWY_INLINE void add_squares(const Lanes& lanes, Count count, Floats& squares) {
  const Floats values = first_lanes(kFloats, count, vector_of(lanes), hn::Zero(kFloats));
  squares = hn::MulAdd(values, values, squares);
}

struct Elements {
  Lanes weights, gradient, first_moments, second_moments;

  [[nodiscard]] HWY_INLINE Element at(int lane) const {
    return {weights[lane], gradient[lane], first_moments[lane], second_moments[lane]};
  }

  HWY_INLINE void set(int lane, const Element& element) {
    weights[lane] = element.weight;
    first_moments[lane] = element.first_moment;
    second_moments[lane] = element.second_moment;
  }
};

// A row's gradient is one of these two. While a strip is visited, `sum` holds it.
struct SummedGradient {
  const float* sum;

  template <class Visitor>
  HWY_INLINE void for_each_strip(int32_t dim, const Visitor& visit) const {
    visit(Strip{0, dim});
  }
};

struct GradientInStrips {
  const float* sum;
  RowSums& rows;

  template <class Visitor>
  HWY_INLINE void for_each_strip(int32_t dim, const Visitor& visit) const {
    for (int32_t first = 0; first < dim; first += Strip::kColumns) {
      const Strip strip = Strip::at(first, dim);
      rows.sum_strip(strip);
      visit(strip);
    }
  }
};

// One row, with its gradient and the moments that the optimizer has.
template <class Optimizer, class Gradient>
struct TrainedRow {
  std::byte* weights;
  FloatType type;
  int32_t dim;
  Gradient gradient;
  float* first_moments;
  float* second_moments;

  template <class Count>
  HWY_INLINE Elements read(Strip strip, int32_t column, Count count) const {
    Elements elements{};
    const auto fill = [&](Lanes& lanes, const void* from, auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      hn::StoreU(load<decltype(format)>(from, column, count), kFloats, lanes.data());
    };
    visit_format<float>(type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
      fill(elements.weights, weights, format);
    });
    hn::StoreU(load<Float32>(gradient.sum, column - strip.first, count), kFloats,
               elements.gradient.data());
    if (has<Optimizer>(kFirstMoment)) fill(elements.first_moments, first_moments, Float32{});
    if (has<Optimizer>(kSecondMoment)) fill(elements.second_moments, second_moments, Float32{});
    return elements;
  }

  // Runs the passes from kPass on. It is a constant, so that the lanes' loop has no branch.
  template <int kPass>
  HWY_INLINE void measure(const Optimizer& optimizer, RowFactors& factors) const {
    if constexpr (kPass < Optimizer::kMostPasses) {
      if (kPass >= optimizer.passes()) return;
      Floats first_squares = hn::Zero(kFloats);
      Floats second_squares = first_squares;
      gradient.for_each_strip(dim, [&](Strip strip) ROWPOOL_CPU_INLINE_LAMBDA {
        for_each_vector<float>(
            strip.width, [&](int32_t offset, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
              const Elements elements = read(strip, strip.first + offset, count);
              Lanes firsts;
              Lanes seconds;
              for_each_lane([&](int lane) ROWPOOL_CPU_INLINE_LAMBDA {
                const Measures measures = optimizer.measure(kPass, elements.at(lane), factors);
                firsts[lane] = measures.first;
                seconds[lane] = measures.second;
              });
              add_squares(firsts, count, first_squares);
              add_squares(seconds, count, second_squares);
            });
      });
      const Measures squares{
          hn::ReduceSum(kFloats, first_squares),
          has<Optimizer>(kTwoMeasures) ? hn::ReduceSum(kFloats, second_squares) : 0};
      optimizer.settle(kPass, squares, static_cast<float>(dim), factors);
      measure<kPass + 1>(optimizer, factors);
    }
  }

  HWY_INLINE void apply(const Optimizer& optimizer, RowFactors factors,
                        const RoundingNoise* noise) const {
    gradient.for_each_strip(dim, [&](Strip strip) ROWPOOL_CPU_INLINE_LAMBDA {
      apply_to(strip, optimizer, factors, noise);
    });
  }

  HWY_INLINE void apply_to(Strip strip, const Optimizer& optimizer, RowFactors factors,
                           const RoundingNoise* noise) const {
    const int32_t end = strip.first + strip.width;
    for (int32_t first = strip.first; first < end; first += kBlockColumns) {
      const int32_t width = smaller(end - first, kBlockColumns);
      Block block;
      for_each_vector<float>(width, [&](int32_t offset, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        const int32_t column = first + offset;
        Elements elements = read(strip, column, count);
        for_each_lane([&](int lane) ROWPOOL_CPU_INLINE_LAMBDA {
          Element element = elements.at(lane);
          optimizer.apply(element, factors);
          elements.set(lane, element);
        });
        const auto write = [&](const Lanes& lanes, void* to) ROWPOOL_CPU_INLINE_LAMBDA {
          store<Float32>(vector_of(lanes), to, column, count);
        };
        if (has<Optimizer>(kFirstMoment)) write(elements.first_moments, first_moments);
        if (has<Optimizer>(kSecondMoment)) write(elements.second_moments, second_moments);
        if (type == FloatType::kFloat32) {
          write(elements.weights, weights);
        } else {
          hn::StoreU(vector_of(elements.weights), kFloats, &block[offset]);
        }
      });
      if (type == FloatType::kFloat16) store_block<Float16>(block, width, noise, weights, first);
      if (type == FloatType::kBFloat16) store_block<BFloat16>(block, width, noise, weights, first);
    }
  }
};

// One task's share of the terms.
template <class Optimizer>
class Trainer {
 public:
  Trainer(const Backward& backward, const TermShare& share)
      : backward_(backward),
        options_(backward.problem.optimizer),
        optimizer_(options_, *options_.step),
        noise_(*options_.seed, *options_.step),
        share_(share),
        table_(backward.layout) {}

  // Trains the rows whose terms are all here, and leaves the sums of the others.
  void train_whole_rows() {
    RowSums rows(backward_, share_, Band{});
    while (rows.next()) {
      table_.seek(rows.key(0));
      if (rows.needs_strips()) {
        train_row(rows.key(0), GradientInStrips{rows.sum<float>(0), rows});
        continue;
      }
      train_block(rows);
    }
  }

  void train_split_row() {
    const std::optional<Range> run = share_.split_row();
    if (!run) return;
    const uint32_t key = backward_.terms.key(run->begin);
    table_.seek(key);
    train_row(key, SummedGradient{share_.join<float>(*run, table_->dim)});
  }

 private:
  [[nodiscard]] std::byte* row_of(uint32_t key) const {
    const UpdateProblem& problem = backward_.problem;
    return problem.host.storage_of(*table_, problem.storage) + table_.offset_of(key);
  }

  [[nodiscard]] int64_t bytes_with_state() const {
    const int moments =
        (has<Optimizer>(kFirstMoment) ? 1 : 0) + (has<Optimizer>(kSecondMoment) ? 1 : 0);
    return table_->row_bytes() + (int64_t{moments} * table_->dim * int64_t{sizeof(float)}) +
           (has<Optimizer>(kRowState) ? kLineBytes : 0);
  }

  HWY_INLINE void prefetch_row(uint32_t key) const {
    if (!table_.holds(key)) return;
    prefetch(row_of(key), table_->row_bytes());
    if (has<Optimizer>(kRowState)) __builtin_prefetch(options_.row_state + key);
    const auto request = [&](int moment) ROWPOOL_CPU_INLINE_LAMBDA {
      prefetch(reinterpret_cast<const std::byte*>(moment_of(moment, key)),
               table_->dim * ptrdiff_t{sizeof(float)});
    };
    if (has<Optimizer>(kFirstMoment)) request(0);
    if (has<Optimizer>(kSecondMoment)) request(1);
  }

  [[nodiscard]] float* moment_of(int moment, uint32_t key) const {
    float* of_device = moment == 0 ? options_.first_moment : options_.second_moment;
    float* all = table_->on_host ? backward_.problem.host.store.moments[moment] : of_device;
    return all + table_->first_element + (int64_t{table_.row_of(key)} * table_->dim);
  }

  template <class Gradient>
  [[nodiscard]] HWY_INLINE TrainedRow<Optimizer, Gradient> row_with(uint32_t key,
                                                                    Gradient gradient) const {
    return {row_of(key),
            table_->type,
            table_->dim,
            gradient,
            has<Optimizer>(kFirstMoment) ? moment_of(0, key) : nullptr,
            has<Optimizer>(kSecondMoment) ? moment_of(1, key) : nullptr};
  }

  template <class Gradient>
  [[nodiscard]] HWY_INLINE RowFactors measure(uint32_t key, Gradient gradient) const {
    RowFactors factors = optimizer_.begin(has<Optimizer>(kRowState) ? options_.row_state[key] : 0);
    row_with(key, gradient).template measure<0>(optimizer_, factors);
    if (has<Optimizer>(kRowState)) options_.row_state[key] = factors.state;
    return factors;
  }

  template <class Gradient>
  HWY_INLINE void apply(uint32_t key, Gradient gradient, RowFactors factors) const {
    RoundingNoise noise;
    const bool is_noisy = options_.rounds_stochastically && table_->type != FloatType::kFloat32;
    if (is_noisy) noise = noise_.of_row(table_.index(), table_.row_of(key));
    row_with(key, gradient).apply(optimizer_, factors, is_noisy ? &noise : nullptr);
  }

  // For the few rows that are split or very wide.
  template <class Gradient>
  HWY_NOINLINE void train_row(uint32_t key, Gradient gradient) const {
    apply(key, gradient, measure(key, gradient));
  }

  // Each row is changed while the next one's divisions and square roots are under way.
  HWY_NOINLINE void train_block(const RowSums& rows) const {
    const int distance = prefetch_distance(bytes_with_state());
    const int count = rows.count();
    RowFactors next{};
    for (int row = 0; row <= count; ++row) {
      const RowFactors factors = next;
      if (row < count) {
        if (rows.is_known(row + distance)) prefetch_row(rows.key(row + distance));
        next = measure(rows.key(row), SummedGradient{rows.sum<float>(row)});
      }
      if (row > 0) apply(rows.key(row - 1), SummedGradient{rows.sum<float>(row - 1)}, factors);
    }
  }

  const Backward& backward_;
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
  const int tasks = TaskSums::tasks_for(backward.layout, backward.terms.count());
  log_line("cpu update: ", backward.terms.count(), " ids, ", tasks, " tasks");
  threads.run(tasks, [&](int task) {
    HWY_DYNAMIC_DISPATCH(train_whole_rows)(backward, {backward, tasks, task});
  });
  threads.run(tasks, [&](int task) {
    HWY_DYNAMIC_DISPATCH(train_split_row)(backward, {backward, tasks, task});
  });
}

}  // namespace rowpool::cpu
#endif
