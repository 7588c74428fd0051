#include "fuzz/trial.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::Tally tally;
  fuzz::run_trial(data, size, tally);
  return 0;
}
