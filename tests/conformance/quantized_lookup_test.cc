// Forward on quantized rows, alone and beside float ones, in any shape and place.

#include <numeric>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(QuantizedLookup);

// FBGEMM's on a GPU. Rows without a gap start anywhere.
constexpr int64_t kPadded = 16;
constexpr int64_t kRowAlignments[] = {kPadded, 1};

Integers narrow_widths() {
  Integers dims(300);
  std::iota(dims.begin(), dims.end(), 1);
  return dims;
}

Integers wide_widths() {
  Integers dims = {768, 1040, 3072};
  for (int64_t power = 512; power <= 8192; power *= 2) {
    dims.insert(dims.end(), {power - 1, power, power + 1, power + 16});
  }
  return dims;
}

// Without pooling, one width may take another path than several, which have a test of their own.
Tester mixed_tables(const Device& device, rowpool_pooling pooling) {
  constexpr int64_t kDims[] = {12, 3, 40, 64, 7, 136, 32, 20, 16, 70};
  Tester tester = Tester(device).pooling(pooling).row_alignment(kPadded);
  for (int index = 0; index < 10; ++index) {
    tester.table(11 + index, pooling == ROWPOOL_POOLING_NONE ? 48 : kDims[index], kRowTypes[index]);
  }
  return tester;
}

// Of every_type's tables, those that a kernel can read in whole words once their rows are padded.
std::vector<int32_t> tables_of_whole_words(int64_t dim) {
  std::vector<int32_t> tables;
  for (int32_t table = 0; table < 10; ++table) {
    const rowpool_dtype dtype = kRowTypes[table];
    if (dtype < ROWPOOL_INT8_BACK || row_bytes({1, dim, dtype}) % 4 == 0) tables.push_back(table);
  }
  return tables;
}

void check_width(const Device& device, int64_t dim, const Integers& bags) {
  Tester tester = Tester(device).every_type(3, dim).output(kFloatTypes[dim % 3]);
  tester.row_alignment(kRowAlignments[(dim + (dim / 16)) % 2]).bags(bags).check();
  tester.pooling(ROWPOOL_POOLING_NONE).bags({2}).row_alignment(1).check();
  // One table that needs narrow loads may bring them on its neighbours too.
  tester.row_alignment(kPadded).features(tables_of_whole_words(dim)).check();
}

TEST_P(QuantizedLookup, EveryNarrowWidthAlone) {
  for (const int64_t dim : narrow_widths()) check_width(GetParam(), dim, {1, 3});
}

TEST_P(QuantizedLookup, WideWidthsAlone) {
  for (const int64_t dim : wide_widths()) check_width(GetParam(), dim, {2});
}

TEST_P(QuantizedLookup, EveryNarrowWidthInOneDescriptor) {
  for (const rowpool_dtype dtype : kRowTypes) {
    // The remapping gives float rows the same kernel as the others.
    Tester tester = Tester(GetParam()).table(4, 8, dtype).remapped(9);
    for (const int64_t dim : narrow_widths()) tester.table(3, dim, dtype);
    for (const int64_t alignment : kRowAlignments) {
      tester.row_alignment(alignment).bags({2}).weighted(alignment == kPadded).check();
    }
  }
}

TEST_P(QuantizedLookup, WideAndNarrowInOneDescriptor) {
  for (const int64_t alignment : kRowAlignments) {
    Tester tester(GetParam());
    int64_t turn = alignment;
    for (const int64_t dim : wide_widths()) {
      ++turn;
      tester.table(2, dim, kRowTypes[turn % 10]).table(5, turn, kQuantizedTypes[turn % 7]);
    }
    tester.row_alignment(alignment).bags({2, 1}).check();
  }
}

TEST_P(QuantizedLookup, EachTypeAlone) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    for (const int64_t dim : {4, 32, 128, 272}) {
      Tester tester = Tester(GetParam()).table(30, dim, dtype).row_alignment(kPadded).inexact();
      for (const rowpool_pooling pooling : kPoolings) {
        tester.pooling(pooling).bags({1, 19, 0, 1, 4}).weighted(dim == 32).check();
      }
    }
  }
}

TEST_P(QuantizedLookup, TheWidestRow) {
  Tester(GetParam()).table(2, ROWPOOL_MAX_DIM, ROWPOOL_INT4_BACK).bags({2}).check();
}

TEST_P(QuantizedLookup, EveryOutputAndPooling) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const rowpool_dtype output : kFloatTypes) {
      Tester tester = mixed_tables(GetParam(), pooling).output(output).inexact();
      tester.ids(kIndexTypes[output % 2]).offsets(kIndexTypes[pooling % 2]).check();
      tester.weighted().matrix_shift(1).matrix_gap(output).spare_ids(5).check();
    }
  }
}

