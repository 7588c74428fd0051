#include "conformance/harness/optimizer_reference.h"

#include <algorithm>
#include <cmath>

namespace conformance {
namespace {

// Arithmetic that carries its error along. Each operation is allowed two roundings at the size of
// its operands, so that a back end may rearrange a formula, and a quotient or a root twice that.
constexpr double kSlack = 2 * kRoundoff;

Estimate setting(double value) { return {value, kRoundoff * value}; }

// Nothing times an unbounded error is nothing.
double times(double a, double b) { return a == 0 || b == 0 ? 0 : std::abs(a * b); }

Estimate operator+(Estimate a, Estimate b) {
  return {a.value + b.value,
          a.error + b.error + (kSlack * (std::abs(a.value) + std::abs(b.value)))};
}

Estimate operator-(Estimate a, Estimate b) { return a + Estimate{-b.value, b.error}; }

Estimate operator*(Estimate a, Estimate b) {
  return {a.value * b.value, times(a.error, b.value) + times(a.value, b.error) +
                                 times(a.error, b.error) + times(kSlack * a.value, b.value)};
}

// The divisor is never negative. A quotient whose divisor is 0 is 0.
Estimate operator/(Estimate a, Estimate b) {
  const double value = b.value == 0 ? 0 : a.value / b.value;
  if (b.value <= b.error) return {value, b.error == 0 ? 0 : kInfinity};
  return {value,
          ((a.error + times(value, b.error)) / (b.value - b.error)) + times(2 * kSlack, value)};
}

Estimate root(Estimate a) {
  const double value = std::sqrt(a.value);
  const double error = std::max(value - std::sqrt(std::max(a.value - a.error, 0.0)),
                                std::sqrt(a.value + a.error) - value);
  return {value, error + (2 * kSlack * value)};
}

Estimate sum_of_squares(const Estimates& row) {
  Estimate sum{0, 0};
  for (const auto [value, error] : row) {
    sum.value += value * value;
    sum.error += times(error, (2 * std::abs(value)) + error);
  }
  return {sum.value, sum.error + (static_cast<double>(row.size()) * kRoundoff * sum.value)};
}

Estimate norm(const Estimates& row) { return root(sum_of_squares(row)); }

Estimate mean_square(const Estimates& row) {
  return sum_of_squares(row) / Estimate{static_cast<double>(row.size()), 0};
}

// A row and its state. What the rule lacks is null.
struct Row {
  Estimates w, g;
  Estimate* s;
  Estimate* m;
  Estimate* v;
};

class Rule {
 public:
  Rule(const Optimizer& optimizer, int64_t step)
      : optimizer_(optimizer),
        step_(static_cast<double>(step)),
        lr_{optimizer.learning_rate, 0},
        wd_(setting(optimizer.has_weight_decay() ? optimizer.weight_decay : 0)),
        epsilon_(setting(optimizer.epsilon)) {}

  void apply(Row& row) const {
    if (optimizer_.is_rowwise_adagrad()) {
      rowwise_adagrad(row);
    } else if (optimizer_.is_adagrad()) {
      adagrad(row);
    } else if (optimizer_.has_betas()) {
      adam(row);
    } else if (optimizer_.is_lars()) {
      lars(row);
    } else {
      descend(row.w, lr_, row.g);
    }
  }

 private:
  static void descend(Estimates& w, Estimate rate, const Estimates& direction) {
    for (size_t at = 0; at < w.size(); ++at) w[at] = w[at] - (rate * direction[at]);
  }

  [[nodiscard]] Estimates plus_decay(Estimates direction, const Estimates& w) const {
    for (size_t at = 0; wd_.value != 0 && at < w.size(); ++at) {
      direction[at] = direction[at] + (wd_ * w[at]);
    }
    return direction;
  }

  void adagrad(Row& row) const {
    for (size_t at = 0; at < row.w.size(); ++at) {
      row.v[at] = row.v[at] + (row.g[at] * row.g[at]);
      row.g[at] = row.g[at] / (root(row.v[at]) + epsilon_);
    }
    descend(row.w, lr_, row.g);
  }

