// Any shape. Each check runs the forward, the plan and the update.

#include <algorithm>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Shapes);

Integers widths() {
  Integers dims;
  for (int64_t dim = 1; dim <= 20; ++dim) dims.push_back(dim);
  for (int64_t power = 32; power <= 2048; power *= 2) {
    dims.insert(dims.end(), {power - 8, power - 1, power, power + 1, power + 4, power + 8});
  }
  dims.insert(dims.end(), {100, 1040, 4096, 5000});
  return dims;
}

// Narrow and wide rows, with and without whole 16-byte words.
Tester mixed_tables(const Device& device) {
  return Tester(device)
      .table(40, 64)
      .table(17, 3, ROWPOOL_FLOAT16)
      .table(30, 136, ROWPOOL_BFLOAT16)
      .table(9, 10)
      .table(25, 8, ROWPOOL_FLOAT16);
}

// Without pooling, one width may take another path than several, which have a test of their own.
Tester tables_for(const Device& device, rowpool_pooling pooling) {
  if (pooling != ROWPOOL_POOLING_NONE) return mixed_tables(device).pooling(pooling);
  return Tester(device)
      .table(40, 24)
      .table(17, 24, ROWPOOL_FLOAT16)
      .table(30, 24, ROWPOOL_BFLOAT16)
      .pooling(pooling);
}

TEST_P(Shapes, EveryWidthAlone) {
  for (const int64_t dim : widths()) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      Tester(GetParam())
          .table(7, dim, dtype)
          .bags({0, 1, 9, 2})
          .optimizer(kOptimizers[(dim + dtype) % 2])
          .check();
    }
  }
}

TEST_P(Shapes, EveryWidthWithoutPooling) {
  for (const int64_t dim : widths()) {
    Tester tester(GetParam());
    for (const rowpool_dtype dtype : kFloatTypes) tester.table(5, dim, dtype);
    tester.pooling(ROWPOOL_POOLING_NONE)
        .bags({3, 0, 1})
        .output(kFloatTypes[dim % 3])
        .adagrad()
        .check();
  }
}

TEST_P(Shapes, MixedWidthsWithoutPooling) {
  const Tester base = Tester(GetParam()).pooling(ROWPOOL_POOLING_NONE).jagged(4, 4).adagrad();
  int turn = 0;
  for (const Integers& dims :
       {Integers{1, 2}, {8, 32, 16}, {64, 3, 136, 10}, {1032, 8}, {4, 1100, 513}}) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      Tester tester = Tester(base).output(dtype).gradient(dtype).poisoned();
      for (const int64_t dim : dims) tester.table(7, dim, kFloatTypes[++turn % 3]);
      tester.pruned(0.1).spare_ids(turn % 4).matrix_gap(turn % 2).check();
    }
  }
  // The widest table has no feature.
  Tester(base).table(5, 4).table(5, 40).table(5, 12).features({2, 0}).check();
  Tester(base)
      .table(5, 4)
      .table(5, 8)
      .bags({1, 700})
      .spoil([](Batch& batch) { batch.ids[3] = 5; })
      .check();
}

TEST_P(Shapes, EveryWidthAndTypeInOneDescriptor) {
  for (int first_type = 0; first_type < 3; ++first_type) {
    Tester tester(GetParam());
    int count = first_type;
    for (const int64_t dim : widths()) tester.table(6, dim, kFloatTypes[count++ % 3]);
    tester.jagged(5, 4).weighted().output(kFloatTypes[first_type]).adagrad().check();
  }
}

TEST_P(Shapes, TheWidestRow) {
  Tester(GetParam()).table(2, ROWPOOL_MAX_DIM, ROWPOOL_FLOAT16).bags({2}).adagrad().check();
}

TEST_P(Shapes, EveryTypeAndPooling) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype output : kFloatTypes) {
      for (const rowpool_dtype gradient : kFloatTypes) {
        Tester tester = tables_for(GetParam(), pooling).output(output).gradient(gradient).inexact();
        tester.check();
        tester.weighted().adagrad().check();
      }
    }
  }
}

TEST_P(Shapes, EveryPairOfIndexTypes) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype ids : kIndexTypes) {
      for (const rowpool_dtype offsets : kIndexTypes) {
        tables_for(GetParam(), pooling)
            .ids(ids)
            .offsets(offsets)
            .batch_shift(1)
            .weighted()
            .pruned(0.1)
            .check();
      }
    }
  }
}

