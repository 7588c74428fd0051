// The conformance suite sees only this machine's best instruction set. This runs what differs
// between them, conversions, codes, optimizers, rotations and row tails, on each one that the
// machine has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "rowpool/rowpool.hpp"

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kSign = 0x8000;

struct Format {
  rowpool_dtype dtype;
  int mantissa_bits;
  int bias;

  [[nodiscard]] int infinity() const { return ((2 * bias) + 1) << mantissa_bits; }

  // As if the exponent had no end, so that infinity is the number after the largest.
  [[nodiscard]] double magnitude(int bits) const {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits - (std::max(exponent - 1, 0) << mantissa_bits);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  }
};

constexpr Format kFormats[] = {{ROWPOOL_FLOAT16, 10, 15}, {ROWPOOL_BFLOAT16, 7, 127}};

rowpool::Table make_table(int64_t rows, int64_t dim, rowpool_dtype dtype) {
  rowpool::Table table;
  table.rows = rows;
  table.dim = dim;
  table.dtype = dtype;
  return table;
}

// Looks up all the rows as one bag.
template <class Out, class In>
std::vector<Out> look_up(const std::vector<In>& rows, int64_t dim, rowpool_dtype row_dtype,
                         rowpool_dtype output_dtype, rowpool_pooling pooling) {
  const auto bytes = static_cast<int64_t>(rows.size() * sizeof(In));
  const rowpool::Table table =
      make_table(bytes / rowpool::row_bytes(row_dtype, dim), dim, row_dtype);
  std::vector<int64_t> ids(table.rows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int64_t> offsets = {0, table.rows};
  rowpool::Batch batch;
  batch.batch_size = 1;
  batch.ids = ids.data();
  batch.num_ids = table.rows;
  batch.offsets = offsets.data();
  batch.id_dtype = batch.offset_dtype = ROWPOOL_INT64;

  std::vector<Out> output(pooling == ROWPOOL_POOLING_NONE ? table.rows * dim : dim);
  rowpool::ForwardArgs args;
  args.batch = &batch;
  args.storage = rows.data();
  args.storage_bytes = rows.size() * sizeof(In);
  args.output = output.data();
  args.output_dtype = output_dtype;
  rowpool::Tables(rowpool::Context(ROWPOOL_BACKEND_CPU), {table}, pooling).forward(args);
  return output;
}

template <class Out, class In>
std::vector<Out> convert(const std::vector<In>& values, rowpool_dtype from, rowpool_dtype to) {
  return look_up<Out>(values, static_cast<int64_t>(values.size()), from, to, ROWPOOL_POOLING_NONE);
}

using Bytes = std::vector<uint8_t>;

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

class CpuTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(rowpool::Context(ROWPOOL_BACKEND_CPU).device_name(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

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

using Doubles = std::vector<double>;

template <class To, class From>
std::vector<To> same_bytes(const std::vector<From>& from) {
  std::vector<To> to(from.size() * sizeof(From) / sizeof(To));
  std::memcpy(to.data(), from.data(), to.size() * sizeof(To));
  return to;
}

Bytes encode(const Doubles& values, rowpool_dtype dtype) {
  if (dtype == ROWPOOL_FLOAT64) return same_bytes<uint8_t>(values);
  const std::vector<float> floats(values.begin(), values.end());
  if (dtype == ROWPOOL_FLOAT32) return same_bytes<uint8_t>(floats);
  return same_bytes<uint8_t>(convert<uint16_t>(floats, ROWPOOL_FLOAT32, dtype));
}

Doubles decode(const Bytes& bytes, rowpool_dtype dtype) {
  if (dtype == ROWPOOL_FLOAT64) return same_bytes<double>(bytes);
  const std::vector<float> floats =
      dtype == ROWPOOL_FLOAT32
          ? same_bytes<float>(bytes)
          : convert<float>(same_bytes<uint16_t>(bytes), dtype, ROWPOOL_FLOAT32);
  return {floats.begin(), floats.end()};
}

// Three tokens of nine heads, rotated from each head's second element, and two more after them.
// The numbers have so few bits that float32 holds every product and sum.
struct Heads {
  static constexpr int64_t kTokens = 3;
  static constexpr int64_t kHeads = 9;

  Heads(rowpool_dtype type, rowpool_pairing order, int64_t num_pairs, std::minstd_rand& random)
      : dtype(type),
        pairing(order),
        pairs(num_pairs),
        dim((2 * pairs) + 3),
        values(kTokens * kHeads * dim),
        table(kTokens * 2 * pairs) {
    std::uniform_int_distribution<int> steps(-127, 127);
    for (double& value : values) value = steps(random);
    for (double& value : table) value = steps(random) / 128.0;
  }

  // As [heads, tokens, dim] if it is transposed.
  [[nodiscard]] Doubles expected(bool is_transposed = false) const {
    Doubles rotated = values;
    for (int64_t head = 0; head < kTokens * kHeads; ++head) {
      const double* row = &table[(is_transposed ? head % kTokens : head / kHeads) * 2 * pairs];
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const bool is_adjacent = pairing == ROWPOOL_PAIRING_ADJACENT;
        const int64_t u = (head * dim) + 1 + (is_adjacent ? 2 * pair : pair);
        const int64_t v = u + (is_adjacent ? 1 : pairs);
        rotated[u] = (values[u] * row[pair]) - (values[v] * row[pairs + pair]);
        rotated[v] = (values[v] * row[pair]) + (values[u] * row[pairs + pair]);
      }
    }
    return rotated;
  }

  // In place, by the table unless there are other angles.
  [[nodiscard]] Doubles rotated(bool is_transposed = false, const rowpool_head_norm* norm = nullptr,
                                const rowpool_angles* angles = nullptr,
                                const rowpool_positions* positions = nullptr) const {
    Bytes data = encode(values, dtype);
    const Bytes rows = encode(table, dtype);
    const int64_t strides[] = {0, dim, kTokens * dim};
    rowpool::RopeTensor tensor = rowpool::make_rope_tensor(data.data(), {kHeads, dim}, data.data());
    tensor.rotary_offset = 1;
    tensor.input_strides = tensor.output_strides = is_transposed ? strides : nullptr;
    tensor.norm = norm;
    const rowpool_angles own =
        rowpool::angles_from_table({rows.data(), dtype, 0}, {kTokens, 2 * pairs});
    rowpool::rope(rowpool::Context(ROWPOOL_BACKEND_CPU), {tensor}, dtype, {1, kTokens},
                  angles == nullptr ? own : *angles, {pairing, positions});
    return decode(data, dtype);
  }

  void expect_rounded_once(const Doubles& results) const {
    const double step = dtype == ROWPOOL_BFLOAT16 ? 0x1p-8 : 0x1p-11;
    const bool is_short = dtype == ROWPOOL_BFLOAT16 || dtype == ROWPOOL_FLOAT16;
    const double noise = dtype == ROWPOOL_FLOAT64 ? 1e-12 : 1e-4;
    const Doubles exact = expected();
    for (size_t at = 0; at < exact.size(); ++at) {
      ASSERT_NEAR(results[at], exact[at], noise + (is_short ? step * std::abs(exact[at]) : 0));
    }
  }

  rowpool_dtype dtype;
  rowpool_pairing pairing;
  int64_t pairs;
  int64_t dim;
  Doubles values;
  Doubles table;
};

// Of every type, pairing and tail, and too wide for the scratch memory on the stack.
template <class Visitor>
void for_all_heads(std::minstd_rand& random, const Visitor& visit) {
  std::vector<int64_t> widths(35);
  std::iota(widths.begin(), widths.end(), 1);
  widths.insert(widths.end(), {64, 2501});
  for (const rowpool_dtype dtype :
       {ROWPOOL_FLOAT32, ROWPOOL_FLOAT16, ROWPOOL_BFLOAT16, ROWPOOL_FLOAT64}) {
    for (const rowpool_pairing pairing : {ROWPOOL_PAIRING_HALVES, ROWPOOL_PAIRING_ADJACENT}) {
      for (const int64_t pairs : widths) {
        SCOPED_TRACE(testing::Message()
                     << "dtype " << dtype << ", pairing " << pairing << ", " << pairs << " pairs");
        visit(Heads(dtype, pairing, pairs, random));
        if (testing::Test::HasFailure()) return;
      }
    }
  }
}

TEST_P(CpuTarget, RotatesHeadsOfEveryWidthAndRoundsToNearestEven) {
  for_all_heads(random, [](const Heads& heads) {
    for (const bool is_transposed : {false, true}) {
      EXPECT_EQ(heads.rotated(is_transposed),
                decode(encode(heads.expected(is_transposed), heads.dtype), heads.dtype));
    }
  });
}

TEST_P(CpuTarget, RotatesByFrequencies) {
  for_all_heads(random, [](Heads heads) {
    rowpool::Frequencies frequencies{std::vector<uint64_t>(heads.pairs), 0.75};
    for (int64_t pair = 0; pair < heads.pairs; ++pair) {
      frequencies.turns[pair] = (pair + 1) * 0x9E3779B97F4A7C15;  // All around the circle.
    }
    heads.table = rowpool::rope_table<double>(frequencies, Heads::kTokens);
    const rowpool::Angles angles = rowpool::angles_from_frequencies(
        frequencies.turns.data(), frequencies.rotary_dim(), frequencies.amplitude);
    heads.expect_rounded_once(heads.rotated(false, nullptr, &angles));
  });
}

TEST_P(CpuTarget, GivesEachPairItsAxis) {
  for_all_heads(random, [&](Heads heads) {
    if (2 * heads.pairs > ROWPOOL_MAX_MULTI_AXIS_DIM) return;
    const int32_t places[4][Heads::kTokens] = {{0, 1, 2}, {1, 2, 0}, {2, 0, 1}, {2, 2, 0}};
    Bytes axes(heads.pairs);
    for (uint8_t& axis : axes) axis = random() % 4;
    const rowpool_positions positions{sizeof(positions), places, nullptr, ROWPOOL_INT32, 4,
                                      axes.data(),       nullptr};
    const Doubles results = heads.rotated(false, nullptr, nullptr, &positions);
    const Doubles rows = heads.table;
    const int64_t width = 2 * heads.pairs;
    for (int64_t at = 0; at < Heads::kTokens * width; ++at) {
      heads.table[at] = rows[(places[axes[at % heads.pairs]][at / width] * width) + (at % width)];
    }
    heads.expect_rounded_once(results);
  });
}

TEST_P(CpuTarget, NormalizesHeadsOfEveryWidth) {
  for_all_heads(random, [](Heads heads) {
    const Doubles weights(heads.values.begin(), heads.values.begin() + heads.dim);
    rowpool::HeadNorm norm;
    norm.dtype =
        heads.pairs % 2 == 0 || heads.dtype == ROWPOOL_FLOAT64 ? heads.dtype : ROWPOOL_FLOAT32;
    const Bytes stored = encode(weights, norm.dtype);
    norm.weights = stored.data();
    norm.epsilon = 1000;
    const Doubles results = heads.rotated(false, &norm);
    for (auto head = heads.values.begin(); head != heads.values.end(); head += heads.dim) {
      const double squares = std::inner_product(head, head + heads.dim, head, 0.0);
      const double size = std::sqrt((squares / static_cast<double>(heads.dim)) + norm.epsilon);
      for (int64_t at = 0; at < heads.dim; ++at) head[at] *= weights[at] / size;
    }
    heads.expect_rounded_once(results);
  });
}

TEST_P(CpuTarget, RotatesNaNsAndInfinitiesWhateverTheirPayload) {
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  constexpr uint32_t kOne = 0x3F800000;
  for (const Format& format : kFormats) {
    const auto infinity = static_cast<uint16_t>(format.infinity());
    const auto rotate = [&](std::vector<uint16_t> pair, const std::vector<uint32_t>& table) {
      rowpool::rope(context, {rowpool::make_rope_tensor(pair.data(), {1, 2}, pair.data())},
                    format.dtype, {1, 1},
                    rowpool::angles_from_table({table.data(), ROWPOOL_FLOAT32, 0}, {1, 2}));
      return pair[1] & ~kSign;
    };
    for (const uint32_t nan : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
      EXPECT_GT(rotate({1, 1}, {nan, kOne}), infinity);
      EXPECT_GT(rotate({1, 1}, {kOne, nan}), infinity);
    }
    EXPECT_GT(rotate({0xFFFF, 1}, {kOne, kOne}), infinity);
    EXPECT_GT(rotate({infinity, 1}, {kOne, 0}), infinity);
    EXPECT_EQ(rotate({infinity, 1}, {kOne, kOne}), infinity);
    const auto largest = static_cast<uint16_t>(infinity - 1);
    EXPECT_EQ(rotate({largest, largest}, {kOne, kOne}), infinity);
  }
}

TEST_P(CpuTarget, CachesEveryBFloat16AsTheNearestFloat8) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<float> values = convert<float>(all, ROWPOOL_BFLOAT16, ROWPOOL_FLOAT32);
  for (const auto& [format, largest] : {std::pair{Format{ROWPOOL_FLOAT8_E4M3, 3, 7}, 0x7E},
                                        {Format{ROWPOOL_FLOAT8_E5M2, 2, 15}, 0x7B}}) {
    const int32_t slot = 0;
    const rowpool_paged_slots slots{sizeof(slots), &slot, 1, 1, ROWPOOL_INT32, 0};
    Bytes codes(all.size());
    const rowpool_paged_cache cache{
        sizeof(cache), codes.data(), nullptr, nullptr, 0, format.dtype, 0};
    rowpool::RopeTensor tensor = rowpool::make_rope_tensor(all.data(), {1, 1 << 16}, nullptr);
    tensor.rotary_offset = ROWPOOL_NOT_ROTATED;
    tensor.cache = &cache;
    rowpool::RopeArgs args;
    args.tensors = &tensor;
    args.num_tensors = args.batch_size = args.length = 1;
    args.dtype = ROWPOOL_BFLOAT16;
    args.slots = &slots;
    rowpool::rope(rowpool::Context(ROWPOOL_BACKEND_CPU), args);
    int nearest = 0;
    for (int bits = 0; bits < kSign; ++bits) {
      const double tie = (format.magnitude(nearest) + format.magnitude(nearest + 1)) / 2;
      const bool is_past = values[bits] > tie || (values[bits] == tie && nearest % 2 == 1);
      if (is_past && nearest < largest) ++nearest;
      const bool is_nan = std::isnan(values[bits]);
      ASSERT_EQ(codes[bits], is_nan ? 0x7F : nearest) << values[bits];
      ASSERT_EQ(codes[bits | kSign], is_nan ? 0x7F : nearest | 0x80) << -values[bits];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CpuTarget, testing::ValuesIn(runnable_targets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
