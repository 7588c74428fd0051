#include "conformance/harness/embedding_reference.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace conformance {
namespace {

// For each output row. A bad id counts in a mean, and the padding id does not.
Values divisors_of(const Embedding& embedding, const Batch& batch) {
  Values divisors(embedding.output_rows(batch), 0);
  if (embedding.pooling == ROWPOOL_POOLING_MEAN) {
    for (const Use& use : uses_of(embedding, batch)) {
      divisors[use.output_row] += use.is_padding ? 0 : 1;
    }
  }
  for (double& divisor : divisors) divisor = std::max(divisor, 1.0);
  return divisors;
}

Estimates look_up(const Embedding& embedding, const Rows& table, const Batch& batch) {
  const int64_t dim = embedding.table.dim;
  const rowpool_dtype dtype = embedding.table.dtype;
  const double scale = embedding.options.scale.value_or(1);
  const double roundoff = scale == 1 ? 0 : 3 * roundoff_of(dtype);
  const std::vector<Use> uses = uses_of(embedding, batch);
  Estimates output;
  for (int64_t layer = 0; layer < embedding.options.layers(); ++layer) {
    for (const Use& use : uses) {
      const int64_t row = (layer * embedding.table.rows) + use.row;
      const double bias = use.row < 0 ? 0 : table.biases[row];
      for (int64_t column = 0; column < dim; ++column) {
        const auto [value, error] =
            copy_of(dtype, use.row < 0 ? 0 : table.values[(row * dim) + column], bias);
        const double parts = std::abs(value - bias) + std::abs(bias);
        output.push_back({scale * value, std::abs(scale) * (error + (roundoff * parts))});
      }
    }
  }
  return output;
}

Estimates pool_sums(const Embedding& embedding, const Rows& table, const Batch& batch) {
  const int64_t dim = embedding.table.dim;
  std::vector<Sum> sums(batch.num_bags() * dim);
  for (const Use& use : uses_of(embedding, batch)) {
    for (int64_t column = 0; use.trains() && column < dim; ++column) {
      sums[(use.output_row * dim) + column].add_element(
          use.weight, table.values[(use.row * dim) + column], table.biases[use.row]);
    }
  }
  const Values divisors = divisors_of(embedding, batch);
  Estimates output(sums.size());
  for (size_t at = 0; at < sums.size(); ++at) {
    output[at] = sums[at].estimate(/*has_quotients=*/false, 1 / divisors[at / dim],
                                   roundoff_of(embedding.table.dtype));
  }
  return output;
}

EmbeddingOutput pool_greatest(const Embedding& embedding, const Values& table, const Batch& batch) {
  const int64_t dim = embedding.table.dim;
  EmbeddingOutput output{Estimates(batch.num_bags() * dim), Integers(batch.num_bags() * dim, -1)};
  for (const Use& use : uses_of(embedding, batch)) {
    for (int64_t column = 0; !use.is_padding && column < dim; ++column) {
      const double value = use.row < 0 ? 0 : table[(use.row * dim) + column];
      double& best = output.values[(use.output_row * dim) + column].value;
      int64_t& winner = output.winners[(use.output_row * dim) + column];
      if (winner == -1 || value > best || (std::isnan(value) && !std::isnan(best))) {
        best = value;
        winner = use.position;
      }
    }
  }
  return output;
}

double norm_of(const double* row, int64_t dim, double p) {
  double total = 0;
  for (int64_t column = 0; column < dim; ++column) {
    const double size = std::abs(row[column]);
    if (std::isnan(size) && p != 0) return kNan;
    if (std::isinf(p)) {
      total = std::max(total, size);
    } else if (size != 0) {
      total += std::pow(size, p);
    }
  }
  return p == 0 || std::isinf(p) ? total : std::pow(total, 1 / p);
}

}  // namespace