TEST_P(Shapes, FeaturesShareTablesInAnyOrder) {
  const std::vector<std::vector<int32_t>> maps = {{0, 0}, {2, 1, 0}, {1, 0, 1, 2, 0, 1}, {2}};
  for (const rowpool_pooling pooling : kPoolings) {
    for (const std::vector<int32_t>& map : maps) {
      tables_for(GetParam(), pooling).features(map).adagrad().check();
    }
  }
}

TEST_P(Shapes, TablesWithoutRows) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester(GetParam()).table(0, 8).pooling(pooling).adagrad().check();
    Tester tester =
        Tester(GetParam()).table(0, 8).table(5, 8).table(0, 8).table(0, 8).table(6, 8).table(0, 8);
    tester.pooling(pooling).adagrad().check();
    tester.features({4, 1}).check();
  }
}

TEST_P(Shapes, HundredsOfTables) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    Tester tester(GetParam());
    for (int index = 0; index < 300; ++index) {
      tester.table(1 + (index % 7), pooling == ROWPOOL_POOLING_NONE ? 4 : 1 + (index % 19),
                   kFloatTypes[index % 3]);
    }
    tester.pooling(pooling).jagged(3, 3).adagrad().check();
  }
}

TEST_P(Shapes, StridesLeaveTheirGapsAlone) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t gap : {1, 2, 3, 4, 8, 1000}) {
      const rowpool_dtype dtype = kFloatTypes[gap % 3];
      tables_for(GetParam(), pooling)
          .matrix_gap(gap)
          .output(dtype)
          .gradient(dtype)
          .spare_ids(3)
          .check();
    }
  }
}

TEST_P(Shapes, RowsMayHaveGaps) {
  for (const rowpool_pooling pooling : kPoolings) {
    const Tester tester = tables_for(GetParam(), pooling).bags({1, 5, 0, 140}).adagrad();
    Tester(tester).row_alignment(16).check();
    Tester(tester).row_alignment(64).check();
    Tester(tester).row_gap(1).check();
  }
}

TEST_P(Shapes, AnyAlignment) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      const Tester aligned = Tester(GetParam())
                                 .table(20, 32, dtype)
                                 .table(9, 32, dtype)
                                 .pooling(pooling)
                                 .output(dtype)
                                 .gradient(dtype)
                                 .bags({1, 5, 0, 40})
                                 .adagrad();
      for (const int64_t elements : {1, 2, 4, 7}) {
        Tester(aligned).storage_shift(elements).check();
        Tester(aligned).table_gap(elements).check();
        Tester(aligned).matrix_shift(elements).check();
      }
      Tester(aligned).storage_shift(7).table_gap(1).check();  // Together, aligned again.
    }
  }
}

TEST_P(Shapes, EmptyBatchesBagsAndIds) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const Integers& lengths : {Integers{}, {0}, Integers(300, 0), {0, 0, 3, 0, 0}}) {
      Tester tester = tables_for(GetParam(), pooling).bags(lengths).adagrad();
      tester.check();
      tester.spare_ids(70).weighted().check();
    }
  }
}

TEST_P(Shapes, BatchSizes) {
  for (const int64_t size :
       {1, 2, 3, 7, 8, 9, 31, 32, 33, 63, 64, 65, 127, 129, 255, 256, 257, 1025, 4099}) {
    Tester tester = Tester(GetParam()).table(500, 4).table(300, 40, ROWPOOL_FLOAT16);
    tester.bags(Integers(size, 1)).check();
    tester.jagged(size, size < 300 ? 20 : 4).weighted().adagrad().check();
  }
}

TEST_P(Shapes, LargeBatchesOfWideRows) {
  Tester(GetParam()).table(200, 128).table(50, 520, ROWPOOL_FLOAT16).jagged(1100, 3).check();
  Tester(GetParam()).table(200, 128).pooling(ROWPOOL_POOLING_NONE).jagged(1100, 3).check();
}

TEST_P(Shapes, BatchesThatFillTheDevice) {
  const int64_t size = GetParam().resident_threads() + 3;
  // The table has two features, and a row takes one lane.
  const Tester tester = Tester(GetParam()).table(5000, 4).features({0, 0}).pruned(0.01);
  Tester(tester).bags(Integers(size, 1)).check();
  Tester(tester).jagged(size, 2).weighted().pooling(ROWPOOL_POOLING_MEAN).check();
  Tester(tester).jagged(size / 2, 6).check();
  Tester(GetParam())
      .table(5000, 2, ROWPOOL_FLOAT16)
      .pooling(ROWPOOL_POOLING_NONE)
      .jagged(size, 8)
      .check();
}

