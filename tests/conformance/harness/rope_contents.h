#pragma once

#include "conformance/harness/rope_reference.h"

namespace conformance {

// Fills in, from the problem's seed, the contents that it leaves open.
RopeProblem drawn(RopeProblem problem);

}  // namespace conformance
