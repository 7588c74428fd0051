// A single embedding without bags, and what holds with or without them.

#include "conformance/harness/float64.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(SingleEmbedding);

Tester lookup(const Device& device, int64_t dim, rowpool_dtype dtype = ROWPOOL_FLOAT32) {
  return Tester(device).table(13, dim, dtype).pooling(ROWPOOL_POOLING_NONE).bags({21});
}

TEST_P(SingleEmbedding, TypesAndDims) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const int64_t dim : {1, 2, 3, 8, 33, 64, 260}) {
      lookup(GetParam(), dim, dtype)
          .output(dtype)
          .gradient(dtype)
          .ids(kIndexTypes[dim % 2])
          .inexact()
          .poisoned()
          .check_embedding();
    }
  }
}

TEST_P(SingleEmbedding, OutputTypes) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    for (const rowpool_dtype output : kFloatTypes) {
      Tester tester = lookup(GetParam(), dtype == output ? 7 : 24, dtype)
                          .output(output)
                          .gradient(output)
                          .inexact();
      tester.check_embedding();
      tester.pooling(kBagPoolings[(dtype + output) % 3]).jagged(9, 5).check_embedding();
    }
  }
}

TEST_P(SingleEmbedding, Scale) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const double scale : {0.0, 1.0, -0.1, 55.4256258}) {
      lookup(GetParam(), scale < 0 ? 5 : 40, dtype).scale(scale).inexact().check_embedding();
    }
    lookup(GetParam(), 264, dtype).output(dtype).scale(1.0 / 3).inexact().check_embedding();
  }
}

TEST_P(SingleEmbedding, ThePaddingRowIsReadButNotTrained) {
  for (const int64_t padding : {0, 1, 12}) {
    lookup(GetParam(), 12)
        .runs({40, 300, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2})
        .padding_id(padding)
        .check_embedding();
  }
  lookup(GetParam(), 12).runs({0, 9}).padding_id(1).check_embedding();
}

// Elsewhere the float64 problems may check a refusal. Here they must not.
TEST_P(SingleEmbedding, TheCpuAndNvidiaHaveFloat64) {
  EXPECT_TRUE(has_float64(GetParam()) || !(GetParam().is_cpu() || GetParam().is_cuda()));
}

TEST_P(SingleEmbedding, ASparseGradientOfNoRowNamesThePaddingRowOrRowZero) {
  const auto expect_named = [](const Tester& tester, int64_t row) {
    const std::unique_ptr<EmbeddingCalls> calls =
        tester.make_embedding(tester.make_embedding_batches());
    require_ok(calls->forward());
    require_ok(calls->backward_sparse());
    EXPECT_EQ(decode_integers(ROWPOOL_INT64, calls->sparse_rows.read()), Integers(9, row));
    EXPECT_EQ(calls->sparse_gradient.read(), Values(36, 0));
  };
  const Tester base = lookup(GetParam(), 4);
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    SCOPED_TRACE(pooling);
    expect_named(Tester(base).pooling(pooling).runs({0, 0, 9}).padding_id(2), 2);
  }
  const Tester empty_bags = Tester(base).pooling(ROWPOOL_POOLING_SUM).bags({0, 0}).spare_ids(9);
  expect_named(empty_bags, 0);
  expect_named(Tester(empty_bags).padding_id(7), 7);
  const Tester strays = Tester(base).bags({9}).first_id(100).pruned(1);
  expect_named(strays, 0);
  expect_named(Tester(strays).padding_id(7), 7);
  expect_named(Tester(strays).padding_id(20), 0);  // Another part holds the padding row.
}

TEST_P(SingleEmbedding, IdsOutsideAPartOfAVocabularyGiveZeros) {
  for (const int64_t first : {int64_t{0}, int64_t{1000}, int64_t{1} << 40}) {
    const bool wide = first != 1000;
    Tester tester = lookup(GetParam(), wide ? 16 : 3)
                        .first_id(first)
                        .pruned(0.2)
                        .poisoned()
                        .spoil([&](Batch& batch) {
                          batch.ids[1] = 13;
                          batch.ids[2] = -first - 1;
                          batch.ids[3] = wide ? (int64_t{1} << 32) + 2 : 5000;
                          batch.ids[4] = wide ? INT64_MIN : INT32_MIN;
                        });
    tester.ids(wide ? ROWPOOL_INT64 : ROWPOOL_INT32).check_embedding();
    tester.padding_id(2).scale(3).output(ROWPOOL_BFLOAT16).check_embedding();
    tester.padding_id(20).outer(2).check_embedding();
  }
  lookup(GetParam(), 8).first_id(5).pruned(1).check_embedding();
  Tester(GetParam()).table(0, 8).pooling(ROWPOOL_POOLING_NONE).first_id(5).check_embedding();
}

