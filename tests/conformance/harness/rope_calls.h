#pragma once

#include <functional>

#include "conformance/harness/calls.h"
#include "conformance/harness/rope_problems.h"
#include "conformance/harness/rope_views.h"

// Puts a RopeProblem on a device, and checks what a call makes of it.
namespace conformance {

std::ostream& operator<<(std::ostream& text, const RopeProblem& problem);

// Each tensor's output and then its cached tokens, in the tokens' order.
using RopeOutcome = std::vector<Bytes>;

struct RopeCall : Pinned {
  RopeCall(const Queue& queue, const RopeProblem& given);

  // Puts other contents of the same sizes in the same buffers.
  void load(const RopeProblem& given);
  [[nodiscard]] rowpool_status run() const;

  // Checks the faults and the results of `launch`, and that it changes no other byte. Then undoes
  // what it wrote.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the checks are the point.
  RopeOutcome check(const std::function<rowpool_status()>& launch) const;

  const Queue& queue;
  RopeProblem problem;  // With all its contents, as the device holds them.
  std::vector<View> inputs, outputs, caches, weights, scales, table;
  View frequencies, positions, starts, slots;
  rowpool_rope_args args = sized<rowpool_rope_args>();

 private:
  void allocate();
  void point_at_angles();
  void point_at_tensors();
  [[nodiscard]] std::vector<Bytes> read_buffers() const;

  View indexes_;  // Of positions without values.
  std::vector<rowpool_rope_tensor> tensors_;
  std::vector<rowpool_head_norm> norms_;
  std::vector<rowpool_paged_cache> caches_;
  rowpool_angles angles_ = sized<rowpool_angles>();
  rowpool_positions positions_ = sized<rowpool_positions>();
  rowpool_ragged ragged_ = sized<rowpool_ragged>();
  rowpool_paged_slots slots_ = sized<rowpool_paged_slots>();
};

// One checked call. The outcome is empty if the test has failed, or the results have no meaning.
RopeOutcome check_rope(const Device& device, const RopeProblem& problem);
// The same with its table, and then with frequencies.
void check_with_either_angles(const Device& device, const RopeProblem& problem);

}  // namespace conformance
