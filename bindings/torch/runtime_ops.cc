// The operators about the library itself: what was built, its settings and its fault records.
// Graphs never hold them.
#include <torch/csrc/stable/library.h>

#include <string>
#include <tuple>
#include <vector>

#include "errors.h"
#include "handles.h"

namespace rowpool::binding {
namespace {

std::string version() { return rowpool_version(); }

// The name, the targets and the number of devices. The name is empty if it was not built.
std::tuple<std::string, std::string, int64_t> backend_info(bool gpu) {
  auto info = sized<rowpool_backend_info>();
  const rowpool_status status =
      rowpool_backend_query(gpu ? ROWPOOL_BACKEND_GPU : ROWPOOL_BACKEND_CPU, &info);
  if (status == ROWPOOL_UNSUPPORTED) return {"", "", 0};
  check(status);
  return {info.name, info.targets, info.num_devices};
}

// Unlike backend_info, it leaves the GPU's driver alone, so that the process may still fork.
std::tuple<std::string, std::string> built_for() {
  return {std::string(gpu_vendor()), std::string(gpu_type_name())};
}

void name_private_device(StringHandle name) { set_private_device_name(Text(name).view()); }

std::string device_name(bool gpu, int64_t index) {
  const Device device(gpu ? gpu_type() : DeviceType::CPU, as_int32(index, "index"));
  return rowpool_context_device_name(find_context(device));
}

// `on_device` only names the device. An empty path restores the rules.
void load_profile(const Tensor& on_device, StringHandle path_handle) {
  const std::string path(Text(path_handle).view());
  check(rowpool_context_load_profile(find_context(on_device.device()),
                                     path.empty() ? nullptr : path.c_str()));
}

int64_t count_faults(int64_t record) {
  int64_t count = 0;
  for (rowpool_faults* faults : faults_on_every_device(record)) {
    auto fault = sized<rowpool_fault>();
    check(rowpool_faults_poll(faults, &fault));
    count += fault.count;
  }
  return count;
}

// Clears the record, and returns its count, and one fault's message, operator and kind. The message
// is in bytes, since torch 2.11 leaks each `str` that an operator returns.
std::tuple<int64_t, std::vector<int64_t>, int64_t, int64_t> take_faults(int64_t record) {
  int64_t count = 0;
  auto found = sized<rowpool_fault>();
  for (rowpool_faults* faults : faults_on_every_device(record)) {
    auto fault = sized<rowpool_fault>();
    check(rowpool_faults_take(faults, &fault));
    if (fault.count > 0) found = fault;
    count += fault.count;
  }
  std::vector<int64_t> message;
  for (const char byte : std::string_view(found.message)) {
    message.push_back(static_cast<unsigned char>(byte));
  }
  return {count, message, found.op, found.kind};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def("_version() -> str");
  library.def("_backend_info(bool gpu) -> (str, str, int)");
  library.def("_built_for() -> (str, str)");
  library.def("_name_private_device(str name) -> ()");
  library.def("_device_name(bool gpu, int index) -> str");
  library.def("_load_profile(Tensor on_device, str path) -> ()");
  library.def("_count_faults(int record) -> int");
  library.def("_take_faults(int record) -> (int, int[], int, int)");
  library.def("_gpus_with_fault_records() -> int[]");
}

STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeExplicitAutograd, library) {
  library.impl("_version", TORCH_BOX(&version));
  library.impl("_backend_info", TORCH_BOX(&backend_info));
  library.impl("_built_for", TORCH_BOX(&built_for));
  library.impl("_name_private_device", TORCH_BOX(&name_private_device));
  library.impl("_device_name", TORCH_BOX(&device_name));
  library.impl("_load_profile", TORCH_BOX(&load_profile));
  library.impl("_count_faults", TORCH_BOX(&count_faults));
  library.impl("_take_faults", TORCH_BOX(&take_faults));
  library.impl("_gpus_with_fault_records", TORCH_BOX(&gpus_with_fault_records));
}

}  // namespace rowpool::binding
