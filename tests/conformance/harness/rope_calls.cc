#include "conformance/harness/rope_calls.h"

#include <algorithm>
#include <numeric>

#include "conformance/harness/float64.h"
#include "conformance/harness/rope_contents.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;
using testing::PrintToString;

// These two leave in `values` what the device holds.
void store(const View& view, Values& values) {
  if (view.count() == 0) return;
  view.write(encode(view.dtype, values));
  values = decode(view.dtype, view.read());
}

void store(const View& view, Integers& values) {
  if (view.count() == 0) return;
  view.write(encode_integers(view.dtype, values));
  values = decode_integers(view.dtype, view.read());
}

// Judges a tensor's results, a token at a time.
class Judge {
 public:
  Judge(const RopeProblem& problem, const RopeTensor& tensor)
      : tensor_(tensor), expected_(reference_rope(problem, tensor)) {}

  // A failure's row is the head.
  [[nodiscard]] AssertionResult is_token(int64_t token, rowpool_dtype dtype,
                                         const uint8_t* found) const {
    const int64_t count = tensor_.heads * tensor_.dim;
    const int64_t first = token * count;
    const int64_t each = bytes_of(dtype);
    for (int64_t at = 0; at < count; ++at) {
      const uint8_t* const given = &tensor_.values[(first + at) * each];
      const bool is_right = is_quantized(dtype)
                                ? is_code(first + at, dtype, found[at])
                                : !expected_.is_copy[first + at] ||
                                      std::equal(given, given + each, found + (at * each));
      if (is_right) continue;
      return AssertionFailure() << "row " << at / tensor_.dim << ", column " << at % tensor_.dim
                                << " has the bytes "
                                << PrintToString(std::vector<int>(found + (at * each),
                                                                  found + ((at + 1) * each)))
                                << " for " << expected_.values[first + at].value;
    }
    if (is_quantized(dtype)) return AssertionSuccess();
    const Estimate* const estimates = &expected_.values[first];
    return is_rounded(decode(dtype, {found, found + (count * each)}),
                      {estimates, estimates + count}, tensor_.dim, dtype);
  }

 private:
  [[nodiscard]] bool is_code(int64_t element, rowpool_dtype dtype, int code) const {
    const double scale =
        tensor_.scales.empty() ? 1 : tensor_.scales[element / tensor_.dim % tensor_.num_scales];
    const double value = expected_.values[element].value / scale;
    const double found = cache_code_value(dtype, code);
    if (std::isnan(value)) return std::isnan(found);
    int exponent = 0;
    const bool scales_exactly = std::frexp(scale, &exponent) == 0.5;
    if (std::isinf(value) || (scales_exactly && expected_.is_copy[element])) {
      return code == nearest_cache_code(dtype, value);
    }
    const double error =
        (expected_.values[element].error / scale) + (3 * kRoundoff * std::abs(value));
    return found >= cache_code_value(dtype, nearest_cache_code(dtype, value - error)) &&
           found <= cache_code_value(dtype, nearest_cache_code(dtype, value + error));
  }

  const RopeTensor& tensor_;
  RopeResults expected_;
};

// Judges the tokens that `view` holds at `places`, which is negative for those that it lacks, and
// puts `before` back there. Returns their bytes.
Bytes take_tokens(const View& view, const Integers& places, const Bytes& before,
                  const Judge* judge) {
  Bytes taken;
  if (view.count() == 0) return taken;
  Bytes held = view.read();
  const int64_t length = view.shape[2] * view.shape[3] * bytes_of(view.dtype);
  Integers users(view.shape[0] * view.shape[1]);
  const auto is_held = [&](int64_t place) { return static_cast<size_t>(place) < users.size(); };
  for (const int64_t place : places) {
    if (is_held(place)) ++users[place];
  }
  int64_t token = -1;
  for (const int64_t place : places) {
    ++token;
    if (!is_held(place)) continue;
    uint8_t* const found = &held[place * length];
    if (judge != nullptr && users[place] == 1 && !testing::Test::HasFailure()) {
      EXPECT_TRUE(judge->is_token(token, view.dtype, found)) << "in token " << token;
      taken.insert(taken.end(), found, found + length);
    }
    std::copy_n(&before[place * length], length, found);
  }
  view.write(held);
  return taken;
}

