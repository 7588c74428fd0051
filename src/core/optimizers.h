#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"
#include "rowpool/rowpool.h"

// An optimizer is one rule on one row; rowpool.h has the formulas. A back end does this:
//
//   RowFactors row = rule.begin(the row's state);
//   for (pass = 0; pass < rule.passes(); ++pass)
//     rule.settle(pass, the sums of the squares of rule.measure(pass, element, row), dim, row);
//   rule.apply(element, row) on each element, and stores it and row.state.
//
// Nothing is stored before the last step, so a wide row can be read again for each pass.
namespace rowpool {

// An exponential moving average.
struct Average {
  float keep;
  float take;  // 1 - keep and log(keep) would lose digits if they came from a float.
  float log_keep;

  static Average with(double beta) {
    return {static_cast<float>(beta), static_cast<float>(1 - beta),
            static_cast<float>(std::log(beta))};
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE float next(float average, float value) const {
    return (keep * average) + (take * value);
  }

  // Undoes the pull toward the first value, 0.
  [[nodiscard]] ROWPOOL_HOST_DEVICE float correction(int64_t earlier_steps) const {
    return -1 / expm1f((static_cast<float>(larger<int64_t>(earlier_steps, 0)) + 1) * log_keep);
  }
};

// A checked rowpool_optimizer.
struct OptimizerOptions {
  rowpool_optimizer_kind kind;
  bool rounds_stochastically;
  bool decouples_decay;
  const float* learning_rate;
  int64_t* step;
  const int64_t* seed;
  float* row_state;
  float* first_moment;
  float* second_moment;
  Average first;
  Average second;
  float epsilon;
  float momentum;
  float trust;
  float weight_decay;
  float max_norm;
};

struct Element {
  float weight;
  float gradient;
  float first_moment;
  float second_moment;
};

// What a rule knows about a whole row.
struct RowFactors {
  float state;
  float rate;
  float other;  // Each rule says what.
};

struct Measures {
  float first;
  float second;
};

// What a rule has. The settings that it lacks are refused, and the state that it lacks is skipped.
enum Part : uint16_t {
  kRowState = 1 << 0,
  kFirstMoment = 1 << 1,
  kSecondMoment = 1 << 2,
  kTwoMeasures = 1 << 3,
  kEpsilon = 1 << 4,
  kBetas = 1 << 5,
  kMomentumAndTrust = 1 << 6,
  kWeightDecay = 1 << 7,
  kMaxNormAndDecoupling = 1 << 8,
};

template <unsigned kOwnParts, int kOwnPasses>
class Rule {
 public:
  static constexpr unsigned kParts = kOwnParts;
  static constexpr int kMostPasses = kOwnPasses;

  // `options` outlives the rule. `step` is the number of earlier updates.
  ROWPOOL_HOST_DEVICE Rule(const OptimizerOptions& options, int64_t /*step*/)
      : options_(options), learning_rate_(*options.learning_rate) {}

  [[nodiscard]] ROWPOOL_HOST_DEVICE RowFactors begin(float state) const {
    return {state, learning_rate_, 1};
  }
  [[nodiscard]] ROWPOOL_HOST_DEVICE int passes() const { return kMostPasses; }
  [[nodiscard]] ROWPOOL_HOST_DEVICE Measures measure(int /*pass*/, Element /*element*/,
                                                     const RowFactors& /*row*/) const {
    return {};
  }
  ROWPOOL_HOST_DEVICE void settle(int /*pass*/, Measures /*squares*/, float /*dim*/,
                                  RowFactors& /*row*/) const {}

 protected:
  [[nodiscard]] ROWPOOL_HOST_DEVICE const OptimizerOptions& options() const { return options_; }

