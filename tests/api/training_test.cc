// What is refused of optimizers' settings, blocks, a plan in forward, and the gradients.

#include <limits>

#include "api/refusals.h"
#include "conformance/harness/gradient_calls.h"
#include "conformance/harness/quantize_calls.h"

namespace conformance {
namespace {

// Sound calls on 6 bags, whose results have 36 elements.
class Training : public OnEveryDevice {
 protected:
  Training() {
    tables.write_rows(0, Values(40, 1));
    tables.write_rows(1, Values(40, 2));
    require_ok(lookup.plan());
    before = tables.read();
  }

  [[nodiscard]] Batch in_blocks(const Blocks& blocks) const {
    Batch batch = contents;
    batch.blocks = blocks;
    return batch;
  }

  void expect_nothing_happened() const {
    EXPECT_EQ(lookup.output.count_unwritten(), 36);
    EXPECT_TRUE(same_bits(tables.read(), before));
  }

  const Batch contents{{1, 2, 3, 4}, {0, 1, 1, 2, 3, 4, 4}, Values(36, 1), Values(4, 1)};
  const Blocks two_parts{2, {0, 1, 3, 5, 6}, {0, 4, 12, 28}, 36};
  Tables tables{GetParam(), {{{10, 4}, {5, 8, ROWPOOL_FLOAT16}}}};
  Lookup lookup{tables, contents};
  Parameters before;
};

INSTANTIATE_TEST_SUITE_P(, Training, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

void expect_setting(const char* name, double& setting, const Call& call) {
  using Limits = std::numeric_limits<double>;
  for (const double bad : {-0.5, 1e39, Limits::infinity(), Limits::quiet_NaN()}) {
    EXPECT_INVALID(with(setting, bad, call), name, " is ", bad,
                   "; it must be finite and at least 0");
  }
}

void expect_settings(const Optimizer& rule, const char* rule_name, rowpool_optimizer& given,
                     const Call& call) {
  const auto expect = [&](const char* name, double& setting, bool belongs) {
    expect_setting(name, setting, call);
    if (belongs) return;
    EXPECT_INVALID(with(setting, 0.5, call), name, " is 0.5, but ", rule_name, " has none");
  };
  expect("epsilon", given.epsilon, rule.has_epsilon());
  expect("beta1", given.beta1, rule.has_betas());
  expect("beta2", given.beta2, rule.has_betas());
  expect("momentum", given.momentum, rule.is_lars());
  expect("trust", given.trust, rule.is_lars());
  expect("weight_decay", given.weight_decay, rule.has_weight_decay());
  expect("max_norm", given.max_norm, rule.is_rowwise_adagrad());
  if (!rule.is_rowwise_adagrad()) {
    EXPECT_INVALID(with(given.decoupled_decay, 1, call), "decoupled_decay is 1, but ", rule_name);
  }
  if (rule.has_betas()) {
    EXPECT_INVALID(with(given.beta1, 1, call), "beta1 is 1; it must be below 1");
    EXPECT_INVALID(with(given.beta2, 1.5, call), "beta2 is 1.5; it must be below 1");
  }
}

TEST_P(Training, EachOptimizersSettingsAndState) {
  const char* names[] = {
      "sgd",  "row-wise adagrad",      "adagrad", "adam", "partial row-wise adam",
      "lamb", "partial row-wise lamb", "lars"};
  for (const rowpool_optimizer_kind kind : kOptimizers) {
    SCOPED_TRACE(names[kind - 1]);
    const Optimizer rule{kind};
    Tables own(GetParam(), tables.model, rule);
    const Parameters untrained = own.read();
    const Update update(own, {&lookup});
    const Call call = [&] { return update.run(); };
    rowpool_optimizer& given = own.optimizer;
    expect_settings(rule, names[kind - 1], given, call);
    EXPECT_INVALID(with(given.kind, 9, call), "optimizer.kind is 9, which names no optimizer");
    expect_buffer("row_state", given.row_state, given.row_state_bytes, 4, call);
    expect_buffer("first_moment", given.first_moment, given.first_moment_bytes, 4, call);
    expect_buffer("second_moment", given.second_moment, given.second_moment_bytes, 4, call);
    expect_apart("first_moment", given.first_moment,
                 {{"storage", &own.storage},
                  {"row_state", &own.row_state},
                  {"second_moment", &own.second_moment},
                  {"gradient", &lookup.gradient.buffer}},
                 call);
    expect_apart("second_moment", given.second_moment, {{"seed", &own.seed}}, call);
    EXPECT_TRUE(same_bits(own.read(), untrained));
  }
}

TEST_P(Training, MaxGradient) {
  Update update(tables, {&lookup});
  Gradient gradient(tables, {&lookup}, GradientForm::kDense);
  WeightsGradient weights(lookup);
  expect_setting("max_gradient", update.args.max_gradient, [&] { return update.run(); });
  expect_setting("max_gradient", gradient.args.max_gradient, [&] { return gradient.run(); });
  expect_setting("max_gradient", weights.args.max_gradient, [&] { return weights.run(); });
  expect_nothing_happened();
}

TEST_P(Training, PlanInForward) {
  Layout layout;
  layout.plans_in_forward = true;
  const Tables planning(GetParam(), tables.model, {}, layout);
  Lookup both(planning, contents);
  rowpool_forward_args& args = both.forward_args;
  const Call call = [&] { return both.forward(); };
  EXPECT_INVALID(with(args.plan_bytes, args.plan_bytes - 1, call), "plan_bytes is ",
                 args.plan_bytes - 1, "; this call needs ", args.plan_bytes);
  expect_aligned("plan", args.plan, 16, call);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, call);
  expect_apart("plan", args.plan,
               {{"storage", &planning.storage},
                {"output", &both.output.buffer},
                {"ids", &both.ids},
                {"workspace", &both.forward_workspace}},
               call);
  EXPECT_EQ(both.output.count_unwritten(), 36);
}

TEST_P(Training, AForwardThatFailsLeavesNoEarlierPlan) {
  if (!GetParam().is_cpu()) GTEST_SKIP() << "on a GPU a bad id does not fail the call";
  Batch bad = contents;
  bad.ids[0] = 10;
  lookup.load(bad);
  rowpool_forward_args& args = lookup.forward_args;
  args.plan = lookup.plan_args.plan;
  args.plan_bytes = lookup.plan_args.plan_bytes;
  args.workspace = lookup.plan_args.workspace;
  args.workspace_bytes = lookup.plan_args.workspace_bytes;
  EXPECT_TRUE(has_failed(lookup.forward(), ROWPOOL_BAD_INDEX, "id 10 at position 0"));
  EXPECT_TRUE(has_failed(Update(tables, {&lookup}).run(), ROWPOOL_BAD_INDEX,
                         "pieces[0].plan was made from a bad id or offset"));
  EXPECT_TRUE(same_bits(tables.read(), before));
}

TEST_P(Training, Blocks) {
  Lookup blocked(tables, in_blocks(two_parts));
  require_ok(blocked.plan());
  Update update(tables, {&blocked});
  const Gradient gradient(tables, {&blocked}, GradientForm::kDense);
  WeightsGradient weights(blocked);
  weights.piece.batch = &blocked.batch;
  const Call forward = [&] { return blocked.forward(); };
  const Call train = [&] { return update.run(); };
  rowpool_blocks& blocks = blocked.blocks;
  for (const Call& call :
       std::vector<Call>{forward, train, [&] { return blocked.plan(); },
                         [&] { return gradient.run(); }, [&] { return weights.run(); }}) {
    EXPECT_INVALID(with(blocked.batch.batch_size, 3, call),
                   "batch_size is 3; with blocks it must be 0");
    EXPECT_INVALID(with(blocks.size, 8, call), "blocks.size is 8");
    EXPECT_INVALID(with(blocks.num_bags, -1, call), "num_bags is -1");
    EXPECT_UNSUPPORTED(with(blocks.num_bags, ROWPOOL_MAX_COUNT + 1, call),
                       "num_bags is 2147418113");
    EXPECT_INVALID(with(blocks.parts, 0, call), "parts is 0; it must be at least 1");
    EXPECT_UNSUPPORTED(with(blocks.parts, INT64_MAX, call), "parts is ", INT64_MAX);
    EXPECT_UNSUPPORTED(with(blocks.parts, 1 << 30, call), "features times parts is 2147483648");
    EXPECT_INVALID(with(blocks.output_size, -1, call), "output_size is -1");
    EXPECT_UNSUPPORTED(with(blocks.output_size, INT64_MAX, call), "output_size is ", INT64_MAX);
    expect_array("first_bags", blocks.first_bags, 8, call);
    expect_array("output_offsets", blocks.output_offsets, 8, call);
  }
  rowpool_forward_args& args = blocked.forward_args;
  EXPECT_INVALID(with(args.output_stride, 12, forward),
                 "output_stride is 12; with blocks it must be 0");
  EXPECT_INVALID(with(update.pieces[0].gradient_stride, 12, train),
                 "gradient_stride is 12; with blocks it must be 0");
  EXPECT_UNSUPPORTED(with(args.output_dtype, ROWPOOL_INT8_BACK, forward),
                     "an int8 output needs one batch size");
  expect_apart("output", args.output,
               {{"first_bags", &blocked.first_bags}, {"output_offsets", &blocked.output_offsets}},
               forward);
  EXPECT_EQ(blocked.output.count_unwritten(), 36);
  expect_nothing_happened();
}

TEST_P(Training, WhatNeedsPooling) {
  const Tables unpooled(GetParam(), {tables.model.tables, ROWPOOL_POOLING_NONE});
  Lookup rows(unpooled, {{1, 2}, {0, 1, 2}, Values(16, 1)});
  const Call forward = [&] { return rows.forward(); };
  const auto blocks = sized<rowpool_blocks>();
  EXPECT_INVALID(with(rows.batch.blocks, &blocks, forward),
                 "blocks are set, but the pooling is none");
  EXPECT_UNSUPPORTED(with(rows.forward_args.output_dtype, ROWPOOL_INT8_BACK, forward),
                     "without pooling one dim");
  EXPECT_INVALID(WeightsGradient(rows).run(), "the pooling is none, which takes no weights");
  EXPECT_EQ(rows.output.count_unwritten(), 16);
}

TEST_P(Training, BlocksThatChangeAfterThePlan) {
  if (!GetParam().is_cpu()) GTEST_SKIP() << "only the CPU returns these as errors";
  Lookup blocked(tables, in_blocks(two_parts));
  require_ok(blocked.plan());
  const Update update(tables, {&blocked});
  const Call call = [&] { return update.run(); };
  EXPECT_INVALID(with(blocked.blocks.num_bags, 5, call), "plan was made for 6 bags, not 5");
  blocked.load(in_blocks({2, two_parts.first_bags, {0, 4, 12, 29}, 36}));
  EXPECT_TRUE(
      has_failed(call(), ROWPOOL_BAD_INDEX, "block 3 (table 1) at output offset 29 is bad"));
  // These are sound, but a row of 8 columns would be trained from the gradient's last 4 elements.
  blocked.load(in_blocks({2, {0, 4, 5, 6, 6}, {0, 32, 16, 24}, 36}));
  EXPECT_TRUE(has_failed(call(), ROWPOOL_BAD_INDEX,
                         "pieces[0].plan was made for blocks that gave the features other bags"));
  expect_nothing_happened();
}

TEST_P(Training, DenseGradient) {
  Gradient gradient(tables, {&lookup}, GradientForm::kDense);
  rowpool_gradient_args& args = gradient.args;
  const Call call = [&] { return gradient.run(); };
  const Bytes unwritten = gradient.output.read();
  EXPECT_INVALID(rowpool_tables_gradient(nullptr, &args, nullptr),
                 "rowpool_tables_gradient: tables is NULL");
  EXPECT_INVALID(with(args.pieces, nullptr, call), "pieces is NULL");
  EXPECT_INVALID(with(args.num_pieces, 0, call), "num_pieces is 0");
  expect_no_cache_types("gradient_dtype", gradient.pieces[0].gradient_dtype, call);
  expect_buffer("output", args.output, args.output_bytes, 4, call);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, call);
  expect_buffer("plan", gradient.pieces[0].plan, gradient.pieces[0].plan_bytes, 16, call);
  expect_apart("output", args.output,
               {{"gradient", &lookup.gradient.buffer},
                {"plan", &lookup.plan_buffer},
                {"ids", &lookup.ids},
                {"workspace", &gradient.workspace}},
               call);
  EXPECT_EQ(gradient.output.read(), unwritten);
  expect_sized_input("args", args, [&](const rowpool_gradient_args* given) {
    return rowpool_tables_gradient(tables.handle.get(), given, nullptr);
  });
  expect_nothing_happened();
}

TEST_P(Training, SparseGradient) {
  EXPECT_INVALID(Gradient(tables, {&lookup}, GradientForm::kSparse).run(),
                 "sparse_rows is set, but the tables differ in dim");
  const Batch batch{{1, 2}, {0, 1, 2}, Values(8, 1)};
  const Tables two_types(GetParam(), {{{10, 4}, {5, 4, ROWPOOL_FLOAT16}}});
  const Tables alike(GetParam(), {{{10, 4}, {5, 4}}});
  const Lookup planned(alike, batch);
  EXPECT_INVALID(Gradient(two_types, {&planned}, GradientForm::kSparse).run(),
                 "sparse_rows is set, but the tables differ in type");

  Gradient gradient(alike, {&planned}, GradientForm::kSparse);
  rowpool_gradient_args& args = gradient.args;
  const Call call = [&] { return gradient.run(); };
  EXPECT_INVALID(with(args.output_bytes, 31, call), "output_bytes is 31; this call needs 32");
  expect_aligned("sparse_rows", args.sparse_rows, 8, call);
  expect_apart("sparse_rows", args.sparse_rows,
               {{"output", &gradient.output}, {"ids", &planned.ids}}, call);
}

TEST_P(Training, WeightsGradient) {
  WeightsGradient weights(lookup);
  rowpool_weights_gradient_args& args = weights.args;
  const Call call = [&] { return weights.run(); };
  EXPECT_INVALID(rowpool_tables_weights_gradient(nullptr, &args, nullptr),
                 "rowpool_tables_weights_gradient: tables is NULL");
  expect_buffer("storage", args.storage, args.storage_bytes, 4, call);
  expect_array("output", args.output, 4, call);
  expect_array("gradient", weights.piece.gradient, 4, call);
  EXPECT_INVALID(with(weights.piece.gradient_dtype, ROWPOOL_FLOAT64, call), "gradient_dtype is 6");
  expect_no_cache_types("gradient_dtype", weights.piece.gradient_dtype, call);
  EXPECT_INVALID(with(weights.piece.gradient_stride, 11, call), "gradient_stride is 11");
  expect_apart("output", args.output,
               {{"storage", &tables.storage},
                {"gradient", &lookup.gradient.buffer},
                {"ids", &lookup.ids},
                {"offsets", &lookup.offsets}},
               call);
  EXPECT_EQ(weights.output.count_unwritten(), 4);
  expect_sized_input("args", args, [&](const rowpool_weights_gradient_args* given) {
    return rowpool_tables_weights_gradient(tables.handle.get(), given, nullptr);
  });
  expect_sized_input("piece", weights.piece, [&](const rowpool_update_piece* given) {
    return with(args.piece, given, call);
  });
  expect_nothing_happened();
}

TEST_P(Training, FreezingDoesNotStopAReplacement) {
  Table table{2, 2};
  table.frozen = true;
  const Tables frozen(GetParam(), {{table}});
  frozen.write_rows(0, {1, 2, 3, 4});
  const Quantization replacement(frozen, 0, {{5, 6}, Integers{1}});
  require_ok(replacement.run());
  EXPECT_EQ(frozen.read().tables[0], (Values{1, 2, 5, 6}));
}

}  // namespace
}  // namespace conformance
