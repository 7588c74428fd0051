// How the tester makes up a problem. Its live values never depend on the layout or on spare ids.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "conformance/harness/embedding_reference.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

constexpr double kPoisons[] = {kNan, kInfinity, -kInfinity};

// float8 has no poison, so it gets its largest value.
Bytes poisoned_row(const Table& table, double poison) {
  if (has_scales(table.dtype)) return pack(table, {Bytes(table.dim, 1), poison, poison});
  return encode(table.dtype, Values(table.dim, is_quantized(table.dtype) ? 0x7F : poison));
}

// The first or the last row, with up to one bit flipped.
int64_t alike_row(uint64_t draw, int64_t rows) {
  int bits = 1;
  while ((rows - 1) >> bits != 0) ++bits;
  const int64_t base = draw % 2 == 0 ? 0 : rows - 1;
  const int64_t row = base ^ (int64_t{1} << (draw / 2 % (bits + 1)));
  return row < rows ? row : base;
}

}  // namespace

Tester& Tester::table(int64_t rows, int64_t dim, rowpool_dtype dtype) {
  model_.tables.push_back({rows, dim, dtype});
  if (dtype == ROWPOOL_FLOAT64) output(dtype).gradient(dtype);
  return *this;
}

Tester& Tester::remapped(int64_t num_ids) {
  Random random(model_.tables.size());
  Integers rows(num_ids);
  for (int64_t& row : rows) {
    row = random() % 4 == 0 ? -1 : static_cast<int64_t>(random() % model_.tables.back().rows);
  }
  return remapping(rows);
}

Tester& Tester::all_on_device() {
  for (Table& table : model_.tables) set(table.on_host, false).set(table.cached_rows, int64_t{0});
  return *this;
}

Tester& Tester::every_type(int64_t rows, int64_t dim) {
  for (const rowpool_dtype dtype : kRowTypes) table(rows, dim, dtype);
  return *this;
}

bool Tester::trains() const {
  return !forward_only_ && !model_.only_serves() && !is_quantized(layout_.output_dtype);
}

Tester& Tester::bags(const Integers& lengths) {
  jagged(static_cast<int64_t>(lengths.size()), 0);
  return set(lengths_, lengths);
}

Tester& Tester::jagged(int64_t batch_size, int64_t longest) {
  lengths_.clear();
  hits_.clear();
  id_counts_.clear();
  return set(batch_size_, batch_size).set(longest_, longest);
}

Tester& Tester::runs(const Integers& hits) {
  const int64_t total = std::accumulate(hits.begin(), hits.end(), int64_t{0});
  Integers lengths(total / 4, 4);
  lengths.push_back(total % 4);
  return bags(lengths).set(hits_, hits);
}

// Values from -2 to 2, times the factor.
Values Tester::draw(Random& random, int64_t count, double grid, rowpool_dtype dtype,
                    double factor) const {
  Values values(count);
  for (double& value : values) {
    const double uniform = (static_cast<double>(random() >> 11) * 0x1p-51) - 2;
    value = inexact_ ? uniform : std::round(uniform / grid) * grid;
    if (inexact_ || factor != 1) value = round_to(dtype, value * factor);
  }
  return values;
}

Bytes Tester::draw_row(Random& random, const Table& table) const {
  const rowpool_dtype dtype = table.dtype;
  if (!is_quantized(dtype)) {
    return encode(dtype, draw(random, table.dim, 1.0 / 16, dtype, row_factor_));
  }
  if (dtype == ROWPOOL_FLOAT8 && !inexact_) {
    return encode_rows(table, draw(random, table.dim, 1.0 / 16, ROWPOOL_FLOAT32));
  }
  const int num_codes = 1 << code_bits(dtype);
  Bytes codes(table.dim + (has_scales(dtype) ? 3 : 0));  // Spare bits hold garbage too.
  for (uint8_t& code : codes) code = random() % num_codes;
  if (!has_scales(dtype)) return codes;
  // A coarse scale is from -1/8 to 1/8, so that thousands of rows still add up exactly.
  const double scale = draw(random, 1, 1, scale_type_of(dtype), row_factor_ / 16)[0];
  return pack(table,
              {codes, scale, draw(random, 1, 1.0 / 16, scale_type_of(dtype), row_factor_)[0]});
}

