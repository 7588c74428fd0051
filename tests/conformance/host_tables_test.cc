// Wherever the tables are, every result has the bits that it has with all of them on the device.
// The tester also checks the bytes between the host's rows, and flushes after each step.

#include <deque>

#include "conformance/harness/cache_calls.h"
#include "conformance/harness/host_tables.h"
#include "conformance/harness/session.h"
#include "conformance/harness/spoilers.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

using HostTables = OnEveryDevice;
ROWPOOL_WHERE_HOST_TABLES_ARE(HostTables);

// The least cache, which a second batch of about 25 ids already overfills.
constexpr int64_t kFewRows = 32;

Tester three_steps(const Device& device) { return Tester(device).inexact().jagged(10, 5).steps(3); }

// A table in each place.
Tester mixed(const Device& device, int64_t dim, rowpool_dtype dtype = ROWPOOL_FLOAT32) {
  return three_steps(device)
      .table(20, dim, dtype)
      .table(120, dim, dtype)
      .on_host(kFewRows)
      .table(30, dim, dtype)
      .on_host();
}

class HostTraining : public OnEveryDevice {
 protected:
  // The problem must make changed rows leave the cache.
  static void check(const Tester& tester) {
    const Outcome outcome = tester.check_against_the_device();
    if (!HasFailure() && !GetParam().is_cpu()) {
      EXPECT_GT(outcome.counts.write_backs, 0);
    }
  }
};

ROWPOOL_WHERE_HOST_TABLES_ARE(HostTraining);

TEST_P(HostTraining, EachPoolingAndType) {
  int turn = 0;
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      const bool weighted = turn++ % 2 == 0;
      check(mixed(GetParam(), 16, dtype).pooling(pooling).weighted(weighted).weights_gradient());
    }
  }
}

TEST_P(HostTraining, EachOptimizer) {
  for (const rowpool_optimizer_kind kind : kOptimizers) {
    check(mixed(GetParam(), 8, ROWPOOL_BFLOAT16).optimizer(kind).caches_moments());
  }
  for (const rowpool_optimizer_kind kind : {ROWPOOL_OPTIMIZER_ADAGRAD, ROWPOOL_OPTIMIZER_ADAM}) {
    check(mixed(GetParam(), 8).optimizer(kind).caches_moments(false));
  }
}

TEST_P(HostTraining, OneTableAlone) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    Tester tester = three_steps(GetParam()).table(100, 12).pooling(pooling).weights_gradient();
    check(tester.optimizer(ROWPOOL_OPTIMIZER_ADAM).caches_moments().on_host(kFewRows));
    tester.on_host().steps(1).check_against_the_device();
  }
}

TEST_P(HostTraining, BatchesThatWereNotPrefetched) {
  check(mixed(GetParam(), 8).adagrad().prefetches({false, true, false, true}).steps(5));
}

TEST_P(HostTraining, OddDimsGapsAndMisalignedStorage) {
  const auto adam = [](Tester tester) {
    return tester.optimizer(ROWPOOL_OPTIMIZER_ADAM).caches_moments().weights_gradient();
  };
  check(adam(mixed(GetParam(), 7, ROWPOOL_FLOAT16)).row_alignment(16));
  check(adam(mixed(GetParam(), 5)).row_gap(1).table_gap(3).tables_reversed());
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_NONE}) {
    check(adam(mixed(GetParam(), 8, ROWPOOL_BFLOAT16)).pooling(pooling).host_shift(1));
    check(adam(mixed(GetParam(), 8)).pooling(pooling).storage_shift(1));
  }
}

TEST_P(HostTraining, RowsWiderThanAWarp) {
  Tester tester = three_steps(GetParam()).table(60, 1100).on_host(kFewRows).weights_gradient();
  check(tester.optimizer(ROWPOOL_OPTIMIZER_LAMB).caches_moments());
}

TEST_P(HostTraining, SeveralPoolsAndSharedAndFrozenTables) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    check(three_steps(GetParam())
              .table(90, 8, ROWPOOL_FLOAT16)
              .on_host(20)
              .table(70, 20)
              .on_host(kFewRows)
              .table(9, 4)
              .table(50, 8, ROWPOOL_BFLOAT16)
              .on_host(20)
              .frozen()
              .table(40, 8)
              .on_host(40)
              .features({4, 0, 1, 3, 2, 0})
              .pooling(pooling)
              .optimizer(ROWPOOL_OPTIMIZER_ADAM)
              .caches_moments()
              .weights_gradient());
  }
}

