// Tables, outputs and gradients past 2^31 elements, of which only the rows in use are ever touched,
// and lopsided batches.

#include "conformance/harness/quantize_calls.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Large);

#ifdef ROWPOOL_TEST_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

constexpr int64_t kTwoTo31 = int64_t{1} << 31;

bool writes_quickly(const Device& device) {
  return device.is_card() || device.is_bang() || (device.is_cpu() && !kSanitized);
}

Layout huge_layout(rowpool_dtype id_dtype) {
  Layout layout{ROWPOOL_FLOAT16, ROWPOOL_FLOAT16, id_dtype, id_dtype};
  layout.is_huge = true;
  return layout;
}

// Looks up and trains the last row of a huge table, and of a small one stored behind it.
void check_last_rows(const Device& device, const Table& huge, rowpool_pooling pooling,
                     rowpool_optimizer_kind kind) {
  constexpr int64_t kSmallRows = 3;
  const int64_t dim = huge.dim;
  const int64_t last = huge.rows - 1;
  const Tables tables(device, {{huge, {kSmallRows, dim}}, pooling}, {kind, 0.5, 0},
                      huge_layout(last < kTwoTo31 ? ROWPOOL_INT32 : ROWPOOL_INT64));
  tables.write_rows(0, Values(dim, 3), last);
  tables.write_rows(1, Values(dim, 5), kSmallRows - 1);
  const Batch batch{{last, kSmallRows - 1}, {0, 1, 2}, Values(2 * dim, 2)};
  Values output(dim, 3);
  output.resize(2 * dim, 5);
  EXPECT_TRUE(same_bits(forward(tables, batch), output));

  train(tables, {batch});
  const double change = kind == ROWPOOL_OPTIMIZER_SGD ? 1 : 0.5;
  EXPECT_EQ(tables.read_rows(0, last, 1), Values(dim, 3 - change));
  EXPECT_EQ(tables.read_rows(1, kSmallRows - 1, 1), Values(dim, 5 - change));
  EXPECT_EQ(tables.read_rows(0, 0, 4), Values(4 * dim, 0)) << "an address wrapped round";
  if (kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD) {
    EXPECT_EQ(decode(ROWPOOL_FLOAT32, tables.row_state.read(last * 4, 16)), (Values{4, 0, 0, 4}));
  }
  EXPECT_EQ(tables.take_fault().count, 0);
}

TEST_P(Large, TablePastTwoTo31Elements) {
  const Table table{(kTwoTo31 / 1024) + 1, 1024, ROWPOOL_FLOAT16};
  check_last_rows(GetParam(), table, ROWPOOL_POOLING_SUM, ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD);
  check_last_rows(GetParam(), table, ROWPOOL_POOLING_NONE, ROWPOOL_OPTIMIZER_SGD);
}

TEST_P(Large, TablePastTwoTo31Rows) {
  check_last_rows(GetParam(), {kTwoTo31 + 2, 1, ROWPOOL_BFLOAT16}, ROWPOOL_POOLING_MEAN,
                  ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD);
}

TEST_P(Large, TheMostRows) {
  check_last_rows(GetParam(), {ROWPOOL_MAX_ROWS - 3, 1, ROWPOOL_FLOAT16}, ROWPOOL_POOLING_SUM,
                  ROWPOOL_OPTIMIZER_SGD);
}

// Replaces and looks up the last row of a huge table, and of a small one stored behind it.
void check_last_served_rows(const Device& device, const Table& huge, rowpool_pooling pooling) {
  SCOPED_TRACE(name_of(huge.dtype));
  const int64_t dim = huge.dim;
  const int64_t last = huge.rows - 1;
  const Tables tables(device, {{huge, {3, dim, ROWPOOL_INT4_BACK, {}, {-1, 2}}}, pooling}, {},
                      huge_layout(last < kTwoTo31 ? ROWPOOL_INT32 : ROWPOOL_INT64));
  const Quantization of_huge(tables, 0, {Values(dim, 3), Integers{last}});
  const Quantization of_small(tables, 1, {Values(dim, 5), Integers{1}});
  require_ok(of_huge.run());
  require_ok(of_small.run());
  EXPECT_EQ(tables.read_rows(0, last, 1), Values(dim, 3));
  EXPECT_EQ(tables.read_rows(1, 2, 1), Values(dim, 5));
  EXPECT_EQ(tables.read_rows(0, 0, 4), Values(4 * dim, 0)) << "an address wrapped round";

  Batch batch{{last, 1}, {0, 1, 2}};
  if (pooling == ROWPOOL_POOLING_SUM) batch.weights = {1, 1};
  Values output(dim, 3);
  output.resize(2 * dim, 5);
  EXPECT_TRUE(same_bits(forward(tables, batch), output));
  if (pooling == ROWPOOL_POOLING_MEAN) {
    batch = {Integers(512, last), {0, 512, 513}};
    batch.ids.push_back(1);
    EXPECT_TRUE(same_bits(forward(tables, batch), output)) << "in a long bag";
  }
  EXPECT_EQ(tables.take_fault().count, 0);
}

