#include "conformance/harness/verdicts.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace conformance {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

bool describes(const std::string& message, const rowpool_fault& fault) {
  const std::string where = (fault.kind == ROWPOOL_FAULT_ID ? "id " : "offset ") +
                            std::to_string(fault.value) + " at position " +
                            std::to_string(fault.position) + ' ';
  return message.find(where) != std::string::npos &&
         message.find("table " + std::to_string(fault.table)) != std::string::npos;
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
  return same_bits(actual.row_state, expected.row_state) << " in the row state";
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
                      model.table_of(bag / batch.size(model)),
                      suspects[index],
                      batch.offsets[suspects[index]],
                      {}});
  }
  return faults;
}

AssertionResult reports_one_of(const Queue& queue, const Faults& faults, rowpool_status status) {
  const std::string error = status == ROWPOOL_OK ? "" : rowpool_last_error();
  const bool by_status = queue.device.is_cpu() && !faults.empty();
  if (status != (by_status ? ROWPOOL_BAD_INDEX : ROWPOOL_OK)) {
    return AssertionFailure() << "status " << status << " for " << faults.size() << " faults. "
                              << error;
  }

  // Every bad id counts once. How often bad offsets count is left to the back end.
  const rowpool_fault found = queue.take_fault();
  const int64_t count = by_status ? 0 : static_cast<int64_t>(faults.size());
  const bool exact_count = count == 0 || faults[0].kind == ROWPOOL_FAULT_ID;
  if (exact_count ? found.count != count : found.count < 1) {
    return AssertionFailure() << "the record counts " << found.count << " faults, not " << count
                              << ". " << found.message;
  }

  const auto is_reported = [&](const rowpool_fault& fault) {
    if (by_status) return describes(error, fault);
    return found.op == fault.op && found.kind == fault.kind && found.table == fault.table &&
           found.position == fault.position && found.value == fault.value &&
           describes(found.message, fault);
  };
  if (faults.empty() || std::any_of(faults.begin(), faults.end(), is_reported)) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "there is no such fault: " << error << found.message << " (operator "
                            << found.op << ')';
}

AssertionResult reports_faults(const Tables& tables, const Batch& batch, rowpool_operator op,
                               rowpool_status status) {
  Faults faults = offset_faults_of(tables.model, batch, op);
  if (faults.empty()) {
    for (const Entry& entry : bad_ids_of(tables.model, batch)) {
      faults.push_back({0, 0, op, ROWPOOL_FAULT_ID, entry.table, entry.position, entry.id, {}});
    }
  }
  return reports_one_of(tables, faults, status);
}

}  // namespace conformance
