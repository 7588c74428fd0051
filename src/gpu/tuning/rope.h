#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "gpu/tuning/device_traits.h"
#include "gpu/tuning/tables.h"

// Launch settings for RoPE.
namespace rowpool::gpu {

// A form of the kernel that serves more needs more registers.
enum class RopeForm : uint8_t {
  // Up to two tensors whose units are aligned and whole, and an aligned table with one axis.
  kPlain,
  kAnyAngles,
  kAnyShape,  // Any angles, with any alignment, partial units and heads wider than a warp.
  kFused,     // Any angles, with norms, caches and more tensors.
  kGeneral,   // All of these, and float64.
};

// The least form that serves what both do.
constexpr RopeForm joined(RopeForm a, RopeForm b) {
  const bool needs_all = smaller(a, b) == RopeForm::kAnyShape && larger(a, b) == RopeForm::kFused;
  return needs_all ? RopeForm::kGeneral : larger(a, b);
}

constexpr const char* name_of(RopeForm form) {
  constexpr const char* kNames[] = {"plain", "any angles", "any shape", "fused", "general"};
  return kNames[static_cast<int>(form)];
}

// A lane's unit of a head is two runs of kPieceBytes, which hold both elements of its pairs.
// These count a head's units: first the rotated ones, then those before and after them.
struct HeadUnits {
  int32_t rotated;
  int32_t through_front;
  int32_t all;
  bool are_whole;
};

// With `skips_the_rest`, the elements that are not rotated get no units.
constexpr HeadUnits cut_head(int32_t dim, int32_t rotary_offset, int32_t rotary_dim,
                             int element_bytes, bool skips_the_rest) {
  const int32_t run = kPieceBytes / element_bytes;
  const int32_t front = skips_the_rest ? 0 : rotary_offset;
  const int32_t back = skips_the_rest ? 0 : dim - rotary_offset - rotary_dim;
  const int32_t rotated = ceil_div(rotary_dim, 2 * run);
  const int32_t through_front = rotated + ceil_div(front, 2 * run);
  return {rotated, through_front, through_front + ceil_div(back, 2 * run),
          (rotary_dim | front | back) % (2 * run) == 0 && rotary_offset % run == 0};
}

inline int head_lanes_log2(const HeadUnits& units, const DeviceTraits& device) {
  return ceil_log2(smaller(units.all, device.warp_size));
}

// In a large batch, a thread's heads share its angles and keep the memory busy while those are
// found. The fusion's weights take the registers of two heads.
constexpr int rope_heads_in_flight(RopeForm form) {
  if (form == RopeForm::kGeneral) return 1;
  return form == RopeForm::kFused ? 2 : 4;
}

// A small batch is bound by its latency, which is least when each thread has one head. The kernel
// for few heads spends less on each, so it stays ahead for longer.
inline bool is_small_rope(int64_t lanes, bool fits_few_heads, const DeviceTraits& device) {
  const int64_t filling = device.resident_threads() / 2;
  const int size = size_class(lanes, filling);
  const bool wants_one = lanes <= (fits_few_heads ? 5 : 1) * filling;
  const int rule = wants_one ? 1 : rope_heads_in_flight(RopeForm::kPlain);
  return device.tuned(Knob::kRopeInFlight, size, rule) == 1;
}

constexpr int kRopeThreads = 128;

// A tensor's lanes for one token. A norm's shuffles need all of a warp to serve one tensor.
inline uint32_t token_lanes(int32_t groups, int lanes_log2, RopeForm form,
                            const DeviceTraits& device) {
  return round_up(groups << lanes_log2, form >= RopeForm::kFused ? device.warp_size : 1);
}

}  // namespace rowpool::gpu
