#include "conformance/harness/rope_contents.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "conformance/harness/rope_views.h"

namespace conformance {
namespace {

// Each list has its own numbers, so that a longer batch begins as a shorter one does.
class Source {
 public:
  Source(const RopeProblem& problem, size_t list) : random_((problem.seed * uint64_t{64}) + list) {}

  int64_t bits() { return static_cast<int64_t>(random_()); }
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  double between(double low, double high) {
    return low + ((high - low) * 0x1p-53 * static_cast<double>(random_() >> 11));
  }

  void fill(Values& values, int64_t count, double low, double high) {
    while (values.size() < static_cast<size_t>(count)) values.push_back(between(low, high));
  }

 private:
  std::mt19937_64 random_;
};

void draw_tensor(const RopeProblem& problem, size_t index, RopeTensor& tensor) {
  Source factors(problem, 8 + (2 * index));
  if (tensor.weight_dtype != 0) factors.fill(tensor.weights, tensor.dim, -2, 2);
  factors.fill(tensor.scales, tensor.num_scales, 0.002, 0.5);
  if (!tensor.values.empty()) return;

  Source source(problem, 9 + (2 * index));
  const int64_t count = problem.tokens() * tensor.heads * tensor.dim;
  Values values;
  source.fill(values, count, -2, 2);
  tensor.values = encode(problem.dtype, values);
  // What is only copied has some values that arithmetic would change. With its lowest bit set, an
  // infinity is a signalling NaN and a zero is subnormal.
  const Bytes odd_ones = encode(problem.dtype, {-0.0, kInfinity, -kInfinity, kNan});
  const int64_t each = bytes_of(problem.dtype);
  Source choices(problem, 32 + index);
  for (int64_t at = 0; at < count && !tensor.epsilon; ++at) {
    if (problem.is_rotated(tensor, at % tensor.dim) || choices.below(8) != 0) continue;
    std::copy_n(&odd_ones[choices.below(4) * each], each, &tensor.values[at * each]);
    tensor.values[at * each] |= choices.below(2);
  }
}

void draw_slots(RopeProblem& problem) {
  const int64_t pages = problem.pages.value_or((problem.tokens() / problem.page_size) + 1);
  problem.pages = pages;
  if (!problem.has_cache() || !problem.slots.empty()) return;
  Integers& slots = problem.slots;
  slots.resize(pages * problem.page_size);
  std::iota(slots.begin(), slots.end(), 0);
  std::shuffle(slots.begin(), slots.end(), std::mt19937(problem.seed));
  slots.resize(problem.tokens(), -1);
  Source source(problem, 0);
  for (int64_t& slot : slots) {
    if (source.between(0, 1) < problem.padding) slot = source.below(2) == 0 ? -1 : INT32_MIN;
  }
}

// Returns the rows that a table needs.
int64_t draw_positions(RopeProblem& problem) {
  Integers& positions = problem.positions;
  const int64_t tokens = problem.tokens();
  if (problem.form == PositionForm::kAbsent || problem.form == PositionForm::kWithoutValues) {
    View view = index_view(problem);
    if (problem.form == PositionForm::kAbsent) view.strides = {0, 0, 1};
    positions.clear();
    for_each_head(view, [&](int64_t at, int64_t, int64_t) { positions.push_back(at); });
    return positions.empty() ? 0 : *std::max_element(positions.begin(), positions.end()) + 1;
  }
  const int64_t rows = problem.rows.value_or(11);
  Source source(problem, 1);
  const auto draw = [&] {
    return problem.table_dtype == 0 ? source.bits() >> source.below(64) : source.below(rows);
  };
  if (problem.form == PositionForm::kRagged) {
    while (positions.size() + 1 < problem.starts.size()) positions.push_back(draw());
    return rows + tokens;
  }
  for (auto at = static_cast<int64_t>(positions.size()); at < problem.axes * tokens; ++at) {
    const bool is_garbage = problem.is_padding(at % tokens) &&
                            problem.of_positions.repeated_axis < 0 && source.below(3) != 0;
    positions.push_back(is_garbage ? source.bits() : draw());
  }
  return rows;
}

}  // namespace

// A table's cosines and sines are unrelated, so that none can stand in for another.
RopeProblem drawn(RopeProblem problem) {
  for (size_t index = 0; index < problem.tensors.size(); ++index) {
    draw_tensor(problem, index, problem.tensors[index]);
  }
  draw_slots(problem);
  const int64_t rows = problem.rows.value_or(draw_positions(problem));
  problem.rows = rows;
  const int64_t pairs = problem.rotary_dim / 2;
  if (problem.table_dtype != 0) {
    Source(problem, 2).fill(problem.cosines, rows * pairs, -1, 1);
    Source(problem, 3).fill(problem.sines, rows * pairs, -1, 1);
  } else if (problem.frequencies.empty()) {
    Source source(problem, 2);
    problem.frequencies.resize(pairs);
    for (int64_t& frequency : problem.frequencies) frequency = source.bits();
  }
  return problem;
}

}  // namespace conformance
