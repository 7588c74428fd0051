#include "rotation.h"

#include <algorithm>
#include <string>

namespace rowpool::binding {
namespace {

bool has_adjacent_elements(const Tensor& tensor) {
  return tensor.strides().back() == 1 || tensor.sizes().back() <= 1 || tensor.numel() == 0;
}

// Without gaps, and with the axes before the last in the input's order. An expanded input has no
// order, and gives a contiguous result. _rope_ops.py tells the tracers the same.
Tensor allocate_in_order_of(const Tensor& input) {
  const Shape shape = input.sizes();
  const Shape given = input.strides();
  const size_t last = shape.size() - 1;
  bool is_expanded = false;
  for (size_t axis = 0; axis < last; ++axis) is_expanded |= given[axis] == 0 && shape[axis] > 1;
  std::array<int64_t, 4> strides{1, 1, 1, 1};
  for (size_t axis = 0; axis < last; ++axis) {
    for (size_t other = 0; other <= last; ++other) {
      const bool by_place = other == last || is_expanded || given[other] == given[axis];
      const bool is_inside = by_place ? other > axis : given[other] < given[axis];
      if (is_inside) strides[axis] *= std::max<int64_t>(shape[other], 1);
    }
  }
  return allocate_like("the output", shape, Shape(strides.data(), shape.size()), input);
}

// Of a sequence, a token and a head.
ThreeStrides head_strides(const Tensor& tensor) {
  const Shape strides = tensor.strides();
  if (strides.size() == 3) return {0, strides[0], strides[1]};
  return {strides[0], strides[1], strides[2]};
}

void replace_all(std::string& text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

void check_turns(const Tensor& turns, double amplitude) {
  require(turns.scalar_type() == ScalarType::Long && turns.dim() == 1, "turns is ",
          turns.scalar_type(), " of shape ", ShapeOf{turns}, "; it must be int64 and 1-D");
  require(amplitude > 0, "amplitude is ", amplitude, "; it must be above 0");
}

Rotation::Rotation(int64_t fault_record, bool poll, const Tensor& q, bool interleaved, bool inverse)
    : call_(q.device(), fault_record, poll), q_(q), type_(q.scalar_type()) {
  const Shape shape = q.sizes();
  require(shape.size() == 3 || shape.size() == 4, "q has shape ", ShapeOf{q},
          "; it must be [tokens, heads, dim] or [batch, seq, heads, dim]");
  require(type_ == ScalarType::BFloat16 || type_ == ScalarType::Half ||
              type_ == ScalarType::Float || type_ == ScalarType::Double,
          "q is ", type_, "; it must be float64, float32, float16 or bfloat16");
  args_.tensors = tensors_.data();
  args_.batch_size = shape.size() == 4 ? shape[0] : 1;
  args_.length = shape[shape.size() - 3];
  args_.dtype = table_dtype(type_, "q");
  args_.pairing = interleaved ? ROWPOOL_PAIRING_ADJACENT : ROWPOOL_PAIRING_HALVES;
  args_.faults = call_.faults;
  args_.inverse = inverse ? 1 : 0;
}

void Rotation::set_angles(const Tensor& angles, const OptionalTensor& sines,
                          std::optional<double> amplitude) {
  check_device(angles, "cos_sin");
  args_.angles = &angles_;
  if (!amplitude) {
    set_table(angles, sines);
    return;
  }
  check_turns(angles, *amplitude);
  require(!sines, "both sines and an amplitude are given");
  angles_.rotary_dim = 2 * angles.numel();
  angles_.frequencies = static_cast<const uint64_t*>(contiguous_data(angles));
  angles_.amplitude = *amplitude;
}

void Rotation::set_positions(const OptionalTensor& positions, const OptionalTensor& starts,
                             const PairAxes& axes) {
  require(!axes || (positions && !starts), "axes is given, so positions must be a tensor");
  if (!positions && !starts) return;
  args_.positions = &positions_;
  if (starts) {
    set_ragged(*starts, positions);
    return;
  }
  const Shape shape = positions->sizes();
  const Shape strides = positions->strides();
  const size_t first = axes ? 1 : 0;
  const bool has_batch = shape.size() == first + 2;
  const char* const opening = axes ? "[axes, " : "[";
  require((has_batch || shape.size() == first + 1) && shape.back() == args_.length &&
              (!has_batch || shape[first] == 1 || shape[first] == args_.batch_size),
          "positions has shape ", ShapeOf{*positions}, "; for q of shape ", ShapeOf{q_},
          " it must be ", opening, args_.length, "] or ", opening, args_.batch_size, ", ",
          args_.length, ']');
  position_strides_ = {axes ? strides[0] : 0, has_batch && shape[first] > 1 ? strides[first] : 0,
                       strides.back()};
  positions_.dtype = integer_dtype(*positions, "positions");
  positions_.values = positions->const_data_ptr();
  positions_.strides = position_strides_.data();
  if (axes) set_axes(*axes, shape[0]);
}

OptionalTensor Rotation::add(const char* name, const Tensor& input,
                             std::optional<int64_t> rotary_offset, Result result) {
  Operand& operand = operands_[args_.num_tensors];
  rowpool_rope_tensor& tensor = tensors_[args_.num_tensors++];
  if (&input != &q_) check_like_q(input, name);
  const Shape shape = input.sizes();
  operand.name = name;
  tensor = sized<rowpool_rope_tensor>();
  tensor.heads = shape[shape.size() - 2];
  tensor.dim = shape.back();
  tensor.rotary_offset = ROWPOOL_NOT_ROTATED;
  if (rotary_offset && args_.angles != nullptr) {
    require(*rotary_offset >= 0, "rotary_offset is ", *rotary_offset, "; it must be at least 0");
    tensor.rotary_offset = *rotary_offset;
  }

  const Tensor* source = &input;
  if (!has_adjacent_elements(input)) {
    require(result != Result::kInPlace, name, " has a last stride of ", input.strides().back(),
            "; to change in place it must be 1");
    source = &operand.staged.emplace(allocate_in_order_of(input));
    copy(input, *source);
  }
  operand.from = head_strides(*source);
  tensor.input = source->const_data_ptr();
  tensor.input_strides = operand.from.data();
  if (result == Result::kNone) return std::nullopt;

  Tensor output =
      result == Result::kFresh && !operand.staged ? allocate_in_order_of(input) : *source;
  operand.to = head_strides(output);
  tensor.output = output.mutable_data_ptr();
  tensor.output_strides = operand.to.data();
  return output;
}

void Rotation::normalize(const char* name, const OptionalTensor& weights, double epsilon) {
  if (!weights) return;
  rowpool_rope_tensor& tensor = tensors_[args_.num_tensors - 1];
  rowpool_head_norm& norm = operands_[args_.num_tensors - 1].norm;
  check_device(*weights, name);
  require(weights->sizes().equals({tensor.dim}), name, " has shape ", ShapeOf{*weights},
          "; it must be [", tensor.dim, ']');
  norm = {sizeof(norm), epsilon, contiguous_data(*weights), factor_dtype(*weights, name), 0};
  tensor.norm = &norm;
}

void Rotation::set_slots(const Tensor& slots) {
  require(slots.sizes().equals({args_.batch_size * args_.length}) ||
              slots.sizes().equals({args_.batch_size, args_.length}),
          "slots has shape ", ShapeOf{slots}, "; it must have one for each token of q, of shape ",
          ShapeOf{q_});
  slots_.dtype = integer_dtype(slots, "slots");
  slots_.values = contiguous_data(slots);
  args_.slots = &slots_;
}

void Rotation::cache(const char* name, const Tensor& pages, const char* scale_name,
                     const OptionalTensor& scale) {
  rowpool_rope_tensor& tensor = tensors_[args_.num_tensors - 1];
  rowpool_paged_cache& cache = operands_[args_.num_tensors - 1].cache;
  check_device(pages, name);
  const Shape shape = pages.sizes();
  require(shape.size() == 4 && shape[1] > 0 && shape[2] == tensor.heads && shape[3] == tensor.dim,
          name, " has shape ", ShapeOf{pages}, "; it must be [pages, page_size, ", tensor.heads,
          ", ", tensor.dim, ']');
  require(has_adjacent_elements(pages), name, " has a last stride of ", pages.strides().back(),
          "; it must be 1");
  require(slots_.page_size == 0 || (shape[0] == slots_.pages && shape[1] == slots_.page_size), name,
          " has shape ", ShapeOf{pages}, ", but cache.k has ", slots_.pages, " pages of ",
          slots_.page_size);
  slots_.pages = shape[0];
  slots_.page_size = shape[1];
  cache = sized<rowpool_paged_cache>();
  cache.dtype = cache_dtype(pages.scalar_type(), name);
  cache.data = pages.mutable_data_ptr();
  cache.strides = pages.strides().data();
  tensor.cache = &cache;
  if (!scale) return;

  check_device(*scale, scale_name);
  require(cache.dtype != args_.dtype, scale_name, " is given, but ", name, " is not FP8");
  require(scale->scalar_type() == ScalarType::Float, scale_name, " is ", scale->scalar_type(),
          "; it must be float32");
  cache.num_scales = scale->numel();
  require(cache.num_scales == 1 || cache.num_scales == tensor.heads, scale_name, " has shape ",
          ShapeOf{*scale}, "; it must have one value, or one for each of ", tensor.heads, " heads");
  cache.scales = static_cast<const float*>(contiguous_data(*scale));
}

void Rotation::run() const {
  const rowpool_status status = rowpool_rope(call_.context, &args_, call_.stream);
  if (status == ROWPOOL_INVALID_ARGUMENT || status == ROWPOOL_UNSUPPORTED) {
    std::string message = rowpool_last_error();
    for (int64_t index = 0; index < args_.num_tensors; ++index) {
      replace_all(message, concat("tensors[", index, ']'), operands_[index].name);
    }
    throw std::invalid_argument(message);
  }
  check(status);
}

void Rotation::check_device(const Tensor& tensor, const char* name) const {
  call_.check_device(tensor, name, "q is");
}

void Rotation::check_like_q(const Tensor& tensor, const char* name) const {
  check_device(tensor, name);
  const ScalarType type = tensor.scalar_type();
  require(type == type_, name, " is ", type, "; it must be ", type_, ", as q is");
  const Shape shape = tensor.sizes();
  const Shape of_q = q_.sizes();
  require(shape.size() == of_q.size() && std::equal(shape.begin(), shape.end() - 2, of_q.begin()),
          name, " has shape ", ShapeOf{tensor}, "; but for its heads and dim it must match q's, ",
          ShapeOf{q_});
}

rowpool_dtype Rotation::integer_dtype(const Tensor& tensor, const char* name) const {
  check_device(tensor, name);
  return index_dtype(tensor.scalar_type(), name);
}

rowpool_dtype Rotation::factor_dtype(const Tensor& tensor, const char* name) const {
  const ScalarType type = tensor.scalar_type();
  if (type == type_) return args_.dtype;
  const bool is_narrow = type_ == ScalarType::Half || type_ == ScalarType::BFloat16;
  require(is_narrow && type == ScalarType::Float, name, " is ", type, "; it must be q's type, ",
          type_, is_narrow ? ", or float32" : "");
  return ROWPOOL_FLOAT32;
}

rowpool_dtype Rotation::cache_dtype(ScalarType type, const char* name) const {
  if (type == type_) return args_.dtype;
  const bool is_double = type_ == ScalarType::Double;
  require(!is_double && (type == ScalarType::Float8_e4m3fn || type == ScalarType::Float8_e5m2),
          name, " is ", type, "; it must be q's type, ", type_,
          is_double ? "" : ", or float8_e4m3fn or float8_e5m2");
  return type == ScalarType::Float8_e4m3fn ? ROWPOOL_FLOAT8_E4M3 : ROWPOOL_FLOAT8_E5M2;
}

const void* Rotation::contiguous_data(const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.const_data_ptr();
  return copies_.emplace_back(contiguous(tensor)).const_data_ptr();
}

void Rotation::set_table(const Tensor& table, const OptionalTensor& sines) {
  const Shape shape = table.sizes();
  require(shape.size() == 2 && shape[1] > 0 && (sines || shape[1] % 2 == 0),
          sines ? "cos" : "cos_sin", " has shape ", ShapeOf{table}, "; it must be [positions, ",
          sines ? "rotary_dim / 2]" : "rotary_dim], with an even rotary_dim");
  angles_.rotary_dim = sines ? 2 * shape[1] : shape[1];
  angles_.rows = shape[0];
  angles_.dtype = factor_dtype(table, "cos_sin");
  angles_.stride = shape[0] > 1 ? table.strides()[0] : 0;
  bool is_usable = has_adjacent_elements(table) && (shape[0] <= 1 || angles_.stride >= shape[1]);
  if (sines) {
    check_device(*sines, "sin");
    require(sines->sizes().equals(shape) && sines->scalar_type() == table.scalar_type(), "sin is ",
            sines->scalar_type(), " of shape ", ShapeOf{*sines}, ", but cos is ",
            table.scalar_type(), " of shape ", ShapeOf{table});
    is_usable &=
        has_adjacent_elements(*sines) && (shape[0] <= 1 || sines->strides()[0] == angles_.stride);
  }
  if (!is_usable) angles_.stride = 0;
  angles_.cosines = is_usable ? table.const_data_ptr() : contiguous_data(table);
  if (sines) angles_.sines = is_usable ? sines->const_data_ptr() : contiguous_data(*sines);
}

void Rotation::set_ragged(const Tensor& starts, const OptionalTensor& offsets) {
  require(args_.batch_size == 1, "q has shape ", ShapeOf{q_},
          "; with ragged positions it must be [tokens, heads, dim]");
  if (offsets) {
    require(offsets->dim() == 1 && starts.sizes().equals({offsets->numel() + 1}),
            "starts has shape ", ShapeOf{starts}, " and offsets has shape ", ShapeOf{*offsets},
            "; they must be [sequences + 1] and [sequences]");
    ragged_.offset_dtype = integer_dtype(*offsets, "offsets");
    ragged_.offsets = contiguous_data(*offsets);
  }
  require(starts.dim() == 1 && starts.numel() > 0, "starts has shape ", ShapeOf{starts},
          "; it must be [sequences + 1]");
  ragged_.count = starts.numel() - 1;
  ragged_.start_dtype = integer_dtype(starts, "starts");
  ragged_.starts = contiguous_data(starts);
  positions_.ragged = &ragged_;
}

void Rotation::set_axes(const std::vector<int64_t>& axes, int64_t count) {
  require(count >= 1 && count <= ROWPOOL_MAX_POSITION_AXES, "positions has ", count,
          " axes; it must have from 1 to ", ROWPOOL_MAX_POSITION_AXES);
  require(2 * static_cast<int64_t>(axes.size()) == angles_.rotary_dim, "axes has ", axes.size(),
          " entries; it must have one for each of ", angles_.rotary_dim / 2, " pairs");
  for (size_t pair = 0; pair < axes.size(); ++pair) {
    require(axes[pair] >= 0 && axes[pair] < count, "axes[", pair, "] is ", axes[pair],
            ", but positions has ", count, " axes");
  }
  pair_axes_.assign(axes.begin(), axes.end());
  positions_.axes = static_cast<int32_t>(count);
  positions_.pair_axes = pair_axes_.data();
}

}  // namespace rowpool::binding
