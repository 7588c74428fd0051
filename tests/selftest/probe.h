#pragma once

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

}  // namespace selftest
