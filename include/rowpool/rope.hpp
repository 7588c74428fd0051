// The C++ interface of rotary position embedding. Include rowpool.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "rowpool/common.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

using FrequencyRule = detail::Sized<rowpool_frequency_rule>;
using Angles = detail::Sized<rowpool_angles>;
using Ragged = detail::Sized<rowpool_ragged>;
using Positions = detail::Sized<rowpool_positions>;
using HeadNorm = detail::Sized<rowpool_head_norm>;
using PagedSlots = detail::Sized<rowpool_paged_slots>;
using PagedCache = detail::Sized<rowpool_paged_cache>;
using RopeTensor = detail::Sized<rowpool_rope_tensor>;
using RopeArgs = detail::Sized<rowpool_rope_args>;

// On the host.
struct Frequencies {
  std::vector<uint64_t> turns;  // One for each pair, in 2^-64 of a turn for each position.
  double amplitude = 1;

  [[nodiscard]] int64_t rotary_dim() const { return 2 * static_cast<int64_t>(turns.size()); }
};

[[nodiscard]] inline Frequencies rope_frequencies(const rowpool_frequency_rule& rule) {
  Frequencies frequencies;
  // The call refuses a rotary_dim that is out of range.
  frequencies.turns.resize(std::clamp<int64_t>(rule.rotary_dim, 0, ROWPOOL_MAX_HEAD_DIM) / 2);
  check(rowpool_rope_frequencies(&rule, frequencies.turns.data(), &frequencies.amplitude));
  return frequencies;
}

// [rows, rotary_dim] of float or double, on the host: each position's cosines, then its sines.
template <class Element = float>
[[nodiscard]] std::vector<Element> rope_table(const Frequencies& frequencies, int64_t rows) {
  const bool is_in_range = rows >= 0 && rows <= ROWPOOL_MAX_COUNT;  // Or the call refuses it.
  std::vector<Element> table(is_in_range ? rows * frequencies.rotary_dim() : 0);
  const Rows typed = table.data();
  check(rowpool_rope_table(frequencies.turns.data(), frequencies.rotary_dim(),
                           frequencies.amplitude, rows, typed.dtype, typed.data));
  return table;
}

// `turns` is on the device.
[[nodiscard]] inline Angles angles_from_frequencies(const uint64_t* turns, int64_t rotary_dim,
                                                    double amplitude) {
  Angles angles;
  angles.rotary_dim = rotary_dim;
  angles.frequencies = turns;
  angles.amplitude = amplitude;
  return angles;
}

struct AngleTableShape {
  int64_t rows;
  int64_t rotary_dim;
};

// `table` is on the device, and laid out as rope_table's.
[[nodiscard]] inline Angles angles_from_table(ConstRows table, AngleTableShape shape) {
  Angles angles;
  angles.rotary_dim = shape.rotary_dim;
  angles.cosines = table.data;
  angles.rows = shape.rows;
  angles.stride = table.stride;
  angles.dtype = table.dtype;
  return angles;
}

struct HeadShape {
  int64_t heads;
  int64_t dim;
};

// Contiguous, and rotated from each head's first element.
[[nodiscard]] inline RopeTensor make_rope_tensor(const void* input, HeadShape shape, void* output) {
  RopeTensor tensor;
  tensor.heads = shape.heads;
  tensor.dim = shape.dim;
  tensor.input = input;
  tensor.output = output;
  return tensor;
}

struct TokenShape {
  int64_t batch_size;
  int64_t length;
};

// See rowpool_rope_args.
struct RopeOptions {
  rowpool_pairing pairing = ROWPOOL_PAIRING_HALVES;
  const rowpool_positions* positions = nullptr;
  const rowpool_paged_slots* slots = nullptr;
  bool inverse = false;
};

inline void rope(const Context& context, const rowpool_rope_args& args, void* stream = nullptr) {
  check(rowpool_rope(context.get(), &args, stream));
}

inline void rope(const Context& context, std::initializer_list<RopeTensor> tensors,
                 rowpool_dtype dtype, TokenShape shape, const rowpool_angles& angles,
                 RopeOptions options = {}, Launch launch = {}) {
  RopeArgs args;
  args.tensors = tensors.begin();
  args.num_tensors = static_cast<int64_t>(tensors.size());
  args.batch_size = shape.batch_size;
  args.length = shape.length;
  args.dtype = dtype;
  args.pairing = options.pairing;
  args.angles = &angles;
  args.positions = options.positions;
  args.slots = options.slots;
  args.faults = launch.faults;
  args.inverse = options.inverse ? 1 : 0;
  rope(context, args, launch.stream);
}

}  // namespace api
}  // namespace rowpool
