// Faults that other libraries have had, each as a small case with its result stated outright.

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(KnownFaults);

// Each value, `dim` times.
Values rows_of(int64_t dim, const Values& values) {
  Values rows;
  for (const double value : values) rows.insert(rows.end(), dim, value);
  return rows;
}

// TorchRec 3673.
TEST_P(KnownFaults, WideRowsInShortBagsReachEverySample) {
  Batch batch{{}, {0}};
  Values values;
  for (int row = 0; row < 64; ++row) {
    batch.ids.push_back(row);
    batch.offsets.push_back(row + 1);
    values.push_back(row + 1);
  }
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_INT4_FRONT, ROWPOOL_INT8_BACK}) {
    const Tables tables(GetParam(), {{{64, 2048, dtype}}});
    tables.write_rows(0, rows_of(2048, values));
    EXPECT_TRUE(same_bits(forward(tables, batch), rows_of(2048, values))) << name_of(dtype);
  }
}

// FBGEMM 5531.
TEST_P(KnownFaults, WideBFloat16OutputIsNotFloat16) {
  for (const rowpool_dtype dtype : kRowTypes) {
    const Tables tables(GetParam(), {{{1, 2048, dtype}}}, {}, {ROWPOOL_BFLOAT16});
    tables.write_rows(0, Values(2048, 1));
    const Lookup lookup(tables, {{0}, {0, 1}});
    require_ok(lookup.forward());
    EXPECT_EQ(lookup.output.buffer.read(),
              encode_integers(ROWPOOL_INT32, Integers(1024, 0x3F803F80)))
        << name_of(dtype);
  }
}

// FBGEMM 2009.
TEST_P(KnownFaults, Float8RowsOfAnySizeHaveAKernel) {
  for (int64_t power = 128; power <= 8192; power *= 2) {
    for (const int64_t dim : {power - 16, power, power + 1, power + 16}) {
      const Tables tables(GetParam(), {{{2, dim, ROWPOOL_FLOAT8, {4, 7}}}});
      tables.write_stored_rows(0, Bytes(2 * dim, 0x38));
      EXPECT_TRUE(same_bits(forward(tables, {{0, 1}, {0, 2}}), Values(dim, 2))) << "dim " << dim;
    }
  }
}

// FBGEMM 1613.
TEST_P(KnownFaults, NoIdsGiveZeros) {
  for (const rowpool_dtype dtype : kRowTypes) {
    const Tables tables(GetParam(), {{{4, 8, dtype}, {4, 8, dtype}}});
    EXPECT_EQ(forward(tables, {{}, {0, 0, 0, 0, 0}}), Values(32, 0)) << name_of(dtype);
  }
}

// FBGEMM 753.
TEST_P(KnownFaults, AdagradSumsOverFeaturesThatShareATable) {
  const Tables tables(GetParam(), {{{2, 4}}, ROWPOOL_POOLING_SUM, {0, 0}},
                      {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, 0.5, 0});
  tables.write_rows(0, Values(8, 1));
  train(tables, {{{0, 0}, {0, 1, 2}, rows_of(4, {1, 2})}});
  const Parameters after = tables.read();
  EXPECT_EQ(after.row_state, (Values{9, 0}));
  for (int column = 0; column < 4; ++column) {
    EXPECT_NEAR(after.tables[0][column], 0.5, 1e-7);
    EXPECT_EQ(after.tables[0][4 + column], 1);
  }
}

// FBGEMM 2509, a hang in a reduction over part of a warp.
TEST_P(KnownFaults, ANarrowRowIsHitMoreOftenThanAWarpHasLanes) {
  const Tables tables(GetParam(), {{{1, 8}}}, {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, 0.1F, 1e-8F});
  tables.write_rows(0, Values(8, 1));
  Batch batch{Integers(64, 0), {}, Values(512, 1)};
  for (int bag = 0; bag <= 64; ++bag) batch.offsets.push_back(bag);
  train(tables, {batch});
  const Parameters after = tables.read();
  EXPECT_EQ(after.row_state, Values{4096});
  for (const double weight : after.tables[0]) EXPECT_NEAR(weight, 0.9, 1e-6);
}

