#include "ops/optimizer_checks.h"

#include <algorithm>
#include <limits>

namespace rowpool {

float check_setting(double value, const char* name) {
  using Limits = std::numeric_limits<float>;
  require(value >= 0 && value <= Limits::max(), name, " is ", value,
          "; it must be finite and at least 0");
  return value == 0 ? 0 : std::max(static_cast<float>(value), Limits::denorm_min());
}

CheckedOptimizer check_optimizer(const TableLayout& layout, const rowpool_optimizer& given,
                                 const HostTables& host) {
  unsigned parts = 0;
  const char* rule = nullptr;
  const bool known = visit_optimizer(given.kind, [&](auto tag) {
    parts = decltype(tag)::Type::kParts;
    rule = decltype(tag)::Type::kName;
  });
  require(known, "optimizer.kind is ", given.kind, ", which names no optimizer");
  require(
      given.rounding == ROWPOOL_ROUNDING_STOCHASTIC || given.rounding == ROWPOOL_ROUNDING_NEAREST,
      "rounding is ", given.rounding, "; it must be stochastic or nearest");

  for (const int index : {0, 1}) {
    const bool is_needed = (parts & (index == 0 ? kFirstMoment : kSecondMoment)) != 0;
    require(!is_needed || layout.host_elements == 0 || host.store.moments[index] != nullptr,
            "host.", index == 0 ? "first" : "second", "_moment is NULL, but ", rule, " has one");
  }

  const auto setting = [&](Part part, double value, const char* name) {
    const float checked = check_setting(value, name);
    require(value == 0 || (parts & part) != 0, name, " is ", value, ", but ", rule, " has none");
    return checked;
  };
  const auto average = [&](double beta, const char* name) {
    setting(kBetas, beta, name);
    require(beta < 1, name, " is ", beta, "; it must be below 1");
    return Average::with(beta);
  };
  const auto state = [&](Part part, const char* name, const float* data, size_t bytes) {
    const int64_t count = part == kRowState ? layout.total_rows : layout.device_elements;
    return check_buffer(name, data, bytes, (parts & part) == 0 ? 0 : count * sizeof(float),
                        sizeof(float));
  };
  return {{given.kind, given.rounding == ROWPOOL_ROUNDING_STOCHASTIC,
           setting(kMaxNormAndDecoupling, given.decoupled_decay, "decoupled_decay") != 0,
           given.learning_rate, given.step, given.seed, given.row_state, given.first_moment,
           given.second_moment, average(given.beta1, "beta1"), average(given.beta2, "beta2"),
           setting(kEpsilon, given.epsilon, "epsilon"),
           setting(kMomentumAndTrust, given.momentum, "momentum"),
           setting(kMomentumAndTrust, given.trust, "trust"),
           setting(kWeightDecay, given.weight_decay, "weight_decay"),
           setting(kMaxNormAndDecoupling, given.max_norm, "max_norm")},
          state(kRowState, "row_state", given.row_state, given.row_state_bytes),
          state(kFirstMoment, "first_moment", given.first_moment, given.first_moment_bytes),
          state(kSecondMoment, "second_moment", given.second_moment, given.second_moment_bytes),
          check_array("step", given.step, 1, sizeof(*given.step)),
          check_array("learning_rate", given.learning_rate, 1, sizeof(*given.learning_rate)),
          check_array("seed", given.seed, 1, sizeof(*given.seed))};
}

}  // namespace rowpool
