// RoPE without norms and caches. Every check also covers the bytes around the outputs, and the bits
// of the elements that are only copied.

#include <set>

#include "conformance/harness/float64.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Rope);

// The elements that a GPU's lane holds.
int64_t lane_of(rowpool_dtype dtype) { return 32 / bytes_of(dtype); }

// Each pair's axis: in chunks that end inside a lane, or in turn.
Bytes map_of(int64_t pairs, int64_t axes, bool is_chunked) {
  Bytes map(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    map[pair] = is_chunked ? (pair + 1) * axes / (pairs + 3) : pair % axes;
  }
  return map;
}

TEST_P(Rope, SizesAroundEachLane) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = lane_of(dtype);
    for (const int64_t dim : {int64_t{2}, lane - 2, lane, lane + 2, 3 * lane / 2, 2 * lane,
                              3 * lane, (4 * lane) - 2, 5 * lane, 8 * lane}) {
      check_with_either_angles(GetParam(), plain_rope(dtype, pairing, dim, dim));
    }
  });
}

TEST_P(Rope, EveryEvenSize) {
  for (int64_t dim = 2; dim <= 72; dim += 2) {
    for (const rowpool_pairing pairing : kPairings) {
      check_rope(GetParam(), plain_rope(kEmbeddingTypes[dim / 2 % 3], pairing, dim, dim));
    }
  }
}

TEST_P(Rope, HeadsAroundAndPastAWarp) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = lane_of(dtype);
    for (const int64_t dim :
         {32 * lane, (32 * lane) + 2, 65 * lane, 128 * lane, (129 * lane) + 6}) {
      RopeProblem problem = plain_rope(dtype, pairing, dim, dim);
      problem.tensors = {{2, dim}};
      problem.batch_size = 1;
      problem.length = 2;
      check_rope(GetParam(), dim % 128 == 0 ? with_frequencies(problem) : in_place(problem));
    }
  });
}

TEST_P(Rope, TheLongestHeadAndTheMostHeads) {
  RopeProblem problem = with_frequencies(plain_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES,
                                                    ROWPOOL_MAX_HEAD_DIM, ROWPOOL_MAX_HEAD_DIM));
  problem.batch_size = problem.length = 1;
  problem.tensors = {{1, ROWPOOL_MAX_HEAD_DIM}};
  check_rope(GetParam(), problem);
  problem.rotary_dim = 2;
  problem.tensors = {{1, ROWPOOL_MAX_HEAD_DIM, ROWPOOL_MAX_HEAD_DIM - 2}};
  check_rope(GetParam(), problem);
  problem.tensors.assign(GetParam().is_emulator() ? 1 : 4, {ROWPOOL_MAX_HEADS, 2});
  check_rope(GetParam(), problem);
}

TEST_P(Rope, PartOfAHeadAtAnyOffset) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = lane_of(dtype);
    // The elements before, in and after the rotated part.
    const std::array<int64_t, 3> cuts[] = {
        {0, 2 * lane, 2 * lane},     {8 * lane, 4 * lane, 0},    {lane, lane, 3 * lane},
        {lane / 2, lane, lane / 2},  {0, 2 * lane, lane / 2},    {0, lane, 1},
        {1, 2 * lane, lane - 1},     {lane, lane + 2, lane - 2}, {3, 2, 0},
        {70 * lane, lane, 70 * lane}};
    for (const auto& [before, rotated, after] : cuts) {
      RopeProblem problem = plain_rope(dtype, pairing, before + rotated + after, rotated);
      for (RopeTensor& tensor : problem.tensors) tensor.rotary_offset = before;
      problem.length = 1;
      check_rope(GetParam(), problem);
      check_rope(GetParam(), in_place(with_frequencies(problem)));
    }
  });
}

