#pragma once

#include <cstddef>
#include <cstdint>

#include "call.h"
#include "packed_rows.h"

namespace rowpool::binding {

// A rowpool_embedding, and all that it points to.
class Embedding {
 public:
  Embedding(const Call& call, int64_t rows, int64_t dim, ScalarType type, const Tensor& ids);
  Embedding(const Call& call, const Tensor& weight, const Tensor& ids);
  Embedding(const Call& call, const PackedRows& rows, const Tensor& ids);
  Embedding(const Embedding&) = delete;
  Embedding& operator=(const Embedding&) = delete;

  void set_vocabulary(int64_t start, int64_t stop);
  // Another part of the vocabulary may hold the padding row.
  void set_padding(int64_t id);
  void set_scale(double scale);
  void set_bags(const OptionalTensor& offsets, bool include_last_offset, int64_t pooling);
  void set_sample_weights(const OptionalTensor& weights);
  void set_winners(const Tensor& winners);
  [[nodiscard]] int64_t num_bags() const { return bags_.count; }

  void forward(const Tensor& weight, const Tensor& output) const;
  void forward(const Tensor& table, int64_t stride, const Tensor& output) const;

  // The dense gradient and an empty tensor, or the sparse one's values and indices.
  [[nodiscard]] TensorPair weight_gradient(const Tensor& gradient, bool by_frequency,
                                           bool sparse) const;
  void write_sample_weights_gradient(const Tensor& gradient, const Tensor& weight,
                                     const Tensor& result) const;
  void renorm(const Tensor& weight, double max_norm, double norm_type) const;

 private:
  struct Rows;

  [[nodiscard]] size_t query(rowpool_embedding_call call) const;
  [[nodiscard]] rowpool_embedding_backward_args backward_args(const Rows& gradient) const;

  const Call& call_;
  int64_t weight_rows_;
  ScalarType type_;
  Tensor ids_;
  OptionalTensor offsets_;
  OptionalTensor sample_weights_;
  int64_t first_id_ = 0;
  int64_t padding_id_ = -1;
  double scale_ = 1;
  rowpool_bags bags_ = sized<rowpool_bags>();
  rowpool_embedding embedding_ = sized<rowpool_embedding>();
};

}  // namespace rowpool::binding
