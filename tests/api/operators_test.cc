// What forward, plan and update refuse.

#include <array>

#include "api/refusals.h"

namespace conformance {
namespace {

// A sound call of each operator, on a batch of 3 samples and 12 columns.
class Operators : public OnEveryDevice {
 protected:
  Operators() {
    tables.write_rows(0, Values(40, 1));
    tables.write_rows(1, Values(40, 2));
    require_ok(lookup.plan());
    before = tables.read();
  }

  void expect_nothing_happened() const {
    EXPECT_EQ(lookup.output.count_unwritten(), 36);
    EXPECT_TRUE(same_bits(tables.read(), before));
  }

  const Batch contents{{1, 2, 3, 4}, {0, 1, 1, 2, 3, 4, 4}, Values(36, 1), Values(4, 1)};
  Tables tables{
      GetParam(), {{{10, 4}, {5, 8, ROWPOOL_FLOAT16}}}, {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD}};
  Lookup lookup{tables, contents};
  Update one_piece{tables, {&lookup}};
  Parameters before;
  Call forward = [this] { return lookup.forward(); };
  Call plan = [this] { return lookup.plan(); };
  Call update = [this] { return one_piece.run(); };
};

INSTANTIATE_TEST_SUITE_P(, Operators, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Operators, Float64IsForASingleEmbeddingOnly) {
  EXPECT_INVALID(with(lookup.forward_args.output_dtype, ROWPOOL_FLOAT64, forward),
                 "output_dtype is 6");
  EXPECT_INVALID(with(one_piece.pieces[0].gradient_dtype, ROWPOOL_FLOAT64, update),
                 "gradient_dtype is 6");
  expect_nothing_happened();
}

TEST_P(Operators, NullDescriptor) {
  EXPECT_INVALID(rowpool_tables_forward(nullptr, &lookup.forward_args, nullptr),
                 "rowpool_tables_forward: tables is NULL");
  EXPECT_INVALID(rowpool_tables_plan(nullptr, &lookup.plan_args, nullptr),
                 "rowpool_tables_plan: tables is NULL");
  EXPECT_INVALID(rowpool_tables_update(nullptr, &one_piece.args, nullptr),
                 "rowpool_tables_update: tables is NULL");
}

TEST_P(Operators, StructSizes) {
  const rowpool_tables* handle = tables.handle.get();
  expect_sized_input("args", lookup.forward_args, [&](const rowpool_forward_args* args) {
    return rowpool_tables_forward(handle, args, nullptr);
  });
  expect_sized_input("args", lookup.plan_args, [&](const rowpool_plan_args* args) {
    return rowpool_tables_plan(handle, args, nullptr);
  });
  expect_sized_input("args", one_piece.args, [&](const rowpool_update_args* args) {
    return rowpool_tables_update(handle, args, nullptr);
  });
  const auto expect_field = [](const char* name, auto*& field, const Call& call) {
    expect_sized_input(name, *field, [&](auto given) { return with(field, given, call); });
  };
  expect_field("batch", lookup.forward_args.batch, forward);
  expect_field("batch", lookup.plan_args.batch, plan);
  expect_field("batch", one_piece.pieces[0].batch, update);
  expect_field("pieces", one_piece.args.pieces, update);
  expect_field("optimizer", one_piece.args.optimizer, update);
  GetParam().wait();
}

TEST_P(Operators, ReservedFields) {
  rowpool_optimizer& optimizer = tables.optimizer;
  rowpool_update_piece& piece = one_piece.pieces[0];
  EXPECT_UNSUPPORTED(with(optimizer.reserved, 1, update), lacks_field("optimizer", optimizer));
  EXPECT_UNSUPPORTED(with(piece.reserved, INT32_MIN, update), lacks_field("pieces", piece));
  expect_nothing_happened();
}

TEST_P(Operators, Batch) {
  rowpool_batch& batch = lookup.batch;
  for (const Call& call : {forward, plan, update}) {
    EXPECT_INVALID(with(batch.batch_size, -1, call), "batch_size is -1");
    EXPECT_INVALID(with(batch.num_ids, -1, call), "num_ids is -1");
    EXPECT_UNSUPPORTED(with(batch.num_ids, (int64_t{1} << 32) + 4, call), "num_ids is 4294967300");
    EXPECT_UNSUPPORTED(with(batch.batch_size, 1 << 30, call),
                       "features times batch_size is 2147483648");
    EXPECT_INVALID(with(batch.id_dtype, ROWPOOL_FLOAT32, call), "id_dtype is 1");
    EXPECT_INVALID(with(batch.offset_dtype, 0, call), "offset_dtype is 0");
    EXPECT_INVALID(with(batch.ids, nullptr, call), "ids is NULL");
    EXPECT_INVALID(with(batch.offsets, nullptr, call), "offsets is NULL");
    EXPECT_INVALID(with(batch.ids, shifted(batch.ids, 4), call), "ids is at ",
                   shifted(batch.ids, 4));
    EXPECT_INVALID(with(batch.offsets, shifted(batch.offsets, 4), call), "offsets is at ",
                   shifted(batch.offsets, 4));
    EXPECT_INVALID(with(batch.weights, shifted(batch.weights, 2), call), "weights is at ",
                   shifted(batch.weights, 2));
  }
  expect_nothing_happened();
}

TEST_P(Operators, WeightsNeedPooling) {
  const Tables unpooled(GetParam(), {{{2, 1}}, ROWPOOL_POOLING_NONE});
  const Lookup weighted(unpooled, {{0}, {0, 1}, {1}, {1}});
  EXPECT_INVALID(weighted.forward(), "weights are set, but the pooling is none");
  EXPECT_INVALID(weighted.plan(), "weights are set, but the pooling is none");
  EXPECT_INVALID(Update(unpooled, {&weighted}).run(), "weights are set, but the pooling is none");
}

TEST_P(Operators, Forward) {
  rowpool_forward_args& args = lookup.forward_args;
  expect_buffer("storage", args.storage, args.storage_bytes, 4, forward);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, forward);
  EXPECT_INVALID(with(args.output, nullptr, forward), "output is NULL");
  EXPECT_INVALID(with(args.output, shifted(args.output, 2), forward), "output is at ",
                 shifted(args.output, 2));
  EXPECT_INVALID(with(args.output_dtype, ROWPOOL_INT64, forward), "output_dtype is 5");
  expect_no_cache_types("output_dtype", args.output_dtype, forward);
  EXPECT_INVALID(with(args.output_stride, 11, forward), "output_stride is 11, less than the 12");
  EXPECT_INVALID(with(args.output_stride, -12, forward), "output_stride is -12");
  EXPECT_UNSUPPORTED(with(args.output_stride, INT64_MAX, forward), "output_stride is ", INT64_MAX);
  expect_apart("output", args.output,
               {{"storage", &tables.storage},
                {"ids", &lookup.ids},
                {"offsets", &lookup.offsets},
                {"weights", &lookup.weights},
                {"workspace", &lookup.forward_workspace}},
               forward);
  expect_apart("workspace", args.workspace, {{"storage", &tables.storage}, {"ids", &lookup.ids}},
               forward);
  expect_nothing_happened();
}

TEST_P(Operators, BuffersMayTouchButNotOverlap) {
  const Buffer both(GetParam(), Bytes(240 + 144));
  rowpool_forward_args& args = lookup.forward_args;
  args.storage = both.data();
  EXPECT_EQ(with(args.output, shifted(both.data(), 240), forward), ROWPOOL_OK);
  EXPECT_INVALID(with(args.output, shifted(both.data(), 236), forward), "output (144 bytes at ",
                 shifted(both.data(), 236), ") overlaps storage (240 bytes at ", both.data());
  args.output = both.data();
  EXPECT_EQ(with(args.storage, shifted(both.data(), 144), forward), ROWPOOL_OK);
  EXPECT_INVALID(with(args.storage, shifted(both.data(), 140), forward), "overlaps storage");
  GetParam().wait();
}

TEST_P(Operators, Plan) {
  rowpool_plan_args& args = lookup.plan_args;
  expect_buffer("plan", args.plan, args.plan_bytes, 16, plan);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, plan);
  expect_apart("plan", args.plan,
               {{"ids", &lookup.ids},
                {"offsets", &lookup.offsets},
                {"weights", &lookup.weights},
                {"workspace", &lookup.plan_workspace}},
               plan);
  expect_apart("workspace", args.workspace, {{"ids", &lookup.ids}}, plan);
  EXPECT_TRUE(lookup.still_holds(contents));
}

