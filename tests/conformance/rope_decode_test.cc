// A GPU gives a small, plain call a kernel of its own. These are the edges of what that one serves.

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(RopeDecode);

// The inputs' shift sends the second call to the general kernel.
void check_against_the_general_kernel(const Device& device, RopeProblem problem) {
  const RopeOutcome outcome = check_rope(device, problem);
  ++problem.of_inputs.shift;
  const RopeOutcome general = check_rope(device, problem);
  ASSERT_EQ(outcome.size(), general.size());
  for (size_t index = 0; index < outcome.size(); ++index) {
    EXPECT_TRUE(same_bytes(outcome[index], general[index])) << problem;
  }
}

RopeProblem decode_step(rowpool_dtype dtype = ROWPOOL_BFLOAT16,
                        rowpool_pairing pairing = ROWPOOL_PAIRING_HALVES) {
  RopeProblem problem = plain_rope(dtype, pairing, 48, 48);
  problem.batch_size = 11;
  problem.length = 1;
  return problem;
}

TEST_P(RopeDecode, EachTypeOfDataAndOfTable) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    for (const rowpool_pairing pairing : kPairings) {
      RopeProblem problem = decode_step(dtype, pairing);
      check_against_the_general_kernel(GetParam(), problem);
      problem.table_dtype = dtype;
      problem.position_dtype = ROWPOOL_INT32;
      check_against_the_general_kernel(GetParam(), in_place(problem));
    }
  }
}

TEST_P(RopeDecode, OneTensorOrPartsOfHeads) {
  const RopeTensor untouched{2, 48, ROWPOOL_NOT_ROTATED, RopeOutput::kInPlace};
  const std::vector<RopeTensor> cases[] = {
      {{1, 48}},
      {{5, 48}},
      {{0, 48}, {3, 48}},
      {{3, 48}, {0, 48}},
      {untouched, {3, 48}, {1, 48}},
      {{3, 80, 32, RopeOutput::kInPlace}, {2, 64, 8, RopeOutput::kInPlace}},
      {{3, 48}, {2, 64, 16}}};
  for (const std::vector<RopeTensor>& tensors : cases) {
    RopeProblem problem = decode_step();
    problem.tensors = tensors;
    check_against_the_general_kernel(GetParam(), problem);
  }
}

// With several tokens in several sequences, some of these do not step evenly through the tokens.
TEST_P(RopeDecode, StridesOfEachKind) {
  const Placement placements[] = {
      Placement::gapped(kSequenceAxis, 8), Placement::gapped(kTokenAxis, 24),
      Placement::gapped(kHeadAxis, 8),     Placement::gapped(kSequenceAxis, 3),
      Placement::ordered({2, 1, 0}),       Placement::packed(kTokenAxis)};
  for (const auto& [batch_size, length] : {std::pair{1, 1}, {5, 1}, {1, 5}, {3, 2}}) {
    RopeProblem contiguous = decode_step();
    contiguous.batch_size = batch_size;
    contiguous.length = length;
    for (const Placement& placement : placements) {
      RopeProblem problem = contiguous;
      problem.of_inputs = placement;
      check_against_the_general_kernel(GetParam(), problem);
      std::swap(problem.of_inputs, problem.of_outputs);
      check_rope(GetParam(), problem);
    }
    for (const int axis : {1, 2}) {
      for (const Placement& placement : {Placement::repeated(axis), Placement::gapped(axis, 3)}) {
        RopeProblem problem = contiguous;
        problem.of_positions = placement;
        problem.of_inputs = Placement::repeated(axis - 1);
        check_against_the_general_kernel(GetParam(), problem);
      }
    }
  }
}

// Two steps of the first stride fit in 31 bits of bytes. One of the last does not fit in 32.
TEST_P(RopeDecode, StridesAround32Bits) {
  for (const int64_t bytes : {(int64_t{1} << 30) - 4096, int64_t{1} << 31, int64_t{1} << 32}) {
    RopeProblem near = decode_step();
    near.batch_size = 2;
    near.tensors = {{2, 48}};
    for (const int axis : {kSequenceAxis, kHeadAxis}) {
      RopeProblem problem = near;
      problem.of_inputs = Placement::gapped(axis, bytes / 2);
      std::swap(problem.of_inputs.order[0], problem.of_inputs.order[axis]);
      check_rope(GetParam(), problem);
      std::swap(problem.of_inputs, problem.of_outputs);
      check_rope(GetParam(), problem);
    }
    near.of_positions = Placement::gapped(1, bytes / 8);
    check_rope(GetParam(), near);
  }
}

TEST_P(RopeDecode, EachBadPositionCountsOnce) {
  RopeProblem problem = decode_step();
  problem.rows = 4;
  problem.batch_size = 6;
  problem.positions = {3, 4, -1, 0, (int64_t{1} << 32) + 1, INT64_MIN};
  check_against_the_general_kernel(GetParam(), problem);
  problem.tensors.resize(1);
  problem.position_dtype = ROWPOOL_INT32;
  problem.positions = {INT32_MIN, 0, 1, 2, 3, INT32_MAX};
  check_against_the_general_kernel(GetParam(), in_place(problem));
  problem.rows = 0;
  check_rope(GetParam(), problem);
}

TEST_P(RopeDecode, NoTokens) {
  for (const auto& [batch_size, length] : {std::pair{0, 1}, {1, 0}}) {
    RopeProblem problem = decode_step();
    problem.batch_size = batch_size;
    problem.length = length;
    check_rope(GetParam(), problem);
  }
}

}  // namespace
}  // namespace conformance
