#include "ops/embedding_checks.h"

namespace rowpool {

Embedding::Embedding(const rowpool_embedding* pointer) {
  const rowpool_embedding given = read_struct(pointer, "embedding");
  const Coding coding = check_coding(given.dtype, given.float8);
  const FloatType type =
      coding.is_set() ? FloatType::kFloat32 : check_any_float_type(given.dtype, "dtype");
  const auto rows = static_cast<uint32_t>(check_count(given.rows, 0, ROWPOOL_MAX_ROWS, "rows"));
  const auto dim =
      static_cast<int32_t>(check_count(given.dim, 1, ROWPOOL_MAX_EMBEDDING_DIM, "dim"));
  table = {0, rows, 0, dim, 0, type, coding};
  table.stride = table.row_bytes();
  const IndexArray ids = check_index_array(given.ids, given.id_dtype, "id_dtype");
  batch = Batch::of_one_bag(ids, check_size(given.num_ids, "num_ids"));

  scale = given.scale == nullptr ? 1 : *given.scale;
  layers = given.outer == nullptr ? 1 : check_size(*given.outer, "outer");
  const auto most_rows = larger<int64_t>(larger(given.rows, given.num_ids), 1);
  check_count(layers * most_rows, 0, kMostElements / table.dim, "outer times the rows or ids");
  if (given.bags != nullptr) add_bags(given);
  add_id_rule(given);
  if (given.outer != nullptr) refuse_if_quantized("outer");
  if (pooling == Pooling::kMax) refuse_if_quantized("max pooling");
}

void Embedding::refuse_if_quantized(const char* what) const {
  if (!table.coding.is_set()) return;
  fail(ROWPOOL_UNSUPPORTED, "dtype is ", table.type_name(), ", and quantized rows have no ", what);
}

void Embedding::add_bags(const rowpool_embedding& given) {
  require(given.first_id == nullptr, "first_id is set, which needs a lookup without bags");
  require(given.scale == nullptr, "scale is set, which needs a lookup without bags");
  require(given.outer == nullptr, "outer is set, which needs a lookup without bags");
  const rowpool_bags bags = read_struct(given.bags, "bags");
  require(bags.pooling == ROWPOOL_POOLING_SUM || bags.pooling == ROWPOOL_POOLING_MEAN ||
              bags.pooling == ROWPOOL_POOLING_MAX,
          "pooling is ", bags.pooling, "; it must be sum, mean or max");
  pooling = static_cast<Pooling>(bags.pooling);
  require(bags.weights == nullptr || pooling == Pooling::kSum,
          "weights are set, but the pooling is not sum");
  require(bags.winners == nullptr || pooling == Pooling::kMax,
          "winners is set, but the pooling is not max");
  batch.weights = bags.weights;
  batch.winners = bags.winners;
  batch.batch_size = check_size(bags.count, "count");
  batch.num_bags = batch.batch_size;

  if (bags.num_offsets == 0) {
    require(bags.count == 0 || given.num_ids % bags.count == 0, "num_ids is ", given.num_ids,
            ", which ", bags.count, " bags without offsets cannot share equally");
    batch.bag_length = batch.num_ids / larger(batch.num_bags, 1);
    return;
  }
  require(bags.num_offsets == bags.count || bags.num_offsets == bags.count + 1, "num_offsets is ",
          bags.num_offsets, "; for ", bags.count, " bags it must be 0, as many or one more");
  batch.offsets = check_index_array(bags.offsets, bags.offset_dtype, "offset_dtype");
  batch.num_offsets = static_cast<int32_t>(bags.num_offsets);
}

void Embedding::add_id_rule(const rowpool_embedding& given) {
  const bool is_part = given.first_id != nullptr;
  batch.rule.strays = is_part ? IdRule::Strays::kAll : IdRule::Strays::kNone;
  if (is_part) batch.rule.first_id = check_count(*given.first_id, 0, kMostElements, "first_id");
  if (given.padding_id == nullptr) return;
  const uint32_t row = batch.rule.row_of(*given.padding_id, table.rows);
  require(row != kBadRow, "padding_id is ", *given.padding_id, "; the table has ", table.rows,
          " rows");
  batch.rule.padding_row = row;
}

TableLayout Embedding::layout() const {
  TableLayout layout = TableLayout::of(table, pooling);
  layout.layers = layers;
  return layout;
}

Region Embedding::check_ids() const { return check_indices("ids", batch.ids, batch.num_ids); }

Region Embedding::check_offsets() const {
  return check_indices("offsets", batch.offsets, batch.num_offsets);
}

Region Embedding::check_weights() const {
  return check_array("weights", batch.weights, batch.weights == nullptr ? 0 : batch.num_ids,
                     scalar_bytes(table.type));
}

Region Embedding::check_winners() const {
  const int64_t count = batch.winners == nullptr ? 0 : int64_t{batch.num_bags} * table.dim;
  return check_array("winners", batch.winners, count, sizeof(int32_t));
}

Region Embedding::check_table(const void* data, int64_t stride) {
  const int bytes_each = table.alignment();
  check_count(stride, 0, UINT32_MAX / bytes_each, "table_stride");
  const Region region = check_matrix("table", data, bytes_each, layers * table.rows,
                                     table.row_bytes() / bytes_each, stride);
  table.stride = static_cast<uint32_t>(stride * bytes_each);
  return region;
}

FloatType Embedding::check_output_type(rowpool_dtype dtype, const char* name) const {
  const FloatType type = check_any_float_type(dtype, name);
  require((type == FloatType::kFloat64) == (table.type == FloatType::kFloat64), name, " is ",
          name_of(type), " and the table is ", table.type_name(),
          ", but float64 mixes with no other type");
  return type;
}

}  // namespace rowpool
