// With ROWPOOL_GPU_TRAINING off, this takes the place of the optimizers' and gradients' sources.
#include "core/error.h"
#include "gpu/tables.h"

namespace rowpool::gpu {
namespace {

[[noreturn]] void refuse() {
  fail(ROWPOOL_UNSUPPORTED, "this build has no optimizers or gradients on the GPU; build it with ",
       "ROWPOOL_GPU_TRAINING=ON");
}

}  // namespace

size_t GpuTables::update_workspace_bytes(int64_t /*num_pieces*/, int64_t /*num_ids*/) const {
  refuse();
}

void GpuTables::update(const UpdateProblem& /*problem*/, void* /*stream*/) const { refuse(); }

void GpuTables::weight_gradients(const WeightGradientProblem& /*problem*/, void* /*stream*/) const {
  refuse();
}

}  // namespace rowpool::gpu
