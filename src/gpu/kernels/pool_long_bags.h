#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/pool_args.h"

namespace rowpool::gpu {

// A ticket, with what the offsets and the layout say about its bag.
struct LongBagChunk {
  Range bag_ids;
  uint32_t ticket;
  int32_t feature;
  int32_t sample;
  int32_t lanes_log2;
};

// Returns whether the ticket was written by this call, for a table of `type`.
ROWPOOL_DEVICE bool read_ticket(const PoolArgs& args, FloatType type, uint32_t ticket,
                                LongBagChunk& chunk) {
  const Batch& batch = args.batch;
  const auto bag = static_cast<int32_t>(args.long_bags.tickets[ticket].bag);
  if (bag < 0 || bag >= batch.num_bags) return false;
  const auto [begin, end] = load_bounds(batch, bag);
  if (!batch.is_sound(bag, begin, end) || end - begin <= kIdsPerTicket) return false;

  const Range ids{static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
  const int32_t feature = bag / batch.batch_size;
  const Table table = args.layout.table(args.layout.feature(feature).table);
  const int lanes_log2 = piece_lanes_log2(table.row_bytes(), warp_size());
  const LongBag long_bag(ids, lanes_log2);
  chunk = {ids, ticket, feature, bag % batch.batch_size, lanes_log2};
  return table.type == type && long_bag.chunk_of(ticket) < long_bag.chunks() &&
         args.is_long(ids, table.row_bytes(), lanes_log2,
                      team_log2_for(lanes_log2, args.tuning, warp_size()));
}

// A whole block works on one chunk.
template <class Combiner>
class ChunkPooler {
 public:
  ROWPOOL_DEVICE ChunkPooler(const PoolArgs& args, const LongBagChunk& chunk)
      : args_(args),
        chunk_(chunk),
        bag_(chunk.bag_ids, chunk.lanes_log2),
        group_(chunk.lanes_log2),
        feature_(args.layout.feature(chunk.feature)),
        table_(args.layout.table(feature_.table)) {}

  ROWPOOL_DEVICE void pool() const {
    for (int32_t byte = 0; byte < table_.row_bytes(); byte += group_.size() * kPieceBytes) {
      const Slice slice = Slice::of(table_, feature_, chunk_.feature, byte);
      if constexpr (kHasWideLoop<Combiner>) {
        if (slice.is_wide(args_.storage)) {
          combine_chunk<RowReader<Combiner, true>>(slice);
          continue;
        }
      }
      combine_chunk<NarrowReader>(slice);
    }
    if (bag_.chunks() == 1 || !is_last_to_finish()) return;
    for (int32_t byte = 0; byte < table_.row_bytes(); byte += group_.size() * kPieceBytes) {
      merge_partials(Slice::of(table_, feature_, chunk_.feature, byte));
    }
  }

 private:
  using NarrowReader = RowReader<Combiner, false>;

  [[nodiscard]] ROWPOOL_DEVICE Range own_part(Range range) const {
    return range.part(group_.index(), group_.count_in(kBlockThreads));
  }

  // This lane's, if it is not idle.
  [[nodiscard]] ROWPOOL_DEVICE Combiner& partial(uint32_t ticket, const Slice& slice) const {
    const LongBagWorkspace& space = args_.long_bags;
    auto* combiners = reinterpret_cast<Combiner*>(space.partials + (ticket * space.partial_bytes));
    return combiners[(slice.first_byte / kPieceBytes) + group_.lane()];
  }

  template <class Reader>
  ROWPOOL_DEVICE void store(const Reader& reader, const Combiner& result) const {
    const int32_t bag = (chunk_.feature * args_.batch.batch_size) + chunk_.sample;
    args_.store(reader, bag, chunk_.sample, chunk_.bag_ids.length(), result);
  }

  template <class Reader>
  ROWPOOL_DEVICE void combine_chunk(const Slice& slice) const {
    Reader reader(args_.batch, args_.storage, slice, group_);
    const Range ids = own_part(bag_.ids_of(bag_.chunk_of(chunk_.ticket)));
    Combiner result = reader.combine(ids);
    args_.report_bad_ids(reader, slice, ids);
    group_.merge_across_block<kBlockThreads>(result);
    if (group_.index() != 0 || reader.elements_left() <= 0) return;
    if (bag_.chunks() == 1) {
      store(reader, result);
    } else {
      partial(chunk_.ticket, slice) = result;
    }
  }

  // The last block to finish adds up the bag's chunks, in their order, whichever block it is.
  [[nodiscard]] ROWPOOL_DEVICE bool is_last_to_finish() const {
    fence_device();
    sync_block();
    uint32_t& finished = args_.long_bags.tickets[bag_.ticket_of(0)].finished_chunks;
    const bool last = thread_index() == 0 && atomic_add(&finished, 1) == bag_.chunks() - 1;
    fence_device();
    return count_in_block(last) != 0;
  }

  ROWPOOL_DEVICE void merge_partials(const Slice& slice) const {
    const NarrowReader reader(args_.batch, args_.storage, slice, group_);
    const Range chunks = reader.elements_left() > 0 ? own_part({0, bag_.chunks()}) : Range{};
    Combiner result{};
    for (uint32_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      result.merge(partial(bag_.ticket_of(chunk), slice));
    }
    group_.merge_across_block<kBlockThreads>(result);
    if (group_.index() == 0) store(reader, result);
  }

  const PoolArgs& args_;
  LongBagChunk chunk_;
  LongBag bag_;
  LaneGroup group_;
  Feature feature_;
  Table table_;
};

template <class Combiner>
ROWPOOL_KERNEL(kBlockThreads, kHasWideLoop<Combiner> ? kResidentFinishingBlocks : 2)
void pool_long_bags(const PoolArgs args) {
  ROWPOOL_SHARED LongBagChunk chunks[kBlockThreads];
  ROWPOOL_SHARED uint32_t listed;
  if (thread_index() == 0) listed = 0;
  wait_for_previous_kernel();

  const int ticket = (thread_index() * block_count()) + block_index();
  LongBagChunk chunk{};
  const bool found = ticket < args.long_bags.num_tickets &&
                     read_ticket(args, Combiner::Format::kType, ticket, chunk);
  const int count = count_in_block(found);
  if (count == 0) return;
  if (found) chunks[atomic_add(&listed, 1)] = chunk;
  sync_block();
  for (int i = 0; i < count; ++i) ChunkPooler<Combiner>(args, chunks[i]).pool();
}

}  // namespace rowpool::gpu
