// A single embedding with bags.

#include "conformance/harness/float64.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(EmbeddingBags);

Tester bags_of(const Device& device, rowpool_pooling pooling, const Table& table = {17, 12}) {
  return Tester(device).table(table.rows, table.dim, table.dtype).pooling(pooling);
}

TEST_P(EmbeddingBags, TypesAndDims) {
  for (const rowpool_pooling pooling : kBagPoolings) {
    for (const rowpool_dtype dtype : kEmbeddingTypes) {
      for (const int64_t dim : {1, 6, 64, 131}) {
        bags_of(GetParam(), pooling, {17, dim, dtype})
            .output(dtype)
            .gradient(dtype)
            .weighted(dim != 6)
            .inexact()
            .poisoned()
            .check_embedding();
      }
    }
  }
}

TEST_P(EmbeddingBags, FormsOfOffsets) {
  for (const rowpool_pooling pooling : kBagPoolings) {
    for (const rowpool_dtype dtype : kIndexTypes) {
      Tester tester =
          bags_of(GetParam(), pooling).offsets(dtype).ids(kIndexTypes[pooling % 2]).weighted();
      Tester(tester).bags({0, 3, 0, 5, 0}).spare_ids(7).check_embedding();
      tester.offset_form(OffsetForm::kWithoutLast);
      tester.bags(dtype == ROWPOOL_INT32 ? Integers{0, 3, 1, 0} : Integers{2, 0, 6})
          .check_embedding();
      tester.bags({9}).check_embedding();
      tester.offset_form(OffsetForm::kEqualBags)
          .bags(Integers(7, dtype == ROWPOOL_INT32 ? 3 : 0))
          .check_embedding();
    }
    bags_of(GetParam(), pooling).bags({0, 0}).weighted().spare_ids(5).check_embedding();
    bags_of(GetParam(), pooling).jagged(0, 0).weighted().spare_ids(5).check_embedding();
    bags_of(GetParam(), pooling).jagged(9, 9).weighted().steps(3).check_embedding();
  }
}

TEST_P(EmbeddingBags, PaddingIsLeftOut) {
  for (const rowpool_pooling pooling : kBagPoolings) {
    for (const OffsetForm form : kOffsetForms) {
      Tester tester = bags_of(GetParam(), pooling, {3, 12})
                          .offset_form(form)
                          .padding_id(pooling % 3)
                          .weighted()
                          .poisoned();
      // Some of these bags hold nothing else.
      tester.bags(Integers(40, 2)).check_embedding();
      tester.bags({300, 300}).check_embedding();
    }
    bags_of(GetParam(), pooling, {1, 12})
        .bags({1, 600, 0, 4})
        .padding_id(0)
        .poisoned()
        .check_embedding();
  }
}

TEST_P(EmbeddingBags, LongBags) {
  for (const rowpool_pooling pooling : kBagPoolings) {
    bags_of(GetParam(), pooling, {3000, 2}).bags({3, 40000, 0}).padding_id(7).check_embedding();
    bags_of(GetParam(), pooling, {300, 20, ROWPOOL_BFLOAT16})
        .bags({31, 33, 127, 129, 255, 256, 257, 1025})
        .weighted()
        .check_embedding();
    bags_of(GetParam(), pooling, {900, 3, ROWPOOL_FLOAT64})
        .bags({1, 4100})
        .offset_form(OffsetForm::kWithoutLast)
        .weighted()
        .inexact()
        .check_embedding();
    bags_of(GetParam(), pooling, {40, 516})
        .bags({300})
        .offset_form(OffsetForm::kEqualBags)
        .check_embedding();
  }
}

TEST_P(EmbeddingBags, OneIdInEachBag) {
  for (const rowpool_pooling pooling : kBagPoolings) {
    for (const OffsetForm form : kOffsetForms) {
      bags_of(GetParam(), pooling)
          .bags(Integers(150, 1))
          .offset_form(form)
          .padding_id(2)
          .weighted()
          .check_embedding();
    }
  }
}

TEST_P(EmbeddingBags, BatchesThatFillTheDevice) {
  // A row of 128 floats occupies 32 threads.
  const int64_t bags = (GetParam().resident_threads() / 32) + 9;
  for (const rowpool_pooling pooling : kBagPoolings) {
    bags_of(GetParam(), pooling, {500, 128})
        .jagged(bags, 3)
        .padding_id(0)
        .weighted()
        .check_embedding();
  }
}

TEST_P(EmbeddingBags, WinnersAreTheFirstGreatest) {
  constexpr double kLow = -kInfinity;
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    const rowpool_dtype scalar = scalar_type_of(dtype);
    const Batch batch{{2, 1, 0, 1, 2}, {0, 1, 1, 5}, Values(15, 1)};
    const auto make_calls = [&] {
      return EmbeddingCalls(GetParam(), {{3, 5, dtype}, ROWPOOL_POOLING_MAX}, batch,
                            {scalar, scalar});
    };
    if (refuses_type(GetParam(), dtype, make_calls)) continue;
    const EmbeddingCalls calls = make_calls();
    calls.table.write({4, -3, kNan, kLow, 1,          //
                       4, -2, kInfinity, kLow, kNan,  //
                       4, -1, kNan, kLow, 9});
    require_ok(calls.forward());
    EXPECT_TRUE(same_bits(calls.output.read(),
                          {4, -1, kNan, kLow, 9, 0, 0, 0, 0, 0, 4, -1, kNan, kLow, kNan}));
    EXPECT_EQ(decode_integers(ROWPOOL_INT32, calls.winners.read()),
              (Integers{0, 0, 0, 0, 0, -1, -1, -1, -1, -1, 1, 4, 2, 1, 1}));
    require_ok(calls.backward());
    EXPECT_EQ(calls.dense_gradient.read(), (Values{0, 0, 1, 0, 0, 1, 0, 0, 1, 1, 1, 2, 1, 1, 1}));
  }
}

TEST_P(EmbeddingBags, WinnersOfLongBags) {
  // Columns: all equal, all negative, all -infinity, a rare NaN, and a rare greatest value.
  Values values;
  for (int row = 0; row < 200; ++row) {
    values.insert(values.end(),
                  {1, -1.0 - row, -kInfinity, row == 77 ? kNan : row, row == 5 ? 1.0 : 0});
  }
  for (const rowpool_dtype dtype : {ROWPOOL_FLOAT16, ROWPOOL_FLOAT64}) {
    Tester tester = bags_of(GetParam(), ROWPOOL_POOLING_MAX, {200, 5, dtype})
                        .table_values(values)
                        .bags({2, 70, 0, 2500});
    tester.check_embedding();
    // On a GPU, the bad id's zeros beat the negative columns.
    tester.spoil([](Batch& batch) { batch.ids[1] = batch.ids[2000] = batch.ids[2400] = -1; })
        .check_embedding();
  }
}

TEST_P(EmbeddingBags, MaxNeedsNoWinnersWithoutABackward) {
  for (const int64_t length : {3, 3000}) {
    Batch batch{Integers(length, 0), {0, length}};
    batch.ids[length - 2] = 1;
    EmbeddingCalls calls(GetParam(), {{2, 2}, ROWPOOL_POOLING_MAX}, batch);
    calls.table.write({-5, 2, -4, 1});
    calls.bags.winners = nullptr;
    require_ok(calls.forward());
    EXPECT_EQ(calls.output.read(), (Values{-4, 2}));
  }
}

}  // namespace
}  // namespace conformance