std::ostream& operator<<(std::ostream& text, const Placement& placement) {
  return text << "{shift " << placement.shift << ", gaps " << PrintToString(placement.gaps)
              << ", order " << PrintToString(placement.order) << ", packed "
              << placement.packed_axis << ", repeated " << placement.repeated_axis << ", only "
              << placement.only_tensor << '}';
}

}  // namespace

std::ostream& operator<<(std::ostream& text, const RopeProblem& problem) {
  constexpr const char* kForms[] = {"absent", "without values", "values", "ragged"};
  constexpr const char* kOutputs[] = {"apart", "in place", "none"};
  text << name_of(problem.dtype) << "; pairing " << problem.pairing << "; rotary dim "
       << problem.rotary_dim << "; " << problem.batch_size << 'x' << problem.length
       << " tokens; inverse " << problem.inverse << "; seed " << problem.seed;
  for (const RopeTensor& tensor : problem.tensors) {
    text << '\n'
         << tensor.heads << " heads of " << tensor.dim << "; rotary offset " << tensor.rotary_offset
         << "; output " << kOutputs[static_cast<int>(tensor.output)];
    if (tensor.epsilon) text << "; norm " << *tensor.epsilon << ' ' << name_of(tensor.weight_dtype);
    if (tensor.cache_dtype == 0) continue;
    text << "; cache " << name_of(tensor.cache_dtype) << ", " << tensor.num_scales << " scales";
  }
  text << "\nangles " << (problem.table_dtype == 0 ? "frequencies" : name_of(problem.table_dtype))
       << ' ' << problem.of_table << "; amplitude " << problem.amplitude << "\npositions "
       << kForms[static_cast<int>(problem.form)] << ' ' << name_of(problem.position_dtype) << ' '
       << PrintToString(problem.positions) << ' ' << problem.of_positions << "; axes "
       << problem.axes << "; starts " << name_of(problem.start_dtype) << ' '
       << PrintToString(problem.starts) << "\nslots " << name_of(problem.slot_dtype) << ' '
       << PrintToString(problem.slots) << "; page size " << problem.page_size << "; padding "
       << problem.padding << "; list shift " << problem.list_shift << "\ninputs "
       << problem.of_inputs << "\noutputs " << problem.of_outputs << "\ncaches "
       << problem.of_caches;
  return text;
}

RopeCall::RopeCall(const Queue& queue, const RopeProblem& given)
    : queue(queue), problem(drawn(given)) {
  allocate();
  load(problem);
  args.batch_size = problem.batch_size;
  args.length = problem.length;
  args.dtype = problem.dtype;
  args.pairing = problem.pairing;
  args.faults = queue.faults.get();
  args.inverse = problem.inverse ? 1 : 0;
  if (problem.rotary_dim > 0) point_at_angles();
  point_at_tensors();
}

