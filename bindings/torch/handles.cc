#include "handles.h"

#include <torch/csrc/stable/ops.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "errors.h"

namespace rowpool::binding {
namespace {

struct DeviceHandles {
  rowpool_context* context = nullptr;
  // Ordered, since comparing a long layout is several times faster than hashing it.
  std::map<rowpool_dtype, std::map<std::string, Tables, std::less<>>> tables;
  std::map<int64_t, rowpool_faults*> faults;
};

struct Registry {
  std::mutex mutex;
  std::map<std::pair<DeviceType, int32_t>, DeviceHandles> devices;  // The CPU's index is -1.
};

Registry& registry() {
  static auto* const kInstance = new Registry;
  return *kInstance;
}

void run_on_torch_threads(void* /*pool*/, int64_t count, void (*task)(void*, int64_t),
                          void* task_data) {
  torch::stable::parallel_for(0, count, /*grain_size=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) task(task_data, index);
  });
}

// The caller holds the registry's mutex.
DeviceHandles& open(Device device) {
  DeviceHandles& handles =
      registry().devices[{device.type(), device.is_cpu() ? -1 : device.index()}];
  if (handles.context != nullptr) return handles;
  check_served(device);
  auto options = sized<rowpool_context_options>();
  if (device.is_cpu()) {
    options.backend = ROWPOOL_BACKEND_CPU;
    options.parallel_for = run_on_torch_threads;
  } else {
    options.backend = ROWPOOL_BACKEND_GPU;
    options.device = device.index();
  }
  check(rowpool_context_create(&options, &handles.context));
  return handles;
}

rowpool_faults* make_faults(const rowpool_context* context) {
  rowpool_faults* faults = nullptr;
  check(rowpool_faults_create(context, &faults));
  return faults;
}

}  // namespace

rowpool_context* find_context(Device device) {
  const std::scoped_lock lock(registry().mutex);
  return open(device).context;
}

const Tables& find_tables(Device device, std::string_view layout, rowpool_dtype dtype) {
  const std::scoped_lock lock(registry().mutex);
  DeviceHandles& handles = open(device);
  auto& known = handles.tables[dtype];
  if (const auto found = known.find(layout); found != known.end()) return found->second;
  return known.emplace(layout, make_tables(handles.context, layout, dtype)).first->second;
}

rowpool_faults* find_faults(Device device, int64_t record, bool repairs) {
  if ((device.is_cpu() && !repairs) || record < 0) return nullptr;
  const std::scoped_lock lock(registry().mutex);
  DeviceHandles& handles = open(device);
  if (const auto found = handles.faults.find(record); found != handles.faults.end()) {
    return found->second;
  }
  rowpool_faults* faults = make_faults(handles.context);
  return handles.faults[record] = faults;
}

rowpool_faults* cpu_faults_of_this_thread() {
  thread_local const std::unique_ptr<rowpool_faults, decltype(&rowpool_faults_destroy)> kFaults(
      make_faults(find_context(DeviceType::CPU)), rowpool_faults_destroy);
  return kFaults.get();
}

std::vector<rowpool_faults*> faults_on_every_device(int64_t record) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<rowpool_faults*> records;
  for (const auto& [device, handles] : registry().devices) {
    const auto found = handles.faults.find(record);
    if (found != handles.faults.end()) records.push_back(found->second);
  }
  return records;
}

std::vector<int64_t> gpus_with_fault_records() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<int64_t> gpus;
  for (const auto& [device, handles] : registry().devices) {
    const int32_t index = device.second;
    if (index >= 0 && !handles.faults.empty()) gpus.push_back(index);
  }
  return gpus;
}

}  // namespace rowpool::binding
