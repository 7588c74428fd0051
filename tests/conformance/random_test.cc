#include <algorithm>

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(RandomProblems);

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}

  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  // Each power of two is about as likely as the next.
  int up_to_bits(int bits) { return 1 + below(int64_t{1} << below(bits + 1)); }
  int rarely_below(int limit) { return one_in(3) ? below(limit) : 0; }

 private:
  std::mt19937 random_;
};

// An int8 output takes neither blocks nor, without pooling, mixed dims.
void choose_tables(Dice& dice, Tester& tester, bool to_serve, bool to_int8 = false) {
  const rowpool_pooling pooling = kPoolings[dice.below(3)];
  const bool is_pooled = pooling != ROWPOOL_POOLING_NONE;
  const bool are_alike = !to_serve && dice.one_in(4);
  const bool has_one_dim = are_alike || (!is_pooled && (to_int8 || dice.one_in(2)));
  const int count = 1 + dice.below(4);
  int64_t dim = 0;
  rowpool_dtype dtype = 0;
  for (int table = 0; table < count; ++table) {
    if (dim == 0 || !has_one_dim) {
      dim = dice.up_to_bits(6);
      dim <<= dice.below(4);
    }
    const int rows = dice.up_to_bits(8);
    if (dtype == 0 || !are_alike) dtype = kRowTypes[dice.below(to_serve ? 10 : 3)];
    tester.table(rows, dim, dtype).frozen(dice.one_in(6));
    if (to_serve && dice.one_in(3)) tester.remapped(dice.up_to_bits(8));
  }
  std::vector<int32_t> features(dice.below(6));
  for (int32_t& table : features) table = dice.below(count);
  tester.pooling(pooling).features(features);
  if (!is_pooled || to_int8 || !dice.one_in(3)) return;
  Integers sizes(1 + dice.below(7));
  for (int64_t& size : sizes) size = dice.up_to_bits(4) - 1;
  tester.blocks(1 + dice.below(3), sizes);
  if (dice.one_in(2)) tester.merged(dice.below(9));
}

Optimizer choose_optimizer(Dice& dice) {
  Optimizer rule{kOptimizers[dice.below(8)]};
  rule.rounding = dice.below(2);
  rule.epsilon = dice.one_in(2) ? 1e-8 : dice.below(3) / 100.0;
  rule.first_step = dice.rarely_below(5000);
  rule.beta1 = dice.below(100) / 100.0;
  rule.beta2 = 1 - (1.0 / dice.up_to_bits(14));
  rule.momentum = dice.below(10) / 10.0;
  rule.weight_decay = dice.below(3) / 10.0;
  rule.decoupled_decay = dice.one_in(2);
  rule.max_norm = dice.rarely_below(12);
  rule.max_gradient = dice.rarely_below(20) / 10.0;
  return rule;
}

void choose_batches(Dice& dice, Tester& tester) {
  Integers lengths(dice.up_to_bits(7));
  const int longest = dice.up_to_bits(4);
  for (int64_t& length : lengths) length = dice.below(longest + 1);
  if (dice.one_in(4)) lengths[dice.below(static_cast<int64_t>(lengths.size()))] = dice.below(700);
  tester.bags(lengths)
      .weighted(dice.one_in(2))
      .pruned(dice.rarely_below(10) / 10.0)
      .spare_ids(dice.rarely_below(300));
  tester.inexact(dice.one_in(2)).pieces(1 + dice.rarely_below(3)).steps(1 + dice.rarely_below(2));
  if (!dice.one_in(5)) {
    tester.poisoned(dice.one_in(3));
    return;
  }
  tester.spoil([&dice](Batch& batch) {
    for (int64_t at = 0; at < batch.offsets.back(); ++at) {
      if (dice.one_in(20)) batch.ids[at] = dice.one_in(2) ? -2 - at : 256 + at;
    }
  });
}

