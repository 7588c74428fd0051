// How the Cambricon kernels share their work: among the cores, and between a core's pipes.

#include <algorithm>

#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"
#include "watch.h"

namespace conformance {
namespace {

using bang_model::Watch;
using bang_model::Work;

class BangSharing : public testing::Test {
 protected:
  // A launch lasts as long as its busiest core. This is the share of that time that the cores use.
  [[nodiscard]] double evenness() const {
    int64_t used = 0;
    int64_t offered = 0;
    for (const std::vector<Work>& launch : watch.launches) {
      int64_t most = 0;
      for (const Work& core : launch) {
        used += core.off_chip_bytes;
        most = std::max(most, core.off_chip_bytes);
      }
      offered += most * static_cast<int64_t>(launch.size());
    }
    return static_cast<double>(used) / static_cast<double>(offered);
  }

  // The share of the vector arithmetic that runs beside a copy.
  [[nodiscard]] double overlap() const {
    int64_t beside = 0;
    int64_t all = 0;
    for (const std::vector<Work>& launch : watch.launches) {
      for (const Work& core : launch) {
        beside += core.elements_beside_a_copy;
        all += core.vector_elements;
      }
    }
    return static_cast<double>(beside) / static_cast<double>(all);
  }

  [[nodiscard]] static RopeProblem rope_of(int64_t batch_size, int64_t length, int64_t heads) {
    RopeProblem problem = plain_rope(ROWPOOL_FLOAT16, ROWPOOL_PAIRING_HALVES, 128, 128);
    problem.batch_size = batch_size;
    problem.length = length;
    for (RopeTensor& tensor : problem.tensors) tensor.heads = heads;
    return problem;
  }

  static constexpr double kEven = 0.8;

  Device card = all_devices().back();
  Watch watch;
};

TEST_F(BangSharing, ASelectionIsEvenWhicheverAxisIsLong) {
  for (const Selection& selection :
       {Selection{1, 50, 64, 5000}, Selection{5000, 3, 16, 2}, Selection{1, 2, 100000, 1}}) {
    watch.launches.clear();
    check_selection(card, selection);
    EXPECT_GT(evenness(), kEven) << selection.outer << " layers, " << selection.num_ids << " ids";
  }
}

TEST_F(BangSharing, RopeIsEvenForOneTokenAndForMany) {
  for (const RopeProblem& problem : {rope_of(1, 1, 48), rope_of(3, 70, 4), rope_of(8, 1, 32)}) {
    watch.launches.clear();
    check_rope(card, problem);
    EXPECT_GT(evenness(), kEven) << problem;
  }
}

TEST_F(BangSharing, OneLongBagIsEven) {
  Tester(card).table(100, 128).bags({1, 60000, 2}).forward_only().check();
  EXPECT_GT(evenness(), kEven);
}

TEST_F(BangSharing, OneHotRowIsEven) {
  Tester(card).table(3, 256).runs({1, 20000, 2}).adagrad().check();
  EXPECT_GT(evenness(), kEven);
}

TEST_F(BangSharing, PoolingRunsBesideItsCopies) {
  Tester(card).table(100, 128, ROWPOOL_FLOAT16).jagged(600, 20).forward_only().check();
  EXPECT_GT(overlap(), 0.9);
}

TEST_F(BangSharing, RopeRunsBesideItsCopies) {
  check_rope(card, rope_of(2, 96, 8));
  EXPECT_GT(overlap(), 0.9);
}

TEST(BangCores, TheirNumberChangesNoBit) {
  const Tester tester = Tester(all_devices().back())
                            .table(4, 70)
                            .table(300, 33, ROWPOOL_FLOAT16)
                            .bags({3, 2500, 0, 200, 17})
                            .inexact()
                            .weighted()
                            .gradients()
                            .adagrad();
  const Outcome expected = tester.check();
  for (const int clusters : {1, 12}) {
    const Watch watch(clusters);
    const Outcome outcome = tester.check();
    EXPECT_EQ(watch.launches.back().size(), clusters * bang_model::kCoresPerCluster);
    EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
    EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
  }
}

}  // namespace
}  // namespace conformance
