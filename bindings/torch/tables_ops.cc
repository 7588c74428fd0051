// The table-batched operators.
#include <torch/csrc/stable/library.h>

#include <optional>

#include "errors.h"
#include "handles.h"
#include "lookups.h"
#include "packed_rows.h"
#include "tensors.h"

namespace rowpool::binding {
namespace {

constexpr int64_t kInt8ScalesBytes = 8;

rowpool_dtype storage_dtype(ScalarType type, const char* name) {
  return type == ScalarType::Byte ? kPacked : float_dtype(type, name);
}

// The arguments that forward and update share, checked. It keeps any contiguous copies alive.
struct Lookup {
  Lookup(const Text& layout, const Tensor& storage, const Tensor& given_ids,
         const Tensor& given_offsets, const std::optional<Tensor>& given_weights)
      : device(storage.device()),
        tables(find_tables(device, layout.view(), storage_dtype(storage.scalar_type(), "storage"))),
        ids(check_vector(given_ids, "ids", device)),
        offsets(check_vector(given_offsets, "offsets", device)) {
    require(storage.is_contiguous(), "storage is not contiguous");
    const int64_t num_bags = offsets.numel() - 1;
    require(num_bags >= 0 && num_bags % tables.num_features == 0, "offsets has ", offsets.numel(),
            " elements; it must have features * batch_size + 1, and there are ",
            tables.num_features, " features");
    batch.batch_size = num_bags / tables.num_features;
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
    check(rowpool_tables_query_sizes(tables.descriptor.get(), &batch, &sizes));
  }

  [[nodiscard]] int64_t output_rows() const {
    return tables.pooled ? batch.batch_size : batch.num_ids;
  }

  [[nodiscard]] int64_t int8_output_columns() const {
    return tables.output_dim + (kInt8ScalesBytes * (tables.pooled ? tables.num_features : 1));
  }

