#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/faults.h"
#include "bang/row_summer.h"
#include "core/quantization.h"

namespace rowpool::bang {

// The job that stores each sum in a table's format. One pass finds a row's extent, and another
// encodes it.
class RowEncoder {
 public:
  static constexpr int kPasses = 2;

  // What becomes of a row that cannot be stored.
  enum class Misfit : uint8_t { kNotANumber, kZeros, kLeftAlone };

  struct Settings {
    Coding coding;  // If it is not set, the rows are of the tile's result type.
    rowpool_recipe recipe;
    Misfit misfit;
    FaultLog* faults;
    uint32_t rows;
  };

  struct Target {
    std::byte* row;
    Slice slice;
    int64_t position;  // For a fault.
  };

  struct Buffers {
    TileRows elements;
    TileTags scales;
  };

  ROWPOOL_CORE explicit RowEncoder(const Settings& settings)
      : faults_(settings.faults), settings_(settings), coding_(settings.coding) {}

  template <class Tile>
  ROWPOOL_CORE static void load(Tile& /*tile*/) {}

  template <class Tile>
  ROWPOOL_CORE void compute(Tile& tile, float* sums) {
    const RowShape stored = stored_shape(tile.shape);
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      float* values = tile.row(sums, index);
      if (target.slice.first_pass == 0) measure(values, target, stored.type);
      const bool writes =
          target.slice.end_pass == kPasses && (fits_ || settings_.misfit != Misfit::kLeftAlone);
      const bool writes_scales = writes && target.slice.begins_row() && coding_.scales_bytes() != 0;
      tile.buffers.elements.place(
          index, writes ? target.row + coding_.codes_offset() + stored.bytes_of(target.slice.first)
                        : nullptr);
      tile.buffers.scales.place(
          index, writes_scales ? target.row + coding_.scales_offset(target.slice.dim) : nullptr);
      if (writes_scales) encode_scales(tile.buffers.scales.at(index, coding_.scales_bytes()));
      if (!writes) continue;
      if (!fits_) fill(values, 0, stored.width);
      encode(values, stored, tile.buffers.elements.at(index, stored.bytes_of(stored.pitch())));
    }
    faults_.flush();
  }

  template <class Tile>
  ROWPOOL_CORE void store(Tile& tile) const {
    const RowShape stored = stored_shape(tile.shape);
    tile.buffers.elements.start_storing(tile.num_sums, stored.bytes_of(stored.width),
                                        stored.bytes_of(stored.pitch()));
    tile.buffers.scales.start_storing(tile.num_sums, coding_.scales_bytes(),
                                      coding_.scales_bytes());
  }

 private:
  [[nodiscard]] ROWPOOL_CORE RowShape stored_shape(const RowShape& shape) const {
    return {shape.width, shape.result_type, shape.result_type, coding_};
  }

  ROWPOOL_CORE float round_to(FloatType type, float value) {
    scalars_[0] = value;
    narrow(rounded_, type, scalars_, 1);
    return *widen(rounded_, type, 1, scalars_);
  }

  ROWPOOL_CORE void measure(const float* values, const Target& target, FloatType type) {
    if (target.slice.begins_row()) extent_ = {};
    for (int at = 0; at < target.slice.width(); ++at) extent_.add(values[at]);
    if (!target.slice.ends_row()) return;
    fits_ = extent_.is_finite();
    if (coding_.scales_bytes() != 0) {
      scales_ = RowScales::of(extent_, coding_, settings_.recipe,
                              [&](float value) { return round_to(FloatType::kFloat16, value); });
      fits_ &= scales_.can_be_stored();
    } else if (!coding_.is_set()) {
      fits_ &= is_finite(round_to(type, larger(-extent_.low(), extent_.high())));
    }
    if (fits_) return;
    scales_ = settings_.misfit == Misfit::kNotANumber ? RowScales::not_a_number() : RowScales{};
    faults_.report({ROWPOOL_OPERATOR_QUANTIZE,
                    extent_.is_finite() ? ROWPOOL_FAULT_RANGE : ROWPOOL_FAULT_NOT_FINITE, 0,
                    target.position, 0, settings_.rows});
  }

  ROWPOOL_CORE void encode_scales(std::byte* to) {
    scalars_[0] = scales_.scale;
    scalars_[1] = scales_.bias;
    narrow(rounded_, coding_.codes == Codes::kInt8Back ? FloatType::kFloat32 : FloatType::kFloat16,
           scalars_, 2);
    move(to, rounded_, {coding_.scales_bytes()});
  }

  ROWPOOL_CORE void encode(const float* values, const RowShape& stored, std::byte* to) const {
    if (!coding_.is_set()) {
      narrow(to, stored.type, values, stored.width);
      return;
    }
    const Float8 float8(coding_);
    const int bits = coding_.bits();
    uint32_t packed = 0;
    for (int at = 0; at < stored.width; ++at) {
      const int shift = at * bits % 8;
      const uint32_t code =
          coding_.codes == Codes::kFloat8 ? float8.encode(values[at]) : scales_.encode(values[at]);
      packed = shift == 0 ? code : packed | (code << shift);
      to[at * bits / 8] = static_cast<std::byte>(packed);
    }
  }

  alignas(kVectorAlignment) float scalars_[kLanes];
  alignas(kVectorAlignment) std::byte rounded_[kLanes * sizeof(float)];
  FaultReporter faults_;
  Settings settings_;
  Coding coding_;
  // These three are of the row that was last measured.
  Extent extent_;
  RowScales scales_{};
  bool fits_ = true;
};

}  // namespace rowpool::bang
