// RoPE with a norm before it and a paged cache after it.

#include <set>

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(RopeFusion);

// Shapes of whole lanes with each kind of cache, and an odd one.
std::vector<RopeProblem> fused_whole_and_odd() {
  return {fused_rope(ROWPOOL_BFLOAT16, ROWPOOL_PAIRING_HALVES, 64, 64, ROWPOOL_BFLOAT16),
          fused_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_ADJACENT, 32, 32, ROWPOOL_FLOAT8_E4M3),
          fused_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 11, 6, ROWPOOL_FLOAT8_E5M2)};
}

// Each type that a cache of `dtype` may have, in turn.
rowpool_dtype cache_type_of(rowpool_dtype dtype, int turn) {
  return dtype == ROWPOOL_FLOAT64 || turn % 3 == 2 ? dtype : kCacheCodes[turn % 3];
}

TEST_P(RopeFusion, SizesAndOffsets) {
  int turn = 0;
  for_each_type_and_pairing([&](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = 32 / bytes_of(dtype);
    // The elements before, in and after the rotated part.
    const std::array<int64_t, 3> cuts[] = {{0, 2, 0},
                                           {0, lane, 0},
                                           {0, lane + 2, 0},
                                           {0, 3 * lane, 0},
                                           {0, 8 * lane, 0},
                                           {0, 4 * lane, 4 * lane},
                                           {2 * lane, lane, 0},
                                           {lane / 2, lane, lane},
                                           {3, 2 * lane, 2},
                                           {0, 32 * lane, 0},
                                           {0, 2 * lane, 63 * lane},
                                           {0, 130 * lane, 0},
                                           {1, (129 * lane) + 2, 40}};
    for (const auto& [before, rotated, after] : cuts) {
      const int64_t dim = before + rotated + after;
      RopeProblem problem = fused_rope(dtype, pairing, dim, rotated, cache_type_of(dtype, turn));
      problem.tensors[0].rotary_offset = problem.tensors[1].rotary_offset = before;
      if (dim > 8 * lane) problem.length = problem.tensors[0].heads = 1;
      if (turn % 4 == 3) problem = with_frequencies(problem);
      check_rope(GetParam(), turn++ % 5 < 2 ? in_place(problem) : problem);
    }
  });
}

TEST_P(RopeFusion, NormsWithAndWithoutWeightsOrRotation) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const rowpool_dtype weight_dtype : std::set{0, dtype, scalar_type_of(dtype)}) {
      for (const int64_t dim : {48, 37}) {
        RopeProblem problem = plain_rope(dtype, ROWPOOL_PAIRING_HALVES, dim, 32);
        problem.tensors = {
            {3, dim, 0, RopeOutput::kInPlace, 0.5, weight_dtype},
            {2, dim},
            {1, dim - 32, ROWPOOL_NOT_ROTATED, RopeOutput::kApart, 0.0, weight_dtype},
            {2, 2 * dim, ROWPOOL_NOT_ROTATED, RopeOutput::kInPlace, 1e-6, dtype}};
        check_rope(GetParam(), problem);
        problem.list_shift = 1;
        problem.inverse = true;
        check_rope(GetParam(), ragged(problem, 5, {1, 3}));
        check_rope(GetParam(), {dtype, ROWPOOL_PAIRING_HALVES, 0, {problem.tensors[2]}});
      }
    }
  }
}