TEST_P(Operators, Update) {
  rowpool_update_args& args = one_piece.args;
  rowpool_update_piece& piece = one_piece.pieces[0];
  EXPECT_INVALID(with(args.num_pieces, 0, update), "num_pieces is 0");
  EXPECT_UNSUPPORTED(with(args.num_pieces, INT64_MAX, update), "num_pieces is ", INT64_MAX);
  expect_buffer("storage", args.storage, args.storage_bytes, 4, update);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, update);
  expect_buffer("plan", piece.plan, piece.plan_bytes, 16, update);
  EXPECT_INVALID(with(piece.gradient, nullptr, update), "gradient is NULL");
  EXPECT_INVALID(with(piece.gradient, shifted(piece.gradient, 2), update), "gradient is at ",
                 shifted(piece.gradient, 2));
  EXPECT_INVALID(with(piece.gradient_dtype, 9, update), "gradient_dtype is 9");
  expect_no_cache_types("gradient_dtype", piece.gradient_dtype, update);
  EXPECT_INVALID(with(piece.gradient_stride, 11, update), "gradient_stride is 11");
  EXPECT_UNSUPPORTED(with(piece.gradient_stride, INT64_MAX, update), "gradient_stride is ",
                     INT64_MAX);
  expect_apart("storage", args.storage,
               {{"gradient", &lookup.gradient.buffer},
                {"plan", &lookup.plan_buffer},
                {"ids", &lookup.ids},
                {"offsets", &lookup.offsets},
                {"weights", &lookup.weights},
                {"row_state", &tables.row_state},
                {"step", &tables.step},
                {"seed", &tables.seed},
                {"learning_rate", &tables.learning_rate},
                {"workspace", &one_piece.workspace}},
               update);
  expect_apart("workspace", args.workspace, {{"plan", &lookup.plan_buffer}}, update);
  expect_nothing_happened();
}

