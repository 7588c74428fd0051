#pragma once

#include <optional>

#include "errors.h"
#include "layout.h"
#include "tensors.h"

namespace rowpool::binding {

// The last arguments of the operators that reach tables in host memory. On a GPU the storage and
// the moments are tensors of that GPU over pinned memory.
struct HostTensors {
  std::optional<Tensor> storage;
  std::optional<Tensor> cache;
  std::optional<Tensor> first_moment{};
  std::optional<Tensor> second_moment{};
  bool caches_moments = false;

  // `device_storage` gives the device and the rows' type.
  [[nodiscard]] rowpool_host_tables describe(const Tables& tables,
                                             const Tensor& device_storage) const;
};

constexpr const char* kHostRowsSchema = "Tensor? host_storage=None, Tensor? cache=None";
constexpr const char* kHostStateSchema =
    "Tensor(f!)? host_storage=None, Tensor(g!)? cache=None, Tensor(h!)? host_first_moment=None, "
    "Tensor(i!)? host_second_moment=None, bool caches_moments=False";

}  // namespace rowpool::binding
