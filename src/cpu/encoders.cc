#include "cpu/encoders.h"

#include <array>
#include <cstring>

#include "core/quantization.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/encoders.cc"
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

  // Calls visit(floats, column, count) on each vector of columns. The other lanes are zero.
  template <class Visitor>
  HWY_INLINE void for_each(const Visitor& visit) const {
    std::array<float, kBlockColumns> widened;
    for (int32_t first = 0; first < dim; first += kBlockColumns) {
      const int32_t width = smaller(dim - first, kBlockColumns);
      const bool is_ready = type == FloatType::kFloat32 && stride == 1;
      const float* block = is_ready ? reinterpret_cast<const float*>(data) + first
                                    : widen(first, width, widened.data());
      for_each_vector<float>(width, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
        visit(load<Float32>(block, column, count), first + column, count);
      });
    }
  }

  HWY_NOINLINE const float* widen(int32_t first, int32_t width, float* widened) const {
    const int64_t bytes = element_bytes(type);
    const std::byte* from = data + (first * stride * bytes);
    std::array<std::byte, kBlockColumns * sizeof(float)> gathered;
    if (stride != 1) {
      std::byte* to =
          type == FloatType::kFloat32 ? reinterpret_cast<std::byte*>(widened) : gathered.data();
      StridedCopy{width, bytes, stride * bytes, bytes}(from, to);
      from = to;
    }
    if (type == FloatType::kFloat16) convert_row<Float16, Float32>(from, widened, width, 1);
    if (type == FloatType::kBFloat16) convert_row<BFloat16, Float32>(from, widened, width, 1);
    return widened;
  }

  // Extent::add in each lane.
  [[nodiscard]] HWY_INLINE Extent extent() const {
    auto least = hn::Set(kInts, INT32_MAX);
    auto greatest = hn::Set(kInts, INT32_MIN);
    for_each([&](Floats values, int32_t /*column*/, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      const auto bits = hn::BitCast(kInts, values);
      const auto keys =
          hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), hn::Set(kInts, INT32_MAX)));
      least = hn::Min(least, first_lanes(kInts, count, keys, least));
      greatest = hn::Max(greatest, first_lanes(kInts, count, keys, greatest));
    });
    return {hn::ReduceMin(kInts, least), hn::ReduceMax(kInts, greatest)};
  }
};

// Stores `count` codes of kBits, from `column` on. The unused bits of the last byte are zero.
template <int kBits, class Count>
HWY_INLINE void store_codes(hn::Vec<decltype(kInts)> codes, std::byte* row, int32_t column,
                            Count count) {
  constexpr int32_t kCodesPerByte = 8 / kBits;
  const hn::Rebind<uint8_t, FloatTag> unpacked;
  const hn::Repartition<hwy::UnsignedFromSize<kCodesPerByte>, decltype(unpacked)> groups;
  const hn::Rebind<uint8_t, decltype(groups)> packed;
  auto bits = hn::BitCast(
      groups, hn::DemoteTo(unpacked, first_lanes(kInts, count, codes, hn::Zero(kInts))));
  auto* to = reinterpret_cast<uint8_t*>(row) + (column / kCodesPerByte);
  const size_t bytes = ceil_div<int32_t>(count, kCodesPerByte);
  if constexpr (kBits == 8) {
    hn::StoreN(bits, packed, to, bytes);
  } else {
    bits = hn::Or(bits, hn::ShiftRight<8 - kBits>(bits));
    if constexpr (kBits == 2) bits = hn::Or(bits, hn::ShiftRight<12>(bits));
    hn::StoreN(hn::TruncateTo(packed, bits), packed, to, bytes);
  }
}

// RowScales::encode in each lane.
template <int kBits>
HWY_INLINE void encode_codes(const Values& values, const RowScales scales, std::byte* codes) {
  values.for_each([&](Floats some, int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const Floats raised = hn::Sub(some, hn::Set(kFloats, scales.origin));
    const Floats steps = hn::Mul(raised, hn::Set(kFloats, scales.codes_per_unit));
    const Floats clamped = hn::Clamp(steps, hn::Zero(kFloats), hn::Set(kFloats, scales.top_code));
    store_codes<kBits>(hn::NearestInt(clamped), codes, column, count);
  });
}

HWY_INLINE void encode_float8(const Values& values, const Float8 float8, std::byte* row) {
  values.for_each([&](Floats some, int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    Lanes lanes;
    std::array<int32_t, kLanes<float>> codes;
    hn::StoreU(some, kFloats, lanes.data());
    for_each_lane([&](int lane) ROWPOOL_CPU_INLINE_LAMBDA {
      codes[lane] = static_cast<int32_t>(float8.encode(lanes[lane]));
    });
    store_codes<8>(hn::LoadU(kInts, codes.data()), row, column, count);
  });
}

