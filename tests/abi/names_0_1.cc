// The constants and functions of release 0.1. Never change a line: programs were compiled with
// these.

#include "abi/pins.h"

TYPE(rowpool_status, int32_t);
static_assert(ROWPOOL_OK == 0);
static_assert(ROWPOOL_INVALID_ARGUMENT == 1);
static_assert(ROWPOOL_UNSUPPORTED == 2);
static_assert(ROWPOOL_BAD_INDEX == 3);
static_assert(ROWPOOL_OUT_OF_MEMORY == 4);
static_assert(ROWPOOL_DEVICE_ERROR == 5);
static_assert(ROWPOOL_INTERNAL_ERROR == 6);
static_assert(ROWPOOL_BAD_VALUE == 7);

TYPE(rowpool_dtype, int32_t);
static_assert(ROWPOOL_FLOAT32 == 1);
static_assert(ROWPOOL_FLOAT16 == 2);
static_assert(ROWPOOL_BFLOAT16 == 3);
static_assert(ROWPOOL_INT32 == 4);
static_assert(ROWPOOL_INT64 == 5);
static_assert(ROWPOOL_FLOAT64 == 6);
static_assert(ROWPOOL_FLOAT8 == 7);
static_assert(ROWPOOL_INT8_FRONT == 8);
static_assert(ROWPOOL_INT4_FRONT == 9);
static_assert(ROWPOOL_INT2_FRONT == 10);
static_assert(ROWPOOL_INT8_BACK == 11);
static_assert(ROWPOOL_INT4_BACK == 12);
static_assert(ROWPOOL_INT2_BACK == 13);
static_assert(ROWPOOL_FLOAT8_E4M3 == 14);
static_assert(ROWPOOL_FLOAT8_E5M2 == 15);

TYPE(rowpool_backend, int32_t);
static_assert(ROWPOOL_BACKEND_CPU == 0);
static_assert(ROWPOOL_BACKEND_GPU == 1);

TYPE(rowpool_operator, int32_t);
static_assert(ROWPOOL_OPERATOR_TABLES_FORWARD == 1);
static_assert(ROWPOOL_OPERATOR_TABLES_PLAN == 2);
static_assert(ROWPOOL_OPERATOR_INDEX_SELECT == 3);
static_assert(ROWPOOL_OPERATOR_EMBEDDING == 4);
static_assert(ROWPOOL_OPERATOR_TABLES_UPDATE == 5);
static_assert(ROWPOOL_OPERATOR_QUANTIZE == 6);
static_assert(ROWPOOL_OPERATOR_ROPE == 7);

TYPE(rowpool_fault_kind, int32_t);
static_assert(ROWPOOL_FAULT_ID == 1);
static_assert(ROWPOOL_FAULT_OFFSET == 2);
static_assert(ROWPOOL_FAULT_PLAN == 3);
static_assert(ROWPOOL_FAULT_REMAPPING == 4);
static_assert(ROWPOOL_FAULT_NOT_FINITE == 5);
static_assert(ROWPOOL_FAULT_RANGE == 6);
static_assert(ROWPOOL_FAULT_BLOCK == 7);
static_assert(ROWPOOL_FAULT_POSITION == 8);
static_assert(ROWPOOL_FAULT_SLOT == 9);
static_assert(ROWPOOL_FAULT_START == 10);

TYPE(rowpool_pooling, int32_t);
static_assert(ROWPOOL_POOLING_SUM == 0);
static_assert(ROWPOOL_POOLING_MEAN == 1);
static_assert(ROWPOOL_POOLING_NONE == 2);
static_assert(ROWPOOL_POOLING_MAX == 3);

TYPE(rowpool_location, int32_t);
static_assert(ROWPOOL_LOCATION_DEVICE == 0);
static_assert(ROWPOOL_LOCATION_HOST == 1);

TYPE(rowpool_bounds, int32_t);
static_assert(ROWPOOL_BOUNDS_STRICT == 0);
static_assert(ROWPOOL_BOUNDS_REPAIR == 1);

