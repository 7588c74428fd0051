// The backward of the table-batched lookups: an update, or gradients.
#include <torch/csrc/stable/library.h>

#include <charconv>
#include <list>
#include <vector>

#include "errors.h"
#include "tables_lookup.h"

namespace rowpool::binding {
namespace {

// For each call in turn: ids, offsets, per_sample_weights, blocks, plan and gradient.
using PieceTensors = std::vector<OptionalTensor>;
enum Field : uint8_t { kIds, kOffsets, kWeights, kBlocks, kPlan, kGradient, kFields };

const Tensor& present(const OptionalTensor& tensor, const char* name) {
  if (!tensor) throw std::invalid_argument(concat("a piece has no ", name));
  return *tensor;
}

// A slice of wider rows, as the backward of torch.cat gives, is read where it lies.
Tensor check_gradient(const Tensor& gradient, const Lookup& lookup) {
  check_device(gradient, "gradient", lookup.device);
  const int64_t rows = lookup.output_rows();
  const int64_t columns = lookup.tables.output_dim;
  require(gradient.dim() == 2 && gradient.size(0) == rows && gradient.size(1) == columns,
          "gradient has shape ", ShapeOf{gradient}, "; it must be [", rows, ", ", columns, ']');
  return gradient.stride(1) == 1 && gradient.stride(0) >= columns ? gradient : contiguous(gradient);
}

// Checked pieces. It keeps any contiguous copies alive.
class Pieces {
 public:
  Pieces(const Text& layout, const Tensor& storage, const PieceTensors& tensors)
      : tables(tables_in(storage, layout.view())), device(storage.device()) {
    require(!tensors.empty() && tensors.size() % kFields == 0, "pieces has ", tensors.size(),
            " entries; it must have ", int{kFields}, " for each call");
    for (size_t first = 0; first < tensors.size(); first += kFields) add(&tensors[first]);
  }

  // Fills what an update and a gradient share, and returns the workspace.
  template <class Args>
  Scratch describe(Args& args) const {
    args.pieces = list.data();
    args.num_pieces = static_cast<int64_t>(list.size());
    check(rowpool_tables_query_update_workspace(tables.descriptor.get(), args.num_pieces, num_ids,
                                                &args.workspace_bytes));
    Scratch workspace("the update's workspace", args.workspace_bytes, device);
    args.workspace = workspace.data();
    return workspace;
  }

  const Tables& tables;
  Device device;
  int64_t num_ids = 0;
  std::vector<rowpool_update_piece> list;

 private:
  void add(const OptionalTensor* fields) {
    Lookup& lookup = lookups_.emplace_back(tables, device, present(fields[kIds], "ids"),
                                           present(fields[kOffsets], "offsets"), fields[kWeights]);
    const Tensor& given = present(fields[kGradient], "gradient");
    if (const auto& blocks = fields[kBlocks]) {
      lookup.use_blocks(*blocks, gradients_.emplace_back(contiguous(given)), "gradient");
    } else {
      lookup.use_one_batch_size();
      gradients_.push_back(check_gradient(given, lookup));
    }
    const Tensor& gradient = gradients_.back();
    rowpool_update_piece& piece = list.emplace_back(sized<rowpool_update_piece>());
    piece.batch = &lookup.batch;
    piece.gradient = gradient.const_data_ptr();
    piece.gradient_stride = gradient.is_contiguous() ? 0 : gradient.stride(0);
    piece.gradient_dtype = float_dtype(gradient.scalar_type(), "gradient");
    if (const auto& plan = fields[kPlan]) {
      check_buffer(*plan, "plan", device, ScalarType::Byte);
      piece.plan = plan->const_data_ptr();
      piece.plan_bytes = bytes_of(*plan);
    }
    num_ids += lookup.batch.num_ids;
  }

