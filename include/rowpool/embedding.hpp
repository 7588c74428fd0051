// The C++ interface of a single embedding. Include rowpool.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "rowpool/common.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

using Bags = detail::Sized<rowpool_bags>;
using EmbeddingLookup = detail::Sized<rowpool_embedding>;
using EmbeddingForwardArgs = detail::Sized<rowpool_embedding_forward_args>;
using EmbeddingBackwardArgs = detail::Sized<rowpool_embedding_backward_args>;
using EmbeddingRenormArgs = detail::Sized<rowpool_embedding_renorm_args>;

namespace detail {

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

}  // namespace detail

[[nodiscard]] inline size_t query_embedding_workspace(const Context& context,
                                                      const rowpool_embedding& embedding,
                                                      rowpool_embedding_call call) {
  size_t bytes = 0;
  check(rowpool_embedding_query_workspace(context.get(), &embedding, call, &bytes));
  return bytes;
}

inline void embedding_forward(const Context& context, const rowpool_embedding_forward_args& args,
                              void* stream = nullptr) {
  check(rowpool_embedding_forward(context.get(), &args, stream));
}

inline void embedding_backward(const Context& context, const rowpool_embedding_backward_args& args,
                               void* stream = nullptr) {
  check(rowpool_embedding_backward(context.get(), &args, stream));
}

inline void embedding_renorm(const Context& context, const rowpool_embedding_renorm_args& args,
                             void* stream = nullptr) {
  check(rowpool_embedding_renorm(context.get(), &args, stream));
}

// `count` bags that share the ids equally.
[[nodiscard]] inline Bags make_bags(rowpool_pooling pooling, int64_t count) {
  Bags bags;
  bags.pooling = pooling;
  bags.count = count;
  return bags;
}

// There are `count` offsets, or one more.
[[nodiscard]] inline Bags make_bags(rowpool_pooling pooling, int64_t count, Indices offsets) {
  Bags bags = make_bags(pooling, count);
  bags.offsets = offsets.data;
  bags.num_offsets = offsets.count;
  bags.offset_dtype = offsets.dtype;
  return bags;
}

struct EmbeddingShape {
  int64_t rows;
  int64_t dim;
};

// See rowpool_embedding and rowpool_embedding_backward_args.
struct EmbeddingOptions {
  std::optional<int64_t> padding_id;
  std::optional<int64_t> first_id;
  std::optional<double> scale;
  std::optional<int64_t> outer;
  bool scale_by_frequency = false;
  rowpool_float8 float8{};
};

// What a backward writes. See rowpool_embedding_backward_args.
struct EmbeddingGradients {
  void* table = nullptr;
  int64_t* sparse_rows = nullptr;
  void* weights = nullptr;
};

// One table. It owns nothing: the context and the rows must outlive its calls.
class Embedding {
 public:
  Embedding(const Context& context, Rows table, EmbeddingShape shape, EmbeddingOptions options = {})
      : Embedding(context, table, shape, options, ReadOnly{}) {
    writable_ = table.data;
  }
  // Rows that are only read, so that renorm is refused.
  static Embedding read_only(const Context& context, ConstRows table, EmbeddingShape shape,
                             EmbeddingOptions options = {}) {
    return {context, table, shape, options, ReadOnly{}};
  }
  // A temporary context would be gone before the first call.
  Embedding(const Context&&, Rows, EmbeddingShape, EmbeddingOptions = {}) = delete;
  static Embedding read_only(const Context&&, ConstRows, EmbeddingShape,
                             EmbeddingOptions = {}) = delete;

  [[nodiscard]] size_t query_workspace(rowpool_embedding_call call, Indices ids) const {
    return query(call, describe(ids, nullptr));
  }
  [[nodiscard]] size_t query_workspace(rowpool_embedding_call call, Indices ids,
                                       const rowpool_bags& bags) const {
    return query(call, describe(ids, &bags));
  }

  void forward(Indices ids, Rows output, Launch launch = {}) const {
    run_forward(describe(ids, nullptr), output, {}, launch);
  }
  void forward(Indices ids, const rowpool_bags& bags, Rows output, Workspace workspace,
               Launch launch = {}) const {
    run_forward(describe(ids, &bags), output, workspace, launch);
  }

