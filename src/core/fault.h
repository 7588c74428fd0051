#pragma once

#include <cstdint>
#include <string>

#include "core/error.h"
#include "rowpool/rowpool.h"

namespace rowpool {

// One bad id or offset.
struct Fault {
  rowpool_operator op;
  rowpool_fault_kind kind;
  int64_t table;
  int64_t position;
  int64_t value;
  int64_t limit;  // The table's rows for an id; the length of the ids for an offset.
};

inline std::string describe(const Fault& fault) {
  if (fault.kind == ROWPOOL_FAULT_ID) {
    return concat("id ", fault.value, " at position ", fault.position,
                  " is out of range for table ", fault.table, ", which has ", fault.limit, " rows");
  }
  if (fault.kind == ROWPOOL_FAULT_PLAN) {
    return concat("pieces[", fault.position,
                  "].plan was not made for these tables and its batch's sizes");
  }
  return concat("offset ", fault.value, " at position ", fault.position, " (table ", fault.table,
                ") is bad: offsets must start at 0, never fall and not pass the ", fault.limit,
                " ids");
}

}  // namespace rowpool
