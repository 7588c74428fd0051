#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/backend.h"
#include "rowpool/rowpool.h"

// Storing a table's rows in its type, and reading them all back.
namespace rowpool {

size_t quantize_workspace_bytes(const Device& device, const rowpool_table* table, int64_t count);
void quantize(const Device& device, const rowpool_quantize_args& args, FaultRecord* faults,
              void* stream);
void dequantize(const Device& device, const rowpool_dequantize_args& args, void* stream);

}  // namespace rowpool
