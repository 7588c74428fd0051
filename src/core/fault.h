#pragma once

#include <cstdint>
#include <string>

#include "core/error.h"
#include "rowpool/rowpool.h"

namespace rowpool {

// One bad id, offset, position, slot or row of values.
struct Fault {
  rowpool_operator op;
  rowpool_fault_kind kind;
  int64_t table;
  int64_t position;
  int64_t value;
  // The length of the ids for an offset, of the output for a block, of the cache for a slot, and of
  // the tokens for a start. Else the table's rows, before any remapping for an id.
  int64_t limit;
  bool must_reach_limit = false;  // The last offset, under ROWPOOL_BOUNDS_REPAIR.
};

inline std::string describe(const Fault& fault) {
  if (fault.kind == ROWPOOL_FAULT_ID) {
    return concat("id ", fault.value, " at position ", fault.position,
                  " is out of range for table ", fault.table, ", which has ", fault.limit, " rows");
  }
  if (fault.kind == ROWPOOL_FAULT_REMAPPING) {
    return concat("id ", fault.value, " at position ", fault.position,
                  " is remapped to none of the ", fault.limit, " rows of table ", fault.table);
  }
  if (fault.kind == ROWPOOL_FAULT_NOT_FINITE) {
    return concat("row ", fault.position, " of the values holds NaN or infinity");
  }
  if (fault.kind == ROWPOOL_FAULT_RANGE) {
    return concat("row ", fault.position,
                  " of the values is too large for the table's type, or for its scale and bias");
  }
  if (fault.kind == ROWPOOL_FAULT_PLAN) {
    return concat("pieces[", fault.position,
                  "].plan was not made for these tables and its batch's sizes");
  }
  if (fault.kind == ROWPOOL_FAULT_BLOCK) {
    return concat("block ", fault.position, " (table ", fault.table, ") at output offset ",
                  fault.value, " is bad: first_bags must run from 0 to num_bags and never fall, ",
                  "and a block's results must lie within the output's ", fault.limit, " elements");
  }
  if (fault.kind == ROWPOOL_FAULT_POSITION) {
    return concat("position ", fault.value, " of token ", fault.position,
                  fault.table == 0 ? "" : concat(" on axis ", fault.table),
                  " is out of range for the table of angles, which has ", fault.limit, " rows");
  }
  if (fault.kind == ROWPOOL_FAULT_SLOT) {
    return concat("slot ", fault.value, " of token ", fault.position,
                  " is out of range for the cache, which has ", fault.limit, " slots");
  }
  if (fault.kind == ROWPOOL_FAULT_START) {
    return concat("start ", fault.value, " at position ", fault.position,
                  " is bad: starts must never fall, and must lie between 0 and the ", fault.limit,
                  " tokens");
  }
  if (fault.must_reach_limit) {
    return concat("offset ", fault.value, " at position ", fault.position,
                  " is bad: the last offset must be the number of ids, ", fault.limit);
  }
  return concat("offset ", fault.value, " at position ", fault.position, " (table ", fault.table,
                ") is bad: offsets must start at 0, never fall and not pass the ", fault.limit,
                " ids");
}

}  // namespace rowpool
