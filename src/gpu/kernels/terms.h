#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/kernels/update_args.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

// A term of a row's gradient: a row of numbers, times a scale.
template <class Scalar>
struct alignas(16) Term {
  const std::byte* data;
  Scalar scale;
};

// The term of the id at `position`, and where it came from.
template <class Scalar>
ROWPOOL_DEVICE Term<Scalar> find_term(const UpdateArgs& args, uint32_t position, Origin& origin) {
  const GradientPiece piece = args.piece_at(position);
  const Batch& batch = piece.batch;
  position -= piece.first_position;
  origin = piece.origins[position];
  const auto* weights = static_cast<const Scalar*>(batch.weights);
  Scalar scale = weights == nullptr ? 1 : load_read_only(weights + position);
  if (args.mean) {
    const int32_t bag = (origin.feature * batch.batch_size) + origin.row;
    const auto length = static_cast<uint32_t>(load_offset(batch, bag + 1)) -
                        static_cast<uint32_t>(load_offset(batch, bag));
    scale /= static_cast<Scalar>(batch.divisor(bag, length));
  }
  return {piece.gradient.at(origin.row, args.layout.feature(origin.feature).first_column), scale};
}

// Adds the quad that lies `offset` bytes into each term, in order. `count` is as in Piece::load.
template <class Format, class Memory, bool kWide, class TermAt>
ROWPOOL_DEVICE auto sum_terms(Range terms, int64_t offset, int count, const TermAt& term_at) {
  using TermPiece = Piece<Format, kQuad>;
  constexpr int kInFlight = kWide ? kRowsInFlight * 4 / larger(TermPiece::kWords, 4) : 1;
  typename TermPiece::Decoded sum{};
  if (count <= 0) return sum;
  ROWPOOL_NO_UNROLL
  for (uint32_t first = terms.begin; first < terms.end; first += kInFlight) {
    TermPiece pieces[kInFlight] = {};
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i > 0 && first + i >= terms.end) break;
      pieces[i] = TermPiece::template load<Memory, kWide>(term_at(first + i).data + offset, count);
    }
    ROWPOOL_UNROLL
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (i > 0 && first + i >= terms.end) break;
      pieces[i].add_to(sum, term_at(first + i).scale);
    }
  }
  return sum;
}

// Under max pooling, a term counts only in the columns that its id won.
struct Contestant {
  int32_t bag;
  int32_t position;
};

template <class Format>
ROWPOOL_DEVICE auto sum_won_terms(const UpdateArgs& args, Range range, int32_t column, int count,
                                  const Term<typename Format::Scalar>* terms,
                                  const Contestant* contestants) {
  using TermPiece = Piece<Format, kQuad>;
  const int64_t dim = args.layout.only_table.dim;
  const int column_bytes = column * TermPiece::kElementBytes;
  typename TermPiece::Decoded sum{};
  for (uint32_t index = range.begin; index < range.end; ++index) {
    const auto [bag, position] = contestants[index];
    const int32_t* winners = args.only_piece.batch.winners + (bag * dim) + column;
    const auto won =
        load_words<ReadOnly, kQuad, 4>(reinterpret_cast<const std::byte*>(winners), count * 4);
    const auto piece = TermPiece::template load<ReadOnly>(terms[index].data + column_bytes, count);
    ROWPOOL_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (won.at[i] == static_cast<uint32_t>(position)) sum.at[i] += piece[i];
    }
  }
  return sum;
}

}  // namespace rowpool::gpu
