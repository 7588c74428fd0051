#pragma once

#include "conformance/harness/calls.h"

// The calls on the cache of a descriptor's host tables.
namespace conformance {

// Its workspace starts as garbage.
struct Prefetch : Pinned {
  explicit Prefetch(const Lookup& lookup, int64_t locked_batches = 0);

  [[nodiscard]] rowpool_status run() const;

  const Tables& tables;
  void* stream;
  Buffer workspace;
  rowpool_prefetch_args args;
};

// These two wait for the device.
void prefetch(const Lookup& lookup, int64_t locked_batches = 0);
void flush(const Tables& tables, rowpool_flush_mode mode);

// Zeros without a cache.
rowpool_cache_counts read_counts(const Tables& tables);

// What a flush puts on the host. The flush is then undone, so that changed rows stay changed.
Parameters read_current(const Tables& tables);

}  // namespace conformance
