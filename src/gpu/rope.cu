#include "gpu/rope.h"

#include <array>
#include <optional>
#include <utility>

#include "gpu/fault_record.h"
#include "gpu/kernels/rope.h"
#include "gpu/kernels/rope_few_heads.h"
#include "gpu/runtime.h"

namespace rowpool::gpu {
namespace {

bool is_aligned(const void* data, const HeadStrides& strides, int bytes = kPieceBytes) {
  const uint64_t bits =
      reinterpret_cast<uintptr_t>(data) | strides.sequence | strides.token | strides.head;
  return data == nullptr || bits % bytes == 0;
}

class RopeLauncher {
 public:
  RopeLauncher(const RopeProblem& problem, const DeviceTraits& traits, Stream stream)
      : problem_(problem), traits_(traits), stream_(stream) {
    need(RopeForm::kAnyAngles, !has_wide_table() || problem.rules.positions.is_ragged());
    need(RopeForm::kGeneral, problem.type == FloatType::kFloat64);
    for (int i = 0; i < problem.num_tensors; ++i) add(problem.tensors[i]);
    need(RopeForm::kFused, count_ > RopeArgs<RopeForm::kPlain>::kTensors);
  }

  void run() const {
    const std::optional<FewHeadsArgs> few_heads = make_few_heads_args();
    const bool is_small = is_small_rope(all_lanes(), few_heads.has_value(), traits_);
    // Several odd heads a thread only repay their scattered accesses if they spare other work.
    const bool shares_work = copies_units_ || problem_.rules.angles.frequencies != nullptr;
    if (form_ == RopeForm::kGeneral ||
        (form_ == RopeForm::kAnyShape && (is_small || !shares_work))) {
      visit_format(problem_.type, [&](auto format) {
        this->template launch_as<decltype(format), RopeForm::kGeneral, 1>();
      });
      return;
    }
    visit_format_below_64_bits(problem_.type, [&](auto format) {
      if (is_small) {
        this->template launch_small<decltype(format)>(few_heads);
      } else {
        this->template launch_large<decltype(format)>();
      }
    });
  }

 private:
  void need(RopeForm form, bool is_needed) {
    if (is_needed) form_ = joined(form_, form);
  }

  void add(const RopeTensor& tensor) {
    const int bytes = element_bytes(problem_.type);
    const HeadUnits units = cut_head(tensor.dim, tensor.rotary_offset, tensor.rotary_dim, bytes,
                                     tensor.keeps_the_rest());
    if (units.all == 0) return;
    const int lanes_log2 = head_lanes_log2(units, traits_);
    tensors_[count_++] = {units, lanes_log2, 0, 1.0 / tensor.dim, tensor};
    head_lanes_ += int64_t{tensor.heads} << lanes_log2;
    copies_units_ |= units.all > units.rotated;

    const HeadCache& cache = tensor.cache;
    const int cache_run = cache.codes == CacheCodes::kNone ? kPieceBytes : kPieceBytes / bytes;
    need(RopeForm::kFused, tensor.norm.is_set || cache.data != nullptr || tensor.output == nullptr);
    need(RopeForm::kAnyShape, !units.are_whole || units.all > traits_.warp_size ||
                                  !is_aligned(tensor.input, tensor.from) ||
                                  !is_aligned(tensor.output, tensor.to) ||
                                  !is_aligned(tensor.norm.weights, {}) ||
                                  !is_aligned(cache.data, cache.strides, cache_run));
  }

  [[nodiscard]] int64_t all_lanes() const { return head_lanes_ * problem_.rules.tokens; }

  [[nodiscard]] bool has_wide_table() const {
    const Angles& angles = problem_.rules.angles;
    return angles.frequencies == nullptr && problem_.rules.positions.axes == 1 &&
           is_aligned(angles.cosines, {0, angles.stride, 0}) && is_aligned(angles.sines, {});
  }

  template <class Format>
  void launch_large() const {
    if (form_ == RopeForm::kPlain) {
      launch_as<Format, RopeForm::kPlain>();
    } else if (form_ == RopeForm::kAnyAngles) {
      launch_as<Format, RopeForm::kAnyAngles>();
    } else if (form_ == RopeForm::kAnyShape) {
      launch_as<Format, RopeForm::kAnyShape>();
    } else {
      launch_as<Format, RopeForm::kFused>();
    }
  }

  template <class Format>
  void launch_small(const std::optional<FewHeadsArgs>& args) const {
    if (args) {
      args->angles.type == FloatType::kFloat32 ? launch_few_heads<Format, Float32>(*args)
                                               : launch_few_heads<Format, Format>(*args);
    } else if (form_ == RopeForm::kFused) {
      launch_as<Format, RopeForm::kFused, 1>();
    } else {
      launch_as<Format, RopeForm::kAnyAngles, 1>();
    }
  }

