#include "conformance/harness/tester.h"

#include <algorithm>
#include <deque>
#include <sstream>

namespace conformance {
namespace {

// One problem on a device, from step to step.
class Run {
 public:
  Run(const Tables& tables, const Optimizer& optimizer, const Tester::Step& first, bool trains)
      : tables_(tables), model_(tables.model), optimizer_(optimizer), outcome_{{}, tables.read()} {
    std::vector<const Lookup*> pieces;
    for (const Batch& batch : first) pieces.push_back(&lookups_.emplace_back(tables, batch));
    if (trains) update_ = std::make_unique<Update>(tables, pieces);
  }

  void check_step(const Tester::Step& pieces) {
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      const Lookup& lookup = lookups_[piece];
      lookup.load(pieces[piece]);
      check_forward(lookup, pieces[piece]);
      if (!update_) continue;
      EXPECT_TRUE(
          reports_faults(tables_, pieces[piece], ROWPOOL_OPERATOR_TABLES_PLAN, lookup.plan()));
    }
    ASSERT_TRUE(same_bits(tables_.read(), outcome_.parameters)) << "before the update";
    if (update_) check_training(pieces);
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      EXPECT_TRUE(lookups_[piece].still_holds(pieces[piece])) << "an input was rewritten";
    }
  }

  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

 private:
  [[nodiscard]] bool is_refused(const Batch& batch) const {
    return tables_.device.is_cpu() && !model_.repairs() && !bad_ids_of(model_, batch).empty();
  }

  [[nodiscard]] std::vector<Bytes> read_plans() const {
    std::vector<Bytes> plans;
    plans.reserve(lookups_.size());
    for (const Lookup& lookup : lookups_) plans.push_back(lookup.plan_buffer.read());
    return plans;
  }

  // Whether the offsets give the output's values a meaning.
  [[nodiscard]] bool are_usable(const Batch& batch) const {
    if (!model_.repairs()) return suspect_offsets_of(batch).empty();
    return tables_.device.is_cpu() || !repair_offsets(batch).had_fall;
  }

  void check_forward(const Lookup& lookup, const Batch& given) {
    EXPECT_TRUE(reports_faults(tables_, given, ROWPOOL_OPERATOR_TABLES_FORWARD, lookup.forward()));
    Values output = lookup.output.read();
    if (!are_usable(given)) {
      EXPECT_TRUE(tables_.device.is_cpu() || lookup.output.count_unwritten() == 0)
          << lookup.output.count_unwritten() << " outputs were not written";
      return;
    }
    if (is_refused(given)) return;
    const Batch batch = model_.repairs() ? repair_offsets(given).batch : given;
    EXPECT_TRUE(is_output(model_, output, reference_forward(model_, outcome_.parameters, batch),
                          lookup.output.dtype))
        << "in the output";
    if (!model_.is_pooled()) output.resize(batch.offsets.back() * lookup.output.columns);
    outcome_.outputs.insert(outcome_.outputs.end(), output.begin(), output.end());
  }

  void check_training(const Tester::Step& pieces) {
    const std::vector<Bytes> plans = read_plans();
    if (!suspect_offsets_of(pieces.back()).empty()) {
      check_update_does_nothing();
    } else if (!is_refused(pieces.back())) {
      check_update(pieces);
    }
    EXPECT_EQ(tables_.take_fault().count, 0) << "the update recorded a fault";
    EXPECT_TRUE(read_plans() == plans) << "the update rewrote a plan";
  }

  void check_update_does_nothing() {
    const rowpool_status status = update_->run();
    EXPECT_TRUE(status == ROWPOOL_OK || (tables_.device.is_cpu() && status == ROWPOOL_BAD_INDEX))
        << rowpool_last_error();
    EXPECT_TRUE(same_bits(tables_.read(), outcome_.parameters)) << "after bad offsets";
  }

  // The reference starts from the device's own values, so that errors do not pile up over steps.
  void check_update(const Tester::Step& pieces) {
    require_ok(update_->run());
    const Parameters before = std::exchange(outcome_.parameters, tables_.read());
    const Parameters& after = outcome_.parameters;
    const UpdatedParameters expected = reference_update(model_, optimizer_, before, pieces);
    EXPECT_EQ(after.step, before.step + 1);
    EXPECT_TRUE(is_rounded(after.row_state, expected.row_state, 1, ROWPOOL_FLOAT32))
        << "in the row state";
    for (size_t index = 0; index < model_.tables.size(); ++index) {
      const Table& table = model_.tables[index];
      ASSERT_TRUE(is_rounded(after.tables[index], expected.tables[index], table.dim, table.dtype,
                             optimizer_.rounding))
          << "in table " << index << ", of dim " << table.dim;
    }
  }

  const Tables& tables_;
  const Model& model_;
  Optimizer optimizer_;
  Outcome outcome_;
  std::deque<Lookup> lookups_;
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
  }
  text << "; features " << PrintToString(model_.feature_tables) << "; pooling "
       << kPoolingNames[model_.pooling] << "; weighted " << weighted_ << "; repairs "
       << model_.repairs() << "; inexact " << inexact_ << "; magnitudes " << row_factor_ << " and "
       << weight_factor_ << "\nbatch size " << batch_size_ << "; bags "
       << (lengths_.empty() ? "up to " + std::to_string(longest_) : PrintToString(lengths_))
       << "; runs " << PrintToString(hits_) << "; pruned " << pruned_ << "; spare ids "
       << spare_ids_ << "\noutput " << name_of(layout_.output_dtype) << "; gradient "
       << name_of(layout_.gradient_dtype) << "; ids " << name_of(layout_.id_dtype) << "; offsets "
       << name_of(layout_.offset_dtype) << "; storage shift " << layout_.storage_shift
       << "; table gap " << layout_.table_gap << "; row alignment " << layout_.row_alignment
       << "; row gap " << layout_.row_gap << "; matrix shift " << layout_.matrix_shift
       << "; matrix gap " << layout_.matrix_gap << "\noptimizer " << optimizer_.kind
       << "; rounding " << optimizer_.rounding << "; pieces " << pieces_ << "; seed " << seed_;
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
    Run run(*tables, optimizer_, steps.front(), trains());
    for (size_t step = 0; step < steps.size() && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE("step " + std::to_string(step));
      run.check_step(steps[step]);
    }
    outcome = run.outcome();
  });
  return outcome;
}

}  // namespace conformance