TEST_P(RopeFusion, EachHeadHasItsOwnNormWhateverItsNeighboursHold) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    for (const int64_t dim : {48, 18}) {
      // The squares of the second and third do not fit in float16.
      Values values;
      for (const double value : {0.0, 60000.0, 0x1p-20, 1.0, -3.0, 2.0}) {
        values.insert(values.end(), dim, value);
      }
      values[(4 * dim) - 1] = kNan;
      RopeProblem problem{dtype, ROWPOOL_PAIRING_HALVES, 16, {}, 1, 1};
      problem.tensors = {{6, dim, 0, RopeOutput::kApart, 1e-12}};
      problem.tensors[0].values = encode(dtype, values);
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(RopeFusion, CachesOfEveryLayout) {
  const Placement heads_first = Placement::ordered({0, 2, 1});
  std::vector<Placement> placements = {
      {}, heads_first, Placement::ordered({2, 0, 1}), Placement::shifted(1), Placement::shifted(8)};
  for (const int axis : {kSequenceAxis, kTokenAxis, kHeadAxis}) {
    placements.push_back(Placement::packed(axis));
    for (const int64_t gap : {1, 4, 16}) placements.push_back(Placement::gapped(axis, gap));
  }
  placements.emplace_back(heads_first).packed_axis = kSequenceAxis;
  placements.emplace_back(Placement::shifted(2)).only_tensor = 2;
  for (RopeProblem problem : fused_whole_and_odd()) {
    for (const Placement& placement : placements) {
      problem.of_caches = placement;
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(RopeFusion, PagesOfAnySizeFromAPackedQkv) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    problem.of_inputs = Placement::packed(kTokenAxis);
    problem.of_caches = Placement::ordered({0, 2, 1});
    for (const int64_t page_size : {1, 3, 16, 100}) {
      problem.page_size = page_size;
      problem.slot_dtype = kIndexTypes[page_size % 2];
      problem.length = 9;
      check_rope(GetParam(), in_place(problem));
    }
  }
}

TEST_P(RopeFusion, WithOrWithoutOutputsAndNorms) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    for (const bool has_norms : {true, false}) {
      if (!has_norms) {
        for (RopeTensor& tensor : problem.tensors) tensor.epsilon.reset();
      }
      for (const RopeOutput output :
           {RopeOutput::kNone, RopeOutput::kInPlace, RopeOutput::kApart}) {
        problem.tensors[1].output = problem.tensors[2].output = output;
        const RopeOutcome outcome = check_rope(GetParam(), problem);
        if (output == RopeOutput::kNone || problem.tensors[1].cache_dtype != problem.dtype) {
          continue;
        }
        EXPECT_TRUE(same_bytes(outcome.at(3), outcome.at(2))) << "k's cache against its output";
      }
    }
    problem.tensors = {problem.tensors[2]};
    problem.rotary_dim = problem.table_dtype = 0;
    check_rope(GetParam(), problem);
  }
}

