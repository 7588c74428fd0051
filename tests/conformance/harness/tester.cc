#include "conformance/harness/tester.h"

#include <algorithm>
#include <deque>
#include <sstream>

#include "conformance/harness/cache_calls.h"

namespace conformance {
namespace {

enum class Checks { kForward, kUpdate, kUpdateAndWeightsGradient, kUpdateAndGradients };

// One problem on a device, from step to step.
class Run {
 public:
  Run(const Tables& tables, const Optimizer& optimizer, const Tester::Step& first, Checks checks)
      : tables_(tables),
        model_(tables.model),
        optimizer_(optimizer),
        checks_(checks),
        outcome_{{}, tables.read()} {
    for (const Batch& batch : first) pieces_.push_back(&lookups_.emplace_back(tables, batch));
    if (checks != Checks::kForward) update_ = std::make_unique<Update>(tables, pieces_);
  }

  void check_step(const Tester::Step& pieces, bool prefetches) {
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      const Lookup& lookup = lookups_[piece];
      lookup.load(pieces[piece]);
      if (prefetches) prefetch(lookup, /*locked_batches=*/static_cast<int64_t>(piece));
      check_forward(lookup, pieces[piece]);
      if (checks_ >= Checks::kUpdateAndWeightsGradient && model_.is_pooled()) {
        check_weights_gradient(lookup, pieces[piece]);
      }
      if (!update_ || tables_.layout.plans_in_forward) continue;
      EXPECT_TRUE(
          reports_faults(tables_, pieces[piece], ROWPOOL_OPERATOR_TABLES_PLAN, lookup.plan()));
    }
    outcome_.counts = read_counts(tables_);
    ASSERT_TRUE(same_bits(read_current(tables_), outcome_.parameters)) << "before the update";
    if (update_) check_training(pieces);
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      EXPECT_TRUE(lookups_[piece].still_holds(pieces[piece])) << "an input was rewritten";
    }
  }

  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

 private:
  // For a usable batch.
  [[nodiscard]] bool is_refused(const Batch& batch) const {
    return tables_.device.is_cpu() && !model_.repairs() && !bad_ids_of(model_, batch).empty();
  }

  // Whether the offsets and the blocks give the results a meaning.
  [[nodiscard]] bool is_usable(const Batch& batch) const {
    if (!bad_blocks_of(model_, batch).empty()) return false;
    if (!model_.repairs()) return suspect_offsets_of(batch).empty();
    return tables_.device.is_cpu() || !repair_offsets(batch).had_fall;
  }

  [[nodiscard]] Batch as_read(const Batch& given) const {
    return model_.repairs() ? repair_offsets(given).batch : given;
  }

  // After a bad batch, only a CPU may say so again.
  [[nodiscard]] bool is_tolerated(rowpool_status status) const {
    return status == ROWPOOL_OK || (tables_.device.is_cpu() && status == ROWPOOL_BAD_INDEX);
  }

  [[nodiscard]] std::vector<Bytes> read_plans() const {
    std::vector<Bytes> plans;
    plans.reserve(lookups_.size());
    for (const Lookup& lookup : lookups_) plans.push_back(lookup.plan_buffer.read());
    return plans;
  }

  void keep(const Values& values) {
    outcome_.outputs.insert(outcome_.outputs.end(), values.begin(), values.end());
  }

  void check_forward(const Lookup& lookup, const Batch& given) {
    EXPECT_TRUE(reports_faults(tables_, given, ROWPOOL_OPERATOR_TABLES_FORWARD, lookup.forward()));
    Values output = lookup.output.read();
    const int64_t in_gaps = given.blocks ? check_and_clear_gaps(lookup.output, given, output) : 0;
    if (!is_usable(given)) {
      const bool must_write = !tables_.device.is_cpu() && bad_blocks_of(model_, given).empty();
      EXPECT_TRUE(!must_write || lookup.output.count_unwritten() == in_gaps)
          << lookup.output.count_unwritten() - in_gaps << " outputs were not written";
      return;
    }
    if (is_refused(given)) return;
    const Batch batch = as_read(given);
    EXPECT_TRUE(is_output(model_, output, reference_forward(model_, outcome_.parameters, batch),
                          lookup.output.dtype))
        << "in the output";
    if (!model_.is_pooled()) output.resize(batch.offsets.back() * lookup.output.columns);
    keep(output);
  }

