#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/backward_rules.h"
#include "gpu/kernels/grouping.h"
#include "gpu/primitives/tile_sorter.h"

// A radix sort of each segment apart, by only the bytes that its keys need. A first kernel sorts
// the segments that fit a tile, and counts the digits of the others. For those, sort_passes then
// moves the entries once for each byte.
namespace rowpool::gpu {

// The keys that a segment may hold. While they are sorted they count from `first`, and kNoKey is
// `count`.
struct KeyRange {
  uint32_t first;
  uint32_t count;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int passes() const {
    int bytes = 0;
    for (uint32_t rest = count; rest != 0; rest >>= kDigitBits) ++bytes;
    return bytes;
  }

  [[nodiscard]] ROWPOOL_DEVICE Entry restore(Entry entry) const {
    return {entry.key == count ? kNoKey : first + entry.key, entry.position};
  }
};

struct alignas(16) SortTile {
  KeyRange keys;
  Range segment;  // All its entries.
  uint32_t begin;
  int32_t count;       // 0 if there is no such tile.
  uint32_t histogram;  // Its segment's.

  // Tile `number` of segment `segment`, whose entries are `all`.
  ROWPOOL_DEVICE static SortTile of(uint32_t segment, KeyRange keys, Range all, uint32_t number) {
    const uint32_t begin = all.begin + (number * kSortTile);
    // The histogram rises from one segment of several tiles to the next, so slots are unique.
    return {keys, all, begin, smaller(static_cast<int32_t>(all.end - begin), kSortTile),
            smaller(segment, all.begin / kSortTile)};
  }

  // Whether this thread has an entry number i. They lie kSortThreads apart.
  [[nodiscard]] ROWPOOL_DEVICE bool has_own(int i) const {
    return i * kSortThreads < count - thread_index();
  }

  [[nodiscard]] ROWPOOL_DEVICE int earlier_tiles() const {
    return static_cast<int>((begin - segment.begin) / kSortTile);
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t segment_tiles() const {
    return ceil_div<uint32_t>(segment.length(), kSortTile);
  }

  // Its place among the tiles of the segments that have several.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t slot() const { return (begin / kSortTile) + histogram; }
};

struct SortWorkspace {
  int32_t passes;  // The most that a segment of several tiles may need.
  int32_t num_histograms;
  int32_t num_tiles;
  Entry* spare;
  uint32_t* progress;  // By pass, tile and digit. See Progress.
  // From here on, it must be cleared.
  uint32_t* tickets;
  uint32_t* finished;    // Tiles, by segment and pass.
  uint32_t* histograms;  // By segment, pass and digit.
  SortTile* tiles;
  uint32_t* end;

  SortWorkspace(Arena& arena, int32_t num_ids, int32_t segments, int most_passes)
      : passes(num_ids > kSortTile ? most_passes : 0),
        num_histograms(smaller(segments, ceil_div(num_ids, kSortTile))),
        num_tiles(passes == 0 ? 0 : (num_ids / kSortTile) + num_histograms),
        spare(arena.take<Entry>(passes == 0 ? 0 : num_ids)),
        progress(arena.take<uint32_t>(int64_t{passes} * num_tiles * kDigits)),
        tickets(arena.take<uint32_t>(1)),
        finished(arena.take<uint32_t>(int64_t{num_histograms} * passes)),
        histograms(arena.take<uint32_t>(int64_t{num_histograms} * passes * kDigits)),
        tiles(arena.take<SortTile>(num_tiles)),
        end(arena.take<uint32_t>(0)) {}

  [[nodiscard]] ROWPOOL_DEVICE uint32_t* finished_of(const SortTile& tile, int pass) const {
    return finished + (int64_t{tile.histogram} * passes) + pass;
  }

  // The whole block calls these two.
  ROWPOOL_DEVICE void finish(const SortTile& tile, int pass) const {
    sync_block();
    if (thread_index() != 0) return;
    fence_device();
    atomic_add(finished_of(tile, pass), 1);
  }

