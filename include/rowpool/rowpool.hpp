// Rowpool's C++17 interface: handles that free themselves, and exceptions in place of statuses.
// rowpool.h documents every struct and call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "rowpool/common.hpp"
#include "rowpool/rope.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

using BackendInfo = detail::Sized<rowpool_backend_info>;
using Table = detail::Sized<rowpool_table>;
using TablesOptions = detail::Sized<rowpool_tables_options>;
using Blocks = detail::Sized<rowpool_blocks>;
using Batch = detail::Sized<rowpool_batch>;
using TablesSizes = detail::Sized<rowpool_tables_sizes>;
using HostTables = detail::Sized<rowpool_host_tables>;
using PrefetchArgs = detail::Sized<rowpool_prefetch_args>;
using ForwardArgs = detail::Sized<rowpool_forward_args>;
using PlanArgs = detail::Sized<rowpool_plan_args>;
using Optimizer = detail::Sized<rowpool_optimizer>;
using UpdatePiece = detail::Sized<rowpool_update_piece>;
using UpdateArgs = detail::Sized<rowpool_update_args>;
using GradientArgs = detail::Sized<rowpool_gradient_args>;
using WeightsGradientArgs = detail::Sized<rowpool_weights_gradient_args>;
using QuantizeArgs = detail::Sized<rowpool_quantize_args>;
using DequantizeArgs = detail::Sized<rowpool_dequantize_args>;
using Selection = detail::Sized<rowpool_selection>;
using Bags = detail::Sized<rowpool_bags>;
using EmbeddingArgs = detail::Sized<rowpool_embedding>;
using EmbeddingForwardArgs = detail::Sized<rowpool_embedding_forward_args>;
using EmbeddingBackwardArgs = detail::Sized<rowpool_embedding_backward_args>;
using EmbeddingRenormArgs = detail::Sized<rowpool_embedding_renorm_args>;

[[nodiscard]] inline const char* version() noexcept { return rowpool_version(); }

[[nodiscard]] inline BackendInfo query_backend(rowpool_backend backend) {
  BackendInfo info;
  check(rowpool_backend_query(backend, &info));
  return info;
}

[[nodiscard]] inline int64_t row_bytes(rowpool_dtype dtype, int64_t dim) {
  int64_t bytes = 0;
  check(rowpool_row_bytes(dtype, dim, &bytes));
  return bytes;
}

class Tables : public detail::Handle<rowpool_tables, rowpool_tables_destroy> {
 public:
  Tables(const Context& context, const rowpool_tables_options& options)
      : Handle(rowpool_tables_create, context.get(), &options) {}
  // Without `feature_tables`, each table has one feature.
  Tables(const Context& context, const std::vector<Table>& tables, rowpool_pooling pooling,
         const std::vector<int32_t>& feature_tables = {},
         rowpool_bounds bounds = ROWPOOL_BOUNDS_STRICT)
      : Tables(context, options_for(tables, pooling, feature_tables, bounds)) {}

  [[nodiscard]] TablesSizes query_sizes(const rowpool_batch& batch) const {
    TablesSizes sizes;
    check(rowpool_tables_query_sizes(get(), &batch, &sizes));
    return sizes;
  }

  [[nodiscard]] size_t query_update_workspace(int64_t num_pieces, int64_t num_ids) const {
    size_t bytes = 0;
    check(rowpool_tables_query_update_workspace(get(), num_pieces, num_ids, &bytes));
    return bytes;
  }

  [[nodiscard]] size_t query_cache(int32_t num_moments) const {
    size_t bytes = 0;
    check(rowpool_tables_query_cache(get(), num_moments, &bytes));
    return bytes;
  }

  [[nodiscard]] size_t query_prefetch_workspace(int32_t num_moments, int64_t num_ids) const {
    size_t bytes = 0;
    check(rowpool_tables_query_prefetch_workspace(get(), num_moments, num_ids, &bytes));
    return bytes;
  }

  void prefetch(const rowpool_prefetch_args& args, void* stream = nullptr) const {
    check(rowpool_tables_prefetch(get(), &args, stream));
  }

  void flush(const rowpool_host_tables& host, rowpool_flush_mode mode,
             void* stream = nullptr) const {
    check(rowpool_tables_flush(get(), &host, mode, stream));
  }

  void forward(const rowpool_forward_args& args, void* stream = nullptr) const {
    check(rowpool_tables_forward(get(), &args, stream));
  }

  void plan(const rowpool_plan_args& args, void* stream = nullptr) const {
    check(rowpool_tables_plan(get(), &args, stream));
  }

  void update(const rowpool_update_args& args, void* stream = nullptr) const {
    check(rowpool_tables_update(get(), &args, stream));
  }

  void gradient(const rowpool_gradient_args& args, void* stream = nullptr) const {
    check(rowpool_tables_gradient(get(), &args, stream));
  }

  void weights_gradient(const rowpool_weights_gradient_args& args, void* stream = nullptr) const {
    check(rowpool_tables_weights_gradient(get(), &args, stream));
  }

 private:
  static TablesOptions options_for(const std::vector<Table>& tables, rowpool_pooling pooling,
                                   const std::vector<int32_t>& feature_tables,
                                   rowpool_bounds bounds) {
    TablesOptions options;
    options.tables = tables.data();
    options.num_tables = static_cast<int64_t>(tables.size());
    options.feature_tables = feature_tables.empty() ? nullptr : feature_tables.data();
    options.num_features = static_cast<int64_t>(feature_tables.size());
    options.pooling = pooling;
    options.bounds = bounds;
    return options;
  }
};

