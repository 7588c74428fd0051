#include "ops/gather.h"

#include <vector>

#include "ops/arguments.h"
#include "ops/backend.h"
#include "ops/strided.h"

namespace rowpool {
namespace {

Strides in_bytes(const Axes& axes, int64_t element_bytes) {
  return {axes[0].stride * element_bytes, axes[1].stride * element_bytes,
          axes[2].stride * element_bytes};
}

Selection check_selection(const rowpool_selection* selections, int64_t index) {
  const rowpool_selection given = read_struct(selections, "selections", index);
  const int64_t bytes = given.element_bytes;
  require(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8 || bytes == 16, "element_bytes is ",
          bytes, "; it must be 1, 2, 4, 8 or 16");
  check_count(given.outer, 0, kMostElements, "outer");
  check_count(given.rows, 0, ROWPOOL_MAX_ROWS, "rows");
  check_count(given.inner, 0, kMostElements, "inner");
  check_size(given.num_ids, "num_ids");
  const IndexArray ids = check_index_array(given.ids, given.id_dtype, "id_dtype");
  const int64_t id_stride = given.id_stride == nullptr ? 1 : *given.id_stride;
  check_count(id_stride, 0, kMostElements, "id_stride");

  const Axes from =
      check_axes(kInput, {given.outer, given.rows, given.inner, 1}, given.input_strides);
  const Axes to =
      check_axes(kOutput, {given.outer, given.num_ids, given.inner, 1}, given.output_strides);
  const StridedRegion output = check_strided("output", given.output, to, bytes, 1);
  if (given.output_strides != nullptr) check_axes_nest(output, kOutput.strides);
  const Axes id_axes{{{given.num_ids, id_stride}, kNoAxis, kNoAxis, kNoAxis}};
  check_disjoint(
      {output.span},
      {check_strided("input", given.input, from, bytes, 1).span,
       check_strided("ids", given.ids, id_axes, ids.bytes_each(), ids.bytes_each()).span});
  return {static_cast<const std::byte*>(given.input),
          static_cast<std::byte*>(given.output),
          ids,
          id_stride,
          given.outer,
          given.inner,
          static_cast<uint32_t>(given.rows),
          static_cast<int32_t>(given.num_ids),
          static_cast<int32_t>(bytes),
          in_bytes(from, bytes),
          in_bytes(to, bytes)};
}

}  // namespace

void index_select(const Device& device, const rowpool_selection* selections, int64_t count,
                  FaultRecord* faults, void* stream) {
  if (check_count(count, 0, ROWPOOL_MAX_FEATURES, "count") == 0) return;
  std::vector<Selection> checked;
  checked.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    const auto check = [&] { return check_selection(selections, index); };
    checked.push_back(count == 1 ? check() : within(check, "selection ", index));
  }
  IdRule rule;
  rule.strays = IdRule::Strays::kNone;
  device.gather({checked.data(), count, rule, std::nullopt, faults, ROWPOOL_OPERATOR_INDEX_SELECT},
                stream);
}

}  // namespace rowpool
