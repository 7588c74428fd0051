#pragma once

#include <string>
#include <vector>

#include "selftest/options.h"
#include "selftest/report.h"

namespace selftest {

// Runs the cases in workers, and starts another whenever one is lost. `options` came from
// `arguments`.
ExitStatus supervise(const Options& options, const std::vector<std::string>& arguments);

}  // namespace selftest
