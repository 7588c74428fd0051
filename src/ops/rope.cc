#include "ops/rope.h"

#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/frequencies.h"
#include "ops/strided.h"

namespace rowpool {
namespace {

constexpr TensorNames kPositions{"positions.values", "positions.strides"};
constexpr TensorNames kCache{"cache.data", "cache.strides"};

// All the memory that a call touches.
class Footprint {
 public:
  // What follows belongs to this tensor, or if it is negative, to the call.
  void begin_tensor(int index) { tensor_ = index; }

  void read(const char* name, const void* data, const Axes& axes, int bytes_each) {
    entries_[count_++] = {check_strided(name, data, axes, bytes_each, bytes_each), tensor_, false};
  }

  void read(const char* name, const void* data, int64_t count, int bytes_each) {
    read(name, data, Axes{{{count, 1}, kNoAxis, kNoAxis, kNoAxis}}, bytes_each);
  }

  void write(TensorNames names, const void* data, const Axes& axes, int bytes_each) {
    read(names.data, data, axes, bytes_each);
    entries_[count_ - 1].is_written = true;
    check_axes_nest(entries_[count_ - 1].region, names.strides);
  }

  void check_no_overlap() const {
    for (size_t i = 0; i < count_; ++i) {
      for (size_t j = 0; j < count_ && entries_[i].is_written; ++j) {
        if (j > i || !entries_[j].is_written) check_apart(entries_[i], entries_[j]);
      }
    }
  }

 private:
  struct Entry {
    StridedRegion region;
    int tensor;
    bool is_written;
  };

  static void check_apart(const Entry& written, const Entry& other) {
    try {
      check_no_shared_bytes(written.region, other.region);
    } catch (const Error& error) {
      const bool of_two = other.tensor >= 0 && other.tensor != written.tensor;
      fail(error.status(), "tensors[", written.tensor, "]: ", error.what(),
           of_two ? concat(" of tensors[", other.tensor, ']') : "");
    }
  }

  // Five for each tensor, and two tables, starts, offsets and slots.
  std::array<Entry, (5 * ROWPOOL_MAX_ROPE_TENSORS) + 5> entries_;
  size_t count_ = 0;
  int tensor_ = -1;
};

HeadStrides in_bytes(const Axes& axes, int bytes_each) {
  return {axes[0].stride * bytes_each, axes[1].stride * bytes_each, axes[2].stride * bytes_each};
}

bool operator==(const HeadStrides& a, const HeadStrides& b) {
  return a.sequence == b.sequence && a.token == b.token && a.head == b.head;
}

Positions indices_in_sequence() {
  Positions positions{};
  positions.values.is_64_bit = true;
  positions.token_stride = 1;
  positions.axes = 1;
  return positions;
}

class RopeChecker {
 public:
  explicit RopeChecker(const rowpool_rope_args& args)
      : args_(args), type_(check_any_float_type(args.dtype, "dtype")) {}

  RopeProblem check(FaultRecord* faults) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): it misses defaults in arrays.
    RopeProblem problem{};
    problem.type = type_;
    problem.faults = faults;
    problem.rules = check_rules();
    check_count(args_.num_tensors, 1, ROWPOOL_MAX_ROPE_TENSORS, "num_tensors");
    for (int index = 0; index < args_.num_tensors; ++index) {
      const rowpool_rope_tensor given = read_struct(args_.tensors, "tensors", index);
      footprint_.begin_tensor(index);
      const RopeTensor tensor =
          within([&] { return check_tensor(given, problem.rules); }, "tensors[", index, ']');
      if (tensor.heads > 0 && tensor.dim > 0) problem.tensors[problem.num_tensors++] = tensor;
    }
    require(has_cache_ || args_.slots == nullptr, "slots is set, but no tensor has a cache");
    footprint_.check_no_overlap();
    return problem;
  }

