#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "fuzz/choices.h"
#include "fuzz/memory.h"
#include "rowpool/rowpool.h"

namespace fuzz {

// How often each function gave each status, as "cpu rowpool_rope" or "gpu rowpool_rope".
using Tally = std::map<std::string, std::map<rowpool_status, int>>;

// Turns the bytes into calls. It aborts if the library breaks a promise.
void run_trial(const uint8_t* data, size_t size, Tally& tally);

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// What a call may write.
struct Writes {
  Pointers outputs{};  // Unless its arguments are refused.
  Pointers state{};    // Only if it succeeds.
};

// The calls of one input, on one device.
struct Trial {
  Trial(const uint8_t* data, size_t size, Tally& counts);

  // Checks the status, the message and what has changed. Returns whether the call succeeded.
  bool call(const std::string& function, const std::function<rowpool_status()>& body,
            const Writes& writes = {});

  // The most ids, bags or tokens. The emulator is slow, and the CPU shares out only large jobs.
  [[nodiscard]] int64_t most_items() const { return is_cpu ? 1 << 14 : 1 << 11; }

  Choices choose;
  Memory memory;
  Tally& tally;
  bool is_cpu = true;
  Owned<rowpool_context> context{nullptr, rowpool_context_destroy};
  Owned<rowpool_faults> faults{nullptr, rowpool_faults_destroy};
};

void try_tables(Trial& trial);
void try_quantizing(Trial& trial);
void try_embedding(Trial& trial);
void try_index_select(Trial& trial);
void try_rope(Trial& trial);
void try_frequencies(Trial& trial);

}  // namespace fuzz

// Calls function(...) through a Trial.
#define FUZZ_CALL(trial, writes, function, ...) \
  (trial).call(#function, [&] { return function(__VA_ARGS__); }, writes)