Bytes Tester::draw_rows(Random& random, const Table& table, int64_t count,
                        const std::function<bool(int64_t)>& is_used) const {
  Bytes rows;
  for (int64_t row = 0; row < count; ++row) {
    Bytes bytes = draw_row(random, table);
    if (poisoned_ && !is_used(row)) bytes = poisoned_row(table, kPoisons[row % 3]);
    rows.insert(rows.end(), bytes.begin(), bytes.end());
  }
  return rows;
}

int64_t Tester::bag_length(Random& random, int64_t feature, int64_t sample) const {
  if (!id_counts_.empty()) return (id_counts_.at(feature) + sample) / batch_size_;
  if (!lengths_.empty()) return lengths_[(sample + feature) % lengths_.size()];
  return static_cast<int64_t>(random() % (longest_ + 1));
}

void Tester::add_feature(Random& random, int64_t feature, int64_t size, Batch& batch) const {
  for (int64_t sample = 0; sample < size; ++sample) {
    batch.offsets.push_back(batch.offsets.back() + bag_length(random, feature, sample));
  }
  const int64_t first = batch.num_ids();
  for (size_t row = 0; row < hits_.size(); ++row) {
    batch.ids.insert(batch.ids.end(), hits_[row], static_cast<int64_t>(row));
  }
  std::shuffle(batch.ids.begin() + first, batch.ids.end(), random);
  const int64_t rows = model_.tables[model_.table_of(feature)].id_limit();
  std::bernoulli_distribution is_pruned(pruned_);
  while (batch.num_ids() < batch.offsets.back()) {
    if (is_pruned(random) || rows == 0) {
      batch.ids.push_back(ROWPOOL_PRUNED_ID);
    } else {
      batch.ids.push_back(alike_ids_ ? alike_row(random(), rows)
                                     : static_cast<int64_t>(random() % rows));
    }
  }
}

Blocks Tester::make_blocks(int turn) const {
  const int64_t features = model_.num_features();
  const int64_t gap = block_gap_.value_or(0);
  Blocks blocks{parts_, {0}, Integers(features * parts_), gap};
  Integers order;
  for (int64_t rank = 0; rank < blocks.count(); ++rank) {
    const int64_t size = block_sizes_[(rank + turn) % blocks.count() % block_sizes_.size()];
    blocks.first_bags.push_back(blocks.first_bags.back() + size);
    order.push_back((rank % features * parts_) + (rank / features));
  }
  if (block_gap_) std::shuffle(order.begin(), order.end(), Random(turn));
  for (const int64_t block : order) {
    blocks.output_offsets[block] = blocks.output_size;
    blocks.output_size += (blocks.bags_in(block) * model_.dim_of(block / parts_)) + gap;
  }
  return blocks;
}

Batch Tester::make_batch(Random& random, int step, int piece) const {
  Batch batch{{}, {0}};
  if (parts_ > 0) batch.blocks = make_blocks(step + piece);
  for (int64_t feature = 0; feature < model_.num_features(); ++feature) {
    int64_t size = lengths_.empty() && id_counts_.empty() ? batch_size_ / (piece + 1) : batch_size_;
    if (batch.blocks) size = batch.blocks->first_bags[(feature + 1) * parts_] - batch.num_bags();
    add_feature(random, feature, size, batch);
  }
  if (trains()) {
    batch.gradient = draw(random, batch.output_size(model_), 1.0 / 16, layout_.gradient_dtype);
  }
  if (weighted_ && model_.is_pooled()) {
    batch.weights = draw(random, batch.num_ids(), 1.0 / 4, scalar_type_of(model_.tables[0].dtype),
                         weight_factor_);
  }
  if (poisoned_) poison(batch);
  return batch;
}

void Tester::poison(Batch& batch) const {
  Values gradient(batch.gradient.size(), kNan);
  for (const Entry& entry : entries_of(model_, batch)) {
    if (entry.has_row() && trains()) {
      std::copy_n(&batch.gradient[entry.first_element], model_.tables[entry.table].dim,
                  &gradient[entry.first_element]);
    } else if (!entry.has_row() && !batch.weights.empty()) {
      batch.weights[entry.position] = kPoisons[entry.position % 3];
    }
  }
  batch.gradient = gradient;
}

