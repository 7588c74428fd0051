#include "gpu/kernels/plan.h"

#include <algorithm>
#include <vector>

#include "gpu/fault_record.h"
#include "gpu/joined_pieces.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

// Calls visit(the items of a sorting thread, as a constant).
template <class Visitor>
void visit_sort_items(const Visitor& visit) {
  visit_trait<&VendorTraits::sort_items>(visit);
}

void launch_passes(const SortArgs& args, const DeviceTraits& traits, Stream stream) {
  const int passes = args.workspace.passes;
  const int at_once = traits.vendor.joins_sort_passes ? passes : 1;
  const int64_t blocks = int64_t{at_once} * args.workspace.num_tiles;
  visit_sort_items([&](auto items) {
    for (int done = 0; done < passes; done += at_once) {
      launch(sort_passes<decltype(items)::value>,
             {"sort_passes", blocks, kSortThreads, traits.launches_early}, stream, args);
    }
  });
}

KeyRange joined(KeyRange range, const Table& table) {
  if (table.frozen || table.rows == 0) return range;
  if (range.count == 0) return {table.first_key, table.rows};
  const uint32_t first = std::min(range.first, table.first_key);
  return {first, std::max(range.first + range.count, table.first_key + table.rows) - first};
}

}  // namespace

void GpuTables::prepare_backward(const SideChannel& channel) {
  for (const Table& table : layout_.tables) {
    const int64_t bytes = table.storage_offset | table.stride | table.row_bytes();
    has_whole_quads_ &= bytes % (int64_t{kQuad} * table.alignment()) == 0;
  }
  const auto count = static_cast<int32_t>(layout_.features.size());
  std::vector<int32_t> last_features(layout_.tables.size());
  for (int32_t index = 0; index < count; ++index) {
    last_features[layout_.features[index].table] = index;
  }

  for (int32_t index = 0; index < count; ++index) {
    const int32_t table = layout_.features[index].table;
    if (segments_.empty() || segments_.back().last_feature < index) {
      segments_.push_back({{}, index, index, table});
    }
    Segment& segment = segments_.back();
    segment.keys = joined(segment.keys, layout_.tables[table]);
    segment.last_feature = std::max(segment.last_feature, last_features[table]);
    if (segment.table != table) segment.table = Segment::kSeveralTables;
    most_passes_ = std::max(most_passes_, segment.keys.passes());
  }
  if (segments_.size() > 1) device_segments_ = channel.upload(segments_);
}

PlanBytes GpuTables::plan_bytes(int32_t num_ids) const {
  return {bytes_of<Grouping>(num_ids),
          bytes_of<SortWorkspace>(num_ids, static_cast<int32_t>(segments_.size()), most_passes_)};
}

void GpuTables::plan(const PlanProblem& problem, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  const Batch& batch = problem.batch;
  const auto segments = static_cast<int32_t>(segments_.size());
  Arena arena(problem.workspace);
  const PlanArgs args{{Grouping::in(problem.plan, batch, fingerprint_),
                       SortWorkspace(arena, batch.num_ids, segments, most_passes_)},
                      {batch, device_layout(), GpuFaultRecord::sink_of(problem.faults), problem.op},
                      device_segments_.get(),
                      segments_[0],
                      segments};
  const auto blocks_for = [&](int32_t bags_to_check) {
    return blocks_to_sort(batch.num_ids, segments, bags_to_check, traits_);
  };
  visit_sort_items([&](auto items) {
    constexpr int kItems = decltype(items)::value;
    launch(list_bags<kSortThreads, kItems>, {"list_bags", blocks_for(0), kSortThreads}, stream,
           args);
    launch(sort_ids<kSortThreads, kItems>,
           {"sort_ids", blocks_for(larger(batch.num_bags, batch.blocks.count)), kSortThreads,
            traits_.launches_early},
           stream, args);
  });
  launch_passes(args, traits_, stream);
}

JoinArgs take_join_workspace(Arena& arena, int64_t num_pieces, int32_t num_ids,
                             uint32_t total_rows) {
  return {{Grouping(arena, num_ids),
           SortWorkspace(arena, num_ids, 1, KeyRange{0, total_rows}.passes())},
          arena.take<uint32_t>(num_ids),
          arena.take<GradientPiece>(num_pieces),
          total_rows};
}

void join_pieces(const JoinArgs& joined, const UpdateProblem& problem, uint64_t fingerprint,
                 const DeviceTraits& traits, Stream stream) {
  const int tiles = ceil_div(problem.num_ids, kSortTile);
  launch(clear_join<kBlockThreads>, {"clear_join", larger(tiles, 1), kBlockThreads}, stream,
         joined);
  uint32_t first_position = 0;
  int32_t index = 0;
  for (const UpdatePiece& piece : problem.pieces) {
    const Batch& batch = piece.batch;
    launch(append_piece<kBlockThreads>,
           {"append_piece", larger(ceil_div(batch.num_ids, kBlockThreads), 1), kBlockThreads},
           stream,
           AppendPieceArgs{joined, GradientPiece::of(piece, first_position),
                           Grouping::in(piece.plan, batch, fingerprint),
                           GpuFaultRecord::sink_of(problem.faults), index++});
    first_position += batch.num_ids;
  }
  visit_sort_items([&](auto items) {
    launch(sort_joined_keys<decltype(items)::value>, {"sort_joined_keys", tiles, kSortThreads},
           stream, joined);
  });
  launch_passes(joined, traits, stream);
}

}  // namespace rowpool::gpu
