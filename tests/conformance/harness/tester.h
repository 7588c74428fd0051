#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "conformance/harness/calls.h"
#include "conformance/harness/embedding_calls.h"
#include "conformance/harness/verdicts.h"

namespace conformance {

// The fixture of a suite that runs on every device.
using OnEveryDevice = testing::TestWithParam<Device>;

// NOLINTBEGIN(bugprone-macro-parentheses): Suite is a name.
#define ROWPOOL_ON_EVERY_DEVICE(Suite)                                \
  using Suite = OnEveryDevice;                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(all_devices()), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

// Runs `check` under the name of its problem, unless the test has failed already.
void check_problem(const std::string& description, const std::function<void()>& check);

// What a run gave, for comparing runs bit by bit.
struct Outcome {
  Values outputs;  // Of every step and piece, gradients too, without those of spare ids.
  Parameters parameters;
  rowpool_cache_counts counts = {};
};

// Makes up a problem, runs forward, plan and update on it, and checks each against the reference.
// Tables that only serve, and an int8 output, have forward only.
class Tester {
 public:
  explicit Tester(Device device) : device_(std::move(device)) {}

  // ---- The descriptor ----
  // A float64 table brings a float64 output and gradient.
  Tester& table(int64_t rows, int64_t dim, rowpool_dtype dtype = ROWPOOL_FLOAT32);
  // These five are for the latest table.
  Tester& frozen(bool frozen = true) { return set(model_.tables.back().frozen, frozen); }
  Tester& float8(rowpool_float8 format) { return set(model_.tables.back().float8, format); }
  Tester& remapping(const Integers& rows) { return set(model_.tables.back().remapping, rows); }
  // Some ids are pruned, and some share a row.
  Tester& remapped(int64_t num_ids);
  Tester& on_host(int64_t cached_rows = 0) {
    Table& table = model_.tables.back();
    return set(table.on_host, true).set(table.cached_rows, cached_rows);
  }
  Tester& all_on_device();
  // A table of each row type.
  Tester& every_type(int64_t rows, int64_t dim);
  Tester& repairing() { return set(model_.bounds, rowpool_bounds{ROWPOOL_BOUNDS_REPAIR}); }
  Tester& features(const std::vector<int32_t>& tables) {
    return set(model_.feature_tables, tables);
  }
  Tester& pooling(rowpool_pooling pooling) { return set(model_.pooling, pooling); }

  // ---- The batches ----
  // The bags of the first feature. Each later feature has them rotated by one.
  Tester& bags(const Integers& lengths);
  Tester& jagged(int64_t batch_size, int64_t longest);
  // Row r of each feature's table is hit hits[r] times, in shuffled order and bags of about 4.
  Tester& runs(const Integers& hits);
  // Feature f has counts[f] ids, in each of the pieces, spread evenly over so many bags.
  Tester& id_counts(const Integers& counts, int64_t batch_size) {
    return jagged(batch_size, 0).set(id_counts_, counts);
  }
  // The ids name few rows, which differ in one or two bits. A sort must tell each pair apart.
  Tester& alike_ids() { return set(alike_ids_, true); }
  // The blocks' numbers of bags, repeated as needed, and rotated by one for each step and piece.
  // Bags then take their lengths in turn. The output is laid out part by part, as FBGEMM's is.
  Tester& blocks(int64_t parts, const Integers& sizes) {
    return set(parts_, parts).set(block_sizes_, sizes);
  }
  // The blocks lie in shuffled order, with this many elements before, between and after them.
  Tester& merged(int64_t gap) { return set(block_gap_, {gap}); }
  // Has no effect without pooling.
  Tester& weighted(bool weighted = true) { return set(weighted_, weighted); }
  Tester& pruned(double share) { return set(pruned_, share); }
  // Ids past the last offset: valid, bad and pruned ones, with NaN for weights and gradients.
  // Repairs make them live, so there they have finite ones.
  Tester& spare_ids(int64_t count) { return set(spare_ids_, count); }
  // Changes the last piece of the first step. Later steps stay sound.
  Tester& spoil(const std::function<void(Batch&)>& edit) { return set(spoil_, edit); }

