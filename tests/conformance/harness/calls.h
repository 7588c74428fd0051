#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "conformance/harness/device.h"
#include "conformance/harness/problem.h"
#include "conformance/harness/rows.h"
#include "rowpool/rowpool.h"

// Puts a problem on a device, and fills in the C structs for it. Tests may edit the structs.
namespace conformance {

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

template <class Struct>
Struct sized() {
  Struct value{};
  value.size = sizeof(Struct);
  return value;
}

std::shared_ptr<rowpool_context> make_context(const Device& device);
std::shared_ptr<rowpool_faults> make_faults(const rowpool_context* context);

// For objects whose C structs point at one another.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() = default;
};

// A workspace.
Buffer make_garbage(const Device& device, size_t size, std::optional<Garbage> kind = {});

// A context, with a fault record and a stream.
struct Queue : Pinned {
  explicit Queue(const Device& device);

  // One for each device, since a real one is slow to make them. Leave its record empty.
  static const Queue& shared(const Device& device);

  // These wait for the device first.
  [[nodiscard]] rowpool_fault poll_fault() const;
  [[nodiscard]] rowpool_fault take_fault() const;

  Device device;
  std::shared_ptr<void> stream;
  std::shared_ptr<rowpool_context> context;
  std::shared_ptr<rowpool_faults> faults;
};

// A descriptor, with its storage and its optimizer.
struct Tables : Queue {
  Tables(const Device& device, const Model& model, const Optimizer& optimizer = {},
         const Layout& layout = {});

  void write_rows(int64_t table, const Values& values, int64_t first_row = 0) const;
  void write_stored_rows(int64_t table, const Bytes& bytes, int64_t first_row = 0) const;
  [[nodiscard]] Values read_rows(int64_t table, int64_t first_row, int64_t count) const;
  // Throws if a byte between the tables or the rows has changed. It does not look in the cache.
  [[nodiscard]] Parameters read() const;
  // The tables in images of the two storages. Throws unless every byte between them is `filler`.
  [[nodiscard]] Parameters decode_storage(Bytes image, uint8_t filler, Bytes host_image = {}) const;
  // Where a row starts in its table's storage.
  [[nodiscard]] int64_t row_at(int64_t table, int64_t row) const;
  [[nodiscard]] const Buffer& storage_of(int64_t table) const {
    return model.tables[table].on_host ? host_storage : storage;
  }
  [[nodiscard]] const rowpool_host_tables* host_or_null() const {
    return model.has_host_tables() ? &host : nullptr;
  }

  Model model;
  Layout layout;
  std::vector<rowpool_table> shapes;
  rowpool_tables_options options;
  rowpool_optimizer optimizer;
  std::shared_ptr<rowpool_tables> handle;
  double max_gradient;
  Buffer storage, remapping, row_state, first_moment, second_moment, learning_rate, step, seed;
  Buffer host_storage, host_first_moment, host_second_moment, cache;
  int32_t cached_moments = 0;
  rowpool_host_tables host{};

 private:
  void make_host_side(const Optimizer& rule, const Bytes& image, int64_t shift, int64_t elements);
  // In the order of all the tables.
  [[nodiscard]] Values read_moment(const Buffer& of_device, const Buffer& of_host) const;
};

// An output, a gradient or a single embedding's table. Quantized, its columns are bytes.
struct Matrix {
  Matrix(const Device& device, const Table& shape, int64_t shift, int64_t gap, bool is_huge);
  // For the batch's output, or its gradient.
  Matrix(const Tables& tables, const Batch& batch, rowpool_dtype dtype);

  // No values give the sentinel.
  void write(const Values& values) const;
  // Throws if a byte between the rows has changed.
  [[nodiscard]] Bytes read_stored() const;
  [[nodiscard]] Values read() const { return decode(dtype, read_stored()); }
  [[nodiscard]] int64_t count_unwritten() const;
  void write_row(int64_t row, const Values& values) const;
  [[nodiscard]] Values read_row(int64_t row) const;
  // As the C interface takes it.
  [[nodiscard]] int64_t stride_or_zero() const { return stride == columns ? 0 : stride; }

  int64_t rows, columns, stride;
  rowpool_dtype dtype;
  Buffer buffer;
};

// One batch, with the buffers for its forward and its plan. Those start as garbage.
struct Lookup : Pinned {
  Lookup(const Tables& tables, const Batch& contents);

  // Puts another batch of the same sizes in the same buffers, and resets the output.
  void load(const Batch& contents) const;
  [[nodiscard]] bool still_holds(const Batch& contents) const;

  [[nodiscard]] rowpool_status forward() const;
  [[nodiscard]] rowpool_status plan() const;
  [[nodiscard]] rowpool_update_piece piece() const;

  const Tables& tables;
  void* stream;
  Matrix output, gradient;
  Buffer ids, offsets, weights, first_bags, output_offsets;
  Buffer forward_workspace, plan_workspace, plan_buffer;
  rowpool_blocks blocks{};
  rowpool_batch batch;
  rowpool_forward_args forward_args;
  rowpool_plan_args plan_args;
};

// What an update and a gradient both take.
struct Backward : Pinned {
  Backward(const Tables& tables, const std::vector<const Lookup*>& lookups);

  const Tables& tables;
  int64_t num_ids = 0;
  Buffer workspace;
  std::vector<rowpool_update_piece> pieces;
};

struct Update : Backward {
  Update(const Tables& tables, const std::vector<const Lookup*>& lookups);

  [[nodiscard]] rowpool_status run() const;

  rowpool_update_args args;
};

// One call each, for tests that state their own results.
Values forward(const Tables& tables, const Batch& batch);
void train(const Tables& tables, const std::vector<Batch>& pieces);

}  // namespace conformance
