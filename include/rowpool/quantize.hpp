// The C++ interface that writes and reads whole rows of any format. Include rowpool.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rowpool/common.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

using QuantizeArgs = detail::Sized<rowpool_quantize_args>;
using DequantizeArgs = detail::Sized<rowpool_dequantize_args>;

[[nodiscard]] inline int64_t row_bytes(rowpool_dtype dtype, int64_t dim) {
  int64_t bytes = 0;
  check(rowpool_row_bytes(dtype, dim, &bytes));
  return bytes;
}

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

inline void dequantize(const Context& context, const rowpool_dequantize_args& args,
                       void* stream = nullptr) {
  check(rowpool_dequantize(context.get(), &args, stream));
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
  dequantize(context, args, stream);
}

}  // namespace api
}  // namespace rowpool
