#pragma once

#include <cstddef>
#include <cstdint>

#include "core/norm.h"
#include "gpu/kernels/grouping.h"
#include "gpu/primitives/formats.h"
#include "gpu/primitives/lane_group.h"

namespace rowpool::gpu {

template <class Setting>
struct RenormArgs {
  Grouping grouping;
  Table table;
  std::byte* storage;
  BasicNormLimit<Setting> limit;
  int32_t lanes_log2;
};

// A lane group for each sorted entry. Only a row's first entry acts, so the row is scaled once.
template <class Scalar, class Setting>
ROWPOOL_KERNEL(kBlockThreads, 2)
void renorm_rows(const RenormArgs<Setting> args) {
  if (!args.grouping.is_usable()) return;
  const Table& table = args.table;
  const LaneGroup group(args.lanes_log2);
  const int32_t entry = (block_index() * group.count_in(kBlockThreads)) + group.index();
  const uint32_t key = args.grouping.key_at(entry);
  const bool acts = key != kNoKey && key != args.grouping.key_at(entry - 1);

  const auto for_each_quad = [&](int32_t dim, const auto& visit) {
    for (int column = group.lane() * kQuad; column < dim; column += group.size() * kQuad) {
      const int column_bytes = column * element_bytes(table.type);
      std::byte* at = args.storage + table.row_offset(key) + column_bytes;
      const auto stored = AnyQuad<Scalar>::template load<Mutable>(table.type, at, dim - column);
      visit(at, dim - column, stored.decode(table.type));
    }
  };
  const auto join = [&](Scalar a, Scalar b) { return args.limit.join(a, b); };

  Scalar joined = 0;
  for_each_quad(acts ? table.dim : 0, [&](std::byte* /*at*/, int /*count*/, Quad<Scalar> quad) {
    ROWPOOL_UNROLL
    for (const Scalar value : quad.at) joined = join(joined, args.limit.term(value));
  });
  const Scalar factor = args.limit.factor(group.reduce(joined, join));
  for_each_quad(acts && factor != 1 ? table.dim : 0,
                [&](std::byte* at, int count, Quad<Scalar> quad) {
                  quad.scale(factor);
                  store_as<Mutable>(table.type, at, count, quad);
                });
}

}  // namespace rowpool::gpu
