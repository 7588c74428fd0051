// rowpool_quantize and rowpool_dequantize. Each check compares every byte of the storage, the gaps
// and the other tables too.

#include <cmath>

#include "conformance/harness/quantize_calls.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(Quantize);

// Each row has its own middle and spread.
Values draw(int64_t rows, int64_t dim, uint32_t seed = 1) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  Values values;
  for (int64_t row = 0; row < rows; ++row) {
    const double middle = 3 * uniform(random);
    const double spread = std::exp2(8 * uniform(random));
    for (int64_t column = 0; column < dim; ++column) {
      values.push_back(middle + (spread * uniform(random)));
    }
  }
  return values;
}

std::unique_ptr<Tables> filled(const Tester& tester) { return tester.make_tables({}); }

// On each table, and with each recipe that it has.
void check_each(const Tables& tables, NewRows rows) {
  for (int64_t table = 0; table < tables.options.num_tables; ++table) {
    rows.recipe = ROWPOOL_RECIPE_DEFAULT;
    check_quantize(tables, table, rows);
    rows.recipe = ROWPOOL_RECIPE_ROUND_LAST;
    if (tables.shapes[table].dtype == ROWPOOL_INT8_FRONT) check_quantize(tables, table, rows);
  }
}

void check_every_type(const Device& device, int64_t dim, const NewRows& rows) {
  const auto count = static_cast<int64_t>(rows.values.size()) / dim;
  check_each(*filled(Tester(device).every_type(count, dim).row_gap(1)), rows);
}

Bytes stored(const Device& device, rowpool_dtype dtype, const NewRows& row) {
  const Tables tables(device, {{{1, static_cast<int64_t>(row.values.size()), dtype}}});
  const Quantization call(tables, 0, row);
  require_ok(call.run());
  return tables.storage.read();
}

TEST_P(Quantize, RowsWorkedOutByHand) {
  const NewRows row{{-1, -0.5, 0, 0.5, 1, 1.5, 2, 6.5}};
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT4_FRONT, row),
            (Bytes{0x00, 0x38, 0x00, 0xBC, 0x10, 0x32, 0x54, 0xF6}));
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT4_BACK, row),
            (Bytes{0x10, 0x32, 0x54, 0xF6, 0x00, 0x38, 0x00, 0xBC}));
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT2_FRONT, {{4, 3, 2, 1, 3}}),
            (Bytes{0x00, 0x3C, 0x00, 0x3C, 0x1B, 0x02}));
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT8_BACK, {{1, 256, 3.5, 4.5}}),
            (Bytes{0, 255, 2, 4, 0x00, 0x00, 0x80, 0x3F, 0x00, 0x00, 0x80, 0x3F}));
  EXPECT_EQ(stored(GetParam(), ROWPOOL_FLOAT8, {{1, -240, 1e9, 0x1p-9, 0x1p-10, 1.0625, 1.1875}}),
            (Bytes{0x38, 0xF7, 0x77, 0x01, 0x00, 0x38, 0x3A}));

  // A constant row has a scale of 1 by one recipe, and of 0 by the other.
  NewRows constant{{2, 2}};
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT8_FRONT, constant),
            (Bytes{0x00, 0x3C, 0x00, 0x40, 0, 0}));
  constant.recipe = ROWPOOL_RECIPE_ROUND_LAST;
  EXPECT_EQ(stored(GetParam(), ROWPOOL_INT8_FRONT, constant),
            (Bytes{0x00, 0x00, 0x00, 0x40, 0, 0}));
}

Integers widths() {
  Integers dims = {100, 1040, 4099};
  for (int64_t dim = 1; dim <= 17; ++dim) dims.push_back(dim);
  for (int64_t power = 32; power <= 1024; power *= 2) {
    dims.insert(dims.end(), {power - 1, power, power + 1});
  }
  return dims;
}

TEST_P(Quantize, EveryTypeAndWidth) {
  int turn = 0;
  for (const int64_t dim : widths()) {
    const int64_t rows = dim < 200 ? 5 : 2;
    const Tester tester =
        Tester(GetParam()).every_type(rows, dim).row_alignment(dim % 3 == 0 ? 1 : 16);
    check_each(*filled(tester), {draw(rows, dim, dim), {}, kFloatTypes[++turn % 3]});
  }
}

TEST_P(Quantize, RowsAtAnyAddress) {
  for (const int64_t shift : {1, 2, 3}) {
    const Tester tester = Tester(GetParam())
                              .every_type(7, 32)
                              .table_gap(shift)
                              .row_gap(3 - shift)
                              .matrix_shift(shift);
    check_each(*filled(tester), {draw(7, 32), {}, kFloatTypes[shift % 3]});
  }
}

TEST_P(Quantize, RowCounts) {
  for (const int64_t rows : {int64_t{0}, int64_t{1}, int64_t{33}, int64_t{257}}) {
    check_every_type(GetParam(), 6, {draw(rows, 6)});
  }
  const int64_t rows = GetParam().resident_threads() + 3;
  check_each(Tables(GetParam(), {{{rows, 5, ROWPOOL_INT4_FRONT}}}), {draw(rows, 5)});
}

