#pragma once

#include <cstdint>
#include <vector>

#include "conformance/harness/reference.h"
#include "conformance/harness/rows.h"

// A single embedding in double precision, as a GPU treats bad ids. The offsets must be sound.
namespace conformance {

// One id in use.
struct Use {
  int64_t position;
  int64_t output_row;  // In the first layer.
  int64_t row;         // -1 outside the table.
  bool is_padding;
  double weight;

  [[nodiscard]] bool trains() const { return row >= 0 && !is_padding; }
};

std::vector<Use> uses_of(const Embedding& embedding, const Batch& batch);

struct EmbeddingOutput {
  Estimates values;
  Integers winners;  // For max pooling.
};

EmbeddingOutput reference_output(const Embedding& embedding, const Rows& table, const Batch& batch);
Estimates reference_table_gradient(const Embedding& embedding, const Batch& batch,
                                   const Integers& winners);
Estimates reference_weights_gradient(const Embedding& embedding, const Values& table,
                                     const Batch& batch);

// What must not change comes back as it was, with no error.
Estimates reference_renorm(const Embedding& embedding, const Values& table, const Batch& batch,
                           double max_norm, double norm_type);

}  // namespace conformance