  // ---- The values. By default they are coarse, so that sums are exact. ----
  Tester& inexact(bool inexact = true) { return set(inexact_, inexact); }
  // Factors on the float rows, scales and biases, and on the weights.
  Tester& magnitudes(double rows, double weights) {
    return set(row_factor_, rows).set(weight_factor_, weights);
  }
  // Every row, weight and gradient that must not be used is a NaN or an infinity.
  Tester& poisoned(bool poisoned = true) { return set(poisoned_, poisoned); }
  Tester& seed(uint32_t seed) { return set(seed_, seed); }

  // ---- The caller's memory ----
  Tester& output(rowpool_dtype dtype) { return set(layout_.output_dtype, dtype); }
  Tester& gradient(rowpool_dtype dtype) { return set(layout_.gradient_dtype, dtype); }
  Tester& ids(rowpool_dtype dtype) { return set(layout_.id_dtype, dtype); }
  Tester& offsets(rowpool_dtype dtype) { return set(layout_.offset_dtype, dtype); }
  Tester& storage_shift(int64_t elements) { return set(layout_.storage_shift, elements); }
  Tester& table_gap(int64_t elements) { return set(layout_.table_gap, elements); }
  Tester& row_alignment(int64_t bytes) { return set(layout_.row_alignment, bytes); }
  Tester& row_gap(int64_t elements) { return set(layout_.row_gap, elements); }
  Tester& workspace(Garbage kind) { return set(layout_.workspace, {kind}); }
  Tester& tables_reversed(bool reversed = true) { return set(layout_.tables_reversed, reversed); }
  Tester& matrix_shift(int64_t elements) { return set(layout_.matrix_shift, elements); }
  Tester& matrix_gap(int64_t elements) { return set(layout_.matrix_gap, elements); }
  Tester& batch_shift(int64_t elements) { return set(layout_.batch_shift, elements); }
  Tester& moment_shifts(int64_t first, int64_t second) {
    return set(layout_.first_moment_shift, first).set(layout_.second_moment_shift, second);
  }
  Tester& host_shift(int64_t elements) { return set(layout_.host_shift, elements); }
  Tester& caches_moments(bool cached = true) { return set(layout_.caches_moments, cached); }
  // The rows start as zeros. Only for tests that make their own calls.
  Tester& huge() { return set(layout_.is_huge, true); }
  Tester& thread_pool(rowpool_parallel_for parallel_for) {
    return set(device_.parallel_for, parallel_for);
  }

  // ---- Training. Each step finds the workspaces and plans as the step before left them. ----
  Tester& forward_only() { return set(forward_only_, true); }
  Tester& optimizer(rowpool_optimizer_kind kind) { return set(optimizer_.kind, kind); }
  Tester& optimizer(const Optimizer& optimizer) { return set(optimizer_, optimizer); }
  Tester& weight_decay(double decay) { return set(optimizer_.weight_decay, decay); }
  Tester& max_gradient(double limit) { return set(optimizer_.max_gradient, limit); }
  Tester& plan_in_forward(bool at_once = true) { return set(layout_.plans_in_forward, at_once); }
  // Before each update, also checks each gradient that applies: dense, sparse and of the weights.
  Tester& gradients(bool checked = true) { return set(checks_gradients_, checked); }
  // The last of those alone, as host tables have no other.
  Tester& weights_gradient() { return set(checks_weights_gradient_, true); }
  // Whether each step prefetches its batches for the host tables, repeated as needed.
  Tester& prefetches(const std::vector<bool>& steps) { return set(prefetches_, steps); }
  Tester& adagrad() { return optimizer(ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD); }
  Tester& rounding(rowpool_rounding rounding) { return set(optimizer_.rounding, rounding); }
  Tester& steps(int count) { return set(steps_, count); }
  // Piece p has 1 / (p + 1) of a jagged batch's size.
  Tester& pieces(int count) { return set(pieces_, count); }

  Outcome check() const;  // NOLINT(modernize-use-nodiscard): the checks are the point.