TEST_P(Quantize, TransposedStridedAndBroadcastValues) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kDim = 40;
  const std::array<int64_t, 2> all_strides[] = {
      {1, kRows}, {kDim + 3, 1}, {(2 * kDim) + 8, 2}, {0, 1}, {1, 0}, {0, 0}, {1, 1}};
  int turn = 0;
  for (const auto& strides : all_strides) {
    check_every_type(GetParam(), kDim, {draw(kRows, kDim), {}, kFloatTypes[++turn % 3], strides});
  }
}

// Those that float16 does not hold get a tiny scale, which may be negative.
// Three rows of 9 columns for each value.
Values nearly_constant_rows(const Values& firsts) {
  Values values;
  for (const double value : firsts) {
    values.insert(values.end(), 9, value);
    for (const double step : {0x1p-23, 0x1p-12}) {
      for (int column = 0; column < 9; ++column) values.push_back(value * (1 + (column * step)));
    }
  }
  return values;
}

TEST_P(Quantize, ConstantAndNearlyConstantRows) {
  check_every_type(
      GetParam(), 9,
      {nearly_constant_rows({0.0, -0.0, 1.0, -3.5, 0.1, -0.1, 0.3, 1000.3, -2049.0, 1e-9})});
}

bool flushes_subnormals(const Device& device) {
  const Tables tables(device, {{{1, 1}}});
  tables.write_rows(0, {0x1p-140});
  return forward(tables, {{0, 0}, {0, 2}}) == Values{0};
}

TEST_P(Quantize, SubnormalRows) {
  const NewRows rows{nearly_constant_rows({1e-40})};
  if (GetParam().is_cpu() || !flushes_subnormals(GetParam())) {
    check_every_type(GetParam(), 9, rows);
    return;
  }
  // Such a chip may take any of them for zero, so the bytes are not fixed.
  const auto tables = filled(Tester(GetParam()).every_type(3, 9));
  for (int64_t table = 0; table < tables->options.num_tables; ++table) {
    require_ok(Quantization(*tables, table, rows).run());
    for (const double value : tables->read_rows(table, 0, 3)) {
      EXPECT_TRUE(value >= 0 && value < 1.01e-40) << value << " in table " << table;
    }
  }
}

TEST_P(Quantize, TiesGoToTheEvenCode) {
  for (const int top_code : {3, 15, 255}) {
    Values row;
    for (int half = 0; half <= 2 * top_code; ++half) row.push_back((half / 8.0) - 2);
    check_every_type(GetParam(), static_cast<int64_t>(row.size()), {row});
  }
}

TEST_P(Quantize, TinyAndHugeRows) {
  for (const double factor : {1e-30, 1e-8, 1e-6, 100.0}) {
    Values values = draw(12, 20);
    for (double& value : values) value *= factor;
    check_every_type(GetParam(), 20, {values});
  }
  const Tester wide_enough = Tester(GetParam())
                                 .table(1, 3, ROWPOOL_INT8_BACK)
                                 .table(1, 3, ROWPOOL_FLOAT8)
                                 .table(1, 3, ROWPOOL_BFLOAT16)
                                 .table(1, 3);
  check_each(*filled(wide_enough), {{-1e38, 3e37, 2e38}});
}

TEST_P(Quantize, EveryFloat8ValueAndTieOfEachFormat) {
  for (int16_t bits = 1; bits <= 7; ++bits) {
    for (const int bias : {(1 << bits) - 127, (1 << (bits - 1)) - 1, 119}) {
      const rowpool_float8 format{bits, static_cast<int16_t>(bias)};
      SCOPED_TRACE(testing::Message() << bits << " exponent bits, bias " << bias);
      Values row = {3e38, -0.0};
      for (int code = 0; code < 127; ++code) {
        const double tie = (float8_value(format, code) + float8_value(format, code + 1)) / 2;
        row.insert(row.end(), {float8_value(format, code), tie, -tie, tie * (1 + 0x1p-23),
                               tie * (0x1p-23 - 1)});
      }
      const Table table{1, static_cast<int64_t>(row.size()), ROWPOOL_FLOAT8, format};
      check_quantize(Tables(GetParam(), {{table}}), 0, {row});
    }
  }
}

TEST_P(Quantize, ARowThatIsNotFiniteIsAFault) {
  int turn = 0;
  for (const int64_t dim : {1, 21, 600}) {
    for (const double poison : {kNan, kInfinity, -kInfinity}) {
      NewRows rows{draw(4, dim), {}, kFloatTypes[(++turn + dim) % 3]};
      rows.values[(2 * dim) - 1] = poison;
      if (dim == 21) rows.values[3 * dim] = rows.values[(3 * dim) + 9] = -poison;
      if (turn % 2 == 0) rows.ids = {2, 0, 3, 1};
      check_every_type(GetParam(), dim, rows);
    }
  }
}

