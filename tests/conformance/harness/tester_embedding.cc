// How the tester checks a single embedding.

#include <map>
#include <sstream>

#include "conformance/harness/embedding_reference.h"
#include "conformance/harness/float64.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

// One batch, loaded into the calls.
class BatchCheck {
 public:
  BatchCheck(EmbeddingCalls& calls, const Batch& batch, Values& results)
      : calls_(calls),
        problem_(calls.problem),
        batch_(batch),
        table_(calls.table.read()),
        results_(results),
        faults_(offset_faults_of({{problem_.table}}, batch, ROWPOOL_OPERATOR_EMBEDDING)),
        is_sound_(faults_.empty()) {
    if (!is_sound_ || problem_.options.first_id) return;
    for (const Use& use : uses_of(problem_, batch)) {
      if (use.row >= 0) continue;
      faults_.push_back({0,
                         0,
                         ROWPOOL_OPERATOR_EMBEDDING,
                         ROWPOOL_FAULT_ID,
                         0,
                         use.position,
                         batch.ids[use.position],
                         {}});
    }
  }

  void check_lookup() {
    check_forward();
    if (testing::Test::HasFailure()) return;
    if (!is_quantized(problem_.table.dtype)) {
      const Values dense = check_dense();
      if (calls_.sparse_gradient.rows > 0) check_sparse(dense);
      if (!batch_.weights.empty()) check_weights();
    }
    EXPECT_TRUE(same_bits(calls_.table.read(), table_)) << "the table was rewritten";
  }

  void check_renorm(double max_norm, double norm_type) {
    ASSERT_TRUE(is_answered(calls_.renorm(max_norm, norm_type))) << "in renorm";
    const Values after = calls_.table.read();
    const Estimates expected =
        is_refused() || !is_sound_
            ? unchanged(table_)
            : reference_renorm(problem_, table_, batch_, max_norm, norm_type);
    EXPECT_TRUE(matches(after, expected, calls_.table)) << "in the table";
    Values kept = after;
    for (size_t at = 0; at < kept.size(); ++at) {
      if (expected[at].error == 0 && expected[at].value == table_[at]) kept[at] = table_[at];
    }
    EXPECT_TRUE(same_bits(after, kept)) << "in a row that must not change";
    keep(after);
  }

 private:
  [[nodiscard]] bool is_refused() const { return calls_.queue.device.is_cpu() && !faults_.empty(); }

  // After forward, only a CPU speaks of faults.
  [[nodiscard]] testing::AssertionResult is_answered(rowpool_status status) const {
    return reports_one_of(calls_.queue, is_refused() ? faults_ : Faults{}, status);
  }

  static testing::AssertionResult matches(const Values& actual, const Estimates& expected,
                                          const Matrix& shape) {
    return is_rounded(actual, expected, shape.columns, shape.dtype);
  }

  void keep(const Values& values) { results_.insert(results_.end(), values.begin(), values.end()); }

  void check_forward() {
    ASSERT_TRUE(reports_one_of(calls_.queue, faults_, calls_.forward())) << "in forward";
    const Values output = calls_.output.read();
    if (is_refused()) return;
    if (!is_sound_) {
      EXPECT_EQ(calls_.output.count_unwritten(), 0);
      return;
    }
    const EmbeddingOutput expected = reference_output(problem_, calls_.read_rows(), batch_);
    EXPECT_TRUE(matches(output, expected.values, calls_.output)) << "in the output";
    winners_ = decode_integers(ROWPOOL_INT32, calls_.winners.read());
    EXPECT_TRUE(same_bits({winners_.begin(), winners_.end()},
                          Values(expected.winners.begin(), expected.winners.end())))
        << "in the winners";
    keep(output);
  }

  Values check_dense() {
    if (calls_.table.rows == 0) return {};
    EXPECT_TRUE(is_answered(calls_.backward())) << "in the dense backward";
    if (is_refused()) return {};
    Values dense = calls_.dense_gradient.read();
    const Estimates expected =
        is_sound_ ? reference_table_gradient(problem_, batch_, winners_) : Estimates(dense.size());
    EXPECT_TRUE(matches(dense, expected, calls_.dense_gradient)) << "in the dense gradient";
    keep(dense);
    return dense;
  }

