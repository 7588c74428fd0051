#include <torch/csrc/stable/library.h>

#include <string>

#include "errors.h"
#include "handles.h"

namespace rowpool::binding {
namespace {

// `on_device` only names the device. An empty path restores the rules.
void load_profile(const Tensor& on_device, StringHandle path_handle) {
  const std::string path(Text(path_handle).view());
  check(rowpool_context_load_profile(find_context(on_device.device()),
                                     path.empty() ? nullptr : path.c_str()));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def("_load_profile(Tensor on_device, str path) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeExplicitAutograd, library) {
  library.impl("_load_profile", TORCH_BOX(&load_profile));
}

}  // namespace rowpool::binding
