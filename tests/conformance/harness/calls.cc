#include "conformance/harness/calls.h"

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <stdexcept>

namespace conformance {
namespace {

// Takes rows out of an image, so that only the bytes that nothing may write are left.
Bytes cut_rows(Bytes& image, int64_t start, int64_t count, int64_t bytes_each, int64_t stride,
               uint8_t filler = Buffer::kSentinel) {
  Bytes rows(count * bytes_each, filler);
  for (int64_t row = 0; row < count; ++row) {
    const auto first = image.begin() + start + (row * stride);
    std::swap_ranges(first, first + bytes_each, rows.begin() + (row * bytes_each));
  }
  return rows;
}

int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// An int8 output is as long as one int8 row that holds the other results' scales and biases too.
Table output_shape(const Model& model, const Batch& batch, rowpool_dtype dtype) {
  if (batch.blocks) return {1, batch.blocks->output_size, dtype};
  return {batch.output_rows(model),
          model.columns() + (is_quantized(dtype) ? 8 * (model.num_results() - 1) : 0), dtype};
}

bool is_sentinel(const uint8_t* bytes, size_t count, uint8_t sentinel = Buffer::kSentinel) {
  return std::all_of(bytes, bytes + count, [&](uint8_t byte) { return byte == sentinel; });
}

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

rowpool_fault report(const Queue& queue, decltype(rowpool_faults_poll) call) {
  queue.device.wait();
  auto fault = sized<rowpool_fault>();
  require_ok(call(queue.faults.get(), &fault));
  return fault;
}

}  // namespace

Buffer make_garbage(const Device& device, size_t size, std::optional<Garbage> kind) {
  thread_local uint32_t buffers_made = 0;
  std::minstd_rand random(++buffers_made);
  if (!kind) kind = static_cast<Garbage>(random() % 3);
  Bytes bytes(size, kind == Garbage::kOnes ? 0xFF : 0);
  const size_t step = kind == Garbage::kSmallCounts ? 4 : 1;
  for (size_t at = 0; kind != Garbage::kOnes && kind != Garbage::kZeros && at < size; at += step) {
    bytes[at] = static_cast<uint8_t>(random());
  }
  return {device, bytes, /*shift=*/16};
}

std::shared_ptr<rowpool_context> make_context(const Device& device) {
  const rowpool_context_options options{sizeof(options), device.backend, device.index,
                                        device.parallel_for, device.pool};
  rowpool_context* context = nullptr;
  require_ok(rowpool_context_create(&options, &context));
  return {context, rowpool_context_destroy};
}

std::shared_ptr<rowpool_faults> make_faults(const rowpool_context* context) {
  rowpool_faults* faults = nullptr;
  require_ok(rowpool_faults_create(context, &faults));
  return {faults, rowpool_faults_destroy};
}

Queue::Queue(const Device& device)
    : device(device),
      stream(device.make_stream()),
      context(make_context(device)),
      faults(make_faults(context.get())) {}

const Queue& Queue::shared(const Device& device) {
  // Never destroyed, since the vendor's runtime may go first at exit.
  static auto& queues = *new std::map<std::pair<rowpool_backend, int32_t>, Queue>;
  return queues.try_emplace({device.backend, device.index}, device).first->second;
}

rowpool_fault Queue::poll_fault() const { return report(*this, rowpool_faults_poll); }
rowpool_fault Queue::take_fault() const { return report(*this, rowpool_faults_take); }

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

Matrix::Matrix(const Device& device, const Table& shape, int64_t shift, int64_t gap, bool is_huge)
    : rows(shape.rows),
      columns(row_bytes(shape) / bytes_of(shape.dtype)),
      stride(columns + gap),
      dtype(shape.dtype) {
  const int64_t bytes = rows == 0 ? 0 : (((rows - 1) * stride) + columns) * bytes_of(dtype);
  buffer =
      is_huge ? Buffer::zero_pages(device, bytes) : Buffer(device, bytes, shift * bytes_of(dtype));
}

Matrix::Matrix(const Tables& tables, const Batch& batch, rowpool_dtype dtype)
    : Matrix(tables.device, output_shape(tables.model, batch, dtype), tables.layout.matrix_shift,
             batch.blocks ? 0 : tables.layout.matrix_gap, tables.layout.is_huge) {}

void Matrix::write(const Values& values) const {
  const Bytes dense = encode(dtype, values);
  const int64_t each = bytes_of(dtype);
  Bytes image(buffer.size(), Buffer::kSentinel);
  for (int64_t row = 0; row < rows && !values.empty(); ++row) {
    std::copy_n(&dense.at(row * columns * each), columns * each, &image[row * stride * each]);
  }
  buffer.write(image);
}

Bytes Matrix::read_stored() const {
  const int64_t each = bytes_of(dtype);
  Bytes image = buffer.read();
  if (stride == columns) return image;
  Bytes dense = cut_rows(image, 0, rows, columns * each, stride * each);
  if (!is_sentinel(image.data(), image.size())) {
    throw std::runtime_error("a gap between a matrix's rows was written");
  }
  return dense;
}

int64_t Matrix::count_unwritten() const {
  const int64_t each = bytes_of(dtype);
  const Bytes image = buffer.read();
  const int64_t run = is_quantized(dtype) ? 4 : 1;  // One byte of the sentinel is a fair code.
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column + run <= columns; ++column) {
      if (is_sentinel(&image[((row * stride) + column) * each], run * each)) ++count;
    }
  }
  return count;
}

