#include "ops/arguments.h"

#include <algorithm>

namespace rowpool {
namespace {

void check_apart(const Region& a, const Region& b) {
  if (!are_apart(a, b)) refuse_overlap(a, b);
}

}  // namespace

int64_t check_count(int64_t value, int64_t least, int64_t most, const char* name) {
  require(value >= least, name, " is ", value, "; it must be at least ", least);
  if (value > most) fail(ROWPOOL_UNSUPPORTED, name, " is ", value, "; the limit is ", most);
  return value;
}

FloatType check_float_type(rowpool_dtype dtype, const char* name) {
  require(dtype == ROWPOOL_FLOAT32 || dtype == ROWPOOL_FLOAT16 || dtype == ROWPOOL_BFLOAT16, name,
          " is ", dtype, "; it must be float32, float16 or bfloat16");
  return static_cast<FloatType>(dtype);
}

FloatType check_any_float_type(rowpool_dtype dtype, const char* name) {
  require(dtype == ROWPOOL_FLOAT32 || dtype == ROWPOOL_FLOAT16 || dtype == ROWPOOL_BFLOAT16 ||
              dtype == ROWPOOL_FLOAT64,
          name, " is ", dtype, "; it must be a floating-point type");
  return static_cast<FloatType>(dtype);
}

Coding check_coding(rowpool_dtype dtype, rowpool_float8 float8) {
  const auto [bits, bias] = float8;
  const bool is_default = bits == 0 && bias == 0;
  require(is_default || dtype == ROWPOOL_FLOAT8, "float8 is set, but dtype is ", dtype);
  if (dtype < ROWPOOL_FLOAT8 || dtype > ROWPOOL_INT2_BACK) return {};
  if (is_default) return {static_cast<Codes>(dtype), 4, 7};
  require(bits >= 1 && bits <= 7, "float8.exponent_bits is ", bits, "; it must be from 1 to 7");
  // Then every value, and twice the largest, is a normal float32.
  const int least_bias = (1 << bits) - 127;
  require(bias >= least_bias && bias <= 119, "float8.exponent_bias is ", bias, "; with ", bits,
          " exponent bits it must be from ", least_bias, " to 119");
  return {Codes::kFloat8, static_cast<uint8_t>(bits), static_cast<int8_t>(bias)};
}

IndexArray check_index_array(const void* data, rowpool_dtype dtype, const char* name) {
  require(dtype == ROWPOOL_INT32 || dtype == ROWPOOL_INT64, name, " is ", dtype,
          "; it must be int32 or int64");
  return {data, dtype == ROWPOOL_INT64};
}

Region check_region(const char* name, const void* data, size_t bytes, size_t alignment) {
  if (bytes > 0) {
    require(data != nullptr, name, " is NULL");
    require((reinterpret_cast<uintptr_t>(data) & (alignment - 1)) == 0, name, " is at ", data,
            "; it must be aligned to ", alignment, " bytes");
  }
  return {name, data, bytes};
}

Region check_matrix(const char* name, const void* data, int bytes_each, int64_t rows,
                    int64_t columns, int64_t& stride) {
  if (stride == 0) stride = columns;
  require(stride >= columns, name, "_stride is ", stride, ", less than the ", columns, " columns");
  if (stride > kMostElements / (rows + 1)) {
    fail(ROWPOOL_UNSUPPORTED, name, "_stride is ", stride, "; for ", rows, " rows the limit is ",
         kMostElements / (rows + 1));
  }
  return check_array(name, data, rows == 0 ? 0 : ((rows - 1) * stride) + columns, bytes_each);
}

Region check_buffer(const char* name, const void* data, size_t given_bytes, size_t needed_bytes,
                    size_t alignment) {
  require(given_bytes >= needed_bytes, name, "_bytes is ", given_bytes, "; this call needs ",
          needed_bytes);
  return check_region(name, data, needed_bytes, alignment);
}

void refuse_overlap(const Region& a, const Region& b) {
  fail(ROWPOOL_INVALID_ARGUMENT, a.name, " (", a.bytes, " bytes at ", a.data, ") overlaps ", b.name,
       " (", b.bytes, " bytes at ", b.data, ')');
}

void check_disjoint(std::initializer_list<Region> written, std::initializer_list<Region> read) {
  for (const Region* region = written.begin(); region != written.end(); ++region) {
    std::for_each(region + 1, written.end(), [&](const Region& b) { check_apart(*region, b); });
    for (const Region& other : read) check_apart(*region, other);
  }
}

}  // namespace rowpool
