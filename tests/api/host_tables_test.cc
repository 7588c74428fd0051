// What the calls refuse of tables in host memory, and of their cache.

#include "conformance/harness/host_tables.h"
#include "api/refusals.h"
#include "conformance/harness/cache_calls.h"
#include "conformance/harness/gradient_calls.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(HostSupport);

TEST_P(HostSupport, ADeviceWithoutThemSaysSo) {
  const rowpool_status status = try_host_table(GetParam());
  if (status == ROWPOOL_OK) return;
  EXPECT_UNSUPPORTED(status, "has no tables in host memory");
  EXPECT_FALSE(GetParam().is_cpu() || GetParam().is_cuda() || GetParam().is_emulator())
      << "these must have them";
}

Layout caching_moments() {
  Layout layout;
  layout.caches_moments = true;
  return layout;
}

// Sound calls. Table 0 has the device's 160 bytes. Of the host's, table 1 has 640 and table 2 80.
class HostArguments : public OnEveryDevice {
 protected:
  HostArguments() { require_ok(lookup.plan()); }

  void TearDown() override { GetParam().wait(); }

  [[nodiscard]] std::vector<Bytes> read_all() const {
    return {tables.storage.read(),
            tables.host_storage.read(),
            tables.host_first_moment.read(),
            tables.host_second_moment.read(),
            tables.cache.read(),
            lookup.output.buffer.read()};
  }

  void expect_nothing_happened() const { EXPECT_TRUE(read_all() == before); }

  Tables tables{GetParam(),
                {{{10, 4},
                  {40, 4, ROWPOOL_FLOAT32, {}, {}, /*frozen=*/false, /*on_host=*/true, 8},
                  {5, 4, ROWPOOL_FLOAT32, {}, {}, /*frozen=*/false, /*on_host=*/true}}},
                {ROWPOOL_OPTIMIZER_ADAM},
                caching_moments()};
  Lookup lookup{tables, {{1, 2, 0}, {0, 1, 2, 3}, Values(12, 1)}};
  Update training{tables, {&lookup}};
  WeightsGradient weights{lookup};
  Prefetch prefetching{lookup};
  const std::vector<Bytes> before = read_all();

  const rowpool_tables* handle = tables.handle.get();
  rowpool_host_tables& host = tables.host;
  const rowpool_host_tables* flushed = &host;
  rowpool_flush_mode mode = ROWPOOL_FLUSH_WRITE_BACK;
  Call forward = [this] { return lookup.forward(); };
  Call update = [this] { return training.run(); };
  Call weights_gradient = [this] { return weights.run(); };
  Call prefetch = [this] { return rowpool_tables_prefetch(handle, &prefetching.args, nullptr); };
  Call flush = [this] { return rowpool_tables_flush(handle, flushed, mode, nullptr); };
  Call create = [this] {
    rowpool_tables* made = nullptr;
    const rowpool_status status =
        rowpool_tables_create(tables.context.get(), &tables.options, &made);
    if (status == ROWPOOL_OK) rowpool_tables_destroy(made);
    return status;
  };
};

ROWPOOL_WHERE_HOST_TABLES_ARE(HostArguments);

TEST_P(HostArguments, TheDescriptor) {
  rowpool_table& cached = tables.shapes[1];
  EXPECT_INVALID(with(cached.location, -1, create), "table 1: location is -1");
  for (const int64_t rows : {int64_t{-1}, int64_t{41}, (int64_t{1} << 32) + 1}) {
    EXPECT_INVALID(with(cached.cached_rows, rows, create), "table 1: cached_rows is ", rows,
                   "; it must be from 0 to the table's 40 rows");
  }
  EXPECT_EQ(with(cached.cached_rows, 40, create), ROWPOOL_OK);
  EXPECT_INVALID(with(tables.shapes[0].cached_rows, 1, create),
                 "table 0: cached_rows is 1, but the location is not host");
  EXPECT_INVALID(with(tables.shapes[2].storage_offset, 636, create), "overlap");

  cached.storage_offset = 1024;
  EXPECT_UNSUPPORTED(with(cached.rows, ROWPOOL_MAX_ROWS - 15, create),
                     "the sum of the rows and the cached_rows is ", ROWPOOL_MAX_ROWS + 32);
  cached.rows = cached.cached_rows = ROWPOOL_MAX_COUNT + 1;
  EXPECT_UNSUPPORTED(create(), "the sum of the cached_rows is ");
}

