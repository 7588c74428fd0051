#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/unit_angles.h"
#include "gpu/primitives/divider.h"
#include "gpu/primitives/fault_sink.h"

// The usual decode step. It is too small to hide any latency, so each instruction or branch on
// its way adds to its time, and the host settles all that it can.
namespace rowpool::gpu {

// The rotated spans of a tensor's heads, which lie within 4 GiB of the first.
template <class Byte>
struct Spans {
  Byte* first;
  uint32_t token_stride;  // Both in bytes.
  uint32_t head_stride;

  [[nodiscard]] ROWPOOL_DEVICE Byte* at(uint32_t token, uint32_t head) const {
    const uint32_t offset = (token * token_stride) + (head * head_stride);
    return first + offset;
  }
};

struct FewHeadsArgs {
  uint32_t lanes;
  Divider<uint32_t> token_lanes;
  IndexArray positions;
  uint32_t position_stride;  // In bytes, and within 4 GiB too.
  Divider<uint32_t> head_lanes;
  uint32_t first_heads;  // Of the first tensor.
  Angles angles;
  Spans<const std::byte> inputs[2];
  Spans<std::byte> outputs[2];
  FaultSink faults;
};

template <class Format, class TableFormat, bool kAdjacentPairs>
ROWPOOL_KERNEL(kRopeThreads, 4)
void rotate_few_heads(const FewHeadsArgs args) {
  constexpr int kRun = kPieceElements<Format>;
  using Unit = StoredUnit<Format, kRun, true>;
  wait_for_previous_kernel();
  const uint32_t index = (static_cast<uint32_t>(block_index()) * kRopeThreads) + thread_index();
  if (index >= args.lanes) return;
  const uint32_t token = args.token_lanes.quotient(index);
  const uint32_t position_offset = token * args.position_stride;
  const PendingIndex position(static_cast<const std::byte*>(args.positions.data) + position_offset,
                              args.positions.is_64_bit);

  const uint32_t lane = index - (token * args.token_lanes.divisor);
  const uint32_t head = args.head_lanes.quotient(lane);
  const auto unit = static_cast<int>(lane - (head * args.head_lanes.divisor));
  const auto own_span = [&](const auto& spans) {
    auto* const in_first = spans[0].at(token, head);
    auto* const in_second = spans[1].at(token, head - args.first_heads);
    return head < args.first_heads ? in_first : in_second;
  };
  const UnitPlace place = UnitPlace::of_whole<kRun>(unit, args.angles.pairs, kAdjacentPairs);
  const Unit given = Unit::template load<Mutable>(own_span(args.inputs), place);
  std::byte* output = own_span(args.outputs);

  UnitAngles<Format> angles;
  const bool is_inside = position.is_below(args.angles.rows);
  angles.template load_wide_as<TableFormat>(args.angles, place, position.low_word(), is_inside);
  typename Unit::Decoded values = given.decode();
  angles.rotate(values, kAdjacentPairs);
  Unit::encode(values).store(output, place);
  if (is_inside || lane != 0) return;
  args.faults.report(args.angles.fault(0, token, position.read(args.positions)));
}

}  // namespace rowpool::gpu
