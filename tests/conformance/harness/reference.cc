#include "conformance/harness/reference.h"

#include <algorithm>
#include <cmath>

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

// For each bag, the elements before its result in a pooled output.
Integers result_offsets_of(const Model& model, const Batch& batch) {
  Integers offsets;
  if (const std::optional<Blocks>& blocks = batch.blocks) {
    for (int64_t block = 0; block < blocks->count(); ++block) {
      for (int64_t sample = 0; sample < blocks->bags_in(block); ++sample) {
        offsets.push_back(blocks->output_offsets[block] +
                          (sample * model.dim_of(block / blocks->parts)));
      }
    }
    return offsets;
  }
  const int64_t columns = model.columns();
  int64_t first_column = 0;
  for (int64_t feature = 0; feature < model.num_features(); ++feature) {
    for (int64_t sample = 0; sample < batch.size(model); ++sample) {
      offsets.push_back((sample * columns) + first_column);
    }
    first_column += model.dim_of(feature);
  }
  return offsets;
}

double clamped(double gradient, double max_gradient) {
  if (max_gradient == 0) return gradient;
  const double limit = round_to(ROWPOOL_FLOAT32, max_gradient);
  return std::clamp(gradient, -limit, limit);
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
  const Integers result_offsets = result_offsets_of(model, batch);
  for (int64_t bag = 0; bag < batch.num_bags(); ++bag) {
    const int64_t table = model.table_of(batch.feature_of(model, bag));
    const int64_t begin = batch.offsets[bag];
    const int64_t end = batch.offsets[bag + 1];
    const auto divisor =
        static_cast<double>(model.pooling == ROWPOOL_POOLING_MEAN ? end - begin : 1);
    const bool is_copy = !model.is_pooled() || (end - begin == 1 && batch.weights.empty());
    for (int64_t position = begin; position < end; ++position) {
      const int64_t id = batch.ids[position];
      const double weight = batch.weights.empty() ? 1 : batch.weights[position];
      entries.push_back({target_of(model.tables[table], id, model.repairs()), position, table, id,
                         model.is_pooled() ? result_offsets[bag] : position * columns,
                         weight / divisor, divisor, is_copy});
    }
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

Integers bad_blocks_of(const Model& model, const Batch& batch) {
  if (!batch.blocks) return {};
  const Blocks& blocks = *batch.blocks;
  Integers bad;
  for (int64_t block = 0; block < blocks.count(); ++block) {
    const int64_t first = blocks.first_bags[block];
    const int64_t end = blocks.first_bags[block + 1];
    const int64_t offset = blocks.output_offsets[block];
    const bool has_bags =
        (block == 0 ? first == 0 : first >= 0) && first <= end &&
        (block + 1 == blocks.count() ? end == batch.num_bags() : end <= batch.num_bags());
    if (!has_bags || offset < 0 ||
        blocks.output_size - offset < (end - first) * model.dim_of(block / blocks.parts)) {
      bad.push_back(block);
    }
  }
  return bad;
}

std::vector<bool> written_elements_of(const Model& model, const Batch& batch) {
  std::vector<bool> is_written(batch.output_size(model), !batch.blocks);
  if (!batch.blocks) return is_written;
  const Blocks& blocks = *batch.blocks;
  const Integers bad = bad_blocks_of(model, batch);
  for (int64_t block = 0; block < blocks.count(); ++block) {
    if (std::binary_search(bad.begin(), bad.end(), block)) continue;
    std::fill_n(is_written.begin() + blocks.output_offsets[block],
                blocks.bags_in(block) * model.dim_of(block / blocks.parts), true);
  }
  return is_written;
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
  std::vector<Sum> sums(batch.output_size(model));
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

RowGradients reference_gradients(const Model& model, const std::vector<Batch>& pieces,
                                 double max_gradient) {
  std::map<RowGradients::key_type, std::vector<Sum>> rows;
  for (const Batch& batch : pieces) {
    for (const Entry& entry : entries_of(model, batch)) {
      if (!entry.has_row() || model.tables[entry.table].frozen) continue;
      std::vector<Sum>& sums = rows[{entry.table, entry.row}];
      sums.resize(model.tables[entry.table].dim);
      for (size_t column = 0; column < sums.size(); ++column) {
        sums[column].add(entry.scale *
                         clamped(batch.gradient[entry.first_element + column], max_gradient));
      }
    }
  }
  RowGradients gradients;
  for (const auto& [key, sums] : rows) gradients[key] = estimates_of(model, sums);
  return gradients;
}

Estimates reference_weights_gradient(const Model& model, const Parameters& parameters,
                                     const Batch& batch, double max_gradient) {
  std::vector<Sum> sums(batch.num_ids());
  for (const Entry& entry : entries_of(model, batch)) {
    const int64_t dim = model.tables[entry.table].dim;
    for (int64_t column = 0; entry.has_row() && column < dim; ++column) {
      sums[entry.position].add(parameters.tables[entry.table][(entry.row * dim) + column] *
                               clamped(batch.gradient[entry.first_element + column], max_gradient) /
                               entry.divisor);
    }
  }
  return estimates_of(model, sums);
}

}  // namespace conformance
