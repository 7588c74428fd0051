#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/update_args.h"

namespace rowpool::gpu {

// A term of a row's gradient: a row of numbers, times a scale.
template <class Scalar>
struct alignas(16) Term {
  const std::byte* data;  // Null if the blocks have changed since the plan.
  Scalar scale;
};

// The term of an entry whose id is in `bag`, and its table.
template <class Scalar, bool kPlain>
ROWPOOL_DEVICE Term<Scalar> find_term(const UpdateArgs& args, Entry entry, int32_t bag,
                                      int32_t& table) {
  return args.with_piece(entry.position, [&](const GradientPiece& piece) -> Term<Scalar> {
    const Batch& batch = piece.batch;
    const uint32_t own = entry.position - piece.first_position;
    const auto* weights = static_cast<const Scalar*>(batch.weights);
    Scalar scale = weights == nullptr ? 1 : load_read_only(weights + own);
    if (args.pooling == Pooling::kMean) {
      const uint32_t length = repaired_offset(batch, bag + 1) - repaired_offset(batch, bag);
      scale /= static_cast<Scalar>(batch.divisor(bag, length));
    }
    const auto& [data, stride, type] = piece.gradient;
    const auto at = [&, first = data, bytes_each = element_bytes(type)](int64_t offset) {
      return Term<Scalar>{first + (offset * bytes_each), scale};
    };
    if (!kPlain && batch.has_blocks()) {
      const BagPlace place = batch.place_of(bag);
      table = args.layout.feature(place.feature).table;
      const Table shape = args.layout.table(table);
      const int64_t offset = batch.result_offset(place, {}, shape.dim, 0);
      const bool is_as_planned = offset != kInBadBlock && entry.key - shape.first_key < shape.rows;
      if (is_as_planned) return at(offset);
      args.faults.report(batch.block_fault(ROWPOOL_OPERATOR_TABLES_UPDATE, table, place.block));
      return {nullptr, 0};
    }
    const uint32_t index = piece.by_batch_size.quotient(bag);
    const Feature feature = args.layout.feature(static_cast<int32_t>(index));
    table = feature.table;
    const uint32_t row = args.pooling == Pooling::kNone ? own : bag - (index * batch.batch_size);
    return at((row * stride) + feature.first_column);
  });
}

// Every `step`th term from `begin` up to `end`.
struct TermRange {
  uint32_t begin;
  uint32_t end;
  uint32_t step;
};

// How terms are read.
template <class Format>
struct PlainTerms {
  using Scalar = typename Format::Scalar;
  static constexpr bool kIsPlain = true;
  static constexpr int kQuadWords = element_bytes(Format::kType);

  ROWPOOL_DEVICE static FloatType type() { return Format::kType; }
  ROWPOOL_DEVICE static bool exists(const std::byte* /*data*/) { return true; }

  template <class Share>
  ROWPOOL_DEVICE static auto decode(const Share& share) {
    return share.decode(type());
  }
};

template <class SumScalar>
struct AnyTerms {
  using Scalar = SumScalar;
  static constexpr bool kIsPlain = false;
  static constexpr int kQuadWords = 2 * sizeof(Scalar);  // As stored, and decoded.

  FloatType stored;
  Scalar limit;

  [[nodiscard]] ROWPOOL_DEVICE FloatType type() const { return stored; }
  ROWPOOL_DEVICE static bool exists(const std::byte* data) { return data != nullptr; }

  template <class Share>
  [[nodiscard]] ROWPOOL_DEVICE auto decode(const Share& share) const {
    auto values = share.decode(stored);
    if (limit == 0) return values;
    ROWPOOL_UNROLL
    for (Scalar& value : values.at) value = clamp(value, -limit, limit);
    return values;
  }
};

// Adds, in order, the stripes that lie `offset` bytes into each term. `count` is as in Stripes.
template <int kQuads, class Memory, int kWordsInFlight = 16, class Reading, class TermAt>
ROWPOOL_DEVICE auto sum_terms(const Reading& reading, TermRange terms, int64_t offset, int count,
                              const TermAt& term_at) {
  using Scalar = typename Reading::Scalar;
  using Share = Stripes<Scalar, kQuads, Reading::kIsPlain>;
  constexpr int kInFlight = clamp(kWordsInFlight / (kQuads * Reading::kQuadWords), 1, 4);
  typename Share::Decoded sum{};
  if (count <= 0) return sum;
  Share shares[kInFlight];
  ROWPOOL_NO_UNROLL
  for (uint32_t first = terms.begin; first < terms.end; first += kInFlight * terms.step) {
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      // If the compiler saw that both loops test the same, it would join them, and wait for each.
      const uint32_t index = first + (i * terms.step);
      const int wanted = i == 0 ? count : known_late(index < terms.end ? count : 0);
      const std::byte* data = term_at(wanted > 0 ? index : first).data;
      shares[i].template load<Memory>(reading.type(), offset_by(data, offset),
                                      Reading::exists(data) ? wanted : 0);
    }
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      const uint32_t index = first + (i * terms.step);
      if (i > 0 && index >= terms.end) break;
      sum.add(reading.decode(shares[i]), term_at(index).scale);
    }
  }
  return sum;
}

// Under max pooling, a term counts only in the columns that its id won.
struct Contestant {
  int32_t bag;
  uint32_t position;
};

template <class Scalar, int kQuads, bool kPlain>
ROWPOOL_DEVICE auto sum_won_terms(const UpdateArgs& args, TermRange range, int32_t column,
                                  int count, const Term<Scalar>* terms,
                                  const Contestant* contestants) {
  using Share = Stripes<Scalar, kQuads, kPlain>;
  const FloatType type = args.first_piece.gradient.type;
  const int32_t dim = args.layout.only_table.dim;
  const int32_t* all_winners = args.first_piece.batch.winners;
  typename Share::Decoded sum{};
  if (count <= 0) return sum;
  Share share;
  Stripes<float, kQuads, kPlain> winners;
  ROWPOOL_NO_UNROLL
  for (uint32_t index = range.begin; index < range.end; index += range.step) {
    const auto [bag, position] = contestants[index];
    winners.template load<ReadOnly>(
        FloatType::kFloat32,
        reinterpret_cast<const std::byte*>(all_winners + (int64_t{bag} * dim) + column), count);
    share.template load<ReadOnly>(type, terms[index].data + (int64_t{column} * element_bytes(type)),
                                  count);
    const auto won = winners.decode(FloatType::kFloat32);
    const auto values = share.decode(type);
    ROWPOOL_UNROLL
    for (int i = 0; i < Share::kColumns; ++i) {
      if (bit_cast<uint32_t>(won.at[i]) == position) sum.at[i] += values.at[i];
    }
  }
  return sum;
}

}  // namespace rowpool::gpu
