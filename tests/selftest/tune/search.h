#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/tuning.h"

// Finds the fastest values for one class of shape. It knows no device and no clock.
namespace selftest {

using rowpool::Choices;
using rowpool::Settings;

// Runs the work, and returns its seconds.
using Timer = std::function<double()>;

struct Bench {
  std::function<Timer(const Choices&)> prepare;
  int rounds;  // The samples of each candidate.
};

struct Tuned {
  Choices found;  // The start, with a value for each of the searched settings.
  double start_seconds;
  double rule_seconds;
  double found_seconds;
  bool is_kept;  // Or else the rules are.
};

// Tries each legal value of one setting after another, from `start` on, until none gains. The rules
// take no part in that: they are only timed beside the result.
Tuned search(const Settings& settings, const std::vector<size_t>& searched, const Choices& start,
             const Bench& bench);

// `choices`, but with the rules for the `searched` settings.
Choices with_rules(Choices choices, const std::vector<size_t>& searched);

}  // namespace selftest