// FBGEMM 3877.
TEST_P(Large, QuantizedTablePastTwoTo31AndTwoTo32Bytes) {
  const int64_t rows = (kTwoTo31 / 1024) + 1;
  check_last_served_rows(GetParam(), {rows, 1024, ROWPOOL_INT8_FRONT}, ROWPOOL_POOLING_SUM);
  check_last_served_rows(GetParam(), {rows, 1024, ROWPOOL_FLOAT16}, ROWPOOL_POOLING_SUM);
  check_last_served_rows(GetParam(), {2 * rows, 1024, ROWPOOL_FLOAT8}, ROWPOOL_POOLING_NONE);
  check_last_served_rows(GetParam(), {64 * rows, 59, ROWPOOL_INT4_BACK}, ROWPOOL_POOLING_MEAN);
}

TEST_P(Large, QuantizedTableOfTheMostRows) {
  check_last_served_rows(GetParam(), {ROWPOOL_MAX_ROWS - 3, 1, ROWPOOL_FLOAT8},
                         ROWPOOL_POOLING_MEAN);
}

TEST_P(Large, QuantizedRowsAndValuesStridedPastTwoTo32Bytes) {
  Layout layout = huge_layout(ROWPOOL_INT32);
  layout.row_alignment = kTwoTo31 / 2;
  const Tables tables(GetParam(), {{{5, 2, ROWPOOL_INT2_FRONT}}}, {}, layout);
  const Matrix values(GetParam(), {5, 2, ROWPOOL_FLOAT16}, 0, kTwoTo31 / 4, /*is_huge=*/true);
  values.write_row(4, {1, 4});
  Quantization call(tables, 0, {Values(10), {}, ROWPOOL_FLOAT16, {{2, 1}}});
  call.args.values = values.buffer.data();
  call.strides[0] = values.stride;
  require_ok(call.run());
  EXPECT_EQ(forward(tables, {{0, 4}, {0, 1, 2}}), (Values{0, 0, 1, 4}));

  values.write_row(4, {0, 0});
  require_ok(dequantize(tables, 0, values));
  EXPECT_EQ(values.read_row(0), (Values{0, 0}));
  EXPECT_EQ(values.read_row(4), (Values{1, 4}));
}

// One id a bag. Only the last bag has row 1, and only it has a gradient.
void check_last_sample(const Device& device, rowpool_pooling pooling, int64_t size, int64_t dim,
                       int64_t gap) {
  Layout layout = huge_layout(ROWPOOL_INT32);
  layout.matrix_gap = gap;
  const Tables tables(device, {{{2, dim}}, pooling}, {ROWPOOL_OPTIMIZER_SGD, 1}, layout);
  tables.write_rows(0, Values(dim, 3), 0);
  tables.write_rows(0, Values(dim, 5), 1);
  Batch batch{Integers(size, 0), Integers(size + 1)};
  batch.ids.back() = 1;
  for (int64_t bag = 0; bag <= size; ++bag) batch.offsets[bag] = bag;

  const Lookup lookup(tables, batch);
  require_ok(lookup.forward());
  for (const int64_t sample : {int64_t{0}, size / 2, size - 2, size - 1}) {
    EXPECT_EQ(lookup.output.read_row(sample), Values(dim, sample == size - 1 ? 5 : 3)) << sample;
  }
  lookup.gradient.write_row(size - 1, Values(dim, 1));
  require_ok(lookup.plan());
  const Update update(tables, {&lookup});
  require_ok(update.run());
  EXPECT_EQ(tables.read_rows(0, 0, 1), Values(dim, 3));
  EXPECT_EQ(tables.read_rows(0, 1, 1), Values(dim, 4));
}

TEST_P(Large, StridesPastTwoTo31Elements) {
  check_last_sample(GetParam(), ROWPOOL_POOLING_SUM, 5, 8, kTwoTo31 / 4);
  check_last_sample(GetParam(), ROWPOOL_POOLING_NONE, 5, 8, kTwoTo31 / 4);
}