TEST_P(Rope, OneToFourTensorsOfTheirOwnShapes) {
  const std::vector<RopeTensor> whole = {
      {5, 96, 64}, {1, 32, 0, RopeOutput::kInPlace}, {2, 512, ROWPOOL_NOT_ROTATED}, {9, 64, 16}};
  const std::vector<RopeTensor> odd = {
      {1, 32}, {3, 1, ROWPOOL_NOT_ROTATED}, {7, 35, 3, RopeOutput::kInPlace}, {2, 130, 50}};
  for (const rowpool_pairing pairing : kPairings) {
    for (const std::vector<RopeTensor>& tensors : {whole, odd}) {
      RopeProblem problem = plain_rope(ROWPOOL_FLOAT16, pairing, 32, 32);
      problem.tensors.clear();
      for (const RopeTensor& tensor : tensors) {
        problem.tensors.push_back(tensor);
        check_rope(GetParam(), problem);
        check_rope(GetParam(), in_place(problem));
      }
    }
  }
}

TEST_P(Rope, TokensAroundEachBlock) {
  for (const int64_t dim : {16, 6}) {
    for (const auto& [batch_size, length] :
         {std::pair{1, 1}, {1, 255}, {256, 1}, {1, 257}, {3, 171}, {103, 5}}) {
      RopeProblem problem = plain_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES, dim, dim);
      problem.tensors = {{2, dim}, {1, dim}};
      problem.batch_size = batch_size;
      problem.length = length;
      problem.of_inputs = Placement::gapped(kSequenceAxis, 16);
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(Rope, BatchesThatFillTheDevice) {
  const std::pair<int64_t, int64_t> head_counts[] = {{32, 8}, {7, 1}, {1, 1}, {2, 5}};
  int turn = 0;
  for_each_type_and_pairing([&](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t dim = 4 * lane_of(dtype);
    RopeProblem problem = plain_rope(dtype, pairing, dim, dim);
    std::tie(problem.tensors[0].heads, problem.tensors[1].heads) = head_counts[turn++ % 4];
    if (pairing == ROWPOOL_PAIRING_ADJACENT) problem.table_dtype = dtype;
    // The largest cards give a forward of this size to their kernel for few heads.
    for (const bool inverse : {true, false}) {
      problem.inverse = inverse;
      check_rope(GetParam(), filling(GetParam(), problem));
    }
    std::tie(problem.tensors[0].heads, problem.tensors[1].heads) = head_counts[turn++ % 3];
    if (turn % 3 == 0) problem.tensors[1].dim += lane_of(dtype);
    check_rope(GetParam(), filling(GetParam(), in_place(with_frequencies(problem))));
    ++turn;
  });
}

TEST_P(Rope, OddHeadsInABatchThatFillsTheDevice) {
  for_each_type_and_pairing([&](rowpool_dtype dtype, rowpool_pairing pairing) {
    RopeProblem problem = plain_rope(dtype, pairing, 22, 10);
    problem.tensors[0].heads = 5;
    if (pairing == ROWPOOL_PAIRING_ADJACENT) problem = in_place(with_frequencies(problem));
    check_rope(GetParam(), filling(GetParam(), problem));
  });
  const int64_t past_a_warp = (129 * lane_of(ROWPOOL_FLOAT32)) + 2;
  check_rope(
      GetParam(),
      filling(GetParam(), with_frequencies(plain_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES,
                                                      past_a_warp, past_a_warp))));
}

TEST_P(Rope, EachOptionInABatchThatFillsTheDevice) {
  std::vector<RopeProblem> problems(4, whole_and_odd().front());
  problems[0].axes = 3;
  problems[0].pair_axes = map_of(32, 3, /*is_chunked=*/false);
  problems[1].of_table = Placement::shifted(1);
  problems[1].inverse = true;
  problems[2].tensors = {{6, 96, 16}, {3, 192, 128, RopeOutput::kInPlace}};
  problems[3].tensors = {{5, 64}, {1, 64}, {2, 16, ROWPOOL_NOT_ROTATED}, {3, 80}};
  for (const RopeProblem& problem : problems) check_rope(GetParam(), filling(GetParam(), problem));

  for (RopeProblem problem : whole_and_odd()) {
    problem.tensors[0].heads = 7;
    problem.table_dtype = problem.dtype;
    problem.of_inputs = Placement::ordered({0, 2, 1});
    problem = filling(GetParam(), problem);
    problem.length = (problem.length / 3) + 1;
    problem.batch_size = 3;
    check_rope(GetParam(), problem);
    const int64_t tokens = problem.tokens();
    check_rope(GetParam(), ragged(problem, tokens, {2, 9, 9, tokens / 2, tokens - 3}));
  }
}

TEST_P(Rope, ViewsOfEveryKind) {
  std::vector<Placement> placements = {Placement::ordered({0, 2, 1}), Placement::ordered({1, 0, 2}),
                                       Placement::ordered({2, 1, 0}), Placement::shifted(1),
                                       Placement::shifted(4)};
  for (const int axis : {kSequenceAxis, kTokenAxis, kHeadAxis}) {
    placements.push_back(Placement::packed(axis));
    for (const int64_t gap : {1, 2, 8}) placements.push_back(Placement::gapped(axis, gap));
  }
  placements.emplace_back(Placement::shifted(1)).only_tensor = 1;
  placements.emplace_back(Placement::gapped(kHeadAxis, 1)).only_tensor = 1;
  for (const RopeProblem& contiguous : whole_and_odd()) {
    for (const Placement& placement : placements) {
      RopeProblem problem = contiguous;
      problem.of_inputs = placement;
      check_rope(GetParam(), problem);
      check_rope(GetParam(), in_place(problem));
      std::swap(problem.of_inputs, problem.of_outputs);
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(Rope, BroadcastInputs) {
  for (RopeProblem problem : whole_and_odd()) {
    for (const int axis : {kSequenceAxis, kTokenAxis, kHeadAxis}) {
      problem.of_inputs = Placement::repeated(axis);
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(Rope, PositionsInEveryForm) {
  const Placement shared = Placement::repeated(1);
  const Placement placements[] = {
      {}, shared, Placement::repeated(2), Placement::ordered({0, 2, 1}), {1, {0, 5, 2}}};
  for (RopeProblem problem : whole_and_odd()) {
    problem.form = PositionForm::kAbsent;
    check_with_either_angles(GetParam(), problem);
    for (const Placement& placement : placements) {
      problem.of_positions = placement;
      problem.form = PositionForm::kWithoutValues;
      check_with_either_angles(GetParam(), problem);
      problem.form = PositionForm::kValues;
      for (const rowpool_dtype dtype : kIndexTypes) {
        problem.position_dtype = dtype;
        check_with_either_angles(GetParam(), problem);
      }
    }
  }
}

TEST_P(Rope, RaggedSequences) {
  const std::vector<Integers> cases = {
      {0, 9}, {0, 1, 4, 9}, {0, 0, 0, 3, 3, 9, 9}, {2, 5, 7}, {0}, {4}, {4, 4}, {9, 9}};
  int turn = 0;
  for (RopeProblem problem : whole_and_odd()) {
    for (const Integers& starts : cases) {
      problem.start_dtype = kIndexTypes[turn % 2];
      problem.position_dtype = kIndexTypes[turn++ / 2 % 2];
      check_with_either_angles(GetParam(), ragged(problem, 9, starts));
      check_rope(GetParam(), in_place(ragged(problem, 9, starts)));
    }
    Integers many(700);
    for (int64_t index = 0; index < 700; ++index) many[index] = 1 + (index * index / 1650);
    problem.tensors.resize(1);
    problem.tensors[0].heads = 1;
    check_with_either_angles(GetParam(), ragged(problem, 300, many));
  }
}

TEST_P(Rope, WithoutValuesOrOffsetsEachSequenceCountsFromZero) {
  for (RopeProblem problem : whole_and_odd()) {
    RopeProblem packed = ragged(problem, 9, {0, 1, 4, 9});
    packed.positions = {0, 0, 0};
    packed.omits_offsets = true;
    check_with_either_angles(GetParam(), packed);

    problem.form = PositionForm::kAbsent;
    problem.has_empty_positions = true;
    check_with_either_angles(GetParam(), problem);
  }
}

TEST_P(Rope, TokensInNoSequenceKeepTheirBits) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    for (const int64_t dim : {16, 6}) {
      RopeProblem problem = ragged(plain_rope(dtype, pairing, dim, dim), 3, {1, 2});
      Values values(3 * dim, -0.0);
      values[1] = values[2 * dim] = kInfinity;
      problem.tensors = {{1, dim}};
      problem.tensors[0].values = encode(dtype, values);
      problem.tensors[0].values[2 * dim * bytes_of(dtype)] |= 1;  // A signalling NaN.
      check_rope(GetParam(), problem);
    }
  });
}

TEST_P(Rope, SeveralAxes) {
  int turn = 0;
  for (const int64_t dim : {6, 64, 128, ROWPOOL_MAX_MULTI_AXIS_DIM}) {
    for (int64_t axes = 1; axes <= ROWPOOL_MAX_POSITION_AXES; ++axes) {
      for (const bool is_chunked : {false, true}) {
        RopeProblem problem =
            plain_rope(kEmbeddingTypes[turn % 4], kPairings[turn / 3 % 2], dim, dim);
        problem.tensors = {{2, dim}};
        problem.length = 2;
        problem.axes = axes;
        problem.pair_axes = map_of(dim / 2, axes, is_chunked);
        problem.position_dtype = kIndexTypes[turn / 2 % 2];
        if (turn % 5 == 0) problem.of_positions = Placement::ordered({1, 2, 0});
        if (turn % 7 == 6) problem.form = PositionForm::kWithoutValues;
        check_with_either_angles(GetParam(), problem);
        turn += is_chunked ? 2 : 1;
      }
    }
  }
}

TEST_P(Rope, TablesOfEveryLayoutAndType) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    RopeProblem problem = plain_rope(dtype, pairing, 32, 32);
    problem.positions = {10, 0, 3, 10, 9, 1};
    for (const rowpool_dtype table_dtype : std::set{dtype, scalar_type_of(dtype)}) {
      problem.table_dtype = table_dtype;
      for (const int packed_axis : {kHeadAxis, -1}) {
        for (const auto& [shift, gap] : {std::pair{0, 0}, {0, 8}, {0, 1}, {1, 0}}) {
          problem.of_table = {shift, {0, 0, gap}, {0, 1, 2}, packed_axis};
          check_rope(GetParam(), problem);
        }
      }
      problem.of_table.only_tensor = 1;  // Only the sines are misaligned.
      check_rope(GetParam(), problem);
    }
  });
}

TEST_P(Rope, FrequenciesServeAnyPositionAndAmplitude) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    RopeProblem problem = with_frequencies(plain_rope(dtype, pairing, 16, 16));
    problem.positions = {0, -1, INT32_MIN, int64_t{1} << 32, INT64_MAX, INT64_MIN};
    for (const double amplitude : {0.0, 1.3465, 0.25}) {
      problem.amplitude = amplitude;
      check_rope(GetParam(), problem);
      problem.list_shift = 1;
    }
    // Each eighth of a turn, and the angles beside it.
    problem.frequencies = {int64_t{1} << 61,
                           (int64_t{1} << 61) - 1,
                           (int64_t{1} << 61) + 1,
                           0,
                           -1,
                           1,
                           (int64_t{1} << 61) - (1 << 30),
                           INT64_MIN};
    problem.form = PositionForm::kAbsent;
    problem.batch_size = 1;
    problem.length = 9;
    check_rope(GetParam(), problem);
  });
}

