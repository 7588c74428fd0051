// Bad ids and offsets. The tester expects each back end's own answer to the spoiled first step,
// and then a sound second step, in the same buffers, to be right.

#include <algorithm>

#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(BadInput);

constexpr int64_t kRows = 20;

// The tables have equal rows, so that bad offsets cannot also make an id bad.
Tester two_steps(const Device& device, rowpool_pooling pooling, int64_t dim = 12) {
  return Tester(device)
      .table(kRows, dim)
      .table(kRows, dim, ROWPOOL_FLOAT16)
      .features({1, 0, 1})
      .pooling(pooling)
      .bags({2, 0, 5, 1, 3})
      .adagrad()
      .steps(2);
}

TEST_P(BadInput, OneBadId) {
  const Integers narrow = {-2, kRows, INT32_MAX, INT32_MIN};
  const Integers wide = {
      -2,        kRows,    (int64_t{1} << 32) + 3, (int64_t{1} << 32) - 1, -(int64_t{1} << 32),
      INT64_MAX, INT64_MIN};
  size_t position = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype dtype : kIndexTypes) {
      for (const int64_t id : dtype == ROWPOOL_INT32 ? narrow : wide) {
        SCOPED_TRACE(id);
        // Over all the cases, the bad id visits every position.
        two_steps(GetParam(), pooling)
            .ids(dtype)
            .spoil([&](Batch& batch) { batch.ids[position++ % batch.ids.size()] = id; })
            .check();
      }
    }
  }
}

TEST_P(BadInput, EachBadIdCountsOnce) {
  const auto spoil_every_third = [](Batch& batch) {
    for (int64_t at = 0; at < batch.num_ids(); at += 3) batch.ids[at] = kRows + at;
  };
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {1, 64, 1100}) {
      two_steps(GetParam(), pooling, dim)
          .bags({1, 0, dim == 1 ? 4500 : 140, 7})
          .weighted()
          .pruned(0.1)
          .spare_ids(10)
          .spoil(spoil_every_third)
          .check();
    }
    two_steps(GetParam(), pooling).bags(Integers(700, 1)).spoil(spoil_every_third).check();
  }
}

TEST_P(BadInput, AnIdIsJudgedByItsOwnTable) {
  for (const int64_t rows : {0, 5}) {
    Tester(GetParam())
        .table(50, 8)
        .table(rows, 8)
        .table(50, 8)
        .bags({1, 1})
        .pieces(2)
        .steps(2)
        .spoil([&](Batch& batch) { batch.ids[2] = rows; })
        .check();
  }
}

TEST_P(BadInput, EveryIdIsBad) {
  for (const rowpool_pooling pooling : kPoolings) {
    two_steps(GetParam(), pooling)
        .jagged(100, 8)
        .spoil([](Batch& batch) { std::fill(batch.ids.begin(), batch.ids.end(), -9); })
        .check();
  }
}

TEST_P(BadInput, BadOffsets) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype dtype : kIndexTypes) {
      for (const auto& [name, spoiler] : offset_spoilers(dtype)) {
        SCOPED_TRACE(name);
        two_steps(GetParam(), pooling).offsets(dtype).weighted().spoil(spoiler).check();
      }
    }
  }
}

TEST_P(BadInput, BadOffsetsAmongLongBags) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_NONE}) {
    for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT64)) {
      SCOPED_TRACE(name);
      two_steps(GetParam(), pooling, 132)
          .bags({2, 300, 5, 0, 3, 1, 1})
          .steps(1)
          .spoil(spoiler)
          .check();
    }
  }
}

TEST_P(BadInput, BadOffsetsInOnePieceStopTheWholeUpdate) {
  for (const rowpool_optimizer_kind kind : kOptimizers) {
    two_steps(GetParam(), ROWPOOL_POOLING_SUM)
        .optimizer(kind)
        .pieces(3)
        .spoil([](Batch& batch) { batch.offsets[2] = -1; })
        .check();
  }
}

TEST_P(BadInput, APlanMadeByForwardAddsNoFaultsAndStopsTheUpdate) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    Tester tester = two_steps(GetParam(), pooling).plan_in_forward();
    tester.spoil([](Batch& batch) { batch.ids[4] = kRows; }).check();
    tester.spoil([](Batch& batch) { batch.offsets[2] = -1; }).check();
    tester.repairing().spoil([](Batch& batch) { batch.ids[4] = kRows; }).check();
  }
}