// The buffer in which a table lies, at its storage_offset.
struct Storage {
  void* data;
  size_t bytes;
};

struct ConstStorage {
  ConstStorage(const void* first, size_t length) : data(first), bytes(length) {}
  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts to a const one.
  ConstStorage(Storage storage) : ConstStorage(storage.data, storage.bytes) {}

  const void* data;
  size_t bytes;
};

// See rowpool_quantize_args.
struct QuantizeOptions {
  rowpool_recipe recipe = ROWPOOL_RECIPE_DEFAULT;
  const int32_t* remapping = nullptr;
  size_t remapping_bytes = 0;
};

inline void quantize(const Context& context, const rowpool_quantize_args& args,
                     void* stream = nullptr) {
  check(rowpool_quantize(context.get(), &args, stream));
}

namespace detail {

// `args` has its count, and any ids and workspace.
inline void store_rows(const Context& context, QuantizeArgs args, const rowpool_table& table,
                       Storage storage, ConstRows values, QuantizeOptions options, Launch launch) {
  const int64_t strides[] = {values.stride, 1};
  args.table = &table;
  args.storage = storage.data;
  args.storage_bytes = storage.bytes;
  args.values = values.data;
  args.value_strides = values.stride == 0 ? nullptr : strides;
  args.value_dtype = values.dtype;
  args.recipe = options.recipe;
  args.remapping = options.remapping;
  args.remapping_bytes = options.remapping_bytes;
  args.faults = launch.faults;
  quantize(context, args, launch.stream);
}

}  // namespace detail

// Stores every row of the table.
inline void quantize(const Context& context, const rowpool_table& table, Storage storage,
                     ConstRows values, QuantizeOptions options = {}, Launch launch = {}) {
  QuantizeArgs args;
  args.count = table.rows;
  detail::store_rows(context, args, table, storage, values, options, launch);
}

[[nodiscard]] inline size_t query_replace_workspace(const Context& context,
                                                    const rowpool_table& table, int64_t num_ids) {
  size_t bytes = 0;
  check(rowpool_quantize_query_workspace(context.get(), &table, num_ids, &bytes));
  return bytes;
}

// Stores a row of values for each id.
inline void replace_rows(const Context& context, const rowpool_table& table, Storage storage,
                         Indices ids, ConstRows values, Workspace workspace,
                         QuantizeOptions options = {}, Launch launch = {}) {
  QuantizeArgs args;
  args.count = ids.count;
  args.ids = ids.data;
  args.id_dtype = ids.dtype;
  args.workspace = workspace.data;
  args.workspace_bytes = workspace.bytes;
  detail::store_rows(context, args, table, storage, values, options, launch);
}

inline void dequantize(const Context& context, const rowpool_table& table, ConstStorage storage,
                       Rows output, void* stream = nullptr) {
  DequantizeArgs args;
  args.table = &table;
  args.storage = storage.data;
  args.storage_bytes = storage.bytes;
  args.output = output.data;
  args.output_stride = output.stride;
  args.output_dtype = output.dtype;
  check(rowpool_dequantize(context.get(), &args, stream));
}

struct SelectionShape {
  int64_t outer;
  int64_t rows;
  int64_t inner;
};

inline void index_select(const Context& context, const std::vector<Selection>& group,
                         Launch launch = {}) {
  check(rowpool_index_select(context.get(), group.data(), static_cast<int64_t>(group.size()),
                             launch.faults, launch.stream));
}

// For a contiguous input and output.
template <class Element>
void index_select(const Context& context, const Element* input, SelectionShape shape, Indices ids,
                  Element* output, Launch launch = {}) {
  Selection selection;
  selection.outer = shape.outer;
  selection.rows = shape.rows;
  selection.inner = shape.inner;
  selection.element_bytes = sizeof(Element);
  selection.input = input;
  selection.ids = ids.data;
  selection.num_ids = ids.count;
  selection.id_dtype = ids.dtype;
  selection.output = output;
  check(rowpool_index_select(context.get(), &selection, 1, launch.faults, launch.stream));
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
      : Embedding(context, {table.data, table.dtype, table.stride}, shape, options, ReadOnly{}) {
    writable_ = table.data;
  }
  // Rows that are only read, so that renorm is refused.
  static Embedding read_only(const Context& context, ConstRows table, EmbeddingShape shape,
                             EmbeddingOptions options = {}) {
    return {context, table, shape, options, ReadOnly{}};
  }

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
    const EmbeddingArgs embedding = describe(ids, nullptr);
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

  [[nodiscard]] EmbeddingArgs describe(Indices ids, const rowpool_bags* bags) const {
    EmbeddingArgs embedding;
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

  [[nodiscard]] size_t query(rowpool_embedding_call call, const EmbeddingArgs& embedding) const {
    size_t bytes = 0;
    check(rowpool_embedding_query_workspace(context_, &embedding, call, &bytes));
    return bytes;
  }

  void run_forward(const EmbeddingArgs& embedding, Rows output, Workspace workspace,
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

  void run_backward(const EmbeddingArgs& embedding, ConstRows gradient,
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