TEST_P(SingleEmbedding, Layers) {
  for (const rowpool_dtype dtype : kEmbeddingTypes) {
    for (const int64_t dim : {1, 2, 3}) {
      lookup(GetParam(), dim, dtype).outer(dim == 1 ? 300 : 70).check_embedding();
    }
    lookup(GetParam(), 136, dtype).outer(3).scale(0.3).padding_id(4).inexact().check_embedding();
    lookup(GetParam(), 2, dtype).outer(5).runs({3, 700, 0, 40}).by_frequency().check_embedding();
  }
  for (const int64_t outer : {0, 1, 4}) {
    lookup(GetParam(), 8).outer(outer).table_gap(4).matrix_gap(1).check_embedding();
  }
  Tester(GetParam())
      .table(2, 1)
      .pooling(ROWPOOL_POOLING_NONE)
      .bags({2})
      .outer(GetParam().is_card() ? 70000 : 2100)
      .check_embedding();
}

TEST_P(SingleEmbedding, StridesAndAlignment) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_BFLOAT16, ROWPOOL_FLOAT64}) {
      const Tester base = lookup(GetParam(), 16, dtype)
                              .pooling(pooling)
                              .bags({3, 0, 6})
                              .output(dtype)
                              .gradient(dtype)
                              .weighted();
      const int64_t elements = 1 << ((pooling + dtype) % 4);
      Tester(base).table_gap(elements).check_embedding();
      Tester(base).matrix_gap(elements).check_embedding();
      Tester(base).storage_shift(elements).check_embedding();
      Tester(base).matrix_shift(elements).batch_shift(1).check_embedding();
    }
  }
}

TEST_P(SingleEmbedding, NoIds) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    lookup(GetParam(), 8).pooling(pooling).bags({0, 0}).padding_id(1).check_embedding();
    lookup(GetParam(), 8).pooling(pooling).jagged(0, 0).check_embedding();
    Tester(GetParam()).table(0, 8).pooling(pooling).bags({0}).check_embedding();
  }
}

TEST_P(SingleEmbedding, HotRows) {
  const Integers hits = {1, 31, 32, 33, 0, 239, 240, 241, 479, 480, 481, 3000};
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    const rowpool_dtype dtype = kEmbeddingTypes[pooling];
    lookup(GetParam(), 4).pooling(pooling).runs(hits).weighted().check_embedding();
    lookup(GetParam(), 37, dtype)
        .pooling(pooling)
        .runs({33, 1, 500})
        .by_frequency()
        .check_embedding();
  }
  lookup(GetParam(), 3, ROWPOOL_FLOAT64).runs(hits).by_frequency().inexact().check_embedding();
}

TEST_P(SingleEmbedding, ScaleByFrequency) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    Tester tester = lookup(GetParam(), 12).pooling(pooling).jagged(12, 7).weighted().by_frequency();
    tester.check_embedding();
    tester.padding_id(3).spare_ids(pooling == ROWPOOL_POOLING_NONE ? 0 : 30).check_embedding();
  }
}

TEST_P(SingleEmbedding, WideRows) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    int turn = pooling;
    for (const int64_t dim : {1024, 1025, 2056, 5000}) {
      Tester(GetParam())
          .table(4, dim, kEmbeddingTypes[turn++ % 4])
          .pooling(pooling)
          .bags({2, 0, 3})
          .weighted()
          .check_embedding();
    }
    Tester(GetParam()).table(3, 1100).pooling(pooling).runs({250, 1}).check_embedding();
  }
}

// The workspace may then be smaller than a row.
TEST_P(SingleEmbedding, FewIdsInVeryWideRows) {
  int turn = 0;
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    for (const rowpool_dtype dtype : {kFloatTypes[++turn % 3], rowpool_dtype{ROWPOOL_FLOAT64}}) {
      if (GetParam().is_emulator() && pooling != ROWPOOL_POOLING_MAX) continue;
      Tester(GetParam()).table(2, 70001, dtype).pooling(pooling).bags({1, 2}).check_embedding();
    }
  }
}

TEST_P(SingleEmbedding, UntouchedRowsOfALongTableGetZeros) {
  for (const int64_t dim : {1, 5}) {
    Tester(GetParam())
        .table(70001 / dim, dim, ROWPOOL_FLOAT16)
        .pooling(ROWPOOL_POOLING_NONE)
        .bags({50})
        .storage_shift(1)
        .check_embedding();
  }
}

TEST_P(SingleEmbedding, SameBitsWhateverTheLayout) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    for (const rowpool_dtype dtype : {ROWPOOL_FLOAT32, ROWPOOL_FLOAT64}) {
      const Tester base = Tester(GetParam())
                              .table(3, dtype == ROWPOOL_FLOAT32 ? 24 : 4, dtype)
                              .pooling(pooling)
                              .bags({5, 0, 40, 760})
                              .weighted()
                              .inexact();
      const Values expected = base.check_embedding().outputs;
      std::vector<Tester> variants = {
          base, Tester(base).storage_shift(1).table_gap(1).matrix_shift(1).ids(ROWPOOL_INT32)};
      if (pooling != ROWPOOL_POOLING_NONE) variants.push_back(Tester(base).spare_ids(900));
      for (size_t variant = 0; variant < variants.size() && !HasFailure(); ++variant) {
        EXPECT_TRUE(same_bits(variants[variant].check_embedding().outputs, expected))
            << "pooling " << pooling << ", " << name_of(dtype) << ", variant " << variant;
      }
    }
  }
}

}  // namespace
}  // namespace conformance
