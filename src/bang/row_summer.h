#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/pipeline.h"
#include "core/quantization.h"
#include "ops/tables.h"

// Every table operator sums rows in float32, and then does something with each sum. This is the
// first half: it loads rows of any format, decodes them a tile at a time, and adds them in order.
namespace rowpool::bang {

constexpr int kTileRows = kTileElements / kLanes;

using TileRows = ScatteredRows<kTileElements * sizeof(float), kTileRows>;
// A few bytes for each row of a tile.
using TileTags = ScatteredRows<2 * kTileRows * sizeof(float), kTileRows>;

// One visit to a slice of a row, for the passes from first_pass to before end_pass.
struct Slice {
  int32_t dim;
  int32_t first;
  int32_t first_pass;
  int32_t end_pass;

  [[nodiscard]] ROWPOOL_CORE int width() const { return smaller<int>(dim - first, kTileElements); }
  [[nodiscard]] ROWPOOL_CORE bool begins_row() const { return first == 0; }
  [[nodiscard]] ROWPOOL_CORE bool ends_row() const { return first + width() == dim; }
  [[nodiscard]] ROWPOOL_CORE int64_t bytes_before(FloatType type) const {
    return int64_t{first} * element_bytes(type);
  }
};

// A row that fits a tile is visited once. A wider one is read again for each pass.
template <class Visitor>
ROWPOOL_CORE void for_each_slice(int32_t dim, int passes, const Visitor& visit) {
  const int together = dim <= kTileElements ? passes : 1;
  for (int pass = 0; pass < passes; pass += together) {
    for (int32_t first = 0; first < dim; first += kTileElements) {
      visit(Slice{dim, first, pass, pass + together});
    }
  }
}

// What the rows of a tile share.
struct RowShape {
  int width = 0;
  FloatType type = FloatType::kFloat32;         // Of the terms, unless they have a coding.
  FloatType result_type = FloatType::kFloat32;  // For the job.
  Coding coding{};
  int64_t column_stride = 1;

  [[nodiscard]] ROWPOOL_CORE int pitch() const { return padded(width); }

  // Of `columns` of a term, without a scale and a bias.
  [[nodiscard]] ROWPOOL_CORE int bytes_of(int columns) const {
    return coding.is_set() ? coding.codes_bytes(columns) : columns * element_bytes(type);
  }

  ROWPOOL_CORE bool operator==(const RowShape& other) const {
    return width == other.width && type == other.type && result_type == other.result_type &&
           coding.codes == other.coding.codes && column_stride == other.column_stride &&
           coding.exponent_bits == other.coding.exponent_bits &&
           coding.exponent_bias == other.coding.exponent_bias;
  }
};

// What is done to a row before it is added.
struct Term {
  float weight = 1;
  float limit = 0;  // If not 0, its elements are clamped to this magnitude.
  // If not null, only the columns whose winner is `position` count.
  const int32_t* winners = nullptr;
  int32_t position = 0;
};

// Scalar, since the vector minimum may drop a NaN.
ROWPOOL_CORE inline void clamp_magnitudes(float* row, int width, float limit) {
  for (int at = 0; limit != 0 && at < width; ++at) row[at] = clamp(row[at], -limit, limit);
}

struct TermTile {
  TileRows rows;
  TileTags scales;
  RowShape shape{};
  Term terms[kTileRows];
  int num_terms;
  int num_sums;  // Those that end in this tile. The terms after them begin another.
  int ends[kTileRows];
  uint32_t divisors[kTileRows];

  ROWPOOL_CORE void start_loading() {
    const int pitch = shape.bytes_of(shape.pitch());
    if (shape.column_stride != 1) {
      const int64_t each = element_bytes(shape.type);
      for (int row = 0; row < num_terms; ++row) {
        start_load(rows.at(row, pitch), rows.place_of(row),
                   {each, shape.width, each, shape.column_stride * each});
      }
      return;
    }
    rows.start_loading(num_terms, shape.bytes_of(shape.width), pitch);
    const int scales_bytes = shape.coding.scales_bytes();
    if (scales_bytes != 0) scales.start_loading(num_terms, scales_bytes, scales_bytes);
  }
};

class TileAdder {
 public:
  // Returns the sums that end in the tile, a padded row each. They may be overwritten.
  ROWPOOL_CORE float* add_up(TermTile& tile) {
    const int width = tile.shape.width;
    const int64_t pitch = tile.shape.pitch();
    float* rows = tile.num_terms == 0 ? decoded_ : decode(tile);
    int term = 0;
    for (int index = 0; index < tile.num_sums; ++index) {
      float* sum = sums_ + (index * pitch);
      if (has_open_sum_) move(sum, open_sum_, {pitch * int64_t{sizeof(float)}});
      for (; term < tile.ends[index]; ++term) {
        add_term(sum, rows + (term * pitch), tile.terms[term], width);
      }
      if (!has_open_sum_) fill(sum, 0, width);
      has_open_sum_ = false;
      if (tile.divisors[index] == 1) continue;
      fill(spare_, static_cast<float>(tile.divisors[index]), width);
      divide(sum, sum, spare_, width);
    }
    for (; term < tile.num_terms; ++term) {
      add_term(open_sum_, rows + (term * pitch), tile.terms[term], width);
    }
    return sums_;
  }