TEST_P(Large, OutputPastTwoTo31Elements) {
  if (!writes_quickly(GetParam())) GTEST_SKIP() << "writing 4 GiB takes too long here";
  check_last_sample(GetParam(), ROWPOOL_POOLING_SUM, (kTwoTo31 / 1024) + 1, 1024, 0);
  if (GetParam().is_card()) {
    check_last_sample(GetParam(), ROWPOOL_POOLING_NONE, (kTwoTo31 / 1024) + 1, 1024, 0);
  }
}

// The last id names the last row, and the others row 0. Only the last layer's last row has data.
void check_last_selected(const Device& device, const Selection& selection) {
  const int64_t layer = selection.outer - 1;
  const int64_t column = selection.inner - 1;
  const int64_t position = selection.num_ids - 1;
  const int64_t id_bytes = bytes_of(selection.id_dtype);
  const int64_t last_id_at = position * selection.id_stride.value_or(1) * id_bytes;
  const Buffer input = Buffer::zero_pages(device, selection.input_bytes());
  const Buffer output = Buffer::zero_pages(device, selection.output_bytes());
  const Buffer ids = Buffer::zero_pages(device, last_id_at + id_bytes);
  const auto element = [&](uint8_t byte) { return Bytes(selection.element_bytes, byte); };
  const auto selected = [&](int64_t at) { return output.read(at, selection.element_bytes); };
  ids.write(encode_integers(selection.id_dtype, {selection.rows - 1}), last_id_at);
  input.write(element(3), selection.input_at(0, 0));
  input.write(element(5), selection.input_at(layer, selection.rows - 1, column));
  output.write(element(Buffer::kSentinel), selection.output_at(layer, position - 1, column));

  const Queue& queue = Queue::shared(device);
  EXPECT_TRUE(reports_one_of(
      queue, {}, index_select(queue, {selection.on(input.data(), ids.data(), output.data())})));
  EXPECT_EQ(selected(0), element(3));
  EXPECT_EQ(selected(selection.output_at(layer, position - 1, column)), element(0));
  EXPECT_EQ(selected(selection.output_at(layer, position, column)), element(5));
}

TEST_P(Large, SelectionFromPastTwoTo32Bytes) {
  check_last_selected(GetParam(), {1, (kTwoTo31 / 1024) + 1, 1024, 3, 2, ROWPOOL_INT32});
  check_last_selected(GetParam(), {2, ROWPOOL_MAX_ROWS, 1, 3, 1});
  check_last_selected(GetParam(), {5, (kTwoTo31 / 6) + 1, 3, 3, 1, ROWPOOL_INT32});
  check_last_selected(GetParam(), {1, (kTwoTo31 / 1024) + 2, 1024, 3, 1, ROWPOOL_INT32});
}

TEST_P(Large, SelectionStridesPastTwoTo32Bytes) {
  for (size_t axis = 0; axis < 3; ++axis) {
    SCOPED_TRACE(axis);
    Strides strides = {4, 2, 1};
    strides[axis] = kTwoTo31 + 8;
    Selection selection{2, 2, 2, 2, 2, ROWPOOL_INT32};
    selection.input_strides = strides;
    check_last_selected(GetParam(), selection);
    selection.input_strides.swap(selection.output_strides);
    check_last_selected(GetParam(), selection);
  }
  Selection selection{2, 2, 2, 2, 2, ROWPOOL_INT32};
  selection.id_stride = (kTwoTo31 / 2) + 1;
  check_last_selected(GetParam(), selection);
}

TEST_P(Large, SelectionIntoPastTwoTo32Bytes) {
  if (!writes_quickly(GetParam())) GTEST_SKIP() << "writing 4 GiB takes too long here";
  check_last_selected(GetParam(), {1, 2, 1024, (kTwoTo31 / 1024) + 1, 2, ROWPOOL_INT32});
  if (!GetParam().is_card()) return;
  check_last_selected(GetParam(), {1, 2, (2 * kTwoTo31) + 3, 2, 1});
  check_last_selected(GetParam(), {(kTwoTo31 / 1024) + 1, 8, 1, 1024, 2});
  check_last_selected(GetParam(), {kTwoTo31 + 1, 2, 1, 2, 1});
}

