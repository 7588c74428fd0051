#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "conformance/harness/device.h"
#include "rowpool/rowpool.h"

// The calls that the tuner times, on random data.
namespace selftest {

// The device of the workloads, and the one context through which a profile reaches them.
struct Site;
std::shared_ptr<Site> open_site(const conformance::Device& device);
rowpool_context* context_of(const Site& site);
void* stream_of(const Site& site);

class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  // Only enqueues work, on the site's stream.
  virtual void run() const = 0;
  // A hash of what one run writes, from the same state each time.
  [[nodiscard]] size_t fingerprint() const;

 protected:
  conformance::Buffer result;
};

// Rows are float32.
struct Rows {
  int64_t count;
  int64_t dim;
};

struct Bags {
  int64_t count;  // Of each table.
  int64_t length;
};

// The site must outlive these.
std::unique_ptr<Workload> make_gather(const Site& site, Rows table, int64_t num_ids);
std::unique_ptr<Workload> make_rope(const Site& site, int64_t tokens, int64_t heads, int64_t dim);
std::unique_ptr<Workload> make_lookup(const Site& site, const std::vector<Rows>& tables, Bags bags,
                                      rowpool_pooling pooling);
// Its ids are skewed.
std::unique_ptr<Workload> make_update(const Site& site, Rows table, Bags bags);

}  // namespace selftest
