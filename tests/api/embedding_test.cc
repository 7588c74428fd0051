// What the calls on a single embedding refuse.

#include "api/refusals.h"

namespace conformance {
namespace {

// Sound calls on 3 weighted bags of a table of 10 rows and 4 columns.
class Embeddings : public OnEveryDevice {
 protected:
  Embeddings() { calls.table.write(Values(40, 1)); }

  // Every call checks the embedding alike.
  template <class Field, class Value>
  void expect_refused(Field& field, Value value, const std::string& words,
                      rowpool_status status = ROWPOOL_INVALID_ARGUMENT) const {
    for (const Call& call : {query, forward, backward, renorm}) {
      EXPECT_TRUE(has_failed(with(field, value, call), status, words));
    }
  }

  void expect_nothing_happened() const {
    EXPECT_EQ(calls.output.count_unwritten(), 12);
    EXPECT_EQ(calls.dense_gradient.count_unwritten(), 40);
    EXPECT_EQ(calls.weights_gradient.count_unwritten(), 4);
    EXPECT_EQ(calls.table.read(), Values(40, 1));
  }

  EmbeddingCalls calls{GetParam(),
                       {{10, 4}, ROWPOOL_POOLING_SUM},
                       {{1, 2, 3, 4}, {0, 1, 1, 4}, Values(12, 1), Values(4, 1)}};
  const rowpool_context* context = calls.queue.context.get();
  rowpool_embedding& embedding = calls.embedding;
  rowpool_bags& bags = calls.bags;
  size_t bytes = 0;
  Call query = [this] {
    return rowpool_embedding_query_workspace(context, &embedding, ROWPOOL_EMBEDDING_BACKWARD,
                                             &bytes);
  };
  Call forward = [this] { return calls.forward(); };
  Call backward = [this] { return calls.backward(); };
  Call renorm = [this] { return calls.renorm(1, 2); };
};

INSTANTIATE_TEST_SUITE_P(, Embeddings, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Embeddings, Structs) {
  const auto expect_args = [&](auto function, auto& args) {
    EXPECT_INVALID(function(nullptr, &args, nullptr), "context is NULL");
    expect_sized_input("args", args, [&](const std::decay_t<decltype(args)>* given) {
      return function(context, given, nullptr);
    });
    expect_sized_input("embedding", embedding, [&](const rowpool_embedding* given) {
      return with(args.embedding, given, [&] { return function(context, &args, nullptr); });
    });
  };
  expect_args(rowpool_embedding_forward, calls.forward_args);
  expect_args(rowpool_embedding_backward, calls.backward_args);
  expect_args(rowpool_embedding_renorm, calls.renorm_args);
  expect_refused(bags.size, 8, "bags.size is 8");
  GetParam().wait();
}

TEST_P(Embeddings, TheTableAndTheIds) {
  expect_refused(embedding.dtype, ROWPOOL_INT64, "dtype is 5");
  for (const Call& call : {query, forward, backward, renorm}) {
    expect_no_cache_types("dtype", embedding.dtype, call);
  }
  expect_refused(embedding.id_dtype, ROWPOOL_FLOAT64, "id_dtype is 6");
  expect_refused(embedding.rows, -1, "rows is -1");
  expect_refused(embedding.dim, 0, "dim is 0");
  expect_refused(embedding.num_ids, -1, "num_ids is -1");
  expect_refused(embedding.rows, ROWPOOL_MAX_ROWS + 1, "rows is 4294967295", ROWPOOL_UNSUPPORTED);
  expect_refused(embedding.dim, ROWPOOL_MAX_EMBEDDING_DIM + 1, "dim is 134217729",
                 ROWPOOL_UNSUPPORTED);
  expect_refused(embedding.num_ids, ROWPOOL_MAX_COUNT + 1, "num_ids is 2147418113",
                 ROWPOOL_UNSUPPORTED);
  for (const int64_t id : {-1, 10}) {
    expect_refused(embedding.padding_id, &id,
                   text("padding_id is ", id, "; the table has 10 rows"));
  }
  for (const Call& call : {forward, backward, renorm}) {
    expect_array("ids", embedding.ids, 8, call);
    expect_array("offsets", bags.offsets, 8, call);
  }
  expect_nothing_happened();
}

TEST_P(Embeddings, Float8AndReserved) {
  expect_refused(embedding.reserved, 1, lacks_field("embedding", embedding), ROWPOOL_UNSUPPORTED);
  expect_refused(embedding.float8.exponent_bits, 4, "float8 is set, but dtype is 1");
  embedding.dtype = ROWPOOL_FLOAT8;
  embedding.float8 = {4, 7};
  expect_refused(embedding.float8.exponent_bits, 8, "float8.exponent_bits is 8");
  expect_refused(embedding.float8.exponent_bias, 120, "float8.exponent_bias is 120");
  expect_nothing_happened();
}

TEST_P(Embeddings, QuantizedRowsServeForwardOnly) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    for (const Call& call : {query, backward, renorm}) {
      EXPECT_UNSUPPORTED(with(embedding.dtype, dtype, call), "rows have no backward or renorm");
    }
  }
  embedding.dtype = ROWPOOL_INT4_BACK;
  EXPECT_INVALID(with(calls.forward_args.table_stride, 5, forward), "table_stride is 5, less than");
  EXPECT_INVALID(with(calls.forward_args.output_dtype, ROWPOOL_INT8_BACK, forward),
                 "output_dtype is 11");
  EXPECT_INVALID(with(calls.forward_args.output_dtype, ROWPOOL_FLOAT64, forward),
                 "output_dtype is float64 and the table is int4_back");
  bags.weights = nullptr;
  expect_refused(bags.pooling, ROWPOOL_POOLING_MAX,
                 "dtype is int4_back, and quantized rows have no max pooling", ROWPOOL_UNSUPPORTED);
  const int64_t one = 1;
  embedding.bags = nullptr;
  expect_refused(embedding.outer, &one, "quantized rows have no outer", ROWPOOL_UNSUPPORTED);
  expect_nothing_happened();
}

