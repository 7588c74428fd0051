#pragma once

#include <vector>

#include "conformance/harness/calls.h"

// The calls that give a descriptor's gradients. Their outputs start as the sentinel.
namespace conformance {

enum class GradientForm { kDense, kSparse };

struct Gradient : Backward {
  Gradient(const Tables& tables, const std::vector<const Lookup*>& lookups, GradientForm form);

  [[nodiscard]] rowpool_status run() const;
  // Throws unless the gaps hold zeros.
  [[nodiscard]] std::vector<Values> read_dense() const;
  [[nodiscard]] Values read_entries() const;
  [[nodiscard]] Integers read_sparse_rows() const;

  Buffer output, sparse_rows;
  rowpool_gradient_args args;
};

struct WeightsGradient : Pinned {
  // The call gets neither the plan nor the weights, since it must not need them.
  explicit WeightsGradient(const Lookup& lookup);

  [[nodiscard]] rowpool_status run() const;

  const Tables& tables;
  Matrix output;
  rowpool_batch batch;
  rowpool_update_piece piece;
  rowpool_weights_gradient_args args;
};

}  // namespace conformance
