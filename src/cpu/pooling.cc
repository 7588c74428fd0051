#include <algorithm>
#include <array>

#include "cpu/bag_sums.h"
#include "cpu/rows.h"
#include "cpu/span_lookup.h"

// Hands a span's bags to the kernel, as many as the window holds.
namespace rowpool::cpu {
namespace {

template <class Scalar>
class Pooler {
 public:
  explicit Pooler(const SpanLookup& lookup)
      : lookup_(lookup),
        batch_(lookup.problem.batch),
        divides_(lookup.layout.pooling == Pooling::kMean && lookup.span.part == BagPart::kNone),
        sum_(lookup.table, 0, lookup.table.dim) {}

  void pool(int32_t first_bag, int32_t count, const int32_t* starts) const {
    const int32_t most = lookup_.results.has_one_place() ? 1 : count;
    for (int32_t bag = 0; bag < count;) {
      const int32_t* first = starts + bag;
      const int32_t* end = first + 1 + smaller(count - bag, most);
      const int64_t limit = int64_t{*first} + RowWindow::kMostIds;
      if (end[-1] > limit) end = std::upper_bound(first, end, limit);
      const auto fitting = static_cast<int32_t>(end - first - 1);
      if (fitting == 0) {
        pool_long_bag(first_bag + bag, {first[0], first[1]});
      } else {
        pool_short_bags(first_bag + bag, fitting, first);
      }
      lookup_.results.finish(first_bag + bag - lookup_.span.first_bag);
      bag += larger(fitting, 1);
    }
  }

 private:
  static constexpr auto kOnes = [] {
    std::array<Scalar, RowWindow::kMostIds> ones{};
    for (Scalar& one : ones) one = 1;
    return ones;
  }();

  StagedBags stage(const int32_t* starts, int32_t count, const uint32_t* divisors) const {
    lookup_.window.stage({starts[0], starts[count]});
    const auto* weights = static_cast<const Scalar*>(batch_.weights);
    const int id_bytes = batch_.ids.bytes_each();
    const int64_t next = int64_t{starts[count]} + lookup_.window.distance();
    return {lookup_.window, starts,
            count,          weights == nullptr ? kOnes.data() : weights + starts[0],
            divisors,       address_at(batch_.ids.data, next * id_bytes),
            id_bytes};
  }

  void pool_short_bags(int32_t first_bag, int32_t count, const int32_t* starts) const {
    std::array<uint32_t, BagBounds::kMostBags> divisors;
    for (int32_t bag = 0; divides_ && bag < count; ++bag) {
      divisors[bag] = batch_.divisor(first_bag + bag, starts[bag + 1] - starts[bag]);
    }
    const Results& results = lookup_.results;
    sum_(stage(starts, count, divides_ ? divisors.data() : nullptr),
         {results.place(first_bag - lookup_.span.first_bag), results.stride(), results.type()});
  }

  // Adds the sums of its windows, a strip of columns at a time.
  void pool_long_bag(int32_t bag, Range ids) const {
    constexpr int32_t kColumns = 1024;
    const Results& results = lookup_.results;
    std::array<Scalar, kColumns> whole;
    std::array<Scalar, kColumns> part;
    for (int32_t column = 0; column < lookup_.table.dim; column += kColumns) {
      const int32_t width = smaller(lookup_.table.dim - column, kColumns);
      const BagSummer sum(lookup_.table, column, width);
      std::fill_n(whole.begin(), width, 0);
      for (int64_t begin = ids.begin; begin < ids.end; begin += RowWindow::kMostIds) {
        const std::array starts{
            static_cast<int32_t>(begin),
            static_cast<int32_t>(smaller(begin + RowWindow::kMostIds, ids.end))};
        sum(stage(starts.data(), 1, nullptr),
            {reinterpret_cast<std::byte*>(part.data()), 0, kScalarType<Scalar>});
        for (int32_t at = 0; at < width; ++at) whole[at] += part[at];
      }
      const uint32_t divisor = divides_ ? batch_.divisor(bag, ids.end - ids.begin) : 1;
      results.write(bag - lookup_.span.first_bag, column, width, whole.data(), divisor);
    }
  }

  const SpanLookup& lookup_;
  const Batch& batch_;
  bool divides_;
  BagSummer sum_;
};

template <class Scalar>
bool sum_bags_in(const SpanLookup& lookup) {
  const Pooler<Scalar> pooler(lookup);
  return lookup.for_some_bags([&](auto... bags) { pooler.pool(bags...); });
}

}  // namespace

bool sum_bags(const SpanLookup& lookup) {
  return lookup.table.type == FloatType::kFloat64 ? sum_bags_in<double>(lookup)
                                                  : sum_bags_in<float>(lookup);
}

}  // namespace rowpool::cpu