  std::list<Lookup> lookups_;
  std::vector<Tensor> gradients_;
};

// `rule` is the text that python/rowpool/_rules.py writes. One string is quicker to pass than ten
// numbers, and compilers take it as a constant.
rowpool_optimizer read_rule(std::string_view rule) {
  const char* next = rule.data();
  const char* end = rule.data() + rule.size();
  const auto read = [&](auto&... fields) {
    const auto read_one = [&](auto& field) {
      if (next != end && *next == ' ') ++next;
      const auto parsed = std::from_chars(next, end, field);
      next = parsed.ptr;
      return parsed.ec == std::errc();
    };
    require((read_one(fields) && ...) && next == end, "rule is '", rule, "'; it must be ",
            sizeof...(fields), " numbers");
  };
  auto found = sized<rowpool_optimizer>();
  read(found.kind, found.rounding, found.decoupled_decay, found.epsilon, found.beta1, found.beta2,
       found.momentum, found.trust, found.weight_decay, found.max_norm);
  return found;
}

template <class Value>
Value* scalar_address(const Tensor& scalar, const char* name, Device device, ScalarType type) {
  check_buffer(scalar, name, device, type);
  require(scalar.numel() == 1, name, " has shape ", ShapeOf{scalar}, "; it must be a scalar");
  return static_cast<Value*>(scalar.data_ptr());
}

void tables_update(StringHandle layout, StringHandle rule, double max_gradient,
                   const Tensor& storage, const OptionalTensor& row_state,
                   const OptionalTensor& first_moment, const OptionalTensor& second_moment,
                   const Tensor& step, const Tensor& seed, const Tensor& learning_rate,
                   const PieceTensors& tensors, const OptionalTensor& host_storage,
                   const OptionalTensor& cache, const OptionalTensor& host_first_moment,
                   const OptionalTensor& host_second_moment, bool caches_moments) {
  const Text rule_text(rule);
  const Pieces pieces(Text(layout), storage, tensors);
  const Device device = pieces.device;
  rowpool_optimizer optimizer = read_rule(rule_text.view());
  optimizer.learning_rate =
      scalar_address<float>(learning_rate, "learning_rate", device, ScalarType::Float);
  optimizer.step = scalar_address<int64_t>(step, "step", device, ScalarType::Long);
  optimizer.seed = scalar_address<int64_t>(seed, "seed", device, ScalarType::Long);
  const auto set_state = [&](const OptionalTensor& state, const char* name, float*& data,
                             size_t& bytes) {
    set_buffer(state, name, device, ScalarType::Float, data, bytes);
  };
  set_state(row_state, "row_state", optimizer.row_state, optimizer.row_state_bytes);
  set_state(first_moment, "first_moment", optimizer.first_moment, optimizer.first_moment_bytes);
  set_state(second_moment, "second_moment", optimizer.second_moment, optimizer.second_moment_bytes);

  const rowpool_host_tables host =
      HostTensors{host_storage, cache, host_first_moment, host_second_moment, caches_moments}
          .describe(pieces.tables, storage);
  auto args = sized<rowpool_update_args>();
  const Scratch workspace = pieces.describe(args);
  args.optimizer = &optimizer;
  args.host = &host;
  args.storage = storage.mutable_data_ptr();
  args.storage_bytes = bytes_of(storage);
  args.max_gradient = max_gradient;
  check(rowpool_tables_update(pieces.tables.descriptor.get(), &args, current_stream(device)));
}

void write_gradient(const Pieces& pieces, double max_gradient, const Tensor& output,
                    int64_t* sparse_rows) {
  auto args = sized<rowpool_gradient_args>();
  const Scratch workspace = pieces.describe(args);
  args.output = output.mutable_data_ptr();
  args.output_bytes = bytes_of(output);
  args.sparse_rows = sparse_rows;
  args.max_gradient = max_gradient;
  void* stream = current_stream(pieces.device);
  check(rowpool_tables_gradient(pieces.tables.descriptor.get(), &args, stream));
}

Tensor tables_dense_gradient(StringHandle layout, double max_gradient, const Tensor& storage,
                             const PieceTensors& tensors) {
  const Pieces pieces(Text(layout), storage, tensors);
  Tensor output = allocate_like("the tables' gradient", storage.sizes(), storage);
  write_gradient(pieces, max_gradient, output, nullptr);
  return output;
}

// The rows' numbers and their gradients.
TensorPair tables_sparse_gradient(StringHandle layout, double max_gradient, const Tensor& storage,
                                  const PieceTensors& tensors) {
  const Pieces pieces(Text(layout), storage, tensors);
  require(storage.dim() == 2, "storage has shape ", ShapeOf{storage}, "; it must be [rows, dim]");
  const int64_t count = pieces.num_ids;
  Tensor rows = allocate("the gradient's rows", {1, count}, ScalarType::Long, pieces.device);
  Tensor values = allocate_like("the tables' gradient", {count, storage.size(1)}, storage);
  // With no ids the rows' address is null, which would ask for a dense gradient.
  if (count > 0) write_gradient(pieces, max_gradient, values, rows.mutable_data_ptr<int64_t>());
  return {std::move(rows), std::move(values)};
}

Tensor tables_weights_gradient(StringHandle layout, double max_gradient, const Tensor& storage,
                               const PieceTensors& tensors, const OptionalTensor& host_storage,
                               const OptionalTensor& cache) {
  const Pieces pieces(Text(layout), storage, tensors);
  require(pieces.list.size() == 1, "there are ", pieces.list.size(), " pieces; there must be one");
  Tensor output =
      allocate("the weights' gradient", {pieces.num_ids}, ScalarType::Float, pieces.device);
  const rowpool_host_tables host =
      HostTensors{host_storage, cache}.describe(pieces.tables, storage);
  auto args = sized<rowpool_weights_gradient_args>();
  args.host = &host;
  args.piece = pieces.list.data();
  args.storage = storage.const_data_ptr();
  args.storage_bytes = bytes_of(storage);
  args.output = output.mutable_data_ptr<float>();
  args.max_gradient = max_gradient;
  void* stream = current_stream(pieces.device);
  check(rowpool_tables_weights_gradient(pieces.tables.descriptor.get(), &args, stream));
  return output;
}

template <class Library>
void implement(Library& library) {
  library.impl("_tables_update", TORCH_BOX(&tables_update));
  library.impl("_tables_dense_gradient", TORCH_BOX(&tables_dense_gradient));
  library.impl("_tables_sparse_gradient", TORCH_BOX(&tables_sparse_gradient));
  library.impl("_tables_weights_gradient", TORCH_BOX(&tables_weights_gradient));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  const char* update =
      "_tables_update(str layout, str rule, float max_gradient, Tensor(a!) storage, "
      "Tensor(b!)? row_state, Tensor(c!)? first_moment, Tensor(d!)? second_moment, "
      "Tensor(e!) step, Tensor seed, Tensor learning_rate, Tensor?[] pieces, ";
  library.def(concat(update, kHostStateSchema, ") -> ()").c_str());
  const char* arguments = "(str layout, float max_gradient, Tensor storage, Tensor?[] pieces";
  library.def(concat("_tables_dense_gradient", arguments, ") -> Tensor").c_str());
  library.def(concat("_tables_sparse_gradient", arguments, ") -> (Tensor, Tensor)").c_str());
  library.def(
      concat("_tables_weights_gradient", arguments, ", ", kHostRowsSchema, ") -> Tensor").c_str());
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding
