#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(RandomProblems);

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}

  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  // Each power of two is about as likely as the next.
  int up_to_bits(int bits) { return 1 + below(int64_t{1} << below(bits + 1)); }
  int rarely_below(int limit) { return one_in(3) ? below(limit) : 0; }

 private:
  std::mt19937 random_;
};

void choose_tables(Dice& dice, Tester& tester) {
  const rowpool_pooling pooling = kPoolings[dice.below(3)];
  const int count = 1 + dice.below(4);
  int64_t dim = 0;
  for (int table = 0; table < count; ++table) {
    if (dim == 0 || pooling != ROWPOOL_POOLING_NONE) {
      dim = dice.up_to_bits(6);
      dim <<= dice.below(4);
    }
    const int rows = dice.up_to_bits(8);
    tester.table(rows, dim, kFloatTypes[dice.below(3)]);
  }
  std::vector<int32_t> features(dice.below(6));
  for (int32_t& table : features) table = dice.below(count);
  tester.pooling(pooling).features(features);
}

void choose_batches(Dice& dice, Tester& tester) {
  Integers lengths(dice.up_to_bits(7));
  const int longest = dice.up_to_bits(4);
  for (int64_t& length : lengths) length = dice.below(longest + 1);
  if (dice.one_in(4)) lengths[dice.below(static_cast<int64_t>(lengths.size()))] = dice.below(700);
  tester.bags(lengths)
      .weighted(dice.one_in(2))
      .pruned(dice.rarely_below(10) / 10.0)
      .spare_ids(dice.rarely_below(300));
  tester.inexact(dice.one_in(2)).pieces(1 + dice.rarely_below(3)).steps(1 + dice.rarely_below(2));
  if (!dice.one_in(5)) {
    tester.poisoned(dice.one_in(3));
    return;
  }
  tester.spoil([&dice](Batch& batch) {
    for (int64_t at = 0; at < batch.offsets.back(); ++at) {
      if (dice.one_in(20)) batch.ids[at] = dice.one_in(2) ? -2 - at : 256 + at;
    }
  });
}

void choose_layout(Dice& dice, Tester& tester) {
  tester.output(kFloatTypes[dice.below(3)]).gradient(kFloatTypes[dice.below(3)]);
  tester.ids(kIndexTypes[dice.below(2)])
      .offsets(kIndexTypes[dice.below(2)])
      .batch_shift(dice.rarely_below(4));
  tester.storage_shift(dice.rarely_below(8))
      .table_gap(dice.rarely_below(8))
      .tables_reversed(dice.one_in(2));
  tester.matrix_shift(dice.rarely_below(8)).matrix_gap(dice.rarely_below(9));
}

TEST_P(RandomProblems, MatchTheReference) {
  constexpr uint32_t kProblems = 150;
  // Devices get different problems, which widens the search at no cost.
  const uint32_t first = kProblems * (GetParam().backend + GetParam().index);
  for (uint32_t seed = first; seed < first + kProblems; ++seed) {
    Dice dice(seed);
    Tester tester(GetParam());
    choose_tables(dice, tester);
    choose_batches(dice, tester);
    choose_layout(dice, tester);
    tester.optimizer(kOptimizers[dice.below(2)]).rounding(dice.below(2)).seed(seed).check();
  }
}

}  // namespace
}  // namespace conformance
