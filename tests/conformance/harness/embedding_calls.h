#pragma once

#include "conformance/harness/calls.h"

namespace conformance {

// A single embedding and one batch on a device, with the C structs for each call. Tests may edit
// the structs. Results start as the sentinel, and workspaces as garbage.
struct EmbeddingCalls : Pinned {
  EmbeddingCalls(const Device& device, const Embedding& problem, const Batch& contents,
                 const Layout& layout = {});

  // Puts another batch of the same sizes in the same buffers, and resets the results.
  void load(const Batch& contents) const;
  [[nodiscard]] bool still_holds(const Batch& contents) const;

  [[nodiscard]] Rows read_rows() const;

  [[nodiscard]] rowpool_status forward() const;
  // For the table, and for the weights if there are any.
  [[nodiscard]] rowpool_status backward() const;
  [[nodiscard]] rowpool_status backward_sparse() const;
  [[nodiscard]] rowpool_status backward_weights() const;
  [[nodiscard]] rowpool_status renorm(double max_norm, double norm_type);

  const Queue& queue;
  Embedding problem;
  Layout layout;
  Matrix table, output, gradient, dense_gradient, sparse_gradient, weights, weights_gradient;
  Buffer ids, offsets, winners, sparse_rows;
  Buffer forward_workspace, backward_workspace, renorm_workspace;
  rowpool_bags bags;
  rowpool_embedding embedding;
  rowpool_embedding_forward_args forward_args;
  rowpool_embedding_backward_args backward_args;
  rowpool_embedding_renorm_args renorm_args;

 private:
  void make_args();
  [[nodiscard]] Bytes encode_offsets(const Batch& contents) const;
  [[nodiscard]] rowpool_status run(const rowpool_embedding_backward_args& args) const;
};

}  // namespace conformance
