#include <algorithm>
#include <map>
#include <tuple>

#include "gpu/fault_record.h"
#include "gpu/kernels/copy_rows.h"
#include "gpu/kernels/pool_bags.h"
#include "gpu/kernels/pool_long_bags.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

template <class Combiner>
void launch_pool(const PoolBagsArgs& args, int64_t blocks, const DeviceTraits& traits,
                 Stream stream) {
  launch(pool_bags<Combiner>, {"pool_bags", blocks, kPoolThreads}, stream, args);
  const Batch& batch = args.batch;
  const int64_t longest_bag = batch.num_offsets == 0 ? batch.bag_length : batch.num_ids;
  if (longest_bag <= kIdsPerTicket) return;
  launch<PoolArgs>(pool_long_bags<Combiner>,
                   {"pool_long_bags", choose_finishing_blocks(args.long_bags.num_tickets, traits),
                    kBlockThreads, traits.launches_early},
                   stream, args);
}

}  // namespace

GpuTables::GpuTables(int device, const DeviceTraits& traits, const SideChannel& channel,
                     const TableLayout& layout)
    : device_(device), traits_(traits), layout_(layout), fingerprint_(fingerprint_of(layout)) {
  if (layout.tables.size() == 1 && layout.features.size() == 1) {
    const Table& table = layout.tables[0];
    const int lanes_log2 = piece_lanes_log2(table.row_bytes(), traits_.warp_size);
    const int32_t slices = ceil_div(table.row_bytes(), kPieceBytes << lanes_log2);
    formats_ = {{table.type, {{lanes_log2, 0, slices}}}};
    lanes_per_sample_ = int64_t{slices} << lanes_log2;
    return;
  }
  tables_ = channel.upload(layout.tables);
  features_ = channel.upload(layout.features);
  slices_ = channel.upload(cut_slices());
}

// Slow bags start first, so that the launch has a short tail: narrow rows before wide ones, and
// large tables before those that stay cached. Features that share a table run together.
std::vector<Slice> GpuTables::cut_slices() {
  std::map<FloatType, std::map<int, std::vector<Slice>>> sorted;
  for (size_t index = 0; index < layout_.features.size(); ++index) {
    const Feature& feature = layout_.features[index];
    const Table& table = layout_.tables[feature.table];
    const int lanes_log2 = piece_lanes_log2(table.row_bytes(), traits_.warp_size);
    // Without pooling, only the formats and their groups are needed.
    const int32_t cut_bytes = layout_.pooling == Pooling::kNone ? 1 : table.row_bytes();
    for (int32_t byte = 0; byte < cut_bytes; byte += kPieceBytes << lanes_log2) {
      sorted[table.type][lanes_log2].push_back(
          Slice::of(table, feature, static_cast<int32_t>(index), byte));
      lanes_per_sample_ += 1 << lanes_log2;
    }
  }
  std::vector<Slice> all;
  for (auto& [type, widths] : sorted) {
    formats_.push_back({type, {}});
    for (auto& [lanes_log2, slices] : widths) {
      const auto rank = [](const Slice& slice) {
        return std::tuple(-int64_t{slice.rows}, slice.storage_offset - slice.first_byte,
                          slice.feature, slice.first_byte);
      };
      std::sort(slices.begin(), slices.end(),
                [&](const Slice& a, const Slice& b) { return rank(a) < rank(b); });
      formats_.back().widths.push_back(
          {lanes_log2, static_cast<int32_t>(all.size()), static_cast<int32_t>(slices.size())});
      all.insert(all.end(), slices.begin(), slices.end());
    }
  }
  return all;
}

size_t GpuTables::forward_workspace_bytes(int32_t num_ids) const {
  if (layout_.pooling == Pooling::kNone) return 0;
  return bytes_of<LongBagWorkspace>(num_ids, layout_);
}

void GpuTables::forward(const ForwardProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  if (layout_.pooling == Pooling::kNone) {
    copy(problem, static_cast<Stream>(stream));
  } else if (problem.batch.batch_size > 0) {
    pool(problem, static_cast<Stream>(stream));
  }
}

void GpuTables::pool(const ForwardProblem& problem, Stream stream) const {
  const Batch& batch = problem.batch;
  const PoolTuning tuning = choose_pool_tuning(
      {batch.batch_size, batch.num_bags, batch.num_ids, lanes_per_sample_}, traits_);
  Arena workspace(problem.workspace);
  const PoolArgs shared{batch,
                        device_layout(),
                        problem.storage,
                        problem.output,
                        GpuFaultRecord::sink_of(problem.faults),
                        problem.op,
                        {workspace, batch.num_ids, layout_},
                        tuning,
                        ceil_log2(traits_.resident_threads() / 2),
                        layout_.pooling == Pooling::kMean};

  for (const FormatSlices& format : formats_) {
    PoolBagsArgs args{shared, slices_.get(), {}};
    int64_t blocks = 0;
    WidthClass* next_class = args.classes;
    for (const auto& [lanes_log2, first, count] : format.widths) {
      const int team_log2 = team_log2_for(lanes_log2, tuning, traits_.warp_size);
      const int bags = (1 << lanes_log2) >= kLeastLanesForSeveralBags ? tuning.bags_per_group : 1;
      const int32_t per_slice = ceil_div(batch.batch_size, (kPoolThreads >> team_log2) * bags);
      const auto first_block = static_cast<int32_t>(blocks);
      blocks += int64_t{per_slice} * count;  // launch() refuses more than 32 bits hold.
      *next_class++ = {
          static_cast<int32_t>(blocks), first_block, per_slice, first, lanes_log2, team_log2, bags};
      log_line(kVendorName, " pool ", name_of(format.type), ": ", count, " slices, ",
               1 << lanes_log2, " lanes a row, ", 1 << team_log2, " lanes a bag, ", bags,
               " bags in turn");
    }
    visit_format(format.type, [&](auto tag) {
      using Format = decltype(tag);
      if (layout_.pooling == Pooling::kMax) {
        launch_pool<Max<Format>>(args, blocks, traits_, stream);
      } else if (batch.weights != nullptr) {
        launch_pool<Sum<Format, true>>(args, blocks, traits_, stream);
      } else {
        launch_pool<Sum<Format, false>>(args, blocks, traits_, stream);
      }
    });
  }
}

void GpuTables::copy(const ForwardProblem& problem, Stream stream) const {
  const Batch& batch = problem.batch;
  for (const FormatSlices& format : formats_) {
    const int lanes_log2 = format.widths.front().lanes_log2;  // All have one dim.
    const int ids_per_block = choose_ids_per_copy_block(batch.num_ids, lanes_log2, traits_);
    const CopyRowsArgs args{
        {batch, device_layout(), GpuFaultRecord::sink_of(problem.faults), problem.op},
        problem.storage,
        problem.output,
        layout_.widest_dim,
        lanes_log2,
        ids_per_block,
        &format == &formats_.front()};
    const int blocks = blocks_to_walk(batch.num_ids, ids_per_block, batch.num_bags);
    visit_format_below_64_bits(format.type, [&](auto tag) {
      launch(copy_rows<decltype(tag)>, {"copy_rows", blocks, kBlockThreads}, stream, args);
    });
  }
}

}  // namespace rowpool::gpu
