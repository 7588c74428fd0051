// The structs of release 0.1. Never change a line: programs were compiled with these.

#include "abi/pins.h"

FIXED_STRUCT(rowpool_float8, 4);
FIELD(rowpool_float8, 0, int16_t, exponent_bits);
FIELD(rowpool_float8, 2, int16_t, exponent_bias);

SIZED_STRUCT(rowpool_backend_info, 32);
FIELD(rowpool_backend_info, 8, const char*, name);
FIELD(rowpool_backend_info, 16, const char*, targets);
FIELD(rowpool_backend_info, 24, int32_t, num_devices);

SIZED_STRUCT(rowpool_context_options, 32);
FIELD(rowpool_context_options, 8, rowpool_backend, backend);
FIELD(rowpool_context_options, 12, int32_t, device);
FIELD(rowpool_context_options, 16, rowpool_parallel_for, parallel_for);
FIELD(rowpool_context_options, 24, void*, pool);

SIZED_STRUCT(rowpool_fault, 304);
FIELD(rowpool_fault, 8, int64_t, count);
FIELD(rowpool_fault, 16, rowpool_operator, op);
FIELD(rowpool_fault, 20, rowpool_fault_kind, kind);
FIELD(rowpool_fault, 24, int64_t, table);
FIELD(rowpool_fault, 32, int64_t, position);
FIELD(rowpool_fault, 40, int64_t, value);
FIELD(rowpool_fault, 48, char[256], message);

SIZED_STRUCT(rowpool_table, 80);
FIELD(rowpool_table, 8, int64_t, rows);
FIELD(rowpool_table, 16, int64_t, dim);
FIELD(rowpool_table, 24, int64_t, storage_offset);
FIELD(rowpool_table, 32, rowpool_dtype, dtype);
FIELD(rowpool_table, 36, rowpool_float8, float8);
FIELD(rowpool_table, 40, int64_t, row_stride);
FIELD(rowpool_table, 48, int64_t, remapping_offset);
FIELD(rowpool_table, 56, int64_t, remapping_size);
FIELD(rowpool_table, 64, int32_t, frozen);
FIELD(rowpool_table, 68, rowpool_location, location);
FIELD(rowpool_table, 72, int64_t, cached_rows);

SIZED_STRUCT(rowpool_tables_options, 48);
FIELD(rowpool_tables_options, 8, const rowpool_table*, tables);
FIELD(rowpool_tables_options, 16, int64_t, num_tables);
FIELD(rowpool_tables_options, 24, const int32_t*, feature_tables);
FIELD(rowpool_tables_options, 32, int64_t, num_features);
FIELD(rowpool_tables_options, 40, rowpool_pooling, pooling);
FIELD(rowpool_tables_options, 44, rowpool_bounds, bounds);

SIZED_STRUCT(rowpool_blocks, 48);
FIELD(rowpool_blocks, 8, int64_t, num_bags);
FIELD(rowpool_blocks, 16, int64_t, parts);
FIELD(rowpool_blocks, 24, const int64_t*, first_bags);
FIELD(rowpool_blocks, 32, const int64_t*, output_offsets);
FIELD(rowpool_blocks, 40, int64_t, output_size);

SIZED_STRUCT(rowpool_batch, 64);
FIELD(rowpool_batch, 8, int64_t, batch_size);
FIELD(rowpool_batch, 16, const void*, ids);
FIELD(rowpool_batch, 24, int64_t, num_ids);
FIELD(rowpool_batch, 32, const void*, offsets);
FIELD(rowpool_batch, 40, rowpool_dtype, id_dtype);
FIELD(rowpool_batch, 44, rowpool_dtype, offset_dtype);
FIELD(rowpool_batch, 48, const float*, weights);
FIELD(rowpool_batch, 56, const rowpool_blocks*, blocks);

