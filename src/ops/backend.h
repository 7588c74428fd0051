#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/fault.h"
#include "core/tuning.h"
#include "ops/gather.h"
#include "ops/rope.h"
#include "ops/tables.h"
#include "rowpool/rowpool.h"

// What a back end implements. Its arguments have been checked; failures throw Error.
namespace rowpool {

struct FaultReport {
  int64_t count;
  Fault fault;
};

class FaultRecord {
 public:
  virtual ~FaultRecord() = default;
  virtual FaultReport poll(bool clear) = 0;
};

// The operators on one set of tables.
class TableKernels {
 public:
  virtual ~TableKernels() = default;

  // Reads the batch's sizes only.
  [[nodiscard]] virtual size_t forward_workspace_bytes(const Batch& batch,
                                                       bool int8_output) const = 0;
  [[nodiscard]] virtual PlanBytes plan_bytes(int32_t num_ids) const = 0;
  [[nodiscard]] virtual size_t update_workspace_bytes(int64_t num_pieces,
                                                      int64_t num_ids) const = 0;

  virtual void forward(const ForwardProblem& problem, void* stream) const = 0;
  // It follows a remapping, and makes repairs.
  virtual void plan(const PlanProblem& problem, void* stream) const = 0;
  virtual void update(const UpdateProblem& problem, void* stream) const = 0;

  // The cache of the host tables. A back end that needs none asks for no bytes.
  [[nodiscard]] virtual size_t cache_bytes(int num_moments) const = 0;
  [[nodiscard]] virtual size_t prefetch_workspace_bytes(int num_moments, int32_t num_ids) const = 0;
  virtual void prefetch(const PrefetchProblem& problem, void* stream) const = 0;
  virtual void flush(const HostTables& host, rowpool_flush_mode mode, void* stream) const = 0;

  // Writes, for each bag, how many of its ids name the padding row. It reports no faults.
  virtual void count_padding(const Batch& batch, uint32_t* counts, void* stream) const = 0;
  virtual void weight_gradients(const WeightGradientProblem& problem, void* stream) const = 0;
  virtual void renorm(const RenormProblem& problem, void* stream) const = 0;

  virtual void quantize(const QuantizeProblem& problem, void* stream) const = 0;
  // All the rows of a single table without pooling or remapping: at most ROWPOOL_MAX_COUNT.
  virtual void dequantize(const std::byte* storage, const Matrix<std::byte>& output,
                          void* stream) const = 0;
};

// One device. It outlives the objects that it makes.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const std::string& name() const = 0;
  // Null if it has no settings.
  [[nodiscard]] virtual Tuning* tuning() const { return nullptr; }
  [[nodiscard]] virtual std::unique_ptr<FaultRecord> make_fault_record() const = 0;
  virtual void gather(const GatherProblem& problem, void* stream) const = 0;
  virtual void rope(const RopeProblem& problem, void* stream) const = 0;
  // `layout` outlives the result. One table with one feature must cost no device memory and no
  // wait, since a single embedding makes its kernels on every call.
  [[nodiscard]] virtual std::unique_ptr<TableKernels> make_table_kernels(
      const TableLayout& layout) const = 0;
};

struct Backend {
  const char* name;
  const char* targets;
  int (*count_devices)();
  std::unique_ptr<Device> (*open)(const rowpool_context_options& options);
};

namespace cpu {
const Backend& backend();
}
namespace gpu {
const Backend& backend();
}

}  // namespace rowpool