  ROWPOOL_DEVICE void wait_for_segment(const SortTile& tile, int pass) const {
    if (thread_index() == 0) {
      const volatile uint32_t* count = finished_of(tile, pass);
      while (*count != tile.segment_tiles()) {
      }
      fence_device();
    }
    sync_block();
  }

  // This thread's digit's.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t* count_of(const SortTile& tile, int pass) const {
    return histograms + (((int64_t{tile.histogram} * passes) + pass) * kDigits) + thread_index();
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t* progress_of(const SortTile& tile, int pass) const {
    return progress + (((int64_t{pass} * num_tiles) + tile.slot()) * kDigits) + thread_index();
  }
};

struct SortArgs {
  Grouping grouping;
  SortWorkspace workspace;

  // Where a segment's entries are with so many passes to go.
  [[nodiscard]] ROWPOOL_DEVICE Entry* entries_before(int passes) const {
    return passes % 2 == 0 ? grouping.entries : workspace.spare;
  }

  // The whole grid of the kernel before the first calls it.
  template <int kThreads>
  ROWPOOL_DEVICE void clear() const {
    const int64_t thread = (int64_t{block_index()} * kThreads) + thread_index();
    if (thread == 0) *grouping.header = {0, 0, grouping.stamp};
    for (int64_t word = thread; word < workspace.end - workspace.tickets;
         word += int64_t{block_count()} * kThreads) {
      workspace.tickets[word] = 0;
    }
  }
};

// The first kernel's work on one tile, in shared memory.
template <int kItems>
class SortStarter {
 public:
  // Each thread fills those at thread_index() and then every kSortThreads, with relative keys.
  [[nodiscard]] ROWPOOL_DEVICE Entry* entries() { return sorter_.items; }

  // The whole block calls it. It writes its entries before it waits for the kernel that clears,
  // which writes only those of ids outside every segment.
  ROWPOOL_DEVICE void start(const SortArgs& args, const SortTile& tile, bool is_whole_segment) {
    const int passes = tile.keys.passes();
    const bool finishes = is_whole_segment || passes == 0;
    if (thread_index() == 0) key_end_ = 0;
    for (int word = thread_index(); word < kMostPasses * kDigits; word += kSortThreads) {
      counts_[word / kDigits][word % kDigits] = 0;
    }
    sync_block();
    ROWPOOL_NO_UNROLL
    for (int pass = 0; finishes && pass < passes; ++pass) {
      sorter_.sort(sorter_.items, tile.count, pass, [](uint32_t /*count*/) {});
      sync_block();
    }

    Entry* const destination =
        args.entries_before(finishes ? 0 : passes) + tile.begin + thread_index();
    Entry own[kItems];
    sorter_.read(own);
    uint32_t key_end = 0;
    ROWPOOL_UNROLL
    for (int i = 0; i < kItems; ++i) {
      if (!tile.has_own(i)) continue;
      const Entry restored = tile.keys.restore(own[i]);
      destination[ptrdiff_t{i} * kSortThreads] = finishes ? restored : own[i];
      key_end = larger(key_end, restored.key + 1);  // kNoKey wraps to 0.
    }
    // Absent entries count as the last digit, whose count moves no other.
    ROWPOOL_NO_UNROLL
    for (int pass = 0; !finishes && pass < passes; ++pass) {
      ROWPOOL_UNROLL
      for (int i = 0; i < kItems; ++i) {
        atomic_add(&counts_[pass][tile.has_own(i) ? Sorter::digit_of(own[i], pass) : kDigits - 1],
                   1);
      }
    }
    atomic_max(&key_end_, key_end);
    sync_block();

    wait_for_previous_kernel();
    if (thread_index() == 0) atomic_max(&args.grouping.header->key_end, key_end_);
    if (finishes) return;
    if (thread_index() == 0) args.workspace.tiles[tile.slot()] = tile;
    for (int pass = 0; pass < passes; ++pass) {
      *args.workspace.progress_of(tile, pass) = 0;
      const uint32_t count = counts_[pass][thread_index()];
      if (count != 0) atomic_add(args.workspace.count_of(tile, pass), count);
    }
  }