void choose_layout(Dice& dice, Tester& tester) {
  tester.output(kFloatTypes[dice.below(3)]).gradient(kFloatTypes[dice.below(3)]);
  tester.ids(kIndexTypes[dice.below(2)])
      .offsets(kIndexTypes[dice.below(2)])
      .batch_shift(dice.rarely_below(4));
  tester.storage_shift(dice.rarely_below(8))
      .table_gap(dice.rarely_below(8))
      .tables_reversed(dice.one_in(2));
  tester.matrix_shift(dice.rarely_below(8)).matrix_gap(dice.rarely_below(9));
}

// Devices get different problems, which widens the search at no cost.
void for_each_seed(const Device& device, uint32_t count,
                   const std::function<void(Dice&, uint32_t)>& check) {
  // An odd factor takes neighbouring sessions far apart.
  const uint32_t first = (count * (device.backend + device.index)) + (session().seed * 0x9E3779B1);
  for (uint32_t seed = first; seed != first + count; ++seed) {
    Dice dice(seed);
    check(dice, seed);
  }
}

TEST_P(RandomProblems, MatchTheReference) {
  for_each_seed(GetParam(), 150, [](Dice& dice, uint32_t seed) {
    Tester tester(GetParam());
    choose_tables(dice, tester, /*to_serve=*/false);
    choose_batches(dice, tester);
    choose_layout(dice, tester);
    tester.moment_shifts(dice.rarely_below(4), dice.rarely_below(4)).row_gap(dice.rarely_below(5));
    if (dice.one_in(5)) tester.repairing().poisoned(false);
    tester.plan_in_forward(dice.one_in(2)).gradients(dice.one_in(3));
    tester.optimizer(choose_optimizer(dice)).seed(seed).check();
  });
}

TEST_P(RandomProblems, OfServingMatchTheReference) {
  for_each_seed(GetParam(), 150, [](Dice& dice, uint32_t seed) {
    Tester tester(GetParam());
    const bool to_int8 = dice.one_in(4);
    choose_tables(dice, tester, /*to_serve=*/true, to_int8);
    choose_batches(dice, tester);
    choose_layout(dice, tester);
    tester.row_alignment(dice.one_in(3) ? 1 : 16).row_gap(dice.rarely_below(5));
    if (to_int8) tester.output(ROWPOOL_INT8_BACK);
    // Spare ids would join the last bag, with their poison.
    if (dice.one_in(3)) tester.repairing().spare_ids(0).poisoned(false);
    tester.forward_only().seed(seed).check();
  });
}

// The axes in any order, with gaps.
Strides choose_strides(Dice& dice, const Strides& lengths) {
  Strides axes = {2, 1, 0};
  if (dice.one_in(2)) std::swap(axes[dice.below(2)], axes[2]);
  Strides strides{};
  int64_t stride = 1;
  for (const int64_t axis : axes) {
    strides[axis] = stride + dice.rarely_below(5);
    stride = strides[axis] * std::max<int64_t>(lengths[axis], 1);
  }
  return strides;
}

Selection choose_selection(Dice& dice) {
  // The three sizes share 13 bits.
  const int inner_bits = dice.below(11);
  const int outer_bits = dice.one_in(2) ? 0 : dice.below(13 - inner_bits);
  Selection member{1 + dice.below(1 << outer_bits),
                   dice.up_to_bits(6),
                   1 + dice.below(1 << inner_bits),
                   dice.below(1 << (13 - inner_bits - outer_bits)),
                   1 << dice.below(5),
                   kIndexTypes[dice.below(2)],
                   dice.rarely_below(17),
                   dice.rarely_below(17)};
  if (dice.one_in(3)) {
    Strides strides = choose_strides(dice, {member.outer, member.rows, member.inner});
    if (dice.one_in(4)) strides[dice.below(3)] = 0;
    member.input_strides = strides;
  }
  if (dice.one_in(3)) {
    member.output_strides = choose_strides(dice, {member.outer, member.num_ids, member.inner});
  }
  if (dice.one_in(5)) member.id_stride = dice.below(4);
  if (member.num_ids > 0 && dice.one_in(12)) member.fixed_ids = {{dice.below(member.num_ids), -1}};
  return member;
}

