#pragma once

#include <exception>
#include <memory>
#include <new>

#include "core/error.h"
#include "ops/backend.h"
#include "rowpool/rowpool.h"

// The handles. Each shares its device, so that they can be destroyed in any order.

struct rowpool_context {
  rowpool_backend backend;
  int32_t index;
  std::shared_ptr<const rowpool::Device> device;
};

struct rowpool_faults {
  rowpool_context context;
  std::unique_ptr<rowpool::FaultRecord> record;
};

struct rowpool_tables {
  rowpool_context context;
  rowpool::TableLayout layout;
  std::unique_ptr<rowpool::TableKernels> kernels;
};

namespace rowpool {

rowpool_status set_last_error(rowpool_status status, const char* function,
                              const char* message) noexcept;

// Runs the body of a C entry point, so that no exception leaves the library.
template <class Body>
rowpool_status guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return ROWPOOL_OK;
  } catch (const Error& error) {
    return set_last_error(error.status(), function, error.what());
  } catch (const std::bad_alloc&) {
    return set_last_error(ROWPOOL_OUT_OF_MEMORY, function, "out of host memory");
  } catch (const std::exception& error) {
    return set_last_error(ROWPOOL_INTERNAL_ERROR, function, error.what());
  } catch (...) {
    return set_last_error(ROWPOOL_INTERNAL_ERROR, function, "the thread pool threw an exception");
  }
}

// The record behind an optional handle, which must belong to the device of `context`.
FaultRecord* check_faults(const rowpool_faults* faults, const rowpool_context& context);

}  // namespace rowpool