// PyTorch 188467.
TEST_P(Large, EmbeddingRowAtElementTwoTo31) {
  constexpr int64_t kDim = 65536;
  constexpr int64_t kLast = kTwoTo31 / kDim;
  const Values ones(kDim, 1);
  const Values zeros(kDim, 0);
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MAX, ROWPOOL_POOLING_NONE}) {
    const bool is_max = pooling == ROWPOOL_POOLING_MAX;
    EmbeddingCalls calls(GetParam(), {{kLast + 1, kDim, ROWPOOL_FLOAT16}, pooling},
                         {{0, kLast}, {0, 2}}, huge_layout(ROWPOOL_INT32));
    calls.table.write_row(kLast, ones);
    calls.gradient.write_row(calls.output.rows - 1, ones);
    require_ok(calls.forward());
    EXPECT_EQ(calls.output.read_row(calls.output.rows - 1), ones);
    require_ok(calls.backward_sparse());
    EXPECT_EQ(decode_integers(ROWPOOL_INT64, calls.sparse_rows.read()), (Integers{0, kLast}));
    EXPECT_EQ(calls.sparse_gradient.read_row(0), zeros);
    EXPECT_EQ(calls.sparse_gradient.read_row(1), ones);
    if (is_max && writes_quickly(GetParam())) {
      calls.dense_gradient.write_row(kLast - 1, ones);
      require_ok(calls.backward());
      EXPECT_EQ(calls.dense_gradient.read_row(0), zeros);
      EXPECT_EQ(calls.dense_gradient.read_row(kLast - 1), zeros);
      EXPECT_EQ(calls.dense_gradient.read_row(kLast), ones);
    }
    require_ok(calls.renorm(128, 2));
    EXPECT_EQ(calls.table.read_row(kLast), Values(kDim, 0.5));
  }
}

TEST_P(Large, QuantizedEmbeddingPastTwoTo32Bytes) {
  constexpr int64_t kLast = kTwoTo31 / 512;
  const Table table{kLast + 1, 1024, ROWPOOL_INT8_BACK};
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    const EmbeddingCalls calls(GetParam(), {table, pooling}, {{kLast}, {0, 1}},
                               huge_layout(ROWPOOL_INT32));
    calls.table.write_row(kLast, decode(table.dtype, encode_rows(table, Values(1024, 1))));
    require_ok(calls.forward());
    EXPECT_EQ(calls.output.read(), Values(1024, 1));
  }
}

// FBGEMM 3877.
TEST_P(Large, WeightGradientOfARowAtElementTwoTo31) {
  constexpr int64_t kLast = kTwoTo31 / 1024;
  const EmbeddingCalls calls(GetParam(), {{kLast + 1, 1024, ROWPOOL_FLOAT16}, ROWPOOL_POOLING_SUM},
                             {{kLast}, {0, 1}, Values(1024, 1), {1}}, huge_layout(ROWPOOL_INT32));
  calls.table.write_row(kLast, Values(1024, 1));
  require_ok(calls.forward());
  EXPECT_EQ(calls.output.read(), Values(1024, 1));
  require_ok(calls.backward_weights());
  EXPECT_EQ(calls.weights_gradient.read(), Values{1024});
}

TEST_P(Large, TablesWeightGradientOfARowAtElementTwoTo31) {
  constexpr int64_t kLast = kTwoTo31 / 1024;
  const Tables tables(GetParam(), {{{kLast + 1, 1024, ROWPOOL_FLOAT16}}}, {},
                      huge_layout(ROWPOOL_INT32));
  tables.write_rows(0, Values(1024, 1), kLast);
  const Batch batch{{kLast}, {0, 1}, Values(1024, 1), {1}};
  EXPECT_EQ(forward(tables, batch), Values(1024, 1));
  const Lookup lookup(tables, batch);
  const WeightsGradient call(lookup);
  require_ok(call.run());
  EXPECT_EQ(call.output.read(), Values{1024});
}

TEST_P(Large, MomentsPastTwoTo31Elements) {
  constexpr int64_t kDim = 1024;
  constexpr int64_t kLast = kTwoTo31 / kDim;
  Optimizer rule{ROWPOOL_OPTIMIZER_ADAM, 0.5, 0, ROWPOOL_ROUNDING_NEAREST};
  rule.beta1 = 0.5;
  rule.beta2 = 0.25;
  const Tables tables(GetParam(),
                      {{{kLast + 1, kDim, ROWPOOL_FLOAT16}, {1, kDim, ROWPOOL_FLOAT16}}}, rule,
                      huge_layout(ROWPOOL_INT32));
  train(tables, {{{kLast, 0}, {0, 1, 2}, Values(2 * kDim, 2)}});
  EXPECT_EQ(tables.read_rows(0, kLast, 1), Values(kDim, -0.5));
  EXPECT_EQ(tables.read_rows(1, 0, 1), Values(kDim, -0.5));
  for (const auto& [moment, value] :
       {std::pair{&tables.first_moment, 1}, {&tables.second_moment, 3}}) {
    EXPECT_EQ(decode(ROWPOOL_FLOAT32, moment->read(kTwoTo31 * 4, kDim * 8)),
              Values(2 * kDim, value));
    EXPECT_EQ(moment->read(0, kDim * 8), Bytes(kDim * 8)) << "an address wrapped round";
  }
}

