#pragma once

#include "bang/sdk.h"
#include "ops/rope.h"

namespace rowpool::bang {

void launch_rope(const RopeProblem& problem, const Queue& queue);

}  // namespace rowpool::bang