TEST_P(RandomProblems, IndexSelect) {
  for_each_seed(GetParam(), 120, [](Dice& dice, uint32_t /*seed*/) {
    std::vector<Selection> group(1 + dice.rarely_below(5));
    for (Selection& member : group) member = choose_selection(dice);
    check_selections(GetParam(), group);
  });
}

Tester choose_embedding(const Device& device, Dice& dice, bool may_have_layers) {
  Tester tester(device);
  choose_batches(dice, tester);
  choose_layout(dice, tester);
  const rowpool_pooling pooling = kEmbeddingPoolings[dice.below(4)];
  const int rows = dice.up_to_bits(8);
  const int dim = dice.up_to_bits(5);
  const int wider = dice.below(3);
  tester.table(rows, dim << wider, kEmbeddingTypes[dice.below(4)])
      .pooling(pooling)
      .pieces(1)
      .pruned(0);
  tester.by_frequency(dice.one_in(3));
  if (dice.one_in(3)) tester.padding_id(dice.below(rows));
  if (pooling != ROWPOOL_POOLING_NONE) {
    const OffsetForm form = kOffsetForms[dice.below(3)];
    if (form != OffsetForm::kWithLast) tester.spare_ids(0);
    if (form == OffsetForm::kEqualBags) {
      const int length = dice.up_to_bits(5);
      tester.bags(Integers(dice.up_to_bits(6), length));
    }
    return tester.offset_form(form);
  }
  if (dice.one_in(3)) tester.first_id(dice.below(1000)).pruned(0.2);
  if (dice.one_in(3)) tester.scale(dice.below(100) / 7.0);
  if (may_have_layers && dice.one_in(3)) tester.outer(dice.up_to_bits(3));
  return tester.spare_ids(0);
}

TEST_P(RandomProblems, Embedding) {
  for_each_seed(GetParam(), 80, [](Dice& dice, uint32_t seed) {
    choose_embedding(GetParam(), dice, /*may_have_layers=*/true).seed(seed).check_embedding();
  });
}

TEST_P(RandomProblems, Renorm) {
  for_each_seed(GetParam(), 40, [](Dice& dice, uint32_t seed) {
    const Values norm_types = {0, 1, 2, 3.5, kInfinity};
    const double norm_type = norm_types[dice.below(5)];
    const double max_norm = dice.up_to_bits(6) / 3.0;
    choose_embedding(GetParam(), dice, /*may_have_layers=*/false)
        .seed(seed)
        .check_renorm(max_norm, norm_type);
  });
}

Placement choose_placement(Dice& dice, int64_t unit) {
  Placement placement;
  if (dice.one_in(3)) return placement;
  placement.shift = dice.rarely_below(4) * unit;
  for (int64_t& gap : placement.gaps) gap = dice.rarely_below(4) * unit;
  std::swap(placement.order[2], placement.order[dice.below(3)]);
  std::swap(placement.order[1], placement.order[dice.below(2)]);
  placement.packed_axis = dice.rarely_below(4) - 1;
  return placement;
}

