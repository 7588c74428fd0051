#pragma once

#include <cstdint>
#include <vector>

// How a test sees what the kernels do, and not just their results.
namespace bang_model {

// Not a power of two, so that work seldom divides evenly.
constexpr int kClusters = 3;
constexpr int kCoresPerCluster = 4;

// Of one task.
struct Work {
  int64_t off_chip_bytes = 0;
  int64_t vector_elements = 0;
  int64_t elements_beside_a_copy = 0;  // Those computed while an asynchronous copy was under way.
};

// Records the launches while it lives. A context that is made meanwhile finds so many clusters.
struct Watch {
  explicit Watch(int clusters = kClusters);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  int clusters;
  std::vector<std::vector<Work>> launches;  // Each has an entry for each core.
};

}  // namespace bang_model
