#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "conformance/harness/queue.h"

namespace conformance {

using Strides = std::array<int64_t, 3>;

// One index_select as the tests state it. Its input and its ids are made up.
struct Selection {
  int64_t outer;
  int64_t rows;
  int64_t inner;
  int64_t num_ids;
  int64_t element_bytes = 4;
  rowpool_dtype id_dtype = ROWPOOL_INT64;
  int64_t input_shift = 0;  // Shifts count bytes.
  int64_t output_shift = 0;
  std::optional<Strides> input_strides = {};
  std::optional<Strides> output_strides = {};
  std::optional<int64_t> id_stride = {};
  std::map<int64_t, int64_t> fixed_ids = {};  // By position.

  [[nodiscard]] int64_t input_bytes() const;
  [[nodiscard]] int64_t output_bytes() const;

  // Where an element starts, in bytes.
  [[nodiscard]] int64_t input_at(int64_t layer, int64_t row, int64_t column = 0) const;
  [[nodiscard]] int64_t output_at(int64_t layer, int64_t position, int64_t column = 0) const;

  // The result points into this object.
  [[nodiscard]] rowpool_selection on(const void* input, const void* ids, void* output) const;
};

rowpool_status index_select(const Queue& queue, const std::vector<rowpool_selection>& selections);

// Runs a group, and checks every byte of its outputs, the gaps too, and its faults.
void check_selections(const Device& device, const std::vector<Selection>& group);
inline void check_selection(const Device& device, const Selection& selection) {
  check_selections(device, {selection});
}

// As check_selections, with each output at its shift in one buffer.
void check_interleaved(const Device& device, const std::vector<Selection>& group);

}  // namespace conformance