  ROWPOOL_HOST_DEVICE static float quotient(float value, float divisor) {
    const float result = value / divisor;  // Unconditional, so that a CPU's loop is vectorized.
    return divisor == 0 ? 0 : result;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE float over_root(float value, float square) const {
    // A tiny epsilon must not give infinity, which a gradient of 0 would turn into NaN.
    return smaller(quotient(value, sqrtf(square) + options_.epsilon), FLT_MAX);
  }

 private:
  const OptimizerOptions& options_;
  float learning_rate_;
};

// The rules hide the defaults of Rule on purpose.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)

struct Sgd : Rule<0, 0> {
  static constexpr const char* kName = "sgd";
  using Rule::Rule;

  ROWPOOL_HOST_DEVICE static void apply(Element& element, const RowFactors& row) {
    element.weight -= row.rate * element.gradient;
  }
};

struct Adagrad : Rule<kSecondMoment | kEpsilon, 0> {
  static constexpr const char* kName = "adagrad";
  using Rule::Rule;

  ROWPOOL_HOST_DEVICE void apply(Element& element, const RowFactors& row) const {
    element.second_moment += element.gradient * element.gradient;
    element.weight -= row.rate * over_root(element.gradient, element.second_moment);
  }
};

// `other` is the share of the row that decay and max_norm leave.
struct RowwiseAdagrad : Rule<kRowState | kEpsilon | kWeightDecay | kMaxNormAndDecoupling, 2> {
  static constexpr const char* kName = "row-wise adagrad";
  using Rule::Rule;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int passes() const { return options().max_norm > 0 ? 2 : 1; }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Measures measure(int pass, Element element,
                                                     const RowFactors& row) const {
    const float l2 = options().decouples_decay ? 0 : options().weight_decay;
    if (pass == 0) return {element.gradient + (l2 * element.weight), 0};
    apply(element, row);
    return {element.weight, 0};
  }

  ROWPOOL_HOST_DEVICE void settle(int pass, Measures squares, float dim, RowFactors& row) const {
    if (pass == 0) {
      row.state += squares.first / dim;
      const float rate = over_root(row.rate, row.state);
      row.other = 1 - ((options().decouples_decay ? row.rate : rate) * options().weight_decay);
      row.rate = rate;
    } else if (const float norm = sqrtf(squares.first); norm > options().max_norm) {
      const float shrink = options().max_norm / norm;
      row.rate *= shrink;
      row.other *= shrink;
    }
  }

  ROWPOOL_HOST_DEVICE static void apply(Element& element, const RowFactors& row) {
    element.weight = (row.other * element.weight) - (row.rate * element.gradient);
  }
};

template <bool kRowwise>
using AdamRule =
    Rule<kFirstMoment | (kRowwise ? kRowState : kSecondMoment) | kEpsilon | kBetas | kWeightDecay,
         kRowwise ? 1 : 0>;

// With kRowwise, `other` is what the first moment is multiplied by.
template <bool kRowwise>
class Adam : public AdamRule<kRowwise> {
 public:
  static constexpr const char* kName = kRowwise ? "partial row-wise adam" : "adam";

  ROWPOOL_HOST_DEVICE Adam(const OptimizerOptions& options, int64_t step)
      : AdamRule<kRowwise>(options, step),
        first_correction_(options.first.correction(step)),
        second_correction_(options.second.correction(step)) {}

  [[nodiscard]] ROWPOOL_HOST_DEVICE Measures measure(int /*pass*/, Element element,
                                                     const RowFactors& /*row*/) const {
    return {element.gradient, 0};
  }

  ROWPOOL_HOST_DEVICE void settle(int /*pass*/, Measures squares, float dim,
                                  RowFactors& row) const {
    row.state = this->options().second.next(row.state, squares.first / dim);
    row.other = factor_for(row.state);
  }

  ROWPOOL_HOST_DEVICE void apply(Element& element, const RowFactors& row) const {
    const float direction = advance(element, row);
    element.weight -= row.rate * direction;
  }

