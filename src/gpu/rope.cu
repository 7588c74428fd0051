#include "gpu/rope.h"

#include <array>
#include <utility>

#include "gpu/fault_record.h"
#include "gpu/kernels/rope.h"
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
    if (form_ == RopeForm::kPlain) {
      launch_wide<RopeForm::kPlain>();
    } else if (form_ == RopeForm::kAnyAngles) {
      launch_wide<RopeForm::kAnyAngles>();
    } else if (form_ == RopeForm::kFused) {
      launch_wide<RopeForm::kFused>();
    } else {
      visit_format(problem_.type, [&](auto format) {
        this->template launch_as<decltype(format), RopeForm::kGeneral, 1>();
      });
    }
  }

 private:
  void need(RopeForm form, bool is_needed) {
    if (is_needed) form_ = larger(form_, form);
  }

  void add(const RopeTensor& tensor) {
    const int bytes = element_bytes(problem_.type);
    const HeadUnits units = cut_head(tensor.dim, tensor.rotary_offset, tensor.rotary_dim, bytes,
                                     tensor.keeps_the_rest());
    if (units.all == 0) return;
    const int lanes_log2 = head_lanes_log2(units, traits_);
    tensors_[count_++] = {units, lanes_log2, 0, 1.0 / tensor.dim, tensor};
    head_lanes_ += int64_t{tensor.heads} << lanes_log2;

    const HeadCache& cache = tensor.cache;
    const int cache_run = cache.codes == CacheCodes::kNone ? kPieceBytes : kPieceBytes / bytes;
    need(RopeForm::kFused, tensor.norm.is_set || cache.data != nullptr || tensor.output == nullptr);
    need(RopeForm::kGeneral, !units.are_whole || units.all > traits_.warp_size ||
                                 !is_aligned(tensor.input, tensor.from) ||
                                 !is_aligned(tensor.output, tensor.to) ||
                                 !is_aligned(tensor.norm.weights, {}) ||
                                 !is_aligned(cache.data, cache.strides, cache_run));
  }

  [[nodiscard]] bool has_wide_table() const {
    const Angles& angles = problem_.rules.angles;
    return angles.frequencies == nullptr && problem_.rules.positions.axes == 1 &&
           is_aligned(angles.cosines, {0, angles.stride, 0}) && is_aligned(angles.sines, {});
  }

  template <RopeForm kForm>
  void launch_wide() const {
    visit_format_below_64_bits(problem_.type, [&](auto format) {
      if (is_small_rope(head_lanes_ * problem_.rules.tokens, traits_)) {
        this->template launch_as<decltype(format), kForm, 1>();
      } else {
        this->template launch_as<decltype(format), kForm, rope_heads_in_flight(kForm)>();
      }
    });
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
  template <class Format, RopeForm kForm, int kHeads>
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
      launch(rotate_heads<Format, kForm, kHeads>, {"rotate_heads", blocks, kRopeThreads}, stream_,
             args);
    }
  }

  const RopeProblem& problem_;
  const DeviceTraits& traits_;
  Stream stream_;
  std::array<ServedTensor, ROWPOOL_MAX_ROPE_TENSORS> tensors_;
  int count_ = 0;
  int64_t head_lanes_ = 0;  // Of a token, with one head a thread.
  RopeForm form_ = RopeForm::kPlain;
};

}  // namespace

void launch_rope(const RopeProblem& problem, const DeviceTraits& traits, Stream stream) {
  RopeLauncher(problem, traits, stream).run();
}

}  // namespace rowpool::gpu
