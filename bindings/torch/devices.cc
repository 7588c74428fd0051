#include "devices.h"

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

#include "errors.h"

namespace rowpool::binding {
namespace {

constexpr std::string_view type_name_of(std::string_view vendor) {
  if (vendor == "bang" || vendor == "bang-model") return "mlu";
  return vendor == "musa" || vendor == "emulator" ? vendor : "cuda";
}

constexpr std::string_view kVendor = ROWPOOL_GPU;
constexpr std::string_view kTypeName = type_name_of(kVendor);
constexpr DeviceType kType = kTypeName == "cuda" ? DeviceType::CUDA : DeviceType::PrivateUse1;

// Written once, as Python imports Rowpool.
std::string& private_device_name() {
  static std::string name = "privateuseone";
  return name;
}

bool torch_knows_type_name() {
  uint32_t type = 0;
  int32_t index = 0;
  return torch_parse_device_string(std::string(kTypeName).c_str(), &type, &index) ==
         AOTI_TORCH_SUCCESS;
}

void* find_loaded(const char* library) { return dlopen(library, RTLD_LAZY | RTLD_NOLOAD); }

// PyTorch's own comes first. A vendor's plug-in is loaded apart from it, under names that change.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths = {"libtorch.so"};
  const auto add = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

using StreamGetter = AOTITorchError (*)(int32_t device, void** stream);

// Only the vendor's PyTorch has this function, so it cannot be linked to.
StreamGetter find_stream_getter() {
  const std::string name = concat("aoti_torch_get_current_", kTypeName, "_stream");
  for (const std::string& path : loaded_libraries()) {
    void* library = find_loaded(path.c_str());
    if (library == nullptr) continue;
    if (void* getter = dlsym(library, name.c_str())) return reinterpret_cast<StreamGetter>(getter);
    dlclose(library);
  }
  throw std::runtime_error(
      concat("this build of PyTorch has no ", kTypeName, " streams: it lacks ", name));
}

}  // namespace

std::string_view gpu_vendor() { return kVendor; }
DeviceType gpu_type() { return kType; }
std::string_view gpu_type_name() { return kTypeName; }

void set_private_device_name(std::string_view name) { private_device_name() = name; }

std::ostream& operator<<(std::ostream& out, const NameOf& name) {
  const Device device = name.device;
  if (device.is_cpu()) return out << "cpu";
  if (device.is_cuda()) {
    out << "cuda";
  } else if (device.type() == DeviceType::PrivateUse1) {
    out << private_device_name();
  } else {
    out << "another kind of device";
  }
  return device.has_index() ? out << ':' << device.index() : out;
}

void check_served(Device device) {
  if (device.is_cpu()) return;
  expect(kVendor != "none", "this Rowpool is CPU-only: it was built with no GPU back end. To use ",
         NameOf{device}, ", install it again with ROWPOOL_GPU set to that device's vendor, or for ",
         "NVIDIA with nvcc on PATH.");
  const std::string built = concat("this Rowpool was built with ROWPOOL_GPU=", kVendor);
  expect(device.type() == kType && (device.is_cuda() || torch_knows_type_name()), built,
         ", so it serves cpu and ", kTypeName, ", but not ", NameOf{device});
  // Another runtime's streams and addresses would mean nothing to ours.
  const bool is_rocm = find_loaded("libtorch_hip.so") != nullptr;
  expect(!device.is_cuda() || is_rocm == (kVendor == "hip"), built, ", but this PyTorch is ",
         is_rocm ? "" : "not ", "built for ROCm, so it cannot serve ", NameOf{device});
}

void* current_stream(Device device) {
  if (device.is_cpu()) return nullptr;
  static const StreamGetter kGetStream = find_stream_getter();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(kGetStream(device.index(), &stream));
  return stream;
}

}  // namespace rowpool::binding
