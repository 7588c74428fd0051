#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/tuning.h"
#include "selftest/tune/workloads.h"

// A device's classes of shape, each with the one workload that stands for it.
namespace selftest {

struct ShapeClass {
  std::string name;
  std::function<std::unique_ptr<Workload>(const Site&)> make_workload;

  // The indices of those that apply to it.
  [[nodiscard]] std::vector<size_t> select(const rowpool::Settings& settings) const;
};

rowpool::Settings settings_of(const conformance::Device& device);
std::vector<ShapeClass> classes_of(const conformance::Device& device);

}  // namespace selftest