// FBGEMM 2509, as it was reported.
TEST_P(KnownFaults, PartialRowwiseAdamFinishesOnANarrowRow) {
  const Tables tables(GetParam(), {{{1, 8}}}, {ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM, 0.1F, 1e-8});
  tables.write_rows(0, Values(8, 1));
  Batch batch{Integers(64, 0), {}, Values(512, 1)};
  for (int bag = 0; bag <= 64; ++bag) batch.offsets.push_back(bag);
  train(tables, {batch});
  const Parameters after = tables.read();
  EXPECT_NEAR(after.row_state.at(0), 4.096, 1e-6);
  for (int column = 0; column < 8; ++column) {
    EXPECT_NEAR(after.first_moment.at(column), 6.4, 1e-6);
    EXPECT_NEAR(after.tables[0][column], 0.9, 1e-6);
  }
}

// FBGEMM 1212.
TEST_P(KnownFaults, TheGradientNeedNotBeAligned) {
  Layout layout;
  layout.matrix_shift = 1;
  const Tables tables(GetParam(), {{{1, 4}}}, {ROWPOOL_OPTIMIZER_SGD, 1}, layout);
  tables.write_rows(0, Values(4, 0));
  train(tables, {{{0}, {0, 1}, {1, 2, 3, 4}}});
  EXPECT_EQ(tables.read().tables[0], (Values{-1, -2, -3, -4}));
}

// PyTorch 4169.
TEST_P(KnownFaults, TheMeanOfAnEmptyBagIsZero) {
  const Tables tables(GetParam(), {{{2, 4}}, ROWPOOL_POOLING_MEAN}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, rows_of(4, {2, 4}));
  const Batch batch{{0, 1}, {0, 0, 2, 2}, Values(12, 1)};
  EXPECT_EQ(forward(tables, batch), rows_of(4, {0, 3, 0}));
  train(tables, {batch});
  EXPECT_EQ(tables.read().tables[0], rows_of(4, {1.5, 3.5}));
}

// PyTorch 4169.
TEST_P(KnownFaults, TheMeanOfAnEmptyBagOfQuantizedRowsIsZero) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    const Tables tables(GetParam(), {{{2, 4, dtype}}, ROWPOOL_POOLING_MEAN});
    tables.write_rows(0, rows_of(4, {2, 4}));
    EXPECT_EQ(forward(tables, {{0, 1}, {0, 0, 2, 2}}), rows_of(4, {0, 3, 0})) << name_of(dtype);
  }
}

// PyTorch 191965.
TEST_P(KnownFaults, IdsPastTheLastOffsetDoNotCountInAMean) {
  const Tables tables(GetParam(), {{{3, 1}}, ROWPOOL_POOLING_MEAN});
  tables.write_rows(0, {2, 6, 10});
  EXPECT_EQ(forward(tables, {{0, 1, 2}, {0, 2}}), Values{4});
}

TEST_P(KnownFaults, AWeightedMeanDividesTheRowsGradientToo) {
  const Tables tables(GetParam(), {{{1, 4}}, ROWPOOL_POOLING_MEAN}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, Values(4, 1));
  train(tables, {{{0, 0}, {0, 2}, Values(4, 1), {1, 1}}});
  EXPECT_EQ(tables.read().tables[0], Values(4, 0));
}

TEST_P(KnownFaults, AWeightedMeanDividesTheWeightsGradientToo) {
  const Tables tables(GetParam(), {{{1, 4}}, ROWPOOL_POOLING_MEAN});
  tables.write_rows(0, Values(4, 1));
  const Lookup lookup(tables, {{0, 0}, {0, 2}, Values(4, 1), {1, 1}});
  const WeightsGradient call(lookup);
  require_ok(call.run());
  EXPECT_EQ(call.output.read(), (Values{2, 2}));
}

TEST_P(KnownFaults, RowwiseAdagradKeepsItsDecayForOneFloat32Feature) {
  Optimizer rule{ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, 0.5, 0};
  rule.weight_decay = 0.2;
  rule.decoupled_decay = true;
  const Tables tables(GetParam(), {{{1, 4}}}, rule);
  tables.write_rows(0, Values(4, 1));
  train(tables, {{{0}, {0, 1}, Values(4, 1)}});
  for (const double weight : tables.read_rows(0, 0, 1)) EXPECT_NEAR(weight, 0.4, 2e-7);
}

