#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/batch_checks.h"
#include "gpu/tuning/tables.h"

// A bag that would outlast the rest of its launch is cut into chunks for many blocks. Only the
// device can know of one. Each chunk has a ticket: a multiple of kIdsPerTicket among the bag's
// positions. So a block finds work by searching the offsets for its tickets, and need not be told.
namespace rowpool::gpu {

// Counts finished chunks, in a workspace that nobody clears: a word that lacks the mark counts as
// 0, and the last chunk wipes the mark. So the mark never outlives a call that has its workspace to
// itself, and other data imitates it once in 2^53.
class ChunkCounter {
 public:
  static constexpr uint32_t kMostChunks = 2047;

  // Whether this chunk was the last of `chunks`.
  ROWPOOL_DEVICE bool count(uint32_t chunks) {
    const auto seen = atomic_add(&word_, 0ULL);
    if ((seen | kMostChunks) != (kMark | kMostChunks)) atomic_replace(&word_, seen, kMark);
    if (atomic_add(&word_, 1ULL) != kMark + chunks - 1) return false;
    word_ = 0;
    return true;
  }

 private:
  static constexpr unsigned long long kMark =
      0xFFA7'3C5D'7F93'A800;  // As float32, two signalling NaNs.

  unsigned long long word_;
};

struct LongBagWorkspace {
  int32_t num_tickets;
  int32_t slices;  // Of the widest table.
  int64_t partial_bytes;
  ChunkCounter* counters;  // By a bag's first ticket, then by slice.
  std::byte* partials;     // For each ticket, its chunk's combiners.

  LongBagWorkspace(Arena& arena, int32_t num_ids, const TableLayout& layout, int32_t most_slices)
      : num_tickets(num_ids > int64_t{kIdsPerTicket} ? ceil_div<int32_t>(num_ids, kIdsPerTicket)
                                                     : 0),
        slices(most_slices),
        partial_bytes(
            round_up<int64_t>(layout.widest_dim, kServedColumns) *
            (scalar_bytes(layout.tables[0].type) + (layout.pooling == Pooling::kMax ? 4 : 0))),
        counters(arena.take<ChunkCounter>(int64_t{num_tickets} * slices)),
        partials(arena.take<std::byte>(num_tickets * partial_bytes)) {}
};

// Some bag, even if the offsets are bad. Even then, the tickets that lead to one bag are adjacent.
ROWPOOL_DEVICE int32_t bag_of_ticket(const Batch& batch, uint32_t ticket) {
  const auto position = static_cast<int32_t>(ticket * kIdsPerTicket);
  if (batch.num_offsets == 0) return position / batch.bag_length;
  return last_offset_by(batch, position, batch.num_bags - 1, 1);
}

// How a long bag is cut. Chunks are a power of two long, and the last takes the remainder.
class LongBag {
 public:
  LongBag() = default;  // So that shared memory can hold one.
  ROWPOOL_DEVICE LongBag(Range ids, int lanes_log2) : ids_(ids), spacing_log2_(0) {
    constexpr uint32_t kLeastIdsPerGroup = 16;
    constexpr uint32_t kFewChunks = ChunkCounter::kMostChunks / 2;  // One block adds their sums.
    const uint32_t wanted =
        larger((kPoolThreads >> lanes_log2) * kLeastIdsPerGroup, ids.length() / kFewChunks);
    while (chunk_ids() < wanted && 2 * chunk_ids() <= ids.length()) ++spacing_log2_;
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t length() const { return ids_.length(); }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t chunks() const {
    return (ids_.length() / kIdsPerTicket) >> spacing_log2_;
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t ticket_of(uint32_t chunk) const {
    const uint32_t first = ((ids_.begin + chunk_ids() - 1) / kIdsPerTicket) >> spacing_log2_;
    return (first + chunk) << spacing_log2_;
  }

  // chunks() or more, if the ticket is not one of this bag's.
  [[nodiscard]] ROWPOOL_DEVICE uint32_t chunk_of(uint32_t ticket) const {
    const uint32_t chunk = (ticket - ticket_of(0)) >> spacing_log2_;
    return ticket_of(chunk) == ticket ? chunk : chunks();
  }

  [[nodiscard]] ROWPOOL_DEVICE Range ids_of(uint32_t chunk) const {
    const uint32_t begin = ids_.begin + (chunk * chunk_ids());
    return {begin, chunk + 1 == chunks() ? ids_.end : begin + chunk_ids()};
  }

  // Whether all its tickets lead to it, which only bad offsets elsewhere prevent. If not, none of
  // its chunks is pooled: no count is left unfinished, and overlapping bags cost no extra work.
  [[nodiscard]] ROWPOOL_DEVICE bool is_found(const Batch& batch, int32_t bag) const {
    ROWPOOL_NO_UNROLL
    for (uint32_t chunk = 0; bag_of_ticket(batch, ticket_of(chunk)) == bag; chunk = chunks() - 1) {
      if (chunk == chunks() - 1) return true;
    }
    return false;
  }

 private:
  [[nodiscard]] ROWPOOL_DEVICE uint32_t chunk_ids() const { return kIdsPerTicket << spacing_log2_; }

  Range ids_;
  int spacing_log2_;
};

}  // namespace rowpool::gpu
