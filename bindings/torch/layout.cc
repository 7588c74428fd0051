#include "layout.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <string>
#include <vector>

#include "errors.h"
#include "packed_rows.h"

namespace rowpool::binding {
namespace {

constexpr int kLayoutVersion = 1;
constexpr std::string_view kPackedPrefix = "packed ";
constexpr std::string_view kHostWord = " host ";

template <class Number>
Number read(std::istream& words, const char* name) {
  std::string word;
  words >> word;
  Number value{};
  const char* end = word.data() + word.size();
  const auto parsed = std::from_chars(word.data(), end, value);
  require(parsed.ec == std::errc() && parsed.ptr == end, "layout: ", name, " is '", word,
          "'; it must be an integer of ", 8 * sizeof(Number), " bits");
  return value;
}

rowpool_table read_table(std::istream& words, rowpool_dtype dtype) {
  auto table = sized<rowpool_table>();
  table.rows = read<int64_t>(words, "rows");
  table.dim = read<int64_t>(words, "dim");
  const auto start = read<int64_t>(words, "start");
  if (dtype == kPacked) {
    const Format format(read<int32_t>(words, "format"));
    table.storage_offset = start;
    table.dtype = format.dtype;
    table.float8 = format.float8;
    table.row_stride = read<int64_t>(words, "row_stride");
    table.remapping_offset = read<int64_t>(words, "remapping_start");
    table.remapping_size = read<int64_t>(words, "remapping_size");
    return table;
  }
  table.dtype = dtype;
  const int64_t element_bytes = row_bytes_of(dtype, 1);
  require(!__builtin_mul_overflow(start, element_bytes, &table.storage_offset),
          "layout starts a table at element ", start);
  return table;
}

// `pairs` holds each host table's index and its cached rows.
void move_to_host(std::string_view pairs, std::vector<rowpool_table>& tables) {
  std::istringstream words{std::string(pairs)};
  while (!(words >> std::ws).eof()) {
    const auto index = read<size_t>(words, "a host table");
    require(index < tables.size(), "layout puts table ", index, " of ", tables.size(),
            " on the host");
    tables[index].location = ROWPOOL_LOCATION_HOST;
    tables[index].cached_rows = read<int64_t>(words, "cached_rows");
  }
}

}  // namespace

Tables make_tables(const rowpool_context* context, std::string_view layout, rowpool_dtype dtype) {
  const bool packed = layout.substr(0, kPackedPrefix.size()) == kPackedPrefix;
  require(packed == (dtype == kPacked), "storage must be ",
          packed ? "uint8" : "float32, float16 or bfloat16", " for this layout");
  layout.remove_prefix(packed ? kPackedPrefix.size() : 0);
  const size_t host_start = layout.find(kHostWord);
  const bool has_host_tables = host_start != std::string_view::npos;
  std::istringstream words{std::string(layout.substr(0, host_start))};
  const int version = read<int>(words, "version");
  require(version == kLayoutVersion, "layout has version ", version, "; this Rowpool reads ",
          kLayoutVersion);
  auto options = sized<rowpool_tables_options>();
  options.pooling = read<rowpool_pooling>(words, "pooling");

  std::vector<rowpool_table> tables;
  options.num_tables = read<int64_t>(words, "num_tables");
  while (static_cast<int64_t>(tables.size()) < options.num_tables) {
    tables.push_back(read_table(words, dtype));
  }
  if (has_host_tables) move_to_host(layout.substr(host_start + kHostWord.size()), tables);
  options.tables = tables.data();

  std::vector<int32_t> features;
  options.num_features = read<int64_t>(words, "num_features");
  require(options.num_features > 0, "layout has ", options.num_features, " features");
  while (static_cast<int64_t>(features.size()) < options.num_features) {
    features.push_back(read<int32_t>(words, "an entry of feature_tables"));
  }
  options.feature_tables = features.data();
  const bool has_bounds = packed || !(words >> std::ws).eof();
  const auto bounds = has_bounds ? Bounds{read<uint8_t>(words, "bounds")} : Bounds::kReport;
  while (!(words >> std::ws).eof()) {
    const auto frozen = read<size_t>(words, "a frozen table");
    require(frozen < tables.size(), "layout freezes table ", frozen, " of ", tables.size());
    tables[frozen].frozen = 1;
  }
  options.bounds =
      bounds == Bounds::kRefuse ? ROWPOOL_BOUNDS_REPAIR : static_cast<rowpool_bounds>(bounds);

  rowpool_tables* descriptor = nullptr;
  check(rowpool_tables_create(context, &options, &descriptor));
  const bool pooled = options.pooling != ROWPOOL_POOLING_NONE;
  int64_t total_dim = 0;
  for (const int32_t table : features) total_dim += tables[table].dim;
  int64_t widest_dim = 0;
  for (const rowpool_table& table : tables) widest_dim = std::max(widest_dim, table.dim);
  return {{descriptor, rowpool_tables_destroy},
          options.num_features,
          pooled ? total_dim : widest_dim,
          pooled,
          bounds,
          has_host_tables};
}

}  // namespace rowpool::binding
