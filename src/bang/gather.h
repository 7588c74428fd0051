#pragma once

#include "bang/sdk.h"
#include "ops/gather.h"

namespace rowpool::bang {

void launch_gather(const GatherProblem& problem, const Queue& queue);

}  // namespace rowpool::bang
