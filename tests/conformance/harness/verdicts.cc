#include "conformance/harness/verdicts.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace conformance {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

bool is_of_values(const rowpool_fault& fault) {
  return fault.kind == ROWPOOL_FAULT_NOT_FINITE || fault.kind == ROWPOOL_FAULT_RANGE;
}

bool describes(const std::string& message, const rowpool_fault& fault) {
  const auto says = [&](const std::string& words) {
    return message.find(words) != std::string::npos;
  };
  const std::string position = std::to_string(fault.position) + ' ';
  if (is_of_values(fault)) {
    return says("row " + position) && says("NaN") == (fault.kind == ROWPOOL_FAULT_NOT_FINITE);
  }
  if (fault.kind == ROWPOOL_FAULT_BLOCK) return says("block " + position);
  const std::string value = std::to_string(fault.value);
  if (fault.kind == ROWPOOL_FAULT_START) return says("start " + value + " at position " + position);
  if (fault.op == ROWPOOL_OPERATOR_ROPE) {
    return says((fault.kind == ROWPOOL_FAULT_SLOT ? "slot " : "position ") + value + " of token " +
                position) &&
           (fault.table == 0 ? !says("axis") : says("axis " + std::to_string(fault.table)));
  }
  return says((fault.kind == ROWPOOL_FAULT_OFFSET ? "offset " : "id ") + value + " at position " +
              position) &&
         says("table " + std::to_string(fault.table)) &&
         says("remapped") == (fault.kind == ROWPOOL_FAULT_REMAPPING);
}

bool is_recorded(const rowpool_fault& found, const rowpool_fault& fault) {
  return found.op == fault.op && found.kind == fault.kind && found.table == fault.table &&
         found.position == fault.position && (is_of_values(fault) || found.value == fault.value) &&
         describes(found.message, fault);
}

Faults id_faults_of(const Model& model, const Batch& batch, rowpool_operator op) {
  Faults faults;
  for (const Entry& entry : bad_ids_of(model, batch)) {
    add_id_faults(faults, op, entry, entry.table, entry.position, entry.id);
  }
  return faults;
}

Faults block_faults_of(const Model& model, const Batch& batch, rowpool_operator op) {
  if (!batch.blocks) return {};
  Faults faults;
  for (const int64_t block : bad_blocks_of(model, batch)) {
    faults.push_back({0,
                      0,
                      op,
                      ROWPOOL_FAULT_BLOCK,
                      model.table_of(block / batch.blocks->parts),
                      block,
                      batch.blocks->output_offsets[block],
                      {}});
  }
  return faults;
}

// The call succeeds everywhere. A GPU may count bad offsets, and the ids in their bags, in its way.
AssertionResult reports_repairs(const Tables& tables, const Batch& batch, rowpool_operator op,
                                rowpool_status status) {
  if (status != ROWPOOL_OK) return AssertionFailure() << rowpool_last_error();
  const RepairedBatch repaired = repair_offsets(batch);
  const Faults of_ids = id_faults_of(tables.model, repaired.batch, op);
  const int64_t count = repaired.faults + static_cast<int64_t>(of_ids.size());
  const rowpool_fault found = tables.take_fault();
  if (!tables.device.is_cpu() && repaired.faults > 0 && found.count > 0) return AssertionSuccess();
  if (found.count != count) {
    return AssertionFailure() << "the record counts " << found.count << " repairs, not " << count
                              << ". " << found.message;
  }
  const bool is_offset = repaired.faults > 0 && found.op == op &&
                         found.kind == ROWPOOL_FAULT_OFFSET && found.position >= 0 &&
                         found.position <= batch.num_bags() &&
                         found.value == batch.offsets[found.position];
  const auto is_found = [&](const rowpool_fault& fault) { return is_recorded(found, fault); };
  if (count == 0 || is_offset || std::any_of(of_ids.begin(), of_ids.end(), is_found)) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "there is no such repair: " << found.message;
}

AssertionResult is_int8_result(const Bytes& actual, const Estimates& expected) {
  const Table shape{1, static_cast<int64_t>(expected.size()), ROWPOOL_INT8_BACK};
  Values values;
  double error = 0;
  for (const Estimate& element : expected) {
    values.push_back(round_to(ROWPOOL_FLOAT32, element.value));
    if (element.error > 0) {
      error = std::max(error, element.error + (kRoundoff * std::abs(element.value)));
    }
  }
  const ScaledRow found = unpack(shape, actual.data());
  const std::optional<Bytes> stored = quantize_row(shape, values);
  if (!stored) {
    if (std::isnan(found.scale) && std::isnan(found.bias)) return AssertionSuccess();
    return AssertionFailure() << "scale and bias are " << found.scale << " and " << found.bias
                              << ", not NaN,";
  }
  const ScaledRow wanted = unpack(shape, stored->data());
  const double scale_error = error == 0 ? 0 : (2 * error / 255) + (4 * kRoundoff * wanted.scale);
  const bool are_near = std::abs(found.scale - wanted.scale) <= scale_error &&
                        std::abs(found.bias - wanted.bias) <= error;
  if (!are_near) {
    return AssertionFailure() << "scale and bias are " << found.scale << " and " << found.bias
                              << ", not " << wanted.scale << " and " << wanted.bias << ',';
  }
  if (error == 0) return same_bytes(found.codes, wanted.codes);
  for (size_t column = 0; column < values.size(); ++column) {
    const double value = (found.codes[column] * found.scale) + found.bias;
    // Half a step, and the recipe's epsilon.
    if (std::abs(value - values[column]) <= (0.501 * found.scale) + error + 1e-8) continue;
    return AssertionFailure() << "column " << column << " reads as " << value << ", not "
                              << values[column] << ',';
  }
  return AssertionSuccess();
}

}  // namespace

