#pragma once

#include <cmath>
#include <cstdint>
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

// One id in use.
struct Entry {
  int64_t position;
  int64_t table;
  int64_t id;
  int64_t first_element;  // In the output and its gradient.
  double scale;           // The weight, over a mean's divisor.
  bool has_row;           // Neither pruned nor bad.
};

// The offsets must be sound.
std::vector<Entry> entries_of(const Model& model, const Batch& batch);
std::vector<Entry> bad_ids_of(const Model& model, const Batch& batch);

// Both offsets of every bag that starts late, falls or leaves the ids.
Integers suspect_offsets_of(const Batch& batch);

Estimates reference_forward(const Model& model, const Parameters& parameters, const Batch& batch);

struct UpdatedParameters {
  std::vector<Estimates> tables;
  Estimates row_state;
};

// What was not looked up comes back as it was, with no error.
UpdatedParameters reference_update(const Model& model, const Optimizer& optimizer,
                                   const Parameters& before, const std::vector<Batch>& pieces);

}  // namespace conformance