TEST_P(HostTraining, Blocks) {
  Tester tester = mixed(GetParam(), 12, ROWPOOL_FLOAT16).blocks(2, {7, 0, 5, 6}).weights_gradient();
  check(tester.merged(3));
  check(tester.weighted().pooling(ROWPOOL_POOLING_MEAN).plan_in_forward());
}

TEST_P(HostTraining, LongBagsAndRowsThatSpanTiles) {
  Tester tester = Tester(GetParam()).table(40, 8).on_host(kFewRows).inexact().adagrad().steps(2);
  tester.bags({1, 3000, 0}).check_against_the_device();
  tester.runs({700, 1, 70, 7}).weighted().check_against_the_device();
}

TEST_P(HostTraining, BagsOfOneId) { check(mixed(GetParam(), 32).bags(Integers(24, 1))); }

TEST_P(HostTraining, SeveralPieces) { check(mixed(GetParam(), 8).adagrad().pieces(3)); }

TEST_P(HostTraining, ACacheOfManySets) {
  const int64_t scale = GetParam().is_card() ? 40 : 1;
  check(three_steps(GetParam())
            .table(2500 * scale, 4)
            .on_host(300 * scale)
            .table(900 * scale, 4)
            .on_host(200 * scale)
            .jagged(60 * scale, 7)
            .optimizer(ROWPOOL_OPTIMIZER_ADAM)
            .caches_moments());
}

TEST_P(HostTables, EveryFormatWithRemappings) {
  for (const int64_t dim : {24, 13}) {
    Tester tester = three_steps(GetParam()).pruned(0.1).row_alignment(dim == 24 ? 16 : 1);
    for (const rowpool_dtype dtype : kRowTypes) {
      tester.table(70, dim, dtype).on_host(dtype == ROWPOOL_INT4_BACK ? 0 : 10);
      if (dtype % 2 == 0) tester.remapped(90);
    }
    tester.table(9, dim, ROWPOOL_INT8_FRONT).host_shift(dim % 2).weighted(dim == 24);
    for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
      const bool is_int8 = (pooling == ROWPOOL_POOLING_SUM) == (dim == 24);
      tester.pooling(pooling).output(is_int8 ? ROWPOOL_INT8_BACK : ROWPOOL_FLOAT16);
      const rowpool_cache_counts counts = tester.check_against_the_device().counts;
      EXPECT_EQ(counts.hits > 0, !GetParam().is_cpu());
      EXPECT_EQ(counts.write_backs, 0);
    }
  }
}

TEST_P(HostTables, EmptyBatchesAndTables) {
  mixed(GetParam(), 8).steps(1).bags({}).check_against_the_device();
  mixed(GetParam(), 8).steps(1).bags({0, 0}).spare_ids(5).check_against_the_device();
  Tester tester = three_steps(GetParam()).optimizer(ROWPOOL_OPTIMIZER_ADAM).caches_moments();
  tester.table(0, 8).on_host().table(9, 8).steps(1).check_against_the_device();
  tester.table(50, 8).on_host(1).table(0, 8).on_host().steps(2).check_against_the_device();
}

TEST_P(HostTables, BadIds) {
  const auto spoil = [](Batch& batch) {
    const Integers bad = {120, -2, INT32_MAX, (int64_t{1} << 32) + 1, INT64_MIN};
    for (size_t at = 0; at < batch.ids.size(); at += 4) batch.ids[at] = bad[at % bad.size()];
  };
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_NONE}) {
    Tester tester = mixed(GetParam(), 8).pooling(pooling).steps(2).spoil(spoil).weights_gradient();
    tester.check_against_the_device();
    tester.repairing().check_against_the_device();
  }
}

