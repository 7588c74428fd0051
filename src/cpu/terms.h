#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/plan.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"
#include "ops/tables.h"

// The addends of the rows' gradients.
namespace rowpool::cpu {

// One addend of the gradient of the row that has `key`.
struct Term {
  uint32_t key;
  float weight;  // Unused for float64.
  const std::byte* gradient;
};

template <class Scalar>
Scalar weight_of(Pooling pooling, const Batch& batch, const Lookup& lookup) {
  const auto* weights = static_cast<const Scalar*>(batch.weights);
  const Scalar weight = weights == nullptr ? 1 : weights[lookup.position];
  if (pooling != Pooling::kMean) return weight;
  // Unsigned, so that offsets that changed after planning cannot overflow.
  const auto length = static_cast<uint32_t>(batch.offset(lookup.bag + 1)) -
                      static_cast<uint32_t>(batch.offset(lookup.bag));
  return weight / static_cast<Scalar>(batch.divisor(lookup.bag, length));
}

// Writes the terms of some of a piece's lookups.
void list_terms(const TableLayout& layout, const UpdatePiece& piece, Range lookups, Term* terms);

// All the terms of an update, in order of key. Those of a single piece are never stored together:
// its plan has their order.
class Terms {
 public:
  Terms(const TableLayout& layout, const UpdatePiece& piece)
      : layout_(&layout),
        piece_(&piece),
        lookups_(plan_of(piece).lookups),
        count_(plan_of(piece).header->num_lookups) {}
  Terms(const Term* merged, int64_t count) : merged_(merged), count_(count) {}

  [[nodiscard]] int64_t count() const { return count_; }

  // Calls visit(items), an array of structs that have the terms' keys.
  template <class Visitor>
  [[nodiscard]] auto visit_keys(const Visitor& visit) const {
    return piece_ != nullptr ? visit(lookups_) : visit(merged_);
  }

  [[nodiscard]] uint32_t key(int64_t index) const {
    return visit_keys([&](const auto* items) { return items[index].key; });
  }

  [[nodiscard]] bool continues_row(int64_t index) const {
    return index > 0 && index < count_ && key(index) == key(index - 1);
  }

  void copy(Range range, Term* terms) const {
    if (piece_ != nullptr) {
      list_terms(*layout_, *piece_, range, terms);
    } else {
      std::copy(merged_ + range.begin, merged_ + range.end, terms);
    }
  }

 private:
  const TableLayout* layout_ = nullptr;
  const UpdatePiece* piece_ = nullptr;
  const Lookup* lookups_ = nullptr;
  const Term* merged_ = nullptr;
  int64_t count_;
};

// Some adjacent terms' gradients.
struct StagedTerms {
  // A gradient's rows often share few of a cache's sets, which could not keep more.
  static constexpr int kDistance = 8;

  Range range;
  const Term* terms;
  int64_t offset;  // Of the layer and the strip.
  Prefetching prefetching = Prefetching::kAnyRows;

  [[nodiscard]] const std::byte* row(int64_t index) const {
    return terms[index - range.begin].gradient + offset;
  }
  [[nodiscard]] const std::byte* later(int64_t index) const { return row(index + kDistance); }
  [[nodiscard]] float weight(int64_t index) const { return terms[index - range.begin].weight; }
};

// A window on a task's terms, some hundreds at a time.
class TermWindow {
 public:
  TermWindow(const Terms& terms, int64_t end) : terms_(terms), end_of_terms_(end) {}

  [[gnu::always_inline]] StagedTerms holding(int64_t index, int64_t offset) {
    if (is_unlikely(index < range_.begin || index >= range_.end)) stage(index);
    return {range_, staged_.data(), offset};
  }

 private:
  static constexpr int kTerms = 256;
  static constexpr int kDistance = StagedTerms::kDistance;

  void stage(int64_t first);

  const Terms& terms_;
  int64_t end_of_terms_;
  Range range_{0, 0};
  std::array<Term, kTerms + kDistance> staged_;
};

}  // namespace rowpool::cpu
