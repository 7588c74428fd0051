#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// Runs a kernel's threads as fibers: one kernel, one block and one thread at a time.
//
// A thread runs until its next collective. The order of blocks, warps and lanes is drawn from
// ROWPOOL_EMULATOR_SEED and the number of launches so far, so a race gives wrong or unrepeatable
// results. Misuse that a real device would leave undefined ends the process with a message.
namespace rowpool::emulator {

struct Grid {
  int blocks;
  int threads;
  int warp_size;
  bool early;  // Some block must call wait_for_previous_kernel().
};

// Returns when every thread has finished. Calls from several host threads take turns.
void run_grid(const Grid& grid, const std::function<void()>& thread_body);

struct Position {
  Grid grid;
  int block;
  int thread;
  bool has_waited;
};

// Of the thread that is running.
extern Position position;

// What the running launch has used. ROWPOOL_LOG=1 prints its loads when it ends.
struct Usage {
  uint64_t launch;  // Its number, from 1.
  size_t shared_bytes;
  std::array<uint64_t, 5> loaded_bytes;  // By loads of 1, 2, 4, 8 and 16 bytes.
};

extern Usage usage;

// These end the process if the vendor's limit is broken.
void claim_shared(size_t bytes);
void check_vector_load(size_t bytes);

enum class Stop : uint8_t { kShuffle, kVote, kMatch, kBarrier, kExit };

// Waits for the rest of the warp, or at a barrier of the block. A shuffle returns the value of
// `lane`; a vote or a barrier returns the sum of the values. A match of bytes returns how many
// lower lanes have the same, and in its high half how many lanes do.
uint32_t meet(Stop stop, uint32_t value, int lane, const char* file, int line);

[[noreturn]] void fail_misaligned(const char* access, const void* at, size_t bytes);

}  // namespace rowpool::emulator