TEST_P(Embeddings, Bags) {
  expect_refused(bags.pooling, ROWPOOL_POOLING_NONE, "pooling is 2");
  expect_refused(bags.pooling, 4, "pooling is 4");
  expect_refused(bags.pooling, ROWPOOL_POOLING_MEAN, "weights are set, but the pooling is not sum");
  expect_refused(bags.pooling, ROWPOOL_POOLING_MAX, "weights are set, but the pooling is not sum");
  expect_refused(bags.winners, calls.sparse_rows.data<int32_t>(), "winners is set");
  expect_refused(bags.offset_dtype, 0, "offset_dtype is 0");
  expect_refused(bags.count, -1, "count is -1");
  expect_refused(bags.count, ROWPOOL_MAX_COUNT + 1, "count is 2147418113", ROWPOOL_UNSUPPORTED);
  for (const int64_t count : {-1, 2, 5}) {
    expect_refused(bags.num_offsets, count, text("num_offsets is ", count, "; for 3 bags"));
  }
  expect_refused(bags.num_offsets, 0, "num_ids is 4, which 3 bags");
  expect_aligned("weights", bags.weights, 4, forward);
  expect_nothing_happened();
}

TEST_P(Embeddings, OptionsForLookupsWithoutBags) {
  const int64_t one = 1;
  const double scale = 1;
  expect_refused(embedding.first_id, &one, "first_id is set");
  expect_refused(embedding.scale, &scale, "scale is set");
  expect_refused(embedding.outer, &one, "outer is set");

  embedding.bags = nullptr;
  const int64_t negative = -1;
  const int64_t huge = INT64_MAX;
  expect_refused(embedding.first_id, &negative, "first_id is -1");
  expect_refused(embedding.outer, &negative, "outer is -1");
  expect_refused(embedding.first_id, &huge,
                 text("first_id is ", huge, "; the limit is ", int64_t{1} << 56),
                 ROWPOOL_UNSUPPORTED);
  expect_refused(embedding.outer, &huge, text("outer is ", huge, "; the limit is 2147418112"),
                 ROWPOOL_UNSUPPORTED);
  const int64_t two = 2;
  embedding.outer = &two;
  EXPECT_INVALID(renorm(), "outer is 2");
  EXPECT_INVALID(calls.backward_sparse(), "sparse_rows is set, but outer is 2");
  const int64_t many = ROWPOOL_MAX_COUNT;
  embedding.rows = ROWPOOL_MAX_ROWS;
  expect_refused(embedding.outer, &many, "outer times the rows", ROWPOOL_UNSUPPORTED);
  expect_nothing_happened();
}

