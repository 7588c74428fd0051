#include "conformance/harness/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace conformance {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  int sign_bit;
};

Format format_of(rowpool_dtype dtype) {
  if (dtype == ROWPOOL_FLOAT32) return {23, 127, 31};
  return dtype == ROWPOOL_FLOAT16 ? Format{10, 15, 15} : Format{7, 127, 15};
}

// As std::ldexp and std::ilogb, in which the suite would otherwise spend most of its time.
double power_of_two(int exponent) {
  const uint64_t bits = static_cast<uint64_t>(exponent + 1023) << 52;
  double power = 0;
  std::memcpy(&power, &bits, sizeof(power));
  return power;
}

int floor_log2(double value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return static_cast<int>((bits >> 52) & 0x7FF) - 1023;
}

// Subnormals share the lowest normal exponent.
int exponent_of(const Format& format, double value) {
  return std::max(floor_log2(value), 1 - format.bias);
}

uint32_t to_bits(rowpool_dtype dtype, double given) {
  const Format format = format_of(dtype);
  const double value = round_to(dtype, given);
  const uint32_t sign = std::signbit(value) ? 1U << format.sign_bit : 0;
  const uint32_t infinity = static_cast<uint32_t>((2 * format.bias) + 1) << format.fraction_bits;
  if (std::isnan(value)) return infinity | (1U << (format.fraction_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  const int exponent = exponent_of(format, value);
  // A normal number's leading one carries into the exponent's field.
  return sign |
         ((static_cast<uint32_t>(exponent + format.bias - 1) << format.fraction_bits) +
          static_cast<uint32_t>(std::abs(value) * power_of_two(format.fraction_bits - exponent)));
}

double from_bits(rowpool_dtype dtype, uint32_t bits) {
  const auto [fraction_bits, bias, sign_bit] = format_of(dtype);
  const uint32_t fraction = bits & ((1U << fraction_bits) - 1);
  const int field = static_cast<int>(bits >> fraction_bits) & ((2 * bias) + 1);
  const uint32_t leading_one = field == 0 ? 0 : 1U << fraction_bits;
  double magnitude =
      (leading_one + fraction) * power_of_two(std::max(field, 1) - bias - fraction_bits);
  if (field == (2 * bias) + 1) magnitude = fraction == 0 ? kInfinity : kNan;
  return (bits >> sign_bit) == 0 ? magnitude : -magnitude;
}

// Keeps the low bytes of each word, lowest first.
template <class Word>
Bytes pack(rowpool_dtype dtype, size_t count, const Word& word_at) {
  const size_t each = bytes_of(dtype);
  Bytes bytes(count * each);
  for (size_t index = 0; index < count; ++index) {
    const int64_t word = word_at(index);
    for (size_t byte = 0; byte < each; ++byte) {
      bytes[(index * each) + byte] = static_cast<uint8_t>(word >> (8 * byte));
    }
  }
  return bytes;
}

template <class To, class From>
std::vector<To> reinterpret(const std::vector<From>& from) {
  std::vector<To> to(from.size() * sizeof(From) / sizeof(To));
  if (!to.empty()) std::memcpy(to.data(), from.data(), to.size() * sizeof(To));
  return to;
}

}  // namespace

int64_t bytes_of(rowpool_dtype dtype) {
  if (is_quantized(dtype)) return 1;
  if (dtype == ROWPOOL_INT64 || dtype == ROWPOOL_FLOAT64) return 8;
  return dtype == ROWPOOL_FLOAT32 || dtype == ROWPOOL_INT32 ? 4 : 2;
}

const char* name_of(rowpool_dtype dtype) {
  constexpr const char* kNames[] = {"",           "float32",    "float16",    "bfloat16",
                                    "int32",      "int64",      "float64",    "float8",
                                    "int8_front", "int4_front", "int2_front", "int8_back",
                                    "int4_back",  "int2_back",  "e4m3",       "e5m2"};
  return kNames[dtype];
}

double round_to(rowpool_dtype dtype, double value, Toward direction) {
  if (!std::isfinite(value) || dtype == ROWPOOL_FLOAT64) return value;
  const Format format = format_of(dtype);
  const double spacing = power_of_two(exponent_of(format, value) - format.fraction_bits);
  double steps = std::rint(value / spacing);
  if (direction == Toward::kBelow) steps = std::floor(value / spacing);
  if (direction == Toward::kAbove) steps = std::ceil(value / spacing);
  const double rounded = steps * spacing;
  return floor_log2(rounded) > format.bias ? std::copysign(kInfinity, value) : rounded;
}

bool all_finite(const Values& values) {
  return std::all_of(values.begin(), values.end(),
                     [](double value) { return std::isfinite(value); });
}

Bytes encode(rowpool_dtype dtype, const Values& values) {
  if (dtype == ROWPOOL_FLOAT64) return reinterpret<uint8_t>(values);
  if (is_quantized(dtype)) return {values.begin(), values.end()};
  return pack(dtype, values.size(), [&](size_t index) { return to_bits(dtype, values[index]); });
}

Bytes encode_integers(rowpool_dtype dtype, const Integers& values) {
  return pack(dtype, values.size(), [&](size_t index) { return values[index]; });
}

Values decode(rowpool_dtype dtype, const Bytes& bytes) {
  if (dtype == ROWPOOL_FLOAT64) return reinterpret<double>(bytes);
  if (is_quantized(dtype)) return {bytes.begin(), bytes.end()};
  const size_t each = bytes_of(dtype);
  Values values(bytes.size() / each);
  for (size_t index = 0; index < values.size(); ++index) {
    uint32_t bits = 0;
    for (size_t byte = 0; byte < each; ++byte) {
      bits |= uint32_t{bytes[(index * each) + byte]} << (8 * byte);
    }
    values[index] = from_bits(dtype, bits);
  }
  return values;
}

Integers decode_integers(rowpool_dtype dtype, const Bytes& bytes) {
  if (dtype == ROWPOOL_INT64) return reinterpret<int64_t>(bytes);
  const std::vector<int32_t> narrow = reinterpret<int32_t>(bytes);
  return {narrow.begin(), narrow.end()};
}

}  // namespace conformance
