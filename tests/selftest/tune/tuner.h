#pragma once

#include "selftest/options.h"

namespace selftest {

// Tunes each selected class of shape, prints its times, and writes the profile. A failure throws,
// and leaves the file as it was.
void tune(const Options& options);

}  // namespace selftest