TEST_P(BadInput, RepairsTrainWhatForwardRead) {
  const Tables tables(GetParam(), {{{3, 1}}, ROWPOOL_POOLING_MEAN, {}, ROWPOOL_BOUNDS_REPAIR},
                      {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, {0, 0, 0});
  // The first id is in no bag, the second is taken as 0, and the last joins the second bag.
  train(tables, {{{1, 7, -1, 2}, {1, 2, 3}, {1, 10}}});
  EXPECT_EQ(tables.read().tables[0], (Values{-1, 0, -5}));
  EXPECT_GT(tables.take_fault().count, 0);

  int turn = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const auto& [name, spoiler] : offset_spoilers(kIndexTypes[pooling % 2])) {
      SCOPED_TRACE(name);
      ++turn;
      two_steps(GetParam(), pooling)
          .repairing()
          .offsets(kIndexTypes[pooling % 2])
          .weighted()
          .spare_ids(turn % 3)
          .plan_in_forward(turn % 2 == 0)
          .pieces(1 + (turn % 4 / 3))
          .steps(1)
          .spoil(spoiler)
          .check();
    }
  }
}

TEST_P(BadInput, ABadIdOfAFrozenTableIsStillAFault) {
  two_steps(GetParam(), ROWPOOL_POOLING_SUM)
      .frozen()
      .spoil([](Batch& batch) { batch.ids[0] = kRows; })
      .check();
}

TEST_P(BadInput, OffsetsOverrunAnEmptyIdsBuffer) {
  for (const rowpool_pooling pooling : kPoolings) {
    two_steps(GetParam(), pooling)
        .bags({0, 0})
        .spoil([](Batch& batch) { batch.offsets.back() = 4; })
        .check();
  }
}

// Every other bag claims all the ids, far more in sum than any workspace was sized for.
TEST_P(BadInput, OverlappingLongBagsEnd) {
  const Integers lengths(200, 25);
  Tester(GetParam())
      .table(kRows, 8)
      .bags(lengths)
      .steps(2)
      .spoil([](Batch& batch) {
        for (int64_t at = 0; at <= batch.num_bags(); ++at) {
          batch.offsets[at] = at % 2 * batch.num_ids();
        }
      })
      .check();
}

// Each bad id that is read counts, so the count bounds the work.
TEST_P(BadInput, OverlappingLongBagsAreNotReadOverAndOver) {
  constexpr int64_t kIds = 8192;
  Batch batch{Integers(kIds, 99), {}};
  for (int repeat = 0; repeat < 1000; ++repeat) {
    batch.offsets.insert(batch.offsets.end(), {0, 1, kIds});
  }
  batch.offsets.push_back(0);
  const Tables tables(GetParam(), {{{4, 4}}});
  EXPECT_EQ(Lookup(tables, batch).forward(), GetParam().is_cpu() ? ROWPOOL_BAD_INDEX : ROWPOOL_OK);
  GetParam().wait();
  EXPECT_LT(tables.poll_fault().count, 2 * kIds);
}

TEST_P(BadInput, PollKeepsAndTakeClears) {
  const Tables tables(GetParam(), {{{4, 2}}});
  tables.write_rows(0, {1, 2, 3, 4, 5, 6, 7, 8});
  const Lookup bad(tables, {{1, 9}, {0, 2}});
  const bool records = !GetParam().is_cpu();
  const rowpool_status status = records ? ROWPOOL_OK : ROWPOOL_BAD_INDEX;
  EXPECT_EQ(tables.poll_fault().count, 0);

  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(bad.forward(), status);
    EXPECT_EQ(tables.poll_fault().count, records ? 1 : 0);
    EXPECT_EQ(forward(tables, {{0, 3}, {0, 2}}), (Values{8, 10})) << "a past fault stops no work";
    EXPECT_EQ(bad.plan(), status);
    EXPECT_EQ(tables.poll_fault().count, records ? 2 : 0);

    const rowpool_fault taken = tables.take_fault();
    EXPECT_EQ(taken.count, records ? 2 : 0);
    EXPECT_EQ(taken.value, records ? 9 + round : 0);
    const rowpool_fault empty = tables.poll_fault();
    EXPECT_EQ(empty.count, 0);
    EXPECT_EQ(empty.kind, 0);
    EXPECT_STREQ(empty.message, "");
    bad.load({{1, 10 + round}, {0, 2}});
  }
}

