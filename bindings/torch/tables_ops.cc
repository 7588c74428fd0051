// The table-batched lookups.
#include <torch/csrc/stable/library.h>

#include "errors.h"
#include "handles.h"
#include "overloads.h"
#include "packed_rows.h"
#include "tables_lookup.h"

namespace rowpool::binding {
namespace {

constexpr int64_t kInt8ScalesBytes = 8;

// Tracers must know a plan's size, so it is a bound for every back end, as in rowpool/_ops.py.
Tensor allocate_plan(const Lookup& lookup) {
  constexpr int64_t kHeaderBytes = 1024;
  constexpr int64_t kBytesPerId = 16;
  return allocate("the plan", {kHeaderBytes + (kBytesPerId * lookup.batch.num_ids)},
                  ScalarType::Byte, lookup.device);
}

Tensor allocate_output(const Lookup& lookup, ScalarType type) {
  const Tables& tables = lookup.tables;
  const int64_t results = tables.pooled ? tables.num_features : 1;
  const int64_t scales = type == ScalarType::Byte ? kInt8ScalesBytes * results : 0;
  return allocate("the output", {lookup.output_rows(), tables.output_dim + scales}, type,
                  lookup.device);
}

class Forward {
 public:
  // With `poll`, throws PastFault if the record is not empty.
  Forward(const Lookup& lookup, int64_t fault_record, bool poll)
      : lookup_(lookup),
        raises_repairs_(lookup.tables.bounds == Bounds::kRefuse && lookup.device.is_cpu()) {
    const bool repairs = lookup.tables.bounds == Bounds::kRepair;
    args_.faults = raises_repairs_ ? cpu_faults_of_this_thread()
                                   : find_faults(lookup.device, fault_record, repairs);
    if (poll) poll_faults(args_.faults);
  }

  void remap(const OptionalTensor& remapping) { set_remapping(args_, remapping, lookup_.device); }

  Tensor also_plan() {
    Tensor plan = allocate_plan(lookup_);
    args_.plan = plan.mutable_data_ptr();
    args_.plan_bytes = bytes_of(plan);
    return plan;
  }

  void run(const Tensor& storage, const HostTensors& host_tensors, const Tensor& output) {
    host_ = host_tensors.describe(lookup_.tables, storage);
    const rowpool_tables* descriptor = lookup_.tables.descriptor.get();
    auto sizes = sized<rowpool_tables_sizes>();
    check(rowpool_tables_query_sizes(descriptor, &lookup_.batch, &sizes));
    const ScalarType type = output.scalar_type();
    const bool int8 = type == ScalarType::Byte;
    args_.output_dtype = int8 ? ROWPOOL_INT8_BACK : float_dtype(type, "output_dtype");
    args_.workspace_bytes = (int8 ? sizes.int8_forward_workspace : sizes.forward_workspace) +
                            (args_.plan == nullptr ? 0 : sizes.plan_workspace);
    const Scratch workspace("the workspace", args_.workspace_bytes, lookup_.device);
    args_.batch = &lookup_.batch;
    args_.storage = storage.const_data_ptr();
    args_.storage_bytes = bytes_of(storage);
    args_.output = output.mutable_data_ptr();
    args_.workspace = workspace.data();
    args_.host = &host_;
    check(rowpool_tables_forward(descriptor, &args_, current_stream(lookup_.device)));
    if (raises_repairs_) raise_faults(args_.faults);
  }

