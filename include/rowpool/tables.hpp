// The C++ interface of table-batched embeddings. Include rowpool.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "rowpool/common.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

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

}  // namespace api
}  // namespace rowpool