void RopeCall::allocate() {
  const auto placed = [&](View view, const Placement& placement) {
    if (view.count() > 0) share_buffer(queue.device, {&view}, placement);
    return view;
  };
  const auto list = [&](rowpool_dtype dtype, size_t count) {
    return placed({dtype, {1, 1, 1, static_cast<int64_t>(count)}}, {problem.list_shift});
  };
  for (const RopeTensor& tensor : problem.tensors) {
    inputs.push_back(
        {problem.dtype, {problem.batch_size, problem.length, tensor.heads, tensor.dim}});
    outputs.push_back(tensor.output == RopeOutput::kApart ? inputs.back() : View{});
    const int64_t pages = tensor.cache_dtype == 0 ? 0 : problem.pages.value_or(0);
    caches.push_back({tensor.cache_dtype, {pages, problem.page_size, tensor.heads, tensor.dim}});
    weights.push_back(list(tensor.weight_dtype, tensor.weights.size()));
    scales.push_back(list(ROWPOOL_FLOAT32, tensor.scales.size()));
  }
  place(queue.device, inputs, problem.of_inputs);
  place(queue.device, outputs, problem.of_outputs);
  place(queue.device, caches, problem.of_caches);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (problem.tensors[index].output == RopeOutput::kInPlace) outputs[index] = inputs[index];
  }

  const int64_t rows = problem.table_dtype == 0 ? 0 : problem.rows.value_or(0);
  table.assign(2, {problem.table_dtype, {1, 1, rows, problem.rotary_dim / 2}});
  place(queue.device, table, problem.of_table);
  frequencies = list(ROWPOOL_INT64, problem.frequencies.size());
  starts = list(problem.start_dtype, problem.starts.size());
  slots = list(problem.slot_dtype, problem.slots.size());
  if (problem.form == PositionForm::kRagged) {
    positions = list(problem.position_dtype, problem.positions.size());
  } else if (problem.form == PositionForm::kValues) {
    positions = placed({problem.position_dtype, shape_of_positions(problem)}, problem.of_positions);
  }
}

void RopeCall::load(const RopeProblem& given) {
  problem = drawn(given);
  for (size_t index = 0; index < inputs.size(); ++index) {
    RopeTensor& tensor = problem.tensors[index];
    inputs[index].write(tensor.values);
    tensor.values = inputs[index].read();
    store(weights[index], tensor.weights);
    store(scales[index], tensor.scales);
  }
  store(table[0], problem.cosines);
  store(table[1], problem.sines);
  store(frequencies, problem.frequencies);
  store(positions, problem.positions);
  store(starts, problem.starts);
  store(slots, problem.slots);
  positions_.pair_axes = problem.pair_axes.empty() ? nullptr : problem.pair_axes.data();
}

void RopeCall::point_at_angles() {
  args.angles = &angles_;
  angles_.rotary_dim = problem.rotary_dim;
  angles_.frequencies = static_cast<const uint64_t*>(frequencies.data());
  angles_.amplitude = problem.amplitude;
  angles_.cosines = table[0].data();
  if (problem.of_table.packed_axis < 0) angles_.sines = table[1].data();
  angles_.rows = table[0].shape[kHeadAxis];
  if (problem.of_table.gaps[kHeadAxis] != 0) angles_.stride = table[0].strides[kHeadAxis];
  angles_.dtype = problem.table_dtype;

  if (problem.form != PositionForm::kAbsent || problem.has_empty_positions) {
    args.positions = &positions_;
  }
  if (problem.form == PositionForm::kAbsent) return;
  if (problem.form == PositionForm::kRagged) {
    ragged_ = {sizeof(ragged_),  positions.count(), starts.data(),
               positions.data(), starts.dtype,      positions.dtype};
    if (problem.omits_offsets) {
      ragged_.offsets = nullptr;
      ragged_.offset_dtype = 0;
    }
    positions_.ragged = &ragged_;
    return;
  }
  if (problem.form == PositionForm::kValues) {
    positions_.values = positions.data();
    positions_.dtype = positions.dtype;
    positions_.strides = positions.strides_or_null();
  } else {
    indexes_ = index_view(problem);
    positions_.strides = indexes_.strides.data();
  }
  positions_.axes = problem.pair_axes.empty() ? 0 : static_cast<int32_t>(problem.axes);
}

