#include "ops/gather.h"

#include <algorithm>
#include <array>

#include "ops/arguments.h"

namespace rowpool {
namespace {

struct Axis {
  int64_t length;
  int64_t stride;
};

using Axes = std::array<Axis, 3>;

int64_t checked_product(int64_t a, int64_t b, const char* name) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMostElements) {
    fail(ROWPOOL_UNSUPPORTED, name, " spans ", a, " x ", b, " elements; the limit is ",
         kMostElements);
  }
  return product;
}

Axes check_axes(const char* name, int64_t outer, int64_t rows, int64_t inner,
                const int64_t* strides) {
  const int64_t layer = checked_product(rows, inner, name);
  checked_product(outer, layer, name);
  Axes axes{{{outer, layer}, {rows, inner}, {inner, 1}}};
  for (size_t axis = 0; strides != nullptr && axis < axes.size(); ++axis) {
    require(strides[axis] >= 0, name, "_strides[", axis, "] is ", strides[axis],
            "; it must be at least 0");
    if (axes[axis].length <= 1) continue;
    checked_product(axes[axis].length - 1, strides[axis], name);
    axes[axis].stride = strides[axis];
  }
  return axes;
}

// The elements from the first to the last.
int64_t extent_of(const char* name, const Axes& axes) {
  int64_t extent = 1;
  for (const Axis& axis : axes) {
    if (axis.length == 0) return 0;
    extent += checked_product(axis.length - 1, axis.stride, name);
  }
  return extent;
}

void check_no_shared_elements(Axes axes) {
  std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.stride < b.stride; });
  int64_t extent = 1;
  for (const Axis& axis : axes) {
    require(axis.length == 1 || axis.stride >= extent, "output_strides has ", axis.stride,
            " for a length of ", axis.length, ", so the output overlaps itself");
    extent += (axis.length - 1) * axis.stride;
  }
}

Strides in_bytes(const Axes& axes, int64_t element_bytes) {
  return {axes[0].stride * element_bytes, axes[1].stride * element_bytes,
          axes[2].stride * element_bytes};
}

}  // namespace

Selection check_selection(const rowpool_selection* selections, int64_t index) {
  const rowpool_selection given = read_struct(selections, "selections", index);
  const int64_t bytes = given.element_bytes;
  require(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8 || bytes == 16, "element_bytes is ",
          bytes, "; it must be 1, 2, 4, 8 or 16");
  check_count(given.outer, 0, kMostElements, "outer");
  check_count(given.rows, 0, ROWPOOL_MAX_ROWS, "rows");
  check_count(given.inner, 0, kMostElements, "inner");
  check_count(given.num_ids, 0, ROWPOOL_MAX_COUNT, "num_ids");
  const IndexArray ids = check_index_array(given.ids, given.id_dtype, "id_dtype");
  const int64_t id_stride = given.id_stride == nullptr ? 1 : *given.id_stride;
  check_count(id_stride, 0, kMostElements, "id_stride");

  const Axes from = check_axes("input", given.outer, given.rows, given.inner, given.input_strides);
  const Axes to =
      check_axes("output", given.outer, given.num_ids, given.inner, given.output_strides);
  const int64_t output_extent = extent_of("output", to);
  if (given.output_strides != nullptr && output_extent > 0) check_no_shared_elements(to);
  const int64_t id_extent = extent_of("ids", {{{given.num_ids, id_stride}, {1, 0}, {1, 0}}});
  check_disjoint({check_region("output", given.output, output_extent * bytes, 1)},
                 {check_region("input", given.input, extent_of("input", from) * bytes, 1),
                  check_array("ids", given.ids, id_extent, ids.bytes_each())});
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

}  // namespace rowpool
