#pragma once

#include <string_view>

#include "errors.h"
#include "layout.h"
#include "tensors.h"

// What the table-batched operators share.
namespace rowpool::binding {

rowpool_dtype storage_dtype(ScalarType type, const char* name);
// The descriptor of `layout`, for the device and the type of `storage`.
const Tables& tables_in(const Tensor& storage, std::string_view layout);

// A checked batch. It keeps any contiguous copies alive, and points into itself.
struct Lookup {
  Lookup(const Tables& of, Device where, const Tensor& given_ids, const Tensor& given_offsets,
         const OptionalTensor& given_weights);
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;

  // One of these three follows the constructor.
  void use_one_batch_size();
  // `table` holds first_bags and then output_offsets.
  void use_blocks(const Tensor& table);
  // `flat` is the output, or its gradient.
  void use_blocks(const Tensor& table, const Tensor& flat, const char* name);

  [[nodiscard]] int64_t output_rows() const {
    return tables.pooled ? batch.batch_size : batch.num_ids;
  }

  const Tables& tables;
  Device device;
  Tensor ids;
  Tensor offsets;
  OptionalTensor weights;
  rowpool_blocks blocks = sized<rowpool_blocks>();
  rowpool_batch batch = sized<rowpool_batch>();
};

// The last arguments of the operators that reach tables in host memory. On a GPU the storage and
// the moments are tensors of that GPU over pinned memory.
struct HostTensors {
  OptionalTensor storage;
  OptionalTensor cache;
  OptionalTensor first_moment{};
  OptionalTensor second_moment{};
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