TEST_P(Rope, ComputedAnglesAgreeWithFloat64AtFarPositions) {
  constexpr int64_t kPairs = 64;
  RopeProblem problem{
      ROWPOOL_FLOAT32, ROWPOOL_PAIRING_ADJACENT, 2 * kPairs, {{1, 2 * kPairs}}, 1, 8};
  problem.positions = {1,       4095,       131071,        (1 << 20) - 1,
                       1 << 20, -(1 << 20), (1 << 24) + 1, INT32_MAX};
  problem.frequencies = usual_frequencies(2 * kPairs);
  Values ones;
  Estimates expected;
  for (const int64_t position : problem.positions) {
    for (int pair = 0; pair < kPairs; ++pair) {
      const double radians =
          static_cast<double>(position) * std::pow(10000, -pair / double{kPairs});
      ones.insert(ones.end(), {1, 0});
      expected.insert(expected.end(), {{std::cos(radians), 1e-5}, {std::sin(radians), 1e-5}});
    }
  }
  problem.tensors[0].values = encode(problem.dtype, ones);
  EXPECT_TRUE(is_rounded(decode(problem.dtype, check_rope(GetParam(), problem).at(0)), expected,
                         2 * kPairs, problem.dtype));
}

// The heads are the unit vectors, so the output is the rotation's matrix.
TEST_P(Rope, TheInverseIsTheTranspose) {
  for_each_type_and_pairing([](rowpool_dtype dtype, rowpool_pairing pairing) {
    for (const auto& [dim, offset] : {std::pair{16, 0}, {21, 3}}) {
      RopeProblem problem = plain_rope(dtype, pairing, dim, 16);
      problem.batch_size = problem.length = 1;
      problem.positions = {7};
      Values identity(size_t{1} * dim * dim);
      for (size_t at = 0; at < identity.size(); at += dim + 1) identity[at] = 1;
      problem.tensors = {{dim, dim, offset}};
      problem.tensors[0].values = encode(dtype, identity);
      for (RopeProblem each : {problem, with_frequencies(problem)}) {
        const RopeOutcome outcome = check_rope(GetParam(), each);
        if (dtype == ROWPOOL_FLOAT64 && !has_float64(GetParam())) continue;
        const Values forward = decode(dtype, outcome.at(0));
        each.inverse = true;
        Values transposed(forward.size());
        for (size_t at = 0; at < forward.size(); ++at) {
          transposed[(at % dim * dim) + (at / dim)] = forward[at];
        }
        EXPECT_EQ(decode(dtype, check_rope(GetParam(), each).at(0)), transposed);
      }
    }
  });
}

