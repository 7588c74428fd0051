#include <cstring>
#include <string>
#include <utility>

#include "cpu_target.h"

namespace cpu_target {
namespace {

Bytes quantize(const rowpool::Table& table, const std::vector<float>& values) {
  Bytes rows(table.rows * rowpool::row_bytes(table.dtype, table.dim), 0xFF);
  rowpool::quantize(rowpool::Context(ROWPOOL_BACKEND_CPU), table, {rows.data(), rows.size()},
                    values.data());
  return rows;
}

std::vector<float> dequantize(const rowpool::Table& table, const Bytes& rows) {
  std::vector<float> values(table.rows * table.dim);
  rowpool::dequantize(rowpool::Context(ROWPOOL_BACKEND_CPU), table, {rows.data(), rows.size()},
                      values.data());
  return values;
}

struct Codes {
  rowpool_dtype dtype;
  int bits;

  // A row with a scale of 0.5 and a bias of -1.
  [[nodiscard]] Bytes pack(const std::vector<int>& codes) const {
    Bytes row(((codes.size() * bits) + 7) / 8);
    for (size_t index = 0; index < codes.size(); ++index) {
      row[index * bits / 8] |= codes[index] << (index * bits % 8);
    }
    const Bytes scales = dtype == ROWPOOL_INT8_BACK ? Bytes{0, 0, 0, 0x3F, 0, 0, 0x80, 0xBF}
                                                    : Bytes{0, 0x38, 0, 0xBC};
    row.insert(dtype < ROWPOOL_INT8_BACK ? row.begin() : row.end(), scales.begin(), scales.end());
    return row;
  }
};

constexpr Codes kCodes[] = {{ROWPOOL_INT8_FRONT, 8}, {ROWPOOL_INT4_FRONT, 4},
                            {ROWPOOL_INT2_FRONT, 2}, {ROWPOOL_INT8_BACK, 8},
                            {ROWPOOL_INT4_BACK, 4},  {ROWPOOL_INT2_BACK, 2}};

std::vector<int64_t> runnable_targets() {
  const std::string built =
      ',' + std::string(rowpool::query_backend(ROWPOOL_BACKEND_CPU).targets) + ',';
  std::vector<int64_t> targets;
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::string name = hwy::TargetName(rest & -rest);
    if (built.find(',' + name + ',') != std::string::npos) targets.push_back(rest & -rest);
  }
  return targets;
}

TEST_P(CpuTarget, ReadsEvery16BitValue) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const Format& format : kFormats) {
    const std::vector<float> read = convert<float>(all, format.dtype, ROWPOOL_FLOAT32);
    for (const int bits : all) {
      const int unsigned_bits = bits & ~kSign;
      if (unsigned_bits > format.infinity()) {
        ASSERT_TRUE(std::isnan(read[bits])) << bits;
        continue;
      }
      ASSERT_EQ(std::abs(read[bits]),
                unsigned_bits == format.infinity() ? kInfinity : format.magnitude(unsigned_bits));
      ASSERT_EQ(std::signbit(read[bits]), bits >= kSign) << bits;
    }
  }
}

TEST_P(CpuTarget, RoundsToNearestEvenAroundEveryTie) {
  for (const Format& format : kFormats) {
    std::vector<float> values;
    std::vector<uint16_t> expected;
    const auto add = [&](float value, int bits) {
      values.insert(values.end(), {value, -value});
      expected.push_back(bits);
      expected.push_back(bits | kSign);
    };
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie =
          static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      add(static_cast<float>(format.magnitude(bits)), bits);
      add(std::nextafter(tie, 0.0F), bits);
      add(tie, bits + (bits % 2));
      add(std::nextafter(tie, kInfinity), bits + 1);
    }
    add(std::numeric_limits<float>::max(), format.infinity());
    add(kInfinity, format.infinity());
    const std::vector<uint16_t> written = convert<uint16_t>(values, ROWPOOL_FLOAT32, format.dtype);
    for (size_t index = 0; index < values.size(); ++index) {
      ASSERT_EQ(written[index], expected[index]) << values[index] << " as dtype " << format.dtype;
    }
  }
}

TEST_P(CpuTarget, KeepsNaNsWhateverTheirPayload) {
  const std::vector<uint32_t> nans = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
  for (const Format& format : kFormats) {
    for (const int bits : convert<uint16_t>(nans, ROWPOOL_FLOAT32, format.dtype)) {
      EXPECT_GT(bits & ~kSign, format.infinity());
    }
  }
}

