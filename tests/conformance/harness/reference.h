#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "conformance/harness/problem.h"

// The operators in double precision. Each result comes with the most that any order of
// single-precision arithmetic could differ from it.
namespace conformance {

struct Estimate {
  double value;
  double error;
};

using Estimates = std::vector<Estimate>;

Estimates unchanged(const Values& values);

constexpr double kRoundoff = 0x1p-24;

// For float64, it covers the reference's own rounding too.
constexpr double roundoff_of(rowpool_dtype dtype) {
  return dtype == ROWPOOL_FLOAT64 ? 0x1p-52 : kRoundoff;
}

class Sum {
 public:
  void add(double term) {
    value_ += term;
    magnitude_ += std::abs(term);
    ++terms_;
    on_grid_ = on_grid_ && std::abs(term) < 1024 && term * 64 == static_cast<int>(term * 64);
  }

  // A quantized element's two parts may be summed apart.
  void add_element(double weight, double value, double bias) {
    add(weight * (value - bias));
    if (bias != 0) add(weight * bias);
  }

  // Small multiples of 1/64 add up exactly in any order, so one lost term among thousands shows.
  // That does not hold for terms that came from a division.
  [[nodiscard]] Estimate estimate(bool has_quotients, double factor = 1,
                                  double roundoff = kRoundoff) const {
    if (!std::isfinite(value_)) return {value_ * factor, 0};
    const bool exact = on_grid_ && magnitude_ < 0x1p18 && !has_quotients;
    const int roundings = (exact ? 0 : terms_ + 4) + (factor == 1 ? 0 : 4);
    return {value_ * factor, roundings * roundoff * magnitude_ * std::abs(factor)};
  }

 private:
  double value_ = 0;
  double magnitude_ = 0;
  int terms_ = 0;
  bool on_grid_ = true;
};

// An element that is looked up alone and without a weight.
Estimate copy_of(rowpool_dtype dtype, double value, double bias);

// The row that an id names, by way of a remapping and repairs.
struct Target {
  int64_t row;  // -1 if there is none.
  bool is_bad_id;
  bool is_bad_entry;
};

Target target_of(const Table& table, int64_t id, bool repairs);

// One id in use.
struct Entry : Target {
  int64_t position;
  int64_t table;
  int64_t id;
  int64_t first_element;  // In the output and its gradient.
  double scale;           // The weight, over a mean's divisor.
  double divisor;         // A mean's, or 1.
  bool is_copy;           // Alone in its result, and without a weight.

  [[nodiscard]] bool has_row() const { return row >= 0; }
};

// The offsets and the blocks must be sound.
std::vector<Entry> entries_of(const Model& model, const Batch& batch);
std::vector<Entry> bad_ids_of(const Model& model, const Batch& batch);

// Both offsets of every bag that starts late, falls or leaves the ids.
Integers suspect_offsets_of(const Batch& batch);

// The blocks whose bags do not exist, or whose results leave the output.
Integers bad_blocks_of(const Model& model, const Batch& batch);

// For each element of the output, whether forward may write it: with blocks, if a sound one has it.
std::vector<bool> written_elements_of(const Model& model, const Batch& batch);

// The batch that ROWPOOL_BOUNDS_REPAIR takes another for.
struct RepairedBatch {
  Batch batch;
  int64_t faults;  // Of the offsets.
  bool had_fall;   // Even when clamped to the ids.
};

RepairedBatch repair_offsets(const Batch& given);

Estimates reference_forward(const Model& model, const Parameters& parameters, const Batch& batch);

// By table and row, for the rows that are looked up and not frozen.
using RowGradients = std::map<std::pair<int64_t, int64_t>, Estimates>;

RowGradients reference_gradients(const Model& model, const std::vector<Batch>& pieces,
                                 double max_gradient);

Estimates reference_weights_gradient(const Model& model, const Parameters& parameters,
                                     const Batch& batch, double max_gradient);

}  // namespace conformance