TEST_P(HostArguments, TheQueries) {
  size_t bytes = 0;
  size_t* result = &bytes;
  int32_t num_moments = 2;
  int64_t num_ids = 3;
  const Call of_cache = [&] { return rowpool_tables_query_cache(handle, num_moments, result); };
  const Call of_workspace = [&] {
    return rowpool_tables_query_prefetch_workspace(handle, num_moments, num_ids, result);
  };
  for (const Call& call : {of_cache, of_workspace}) {
    EXPECT_INVALID(with(handle, nullptr, call), "tables is NULL");
    EXPECT_INVALID(with(result, nullptr, call), "bytes is NULL");
    EXPECT_INVALID(with(num_moments, -1, call), "num_moments is -1; it must be from 0 to 2");
    EXPECT_INVALID(with(num_moments, 3, call), "num_moments is 3");
    require_ok(call());
    EXPECT_EQ(bytes == 0, GetParam().is_cpu());
  }
  EXPECT_INVALID(with(num_ids, -1, of_workspace), "num_ids is -1");
  EXPECT_UNSUPPORTED(with(num_ids, ROWPOOL_MAX_COUNT + 1, of_workspace), "num_ids is ");
}

TEST_P(HostArguments, TheStruct) {
  const auto expect_host = [&](const rowpool_host_tables*& field, const Call& call) {
    EXPECT_INVALID(with(field, nullptr, call), "host is NULL, but a table is in host memory");
    EXPECT_UNSUPPORTED(with(host.reserved, 1, call), lacks_field("host", host));
    expect_struct_size("host", host,
                       [&](const rowpool_host_tables* given) { return with(field, given, call); });
  };
  expect_host(lookup.forward_args.host, forward);
  expect_host(weights.args.host, weights_gradient);
  expect_host(training.args.host, update);
  expect_host(prefetching.args.host, prefetch);
  expect_host(flushed, flush);
}

TEST_P(HostArguments, TheBuffers) {
  for (const Call& call : {forward, weights_gradient, update, prefetch, flush}) {
    expect_buffer("host.storage", host.storage, host.storage_bytes, 4, call);
  }
  for (const Call& call : {update, prefetch, flush}) {
    expect_buffer("host.cache", host.cache, host.cache_bytes, 16, call);
    EXPECT_INVALID(with(host.first_moment_bytes, 719, call),
                   "host.first_moment_bytes is 719; this call needs 720");
    EXPECT_INVALID(with(host.second_moment_bytes, 719, call),
                   "host.second_moment_bytes is 719; this call needs 720");
    expect_aligned("host.first_moment", host.first_moment, 4, call);
    expect_aligned("host.second_moment", host.second_moment, 4, call);
  }
  EXPECT_INVALID(with(host.first_moment, nullptr, update), "host.first_moment is NULL, but ");
  EXPECT_INVALID(with(host.second_moment, nullptr, update), "host.second_moment is NULL, but ");
  EXPECT_INVALID(with(tables.optimizer.first_moment_bytes, 159, update),
                 "first_moment_bytes is 159; this call needs 160");
  expect_nothing_happened();
}

TEST_P(HostArguments, ReadersIgnoreTheMoments) {
  require_ok(rowpool_tables_query_cache(handle, 0, &host.cache_bytes));
  host.first_moment_bytes = host.second_moment_bytes = 0;
  for (const Call& call : {forward, weights_gradient}) {
    expect_buffer("host.cache", host.cache, host.cache_bytes, 16, call);
    EXPECT_EQ(call(), ROWPOOL_OK) << rowpool_last_error();
  }
}

TEST_P(HostArguments, Overlaps) {
  const std::vector<std::pair<const char*, const Buffer*>> read = {
      {"host.storage", &tables.host_storage}, {"host.cache", &tables.cache}};
  auto written = read;
  written.emplace_back("host.second_moment", &tables.host_second_moment);
  expect_apart("output", lookup.forward_args.output, read, forward);
  expect_apart("output", weights.args.output, read, weights_gradient);
  expect_apart("storage", training.args.storage, written, update);
  expect_apart("first_moment", tables.optimizer.first_moment, written, update);
  expect_apart("workspace", prefetching.args.workspace, written, prefetch);
  for (const Call& call : {update, prefetch, flush}) {
    expect_apart("host.first_moment", host.first_moment, written, call);
  }
  for (const Call& call : {update, prefetch}) {
    expect_apart("ids", lookup.batch.ids, written, call);
  }
  expect_nothing_happened();
}