// A slot holds the latent and then the rotated key, and a query's last elements are rotated.
TEST_P(RopeFusion, ALatentCache) {
  for (const rowpool_pairing pairing : kPairings) {
    for (int turn = 0; turn < 3; ++turn) {
      const rowpool_dtype dtype = ROWPOOL_BFLOAT16;
      const rowpool_dtype cached = cache_type_of(dtype, turn);
      const int64_t scales = cached == dtype ? 0 : 1;
      RopeProblem problem = plain_rope(dtype, pairing, 192, 64);
      problem.tensors = {
          {5, 192, 128, RopeOutput::kInPlace},
          {1, 512, ROWPOOL_NOT_ROTATED, RopeOutput::kNone, 1e-6, dtype, cached, scales},
          {1, 64, 0, RopeOutput::kNone, {}, 0, cached, scales}};
      problem.of_caches = Placement::packed(kHeadAxis);
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(RopeFusion, ScalesOfEachCountAndCachesOfDifferentTypes) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    for (const int64_t dim : {32, 10}) {
      for (int turn = 0; turn < 3; ++turn) {
        RopeProblem problem = plain_rope(dtype, kPairings[turn % 2], dim, dim);
        problem.tensors.clear();
        for (const int64_t scales : {5, 0, 1}) {
          const rowpool_dtype cached = kCacheCodes[(turn + scales) % 2];
          problem.tensors.push_back({5, dim, 0, RopeOutput::kNone, {}, 0, cached, scales});
        }
        if (turn == 2) problem.tensors[1].cache_dtype = dtype;
        check_rope(GetParam(), problem);
      }
    }
  }
}

// Each code's value, each tie between two codes, and their neighbours in `dtype`.
Values rounding_boundaries(rowpool_dtype codes, rowpool_dtype dtype, double scale) {
  Values values = {kInfinity, -kInfinity, kNan, 65504, -65504, 1e30, 1e-30, -1e-30};
  for (int code = 0; code <= greatest_cache_code(codes); ++code) {
    const double value = cache_code_value(codes, code);
    const double next = code < greatest_cache_code(codes)
                            ? cache_code_value(codes, code + 1)
                            : (2 * value) - cache_code_value(codes, code - 1);
    for (const double point : {value * scale, (value + next) / 2 * scale}) {
      for (const double near : {point, round_to(dtype, point * (1 - 1e-12), Toward::kBelow),
                                round_to(dtype, point * (1 + 1e-12), Toward::kAbove)}) {
        values.insert(values.end(), {near, -near});
      }
    }
  }
  return values;
}

TEST_P(RopeFusion, Float8RoundsToEvenAndSaturates) {
  for (const rowpool_dtype codes : kCacheCodes) {
    for (const rowpool_dtype dtype : kFloatTypes) {
      for (const auto& [dim, scale] : {std::pair{64, 1.0}, {61, 1.0}, {32, 0.25}}) {
        Values values = rounding_boundaries(codes, dtype, scale);
        const auto heads = static_cast<int64_t>((values.size() / dim) + 1);
        values.resize(heads * dim);
        RopeProblem problem{dtype, ROWPOOL_PAIRING_HALVES, 0, {}, 1, 1};
        problem.tensors = {{heads,
                            dim,
                            ROWPOOL_NOT_ROTATED,
                            RopeOutput::kNone,
                            {},
                            0,
                            codes,
                            scale == 1 ? 0 : 1,
                            encode(dtype, values)}};
        if (scale != 1) problem.tensors[0].scales = {scale};
        check_rope(GetParam(), problem);
      }
    }
  }
}

TEST_P(RopeFusion, Float8HasThePublishedCodes) {
  const Values values = {1, -2, 0x1p-9, 0x1p-16, 17, 19, 448, 480, 57344, -kInfinity, -0.0};
  RopeProblem problem{ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 0, {}, 1, 1};
  for (const rowpool_dtype codes : kCacheCodes) {
    problem.tensors.push_back({1,
                               11,
                               ROWPOOL_NOT_ROTATED,
                               RopeOutput::kNone,
                               {},
                               0,
                               codes,
                               0,
                               encode(problem.dtype, values)});
  }
  const RopeOutcome outcome = check_rope(GetParam(), problem);
  EXPECT_EQ(outcome.at(1), (Bytes{0x38, 0xC0, 1, 0, 0x58, 0x5A, 0x7E, 0x7E, 0x7E, 0xFE, 0x80}));
  EXPECT_EQ(outcome.at(3), (Bytes{0x3C, 0xC0, 0x18, 1, 0x4C, 0x4D, 0x5F, 0x60, 0x7B, 0xFB, 0x80}));
}

// Rounded to the data's type first, the result would be a tie, and go down.
TEST_P(RopeFusion, Float8IsRoundedOnce) {
  for (const int64_t dim : {2, 16}) {
    RopeProblem problem = plain_rope(ROWPOOL_BFLOAT16, ROWPOOL_PAIRING_HALVES, dim, dim);
    problem.batch_size = problem.length = 1;
    problem.rows = 1;
    problem.cosines.assign(dim / 2, 1.0626);
    problem.sines.assign(dim / 2, 0);
    problem.tensors = {{1,
                        dim,
                        0,
                        RopeOutput::kApart,
                        {},
                        0,
                        ROWPOOL_FLOAT8_E4M3,
                        0,
                        encode(problem.dtype, Values(dim, 1))}};
    EXPECT_EQ(check_rope(GetParam(), problem).at(1), Bytes(dim, 0x39));
  }
}

TEST_P(RopeFusion, PaddingIsNotCachedAndItsPositionsAreNoFault) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    for (const rowpool_dtype dtype : kIndexTypes) {
      problem.slot_dtype = problem.position_dtype = dtype;
      for (const double share : {0.4, 1.0}) {
        problem.padding = share;
        problem.length = 7;
        check_rope(GetParam(), problem);
        check_rope(GetParam(), in_place(with_frequencies(problem)));
      }
    }
    problem.length = 2;
    problem.slots = {INT64_MIN, -(int64_t{1} << 32), -2, -(int64_t{1} << 32) + 1};
    check_rope(GetParam(), problem);
    problem.pages = 0;
    check_rope(GetParam(), problem);
  }
}