TEST_P(Rope, NanAndInfinityStayInTheirPairAndLargeResultsOverflow) {
  for (const rowpool_pairing pairing : kPairings) {
    RopeProblem problem = plain_rope(ROWPOOL_FLOAT16, pairing, 32, 32);
    Values values(size_t{6} * 32, 65504);
    values[3] = kNan;
    values[40] = kInfinity;
    values.back() = -kInfinity;
    std::fill_n(&values[64], 32, 0x1p-22);
    problem.tensors = {{1, 32}};
    problem.tensors[0].values = encode(problem.dtype, values);
    check_with_either_angles(GetParam(), problem);
  }
}

TEST_P(Rope, EmptyBatchesAndTensors) {
  for (const RopeProblem& full :
       {plain_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 8, 8),
        fused_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES, 16, 16, ROWPOOL_FLOAT16)}) {
    for (const auto& [batch_size, length] : {std::pair{0, 3}, {2, 0}, {0, 0}}) {
      RopeProblem problem = full;
      problem.batch_size = batch_size;
      problem.length = length;
      check_with_either_angles(GetParam(), problem);
    }
    check_rope(GetParam(), ragged(full, 0, {0, 0}));
    RopeProblem problem = full;
    problem.tensors.push_back({2, 0, ROWPOOL_NOT_ROTATED});
    for (RopeTensor& tensor : problem.tensors) {
      check_rope(GetParam(), problem);
      tensor.heads = 0;
    }
  }
}

TEST_P(Rope, WithoutAnglesItCopies) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const int64_t dim : {1, 64}) {
      const RopeProblem problem{dtype, ROWPOOL_PAIRING_HALVES, 0, {{3, dim, ROWPOOL_NOT_ROTATED}}};
      check_rope(GetParam(), problem);
      check_rope(GetParam(), in_place(problem));
    }
  }
}

}  // namespace
}  // namespace conformance