TEST_P(Operators, Optimizer) {
  rowpool_optimizer& optimizer = tables.optimizer;
  EXPECT_INVALID(with(optimizer.kind, 0, update), "optimizer.kind is 0");
  EXPECT_INVALID(with(optimizer.rounding, 2, update), "rounding is 2");
  EXPECT_INVALID(with(optimizer.epsilon, -0.5, update), "epsilon is -0.5");
  EXPECT_INVALID(with(optimizer.epsilon, __builtin_inff(), update), "epsilon is inf");
  EXPECT_INVALID(with(optimizer.epsilon, __builtin_nanf(""), update), "epsilon is nan");
  EXPECT_INVALID(with(optimizer.learning_rate, nullptr, update), "learning_rate is NULL");
  EXPECT_INVALID(with(optimizer.step, nullptr, update), "step is NULL");
  EXPECT_INVALID(with(optimizer.seed, nullptr, update), "seed is NULL");
  EXPECT_INVALID(with(optimizer.step, shifted(optimizer.step, 4), update), "step is at ",
                 shifted(optimizer.step, 4));
  expect_buffer("row_state", optimizer.row_state, optimizer.row_state_bytes, 4, update);
  expect_apart("step", optimizer.step, {{"seed", &tables.seed}, {"ids", &lookup.ids}}, update);
  expect_apart("row_state", optimizer.row_state, {{"gradient", &lookup.gradient.buffer}}, update);
  expect_nothing_happened();
}

TEST_P(Operators, LaterPiecesAreCheckedBeforeAnyWork) {
  Update two_pieces(tables, {&lookup, &lookup});
  const auto call = [&] { return two_pieces.run(); };
  rowpool_update_piece& second = two_pieces.pieces[1];
  EXPECT_INVALID(with(second.size, 8, call), "pieces[1].size is 8");
  EXPECT_INVALID(with(second.batch, nullptr, call), "batch is NULL");
  EXPECT_INVALID(with(second.gradient, nullptr, call), "gradient is NULL");
  EXPECT_INVALID(with(second.gradient_dtype, ROWPOOL_FLOAT16, call),
                 "pieces[1].gradient_dtype is float16, but the first piece's is float32");
  EXPECT_UNSUPPORTED(with(lookup.batch.num_ids, ROWPOOL_MAX_COUNT, call), "the pieces' num_ids is ",
                     2 * ROWPOOL_MAX_COUNT);
  expect_nothing_happened();

  std::array grown = {Grown(two_pieces.pieces[0]), Grown(second)};
  EXPECT_EQ(with(two_pieces.args.pieces, &grown[0].known, call), ROWPOOL_OK);
  EXPECT_EQ(tables.read().row_state[1], 4);
}

}  // namespace
}  // namespace conformance