// PyTorch 4169.
TEST_P(KnownFaults, AnEmbeddingsEmptyMeanIsZero) {
  for (const OffsetForm form : {OffsetForm::kWithLast, OffsetForm::kWithoutLast}) {
    const EmbeddingCalls calls(GetParam(), {{2, 4}, ROWPOOL_POOLING_MEAN, {form}},
                               {{0, 1}, {0, 0, 2, 2}, Values(12, 1)});
    calls.table.write(rows_of(4, {2, 4}));
    require_ok(calls.forward());
    EXPECT_EQ(calls.output.read(), rows_of(4, {0, 3, 0}));
    require_ok(calls.backward());
    EXPECT_EQ(calls.dense_gradient.read(), Values(8, 0.5));
  }
}

// PyTorch 191965.
TEST_P(KnownFaults, EveryPoolingOfAnEmbeddingStopsAtTheLastOffset) {
  for (const auto& [pooling, result] : {std::pair{ROWPOOL_POOLING_SUM, 8.0},
                                        {ROWPOOL_POOLING_MEAN, 4.0},
                                        {ROWPOOL_POOLING_MAX, 6.0}}) {
    const EmbeddingCalls calls(GetParam(), {{3, 1}, pooling}, {{0, 1, 2}, {0, 2}});
    calls.table.write({2, 6, 10});
    require_ok(calls.forward());
    EXPECT_EQ(calls.output.read(), Values{result});
  }
}

// PyTorch 943.
TEST_P(KnownFaults, ARenormLeavesTheIdsAlone) {
  const Batch batch{{1, 2, 1, 2}, {0, 4}};
  EmbeddingCalls calls(GetParam(), {{3, 2}}, batch);
  calls.table.write({0, 7, 3, 4, 0, 2});
  require_ok(calls.renorm(1, 2));
  require_ok(calls.forward());
  Estimates expected = unchanged({0.6, 0.8, 0, 1, 0.6, 0.8, 0, 1});
  for (Estimate& element : expected) element.error = 1e-6;
  EXPECT_TRUE(is_rounded(calls.output.read(), expected, 2, ROWPOOL_FLOAT32));
  EXPECT_TRUE(calls.still_holds(batch));
  EXPECT_EQ(calls.table.read_row(0), (Values{0, 7}));
}

// FlagGems 197.
TEST_P(KnownFaults, IndexSelectCoversEveryTile) {
  constexpr int64_t kColumns = 5000;
  Integers values;
  Integers reversed;
  for (const int64_t first : {0, 10000}) {
    for (int64_t column = 0; column < kColumns; ++column) {
      values.push_back(first + column);
      reversed.push_back(first + kColumns - 1 - column);
    }
  }
  const Buffer input(GetParam(), encode_integers(ROWPOOL_INT32, values));
  const Buffer ids(GetParam(),
                   encode_integers(ROWPOOL_INT64, {reversed.begin(), reversed.begin() + kColumns}));
  const Selection selection{2, kColumns, 1, kColumns};
  const Buffer output(GetParam(), selection.output_bytes());
  require_ok(index_select(Queue::shared(GetParam()),
                          {selection.on(input.data(), ids.data(), output.data())}));
  EXPECT_EQ(decode_integers(ROWPOOL_INT32, output.read()), reversed);
}

// With a theta of 10000. Each token has one head, unless the test says otherwise.
RopeProblem rope_at(const Integers& positions, rowpool_dtype dtype, int64_t rotary_dim,
                    const Values& values) {
  const auto tokens = static_cast<int64_t>(positions.size());
  RopeProblem problem{dtype, ROWPOOL_PAIRING_HALVES, rotary_dim, {{1, rotary_dim}}, 1, tokens};
  problem.frequencies = usual_frequencies(rotary_dim);
  problem.positions = positions;
  problem.tensors[0].values = encode(dtype, values);
  return problem;
}

testing::AssertionResult is_near(const Values& actual, const Values& expected, double error) {
  Estimates estimates = unchanged(expected);
  for (Estimate& estimate : estimates) estimate.error = error;
  return is_rounded(actual, estimates, 2, ROWPOOL_FLOAT64);
}

