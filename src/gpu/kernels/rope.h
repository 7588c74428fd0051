#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/unit_angles.h"
#include "gpu/primitives/divider.h"
#include "gpu/primitives/fault_sink.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

// A tensor, and the lanes of each token that serve it.
struct ServedTensor {
  HeadUnits units;
  int32_t lanes_log2;
  uint32_t groups;       // Of lanes. Group g has heads g, g + groups and so on.
  double share_of_mean;  // 1 / dim.
  RopeTensor tensor;
};

// The launch's lanes run token by token, and within a token tensor by tensor, as a packed QKV does.
template <RopeForm kForm>
struct RopeArgs {
  static constexpr int kTensors = kForm >= RopeForm::kFused ? ROWPOOL_MAX_ROPE_TENSORS : 2;

  uint32_t lanes;  // Blocks after these look for faults.
  Divider<uint32_t> token_lanes;
  uint32_t first_token;
  Divider<uint32_t> length;
  uint32_t first_lanes[kTensors];  // In a token.
  Divider<uint32_t> page_size;
  bool has_wide_table;
  TokenRules rules;
  FaultSink faults;
  ServedTensor tensors[kTensors];

  [[nodiscard]] ROWPOOL_DEVICE Token token(uint32_t number) const {
    const uint32_t sequence = length.quotient(number);
    return {number, sequence, number - (sequence * length.divisor)};
  }
};

// One thread's work on kHeads heads of a token.
template <class Format, RopeForm kForm, int kHeads>
class HeadRotator {
 public:
  // `lane` counts the tensor's lanes of this token.
  ROWPOOL_DEVICE HeadRotator(const RopeArgs<kForm>& args, const ServedTensor& served,
                             const Token& token, uint32_t lane)
      : args_(args),
        served_(served),
        tensor_(served.tensor),
        token_(token),
        group_(served.lanes_log2),
        first_unit_(static_cast<int>(lane) & (group_.size() - 1)),
        first_head_(lane >> served.lanes_log2) {
    if (kFused && first_head_ >= served.groups) first_head_ = tensor_.heads;
  }

  // With a norm, the whole warp calls it.
  ROWPOOL_DEVICE void run(const PendingIndex& position, const PendingIndex& slot) {
    load_unit(first_unit_);
    const Positions& positions = args_.rules.positions;
    position_ = kForm != RopeForm::kPlain && positions.is_ragged()
                    ? positions.find_in_ragged(token_)
                    : Position{position.read(positions.values), true};
    if (is_cached()) slot_ = slot.read(args_.rules.slots.values);
    prepare_unit();
    if (is_normalized()) measure_heads();
    finish_unit();
    if constexpr (!kWide) {
      for (int unit = first_unit_ + group_.size(); unit < served_.units.all;
           unit += group_.size()) {
        load_unit(unit);
        prepare_unit();
        finish_unit();
      }
    }
  }

 private:
  using Scalar = typename Format::Scalar;
  static constexpr int kRun = kPieceElements<Format>;
  static constexpr bool kWide = kForm != RopeForm::kAnyShape && kForm != RopeForm::kGeneral;
  static constexpr bool kFused = kForm >= RopeForm::kFused;
  using Unit = StoredUnit<Format, kRun, kWide>;
  using Decoded = typename Unit::Decoded;

  [[nodiscard]] ROWPOOL_DEVICE bool is_normalized() const { return kFused && tensor_.norm.is_set; }
  [[nodiscard]] ROWPOOL_DEVICE bool is_cached() const {
    return kFused && tensor_.cache.data != nullptr;
  }
  [[nodiscard]] ROWPOOL_DEVICE bool rotates() const {
    return place_.is_rotated && position_.is_set;
  }

  [[nodiscard]] ROWPOOL_DEVICE uint32_t head(int i) const {
    return first_head_ + (i * served_.groups);
  }
  [[nodiscard]] ROWPOOL_DEVICE bool has_head(int i) const {
    return head(i) < static_cast<uint32_t>(tensor_.heads);
  }

  [[nodiscard]] ROWPOOL_DEVICE UnitPlace place_of(int unit) const {
    return UnitPlace::of<kRun, kWide>(unit, tensor_, served_.units, args_.rules.adjacent_pairs);
  }

  [[nodiscard]] ROWPOOL_DEVICE Unit load(int i, const UnitPlace& place) const {
    const int64_t offset = tensor_.from.offset(token_.sequence, token_.index, head(i));
    return Unit::template load<Mutable>(tensor_.input + offset, place, has_head(i));
  }

  ROWPOOL_DEVICE void load_unit(int unit) {
    place_ = place_of(unit);
    ROWPOOL_UNROLL
    for (int i = 0; i < kHeads; ++i) units_[i] = load(i, place_);
  }

  // Fetches what the heads share.
  ROWPOOL_DEVICE void prepare_unit() {
    if (is_normalized() && tensor_.norm.weights != nullptr) {
      switch_factor_format<Format>(tensor_.norm.type, [&](auto format) {
        using Weights = StoredUnit<decltype(format), kRun, kWide>;
        weights_ = Weights::template load<ReadOnly>(tensor_.norm.weights, place_).decode();
      });
    }
    angles_ = {};
    if (!rotates()) return;
    if (kForm == RopeForm::kPlain || (kWide && args_.has_wide_table)) {
      if constexpr (kWide) angles_.load_wide(args_.rules.angles, place_, position_.value);
    } else {
      angles_.find(args_.rules, place_, token_, position_.value);
    }
    if (args_.rules.angles.negates_sines) angles_.negate_sines();
  }

