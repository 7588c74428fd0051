#pragma once

#include <memory>
#include <vector>

#include "conformance/harness/queue.h"
#include "conformance/harness/rows.h"

namespace conformance {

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

}  // namespace conformance
