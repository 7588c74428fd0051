// Graph capture, on cards only.

#include <deque>
#include <numeric>

#include "conformance/harness/cache_calls.h"
#include "conformance/harness/host_tables.h"
#include "conformance/harness/quantize_calls.h"
#include "conformance/harness/rope_calls.h"
#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

class Capture : public OnEveryDevice {
 protected:
  void SetUp() override {
    if (!GetParam().is_card()) GTEST_SKIP() << "only a card has graphs";
  }
};

INSTANTIATE_TEST_SUITE_P(, Capture, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

struct Graph {
  Graph(const Queue& queue, const std::function<void()>& calls)
      : replay(queue.device.capture(queue.stream.get(), calls)) {}

  std::function<void()> replay;
};

// The same batch in a buffer that holds its live ids only.
Batch trimmed(const Model& model, Batch batch) {
  batch.ids.resize(batch.offsets.back());
  if (!batch.weights.empty()) batch.weights.resize(batch.ids.size());
  batch.gradient.resize(batch.output_size(model));
  return batch;
}

void expect_replays_equal_eager_calls(const Tester& tester, bool as_one_graph) {
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> eager = Tester(tester).all_on_device().make_tables(steps);
  const std::unique_ptr<Tables> captured = tester.make_tables(steps);
  std::deque<Lookup> lookups;
  std::vector<const Lookup*> pieces;
  for (const Batch& batch : steps[0]) pieces.push_back(&lookups.emplace_back(*captured, batch));
  const Update update(*captured, pieces);
  // Without a cache, these launch nothing.
  const std::deque<Prefetch> prefetches(lookups.begin(), lookups.end());
  const auto look_up = [&] {
    for (const Prefetch& call : prefetches) require_ok(call.run());
    for (const Lookup& lookup : lookups) require_ok(lookup.forward());
  };
  const auto learn = [&] {
    for (const Lookup& lookup : lookups) {
      if (!captured->layout.plans_in_forward) require_ok(lookup.plan());
    }
    require_ok(update.run());
  };
  std::vector<Graph> graphs;
  graphs.emplace_back(*captured, [&] {
    look_up();
    if (as_one_graph) learn();
  });
  if (!as_one_graph) graphs.emplace_back(*captured, learn);
  ASSERT_TRUE(same_bits(captured->read(), eager->read())) << "capturing must run nothing";

  double learning_rate = 0.1;
  for (const Tester::Step& step : steps) {
    learning_rate /= 3;
    for (const Tables* tables : {eager.get(), captured.get()}) {
      tables->learning_rate.write(encode(ROWPOOL_FLOAT32, {learning_rate}));
      // A jump, as from loading a checkpoint.
      if (&step == &steps.back()) tables->step.write(encode_integers(ROWPOOL_INT64, {500}));
      tables->seed.write(encode_integers(ROWPOOL_INT64, {step[0].offsets.back()}));
    }
    for (size_t piece = 0; piece < step.size(); ++piece) lookups[piece].load(step[piece]);
    for (const Graph& graph : graphs) graph.replay();

    Tester::Step live;
    for (size_t piece = 0; piece < step.size(); ++piece) {
      live.push_back(trimmed(eager->model, step[piece]));
      const Values replayed = lookups[piece].output.read();
      Values expected = forward(*eager, live.back());
      expected.resize(replayed.size(), 0);
      EXPECT_TRUE(same_bits(replayed, expected));
    }
    train(*eager, live);
    EXPECT_TRUE(same_bits(read_current(*captured), eager->read()));
  }
  EXPECT_EQ(read_counts(*captured).write_backs > 0, captured->cache.size() > 0);
  EXPECT_EQ(captured->take_fault().count, 0);
}

TEST_P(Capture, AReplayFollowsNewIdsAndANewLearningRate) {
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam())
                        .table(500, 32)
                        .table(3, 32, ROWPOOL_FLOAT16)
                        .pooling(pooling)
                        .weighted()
                        .inexact()
                        .adagrad()
                        .steps(4);
    expect_replays_equal_eager_calls(tester.jagged(300, 20), /*as_one_graph=*/true);
    expect_replays_equal_eager_calls(tester.jagged(2, 6000), /*as_one_graph=*/true);
    expect_replays_equal_eager_calls(tester.jagged(40, 9).pieces(3), /*as_one_graph=*/false);
  }
}

