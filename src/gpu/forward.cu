#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "gpu/fault_record.h"
#include "gpu/forward_launch.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

// The formats that the features use. Each keeps the wide loads only if all its tables allow them.
std::vector<RowType> list_row_types(const std::vector<Slice>& slices) {
  std::vector<RowType> types;
  for (const Slice& slice : slices) {
    const RowType type = slice.row_type;
    const auto known = std::find_if(types.begin(), types.end(),
                                    [&](RowType other) { return other.has_format_of(type); });
    if (known == types.end()) {
      types.push_back(type);
    } else {
      known->wide_alignment = std::min(known->wide_alignment, type.wide_alignment);
    }
  }
  return types;
}

struct ForwardWorkspace {
  LongBagWorkspace long_bags;
  Matrix<std::byte> results;  // For an int8 output that takes a launch of its own.

  ForwardWorkspace(Arena& arena, const TableLayout& layout, const Batch& batch, int32_t slices,
                   bool holds_results)
      : long_bags(arena, layout.pooling == Pooling::kNone ? 0 : batch.num_ids, layout, slices),
        results{nullptr, layout.output_columns, FloatType::kFloat32} {
    if (!holds_results) return;
    const int64_t rows = OutputRows::count(layout, batch);
    results.data = reinterpret_cast<std::byte*>(arena.take<float>(rows * layout.output_columns));
  }
};

// Returns all the launch's blocks.
int64_t append_long_bag_blocks(PoolArgs& args, int64_t tile_blocks) {
  args.first_long_bag_block = static_cast<int32_t>(tile_blocks);
  return tile_blocks + (int64_t{args.long_bag_blocks.per_section} * args.long_bag_blocks.sections);
}

}  // namespace

GpuTables::GpuTables(int device, const DeviceTraits& traits, const SideChannel& channel,
                     const TableLayout& layout)
    : device_(device), traits_(traits), layout_(layout), fingerprint_(fingerprint_of(layout)) {
  prepare_backward(channel);
  const FloatType first_type = layout.tables[0].type;
  serves_ = layout.only_serves() || layout.repairs || layout.has_mixed_types ||
            (layout.pooling == Pooling::kNone && layout.has_mixed_dims);
  lane_columns_ = serves_ ? kServedColumns : kPieceBytes / element_bytes(first_type);
  most_slices_ = slices_of(layout.widest_dim, lane_columns_, traits.warp_size);
  if (layout.tables.size() == 1 && layout.features.size() == 1) {
    widths_ = {{lanes_log2_of(layout.widest_dim), {}}};
    for (int halvings = 0; halvings <= most_halvings(traits.warp_size); ++halvings) {
      widths_[0].by_halvings[halvings].count =
          slices_of(layout.widest_dim, lane_columns_, traits.warp_size >> halvings);
    }
    return;
  }
  tables_ = channel.upload(layout.tables);
  features_ = channel.upload(layout.features);
  if (layout.pooling == Pooling::kNone) {
    std::vector<Slice> slices;
    slices.reserve(layout.features.size());
    for (const Feature& feature : layout.features) {
      slices.push_back(
          Slice::of(layout.tables[feature.table], feature, static_cast<int32_t>(slices.size()), 0));
    }
    slices_ = channel.upload(slices);
    const std::vector<RowType> types = list_row_types(slices);
    num_row_types_ = static_cast<uint32_t>(types.size());
    row_types_ = channel.upload(types);
  } else {
    slices_ = channel.upload(cut_slices());
  }
}

int GpuTables::lanes_log2_of(int32_t dim) const {
  return row_lanes_log2(dim, lane_columns_, traits_.warp_size);
}

// Slow bags start first, so that the launch has a short tail: narrow rows before wide ones, and
// large tables before those that stay cached. Features that share a table run together.
std::vector<Slice> GpuTables::cut_slices() {
  const auto table_of = [&](int32_t index) -> const Table& {
    return layout_.tables[layout_.features[index].table];
  };
  std::vector<int32_t> order(layout_.features.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int32_t index) {
    return std::tuple(-int64_t{table_of(index).rows}, layout_.features[index].table, index);
  };
  std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return rank(a) < rank(b); });
  std::map<int, std::vector<int32_t>> by_width;
  for (const int32_t index : order) by_width[lanes_log2_of(table_of(index).dim)].push_back(index);
  for (const auto& each : by_width) widths_.push_back({each.first, {}});

  std::vector<Slice> all;
  for (int halvings = 0; halvings <= most_halvings(traits_.warp_size); ++halvings) {
    for (Width& width : widths_) {
      const int32_t columns = lane_columns_
                              << halved_lanes_log2(width.lanes_log2, halvings, traits_.warp_size);
      const auto first = static_cast<int32_t>(all.size());
      for (const int32_t index : by_width[width.lanes_log2]) {
        for (int32_t column = 0; column < table_of(index).dim; column += columns) {
          all.push_back(Slice::of(table_of(index), layout_.features[index], index, column));
        }
      }
      width.by_halvings[halvings] = {first, static_cast<int32_t>(all.size()) - first};
    }
    // Unless the smallest batch is spread, none is.
    if (choose_pool_tuning({1, 1, 1, lanes_per_sample()}, traits_).ways_log2 == 0) break;
  }
  return all;
}