 private:
  ROWPOOL_CORE void add_term(float* sum, float* row, const Term& term, int width) {
    clamp_magnitudes(row, width, term.limit);
    if (term.winners != nullptr) {
      auto* winners = reinterpret_cast<int32_t*>(spare_);
      load(winners, term.winners, {width * int64_t{sizeof(int32_t)}});
      for (int at = 0; at < width; ++at) row[at] = winners[at] == term.position ? row[at] : 0;
    }
    if (!has_open_sum_ || term.weight != 1) {
      multiply(has_open_sum_ ? row : sum, row, term.weight, width);
    }
    if (has_open_sum_) add(sum, sum, row, width);
    has_open_sum_ = true;
  }

  ROWPOOL_CORE float* decode(TermTile& tile) {
    const RowShape& shape = tile.shape;
    const int64_t pitch = shape.pitch();
    const int elements = tile.num_terms * shape.pitch();
    if (!shape.coding.is_set()) return widen(tile.rows.data, shape.type, elements, decoded_);
    if (shape.coding.codes == Codes::kFloat8) {
      const Float8 float8(shape.coding);
      for (int64_t first = 0; first < elements; first += pitch) {
        for (int64_t at = first; at < first + shape.width; ++at) {
          decoded_[at] = float8.decode(static_cast<uint32_t>(tile.rows.data[at]));
        }
      }
      return decoded_;
    }
    unpack_codes(tile.rows.data, shape.coding.bits(), elements);
    const FloatType type =
        shape.coding.codes == Codes::kInt8Back ? FloatType::kFloat32 : FloatType::kFloat16;
    const float* scales = widen(tile.scales.data, type, 2 * tile.num_terms, spare_);
    for (int64_t term = 0; term < tile.num_terms; ++term) {
      float* row = decoded_ + (term * pitch);
      multiply(row, row, scales[2 * term], shape.width);
      add(row, row, scales[(2 * term) + 1], shape.width);
    }
    return decoded_;
  }

  // A byte's codes are its digits in base 2^bits, and float32 finds them exactly.
  ROWPOOL_CORE void unpack_codes(const std::byte* packed, int bits, int elements) {
    constexpr float kRounder = 0x1.8p23F;  // A sum with it keeps no fraction.
    constexpr int64_t kBytes = sizeof(float);
    const int digits = 8 / bits;
    const int count = elements / digits;
    const auto base = static_cast<float>(1 << bits);
    float* rest = sums_;
    float* higher = spare_;
    widen_signed_bytes(rest, packed, count);
    for (int digit = 0; digit < digits; ++digit) {
      add(higher, rest, (1 - base) / 2, count);  // So that rounding to nearest rounds down.
      multiply(higher, higher, 1 / base, count);
      add(higher, higher, kRounder, count);
      add(higher, higher, -kRounder, count);
      multiply(higher, higher, -base, count);
      add(rest, rest, higher, count);
      move(decoded_ + digit, rest, {kBytes, count, digits * kBytes, kBytes});
      multiply(rest, higher, -1 / base, count);
    }
  }

  alignas(kVectorAlignment) float decoded_[kTileElements];
  alignas(kVectorAlignment) float sums_[kTileElements];
  alignas(kVectorAlignment) float open_sum_[kTileElements];  // It goes on in the next tile.
  alignas(kVectorAlignment) float spare_[kTileElements];
  bool has_open_sum_ = false;
};

// A job is the second half. It has a Target, which says what a sum is for, Buffers that go round
// with each tile, and load(), compute() and store() for the three stages.
template <class Job>
struct JobTile : TermTile {
  typename Job::Buffers buffers;
  typename Job::Target targets[kTileRows];

