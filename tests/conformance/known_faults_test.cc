// Faults that other libraries have had, each as a small case with its result stated outright.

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

}  // namespace
}  // namespace conformance