TEST_P(Large, BlockPastTwoTo32Elements) {
  constexpr int64_t kPlace = (2 * kTwoTo31) + 8;
  const Tables tables(GetParam(), {{{2, 8}}}, {ROWPOOL_OPTIMIZER_SGD, 1},
                      huge_layout(ROWPOOL_INT32));
  tables.write_rows(0, Values(8, 5), 1);
  const Lookup lookup(tables,
                      {{0, 1}, {0, 1, 2}, {}, {}, Blocks{2, {0, 1, 2}, {0, kPlace}, kPlace + 8}});
  lookup.gradient.buffer.write(encode(ROWPOOL_FLOAT16, Values(8, 1)), kPlace * 2);
  require_ok(lookup.forward());
  EXPECT_EQ(decode(ROWPOOL_FLOAT16, lookup.output.buffer.read(kPlace * 2, 16)), Values(8, 5));
  const WeightsGradient of_weights(lookup);
  require_ok(of_weights.run());
  EXPECT_EQ(of_weights.output.read(), (Values{0, 40}));
  require_ok(lookup.plan());
  const Update update(tables, {&lookup});
  require_ok(update.run());
  EXPECT_EQ(tables.read_rows(0, 1, 1), Values(8, 4));
}

TEST_P(Large, AllIdsEqualAndTablesOfTwoRows) {
  const int64_t size = GetParam().is_emulator() ? 60 : 4096;
  for (const int64_t dim : {4, 128}) {
    if (GetParam().is_emulator() && dim > 4) continue;
    const Tester base = Tester(GetParam()).bags(Integers(size, 20)).adagrad();
    Tester(base)
        .table(1000, dim)
        .table(1000, dim, ROWPOOL_FLOAT16)
        .spoil([](Batch& batch) { batch.ids.assign(batch.ids.size(), 777); })
        .check();
    Tester(base).table(2, dim).table(2, dim, ROWPOOL_FLOAT16).table(2, dim).check();
  }
}

TEST_P(Large, AThousandTablesAndABatchOfOne) {
  const bool is_slow = GetParam().is_emulator();
  Tester tester = Tester(GetParam()).adagrad();
  for (int index = 0; index < 1000; ++index) tester.table(1 + (index % 23), is_slow ? 2 : 128);
  tester.jagged(1, 4).check();
  if (!is_slow) tester.jagged(8, 20).pieces(2).gradients().check();
  Tester(GetParam()).table(100, 128).table(9, 128).bags({20}).adagrad().gradients().check();
}

TEST_P(Large, OneBagOfAMillionIds) {
  if (!writes_quickly(GetParam())) GTEST_SKIP() << "it takes too long here";
  // Sums of so many terms are exact, and so show a lost one, only if the terms are small.
  for (const int64_t rows : {1, 5000}) {
    Tester(GetParam())
        .table(rows, 8)
        .magnitudes(0.25, 1)
        .bags({1000003})
        .adagrad()
        .spoil([](Batch& batch) { batch.gradient.assign(8, 0.125); })
        .check();
  }
}