TEST_P(Capture, EveryOptimizersReplayFollowsTheRateAndTheStep) {
  for (const rowpool_optimizer_kind kind : kOptimizers) {
    SCOPED_TRACE(kind);
    expect_replays_equal_eager_calls(Tester(GetParam())
                                         .table(500, 32)
                                         .table(3, 600, ROWPOOL_BFLOAT16)
                                         .jagged(100, 20)
                                         .inexact()
                                         .optimizer(kind)
                                         .weight_decay(0.1)
                                         .steps(4),
                                     /*as_one_graph=*/true);
  }
}

TEST_P(Capture, AReplayPrefetchesTheNewIdsOfHostTables) {
  if (try_host_table(GetParam()) == ROWPOOL_UNSUPPORTED) GTEST_SKIP() << rowpool_last_error();
  for (const rowpool_pooling pooling : kPoolings) {
    Tester tester = Tester(GetParam())
                        .table(9000, 32)
                        .on_host(2000)
                        .table(50, 32)
                        .table(500, 32, ROWPOOL_FLOAT16)
                        .on_host()
                        .pooling(pooling)
                        .inexact()
                        .jagged(200, 12)
                        .steps(5);
    expect_replays_equal_eager_calls(tester.adagrad(), /*as_one_graph=*/true);
    tester.optimizer(ROWPOOL_OPTIMIZER_ADAM).caches_moments().plan_in_forward().pieces(2);
    expect_replays_equal_eager_calls(tester, /*as_one_graph=*/true);
  }
}

TEST_P(Capture, AReplayPlansInForwardAndFollowsNewBlocks) {
  for (const bool as_one_graph : {true, false}) {
    Tester tester = Tester(GetParam())
                        .table(500, 32)
                        .table(3, 8, ROWPOOL_FLOAT16)
                        .inexact()
                        .weighted()
                        .adagrad()
                        .plan_in_forward()
                        .steps(4);
    expect_replays_equal_eager_calls(tester.jagged(2, 6000), as_one_graph);
    expect_replays_equal_eager_calls(tester.jagged(300, 20).pieces(2), as_one_graph);
    expect_replays_equal_eager_calls(tester.blocks(2, {300, 0, 7, 40}).merged(1), as_one_graph);
  }
}

TEST_P(Capture, AReplayOfGradientsFollowsNewIds) {
  const Tester tester = Tester(GetParam())
                            .table(500, 32)
                            .table(3, 32)
                            .jagged(600, 20)
                            .weighted()
                            .plan_in_forward()
                            .steps(3);
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> tables = tester.make_tables(steps);
  const Lookup lookup(*tables, steps[0][0]);
  const Gradient replayed(*tables, {&lookup}, GradientForm::kDense);
  const Gradient eager(*tables, {&lookup}, GradientForm::kDense);
  const Gradient sparse(*tables, {&lookup}, GradientForm::kSparse);
  const WeightsGradient of_weights(lookup);
  const Graph graph(*tables, [&] {
    require_ok(lookup.forward());
    require_ok(replayed.run());
    require_ok(sparse.run());
    require_ok(of_weights.run());
  });
  for (const Tester::Step& step : steps) {
    lookup.load(step[0]);
    graph.replay();
    require_ok(eager.run());
    EXPECT_EQ(replayed.read_dense(), eager.read_dense());
    EXPECT_TRUE(is_sparse_gradient(sparse, reference_gradients(tables->model, step, 0)));
    EXPECT_TRUE(is_rounded(of_weights.output.read(),
                           reference_weights_gradient(tables->model, tables->read(), step[0], 0), 1,
                           ROWPOOL_FLOAT32));
  }
}

