#include "tables_lookup.h"

#include "handles.h"

namespace rowpool::binding {

rowpool_dtype storage_dtype(ScalarType type, const char* name) {
  return type == ScalarType::Byte ? kPacked : float_dtype(type, name);
}

const Tables& tables_in(const Tensor& storage, std::string_view layout) {
  require(storage.is_contiguous(), "storage is not contiguous");
  return find_tables(storage.device(), layout, storage_dtype(storage.scalar_type(), "storage"));
}

Lookup::Lookup(const Tables& of, Device where, const Tensor& given_ids, const Tensor& given_offsets,
               const OptionalTensor& given_weights)
    : tables(of),
      device(where),
      ids(check_vector(check_id_count(given_ids, "ids"), "ids", device)),
      offsets(check_vector(given_offsets, "offsets", device)) {
  batch.ids = ids.const_data_ptr();
  batch.num_ids = ids.numel();
  batch.id_dtype = index_dtype(ids.scalar_type(), "ids");
  batch.offsets = offsets.const_data_ptr();
  batch.offset_dtype = index_dtype(offsets.scalar_type(), "offsets");
  if (given_weights) {
    require(tables.pooled, "per_sample_weights is given, but pooling is \"none\"");
    constexpr const char* kName = "per_sample_weights";
    weights = as_float32(check_vector(*given_weights, kName, device), kName);
    require(weights->numel() == batch.num_ids, "per_sample_weights has ", weights->numel(),
            " elements, but ids has ", batch.num_ids);
    batch.weights = weights->const_data_ptr<float>();
  }
}

void Lookup::use_one_batch_size() {
  const int64_t num_bags = offsets.numel() - 1;
  require(num_bags >= 0 && num_bags % tables.num_features == 0, "offsets has ", offsets.numel(),
          " elements; it must have features * batch_size + 1, and there are ", tables.num_features,
          " features");
  batch.batch_size = num_bags / tables.num_features;
}

void Lookup::use_blocks(const Tensor& table) {
  check_buffer(table, "blocks", device, ScalarType::Long);
  const int64_t count = table.numel() / 2;
  require(table.numel() % 2 == 1 && count % tables.num_features == 0, "blocks has ", table.numel(),
          " elements; it must have 2 * features * parts + 1, and there are ", tables.num_features,
          " features");
  blocks.num_bags = offsets.numel() - 1;
  blocks.parts = count / tables.num_features;
  blocks.first_bags = table.const_data_ptr<int64_t>();
  blocks.output_offsets = blocks.first_bags + count + 1;
  batch.blocks = &blocks;
}

void Lookup::use_blocks(const Tensor& table, const Tensor& flat, const char* name) {
  use_blocks(table);
  check_device(flat, name, device);
  require(flat.dim() == 1 && flat.is_contiguous(), name, " has shape ", ShapeOf{flat},
          "; with blocks it must be 1-D and contiguous");
  blocks.output_size = flat.numel();
}

rowpool_host_tables HostTensors::describe(const Tables& tables,
                                          const Tensor& device_storage) const {
  auto host = sized<rowpool_host_tables>();
  if (!tables.has_host_tables) return host;
  require(storage.has_value(),
          "host_storage is None, but a table is in host memory: such tables run only eagerly");
  const Device device = device_storage.device();
  set_buffer(storage, "host_storage", device, device_storage.scalar_type(), host.storage,
             host.storage_bytes);
  set_buffer(cache, "cache", device, ScalarType::Byte, host.cache, host.cache_bytes);
  set_buffer(first_moment, "host_first_moment", device, ScalarType::Float, host.first_moment,
             host.first_moment_bytes);
  set_buffer(second_moment, "host_second_moment", device, ScalarType::Float, host.second_moment,
             host.second_moment_bytes);
  host.caches_moments = caches_moments ? 1 : 0;
  return host;
}

}  // namespace rowpool::binding
