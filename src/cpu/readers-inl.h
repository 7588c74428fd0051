// Readers of stored rows: of floats, of float8 and of integer codes. None reads outside its row.
// Highway includes this once for each instruction set.
#if defined(ROWPOOL_CPU_READERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWPOOL_CPU_READERS_INL_H_
#undef ROWPOOL_CPU_READERS_INL_H_
#else
#define ROWPOOL_CPU_READERS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/quantization.h"
#include "cpu/formats-inl.h"
#include "cpu/prefetch.h"
#include "ops/tables.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {

// A row's scale and bias, in every lane.
struct Scales {
  Floats scale;
  Floats bias;

  [[nodiscard]] HWY_INLINE Floats apply(Floats codes) const {
    return hn::MulAdd(codes, scale, bias);
  }

  // Returns the factor of the codes in a weighted sum. The bias is the same for every column.
  HWY_INLINE Floats weigh(Floats weight, Floats& biases) const {
    biases = hn::MulAdd(bias, weight, biases);
    return weight * scale;
  }
};

template <class Scalar>
struct NoScales {
  static HWY_INLINE Vector<Scalar> apply(Vector<Scalar> values) { return values; }
  static HWY_INLINE Vector<Scalar> weigh(Vector<Scalar> weight, Vector<Scalar>& /*biases*/) {
    return weight;
  }
};

// A reader has:
// - request(row, first, width), which prefetches all that it takes to read these columns;
// - read(row, first, column, count), the vector at column first + column. Both are multiples of the
//   lanes, and apart so that a constant `column` becomes part of an address;
// - scales(row), which turn what it reads into elements.
template <class Format>
struct FloatReader {
  using Scalar = typename Format::Scalar;
  static constexpr bool kHasScales = false;
  static constexpr ptrdiff_t kElementBytes = sizeof(typename Format::Element);

  static HWY_INLINE void request(const std::byte* row, int32_t first, int32_t width) {
    prefetch(row + (first * kElementBytes), width * kElementBytes);
  }

  static HWY_INLINE NoScales<Scalar> scales(const std::byte* /*row*/) { return {}; }

  template <class Count>
  HWY_INLINE Vector<Scalar> read(const std::byte* row, int32_t first, int32_t column,
                                 Count count) const {
    return load<Format>(row + (first * kElementBytes), column, count);
  }
};

class Float8Reader {
 public:
  using Scalar = float;
  static constexpr bool kHasScales = false;

  explicit Float8Reader(const Table& table) : float8_(table.coding) {}

  static HWY_INLINE void request(const std::byte* row, int32_t first, int32_t width) {
    prefetch(row + first, width);
  }

  static HWY_INLINE NoScales<float> scales(const std::byte* /*row*/) { return {}; }

  // Float8::decode in each lane.
  template <class Count>
  HWY_INLINE Floats read(const std::byte* row, int32_t first, int32_t column, Count count) const {
    const auto* from = reinterpret_cast<const int8_t*>(row + first) + column;
    const auto codes =
        hn::PromoteTo(kInts, load_lanes(hn::Rebind<int8_t, FloatTag>(), from, count));
    const auto shifted = hn::ShiftLeftSame(codes & hn::Set(kInts, 0x7F), float8_.shift());
    const Floats as_normal =
        hn::BitCast(kFloats, shifted + hn::Set(kInts, static_cast<int32_t>(float8_.rebias())));
    const Floats as_subnormal =
        hn::MulAdd(as_normal, hn::Set(kFloats, 2), hn::Set(kFloats, -float8_.least_normal()));
    return hn::CopySignToAbs(hn::Min(as_normal, as_subnormal), hn::BitCast(kFloats, codes));
  }

 private:
  Float8 float8_;
};

template <int kBits>
class CodeReader {
 public:
  using Scalar = float;
  static constexpr bool kHasScales = true;

  explicit CodeReader(const Table& table)
      : codes_offset_(table.coding.codes_offset()),
        scales_offset_(table.coding.scales_offset(table.dim)),
        has_wide_scales_(table.coding.scales_bytes() == 2 * sizeof(float)) {}

  HWY_INLINE void request(const std::byte* row, int32_t first, int32_t width) const {
    __builtin_prefetch(row + scales_offset_);
    prefetch(codes_from(row, first), ceil_div(width, kCodesPerByte));
  }

