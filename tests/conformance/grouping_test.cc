// A GPU sorts the ids of each run of features that share tables apart, in one block up to 4096 ids
// and else in tiles of that many, by up to 8 bits a pass. With Adagrad, a row that is updated twice
// comes out wrong.

#include <algorithm>
#include <deque>

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Grouping);

constexpr int64_t kBags = 70;

Tester with_rows(const Device& device, const Integers& rows) {
  Tester tester = Tester(device).adagrad();
  for (const int64_t count : rows) tester.table(count, 1);
  return tester;
}

TEST_P(Grouping, IdCountsAroundATile) {
  with_rows(GetParam(), {300, 9, 200, 700, 257, 5, 40})
      .id_counts({0, 1, 4095, 4096, 4097, 0, 3}, kBags)
      .check();
  for (const int64_t count : {4095, 4096, 4097, 8192, 9000, 13000}) {
    if (GetParam().is_emulator() && count % 1000 != 0) continue;
    with_rows(GetParam(), {count == 9000 ? 200 : 3000}).id_counts({count}, kBags).check();
  }
}

TEST_P(Grouping, RowCountsAroundEachDigitSideBySide) {
  const Tester tester = with_rows(GetParam(), {257, 1, 65536, 2, 255, 65537, 256}).pruned(0.05);
  Tester(tester).id_counts(Integers(7, 300), kBags).alike_ids().check();
  Tester(tester).id_counts({4200, 9, 70, 4100, 0, 4300, 500}, kBags).alike_ids().check();
  if (GetParam().is_emulator()) return;
  for (const rowpool_pooling pooling : kPoolings) {
    Tester(tester)
        .id_counts(Integers(7, 9000), kBags)
        .pooling(pooling)
        .gradients()
        .steps(2)
        .check();
    Tester(tester).id_counts(Integers(7, 13000), kBags).pooling(pooling).alike_ids().check();
  }
}

TEST_P(Grouping, FeaturesOfOneTableAdjacentOrNot) {
  const std::vector<std::vector<int32_t>> maps = {
      {0, 0, 1, 2, 2}, {0, 1, 0, 2, 3}, {3, 2, 1, 0, 3}, {1, 0, 3, 2, 3}, {3, 1, 1, 0, 0}};
  for (size_t index = 0; index < maps.size(); ++index) {
    Tester tester = with_rows(GetParam(), {300, 2, 256, 5000})
                        .features(maps[index])
                        .alike_ids()
                        .pooling(kPoolings[index % 3])
                        .pruned(0.05);
    tester.id_counts({90, 30, 0, 70, 50}, 9).gradients().check();
    if (GetParam().is_emulator() && index > 1) continue;
    // Only together do they need more than a tile.
    tester.id_counts({2100, 2000, 40, 1, 300}, kBags).gradients(false).check();
  }
}

TEST_P(Grouping, PiecesAreSortedTogether) {
  Tester tester = with_rows(GetParam(), {600, 3, 256}).features({0, 2, 1, 2}).weighted();
  tester.id_counts({1400, 5, 0, 60}, kBags).pieces(3).pruned(0.05).spare_ids(7).check();
  if (GetParam().is_emulator()) return;
  tester.id_counts({4097, 2000, 4096, 9000}, kBags).gradients().steps(2).check();
  tester.id_counts({300, 1, 0, 40}, 3).pieces(70).check();
}

TEST_P(Grouping, PrunedAndBadIdsAmongTheRest) {
  Tester tester = with_rows(GetParam(), {256, 1, 255})
                      .id_counts({4200, 100, 300}, kBags)
                      .pruned(0.3)
                      .spoil([](Batch& batch) {
                        for (int64_t at = 0; at < batch.num_ids(); at += 50) {
                          batch.ids[at] = at % 100 == 0 ? 256 : -2;
                        }
                      });
  tester.check();
  tester.repairing().check();
}

TEST_P(Grouping, ALongerBufferChangesNoBit) {
  for (const Integers& counts : {Integers{900, 300}, {4100, 200}}) {
    Tester tester = with_rows(GetParam(), {3, 600}).id_counts(counts, kBags).inexact().weighted();
    const Outcome expected = tester.check();
    for (const int64_t spare : {3000, 20000}) {
      EXPECT_TRUE(same_bits(tester.spare_ids(spare).check().parameters, expected.parameters));
    }
  }
}

// The offsets between the features are those that say where each sort begins.
TEST_P(Grouping, BadOffsetsAmongSeveralTiles) {
  Tester tester = with_rows(GetParam(), {300, 300, 300}).id_counts({200, 4200, 100}, 4);
  auto spoilers = offset_spoilers(ROWPOOL_INT64);
  if (GetParam().is_emulator()) spoilers.erase(spoilers.begin() + 1, spoilers.end() - 2);
  spoilers.emplace_back("features overlap", [](Batch& batch) {
    std::fill(&batch.offsets[1], &batch.offsets[8], batch.num_ids());
    batch.offsets[8] = 0;
  });
  for (const auto& [name, spoiler] : spoilers) {
    SCOPED_TRACE(name);
    tester.steps(GetParam().is_emulator() ? 1 : 2).spoil(spoiler).check();
  }
}

// The tables are too large to read, so only the rows in use are. Those start as zeros.
void check_rows_in_use(const Tester& tester) {
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  std::deque<Lookup> lookups;
  std::vector<const Lookup*> pieces;
  for (const Batch& batch : steps[0]) {
    pieces.push_back(&lookups.emplace_back(*tables, batch));
    require_ok(lookups.back().plan());
  }
  const RowGradients gradients = reference_gradients(tables->model, steps[0], 0);
  const Gradient sparse(*tables, pieces, GradientForm::kSparse);
  require_ok(sparse.run());
  EXPECT_TRUE(is_sparse_gradient(sparse, gradients));
  const Update update(*tables, pieces);
  require_ok(update.run());
  for (const auto& [key, gradient] : gradients) {
    ASSERT_EQ(tables->read_rows(key.first, key.second, 1), Values{-gradient[0].value})
        << "table " << key.first << ", row " << key.second;
  }
  EXPECT_EQ(tables->take_fault().count, 0);
}

TEST_P(Grouping, TablesOfFourDigitsBesideSmallOnes) {
  Tester tester = with_rows(GetParam(), {2, (1 << 24) + 1, 256, 1 << 24, 65536, (1 << 26) + 77})
                      .optimizer({ROWPOOL_OPTIMIZER_SGD, 1})
                      .huge()
                      .alike_ids()
                      .pruned(0.05);
  check_rows_in_use(tester.id_counts({30, 4200, 50, 300, 100, 400}, kBags));
  check_rows_in_use(tester.features({5, 0, 1, 5}).id_counts({200, 9, 200, 100}, kBags).pieces(2));
  if (GetParam().is_emulator()) return;
  check_rows_in_use(tester.id_counts({4097, 4096, 13000, 9000}, kBags));
  check_rows_in_use(tester.features({}).id_counts(Integers(6, 9000), kBags).pieces(1));
}

}  // namespace
}  // namespace conformance