 private:
  const Lookup& lookup_;
  bool raises_repairs_;
  rowpool_host_tables host_{};
  rowpool_forward_args args_ = sized<rowpool_forward_args>();
};

Tensor tables_forward(StringHandle layout, const Tensor& storage, const Tensor& ids,
                      const Tensor& offsets, const OptionalTensor& per_sample_weights,
                      ScalarType output_dtype, int64_t fault_record, bool poll,
                      const OptionalTensor& remapping, const OptionalTensor& host_storage,
                      const OptionalTensor& cache) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  Lookup lookup(tables, storage.device(), ids, offsets, per_sample_weights);
  lookup.use_one_batch_size();
  Forward forward(lookup, fault_record, poll);
  forward.remap(remapping);
  Tensor output = allocate_output(lookup, output_dtype);
  forward.run(storage, {host_storage, cache}, output);
  return output;
}

TensorPair tables_forward_and_plan(StringHandle layout, const Tensor& storage, const Tensor& ids,
                                   const Tensor& offsets, const OptionalTensor& per_sample_weights,
                                   ScalarType output_dtype, int64_t fault_record, bool poll,
                                   const OptionalTensor& host_storage,
                                   const OptionalTensor& cache) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  Lookup lookup(tables, storage.device(), ids, offsets, per_sample_weights);
  lookup.use_one_batch_size();
  Forward forward(lookup, fault_record, poll);
  Tensor output = allocate_output(lookup, output_dtype);
  Tensor plan = forward.also_plan();
  forward.run(storage, {host_storage, cache}, output);
  return {std::move(output), std::move(plan)};
}

// Returns the plan, which is empty unless it `plans`.
Tensor tables_forward_blocks(StringHandle layout, const Tensor& storage, const Tensor& ids,
                             const Tensor& offsets, const OptionalTensor& per_sample_weights,
                             const Tensor& blocks, const Tensor& out, bool plans,
                             int64_t fault_record, bool poll, const OptionalTensor& host_storage,
                             const OptionalTensor& cache) {
  const Tables& tables = tables_in(storage, Text(layout).view());
  Lookup lookup(tables, storage.device(), ids, offsets, per_sample_weights);
  lookup.use_blocks(blocks, out, "out");
  Forward forward(lookup, fault_record, poll);
  Tensor plan =
      plans ? forward.also_plan() : allocate("the plan", {0}, ScalarType::Byte, lookup.device);
  forward.run(storage, {host_storage, cache}, out);
  return plan;
}

// Lets a module refuse tables that cannot run before it allocates them.
void check_tables(StringHandle layout, ScalarType dtype, bool gpu) {
  const Text text(layout);
  if (gpu) check_served(gpu_type());
  // Without a CPU back end the first call checks them, since to do so here would open a GPU.
  auto info = sized<rowpool_backend_info>();
  if (rowpool_backend_query(ROWPOOL_BACKEND_CPU, &info) == ROWPOOL_UNSUPPORTED) return;
  make_tables(find_context(DeviceType::CPU), text.view(), storage_dtype(dtype, "dtype"));
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "tables_forward", TORCH_BOX(&tables_forward));
  implement_lookup(library, "_tables_forward_and_plan", TORCH_BOX(&tables_forward_and_plan));
  implement_lookup(library, "tables_forward_blocks", TORCH_BOX(&tables_forward_blocks));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  const auto define = [&](const char* name, const char* own, const char* after_record,
                          const char* result) {
    const std::string before_record = concat(
        "(str layout, Tensor storage, Tensor ids, Tensor offsets, Tensor? per_sample_weights, ",
        own);
    define_overloads(library, name, before_record.c_str(),
                     concat(after_record, kHostRowsSchema, ") -> ", result));
  };
  define("tables_forward", "ScalarType output_dtype, ", "bool poll=False, Tensor? remapping=None, ",
         "Tensor");
  define("_tables_forward_and_plan", "ScalarType output_dtype, ", "bool poll, ",
         "(Tensor, Tensor)");
  define("tables_forward_blocks", "Tensor blocks, Tensor(a!) out, bool plans, ", "bool poll, ",
         "Tensor");
  library.def("_check_tables(str layout, ScalarType dtype, bool gpu) -> ()");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)
STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeExplicitAutograd, library) {
  library.impl("_check_tables", TORCH_BOX(&check_tables));
}

}  // namespace rowpool::binding
