#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/cache_moves.h"

// A prefetch locks the batch's rows where they are, gives each miss a slot, and then moves the
// rows. The host's link is far quicker in the order of its addresses, so the moves are sorted.
namespace rowpool::gpu {

struct alignas(16) Miss {
  static constexpr uint32_t kNone = UINT32_MAX;

  uint32_t entry;
  uint32_t slot;    // In its pool, or kNone.
  uint32_t victim;  // The entry of a dirty row in that slot, or kNone.
  uint32_t stage;   // With a victim: where the row waits until that has left, if there is room.
};

struct PrefetchCounters {
  uint32_t misses;
  uint32_t victims;
  uint32_t moves;
  uint32_t taken;
  uint32_t in_bucket[kMoveBuckets];
  uint32_t placed[kMoveBuckets];
};

struct PrefetchWorkspace {
  PrefetchCounters* counters;
  Miss* misses;
  uint32_t* moves;  // Twice a miss's index, plus 1 for its victim.
  uint32_t stages;
  int32_t stage_row_bytes;
  int32_t stage_elements;
  RowStore staged;

  PrefetchWorkspace(Arena& arena, const TableLayout& layout, bool has_first_moment,
                    bool has_second_moment, int32_t num_ids)
      : counters(arena.take<PrefetchCounters>(1)),
        misses(arena.take<Miss>(smaller<int64_t>(num_ids, layout.cache.entries))),
        moves(arena.take<uint32_t>(2 * smaller<int64_t>(num_ids, layout.cache.slots))),
        stages(layout.only_serves() ? 0 : choose_stages(num_ids, layout.cache.slots)),
        stage_row_bytes(round_up(layout.cache.widest_row_bytes, kPieceBytes)),
        stage_elements(round_up(layout.cache.widest_dim, kQuad)),
        staged{arena.take<std::byte>(int64_t{stages} * stage_row_bytes),
               {arena.take<float>(has_first_moment ? int64_t{stages} * stage_elements : 0),
                arena.take<float>(has_second_moment ? int64_t{stages} * stage_elements : 0)}} {}

  [[nodiscard]] ROWPOOL_DEVICE RowStore stage(uint32_t index) const {
    return staged.at(int64_t{index} * stage_row_bytes, int64_t{index} * stage_elements);
  }
};

struct PrefetchArgs : CacheArgs {
  Batch batch;
  PrefetchWorkspace workspace;
  uint32_t locked_batches;
  int32_t bucket_shift;

  // Of a row or a slot. One that is locked has an age of at most locked_batches.
  [[nodiscard]] ROWPOOL_DEVICE static uint32_t age(uint32_t stamp, uint32_t now) {
    return (now - stamp) & kStampMask;
  }
};

// Other threads change these words, so a copy in this multiprocessor's cache will not do.
ROWPOOL_DEVICE uint32_t load_latest(const uint32_t* at) {
  return *static_cast<const volatile uint32_t*>(at);
}

// The whole block calls it.
ROWPOOL_DEVICE void add_to_count(unsigned long long& count, bool holds) {
  const auto in_block = static_cast<unsigned long long>(count_in_block(holds));
  if (thread_index() == 0 && in_block > 0) atomic_add(&count, in_block);
}

// What one thread, of all those whose ids name a row, found.
enum class Found : uint8_t { kNothing, kHit, kMiss, kLockedOnHost };

ROWPOOL_DEVICE Found lock_row_at(const PrefetchArgs& args, int32_t position) {
  const Batch& batch = args.batch;
  const RowCache& cache = args.cache;
  const auto has_begun = [&](int feature) {
    return repaired_offset(batch, batch.first_bag_of(feature)) <= position;
  };
  const int features = args.layout.num_features;
  if (position >= batch.num_ids || !has_begun(0) || has_begun(features)) return Found::kNothing;
  const Table table =
      args.layout.table(args.layout.feature(last_where(0, features - 1, has_begun)).table);
  if (table.cache.slots == 0) return Found::kNothing;
  const uint32_t row =
      batch.resolve(load_index(batch.ids, position), table.rows, table.remapping).row;
  if (!is_row(row)) return Found::kNothing;

  const uint32_t now = cache.now();
  const uint32_t entry = table.cache.first_entry + row;
  const uint32_t state = cache.directory[entry];
  const bool is_cached = ~state < table.cache.slots;
  uint32_t* at =
      is_cached ? cache.stamps + table.cache.first_slot + ~state : cache.directory + entry;
  const uint32_t stamp = load_latest(at);
  if (stamp == now || !atomic_replace(at, stamp, now)) return Found::kNothing;
  if (is_cached) return Found::kHit;
  if (PrefetchArgs::age(stamp, now) <= args.locked_batches) return Found::kLockedOnHost;
  args.workspace.misses[atomic_add(&args.workspace.counters->misses, 1)].entry = entry;
  return Found::kMiss;
}

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 2048 / kThreads)
void lock_rows(const PrefetchArgs args) {
  const Found found = lock_row_at(args, (block_index() * kThreads) + thread_index());
  add_to_count(args.cache.header->hits, found == Found::kHit);
  add_to_count(args.cache.header->overflows, found == Found::kLockedOnHost);
}

