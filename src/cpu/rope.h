#pragma once

#include "cpu/threads.h"
#include "ops/rope.h"

namespace rowpool::cpu {

// Throws the first fault before it writes anything.
void rotate_heads(const Threads& threads, const RopeProblem& problem);

}  // namespace rowpool::cpu