SIZED_STRUCT(rowpool_tables_sizes, 40);
FIELD(rowpool_tables_sizes, 8, size_t, forward_workspace);
FIELD(rowpool_tables_sizes, 16, size_t, plan);
FIELD(rowpool_tables_sizes, 24, size_t, plan_workspace);
FIELD(rowpool_tables_sizes, 32, size_t, int8_forward_workspace);

SIZED_STRUCT(rowpool_host_tables, 80);
FIELD(rowpool_host_tables, 8, void*, storage);
FIELD(rowpool_host_tables, 16, size_t, storage_bytes);
FIELD(rowpool_host_tables, 24, float*, first_moment);
FIELD(rowpool_host_tables, 32, size_t, first_moment_bytes);
FIELD(rowpool_host_tables, 40, float*, second_moment);
FIELD(rowpool_host_tables, 48, size_t, second_moment_bytes);
FIELD(rowpool_host_tables, 56, void*, cache);
FIELD(rowpool_host_tables, 64, size_t, cache_bytes);
FIELD(rowpool_host_tables, 72, int32_t, caches_moments);

FIXED_STRUCT(rowpool_cache_counts, 32);
FIELD(rowpool_cache_counts, 0, uint64_t, hits);
FIELD(rowpool_cache_counts, 8, uint64_t, misses);
FIELD(rowpool_cache_counts, 16, uint64_t, overflows);
FIELD(rowpool_cache_counts, 24, uint64_t, write_backs);

SIZED_STRUCT(rowpool_prefetch_args, 64);
FIELD(rowpool_prefetch_args, 8, const rowpool_batch*, batch);
FIELD(rowpool_prefetch_args, 16, const rowpool_host_tables*, host);
FIELD(rowpool_prefetch_args, 24, const int32_t*, remapping);
FIELD(rowpool_prefetch_args, 32, size_t, remapping_bytes);
FIELD(rowpool_prefetch_args, 40, void*, workspace);
FIELD(rowpool_prefetch_args, 48, size_t, workspace_bytes);
FIELD(rowpool_prefetch_args, 56, int64_t, locked_batches);

SIZED_STRUCT(rowpool_forward_args, 120);
FIELD(rowpool_forward_args, 8, const rowpool_batch*, batch);
FIELD(rowpool_forward_args, 16, const void*, storage);
FIELD(rowpool_forward_args, 24, size_t, storage_bytes);
FIELD(rowpool_forward_args, 32, void*, output);
FIELD(rowpool_forward_args, 40, int64_t, output_stride);
FIELD(rowpool_forward_args, 48, rowpool_dtype, output_dtype);
FIELD(rowpool_forward_args, 56, void*, workspace);
FIELD(rowpool_forward_args, 64, size_t, workspace_bytes);
FIELD(rowpool_forward_args, 72, rowpool_faults*, faults);
FIELD(rowpool_forward_args, 80, const int32_t*, remapping);
FIELD(rowpool_forward_args, 88, size_t, remapping_bytes);
FIELD(rowpool_forward_args, 96, void*, plan);
FIELD(rowpool_forward_args, 104, size_t, plan_bytes);
FIELD(rowpool_forward_args, 112, const rowpool_host_tables*, host);

SIZED_STRUCT(rowpool_plan_args, 56);
FIELD(rowpool_plan_args, 8, const rowpool_batch*, batch);
FIELD(rowpool_plan_args, 16, void*, plan);
FIELD(rowpool_plan_args, 24, size_t, plan_bytes);
FIELD(rowpool_plan_args, 32, void*, workspace);
FIELD(rowpool_plan_args, 40, size_t, workspace_bytes);
FIELD(rowpool_plan_args, 48, rowpool_faults*, faults);

