#include "gpu/kernels/quantize.h"

#include "gpu/fault_record.h"
#include "gpu/kernels/plan.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

int served_lanes_log2(int32_t dim, const DeviceTraits& traits) {
  return lanes_log2_for(ceil_div(dim, kServedColumns), traits.warp_size);
}

int64_t blocks_for_groups(int64_t groups, int lanes_log2) {
  return ceil_div<int64_t>(groups, kBlockThreads >> lanes_log2);
}

}  // namespace

void GpuTables::quantize(const QuantizeProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const Table& table = layout_.tables[0];
  const bool replaces = problem.plan != nullptr;
  const Entries sorted = Plan::in(problem.plan, problem.batch, fingerprint_).grouping.sorted;
  const QuantizeArgs args{problem,
                          table,
                          sorted.keys,
                          sorted.positions,
                          replaces ? int64_t{problem.batch.num_ids} : int64_t{table.rows},
                          GpuFaultRecord::sink_of(problem.faults),
                          served_lanes_log2(table.dim, traits_)};
  launch(quantize_rows<kBlockThreads>,
         {"quantize_rows", blocks_for_groups(args.count, args.lanes_log2), kBlockThreads},
         static_cast<Stream>(stream), args);
}

void GpuTables::dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                           void* stream) const {
  const Batch every_row = Batch::of_one_bag({}, static_cast<int32_t>(layout_.total_rows));
  forward({every_row, storage, output, nullptr, nullptr, ROWPOOL_OPERATOR_QUANTIZE}, stream);
}

void GpuTables::write_int8_output(const ForwardProblem& problem, const Matrix<std::byte>& results,
                                  Stream stream) const {
  const bool pooled = layout_.pooling != Pooling::kNone;
  const int32_t per_row = pooled ? device_layout().num_features : 1;
  const QuantizeResultsArgs args{device_layout(),
                                 results,
                                 OutputRows::of(problem),
                                 pooled ? problem.batch.num_bags : problem.batch.num_ids,
                                 per_row,
                                 served_lanes_log2(layout_.output_columns / per_row, traits_)};
  launch(quantize_results<kBlockThreads>,
         {"quantize_results", blocks_for_groups(args.count, args.lanes_log2), kBlockThreads},
         stream, args);
}

}  // namespace rowpool::gpu