  // What a sparse gradient names if no row has a gradient.
  [[nodiscard]] int64_t idle_row() const {
    const EmbeddingOptions& options = problem_.options;
    const int64_t row = options.padding_id ? *options.padding_id - options.first_id.value_or(0) : 0;
    return row >= 0 && row < problem_.table.rows ? row : 0;
  }

  void check_sparse(const Values& dense) {
    const int64_t dim = problem_.table.dim;
    ASSERT_TRUE(is_answered(calls_.backward_sparse())) << "in the sparse backward";
    if (is_refused()) return;
    std::map<int64_t, Estimates> expected;
    for (const Use& use : is_sound_ ? uses_of(problem_, batch_) : std::vector<Use>{}) {
      if (!use.trains() || expected.count(use.row) == 1) continue;
      const auto first = dense.begin() + (use.row * dim);
      expected[use.row] = unchanged({first, first + dim});
    }
    EXPECT_TRUE(is_sparse_gradient(decode_integers(ROWPOOL_INT64, calls_.sparse_rows.read()),
                                   calls_.sparse_gradient.read(), expected, problem_.table,
                                   idle_row()))
        << "in the sparse gradient, against the dense one";
  }

  // The dense backward has written the weights' gradient once already.
  void check_weights() {
    const Matrix& gradient = calls_.weights_gradient;
    const Values with_table = gradient.read();
    gradient.write({});
    ASSERT_TRUE(is_answered(calls_.backward_weights())) << "in the backward for the weights alone";
    if (is_refused()) return;
    if (!is_sound_) {
      EXPECT_EQ(gradient.count_unwritten(), 0) << "in the weights' gradient";
      return;
    }
    Values alone = gradient.read();
    EXPECT_TRUE(matches(alone, reference_weights_gradient(problem_, table_, batch_), gradient))
        << "in the weights' gradient";
    EXPECT_TRUE(calls_.table.rows == 0 || same_bits(with_table, alone))
        << "the weights' gradient depends on whether the table's is asked for";
    alone.resize(batch_.offsets.back());
    keep(alone);
  }

  EmbeddingCalls& calls_;
  const Embedding& problem_;
  const Batch& batch_;
  Values table_;
  Values& results_;
  Faults faults_;
  bool is_sound_;
  Integers winners_;
};

template <class T>
void describe_option(std::ostream& text, const char* name, const std::optional<T>& option) {
  if (option) text << "; " << name << ' ' << *option;
}

}  // namespace

Outcome Tester::check_each_step(const EmbeddingCheck& check) const {
  std::ostringstream text;
  text << describe() << "\noffset form " << static_cast<int>(options_.offset_form)
       << "; by frequency " << options_.by_frequency;
  describe_option(text, "padding id", options_.padding_id);
  describe_option(text, "first id", options_.first_id);
  describe_option(text, "scale", options_.scale);
  describe_option(text, "outer", options_.outer);
  Outcome outcome;
  check_problem(text.str(), [&] {
    const std::vector<Batch> batches = make_embedding_batches();
    if (refuses_type(device_, model_.tables[0].dtype, [&] { (void)make_embedding(batches); })) {
      return;
    }
    const std::unique_ptr<EmbeddingCalls> calls = make_embedding(batches);
    for (size_t step = 0; step < batches.size() && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE("step " + std::to_string(step));
      if (step > 0) calls->load(batches[step]);
      check(*calls, batches[step], outcome.outputs);
      EXPECT_TRUE(calls->still_holds(batches[step])) << "an input was rewritten";
    }
  });
  return outcome;
}

Outcome Tester::check_embedding() const {
  return check_each_step([](EmbeddingCalls& calls, const Batch& batch, Values& results) {
    BatchCheck(calls, batch, results).check_lookup();
  });
}

Outcome Tester::check_renorm(double max_norm, double norm_type) const {
  SCOPED_TRACE(testing::Message() << "max_norm " << max_norm << "; norm_type " << norm_type);
  return check_each_step([&](EmbeddingCalls& calls, const Batch& batch, Values& results) {
    BatchCheck(calls, batch, results).check_renorm(max_norm, norm_type);
  });
}

}  // namespace conformance