std::vector<Use> uses_of(const Embedding& embedding, const Batch& batch) {
  const int64_t first_id = embedding.options.first_id.value_or(0);
  std::vector<Use> uses;
  for (int64_t bag = 0; bag < batch.num_bags(); ++bag) {
    for (int64_t position = batch.offsets[bag]; position < batch.offsets[bag + 1]; ++position) {
      const int64_t id = batch.ids[position];
      const bool inside = id >= first_id && id - first_id < embedding.table.rows;
      uses.push_back({position, embedding.has_bags() ? bag : position, inside ? id - first_id : -1,
                      id == embedding.options.padding_id,
                      batch.weights.empty() ? 1 : batch.weights[position]});
    }
  }
  return uses;
}

EmbeddingOutput reference_output(const Embedding& embedding, const Rows& table,
                                 const Batch& batch) {
  if (embedding.pooling == ROWPOOL_POOLING_MAX) {
    return pool_greatest(embedding, table.values, batch);
  }
  return {(embedding.has_bags() ? pool_sums : look_up)(embedding, table, batch), {}};
}

Estimates reference_table_gradient(const Embedding& embedding, const Batch& batch,
                                   const Integers& winners) {
  const int64_t rows = embedding.table.rows;
  const int64_t dim = embedding.table.dim;
  const EmbeddingOptions& options = embedding.options;
  const Values divisors = divisors_of(embedding, batch);
  std::vector<Sum> sums(options.layers() * rows * dim);
  Values hits(rows, 0);
  for (const Use& use : uses_of(embedding, batch)) {
    if (!use.trains()) continue;
    ++hits[use.row];
    for (int64_t layer = 0; layer < options.layers(); ++layer) {
      for (int64_t column = 0; column < dim; ++column) {
        const int64_t from = ((layer * batch.num_ids() + use.output_row) * dim) + column;
        if (embedding.pooling == ROWPOOL_POOLING_MAX && winners[from] != use.position) continue;
        sums[((layer * rows + use.row) * dim) + column].add(use.weight * batch.gradient[from] /
                                                            divisors[use.output_row]);
      }
    }
  }
  Estimates gradient(sums.size());
  for (size_t at = 0; at < sums.size(); ++at) {
    const double frequency = options.by_frequency ? std::max(hits[at / dim % rows], 1.0) : 1;
    gradient[at] = sums[at].estimate(embedding.pooling == ROWPOOL_POOLING_MEAN,
                                     options.scale.value_or(1) / frequency,
                                     roundoff_of(embedding.table.dtype));
  }
  return gradient;
}

Estimates reference_weights_gradient(const Embedding& embedding, const Values& table,
                                     const Batch& batch) {
  const int64_t dim = embedding.table.dim;
  Estimates gradient(batch.weights.size());
  for (const Use& use : uses_of(embedding, batch)) {
    if (!use.trains() || gradient.empty()) continue;
    Sum sum;
    for (int64_t column = 0; column < dim; ++column) {
      sum.add(table[(use.row * dim) + column] * batch.gradient[(use.output_row * dim) + column]);
    }
    gradient[use.position] =
        sum.estimate(/*has_quotients=*/false, 1, roundoff_of(embedding.table.dtype));
  }
  return gradient;
}

Estimates reference_renorm(const Embedding& embedding, const Values& table, const Batch& batch,
                           double max_norm, double norm_type) {
  constexpr double kEpsilon = 1e-7;
  const int64_t dim = embedding.table.dim;
  const double roundoff = static_cast<double>(dim + 32) * roundoff_of(embedding.table.dtype);
  std::set<int64_t> rows;
  for (const Use& use : uses_of(embedding, batch)) rows.insert(use.row);
  rows.erase(-1);
  Estimates after = unchanged(table);
  for (const int64_t row : rows) {
    const double norm = norm_of(&table[row * dim], dim, norm_type);
    if (std::isnan(norm) || norm * (1 + roundoff) <= max_norm) continue;
    // So close to the limit, a row may be scaled or not.
    const double doubt = norm * (1 - roundoff) <= max_norm ? roundoff + (kEpsilon / norm) : 0;
    for (int64_t column = 0; column < dim; ++column) {
      Estimate& element = after[(row * dim) + column];
      element.value *= max_norm / (norm + kEpsilon);
      element.error = (roundoff + doubt) * std::abs(element.value);
    }
  }
  return after;
}

}  // namespace conformance