SIZED_STRUCT(rowpool_optimizer, 152);
FIELD(rowpool_optimizer, 8, rowpool_optimizer_kind, kind);
FIELD(rowpool_optimizer, 12, rowpool_rounding, rounding);
FIELD(rowpool_optimizer, 16, const float*, learning_rate);
FIELD(rowpool_optimizer, 24, int64_t*, step);
FIELD(rowpool_optimizer, 32, const int64_t*, seed);
FIELD(rowpool_optimizer, 40, float*, row_state);
FIELD(rowpool_optimizer, 48, size_t, row_state_bytes);
FIELD(rowpool_optimizer, 56, float*, first_moment);
FIELD(rowpool_optimizer, 64, size_t, first_moment_bytes);
FIELD(rowpool_optimizer, 72, float*, second_moment);
FIELD(rowpool_optimizer, 80, size_t, second_moment_bytes);
FIELD(rowpool_optimizer, 88, double, epsilon);
FIELD(rowpool_optimizer, 96, double, beta1);
FIELD(rowpool_optimizer, 104, double, beta2);
FIELD(rowpool_optimizer, 112, double, momentum);
FIELD(rowpool_optimizer, 120, double, trust);
FIELD(rowpool_optimizer, 128, double, weight_decay);
FIELD(rowpool_optimizer, 136, double, max_norm);
FIELD(rowpool_optimizer, 144, int32_t, decoupled_decay);

SIZED_STRUCT(rowpool_update_piece, 56);
FIELD(rowpool_update_piece, 8, const rowpool_batch*, batch);
FIELD(rowpool_update_piece, 16, const void*, plan);
FIELD(rowpool_update_piece, 24, size_t, plan_bytes);
FIELD(rowpool_update_piece, 32, const void*, gradient);
FIELD(rowpool_update_piece, 40, int64_t, gradient_stride);
FIELD(rowpool_update_piece, 48, rowpool_dtype, gradient_dtype);

SIZED_STRUCT(rowpool_update_args, 88);
FIELD(rowpool_update_args, 8, const rowpool_update_piece*, pieces);
FIELD(rowpool_update_args, 16, int64_t, num_pieces);
FIELD(rowpool_update_args, 24, const rowpool_optimizer*, optimizer);
FIELD(rowpool_update_args, 32, void*, storage);
FIELD(rowpool_update_args, 40, size_t, storage_bytes);
FIELD(rowpool_update_args, 48, void*, workspace);
FIELD(rowpool_update_args, 56, size_t, workspace_bytes);
FIELD(rowpool_update_args, 64, rowpool_faults*, faults);
FIELD(rowpool_update_args, 72, double, max_gradient);
FIELD(rowpool_update_args, 80, const rowpool_host_tables*, host);

SIZED_STRUCT(rowpool_gradient_args, 80);
FIELD(rowpool_gradient_args, 8, const rowpool_update_piece*, pieces);
FIELD(rowpool_gradient_args, 16, int64_t, num_pieces);
FIELD(rowpool_gradient_args, 24, void*, output);
FIELD(rowpool_gradient_args, 32, size_t, output_bytes);
FIELD(rowpool_gradient_args, 40, int64_t*, sparse_rows);
FIELD(rowpool_gradient_args, 48, void*, workspace);
FIELD(rowpool_gradient_args, 56, size_t, workspace_bytes);
FIELD(rowpool_gradient_args, 64, rowpool_faults*, faults);
FIELD(rowpool_gradient_args, 72, double, max_gradient);

SIZED_STRUCT(rowpool_weights_gradient_args, 56);
FIELD(rowpool_weights_gradient_args, 8, const rowpool_update_piece*, piece);
FIELD(rowpool_weights_gradient_args, 16, const void*, storage);
FIELD(rowpool_weights_gradient_args, 24, size_t, storage_bytes);
FIELD(rowpool_weights_gradient_args, 32, float*, output);
FIELD(rowpool_weights_gradient_args, 40, double, max_gradient);
FIELD(rowpool_weights_gradient_args, 48, const rowpool_host_tables*, host);

