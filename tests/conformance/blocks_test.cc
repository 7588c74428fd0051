// A batch size for each feature. The tester checks that what lies outside the blocks is left alone.

#include <algorithm>
#include <numeric>

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(BatchBlocks);

// The tables have equal rows, so that a bad block cannot also make an id bad.
Tester mixed_tables(const Device& device) {
  return Tester(device)
      .table(12, 8)
      .table(12, 3, ROWPOOL_FLOAT16)
      .table(12, 36, ROWPOOL_BFLOAT16)
      .features({2, 0, 1, 0})
      .adagrad()
      .gradients();
}

TEST_P(BatchBlocks, FbgemmsExample) {
  const Tables tables(GetParam(), {{{3, 4}, {4, 8}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
  Values rows(44);
  std::iota(rows.begin(), rows.end(), 0);
  tables.write_rows(0, {rows.begin(), rows.begin() + 12});
  tables.write_rows(1, {rows.begin() + 12, rows.end()});
  Values output;
  for (const auto& [begin, end] : {std::pair{0, 8}, {12, 20}, {8, 12}, {20, 44}}) {
    output.insert(output.end(), rows.begin() + begin, rows.begin() + end);
  }
  const Batch batch{{0, 1, 2, 0, 1, 2, 3},
                    {0, 1, 2, 3, 4, 5, 6, 7},
                    output,
                    {},
                    Blocks{2, {0, 2, 3, 4, 7}, {0, 16, 8, 20}, 44}};
  EXPECT_EQ(forward(tables, batch), output);
  train(tables, {batch});
  EXPECT_EQ(tables.read().tables, (std::vector<Values>{Values(12, 0), Values(32, 0)}));
}

TEST_P(BatchBlocks, AnyPartsPackedOrMerged) {
  int turn = 0;
  for (const int64_t parts : {1, 2, 5}) {
    for (const int64_t gap : {-1, 0, 1, 8}) {
      ++turn;
      Tester tester = mixed_tables(GetParam()).blocks(parts, {3, 0, 1, 6, 0, 0, 2});
      if (gap >= 0) tester.merged(gap);
      tester.pooling(kPoolings[turn % 2])
          .output(kFloatTypes[turn % 3])
          .gradient(kFloatTypes[turn / 3 % 3])
          .offsets(kIndexTypes[turn / 2 % 2])
          .optimizer(kOptimizers[turn % 8])
          .weighted(turn % 3 != 0)
          .pruned(0.1)
          .spare_ids(turn % 4)
          .poisoned()
          .pieces(1 + (turn % 2))
          .steps(2)
          .check();
    }
  }
}

TEST_P(BatchBlocks, MayBeEmpty) {
  for (const Integers& sizes : {Integers{0}, {0, 0, 0, 0, 0, 0, 0, 4}, {4, 0, 0, 0, 0, 0, 0, 0}}) {
    mixed_tables(GetParam()).blocks(2, sizes).check();
    mixed_tables(GetParam()).blocks(2, sizes).merged(3).spare_ids(5).check();
  }
  mixed_tables(GetParam()).blocks(2, {1, 2}).bags({0}).check();
}

// Whole 16-byte words, at offsets that only the device can see to be unaligned.
TEST_P(BatchBlocks, AnyPlaceGivesTheSameRows) {
  for (const int64_t dim : {4, 32, 128, 264, 1032}) {
    const rowpool_dtype dtype = kFloatTypes[dim % 3];
    Tester tester = Tester(GetParam())
                        .table(6, dim, dtype)
                        .table(6, dim, dtype)
                        .output(dtype)
                        .gradient(dtype)
                        .blocks(2, {2, 1, 0, 3})
                        .bags({1, 3, 0})
                        .inexact()
                        .weighted()
                        .adagrad();
    const Outcome expected = tester.merged(8).gradients().check();
    for (const int64_t shift : {1, 2, 4}) {
      const auto move = [&](Batch& batch) {
        for (int64_t& offset : batch.blocks->output_offsets) offset += shift;
        std::rotate(batch.gradient.begin(), batch.gradient.end() - shift, batch.gradient.end());
      };
      EXPECT_TRUE(same_bits(tester.spoil(move).check().parameters, expected.parameters));
    }
  }
}

TEST_P(BatchBlocks, LongBagsManyBagsAndManyBlocks) {
  mixed_tables(GetParam())
      .features({0, 1})
      .blocks(2, {1, 2, 0})
      .bags({600, 2, 140})
      .merged(1)
      .check();
  Tester(GetParam())
      .table(5, 600)
      .blocks(2, {1})
      .bags({3, 270})
      .pooling(ROWPOOL_POOLING_MEAN)
      .check();
  const Tester narrow = Tester(GetParam()).table(300, 4).table(9, 2).adagrad().gradients();
  Tester(narrow).blocks(150, {1, 0, 0, 3}).jagged(1, 2).merged(1).check();
  Tester(narrow).blocks(2, {1, GetParam().resident_threads() / 4, 0, 70}).bags({1, 0, 4}).check();
}

TEST_P(BatchBlocks, ServeQuantizedAndRemappedTables) {
  for (const int64_t dim : {5, 32, 136}) {
    Tester tester = Tester(GetParam())
                        .every_type(9, dim)
                        .remapped(20)
                        .row_alignment(dim == 5 ? 1 : 16)
                        .blocks(2, {2, 0, 1})
                        .output(kFloatTypes[dim % 3])
                        .weighted();
    tester.check();
    tester.merged(1).pooling(ROWPOOL_POOLING_MEAN).check();
  }
  Tester(GetParam())
      .table(9, 8, ROWPOOL_INT4_FRONT)
      .blocks(3, {1, 2})
      .bags({1, 700})
      .merged(2)
      .check();
}

TEST_P(BatchBlocks, BadIdsAndOffsetsAreFoundOrRepaired) {
  const Tester strict = mixed_tables(GetParam()).blocks(2, {2, 0, 1, 3}).bags({2, 1, 4}).merged(2);
  for (Tester tester : {strict, Tester(strict).repairing()}) {
    tester.spoil([](Batch& batch) { batch.ids.front() = batch.ids.back() = 12; }).check();
    for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT64)) {
      SCOPED_TRACE(name);
      tester.gradients(false).spoil(spoiler).check();
    }
  }
}

// Blocks 1 and 5 are empty. The last bag of block 3 is long.
Tester eight_blocks(const Device& device) {
  return mixed_tables(device).blocks(2, {2, 0, 1, 3}).bags({2, 1, 4, 0, 140, 3, 1}).merged(2);
}

std::vector<std::pair<const char*, Spoiler>> block_spoilers() {
  const auto first_bag = [](int block, int64_t value) -> Spoiler {
    return [=](Batch& batch) { batch.blocks->first_bags[block] = value; };
  };
  const auto place = [](int block, int64_t value) -> Spoiler {
    return [=](Batch& batch) { batch.blocks->output_offsets[block] = value; };
  };
  constexpr int64_t kWrap = int64_t{1} << 32;
  return {{"the first starts late", first_bag(0, 1)},
          {"the first starts early", first_bag(0, -1)},
          {"falls within a feature", first_bag(3, 1)},
          {"falls between features", first_bag(4, 2)},
          {"most negative", first_bag(2, INT64_MIN)},
          {"most positive", first_bag(5, INT64_MAX)},
          {"sound in the low bits", first_bag(4, kWrap + 6)},
          {"the last ends early", first_bag(8, 11)},
          {"the last ends late", first_bag(8, 13)},
          {"all are zero", [](Batch& batch) { batch.blocks->first_bags.assign(9, 0); }},
          {"a negative place", place(3, -1)},
          {"the most negative place", place(0, INT64_MIN)},
          {"a place that overflows", place(3, INT64_MAX)},
          {"a place that is sound in the low bits", place(7, kWrap)},
          {"an empty block outside the output", place(1, kWrap)},
          {"one element too far",
           [](Batch& batch) { batch.blocks->output_offsets[3] = batch.blocks->output_size - 23; }}};
}

TEST_P(BatchBlocks, ABadOneIsReportedAndStopsTheUpdate) {
  int turn = 0;
  for (const auto& [name, spoiler] : block_spoilers()) {
    SCOPED_TRACE(name);
    ++turn;
    Tester tester = eight_blocks(GetParam()).plan_in_forward(turn % 2 == 0).spoil(spoiler);
    tester.steps(turn % 4 == 0 ? 2 : 1).check();
    tester.plan_in_forward(false)
        .steps(1)
        .table(12, 8, ROWPOOL_INT8_FRONT)
        .features({2, 3, 1, 3})
        .check();
  }
}

TEST_P(BatchBlocks, OneThatLeavesTheOutputAfterThePlanIsReported) {
  const Tester tester = eight_blocks(GetParam());
  std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  Batch& batch = steps[0][0];
  const Lookup lookup(*tables, batch);
  require_ok(lookup.plan());
  if (!batch.blocks) FAIL() << "the batch has no blocks";
  batch.blocks->output_offsets[3] = batch.blocks->output_size;
  lookup.load(batch);
  const rowpool_status status = Update(*tables, {&lookup}).run();
  EXPECT_EQ(status, GetParam().is_cpu() ? ROWPOOL_BAD_INDEX : ROWPOOL_OK);
  if (GetParam().is_cpu()) return;
  const rowpool_fault fault = tables->take_fault();
  EXPECT_EQ(fault.kind, ROWPOOL_FAULT_BLOCK);
  EXPECT_EQ(fault.position, 3);
}

// What is then trained is unspecified. The sanitizers and the gaps' sentinels are the judges.
TEST_P(BatchBlocks, SpoiledAfterThePlanTheyTouchNothingElse) {
  const Tester tester = eight_blocks(GetParam()).table(4, 4).features({2, 0, 1, 0}).row_gap(1);
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  const Values unused = tables->read().tables[3];
  const Lookup lookup(*tables, steps[0][0]);
  require_ok(lookup.plan());
  const Update update(*tables, {&lookup});
  const Gradient gradient(*tables, {&lookup}, GradientForm::kDense);
  for (const auto& [name, spoiler] : block_spoilers()) {
    SCOPED_TRACE(name);
    Batch batch = steps[0][0];
    spoiler(batch);
    lookup.load(batch);
    for (const rowpool_status status : {gradient.run(), update.run()}) {
      EXPECT_TRUE(status == ROWPOOL_OK || (GetParam().is_cpu() && status == ROWPOOL_BAD_INDEX));
    }
    EXPECT_EQ(tables->read().tables[3], unused);
    EXPECT_TRUE(lookup.still_holds(batch));
  }
}

}  // namespace
}  // namespace conformance