TEST_P(Capture, HandlesCanBeMadeMeanwhileAndReplaysReportFaults) {
  Tables tables(GetParam(), {{{2, 1}}}, {ROWPOOL_OPTIMIZER_SGD, 1});
  tables.write_rows(0, {10, 20});
  Lookup lookup(tables, {{0, 1}, {0, 2}, {1}});
  Update update(tables, {&lookup});
  const Graph graph(tables, [&] {
    // Replacing the handles also destroys the old ones during the capture.
    tables.context = make_context(GetParam());
    tables.faults = make_faults(tables.context.get());
    rowpool_tables* handle = nullptr;
    require_ok(rowpool_tables_create(tables.context.get(), &tables.options, &handle));
    tables.handle = {handle, rowpool_tables_destroy};
    lookup.forward_args.faults = lookup.plan_args.faults = update.args.faults = tables.faults.get();
    require_ok(lookup.forward());
    require_ok(lookup.plan());
    require_ok(update.run());
  });

  lookup.load({{7, 1}, {0, 2}, {1}});
  graph.replay();
  graph.replay();
  EXPECT_EQ(lookup.output.read(), Values{19});
  EXPECT_EQ(tables.take_fault().count, 4) << "two replays of a forward and a plan";
  lookup.load({{0, 1}, {0, 3}, {1}});
  graph.replay();
  EXPECT_EQ(tables.take_fault().kind, ROWPOOL_FAULT_OFFSET);
  lookup.load({{0, 1}, {0, 1}, {1}});
  graph.replay();
  EXPECT_EQ(tables.take_fault().count, 0);
  EXPECT_TRUE(same_bits(tables.read(), {{{9, 18}}, {}, 3}));
}

// Each step replaces some rows of the first table, and then looks its batch up.
void expect_served_replays_equal_eager_calls(const Tester& tester) {
  const std::vector<Tester::Step> steps = tester.make_steps();
  const std::unique_ptr<Tables> eager = tester.make_tables(steps);
  const std::unique_ptr<Tables> captured = tester.make_tables(steps);
  const auto new_rows = [&](const Batch& batch) {
    NewRows rows{Values(5 * eager->shapes[0].dim), Integers{7, 0, ROWPOOL_PRUNED_ID, 7, 1}};
    std::iota(rows.values.begin(), rows.values.end(), batch.ids[0]);
    rows.ids->at(1) = batch.ids[0];
    return rows;
  };
  const Quantization replacement(*captured, 0, new_rows(steps[0][0]));
  const Lookup lookup(*captured, steps[0][0]);
  const Graph graph(*captured, [&] {
    require_ok(replacement.run());
    require_ok(lookup.forward());
  });
  ASSERT_TRUE(same_bits(captured->read(), eager->read())) << "capturing must run nothing";

  for (const Tester::Step& step : steps) {
    replacement.load(new_rows(step[0]));
    lookup.load(step[0]);
    graph.replay();
    check_quantize(*eager, 0, new_rows(step[0]));
    EXPECT_TRUE(same_bytes(captured->storage.read(), eager->storage.read()));
    EXPECT_TRUE(same_bits(lookup.output.read(), forward(*eager, step[0])));
    EXPECT_EQ(captured->take_fault().count, eager->take_fault().count);
  }
}

TEST_P(Capture, AReplayReplacesAndServesQuantizedRows) {
  for (const rowpool_pooling pooling : kPoolings) {
    for (const int64_t dim : {32, 600}) {
      SCOPED_TRACE(testing::Message() << "pooling " << pooling << ", dim " << dim);
      Tester tester = Tester(GetParam())
                          .table(200, dim, ROWPOOL_INT4_FRONT)
                          .remapped(500)
                          .table(30, dim, ROWPOOL_FLOAT8)
                          .row_alignment(16)
                          .pooling(pooling)
                          .weighted()
                          .inexact()
                          .steps(4);
      expect_served_replays_equal_eager_calls(tester.jagged(100, 20));
      expect_served_replays_equal_eager_calls(tester.jagged(2, 2000));
      expect_served_replays_equal_eager_calls(tester.output(ROWPOOL_INT8_BACK));
      expect_served_replays_equal_eager_calls(
          tester.bags({3, 400}).repairing().spoil([](Batch& batch) { batch.ids[1] = -5; }));
    }
  }
}

