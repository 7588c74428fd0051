// The C++ interface of index_select. Include rowpool.hpp.
#pragma once

#include <cstdint>
#include <vector>

#include "rowpool/common.hpp"
#include "rowpool/rowpool.h"

namespace rowpool {
inline namespace api {

using Selection = detail::Sized<rowpool_selection>;

struct SelectionShape {
  int64_t outer;
  int64_t rows;
  int64_t inner;
};

inline void index_select(const Context& context, const std::vector<Selection>& group,
                         Launch launch = {}) {
  check(rowpool_index_select(context.get(), group.data(), static_cast<int64_t>(group.size()),
                             launch.faults, launch.stream));
}

// For a contiguous input and output.
template <class Element>
void index_select(const Context& context, const Element* input, SelectionShape shape, Indices ids,
                  Element* output, Launch launch = {}) {
  Selection selection;
  selection.outer = shape.outer;
  selection.rows = shape.rows;
  selection.inner = shape.inner;
  selection.element_bytes = sizeof(Element);
  selection.input = input;
  selection.ids = ids.data;
  selection.num_ids = ids.count;
  selection.id_dtype = ids.dtype;
  selection.output = output;
  check(rowpool_index_select(context.get(), &selection, 1, launch.faults, launch.stream));
}

}  // namespace api
}  // namespace rowpool
