#pragma once

#include <vector>

#include "conformance/harness/matrix.h"
#include "conformance/harness/tables.h"

// Puts a descriptor's batches on its device, and fills in the C structs, which tests may edit.
namespace conformance {

// One batch, with the buffers for its forward and its plan. Those start as garbage.
struct Lookup : Pinned {
  Lookup(const Tables& tables, const Batch& contents);

  // Puts another batch of the same sizes in the same buffers, and resets the output.
  void load(const Batch& contents) const;
  [[nodiscard]] bool still_holds(const Batch& contents) const;

  [[nodiscard]] rowpool_status forward() const;
  [[nodiscard]] rowpool_status plan() const;
  [[nodiscard]] rowpool_update_piece piece() const;

  const Tables& tables;
  void* stream;
  Matrix output, gradient;
  Buffer ids, offsets, weights, first_bags, output_offsets;
  Buffer forward_workspace, plan_workspace, plan_buffer;
  rowpool_blocks blocks{};
  rowpool_batch batch;
  rowpool_forward_args forward_args;
  rowpool_plan_args plan_args;
};

// What an update and a gradient both take.
struct Backward : Pinned {
  Backward(const Tables& tables, const std::vector<const Lookup*>& lookups);

  const Tables& tables;
  int64_t num_ids = 0;
  Buffer workspace;
  std::vector<rowpool_update_piece> pieces;
};

struct Update : Backward {
  Update(const Tables& tables, const std::vector<const Lookup*>& lookups);

  [[nodiscard]] rowpool_status run() const;

  rowpool_update_args args;
};

// One call each, for tests that state their own results.
Values forward(const Tables& tables, const Batch& batch);
void train(const Tables& tables, const std::vector<Batch>& pieces);

}  // namespace conformance