void expect_embedding_replays_equal_eager_calls(const Tester& tester) {
  const std::vector<Batch> batches = tester.make_embedding_batches();
  const std::unique_ptr<EmbeddingCalls> eager = tester.make_embedding(batches);
  const std::unique_ptr<EmbeddingCalls> captured = tester.make_embedding(batches);
  const auto run = [](EmbeddingCalls& calls) {
    require_ok(calls.renorm(6, 2));
    require_ok(calls.forward());
    require_ok(calls.backward());
    require_ok(calls.backward_sparse());
  };
  const Graph graph(captured->queue, [&] { run(*captured); });
  for (const Batch& batch : batches) {
    captured->load(batch);
    graph.replay();
    eager->load(batch);
    run(*eager);
    for (const auto result :
         {&EmbeddingCalls::table, &EmbeddingCalls::output, &EmbeddingCalls::dense_gradient,
          &EmbeddingCalls::sparse_gradient, &EmbeddingCalls::weights_gradient}) {
      EXPECT_TRUE(same_bits(((*captured).*result).read(), ((*eager).*result).read()));
    }
    EXPECT_EQ(captured->sparse_rows.read(), eager->sparse_rows.read());
  }
  EXPECT_EQ(captured->queue.take_fault().count, 0);
}

TEST_P(Capture, AnEmbeddingsReplayFollowsNewIds) {
  for (const rowpool_pooling pooling : kEmbeddingPoolings) {
    SCOPED_TRACE(pooling);
    Tester tester = Tester(GetParam())
                        .table(500, 32)
                        .pooling(pooling)
                        .padding_id(3)
                        .weighted()
                        .inexact()
                        .steps(3);
    if (pooling != ROWPOOL_POOLING_NONE) {
      expect_embedding_replays_equal_eager_calls(tester.jagged(300, 20));
    }
    expect_embedding_replays_equal_eager_calls(tester.bags({3, 6000}));
  }
}

TEST_P(Capture, AGroupsReplayFollowsNewIds) {
  constexpr int64_t kMembers = 300;
  const Queue& queue = Queue::shared(GetParam());
  const Buffer input(GetParam(), encode(ROWPOOL_FLOAT32, {10, 20}));
  const Buffer id(GetParam(), bytes_of(ROWPOOL_INT64));
  const Buffer output(GetParam(), kMembers * bytes_of(ROWPOOL_FLOAT32));
  const Graph graph(queue, [&] {
    // The graph must not need these once the call has returned.
    const Selection member{1, 2, 1, 1};
    std::vector<rowpool_selection> group(kMembers);
    for (int64_t index = 0; index < kMembers; ++index) {
      group[index] = member.on(input.data(), id.data(), output.data<float>() + index);
    }
    require_ok(index_select(queue, group));
  });
  for (const auto& [row, value] : {std::pair{1, 20.0}, {2, 0.0}, {0, 10.0}}) {
    id.write(encode_integers(ROWPOOL_INT64, {row}));
    graph.replay();
    EXPECT_EQ(queue.take_fault().count, row == 2 ? kMembers : 0);
    EXPECT_EQ(decode(ROWPOOL_FLOAT32, output.read()), Values(kMembers, value));
  }
}

TEST_P(Capture, RopesReplayFollowsNewPositionsSlotsAndScales) {
  RopeProblem fused =
      fused_rope(ROWPOOL_BFLOAT16, ROWPOOL_PAIRING_HALVES, 128, 128, ROWPOOL_FLOAT8_E4M3);
  fused.length = 20;
  fused.padding = 0.3;
  const RopeProblem plain = plain_rope(ROWPOOL_FLOAT32, ROWPOOL_PAIRING_ADJACENT, 11, 6);
  for (RopeProblem problem :
       {fused, in_place(with_frequencies(fused)), plain, ragged(plain, 9, {0, 2, 9})}) {
    RopeCall call(Queue::shared(GetParam()), problem);
    const Graph graph(call.queue, [&] { require_ok(call.run()); });
    for (int64_t step = 0; step < 4; ++step) {
      SCOPED_TRACE(step);
      ++problem.seed;
      if (!problem.starts.empty()) problem.starts = {step, 2 * step, 9 - step};
      RopeProblem contents = problem;
      if (step == 1) contents.positions = {1000};  // A fault, with a table. The rest are drawn.
      call.load(contents);
      const RopeOutcome replayed = call.check([&] {
        graph.replay();
        return rowpool_status{ROWPOOL_OK};
      });
      EXPECT_TRUE(replayed == call.check([&] { return call.run(); }));
    }
  }
}

}  // namespace
}  // namespace conformance