  HWY_INLINE Scales scales(const std::byte* row) const {
    const std::byte* pair = row + scales_offset_;
    if (kBits == 8 && has_wide_scales_) {
      return {hn::Set(kFloats, unaligned<float>(pair)),
              hn::Set(kFloats, unaligned<float>(pair + sizeof(float)))};
    }
    return {Float16::decode(hn::Set(kShorts, unaligned<uint16_t>(pair))),
            Float16::decode(hn::Set(kShorts, unaligned<uint16_t>(pair + sizeof(uint16_t))))};
  }

  // The lanes past `count` are unspecified.
  template <class Count>
  HWY_INLINE Floats read(const std::byte* row, int32_t first, int32_t column, Count count) const {
    const std::byte* from = codes_from(row, first) + (column / kCodesPerByte);
    if constexpr (kBits == 8) {
      const auto codes = load_lanes(hn::Rebind<uint8_t, FloatTag>(),
                                    reinterpret_cast<const uint8_t*>(from), count);
      return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, codes));
    } else if constexpr (kLanes<float> == 1) {
      const int byte = unaligned<uint8_t>(codes_from(row, first + column));
      return hn::Set(kFloats, (byte >> ((first + column) % kCodesPerByte * kBits)) & kTopCode);
    } else {
      // Each lane takes the word that holds its code, and shifts that down.
      const auto shifts = hn::ShiftLeft<kBits / 2>(hn::Iota(kWords, 0)) & hn::Set(kWords, 31);
      const auto codes = hn::Shr(spread_words(from, count), shifts) & hn::Set(kWords, kTopCode);
      return hn::ConvertTo(kFloats, hn::BitCast(kInts, codes));
    }
  }

 private:
  static constexpr int32_t kCodesPerByte = 8 / kBits;
  static constexpr int kTopCode = (1 << kBits) - 1;
  static constexpr hn::Rebind<uint32_t, FloatTag> kWords{};

  template <class T, size_t kBytes = sizeof(T)>
  static HWY_INLINE T unaligned(const std::byte* from) {
    T value{};
    std::memcpy(&value, from, kBytes);
    return value;
  }

  template <class Count>
  static HWY_INLINE auto spread_words(const std::byte* from, [[maybe_unused]] Count count) {
    constexpr size_t kBytes = kLanes<float> / kCodesPerByte;
    static_assert(kBytes <= 8);
    std::array<uint32_t, 2> words{};
    if constexpr (std::is_integral_v<Count>) {
      const hn::CappedTag<uint8_t, 8> tag;
      const auto* bytes = reinterpret_cast<const uint8_t*>(from);
      hn::StoreU(hn::LoadN(tag, bytes, ceil_div(count, kCodesPerByte)), tag,
                 reinterpret_cast<uint8_t*>(words.data()));
    } else {
      words[0] = unaligned<uint32_t, smaller<size_t>(kBytes, 4)>(from);
      if constexpr (kBytes > 4) words[1] = unaligned<uint32_t>(from + 4);
    }
    const auto low = hn::Set(kWords, words[0]);
    if constexpr (kBytes <= 4) return low;
    return hn::IfThenElse(hn::FirstN(kWords, 32 / kBits), low, hn::Set(kWords, words[1]));
  }

  HWY_INLINE const std::byte* codes_from(const std::byte* row, int32_t first) const {
    return row + (codes_offset_ + (first / kCodesPerByte));
  }

  ptrdiff_t codes_offset_;
  ptrdiff_t scales_offset_;
  bool has_wide_scales_;
};

// Calls visit(reader), for any type but float64.
template <class Visitor>
HWY_INLINE auto visit_reader(const Table& table, const Visitor& visit) {
  if (!table.coding.is_set()) {
    return visit_format<float>(table.type,
                               [&](auto format) { return visit(FloatReader<decltype(format)>{}); });
  }
  if (table.coding.codes == Codes::kFloat8) return visit(Float8Reader(table));
  if (table.coding.bits() == 8) return visit(CodeReader<8>(table));
  return table.coding.bits() == 4 ? visit(CodeReader<4>(table)) : visit(CodeReader<2>(table));
}

// Writes a row's elements, times `factor`.
template <class To, class Reader, class Scalar>
HWY_INLINE void decode_row(const Reader& reader, const std::byte* row, void* to, int32_t dim,
                           Scalar factor) {
  const auto scales = reader.scales(row);
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const Vector<Scalar> values = scales.apply(reader.read(row, column, 0, count));
    store<To>(values * hn::Set(Tag<Scalar>(), factor), to, column, count);
  });
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