 private:
  using Sorter = TileSorter<Entry, kItems>;
  static constexpr int kMostPasses = 32 / kDigitBits;

  Sorter sorter_;
  uint32_t counts_[kMostPasses][kDigits];
  uint32_t key_end_;
};

// What a tile has told the later ones about a digit: nothing yet (0), how many it has, or where the
// next tile's go. A tile only waits for tiles that took their tickets earlier, and so are running.
class Progress {
 public:
  ROWPOOL_DEVICE explicit Progress(uint32_t* word) : word_(word) {}

  ROWPOOL_DEVICE void tell_count(uint32_t count) const { *word_ = count + 1; }
  ROWPOOL_DEVICE void tell_end(uint32_t end) const { *word_ = kIsEnd | end; }

  // Where this tile's go, if it has `earlier` tiles before it in its segment.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t look_back(int earlier) const {
    constexpr int kAtOnce = 12;
    uint32_t sum = 0;
    for (int next = 1;;) {
      uint32_t told[kAtOnce];
      ROWPOOL_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        told[i] = word_[ptrdiff_t{-kDigits} * smaller(next + i, earlier)];
      }
      ROWPOOL_UNROLL
      for (const uint32_t word : told) {
        if ((word & kIsEnd) != 0) return sum + (word & ~kIsEnd);
        if (word == 0) break;
        sum += word - 1;
        ++next;
      }
    }
  }

 private:
  static constexpr uint32_t kIsEnd = 1U << 31;

  volatile uint32_t* word_;
};

// A block moves one tile in one pass. Tickets go pass by pass, so here too a block only waits for
// earlier ones: its segment's, in the pass before. So the passes may also be launched apart.
template <int kItems>
ROWPOOL_KERNEL(kSortThreads, kResidentSortBlocks)
void sort_passes(const SortArgs args) {
  using Sorter = TileSorter<Entry, kItems>;
  ROWPOOL_SHARED(Sorter sorter);
  ROWPOOL_SHARED(uint32_t ticket);
  ROWPOOL_SHARED(uint32_t moves[kDigits]);
  release_next_kernel();
  wait_for_previous_kernel();
  const SortWorkspace& workspace = args.workspace;
  if (thread_index() == 0) ticket = atomic_add(workspace.tickets, 1);
  const bool unsound = args.grouping.header->unsound != 0;
  sync_block();
  const auto pass = static_cast<int>(ticket / workspace.num_tiles);
  const SortTile tile = workspace.tiles[ticket % workspace.num_tiles];
  const int to_go = tile.keys.passes() - pass;
  if (unsound || tile.count == 0 || to_go <= 0) return;
  if (pass > 0) workspace.wait_for_segment(tile, pass - 1);

  const bool is_first = tile.earlier_tiles() == 0;
  const Progress progress(workspace.progress_of(tile, pass));
  uint32_t place = is_first ? tile.begin + sorter.sum_before(*workspace.count_of(tile, pass)) : 0;
  uint32_t count = 0;
  const uint32_t start =
      sorter.sort(args.entries_before(to_go) + tile.begin, tile.count, pass, [&](uint32_t found) {
        count = found;
        is_first ? progress.tell_end(place + count) : progress.tell_count(count);
      });
  if (!is_first) {
    place = progress.look_back(tile.earlier_tiles());
    progress.tell_end(place + count);
  }
  moves[thread_index()] = place - start;
  sync_block();

  Entry* const destination = args.entries_before(to_go - 1);
  Entry own[kItems];
  sorter.read(own);
  const auto write = [&](const auto& finish) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kItems; ++i) {
      const uint32_t index =
          thread_index() + (i * kSortThreads) + moves[Sorter::digit_of(own[i], pass)];
      if (tile.has_own(i)) destination[index] = finish(own[i]);
    }
  };
  if (to_go == 1) return write([&](Entry entry) { return tile.keys.restore(entry); });
  write([](Entry entry) { return entry; });
  workspace.finish(tile, pass);
}

}  // namespace rowpool::gpu