struct ClaimedWay {
  uint32_t way;  // kCacheWays if all were locked.
  uint32_t old_stamp;
};

// Takes the oldest of a set's slots. An attempt fails only if another thread has locked one more.
ROWPOOL_DEVICE ClaimedWay claim_oldest(uint32_t* stamps, uint32_t now, uint32_t locked_batches) {
  ROWPOOL_NO_UNROLL
  for (;;) {
    ClaimedWay oldest{kCacheWays, (now - locked_batches) & kStampMask};
    ROWPOOL_UNROLL
    for (uint32_t way = 0; way < kCacheWays; ++way) {
      const uint32_t stamp = load_latest(stamps + way);
      if (PrefetchArgs::age(stamp, now) > PrefetchArgs::age(oldest.old_stamp, now)) {
        oldest = {way, stamp};
      }
    }
    if (oldest.way == kCacheWays || atomic_replace(stamps + oldest.way, oldest.old_stamp, now)) {
      return oldest;
    }
  }
}

// Only unlocked rows change places, so no other kernel sees the directory run ahead of the moves.
ROWPOOL_DEVICE Miss claim_slot(const PrefetchArgs& args, uint32_t entry) {
  const RowCache& cache = args.cache;
  PrefetchCounters& counters = *args.workspace.counters;
  const auto [table, row] = args.row_of(entry);
  const uint32_t set = (table.cache.first_set + row) % (table.cache.slots / kCacheWays);
  const uint32_t first_way = set * kCacheWays;
  const auto [way, old_stamp] = claim_oldest(cache.stamps + table.cache.first_slot + first_way,
                                             cache.now(), args.locked_batches);
  Miss miss{entry, Miss::kNone, Miss::kNone, Miss::kNone};
  if (way == kCacheWays) return miss;

  miss.slot = first_way + way;
  const uint32_t slot = table.cache.first_slot + miss.slot;
  if (const uint32_t evicted = args.entry_in(slot); evicted < args.sizes.entries) {
    cache.directory[evicted] = old_stamp;
    if (cache.is_dirty[slot] != 0) {
      miss.victim = evicted;
      miss.stage = atomic_add(&counters.victims, 1);
      atomic_add(&counters.in_bucket[evicted >> args.bucket_shift], 1);
    }
  }
  cache.directory[entry] = ~miss.slot;
  cache.tags[slot] = entry + 1;
  cache.is_dirty[slot] = 0;
  atomic_add(&counters.in_bucket[entry >> args.bucket_shift], 1);
  return miss;
}