// Sizes and offsets are multiples of `unit`.
RopeTensor choose_rope_tensor(Dice& dice, const RopeProblem& problem, int64_t unit, bool is_fused) {
  RopeTensor tensor{dice.up_to_bits(3), problem.rotary_dim, dice.rarely_below(5) * unit};
  tensor.dim += tensor.rotary_offset + (dice.rarely_below(9) * unit);
  if (dice.one_in(5)) tensor.rotary_offset = ROWPOOL_NOT_ROTATED;
  if (problem.of_inputs.repeated_axis < 0 && dice.one_in(2)) tensor.output = RopeOutput::kInPlace;
  if (is_fused && dice.one_in(2)) {
    const rowpool_dtype weight_dtypes[] = {0, problem.dtype, scalar_type_of(problem.dtype)};
    tensor.epsilon = dice.one_in(2) ? 1e-6 : 0.3;
    tensor.weight_dtype = weight_dtypes[dice.below(3)];
  }
  if (!is_fused || dice.one_in(3)) return tensor;
  tensor.cache_dtype = problem.dtype;
  if (dice.one_in(2)) tensor.output = RopeOutput::kNone;
  if (problem.dtype == ROWPOOL_FLOAT64 || dice.one_in(2)) return tensor;
  tensor.cache_dtype = kCacheCodes[dice.below(2)];
  tensor.num_scales = dice.one_in(2) ? tensor.heads : dice.below(2);
  return tensor;
}

void choose_positions(Dice& dice, RopeProblem& problem) {
  problem.batch_size = dice.up_to_bits(2);
  problem.length = dice.up_to_bits(4);
  problem.position_dtype = kIndexTypes[dice.below(2)];
  if (dice.one_in(4)) {
    Integers starts(dice.up_to_bits(4));
    for (int64_t& start : starts) start = dice.below(problem.tokens() + 1);
    std::sort(starts.begin(), starts.end());
    problem = ragged(problem, problem.tokens(), starts);
    problem.start_dtype = kIndexTypes[dice.below(2)];
    return;
  }
  if (dice.one_in(6)) {
    problem.form = PositionForm::kAbsent;
    return;
  }
  if (dice.one_in(6)) problem.form = PositionForm::kWithoutValues;
  problem.of_positions = choose_placement(dice, 1);
  problem.of_positions.repeated_axis = dice.rarely_below(4) - 1;
  if (!dice.one_in(3)) return;
  problem.axes = 2 + dice.below(3);
  problem.pair_axes.resize(problem.rotary_dim / 2);
  for (uint8_t& axis : problem.pair_axes) axis = dice.below(problem.axes);
}

TEST_P(RandomProblems, Rope) {
  for_each_seed(GetParam(), 200, [](Dice& dice, uint32_t seed) {
    RopeProblem problem{kEmbeddingTypes[dice.below(4)], kPairings[dice.below(2)]};
    const int64_t unit = dice.one_in(3) ? 1 : 32 / bytes_of(problem.dtype);
    problem.seed = seed;
    problem.rotary_dim = dice.up_to_bits(unit == 1 ? 6 : 4) * std::max<int64_t>(unit, 2);
    problem.inverse = dice.one_in(3);
    choose_positions(dice, problem);
    if (dice.one_in(3)) {
      problem.amplitude = dice.rarely_below(20) / 7.0;
    } else {
      problem.table_dtype = dice.one_in(2) ? problem.dtype : scalar_type_of(problem.dtype);
      problem.of_table.shift = dice.rarely_below(3) * unit;
      problem.of_table.gaps[kHeadAxis] = dice.rarely_below(3) * unit;
      if (dice.one_in(2)) problem.of_table.packed_axis = -1;
    }
    for (Placement* placement : {&problem.of_inputs, &problem.of_outputs, &problem.of_caches}) {
      *placement = choose_placement(dice, unit);
    }
    if (dice.one_in(8)) problem.of_inputs.repeated_axis = dice.below(3);
    problem.list_shift = dice.one_in(6) ? 1 : 0;
    problem.page_size = dice.up_to_bits(4);
    problem.padding = dice.rarely_below(4) / 4.0;
    problem.slot_dtype = kIndexTypes[dice.below(2)];
    const bool is_fused = dice.one_in(2);
    for (int count = 1 + dice.below(4); count > 0; --count) {
      problem.tensors.push_back(choose_rope_tensor(dice, problem, unit, is_fused));
    }
    check_rope(GetParam(), problem);
  });
}

}  // namespace
}  // namespace conformance
