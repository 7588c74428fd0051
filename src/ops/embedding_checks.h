#pragma once

#include <cstdint>

#include "ops/arguments.h"
#include "ops/tables.h"
#include "rowpool/rowpool.h"

namespace rowpool {

// A rowpool_embedding, checked, as one table and a batch. Its device pointers are checked apart,
// since a query may leave them out.
struct Embedding {
  Table table;
  Pooling pooling = Pooling::kNone;
  int64_t layers;
  double scale;
  Batch batch{};

  explicit Embedding(const rowpool_embedding* pointer);

  [[nodiscard]] TableLayout layout() const;
  [[nodiscard]] bool has_bags() const { return pooling != Pooling::kNone; }

  void refuse_if_quantized(const char* what) const;

  [[nodiscard]] Region check_ids() const;
  [[nodiscard]] Region check_offsets() const;
  [[nodiscard]] Region check_weights() const;
  [[nodiscard]] Region check_winners() const;

  // Also sets the table's stride.
  Region check_table(const void* data, int64_t stride);

  // An output, or its gradient.
  template <class Byte>
  Region check_output(const char* name, Matrix<Byte>& matrix) const {
    const int64_t rows = has_bags() ? batch.num_bags : layers * batch.num_ids;
    return check_matrix(name, matrix.data, element_bytes(matrix.type), rows, table.dim,
                        matrix.stride);
  }

  [[nodiscard]] FloatType check_output_type(rowpool_dtype dtype, const char* name) const;

 private:
  void add_bags(const rowpool_embedding& given);
  void add_id_rule(const rowpool_embedding& given);
};

}  // namespace rowpool
