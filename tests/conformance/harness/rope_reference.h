#pragma once

#include <array>
#include <optional>
#include <vector>

#include "conformance/harness/reference.h"

// A call of rowpool_rope as the tests state it, and its results in double precision.
namespace conformance {

constexpr rowpool_pairing kPairings[] = {ROWPOOL_PAIRING_HALVES, ROWPOOL_PAIRING_ADJACENT};
constexpr rowpool_dtype kCacheCodes[] = {ROWPOOL_FLOAT8_E4M3, ROWPOOL_FLOAT8_E5M2};

// A cache has pages for sequences and slots for tokens, and a table has rows for heads.
constexpr int kSequenceAxis = 0;
constexpr int kTokenAxis = 1;
constexpr int kHeadAxis = 2;

// How tensors with three strided axes lie in memory. Sizes are in elements.
struct Placement {
  int64_t shift = 0;
  std::array<int64_t, 3> gaps = {};      // Added to each axis's stride.
  std::array<int, 3> order = {0, 1, 2};  // The slowest axis first.
  int packed_axis = -1;    // Each step along it holds a slice of every tensor, side by side.
  int repeated_axis = -1;  // Its stride is 0.
  int only_tensor = -1;    // The others are contiguous.

  static Placement shifted(int64_t elements) { return {elements}; }
  static Placement gapped(int axis, int64_t elements);
  static Placement ordered(const std::array<int, 3>& order) { return {0, {}, order}; }
  static Placement packed(int axis) { return {0, {}, {0, 1, 2}, axis}; }
  static Placement repeated(int axis) { return {0, {}, {0, 1, 2}, -1, axis}; }
};

enum class RopeOutput { kApart, kInPlace, kNone };

// Here and below, contents that are left empty are drawn from the seed. They have no gaps.
struct RopeTensor {
  int64_t heads;
  int64_t dim;
  int64_t rotary_offset = 0;
  RopeOutput output = RopeOutput::kApart;
  std::optional<double> epsilon = {};  // Set for a norm.
  rowpool_dtype weight_dtype = 0;
  rowpool_dtype cache_dtype = 0;
  int64_t num_scales = 0;

  Bytes values = {};
  Values weights = {};
  Values scales = {};
};

enum class PositionForm { kAbsent, kWithoutValues, kValues, kRagged };

struct RopeProblem {
  rowpool_dtype dtype = ROWPOOL_FLOAT32;
  rowpool_pairing pairing = ROWPOOL_PAIRING_HALVES;
  int64_t rotary_dim = 0;  // 0 for no angles.
  std::vector<RopeTensor> tensors = {};
  int64_t batch_size = 2;
  int64_t length = 3;
  bool inverse = false;
  uint32_t seed = 1;

  rowpool_dtype table_dtype = 0;     // 0 for frequencies.
  std::optional<int64_t> rows = {};  // By default, enough.
  Values cosines = {};
  Values sines = {};
  Integers frequencies = {};
  double amplitude = 0;

  PositionForm form = PositionForm::kValues;
  int64_t axes = 1;
  Bytes pair_axes = {};
  Integers positions = {};  // [axes, batch_size, length]. If ragged, the offsets.
  Integers starts = {};
  bool omits_offsets = false;        // They must then be zeros.
  bool has_empty_positions = false;  // If they are absent: a struct of zeros in place of NULL.

  int64_t page_size = 4;
  std::optional<int64_t> pages = {};  // By default, enough.
  Integers slots = {};
  double padding = 0;  // The share of the drawn slots. Their drawn positions are garbage.

  rowpool_dtype position_dtype = ROWPOOL_INT64;
  rowpool_dtype start_dtype = ROWPOOL_INT32;
  rowpool_dtype slot_dtype = ROWPOOL_INT64;
  Placement of_inputs = {};
  Placement of_outputs = {};
  Placement of_caches = {};
  Placement of_table = Placement::packed(kHeadAxis);  // Of the cosines and the sines.
  Placement of_positions = {};                        // Of [axes, batch_size, length].
  int64_t list_shift = 0;  // Of the frequencies, starts, offsets, slots, weights and scales.

  [[nodiscard]] int64_t tokens() const { return batch_size * length; }
  [[nodiscard]] bool has_cache() const;
  [[nodiscard]] bool is_padding(int64_t token) const { return has_cache() && slots[token] < 0; }
  [[nodiscard]] bool is_rotated(const RopeTensor& tensor, int64_t column) const {
    return tensor.rotary_offset != ROWPOOL_NOT_ROTATED && column >= tensor.rotary_offset &&
           column < tensor.rotary_offset + rotary_dim;
  }
};

// These take a problem with all its contents.

// With bad starts, the positions have no meaning and are left out.
std::vector<rowpool_fault> faults_of(const RopeProblem& problem);

struct RopeResults {
  Estimates values;
  std::vector<bool> is_copy;  // Such an element keeps its bits.
};

// For sound starts.
RopeResults reference_rope(const RopeProblem& problem, const RopeTensor& tensor);

// The FP8 types of a cache. Rounding saturates, and ties go to the even code.
double cache_code_value(rowpool_dtype dtype, int code);
int greatest_cache_code(rowpool_dtype dtype);
int nearest_cache_code(rowpool_dtype dtype, double value);

}  // namespace conformance