TEST_P(HostArguments, Prefetch) {
  rowpool_prefetch_args& args = prefetching.args;
  EXPECT_INVALID(with(handle, nullptr, prefetch), "tables is NULL");
  EXPECT_INVALID(with(args.batch, nullptr, prefetch), "batch is NULL");
  expect_array("ids", lookup.batch.ids, 8, prefetch);
  expect_array("offsets", lookup.batch.offsets, 8, prefetch);
  expect_buffer("workspace", args.workspace, args.workspace_bytes, 16, prefetch);
  EXPECT_INVALID(with(args.locked_batches, -1, prefetch), "locked_batches is -1");
  EXPECT_UNSUPPORTED(with(args.locked_batches, ROWPOOL_MAX_LOCKED_BATCHES + 1, prefetch),
                     "locked_batches is 1048577; the limit is 1048576");
  expect_nothing_happened();
  args.locked_batches = ROWPOOL_MAX_LOCKED_BATCHES;
  expect_sized_input("args", args, [&](const rowpool_prefetch_args* given) {
    return rowpool_tables_prefetch(handle, given, nullptr);
  });
  EXPECT_EQ(read_counts(tables).misses, GetParam().is_cpu() ? 0 : 1);
}

TEST_P(HostArguments, PrefetchNeedsTheRemapping) {
  const Tables remapped(
      GetParam(), {{{5, 4, ROWPOOL_FLOAT8, {}, {4, -1}, /*frozen=*/false, /*on_host=*/true, 5}}});
  const Lookup served(remapped, {{1}, {0, 1}});
  Prefetch call(served);
  expect_buffer("remapping", call.args.remapping, call.args.remapping_bytes, 4,
                [&] { return call.run(); });
}

TEST_P(HostArguments, Flush) {
  EXPECT_INVALID(with(handle, nullptr, flush), "tables is NULL");
  EXPECT_INVALID(with(mode, -1, flush), "mode is -1; it must be write back, evict or discard");
  EXPECT_INVALID(with(mode, 3, flush), "mode is 3");
}

TEST_P(HostArguments, DeviceTablesNeedNoHost) {
  const Tables on_device(GetParam(), {{{5, 4}}});
  const Lookup plain(on_device, {{1}, {0, 1}});
  const Prefetch call(plain);
  EXPECT_EQ(on_device.cache.size() + call.workspace.size(), 0);
  EXPECT_EQ(call.run(), ROWPOOL_OK);
  EXPECT_EQ(rowpool_tables_flush(on_device.handle.get(), nullptr, mode, nullptr), ROWPOOL_OK);
}

TEST_P(HostArguments, HostTablesHaveNoGradient) {
  for (const GradientForm form : {GradientForm::kDense, GradientForm::kSparse}) {
    EXPECT_UNSUPPORTED(Gradient(tables, {&lookup}, form).run(),
                       "tables in host memory have no gradient");
  }
}

TEST_P(HostArguments, MemoryThatIsNotPinned) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "all host memory is within reach here";
  std::vector<float> pageable(180);
  const auto refusal_of = [&](const char* name) {
    return text(name, " is ", pageable.data(), ", whose 720 bytes are not pinned host memory");
  };
  for (const Call& call : {forward, weights_gradient, update, prefetch, flush}) {
    EXPECT_INVALID(with(host.storage, pageable.data(), call), refusal_of("host.storage"));
  }
  for (const Call& call : {update, prefetch, flush}) {
    EXPECT_INVALID(with(host.first_moment, pageable.data(), call), refusal_of("host.first_moment"));
    EXPECT_INVALID(with(host.second_moment, pageable.data(), call),
                   refusal_of("host.second_moment"));
  }
  expect_nothing_happened();
  EXPECT_EQ(forward(), ROWPOOL_OK) << "a refusal must leave no error in the runtime";
}

}  // namespace
}  // namespace conformance
