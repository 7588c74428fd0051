#pragma once

#include <cstddef>

#include "ops/backend.h"
#include "rowpool/rowpool.h"

// These check a single embedding's arguments, and compose its calls from the gather and the
// kernels of one table.
namespace rowpool {

size_t embedding_workspace_bytes(const Device& device, const rowpool_embedding* embedding,
                                 rowpool_embedding_call call);

void embedding_forward(const Device& device, const rowpool_embedding_forward_args& args,
                       FaultRecord* faults, void* stream);

void embedding_backward(const Device& device, const rowpool_embedding_backward_args& args,
                        void* stream);

void embedding_renorm(const Device& device, const rowpool_embedding_renorm_args& args,
                      void* stream);

}  // namespace rowpool