AssertionResult is_rounded(const Values& actual, const Estimates& expected, int64_t columns,
                           rowpool_dtype dtype, rowpool_rounding rounding) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the sizes differ";
  const bool either_way = rounding == ROWPOOL_ROUNDING_STOCHASTIC && dtype != ROWPOOL_FLOAT32;
  for (size_t index = 0; index < actual.size(); ++index) {
    const auto [value, error] = expected[index];
    const double found = actual[index];
    if (found == value || (std::isnan(found) && std::isnan(value))) continue;
    const double low =
        round_to(dtype, value - error, either_way ? Toward::kBelow : Toward::kNearest);
    const double high =
        round_to(dtype, value + error, either_way ? Toward::kAbove : Toward::kNearest);
    if (found >= low && found <= high) continue;
    return AssertionFailure() << "row " << index / columns << ", column " << index % columns
                              << " is " << found << "; it must be " << value << " (" << low
                              << " to " << high << " in " << name_of(dtype) << ')';
  }
  return AssertionSuccess();
}

AssertionResult is_output(const Model& model, const Values& actual, const Estimates& expected,
                          rowpool_dtype dtype) {
  if (!is_quantized(dtype)) return is_rounded(actual, expected, model.columns(), dtype);
  auto bytes = actual.begin();
  auto estimates = expected.begin();
  for (int64_t index = 0; estimates != expected.end(); ++index) {
    const int64_t result = index % model.num_results();
    const int64_t dim = model.tables[model.table_of(result)].dim;
    AssertionResult verdict =
        is_int8_result({bytes, bytes + dim + 8}, {estimates, estimates + dim});
    if (!verdict) {
      return verdict << " in row " << index / model.num_results() << ", result " << result
                     << ", of dim " << dim;
    }
    bytes += dim + 8;
    estimates += dim;
  }
  return AssertionSuccess();
}

AssertionResult is_updated(const Model& model, const Parameters& actual,
                           const UpdatedParameters& expected, rowpool_rounding rounding) {
  AssertionResult result = is_rounded(actual.row_state, expected.row_state, 1, ROWPOOL_FLOAT32);
  if (!result) return result << " in the row state";
  result = is_rounded(actual.first_moment, expected.first_moment, 1, ROWPOOL_FLOAT32);
  if (!result) return result << " in the first moment, taken as one column";
  result = is_rounded(actual.second_moment, expected.second_moment, 1, ROWPOOL_FLOAT32);
  if (!result) return result << " in the second moment, taken as one column";
  for (size_t index = 0; index < model.tables.size(); ++index) {
    const Table& table = model.tables[index];
    result =
        is_rounded(actual.tables[index], expected.tables[index], table.dim, table.dtype, rounding);
    if (!result) return result << " in table " << index << ", of dim " << table.dim;
  }
  return result;
}

AssertionResult is_sparse_gradient(const Integers& rows, const Values& entries,
                                   const std::map<int64_t, Estimates>& expected, const Table& shape,
                                   int64_t idle_row) {
  std::map<int64_t, Values> sums;
  for (size_t entry = 0; entry < rows.size(); ++entry) {
    const int64_t row = rows[entry];
    const bool has_gradient = expected.count(row) == 1;
    if (expected.empty() ? row != idle_row : !has_gradient) {
      return AssertionFailure() << "sparse row " << entry << " is " << row;
    }
    const double* first = &entries[entry * shape.dim];
    const Values values(first, first + shape.dim);
    const bool is_zero = values == Values(shape.dim, 0);
    Values& sum = sums[row];
    if (!is_zero && (!has_gradient || (!sum.empty() && sum != Values(shape.dim, 0)))) {
      return AssertionFailure() << "entry " << entry << ", of row " << row << ", must hold zeros";
    }
    if (!is_zero || sum.empty()) sum = values;
  }
  for (const auto& [row, gradient] : expected) {
    if (sums.count(row) == 0) return AssertionFailure() << "no entry names row " << row;
    AssertionResult result = is_rounded(sums[row], gradient, shape.dim, shape.dtype);
    if (!result) return result << " in the entry of row " << row;
  }
  return AssertionSuccess();
}

