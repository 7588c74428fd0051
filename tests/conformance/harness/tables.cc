#include "conformance/harness/tables.h"

#include <algorithm>
#include <stdexcept>

#include "conformance/harness/images.h"

namespace conformance {
namespace {

int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// Without its pointers.
rowpool_optimizer settings_of(const Optimizer& given) {
  auto settings = sized<rowpool_optimizer>();
  settings.kind = given.kind;
  settings.rounding = given.rounding;
  if (given.has_epsilon()) settings.epsilon = given.epsilon;
  if (given.has_weight_decay()) settings.weight_decay = given.weight_decay;
  if (given.has_betas()) {
    settings.beta1 = given.beta1;
    settings.beta2 = given.beta2;
  }
  if (given.is_lars()) {
    settings.momentum = given.momentum;
    settings.trust = given.trust;
  }
  if (given.is_rowwise_adagrad()) {
    settings.max_norm = given.max_norm;
    settings.decoupled_decay = given.decoupled_decay ? 1 : 0;
  }
  return settings;
}

Buffer make_state(const Device& device, int64_t count, int64_t shift, bool is_huge) {
  return is_huge ? Buffer::zero_pages(device, count * 4)
                 : Buffer(device, Bytes(count * 4), shift * 4);
}

}  // namespace

Tables::Tables(const Device& device, const Model& model, const Optimizer& optimizer,
               const Layout& layout)
    : Queue(device),
      model(model),
      layout(layout),
      shapes(model.tables.size()),
      optimizer(settings_of(optimizer)),
      max_gradient(optimizer.max_gradient),
      learning_rate(device, encode(ROWPOOL_FLOAT32, {optimizer.learning_rate})),
      step(device, encode_integers(ROWPOOL_INT64, {optimizer.first_step})),
      seed(device, encode_integers(ROWPOOL_INT64, {optimizer.seed})) {
  int64_t ends[2] = {};  // These two are by location.
  int64_t elements[2] = {};
  int64_t total_rows = 0;
  int64_t largest_element = 0;
  Integers entries;
  for (size_t rank = 0; rank < shapes.size(); ++rank) {
    const size_t index = layout.tables_reversed ? shapes.size() - 1 - rank : rank;
    const Table& table = model.tables[index];
    const int64_t each = bytes_of(table.dtype);
    const int64_t stride =
        round_up(row_bytes(table), layout.row_alignment) + (layout.row_gap * each);
    const rowpool_location location =
        table.on_host ? ROWPOOL_LOCATION_HOST : ROWPOOL_LOCATION_DEVICE;
    rowpool_table& shape = shapes[index];
    shape = {sizeof(shape),
             table.rows,
             table.dim,
             round_up(ends[location], 16) + (layout.table_gap * each),
             table.dtype,
             table.float8,
             stride == row_bytes(table) ? 0 : stride,
             0,
             0,
             table.frozen ? 1 : 0,
             location,
             table.cached_rows};
    if (!table.remapping.empty()) {
      entries.push_back(INT32_MAX);  // No id may reach this one.
      shape.remapping_offset = static_cast<int64_t>(entries.size());
      shape.remapping_size = table.id_limit();
      entries.insert(entries.end(), table.remapping.begin(), table.remapping.end());
    }
    ends[location] = shape.storage_offset + (table.rows * stride);
    total_rows += table.rows;
    elements[location] += table.rows * table.dim;
    largest_element = std::max(largest_element, each);
  }
  const int64_t end = ends[ROWPOOL_LOCATION_DEVICE];
  const int64_t total_elements = elements[ROWPOOL_LOCATION_DEVICE];
  remapping = Buffer(device, encode_integers(ROWPOOL_INT32, entries), layout.batch_shift * 4);
  storage = layout.is_huge ? Buffer::zero_pages(device, end)
                           : Buffer(device, end, layout.storage_shift * largest_element);
  row_state = make_state(device, optimizer.has_row_state() ? total_rows : 0, layout.storage_shift,
                         layout.is_huge);
  first_moment = make_state(device, optimizer.has_first_moment() ? total_elements : 0,
                            layout.first_moment_shift, layout.is_huge);
  second_moment = make_state(device, optimizer.has_second_moment() ? total_elements : 0,
                             layout.second_moment_shift, layout.is_huge);
  rowpool_optimizer& rule = this->optimizer;
  rule.learning_rate = learning_rate.data<float>();
  rule.step = step.data<int64_t>();
  rule.seed = seed.data<int64_t>();
  rule.row_state = row_state.data<float>();
  rule.row_state_bytes = row_state.size();
  rule.first_moment = first_moment.data<float>();
  rule.first_moment_bytes = first_moment.size();
  rule.second_moment = second_moment.data<float>();
  rule.second_moment_bytes = second_moment.size();
  options = {sizeof(options),
             shapes.data(),
             static_cast<int64_t>(shapes.size()),
             model.feature_tables.empty() ? nullptr : this->model.feature_tables.data(),
             static_cast<int64_t>(model.feature_tables.size()),
             model.pooling,
             model.bounds};
  rowpool_tables* made = nullptr;
  require_ok(rowpool_tables_create(context.get(), &options, &made));
  handle = {made, rowpool_tables_destroy};
  make_host_side(optimizer, Bytes(ends[ROWPOOL_LOCATION_HOST], Buffer::kSentinel),
                 layout.host_shift * largest_element, elements[ROWPOOL_LOCATION_HOST]);
}

void Tables::make_host_side(const Optimizer& rule, const Bytes& image, int64_t shift,
                            int64_t elements) {
  const auto make_moment = [&](bool exists) {
    if (exists && layout.caches_moments) ++cached_moments;
    return Buffer::pinned(device, Bytes(exists ? elements * 4 : 0), layout.host_shift * 4);
  };
  host_storage = Buffer::pinned(device, image, shift);
  host_first_moment = make_moment(rule.has_first_moment());
  host_second_moment = make_moment(rule.has_second_moment());
  size_t cache_bytes = 0;
  require_ok(rowpool_tables_query_cache(handle.get(), cached_moments, &cache_bytes));
  cache = Buffer(device, Bytes(cache_bytes), /*shift=*/16);
  host = {sizeof(host),
          host_storage.data(),
          host_storage.size(),
          host_first_moment.data<float>(),
          host_first_moment.size(),
          host_second_moment.data<float>(),
          host_second_moment.size(),
          cache.data(),
          cache.size(),
          layout.caches_moments ? 1 : 0,
          0};
}

int64_t Tables::row_at(int64_t table, int64_t row) const {
  const rowpool_table& shape = shapes[table];
  return shape.storage_offset + (row * std::max(shape.row_stride, row_bytes(model.tables[table])));
}

void Tables::write_rows(int64_t table, const Values& values, int64_t first_row) const {
  write_stored_rows(table, encode_rows(model.tables[table], values), first_row);
}

void Tables::write_stored_rows(int64_t table, const Bytes& bytes, int64_t first_row) const {
  const int64_t each = row_bytes(model.tables[table]);
  const int64_t stride = row_at(table, 1) - row_at(table, 0);
  const int64_t count = static_cast<int64_t>(bytes.size()) / each;
  Bytes image(count * stride, Buffer::kSentinel);
  for (int64_t row = 0; row < count; ++row) {
    std::copy_n(&bytes[row * each], each, &image[row * stride]);
  }
  storage_of(table).write(image, row_at(table, first_row));
}

Values Tables::read_rows(int64_t table, int64_t first_row, int64_t count) const {
  const Table& shape = model.tables[table];
  const int64_t stride = row_at(table, 1) - row_at(table, 0);
  Bytes image = storage_of(table).read(row_at(table, first_row), count * stride);
  return decode_rows(shape, cut_rows(image, 0, count, row_bytes(shape), stride)).values;
}

Parameters Tables::read() const {
  Parameters parameters = decode_storage(storage.read(), Buffer::kSentinel, host_storage.read());
  parameters.row_state = decode(ROWPOOL_FLOAT32, row_state.read());
  parameters.step = decode_integers(ROWPOOL_INT64, step.read())[0];
  parameters.first_moment = read_moment(first_moment, host_first_moment);
  parameters.second_moment = read_moment(second_moment, host_second_moment);
  return parameters;
}

Values Tables::read_moment(const Buffer& of_device, const Buffer& of_host) const {
  Values all = decode(ROWPOOL_FLOAT32, of_device.read());
  if (of_host.size() == 0) return all;
  const Values on_host = decode(ROWPOOL_FLOAT32, of_host.read());
  auto next = on_host.begin();
  int64_t first = 0;
  for (const Table& table : model.tables) {
    const int64_t count = table.rows * table.dim;
    if (table.on_host) {
      all.insert(all.begin() + first, next, next + count);
      next += count;
    }
    first += count;
  }
  return all;
}

Parameters Tables::decode_storage(Bytes image, uint8_t filler, Bytes host_image) const {
  Parameters parameters;
  for (int64_t table = 0; table < options.num_tables; ++table) {
    const Table& shape = model.tables[table];
    const int64_t start = row_at(table, 0);
    Rows rows = decode_rows(shape, cut_rows(shape.on_host ? host_image : image, start, shape.rows,
                                            row_bytes(shape), row_at(table, 1) - start, filler));
    parameters.tables.push_back(std::move(rows.values));
    parameters.biases.push_back(std::move(rows.biases));
  }
  if (!is_sentinel(image.data(), image.size(), filler) ||
      !is_sentinel(host_image.data(), host_image.size(), filler)) {
    throw std::runtime_error("a gap between tables or rows holds a wrong byte");
  }
  return parameters;
}

}  // namespace conformance
