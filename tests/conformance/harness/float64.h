#pragma once

#include <functional>

#include "conformance/harness/device.h"

// Some chips have no double arithmetic. There a float64 problem checks the refusal instead.
namespace conformance {

// As the library tells it.
bool has_float64(const Device& device);

// False if the device serves `dtype`. Otherwise it runs `call`, which must throw the library's
// refusal of that type.
bool refuses_type(const Device& device, rowpool_dtype dtype, const std::function<void()>& call);

}  // namespace conformance