  // Of rows of the results' type.
  [[nodiscard]] ROWPOOL_CORE int result_bytes() const {
    return shape.width * element_bytes(shape.result_type);
  }
  [[nodiscard]] ROWPOOL_CORE int result_pitch() const {
    return shape.pitch() * element_bytes(shape.result_type);
  }
  [[nodiscard]] ROWPOOL_CORE int elements() const { return num_sums * shape.pitch(); }
  [[nodiscard]] ROWPOOL_CORE float* row(float* rows, int index) const {
    return rows + (int64_t{index} * shape.pitch());
  }
};

template <class Job>
class RowSummer {
 public:
  using Tile = JobTile<Job>;

  template <class... Settings>
  ROWPOOL_CORE explicit RowSummer(const Settings&... settings) : job_(settings...) {
    open_tile({});
  }

  [[nodiscard]] ROWPOOL_CORE const Job& job() const { return job_; }

  // Has later tiles hold no more than so many elements, or one row.
  ROWPOOL_CORE void limit_tiles(int elements) { tile_elements_ = elements; }

  // Of what follows. Within a sum, the width and the result's type must not change.
  ROWPOOL_CORE void set_shape(const RowShape& shape) {
    if (shape == pipeline_.next().shape) return;
    push();
    open_tile(shape);
  }

  // `row` is where the whole row starts, with its scale and bias.
  ROWPOOL_CORE void add(const std::byte* row, const Slice& slice, const Term& term = {}) {
    if (pipeline_.next().num_terms == capacity_) push();
    Tile& tile = pipeline_.next();
    const Coding coding = tile.shape.coding;
    const int index = tile.num_terms++;
    tile.rows.place(index, row + coding.codes_offset() +
                               (tile.shape.bytes_of(slice.first) * tile.shape.column_stride));
    if (coding.is_set()) tile.scales.place(index, row + coding.scales_offset(slice.dim));
    tile.terms[index] = term;
  }

  // Ends the sum of the terms since the last. Without any, it is zeros.
  ROWPOOL_CORE void end_sum(const typename Job::Target& target, uint32_t divisor = 1) {
    Tile& tile = pipeline_.next();
    const int index = tile.num_sums++;
    tile.ends[index] = tile.num_terms;
    tile.divisors[index] = divisor;
    tile.targets[index] = target;
    if (tile.num_sums == capacity_) push();
  }

  ROWPOOL_CORE void finish() {
    push();
    pipeline_.drain(*this);
  }

  ROWPOOL_CORE void load_tile(Tile& tile) {
    tile.start_loading();
    if (tile.num_sums > 0) job_.load(tile);
  }

  ROWPOOL_CORE void compute_tile(Tile& tile) {
    float* sums = adder_.add_up(tile);
    if (tile.num_sums > 0) job_.compute(tile, sums);
  }

  ROWPOOL_CORE void store_tile(Tile& tile) {
    if (tile.num_sums > 0) job_.store(tile);
  }

 private:
  ROWPOOL_CORE void open_tile(const RowShape& shape) {
    Tile& tile = pipeline_.next();
    tile.shape = shape;
    tile.num_terms = tile.num_sums = 0;
    capacity_ = larger(tile_elements_ / larger<int>(shape.pitch(), kLanes), 1);
  }

  ROWPOOL_CORE void push() {
    const Tile& tile = pipeline_.next();
    if (tile.num_terms == 0 && tile.num_sums == 0) return;
    pipeline_.push(*this);
    open_tile(tile.shape);
  }

  Pipeline<Tile> pipeline_;
  TileAdder adder_;
  Job job_;
  int tile_elements_ = kTileElements;
  int capacity_ = 0;
};

// The job that scales each sum, rounds it and stores it.
class SumWriter {
 public:
  using Target = std::byte*;
  using Buffers = TileRows;

  ROWPOOL_CORE explicit SumWriter(float scale = 1) : scale_(scale) {}

  template <class Tile>
  ROWPOOL_CORE static void load(Tile& /*tile*/) {}

  template <class Tile>
  ROWPOOL_CORE void compute(Tile& tile, float* sums) const {
    if (scale_ != 1) multiply(sums, sums, scale_, tile.elements());
    narrow(tile.buffers.data, tile.shape.result_type, sums, tile.elements());
  }

  template <class Tile>
  ROWPOOL_CORE static void store(Tile& tile) {
    for (int row = 0; row < tile.num_sums; ++row) tile.buffers.place(row, tile.targets[row]);
    tile.buffers.start_storing(tile.num_sums, tile.result_bytes(), tile.result_pitch());
  }

 private:
  float scale_;
};

}  // namespace rowpool::bang