SIZED_STRUCT(rowpool_quantize_args, 120);
FIELD(rowpool_quantize_args, 8, const rowpool_table*, table);
FIELD(rowpool_quantize_args, 16, void*, storage);
FIELD(rowpool_quantize_args, 24, size_t, storage_bytes);
FIELD(rowpool_quantize_args, 32, const void*, values);
FIELD(rowpool_quantize_args, 40, int64_t, count);
FIELD(rowpool_quantize_args, 48, const int64_t*, value_strides);
FIELD(rowpool_quantize_args, 56, rowpool_dtype, value_dtype);
FIELD(rowpool_quantize_args, 60, rowpool_recipe, recipe);
FIELD(rowpool_quantize_args, 64, const void*, ids);
FIELD(rowpool_quantize_args, 72, rowpool_dtype, id_dtype);
FIELD(rowpool_quantize_args, 80, const int32_t*, remapping);
FIELD(rowpool_quantize_args, 88, size_t, remapping_bytes);
FIELD(rowpool_quantize_args, 96, void*, workspace);
FIELD(rowpool_quantize_args, 104, size_t, workspace_bytes);
FIELD(rowpool_quantize_args, 112, rowpool_faults*, faults);

SIZED_STRUCT(rowpool_dequantize_args, 56);
FIELD(rowpool_dequantize_args, 8, const rowpool_table*, table);
FIELD(rowpool_dequantize_args, 16, const void*, storage);
FIELD(rowpool_dequantize_args, 24, size_t, storage_bytes);
FIELD(rowpool_dequantize_args, 32, void*, output);
FIELD(rowpool_dequantize_args, 40, int64_t, output_stride);
FIELD(rowpool_dequantize_args, 48, rowpool_dtype, output_dtype);

SIZED_STRUCT(rowpool_selection, 104);
FIELD(rowpool_selection, 8, int64_t, outer);
FIELD(rowpool_selection, 16, int64_t, rows);
FIELD(rowpool_selection, 24, int64_t, inner);
FIELD(rowpool_selection, 32, int64_t, element_bytes);
FIELD(rowpool_selection, 40, const void*, input);
FIELD(rowpool_selection, 48, const int64_t*, input_strides);
FIELD(rowpool_selection, 56, const void*, ids);
FIELD(rowpool_selection, 64, int64_t, num_ids);
FIELD(rowpool_selection, 72, const int64_t*, id_stride);
FIELD(rowpool_selection, 80, rowpool_dtype, id_dtype);
FIELD(rowpool_selection, 88, void*, output);
FIELD(rowpool_selection, 96, const int64_t*, output_strides);

SIZED_STRUCT(rowpool_bags, 56);
FIELD(rowpool_bags, 8, rowpool_pooling, pooling);
FIELD(rowpool_bags, 12, rowpool_dtype, offset_dtype);
FIELD(rowpool_bags, 16, int64_t, count);
FIELD(rowpool_bags, 24, const void*, offsets);
FIELD(rowpool_bags, 32, int64_t, num_offsets);
FIELD(rowpool_bags, 40, const void*, weights);
FIELD(rowpool_bags, 48, int32_t*, winners);

SIZED_STRUCT(rowpool_embedding, 96);
FIELD(rowpool_embedding, 8, int64_t, rows);
FIELD(rowpool_embedding, 16, int64_t, dim);
FIELD(rowpool_embedding, 24, rowpool_dtype, dtype);
FIELD(rowpool_embedding, 28, rowpool_dtype, id_dtype);
FIELD(rowpool_embedding, 32, const void*, ids);
FIELD(rowpool_embedding, 40, int64_t, num_ids);
FIELD(rowpool_embedding, 48, const rowpool_bags*, bags);
FIELD(rowpool_embedding, 56, const int64_t*, padding_id);
FIELD(rowpool_embedding, 64, const int64_t*, first_id);
FIELD(rowpool_embedding, 72, const double*, scale);
FIELD(rowpool_embedding, 80, const int64_t*, outer);
FIELD(rowpool_embedding, 88, rowpool_float8, float8);

