// Bad ids, remappings and offsets for tables that only serve, refused or repaired. As for other
// tables, a sound second step in the same buffers must be right.

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(BadServingInput);

constexpr int64_t kIds = 20;

// The tables take the same ids, so that bad offsets cannot also make an id bad.
Tester two_steps(const Device& device, rowpool_pooling pooling, int64_t dim = 12) {
  return Tester(device)
      .table(kIds, dim, ROWPOOL_INT4_FRONT)
      .table(30, dim, ROWPOOL_FLOAT16)
      .remapped(kIds)
      .row_alignment(16)
      .features({1, 0, 1})
      .pooling(pooling)
      .bags({2, 0, 5, 1, 3})
      .steps(2);
}

void check_both_bounds(Tester tester) {
  tester.check();
  tester.repairing().check();
}

TEST_P(BadServingInput, RepairsWorkedOutByHand) {
  const Table table{3, 1, ROWPOOL_INT8_BACK, {}, {2, 7, 1, -1}};
  const Tables tables(GetParam(), {{table}, ROWPOOL_POOLING_SUM, {}, ROWPOOL_BOUNDS_REPAIR});
  tables.write_rows(0, {1, 10, 100});
  EXPECT_EQ(forward(tables, {{4, 1, 2, 3, -1}, {0, 1, 2, 5}}), (Values{100, 1, 10}));
  EXPECT_EQ(tables.take_fault().count, 2);
  EXPECT_EQ(forward(tables, {{99, 0, 2, 2}, {1, 2, 4}}), (Values{100, 20}));
  EXPECT_EQ(tables.take_fault().count, 0) << "the first offset need not be 0";
  EXPECT_EQ(forward(tables, {{0, 2, 2}, {0, 1, 2}}), (Values{100, 20}));
  EXPECT_EQ(tables.take_fault().kind, ROWPOOL_FAULT_OFFSET);
  EXPECT_EQ(forward(tables, {{0, 2, 2}, {-4, 1, 8, 3}}), (Values{100, 20, 0}));
  const int64_t count = tables.take_fault().count;
  EXPECT_TRUE(GetParam().is_cpu() ? count == 2 : count > 0) << count;
}

TEST_P(BadServingInput, OneBadId) {
  size_t position = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t id : {int64_t{-2}, kIds, int64_t{INT32_MAX}, (int64_t{1} << 32) + 3,
                             (int64_t{1} << 32) - 1, INT64_MIN}) {
      SCOPED_TRACE(id);
      check_both_bounds(
          two_steps(GetParam(), pooling)
              .ids(id == static_cast<int32_t>(id) ? ROWPOOL_INT32 : ROWPOOL_INT64)
              .spoil([&](Batch& batch) { batch.ids[position++ % batch.ids.size()] = id; }));
    }
  }
}

TEST_P(BadServingInput, EachBadIdCountsOnce) {
  const auto spoil_every_third = [](Batch& batch) {
    for (int64_t at = 0; at < batch.num_ids(); at += 3) batch.ids[at] = kIds + at;
  };
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {1, 64, 1100}) {
      Tester tester = two_steps(GetParam(), pooling, dim)
                          .steps(1)
                          .weighted()
                          .pruned(0.1)
                          .spoil(spoil_every_third);
      tester.bags({1, 0, dim == 1 ? 1500 : 140, 7});
      if (dim == 1100 && pooling != ROWPOOL_POOLING_SUM) tester.bags({1, 0, 7});
      check_both_bounds(tester);
      check_both_bounds(tester.bags({1, 7}).output(ROWPOOL_INT8_BACK));
    }
    check_both_bounds(
        two_steps(GetParam(), pooling).bags(Integers(700, 1)).spoil(spoil_every_third));
  }
}

TEST_P(BadServingInput, BadEntriesOfARemapping) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {8, 1100}) {
      const Tester tester = Tester(GetParam())
                                .table(9, dim, ROWPOOL_FLOAT8)
                                .table(4, dim, ROWPOOL_INT2_BACK)
                                .pooling(pooling)
                                .bags({1, dim == 8 ? 300 : 9, 3});
      check_both_bounds(Tester(tester).remapping({3, 4, -2, 0, INT32_MAX, -1, INT32_MIN}));
      // An id that is repaired to 0 then finds a bad entry, or a pruned one.
      for (const int64_t entry : {4, -1}) {
        check_both_bounds(Tester(tester).remapping({entry, 2, 3}).spoil([](Batch& batch) {
          batch.ids.back() = 3;
        }));
      }
    }
  }
}

TEST_P(BadServingInput, ABadEntryThatNoIdNamesIsNoFault) {
  const Tables tables(GetParam(), {{{1, 1, ROWPOOL_FLOAT32, {}, {5, 0, -9}}}});
  tables.write_rows(0, {3});
  EXPECT_EQ(forward(tables, {{1, 1, 0}, {0, 2}}), Values{6});
  EXPECT_EQ(tables.take_fault().count, 0);
}

