#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/pool_args.h"
#include "gpu/kernels/row_reader.h"

namespace rowpool::gpu {

// One slice of one chunk. It is kept in shared memory, to leave the registers to the rows.
template <class Family>
struct LongBagPart {
  SliceOf<Family> slice;
  LongBag bag;
  uint32_t ticket;
  int32_t sample;
  int32_t lanes_log2;
  int32_t slice_index;
};

// Returns whether the bag is long and the ticket one of its own.
template <class Family>
ROWPOOL_DEVICE bool describe_part(const PoolArgs& args, int32_t bag, uint32_t ticket,
                                  int32_t slice_index, LongBagPart<Family>& part) {
  const Batch& batch = args.batch;
  const Range ids = check_bag<Family::kServes>(batch, bag).ids;
  if (ids.length() <= kIdsPerTicket) return false;
  const BagPlace place =
      Family::kHasBlocks ? batch.place_of(bag) : BagPlace{bag / batch.batch_size, 0, 0};
  const Feature feature = args.layout.feature(place.feature);
  const Table table = args.layout.table(feature.table);
  if (Family::kHasBlocks && batch.result_offset(place, feature, table.dim, 0) == kInBadBlock) {
    return false;
  }
  const int lanes_log2 = row_lanes_log2(table.dim, Family::kColumns, warp_size());
  const int32_t first_column = slice_index * Family::kColumns << lanes_log2;
  if (first_column >= table.dim) return false;
  part = {args.slice_at<Family>(place, table, feature, first_column),
          LongBag(ids, lanes_log2),
          ticket,
          Family::kHasBlocks ? place.sample : bag % batch.batch_size,
          lanes_log2,
          slice_index};
  return part.bag.chunk_of(ticket) < part.bag.chunks() &&
         args.is_long(ids, lanes_log2, team_log2_for(lanes_log2, args.tuning, warp_size()));
}

// A whole block works on one part.
template <class Combiner>
class PartPooler {
 public:
  using Part = LongBagPart<typename Combiner::Family>;

  ROWPOOL_DEVICE PartPooler(const PoolArgs& args, const Part& part) : args_(args), part_(part) {}

  ROWPOOL_DEVICE void pool() const {
    Combiner result = combine_chunk();
    if (part_.bag.chunks() > 1) {
      if (group().index() == 0 && has_columns()) partial(part_.ticket) = result;
      if (!is_last_to_finish()) return;
      result = merge_partials();
    }
    args_.store(part_.slice, group(), part_.sample, part_.bag.length(), result,
                group().index() == 0);
  }

 private:
  static constexpr int kColumns = Combiner::Family::kColumns;

  [[nodiscard]] ROWPOOL_DEVICE LaneGroup group() const { return LaneGroup(part_.lanes_log2); }

  [[nodiscard]] ROWPOOL_DEVICE bool has_columns() const {
    return group().lane() * kColumns < part_.slice.columns_left;
  }

  [[nodiscard]] ROWPOOL_DEVICE Range own_share(Range range) const {
    return range.part(group().index(), group().count_in(kPoolThreads));
  }

  [[nodiscard]] ROWPOOL_DEVICE Range own_ids() const {
    return own_share(part_.bag.ids_of(part_.bag.chunk_of(part_.ticket)));
  }

  // This lane's, if it has_columns.
  [[nodiscard]] ROWPOOL_DEVICE Combiner& partial(uint32_t ticket) const {
    const LongBagWorkspace& space = args_.long_bags;
    auto* combiners = reinterpret_cast<Combiner*>(space.partials + (ticket * space.partial_bytes));
    return combiners[(part_.slice.first_column / kColumns) + group().lane()];
  }

  // A warp at a time: shared memory comes out of the cache that holds the hot rows.
  ROWPOOL_DEVICE void merge_across_block(Combiner& result) const {
    group().template merge_across_block<kWidestWarp>(kPoolThreads, result);
  }

