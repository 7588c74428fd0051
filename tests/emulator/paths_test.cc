// The paths that the library takes under the traits of ROWPOOL_EMULATOR_VENDOR, as ROWPOOL_LOG
// tells them.

#include <cstdlib>
#include <map>
#include <sstream>
#include <string>

#include "conformance/harness/float64.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/tester.h"
#include "emulator/traits.h"

namespace conformance {
namespace {

const rowpool::gpu::VendorTraits& vendor() { return rowpool::emulator::traits(); }

struct KernelUse {
  int launches;
  int64_t blocks;  // Of the last.
  std::map<int, int64_t> bytes_by_width;
};

using Uses = std::map<std::string, KernelUse>;

// A launch is logged as "NAME: N blocks of M", and then as "bytes loaded: N by 1, N by 2" and so
// on.
Uses uses_in(const std::function<void()>& calls) {
  testing::internal::CaptureStderr();
  calls();
  std::istringstream log(testing::internal::GetCapturedStderr());
  Uses uses;
  KernelUse* latest = nullptr;
  for (std::string line; std::getline(log, line);) {
    const size_t begin = std::string("rowpool: emulator ").size();
    const size_t colon = line.rfind(':');
    std::istringstream numbers(line.substr(colon + 1));
    if (line.find(" blocks of ") != std::string::npos) {
      latest = &uses[line.substr(begin, colon - begin)];
      ++latest->launches;
      numbers >> latest->blocks;
    } else if (latest != nullptr && line.find("bytes loaded") != std::string::npos) {
      int64_t bytes = 0;
      int width = 0;
      for (std::string by; numbers >> bytes >> by >> width; numbers.ignore()) {
        latest->bytes_by_width[width] += bytes;
      }
    }
  }
  return uses;
}

// Whether a kernel loaded at least `bytes` at this width, or at the vendor's widest, and nothing
// element by element.
testing::AssertionResult loads_vectors(const KernelUse& use, int64_t bytes, int width = 16) {
  const std::map<int, int64_t>& loaded = use.bytes_by_width;
  if (loaded.at(std::min(width, vendor().widest_load)) >= bytes &&
      loaded.at(1) + loaded.at(2) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "bytes by width: " << testing::PrintToString(loaded);
}

class Paths : public testing::Test {
 protected:
  // The library reads it once.
  static void SetUpTestSuite() { setenv("ROWPOOL_LOG", "1", 1); }  // NOLINT(concurrency-mt-unsafe)

  static Device device() { return all_devices().back(); }
  static Tester tester() { return Tester(device()).row_alignment(16); }
};

constexpr rowpool_dtype kHalfTypes[] = {ROWPOOL_FLOAT16, ROWPOOL_BFLOAT16};
constexpr int64_t kDim = 128;
constexpr int64_t kRowBytes = 2 * kDim;
constexpr int64_t kIds = 40;

TEST_F(Paths, TheDevicesHaveTheVendorsWarps) {
  const auto expect_lanes = [](const Device& each, int lanes) {
    EXPECT_EQ(rowpool_context_device_name(Queue::shared(each).context.get()),
              "emulator, " + std::to_string(lanes) + " lanes");
  };
  expect_lanes({ROWPOOL_BACKEND_GPU, 0, "emulator"}, vendor().narrowest_warp);
  expect_lanes(device(), vendor().widest_warp);
}

TEST_F(Paths, HalvesAreLookedUpInVectors) {
  for (const rowpool_dtype type : kHalfTypes) {
    SCOPED_TRACE(type);
    Tester problem = tester().table(50, kDim, type).output(type).bags({kIds / 2, kIds / 2});
    const auto forward = [&] { Tester(problem).forward_only().check(); };
    EXPECT_TRUE(loads_vectors(uses_in(forward).at("pool_bags"), kIds * kRowBytes));
    problem.pooling(ROWPOOL_POOLING_NONE);
    EXPECT_TRUE(loads_vectors(uses_in(forward).at("copy_rows"), kIds * kRowBytes));
    const Uses single = uses_in([&] { problem.check_embedding(); });
    EXPECT_TRUE(loads_vectors(single.at("gather_units"), kIds * kRowBytes));
  }
}

TEST_F(Paths, HalvesAreTrainedInVectors) {
  for (const rowpool_dtype type : kHalfTypes) {
    const Uses uses = uses_in(
        [&] { tester().table(kIds, kDim, type).gradient(type).runs(Integers(kIds, 1)).check(); });
    // Each row and its gradient, four columns at a time.
    EXPECT_TRUE(loads_vectors(uses.at("update_tiles, plain"), 2 * kIds * kRowBytes, 8)) << type;
  }
}

TEST_F(Paths, HalvesAreRotatedInVectors) {
  for (const rowpool_dtype type : kHalfTypes) {
    RopeProblem problem = plain_rope(type, ROWPOOL_PAIRING_HALVES, kDim, kDim);
    problem.tensors = {{kIds, kDim}};
    const int64_t bytes = problem.tokens() * kIds * kRowBytes;
    for (const RopeProblem& each : {problem, with_frequencies(problem)}) {
      const Uses uses = uses_in([&] { check_rope(device(), each); });
      ASSERT_EQ(uses.size(), 1U);
      EXPECT_TRUE(loads_vectors(uses.begin()->second, bytes)) << each;
    }
  }
}

TEST_F(Paths, MisalignedHalvesAreSeenNotToTakeVectors) {
  const Uses uses = uses_in([&] {
    tester().table(50, kDim, ROWPOOL_FLOAT16).storage_shift(1).bags({kIds}).forward_only().check();
  });
  EXPECT_FALSE(loads_vectors(uses.at("pool_bags"), kIds * kRowBytes));
}

TEST_F(Paths, ThePlanAndTheUpdateFollowTheVendorsRules) {
  constexpr int64_t kCount = 9000;
  const Uses uses = uses_in([&] { tester().table(300, 4).id_counts({kCount}, 100).check(); });
  const int64_t tiles = (kCount / (int64_t{256} * vendor().sort_items)) + 1;
  const KernelUse& passes = uses.at("sort_passes");
  EXPECT_EQ(passes.launches, vendor().joins_sort_passes ? 1 : 2);
  EXPECT_EQ(passes.launches * passes.blocks, 2 * tiles);
  constexpr int kMultiprocessors = 4;
  const int halved_tiles = 3 * vendor().sharing_blocks * kMultiprocessors / 8;
  EXPECT_EQ(uses.at("update_tiles, plain").blocks,
            (kCount / vendor().tile_entries) + 1 + halved_tiles);
}

TEST_F(Paths, Float64FollowsTheVendor) {
  ASSERT_EQ(has_float64(device()), vendor().has_double);
  const rowpool_status expected = vendor().has_double ? ROWPOOL_OK : ROWPOOL_UNSUPPORTED;
  const RopeCall rope(Queue::shared(device()),
                      plain_rope(ROWPOOL_FLOAT64, ROWPOOL_PAIRING_HALVES, 4, 4));
  EXPECT_EQ(rope.run(), expected);

  // A copy needs no arithmetic, but a scale does.
  EmbeddingCalls calls(device(), {{2, 4}, ROWPOOL_POOLING_NONE}, {{1}, {0, 1}});
  calls.table.write({1, 2, 3, 4, 5, 6, 7, 8});
  calls.embedding.dim = calls.forward_args.table_stride = calls.forward_args.output_stride = 2;
  calls.embedding.dtype = calls.forward_args.output_dtype = ROWPOOL_FLOAT64;
  require_ok(calls.forward());
  EXPECT_EQ(calls.output.read(), (Values{5, 6, 7, 8}));
  const double scale = 2;
  calls.embedding.scale = &scale;
  EXPECT_EQ(calls.forward(), expected);
}

}  // namespace
}  // namespace conformance
