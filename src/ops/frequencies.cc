#include "ops/frequencies.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "core/rotation.h"
#include "ops/arguments.h"

namespace rowpool {
namespace {

template <class... Parts>
void check_positive(double value, const Parts&... name) {
  require(value > 0 && std::isfinite(value), name..., " is ", value,
          "; it must be finite and above 0");
}

void check_pair_factors(const double* factors, int64_t pairs, const char* name) {
  require(factors != nullptr, name, " is NULL");
  for (int64_t pair = 0; pair < pairs; ++pair) {
    check_positive(factors[pair], name, '[', pair, ']');
  }
}

// Also fills in the defaults.
rowpool_frequency_rule check_rule(rowpool_frequency_rule rule) {
  const int32_t pairs = check_rotary_dim(rule.rotary_dim, "rotary_dim") / 2;
  const rowpool_rope_scaling scaling = rule.scaling;
  require(scaling >= ROWPOOL_ROPE_SCALING_NONE && scaling <= ROWPOOL_ROPE_SCALING_LONGROPE,
          "scaling is ", scaling, "; it must be a rowpool_rope_scaling");
  const bool is_yarn = scaling == ROWPOOL_ROPE_SCALING_YARN;
  const bool is_longrope = scaling == ROWPOOL_ROPE_SCALING_LONGROPE;
  const bool blends = is_yarn || scaling == ROWPOOL_ROPE_SCALING_LLAMA3;
  const bool follows_length = is_longrope || scaling == ROWPOOL_ROPE_SCALING_DYNAMIC_NTK;
  const auto takes = [&](bool is_taken, bool is_set, const char* name) {
    require(is_taken || !is_set, name, " is set, but this scaling has none");
    return is_taken;
  };

  check_positive(rule.theta, "theta");
  require(!is_yarn || rule.theta > 1, "theta is ", rule.theta, "; for YaRN it must be above 1");
  check_amplitude(rule.amplitude, "amplitude");
  takes(is_yarn, rule.exact_blend != 0, "exact_blend");
  if (takes(scaling != ROWPOOL_ROPE_SCALING_NONE, rule.factor != 0, "factor")) {
    check_positive(rule.factor, "factor");
  }
  if (takes(blends || follows_length, rule.original_length != 0, "original_length")) {
    check_count(rule.original_length, 2, kMostElements, "original_length");
  }
  if (takes(follows_length, rule.length != 0, "length")) {
    check_count(rule.length, 0, kMostElements, "length");
  }
  if (takes(blends, rule.fast_turns != 0 || rule.slow_turns != 0, "fast_turns or slow_turns")) {
    if (rule.fast_turns == 0) rule.fast_turns = is_yarn ? 32 : 4;
    if (rule.slow_turns == 0) rule.slow_turns = 1;
    check_positive(rule.fast_turns, "fast_turns");
    check_positive(rule.slow_turns, "slow_turns");
    require(rule.fast_turns >= rule.slow_turns, "fast_turns is ", rule.fast_turns,
            ", less than slow_turns, ", rule.slow_turns);
  }
  if (takes(is_longrope, rule.short_factors != nullptr || rule.long_factors != nullptr,
            "short_factors or long_factors")) {
    check_pair_factors(rule.short_factors, pairs, "short_factors");
    check_pair_factors(rule.long_factors, pairs, "long_factors");
  }
  return rule;
}

double theta_of(const rowpool_frequency_rule& rule) {
  double stretch = rule.factor;
  if (rule.scaling == ROWPOOL_ROPE_SCALING_DYNAMIC_NTK) {
    const auto excess =
        static_cast<double>(std::max<int64_t>(rule.length - rule.original_length, 0));
    stretch = 1 + (rule.factor * excess / static_cast<double>(rule.original_length));
  } else if (rule.scaling != ROWPOOL_ROPE_SCALING_NTK) {
    return rule.theta;
  }
  // A lone pair has the frequency 1 whatever theta is.
  const auto dim = static_cast<double>(std::max<int64_t>(rule.rotary_dim, 4));
  return rule.theta * std::pow(stretch, dim / (dim - 2));
}

// These two give the share of a pair's frequency that is divided by the factor.

double slowed_by_yarn(const rowpool_frequency_rule& rule, int pair) {
  const auto dim = static_cast<double>(rule.rotary_dim);
  const auto pair_that_turns = [&](double turns) {
    const double period = static_cast<double>(rule.original_length) / turns;
    return dim / 2 * std::log(period / kRadiansPerTurn) / std::log(rule.theta);
  };
  const double fast = pair_that_turns(rule.fast_turns);
  const double slow = pair_that_turns(rule.slow_turns);
  const double first = std::max(rule.exact_blend != 0 ? fast : std::floor(fast), 0.0);
  const double last = std::min(rule.exact_blend != 0 ? slow : std::ceil(slow), dim - 1);
  return std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

double slowed_by_llama3(const rowpool_frequency_rule& rule, double frequency) {
  const double turns = static_cast<double>(rule.original_length) * frequency / kRadiansPerTurn;
  if (turns <= rule.slow_turns) return 1;
  if (turns >= rule.fast_turns) return 0;
  return (rule.fast_turns - turns) / (rule.fast_turns - rule.slow_turns);
}

double radians_of(const rowpool_frequency_rule& rule, int pair) {
  const double plain = std::pow(theta_of(rule), -2.0 * pair / static_cast<double>(rule.rotary_dim));
  const auto slow_down = [&](double share) { return plain * (1 - share + (share / rule.factor)); };
  switch (rule.scaling) {
    case ROWPOOL_ROPE_SCALING_LINEAR:
      return plain / rule.factor;
    case ROWPOOL_ROPE_SCALING_YARN:
      return slow_down(slowed_by_yarn(rule, pair));
    case ROWPOOL_ROPE_SCALING_LLAMA3:
      return slow_down(slowed_by_llama3(rule, plain));
    case ROWPOOL_ROPE_SCALING_LONGROPE:
      return plain /
             (rule.length > rule.original_length ? rule.long_factors : rule.short_factors)[pair];
    default:
      return plain;
  }
}

double amplitude_of(const rowpool_frequency_rule& rule) {
  if (rule.amplitude != 0) return rule.amplitude;
  const double growth = std::log(std::max(rule.factor, 1.0));
  if (rule.scaling == ROWPOOL_ROPE_SCALING_YARN) return 1 + (growth / 10);
  if (rule.scaling != ROWPOOL_ROPE_SCALING_LONGROPE) return 1;
  return std::sqrt(1 + (growth / std::log(static_cast<double>(rule.original_length))));
}

template <class Element>
void fill_table(const uint64_t* frequencies, int32_t pairs, double amplitude, int64_t rows,
                Element* table) {
  for (int64_t position = 0; position < rows; ++position) {
    Element* row = table + (position * 2 * pairs);
    for (int32_t pair = 0; pair < pairs; ++pair) {
      const auto rotation = rotation_by<double>(phase_at(position, frequencies[pair]));
      row[pair] = static_cast<Element>(rotation.cosine * amplitude);
      row[pairs + pair] = static_cast<Element>(rotation.sine * amplitude);
    }
  }
}

}  // namespace

int32_t check_rotary_dim(int64_t rotary_dim, const char* name) {
  check_count(rotary_dim, 2, ROWPOOL_MAX_HEAD_DIM, name);
  require(rotary_dim % 2 == 0, name, " is ", rotary_dim, "; it must be even");
  return static_cast<int32_t>(rotary_dim);
}

double check_amplitude(double amplitude, const char* name) {
  if (amplitude == 0) return 1;
  check_positive(amplitude, name);
  require(amplitude <= FLT_MAX, name, " is ", amplitude, ", too large for float32");
  return amplitude;
}

double build_frequencies(const rowpool_frequency_rule& rule, uint64_t* frequencies) {
  const rowpool_frequency_rule checked = check_rule(rule);
  std::vector<uint64_t> built(checked.rotary_dim / 2);
  check_array("frequencies", frequencies, built.size(), sizeof(uint64_t));
  for (size_t pair = 0; pair < built.size(); ++pair) {
    const double turns = radians_of(checked, static_cast<int>(pair)) / kRadiansPerTurn;
    require(std::isfinite(turns), "the rule gives pair ", pair, " the frequency ", turns);
    built[pair] = static_cast<uint64_t>((turns - std::floor(turns)) * 0x1p64);
  }
  std::copy(built.begin(), built.end(), frequencies);
  return amplitude_of(checked);
}

void build_table(const uint64_t* frequencies, int64_t rotary_dim, double amplitude, int64_t rows,
                 rowpool_dtype dtype, void* table) {
  const int32_t pairs = check_rotary_dim(rotary_dim, "rotary_dim") / 2;
  check_size(rows, "rows");
  amplitude = check_amplitude(amplitude, "amplitude");
  require(dtype == ROWPOOL_FLOAT32 || dtype == ROWPOOL_FLOAT64, "dtype is ", dtype,
          "; it must be float32 or float64");
  const int bytes = element_bytes(static_cast<FloatType>(dtype));
  check_disjoint({check_array("table", table, rows * rotary_dim, bytes)},
                 {check_array("frequencies", frequencies, pairs, sizeof(uint64_t))});
  if (dtype == ROWPOOL_FLOAT32) {
    fill_table(frequencies, pairs, amplitude, rows, static_cast<float*>(table));
  } else {
    fill_table(frequencies, pairs, amplitude, rows, static_cast<double*>(table));
  }
}

}  // namespace rowpool
