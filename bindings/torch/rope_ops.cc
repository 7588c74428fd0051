// Rotary position embedding, alone and fused, and the builders of its angles.
#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "lookups.h"

namespace rowpool::binding {
namespace {

using Optional = std::optional<Tensor>;
using PairAxes = std::optional<std::vector<int64_t>>;
using Pair = std::tuple<Tensor, Tensor>;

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

void check_turns(const Tensor& turns, double amplitude) {
  require(turns.scalar_type() == ScalarType::Long && turns.dim() == 1, "turns is ",
          turns.scalar_type(), " of shape ", ShapeOf{turns}, "; it must be int64 and 1-D");
  require(amplitude > 0, "amplitude is ", amplitude, "; it must be above 0");
}

enum class Result { kFresh, kInPlace, kNone };

// One call of rowpool_rope, put together piece by piece. Its structs point into it.
class Rotation {
 public:
  Rotation(int64_t fault_record, bool poll, const Tensor& q, bool interleaved, bool inverse)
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
  Rotation(const Rotation&) = delete;
  Rotation& operator=(const Rotation&) = delete;

  // With an amplitude, `angles` holds turns. Else it is the table, or with `sines` its cosines.
  void set_angles(const Tensor& angles, const Optional& sines, std::optional<double> amplitude) {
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

  // With `starts`, `positions` holds each sequence's offset.
  void set_positions(const Optional& positions, const Optional& starts, const PairAxes& axes) {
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

  // The calls of `normalize` and `cache` that follow are for this tensor. Returns its output.
  Optional add(const char* name, const Tensor& input, std::optional<int64_t> rotary_offset,
               Result result) {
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

  void normalize(const char* name, const Optional& weights, double epsilon) {
    if (!weights) return;
    rowpool_rope_tensor& tensor = tensors_[args_.num_tensors - 1];
    rowpool_head_norm& norm = operands_[args_.num_tensors - 1].norm;
    check_device(*weights, name);
    require(weights->sizes().equals({tensor.dim}), name, " has shape ", ShapeOf{*weights},
            "; it must be [", tensor.dim, ']');
    norm = {sizeof(norm), epsilon, contiguous_data(*weights), factor_dtype(*weights, name), 0};
    tensor.norm = &norm;
  }

  void set_slots(const Tensor& slots) {
    require(slots.sizes().equals({args_.batch_size * args_.length}) ||
                slots.sizes().equals({args_.batch_size, args_.length}),
            "slots has shape ", ShapeOf{slots}, "; it must have one for each token of q, of shape ",
            ShapeOf{q_});
    slots_.dtype = integer_dtype(slots, "slots");
    slots_.values = contiguous_data(slots);
    args_.slots = &slots_;
  }

  void cache(const char* name, const Tensor& pages, const char* scale_name, const Optional& scale) {
    rowpool_rope_tensor& tensor = tensors_[args_.num_tensors - 1];
    rowpool_paged_cache& cache = operands_[args_.num_tensors - 1].cache;
    check_device(pages, name);
    const Shape shape = pages.sizes();
    require(shape.size() == 4 && shape[1] > 0 && shape[2] == tensor.heads && shape[3] == tensor.dim,
            name, " has shape ", ShapeOf{pages}, "; it must be [pages, page_size, ", tensor.heads,
            ", ", tensor.dim, ']');
    require(has_adjacent_elements(pages), name, " has a last stride of ", pages.strides().back(),
            "; it must be 1");
    require(slots_.page_size == 0 || (shape[0] == slots_.pages && shape[1] == slots_.page_size),
            name, " has shape ", ShapeOf{pages}, ", but cache.k has ", slots_.pages, " pages of ",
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
            ShapeOf{*scale}, "; it must have one value, or one for each of ", tensor.heads,
            " heads");
    cache.scales = static_cast<const float*>(contiguous_data(*scale));
  }

  void run() const {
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

 private:
  struct Operand {
    const char* name = nullptr;
    ThreeStrides from{};
    ThreeStrides to{};
    rowpool_head_norm norm{};
    rowpool_paged_cache cache{};
    Optional staged;  // A copy of an input whose last stride is not 1.
  };

  void check_device(const Tensor& tensor, const char* name) const {
    const Device found = tensor.device();
    expect(found == call_.device, "Expected all tensors to be on the same device, but ", name,
           " is on ", NameOf{found}, " and q is on ", NameOf{call_.device});
  }

  void check_like_q(const Tensor& tensor, const char* name) const {
    check_device(tensor, name);
    const ScalarType type = tensor.scalar_type();
    require(type == type_, name, " is ", type, "; it must be ", type_, ", as q is");
    const Shape shape = tensor.sizes();
    const Shape of_q = q_.sizes();
    require(shape.size() == of_q.size() && std::equal(shape.begin(), shape.end() - 2, of_q.begin()),
            name, " has shape ", ShapeOf{tensor}, "; but for its heads and dim it must match q's, ",
            ShapeOf{q_});
  }

  rowpool_dtype integer_dtype(const Tensor& tensor, const char* name) const {
    check_device(tensor, name);
    return index_dtype(tensor.scalar_type(), name);
  }

  // Of a table or of weights.
  rowpool_dtype factor_dtype(const Tensor& tensor, const char* name) const {
    const ScalarType type = tensor.scalar_type();
    if (type == type_) return args_.dtype;
    const bool is_narrow = type_ == ScalarType::Half || type_ == ScalarType::BFloat16;
    require(is_narrow && type == ScalarType::Float, name, " is ", type, "; it must be q's type, ",
            type_, is_narrow ? ", or float32" : "");
    return ROWPOOL_FLOAT32;
  }

  rowpool_dtype cache_dtype(ScalarType type, const char* name) const {
    if (type == type_) return args_.dtype;
    const bool is_double = type_ == ScalarType::Double;
    require(!is_double && (type == ScalarType::Float8_e4m3fn || type == ScalarType::Float8_e5m2),
            name, " is ", type, "; it must be q's type, ", type_,
            is_double ? "" : ", or float8_e4m3fn or float8_e5m2");
    return type == ScalarType::Float8_e4m3fn ? ROWPOOL_FLOAT8_E4M3 : ROWPOOL_FLOAT8_E5M2;
  }

  const void* contiguous_data(const Tensor& tensor) {
    if (tensor.is_contiguous()) return tensor.const_data_ptr();
    return copies_.emplace_back(contiguous(tensor)).const_data_ptr();
  }

  void set_table(const Tensor& table, const Optional& sines) {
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
      require(sines->sizes().equals(shape) && sines->scalar_type() == table.scalar_type(),
              "sin is ", sines->scalar_type(), " of shape ", ShapeOf{*sines}, ", but cos is ",
              table.scalar_type(), " of shape ", ShapeOf{table});
      is_usable &=
          has_adjacent_elements(*sines) && (shape[0] <= 1 || sines->strides()[0] == angles_.stride);
    }
    if (!is_usable) angles_.stride = 0;
    angles_.cosines = is_usable ? table.const_data_ptr() : contiguous_data(table);
    if (sines) angles_.sines = is_usable ? sines->const_data_ptr() : contiguous_data(*sines);
  }

  void set_ragged(const Tensor& starts, const Optional& offsets) {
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

  void set_axes(const std::vector<int64_t>& axes, int64_t count) {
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

  Call call_;
  const Tensor& q_;
  ScalarType type_;
  rowpool_rope_args args_ = sized<rowpool_rope_args>();
  rowpool_angles angles_ = sized<rowpool_angles>();
  rowpool_positions positions_ = sized<rowpool_positions>();
  rowpool_ragged ragged_ = sized<rowpool_ragged>();
  rowpool_paged_slots slots_ = sized<rowpool_paged_slots>();
  ThreeStrides position_strides_{};
  std::vector<uint8_t> pair_axes_;
  std::array<rowpool_rope_tensor, 3> tensors_{};
  std::array<Operand, 3> operands_;
  std::vector<Tensor> copies_;
};

// An operator that works in place returns nothing. The others always return two tensors, since the
// compiler and vmap take no optional one: an empty tensor stands for a missing k.
template <Result kResult>
auto results(const Tensor& q, const Optional& new_q, const Optional& new_k) {
  if constexpr (kResult == Result::kFresh) {
    const auto or_empty = [&](const Optional& output) {
      return output ? *output : allocate_like("the output", {0}, q);
    };
    return Pair(or_empty(new_q), or_empty(new_k));
  }
}

template <Result kResult>
auto rope(int64_t fault_record, bool poll, const Tensor& q, const Optional& k,
          const Optional& positions, const Optional& starts, const Optional& angles,
          const Optional& sines, std::optional<double> amplitude, const PairAxes& axes,
          int64_t q_offset, int64_t k_offset, bool interleaved, bool inverse) {
  if (!angles) throw std::invalid_argument("cos_sin is None; only fused_rope can do without it");
  Rotation rotation(fault_record, poll, q, interleaved, inverse);
  rotation.set_angles(*angles, sines, amplitude);
  rotation.set_positions(positions, starts, axes);
  const Optional new_q = rotation.add("q", q, q_offset, kResult);
  const Optional new_k = k ? rotation.add("k", *k, k_offset, kResult) : std::nullopt;
  rotation.run();
  return results<kResult>(q, new_q, new_k);
}

template <Result kResult>
auto fused_rope(int64_t fault_record, bool poll, const Tensor& q, const Optional& k,
                const Optional& positions, const Optional& starts, const Optional& angles,
                const Optional& sines, std::optional<double> amplitude, const PairAxes& axes,
                int64_t q_offset, int64_t k_offset, bool interleaved, bool return_k,
                const Optional& v, const Optional& q_weight, const Optional& k_weight, double eps,
                const Optional& slots, const Optional& k_cache, const Optional& v_cache,
                const Optional& k_scale, const Optional& v_scale) {
  require(angles || !positions, "cos_sin is None, so positions must be None too");
  require(slots || !(k_cache || v_cache), "cache is given, but slots is None");
  require(k_cache || v_cache || !slots, "slots is given, but cache is None");
  require(k || !(k_weight || k_cache), "k is None, but norm.k_weight or cache.k is given");
  require(v || !v_cache, "v is None, but cache.v is given");
  require(k_cache || return_k || !k, "return_k is False, but k has no cache to go to");
  require((k_cache || !k_scale) && (v_cache || !v_scale), "a scale is given without its cache");

  Rotation rotation(fault_record, poll, q, interleaved, /*inverse=*/false);
  if (angles) rotation.set_angles(*angles, sines, amplitude);
  rotation.set_positions(positions, starts, axes);
  if (slots) rotation.set_slots(*slots);
  const Optional new_q = rotation.add("q", q, q_offset, kResult);
  rotation.normalize("norm.q_weight", q_weight, eps);
  Optional new_k;
  if (k) {
    const bool is_only_cached = kResult == Result::kInPlace && k_cache && !angles && !k_weight;
    new_k = rotation.add("k", *k, k_offset, return_k && !is_only_cached ? kResult : Result::kNone);
    rotation.normalize("norm.k_weight", k_weight, eps);
    if (k_cache) rotation.cache("cache.k", *k_cache, "cache.k_scale", k_scale);
  }
  if (v && v_cache) {
    rotation.add("v", *v, std::nullopt, Result::kNone);
    rotation.cache("cache.v", *v_cache, "cache.v_scale", v_scale);
  }
  rotation.run();
  return results<kResult>(q, new_q, new_k);
}

// Plain numbers, so that the caller can make a tensor of them on any device, a fake one too.
std::tuple<std::vector<int64_t>, double> rope_frequencies(
    int64_t rotary_dim, double theta, int64_t scaling, double factor, int64_t original_length,
    int64_t length, double fast_turns, double slow_turns, bool exact_blend,
    const std::vector<double>& short_factors, const std::vector<double>& long_factors,
    double amplitude) {
  // The rule's own check refuses a rotary_dim outside these bounds.
  std::vector<int64_t> turns(std::clamp<int64_t>(rotary_dim, 0, ROWPOOL_MAX_HEAD_DIM) / 2);
  auto rule = sized<rowpool_frequency_rule>();
  rule.rotary_dim = rotary_dim;
  rule.theta = theta;
  rule.scaling = static_cast<rowpool_rope_scaling>(scaling);
  rule.exact_blend = exact_blend ? 1 : 0;
  rule.factor = factor;
  rule.original_length = original_length;
  rule.length = length;
  rule.fast_turns = fast_turns;
  rule.slow_turns = slow_turns;
  rule.amplitude = amplitude;
  if (rule.scaling == ROWPOOL_ROPE_SCALING_LONGROPE) {
    require(short_factors.size() == turns.size() && long_factors.size() == turns.size(),
            "short_factor and long_factor have ", short_factors.size(), " and ",
            long_factors.size(), " entries; each must have one for each of ", turns.size(),
            " pairs");
    rule.short_factors = short_factors.data();
    rule.long_factors = long_factors.data();
  }
  check(rowpool_rope_frequencies(&rule, reinterpret_cast<uint64_t*>(turns.data()), &amplitude));
  return {turns, amplitude};
}

// Built on the host, and copied to the turns' device.
Tensor rope_table(const Tensor& turns, double amplitude, int64_t rows, ScalarType type) {
  check_turns(turns, amplitude);
  require(rows >= 0 && rows <= ROWPOOL_MAX_COUNT, "rows is ", rows, "; it must be from 0 to ",
          ROWPOOL_MAX_COUNT);
  const Device host(DeviceType::CPU);
  const Tensor frequencies = allocate("the turns", turns.sizes(), ScalarType::Long, host);
  copy(turns, frequencies);
  const ScalarType built_type = type == ScalarType::Double ? type : ScalarType::Float;
  Tensor built = allocate("the table", {rows, 2 * turns.numel()}, built_type, host);
  check(rowpool_rope_table(static_cast<const uint64_t*>(frequencies.const_data_ptr()),
                           built.size(1), amplitude, rows, table_dtype(built_type, "dtype"),
                           built.mutable_data_ptr()));
  if (type == built_type && turns.is_cpu()) return built;
  Tensor table = allocate("the table", built.sizes(), type, turns.device());
  copy(built, table);
  return table;
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "rope", TORCH_BOX(&rope<Result::kFresh>));
  implement_lookup(library, "rope_in_place", TORCH_BOX(&rope<Result::kInPlace>));
  implement_lookup(library, "fused_rope", TORCH_BOX(&fused_rope<Result::kFresh>));
  implement_lookup(library, "fused_rope_in_place", TORCH_BOX(&fused_rope<Result::kInPlace>));
  library.impl("_rope_table", TORCH_BOX(&rope_table));
}

template <class Library>
void define_both_ways(Library& library, const std::string& name, const char* own_arguments) {
  const std::string rest = concat(
      "Tensor? positions, Tensor? starts, Tensor? angles, Tensor? sines, float? amplitude, "
      "int[]? axes, int q_offset, int k_offset, bool interleaved, ",
      own_arguments);
  define_lookup(library, name, "Tensor q, Tensor? k, " + rest + ") -> (Tensor, Tensor)");
  define_lookup(library, name + "_in_place", "Tensor(a!) q, Tensor(b!)? k, " + rest + ") -> ()");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  define_both_ways(library, "rope", "bool inverse");
  define_both_ways(library, "fused_rope",
                   "bool return_k, Tensor? v, Tensor? q_weight, Tensor? k_weight, float eps, "
                   "Tensor? slots, Tensor(c!)? k_cache, Tensor(d!)? v_cache, Tensor? k_scale, "
                   "Tensor? v_scale");
  library.def(
      "_rope_frequencies(int rotary_dim, float theta, int scaling=0, float factor=0., "
      "int original_length=0, int length=0, float fast_turns=0., float slow_turns=0., "
      "bool exact_blend=False, float[] short_factors=[], float[] long_factors=[], "
      "float amplitude=0.) -> (int[], float)");
  library.def(
      "_rope_table(Tensor turns, float amplitude, SymInt rows, ScalarType dtype) -> Tensor");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

// Tracers look through an operator with this key, and see only its numbers.
STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeImplicitAutograd, library) {
  library.impl("_rope_frequencies", TORCH_BOX(&rope_frequencies));
}

}  // namespace rowpool::binding