TEST_P(QuantizedLookup, FeaturesShareTablesInAnyOrder) {
  for (const rowpool_pooling pooling : kPoolings) {
    mixed_tables(GetParam(), pooling).features({9, 4, 4, 0, 7, 3, 9, 1}).check();
    mixed_tables(GetParam(), pooling).features({2}).check();
  }
}

TEST_P(QuantizedLookup, EmptyTablesBatchesAndBags) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester(GetParam()).every_type(0, 8).pooling(pooling).check();
    for (const Integers& lengths : {Integers{}, {0}, Integers(40, 0), {0, 0, 3, 0, 0}}) {
      Tester tester = mixed_tables(GetParam(), pooling).bags(lengths);
      tester.check();
      tester.spare_ids(70).weighted().check();
    }
  }
}

TEST_P(QuantizedLookup, BatchSizes) {
  for (const int64_t size : {1, 2, 3, 7, 8, 9, 31, 32, 33, 65, 127, 129, 257, 1025}) {
    Tester tester = Tester(GetParam())
                        .table(500, 4, kQuantizedTypes[size % 7])
                        .table(300, 40, kQuantizedTypes[(size + 3) % 7])
                        .row_alignment(kPadded);
    tester.bags(Integers(size, 1)).check();
    tester.jagged(size, size < 200 ? 20 : 4).weighted().check();
  }
}

TEST_P(QuantizedLookup, BatchesThatFillTheDevice) {
  for (const int64_t dim : {8, 32, 64}) {
    const int64_t size = (GetParam().resident_threads() * 8 / dim) + 3;
    const Tester tester = Tester(GetParam())
                              .table(5000, dim, dim == 8 ? ROWPOOL_INT8_BACK : ROWPOOL_INT4_FRONT)
                              .table(700, dim, dim == 8 ? ROWPOOL_FLOAT8 : ROWPOOL_FLOAT16)
                              .remapped(900)
                              .row_alignment(kPadded)
                              .pruned(0.01);
    Tester(tester).bags(Integers(size, 1)).inexact().check();
    Tester(tester).jagged(size, 2).weighted().pooling(ROWPOOL_POOLING_MEAN).check();
    Tester(tester).jagged(size / 2, 6).output(ROWPOOL_FLOAT16).check();
    Tester(tester).jagged(size / 2, 4).pooling(ROWPOOL_POOLING_NONE).check();
  }
}

TEST_P(QuantizedLookup, EveryShortBagLength) {
  Integers lengths(71);
  std::iota(lengths.begin(), lengths.end(), 0);
  int turn = 0;
  for (const int64_t dim : {1, 8, 12, 20, 64, 100, 260}) {
    Tester(GetParam())
        .table(100, dim, kQuantizedTypes[turn++])
        .row_alignment(kPadded)
        .bags(lengths)
        .weighted(dim % 8 == 0)
        .check();
  }
}

TEST_P(QuantizedLookup, LongBagsAroundEachPowerOfTwo) {
  int turn = 0;
  for (const auto& [dim, longest] : {std::pair{1, 4096}, {16, 2048}, {128, 512}, {1032, 128}}) {
    Integers lengths = {60};
    for (int64_t power = 128; power <= longest; power *= 2) {
      lengths.insert(lengths.end(), {power - 1, power, 2, power + 1, 0});
    }
    Tester(GetParam())
        .table(300, dim, kQuantizedTypes[++turn])
        .row_alignment(kPadded)
        .bags(lengths)
        .check();
  }
}

TEST_P(QuantizedLookup, VeryLongBagsBesideShortOnes) {
  const Tester tester(GetParam());
  Tester(tester).table(999, 8, ROWPOOL_INT2_FRONT).bags({1, 40000, 0, 3, 9001}).weighted().check();
  Tester(tester).table(999, 33, ROWPOOL_INT8_BACK).remapped(2000).bags({20000}).check();
  Tester(tester)
      .table(100, 4, ROWPOOL_INT4_BACK)
      .pooling(ROWPOOL_POOLING_NONE)
      .bags({2, 20000, 0, 1})
      .check();
}

TEST_P(QuantizedLookup, LongBagsOfMixedTables) {
  for (const rowpool_dtype dtype : kFloatTypes) {
    const bool plain = dtype == ROWPOOL_FLOAT32;
    mixed_tables(GetParam(), plain ? ROWPOOL_POOLING_SUM : ROWPOOL_POOLING_MEAN)
        .bags({3, plain ? 1500 : 300, 0, 129})
        .weighted(dtype == ROWPOOL_FLOAT16)
        .output(dtype)
        .row_alignment(dtype == ROWPOOL_BFLOAT16 ? 1 : kPadded)
        .pruned(0.05)
        .check();
  }
}

