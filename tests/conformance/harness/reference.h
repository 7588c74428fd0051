#pragma once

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