TEST_P(Embeddings, QueryWorkspace) {
  const auto ask = rowpool_embedding_query_workspace;
  EXPECT_INVALID(ask(nullptr, &embedding, ROWPOOL_EMBEDDING_FORWARD, &bytes), "context is NULL");
  EXPECT_INVALID(ask(context, nullptr, ROWPOOL_EMBEDDING_FORWARD, &bytes), "embedding is NULL");
  EXPECT_INVALID(ask(context, &embedding, ROWPOOL_EMBEDDING_FORWARD, nullptr), "bytes is NULL");
  for (const int call : {0, 4}) {
    EXPECT_INVALID(ask(context, &embedding, call, &bytes), "call is ", call);
  }

  embedding.ids = bags.offsets = bags.weights = nullptr;
  ASSERT_EQ(query(), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_EQ(bytes, calls.backward_workspace.size());

  // At the limit, no size may wrap round.
  embedding.num_ids = ROWPOOL_MAX_COUNT;
  ASSERT_EQ(query(), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_GE(bytes, ROWPOOL_MAX_COUNT);
  EXPECT_LT(bytes, 128 * ROWPOOL_MAX_COUNT);
  embedding.bags = nullptr;
  ASSERT_EQ(ask(context, &embedding, ROWPOOL_EMBEDDING_FORWARD, &bytes), ROWPOOL_OK);
  EXPECT_EQ(bytes, 0);
}

TEST_P(Embeddings, Forward) {
  rowpool_embedding_forward_args& args = calls.forward_args;
  expect_array("table", args.table, 4, forward);
  expect_array("output", args.output, 4, forward);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, forward);
  EXPECT_INVALID(with(args.table_stride, 3, forward), "table_stride is 3");
  EXPECT_INVALID(with(args.table_stride, -4, forward), "table_stride is -4");
  EXPECT_UNSUPPORTED(with(args.table_stride, 1 << 30, forward), "table_stride is 1073741824");
  EXPECT_INVALID(with(args.output_stride, 3, forward), "output_stride is 3");
  EXPECT_INVALID(with(args.output_dtype, ROWPOOL_INT32, forward), "output_dtype is 4");
  expect_no_cache_types("output_dtype", args.output_dtype, forward);
  EXPECT_INVALID(with(args.output_dtype, ROWPOOL_FLOAT64, forward),
                 "output_dtype is float64 and the table is float32");
  EXPECT_INVALID(with(embedding.dtype, ROWPOOL_FLOAT64, forward),
                 "output_dtype is float32 and the table is float64");
  expect_apart("output", args.output,
               {{"table", &calls.table.buffer},
                {"ids", &calls.ids},
                {"offsets", &calls.offsets},
                {"weights", &calls.weights.buffer}},
               forward);
  embedding.bags = nullptr;
  expect_apart("output", args.output, {{"table", &calls.table.buffer}, {"ids", &calls.ids}},
               forward);
  expect_nothing_happened();
}

TEST_P(Embeddings, Backward) {
  rowpool_embedding_backward_args& args = calls.backward_args;
  expect_array("gradient", args.gradient, 4, backward);
  expect_array("table", args.table, 4, backward);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, backward);
  expect_aligned("table_gradient", args.table_gradient, 4, backward);
  expect_aligned("weights_gradient", args.weights_gradient, 4, backward);
  EXPECT_INVALID(with(args.gradient_stride, 3, backward), "gradient_stride is 3");
  EXPECT_INVALID(with(args.gradient_dtype, 0, backward), "gradient_dtype is 0");
  expect_no_cache_types("gradient_dtype", args.gradient_dtype, backward);
  EXPECT_INVALID(with(args.gradient_dtype, ROWPOOL_FLOAT64, backward), "gradient_dtype is float64");
  EXPECT_INVALID(with(bags.weights, nullptr, backward),
                 "weights_gradient is set, but weights is NULL");
  expect_apart(
      "table_gradient", args.table_gradient,
      {{"gradient", &calls.gradient.buffer}, {"table", &calls.table.buffer}, {"ids", &calls.ids}},
      backward);
  expect_apart(
      "weights_gradient", args.weights_gradient,
      {{"weights", &calls.weights.buffer}, {"table_gradient", &calls.dense_gradient.buffer}},
      backward);

  args.sparse_rows = calls.sparse_rows.data<int64_t>();
  expect_aligned("sparse_rows", args.sparse_rows, 8, backward);
  expect_apart("sparse_rows", args.sparse_rows, {{"ids", &calls.ids}}, backward);
  EXPECT_INVALID(with(args.table_gradient, nullptr, backward),
                 "sparse_rows is set, but table_gradient is NULL");
  bags.weights = args.weights_gradient = nullptr;
  EXPECT_INVALID(with(bags.pooling, ROWPOOL_POOLING_MAX, backward), "winners is NULL");
  expect_nothing_happened();
}

TEST_P(Embeddings, Renorm) {
  rowpool_embedding_renorm_args& args = calls.renorm_args;
  EXPECT_INVALID(calls.renorm(-1, 2), "max_norm is -1");
  EXPECT_INVALID(calls.renorm(kNan, 2), "max_norm is nan");
  EXPECT_INVALID(calls.renorm(1, -2), "norm_type is -2");
  EXPECT_INVALID(calls.renorm(1, kNan), "norm_type is nan");
  EXPECT_INVALID(with(args.table_stride, 3, renorm), "table_stride is 3");
  expect_array("table", args.table, 4, renorm);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, renorm);
  expect_apart("table", args.table, {{"ids", &calls.ids}, {"workspace", &calls.renorm_workspace}},
               renorm);
  expect_nothing_happened();
}

TEST_P(Embeddings, TheFaultsMustBelongToTheDevice) {
  for (const Device& other : all_devices()) {
    if (other.backend == GetParam().backend && other.index == GetParam().index) continue;
    rowpool_faults* faults = Queue::shared(other).faults.get();
    EXPECT_INVALID(with(calls.forward_args.faults, faults, forward), "faults belongs to device");
    EXPECT_INVALID(rowpool_index_select(context, nullptr, 0, faults, nullptr),
                   "faults belongs to device");
  }
  expect_nothing_happened();
}

}  // namespace
}  // namespace conformance