void Tester::pad(Batch& batch, int64_t num_ids, int64_t output_size) const {
  constexpr int64_t kGarbage[] = {0, INT32_MAX, 1, -7, ROWPOOL_PRUNED_ID};
  while (batch.num_ids() < num_ids) batch.ids.push_back(kGarbage[batch.num_ids() % 5]);
  if (batch.blocks) batch.blocks->output_size = output_size;
  const double spare = model_.repairs() ? 0.5 : kNan;
  if (trains()) batch.gradient.resize(batch.output_size(model_), spare);
  if (weighted_ && model_.is_pooled()) batch.weights.resize(num_ids, spare);
}

std::vector<Tester::Step> Tester::make_steps() const {
  Random random(seed_);
  std::vector<Step> steps(steps_);
  for (int piece = 0; piece < pieces_; ++piece) {
    int64_t most_ids = 0;
    int64_t most_outputs = 0;
    for (int step = 0; step < steps_; ++step) {
      const Batch& batch = steps[step].emplace_back(make_batch(random, step, piece));
      most_ids = std::max(most_ids, batch.num_ids());
      most_outputs = std::max(most_outputs, batch.output_size(model_));
    }
    for (Step& step : steps) pad(step.back(), most_ids + spare_ids_, most_outputs);
  }
  if (spoil_) spoil_(steps.front().back());
  return steps;
}

std::unique_ptr<Tables> Tester::make_tables(const std::vector<Step>& steps) const {
  std::set<std::pair<int64_t, int64_t>> used;
  for (size_t step = 0; poisoned_ && step < steps.size(); ++step) {
    for (const Batch& batch : steps[step]) {
      for (const Entry& entry : entries_of(model_, batch)) used.emplace(entry.table, entry.row);
    }
  }
  Random random(~seed_);
  auto tables = std::make_unique<Tables>(device_, model_, optimizer_, layout_);
  for (int64_t table = 0; !layout_.is_huge && table < tables->options.num_tables; ++table) {
    const Table& shape = model_.tables[table];
    const auto is_used = [&](int64_t row) { return used.count({table, row}) == 1; };
    tables->write_stored_rows(table, draw_rows(random, shape, shape.rows, is_used));
  }
  return tables;
}

Embedding Tester::embedding() const {
  Embedding embedding{model_.tables.at(0), model_.pooling, options_};
  if (options_.padding_id) {
    embedding.options.padding_id = *options_.padding_id + options_.first_id.value_or(0);
  }
  return embedding;
}

std::vector<Batch> Tester::make_embedding_batches() const {
  Random random(seed_ + 1);
  std::vector<Batch> batches;
  for (const Step& step : make_steps()) {
    Batch& batch = batches.emplace_back(step.at(0));
    if (!model_.is_pooled()) batch.offsets = {0, batch.num_ids()};
    if (options_.offset_form != OffsetForm::kWithLast) batch.offsets.back() = batch.num_ids();
    if (model_.pooling != ROWPOOL_POOLING_SUM) batch.weights.clear();
    for (int64_t& id : batch.ids) {
      id = static_cast<int64_t>(static_cast<uint64_t>(id) + options_.first_id.value_or(0));
    }
    if (!options_.outer) continue;
    batch.gradient = draw(random, embedding().output_rows(batch) * model_.columns(), 1.0 / 16,
                          layout_.gradient_dtype);
  }
  return batches;
}

std::unique_ptr<EmbeddingCalls> Tester::make_embedding(const std::vector<Batch>& batches) const {
  auto calls = std::make_unique<EmbeddingCalls>(device_, embedding(), batches.at(0), layout_);
  std::set<int64_t> used;
  for (size_t step = 0; poisoned_ && step < batches.size(); ++step) {
    for (const Use& use : uses_of(calls->problem, batches[step])) {
      if (use.is_padding && model_.is_pooled()) continue;
      used.insert(use.row);
    }
  }
  const Table& shape = model_.tables[0];
  const auto is_used = [&](int64_t row) { return used.count(row % shape.rows) == 1; };
  Random random(~seed_);
  calls->table.write(table_values_.empty()
                         ? decode(shape.dtype, draw_rows(random, shape, calls->table.rows, is_used))
                         : table_values_);
  return calls;
}

}  // namespace conformance
