#include "conformance/harness/rope_reference.h"

#include <algorithm>

#include "conformance/harness/rows.h"

namespace conformance {
namespace {

// Nothing for a token in no ragged sequence.
std::optional<int64_t> position_of(const RopeProblem& problem, int64_t token, int64_t axis) {
  if (problem.form != PositionForm::kRagged) {
    return problem.positions[(axis * problem.tokens()) + token];
  }
  for (size_t sequence = 0; sequence + 1 < problem.starts.size(); ++sequence) {
    if (token < problem.starts[sequence] || token >= problem.starts[sequence + 1]) continue;
    const uint64_t step = token - problem.starts[sequence];
    return static_cast<int64_t>(problem.positions[sequence] + step);
  }
  return std::nullopt;
}

bool is_in_table(const RopeProblem& problem, int64_t position) {
  return position >= 0 && position < problem.rows;
}

struct Angle {
  double cosine;
  double sine;
  double error;  // Of each.
};

Angle angle_at(const RopeProblem& problem, int64_t position, int64_t pair) {
  if (problem.table_dtype != 0) {
    if (!is_in_table(problem, position)) return {0, 0, 0};
    const int64_t at = (position * problem.rotary_dim / 2) + pair;
    return {problem.cosines[at], problem.sines[at], 0};
  }
  // Whole turns drop out of the unsigned product.
  const uint64_t fraction = static_cast<uint64_t>(position) * problem.frequencies[pair];
  const long double radians = static_cast<int64_t>(fraction) * 0x1p-63L * std::acos(-1.0L);
  const double amplitude = problem.amplitude == 0 ? 1 : problem.amplitude;
  return {static_cast<double>(amplitude * std::cos(radians)),
          static_cast<double>(amplitude * std::sin(radians)),
          6 * roundoff_of(problem.dtype) * std::abs(amplitude)};
}

// Empty if the token is not rotated.
std::vector<Angle> angles_of(const RopeProblem& problem, int64_t token) {
  std::vector<Angle> angles;
  std::vector<int64_t> positions;
  for (int64_t axis = 0; axis < problem.axes; ++axis) {
    const std::optional<int64_t> position = position_of(problem, token, axis);
    if (!position) return angles;
    positions.push_back(*position);
  }
  for (int64_t pair = 0; pair < problem.rotary_dim / 2; ++pair) {
    const int axis = problem.pair_axes.empty() ? 0 : problem.pair_axes[pair];
    angles.push_back(angle_at(problem, positions[axis], pair));
    if (problem.inverse) angles.back().sine *= -1;
  }
  return angles;
}

void normalize(const RopeTensor& tensor, double epsilon, double roundoff, Estimate* head) {
  const auto dim = static_cast<double>(tensor.dim);
  double squares = 0;
  for (int64_t at = 0; at < tensor.dim; ++at) squares += head[at].value * head[at].value;
  const double root = std::sqrt((squares / dim) + epsilon);
  for (int64_t at = 0; at < tensor.dim; ++at) {
    const double weight = tensor.weight_dtype == 0 ? 1 : tensor.weights[at];
    const double value = head[at].value / root * weight;
    head[at] = {value, ((dim / 2) + 8) * roundoff * std::abs(value)};
  }
}

void rotate(const Angle& angle, double roundoff, Estimate& u, Estimate& v) {
  const auto times = [&](const Estimate& element, double factor) {
    const double product = element.value * factor;
    return Estimate{product, (element.error * std::abs(factor)) +
                                 (std::abs(element.value) * angle.error) +
                                 (3 * roundoff * std::abs(product))};
  };
  const auto add = [](const Estimate& a, const Estimate& b) {
    return Estimate{a.value + b.value, a.error + b.error};
  };
  const Estimate first = add(times(u, angle.cosine), times(v, -angle.sine));
  v = add(times(v, angle.cosine), times(u, angle.sine));
  u = first;
}

Values magnitudes_of(rowpool_dtype dtype) {
  Values magnitudes(greatest_cache_code(dtype) + 1);
  int code = 0;
  for (double& magnitude : magnitudes) magnitude = cache_code_value(dtype, code++);
  return magnitudes;
}

}  // namespace

Placement Placement::gapped(int axis, int64_t elements) {
  Placement placement;
  placement.gaps.at(axis) = elements;
  return placement;
}

bool RopeProblem::has_cache() const {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const RopeTensor& tensor) { return tensor.cache_dtype != 0; });
}