TEST_P(CpuTarget, SumsRowsOfEveryWidth) {
  for (int dim = 1; dim <= 260; ++dim) {
    std::vector<float> rows(2 * static_cast<size_t>(dim));
    std::iota(rows.begin(), rows.end(), 0.0F);
    const auto halves = convert<uint16_t>(rows, ROWPOOL_FLOAT32, ROWPOOL_FLOAT16);
    const auto sums =
        look_up<float>(halves, dim, ROWPOOL_FLOAT16, ROWPOOL_FLOAT32, ROWPOOL_POOLING_SUM);
    for (int column = 0; column < dim; ++column) {
      ASSERT_EQ(sums[column], rows[column] + rows[dim + column]) << "dim " << dim;
    }
  }
}

TEST_P(CpuTarget, ReadsAndSumsCodesOfEveryWidth) {
  for (const Codes& format : kCodes) {
    for (int dim = 1; dim <= 260; ++dim) {
      Bytes rows;
      std::vector<float> values;
      std::vector<float> sums(dim);
      for (int row = 0; row < 2; ++row) {
        std::vector<int> codes(dim);
        for (int column = 0; column < dim; ++column) {
          codes[column] = static_cast<int>(random() % (1 << format.bits));
          values.push_back((static_cast<float>(codes[column]) / 2) - 1);
          sums[column] += values.back();
        }
        const Bytes packed = format.pack(codes);
        rows.insert(rows.end(), packed.begin(), packed.end());
      }
      SCOPED_TRACE(testing::Message() << "dtype " << format.dtype << ", dim " << dim);
      ASSERT_EQ(look_up<float>(rows, dim, format.dtype, ROWPOOL_FLOAT32, ROWPOOL_POOLING_NONE),
                values);
      ASSERT_EQ(look_up<float>(rows, dim, format.dtype, ROWPOOL_FLOAT32, ROWPOOL_POOLING_SUM),
                sums);
    }
  }
}

TEST_P(CpuTarget, RoundsCodesToNearestEvenAtEveryWidth) {
  std::vector<int> dims(130);
  std::iota(dims.begin(), dims.end(), 2);
  dims.insert(dims.end(), {1023, 1024, 1025, 2051});
  for (const Codes& format : kCodes) {
    const int top = (1 << format.bits) - 1;
    for (const int dim : dims) {
      std::vector<float> values(dim);
      std::vector<int> codes(dim);
      for (int column = 0; column < dim; ++column) {
        // In quarters of a step. The ends fix the scale and the bias.
        int quarters =
            column == 0 ? 0 : static_cast<int>(random() % (4 * static_cast<size_t>(top)));
        if (column == dim - 1) quarters = 4 * top;
        values[column] = (static_cast<float>(quarters) / 8) - 1;
        codes[column] = static_cast<int>(std::nearbyint(quarters / 4.0));
      }
      ASSERT_EQ(quantize(make_table(1, dim, format.dtype), values), format.pack(codes))
          << "dtype " << format.dtype << ", dim " << dim;
    }
  }
}

TEST_P(CpuTarget, ReadsAndWritesEveryFloat8) {
  for (int16_t bits = 1; bits <= 7; ++bits) {
    for (const int bias : {(1 << bits) - 127, 7, 119}) {
      SCOPED_TRACE(testing::Message() << bits << " exponent bits, bias " << bias);
      const Format format{ROWPOOL_FLOAT8, 7 - bits, bias};
      const int largest = 0x7F - (1 << format.mantissa_bits);
      rowpool::Table table = make_table(1, 256, ROWPOOL_FLOAT8);
      table.float8 = {bits, static_cast<int16_t>(bias)};
      Bytes all(256);
      std::iota(all.begin(), all.end(), 0);
      const std::vector<float> read = dequantize(table, all);
      std::vector<float> ties(256);
      for (const int code : all) {
        ASSERT_EQ(std::abs(read[code]), format.magnitude(code & 0x7F)) << code;
        ASSERT_EQ(std::signbit(read[code]), code >= 0x80) << code;
        const double tie =
            (format.magnitude(code & 0x7F) + format.magnitude((code & 0x7F) + 1)) / 2;
        ties[code] = std::copysign(static_cast<float>(tie), read[code]);
      }
      const Bytes written = quantize(table, read);
      const Bytes rounded = quantize(table, ties);
      for (const int code : all) {
        const int below = code & 0x7F;
        // Without a fraction, every number but zero is odd.
        const int odd = bits == 7 ? std::min(below, 1) : below % 2;
        ASSERT_EQ(written[code], (code & 0x80) | std::min(below, largest)) << code;
        ASSERT_EQ(rounded[code], (code & 0x80) | std::min(below + odd, largest)) << code;
      }
    }
  }
}