TEST_P(Large, RopeAtOffsetsPastTwoTo31Elements) {
  for (const int64_t dim : {32, 6}) {
    const RopeProblem plain = plain_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES, dim, dim);
    RopeProblem fused = fused_rope(plain.dtype, plain.pairing, dim, dim, plain.dtype);
    fused.pages = 2;
    fused.page_size = 3;
    for (const int axis : {kSequenceAxis, kTokenAxis, kHeadAxis}) {
      // The tensors share one buffer. Its axis with the gap is the slowest, and has 2 or 3 steps.
      Placement far = Placement::gapped(axis, axis == kSequenceAxis ? kTwoTo31 : kTwoTo31 / 2);
      std::swap(far.order[0], far.order[axis]);
      far.packed_axis = axis;
      for (RopeProblem problem : {plain, fused}) {
        problem.of_inputs = far;
        check_rope(GetParam(), problem);
        std::swap(problem.of_inputs, problem.of_outputs);
        check_rope(GetParam(), problem);
      }
      RopeProblem problem = fused;
      problem.of_caches = far;
      problem.of_caches.gaps[axis] = axis == kTokenAxis ? kTwoTo31 / 2 : kTwoTo31;
      check_rope(GetParam(), problem);
    }

    RopeProblem problem = plain;
    problem.table_dtype = problem.dtype;
    problem.rows = 3;
    problem.of_table.gaps[kHeadAxis] = kTwoTo31 / 2;
    problem.positions = {2, 0, 1, 1, 2, 0};
    check_rope(GetParam(), problem);
    problem = plain;
    problem.position_dtype = ROWPOOL_INT32;
    problem.of_positions.gaps[1] = kTwoTo31;
    check_rope(GetParam(), problem);
    problem.form = PositionForm::kWithoutValues;
    check_rope(GetParam(), with_frequencies(problem));
  }
}

// Each tensor of a token takes a whole warp, so there are more than 2^31 lanes.
TEST_P(Large, RopeOfMoreTokensThanOneLaunchCanCount) {
  if (!GetParam().is_card()) GTEST_SKIP() << "it takes too long here";
  constexpr int64_t kTokens = (1 << 24) + 2;
  constexpr int64_t kChecked = 1026;
  RopeProblem problem{ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES, 2, {}, 1, 1};
  problem.tensors.assign(ROWPOOL_MAX_ROPE_TENSORS, {1, 2});
  problem.tensors.back().values = encode(problem.dtype, {1, 0});
  problem.form = PositionForm::kAbsent;
  problem.frequencies = {UINT64_MAX / 3};
  problem.of_inputs = Placement::repeated(kTokenAxis);
  RopeCall call(Queue::shared(GetParam()), problem);
  const Buffer outputs = Buffer::zero_pages(GetParam(), ROWPOOL_MAX_ROPE_TENSORS * kTokens * 4);
  std::vector<rowpool_rope_tensor> tensors(call.args.tensors,
                                           call.args.tensors + call.args.num_tensors);
  for (size_t index = 0; index < tensors.size(); ++index) {
    tensors[index].output = outputs.data<uint32_t>() + (index * kTokens);
  }
  call.args.tensors = tensors.data();
  call.args.length = kTokens;
  require_ok(call.run());
  EXPECT_EQ(call.queue.take_fault().count, 0);

  const double sine = round_to(problem.dtype, std::sqrt(0.75));
  Values expected;
  while (expected.size() < 2 * kChecked) {
    expected.insert(expected.end(), {1, 0, -0.5, sine, -0.5, -sine});
  }
  const int64_t first = (ROWPOOL_MAX_ROPE_TENSORS * kTokens) - kChecked;
  EXPECT_EQ(decode(problem.dtype, outputs.read(first * 4, kChecked * 4)), expected);
}

TEST_P(Large, RopeIntoTheLastOfTheMostSlots) {
  for (const int64_t page_size : {int64_t{1}, int64_t{32767}, ROWPOOL_MAX_COUNT}) {
    RopeProblem problem{ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 0, {}, 1, 2};
    problem.tensors = {{1,
                        2,
                        ROWPOOL_NOT_ROTATED,
                        RopeOutput::kNone,
                        {},
                        0,
                        ROWPOOL_FLOAT8_E4M3,
                        0,
                        encode(problem.dtype, {1, 2, -1, -2})}};
    problem.slots = {ROWPOOL_MAX_COUNT - 1, -1};
    RopeCall call(Queue::shared(GetParam()), problem);
    const Buffer memory = Buffer::zero_pages(GetParam(), 2 * ROWPOOL_MAX_COUNT);
    rowpool_rope_tensor tensor = call.args.tensors[0];
    rowpool_paged_cache cache = *tensor.cache;
    rowpool_paged_slots slots = *call.args.slots;
    cache.data = memory.data();
    slots.pages = ROWPOOL_MAX_COUNT / page_size;
    slots.page_size = page_size;
    tensor.cache = &cache;
    call.args.tensors = &tensor;
    call.args.slots = &slots;
    require_ok(call.run());
    EXPECT_EQ(call.queue.take_fault().count, 0);
    EXPECT_EQ(memory.read((2 * ROWPOOL_MAX_COUNT) - 4, 4), (Bytes{0, 0, 0x38, 0x40}));
  }
}

}  // namespace
}  // namespace conformance
