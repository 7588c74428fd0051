#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Asks the GPU itself. A build has the one probe_ source of its back end.
namespace selftest {

struct Probe {
  std::string trait;
  std::string compiled;
  std::string found;
  bool agrees;
};

std::vector<Probe> probe_traits(int device);

struct Capacity {
  int64_t processors;  // A GPU's multiprocessors, or a Cambricon card's cores.
  int64_t threads_each;
};

Capacity capacity_of(int device);

}  // namespace selftest
