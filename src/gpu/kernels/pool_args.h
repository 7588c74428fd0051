#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "gpu/kernels/row_reader.h"

// What the two kernels of a pooled forward share: pool_bags sums each bag within one warp, except
// that it hands long bags to pool_long_bags, which spreads them over the device.
namespace rowpool::gpu {

// A bag is long only above this many ids, so each long bag covers a multiple of it.
constexpr uint32_t kIdsPerTicket = 128;

// Announces a chunk of a long bag. Tickets are not cleared between calls: a reader believes one
// only if the offsets agree with it, and in that case this call wrote it.
struct Ticket {
  uint32_t bag;
  uint32_t finished_chunks;  // Counted on a bag's first ticket.
};

struct LongBagWorkspace {
  int32_t num_tickets;
  int64_t partial_bytes;
  Ticket* tickets;
  std::byte* partials;  // For each ticket, its chunk's combiners.

  LongBagWorkspace(Arena& arena, int32_t num_ids, const TableLayout& layout)
      : num_tickets(num_ids > int64_t{kIdsPerTicket} ? ceil_div<int32_t>(num_ids, kIdsPerTicket)
                                                     : 0),
        partial_bytes(
            round_up<int64_t>(layout.widest_dim, kPieceElements<Float16>) *
            (scalar_bytes(layout.tables[0].type) + (layout.pooling == Pooling::kMax ? 4 : 0))),
        tickets(arena.take<Ticket>(num_tickets)),
        partials(arena.take<std::byte>(num_tickets * partial_bytes)) {}
};

// How a long bag is cut. Chunks are a power of two long, and the last takes the remainder. Their
// tickets lie at multiples of that length, which bounds the work even if bad offsets make bags
// overlap.
class LongBag {
 public:
  ROWPOOL_DEVICE LongBag(Range ids, int lanes_log2) : ids_(ids) {
    constexpr uint32_t kLeastIdsPerGroup = 16;
    constexpr uint32_t kMostChunks = 1024;  // One block adds up all their sums.
    const uint32_t wanted =
        larger((kBlockThreads >> lanes_log2) * kLeastIdsPerGroup, ids.length() / kMostChunks);
    while (chunk_ids() < wanted && 2 * chunk_ids() <= ids.length()) ++spacing_log2_;
  }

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

 private:
  [[nodiscard]] ROWPOOL_DEVICE uint32_t chunk_ids() const { return kIdsPerTicket << spacing_log2_; }

  Range ids_;
  int spacing_log2_ = 0;
};

struct PoolArgs {
  Batch batch;
  DeviceLayout layout;
  const std::byte* storage;
  Matrix<std::byte> output;
  FaultSink faults;
  rowpool_operator op;
  LongBagWorkspace long_bags;
  PoolTuning tuning;
  int32_t resident_threads_log2;
  bool mean;

  // Whether one warp would still be busy with this bag when the device had done all the others.
  // `team_log2` counts the lanes that would share it.
  [[nodiscard]] ROWPOOL_DEVICE bool is_long(Range ids, int32_t row_bytes, int lanes_log2,
                                            int team_log2) const {
    constexpr uint32_t kAlwaysLong = 4096;  // Bounds the work when bad offsets make bags overlap.
    if (ids.length() <= kIdsPerTicket << (team_log2 - lanes_log2)) return false;
    // A chunk's block takes a wide row's slices in turn, where pool_bags has a warp for each.
    constexpr uint32_t kIdsWorthASlice = 32;
    if (ids.length() <= kIdsWorthASlice * (row_bytes / kPieceBytes >> lanes_log2)) return false;
    return ids.length() > kAlwaysLong ||
           (int64_t{ids.length()} << resident_threads_log2 >> team_log2) > live_ids(batch);
  }

  template <class Reader>
  ROWPOOL_DEVICE void store(const Reader& reader, int32_t bag, int32_t sample, uint32_t length,
                            typename Reader::Combiner result) const {
    using Scalar = typename Reader::Format::Scalar;
    const int count = reader.elements_left();
    // A sum that underflows to -0 may or may not have met an absent row's +0. Now it has.
    if constexpr (Reader::Combiner::kWeighted) result.values.merge({});
    if constexpr (Reader::Combiner::kHasWinners) {
      if (batch.winners != nullptr) {
        Words<Reader::kElements> winners;
        ROWPOOL_UNROLL
        for (int i = 0; i < Reader::kElements; ++i) winners.at[i] = result.ordinals[i] - 1;
        int32_t* at =
            batch.winners + (int64_t{bag} * layout.only_table.dim) + reader.output_column();
        store_words<WriteOnce, Reader::kElements, 4>(reinterpret_cast<std::byte*>(at), 4 * count,
                                                     winners);
      }
    } else if (mean && length > 1) {
      result.values.scale(1 / static_cast<Scalar>(batch.divisor(bag, length)));
    }
    store_as<WriteOnce>(output.type, output.at(sample, reader.output_column()), count,
                        result.values);
  }

  template <class Reader>
  ROWPOOL_DEVICE void report_bad_ids(Reader& reader, const Slice& slice, Range ids) const {
    reader.report_bad_ids(ids, [&](uint32_t position, uint32_t count) {
      faults.report({op, ROWPOOL_FAULT_ID, layout.feature(slice.feature).table, position,
                     load_index(batch.ids, position), slice.rows},
                    count);
    });
  }
};

// The lanes that share a bag: one group, or several if the batch is small.
ROWPOOL_HOST_DEVICE constexpr int team_log2_for(int lanes_log2, const PoolTuning& tuning,
                                                int warp_size) {
  return smaller(lanes_log2 + tuning.ways_log2, ceil_log2(warp_size));
}

}  // namespace rowpool::gpu