TYPE(rowpool_flush_mode, int32_t);
static_assert(ROWPOOL_FLUSH_WRITE_BACK == 0);
static_assert(ROWPOOL_FLUSH_EVICT == 1);
static_assert(ROWPOOL_FLUSH_DISCARD == 2);

TYPE(rowpool_optimizer_kind, int32_t);
static_assert(ROWPOOL_OPTIMIZER_SGD == 1);
static_assert(ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD == 2);
static_assert(ROWPOOL_OPTIMIZER_ADAGRAD == 3);
static_assert(ROWPOOL_OPTIMIZER_ADAM == 4);
static_assert(ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM == 5);
static_assert(ROWPOOL_OPTIMIZER_LAMB == 6);
static_assert(ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB == 7);
static_assert(ROWPOOL_OPTIMIZER_LARS == 8);

TYPE(rowpool_rounding, int32_t);
static_assert(ROWPOOL_ROUNDING_STOCHASTIC == 0);
static_assert(ROWPOOL_ROUNDING_NEAREST == 1);

TYPE(rowpool_recipe, int32_t);
static_assert(ROWPOOL_RECIPE_DEFAULT == 0);
static_assert(ROWPOOL_RECIPE_ROUND_LAST == 1);

TYPE(rowpool_embedding_call, int32_t);
static_assert(ROWPOOL_EMBEDDING_FORWARD == 1);
static_assert(ROWPOOL_EMBEDDING_BACKWARD == 2);
static_assert(ROWPOOL_EMBEDDING_RENORM == 3);

TYPE(rowpool_rope_scaling, int32_t);
static_assert(ROWPOOL_ROPE_SCALING_NONE == 0);
static_assert(ROWPOOL_ROPE_SCALING_LINEAR == 1);
static_assert(ROWPOOL_ROPE_SCALING_NTK == 2);
static_assert(ROWPOOL_ROPE_SCALING_DYNAMIC_NTK == 3);
static_assert(ROWPOOL_ROPE_SCALING_YARN == 4);
static_assert(ROWPOOL_ROPE_SCALING_LLAMA3 == 5);
static_assert(ROWPOOL_ROPE_SCALING_LONGROPE == 6);

TYPE(rowpool_pairing, int32_t);
static_assert(ROWPOOL_PAIRING_HALVES == 0);
static_assert(ROWPOOL_PAIRING_ADJACENT == 1);

static_assert(ROWPOOL_PRUNED_ID == -1);
static_assert(ROWPOOL_NOT_ROTATED == -1);

// A limit may rise.
static_assert(ROWPOOL_MAX_ROWS >= 4294967294);
static_assert(ROWPOOL_MAX_DIM >= 1048576);
static_assert(ROWPOOL_MAX_FEATURES >= 1048576);
static_assert(ROWPOOL_MAX_COUNT >= 2147418112);
static_assert(ROWPOOL_MAX_LOCKED_BATCHES >= 1048576);
static_assert(ROWPOOL_MAX_EMBEDDING_DIM >= 134217728);
static_assert(ROWPOOL_MAX_ROPE_TENSORS >= 4);
static_assert(ROWPOOL_MAX_HEADS >= 32768);
static_assert(ROWPOOL_MAX_HEAD_DIM >= 65536);
static_assert(ROWPOOL_MAX_POSITION_AXES >= 4);
static_assert(ROWPOOL_MAX_MULTI_AXIS_DIM >= 1024);

TYPE(rowpool_parallel_for, void (*)(void*, int64_t, void (*)(void*, int64_t), void*));

