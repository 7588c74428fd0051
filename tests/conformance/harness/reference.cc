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

Estimate copy_of(rowpool_dtype dtype, double value, double bias) {
  if (dtype != ROWPOOL_INT8_BACK) return {round_to(scalar_type_of(dtype), value), 0};
  Sum sum;
  sum.add_element(1, value, bias);
  return sum.estimate(/*has_quotients=*/false);
}

Target target_of(const Table& table, int64_t id, bool repairs) {
  // Makes `index` less than `limit`, or -1, and says whether it was bad.
  const auto confine = [&](int64_t& index, int64_t limit) {
    if (index >= ROWPOOL_PRUNED_ID && index < limit) return false;
    index = repairs && limit > 0 ? 0 : -1;
    return true;
  };
  Target target{id, false, false};
  target.is_bad_id = confine(target.row, table.id_limit());
  if (target.row >= 0 && !table.remapping.empty()) {
    target.row = table.remapping[target.row];
    target.is_bad_entry = confine(target.row, table.rows);
  }
  return target;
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
        const bool is_copy = !model.is_pooled() || (end - begin == 1 && batch.weights.empty());
        entries.push_back({target_of(model.tables[table], id, model.repairs()), position, table, id,
                           first_element, scale, is_copy});
      }
    }
    first_column += model.tables[table].dim;
  }
  return entries;
}

std::vector<Entry> bad_ids_of(const Model& model, const Batch& batch) {
  std::vector<Entry> bad;
  for (const Entry& entry : entries_of(model, batch)) {
    if (entry.is_bad_id || entry.is_bad_entry) bad.push_back(entry);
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

RepairedBatch repair_offsets(const Batch& given) {
  const int64_t num_ids = given.num_ids();
  RepairedBatch repaired{given, given.offsets.back() == num_ids ? 0 : 1, false};
  Integers& offsets = repaired.batch.offsets;
  offsets.back() = num_ids;
  for (int64_t bag = 0; bag < given.num_bags(); ++bag) {
    const int64_t begin = std::clamp<int64_t>(offsets[bag], 0, num_ids);
    const int64_t end = std::clamp<int64_t>(offsets[bag + 1], 0, num_ids);
    if (begin != offsets[bag] || end != offsets[bag + 1] || end < begin) ++repaired.faults;
    repaired.had_fall = repaired.had_fall || end < begin;
    offsets[bag] = begin;
    offsets[bag + 1] = std::max(begin, end);
  }
  return repaired;
}

Estimates reference_forward(const Model& model, const Parameters& parameters, const Batch& batch) {
  const std::vector<Entry> entries = entries_of(model, batch);
  const auto for_each_element = [&](bool of_copies, const auto& visit) {
    for (const Entry& entry : entries) {
      if (!entry.has_row() || entry.is_copy != of_copies) continue;
      const int64_t dim = model.tables[entry.table].dim;
      const double* row = &parameters.tables[entry.table][entry.row * dim];
      const double bias = parameters.biases[entry.table][entry.row];
      for (int64_t column = 0; column < dim; ++column) {
        visit(entry, entry.first_element + column, row[column], bias);
      }
    }
  };
  std::vector<Sum> sums(batch.output_rows(model) * model.columns());
  for_each_element(/*of_copies=*/false,
                   [&](const Entry& entry, int64_t at, double value, double bias) {
                     sums[at].add_element(entry.scale, value, bias);
                   });
  Estimates output = estimates_of(model, sums);
  for_each_element(/*of_copies=*/true,
                   [&](const Entry& entry, int64_t at, double value, double bias) {
                     output[at] = copy_of(model.tables[entry.table].dtype, value, bias);
                   });
  return output;
}

UpdatedParameters reference_update(const Model& model, const Optimizer& optimizer,
                                   const Parameters& before, const std::vector<Batch>& pieces) {
  std::map<std::pair<int64_t, int64_t>, std::vector<Sum>> gradients;  // By table and row.
  for (const Batch& batch : pieces) {
    for (const Entry& entry : entries_of(model, batch)) {
      if (!entry.has_row()) continue;
      std::vector<Sum>& sums = gradients[{entry.table, entry.row}];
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
