#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "core/id_rule.h"
#include "core/types.h"

namespace rowpool::cpu {

// Calls visit(const Id*).
template <class Visitor>
auto visit_ids(IndexArray ids, const Visitor& visit) {
  return ids.is_64_bit ? visit(static_cast<const int64_t*>(ids.data))
                       : visit(static_cast<const int32_t*>(ids.data));
}

// The ids from 0 to below this name the row of their own number, which is quicker to test than the
// rule.
inline uint64_t plain_ids(const IdRule& rule, uint32_t rows) {
  return rule.first_id == 0 ? smaller(rows, rule.padding_row) : 0;
}

}  // namespace rowpool::cpu