AssertionResult is_sparse_gradient(const Gradient& call, const RowGradients& expected) {
  const std::vector<Table>& tables = call.tables.model.tables;
  Integers first_rows = {0};
  for (const Table& table : tables) first_rows.push_back(first_rows.back() + table.rows);
  std::map<int64_t, Estimates> by_row;
  for (const auto& [key, gradient] : expected) {
    by_row[first_rows[key.first] + key.second] = gradient;
  }
  return is_sparse_gradient(call.read_sparse_rows(), call.read_entries(), by_row, tables[0], 0);
}

AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the sizes differ";
  const auto [found, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  if (found == actual.end()) return AssertionSuccess();
  return AssertionFailure() << "byte " << found - actual.begin() << " of " << actual.size()
                            << " is " << +*found << ", not " << +*wanted;
}

AssertionResult same_bits(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the sizes differ";
  for (size_t index = 0; index < actual.size(); ++index) {
    const double a = actual[index];
    const double b = expected[index];
    if ((a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b))) {
      continue;
    }
    return AssertionFailure() << "element " << index << " is " << a << ", not " << b;
  }
  return AssertionSuccess();
}

AssertionResult same_bits(const Parameters& actual, const Parameters& expected) {
  for (size_t table = 0; table < expected.tables.size(); ++table) {
    AssertionResult result = same_bits(actual.tables.at(table), expected.tables[table]);
    if (!result) return result << " in table " << table;
  }
  if (actual.step != expected.step) {
    return AssertionFailure() << "the step is " << actual.step << ", not " << expected.step;
  }
  AssertionResult result = same_bits(actual.row_state, expected.row_state);
  if (!result) return result << " in the row state";
  result = same_bits(actual.first_moment, expected.first_moment);
  if (!result) return result << " in the first moment";
  return same_bits(actual.second_moment, expected.second_moment) << " in the second moment";
}

Faults offset_faults_of(const Model& model, const Batch& batch, rowpool_operator op) {
  Faults faults;
  const Integers suspects = suspect_offsets_of(batch);
  for (size_t index = 0; index < suspects.size(); ++index) {
    const int64_t bag = suspects[index / 2 * 2];
    faults.push_back({0,
                      0,
                      op,
                      ROWPOOL_FAULT_OFFSET,
                      model.table_of(batch.feature_of(model, bag)),
                      suspects[index],
                      batch.offsets[suspects[index]],
                      {}});
  }
  return faults;
}

void add_id_faults(Faults& faults, rowpool_operator op, const Target& target, int64_t table,
                   int64_t position, int64_t id) {
  if (target.is_bad_id) faults.push_back({0, 0, op, ROWPOOL_FAULT_ID, table, position, id, {}});
  if (target.is_bad_entry) {
    faults.push_back({0, 0, op, ROWPOOL_FAULT_REMAPPING, table, position, id, {}});
  }
}

AssertionResult reports_one_of(const Queue& queue, const Faults& faults, rowpool_status status) {
  const std::string error = status == ROWPOOL_OK ? "" : rowpool_last_error();
  const bool by_status = queue.device.is_cpu() && !faults.empty();
  const rowpool_status refusal =
      by_status && is_of_values(faults[0]) ? ROWPOOL_BAD_VALUE : ROWPOOL_BAD_INDEX;
  if (status != (by_status ? refusal : ROWPOOL_OK)) {
    return AssertionFailure() << "status " << status << " for " << faults.size() << " faults. "
                              << error;
  }

  // Every bad id or row counts once. How often bad offsets or blocks count is left to the back end.
  const rowpool_fault found = queue.take_fault();
  const int64_t count = by_status ? 0 : static_cast<int64_t>(faults.size());
  const bool exact_count = count == 0 || (faults[0].kind != ROWPOOL_FAULT_OFFSET &&
                                          faults[0].kind != ROWPOOL_FAULT_BLOCK);
  if (exact_count ? found.count != count : found.count < 1) {
    return AssertionFailure() << "the record counts " << found.count << " faults, not " << count
                              << ". " << found.message;
  }

  const auto is_reported = [&](const rowpool_fault& fault) {
    return by_status ? describes(error, fault) : is_recorded(found, fault);
  };
  if (faults.empty() || std::any_of(faults.begin(), faults.end(), is_reported)) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "there is no such fault: " << error << found.message << " (operator "
                            << found.op << ')';
}

AssertionResult reports_faults(const Tables& tables, const Batch& batch, rowpool_operator op,
                               rowpool_status status) {
  Faults faults = block_faults_of(tables.model, batch, op);
  if (faults.empty() && tables.model.repairs()) return reports_repairs(tables, batch, op, status);
  if (faults.empty()) faults = offset_faults_of(tables.model, batch, op);
  if (faults.empty()) faults = id_faults_of(tables.model, batch, op);
  return reports_one_of(tables, faults, status);
}

}  // namespace conformance