TEST_P(Shapes, EveryShortBagLength) {
  Integers lengths;
  for (int64_t length = 0; length <= 70; ++length) lengths.push_back(length);
  for (const int64_t dim : {1, 8, 20, 64, 260}) {
    Tester(GetParam()).table(100, dim).bags(lengths).weighted(dim % 8 == 0).check();
  }
}

TEST_P(Shapes, LongBagsAroundEachPowerOfTwo) {
  for (const auto& [dim, longest] : {std::pair{1, 8192}, {16, 4096}, {128, 1024}, {1032, 128}}) {
    Integers lengths = {60};
    for (int64_t power = 64; power <= longest; power *= 2) {
      lengths.insert(lengths.end(), {power - 1, power, 2, power + 1, 0});
    }
    Tester(GetParam())
        .table(300, dim, dim == 16 ? ROWPOOL_FLOAT16 : ROWPOOL_FLOAT32)
        .bags(lengths)
        .check();
  }
}

TEST_P(Shapes, VeryLongBagsBesideShortOnes) {
  Tester(GetParam()).table(1000, 8).bags({1, 40000, 0, 3, 9000, 12001, 2}).weighted().check();
  Tester(GetParam()).table(1000, 33, ROWPOOL_BFLOAT16).bags({20000}).pruned(0.1).check();
  Tester(GetParam()).table(100, 4).pooling(ROWPOOL_POOLING_NONE).bags({2, 20000, 0, 1}).check();
}

TEST_P(Shapes, LongBagsOfMixedTables) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    const bool plain = dtype == ROWPOOL_FLOAT32;
    mixed_tables(GetParam())
        .bags({3, 4500, 0, 700})
        .pooling(plain ? ROWPOOL_POOLING_SUM : ROWPOOL_POOLING_MEAN)
        .weighted(dtype == ROWPOOL_FLOAT16)
        .output(dtype)
        .matrix_shift(plain ? 0 : 1)
        .check();
  }
}

TEST_P(Shapes, LongBagsOfWideRows) {
  for (const int64_t length : {200, 5000}) {
    // The reference would take a step for each id and column, so this counts each row's uses.
    constexpr int64_t kRows = 31;
    constexpr int64_t kDim = 2048;
    constexpr int64_t kBags = 8;
    const Tester tester = Tester(GetParam()).table(kRows, kDim).bags(Integers(kBags, length));
    const std::vector<Tester::Step> steps = tester.make_steps();
    const std::unique_ptr<Tables> tables = tester.make_tables(steps);
    const Batch& batch = steps[0][0];
    const Values rows = tables->read_rows(0, 0, kRows);
    Values expected(kBags * kDim, 0);
    for (int64_t bag = 0; bag < kBags; ++bag) {
      const auto ids = batch.ids.begin() + batch.offsets[bag];
      for (int64_t row = 0; row < kRows; ++row) {
        const auto uses = static_cast<double>(std::count(ids, ids + length, row));
        for (int64_t column = 0; column < kDim; ++column) {
          expected[(bag * kDim) + column] += uses * rows[(row * kDim) + column];
        }
      }
    }
    EXPECT_TRUE(same_bits(forward(*tables, batch), expected)) << "bags of " << length;
  }
}

TEST_P(Shapes, LongBagsInALargeBatch) {
  Integers lengths(1500, 1);
  lengths.front() = lengths[700] = lengths[701] = lengths.back() = 4200;
  Tester(GetParam()).table(900, 32).bags(lengths).steps(2).check();
  Tester(GetParam()).table(90, 256, ROWPOOL_FLOAT16).bags(Integers(40, 150)).check();
}

TEST_P(Shapes, IdsPastTheLastOffsetAreIgnored) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t spare : {1, 255, 3000}) {
      tables_for(GetParam(), pooling).spare_ids(spare).weighted().adagrad().check();
    }
  }
}

TEST_P(Shapes, PrunedIdsAddNothingButCountInAMean) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const double share : {0.3, 1.0}) {
      tables_for(GetParam(), pooling).pruned(share).bags({1, 4, 0, 300, 1}).adagrad().check();
    }
  }
}

TEST_P(Shapes, UnusedNansAndInfinitiesNeverLeak) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {1, 5, 16, 36, 130}) {
      Tester tester(GetParam());
      for (const rowpool_dtype dtype : kFloatTypes) tester.table(200, dim, dtype);
      tester.pooling(pooling).poisoned().pruned(0.3).jagged(12, 6).spare_ids(9).adagrad().check();
      tester.weighted().bags({1, 0, 300}).pruned(0.8).check();
    }
  }
}

}  // namespace
}  // namespace conformance