  Device device;
  const Tables& tables;
  Tensor ids;
  Tensor offsets;
  std::optional<Tensor> weights;
  rowpool_batch batch = sized<rowpool_batch>();
  rowpool_tables_sizes sizes = sized<rowpool_tables_sizes>();
};

// A slice of wider rows, as the backward of torch.cat gives, is read where it lies.
Tensor check_gradient(const Tensor& gradient, const Lookup& lookup) {
  check_device(gradient, "gradient", lookup.device);
  const int64_t rows = lookup.output_rows();
  const int64_t columns = lookup.tables.output_dim;
  require(gradient.dim() == 2 && gradient.size(0) == rows && gradient.size(1) == columns,
          "gradient has shape ", ShapeOf{gradient}, "; it must be [", rows, ", ", columns, ']');
  return gradient.stride(1) == 1 && gradient.stride(0) >= columns ? gradient : contiguous(gradient);
}

void* scalar_address(const Tensor& scalar, const char* name, Device device, ScalarType type) {
  check_buffer(scalar, name, device, type);
  require(scalar.numel() == 1, name, " has shape ", ShapeOf{scalar}, "; it must be a scalar");
  return scalar.data_ptr();
}

void make_plan(const Lookup& lookup, const Scratch& plan, void* stream) {
  const Scratch workspace("the plan's workspace", lookup.sizes.plan_workspace, lookup.device);
  auto args = sized<rowpool_plan_args>();
  args.batch = &lookup.batch;
  args.plan = plan.data();
  args.plan_bytes = lookup.sizes.plan;
  args.workspace = workspace.data();
  args.workspace_bytes = lookup.sizes.plan_workspace;
  // No fault record: forward has already reported these ids.
  check(rowpool_tables_plan(lookup.tables.descriptor.get(), &args, stream));
}

void plan_and_update(const Lookup& lookup, const Tensor& gradient,
                     const rowpool_optimizer& optimizer, const Tensor& storage) {
  auto piece = sized<rowpool_update_piece>();
  piece.batch = &lookup.batch;
  piece.gradient = gradient.const_data_ptr();
  piece.gradient_stride = gradient.is_contiguous() ? 0 : gradient.stride(0);
  piece.gradient_dtype = float_dtype(gradient.scalar_type(), "gradient");

  void* stream = current_stream(lookup.device);
  const Scratch plan("the plan", lookup.sizes.plan, lookup.device);
  make_plan(lookup, plan, stream);
  piece.plan = plan.data();
  piece.plan_bytes = lookup.sizes.plan;

  const rowpool_tables* descriptor = lookup.tables.descriptor.get();
  auto args = sized<rowpool_update_args>();
  args.pieces = &piece;
  args.num_pieces = 1;
  args.optimizer = &optimizer;
  args.storage = storage.mutable_data_ptr();
  args.storage_bytes = bytes_of(storage);
  check(rowpool_tables_query_update_workspace(descriptor, args.num_pieces, lookup.batch.num_ids,
                                              &args.workspace_bytes));
  const Scratch workspace("the update's workspace", args.workspace_bytes, lookup.device);
  args.workspace = workspace.data();
  check(rowpool_tables_update(descriptor, &args, stream));
}

Tensor tables_forward(StringHandle layout, const Tensor& storage, const Tensor& ids,
                      const Tensor& offsets, const std::optional<Tensor>& per_sample_weights,
                      ScalarType output_dtype, int64_t fault_record, bool poll,
                      const std::optional<Tensor>& remapping) {
  const Lookup lookup(Text(layout), storage, ids, offsets, per_sample_weights);
  auto args = sized<rowpool_forward_args>();
  const Bounds bounds = lookup.tables.bounds;
  const bool raises_repairs = bounds == Bounds::kRefuse && lookup.device.is_cpu();
  args.faults = raises_repairs
                    ? cpu_faults_of_this_thread()
                    : find_faults(lookup.device, fault_record, bounds == Bounds::kRepair);
  if (poll) poll_faults(args.faults);
  set_remapping(args, remapping, lookup.device);
  const bool int8 = output_dtype == ScalarType::Byte;
  args.output_dtype = int8 ? ROWPOOL_INT8_BACK : float_dtype(output_dtype, "output_dtype");
  args.workspace_bytes =
      int8 ? lookup.sizes.int8_forward_workspace : lookup.sizes.forward_workspace;
  const int64_t columns = int8 ? lookup.int8_output_columns() : lookup.tables.output_dim;
  Tensor output =
      allocate("the output", {lookup.output_rows(), columns}, output_dtype, lookup.device);
  const Scratch workspace("the workspace", args.workspace_bytes, lookup.device);
  args.batch = &lookup.batch;
  args.storage = storage.const_data_ptr();
  args.storage_bytes = bytes_of(storage);
  args.output = output.mutable_data_ptr();
  args.workspace = workspace.data();
  void* stream = current_stream(lookup.device);
  check(rowpool_tables_forward(lookup.tables.descriptor.get(), &args, stream));
  if (raises_repairs) raise_faults(args.faults);
  return output;
}

void tables_update(StringHandle layout, const Tensor& storage, const Tensor& ids,
                   const Tensor& offsets, const std::optional<Tensor>& per_sample_weights,
                   const Tensor& gradient, const std::optional<Tensor>& row_state,
                   const Tensor& step, const Tensor& seed, const Tensor& learning_rate,
                   int64_t optimizer_kind, double epsilon, bool stochastic_rounding) {
  const Lookup lookup(Text(layout), storage, ids, offsets, per_sample_weights);
  const Device device = lookup.device;
  auto optimizer = sized<rowpool_optimizer>();
  optimizer.kind = static_cast<rowpool_optimizer_kind>(optimizer_kind);
  optimizer.rounding = stochastic_rounding ? ROWPOOL_ROUNDING_STOCHASTIC : ROWPOOL_ROUNDING_NEAREST;
  optimizer.learning_rate = static_cast<const float*>(
      scalar_address(learning_rate, "learning_rate", device, ScalarType::Float));
  optimizer.step = static_cast<int64_t*>(scalar_address(step, "step", device, ScalarType::Long));
  optimizer.seed =
      static_cast<const int64_t*>(scalar_address(seed, "seed", device, ScalarType::Long));
  optimizer.epsilon = static_cast<float>(epsilon);
  if (row_state) {
    check_buffer(*row_state, "row_state", device, ScalarType::Float);
    optimizer.row_state = row_state->mutable_data_ptr<float>();
    optimizer.row_state_bytes = bytes_of(*row_state);
  }
  plan_and_update(lookup, check_gradient(gradient, lookup), optimizer, storage);
}

// Lets a module refuse tables that cannot run before it allocates them.
void check_tables(StringHandle layout, ScalarType dtype, bool gpu) {
  using torch::headeronly::DeviceType;
  const Text text(layout);
  check_built_for(gpu ? DeviceType::CUDA : DeviceType::CPU);
  make_tables(find_context(DeviceType::CPU), text.view(), storage_dtype(dtype, "dtype"));
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "tables_forward", TORCH_BOX(&tables_forward));
  library.impl("tables_update", TORCH_BOX(&tables_update));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  define_overloads(library, "tables_forward",
                   "(str layout, Tensor storage, Tensor ids, Tensor offsets, "
                   "Tensor? per_sample_weights, ScalarType output_dtype, ",
                   "bool poll=False, Tensor? remapping=None) -> Tensor");
  library.def(
      "tables_update(str layout, Tensor(a!) storage, Tensor ids, Tensor offsets, "
      "Tensor? per_sample_weights, Tensor gradient, Tensor(b!)? row_state, Tensor(c!) step, "
      "Tensor seed, Tensor learning_rate, int optimizer_kind, float epsilon, "
      "bool stochastic_rounding) -> ()");
  library.def("_check_tables(str layout, ScalarType dtype, bool gpu) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(rowpool, CPU, library) { implement(library); }
STABLE_TORCH_LIBRARY_IMPL(rowpool, CUDA, library) { implement(library); }
STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeExplicitAutograd, library) {
  library.impl("_check_tables", TORCH_BOX(&check_tables));
}

}  // namespace rowpool::binding