TEST_P(QuantizedLookup, UnusedNansAndInfinitiesNeverLeak) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {1, 16, 37}) {
      Tester tester = Tester(GetParam()).every_type(60, dim).pooling(pooling).poisoned();
      tester.pruned(0.3).jagged(5, 6).spare_ids(9).row_alignment(kPadded).check();
      tester.weighted().bags({1, 0, 150}).pruned(0.8).row_alignment(1).check();
    }
  }
}

// The products all fit a float32, so a kernel may not overflow or underflow on the way to them.
TEST_P(QuantizedLookup, HugeAndTinyWeights) {
  for (const double weights : {1e-30, 1e-15, 1e15, 1e30}) {
    mixed_tables(GetParam(), ROWPOOL_POOLING_SUM)
        .bags({1, 6, 0, 140})
        .weighted()
        .inexact()
        .magnitudes(1, weights)
        .check();
  }
}

TEST_P(QuantizedLookup, HugeAndTinyScales) {
  const auto check = [&](rowpool_dtype dtype, double scales, double weights) {
    Tester tester = Tester(GetParam()).table(20, 24, dtype).bags({1, 6, 0, 140}).inexact();
    tester.magnitudes(scales, weights).weighted(weights != 1).check();
    if (weights == 1) tester.pooling(ROWPOOL_POOLING_NONE).bags({9}).check();
  };
  for (const double scales : {1e-30, 1e30}) {
    check(ROWPOOL_INT8_BACK, scales, 1);
    check(ROWPOOL_INT8_BACK, scales, 1 / scales);
  }
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    if (!has_scales(dtype)) continue;
    check(dtype, 0x1p-16, 1);  // Subnormal in float16.
    check(dtype, 0x1p-16, 1e-25);
    check(dtype, 3e4, 1);
    check(dtype, 3e4, 1e28);
  }
}

TEST_P(QuantizedLookup, EveryFloat8CodeOfEachFormat) {
  Bytes codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  Model model;
  for (int16_t bits = 1; bits <= 7; ++bits) {
    for (const int bias : {(1 << bits) - 127, (1 << (bits - 1)) - 1, 15, 119}) {
      model.tables.push_back({1, 256, ROWPOOL_FLOAT8, {bits, static_cast<int16_t>(bias)}});
    }
  }
  model.tables.push_back({1, 256, ROWPOOL_FLOAT8});
  Batch batch{Integers(model.tables.size(), 0), Integers(model.tables.size() + 1)};
  std::iota(batch.offsets.begin(), batch.offsets.end(), 0);
  for (const rowpool_pooling pooling : kPoolings) {
    model.pooling = pooling;
    const Tables tables(GetParam(), model);
    Values expected;
    for (int64_t table = 0; table < model.num_features(); ++table) {
      tables.write_stored_rows(table, codes);
      for (const int code : codes) {
        expected.push_back(float8_value(model.tables[table].float8, code));
      }
    }
    const Values output = forward(tables, batch);
    EXPECT_TRUE(is_rounded(output, unchanged(expected), 256, ROWPOOL_FLOAT32)) << pooling;
    const double* by_default = &output[output.size() - 256];
    EXPECT_EQ((Values{by_default[1], by_default[0x38], by_default[0x7F], by_default[0xFF]}),
              (Values{0x1p-9, 1, 480, -480}));
  }
}

TEST_P(QuantizedLookup, SumsOfOtherFloat8Formats) {
  Tester tester(GetParam());
  for (const rowpool_float8 format : {rowpool_float8{5, 15}, {2, 1}, {1, -20}, {4, 14}, {7, 63}}) {
    tester.table(40, 24, ROWPOOL_FLOAT8).float8(format);
  }
  tester.inexact().bags({1, 9, 0, 200}).check();
  tester.weighted().pooling(ROWPOOL_POOLING_MEAN).output(ROWPOOL_BFLOAT16).check();
}

TEST_P(QuantizedLookup, MixedWidthsWithoutPooling) {
  for (const rowpool_dtype output : kFloatTypes) {
    Tester tester = mixed_tables(GetParam(), ROWPOOL_POOLING_SUM)
                        .remapped(30)
                        .pooling(ROWPOOL_POOLING_NONE)
                        .jagged(3, 3)
                        .output(output)
                        .pruned(0.1)
                        .spare_ids(3);
    tester.check();
    tester.row_alignment(1).matrix_gap(1).check();
    Tester(GetParam())
        .table(5, 16, ROWPOOL_INT4_FRONT)
        .table(5, 1056, ROWPOOL_INT8_FRONT)
        .table(5, 64, ROWPOOL_FLOAT8)
        .row_alignment(kPadded)
        .pooling(ROWPOOL_POOLING_NONE)
        .bags({3})
        .output(output)
        .check();
  }
}

}  // namespace
}  // namespace conformance