  // Also checks the same problem with all its tables on the device, and that no bit differs.
  Outcome check_against_the_device() const;  // NOLINT(modernize-use-nodiscard): as above.

  // ---- The first table as a single embedding. Without pooling, it has no bags. ----
  Tester& offset_form(OffsetForm form) { return set(options_.offset_form, form); }
  // The ids and the padding id are stated as rows. The tester adds the first id to them.
  Tester& first_id(int64_t id) { return set(options_.first_id, {id}); }
  Tester& padding_id(int64_t id) { return set(options_.padding_id, {id}); }
  Tester& scale(double scale) { return set(options_.scale, {scale}); }
  Tester& outer(int64_t layers) { return set(options_.outer, {layers}); }
  Tester& by_frequency(bool divided = true) { return set(options_.by_frequency, divided); }
  Tester& table_values(const Values& values) { return set(table_values_, values); }

  // NOLINTBEGIN(modernize-use-nodiscard): the checks are the point.
  // Runs forward, and each backward that applies: dense, sparse, and for the weights alone.
  Outcome check_embedding() const;
  Outcome check_renorm(double max_norm, double norm_type) const;
  // NOLINTEND(modernize-use-nodiscard)

  // For tests that make their own calls.
  using Step = std::vector<Batch>;
  [[nodiscard]] std::vector<Step> make_steps() const;
  [[nodiscard]] std::unique_ptr<Tables> make_tables(const std::vector<Step>& steps) const;
  [[nodiscard]] std::vector<Batch> make_embedding_batches() const;
  [[nodiscard]] std::unique_ptr<EmbeddingCalls> make_embedding(
      const std::vector<Batch>& batches) const;

 private:
  using Random = std::mt19937_64;

  template <class T>
  Tester& set(T& field, const T& value) {
    field = value;
    return *this;
  }

  [[nodiscard]] std::string describe() const;
  [[nodiscard]] Embedding embedding() const;
  using EmbeddingCheck = std::function<void(EmbeddingCalls&, const Batch&, Values& results)>;
  [[nodiscard]] Outcome check_each_step(const EmbeddingCheck& check) const;
  [[nodiscard]] bool trains() const;
  [[nodiscard]] Values draw(Random& random, int64_t count, double grid, rowpool_dtype dtype,
                            double factor = 1) const;
  [[nodiscard]] Bytes draw_row(Random& random, const Table& table) const;
  // `is_used` says which rows must not be poisoned.
  [[nodiscard]] Bytes draw_rows(Random& random, const Table& table, int64_t count,
                                const std::function<bool(int64_t)>& is_used) const;
  [[nodiscard]] Batch make_batch(Random& random, int step, int piece) const;
  [[nodiscard]] Blocks make_blocks(int turn) const;
  [[nodiscard]] int64_t bag_length(Random& random, int64_t feature, int64_t sample) const;
  void add_feature(Random& random, int64_t feature, int64_t size, Batch& batch) const;
  void pad(Batch& batch, int64_t num_ids, int64_t output_size) const;
  void poison(Batch& batch) const;

  Device device_;
  Model model_;
  Layout layout_;
  Optimizer optimizer_;
  EmbeddingOptions options_;
  Values table_values_;
  Integers lengths_;
  Integers hits_;
  Integers id_counts_;
  Integers block_sizes_;
  int64_t parts_ = 0;
  std::optional<int64_t> block_gap_;
  int64_t batch_size_ = 9;
  int64_t longest_ = 5;
  int64_t spare_ids_ = 0;
  double pruned_ = 0;
  double row_factor_ = 1;
  double weight_factor_ = 1;
  bool forward_only_ = false;
  bool checks_gradients_ = false;
  bool checks_weights_gradient_ = false;
  std::vector<bool> prefetches_ = {true};
  bool alike_ids_ = false;
  bool weighted_ = false;
  bool inexact_ = false;
  bool poisoned_ = false;
  std::function<void(Batch&)> spoil_;
  uint32_t seed_ = 1;
  int steps_ = 1;
  int pieces_ = 1;
};

}  // namespace conformance