template <class Format>
void store_scales(const RowScales& scales, std::byte* to) {
  const std::array pair{encode_one<Format>(scales.scale), encode_one<Format>(scales.bias)};
  std::memcpy(to, pair.data(), sizeof(pair));
}

HWY_INLINE void store_coded_row(const Values& values, Coding coding, const RowScales& scales,
                                std::byte* row) {
  std::byte* codes = row + coding.codes_offset();
  if (coding.bits() == 8) encode_codes<8>(values, scales, codes);
  if (coding.bits() == 4) encode_codes<4>(values, scales, codes);
  if (coding.bits() == 2) encode_codes<2>(values, scales, codes);
  std::byte* pair = row + coding.scales_offset(values.dim);
  coding.codes == Codes::kInt8Back ? store_scales<Float32>(scales, pair)
                                   : store_scales<Float16>(scales, pair);
}

Values values_at(const Table& table, const QuantizeProblem& problem, int64_t position) {
  return {problem.values + (position * problem.row_stride * element_bytes(problem.type)),
          problem.type, problem.column_stride, table.dim};
}

bool are_modest(const Table& table, const QuantizeProblem& problem, Range positions) {
  constexpr float kLimit = 0x1p14F;
  // Rows without gaps are read as longer ones.
  const bool has_gaps = problem.column_stride != 1 || problem.row_stride != table.dim;
  const int64_t step = has_gaps ? 1 : ceil_div(kBlockColumns, table.dim);
  auto greatest = hn::Zero(kInts);  // As integers, a NaN is above any number.
  for (int64_t position = positions.begin; position < positions.end; position += step) {
    Values values = values_at(table, problem, position);
    values.dim *= static_cast<int32_t>(smaller(step, positions.end - position));
    values.for_each([&](Floats some, int32_t /*column*/, auto /*count*/) ROWPOOL_CPU_INLINE_LAMBDA {
      greatest = hn::Max(greatest, hn::BitCast(kInts, hn::Abs(some)));
    });
  }
  return hn::ReduceMax(kInts, greatest) <= bit_cast<int32_t>(kLimit);
}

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

HWY_FLATTEN void store_rows(const Table& given, const QuantizeProblem& problem,
                            const Moves& moves) {
  const Table table = given;  // The writes cannot alias it.
  const bool has_scales = table.coding.scales_bytes() != 0;
  // All the rows' scales come first, so that their divisions overlap.
  std::array<RowScales, Moves::kMost> scales;
  for (int at = 0; has_scales && at < moves.count; ++at) {
    scales[at] = RowScales::of(values_at(table, problem, moves.positions[at]).extent(),
                               table.coding, problem.recipe,
                               [](float value) HWY_ATTR { return round_to<Float16>(value); });
  }
  for (int at = 0; at < moves.count; ++at) {
    const Values values = values_at(table, problem, moves.positions[at]);
    std::byte* row = problem.storage + table.row_offset(moves.rows[at]);
    if (has_scales) {
      prefetch(
          address_at(values.data, moves.count * problem.row_stride * element_bytes(values.type)),
          int64_t{values.dim} * element_bytes(values.type));
      store_coded_row(values, table.coding, scales[at], row);
    } else if (table.coding.is_set()) {
      encode_float8(values, Float8(table.coding), row);
    } else {
      visit_format<float>(table.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
        values.for_each([&](Floats some, int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
          store<decltype(format)>(some, row, column, count);
        });
      });
    }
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

HWY_EXPORT(are_modest);
HWY_EXPORT(check_row);
HWY_EXPORT(store_rows);
HWY_EXPORT(store_result);

bool are_modest(const Table& table, const QuantizeProblem& problem, Range positions) {
  return HWY_DYNAMIC_DISPATCH(are_modest)(table, problem, positions);
}

rowpool_fault_kind check_row(const Table& table, const QuantizeProblem& problem, int64_t position) {
  return HWY_DYNAMIC_DISPATCH(check_row)(table, problem, position);
}

void store_rows(const Table& table, const QuantizeProblem& problem, const Moves& moves) {
  HWY_DYNAMIC_DISPATCH(store_rows)(table, problem, moves);
}

void store_result(const float* values, int32_t dim, std::byte* row) {
  HWY_DYNAMIC_DISPATCH(store_result)(values, dim, row);
}

}  // namespace rowpool::cpu
#endif
