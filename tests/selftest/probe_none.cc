#include <stdexcept>

#include "selftest/probe.h"

namespace selftest {

std::vector<Probe> probe_traits(int /*device*/) {
  throw std::logic_error("this build has no GPU back end");
}

Capacity capacity_of(int /*device*/) { throw std::logic_error("this build has no GPU back end"); }

}  // namespace selftest
