#include "conformance/harness/calls.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <stdexcept>

namespace conformance {
namespace {

// Takes rows out of an image, so that only the bytes that nothing may write are left.
Bytes cut_rows(Bytes& image, int64_t start, int64_t count, int64_t bytes_each, int64_t stride) {
  Bytes rows(count * bytes_each, Buffer::kSentinel);
  for (int64_t row = 0; row < count; ++row) {
    const auto first = image.begin() + start + (row * stride);
    std::swap_ranges(first, first + bytes_each, rows.begin() + (row * bytes_each));
  }
  return rows;
}

int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// An int8 output is as long as one int8 row that holds the other results' scales and biases too.
Table output_shape(const Model& model, int64_t rows, rowpool_dtype dtype) {
  return {rows, model.columns() + (is_quantized(dtype) ? 8 * (model.num_results() - 1) : 0), dtype};
}

bool is_sentinel(const uint8_t* bytes, size_t count) {
  return std::all_of(bytes, bytes + count, [](uint8_t byte) { return byte == Buffer::kSentinel; });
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
      learning_rate(device, encode(ROWPOOL_FLOAT32, {optimizer.learning_rate})),
      step(device, encode_integers(ROWPOOL_INT64, {0})),
      seed(device, encode_integers(ROWPOOL_INT64, {optimizer.seed})) {
  int64_t end = 0;
  int64_t total_rows = 0;
  int64_t largest_element = 0;
  Integers entries;
  for (size_t rank = 0; rank < shapes.size(); ++rank) {
    const size_t index = layout.tables_reversed ? shapes.size() - 1 - rank : rank;
    const Table& table = model.tables[index];
    const int64_t each = bytes_of(table.dtype);
    const int64_t stride =
        round_up(row_bytes(table), layout.row_alignment) + (layout.row_gap * each);
    rowpool_table& shape = shapes[index];
    shape = {sizeof(shape),
             table.rows,
             table.dim,
             round_up(end, 16) + (layout.table_gap * each),
             table.dtype,
             table.float8,
             stride == row_bytes(table) ? 0 : stride,
             0,
             0};
    if (!table.remapping.empty()) {
      entries.push_back(INT32_MAX);  // No id may reach this one.
      shape.remapping_offset = static_cast<int64_t>(entries.size());
      shape.remapping_size = table.id_limit();
      entries.insert(entries.end(), table.remapping.begin(), table.remapping.end());
    }
    end = shape.storage_offset + (table.rows * stride);
    total_rows += table.rows;
    largest_element = std::max(largest_element, each);
  }
  remapping = Buffer(device, encode_integers(ROWPOOL_INT32, entries), layout.batch_shift * 4);
  const int64_t state_bytes = optimizer.has_state() ? total_rows * 4 : 0;
  storage = layout.is_huge ? Buffer::zero_pages(device, end)
                           : Buffer(device, end, layout.storage_shift * largest_element);
  row_state = layout.is_huge ? Buffer::zero_pages(device, state_bytes)
                             : Buffer(device, Bytes(state_bytes), layout.storage_shift * 4);
  this->optimizer = {sizeof(rowpool_optimizer), optimizer.kind,
                     optimizer.rounding,        learning_rate.data<float>(),
                     step.data<int64_t>(),      seed.data<int64_t>(),
                     row_state.data<float>(),   row_state.size(),
                     optimizer.epsilon,         0};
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
  storage.write(image, row_at(table, first_row));
}

Values Tables::read_rows(int64_t table, int64_t first_row, int64_t count) const {
  const Table& shape = model.tables[table];
  const int64_t stride = row_at(table, 1) - row_at(table, 0);
  Bytes image = storage.read(row_at(table, first_row), count * stride);
  return decode_rows(shape, cut_rows(image, 0, count, row_bytes(shape), stride)).values;
}

Parameters Tables::read() const {
  Parameters parameters{{}, decode(ROWPOOL_FLOAT32, row_state.read())};
  std::memcpy(&parameters.step, step.read().data(), sizeof(int64_t));
  Bytes image = storage.read();
  for (int64_t table = 0; table < options.num_tables; ++table) {
    const Table& shape = model.tables[table];
    const int64_t start = row_at(table, 0);
    Rows rows = decode_rows(
        shape, cut_rows(image, start, shape.rows, row_bytes(shape), row_at(table, 1) - start));
    parameters.tables.push_back(std::move(rows.values));
    parameters.biases.push_back(std::move(rows.biases));
  }
  if (!is_sentinel(image.data(), image.size())) {
    throw std::runtime_error("a gap between tables or rows was written");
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

Matrix::Matrix(const Tables& tables, int64_t rows, rowpool_dtype dtype)
    : Matrix(tables.device, output_shape(tables.model, rows, dtype), tables.layout.matrix_shift,
             tables.layout.matrix_gap, tables.layout.is_huge) {}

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
      output(tables, contents.output_rows(tables.model), tables.layout.output_dtype),
      gradient(tables, tables.model.only_serves() ? 0 : output.rows, tables.layout.gradient_dtype) {
  const Layout& layout = tables.layout;
  const auto make_array = [&](size_t count, rowpool_dtype dtype) {
    return Buffer(tables.device, static_cast<int64_t>(count) * bytes_of(dtype),
                  layout.batch_shift * bytes_of(dtype));
  };
  ids = make_array(contents.ids.size(), layout.id_dtype);
  offsets = make_array(contents.offsets.size(), layout.offset_dtype);
  weights = make_array(contents.weights.size(), ROWPOOL_FLOAT32);
  batch = {sizeof(batch),       contents.size(tables.model),
           ids.data(),          contents.num_ids(),
           offsets.data(),      layout.id_dtype,
           layout.offset_dtype, weights.data<float>()};
  load(contents);

  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(tables.handle.get(), &batch, &sizes));
  forward_workspace = make_garbage(
      tables.device,
      is_quantized(output.dtype) ? sizes.int8_forward_workspace : sizes.forward_workspace,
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
                  tables.remapping.size()};
  plan_args = {sizeof(plan_args),     &batch,
               plan_buffer.data(),    plan_buffer.size(),
               plan_workspace.data(), plan_workspace.size(),
               tables.faults.get()};
}

void Lookup::load(const Batch& contents) const {
  ids.write(encode_integers(batch.id_dtype, contents.ids));
  offsets.write(encode_integers(batch.offset_dtype, contents.offsets));
  weights.write(encode(ROWPOOL_FLOAT32, contents.weights));
  if (!tables.layout.is_huge) output.write({});
  if (!contents.gradient.empty()) gradient.write(contents.gradient);
}

bool Lookup::still_holds(const Batch& contents) const {
  return ids.read() == encode_integers(batch.id_dtype, contents.ids) &&
         offsets.read() == encode_integers(batch.offset_dtype, contents.offsets) &&
         weights.read() == encode(ROWPOOL_FLOAT32, contents.weights) &&
         (contents.gradient.empty() ||
          encode(gradient.dtype, gradient.read()) == encode(gradient.dtype, contents.gradient));
}

rowpool_status Lookup::forward() const {
  return rowpool_tables_forward(tables.handle.get(), &forward_args, stream);
}

rowpool_status Lookup::plan() const {
  return rowpool_tables_plan(tables.handle.get(), &plan_args, stream);
}

Update::Update(const Tables& tables, const std::vector<const Lookup*>& lookups) : tables(tables) {
  int64_t num_ids = 0;
  for (const Lookup* lookup : lookups) {
    pieces.push_back({sizeof(rowpool_update_piece), &lookup->batch, lookup->plan_buffer.data(),
                      lookup->plan_buffer.size(), lookup->gradient.buffer.data(),
                      lookup->forward_args.output_stride, lookup->gradient.dtype, 0});
    num_ids += lookup->batch.num_ids;
  }
  const auto num_pieces = static_cast<int64_t>(pieces.size());
  size_t bytes = 0;
  require_ok(
      rowpool_tables_query_update_workspace(tables.handle.get(), num_pieces, num_ids, &bytes));
  workspace = make_garbage(tables.device, bytes);
  args = {sizeof(args),      pieces.data(),         num_pieces,
          &tables.optimizer, tables.storage.data(), tables.storage.size(),
          workspace.data(),  workspace.size(),      tables.faults.get()};
}

rowpool_status Update::run() const {
  return rowpool_tables_update(tables.handle.get(), &args, tables.stream.get());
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