SIZED_STRUCT(rowpool_embedding_forward_args, 80);
FIELD(rowpool_embedding_forward_args, 8, const rowpool_embedding*, embedding);
FIELD(rowpool_embedding_forward_args, 16, const void*, table);
FIELD(rowpool_embedding_forward_args, 24, int64_t, table_stride);
FIELD(rowpool_embedding_forward_args, 32, void*, output);
FIELD(rowpool_embedding_forward_args, 40, int64_t, output_stride);
FIELD(rowpool_embedding_forward_args, 48, rowpool_dtype, output_dtype);
FIELD(rowpool_embedding_forward_args, 56, void*, workspace);
FIELD(rowpool_embedding_forward_args, 64, size_t, workspace_bytes);
FIELD(rowpool_embedding_forward_args, 72, rowpool_faults*, faults);

SIZED_STRUCT(rowpool_embedding_backward_args, 96);
FIELD(rowpool_embedding_backward_args, 8, const rowpool_embedding*, embedding);
FIELD(rowpool_embedding_backward_args, 16, const void*, gradient);
FIELD(rowpool_embedding_backward_args, 24, int64_t, gradient_stride);
FIELD(rowpool_embedding_backward_args, 32, rowpool_dtype, gradient_dtype);
FIELD(rowpool_embedding_backward_args, 36, int32_t, scale_by_frequency);
FIELD(rowpool_embedding_backward_args, 40, void*, table_gradient);
FIELD(rowpool_embedding_backward_args, 48, int64_t*, sparse_rows);
FIELD(rowpool_embedding_backward_args, 56, void*, weights_gradient);
FIELD(rowpool_embedding_backward_args, 64, const void*, table);
FIELD(rowpool_embedding_backward_args, 72, int64_t, table_stride);
FIELD(rowpool_embedding_backward_args, 80, void*, workspace);
FIELD(rowpool_embedding_backward_args, 88, size_t, workspace_bytes);

SIZED_STRUCT(rowpool_embedding_renorm_args, 64);
FIELD(rowpool_embedding_renorm_args, 8, const rowpool_embedding*, embedding);
FIELD(rowpool_embedding_renorm_args, 16, void*, table);
FIELD(rowpool_embedding_renorm_args, 24, int64_t, table_stride);
FIELD(rowpool_embedding_renorm_args, 32, double, max_norm);
FIELD(rowpool_embedding_renorm_args, 40, double, norm_type);
FIELD(rowpool_embedding_renorm_args, 48, void*, workspace);
FIELD(rowpool_embedding_renorm_args, 56, size_t, workspace_bytes);

SIZED_STRUCT(rowpool_frequency_rule, 96);
FIELD(rowpool_frequency_rule, 8, int64_t, rotary_dim);
FIELD(rowpool_frequency_rule, 16, double, theta);
FIELD(rowpool_frequency_rule, 24, rowpool_rope_scaling, scaling);
FIELD(rowpool_frequency_rule, 28, int32_t, exact_blend);
FIELD(rowpool_frequency_rule, 32, double, factor);
FIELD(rowpool_frequency_rule, 40, int64_t, original_length);
FIELD(rowpool_frequency_rule, 48, int64_t, length);
FIELD(rowpool_frequency_rule, 56, double, fast_turns);
FIELD(rowpool_frequency_rule, 64, double, slow_turns);
FIELD(rowpool_frequency_rule, 72, const double*, short_factors);
FIELD(rowpool_frequency_rule, 80, const double*, long_factors);
FIELD(rowpool_frequency_rule, 88, double, amplitude);

SIZED_STRUCT(rowpool_angles, 72);
FIELD(rowpool_angles, 8, int64_t, rotary_dim);
FIELD(rowpool_angles, 16, const uint64_t*, frequencies);
FIELD(rowpool_angles, 24, double, amplitude);
FIELD(rowpool_angles, 32, const void*, cosines);
FIELD(rowpool_angles, 40, const void*, sines);
FIELD(rowpool_angles, 48, int64_t, rows);
FIELD(rowpool_angles, 56, int64_t, stride);
FIELD(rowpool_angles, 64, rowpool_dtype, dtype);

