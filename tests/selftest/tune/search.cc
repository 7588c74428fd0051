#include "selftest/tune/search.h"

#include <algorithm>

namespace selftest {
namespace {

// A smaller gain may be noise.
constexpr double kLeastStep = 1.01;
constexpr double kLeastGainOverRules = 1.02;
constexpr int kMostSweeps = 3;

// The candidates take turns, so that a drifting clock rate slows all alike. Disturbances only add
// time, so each gets its lower quartile.
std::vector<double> race(const std::vector<Choices>& candidates, const Bench& bench) {
  const size_t count = candidates.size();
  std::vector<Timer> timers(count);
  std::transform(candidates.begin(), candidates.end(), timers.begin(), bench.prepare);
  std::vector<std::vector<double>> samples(count);
  for (int round = 0; round < bench.rounds; ++round) {
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t index = (turn + round) % count;
      samples[index].push_back(timers[index]());
    }
  }
  std::vector<double> seconds;
  for (std::vector<double>& own : samples) {
    std::sort(own.begin(), own.end());
    seconds.push_back(own[own.size() / 4]);
  }
  return seconds;
}

// One graph may be slower than another of the same launches, so this takes the median of three.
std::vector<double> race_three_times_over(const std::vector<Choices>& candidates,
                                          const Bench& bench) {
  std::vector<Choices> copies;
  for (const Choices& choices : candidates) copies.insert(copies.end(), 3, choices);
  std::vector<double> all = race(copies, bench);
  std::vector<double> seconds;
  for (auto own = all.begin(); own != all.end(); own += 3) {
    std::sort(own, own + 3);
    seconds.push_back(own[1]);
  }
  return seconds;
}

// Returns whether it changed the setting.
bool improve(const Settings& settings, size_t setting, Choices& choices, const Bench& bench) {
  const std::vector<int32_t>& values = settings[setting].values;
  std::vector<Choices> candidates;
  for (const int32_t value : values) candidates.emplace_back(choices)[setting] = value;
  const std::vector<double> seconds = race(candidates, bench);
  const size_t best = std::min_element(seconds.begin(), seconds.end()) - seconds.begin();
  const size_t current = std::find(values.begin(), values.end(), choices[setting]) - values.begin();
  if (current < values.size() && seconds[current] <= seconds[best] * kLeastStep) return false;
  choices[setting] = values[best];
  return true;
}

}  // namespace

Choices with_rules(Choices choices, const std::vector<size_t>& searched) {
  for (const size_t setting : searched) choices[setting] = rowpool::kByRule;
  return choices;
}

Tuned search(const Settings& settings, const std::vector<size_t>& searched, const Choices& start,
             const Bench& bench) {
  Choices found = start;
  size_t settled = 0;  // Settings in a row that are the best, given the others.
  for (size_t turn = 0; settled < searched.size() && turn < kMostSweeps * searched.size(); ++turn) {
    settled = improve(settings, searched[turn % searched.size()], found, bench) ? 1 : settled + 1;
  }
  // New samples, since a winner's own are on the lucky side.
  const Choices rules = with_rules(start, searched);
  const std::vector<double> seconds = race_three_times_over({start, rules, found}, bench);
  // A tie leaves the class with the rules if it had them, and with a profile's values if not.
  const bool is_kept = start == rules ? seconds[2] * kLeastGainOverRules < seconds[1]
                                      : seconds[2] <= seconds[1] * kLeastGainOverRules;
  return {found, seconds[0], seconds[1], seconds[2], is_kept};
}

}  // namespace selftest