  [[nodiscard]] ROWPOOL_DEVICE Combiner combine_chunk() const {
    RowReader<Combiner> reader(args_.batch, args_.storage, part_.slice, group());
    Combiner result = reader.combine(own_ids());
    merge_across_block(result);
    if (any_in_warp(reader.saw_bad_id())) {
      args_.report_bad_ids<Combiner::Family::kServes>(part_.slice, group(), own_ids());
    }
    return result;
  }

  // The last block to finish adds up the bag's chunks, in their order, whichever block it is.
  [[nodiscard]] ROWPOOL_DEVICE bool is_last_to_finish() const {
    fence_device();
    sync_block();
    const LongBagWorkspace& space = args_.long_bags;
    ChunkCounter& counter =
        space.counters[(int64_t{part_.bag.ticket_of(0)} * space.slices) + part_.slice_index];
    const bool last = thread_index() == 0 && counter.count(part_.bag.chunks());
    fence_device();
    return count_in_block(last) != 0;
  }

  [[nodiscard]] ROWPOOL_DEVICE Combiner merge_partials() const {
    const Range chunks = has_columns() ? own_share({0, part_.bag.chunks()}) : Range{};
    Combiner result{};
    for (uint32_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      result.merge(partial(part_.bag.ticket_of(chunk)));
    }
    merge_across_block(result);
    return result;
  }

  const PoolArgs& args_;
  const Part& part_;
};

// A block's work: the bag of each thread's ticket, and how far it has come.
template <class Family>
struct LongBagQueue {
  static constexpr int32_t kNoBag = -1;

  int32_t bags[kPoolThreads];
  uint32_t first_ticket;
  int32_t section;
  uint32_t next_bag;
  int32_t next_slice;
  LongBagPart<Family> part;

  [[nodiscard]] ROWPOOL_DEVICE static int32_t find_bag(const PoolArgs& args, uint32_t ticket,
                                                       int32_t section) {
    if (ticket >= static_cast<uint32_t>(args.long_bags.num_tickets)) return kNoBag;
    const int32_t bag = bag_of_ticket(args.batch, ticket);
    LongBagPart<Family> part;
    const bool is_work = describe_part<Family>(args, bag, ticket, section, part);
    return is_work && part.bag.is_found(args.batch, bag) ? bag : kNoBag;
  }

  // One thread moves `part` on. Returns false at the end.
  ROWPOOL_DEVICE bool advance(const PoolArgs& args) {
    const LongBagBlocks& blocks = args.long_bag_blocks;
    ROWPOOL_NO_UNROLL
    for (;; ++next_bag, next_slice = section) {
      const uint32_t ticket = first_ticket + (next_bag * blocks.per_section);
      if (next_bag == kPoolThreads || ticket >= static_cast<uint32_t>(args.long_bags.num_tickets)) {
        return false;
      }
      const int32_t bag = bags[next_bag];
      if (bag != kNoBag && describe_part<Family>(args, bag, ticket, next_slice, part)) {
        next_slice += blocks.sections;
        return true;
      }
    }
  }
};

template <class Combiner>
ROWPOOL_DEVICE void pool_long_bags(const PoolArgs& args) {
  using Queue = LongBagQueue<typename Combiner::Family>;
  ROWPOOL_SHARED(Queue queue);
  const uint32_t per_section = args.long_bag_blocks.per_section;
  const auto block = static_cast<uint32_t>(block_index() - args.first_long_bag_block);
  const auto section = static_cast<int32_t>(block / per_section);
  const uint32_t first_ticket = block % per_section;
  const int32_t bag = Queue::find_bag(args, first_ticket + (thread_index() * per_section), section);
  queue.bags[thread_index()] = bag;
  if (count_in_block(bag != Queue::kNoBag) == 0) return;
  if (thread_index() == 0) {
    queue.first_ticket = first_ticket;
    queue.section = queue.next_slice = section;
    queue.next_bag = 0;
  }
  while (count_in_block(thread_index() == 0 && queue.advance(args)) != 0) {
    PartPooler<Combiner>(args, queue.part).pool();
    sync_block();
  }
}

}  // namespace rowpool::gpu
