#include "api/boundary.h"
#include "ops/arguments.h"
#include "ops/embedding.h"
#include "ops/gather.h"

using namespace rowpool;

rowpool_status rowpool_index_select(const rowpool_context* context,
                                    const rowpool_selection* selections, int64_t count,
                                    rowpool_faults* faults, void* stream) {
  return guarded(__func__, [&] {
    const Device& device = *deref(context, "context").device;
    index_select(device, selections, count, check_faults(faults, *context), stream);
  });
}

rowpool_status rowpool_embedding_query_workspace(const rowpool_context* context,
                                                 const rowpool_embedding* embedding,
                                                 rowpool_embedding_call call, size_t* bytes) {
  return guarded(__func__, [&] {
    deref(bytes, "bytes") =
        embedding_workspace_bytes(*deref(context, "context").device, embedding, call);
  });
}

rowpool_status rowpool_embedding_forward(const rowpool_context* context,
                                         const rowpool_embedding_forward_args* args, void* stream) {
  return guarded(__func__, [&] {
    const Device& device = *deref(context, "context").device;
    const rowpool_embedding_forward_args given = read_struct(args, "args");
    embedding_forward(device, given, check_faults(given.faults, *context), stream);
  });
}

rowpool_status rowpool_embedding_backward(const rowpool_context* context,
                                          const rowpool_embedding_backward_args* args,
                                          void* stream) {
  return guarded(__func__, [&] {
    embedding_backward(*deref(context, "context").device, read_struct(args, "args"), stream);
  });
}

rowpool_status rowpool_embedding_renorm(const rowpool_context* context,
                                        const rowpool_embedding_renorm_args* args, void* stream) {
  return guarded(__func__, [&] {
    embedding_renorm(*deref(context, "context").device, read_struct(args, "args"), stream);
  });
}