void Matrix::write_row(int64_t row, const Values& values) const {
  buffer.write(encode(dtype, values), row * stride * bytes_of(dtype));
}

Values Matrix::read_row(int64_t row) const {
  return decode(dtype, buffer.read(row * stride * bytes_of(dtype), columns * bytes_of(dtype)));
}

Lookup::Lookup(const Tables& tables, const Batch& contents)
    : tables(tables),
      stream(tables.stream.get()),
      output(tables, contents, tables.layout.output_dtype),
      gradient(tables, contents, tables.layout.gradient_dtype) {
  const Layout& layout = tables.layout;
  const auto make_array = [&](size_t count, rowpool_dtype dtype) {
    return Buffer(tables.device, static_cast<int64_t>(count) * bytes_of(dtype),
                  layout.batch_shift * bytes_of(dtype));
  };
  ids = make_array(contents.ids.size(), layout.id_dtype);
  offsets = make_array(contents.offsets.size(), layout.offset_dtype);
  weights = make_array(contents.weights.size(), ROWPOOL_FLOAT32);
  batch = {sizeof(batch),
           contents.size(tables.model),
           ids.data(),
           contents.num_ids(),
           offsets.data(),
           layout.id_dtype,
           layout.offset_dtype,
           weights.data<float>(),
           nullptr};
  if (const std::optional<Blocks>& given = contents.blocks) {
    first_bags = make_array(given->first_bags.size(), ROWPOOL_INT64);
    output_offsets = make_array(given->output_offsets.size(), ROWPOOL_INT64);
    blocks = {sizeof(blocks),
              contents.num_bags(),
              given->parts,
              first_bags.data<int64_t>(),
              output_offsets.data<int64_t>(),
              given->output_size};
    batch.blocks = &blocks;
  }
  load(contents);

  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(tables.handle.get(), &batch, &sizes));
  const size_t for_lookup =
      is_quantized(output.dtype) ? sizes.int8_forward_workspace : sizes.forward_workspace;
  forward_workspace =
      make_garbage(tables.device, for_lookup + (layout.plans_in_forward ? sizes.plan_workspace : 0),
                   layout.workspace);
  plan_workspace = make_garbage(tables.device, sizes.plan_workspace);
  plan_buffer = make_garbage(tables.device, sizes.plan);
  forward_args = {sizeof(forward_args),
                  &batch,
                  tables.storage.data(),
                  tables.storage.size(),
                  output.buffer.data(),
                  output.stride_or_zero(),
                  output.dtype,
                  forward_workspace.data(),
                  forward_workspace.size(),
                  tables.faults.get(),
                  tables.remapping.data<int32_t>(),
                  tables.remapping.size(),
                  layout.plans_in_forward ? plan_buffer.data() : nullptr,
                  layout.plans_in_forward ? plan_buffer.size() : 0,
                  tables.host_or_null()};
  plan_args = {sizeof(plan_args),     &batch,
               plan_buffer.data(),    plan_buffer.size(),
               plan_workspace.data(), plan_workspace.size(),
               tables.faults.get()};
}

