#include <cstdio>

#include "api/boundary.h"
#include "ops/arguments.h"

using namespace rowpool;

namespace {

void report(rowpool_faults* faults, rowpool_fault* destination, bool clear) {
  FaultRecord& record = *deref(faults, "faults").record;
  write_struct(destination, "fault", {});  // A refused struct must not cost the record its fault.
  const auto [count, fault] = record.poll(clear);
  if (count == 0) return;
  rowpool_fault found{0, count, fault.op, fault.kind, fault.table, fault.position, fault.value, {}};
  std::snprintf(found.message, sizeof(found.message), "%s", describe(fault).c_str());
  write_struct(destination, "fault", found);
}

}  // namespace

FaultRecord* rowpool::check_faults(const rowpool_faults* faults, const rowpool_context& context) {
  if (faults == nullptr) return nullptr;
  const rowpool_context& owner = faults->context;
  require(owner.backend == context.backend && owner.index == context.index,
          "faults belongs to device ", owner.index, " (", owner.device->name(), "), not to device ",
          context.index, " (", context.device->name(), ')');
  return faults->record.get();
}

rowpool_status rowpool_faults_create(const rowpool_context* context, rowpool_faults** faults) {
  return guarded(__func__, [&] {
    deref(faults, "faults") = nullptr;
    const rowpool_context& owner = deref(context, "context");
    *faults = new rowpool_faults{owner, owner.device->make_fault_record()};
  });
}

void rowpool_faults_destroy(rowpool_faults* faults) { delete faults; }

rowpool_status rowpool_faults_poll(rowpool_faults* faults, rowpool_fault* fault) {
  return guarded(__func__, [&] { report(faults, fault, /*clear=*/false); });
}

rowpool_status rowpool_faults_take(rowpool_faults* faults, rowpool_fault* fault) {
  return guarded(__func__, [&] { report(faults, fault, /*clear=*/true); });
}
