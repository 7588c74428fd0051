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
  if (!GetParam().is_cpu() && !GetParam().is_cuda()) GTEST_SKIP() << "it takes too long here";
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

}  // namespace
}  // namespace conformance
