#pragma once

#include <optional>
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
         const std::optional<Tensor>& given_weights);
  Lookup(const Lookup&) = delete;
  Lookup(Lookup&&) = delete;
  Lookup& operator=(const Lookup&) = delete;
  Lookup& operator=(Lookup&&) = delete;
  ~Lookup() = default;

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
  std::optional<Tensor> weights;
  rowpool_blocks blocks = sized<rowpool_blocks>();
  rowpool_batch batch = sized<rowpool_batch>();
};

}  // namespace rowpool::binding
