#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "conformance/harness/problem.h"

namespace conformance {

using Spoiler = std::function<void(Batch&)>;

// Named ways to make the offsets bad, for a batch of at least seven bags.
std::vector<std::pair<const char*, Spoiler>> offset_spoilers(rowpool_dtype dtype);

}  // namespace conformance
