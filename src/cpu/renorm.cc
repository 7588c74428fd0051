#include "cpu/renorm.h"

#include <algorithm>
#include <array>

#include "cpu/plan.h"
#include "cpu/prefetch.h"
#include "cpu/rows.h"

namespace rowpool::cpu {
namespace {

constexpr int32_t kBlockColumns = 64;

template <class Scalar>
Scalar factor_of(const Table& table, const std::byte* row, ConvertRow decode, NormLimit limit) {
  // A result for each column of a block, so that no addition waits for the one before.
  std::array<Scalar, kBlockColumns> joined{};
  std::array<Scalar, kBlockColumns> block;
  for (int32_t first = 0; first < table.dim; first += kBlockColumns) {
    const int32_t width = smaller(table.dim - first, kBlockColumns);
    decode(row + (int64_t{first} * element_bytes(table.type)), block.data(), width, 1);
    for (int32_t column = 0; column < width; ++column) {
      joined[column] = limit.join(joined[column], limit.term(block[column]));
    }
  }
  for (int32_t half = kBlockColumns / 2; half > 0; half /= 2) {
    for (int32_t column = 0; column < half; ++column) {
      joined[column] = limit.join(joined[column], joined[column + half]);
    }
  }
  return limit.factor(joined[0]);
}

// A row belongs to the share that has its first lookup.
template <class Scalar>
void limit_share(const Table& table, const RenormProblem& problem, Range share) {
  const Lookup* lookups = plan_of(problem).lookups;
  const ConvertRow decode = row_converter(table.type, kScalarType<Scalar>);
  const ConvertRow scale = row_converter(table.type, table.type);
  const auto row_at = [&](int64_t index) {
    return problem.storage + table.row_offset(lookups[index].key);
  };
  const int distance = prefetch_distance(table.row_bytes());
  for (int64_t index = share.begin; index < share.end; ++index) {
    if (index + distance < share.end) {
      prefetch(row_at(index + distance), table.row_bytes());
    }
    if (index > 0 && lookups[index].key == lookups[index - 1].key) continue;
    std::byte* row = row_at(index);
    const auto factor = factor_of<Scalar>(table, row, decode, problem.limit);
    if (factor != 1) scale(row, row, table.dim, factor);
  }
}

}  // namespace

void limit_norms(const Table& table, const Threads& threads, const RenormProblem& problem) {
  const auto limit = table.type == FloatType::kFloat64 ? limit_share<double> : limit_share<float>;
  threads.share(plan_of(problem).header->num_lookups, least_rows_per_task(table.dim),
                [&](Range share) { limit(table, problem, share); });
}

}  // namespace rowpool::cpu
