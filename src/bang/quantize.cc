#include "bang/plan.h"
#include "bang/row_encoder.h"
#include "bang/tables.h"

namespace rowpool::bang {
namespace {

struct QuantizeArgs {
  Table table;
  QuantizeProblem problem;
  const Lookup* lookups;  // Null if every row is stored.
  RowEncoder::Settings settings;
};

class QuantizeRows {
 public:
  ROWPOOL_CORE explicit QuantizeRows(const QuantizeArgs& args)
      : summer_(args.settings),
        lookups_(args.lookups, args.problem.batch.num_ids, args.table.rows),
        args_(args) {}

  ROWPOOL_CORE void run() {
    if (args_.lookups == nullptr) {
      const Range mine = my_share(args_.table.rows);
      for (int64_t row = mine.begin; row < mine.end; ++row) add(row, static_cast<uint32_t>(row));
    }
    lookups_.for_each_run(my_share(lookups_.count()), [&](uint32_t key, Range run) {
      add(lookups_[run.end - 1].position, key);
    });
    summer_.finish();
  }

 private:
  ROWPOOL_CORE void add(int64_t position, uint32_t row) {
    const QuantizeProblem& problem = args_.problem;
    const Table& table = args_.table;
    for_each_slice(table.dim, RowEncoder::kPasses, [&](const Slice& slice) {
      summer_.set_shape({slice.width(), problem.type, table.type, {}, problem.column_stride});
      summer_.add(problem.values + (position * problem.row_stride * element_bytes(problem.type)),
                  slice);
      summer_.end_sum({problem.storage + table.row_offset(row), slice, position});
    });
  }

  RowSummer<RowEncoder> summer_;
  RunReader<Lookup> lookups_;
  const QuantizeArgs& args_;
};

}  // namespace

void CardTables::quantize(const QuantizeProblem& problem, void* stream) const {
  const Table& table = layout_.tables[0];
  const bool replaces = problem.plan != nullptr;
  Queue(card_, stream)
      .launch<QuantizeRows>(
          "quantize_rows",
          QuantizeArgs{table,
                       problem,
                       replaces ? Plan::in(problem.plan, problem.batch, on_card_).lookups : nullptr,
                       {table.coding, problem.recipe,
                        replaces ? RowEncoder::Misfit::kLeftAlone : RowEncoder::Misfit::kZeros,
                        CardFaultRecord::log_of(problem.faults), table.rows}});
}

}  // namespace rowpool::bang