TEST_P(RopeFusion, TokensThatShareASlotHarmNoOthers) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    problem.slots = {5, 4, 5, 6, 5, 0};
    check_rope(GetParam(), problem);
  }
}

TEST_P(RopeFusion, BatchesThatFillTheDevice) {
  const std::pair<int64_t, int64_t> head_counts[] = {{32, 8}, {7, 1}, {1, 2}, {2, 7}, {5, 3}};
  int turn = 0;
  for_each_type_and_pairing([&](rowpool_dtype dtype, rowpool_pairing pairing) {
    const int64_t lane = 32 / bytes_of(dtype);
    const int64_t dim = (turn % 4 == 1 ? 6 : 4) * lane;
    RopeProblem problem = fused_rope(dtype, pairing, dim, 4 * lane, cache_type_of(dtype, turn));
    for (RopeTensor& tensor : problem.tensors) {
      const auto [queries, keys] = head_counts[turn % 5];
      tensor.heads = tensor.cache_dtype == 0 ? queries : keys;
      if (tensor.num_scales > 0) tensor.num_scales = keys;
    }
    problem.padding = 0.1;
    if (turn++ % 3 == 1) problem = in_place(with_frequencies(problem));
    check_rope(GetParam(), filling(GetParam(), problem));
  });
  check_rope(GetParam(), filling(GetParam(), fused_whole_and_odd().back()));
}

// ---- Bad input. The calls share a context, which must stay usable. ----

TEST_P(RopeFusion, BadSlots) {
  const int64_t bad[] = {8, 11, INT32_MAX, int64_t{1} << 32, (int64_t{1} << 32) + 6, INT64_MAX};
  for (const RopeProblem& sound : fused_whole_and_odd()) {
    int turn = 0;
    for (const int64_t slot : bad) {
      RopeProblem problem = turn % 2 == 0 ? sound : in_place(with_frequencies(sound));
      if (slot <= INT32_MAX) problem.slot_dtype = kIndexTypes[turn % 2];
      problem.slots = {7, 1, -1, 3, 4, 5};
      problem.slots[turn++] = slot;
      check_rope(GetParam(), problem);
    }
    check_rope(GetParam(), sound);
  }
}

TEST_P(RopeFusion, BadSlotsAndPositionsEachCountOnce) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    problem.slots = {8, 1, -1, 9, 4, 5};
    problem.positions = {11, -1, 11, 0, 1, 2};
    check_rope(GetParam(), problem);
    problem.pages = 0;
    check_rope(GetParam(), problem);
  }
  RopeProblem problem = filling(GetParam(), fused_whole_and_odd().front());
  problem.pages = 3;
  for (int64_t token = 0; token < problem.tokens(); ++token) problem.slots.push_back(token);
  check_rope(GetParam(), problem);
  check_rope(GetParam(), ragged(fused_whole_and_odd().front(), 6, {0, 4, 2, 9}));
}

TEST_P(RopeFusion, SlotsAreCheckedWhereNothingIsFused) {
  RopeProblem problem = whole_and_odd().front();
  problem.tensors[1].cache_dtype = problem.dtype;
  problem.pages = 0;
  problem.slots = {-1, 0, -1, -1, 5, -1};
  problem.positions = {-1, 1, 2, 0, 1, 2};
  check_rope(GetParam(), problem);
}

TEST_P(RopeFusion, FaultsAreHarmlessWithoutARecord) {
  for (RopeProblem problem : fused_whole_and_odd()) {
    problem.slots = {8, 1, -1, INT64_MAX, 4, 5};
    problem.positions = {0, INT64_MIN, 0, 0, 11, 2};
    for (const RopeProblem& each :
         {problem, with_frequencies(ragged(problem, 6, {9, 8, 7, 6, 5, 4, 3}))}) {
      RopeCall call(Queue::shared(GetParam()), each);
      call.args.faults = nullptr;
      call.check([&] { return call.run(); });
    }
  }
}

}  // namespace
}  // namespace conformance
