#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// The launch settings that a profile may choose in place of the rules. None changes a bit of any
// result, or the size of any workspace.
namespace rowpool {

struct Setting {
  std::string name;             // operator.shape.knob
  std::vector<int32_t> values;  // The legal ones, rising.
};

using Settings = std::vector<Setting>;

// A value for each of a back end's settings.
using Choices = std::vector<int32_t>;
constexpr int32_t kByRule = 0;

// From `least` by doubling, and then `most`.
inline std::vector<int32_t> doublings(int32_t least, int32_t most) {
  std::vector<int32_t> values;
  for (int32_t value = least; value < most; value *= 2) values.push_back(value);
  values.push_back(most);
  return values;
}

// A device's current choices. Any mix of values is legal, so a call may run while they change.
class Tuning {
 public:
  explicit Tuning(const Settings& settings) : settings_(settings), choices_(settings.size()) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }

  [[nodiscard]] int32_t choice_or(size_t setting, int32_t rule) const {
    const int32_t choice = choices_[setting].load(std::memory_order_relaxed);
    return choice == kByRule ? rule : choice;
  }

  void choose(const Choices& choices) {
    for (size_t setting = 0; setting < choices.size(); ++setting) {
      choices_[setting].store(choices[setting], std::memory_order_relaxed);
    }
  }

 private:
  Settings settings_;
  std::vector<std::atomic<int32_t>> choices_;
};

}  // namespace rowpool