// The tables are of one size, so that an id which falls to another feature is no second fault.
TEST_P(HostTables, BadOffsetsAndBlocks) {
  Tester tester =
      Tester(GetParam()).table(60, 8).on_host(kFewRows).table(60, 8).table(60, 8).on_host(1);
  for (const auto& [name, spoiler] : offset_spoilers(ROWPOOL_INT64)) {
    SCOPED_TRACE(name);
    tester.spoil(spoiler).check();
  }
  for (const int64_t first_bag : {int64_t{-1}, int64_t{99}, INT64_MAX}) {
    tester.blocks(2, {3, 4}).spoil([=](Batch& batch) { batch.blocks->first_bags[2] = first_bag; });
    tester.check();
  }
}

TEST_P(HostTables, RandomProblems) {
  for (uint32_t turn = 0; turn < (GetParam().is_card() ? 150 : 8); ++turn) {
    std::mt19937 random((turn * 4) + GetParam().index + (session().seed * 0x9E3779B1));
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    Tester tester = three_steps(GetParam()).seed(random()).weights_gradient();
    const int64_t dims[] = {4 * (1 + below(20)), 1 + below(40)};
    for (int64_t left = 1 + below(4); left > 0; --left) {
      const int64_t rows = 1 + below(200);
      const int64_t dim = dims[below(4) / 3];
      tester.table(rows, dim, kFloatTypes[below(3)]).frozen(below(6) == 0);
      if (left == 1 || below(3) > 0) tester.on_host(below(4) == 0 ? 0 : 1 + (below(rows) / 2));
    }
    tester.pooling(kPoolings[below(3)]);
    tester.optimizer(kOptimizers[below(std::size(kOptimizers))]);
    tester.weighted(below(2) == 0);
    tester.caches_moments(below(2) == 0);
    tester.plan_in_forward(below(2) == 0);
    tester.host_shift(below(4) / 3);
    tester.row_gap(below(4) / 3);
    tester.ids(kIndexTypes[below(2)]);
    tester.pieces(below(4) == 0 ? 2 : 1);
    tester.jagged(1 + below(20), 6);
    tester.prefetches({true, below(2) == 0, true}).pruned(0.1).poisoned().spare_ids(2);
    tester.check_against_the_device();
  }
}

// Only a real GPU runs the two streams at once. The prefetch goes before or after forward.
TEST_P(HostTables, TheNextBatchIsPrefetchedDuringAStep) {
  const int64_t scale = GetParam().is_card() ? 300 : 1;
  const Tester tester = Tester(GetParam())
                            .table(200 * scale, 16)
                            .on_host(60 * scale)
                            .table(150 * scale, 8, ROWPOOL_FLOAT16)
                            .on_host(30 * scale)
                            .jagged(12 * scale, 5)
                            .inexact()
                            .optimizer(ROWPOOL_OPTIMIZER_ADAM)
                            .caches_moments()
                            .plan_in_forward()
                            .steps(GetParam().is_card() ? 12 : 6);
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  const std::shared_ptr<void> second_stream = GetParam().make_stream();
  std::deque<Lookup> lookups;
  std::deque<Prefetch> prefetches;
  for (const Tester::Step& step : steps) {
    prefetches.emplace_back(lookups.emplace_back(*tables, step[0]), /*locked_batches=*/1).stream =
        second_stream.get();
  }
  require_ok(prefetches[0].run());
  for (size_t step = 0; step < steps.size(); ++step) {
    const Update update(*tables, {&lookups[step]});
    const bool has_next = step + 1 < steps.size();
    GetParam().wait();
    if (has_next && step % 2 == 0) require_ok(prefetches[step + 1].run());
    require_ok(lookups[step].forward());
    if (has_next && step % 2 == 1) require_ok(prefetches[step + 1].run());
    require_ok(update.run());
    GetParam().wait();
  }
  EXPECT_EQ(read_counts(*tables).write_backs > 0, !GetParam().is_cpu());
  flush(*tables, ROWPOOL_FLUSH_EVICT);

  const std::unique_ptr<Tables> expected = Tester(tester).all_on_device().make_tables(steps);
  for (size_t step = 0; step < steps.size(); ++step) {
    EXPECT_TRUE(same_bits(lookups[step].output.read(), forward(*expected, steps[step][0])))
        << "at step " << step;
    train(*expected, steps[step]);
  }
  EXPECT_TRUE(same_bits(tables->read(), expected->read()));
}

}  // namespace
}  // namespace conformance