// The rows span many magnitudes, so that float16 scales are subnormal too.
TEST_P(CpuTarget, QuantizesToTheBestTargetsBytes) {
  constexpr int kRows = 400;
  constexpr int kDim = 37;
  std::normal_distribution<float> normal;
  std::vector<float> values(size_t{kRows} * kDim);
  for (int index = 0; index < kRows * kDim; ++index) {
    values[index] = std::ldexp(normal(random), 10 - (index / kDim % 40));
  }
  for (rowpool_dtype dtype = ROWPOOL_FLOAT8; dtype <= ROWPOOL_INT2_BACK; ++dtype) {
    hwy::SetSupportedTargetsForTest(0);
    const Bytes expected = quantize(make_table(kRows, kDim, dtype), values);
    hwy::SetSupportedTargetsForTest(GetParam());
    EXPECT_EQ(quantize(make_table(kRows, kDim, dtype), values), expected) << "dtype " << dtype;
  }
}

// One row, with its state, after two clipped steps.
std::vector<float> train_row(rowpool_optimizer_kind kind, std::vector<float> row,
                             const std::vector<float>& gradient) {
  const size_t dim = row.size();
  const rowpool::Tables tables(rowpool::Context(ROWPOOL_BACKEND_CPU),
                               {make_table(1, static_cast<int64_t>(dim), ROWPOOL_FLOAT32)},
                               ROWPOOL_POOLING_SUM);
  const int32_t offsets[] = {0, 1};
  rowpool::Batch batch;
  batch.batch_size = batch.num_ids = 1;
  batch.ids = batch.offsets = offsets;
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT32;
  Bytes plan(tables.query_sizes(batch).plan);
  Bytes workspace(tables.query_sizes(batch).plan_workspace + tables.query_update_workspace(1, 1));
  tables.plan({sizeof(rowpool_plan_args), &batch, plan.data(), plan.size(), workspace.data(),
               workspace.size(), nullptr});

  const float learning_rate = 0.125F;
  const int64_t seed = 0;
  int64_t step = 0;
  row.resize((3 * dim) + 1);
  rowpool::Optimizer rule;
  rule.kind = kind;
  rule.learning_rate = &learning_rate;
  rule.step = &step;
  rule.seed = &seed;
  rule.first_moment = &row[dim];
  rule.second_moment = &row[2 * dim];
  rule.row_state = &row[3 * dim];
  rule.first_moment_bytes = rule.second_moment_bytes = dim * sizeof(float);
  rule.row_state_bytes = sizeof(float);
  if (kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD) rule.max_norm = 2;
  if (kind == ROWPOOL_OPTIMIZER_LARS) {
    rule.momentum = rule.trust = 0.5;
  } else if (kind >= ROWPOOL_OPTIMIZER_ADAM) {
    rule.beta1 = rule.beta2 = 0.5;
  }
  const rowpool_update_piece piece{sizeof(piece),   &batch, plan.data(),     plan.size(),
                                   gradient.data(), 0,      ROWPOOL_FLOAT32, 0};
  while (step < 2) {
    tables.update({sizeof(rowpool_update_args), &piece, 1, &rule, row.data(), dim * sizeof(float),
                   workspace.data(), workspace.size(), nullptr, /*max_gradient=*/1,
                   /*host=*/nullptr});
  }
  return row;
}

TEST_P(CpuTarget, TrainsRowsOfEveryWidthAsTheBestTargetDoes) {
  std::normal_distribution<float> normal;
  for (int dim = 1; dim <= 260; ++dim) {
    std::vector<float> row(dim);
    std::vector<float> gradient(dim);
    for (float& value : row) value = normal(random);
    for (float& value : gradient) value = normal(random);
    for (int kind = ROWPOOL_OPTIMIZER_SGD; kind <= ROWPOOL_OPTIMIZER_LARS; ++kind) {
      hwy::SetSupportedTargetsForTest(0);
      const std::vector<float> expected = train_row(kind, row, gradient);
      hwy::SetSupportedTargetsForTest(GetParam());
      const std::vector<float> trained = train_row(kind, row, gradient);
      ASSERT_NE(trained[0], row[0]);
      for (size_t at = 0; at < expected.size(); ++at) {
        ASSERT_NEAR(trained[at], expected[at], 1e-5) << "optimizer " << kind << ", dim " << dim;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CpuTarget, testing::ValuesIn(runnable_targets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace cpu_target