template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void claim_slots(const PrefetchArgs args) {
  const uint32_t count = args.workspace.counters->misses;
  const uint32_t first = static_cast<uint32_t>(block_index()) * kThreads;
  if (first >= count) return;
  const bool exists = first + thread_index() < count;
  Miss miss{0, Miss::kNone, Miss::kNone, Miss::kNone};
  if (exists) {
    Miss& listed = args.workspace.misses[first + thread_index()];
    listed = miss = claim_slot(args, listed.entry);
  }
  CacheHeader& header = *args.cache.header;
  add_to_count(header.misses, miss.slot != Miss::kNone);
  add_to_count(header.overflows, exists && miss.slot == Miss::kNone);
  add_to_count(header.write_backs, miss.victim != Miss::kNone);
}

// Lists the moves bucket by bucket, and ends the prefetch's use of the clock.
template <int kThreads>
ROWPOOL_KERNEL(kThreads, 4)
void order_moves(const PrefetchArgs args) {
  constexpr int kBucketsEach = kMoveBuckets / kThreads;
  ROWPOOL_SHARED(uint32_t starts[kMoveBuckets]);  // Among the buckets of one thread.
  ROWPOOL_SHARED(uint32_t totals[kThreads]);
  PrefetchCounters& counters = *args.workspace.counters;
  const uint32_t first = static_cast<uint32_t>(block_index()) * kThreads;
  if (first == 0 && thread_index() == 0) ++args.cache.header->prefetches;
  if (first >= counters.misses) return;

  const int first_bucket = thread_index() * kBucketsEach;
  uint32_t* own_starts = starts + first_bucket;
  uint32_t total = 0;
  for (int i = 0; i < kBucketsEach; ++i) {
    own_starts[i] = total;
    total += counters.in_bucket[first_bucket + i];
  }
  totals[thread_index()] = total;
  sync_block();
  uint32_t before = 0;
  for (int earlier = 0; earlier < thread_index(); ++earlier) before += totals[earlier];
  for (int i = 0; i < kBucketsEach; ++i) own_starts[i] += before;
  if (first == 0 && thread_index() == kThreads - 1) counters.moves = before + total;
  sync_block();

  const uint32_t index = first + thread_index();
  if (index >= counters.misses) return;
  const auto place = [&](uint32_t entry, uint32_t move) {
    const uint32_t bucket = entry >> args.bucket_shift;
    args.workspace.moves[starts[bucket] + atomic_add(&counters.placed[bucket], 1)] = move;
  };
  const Miss miss = args.workspace.misses[index];
  if (miss.slot != Miss::kNone) place(miss.entry, 2 * index);
  if (miss.victim != Miss::kNone) place(miss.victim, (2 * index) + 1);
}

// The first launch writes the victims back and reads the misses in one sweep, which keeps both
// directions of the link busy. The second fills the slots that the victims have left.
template <bool kIsFirst>
ROWPOOL_KERNEL(kBlockThreads, 4)
void move_rows(const PrefetchArgs args) {
  const PrefetchWorkspace& workspace = args.workspace;
  if (!kIsFirst && workspace.counters->victims == 0) return;
  const auto make_move = [&](uint32_t index) {
    const uint32_t move = workspace.moves[index];
    const Miss miss = workspace.misses[move / 2];
    const bool leaves = move % 2 != 0;
    const bool waits = !leaves && miss.victim != Miss::kNone;
    const bool is_staged = waits && miss.stage < workspace.stages;
    if (kIsFirst ? waits && !is_staged : !waits) return;
    const auto [table, row] = args.row_of(leaves ? miss.victim : miss.entry);
    if (miss.slot >= table.cache.slots) return;
    RowStore from = args.cache.host.row_of(table, row);
    RowStore to = args.cache.slot_of(table, miss.slot);
    if (is_staged) (kIsFirst ? to : from) = workspace.stage(miss.stage);
    args.copy(table, leaves ? from : to, leaves ? to : from, /*takes_gap=*/!leaves);
  };
  PrefetchCounters& counters = *workspace.counters;
  kIsFirst ? args.share_in_order(counters.moves, &counters.taken, make_move)
           : args.share_among_groups(counters.moves, make_move);
}

}  // namespace rowpool::gpu
