#pragma once

#include <vector>

#include "conformance/harness/reference.h"

// The optimizers in double precision, as rowpool.h states them.
namespace conformance {

struct UpdatedParameters {
  std::vector<Estimates> tables;
  Estimates row_state, first_moment, second_moment;
};

// What has no gradient comes back as it was, with no error.
UpdatedParameters reference_update(const Model& model, const Optimizer& optimizer,
                                   const Parameters& before, const RowGradients& gradients);

}  // namespace conformance