TEST_P(BadServingInput, ATableWithoutRowsHasNoRowZero) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam())
                        .table(5, 8)
                        .table(0, 8, ROWPOOL_INT8_FRONT)
                        .pooling(pooling)
                        .bags({1, 2});
    check_both_bounds(tester.spoil([](Batch& batch) { batch.ids.back() = 0; }));
    check_both_bounds(tester.remapping({0, -1}));
  }
}

TEST_P(BadServingInput, BadOffsets) {
  int turn = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    const rowpool_dtype dtype = kIndexTypes[(pooling + 1) % 2];
    for (const auto& [name, spoiler] : offset_spoilers(dtype)) {
      SCOPED_TRACE(name);
      Tester tester = two_steps(GetParam(), pooling).offsets(dtype).weighted().spoil(spoiler);
      check_both_bounds(tester);
      if (++turn % 5 != 0) continue;
      check_both_bounds(tester.output(ROWPOOL_INT8_BACK));
      check_both_bounds(two_steps(GetParam(), pooling, 1100)
                            .offsets(dtype)
                            .steps(1)
                            .output(ROWPOOL_INT8_BACK)
                            .spoil(spoiler));
    }
  }
}

// These leave no offset falling, so that a GPU's results are specified too.
std::vector<Spoiler> clamped_spoilers() {
  return {[](Batch& batch) { batch.offsets[0] = batch.offsets[1]; },
          [](Batch& batch) {
            batch.offsets[0] = batch.offsets[1] - 1;
            batch.ids[0] = kIds;  // In no bag, so it is no fault.
          },
          [](Batch& batch) { batch.offsets.assign(batch.offsets.size(), batch.num_ids()); },
          [](Batch& batch) { batch.offsets.assign(batch.offsets.size(), 0); },
          [](Batch& batch) { batch.offsets[0] = batch.offsets[1] = batch.offsets[2] = INT64_MIN; },
          [](Batch& batch) { batch.offsets.back() = -1; },
          [](Batch& batch) {
            for (size_t at = 4; at < batch.offsets.size(); ++at) {
              batch.offsets[at] += int64_t{1} << 32;
            }
          }};
}

TEST_P(BadServingInput, OffsetsAreClampedAroundShortAndLongBags) {
  for (const rowpool_pooling pooling : kPoolings) {
    int turn = 0;
    for (const Spoiler& spoiler : clamped_spoilers()) {
      SCOPED_TRACE(turn++);
      Tester tester = two_steps(GetParam(), pooling).repairing().weighted().spoil(spoiler);
      tester.check();
      tester.bags({400, 3, 0, 150}).steps(1).check();
      tester.bags({3, 2, 1}).output(ROWPOOL_INT8_BACK).check();
    }
  }
}

// There, neighbouring bags share the reading of their offsets.
TEST_P(BadServingInput, OffsetsAreClampedInABatchThatFillsTheDevice) {
  const Tester tester = two_steps(GetParam(), ROWPOOL_POOLING_MEAN, 8)
                            .bags(Integers(GetParam().resident_threads(), 1))
                            .steps(1)
                            .repairing();
  Tester(tester)
      .spoil([](Batch& batch) {
        for (int64_t& offset : batch.offsets) offset = (2 * offset) - 1001;
      })
      .check();
  Tester(tester)
      .spoil([](Batch& batch) {
        for (int64_t at = 1; at < batch.num_bags(); at += 101) {
          batch.offsets[at] = at % 2 == 0 ? -1 : at + 3;
        }
      })
      .check();
}

TEST_P(BadServingInput, FloatTablesAreRepairedToo) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam())
                        .table(kIds, 16)
                        .table(5, 16, ROWPOOL_BFLOAT16)
                        .pooling(pooling)
                        .repairing();
    tester.check();
    tester.spare_ids(7).check();  // They join the last bag, and some are bad.
    tester.bags({0, 0}).spare_ids(0).spoil([](Batch& batch) { batch.offsets[3] = 4; }).check();
  }
}

TEST_P(BadServingInput, RepairsNeedNoRecord) {
  const Tables tables(GetParam(), {{{2, 1}}, ROWPOOL_POOLING_SUM, {}, ROWPOOL_BOUNDS_REPAIR});
  tables.write_rows(0, {1, 2});
  Lookup lookup(tables, {{1, 9}, {0, 1}});
  lookup.forward_args.faults = nullptr;
  require_ok(lookup.forward());
  EXPECT_EQ(lookup.output.read(), Values{3});
  EXPECT_EQ(tables.poll_fault().count, 0);
}

}  // namespace
}  // namespace conformance
