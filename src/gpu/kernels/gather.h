#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "core/id_rule.h"
#include "gpu/kernels/gather_geometry.h"
#include "gpu/primitives/fault_sink.h"
#include "gpu/primitives/formats.h"
#include "gpu/tuning/gather.h"

namespace rowpool::gpu {

// A mover carries one unit of a row. This one copies a word.
template <int kBytes>
struct WordMover {
  using Word = std::tuple_element_t<ceil_log2(kBytes),
                                    std::tuple<uint8_t, uint16_t, uint32_t, Word64, Word128>>;
  using Unit = Word;

  ROWPOOL_DEVICE Word load(const std::byte* at, uint64_t /*unit*/) const {
    return ReadOnly::load<Word>(at);
  }

  ROWPOOL_DEVICE void store(std::byte* at, uint64_t /*unit*/, Word word, bool /*found*/) const {
    WriteOnce::store(at, word);
  }
};

// This one scales four elements and rounds them to another type.
template <class Scalar>
struct QuadConverter {
  using Unit = AnyQuad<Scalar>;

  FloatType from;
  FloatType to;
  Scalar scale;
  int32_t dim;

  ROWPOOL_DEVICE Unit load(const std::byte* at, uint64_t unit) const {
    return Unit::template load<ReadOnly>(from, at, dim - static_cast<int32_t>(unit * kQuad));
  }

  ROWPOOL_DEVICE void store(std::byte* at, uint64_t unit, Unit quad, bool found) const {
    Quad<Scalar> values = quad.decode(from);
    if (found) values.scale(scale);
    store_as<WriteOnce>(to, at, dim - static_cast<int32_t>(unit * kQuad), values);
  }
};

struct GatherRules {
  IdRule ids;
  FaultSink faults;
  rowpool_operator op;
};

// Moves the units of block `block`. All of a thread's ids are in flight, and then all its units.
template <int kInFlight, class Geometry, class Mover>
ROWPOOL_DEVICE void gather_block(const Geometry& geometry, const Mover& mover,
                                 const GatherRules& rules, uint32_t block) {
  using Index = typename Geometry::Index;
  constexpr int kThreads = gather_threads(kInFlight);
  const Index first = (Index{block} * kThreads * kInFlight) + thread_index();
  Place<Index> places[kInFlight];
  int64_t ids[kInFlight];
  ROWPOOL_UNROLL
  for (int i = 0; i < kInFlight; ++i) {
    // A thread past the end repeats the last unit's loads, which spares them a test.
    places[i] = geometry.place_of(smaller<Index>(first + (i * kThreads), geometry.units - 1));
    ids[i] = geometry.id_at(places[i].position);
  }
  typename Mover::Unit units[kInFlight] = {};
  bool found[kInFlight];
  bool all_found = true;
  ROWPOOL_UNROLL
  for (int i = 0; i < kInFlight; ++i) {
    const uint64_t row = static_cast<uint64_t>(ids[i]) - rules.ids.first_id;
    found[i] = row < geometry.rows;
    all_found &= found[i];
    const std::byte* source = geometry.source(places[i], static_cast<uint32_t>(row));
    if (found[i]) units[i] = mover.load(source, places[i].unit);
  }
  ROWPOOL_UNROLL
  for (int i = 0; i < kInFlight; ++i) {
    const Index unit = first + (i * kThreads);
    if (unit >= geometry.units) break;
    mover.store(geometry.destination(places[i], unit), places[i].unit, units[i], found[i]);
  }
  if (all_found || geometry.member < 0) return;

  // The thread with an id's first unit reports it.
  ROWPOOL_NO_UNROLL
  for (int i = 0; i < kInFlight; ++i) {
    const Index unit = first + (i * kThreads);
    const Place<Index> place = geometry.place_of(unit);
    if (unit >= geometry.units || place.outer != 0 || place.unit != 0) continue;
    const int64_t id = geometry.id_at(place.position);
    if (rules.ids.row_of(id, geometry.rows) != kBadRow) continue;
    rules.faults.report({rules.op, ROWPOOL_FAULT_ID, geometry.member,
                         static_cast<int64_t>(place.position), id, geometry.rows});
  }
}

template <class Geometry, class Mover>
struct GatherArgs {
  Geometry geometry;
  Mover mover;
  GatherRules rules;
};

template <int kInFlight, class Geometry, class Mover>
ROWPOOL_KERNEL(gather_threads(kInFlight), 2)
void gather_units(const GatherArgs<Geometry, Mover> args) {
  wait_for_previous_kernel();
  gather_block<kInFlight>(args.geometry, args.mover, args.rules, block_index());
}

struct GroupMember {
  StridedGeometry<uint32_t> geometry;
  int32_t first_block;
  int32_t word_bytes;
};

template <int kBytes = kWidestWord>
ROWPOOL_DEVICE void gather_member(const GroupMember& member, const GatherRules& rules) {
  if constexpr (kBytes > 1) {
    if (member.word_bytes < kBytes) return gather_member<kBytes / 2>(member, rules);
  }
  gather_block<kUnitsInFlight>(member.geometry, WordMover<kBytes>{}, rules,
                               block_index() - member.first_block);
}

// The members travel with the launch, so that a call uploads nothing and can be captured.
template <int kCapacity>
struct GatherGroupArgs {
  GatherRules rules;
  int32_t count;
  GroupMember members[kCapacity];
};

template <int kCapacity>
ROWPOOL_KERNEL(gather_threads(kUnitsInFlight), 4)
void gather_group(const GatherGroupArgs<kCapacity> args) {
  int index = 0;
  for (int step = kCapacity / 2; step > 0; step /= 2) {
    if (index + step < args.count && args.members[index + step].first_block <= block_index()) {
      index += step;
    }
  }
  const GroupMember member = args.members[index];
  const GatherRules rules = args.rules;
  wait_for_previous_kernel();
  gather_member(member, rules);
}

}  // namespace rowpool::gpu