  // Empty unless the call is plain, turns forward by given positions, has no slots to check, copies
  // no element, and steps evenly through its tokens within 4 GiB.
  [[nodiscard]] std::optional<FewHeadsArgs> make_few_heads_args() const {
    const TokenRules& rules = problem_.rules;
    const Positions& positions = rules.positions;
    bool fits = form_ == RopeForm::kPlain && count_ > 0 && !rules.angles.negates_sines &&
                positions.values.data != nullptr && rules.slots.values.data == nullptr &&
                all_lanes() <= INT32_MAX;
    if (!fits) return std::nullopt;
    const auto narrow = [&](int64_t stride, uint32_t count) {
      fits &= count == 1 || static_cast<uint64_t>(stride) <= INT32_MAX / count;
      return static_cast<uint32_t>(stride);
    };
    const auto step = [&](int64_t sequence, int64_t token) {
      const uint32_t stride = narrow(rules.length == 1 ? sequence : token, rules.tokens);
      fits &= rules.length == rules.tokens || sequence == int64_t{rules.length} * stride;
      return stride;
    };

    FewHeadsArgs args{};
    uint32_t heads = 0;
    for (int i = 0; i < count_; ++i) {
      const RopeTensor& tensor = tensors_[i].tensor;
      const int start = tensor.rotary_offset * element_bytes(problem_.type);
      fits &= tensors_[i].units.all == tensors_[i].units.rotated;
      args.inputs[i] = {tensor.input + start, step(tensor.from.sequence, tensor.from.token),
                        narrow(tensor.from.head, tensor.heads)};
      args.outputs[i] = {tensor.output + start, step(tensor.to.sequence, tensor.to.token),
                         narrow(tensor.to.head, tensor.heads)};
      heads += tensor.heads;
    }
    if (count_ == 1) {
      args.inputs[1] = args.inputs[0];
      args.outputs[1] = args.outputs[0];
    }
    const int64_t position_step = step(positions.sequence_stride, positions.token_stride);
    args.positions = positions.values;
    args.position_stride = narrow(position_step * positions.values.bytes_each(), rules.tokens);
    if (!fits) return std::nullopt;
    args.head_lanes = Divider<uint32_t>::by(tensors_[0].units.rotated);
    args.token_lanes = Divider<uint32_t>::by(heads * args.head_lanes.divisor);
    args.lanes = rules.tokens * args.token_lanes.divisor;
    args.first_heads = tensors_[0].tensor.heads;
    args.angles = rules.angles;
    args.faults = GpuFaultRecord::sink_of(problem_.faults);
    return args;
  }

  template <class Format, class TableFormat>
  void launch_few_heads(const FewHeadsArgs& args) const {
    launch(problem_.rules.adjacent_pairs ? rotate_few_heads<Format, TableFormat, true>
                                         : rotate_few_heads<Format, TableFormat, false>,
           {"rotate_few_heads", ceil_div<uint32_t>(args.lanes, kRopeThreads), kRopeThreads,
            traits_.launches_early},
           stream_, args);
  }

  template <RopeForm kForm>
  [[nodiscard]] RopeArgs<kForm> make_args(int heads_in_flight) const {
    const TokenRules& rules = problem_.rules;
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): it misses defaults in arrays.
    RopeArgs<kForm> args{};
    args.length = Divider<uint32_t>::by(rules.length);
    args.page_size = Divider<uint32_t>::by(larger(rules.slots.page_size, 1U));
    args.has_wide_table = has_wide_table();
    args.rules = rules;
    args.faults = GpuFaultRecord::sink_of(problem_.faults);
    uint32_t lanes = 0;
    for (int i = 0; i < args.kTensors; ++i) {
      args.first_lanes[i] = lanes;
      if (i >= count_) continue;
      const int32_t groups = ceil_div(tensors_[i].tensor.heads, heads_in_flight);
      args.tensors[i] = tensors_[i];
      args.tensors[i].groups = groups;
      lanes += token_lanes(groups, tensors_[i].lanes_log2, kForm, traits_);
    }
    args.token_lanes = Divider<uint32_t>::by(larger(lanes, 1U));
    return args;
  }

  // One launch, unless its lanes are too many to count in 31 bits.
  template <class Format, RopeForm kForm, int kHeads = rope_heads_in_flight(kForm)>
  void launch_as() const {
    log_line(kVendorName, " rope: ", name_of(kForm), ", ", kHeads, " heads a thread");
    const TokenRules& rules = problem_.rules;
    RopeArgs<kForm> args = make_args<kForm>(kHeads);
    const uint32_t most_tokens = uint32_t{ROWPOOL_MAX_COUNT} / args.token_lanes.divisor;
    const bool reports = problem_.faults != nullptr && rules.can_be_wrong();
    uint32_t checks = reports ? larger(rules.tokens, rules.count_starts()) : 0;
    for (; args.first_token < rules.tokens; args.first_token += most_tokens) {
      const uint32_t tokens = smaller(rules.tokens - args.first_token, most_tokens);
      args.lanes = count_ == 0 ? 0 : tokens * args.token_lanes.divisor;
      const int64_t blocks = ceil_div<uint32_t>(args.lanes, kRopeThreads) +
                             ceil_div<uint32_t>(std::exchange(checks, 0), kRopeThreads);
      launch(rotate_heads<Format, kForm, kHeads>,
             {"rotate_heads", blocks, kRopeThreads, traits_.launches_early}, stream_, args);
    }
  }

  const RopeProblem& problem_;
  const DeviceTraits& traits_;
  Stream stream_;
  std::array<ServedTensor, ROWPOOL_MAX_ROPE_TENSORS> tensors_;
  int count_ = 0;
  int64_t head_lanes_ = 0;  // Of a token, with one head a thread.
  bool copies_units_ = false;
  RopeForm form_ = RopeForm::kPlain;
};

}  // namespace

void launch_rope(const RopeProblem& problem, const DeviceTraits& traits, Stream stream) {
  RopeLauncher(problem, traits, stream).run();
}

}  // namespace rowpool::gpu
