#include <algorithm>

#include "fuzz/trial.h"

namespace fuzz {
namespace {

class Rope {
 public:
  explicit Rope(Trial& trial) : trial_(trial), choose_(trial.choose), memory_(trial.memory) {}

  void run() {
    const bool is_ragged = choose_.one_in(4);
    args_.batch_size = choose_.number(is_ragged || choose_.flip() ? 1 : choose_.length(0, 16));
    args_.length = choose_.number(choose_.length(0, 256));
    tokens_ = Extent{1} * args_.batch_size * args_.length;
    // Tokens without heads need no buffer, yet checking them all would take long.
    if (tokens_ > 1 << 16 && tokens_ <= ROWPOOL_MAX_COUNT) return;
    args_.dtype = choose_.one_in(6) ? ROWPOOL_FLOAT64 : choose_.float_type();
    args_.pairing = choose_.option(choose_.flip() ? ROWPOOL_PAIRING_ADJACENT : 0);
    args_.inverse = choose_.option(choose_.one_in(4) ? 1 : 0);
    args_.reserved = choose_.option(0);
    args_.faults = trial_.faults.get();
    rotary_dim_ = 2 * choose_.length(1, 512);
    if (!choose_.one_in(16)) {
      args_.angles = memory_.one(choose_angles());
      if (!choose_.one_in(4)) {
        args_.positions = memory_.one(is_ragged ? ragged_positions() : plain_positions());
      }
    }
    if (choose_.one_in(3)) add_slots();
    args_.num_tensors = choose_.number(1 + choose_.below(ROWPOOL_MAX_ROPE_TENSORS));
    std::vector<rowpool_rope_tensor> tensors;
    for (int64_t index = 0; index < args_.num_tensors && args_.num_tensors < 8; ++index) {
      tensors.push_back(choose_tensor(args_.slots != nullptr && (index == 0 || choose_.flip())));
    }
    args_.tensors = memory_.structs(tensors);
    const rowpool_rope_args* given = memory_.one(args_);
    FUZZ_CALL(trial_, writes_, rowpool_rope, trial_.context.get(), given, nullptr);
  }

 private:
  rowpool_dtype factor_type() {
    const bool is_wider = args_.dtype != ROWPOOL_FLOAT64 && choose_.flip();
    return choose_.option(is_wider ? ROWPOOL_FLOAT32 : args_.dtype);
  }

  rowpool_angles choose_angles() {
    rowpool_angles angles{};
    angles.rotary_dim = choose_.number(rotary_dim_);
    angles.reserved = choose_.option(0);
    const int64_t pairs = angles.rotary_dim / 2;
    pairs_ = pairs;
    if (choose_.one_in(3)) {
      angles.frequencies = static_cast<uint64_t*>(memory_.values(pairs, sizeof(uint64_t)));
      angles.amplitude = choose_.real(choose_.flip() ? 1.5 : 0);
      return angles;
    }
    angles.rows = rows_ = choose_.number(choose_.flip() ? choose_.length(0, 64) : 260);
    angles.dtype = factor_type();
    const int each = bytes_of(angles.dtype);
    const bool is_split = choose_.flip();
    angles.stride = choose_.stride(is_split ? pairs : angles.rotary_dim);
    const auto table = [&](int64_t columns) {
      return memory_.values(matrix_extent(angles.rows, columns, angles.stride), each);
    };
    if (is_split) angles.sines = table(pairs);
    angles.cosines = table(angles.sines == nullptr ? angles.rotary_dim : pairs);
    return angles;
  }

  rowpool_positions plain_positions() {
    rowpool_positions positions{};
    positions.axes = choose_.option(choose_.one_in(3) ? static_cast<int32_t>(choose_.below(5)) : 0);
    const std::array<int64_t, 4> shape{std::max(positions.axes, 1), args_.batch_size, args_.length,
                                       1};
    positions.strides = memory_.strides(shape, /*is_input=*/true);
    if (!choose_.one_in(4)) {
      positions.dtype = choose_.index_type();
      positions.values = memory_.indices(
          memory_.ids(strided_extent(shape, positions.strides), rows_), positions.dtype);
    }
    if (positions.axes > 1 || choose_.one_in(16)) {
      const Integers axes = memory_.ids(pairs_, choose_.number(shape[0]));
      positions.pair_axes = memory_.host(std::vector<uint8_t>(axes.begin(), axes.end()));
    }
    return positions;
  }