int64_t GpuTables::lanes_per_sample() const {
  int64_t lanes = 0;
  for (const Width& width : widths_) {
    lanes += int64_t{width.by_halvings[0].count} << width.lanes_log2;
  }
  return lanes;
}

size_t GpuTables::forward_workspace_bytes(const Batch& batch, bool int8_output) const {
  return bytes_of<ForwardWorkspace>(layout_, batch, most_slices_, int8_output && !writes_int8());
}

void GpuTables::forward(const ForwardProblem& problem, void* raw_stream) const {
  const DeviceScope scope(device_);
  auto* const stream = static_cast<Stream>(raw_stream);
  check_reachable(problem.host);
  const bool launches_nothing = layout_.pooling != Pooling::kNone && !problem.batch.has_blocks() &&
                                problem.batch.batch_size == 0;
  if (std::optional<PlanProblem> planned = problem.plan) {
    if (launches_nothing) planned->faults = problem.faults;
    plan(*planned, stream);
  }
  if (launches_nothing) return;
  const bool quantizes_later = problem.int8_output && !writes_int8();
  Arena arena(problem.workspace);
  const ForwardWorkspace workspace(arena, layout_, problem.batch, most_slices_, quantizes_later);
  ForwardProblem lookup = problem;
  if (quantizes_later) {
    lookup.output = workspace.results;
    lookup.int8_output = false;
  }
  if (layout_.pooling == Pooling::kNone) {
    copy(lookup, stream);
  } else if (problem.batch.has_blocks()) {
    pool_blocks(lookup, workspace.long_bags, stream);
  } else {
    pool(lookup, workspace.long_bags, stream);
  }
  if (quantizes_later) write_int8_output(problem, workspace.results, stream);
}

// All but how the tiles are dealt out.
PoolArgs GpuTables::pool_args(const ForwardProblem& problem, const LongBagWorkspace& long_bags,
                              const PoolTuning& tuning, int64_t mean_slices) const {
  const Batch& batch = problem.batch;
  const int64_t longest_bag = batch.num_offsets == 0 ? batch.bag_length : batch.num_ids;
  const bool may_be_long = batch.num_bags > 0 && longest_bag > kIdsPerTicket;
  return {batch,
          slices_.get(),
          problem.storage,
          OutputRows::of(problem),
          tuning,
          0,
          layout_.pooling == Pooling::kMean,
          {},
          device_layout(),
          GpuFaultRecord::sink_of(problem.faults),
          problem.op,
          long_bags,
          choose_long_bag_blocks(may_be_long ? long_bags.num_tickets : 0, mean_slices, traits_),
          ceil_log2(traits_.resident_threads() / 2),
          {},
          problem.plan && traits_.launches_early,
          RowCache::of(problem.host, layout_.cache)};
}

void GpuTables::pool(const ForwardProblem& problem, const LongBagWorkspace& long_bags,
                     Stream stream) const {
  const Batch& batch = problem.batch;
  int64_t slices = 0;
  for (const Width& width : widths_) slices += width.by_halvings[0].count;
  const PoolTuning tuning = choose_pool_tuning(
      {batch.batch_size, batch.num_bags, batch.num_ids, lanes_per_sample()}, traits_);
  // One group must see the whole of an int8 result.
  const int halvings = problem.int8_output ? 0 : slice_halvings(tuning, serves_, traits_.warp_size);
  PoolArgs args = pool_args(problem, long_bags, tuning,
                            ceil_div<int64_t>(slices, device_layout().num_features));

  int64_t blocks = 0;
  WidthClass* next_class = args.classes;
  for (const Width& width : widths_) {
    const auto [first, count] = width.by_halvings[halvings];
    const int lanes_log2 = halved_lanes_log2(width.lanes_log2, halvings, traits_.warp_size);
    const int team_log2 = team_log2_for(lanes_log2, tuning, traits_.warp_size);
    const int bags = bags_per_group_of(lanes_log2, tuning);
    const int32_t per_slice = ceil_div(batch.batch_size, (kPoolThreads >> team_log2) * bags);
    const auto first_block = static_cast<int32_t>(blocks);
    blocks += int64_t{per_slice} * count;  // launch() refuses more than 32 bits hold.
    *next_class++ = {static_cast<int32_t>(blocks),
                     first_block,
                     Divider<uint32_t>::by(per_slice),
                     first,
                     lanes_log2,
                     team_log2,
                     bags,
                     width.lanes_log2};
    log_line(kVendorName, " pool ", family_name(), ": ", count, " slices, ", 1 << lanes_log2,
             " lanes a row, ", 1 << (team_log2 - lanes_log2), " rows of a bag at once, ",
             traits_.warp_size >> team_log2, " bags a warp, ", bags, " in turn, ",
             per_slice * int64_t{count}, " blocks");
  }
  blocks = append_long_bag_blocks(args, blocks);

  const auto launch_sum = [&](auto family) {
    using Family = decltype(family);
    batch.weights == nullptr ? launch_pool<Sum<Family, false>>(args, blocks, traits_, stream)
                             : launch_pool<Sum<Family, true>>(args, blocks, traits_, stream);
  };
  if (serves_) {
    layout_.has_host_tables ? launch_sum(WithHostTables<AnyType>{}) : launch_sum(AnyType{});
    return;
  }
  if (layout_.has_host_tables) {
    visit_format_below_64_bits(layout_.tables[0].type, [&](auto format) {
      launch_sum(WithHostTables<OneType<decltype(format)>>{});
    });
    return;
  }
  visit_format(layout_.tables[0].type, [&](auto format) {
    using Family = OneType<decltype(format)>;
    layout_.pooling == Pooling::kMax ? launch_pool<Max<Family>>(args, blocks, traits_, stream)
                                     : launch_sum(Family{});
  });
}