 private:
  TokenRules check_rules() {
    TokenRules rules{};
    rules.length = check_size(args_.length, "length");
    tokens_ = int64_t{check_size(args_.batch_size, "batch_size")} * rules.length;
    rules.tokens = check_size(tokens_, "batch_size * length");
    require(args_.pairing == ROWPOOL_PAIRING_HALVES || args_.pairing == ROWPOOL_PAIRING_ADJACENT,
            "pairing is ", args_.pairing, "; it must be a rowpool_pairing");
    rules.adjacent_pairs = args_.pairing == ROWPOOL_PAIRING_ADJACENT;
    if (args_.angles != nullptr) rules.angles = check_angles(read_struct(args_.angles, "angles"));
    rules.positions = indices_in_sequence();
    if (args_.positions != nullptr) {
      require(args_.angles != nullptr, "positions is set, but angles is NULL");
      rules.positions = check_positions(read_struct(args_.positions, "positions"), rules.angles);
    }
    if (args_.slots != nullptr) rules.slots = check_slots(read_struct(args_.slots, "slots"));
    return rules;
  }

  // Of a table or of weights.
  [[nodiscard]] FloatType check_factor_type(rowpool_dtype dtype, const char* name) const {
    const FloatType type = check_any_float_type(dtype, name);
    const bool is_double = type_ == FloatType::kFloat64;
    require(type == type_ || (type == FloatType::kFloat32 && !is_double), name, " is ",
            name_of(type), "; it must be the data's type, ", name_of(type_),
            is_double || type_ == FloatType::kFloat32 ? "" : ", or float32");
    return type;
  }

  Angles check_angles(const rowpool_angles& given) {
    Angles angles{};
    angles.pairs = check_rotary_dim(given.rotary_dim, "angles.rotary_dim") / 2;
    angles.negates_sines = args_.inverse != 0;
    if (given.frequencies != nullptr) {
      require(given.cosines == nullptr && given.sines == nullptr && given.rows == 0 &&
                  given.stride == 0 && given.dtype == 0,
              "angles has both frequencies and a table");
      footprint_.read("angles.frequencies", given.frequencies, angles.pairs, sizeof(uint64_t));
      angles.frequencies = given.frequencies;
      angles.amplitude = check_amplitude(given.amplitude, "angles.amplitude");
      return angles;
    }
    require(given.amplitude == 0, "angles.amplitude is ", given.amplitude,
            ", but it goes with frequencies; a table holds its own");
    angles.type = check_factor_type(given.dtype, "angles.dtype");
    angles.rows = check_size(given.rows, "angles.rows");
    const int bytes = element_bytes(angles.type);
    const bool is_joined = given.sines == nullptr;
    const int64_t columns = is_joined ? given.rotary_dim : angles.pairs;
    const int64_t stride = given.stride == 0 ? columns : given.stride;
    angles.stride = check_count(stride, columns, UINT32_MAX / bytes, "angles.stride") * bytes;
    const Axes axes{{{given.rows, stride}, {columns, 1}, kNoAxis, kNoAxis}};
    footprint_.read("angles.cosines", given.cosines, axes, bytes);
    if (!is_joined) footprint_.read("angles.sines", given.sines, axes, bytes);
    angles.cosines = static_cast<const std::byte*>(given.cosines);
    angles.sines = is_joined && given.rows > 0 ? angles.cosines + (columns / 2 * bytes)
                                               : static_cast<const std::byte*>(given.sines);
    return angles;
  }

