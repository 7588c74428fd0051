#include "conformance/harness/float64.h"

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "conformance/harness/queue.h"

namespace conformance {

bool has_float64(const Device& device) {
  auto embedding = sized<rowpool_embedding>();
  embedding.rows = 1;
  embedding.dim = 1;
  embedding.dtype = ROWPOOL_FLOAT64;
  embedding.id_dtype = ROWPOOL_INT64;
  size_t bytes = 0;
  const rowpool_status status = rowpool_embedding_query_workspace(
      Queue::shared(device).context.get(), &embedding, ROWPOOL_EMBEDDING_BACKWARD, &bytes);
  if (status == ROWPOOL_UNSUPPORTED) return false;
  require_ok(status);
  return true;
}

bool refuses_type(const Device& device, rowpool_dtype dtype, const std::function<void()>& call) {
  if (dtype != ROWPOOL_FLOAT64 || has_float64(device)) return false;
  try {
    call();
    ADD_FAILURE() << device << " has no float64, but took a call that needs it";
  } catch (const std::runtime_error& refusal) {
    EXPECT_NE(std::string(refusal.what()).find("has no float64"), std::string::npos)
        << refusal.what();
    expect_latest_refusal();
  }
  return true;
}

}  // namespace conformance
