// An update that is given the plan of another problem, in a buffer that is large enough.

#include <algorithm>

#include "api/refusals.h"

namespace conformance {
namespace {

// Ids from `first_id` on. The first bag holds 32 of them, and any others are empty.
Batch batch_of(int64_t size, int64_t num_ids, int64_t first_id = 0) {
  Batch batch{{}, Integers(size + 1, 32), Values(size * 4, 1)};
  batch.offsets[0] = 0;
  for (int64_t at = 0; at < num_ids; ++at) batch.ids.push_back(first_id + (at % 10));
  return batch;
}

class PlanFit : public OnEveryDevice {
 protected:
  PlanFit() { tables.write_rows(0, Values(40, 1)); }

  // Gives the last piece the plan of `other`: first alone, and then after a sound piece.
  void expect_misfit(const Tables& owner, const Batch& other, const std::string& words) const {
    const Lookup first(tables, batch_of(2, 48));
    const Lookup last(tables, batch_of(2, 48));
    Lookup stranger(owner, other);
    const Buffer plan =
        make_garbage(GetParam(), std::max(last.plan_buffer.size(), stranger.plan_buffer.size()));
    stranger.plan_args.plan = plan.data();
    for (const Lookup* lookup : std::vector<const Lookup*>{&first, &last, &stranger}) {
      require_ok(lookup->plan());
    }
    GetParam().wait();

    using Pieces = std::vector<const Lookup*>;
    for (const Pieces& pieces : {Pieces{&last}, Pieces{&first, &last}}) {
      const auto position = static_cast<int64_t>(pieces.size()) - 1;
      SCOPED_TRACE(text("piece ", position));
      const Parameters before = tables.read();
      Update update(tables, pieces);
      rowpool_update_piece& piece = update.pieces.back();
      piece.plan_bytes = plan.size();
      piece.plan = plan.data();
      expect_reported(update, position, words);
      EXPECT_TRUE(same_bits(tables.read(), before));

      // The misfit leaves nothing in the workspace that stops a sound update.
      piece.plan_bytes = last.plan_buffer.size();
      piece.plan = last.plan_buffer.data();
      require_ok(update.run());
      EXPECT_EQ(tables.take_fault().count, 0);
      EXPECT_EQ(tables.read().step, before.step + 1);
      EXPECT_NE(tables.read().tables, before.tables);
    }
  }

  void expect_reported(Update& update, int64_t position, const std::string& words) const {
    const std::string name = text("pieces[", position, "].plan ");
    if (GetParam().is_cpu()) {
      EXPECT_INVALID(update.run(), name, words);
      EXPECT_EQ(tables.take_fault().count, 0);
      return;
    }
    require_ok(with(update.args.faults, nullptr, [&] { return update.run(); }));
    EXPECT_EQ(tables.take_fault().count, 0);
    require_ok(update.run());
    const rowpool_fault fault = tables.take_fault();
    EXPECT_EQ(fault.count, 1);
    EXPECT_EQ(fault.kind, ROWPOOL_FAULT_PLAN);
    EXPECT_EQ(fault.op, ROWPOOL_OPERATOR_TABLES_UPDATE);
    EXPECT_EQ(fault.position, position);
    EXPECT_NE(std::string(fault.message).find(name), std::string::npos) << fault.message;
  }

  Tables tables{GetParam(), {{{10, 4}}}, {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD}};
};

INSTANTIATE_TEST_SUITE_P(, PlanFit, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(PlanFit, AnotherNumIds) {
  for (const int64_t num_ids : {32, 49, 3000}) {
    expect_misfit(tables, batch_of(2, num_ids),
                  text("was made for batch_size 2 and num_ids ", num_ids, ", not 2 and 48"));
  }
}

TEST_P(PlanFit, AnotherBatchSize) {
  for (const int64_t size : {1, 500}) {
    Batch other = batch_of(size, 48);
    std::fill(other.offsets.begin(), other.offsets.end() - 1, 0);  // Only the last bag has ids.
    expect_misfit(tables, other,
                  text("was made for batch_size ", size, " and num_ids 48, not 2 and 48"));
  }
}

TEST_P(PlanFit, OtherTables) {
  const Tables longer(GetParam(), {{{100000, 4}}});
  expect_misfit(longer, batch_of(2, 48, 50000), "is not a plan for these tables");
}

}  // namespace
}  // namespace conformance
