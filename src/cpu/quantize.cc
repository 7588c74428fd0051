#include "cpu/quantize.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/log.h"
#include "core/quantization.h"
#include "cpu/copy.h"
#include "cpu/plan.h"
#include "cpu/rows.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

constexpr int32_t kBlockColumns = 1024;

template <class Format>
typename Format::Element encode_one(float value) {
  return hn::GetLane(Format::encode(hn::Set(kFloats, value)));
}

template <class Format>
float round_to(float value) {
  return hn::GetLane(Format::decode(Format::encode(hn::Set(kFloats, value))));
}

// One row of values, of any type and stride.
struct Values {
  const std::byte* data;
  FloatType type;
  int64_t stride;  // In elements.
  int32_t dim;

  // Calls visit(floats, first column, width) on each block of columns.
  template <class Visitor>
  void for_each_block(const Visitor& visit) const {
    const int64_t bytes = element_bytes(type);
    std::array<float, kBlockColumns> gathered;
    std::array<float, kBlockColumns> widened;
    for (int32_t first = 0; first < dim; first += kBlockColumns) {
      const int32_t width = smaller(dim - first, kBlockColumns);
      const std::byte* from = data + (first * stride * bytes);
      if (stride != 1) {
        auto* to = reinterpret_cast<std::byte*>(gathered.data());
        StridedCopy{width, bytes, stride * bytes, bytes}(from, to);
        from = to;
      }
      if (type != FloatType::kFloat32) {
        row_converter(type, FloatType::kFloat32)(from, widened.data(), width, 1);
      }
      visit(type == FloatType::kFloat32 ? reinterpret_cast<const float*>(from) : widened.data(),
            first, width);
    }
  }

  [[nodiscard]] Extent extent() const {
    Extent whole;
    for_each_block([&](const float* block, int32_t /*first*/, int32_t width) HWY_ATTR {
      Extent part;  // A local one stays in vector registers.
      for (int32_t column = 0; column < width; ++column) part.add(block[column]);
      whole.merge(part);
    });
    return whole;
  }
};

// RowScales::encode in each lane, a byte for each code.
void encode_codes(const float* values, int32_t width, RowScales scales, uint8_t* codes) {
  const hn::Rebind<uint8_t, FloatTag> tag;
  for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const Floats raised =
        hn::Sub(load<Float32>(values, column, count), hn::Set(kFloats, scales.origin));
    const Floats steps = hn::Mul(raised, hn::Set(kFloats, scales.codes_per_unit));
    const Floats clamped = hn::Clamp(steps, hn::Zero(kFloats), hn::Set(kFloats, scales.top_code));
    hn::StoreN(hn::DemoteTo(tag, hn::NearestInt(clamped)), tag, codes + column, count);
  });
}

// Only the last block of a row may leave a byte part empty.
template <int kBits>
void store_codes(const Values& values, const RowScales& scales, uint8_t* to) {
  constexpr int32_t kCodesPerByte = 8 / kBits;
  values.for_each_block([&](const float* block, int32_t first, int32_t width) HWY_ATTR {
    uint8_t* packed = to + (first / kCodesPerByte);
    std::array<uint8_t, kBlockColumns> codes;
    encode_codes(block, width, scales, kBits == 8 ? packed : codes.data());
    if constexpr (kBits < 8) {
      const int32_t bytes = ceil_div(width, kCodesPerByte);
      std::fill_n(codes.data() + width, (bytes * kCodesPerByte) - width, 0);
      for (int32_t byte = 0; byte < bytes; ++byte) {
        uint8_t bits = 0;
        for (int32_t code = 0; code < kCodesPerByte; ++code) {
          bits |= codes[(byte * kCodesPerByte) + code] << (code * kBits);
        }
        packed[byte] = bits;
      }
    }
  });
}

template <class Format>
void store_scales(const RowScales& scales, std::byte* to) {
  const std::array pair{encode_one<Format>(scales.scale), encode_one<Format>(scales.bias)};
  std::memcpy(to, pair.data(), sizeof(pair));
}

void store_coded_row(const Values& values, Coding coding, const RowScales& scales, std::byte* row) {
  auto* codes = reinterpret_cast<uint8_t*>(row + coding.codes_offset());
  if (coding.bits() == 8) store_codes<8>(values, scales, codes);
  if (coding.bits() == 4) store_codes<4>(values, scales, codes);
  if (coding.bits() == 2) store_codes<2>(values, scales, codes);
  const auto store =
      coding.codes == Codes::kInt8Back ? store_scales<Float32> : store_scales<Float16>;
  store(scales, row + coding.scales_offset(values.dim));
}

