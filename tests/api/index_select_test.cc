// What rowpool_index_select refuses.

#include <array>

#include "api/refusals.h"
#include "conformance/harness/selection.h"

namespace conformance {
namespace {

class Selections : public OnEveryDevice {
 protected:
  [[nodiscard]] rowpool_status select_from(const rowpool_selection* given, int64_t count) const {
    return rowpool_index_select(queue.context.get(), given, count, nullptr, queue.stream.get());
  }

  void expect_nothing_happened() const {
    EXPECT_EQ(output.read(), Bytes(output.size(), Buffer::kSentinel));
  }

  const Queue& queue = Queue::shared(GetParam());
  Selection shape{2, 5, 4, 3};
  Buffer input{GetParam(), Bytes(shape.input_bytes(), 1)};
  Buffer ids{GetParam(), encode_integers(ROWPOOL_INT64, {4, 0, 2})};
  Buffer output{GetParam(), shape.output_bytes()};
  rowpool_selection selection = shape.on(input.data(), ids.data(), output.data());
  Call select = [this] { return select_from(&selection, 1); };
};

INSTANTIATE_TEST_SUITE_P(, Selections, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(Selections, TheGroup) {
  EXPECT_INVALID(rowpool_index_select(nullptr, &selection, 1, nullptr, nullptr),
                 "rowpool_index_select: context is NULL");
  EXPECT_INVALID(select_from(&selection, -1), "count is -1");
  EXPECT_UNSUPPORTED(select_from(&selection, INT64_MAX), "count is ", INT64_MAX);
  EXPECT_UNSUPPORTED(select_from(&selection, ROWPOOL_MAX_FEATURES + 1), "the limit is 1048576");
  EXPECT_EQ(select_from(nullptr, 0), ROWPOOL_OK);

  std::array group = {selection, selection};
  const Call select_both = [&] { return select_from(group.data(), 2); };
  EXPECT_INVALID(with(group[1].size, 8, select_both), "selections[1].size is 8");
  std::array grown = {Grown(selection), Grown(selection)};
  grown[1].known.rows = -3;
  EXPECT_INVALID(select_from(&grown[0].known, 2), "selection 1: rows is -3");
  expect_nothing_happened();
  expect_sized_input("selections", selection,
                     [&](const rowpool_selection* given) { return select_from(given, 1); });
}

TEST_P(Selections, SizesAndTypes) {
  for (const int64_t bytes : {0, 3, 32, -4}) {
    EXPECT_INVALID(with(selection.element_bytes, bytes, select), "element_bytes is ", bytes);
  }
  for (const auto& [name, size] : {std::pair{"outer", &selection.outer},
                                   {"rows", &selection.rows},
                                   {"inner", &selection.inner},
                                   {"num_ids", &selection.num_ids}}) {
    EXPECT_INVALID(with(*size, -1, select), name, " is -1");
    EXPECT_UNSUPPORTED(with(*size, INT64_MAX, select), name, " is ", INT64_MAX);
  }
  EXPECT_UNSUPPORTED(with(selection.rows, ROWPOOL_MAX_ROWS + 1, select), "rows is 4294967295");
  EXPECT_UNSUPPORTED(with(selection.num_ids, ROWPOOL_MAX_COUNT + 1, select),
                     "num_ids is 2147418113");
  EXPECT_INVALID(with(selection.id_dtype, ROWPOOL_FLOAT32, select), "id_dtype is 1");
  expect_no_cache_types("id_dtype", selection.id_dtype, select);
  selection.outer = int64_t{1} << 40;
  EXPECT_UNSUPPORTED(with(selection.inner, selection.outer, select), "input spans ",
                     selection.outer);
  expect_nothing_happened();
}

TEST_P(Selections, StridesOutOfRange) {
  for (const auto& [name, field] :
       {std::pair{"input", &selection.input_strides}, {"output", &selection.output_strides}}) {
    for (size_t axis = 0; axis < 3; ++axis) {
      Strides strides = {20, 4, 1};
      strides[axis] = -1;
      EXPECT_INVALID(with(*field, strides.data(), select), name, "_strides[", axis, "] is -1");
      strides[axis] = INT64_MAX;
      EXPECT_UNSUPPORTED(with(*field, strides.data(), select), name, " spans ");
    }
  }
  int64_t stride = -1;
  EXPECT_INVALID(with(selection.id_stride, &stride, select), "id_stride is -1");
  stride = INT64_MAX;
  EXPECT_UNSUPPORTED(with(selection.id_stride, &stride, select), "id_stride is ", INT64_MAX);
  expect_nothing_happened();
}

TEST_P(Selections, SpansAndLaunchesHaveLimits) {
  EXPECT_UNSUPPORTED(with(selection.outer, int64_t{1} << 52, select), "the limit is ",
                     int64_t{1} << 56);
  if (GetParam().is_cpu() || GetParam().is_bang()) return;
  // No memory is this large, and none is touched.
  const Strides repeated = {0, 4, 1};
  selection.outer = int64_t{1} << 48;
  selection.input_strides = repeated.data();
  selection.output = reinterpret_cast<void*>(uintptr_t{1} << 60);
  EXPECT_UNSUPPORTED(select(), " blocks; split the batch");
}

TEST_P(Selections, StridesOutOfRangeWithoutLayers) {
  const Strides strides = {20, INT64_MAX, 1};
  selection.outer = 0;
  EXPECT_EQ(select(), ROWPOOL_OK);
  EXPECT_UNSUPPORTED(with(selection.input_strides, strides.data(), select), "input spans ");
  EXPECT_UNSUPPORTED(with(selection.output_strides, strides.data(), select), "output spans ");
  expect_nothing_happened();
}

TEST_P(Selections, AnOutputMustNotOverlapItself) {
  for (const auto& [strides, culprit] :
       {std::pair{Strides{0, 4, 1}, 0}, {{12, 3, 1}, 3}, {{11, 4, 1}, 11}, {{12, 4, 0}, 0}}) {
    EXPECT_INVALID(with(selection.output_strides, strides.data(), select), "output_strides has ",
                   culprit);
  }
  expect_nothing_happened();
  // The stride of a length of 1 means nothing.
  const Strides strides = {0, 4, 1};
  selection.outer = 1;
  EXPECT_EQ(with(selection.output_strides, strides.data(), select), ROWPOOL_OK);
}

TEST_P(Selections, Pointers) {
  EXPECT_INVALID(with(selection.input, nullptr, select), "input is NULL");
  EXPECT_INVALID(with(selection.output, nullptr, select), "output is NULL");
  expect_array("ids", selection.ids, 8, select);
  expect_apart("output", selection.output, {{"input", &input}, {"ids", &ids}}, select);
  expect_nothing_happened();
}

}  // namespace
}  // namespace conformance