void RopeCall::point_at_tensors() {
  norms_.reserve(inputs.size());
  caches_.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const RopeTensor& tensor = problem.tensors[index];
    norms_.push_back({sizeof(rowpool_head_norm), tensor.epsilon.value_or(0), weights[index].data(),
                      tensor.weight_dtype, 0});
    caches_.push_back({sizeof(rowpool_paged_cache), caches[index].data(),
                       caches[index].strides_or_null(),
                       static_cast<const float*>(scales[index].data()), tensor.num_scales,
                       tensor.cache_dtype, 0});
    tensors_.push_back({sizeof(rowpool_rope_tensor), tensor.heads, tensor.dim, tensor.rotary_offset,
                        inputs[index].data(), inputs[index].strides_or_null(),
                        outputs[index].data(), outputs[index].strides_or_null(),
                        tensor.epsilon ? &norms_.back() : nullptr,
                        tensor.cache_dtype == 0 ? nullptr : &caches_.back()});
  }
  args.tensors = tensors_.data();
  args.num_tensors = static_cast<int64_t>(tensors_.size());
  slots_ = {sizeof(slots_),    slots.data(), problem.pages.value_or(0),
            problem.page_size, slots.dtype,  0};
  if (problem.has_cache()) args.slots = &slots_;
}

rowpool_status RopeCall::run() const {
  return noted(rowpool_rope(queue.context.get(), &args, queue.stream.get()));
}

std::vector<Bytes> RopeCall::read_buffers() const {
  std::vector<Bytes> images;
  const std::vector<View> lists = {frequencies, positions, starts, slots};
  for (const auto* views : {&inputs, &outputs, &caches, &weights, &scales, &table, &lists}) {
    for (const View& view : *views) {
      images.push_back(is_huge(view.buffer.size()) ? view.read() : view.buffer.read());
    }
  }
  return images;
}

RopeOutcome RopeCall::check(const std::function<rowpool_status()>& launch) const {
  const std::vector<Bytes> images = read_buffers();
  std::vector<std::pair<Bytes, Bytes>> before;
  before.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    before.emplace_back(outputs[index].read(), caches[index].read());
  }
  const Faults faults = faults_of(problem);
  const bool has_bad_starts = !faults.empty() && faults[0].kind == ROWPOOL_FAULT_START;
  const bool is_cpu = queue.device.is_cpu();

  const rowpool_status status = launch();
  if (has_bad_starts && problem.table_dtype != 0 && !is_cpu) {
    // Whatever positions they give may be faults too.
    require_ok(status);
    EXPECT_GE(queue.take_fault().count, static_cast<int64_t>(faults.size()));
  } else {
    EXPECT_TRUE(
        reports_one_of(queue, args.faults != nullptr || is_cpu ? faults : Faults{}, status));
  }

  RopeOutcome outcome;
  Integers in_order(problem.tokens());
  std::iota(in_order.begin(), in_order.end(), 0);
  for (size_t index = 0; index < inputs.size() && (!is_cpu || faults.empty()); ++index) {
    SCOPED_TRACE("tensor " + std::to_string(index));
    const auto judge =
        has_bad_starts ? nullptr : std::make_unique<Judge>(problem, problem.tensors[index]);
    outcome.push_back(take_tokens(outputs[index], in_order, before[index].first, judge.get()));
    SCOPED_TRACE("its cache");
    outcome.push_back(take_tokens(caches[index], problem.slots, before[index].second, judge.get()));
  }
  const std::vector<Bytes> after = read_buffers();
  for (size_t index = 0; index < images.size(); ++index) {
    EXPECT_TRUE(same_bytes(after[index], images[index]))
        << "outside the results, in buffer " << index
        << " of the inputs, outputs, caches and so on";
  }
  return outcome;
}

RopeOutcome check_rope(const Device& device, const RopeProblem& problem) {
  RopeOutcome outcome;
  check_problem(PrintToString(problem), [&] {
    std::optional<Queue> with_pool;
    const RopeCall call(device.parallel_for ? with_pool.emplace(device) : Queue::shared(device),
                        problem);
    const bool needs_device = problem.tokens() > 0;
    if (needs_device && refuses_type(device, problem.dtype, [&] { require_ok(call.run()); })) {
      return;
    }
    outcome = call.check([&] { return call.run(); });
  });
  return outcome;
}

void check_with_either_angles(const Device& device, const RopeProblem& problem) {
  check_rope(device, problem);
  check_rope(device, with_frequencies(problem));
}

}  // namespace conformance
