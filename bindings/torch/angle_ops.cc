// The builders of RoPE's angles.
#include <algorithm>
#include <tuple>
#include <vector>

#include "rotation.h"

namespace rowpool::binding {
namespace {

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
  rule.scaling = as_int32(scaling, "scaling");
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
  library.impl("rope_table", TORCH_BOX(&rope_table));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  library.def(
      "rope_frequencies(int rotary_dim, float theta, int scaling=0, float factor=0., "
      "int original_length=0, int length=0, float fast_turns=0., float slow_turns=0., "
      "bool exact_blend=False, float[] short_factors=[], float[] long_factors=[], "
      "float amplitude=0.) -> (int[], float)");
  library.def("rope_table(Tensor turns, float amplitude, SymInt rows, ScalarType dtype) -> Tensor");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

// Tracers look through an operator with this key, and see only its numbers.
STABLE_TORCH_LIBRARY_IMPL(rowpool, CompositeImplicitAutograd, library) {
  library.impl("rope_frequencies", TORCH_BOX(&rope_frequencies));
}

}  // namespace rowpool::binding