  void rowwise_adagrad(Row& row) const {
    if (optimizer_.decoupled_decay) {
      descend(row.w, lr_ * wd_, Estimates(row.w));
    } else {
      row.g = plus_decay(row.g, row.w);
    }
    *row.s = *row.s + mean_square(row.g);
    descend(row.w, lr_ / (root(*row.s) + epsilon_), row.g);

    const Estimate length = norm(row.w);
    if (optimizer_.max_norm == 0 || length.value + length.error < optimizer_.max_norm) return;
    Estimate factor = setting(optimizer_.max_norm) / length;
    factor.value = length.value > optimizer_.max_norm ? factor.value : 1;
    for (Estimate& element : row.w) element = element * factor;
  }

  // Moves an average, and returns it without its bias.
  [[nodiscard]] Estimate advance(Estimate& average, double beta, Estimate sample) const {
    average = (setting(beta) * average) + (setting(1 - beta) * sample);
    const double correction = 1 - std::pow(beta, step_);
    return average / Estimate{correction, 4 * kSlack * correction};
  }

  void adam(Row& row) const {
    const Estimate of_row =
        row.s == nullptr ? Estimate{} : advance(*row.s, optimizer_.beta2, mean_square(row.g));
    Estimates u;
    for (size_t at = 0; at < row.w.size(); ++at) {
      const Estimate g = row.g[at];
      const Estimate v = row.s == nullptr ? advance(row.v[at], optimizer_.beta2, g * g) : of_row;
      u.push_back(advance(row.m[at], optimizer_.beta1, g) / (root(v) + epsilon_));
    }
    u = plus_decay(u, row.w);
    const Estimate of_w = norm(row.w);
    const Estimate of_u = norm(u);
    const bool scales =
        optimizer_.is_lamb() && of_w.value != 0 && (of_u.value != 0 || of_u.error != 0);
    descend(row.w, scales ? lr_ * (of_w / of_u) : lr_, u);
  }

  void lars(Row& row) const {
    const Estimate of_w = norm(row.w);
    const Estimate t = of_w.value == 0
                           ? Estimate{1, 0}
                           : setting(optimizer_.trust) * of_w / (norm(row.g) + (wd_ * of_w));
    const Estimates direction = plus_decay(row.g, row.w);
    for (size_t at = 0; at < row.w.size(); ++at) {
      row.m[at] = (setting(optimizer_.momentum) * row.m[at]) + (lr_ * t * direction[at]);
      row.w[at] = row.w[at] - row.m[at];
    }
  }

  const Optimizer& optimizer_;
  double step_;
  Estimate lr_, wd_, epsilon_;
};

Estimate* state_at(Estimates& state, int64_t index) {
  return state.empty() ? nullptr : &state[index];
}

}  // namespace

UpdatedParameters reference_update(const Model& model, const Optimizer& optimizer,
                                   const Parameters& before, const RowGradients& gradients) {
  UpdatedParameters after{{},
                          unchanged(before.row_state),
                          unchanged(before.first_moment),
                          unchanged(before.second_moment)};
  Integers first_rows = {0};
  Integers first_elements = {0};
  for (size_t table = 0; table < model.tables.size(); ++table) {
    const Table& shape = model.tables[table];
    after.tables.push_back(unchanged(before.tables[table]));
    first_rows.push_back(first_rows.back() + shape.rows);
    first_elements.push_back(first_elements.back() + (shape.rows * shape.dim));
  }
  const Rule rule(optimizer, before.step + 1);
  for (const auto& [key, gradient] : gradients) {
    const auto [table, index] = key;
    const int64_t dim = model.tables[table].dim;
    const int64_t element = first_elements[table] + (index * dim);
    const auto stored = after.tables[table].begin() + (index * dim);
    Row row{{stored, stored + dim},
            gradient,
            state_at(after.row_state, first_rows[table] + index),
            state_at(after.first_moment, element),
            state_at(after.second_moment, element)};
    rule.apply(row);
    std::copy(row.w.begin(), row.w.end(), stored);
  }
  return after;
}

}  // namespace conformance
