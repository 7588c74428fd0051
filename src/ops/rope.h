#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arithmetic.h"
#include "core/fault.h"
#include "core/quantization.h"
#include "core/types.h"
#include "rowpool/rowpool.h"

// The problem of RoPE, and the rules for positions and slots that every back end follows.
namespace rowpool {

class FaultRecord;

// In bytes. For a cache, the first two are a page's and a slot's.
struct HeadStrides {
  int64_t sequence;
  int64_t token;
  int64_t head;

  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t offset(uint32_t outer, uint32_t inner,
                                                   uint32_t head_index) const {
    return (outer * sequence) + (inner * token) + (head_index * head);
  }
};

struct HeadNorm {
  const std::byte* weights;  // Null for ones.
  double epsilon;
  FloatType type = FloatType::kFloat32;  // Of the weights.
  bool is_set;
};

struct HeadCache {
  std::byte* data;  // Null if there is no cache, or it has no slots.
  HeadStrides strides;
  const float* scales;   // Null for 1.
  int32_t scale_stride;  // From one head's to the next: 0 or 1.
  CacheCodes codes;
};

// It has at least one head and one element.
struct RopeTensor {
  const std::byte* input;
  std::byte* output;  // Null if it only goes to the cache.
  HeadStrides from;
  HeadStrides to;
  int32_t heads;
  int32_t dim;
  int32_t rotary_offset;  // These two are 0 if it is not rotated.
  int32_t rotary_dim;
  HeadNorm norm;
  HeadCache cache;

  // Whether the elements that are not rotated need no visit.
  [[nodiscard]] bool keeps_the_rest() const {
    return output == input && !norm.is_set && cache.data == nullptr;
  }
};

struct Angles {
  const uint64_t* frequencies;  // Null with a table.
  double amplitude;             // With frequencies only.
  const std::byte* cosines;
  const std::byte* sines;
  uint32_t stride;  // In bytes.
  uint32_t rows;
  int32_t pairs;  // 0 if nothing is rotated.
  FloatType type = FloatType::kFloat32;
  bool negates_sines;

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool covers(int64_t position) const {
    return frequencies != nullptr || static_cast<uint64_t>(position) < rows;
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Fault fault(int axis, uint32_t token, int64_t position) const {
    return {ROWPOOL_OPERATOR_ROPE, ROWPOOL_FAULT_POSITION, axis, token, position, rows};
  }
};

struct Token {
  uint32_t number;  // Through the whole batch.
  uint32_t sequence;
  uint32_t index;  // In its sequence.
};

struct Position {
  int64_t value;
  bool is_set;  // A token in no ragged sequence has none, and is not rotated.
};

struct Positions {
  // Null, and 64-bit, for the index itself. If ragged, each sequence's offset, or null for zeros.
  IndexArray values;
  int64_t sequence_stride;
  int64_t token_stride;
  IndexArray starts;  // Null unless ragged.
  int32_t ragged_count;
  int32_t axes;
  int64_t axis_stride;
  uint32_t pair_axes[ROWPOOL_MAX_MULTI_AXIS_DIM / 32];  // Two bits a pair. Only for several axes.

  [[nodiscard]] ROWPOOL_HOST_DEVICE int axis_of(int pair) const {
    return static_cast<int>((pair_axes[pair / 16] >> (2 * (pair % 16))) & 3);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool is_ragged() const { return starts.data != nullptr; }

  // In the values, unless ragged.
  [[nodiscard]] ROWPOOL_HOST_DEVICE int64_t index_of(const Token& token, int axis) const {
    return (axis * axis_stride) + (token.sequence * sequence_stride) + (token.index * token_stride);
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE Position of(const Token& token, int axis = 0) const {
    if (is_ragged()) return find_in_ragged(token);
    const int64_t index = index_of(token, axis);
    return {values.data == nullptr ? index : values[index], true};
  }

  // Safe whatever the starts hold.
  [[nodiscard]] ROWPOOL_HOST_DEVICE Position find_in_ragged(const Token& token) const {
    const int64_t number = token.number;
    const int sequence = last_where(-1, ragged_count, [&](int at) { return starts[at] <= number; });
    if (sequence < 0 || sequence == ragged_count) return {0, false};
    const uint64_t step = static_cast<uint64_t>(number) - static_cast<uint64_t>(starts[sequence]);
    const uint64_t offset = values.data == nullptr ? 0 : values[sequence];
    return {static_cast<int64_t>(offset + step), true};
  }
};

struct Slots {
  IndexArray values;  // Null without caches.
  uint32_t count;
  uint32_t page_size;

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool holds(int64_t slot) const {
    return static_cast<uint64_t>(slot) < count;
  }
};

// What all of a call's tensors share.
struct TokenRules {
  Angles angles;
  Slots slots;
  uint32_t tokens;  // At least 1.
  uint32_t length;
  bool adjacent_pairs;
  Positions positions;

  [[nodiscard]] ROWPOOL_HOST_DEVICE bool reads_a_table() const {
    return angles.pairs > 0 && angles.frequencies == nullptr;
  }

  [[nodiscard]] bool can_be_wrong() const {
    return reads_a_table() || slots.values.data != nullptr || count_starts() > 0;
  }

  // These two call report(Fault) for what is wrong with a token, or with an entry of the starts.

  template <class Report>
  ROWPOOL_HOST_DEVICE void check_token(const Token& token, const Report& report) const {
    if (slots.values.data != nullptr) {
      const int64_t slot = slots.values[token.number];
      if (slot < 0) return;
      if (!slots.holds(slot)) {
        report(
            Fault{ROWPOOL_OPERATOR_ROPE, ROWPOOL_FAULT_SLOT, 0, token.number, slot, slots.count});
      }
    }
    if (!reads_a_table()) return;
    for (int axis = 0; axis < positions.axes; ++axis) {
      const Position position = positions.of(token, axis);
      if (!position.is_set || angles.covers(position.value)) continue;
      report(angles.fault(axis, token.number, position.value));
    }
  }

  [[nodiscard]] ROWPOOL_HOST_DEVICE uint32_t count_starts() const {
    return positions.is_ragged() ? positions.ragged_count + 1 : 0;
  }

  template <class Report>
  ROWPOOL_HOST_DEVICE void check_start(uint32_t index, const Report& report) const {
    const int64_t start = positions.starts[index];
    const int64_t least = index == 0 ? 0 : clamp<int64_t>(positions.starts[index - 1], 0, tokens);
    if (start >= least && start <= tokens) return;
    report(Fault{ROWPOOL_OPERATOR_ROPE, ROWPOOL_FAULT_START, 0, index, start, tokens});
  }
};

struct RopeProblem {
  TokenRules rules;
  FloatType type = FloatType::kFloat32;
  int32_t num_tensors;  // Without the empty ones, so it may be 0.
  RopeTensor tensors[ROWPOOL_MAX_ROPE_TENSORS];
  FaultRecord* faults;  // Of the same device, or null.
};

// A back end gets the problem only if it has tokens.
RopeProblem check_rope(const rowpool_rope_args& args, FaultRecord* faults);

}  // namespace rowpool
