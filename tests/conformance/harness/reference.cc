#include "conformance/harness/reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace conformance {
namespace {

Estimates estimates_of(const Model& model, const std::vector<Sum>& sums) {
  Estimates estimates;
  estimates.reserve(sums.size());
  for (const Sum& sum : sums) {
    estimates.push_back(sum.estimate(model.pooling == ROWPOOL_POOLING_MEAN));
  }
  return estimates;
}

// Adds to a row's state, and returns the factor on its gradient.
Estimate advance_adagrad(const Optimizer& optimizer, const Estimates& gradient, Estimate& state) {
  const auto dim = static_cast<double>(gradient.size());
  for (const auto [value, error] : gradient) {
    state.value += value * value / dim;
    state.error += error * ((2 * std::abs(value)) + error) / dim;
  }
  state.error += (dim + 4) * kRoundoff * state.value;
  const auto factor = [&](double sum) {
    return optimizer.learning_rate / (std::sqrt(std::max(sum, 0.0)) + optimizer.epsilon);
  };
  return {factor(state.value),
          std::abs(factor(state.value - state.error) - factor(state.value + state.error))};
}

}  // namespace

Estimates unchanged(const Values& values) {
  Estimates estimates;
  estimates.reserve(values.size());
  for (const double value : values) estimates.push_back({value, 0});
  return estimates;
}

std::vector<Entry> entries_of(const Model& model, const Batch& batch) {
  std::vector<Entry> entries;
  const int64_t columns = model.columns();
  const int64_t size = batch.size(model);
  int64_t first_column = 0;
  for (int64_t feature = 0; feature < model.num_features(); ++feature) {
    const int64_t table = model.table_of(feature);
    for (int64_t sample = 0; sample < size; ++sample) {
      const int64_t begin = batch.offsets[(feature * size) + sample];
      const int64_t end = batch.offsets[(feature * size) + sample + 1];
      for (int64_t position = begin; position < end; ++position) {
        const int64_t id = batch.ids[position];
        double scale = batch.weights.empty() ? 1 : batch.weights[position];
        if (model.pooling == ROWPOOL_POOLING_MEAN) scale /= static_cast<double>(end - begin);
        const int64_t first_element =
            model.is_pooled() ? (sample * columns) + first_column : position * columns;
        entries.push_back(
            {position, table, id, first_element, scale, id >= 0 && id < model.tables[table].rows});
      }
    }
    first_column += model.tables[table].dim;
  }
  return entries;
}

std::vector<Entry> bad_ids_of(const Model& model, const Batch& batch) {
  std::vector<Entry> bad;
  for (const Entry& entry : entries_of(model, batch)) {
    if (!entry.has_row && entry.id != ROWPOOL_PRUNED_ID) bad.push_back(entry);
  }
  return bad;
}

Integers suspect_offsets_of(const Batch& batch) {
  Integers positions;
  for (int64_t bag = 0; bag < batch.num_bags(); ++bag) {
    const int64_t begin = batch.offsets[bag];
    const int64_t end = batch.offsets[bag + 1];
    if (begin < 0 || (bag == 0 && begin != 0) || end < begin || end > batch.num_ids()) {
      positions.insert(positions.end(), {bag, bag + 1});
    }
  }
  return positions;
}

Estimates reference_forward(const Model& model, const Parameters& parameters, const Batch& batch) {
  std::vector<Sum> sums(batch.output_rows(model) * model.columns());
  for (const Entry& entry : entries_of(model, batch)) {
    if (!entry.has_row) continue;
    const int64_t dim = model.tables[entry.table].dim;
    const double* row = &parameters.tables[entry.table][entry.id * dim];
    for (int64_t column = 0; column < dim; ++column) {
      sums[entry.first_element + column].add(entry.scale * row[column]);
    }
  }
  Estimates output = estimates_of(model, sums);
  if (!model.is_pooled()) {
    for (Estimate& copied : output) copied.error = 0;
  }
  return output;
}

UpdatedParameters reference_update(const Model& model, const Optimizer& optimizer,
                                   const Parameters& before, const std::vector<Batch>& pieces) {
  std::map<std::pair<int64_t, int64_t>, std::vector<Sum>> gradients;  // By table and row.
  for (const Batch& batch : pieces) {
    for (const Entry& entry : entries_of(model, batch)) {
      if (!entry.has_row) continue;
      std::vector<Sum>& sums = gradients[{entry.table, entry.id}];
      sums.resize(model.tables[entry.table].dim);
      for (size_t column = 0; column < sums.size(); ++column) {
        sums[column].add(entry.scale * batch.gradient[entry.first_element + column]);
      }
    }
  }

  UpdatedParameters after{{}, unchanged(before.row_state)};
  Integers first_state = {0};
  for (size_t table = 0; table < model.tables.size(); ++table) {
    after.tables.push_back(unchanged(before.tables[table]));
    first_state.push_back(first_state.back() + model.tables[table].rows);
  }
  for (const auto& [key, sums] : gradients) {
    const auto [table, row] = key;
    const Estimates gradient = estimates_of(model, sums);
    const Estimate factor =
        optimizer.has_state()
            ? advance_adagrad(optimizer, gradient, after.row_state[first_state[table] + row])
            : Estimate{optimizer.learning_rate, 0};
    for (size_t column = 0; column < gradient.size(); ++column) {
      const auto [value, error] = gradient[column];
      Estimate& weight = after.tables[table][(row * gradient.size()) + column];
      const double change = factor.value * value;
      weight.error = (factor.error * (std::abs(value) + error)) + (std::abs(factor.value) * error) +
                     (kRoundoff * ((2 * std::abs(weight.value)) + (10 * std::abs(change))));
      weight.value -= change;
    }
  }
  return after;
}

}  // namespace conformance