void Lookup::load(const Batch& contents) const {
  ids.write(encode_integers(batch.id_dtype, contents.ids));
  offsets.write(encode_integers(batch.offset_dtype, contents.offsets));
  weights.write(encode(ROWPOOL_FLOAT32, contents.weights));
  if (contents.blocks) {
    first_bags.write(encode_integers(ROWPOOL_INT64, contents.blocks->first_bags));
    output_offsets.write(encode_integers(ROWPOOL_INT64, contents.blocks->output_offsets));
  }
  if (!tables.layout.is_huge) output.write({});
  if (!contents.gradient.empty()) gradient.write(contents.gradient);
}

bool Lookup::still_holds(const Batch& contents) const {
  const Blocks given = contents.blocks.value_or(Blocks{});
  return first_bags.read() == encode_integers(ROWPOOL_INT64, given.first_bags) &&
         output_offsets.read() == encode_integers(ROWPOOL_INT64, given.output_offsets) &&
         ids.read() == encode_integers(batch.id_dtype, contents.ids) &&
         offsets.read() == encode_integers(batch.offset_dtype, contents.offsets) &&
         weights.read() == encode(ROWPOOL_FLOAT32, contents.weights) &&
         (contents.gradient.empty() ||
          encode(gradient.dtype, gradient.read()) == encode(gradient.dtype, contents.gradient));
}

rowpool_status Lookup::forward() const {
  return noted(rowpool_tables_forward(tables.handle.get(), &forward_args, stream));
}

rowpool_status Lookup::plan() const {
  return noted(rowpool_tables_plan(tables.handle.get(), &plan_args, stream));
}

rowpool_update_piece Lookup::piece() const {
  return {sizeof(rowpool_update_piece),
          &batch,
          plan_buffer.data(),
          plan_buffer.size(),
          gradient.buffer.data(),
          forward_args.output_stride,
          gradient.dtype,
          0};
}

Backward::Backward(const Tables& tables, const std::vector<const Lookup*>& lookups)
    : tables(tables) {
  for (const Lookup* lookup : lookups) {
    pieces.push_back(lookup->piece());
    num_ids += lookup->batch.num_ids;
  }
  size_t bytes = 0;
  require_ok(rowpool_tables_query_update_workspace(
      tables.handle.get(), static_cast<int64_t>(pieces.size()), num_ids, &bytes));
  workspace = make_garbage(tables.device, bytes);
}

Update::Update(const Tables& tables, const std::vector<const Lookup*>& lookups)
    : Backward(tables, lookups),
      args{sizeof(args),        pieces.data(),         static_cast<int64_t>(pieces.size()),
           &tables.optimizer,   tables.storage.data(), tables.storage.size(),
           workspace.data(),    workspace.size(),      tables.faults.get(),
           tables.max_gradient, tables.host_or_null()} {}

rowpool_status Update::run() const {
  return noted(rowpool_tables_update(tables.handle.get(), &args, tables.stream.get()));
}

Values forward(const Tables& tables, const Batch& batch) {
  const Lookup lookup(tables, batch);
  require_ok(lookup.forward());
  return lookup.output.read();
}

void train(const Tables& tables, const std::vector<Batch>& pieces) {
  std::deque<Lookup> lookups;
  std::vector<const Lookup*> planned;
  for (const Batch& batch : pieces) {
    planned.push_back(&lookups.emplace_back(tables, batch));
    require_ok(lookups.back().plan());
  }
  const Update update(tables, planned);
  require_ok(update.run());
  tables.device.wait();
}

}  // namespace conformance
