#include "conformance/harness/host_tables.h"

namespace conformance {

rowpool_status try_host_table(const Device& device) {
  auto table = sized<rowpool_table>();
  table.rows = table.dim = 1;
  table.dtype = ROWPOOL_FLOAT32;
  table.location = ROWPOOL_LOCATION_HOST;
  auto options = sized<rowpool_tables_options>();
  options.tables = &table;
  options.num_tables = 1;
  rowpool_tables* made = nullptr;
  const rowpool_status status =
      rowpool_tables_create(Queue::shared(device).context.get(), &options, &made);
  rowpool_tables_destroy(made);
  return status;
}

std::vector<Device> devices_with_host_tables() {
  std::vector<Device> devices;
  for (const Device& device : all_devices()) {
    if (try_host_table(device) != ROWPOOL_UNSUPPORTED) devices.push_back(device);
  }
  return devices;
}

}  // namespace conformance