  // Returns how many elements lie outside the sound blocks.
  int64_t check_and_clear_gaps(const Matrix& matrix, const Batch& batch, Values& output) const {
    const std::vector<bool> is_written = written_elements_of(model_, batch);
    const Bytes image = matrix.buffer.read();
    Bytes gaps;
    for (size_t at = 0; at < image.size(); ++at) {
      const size_t element = at / bytes_of(matrix.dtype);
      gaps.push_back(is_written[element] ? Buffer::kSentinel : image[at]);
      if (!is_written[element]) output[element] = 0;
    }
    EXPECT_TRUE(same_bytes(gaps, Bytes(gaps.size(), Buffer::kSentinel))) << "outside the blocks";
    return std::count(is_written.begin(), is_written.end(), false);
  }

  void check_weights_gradient(const Lookup& lookup, const Batch& given) {
    const WeightsGradient call(lookup);
    const rowpool_status status = call.run();
    const bool is_sound = is_usable(given) && !is_refused(given);
    ASSERT_TRUE(is_sound ? status == ROWPOOL_OK : is_tolerated(status)) << rowpool_last_error();
    EXPECT_EQ(tables_.take_fault().count, 0) << "the weights' gradient recorded a fault";
    if (status != ROWPOOL_OK || !is_usable(given)) return;
    const Batch batch = as_read(given);
    Values values = call.output.read();
    EXPECT_TRUE(is_rounded(
        values,
        reference_weights_gradient(model_, outcome_.parameters, batch, optimizer_.max_gradient), 1,
        ROWPOOL_FLOAT32))
        << "in the weights' gradient";
    values.resize(batch.offsets.back());
    keep(values);
  }

  // Only the last piece is ever spoiled.
  void check_training(Tester::Step pieces) {
    const std::vector<Bytes> plans = read_plans();
    const bool trains = is_usable(pieces.back());
    if (!trains || !is_refused(pieces.back())) {
      for (Batch& batch : pieces) batch = as_read(batch);
      const RowGradients gradients =
          trains ? reference_gradients(model_, pieces, optimizer_.max_gradient) : RowGradients{};
      if (checks_ == Checks::kUpdateAndGradients) check_gradients(gradients, trains);
      if (trains) {
        check_update(gradients);
      } else {
        EXPECT_TRUE(is_tolerated(update_->run())) << rowpool_last_error();
        EXPECT_TRUE(same_bits(read_current(tables_), outcome_.parameters)) << "after a bad batch";
      }
    }
    EXPECT_EQ(tables_.take_fault().count, 0) << "the update or a gradient recorded a fault";
    EXPECT_TRUE(read_plans() == plans) << "the update or a gradient rewrote a plan";
  }

  void check_gradients(RowGradients gradients, bool trains) {
    const Gradient dense(tables_, pieces_, GradientForm::kDense);
    const rowpool_status status = dense.run();
    ASSERT_TRUE(trains ? status == ROWPOOL_OK : is_tolerated(status)) << rowpool_last_error();
    if (status != ROWPOOL_OK) return;
    const std::vector<Values> found = dense.read_dense();
    for (int64_t table = 0; table < tables_.options.num_tables; ++table) {
      const Table& shape = model_.tables[table];
      Estimates expected(shape.rows * shape.dim);
      const auto end = gradients.lower_bound({table + 1, 0});
      for (auto row = gradients.lower_bound({table, 0}); row != end; ++row) {
        const int64_t first = row->first.second * shape.dim;
        std::copy(row->second.begin(), row->second.end(), &expected[first]);
        // The sparse gradient must have the same bits.
        row->second = unchanged({&found[table][first], &found[table][first] + shape.dim});
      }
      ASSERT_TRUE(is_rounded(found[table], expected, shape.dim, shape.dtype))
          << "in the dense gradient of table " << table;
      keep(found[table]);
    }
    if (!model_.can_be_sparse() || dense.num_ids == 0) return;
    const Gradient sparse(tables_, pieces_, GradientForm::kSparse);
    require_ok(sparse.run());
    EXPECT_TRUE(is_sparse_gradient(sparse, gradients)) << "against the dense gradient";
  }

  // The reference starts from the device's own values, so that errors do not pile up over steps.
  void check_update(const RowGradients& gradients) {
    require_ok(update_->run());
    const Parameters before = std::exchange(outcome_.parameters, read_current(tables_));
    EXPECT_EQ(outcome_.parameters.step, before.step + 1);
    EXPECT_TRUE(is_updated(model_, outcome_.parameters,
                           reference_update(model_, optimizer_, before, gradients),
                           optimizer_.rounding));
  }

  const Tables& tables_;
  const Model& model_;
  Optimizer optimizer_;
  Checks checks_;
  Outcome outcome_;
  std::deque<Lookup> lookups_;
  std::vector<const Lookup*> pieces_;
  std::unique_ptr<Update> update_;
};

}  // namespace

