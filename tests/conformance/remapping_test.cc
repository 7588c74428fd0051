// Pruned ids and remappings.

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Remapping);

// Remappings longer and shorter than their tables, beside tables that have none.
Tester partly_remapped(const Device& device, rowpool_pooling pooling, int64_t dim = 24) {
  return Tester(device)
      .table(10, dim, ROWPOOL_INT4_FRONT)
      .remapped(300)
      .table(25, dim, ROWPOOL_INT8_BACK)
      .table(40, dim)
      .remapped(7)
      .table(8, dim, ROWPOOL_FLOAT16)
      .row_alignment(16)
      .pooling(pooling);
}

TEST_P(Remapping, APrunedRowAddsNothingButCountsInAMean) {
  const Tables tables(GetParam(),
                      {{{2, 1, ROWPOOL_INT4_FRONT, {}, {1, -1, 0, 1}}}, ROWPOOL_POOLING_MEAN});
  tables.write_rows(0, {8, 40});
  EXPECT_EQ(forward(tables, {{0, 1, 2, -1, 3, 1}, {0, 4, 5, 6}}), (Values{12, 40, 0}));
  EXPECT_EQ(tables.take_fault().count, 0);
}

TEST_P(Remapping, BesideTablesWithoutOne) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {3, 64, 1100}) {
      Tester tester = partly_remapped(GetParam(), pooling, dim).jagged(dim < 100 ? 9 : 2, 5);
      tester.ids(kIndexTypes[dim % 3 % 2]).check();
      tester.features({2, 0, 1, 0, 3, 2}).tables_reversed().batch_shift(1).weighted().check();
    }
  }
}

TEST_P(Remapping, OfFloatTablesAlone) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam()).pooling(pooling).inexact().weighted();
    for (const rowpool_dtype dtype : kFloatTypes) tester.table(20, 40, dtype).remapped(64);
    tester.check();
  }
}

TEST_P(Remapping, PrunedIdsInShortAndLongBags) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const double share : {0.3, 1.0}) {
      partly_remapped(GetParam(), pooling)
          .pruned(share)
          .bags({1, 4, 0, 300, 1})
          .weighted()
          .poisoned()
          .spare_ids(6)
          .check();
    }
  }
}

TEST_P(Remapping, MayPruneEveryRow) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam()).table(0, 8, ROWPOOL_INT8_FRONT).remapping({-1, -1, -1});
    tester.pooling(pooling).check();
    tester.table(4, 8).check();
  }
}

}  // namespace
}  // namespace conformance
