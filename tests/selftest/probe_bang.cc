#include <cnrt.h>

#include <stdexcept>

#include "bang/settings.h"
#include "selftest/probe.h"

namespace selftest {
namespace {

int attribute_of(int device, cnrtDeviceAttr_t attribute) {
  int value = 0;
  const cnrtRet_t status = cnrtDeviceGetAttribute(&value, attribute, device);
  if (status != cnrtSuccess) throw std::runtime_error(cnrtGetErrorStr(status));
  return value;
}

int count_cores(int device) {
  return attribute_of(device, cnrtAttrClusterCount) * attribute_of(device, cnrtAttrMcorePerCluster);
}

}  // namespace

std::vector<Probe> probe_traits(int device) {
  using rowpool::bang::kNramBytes;
  const int cores = count_cores(device);
  const int nram = attribute_of(device, cnrtAttrNramSizePerMcore);
  return {{"cores", "any", std::to_string(cores), cores > 0},
          {"bytes of NRAM", std::to_string(kNramBytes) + " or more", std::to_string(nram),
           nram >= kNramBytes}};
}

Capacity capacity_of(int device) { return {count_cores(device), 1}; }

}  // namespace selftest