  void backward(Indices ids, ConstRows gradient, EmbeddingGradients gradients, Workspace workspace,
                void* stream = nullptr) const {
    run_backward(describe(ids, nullptr), gradient, gradients, workspace, stream);
  }
  void backward(Indices ids, const rowpool_bags& bags, ConstRows gradient,
                EmbeddingGradients gradients, Workspace workspace, void* stream = nullptr) const {
    run_backward(describe(ids, &bags), gradient, gradients, workspace, stream);
  }

  void renorm(Indices ids, double max_norm, double norm_type, Workspace workspace,
              void* stream = nullptr) const {
    if (writable_ != table_.data) throw Error(ROWPOOL_INVALID_ARGUMENT, "the table is read-only");
    const EmbeddingLookup embedding = describe(ids, nullptr);
    EmbeddingRenormArgs args;
    args.embedding = &embedding;
    args.table = writable_;
    args.table_stride = table_.stride;
    args.max_norm = max_norm;
    args.norm_type = norm_type;
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    check(rowpool_embedding_renorm(context_, &args, stream));
  }

 private:
  struct ReadOnly {};

  Embedding(const Context& context, ConstRows table, EmbeddingShape shape, EmbeddingOptions options,
            ReadOnly /*tag*/)
      : context_(context.get()), table_(table), shape_(shape), options_(options) {}

  [[nodiscard]] EmbeddingLookup describe(Indices ids, const rowpool_bags* bags) const {
    EmbeddingLookup embedding;
    embedding.rows = shape_.rows;
    embedding.dim = shape_.dim;
    embedding.dtype = table_.dtype;
    embedding.id_dtype = ids.dtype;
    embedding.ids = ids.data;
    embedding.num_ids = ids.count;
    embedding.bags = bags;
    embedding.padding_id = detail::pointer_to(options_.padding_id);
    embedding.first_id = detail::pointer_to(options_.first_id);
    embedding.scale = detail::pointer_to(options_.scale);
    embedding.outer = detail::pointer_to(options_.outer);
    embedding.float8 = options_.float8;
    return embedding;
  }

  [[nodiscard]] size_t query(rowpool_embedding_call call, const EmbeddingLookup& embedding) const {
    size_t bytes = 0;
    check(rowpool_embedding_query_workspace(context_, &embedding, call, &bytes));
    return bytes;
  }

  void run_forward(const EmbeddingLookup& embedding, Rows output, Workspace workspace,
                   Launch launch) const {
    EmbeddingForwardArgs args;
    args.embedding = &embedding;
    args.table = table_.data;
    args.table_stride = table_.stride;
    args.output = output.data;
    args.output_stride = output.stride;
    args.output_dtype = output.dtype;
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    args.faults = launch.faults;
    check(rowpool_embedding_forward(context_, &args, launch.stream));
  }

  void run_backward(const EmbeddingLookup& embedding, ConstRows gradient,
                    EmbeddingGradients gradients, Workspace workspace, void* stream) const {
    EmbeddingBackwardArgs args;
    args.embedding = &embedding;
    args.gradient = gradient.data;
    args.gradient_stride = gradient.stride;
    args.gradient_dtype = gradient.dtype;
    args.scale_by_frequency = options_.scale_by_frequency ? 1 : 0;
    args.table_gradient = gradients.table;
    args.sparse_rows = gradients.sparse_rows;
    args.weights_gradient = gradients.weights;
    args.table = table_.data;
    args.table_stride = table_.stride;
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    check(rowpool_embedding_backward(context_, &args, stream));
  }

  const rowpool_context* context_;
  ConstRows table_;
  void* writable_ = nullptr;
  EmbeddingShape shape_;
  EmbeddingOptions options_;
};

inline void embedding(const Context& context, ConstRows table, EmbeddingShape shape, Indices ids,
                      Rows output, EmbeddingOptions options = {}, Launch launch = {}) {
  Embedding::read_only(context, table, shape, options).forward(ids, output, launch);
}

// Embedding::query_workspace sizes the workspace. A CPU needs one only for a mean with padding.
inline void embedding_bag(const Context& context, ConstRows table, EmbeddingShape shape,
                          Indices ids, const rowpool_bags& bags, Rows output,
                          EmbeddingOptions options = {}, Workspace workspace = {},
                          Launch launch = {}) {
  Embedding::read_only(context, table, shape, options)
      .forward(ids, bags, output, workspace, launch);
}

}  // namespace api
}  // namespace rowpool
