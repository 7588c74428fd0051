#include "call.h"

namespace rowpool::binding {

Call::Call(Device where, int64_t fault_record, bool poll)
    : device(where),
      context(find_context(where)),
      faults(find_faults(where, fault_record)),
      stream(current_stream(where)) {
  if (poll) poll_faults(faults);
}

void Call::check_device(const Tensor& tensor, const char* name, const char* others) const {
  const Device found = tensor.device();
  expect(found == device, "Expected all tensors to be on the same device, but ", name, " is on ",
         NameOf{found}, " and ", others, " on ", NameOf{device});
}

rowpool_dtype Call::id_dtype(const Tensor& ids, const char* name) const {
  check_device(ids, name);
  const ScalarType type = ids.scalar_type();
  expect(type == ScalarType::Long || type == ScalarType::Int, name, " is ", type,
         "; it must be int32 or int64");
  return index_dtype(type, name);
}

void Call::select(const rowpool_selection* selections, size_t count) const {
  check(rowpool_index_select(context, selections, static_cast<int64_t>(count), faults, stream));
}

void Call::backward(rowpool_embedding_backward_args args) const {
  if (args.table_gradient != nullptr) {
    check(rowpool_embedding_query_workspace(context, args.embedding, ROWPOOL_EMBEDDING_BACKWARD,
                                            &args.workspace_bytes));
  }
  const Scratch workspace("the backward's workspace", args.workspace_bytes, device);
  args.workspace = workspace.data();
  check(rowpool_embedding_backward(context, &args, stream));
}

}  // namespace rowpool::binding
