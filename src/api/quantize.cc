#include "ops/quantize.h"

#include "api/boundary.h"
#include "ops/arguments.h"

using namespace rowpool;

rowpool_status rowpool_row_bytes(rowpool_dtype dtype, int64_t dim, int64_t* bytes) {
  return guarded(__func__, [&] {
    const auto columns =
        static_cast<int32_t>(check_count(dim, 1, ROWPOOL_MAX_EMBEDDING_DIM, "dim"));
    const Coding coding = check_coding(dtype, {});
    deref(bytes, "bytes") = coding.is_set()
                                ? coding.row_bytes(columns)
                                : dim * element_bytes(check_any_float_type(dtype, "dtype"));
  });
}

rowpool_status rowpool_quantize_query_workspace(const rowpool_context* context,
                                                const rowpool_table* table, int64_t count,
                                                size_t* bytes) {
  return guarded(__func__, [&] {
    deref(bytes, "bytes") =
        quantize_workspace_bytes(*deref(context, "context").device, table, count);
  });
}

rowpool_status rowpool_quantize(const rowpool_context* context, const rowpool_quantize_args* args,
                                void* stream) {
  return guarded(__func__, [&] {
    const Device& device = *deref(context, "context").device;
    const rowpool_quantize_args given = read_struct(args, "args");
    quantize(device, given, check_faults(given.faults, *context), stream);
  });
}

rowpool_status rowpool_dequantize(const rowpool_context* context,
                                  const rowpool_dequantize_args* args, void* stream) {
  return guarded(__func__, [&] {
    dequantize(*deref(context, "context").device, read_struct(args, "args"), stream);
  });
}
