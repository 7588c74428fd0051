#include "cpu/terms.h"

#include <algorithm>

#include "cpu/bags.h"

namespace rowpool::cpu {
namespace {

// The gradient's rows for the bags of one feature or block. The terms of a table seldom leave it.
struct GradientBlock {
  int32_t first_bag = 0;
  uint32_t bags = 0;
  const std::byte* first_row = nullptr;
  int64_t stride = 0;

  static GradientBlock around(const TableLayout& layout, const UpdatePiece& piece, int32_t bag) {
    const BagPlace place = piece.batch.place_of(bag);
    const Matrix<const std::byte> rows =
        results_of(layout, piece.batch, {place.feature, place.block, 0}, piece.gradient);
    const int32_t first_bag = bag - place.sample;
    return {first_bag, static_cast<uint32_t>(end_of_block(piece.batch, place) - first_bag),
            rows.data, rows.stride * element_bytes(rows.type)};
  }

  [[nodiscard]] bool holds(int32_t bag) const {
    return static_cast<uint32_t>(bag - first_bag) < bags;
  }
};

}  // namespace

void list_terms(const TableLayout& layout, const UpdatePiece& piece, Range lookups, Term* terms) {
  const Lookup* first = plan_of(piece).lookups + lookups.begin;
  const Lookup* end = first + (lookups.end - lookups.begin);
  if (layout.pooling == Pooling::kNone) {
    std::transform(first, end, terms, [gradient = piece.gradient](const Lookup& lookup) {
      return Term{lookup.key, 1, gradient.at(lookup.position, 0)};
    });
    return;
  }
  GradientBlock block;
  std::transform(first, end, terms, [&](const Lookup& lookup) {
    if (!block.holds(lookup.bag)) block = GradientBlock::around(layout, piece, lookup.bag);
    return Term{lookup.key, 1, block.first_row + ((lookup.bag - block.first_bag) * block.stride)};
  });
  const bool is_weighted = piece.batch.weights != nullptr || layout.pooling == Pooling::kMean;
  if (!is_weighted || piece.gradient.type == FloatType::kFloat64) return;
  for (; first != end; ++first) {
    (terms++)->weight = weight_of<float>(layout.pooling, piece.batch, *first);
  }
}

void TermWindow::stage(int64_t first) {
  range_ = {first, std::min(first + kTerms, end_of_terms_)};
  const int64_t count = std::min(range_.end + kDistance, end_of_terms_) - first;
  terms_.copy({first, first + count}, staged_.data());
  std::fill(staged_.begin() + count, staged_.begin() + (range_.end - first) + kDistance,
            staged_[count - 1]);
}

}  // namespace rowpool::cpu