  rowpool_positions ragged_positions() {
    rowpool_ragged ragged{};
    ragged.count = choose_.number(choose_.length(0, 512));
    ragged.start_dtype = choose_.index_type();
    ragged.starts = memory_.indices(memory_.offsets(ragged.count + Extent{1}, args_.length),
                                    ragged.start_dtype);
    if (choose_.flip()) {
      ragged.offset_dtype = choose_.index_type();
      ragged.offsets = memory_.indices(memory_.ids(ragged.count, 4), ragged.offset_dtype);
    }
    rowpool_positions positions{};
    positions.ragged = memory_.one(ragged);
    positions.axes = choose_.option(0);
    return positions;
  }

  void add_slots() {
    const int64_t pages = choose_.length(0, 16);
    const int64_t page_size = choose_.length(1, 16);
    slots_.pages = choose_.number(pages);
    slots_.page_size = choose_.number(page_size);
    slots_.dtype = choose_.index_type();
    slots_.values = memory_.indices(memory_.ids(tokens_, pages * page_size), slots_.dtype);
    slots_.reserved = choose_.option(0);
    args_.slots = memory_.one(slots_);
  }

  rowpool_paged_cache choose_cache(const rowpool_rope_tensor& tensor) {
    rowpool_paged_cache cache{};
    const bool is_float8 = args_.dtype != ROWPOOL_FLOAT64 && choose_.flip();
    cache.dtype = choose_.option(
        is_float8 ? choose_.pick({ROWPOOL_FLOAT8_E4M3, ROWPOOL_FLOAT8_E5M2}) : args_.dtype);
    cache.num_scales = choose_.number(is_float8 ? choose_.pick<int64_t>({0, 1, tensor.heads}) : 0);
    if (cache.num_scales != 0) {
      cache.scales = static_cast<float*>(memory_.values(cache.num_scales, sizeof(float)));
    }
    const std::array<int64_t, 4> shape{slots_.pages, slots_.page_size, tensor.heads, tensor.dim};
    cache.strides = memory_.strides(shape, /*is_input=*/false);
    cache.data = memory_.output(strided_extent(shape, cache.strides), bytes_of(cache.dtype));
    cache.reserved = choose_.option(0);
    writes_.state.push_back(cache.data);
    return cache;
  }

  rowpool_head_norm choose_norm(int64_t dim) {
    rowpool_head_norm norm{0, choose_.real(choose_.flip() ? 0 : 1e-6), nullptr, 0,
                           choose_.option(0)};
    if (choose_.flip()) {
      norm.dtype = factor_type();
      norm.weights = memory_.values(dim, bytes_of(norm.dtype));
    }
    return norm;
  }

  rowpool_rope_tensor choose_tensor(bool has_cache) {
    rowpool_rope_tensor tensor{};
    const int64_t rest = choose_.flip() ? choose_.length(0, 256) : 0;
    const bool is_rotated = args_.angles != nullptr && !choose_.one_in(6);
    tensor.heads = choose_.number(choose_.length(0, 32));
    tensor.dim = choose_.number(rest + (is_rotated || choose_.flip() ? rotary_dim_ : 0));
    tensor.rotary_offset = choose_.number(is_rotated ? choose_.pick<int64_t>({0, rest, rest / 2})
                                                     : ROWPOOL_NOT_ROTATED);
    const std::array<int64_t, 4> shape{args_.batch_size, args_.length, tensor.heads, tensor.dim};
    const int each = bytes_of(args_.dtype);
    const bool in_place = choose_.one_in(3);
    tensor.input_strides = memory_.strides(shape, /*is_input=*/!in_place);
    void* input = memory_.output(strided_extent(shape, tensor.input_strides), each);
    tensor.input = input;
    if (in_place) {
      tensor.output = input;
      tensor.output_strides = tensor.input_strides;
    } else if (!has_cache || choose_.flip()) {
      tensor.output_strides = memory_.strides(shape, /*is_input=*/false);
      tensor.output = memory_.output(strided_extent(shape, tensor.output_strides), each);
    }
    writes_.state.push_back(tensor.output);
    if (choose_.one_in(3)) tensor.norm = memory_.one(choose_norm(tensor.dim));
    if (has_cache) tensor.cache = memory_.one(choose_cache(tensor));
    return tensor;
  }