FUNCTION(rowpool_row_bytes, rowpool_status(rowpool_dtype, int64_t, int64_t*));
FUNCTION(rowpool_version, const char*());
FUNCTION(rowpool_last_error, const char*());
FUNCTION(rowpool_backend_query, rowpool_status(rowpool_backend, rowpool_backend_info*));
FUNCTION(rowpool_context_create, rowpool_status(const rowpool_context_options*, rowpool_context**));
FUNCTION(rowpool_context_destroy, void(rowpool_context*));
FUNCTION(rowpool_context_device_name, const char*(const rowpool_context*));
FUNCTION(rowpool_context_load_profile, rowpool_status(rowpool_context*, const char*));
FUNCTION(rowpool_faults_create, rowpool_status(const rowpool_context*, rowpool_faults**));
FUNCTION(rowpool_faults_destroy, void(rowpool_faults*));
FUNCTION(rowpool_faults_poll, rowpool_status(rowpool_faults*, rowpool_fault*));
FUNCTION(rowpool_faults_take, rowpool_status(rowpool_faults*, rowpool_fault*));
FUNCTION(rowpool_tables_create,
         rowpool_status(const rowpool_context*, const rowpool_tables_options*, rowpool_tables**));
FUNCTION(rowpool_tables_destroy, void(rowpool_tables*));
FUNCTION(rowpool_tables_query_sizes,
         rowpool_status(const rowpool_tables*, const rowpool_batch*, rowpool_tables_sizes*));
FUNCTION(rowpool_tables_query_cache, rowpool_status(const rowpool_tables*, int32_t, size_t*));
FUNCTION(rowpool_tables_query_prefetch_workspace,
         rowpool_status(const rowpool_tables*, int32_t, int64_t, size_t*));
FUNCTION(rowpool_tables_prefetch,
         rowpool_status(const rowpool_tables*, const rowpool_prefetch_args*, void*));
FUNCTION(rowpool_tables_flush, rowpool_status(const rowpool_tables*, const rowpool_host_tables*,
                                              rowpool_flush_mode, void*));
FUNCTION(rowpool_tables_forward,
         rowpool_status(const rowpool_tables*, const rowpool_forward_args*, void*));
FUNCTION(rowpool_tables_plan,
         rowpool_status(const rowpool_tables*, const rowpool_plan_args*, void*));
FUNCTION(rowpool_tables_query_update_workspace,
         rowpool_status(const rowpool_tables*, int64_t, int64_t, size_t*));
FUNCTION(rowpool_tables_update,
         rowpool_status(const rowpool_tables*, const rowpool_update_args*, void*));
FUNCTION(rowpool_tables_gradient,
         rowpool_status(const rowpool_tables*, const rowpool_gradient_args*, void*));
FUNCTION(rowpool_tables_weights_gradient,
         rowpool_status(const rowpool_tables*, const rowpool_weights_gradient_args*, void*));
FUNCTION(rowpool_quantize_query_workspace,
         rowpool_status(const rowpool_context*, const rowpool_table*, int64_t, size_t*));
FUNCTION(rowpool_quantize,
         rowpool_status(const rowpool_context*, const rowpool_quantize_args*, void*));
FUNCTION(rowpool_dequantize,
         rowpool_status(const rowpool_context*, const rowpool_dequantize_args*, void*));
FUNCTION(rowpool_index_select, rowpool_status(const rowpool_context*, const rowpool_selection*,
                                              int64_t, rowpool_faults*, void*));
FUNCTION(rowpool_embedding_query_workspace,
         rowpool_status(const rowpool_context*, const rowpool_embedding*, rowpool_embedding_call,
                        size_t*));
FUNCTION(rowpool_embedding_forward,
         rowpool_status(const rowpool_context*, const rowpool_embedding_forward_args*, void*));
FUNCTION(rowpool_embedding_backward,
         rowpool_status(const rowpool_context*, const rowpool_embedding_backward_args*, void*));
FUNCTION(rowpool_embedding_renorm,
         rowpool_status(const rowpool_context*, const rowpool_embedding_renorm_args*, void*));
FUNCTION(rowpool_rope_frequencies,
         rowpool_status(const rowpool_frequency_rule*, uint64_t*, double*));
FUNCTION(rowpool_rope_table,
         rowpool_status(const uint64_t*, int64_t, double, int64_t, rowpool_dtype, void*));
FUNCTION(rowpool_rope, rowpool_status(const rowpool_context*, const rowpool_rope_args*, void*));