// vLLM 17091.
TEST_P(KnownFaults, RopeFollowsTheStridesOfASlice) {
  const Values values = {9, 9, 1, 2, 9, 9, 3, 4, 9, 9, 5, 6, 9, 9, 7, 8};
  const Values expected = {9, 9, -1.142640, 1.922076, 9, 9, -1.744977,  4.685622,
                           9, 9, -7.536519, 2.049606, 9, 9, -10.187407, 3.035907};
  RopeProblem problem = rope_at({1, 2}, ROWPOOL_FLOAT32, 2, {});
  problem.tensors = {{2, 4, 2, RopeOutput::kInPlace}};
  problem.tensors[0].values = encode(problem.dtype, values);
  for (const bool as_a_slice : {false, true}) {
    RopeCall call(Queue::shared(GetParam()), problem);
    rowpool_rope_tensor tensor = call.args.tensors[0];
    call.args.tensors = &tensor;
    if (as_a_slice) {
      tensor.dim = 2;
      tensor.rotary_offset = 0;
      tensor.input = tensor.output = static_cast<float*>(tensor.output) + 2;
      tensor.input_strides = tensor.output_strides = call.inputs[0].strides.data();
    }
    const RopeOutcome outcome = call.check([&] { return call.run(); });
    EXPECT_TRUE(is_near(decode(problem.dtype, outcome.at(0)), expected, 1e-5));
  }
}

// vLLM 51049.
TEST_P(KnownFaults, RopeOfPartOfANormalizedHeadSparesLaterHeads) {
  constexpr int64_t kDim = 128;
  // The emulator is full with fewer.
  const int64_t tokens = GetParam().is_emulator() ? 32 : 512;
  for (const std::optional<double> epsilon : {std::optional{1e-6}, std::optional<double>{}}) {
    RopeProblem problem = rope_at(Integers(tokens, 1), ROWPOOL_FLOAT32, 64, {});
    problem.tensors.clear();
    for (const int64_t heads : {16, 4}) {
      problem.tensors.push_back({heads, kDim, 0, RopeOutput::kInPlace, epsilon, problem.dtype, 0, 0,
                                 encode(problem.dtype, Values(tokens * heads * kDim, 1)),
                                 Values(kDim, 1)});
    }
    Values expected = {-0.301169, 1.381773};
    expected.resize(66, 1);
    for (const Bytes& result : check_rope(GetParam(), problem)) {
      const Values values = decode(problem.dtype, result);
      for (auto head = values.begin(); head != values.end(); head += kDim) {
        Values stated = {head[0], head[32]};
        stated.insert(stated.end(), head + 64, head + kDim);
        ASSERT_TRUE(is_near(stated, expected, 1e-5))
            << "in head " << (head - values.begin()) / kDim;
      }
    }
  }
}

// FlashInfer 2792.
TEST_P(KnownFaults, RopeKeepsPaddingOutOfTheCache) {
  RopeProblem problem = rope_at({1, 0}, ROWPOOL_FLOAT32, 2, {1, 0, 5, 5});
  problem.tensors[0].cache_dtype = problem.dtype;
  problem.slots = {2, -1};
  problem.pages = 1;
  const RopeCall call(Queue::shared(GetParam()), problem);
  // A page goes before the cache.
  const Buffer memory(GetParam(), encode(problem.dtype, Values(16, 7)));
  rowpool_rope_tensor tensor = call.args.tensors[0];
  rowpool_paged_cache cache = *tensor.cache;
  cache.data = memory.data<float>() + 8;
  tensor.cache = &cache;
  rowpool_rope_args args = call.args;
  args.tensors = &tensor;
  require_ok(rowpool_rope(call.queue.context.get(), &args, call.queue.stream.get()));
  EXPECT_EQ(call.queue.take_fault().count, 0);
  Values expected(12, 7);
  expected.insert(expected.end(), {0.540302, 0.841471, 7, 7});
  EXPECT_TRUE(is_near(decode(problem.dtype, memory.read()), expected, 1e-5));
}

// Transformers 29285.
TEST_P(KnownFaults, RopeInBfloat16TellsNeighbouringPositionsApart) {
  const RopeProblem problem = rope_at({256, 257}, ROWPOOL_BFLOAT16, 2, {1, 0, 1, 0});
  EXPECT_TRUE(is_near(decode(problem.dtype, check_rope(GetParam(), problem).at(0)),
                      {-0.039791, -0.999208, 0.819306, -0.573357}, 4e-3));
}

}  // namespace
}  // namespace conformance
