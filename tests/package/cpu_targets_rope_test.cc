#include <cstring>
#include <utility>

#include "cpu_target.h"

namespace cpu_target {
namespace {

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

}  // namespace
}  // namespace cpu_target
