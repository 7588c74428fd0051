// No struct that starts with its size may end in padding: a field added there would not change the
// size, so the library could not tell it from an older caller's garbage.

#include <cstddef>

#include "rowpool/rowpool.h"

#define ASSERT_ENDS_WITH(Struct, field)                                                      \
  static_assert(offsetof(Struct, field) + sizeof(decltype(Struct::field)) == sizeof(Struct), \
                #Struct " must end with " #field ", without padding")

ASSERT_ENDS_WITH(rowpool_backend_info, reserved);
ASSERT_ENDS_WITH(rowpool_context_options, pool);
ASSERT_ENDS_WITH(rowpool_fault, message);
ASSERT_ENDS_WITH(rowpool_table, cached_rows);
ASSERT_ENDS_WITH(rowpool_tables_options, bounds);
ASSERT_ENDS_WITH(rowpool_blocks, output_size);
ASSERT_ENDS_WITH(rowpool_batch, blocks);
ASSERT_ENDS_WITH(rowpool_tables_sizes, int8_forward_workspace);
ASSERT_ENDS_WITH(rowpool_host_tables, reserved);
ASSERT_ENDS_WITH(rowpool_prefetch_args, locked_batches);
ASSERT_ENDS_WITH(rowpool_forward_args, host);
ASSERT_ENDS_WITH(rowpool_plan_args, faults);
ASSERT_ENDS_WITH(rowpool_optimizer, reserved);
ASSERT_ENDS_WITH(rowpool_update_piece, reserved);
ASSERT_ENDS_WITH(rowpool_update_args, host);
ASSERT_ENDS_WITH(rowpool_gradient_args, max_gradient);
ASSERT_ENDS_WITH(rowpool_weights_gradient_args, host);
ASSERT_ENDS_WITH(rowpool_quantize_args, faults);
ASSERT_ENDS_WITH(rowpool_dequantize_args, reserved);
ASSERT_ENDS_WITH(rowpool_selection, output_strides);
ASSERT_ENDS_WITH(rowpool_bags, winners);
ASSERT_ENDS_WITH(rowpool_embedding, reserved);
ASSERT_ENDS_WITH(rowpool_embedding_forward_args, faults);
ASSERT_ENDS_WITH(rowpool_embedding_backward_args, workspace_bytes);
ASSERT_ENDS_WITH(rowpool_embedding_renorm_args, workspace_bytes);
ASSERT_ENDS_WITH(rowpool_frequency_rule, amplitude);
ASSERT_ENDS_WITH(rowpool_angles, reserved);
ASSERT_ENDS_WITH(rowpool_ragged, offset_dtype);
ASSERT_ENDS_WITH(rowpool_positions, ragged);
ASSERT_ENDS_WITH(rowpool_head_norm, reserved);
ASSERT_ENDS_WITH(rowpool_paged_slots, reserved);
ASSERT_ENDS_WITH(rowpool_paged_cache, reserved);
ASSERT_ENDS_WITH(rowpool_rope_tensor, cache);
ASSERT_ENDS_WITH(rowpool_rope_args, reserved);
