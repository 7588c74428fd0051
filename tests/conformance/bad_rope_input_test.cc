// RoPE's bad positions and starts. The calls share a context, which must stay usable.

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(BadRopeInput);

TEST_P(BadRopeInput, BadPositions) {
  const int64_t bad[] = {11,
                         -1,
                         INT32_MAX,
                         INT32_MIN,
                         int64_t{1} << 32,
                         (int64_t{1} << 32) + 3,
                         int64_t{1} << 58,
                         INT64_MAX,
                         INT64_MIN};
  for (const RopeProblem& sound : whole_and_odd()) {
    int turn = 0;
    for (const int64_t position : bad) {
      RopeProblem problem = turn % 2 == 0 ? sound : in_place(sound);
      if (position == static_cast<int32_t>(position)) {
        problem.position_dtype = kIndexTypes[turn % 2];
      }
      problem.positions = {0, 1, 2, 3, 4, 10};
      problem.positions[turn++ % 6] = position;
      check_rope(GetParam(), problem);
      problem = ragged(problem, 6, {0, 2, 2, 5});
      problem.rows = 11;
      problem.positions = {9, position, position};  // An empty sequence's offset is never used.
      check_rope(GetParam(), problem);
      problem.positions[2] = 0;
      check_rope(GetParam(), problem);
    }
  }
}

TEST_P(BadRopeInput, EachBadAxisOfEachTokenCountsOnce) {
  for (const RopeProblem& sound : whole_and_odd()) {
    RopeProblem problem = sound;
    problem.axes = 3;
    problem.pair_axes.resize(problem.rotary_dim / 2);
    problem.pair_axes[1] = 2;  // No pair follows axis 1.
    for (const Integers& places : {Integers{16}, Integers{7}, Integers{1, 7, 13, 17}}) {
      problem.positions.assign(18, 10);
      for (const int64_t place : places) problem.positions[place] = 11 + place;
      check_rope(GetParam(), problem);
    }

    problem = sound;
    problem.form = PositionForm::kAbsent;
    for (const int64_t rows : {0, 2, 3}) {
      problem.rows = rows;
      check_rope(GetParam(), problem);
    }
    check_rope(GetParam(), filling(GetParam(), problem));
  }
}

TEST_P(BadRopeInput, ABadPositionIsAFaultEvenIfNothingIsWritten) {
  RopeProblem problem = plain_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, 8, 8);
  problem.positions = {0, 1, 2, 3, 11, 5};
  for (const int64_t heads : {0, 2}) {
    problem.tensors = {{heads, 8, ROWPOOL_NOT_ROTATED, RopeOutput::kInPlace}};
    check_rope(GetParam(), problem);
  }
}

TEST_P(BadRopeInput, BadStarts) {
  const std::vector<Integers> cases = {{-1, 3, 6},
                                       {0, 4, 3, 6},
                                       {0, 3, 7},
                                       {7},
                                       {6, 4, 2, 0},
                                       {0, INT32_MAX, 6},
                                       {INT32_MIN, INT32_MIN, 2},
                                       {0, (int64_t{1} << 32) + 2, 6},
                                       {INT64_MIN, INT64_MAX}};
  for (RopeProblem problem : whole_and_odd()) {
    for (const Integers& starts : cases) {
      for (const rowpool_dtype dtype : kIndexTypes) {
        problem.start_dtype = dtype;
        check_with_either_angles(GetParam(), ragged(problem, 6, starts));
      }
    }
    Integers more_than_threads(1500, 1);
    more_than_threads.back() = 0;
    check_rope(GetParam(), with_frequencies(ragged(problem, 1, more_than_threads)));
    check_rope(GetParam(), ragged(problem, 6, {0, 6}));
  }
}

}  // namespace
}  // namespace conformance
