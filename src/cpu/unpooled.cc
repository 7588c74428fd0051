#include <cstring>

#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/span_lookup.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/unpooled.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/readers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// Writes each row with write(from, to).
template <class Write>
HWY_INLINE void write_rows(const SpanLookup& lookup, Range ids, const Write& write) {
  const Results results = lookup.results;
  const int64_t element = element_bytes(results.type());
  const int64_t bytes = lookup.table.dim * element;
  const int64_t padding = (lookup.layout.output_columns * element) - bytes;
  const int64_t row_bytes = lookup.table.row_bytes();
  lookup.window.for_each_row(
      ids, [=](int64_t position, const std::byte* from, const std::byte* later) HWY_ATTR {
        prefetch(later, row_bytes);
        std::byte* to = results.place(position);
        if (HWY_LIKELY(from != nullptr)) {
          write(from, to);
        } else {
          std::memset(to, 0, bytes);
        }
        if (HWY_UNLIKELY(padding != 0)) std::memset(to + bytes, 0, padding);
        results.finish(position);
      });
}

template <class To, class Reader>
HWY_NOINLINE HWY_FLATTEN void decode_rows(const Reader reader, const SpanLookup& lookup,
                                          Range ids) {
  constexpr int64_t kBytesAhead = 16 * kLineBytes;
  const int32_t dim = lookup.table.dim;
  const int64_t bytes = int64_t{dim} * element_bytes(To::kType);
  const typename Reader::Scalar scale = lookup.problem.scale;
  write_rows(lookup, ids, [=](const std::byte* from, std::byte* to) ROWPOOL_CPU_INLINE_LAMBDA {
    prefetch(address_at(to, kBytesAhead), bytes);
    decode_row<To>(reader, from, to, dim, scale);
  });
}

void copy_or_decode(const SpanLookup& lookup, Range ids) {
  const Table& table = lookup.table;
  if (!table.coding.is_set() && table.type == lookup.results.type()) {
    visit_copy<2>(table.row_bytes(), [&](auto copy) HWY_ATTR { write_rows(lookup, ids, copy); });
    return;
  }
  visit_reader(table, [&](auto reader) {
    visit_format<typename decltype(reader)::Scalar>(lookup.results.type(), [&](auto format) {
      decode_rows<decltype(format)>(reader, lookup, ids);
    });
  });
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {

HWY_EXPORT(copy_or_decode);

bool copy_rows(const SpanLookup& lookup) {
  return lookup.for_some_bags([&](int32_t /*first*/, int32_t count, const int32_t* starts) {
    HWY_DYNAMIC_DISPATCH(copy_or_decode)(lookup, {starts[0], starts[count]});
  });
}

}  // namespace rowpool::cpu
#endif
