// Which rows a GPU's cache holds, what it counts, and when the host sees their changes.

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "conformance/harness/cache_calls.h"
#include "conformance/harness/host_tables.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

using RowSet = std::set<int64_t>;
using Counts = std::array<uint64_t, 4>;  // Hits, misses, overflows and write-backs.

constexpr int64_t kRows = 128;
constexpr int64_t kDim = 3;
constexpr int64_t kSlots = 32;  // One set, so that any row may take any slot.

// From `first` up to `end`.
Integers range(int64_t first, int64_t end) {
  Integers ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Integers operator+(Integers ids, const Integers& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

RowSet set_of(const Integers& ids) { return {ids.begin(), ids.end()}; }

// Each id's gradient adds 1 to its row.
Batch batch_of(const Integers& ids) {
  return {ids, {0, static_cast<int64_t>(ids.size())}, Values(ids.size() * kDim, -8)};
}

Model model_with(int64_t cached_rows) {
  Table table{kRows, kDim};
  table.on_host = true;
  table.cached_rows = cached_rows;
  return {{table}, ROWPOOL_POOLING_NONE};
}

// Its rows start as zeros, and have gaps that a 16-byte store would cover.
struct CachedTable : Tables {
  explicit CachedTable(const Device& device, int64_t cached_rows = kSlots)
      : Tables(device, model_with(cached_rows), {}, with_gaps()) {
    fill_host(0);
  }

  static Layout with_gaps() {
    Layout layout;
    layout.row_alignment = 16;
    return layout;
  }

  void fill_host(double value) const { write_rows(0, Values(kRows * kDim, value)); }

  // NOLINTNEXTLINE(modernize-use-nodiscard): some tests only need the rows brought in.
  Counts bring(const Batch& batch, int64_t locked_batches = 0) const {
    cache.write(Bytes(sizeof(rowpool_cache_counts)));
    prefetch(Lookup(*this, batch), locked_batches);
    const auto [hits, misses, overflows, write_backs] = read_counts(*this);
    return {hits, misses, overflows, write_backs};
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): as above.
  Counts bring(const Integers& ids, int64_t locked_batches = 0) const {
    return bring(batch_of(ids), locked_batches);
  }

  void add_one_to(const Integers& ids) const { train(*this, {batch_of(ids)}); }

  [[nodiscard]] Values look_up_all() const { return forward(*this, batch_of(range(0, kRows))); }
  [[nodiscard]] Values on_host() const { return read().tables[0]; }

  // Those whose lookups do not follow the host.
  [[nodiscard]] RowSet cached() const {
    constexpr double kMark = -1;
    const Bytes saved = host_storage.read();
    fill_host(kMark);
    const Values found = look_up_all();
    host_storage.write(saved);
    RowSet rows;
    for (int64_t row = 0; row < kRows; ++row) {
      if (found[row * kDim] != kMark) rows.insert(row);
    }
    return rows;
  }
};

// The table after add_one_to(ids).
Values with_ones(const Integers& ids) {
  Values values(kRows * kDim);
  for (const int64_t id : ids) {
    for (int64_t column = 0; column < kDim; ++column) ++values[(id * kDim) + column];
  }
  return values;
}

class Cache : public OnEveryDevice {
 protected:
  void SetUp() override {
    if (GetParam().is_cpu()) GTEST_SKIP() << "a CPU has no cache";
  }

  CachedTable table{GetParam()};
};

ROWPOOL_WHERE_HOST_TABLES_ARE(Cache);

TEST_P(Cache, CountsEachDistinctRowOnce) {
  Integers ids;
  for (int64_t at = 0; at < 700; ++at) ids.push_back(at % 20);
  EXPECT_EQ(table.bring(ids), (Counts{0, 20, 0, 0}));
  EXPECT_EQ(table.bring(ids), (Counts{20, 0, 0, 0}));
  EXPECT_EQ(table.bring(range(15, 25)), (Counts{5, 5, 0, 0}));
  EXPECT_EQ(table.bring(Integers{}), (Counts{}));
  EXPECT_EQ(table.cached(), set_of(range(0, 25)));
}

TEST_P(Cache, PassesOverBadPrunedAndSpareIds) {
  Batch batch = batch_of({5, kRows, ROWPOOL_PRUNED_ID, -9, (int64_t{1} << 32) + 7, 6, 8, 9});
  batch.offsets.back() = 6;
  EXPECT_EQ(table.bring(batch), (Counts{0, 2, 0, 0}));
  EXPECT_EQ(table.cached(), (RowSet{5, 6}));
}

TEST_P(Cache, CountsARowOnceWhateverFeatureOrIdNamesIt) {
  Tester tester(GetParam());
  tester.table(9, 4).on_host(9).remapping({3, 3, -1, 4}).table(9, 4).on_host(9);
  tester.table(9, 4).on_host().table(9, 4).features({0, 1, 2, 3, 1});
  const std::unique_ptr<Tables> tables = tester.make_tables({});
  prefetch(Lookup(*tables, {{0, 1, 2, 3, 3, 5, 6, 7, 5, 8}, {0, 4, 6, 7, 8, 10}}));
  const auto [hits, misses, overflows, write_backs] = read_counts(*tables);
  EXPECT_EQ((Counts{hits, misses, overflows, write_backs}), (Counts{0, 5, 0, 0}));
}

TEST_P(Cache, RowsPastItsSizeStayOnTheHost) {
  EXPECT_EQ(table.bring(range(0, 50)), (Counts{0, kSlots, 50 - kSlots, 0}));
  EXPECT_EQ(table.bring(range(0, 50)), (Counts{kSlots, 0, 50 - kSlots, 0}));
  table.add_one_to(range(0, 50));
  EXPECT_EQ(table.look_up_all(), with_ones(range(0, 50)));
}

TEST_P(Cache, AsLargeAsItsTableItHoldsEveryRow) {
  const CachedTable whole(GetParam(), kRows);
  EXPECT_EQ(whole.bring(range(0, kRows)), (Counts{0, kRows, 0, 0}));
}

TEST_P(Cache, KeepsHotRowsWhileOthersPassThrough) {
  const Integers hot = range(0, 8);
  table.bring(hot);
  for (int64_t first = 8; first + 24 <= kRows; first += 24) {
    table.bring(range(first, first + 12));
    table.bring(range(first + 12, first + 24));
    EXPECT_EQ(table.bring(hot), (Counts{8, 0, 0, 0}));
  }
}

TEST_P(Cache, LockedRowsDoNotLeave) {
  table.bring(range(0, 16));
  table.bring(range(16, 32));
  EXPECT_EQ(table.bring(range(40, 60), /*locked_batches=*/2), (Counts{0, 0, 20, 0}));
  EXPECT_EQ(table.bring(range(60, 80), /*locked_batches=*/2), (Counts{0, 16, 4, 0}));
  const RowSet cached = table.cached();
  EXPECT_EQ(RowSet(cached.begin(), cached.lower_bound(60)), set_of(range(16, 32)));
}

TEST_P(Cache, LockedRowsDoNotEnter) {
  table.bring(range(0, 32));
  EXPECT_EQ(table.bring(range(40, 44), /*locked_batches=*/1), (Counts{0, 0, 4, 0}));
  EXPECT_EQ(table.bring(range(42, 46), /*locked_batches=*/1), (Counts{0, 2, 2, 0}));
  const RowSet cached = table.cached();
  EXPECT_EQ(RowSet(cached.lower_bound(32), cached.end()), (RowSet{44, 45}));
  EXPECT_EQ(table.bring(range(40, 44)), (Counts{0, 4, 0, 0}));
}

TEST_P(Cache, AFlushKeepsTheLocks) {
  table.bring(range(0, 10));
  flush(table, ROWPOOL_FLUSH_EVICT);
  EXPECT_EQ(table.bring(range(5, 37), /*locked_batches=*/1), (Counts{0, 27, 5, 0}));
}

TEST_P(Cache, TheHostIsStaleUntilAWriteBack) {
  table.bring(range(0, 10));
  table.add_one_to(range(5, 15));
  EXPECT_EQ(table.on_host(), with_ones(range(10, 15)));
  flush(table, ROWPOOL_FLUSH_WRITE_BACK);
  EXPECT_EQ(table.on_host(), with_ones(range(5, 15)));
  EXPECT_EQ(table.cached(), set_of(range(0, 10)));
  EXPECT_EQ(table.bring(range(50, 82)), (Counts{0, 32, 0, 0})) << "the rows are clean again";
}

TEST_P(Cache, AfterAnEvictionTheHostMayBeWritten) {
  table.bring(range(0, 32));
  table.add_one_to(range(0, 20));
  flush(table, ROWPOOL_FLUSH_EVICT);
  EXPECT_EQ(table.on_host(), with_ones(range(0, 20)));
  table.fill_host(7);
  EXPECT_EQ(table.bring(range(10, 42)), (Counts{0, 32, 0, 0}));
  EXPECT_EQ(table.look_up_all(), Values(kRows * kDim, 7));
}

TEST_P(Cache, ADiscardLosesWhatItHeld) {
  table.bring(range(0, 10));
  table.add_one_to(range(5, 15));
  flush(table, ROWPOOL_FLUSH_DISCARD);
  EXPECT_EQ(table.cached(), RowSet{});
  EXPECT_EQ(table.bring(range(0, 32)), (Counts{0, 32, 0, 0}));
  flush(table, ROWPOOL_FLUSH_WRITE_BACK);
  EXPECT_EQ(table.on_host(), with_ones(range(10, 15)));
}

// Only one in eight of a batch's ids has room to wait on the device for its slot.
TEST_P(Cache, EverySlotCanBeWrittenBackAtOnce) {
  const Integers first = range(0, 32) + range(0, 9);
  const Integers second = range(64, 96) + range(70, 80) + range(75, 90);
  table.add_one_to(second);
  table.bring(first);
  table.add_one_to(first);
  EXPECT_EQ(table.bring(range(64, 96)), (Counts{0, 32, 0, 32}));
  EXPECT_EQ(table.on_host(), with_ones(first + second));
  EXPECT_EQ(table.look_up_all(), with_ones(first + second));
}

// The gaps change while the rows are cached, so that a copy of the old ones would show.
TEST_P(Cache, NeverWritesTheGapsOnTheHost) {
  const Bytes fresh = table.host_storage.read();
  table.host_storage.write(Bytes(fresh.size()));
  table.bring(range(0, 32));
  table.host_storage.write(fresh);
  table.add_one_to(range(0, 32));
  EXPECT_EQ(table.bring(range(64, 80)), (Counts{0, 16, 0, 16}));
  flush(table, ROWPOOL_FLUSH_WRITE_BACK);
  EXPECT_EQ(table.on_host(), with_ones(range(0, 32)));  // It throws if a gap has changed.
}

TEST_P(Cache, HoldsTheMomentsOnlyIfAsked) {
  for (const bool caches_moments : {false, true}) {
    Layout layout;
    layout.caches_moments = caches_moments;
    const Tables tables(GetParam(), model_with(kSlots), {ROWPOOL_OPTIMIZER_ADAGRAD}, layout);
    tables.write_rows(0, with_ones({}));
    prefetch(Lookup(tables, batch_of({4})));
    train(tables, {batch_of({4})});
    const Values squares = with_ones(Integers(64, 4));
    EXPECT_EQ(tables.read().second_moment, caches_moments ? with_ones({}) : squares);
    flush(tables, ROWPOOL_FLUSH_WRITE_BACK);
    EXPECT_EQ(tables.read().second_moment, squares);
  }
}

// What a cache of one set must do. Among rows of one age, it may evict any.
class History {
 public:
  void check_prefetch(const CachedTable& table, const Integers& ids, int64_t locked_batches) {
    ++now_;
    const auto is_locked = [&](int64_t row) {
      return last_use_.count(row) == 1 && now_ - last_use_[row] <= locked_batches;
    };
    uint64_t hits = 0;
    RowSet may_enter;
    for (const int64_t row : set_of(ids)) {
      hits += cached_.count(row);
      if (cached_.count(row) == 0 && !is_locked(row)) may_enter.insert(row);
      last_use_[row] = now_;
    }
    const Counts counts = table.bring(ids, locked_batches);
    const RowSet before = std::exchange(cached_, table.cached());
    for (const int64_t row : cached_) EXPECT_EQ(before.count(row) + may_enter.count(row), 1);

    uint64_t write_backs = 0;
    for (const int64_t row : before) {
      if (cached_.count(row) == 1) continue;
      EXPECT_FALSE(is_locked(row));
      for (const int64_t kept : cached_) EXPECT_LE(last_use_[row], last_use_[kept]);
      write_backs += changed_.erase(row);
    }
    const int64_t free_slots = kSlots - std::count_if(before.begin(), before.end(), is_locked);
    const uint64_t misses = std::min<uint64_t>(may_enter.size(), free_slots);
    EXPECT_EQ(counts, (Counts{hits, misses, set_of(ids).size() - hits - misses, write_backs}));
    EXPECT_EQ(cached_.size(), std::min<uint64_t>(before.size() + misses, kSlots));
  }

  void note_update(const Integers& ids) {
    for (const int64_t row : ids) {
      if (cached_.count(row) == 1) changed_.insert(row);
    }
  }

 private:
  int64_t now_ = 0;
  std::map<int64_t, int64_t> last_use_;
  RowSet cached_;
  RowSet changed_;
};

TEST_P(Cache, RandomBatchesEvictTheOldestUnlockedRows) {
  std::mt19937 random(GetParam().index);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  History history;
  Integers trained;
  for (int step = 0; step < 200 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Integers ids(below(36));
    for (int64_t& id : ids) id = below(below(2) == 0 ? 12 : kRows);
    history.check_prefetch(table, ids, /*locked_batches=*/below(3));
    if (below(2) == 0) continue;
    table.add_one_to(ids);
    history.note_update(ids);
    trained = trained + ids;
  }
  flush(table, ROWPOOL_FLUSH_WRITE_BACK);
  EXPECT_EQ(table.on_host(), with_ones(trained));
}

}  // namespace
}  // namespace conformance
