// Runs RoPE on the CPU through the installed C++ header, and checks every value.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <rowpool/rowpool.hpp>
#include <vector>

#include "expect.h"

namespace {

using Floats = std::vector<float>;

void expect_near(const Floats& values, const std::vector<double>& expected, const char* message) {
  expect(values.size() == expected.size(), message);
  for (size_t at = 0; at < values.size(); ++at) {
    expect(std::abs(values[at] - expected[at]) < 1e-6, message);
  }
}

// The frequencies are 1/2 and 1/20 of a radian.
rowpool::Frequencies make_frequencies() {
  rowpool::FrequencyRule rule;
  rule.rotary_dim = 4;
  rule.theta = 100;
  rule.scaling = ROWPOOL_ROPE_SCALING_LINEAR;
  rule.factor = 2;
  return rowpool::rope_frequencies(rule);
}

void expect_a_prompt_and_its_gradient(const rowpool::Context& context,
                                      const rowpool::Frequencies& frequencies) {
  Floats q = {1, 2, 3, 4, 5, 6, 7, 8, 1, 1, 0, 0, 0, 0, 1, 1};
  Floats k = {1, 2, 3, 4, 1, 0, 0, 1};
  const std::vector<float> table = rowpool::rope_table(frequencies, 16);
  const rowpool::Angles angles = rowpool::angles_from_table(table.data(), {16, 4});
  const rowpool::RopeTensor queries = rowpool::make_rope_tensor(q.data(), {2, 4}, q.data());
  const rowpool::RopeTensor keys = rowpool::make_rope_tensor(k.data(), {1, 4}, k.data());
  rowpool::rope(context, {queries, keys}, ROWPOOL_FLOAT32, {1, 2}, angles);
  const double c0 = std::cos(0.5);
  const double s0 = std::sin(0.5);
  const double c1 = std::cos(0.05);
  const double s1 = std::sin(0.05);
  expect_near(q, {1, 2, 3, 4, 5, 6, 7, 8, c0, c1, s0, s1, -s0, -s1, c0, c1}, "q is wrong");
  expect_near(k, {1, 2, 3, 4, c0, -s1, s0, c1}, "k is wrong");

  rowpool::RopeOptions options;
  options.inverse = true;
  rowpool::rope(context, {keys}, ROWPOOL_FLOAT32, {1, 2}, angles, options);
  expect_near(k, {1, 2, 3, 4, 1, 0, 0, 1}, "the gradient is wrong");

  expect_error(ROWPOOL_BAD_INDEX, "position 1 of token 1 is out of range", [&] {
    rowpool::rope(context, {keys}, ROWPOOL_FLOAT32, {1, 2},
                  rowpool::angles_from_table(table.data(), {1, 4}));
  });
}

void expect_a_cached_key(const rowpool::Context& context, const rowpool::Frequencies& frequencies) {
  const Floats k = {2, 0, 0, 2};
  const int32_t position = 1000000;
  const int64_t slot = 1;
  Floats pages(8);
  rowpool::Positions positions;
  positions.values = &position;
  positions.dtype = ROWPOOL_INT32;
  const rowpool::Angles angles = rowpool::angles_from_frequencies(
      frequencies.turns.data(), frequencies.rotary_dim(), frequencies.amplitude);

  rowpool::PagedSlots slots;
  slots.values = &slot;
  slots.dtype = ROWPOOL_INT64;
  slots.pages = 1;
  slots.page_size = 2;
  rowpool::PagedCache cache;
  cache.data = pages.data();
  cache.dtype = ROWPOOL_FLOAT32;
  rowpool::HeadNorm norm;
  norm.epsilon = 1e-6;
  rowpool::RopeTensor keys = rowpool::make_rope_tensor(k.data(), {1, 4}, nullptr);
  keys.norm = &norm;
  keys.cache = &cache;
  rowpool::rope(context, {keys}, ROWPOOL_FLOAT32, {1, 1}, angles,
                {ROWPOOL_PAIRING_ADJACENT, &positions, &slots});
  const double size = 2 / std::sqrt(2 + norm.epsilon);
  expect_near(pages,
              {0, 0, 0, 0, size * std::cos(5e5), size * std::sin(5e5), -size * std::sin(5e4),
               size * std::cos(5e4)},
              "the cache is wrong");
}

void expect_bad_sizes_to_be_named(const rowpool::Frequencies& frequencies) {
  for (const int64_t size : {int64_t{-2}, INT64_MAX}) {
    const rowpool_status status = size < 0 ? ROWPOOL_INVALID_ARGUMENT : ROWPOOL_UNSUPPORTED;
    rowpool::FrequencyRule rule;
    rule.rotary_dim = size;
    expect_error(status, "rotary_dim is ", [&] { return rowpool::rope_frequencies(rule); });
    expect_error(status, "rows is ", [&] { return rowpool::rope_table(frequencies, size); });
  }
}

}  // namespace

int main() try {
  const rowpool::Context context(ROWPOOL_BACKEND_CPU);
  const rowpool::Frequencies frequencies = make_frequencies();
  expect(std::abs(rowpool::rope_table<double>(frequencies, 2)[6] - std::sin(0.5)) < 1e-15,
         "the float64 table is wrong");
  expect_a_prompt_and_its_gradient(context, frequencies);
  expect_a_cached_key(context, frequencies);
  expect_bad_sizes_to_be_named(frequencies);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rotate: %s\n", error.what());
  return EXIT_FAILURE;
}
