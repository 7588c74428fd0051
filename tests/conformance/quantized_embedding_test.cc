// A single embedding of quantized rows.

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(QuantizedEmbedding);

constexpr rowpool_pooling kServedPoolings[] = {ROWPOOL_POOLING_NONE, ROWPOOL_POOLING_SUM,
                                               ROWPOOL_POOLING_MEAN};

Tester lookup(const Device& device, int64_t dim, rowpool_dtype dtype) {
  return Tester(device).table(13, dim, dtype).pooling(ROWPOOL_POOLING_NONE).bags({21}).inexact();
}

// Nothing follows the last row, so a sanitizer sees a load that runs past it.
TEST_P(QuantizedEmbedding, TypesDimsAndStrides) {
  int turn = 0;
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    for (const int64_t dim : {1, 5, 8, 12, 36, 64, 261, 1040}) {
      const int64_t to_16 = (16 - (row_bytes({1, dim, dtype}) % 16)) % 16;
      for (const int64_t gap : {int64_t{0}, to_16 == 0 ? 3 : to_16}) {
        ++turn;
        Tester tester =
            Tester(GetParam()).table(2, dim, dtype).runs({2, 3}).table_gap(gap).inexact();
        tester.output(kFloatTypes[turn / 3 % 3]).ids(kIndexTypes[dim % 2]);
        tester.pooling(kServedPoolings[turn % 3]).check_embedding();
      }
    }
  }
}

TEST_P(QuantizedEmbedding, AnyAlignment) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    Tester tester = lookup(GetParam(), 32, dtype).scale(0.3).poisoned();
    const Outcome aligned = tester.check_embedding();
    tester.storage_shift(1 + (dtype % 3)).matrix_shift(1).matrix_gap(2).batch_shift(1);
    EXPECT_TRUE(same_bits(tester.check_embedding().outputs, aligned.outputs));
  }
}

TEST_P(QuantizedEmbedding, Scale) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    for (const double scale : {0.0, 1.0, -0.1, 55.4256258}) {
      lookup(GetParam(), scale < 0 ? 5 : 40, dtype)
          .scale(scale)
          .output(kFloatTypes[dtype % 3])
          .check_embedding();
    }
  }
}

TEST_P(QuantizedEmbedding, AnotherFloat8) {
  for (const rowpool_pooling pooling : kServedPoolings) {
    lookup(GetParam(), 20, ROWPOOL_FLOAT8).float8({5, 15}).pooling(pooling).check_embedding();
  }
}

TEST_P(QuantizedEmbedding, IdsOutsideItsPartOfAVocabularyGiveZeros) {
  for (const int64_t first : {int64_t{0}, int64_t{1000}, int64_t{1} << 40}) {
    lookup(GetParam(), 24, kQuantizedTypes[first % 7])
        .first_id(first)
        .padding_id(2)
        .scale(2)
        .spoil([](Batch& batch) { batch.ids[0] = -1, batch.ids[7] = 13, batch.ids[20] = -1000; })
        .check_embedding();
  }
}

TEST_P(QuantizedEmbedding, OnlyBagsLeaveThePaddingRowOut) {
  for (const rowpool_pooling pooling : kServedPoolings) {
    const Tester tester = lookup(GetParam(), 12, kQuantizedTypes[1 + pooling])
                              .pooling(pooling)
                              .padding_id(1)
                              .weighted();
    Tester(tester).runs({4, 30, 3}).poisoned().check_embedding();
    Tester(tester).bags({2, 700, 0, 1}).check_embedding();
  }
}

TEST_P(QuantizedEmbedding, EveryFormOfOffsets) {
  for (const rowpool_pooling pooling : {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN}) {
    for (const OffsetForm form : kOffsetForms) {
      const Tester tester = Tester(GetParam())
                                .table(50, 20, ROWPOOL_INT4_BACK)
                                .pooling(pooling)
                                .offset_form(form)
                                .weighted();
      const bool are_equal = form == OffsetForm::kEqualBags;
      Tester(tester).bags(are_equal ? Integers(7, 3) : Integers{0, 3, 1, 9, 0}).check_embedding();
      Tester(tester).bags({are_equal ? 900 : 2, 900, 900}).check_embedding();
    }
  }
}

TEST_P(QuantizedEmbedding, NoIdsAndVeryMany) {
  for (const rowpool_pooling pooling : kServedPoolings) {
    Tester tester = lookup(GetParam(), 8, ROWPOOL_INT8_FRONT).pooling(pooling);
    tester.bags({}).check_embedding();
    tester.bags({0, 0}).check_embedding();
    tester.bags(Integers(GetParam().resident_threads() + 3, 1)).check_embedding();
  }
}

TEST_P(QuantizedEmbedding, BadIdsAndOffsets) {
  for (const rowpool_pooling pooling : kServedPoolings) {
    for (const int64_t dim : {12, 1100}) {
      Tester tester =
          lookup(GetParam(), dim, ROWPOOL_INT4_FRONT).pooling(pooling).bags({2, 0, 5, 1}).steps(2);
      tester.spoil([](Batch& batch) { batch.ids[1] = -1, batch.ids[7] = 13; }).check_embedding();
      tester.spoil([](Batch& batch) { batch.offsets[2] = 99; }).check_embedding();
    }
  }
}

}  // namespace
}  // namespace conformance