  Trial& trial_;
  Choices& choose_;
  Memory& memory_;
  rowpool_rope_args args_{};
  rowpool_paged_slots slots_{};
  Extent tokens_ = 0;
  int64_t rotary_dim_ = 0;
  int64_t pairs_ = 0;         // As the angles claim.
  int64_t rows_ = INT64_MAX;  // Of the angles.
  Writes writes_;
};

rowpool_frequency_rule choose_rule(Trial& trial) {
  Choices& choose = trial.choose;
  rowpool_frequency_rule rule{};
  rule.rotary_dim = choose.number(2 * choose.length(1, 128));
  const auto positive = [&] { return choose.pick({8.0, 1e4, 0.5, 1.0, 1e300, 1e-300}); };
  rule.theta = choose.real(positive());
  rule.scaling = choose.option(static_cast<int32_t>(choose.below(7)));
  const bool is_yarn = rule.scaling == ROWPOOL_ROPE_SCALING_YARN;
  const bool is_longrope = rule.scaling == ROWPOOL_ROPE_SCALING_LONGROPE;
  const bool blends = is_yarn || rule.scaling == ROWPOOL_ROPE_SCALING_LLAMA3;
  const bool follows_length = is_longrope || rule.scaling == ROWPOOL_ROPE_SCALING_DYNAMIC_NTK;
  rule.exact_blend = choose.option(is_yarn && choose.flip() ? 1 : 0);
  rule.factor = choose.real(rule.scaling == ROWPOOL_ROPE_SCALING_NONE ? 0 : positive());
  rule.original_length = choose.number(blends || follows_length ? choose.length(2, 1 << 20) : 0);
  rule.length = choose.number(follows_length ? choose.length(0, 1 << 20) : 0);
  rule.fast_turns = choose.real(blends && choose.flip() ? positive() : 0);
  rule.slow_turns = choose.real(blends && choose.flip() ? positive() : 0);
  const int64_t pairs = rule.rotary_dim / 2;
  if (is_longrope && Memory::affords(pairs)) {
    rule.short_factors = trial.memory.host(std::vector(pairs, choose.real(positive())));
    rule.long_factors = trial.memory.host(std::vector(pairs, choose.real(positive())));
  }
  rule.amplitude = choose.real(choose.one_in(4) ? positive() : 0);
  return rule;
}

}  // namespace

void try_rope(Trial& trial) { Rope(trial).run(); }

void try_frequencies(Trial& trial) {
  const rowpool_frequency_rule rule = choose_rule(trial);
  const int64_t pairs = rule.rotary_dim / 2;
  const rowpool_frequency_rule* given = trial.memory.one(rule);
  auto* frequencies = static_cast<uint64_t*>(trial.memory.values(pairs, sizeof(uint64_t)));
  double amplitude = 0;
  FUZZ_CALL(trial, Writes{{frequencies}}, rowpool_rope_frequencies, given, frequencies, &amplitude);

  const int64_t rows = trial.choose.number(trial.choose.length(0, 64));
  const rowpool_dtype dtype =
      trial.choose.option(trial.choose.flip() ? ROWPOOL_FLOAT64 : ROWPOOL_FLOAT32);
  amplitude = trial.choose.real(amplitude);
  void* table = trial.memory.output(Extent{1} * rows * rule.rotary_dim, bytes_of(dtype));
  FUZZ_CALL(trial, Writes{{table}}, rowpool_rope_table, frequencies, rule.rotary_dim, amplitude,
            rows, dtype, table);
}

}  // namespace fuzz
