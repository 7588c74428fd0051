#include <exception>
#include <iostream>

#include "selftest/options.h"
#include "selftest/supervisor.h"
#include "selftest/tune/tuner.h"
#include "selftest/worker.h"

int main(int count, char** words) {
  using namespace selftest;
  try {
    const std::vector<std::string> arguments(words + 1, words + count);
    const Options options = parse_options(arguments);
    if (options.helps) {
      std::cout << usage();
      return kExitPassed;
    }
    if (!options.profile.empty()) {
      tune(options);
      return kExitPassed;
    }
    if (options.worker) return run_worker(options, *options.worker);
    return supervise(options, arguments);
  } catch (const std::exception& error) {
    std::cerr << "rowpool-selftest: " << error.what() << '\n';
    return kExitCannotRun;
  }
}
