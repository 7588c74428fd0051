#pragma once

#include <cmath>
#include <cstdint>

#include "core/host_device.h"
#include "rowpool/rowpool.h"

// An optimizer is one rule on one row, whose summed gradient is g. A back end calls
//   factor = rule.begin_row(state, mean(g * g))   once, then
//   weight = rule.apply(weight, g, factor)        on each element.
// Without kHasRowState, the back end skips the state and the mean.
namespace rowpool {

// The rules that move a row against its gradient, by a factor for the whole row.
struct Descent {
  ROWPOOL_HOST_DEVICE static float apply(float weight, float gradient, float factor) {
    return weight - (factor * gradient);
  }
};

struct Sgd : Descent {
  static constexpr const char* kName = "sgd";
  static constexpr bool kHasRowState = false;

  float learning_rate;

  ROWPOOL_HOST_DEVICE explicit Sgd(const rowpool_optimizer& options)
      : learning_rate(*options.learning_rate) {}

  ROWPOOL_HOST_DEVICE float begin_row(float& /*state*/, float /*mean_square*/) const {
    return learning_rate;
  }
};

struct RowwiseAdagrad : Descent {
  static constexpr const char* kName = "row-wise adagrad";
  static constexpr bool kHasRowState = true;

  float learning_rate;
  float epsilon;

  ROWPOOL_HOST_DEVICE explicit RowwiseAdagrad(const rowpool_optimizer& options)
      : learning_rate(*options.learning_rate), epsilon(options.epsilon) {}

  ROWPOOL_HOST_DEVICE float begin_row(float& state, float mean_square) const {
    state += mean_square;
    const float divisor = sqrtf(state) + epsilon;
    return divisor == 0.0F ? 0.0F : learning_rate / divisor;  // No gradient yet, and no epsilon.
  }
};

template <class T>
struct TypeTag {
  using Type = T;
};

// Calls visit(TypeTag<Optimizer>) for `kind`. Returns false if there is no such optimizer.
template <class Visitor>
bool visit_optimizer(rowpool_optimizer_kind kind, const Visitor& visit) {
  switch (kind) {
    case ROWPOOL_OPTIMIZER_SGD:
      visit(TypeTag<Sgd>{});
      return true;
    case ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD:
      visit(TypeTag<RowwiseAdagrad>{});
      return true;
    default:
      return false;
  }
}

}  // namespace rowpool
