#include "conformance/harness/spoilers.h"

#include <random>

namespace conformance {

std::vector<std::pair<const char*, Spoiler>> offset_spoilers(rowpool_dtype dtype) {
  const int64_t most = dtype == ROWPOOL_INT32 ? INT32_MAX : INT64_MAX;
  const int64_t wrap = dtype == ROWPOOL_INT32 ? int64_t{1} << 30 : int64_t{1} << 32;
  const auto rewrite = [](const std::function<int64_t(int64_t, int64_t)>& rule) -> Spoiler {
    return [rule](Batch& batch) {
      for (int64_t at = 0; at <= batch.num_bags(); ++at) {
        batch.offsets[at] = rule(at, batch.num_ids());
      }
    };
  };
  return {{"falling", [](Batch& batch) { batch.offsets[4] = batch.offsets[3] - 1; }},
          {"last falls", [](Batch& batch) { batch.offsets.back() = 0; }},
          {"negative", [](Batch& batch) { batch.offsets[7] = -1; }},
          {"most negative", [=](Batch& batch) { batch.offsets[5] = -most - 1; }},
          {"last is negative", [](Batch& batch) { batch.offsets.back() = -5; }},
          {"overrun by one", [](Batch& batch) { batch.offsets.back() = batch.num_ids() + 1; }},
          {"overrun by far", [=](Batch& batch) { batch.offsets.back() = most; }},
          {"sound in the low bits", [=](Batch& batch) { batch.offsets[6] += wrap; }},
          {"first is not zero", [](Batch& batch) { batch.offsets[0] = 1; }},
          {"first is negative", [](Batch& batch) { batch.offsets[0] = -1; }},
          {"alternating", rewrite([](int64_t at, int64_t ids) { return at % 2 * ids; })},
          {"random", rewrite([random = std::mt19937(dtype)](int64_t, int64_t ids) mutable {
             return static_cast<int64_t>(random() % (ids + 20)) - 10;
           })}};
}

}  // namespace conformance