Values values_at(const Table& table, const QuantizeProblem& problem, int64_t position) {
  return {problem.values + (position * problem.row_stride * element_bytes(problem.type)),
          problem.type, problem.column_stride, table.dim};
}

// 0 if the row can be stored.
rowpool_fault_kind check_row(const Table& table, const QuantizeProblem& problem, int64_t position) {
  const Extent extent = values_at(table, problem, position).extent();
  if (!extent.is_finite()) return ROWPOOL_FAULT_NOT_FINITE;
  if (table.coding.codes == Codes::kFloat8) return 0;
  const bool fits =
      table.coding.is_set()
          ? RowScales::of(extent, table.coding, problem.recipe, round_to<Float16>).can_be_stored()
          : visit_format<float>(table.type, [&](auto format) {
              return is_finite(round_to<decltype(format)>(larger(-extent.low(), extent.high())));
            });
  return fits ? 0 : ROWPOOL_FAULT_RANGE;
}

void store_row(const Table& table, const QuantizeProblem& problem, int64_t position,
               uint32_t number) {
  const Values values = values_at(table, problem, position);
  std::byte* row = problem.storage + table.row_offset(number);
  if (!table.coding.is_set()) {
    const ConvertRow encode = row_converter(FloatType::kFloat32, table.type);
    values.for_each_block([&](const float* block, int32_t first, int32_t width) {
      encode(block, row + (int64_t{first} * element_bytes(table.type)), width, 1);
    });
  } else if (table.coding.codes == Codes::kFloat8) {
    values.for_each_block([&](const float* block, int32_t first, int32_t width) HWY_ATTR {
      const Float8 float8(table.coding);
      std::transform(block, block + width, row + first, [float8](float value) {
        return static_cast<std::byte>(float8.encode(value));
      });
    });
  } else {
    store_coded_row(values, table.coding,
                    RowScales::of(values.extent(), table.coding, problem.recipe, round_to<Float16>),
                    row);
  }
}

void store_result(const float* sums, int32_t dim, std::byte* row) {
  const Values values{reinterpret_cast<const std::byte*>(sums), FloatType::kFloat32, 1, dim};
  const RowScales scales = RowScales::in_float32(values.extent());
  if (scales.can_be_stored()) {
    store_coded_row(values, int8_output_coding(), scales, row);
    return;
  }
  std::memset(row, 0, dim);
  store_scales<Float32>(RowScales::not_a_number(), row + dim);
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(check_row);
HWY_EXPORT(store_row);
HWY_EXPORT(store_result);

// Calls visit(position in the values, row of the table) for each row that is to be stored.
template <class Visitor>
void for_each_row(const Table& table, const Threads& threads, const QuantizeProblem& problem,
                  const Visitor& visit) {
  const Lookup* lookups = problem.plan == nullptr ? nullptr : plan_of(problem).lookups;
  const int64_t count =
      lookups == nullptr ? int64_t{table.rows} : plan_of(problem).header->num_lookups;
  threads.share(count, least_rows_per_task(table.dim), [&](Range share) {
    for (int64_t index = share.begin; index < share.end; ++index) {
      if (lookups == nullptr) {
        visit(index, static_cast<uint32_t>(index));
      } else if (index + 1 == count || lookups[index + 1].key != lookups[index].key) {
        visit(lookups[index].position, lookups[index].key);
      }
    }
  });
}

}  // namespace

void quantize_rows(const Table& table, const Threads& threads, const QuantizeProblem& problem) {
  log_line("cpu quantize: ", table.type_name(), " rows of ", table.dim);
  std::mutex mutex;
  std::optional<Fault> first;
  for_each_row(table, threads, problem, [&](int64_t position, uint32_t /*row*/) {
    const rowpool_fault_kind kind = HWY_DYNAMIC_DISPATCH(check_row)(table, problem, position);
    if (kind == 0) return;
    const std::scoped_lock lock(mutex);
    if (first && first->position < position) return;
    first = {ROWPOOL_OPERATOR_QUANTIZE, kind, 0, position, 0, table.rows};
  });
  if (first) throw Error(ROWPOOL_BAD_VALUE, describe(*first));
  for_each_row(table, threads, problem, [&](int64_t position, uint32_t row) {
    HWY_DYNAMIC_DISPATCH(store_row)(table, problem, position, row);
  });
}

void quantize_result(const float* values, int32_t dim, std::byte* row) {
  HWY_DYNAMIC_DISPATCH(store_result)(values, dim, row);
}

}  // namespace rowpool::cpu
#endif