std::string Tester::describe() const {
  using testing::PrintToString;
  constexpr const char* kPoolingNames[] = {"sum", "mean", "none", "max"};
  std::ostringstream text;
  text << model_.tables.size() << " tables:";
  for (size_t index = 0; index < std::min<size_t>(model_.tables.size(), 10); ++index) {
    const Table& table = model_.tables[index];
    text << ' ' << table.rows << 'x' << table.dim << ' ' << name_of(table.dtype);
    if (table.float8.exponent_bits != 0) {
      text << '(' << table.float8.exponent_bits << ", " << table.float8.exponent_bias << ')';
    }
    if (!table.remapping.empty()) text << " remapped";
    if (table.frozen) text << " frozen";
    if (table.on_host) text << " on the host with " << table.cached_rows << " cached";
  }
  text << "; features " << PrintToString(model_.feature_tables) << "; pooling "
       << kPoolingNames[model_.pooling] << "; weighted " << weighted_ << "; repairs "
       << model_.repairs() << "; inexact " << inexact_ << "; magnitudes " << row_factor_ << " and "
       << weight_factor_ << "\nbatch size " << batch_size_ << "; bags "
       << (lengths_.empty() ? "up to " + std::to_string(longest_) : PrintToString(lengths_))
       << "; runs " << PrintToString(hits_) << "; id counts " << PrintToString(id_counts_)
       << "; parts " << parts_ << "; blocks " << PrintToString(block_sizes_) << "; block gap "
       << block_gap_.value_or(0) << "; pruned " << pruned_ << "; spare ids " << spare_ids_
       << "\noutput " << name_of(layout_.output_dtype) << "; gradient "
       << name_of(layout_.gradient_dtype) << "; ids " << name_of(layout_.id_dtype) << "; offsets "
       << name_of(layout_.offset_dtype) << "; storage shift " << layout_.storage_shift
       << "; table gap " << layout_.table_gap << "; row alignment " << layout_.row_alignment
       << "; row gap " << layout_.row_gap << "; matrix shift " << layout_.matrix_shift
       << "; matrix gap " << layout_.matrix_gap << "; moment shifts " << layout_.first_moment_shift
       << ' ' << layout_.second_moment_shift << "\noptimizer " << optimizer_.kind << "; epsilon "
       << optimizer_.epsilon << "; betas " << optimizer_.beta1 << ' ' << optimizer_.beta2
       << "; decay " << optimizer_.weight_decay << "; decoupled " << optimizer_.decoupled_decay
       << "; max norm " << optimizer_.max_norm << "; max gradient " << optimizer_.max_gradient
       << "; first step " << optimizer_.first_step << "; plan in forward "
       << layout_.plans_in_forward << "; rounding " << optimizer_.rounding << "; pieces " << pieces_
       << "; seed " << seed_;
  if (model_.has_host_tables()) {
    text << "\nhost shift " << layout_.host_shift << "; caches moments " << layout_.caches_moments
         << "; prefetches " << PrintToString(prefetches_);
  }
  return text.str();
}

void check_problem(const std::string& description, const std::function<void()>& check) {
  // One broken kernel would otherwise print hundreds of failures.
  if (testing::Test::HasFailure()) return;
  SCOPED_TRACE(description);
  try {
    check();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();  // Here, the failure still names the problem.
  }
}

Outcome Tester::check() const {
  Outcome outcome;
  check_problem(describe(), [&] {
    const std::vector<Step> steps = make_steps();
    const std::unique_ptr<Tables> tables = make_tables(steps);
    Checks in_training = Checks::kUpdate;
    if (checks_weights_gradient_) in_training = Checks::kUpdateAndWeightsGradient;
    if (checks_gradients_) in_training = Checks::kUpdateAndGradients;
    Run run(*tables, optimizer_, steps.front(), trains() ? in_training : Checks::kForward);
    for (size_t step = 0; step < steps.size() && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE("step " + std::to_string(step));
      run.check_step(steps[step],
                     model_.has_host_tables() && prefetches_[step % prefetches_.size()]);
    }
    outcome = run.outcome();
  });
  return outcome;
}

Outcome Tester::check_against_the_device() const {
  const Outcome expected = Tester(*this).all_on_device().check();
  Outcome outcome = check();
  check_problem(describe(), [&] {
    EXPECT_TRUE(same_bits(outcome.outputs, expected.outputs));
    EXPECT_TRUE(same_bits(outcome.parameters, expected.parameters));
  });
  return outcome;
}

}  // namespace conformance
