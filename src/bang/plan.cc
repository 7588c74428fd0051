#include "bang/plan.h"

#include "bang/sort.h"
#include "bang/tables.h"

namespace rowpool::bang {
namespace {

struct PlanArgs {
  CardLayout layout;
  Batch batch;
  Plan plan;
  Lookup* unsorted;
  FaultLog* faults;
  rowpool_operator op;
};

class ListLookups {
 public:
  ROWPOOL_CORE explicit ListLookups(const PlanArgs& args)
      : faults_(args.faults), reader_(args.layout, args.batch), args_(args) {}

  ROWPOOL_CORE void run() {
    PlanHeader& header = *args_.plan.header;
    if (core_index() == 0) header.stamp = args_.plan.stamp;
    if (!reader_.check(args_.op, faults_)) header.is_unsound = 1;
    const Range mine = my_share(args_.batch.num_ids);
    const int64_t first_live = larger(mine.begin, reader_.live().begin);
    lookups_.write(args_.unsorted, mine.begin, mine.end, [&](int64_t position) {
      Lookup lookup{args_.layout.total_rows, static_cast<int32_t>(position), 0};
      if (!reader_.is_live(position)) return lookup;
      reader_.follow(position, position == first_live);
      const uint32_t row = reader_.row_at(position);
      if (is_row(row) && !reader_.table().frozen) lookup.key = reader_.table().first_key + row;
      lookup.bag = reader_.bag();
      return lookup;
    });
  }

 private:
  FaultReporter faults_;
  BatchReader reader_;
  ListWriter<Lookup> lookups_;
  const PlanArgs& args_;
};

}  // namespace

PlanBytes CardTables::plan_bytes(int32_t num_ids) const {
  Arena workspace;
  workspace.take<Lookup>(num_ids);
  return {bytes_of<Plan>(num_ids), workspace.used()};
}

void CardTables::plan(const PlanProblem& problem, void* stream) const {
  const Queue queue(card_, stream);
  const Plan plan = Plan::in(problem.plan, problem.batch, on_card_);
  const Sort<Lookup> sort{plan.lookups, static_cast<Lookup*>(problem.workspace),
                          problem.batch.num_ids};
  queue.fill_with_zeros(plan.header, sizeof(PlanHeader));
  queue.launch<ListLookups>("list_lookups",
                            PlanArgs{on_card_, problem.batch, plan, sort.input(),
                                     CardFaultRecord::log_of(problem.faults), problem.op});
  sort.run(queue, layout_.total_rows);
}

}  // namespace rowpool::bang