  ROWPOOL_DEVICE void measure_heads() {
    ROWPOOL_UNROLL
    for (int i = 0; i < kHeads; ++i) {
      Scalar squares = 0;
      const auto add = [&](const Unit& unit) {
        const Decoded values = unit.decode();
        ROWPOOL_UNROLL
        for (const Scalar value : values.at) squares = multiply_add(value, value, squares);
      };
      add(units_[i]);
      if constexpr (!kWide) {
        for (int unit = first_unit_ + group_.size(); unit < served_.units.all;
             unit += group_.size()) {
          add(load(i, place_of(unit)));
        }
      }
      norm_factors_[i] = reciprocal_root(multiply_add(group_.sum(squares),
                                                      read_setting<Scalar>(served_.share_of_mean),
                                                      read_setting<Scalar>(tensor_.norm.epsilon)));
    }
  }

  ROWPOOL_DEVICE void finish_unit() const {
    if (place_.runs[0].left <= 0) return;
    ROWPOOL_UNROLL
    for (int i = 0; i < kHeads; ++i) {
      if (!has_head(i)) return;
      Unit unit = units_[i];  // One that is only copied keeps its bits.
      Decoded values = unit.decode();
      if (is_normalized()) normalize(values, norm_factors_[i]);
      if (rotates()) angles_.rotate(values, args_.rules.adjacent_pairs);
      if (is_normalized() || rotates()) unit = Unit::encode(values);
      if (!kFused || tensor_.output != nullptr) {
        unit.store(tensor_.output + tensor_.to.offset(token_.sequence, token_.index, head(i)),
                   place_);
      }
      if (is_cached() && args_.rules.slots.holds(slot_)) write_to_cache(head(i), unit, values);
    }
  }

  ROWPOOL_DEVICE void normalize(Decoded& values, Scalar factor) const {
    values.scale(factor);
    if (tensor_.norm.weights == nullptr) return;
    ROWPOOL_UNROLL
    for (int i = 0; i < 2 * kRun; ++i) values.at[i] *= weights_.at[i];
  }

  ROWPOOL_DEVICE void write_to_cache(uint32_t head_index, const Unit& unit,
                                     [[maybe_unused]] Decoded values) const {
    const HeadCache& cache = tensor_.cache;
    const auto slot = static_cast<uint32_t>(slot_);
    const uint32_t page = args_.page_size.quotient(slot);
    std::byte* at = cache.data +
                    cache.strides.offset(page, slot - (page * args_.page_size.divisor), head_index);
    if (cache.codes == CacheCodes::kNone) {
      unit.store(at, place_);
    } else if constexpr (std::is_same_v<Scalar, float>) {
      if (cache.scales != nullptr) {
        const uint32_t scale_index = head_index * cache.scale_stride;
        values.scale(1 / load_read_only(cache.scales + scale_index));
      }
      if (cache.codes == CacheCodes::kE4M3) {
        store_as_float8<CacheCodes::kE4M3, kWide>(at, place_, values);
      } else {
        store_as_float8<CacheCodes::kE5M2, kWide>(at, place_, values);
      }
    }
  }

  const RopeArgs<kForm>& args_;
  const ServedTensor& served_;
  const RopeTensor& tensor_;
  Token token_;
  LaneGroup group_;
  int first_unit_;
  uint32_t first_head_;
  int64_t slot_ = -1;
  Position position_;
  Scalar norm_factors_[kHeads];

  UnitPlace place_;
  Unit units_[kHeads];
  Decoded weights_;
  UnitAngles<Format> angles_;
};

// Faults have blocks of their own, so the others only need to stay in bounds.
template <class Args>
ROWPOOL_DEVICE void report_rope_faults(const Args& args) {
  const auto first_block = ceil_div<uint32_t>(args.lanes, kRopeThreads);
  if (static_cast<uint32_t>(block_index()) < first_block) return;
  const uint32_t index = ((block_index() - first_block) * kRopeThreads) + thread_index();
  const auto report = [&](const Fault& fault) { args.faults.report(fault); };
  if (index < args.rules.tokens) args.rules.check_token(args.token(index), report);
  if (index < args.rules.count_starts()) args.rules.check_start(index, report);
}

template <class Format, RopeForm kForm, int kHeads>
ROWPOOL_KERNEL(kRopeThreads, 4)
void rotate_heads(const RopeArgs<kForm> argument) {
  const RopeArgs<kForm>& args = indexable(argument);
  wait_for_previous_kernel();
  const uint32_t index = (static_cast<uint32_t>(block_index()) * kRopeThreads) + thread_index();
  if (index >= args.lanes) {
    report_rope_faults(args);
    return;
  }
  const uint32_t in_launch = args.token_lanes.quotient(index);
  const Token token = args.token(args.first_token + in_launch);

  // The table waits for the position, so that is asked for before anything else is worked out.
  const TokenRules& rules = args.rules;
  PendingIndex position{};
  if (kForm == RopeForm::kPlain || !rules.positions.is_ragged()) {
    position = {rules.positions.values, rules.positions.index_of(token, 0)};
  }
  PendingIndex slot{};
  if (kForm >= RopeForm::kFused) slot = {rules.slots.values, token.number};

  const uint32_t lane = index - (in_launch * args.token_lanes.divisor);
  int tensor = 0;
  uint32_t first_lane = 0;
  ROWPOOL_UNROLL
  for (int later = 1; later < args.kTensors; ++later) {
    if (lane < args.first_lanes[later]) continue;
    tensor = later;
    first_lane = args.first_lanes[later];
  }
  HeadRotator<Format, kForm, kHeads>(args, args.tensors[tensor], token, lane - first_lane)
      .run(position, slot);
}

}  // namespace rowpool::gpu