SIZED_STRUCT(rowpool_ragged, 40);
FIELD(rowpool_ragged, 8, int64_t, count);
FIELD(rowpool_ragged, 16, const void*, starts);
FIELD(rowpool_ragged, 24, const void*, offsets);
FIELD(rowpool_ragged, 32, rowpool_dtype, start_dtype);
FIELD(rowpool_ragged, 36, rowpool_dtype, offset_dtype);

SIZED_STRUCT(rowpool_positions, 48);
FIELD(rowpool_positions, 8, const void*, values);
FIELD(rowpool_positions, 16, const int64_t*, strides);
FIELD(rowpool_positions, 24, rowpool_dtype, dtype);
FIELD(rowpool_positions, 28, int32_t, axes);
FIELD(rowpool_positions, 32, const uint8_t*, pair_axes);
FIELD(rowpool_positions, 40, const rowpool_ragged*, ragged);

SIZED_STRUCT(rowpool_head_norm, 32);
FIELD(rowpool_head_norm, 8, double, epsilon);
FIELD(rowpool_head_norm, 16, const void*, weights);
FIELD(rowpool_head_norm, 24, rowpool_dtype, dtype);

SIZED_STRUCT(rowpool_paged_slots, 40);
FIELD(rowpool_paged_slots, 8, const void*, values);
FIELD(rowpool_paged_slots, 16, int64_t, pages);
FIELD(rowpool_paged_slots, 24, int64_t, page_size);
FIELD(rowpool_paged_slots, 32, rowpool_dtype, dtype);

SIZED_STRUCT(rowpool_paged_cache, 48);
FIELD(rowpool_paged_cache, 8, void*, data);
FIELD(rowpool_paged_cache, 16, const int64_t*, strides);
FIELD(rowpool_paged_cache, 24, const float*, scales);
FIELD(rowpool_paged_cache, 32, int64_t, num_scales);
FIELD(rowpool_paged_cache, 40, rowpool_dtype, dtype);

SIZED_STRUCT(rowpool_rope_tensor, 80);
FIELD(rowpool_rope_tensor, 8, int64_t, heads);
FIELD(rowpool_rope_tensor, 16, int64_t, dim);
FIELD(rowpool_rope_tensor, 24, int64_t, rotary_offset);
FIELD(rowpool_rope_tensor, 32, const void*, input);
FIELD(rowpool_rope_tensor, 40, const int64_t*, input_strides);
FIELD(rowpool_rope_tensor, 48, void*, output);
FIELD(rowpool_rope_tensor, 56, const int64_t*, output_strides);
FIELD(rowpool_rope_tensor, 64, const rowpool_head_norm*, norm);
FIELD(rowpool_rope_tensor, 72, const rowpool_paged_cache*, cache);

SIZED_STRUCT(rowpool_rope_args, 88);
FIELD(rowpool_rope_args, 8, const rowpool_rope_tensor*, tensors);
FIELD(rowpool_rope_args, 16, int64_t, num_tensors);
FIELD(rowpool_rope_args, 24, int64_t, batch_size);
FIELD(rowpool_rope_args, 32, int64_t, length);
FIELD(rowpool_rope_args, 40, rowpool_dtype, dtype);
FIELD(rowpool_rope_args, 44, rowpool_pairing, pairing);
FIELD(rowpool_rope_args, 48, const rowpool_angles*, angles);
FIELD(rowpool_rope_args, 56, const rowpool_positions*, positions);
FIELD(rowpool_rope_args, 64, const rowpool_paged_slots*, slots);
FIELD(rowpool_rope_args, 72, rowpool_faults*, faults);
FIELD(rowpool_rope_args, 80, int32_t, inverse);
