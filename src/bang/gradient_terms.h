#pragma once

#include <cstddef>
#include <cstdint>

#include "bang/chunks.h"
#include "bang/plan.h"

// Sums each row's gradients, for an optimizer or for a table's gradient.
namespace rowpool::bang {

// One addend of the gradient of the row that has `key`.
struct GradientTerm {
  uint32_t key;
  float weight;
  const std::byte* gradient;  // Null if its block went bad after the plan.
};

struct GradientSums {
  CardLayout layout;
  const GradientTerm* terms;  // Of all the pieces, in order of key.
  int32_t num_terms;
  const uint32_t* is_stopped;  // A plan was not usable, so nothing may change.
  ChunkSums chunks;
  FloatType type;
  float max_gradient;
  // These two are for max pooling, which has one piece, whose lookups are in the terms' order.
  const int32_t* winners;
  const Lookup* lookups;
  int tile_elements;
};

// One row of a table.
struct KeyedRow {
  Table table;
  int32_t table_index = 0;
  uint32_t key = 0;

  [[nodiscard]] ROWPOOL_CORE uint32_t row() const { return key - table.first_key; }
};

template <class Job>
class GradientSummer {
 public:
  template <class... Settings>
  ROWPOOL_CORE explicit GradientSummer(const GradientSums& sums, const Settings&... settings)
      : summer(settings...),
        terms(sums.terms, *sums.is_stopped == 0 ? sums.num_terms : 0, sums.layout.total_rows),
        lookups_(sums.lookups, sums.num_terms),
        sums_(sums) {
    summer.limit_tiles(sums.tile_elements);
  }

  ROWPOOL_CORE const KeyedRow& find_row(uint32_t key) {
    row_.key = key;
    if (row_.row() >= row_.table.rows) {
      row_.table_index = sums_.layout.table_of_key(key);
      row_.table = sums_.layout.table(row_.table_index);
    }
    return row_;
  }

  // Of the row that was last found.
  [[nodiscard]] ROWPOOL_CORE RowShape shape() const { return {0, sums_.type, row_.table.type}; }

  // `shift` is the bytes to a layer of the gradient.
  ROWPOOL_CORE void add_terms(Range run, const Slice& slice, int64_t shift = 0) {
    for (int64_t index = run.begin; index < run.end; ++index) {
      const GradientTerm found = terms[index];
      if (found.gradient == nullptr) continue;
      Term term{found.weight, sums_.max_gradient};
      if (sums_.winners != nullptr) {
        const Lookup lookup = lookups_[index];
        term.winners = sums_.winners + (int64_t{lookup.bag} * slice.dim) + slice.first;
        term.position = lookup.position;
      }
      summer.add(found.gradient + shift, slice, term);
    }
  }

  // The same, by way of the chunks' sums.
  ROWPOOL_CORE void add_run(Range run, const Slice& slice, int64_t shift = 0) {
    sums_.chunks.add(summer, run, slice, shape(),
                     [&](Range part, const Slice& of) { add_terms(part, of, shift); });
  }

  RowSummer<Job> summer;
  RunReader<GradientTerm> terms;

 private:
  ListReader<Lookup> lookups_;
  const GradientSums& sums_;
  KeyedRow row_{sums_.layout.only_table};
};

// Applies the optimizer to each row that has a term, and counts the step.
void launch_training(const GradientSums& sums, const UpdateProblem& problem, const Queue& queue);

}  // namespace rowpool::bang