std::vector<rowpool_fault> faults_of(const RopeProblem& problem) {
  std::vector<rowpool_fault> faults;
  const auto add = [&](rowpool_fault_kind kind, int64_t axis, int64_t where, int64_t value) {
    faults.push_back({0, 0, ROWPOOL_OPERATOR_ROPE, kind, axis, where, value, {}});
  };
  const int64_t tokens = problem.tokens();
  if (tokens == 0) return faults;
  int64_t least = 0;
  int64_t index = 0;
  for (const int64_t start : problem.starts) {
    if (start < least || start > tokens) add(ROWPOOL_FAULT_START, 0, index, start);
    least = std::clamp<int64_t>(start, 0, tokens);
    ++index;
  }
  const bool checks_positions = faults.empty() && problem.table_dtype != 0;
  for (int64_t token = 0; token < tokens; ++token) {
    if (problem.is_padding(token)) continue;
    if (problem.has_cache() && problem.slots[token] / problem.page_size >= problem.pages) {
      add(ROWPOOL_FAULT_SLOT, 0, token, problem.slots[token]);
    }
    for (int64_t axis = 0; checks_positions && axis < problem.axes; ++axis) {
      const std::optional<int64_t> position = position_of(problem, token, axis);
      if (position && !is_in_table(problem, *position)) {
        add(ROWPOOL_FAULT_POSITION, axis, token, *position);
      }
    }
  }
  return faults;
}

RopeResults reference_rope(const RopeProblem& problem, const RopeTensor& tensor) {
  RopeResults results{unchanged(decode(problem.dtype, tensor.values)), {}};
  results.is_copy.assign(results.values.size(), !tensor.epsilon);
  if (results.values.empty()) return results;
  const double roundoff = roundoff_of(problem.dtype);
  const bool are_adjacent = problem.pairing == ROWPOOL_PAIRING_ADJACENT;
  for (int64_t token = 0; token < problem.tokens(); ++token) {
    std::vector<Angle> angles;
    if (tensor.rotary_offset != ROWPOOL_NOT_ROTATED) angles = angles_of(problem, token);
    for (int64_t head = 0; head < tensor.heads; ++head) {
      const int64_t first = ((token * tensor.heads) + head) * tensor.dim;
      if (tensor.epsilon) normalize(tensor, *tensor.epsilon, roundoff, &results.values[first]);
      for (size_t pair = 0; pair < angles.size(); ++pair) {
        const size_t u = first + tensor.rotary_offset + (are_adjacent ? 2 * pair : pair);
        const size_t v = u + (are_adjacent ? 1 : angles.size());
        rotate(angles[pair], roundoff, results.values[u], results.values[v]);
        results.is_copy[u] = results.is_copy[v] = false;
      }
    }
  }
  return results;
}

int greatest_cache_code(rowpool_dtype dtype) { return dtype == ROWPOOL_FLOAT8_E4M3 ? 0x7E : 0x7B; }

double cache_code_value(rowpool_dtype dtype, int code) {
  const bool is_e4m3 = dtype == ROWPOOL_FLOAT8_E4M3;
  if (code % 128 <= greatest_cache_code(dtype)) {
    return float8_value(is_e4m3 ? rowpool_float8{4, 7} : rowpool_float8{5, 15}, code);
  }
  if (is_e4m3 || code % 128 != 0x7C) return kNan;
  return code < 128 ? kInfinity : -kInfinity;
}

int nearest_cache_code(rowpool_dtype dtype, double value) {
  static const Values kOfE4m3 = magnitudes_of(ROWPOOL_FLOAT8_E4M3);
  static const Values kOfE5m2 = magnitudes_of(ROWPOOL_FLOAT8_E5M2);
  if (std::isnan(value)) return 0x7F;
  const Values& magnitudes = dtype == ROWPOOL_FLOAT8_E4M3 ? kOfE4m3 : kOfE5m2;
  const double magnitude = std::abs(value);
  const auto above = std::lower_bound(magnitudes.begin() + 1, magnitudes.end() - 1, magnitude);
  const double middle = (above[-1] + above[0]) / 2;
  int code = static_cast<int>(above - magnitudes.begin());
  if (magnitude < middle || (magnitude == middle && code % 2 == 1)) --code;
  return std::signbit(value) ? code + 128 : code;
}

}  // namespace conformance
