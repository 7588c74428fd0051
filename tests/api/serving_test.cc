// What forward refuses of a remapping and an int8 output, and that tables for serving do not train.

#include "api/refusals.h"
#include "conformance/harness/gradient_calls.h"

namespace conformance {
namespace {

// A sound forward on 2 samples and 12 columns. The tables end at byte 104.
class Serving : public OnEveryDevice {
 protected:
  const Batch contents{{1, 2, 0}, {0, 1, 1, 2, 3}};
  Tables tables{GetParam(),
                {{{10, 4, ROWPOOL_INT4_FRONT}, {5, 8, ROWPOOL_FLOAT8, {}, {4, -1, 0}}}}};
  Lookup lookup{tables, contents};
  rowpool_forward_args& args = lookup.forward_args;
  Call forward = [this] { return lookup.forward(); };
};

INSTANTIATE_TEST_SUITE_P(, Serving, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Serving, StorageAndRemapping) {
  EXPECT_INVALID(with(args.storage_bytes, 103, forward), "storage_bytes is 103; this call needs");
  EXPECT_INVALID(with(args.remapping_bytes, 11, forward), "remapping_bytes is 11; this call needs");
  expect_array("remapping", args.remapping, 4, forward);
  EXPECT_INVALID(with(args.remapping, lookup.output.buffer.data<int32_t>(), forward),
                 "overlaps remapping");
  EXPECT_EQ(lookup.output.count_unwritten(), 24);
}

TEST_P(Serving, Int8Output) {
  for (const rowpool_dtype dtype : kQuantizedTypes) {
    if (dtype == ROWPOOL_INT8_BACK) continue;
    EXPECT_INVALID(with(args.output_dtype, dtype, forward), "output_dtype is ", dtype);
  }
  auto sizes = sized<rowpool_tables_sizes>();
  require_ok(rowpool_tables_query_sizes(tables.handle.get(), &lookup.batch, &sizes));
  const Buffer workspace = make_garbage(GetParam(), sizes.int8_forward_workspace);
  args.output_dtype = ROWPOOL_INT8_BACK;
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, forward);
  EXPECT_INVALID(with(args.output_stride, 27, forward), "output_stride is 27, less than the 28");
  EXPECT_INVALID(with(args.output, tables.storage.data(), forward), "output (56 bytes at ");
  EXPECT_EQ(lookup.output.count_unwritten(), 24);
}

TEST_P(Serving, SuchTablesDoNotTrain) {
  std::vector<Model> models = {{{{10, 4, ROWPOOL_FLOAT32, {}, {0, 1}}}}};
  for (const rowpool_dtype dtype : kQuantizedTypes) models.push_back({{{10, 4, dtype}}});
  const Tables trained(GetParam(), {{{10, 4}}});
  const Lookup planned(trained, {{1}, {0, 1}, Values(4, 1)});
  require_ok(planned.plan());
  const Update update(trained, {&planned});
  const Gradient gradient(trained, {&planned}, GradientForm::kDense);
  const WeightsGradient weights(planned);
  rowpool_forward_args and_plan = planned.forward_args;
  and_plan.plan = planned.plan_args.plan;
  const Bytes before = trained.storage.read();
  for (const Model& model : models) {
    const Tables served(GetParam(), model);
    const auto expect_refused = [&](auto call, const auto& args) {
      EXPECT_UNSUPPORTED(call(served.handle.get(), &args, nullptr), "serve forward only");
    };
    expect_refused(rowpool_tables_forward, and_plan);
    expect_refused(rowpool_tables_plan, planned.plan_args);
    expect_refused(rowpool_tables_update, update.args);
    expect_refused(rowpool_tables_gradient, gradient.args);
    expect_refused(rowpool_tables_weights_gradient, weights.args);
  }
  EXPECT_EQ(trained.storage.read(), before);
}

}  // namespace
}  // namespace conformance
