// How the CPU cuts a batch into tasks.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/bags.h"

namespace rowpool::cpu {
namespace {

struct Job {
  Job(const std::vector<int32_t>& dims, const std::vector<int64_t>& lengths) : offsets{0} {
    for (const int32_t dim : dims) {
      layout.features.push_back({static_cast<int32_t>(layout.tables.size()), 0});
      layout.tables.push_back({0, 1, 0, dim, 0, FloatType::kFloat32});
      layout.widest_dim = std::max(layout.widest_dim, dim);
      for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
    }
    batch.offsets = {offsets.data(), /*is_64_bit=*/true};
    batch.num_ids = static_cast<int32_t>(offsets.back());
    batch.batch_size = static_cast<int32_t>(lengths.size());
    batch.num_offsets = static_cast<int32_t>(offsets.size());
    batch.num_bags = batch.num_offsets - 1;
  }

  // Calls visit(span, bag, the span's part of it).
  template <class Visitor>
  void walk(const BagSplit& split, const Visitor& visit) const {
    const Threads in_turn([](void* /*pool*/, int64_t /*count*/, void (*task)(void*, int64_t),
                             void* data) { task(data, 0); },
                          nullptr);
    ASSERT_TRUE(split.run(in_turn, [&](const BagSpan& span) {
      for (int32_t bag = span.first_bag; bag < span.end_bag; ++bag) {
        visit(span, bag, span.clip({offsets[bag], offsets[bag + 1]}));
      }
      return true;
    }));
  }

  TableLayout layout{};
  std::vector<int64_t> offsets;
  Batch batch{};
};

TEST(CpuSplit, TasksReadAboutAsManyBytesWhateverTheWidthsAndTheBags) {
  std::vector<int64_t> skewed(2000, 3);
  skewed[700] = 400'000;
  for (const auto& lengths : {std::vector<int64_t>(4000, 20), skewed}) {
    const Job job({32, 512, 64, 256}, lengths);
    const BagSplit split(job.layout, job.batch, Cuts::kInLongBags);
    std::vector<int64_t> bytes(split.tasks());
    job.walk(split, [&](const BagSpan& span, int32_t /*bag*/, Range ids) {
      bytes[span.task] += (ids.end - ids.begin) * table_of(job.layout, span.place).row_bytes();
    });
    const int64_t mean = std::accumulate(bytes.begin(), bytes.end(), int64_t{0}) / split.tasks();
    EXPECT_GE(split.tasks(), 64);
    EXPECT_LT(*std::max_element(bytes.begin(), bytes.end()), mean * 3 / 2);
  }
}

TEST(CpuSplit, GivesOutEachIdOnceAndEachBagsResultOnce) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  for (int round = 0; round < 200; ++round) {
    std::vector<int64_t> lengths(1 + (random() % 30));
    for (int64_t& length : lengths) {
      length = static_cast<int64_t>((random() % 5 * 1024) + (random() % 3));
    }
    const Job job({1 + static_cast<int32_t>(random() % 900), 16}, lengths);
    for (const Cuts cuts : {Cuts::kBetweenBags, Cuts::kInLongBags}) {
      const BagSplit split(job.layout, job.batch, cuts);
      ASSERT_LE(split.tasks(), BagSplit::most_tasks(job.layout, job.batch, cuts));
      int64_t next_id = 0;
      int32_t next_bag = 0;
      job.walk(split, [&](const BagSpan& span, int32_t bag, Range ids) {
        ASSERT_EQ(ids.begin, std::exchange(next_id, ids.end));
        ASSERT_EQ(bag, span.part == BagPart::kLater ? next_bag - 1 : next_bag++);
        const bool is_whole = ids.begin == job.offsets[bag] && ids.end == job.offsets[bag + 1];
        ASSERT_EQ(is_whole, span.part == BagPart::kNone);
      });
      ASSERT_EQ(next_id, job.batch.num_ids);
      ASSERT_EQ(next_bag, job.batch.num_bags);
    }
  }
}

// Each task has a row of an int8 output's workspace.
TEST(CpuSplit, AFewVeryWideBagsMakeNoMoreTasksThanBags) {
  const Job job({1 << 20}, {64, 1});
  EXPECT_EQ(BagSplit::most_tasks(job.layout, job.batch, Cuts::kInLongBags), 2);
}

// A workspace is sized for the most ids, and must serve for fewer.
TEST(CpuSplit, MoreItemsNeverMakeFewerTasks) {
  for (int64_t items = 1; items < 6000; ++items) {
    ASSERT_GE(count_tasks(items, 1), count_tasks(items - 1, 1));
    ASSERT_LE(count_tasks(items, 1), std::min<int64_t>(items, kMostTasks));
  }
}

}  // namespace
}  // namespace rowpool::cpu