TEST_P(BadInput, FaultsAreHarmlessWithoutARecord) {
  const Tables tables(GetParam(), {{{2, 1}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, {1, 2});
  Lookup lookup(tables, {{1, 9}, {0, 2}, {1}});
  lookup.forward_args.faults = lookup.plan_args.faults = nullptr;
  const Update update(tables, {&lookup});
  const bool is_cpu = GetParam().is_cpu();
  const rowpool_status status = is_cpu ? ROWPOOL_BAD_INDEX : ROWPOOL_OK;
  EXPECT_EQ(lookup.forward(), status);
  EXPECT_EQ(lookup.plan(), status);
  if (!is_cpu) {
    EXPECT_EQ(lookup.output.read(), Values{2});
    require_ok(update.run());
    EXPECT_TRUE(same_bits(tables.read(), {{{1, 1}}, {}, 1}));
  }

  const Parameters before = tables.read();
  lookup.load({{1, 0}, {0, 3}, {1}});
  EXPECT_EQ(lookup.forward(), status);
  EXPECT_EQ(lookup.plan(), status);
  if (!is_cpu) require_ok(update.run());
  EXPECT_TRUE(same_bits(tables.read(), before));
  EXPECT_EQ(tables.poll_fault().count, 0);
}

Tester embedding_steps(const Device& device, rowpool_pooling pooling, int64_t dim = 12) {
  return Tester(device)
      .table(kRows, dim)
      .pooling(pooling)
      .bags({2, 0, 5, 1, 3, 4, 0, 2, 1})
      .weighted()
      .steps(2);
}

TEST_P(BadInput, OneBadIdInAnEmbedding) {
  size_t position = 0;
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    for (const int64_t id : {int64_t{-1}, kRows, (int64_t{1} << 32) + 3, INT64_MIN}) {
      SCOPED_TRACE(id);
      Tester tester =
          embedding_steps(GetParam(), pooling).ids(id == -1 ? ROWPOOL_INT32 : ROWPOOL_INT64);
      tester.spoil([&](Batch& batch) { batch.ids[position++ % batch.ids.size()] = id; });
      tester.check_embedding();
      tester.steps(1).check_renorm(1, 2);
    }
  }
}

TEST_P(BadInput, EachBadIdOfAnEmbeddingCountsOnce) {
  const auto spoil = [](Batch& batch) {
    for (int64_t at = 0; at < batch.num_ids(); at += 3) batch.ids[at] = at % 2 == 0 ? -1 : kRows;
  };
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    embedding_steps(GetParam(), pooling, 1)
        .bags({1, 0, 2500, 7})
        .padding_id(2)
        .steps(1)
        .spoil(spoil)
        .check_embedding();
    embedding_steps(GetParam(), pooling, 1100).steps(1).spoil(spoil).check_embedding();
    embedding_steps(GetParam(), pooling).steps(1).pruned(1).check_embedding();
  }
  embedding_steps(GetParam(), ROWPOOL_POOLING_NONE, 2).outer(90).spoil(spoil).check_embedding();
  embedding_steps(GetParam(), ROWPOOL_POOLING_NONE, 600)
      .outer(2)
      .scale(2)
      .spoil(spoil)
      .check_embedding();
}

TEST_P(BadInput, BadOffsetsInAnEmbedding) {
  int turn = 0;
  for (const rowpool_pooling pooling : kBagPoolings) {
    const rowpool_dtype dtype = kIndexTypes[pooling % 2];
    for (const auto& [name, spoiler] : offset_spoilers(dtype)) {
      SCOPED_TRACE(name);
      Tester tester =
          embedding_steps(GetParam(), pooling).offsets(dtype).padding_id(1).spoil(spoiler);
      tester.check_embedding();
      tester.steps(1).offset_form(OffsetForm::kWithoutLast);
      if (++turn % 4 == 0) tester.check_renorm(1, 2);
      if (turn % 5 == 0) tester.bags({2, 600, 5, 0, 3, 1, 1, 300}).check_embedding();
    }
  }
}

}  // namespace
}  // namespace conformance