// The blocks' sizes are on the device, so the tuning takes the features as equal.
void GpuTables::pool_blocks(const ForwardProblem& problem, const LongBagWorkspace& long_bags,
                            Stream stream) const {
  const Batch& batch = problem.batch;
  const int32_t mean_slices = slices_of(mean_dim(), kServedColumns, traits_.warp_size);
  const int64_t lanes_per_bag = int64_t{mean_slices}
                                << row_lanes_log2(mean_dim(), kServedColumns, traits_.warp_size);
  const PoolTuning tuning =
      choose_pool_tuning({batch.num_bags, batch.num_bags, batch.num_ids, lanes_per_bag}, traits_);
  PoolArgs args = pool_args(problem, long_bags, tuning, mean_slices);
  args.slots = choose_tile_slots(
      {batch.num_bags, batch.blocks.count, mean_dim(), layout_.widest_dim}, tuning, traits_);
  const int64_t tiles = int64_t{args.slots.count} * args.slots.sections;
  log_line(kVendorName, " pool in blocks: ", 1 << args.slots.bags_log2, " bags a tile, ",
           args.slots.sections, " sections, ", tiles, " blocks");
  const int64_t blocks = append_long_bag_blocks(args, tiles);
  layout_.has_host_tables
      ? launch_pool<Sum<WithHostTables<AnyTypeInBlocks>, true>>(args, blocks, traits_, stream)
      : launch_pool<Sum<AnyTypeInBlocks, true>>(args, blocks, traits_, stream);
}

void GpuTables::copy(const ForwardProblem& problem, Stream stream) const {
  const Batch& batch = problem.batch;
  const int lanes_log2 = lanes_log2_of(layout_.widest_dim);
  const OutputRows output = OutputRows::of(problem);
  const int64_t row_bytes = int64_t{layout_.widest_dim} * output.bytes_each;
  const int ids_per_block =
      choose_ids_per_copy_block(batch.num_ids, lanes_log2, row_bytes, traits_);
  const bool stores_wide =
      !output.is_int8 && problem.scale == 1 && layout_.widest_dim % lane_columns_ == 0 &&
      (reinterpret_cast<uintptr_t>(output.data) | output.stride) % kPieceBytes == 0;
  const CopyRowsArgs args{
      {batch, device_layout(), GpuFaultRecord::sink_of(problem.faults), problem.op},
      problem.storage,
      output,
      layout_.widest_dim,
      lanes_log2,
      ids_per_block,
      problem.scale,
      stores_wide,
      slices_.get(),
      row_types_.get(),
      Divider<uint32_t>::by(num_row_types_),
      RowCache::of(problem.host, layout_.cache)};
  const int64_t blocks =
      int64_t{blocks_to_walk(batch.num_ids, ids_per_block, batch.num_bags)} * num_row_types_;
  log_line(kVendorName, " copy ", family_name(), ": ", 1 << lanes_log2, " lanes a row");
  if (serves_) {
    layout_.has_mixed_dims ? launch_copy<AnyTypePadded>(args, blocks, traits_, stream)
                           : launch_copy<AnyType>(args, blocks, traits_, stream);
    return;
  }
  visit_format_below_64_bits(layout_.tables[0].type, [&](auto format) {
    launch_copy<OneType<decltype(format)>>(args, blocks, traits_, stream);
  });
}

}  // namespace rowpool::gpu
