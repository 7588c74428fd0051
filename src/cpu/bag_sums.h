#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/window.h"
#include "ops/tables.h"

// The kernel of sum and mean pooling.
namespace rowpool::cpu {

// Adjacent bags, all of whose ids are staged.
struct StagedBags {
  const RowWindow& window;
  const int32_t* starts;  // As BagBounds gives them. The first is where the window starts.
  int32_t count;
  const void* weights;       // From the window's start on. Never null.
  const uint32_t* divisors;  // Or null.
  const void* later_ids;     // To prefetch, since no work overlaps the staging.
  int id_bytes;
};

// Where each bag's result goes.
struct SumPlaces {
  std::byte* first;
  int64_t stride;
  FloatType type;
};

// Sums some columns of a table's rows.
class BagSummer {
 public:
  // `first_column` starts a byte.
  BagSummer(const Table& table, int32_t first_column, int32_t width);

  // The places are those of the first column.
  void operator()(const StagedBags& bags, const SumPlaces& places) const;

  using Kernel = void (*)(const Table& table, const StagedBags& bags, Range columns,
                          SumPlaces places);
  struct Pass {
    Kernel kernel;
    Range columns;
  };

 private:
  const Table& table_;
  // Whole tiles, a narrower one, and the codes of a byte that is not full.
  std::array<Pass, 3> passes_;
  int count_ = 0;
};

}  // namespace rowpool::cpu
