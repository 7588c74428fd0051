#include "gpu/kernels/quantize.h"

#include "gpu/fault_record.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

int64_t blocks_for_groups(int64_t groups, int lanes_log2) {
  return ceil_div<int64_t>(groups, kBlockThreads >> lanes_log2);
}

}  // namespace

void GpuTables::quantize(const QuantizeProblem& problem, void* stream) const {
  const DeviceScope scope(device_);
  const Table& table = layout_.tables[0];
  const bool replaces = problem.plan != nullptr;
  const QuantizeArgs args{problem,
                          table,
                          Grouping::in(problem.plan, problem.batch, fingerprint_).entries,
                          replaces ? int64_t{problem.batch.num_ids} : int64_t{table.rows},
                          GpuFaultRecord::sink_of(problem.faults),
                          row_lanes_log2(table.dim, kServedColumns, traits_.warp_size)};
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
  const int32_t per_row = layout_.pooling == Pooling::kNone ? 1 : device_layout().num_features;
  const QuantizeResultsArgs args{
      device_layout(),
      results,
      OutputRows::of(problem),
      int64_t{OutputRows::count(layout_, problem.batch)} * per_row,
      per_row,
      row_lanes_log2(layout_.output_columns / per_row, kServedColumns, traits_.warp_size)};
  launch(quantize_results<kBlockThreads>,
         {"quantize_results", blocks_for_groups(args.count, args.lanes_log2), kBlockThreads},
         stream, args);
}

}  // namespace rowpool::gpu
