#include "conformance/harness/gradient_calls.h"

#include <algorithm>

namespace conformance {

Gradient::Gradient(const Tables& tables, const std::vector<const Lookup*>& lookups,
                   GradientForm form)
    : Backward(tables, lookups) {
  int64_t largest_element = 0;
  for (const Table& table : tables.model.tables) {
    largest_element = std::max(largest_element, bytes_of(table.dtype));
  }
  const bool is_sparse = form == GradientForm::kSparse;
  output = Buffer(tables.device,
                  is_sparse ? num_ids * row_bytes(tables.model.tables[0])
                            : static_cast<int64_t>(tables.storage.size()),
                  tables.layout.storage_shift * largest_element);
  sparse_rows = Buffer(tables.device, is_sparse ? num_ids * 8 : 0, tables.layout.batch_shift * 8);
  args = {sizeof(args),       pieces.data(),    static_cast<int64_t>(pieces.size()),
          output.data(),      output.size(),    sparse_rows.data<int64_t>(),
          workspace.data(),   workspace.size(), tables.faults.get(),
          tables.max_gradient};
}

rowpool_status Gradient::run() const {
  return noted(rowpool_tables_gradient(tables.handle.get(), &args, tables.stream.get()));
}

std::vector<Values> Gradient::read_dense() const {
  return tables.decode_storage(output.read(), 0).tables;
}

Values Gradient::read_entries() const {
  return decode(tables.model.tables[0].dtype, output.read());
}

Integers Gradient::read_sparse_rows() const {
  return decode_integers(ROWPOOL_INT64, sparse_rows.read());
}

WeightsGradient::WeightsGradient(const Lookup& lookup)
    : tables(lookup.tables),
      output(tables.device, {lookup.batch.num_ids, 1}, tables.layout.batch_shift, 0,
             /*is_huge=*/false),
      batch(lookup.batch),
      piece(lookup.piece()),
      args{sizeof(args),
           &piece,
           tables.storage.data(),
           tables.storage.size(),
           output.buffer.data<float>(),
           tables.max_gradient,
           tables.host_or_null()} {
  batch.weights = nullptr;
  piece.batch = &batch;
  piece.plan = nullptr;
  piece.plan_bytes = 0;
}

rowpool_status WeightsGradient::run() const {
  return noted(rowpool_tables_weights_gradient(tables.handle.get(), &args, tables.stream.get()));
}

}  // namespace conformance
