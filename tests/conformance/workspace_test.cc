// Long bags are summed in chunks by way of the workspace, whose contents must never matter.

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Workspace);

// Float and quantized tables, and an int8 output. All take the same ids.
std::vector<Tester> problems(const Device& device, int64_t dim) {
  const Tester base = Tester(device).forward_only().row_alignment(16);
  return {Tester(base).table(50, dim).table(50, 8, ROWPOOL_FLOAT16),
          Tester(base).table(50, dim, ROWPOOL_INT4_FRONT).table(50, 5, ROWPOOL_INT8_BACK),
          Tester(base).table(50, 4).table(50, dim, ROWPOOL_INT2_BACK).output(ROWPOOL_INT8_BACK)};
}

TEST_P(Workspace, MayHoldAnything) {
  for (const int64_t dim : {20, 1032}) {
    for (Tester& tester : problems(GetParam(), dim)) {
      tester.bags(dim == 20 ? Integers{700, 2, 129, 0, 1500} : Integers{1, 270}).inexact();
      const Outcome expected = tester.workspace(Garbage::kZeros).check();
      for (const Garbage kind : {Garbage::kOnes, Garbage::kSmallCounts, Garbage::kRandom}) {
        EXPECT_TRUE(same_bits(tester.workspace(kind).check().outputs, expected.outputs))
            << "garbage " << static_cast<int>(kind);
      }
    }
  }
}

TEST_P(Workspace, IsReusedForOtherIdsAndOtherBags) {
  for (Tester& tester : problems(GetParam(), 20)) {
    tester.bags({700, 2, 300}).steps(3).check();
    tester.jagged(4, 900).pooling(ROWPOOL_POOLING_MEAN).steps(4).check();
  }
}

TEST_P(Workspace, IsReusedAfterBadOffsetsAmongLongBags) {
  for (Tester& tester : problems(GetParam(), 20)) {
    for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT64)) {
      SCOPED_TRACE(name);
      tester.bags({600, 2, 150, 300}).steps(2).spoil(spoiler).check();
    }
  }
}

TEST_P(Workspace, IsReusedAfterRepairsAmongLongBags) {
  for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT32)) {
    SCOPED_TRACE(name);
    problems(GetParam(), 20)[1]
        .repairing()
        .offsets(ROWPOOL_INT32)
        .bags({600, 2, 150, 300})
        .steps(2)
        .spoil(spoiler)
        .check();
  }
}

// A search of the offsets is misled by one bad offset far from the long bag, or right beside it.
TEST_P(Workspace, NoBadOffsetLeavesALongBagUnwritten) {
  Integers lengths(16, 2);
  lengths[3] = lengths[12] = 300;
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_INT8_FRONT}) {
    for (int64_t at = 0; at <= 16; ++at) {
      for (const int64_t offset : {-1, 0, 320, 628, 629}) {
        SCOPED_TRACE(testing::Message() << "offset " << at << " is " << offset);
        Tester(GetParam())
            .table(50, 4, dtype)
            .forward_only()
            .bags(lengths)
            .spoil([&](Batch& batch) { batch.offsets[at] = offset; })
            .check();
      }
    }
  }
}

// So many chunks that they must grow. The reference would take too long, so the sum is stated.
TEST_P(Workspace, ABagOfAMillionWideRows) {
  if (GetParam().is_emulator()) GTEST_SKIP() << "it takes too long here";
  constexpr int64_t kLength = 1000003;
  constexpr int64_t kDim = 264;
  Batch batch{Integers(kLength + 1, 0), {0, 1, kLength + 1}};
  batch.ids.back() = 1;
  Values rows(kDim, 1);
  rows.resize(2 * kDim, 4);
  rows[kDim - 1] = 4;
  Values expected(rows.begin(), rows.begin() + kDim);
  for (int64_t column = 0; column < kDim; ++column) {
    expected.push_back(((kLength - 1) * rows[column]) + 4);
  }
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT16, ROWPOOL_INT2_FRONT}) {
    const Tables tables(GetParam(), {{{2, kDim, dtype}}});
    tables.write_rows(0, rows);
    EXPECT_TRUE(same_bits(forward(tables, batch), expected)) << name_of(dtype);
  }
}

TEST_P(Workspace, LongBagsAreFoundAmongManyShortAndEmptyOnes) {
  Integers lengths(1500, 1);
  std::fill(&lengths[300], &lengths[900], 0);
  lengths.front() = lengths[299] = lengths[600] = lengths[601] = lengths.back() = 520;
  for (Tester& tester : problems(GetParam(), 8)) {
    tester.bags(lengths).spare_ids(3000).check();
    tester.bags(Integers(40, 129)).spare_ids(0).check();  // As many as the ids have room for.
  }
}

// Of a step whose pieces are alike. Each has its own plan and workspaces.
size_t bytes_of_step(const Tables& tables, const rowpool_batch& batch, int64_t pieces) {
  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(tables.handle.get(), &batch, &sizes));
  size_t for_update = 0;
  require_ok(rowpool_tables_query_update_workspace(tables.handle.get(), pieces,
                                                   pieces * batch.num_ids, &for_update));
  return (pieces * (sizes.forward_workspace + sizes.plan + sizes.plan_workspace)) + for_update;
}

void expect_steps_within_bound(const Tables& tables) {
  const int64_t fixed = (1 << 20) + (4096 * tables.options.num_tables);
  const int64_t for_each_id = 64 + tables.model.tables.back().dim;
  for (const int64_t num_ids : {0, 1, 100, 241, 4097, 30000, 1000000, 50000000}) {
    for (const int64_t batch_size : {1, 512, 65536}) {
      for (const int64_t pieces : {1, 2, 8}) {
        const rowpool_batch batch{sizeof(batch), batch_size,    nullptr, num_ids, nullptr,
                                  ROWPOOL_INT64, ROWPOOL_INT64, nullptr, nullptr};
        ASSERT_LE(bytes_of_step(tables, batch, pieces), fixed + (pieces * num_ids * for_each_id))
            << pieces << " pieces of " << num_ids << " ids in a batch of " << batch_size;
      }
    }
  }
}

// 1 MiB, 4 KiB a table, and for each id 64 bytes and a quarter of the widest row in float32.
TEST_P(Workspace, OfAWholeStepIsBounded) {
  Layout layout;
  layout.is_huge = true;
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_NONE}) {
    for (const int64_t count : {1, 26, 1000}) {
      for (const int64_t dim : Integers{1, 4, 128, 1000, 4096, 65536, ROWPOOL_MAX_DIM}) {
        SCOPED_TRACE(testing::Message()
                     << count << " tables up to dim " << dim << ", pooling " << pooling);
        Model model{std::vector<Table>(count, {count == 26 ? 1000000 : 2, 1}), pooling};
        model.tables.back() = {2, dim};
        expect_steps_within_bound(Tables(GetParam(), model, {}, layout));
      }
    }
  }
}

}  // namespace
}  // namespace conformance