 protected:
  // Moves the element's moments on, and returns its direction.
  ROWPOOL_HOST_DEVICE float advance(Element& element, const RowFactors& row) const {
    const OptimizerOptions& options = this->options();
    const float gradient = element.gradient;
    element.first_moment = options.first.next(element.first_moment, gradient);
    element.second_moment = options.second.next(element.second_moment, gradient * gradient);
    const float factor = kRowwise ? row.other : factor_for(element.second_moment);
    return (factor * element.first_moment) + (options.weight_decay * element.weight);
  }

 private:
  [[nodiscard]] ROWPOOL_HOST_DEVICE float factor_for(float second_moment) const {
    return this->over_root(first_correction_, second_moment * second_correction_);
  }

  float first_correction_;
  float second_correction_;
};

// Adam, and one more pass, which sets the rate.
template <bool kRowwise>
struct Lamb : Adam<kRowwise> {
  using Base = Adam<kRowwise>;
  static constexpr const char* kName = kRowwise ? "partial row-wise lamb" : "lamb";
  static constexpr unsigned kParts = Base::kParts | kTwoMeasures;
  static constexpr int kMostPasses = Base::kMostPasses + 1;
  using Base::Base;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int passes() const { return kMostPasses; }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Measures measure(int pass, Element element,
                                                     const RowFactors& row) const {
    if (pass < Base::kMostPasses) return Base::measure(pass, element, row);
    return {element.weight, this->advance(element, row)};
  }

  ROWPOOL_HOST_DEVICE void settle(int pass, Measures squares, float dim, RowFactors& row) const {
    if (pass < Base::kMostPasses) {
      Base::settle(pass, squares, dim, row);
    } else if (squares.first != 0 && squares.second != 0) {
      row.rate *= sqrtf(squares.first) / sqrtf(squares.second);
    }
  }
};

struct Lars : Rule<kFirstMoment | kTwoMeasures | kMomentumAndTrust | kWeightDecay, 1> {
  static constexpr const char* kName = "lars";
  using Rule::Rule;

  ROWPOOL_HOST_DEVICE static Measures measure(int /*pass*/, Element element,
                                              const RowFactors& /*row*/) {
    return {element.weight, element.gradient};
  }

  ROWPOOL_HOST_DEVICE void settle(int /*pass*/, Measures squares, float /*dim*/,
                                  RowFactors& row) const {
    const float norm = sqrtf(squares.first);
    if (norm == 0) return;
    row.rate *=
        quotient(options().trust * norm, sqrtf(squares.second) + (options().weight_decay * norm));
  }

  ROWPOOL_HOST_DEVICE void apply(Element& element, const RowFactors& row) const {
    const float decayed = element.gradient + (options().weight_decay * element.weight);
    element.first_moment = (options().momentum * element.first_moment) + (row.rate * decayed);
    element.weight -= element.first_moment;
  }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

template <class Optimizer>
ROWPOOL_HOST_DEVICE constexpr bool has(Part part) {
  return (Optimizer::kParts & part) != 0;
}

template <class T>
struct TypeTag {
  using Type = T;
};

// Calls visit(TypeTag<Optimizer>) for `kind`. Returns false if there is no such optimizer.
template <class Visitor>
bool visit_optimizer(rowpool_optimizer_kind kind, const Visitor& visit) {
  const auto match = [&](rowpool_optimizer_kind own, auto tag) {
    if (own == kind) visit(tag);
    return own == kind;
  };
  return match(ROWPOOL_OPTIMIZER_SGD, TypeTag<Sgd>{}) ||
         match(ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, TypeTag<RowwiseAdagrad>{}) ||
         match(ROWPOOL_OPTIMIZER_ADAGRAD, TypeTag<Adagrad>{}) ||
         match(ROWPOOL_OPTIMIZER_ADAM, TypeTag<Adam<false>>{}) ||
         match(ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM, TypeTag<Adam<true>>{}) ||
         match(ROWPOOL_OPTIMIZER_LAMB, TypeTag<Lamb<false>>{}) ||
         match(ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB, TypeTag<Lamb<true>>{}) ||
         match(ROWPOOL_OPTIMIZER_LARS, TypeTag<Lars>{});
}

}  // namespace rowpool
