#include "fuzz/trial.h"

#include <cstdio>
#include <cstdlib>

namespace fuzz {
namespace {

void in_reverse(void* /*pool*/, int64_t count, void (*task)(void*, int64_t), void* data) {
  while (count-- > 0) task(data, count);
}

void expect(bool is_kept, const char* promise, const std::string& function, rowpool_status status) {
  if (is_kept) return;
  std::fprintf(stderr, "%s broke a promise: %s. Its status is %d: %s\n", function.c_str(), promise,
               status, status == ROWPOOL_OK ? "" : rowpool_last_error());
  std::abort();
}

// A build with the emulator has both back ends. Its devices use the host's memory; a card does not.
rowpool_context_options choose_device(Choices& choose) {
  rowpool_backend_info gpu{};
  gpu.size = sizeof(gpu);
  const bool has_emulator = rowpool_backend_query(ROWPOOL_BACKEND_GPU, &gpu) == ROWPOOL_OK &&
                            std::string(gpu.name) == "emulator";
  if (choose.flip() && has_emulator) {
    const auto device = static_cast<int32_t>(choose.below(gpu.num_devices));
    return {0, ROWPOOL_BACKEND_GPU, choose.option(device), nullptr, nullptr};
  }
  return {0, ROWPOOL_BACKEND_CPU, choose.option(0), choose.flip() ? in_reverse : nullptr, nullptr};
}

void take_faults(Trial& trial) {
  rowpool_fault* fault = trial.memory.one(rowpool_fault{});
  if (!FUZZ_CALL(trial, Writes{{fault}}, rowpool_faults_take, trial.faults.get(), fault)) return;
  expect((fault->count > 0) == (fault->message[0] != '\0'), "a fault has a message",
         "rowpool_faults_take", ROWPOOL_OK);
}

}  // namespace

Trial::Trial(const uint8_t* data, size_t size, Tally& counts)
    : choose(data, size), memory(choose), tally(counts) {
  const rowpool_context_options device = choose_device(choose);
  is_cpu = device.backend == ROWPOOL_BACKEND_CPU;
  const rowpool_context_options* options = memory.one(device);
  rowpool_context* opened = nullptr;
  FUZZ_CALL(*this, {}, rowpool_context_create, options, &opened);
  context.reset(opened);
  rowpool_faults* record = nullptr;
  if (!choose.one_in(4)) FUZZ_CALL(*this, {}, rowpool_faults_create, opened, &record);
  faults.reset(record);
}

bool Trial::call(const std::string& function, const std::function<rowpool_status()>& body,
                 const Writes& writes) {
  memory.remember_contents();
  const rowpool_status status = body();
  ++tally[(is_cpu ? "cpu " : "gpu ") + function][status];

  const bool is_refused = status == ROWPOOL_INVALID_ARGUMENT || status == ROWPOOL_UNSUPPORTED;
  const bool met_bad_data = is_cpu && (status == ROWPOOL_BAD_INDEX || status == ROWPOOL_BAD_VALUE);
  expect(status == ROWPOOL_OK || is_refused || met_bad_data, "bad input is no failure of its own",
         function, status);
  if (status != ROWPOOL_OK) {
    const std::string message = rowpool_last_error();
    expect(message.rfind(function + ": ", 0) == 0 && message.size() > function.size() + 8,
           "a refusal names its cause", function, status);
  }
  Pointers written = is_refused ? Pointers{} : writes.outputs;
  if (status == ROWPOOL_OK) written.insert(written.end(), writes.state.begin(), writes.state.end());
  expect(!memory.has_changed_outside(written),
         status == ROWPOOL_OK ? "inputs are never rewritten" : "a refusal changes nothing",
         function, status);
  return status == ROWPOOL_OK;
}

void run_trial(const uint8_t* data, size_t size, Tally& tally) {
  Trial trial(data, size, tally);
  trial.choose.pick({try_tables, try_tables, try_tables, try_tables, try_embedding, try_embedding,
                     try_rope, try_rope, try_quantizing, try_index_select, try_frequencies})(trial);
  take_faults(trial);
}

}  // namespace fuzz