// Each of these rows is too large for some types only.
TEST_P(Quantize, ARowThatOverflowsIsAFault) {
  for (const Values& row : {Values{-65519, 0},
                            {-65520, 0},
                            {7e4, 7e4},
                            {0, 196000},
                            {0, 197000},
                            {0, 1e6},
                            {0, 2e7},
                            {-3e38, 3e38},
                            {0, 3.4e38}}) {
    SCOPED_TRACE(testing::PrintToString(row));
    NewRows rows{{1, 2, row[0], row[1], 3, 4}};
    check_every_type(GetParam(), 2, rows);
    rows.ids = {1, 2, 0};
    check_every_type(GetParam(), 2, rows);
  }
}

Integers draw_ids(int64_t count, int64_t limit) {
  std::mt19937 random(count);
  Integers ids(count);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % (limit + 1)) - 1;
  return ids;
}

TEST_P(Quantize, OfIdsThatNameOneRowTheLastCounts) {
  for (const auto& [count, dim] : {std::pair{0, 8}, {1, 3}, {9, 520}, {70, 33}}) {
    const Tester tester = Tester(GetParam())
                              .every_type(12, dim)
                              .row_alignment(dim == 33 ? 1 : 16)
                              .ids(kIndexTypes[count % 2])
                              .batch_shift(1);
    check_each(*filled(tester), {draw(count, dim), draw_ids(count, 12), kFloatTypes[dim % 3]});
  }
  for (const int64_t rows : {1, 5, 4000}) {
    check_each(*filled(Tester(GetParam()).table(rows, 6, ROWPOOL_INT4_BACK)),
               {draw(5000, 6), draw_ids(5000, rows)});
  }
}

TEST_P(Quantize, IdsGoByWayOfTheRemapping) {
  Tester tester(GetParam());
  for (const rowpool_dtype dtype : kRowTypes) tester.table(6, 10, dtype).remapped(50);
  const std::unique_ptr<Tables> tables = filled(tester);
  check_each(*tables, {draw(20, 10), draw_ids(20, 50)});
  check_each(*tables, {draw(6, 10)});  // Without ids, it plays no part.
}

TEST_P(Quantize, TheValuesOfAPrunedIdArePassedOver) {
  const Tester tester = Tester(GetParam()).table(2, 2, ROWPOOL_INT8_FRONT).remapping({1, -1, 0});
  check_each(*filled(tester), {{kNan, 1, 2, 3, 1e9, -1e9}, Integers{ROWPOOL_PRUNED_ID, 0, 1}});
}

TEST_P(Quantize, BadIdsAndEntriesReplaceNothing) {
  const std::unique_ptr<Tables> tables = filled(Tester(GetParam())
                                                    .table(4, 9, ROWPOOL_INT2_FRONT)
                                                    .table(4, 9, ROWPOOL_FLOAT16)
                                                    .table(3, 9, ROWPOOL_INT8_BACK)
                                                    .remapping({2, 3, -2, 0, 1}));
  for (const int64_t id :
       {int64_t{1}, int64_t{2}, int64_t{4}, int64_t{5}, int64_t{-2}, int64_t{1} << 32, INT64_MIN}) {
    check_each(*tables, {draw(4, 9, id), Integers{0, id, 3, id}});
  }
}

TEST_P(Quantize, FaultsAreHarmlessWithoutARecord) {
  const Tables tables(GetParam(), {{{2, 1, ROWPOOL_INT4_FRONT}}});
  tables.write_rows(0, {5, 6});
  Quantization call(tables, 0, {{kNan, 7}});
  call.args.faults = nullptr;
  const bool is_cpu = GetParam().is_cpu();
  EXPECT_EQ(call.run(), is_cpu ? ROWPOOL_BAD_VALUE : ROWPOOL_OK);
  EXPECT_EQ(tables.read_rows(0, 0, 2), (is_cpu ? Values{5, 6} : Values{0, 7}));
  EXPECT_EQ(tables.poll_fault().count, 0);
}

TEST_P(Quantize, DequantizeReadsEveryTypeAndWidth) {
  int turn = 0;
  for (const int64_t dim : widths()) {
    ++turn;
    check_dequantize(*filled(Tester(GetParam())
                                 .every_type(dim < 200 ? 5 : 2, dim)
                                 .inexact()
                                 .row_alignment(turn % 2 == 0 ? 1 : 16)
                                 .output(kFloatTypes[turn % 3])
                                 .matrix_gap(turn % 5 == 0 ? 3 : 0)
                                 .matrix_shift(turn % 7 == 0 ? 1 : 0)));
  }
}

TEST_P(Quantize, DequantizeReadsAnyNumberOfRowsAndNoRemapping) {
  check_dequantize(*filled(Tester(GetParam())
                               .table(0, 8, ROWPOOL_INT4_FRONT)
                               .table(GetParam().resident_threads() + 3, 6, ROWPOOL_INT2_BACK)
                               .table(300, 20, ROWPOOL_FLOAT8)
                               .float8({5, 15})
                               .remapped(7)
                               .inexact()));
}

}  // namespace
}  // namespace conformance