  Positions check_positions(const rowpool_positions& given, const Angles& angles) {
    if (given.ragged != nullptr) {
      require(given.values == nullptr && given.strides == nullptr && given.dtype == 0 &&
                  given.axes == 0 && given.pair_axes == nullptr,
              "positions.ragged is set, so its other fields must be 0");
      return check_ragged(read_struct(given.ragged, "positions.ragged"));
    }
    Positions positions = indices_in_sequence();
    positions.axes = static_cast<int32_t>(larger<int64_t>(
        check_count(given.axes, 0, ROWPOOL_MAX_POSITION_AXES, "positions.axes"), 1));
    const Axes axes =
        check_axes(kPositions, {positions.axes, args_.batch_size, args_.length, 1}, given.strides);
    const bool has_values = given.values != nullptr || given.dtype != 0;
    if (has_values || given.strides != nullptr) {
      positions.axis_stride = axes[0].stride;
      positions.sequence_stride = axes[1].stride;
      positions.token_stride = axes[2].stride;
    }
    if (has_values) {
      positions.values = check_index_array(given.values, given.dtype, "positions.dtype");
      footprint_.read(kPositions.data, given.values, axes, positions.values.bytes_each());
    }
    if (positions.axes == 1 && given.pair_axes == nullptr) return positions;

    require(given.pair_axes != nullptr, "positions.pair_axes is NULL, but there are ",
            positions.axes, " axes");
    check_count(2 * int64_t{angles.pairs}, 2, ROWPOOL_MAX_MULTI_AXIS_DIM,
                "with pair_axes, angles.rotary_dim");
    for (int pair = 0; pair < angles.pairs; ++pair) {
      const int axis = given.pair_axes[pair];
      require(axis < positions.axes, "positions.pair_axes[", pair, "] is ", axis,
              ", but there are ", positions.axes, " axes");
      positions.pair_axes[pair / 16] |= static_cast<uint32_t>(axis) << (2 * (pair % 16));
    }
    return positions;
  }

  Positions check_ragged(const rowpool_ragged& given) {
    require(args_.batch_size == 1, "batch_size is ", args_.batch_size,
            "; with ragged positions it must be 1");
    Positions positions{};
    positions.axes = 1;
    positions.ragged_count = check_size(given.count, "ragged.count");
    positions.starts = check_index_array(given.starts, given.start_dtype, "ragged.start_dtype");
    footprint_.read("ragged.starts", given.starts, given.count + 1, positions.starts.bytes_each());
    if (given.offsets == nullptr && given.offset_dtype == 0) return positions;
    positions.values = check_index_array(given.offsets, given.offset_dtype, "ragged.offset_dtype");
    footprint_.read("ragged.offsets", given.offsets, given.count, positions.values.bytes_each());
    return positions;
  }

  Slots check_slots(const rowpool_paged_slots& given) {
    const IndexArray values = check_index_array(given.values, given.dtype, "slots.dtype");
    footprint_.read("slots.values", given.values, tokens_, values.bytes_each());
    pages_ = check_size(given.pages, "slots.pages");
    check_count(given.page_size, 1, ROWPOOL_MAX_COUNT, "slots.page_size");
    const int32_t count = check_size(pages_ * given.page_size, "slots.pages * slots.page_size");
    return {values, static_cast<uint32_t>(count), static_cast<uint32_t>(given.page_size)};
  }

