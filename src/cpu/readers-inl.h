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

// A reader has:
// - request(row, tile, is_aligned), which prefetches what a Tile of columns needs;
// - skip(columns), after which it counts columns from there;
// - columns(row, first), where the columns from `first` on lie;
// - read(columns, column, count), the vector so many columns further on. Both numbers are multiples
//   of kColumnsTogether, and apart so that a constant `column` becomes part of an address;
// - weigh(row, weight, biases), the factor of what it reads in a weighted sum;
// - with kHasScales, scales(row): the row's scale in the even lanes, and its bias in the odd ones.
template <class OwnScalar, ptrdiff_t kElementBytes>
struct ElementReader {
  using Scalar = OwnScalar;
  static constexpr bool kHasScales = false;
  static constexpr int32_t kColumnsTogether = 1;

  HWY_INLINE void skip(int32_t columns) { skipped_ += columns * kElementBytes; }

  template <class Tile>
  HWY_INLINE void request(const std::byte* row, const Tile& tile, bool is_aligned) const {
    tile.template prefetch<8 * kElementBytes>(row, skipped_, is_aligned);
  }

  HWY_INLINE const std::byte* columns(const std::byte* row, int32_t first) const {
    return row + (skipped_ + (first * kElementBytes));
  }

  static HWY_INLINE Vector<Scalar> weigh(const std::byte* /*row*/, Vector<Scalar> weight,
                                         Vector<Scalar>& /*biases*/) {
    return weight;
  }

 private:
  ptrdiff_t skipped_ = 0;
};

template <class Format>
struct FloatReader : ElementReader<typename Format::Scalar, sizeof(typename Format::Element)> {
  FloatReader() = default;
  explicit FloatReader(const Table& /*table*/) {}

  template <class Count>
  HWY_INLINE auto read(const std::byte* columns, int32_t column, Count count) const {
    return load<Format>(columns, column, count);
  }
};

class Float8Reader : public ElementReader<float, 1> {
 public:
  explicit Float8Reader(const Table& table) : float8_(table.coding) {}

  // Float8::decode in each lane.
  template <class Count>
  HWY_INLINE Floats read(const std::byte* columns, int32_t column, Count count) const {
    const auto* from = reinterpret_cast<const int8_t*>(columns) + column;
    const auto codes =
        hn::PromoteTo(kInts, load_lanes(hn::Rebind<int8_t, FloatTag>(), from, count));
    const auto shifted = hn::ShiftLeftSame(hn::And(codes, hn::Set(kInts, 0x7F)), float8_.shift());
    const Floats as_normal = hn::BitCast(
        kFloats, hn::Add(shifted, hn::Set(kInts, static_cast<int32_t>(float8_.rebias()))));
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
  static constexpr int32_t kColumnsTogether = 8 / kBits;

  explicit CodeReader(const Table& table)
      : codes_offset_(table.coding.codes_offset()),
        scales_offset_(table.coding.scales_offset(table.dim)),
        row_bytes_(table.row_bytes()),
        has_wide_scales_(table.coding.scales_bytes() == 2 * sizeof(float)) {}

  HWY_INLINE void skip(int32_t columns) { codes_offset_ += columns / kCodesPerByte; }

  // An aligned row of up to a line comes with its scales. A longer one's codes need not be aligned.
  template <class Tile>
  HWY_INLINE void request(const std::byte* row, const Tile& tile, bool is_aligned) const {
    if (!is_aligned || row_bytes_ > kLineBytes) {
      tile.template prefetch<kBits>(row, codes_offset_, /*is_aligned=*/false);
    }
    prefetch_at(row, scales_offset_);
  }

  HWY_INLINE Floats scales(const std::byte* row) const {
    const std::byte* pair = row + scales_offset_;
    if (kBits == 8 && has_wide_scales_) {
      const hn::Repartition<uint64_t, FloatTag> pairs;
      return hn::BitCast(kFloats, hn::Set(pairs, unaligned<uint64_t>(pair)));
    }
    const hn::Repartition<uint32_t, decltype(kShorts)> pairs;
    return Float16::decode(hn::BitCast(kShorts, hn::Set(pairs, unaligned<uint32_t>(pair))));
  }

  // The bias is the same for every column, so it is summed apart, in the odd lanes of `biases`.
  HWY_INLINE Floats weigh(const std::byte* row, Floats weight, Floats& biases) const {
    const Floats weighted = hn::Mul(scales(row), weight);
    biases = hn::Add(biases, weighted);
    return hn::DupEven(weighted);
  }

  HWY_INLINE const std::byte* columns(const std::byte* row, int32_t first) const {
    return row + (codes_offset_ + (first / kCodesPerByte));
  }

  // The lanes past `count` are unspecified.
  template <class Count>
  HWY_INLINE Floats read(const std::byte* columns, int32_t column, Count count) const {
    const std::byte* from = columns + (column / kCodesPerByte);
    if constexpr (kBits == 8) {
      const auto codes = load_lanes(hn::Rebind<uint8_t, FloatTag>(),
                                    reinterpret_cast<const uint8_t*>(from), count);
      return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, codes));
    } else {
      // Each lane takes the word that holds its code, and shifts that down.
      const auto shifts =
          hn::And(hn::ShiftLeft<kBits / 2>(hn::Iota(kWords, 0)), hn::Set(kWords, 31));
      const auto words = hn::Shr(spread_words(from, count), shifts);
#if HWY_TARGET == HWY_AVX3
      // A permutation reads only the low four bits, so it both masks and converts.
      return hn::TableLookupLanes(low_code(hn::Iota(kWords, 0)), hn::Indices512<float>{words.raw});
#else
      return low_code(words);
#endif
    }
  }

 private:
  static constexpr int32_t kCodesPerByte = kColumnsTogether;
  static constexpr int kTopCode = (1 << kBits) - 1;
  static constexpr hn::Rebind<uint32_t, FloatTag> kWords{};

  template <class T, size_t kBytes = sizeof(T)>
  static HWY_INLINE T unaligned(const std::byte* from) {
    T value{};
    std::memcpy(&value, from, kBytes);
    return value;
  }

  static HWY_INLINE Floats low_code(hn::Vec<decltype(kWords)> words) {
    return hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::And(words, hn::Set(kWords, kTopCode))));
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

  ptrdiff_t codes_offset_;
  ptrdiff_t scales_offset_;
  ptrdiff_t row_bytes_;
  bool has_wide_scales_;
};

// Calls visit(reader).
template <class Visitor>
HWY_INLINE auto visit_reader(const Table& table, const Visitor& visit) {
  if (!table.coding.is_set()) {
    return visit_any_format(table.type,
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
  // NOLINTBEGIN(misc-const-correctness): they change with scales.
  [[maybe_unused]] Vector<Scalar> scales;
  if constexpr (Reader::kHasScales) scales = reader.scales(row);
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    Vector<Scalar> values = reader.read(reader.columns(row, column), 0, count);
    if constexpr (Reader::kHasScales) {
      values = hn::MulAdd(values, hn::DupEven(scales), hn::DupOdd(scales));
    }
    store<To>(hn::Mul(values, hn::Set(Tag<Scalar>(), factor)), to, column, count);
  });
  // NOLINTEND(misc-const-correctness)
}

}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
