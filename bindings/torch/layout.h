#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "rowpool/rowpool.h"

namespace rowpool::binding {

// The first two are rowpool_bounds. With kRefuse, whatever would be repaired is an error.
enum class Bounds : uint8_t { kReport, kRepair, kRefuse };

// A descriptor, and what the operators need to know about the shapes of its tensors.
struct Tables {
  std::unique_ptr<rowpool_tables, decltype(&rowpool_tables_destroy)> descriptor;
  int64_t num_features;
  int64_t output_dim;
  bool pooled;
  Bounds bounds;
  bool has_host_tables;
};

// In place of a storage's dtype: it is bytes, and the layout gives each table's format.
constexpr rowpool_dtype kPacked = 0;

// `layout` is the text that python/rowpool/_layout.py writes and describes.
Tables make_tables(const rowpool_context* context, std::string_view layout, rowpool_dtype dtype);

}  // namespace rowpool::binding