  RopeTensor check_tensor(const rowpool_rope_tensor& given, const TokenRules& rules) {
    RopeTensor tensor{};
    tensor.heads = static_cast<int32_t>(check_count(given.heads, 0, ROWPOOL_MAX_HEADS, "heads"));
    tensor.dim = static_cast<int32_t>(check_count(given.dim, 0, ROWPOOL_MAX_HEAD_DIM, "dim"));
    if (given.rotary_offset != ROWPOOL_NOT_ROTATED) {
      require(args_.angles != nullptr, "it is rotated, but angles is NULL");
      tensor.rotary_dim = 2 * rules.angles.pairs;
      require(given.rotary_offset >= 0 && given.rotary_offset <= tensor.dim - tensor.rotary_dim,
              "rotary_offset is ", given.rotary_offset, " and rotary_dim is ", tensor.rotary_dim,
              ", which do not fit in a head of dim ", tensor.dim);
      tensor.rotary_offset = static_cast<int32_t>(given.rotary_offset);
    }

    const int bytes = element_bytes(type_);
    const std::array<int64_t, 4> shape{args_.batch_size, args_.length, given.heads, given.dim};
    const Axes from = check_axes(kInput, shape, given.input_strides);
    tensor.input = static_cast<const std::byte*>(given.input);
    tensor.from = in_bytes(from, bytes);
    bool in_place = false;
    if (given.output != nullptr || given.cache == nullptr) {
      const Axes to = check_axes(kOutput, shape, given.output_strides);
      tensor.output = static_cast<std::byte*>(given.output);
      tensor.to = in_bytes(to, bytes);
      in_place = given.input != nullptr && given.output == given.input && tensor.to == tensor.from;
      footprint_.write(kOutput, given.output, to, bytes);
    }
    if (!in_place) footprint_.read(kInput.data, given.input, from, bytes);

    if (given.norm != nullptr) tensor.norm = check_norm(read_struct(given.norm, "norm"), given.dim);
    if (given.cache != nullptr) {
      tensor.cache = check_cache(read_struct(given.cache, "cache"), tensor, rules.slots);
    }
    return tensor;
  }

  HeadNorm check_norm(const rowpool_head_norm& given, int64_t dim) {
    require(given.epsilon >= 0 && std::isfinite(given.epsilon), "norm.epsilon is ", given.epsilon,
            "; it must be finite and at least 0");
    HeadNorm norm{static_cast<const std::byte*>(given.weights), given.epsilon, type_, true};
    if (given.weights != nullptr || given.dtype != 0) {
      norm.type = check_factor_type(given.dtype, "norm.dtype");
      footprint_.read("norm.weights", given.weights, dim, element_bytes(norm.type));
    }
    return norm;
  }

  HeadCache check_cache(const rowpool_paged_cache& given, const RopeTensor& tensor,
                        const Slots& slots) {
    require(args_.slots != nullptr, "cache is set, but slots is NULL");
    has_cache_ = true;
    const bool is_float8 = type_ != FloatType::kFloat64 && (given.dtype == ROWPOOL_FLOAT8_E4M3 ||
                                                            given.dtype == ROWPOOL_FLOAT8_E5M2);
    require(is_float8 || given.dtype == args_.dtype, "cache.dtype is ", given.dtype,
            "; it must be the data's type, ", name_of(type_),
            type_ == FloatType::kFloat64 ? "" : ", or an FP8 type");
    const int64_t scales = given.num_scales;
    require(scales == 0 || scales == 1 || scales == tensor.heads, "cache.num_scales is ", scales,
            "; it must be 0, 1 or the ", tensor.heads, " heads");
    require(scales == 0 || is_float8, "cache.num_scales is ", scales, ", but the cache is not FP8");
    require(scales > 0 || given.scales == nullptr, "cache.scales is set, but num_scales is 0");
    footprint_.read("cache.scales", given.scales, scales, sizeof(float));

    const int bytes = is_float8 ? 1 : element_bytes(type_);
    const Axes axes =
        check_axes(kCache, {pages_, slots.page_size, tensor.heads, tensor.dim}, given.strides);
    footprint_.write(kCache, given.data, axes, bytes);
    return {slots.count == 0 ? nullptr : static_cast<std::byte*>(given.data), in_bytes(axes, bytes),
            given.scales, scales > 1 ? 1 : 0,
            is_float8 ? static_cast<CacheCodes>(given.dtype) : CacheCodes::kNone};
  }

  const rowpool_rope_args& args_;
  FloatType type_;
  int64_t tokens_ = 0;
  int64_t pages_ = 0;
  bool has_cache_ = false;
  Footprint footprint_;
};

}  // namespace

RopeProblem check_rope(const rowpool_rope_args& args, FaultRecord* faults) {
  return RopeChecker(args).check(faults);
}

}  // namespace rowpool
