#include "conformance/harness/selection.h"
#include "conformance/harness/tester.h"

namespace conformance {
namespace {

ROWPOOL_ON_EVERY_DEVICE(IndexSelect);

constexpr int64_t kElementSizes[] = {1, 2, 4, 8, 16};

// A shape for each way in which a device might divide the work.
std::vector<Selection> shapes() {
  return {{1, 9, 64, 13},  {1, 5, 2200, 4}, {3, 7, 5, 11},
          {70, 33, 1, 40}, {1, 50, 1, 300}, {40, 6, 2, 5}};
}

TEST_P(IndexSelect, RowSizesAroundPowersOfTwo) {
  for (int64_t power = 2; power <= 65536; power *= 2) {
    for (const int64_t bytes : {power - 1, power, power + 1, power + 2, power + 4, power + 16}) {
      check_selection(GetParam(), {1, 5, bytes, power <= 512 ? 37 : 3, 1, kIndexTypes[bytes % 2]});
    }
  }
}

TEST_P(IndexSelect, ElementSizes) {
  for (const int64_t bytes : kElementSizes) {
    for (const int64_t inner : {1, 2, 3, 7, 33, 257}) {
      check_selection(GetParam(), {1, 11, inner, 29, bytes, ROWPOOL_INT32});
      check_selection(GetParam(), {3, 11, inner, 9, bytes, ROWPOOL_INT64});
    }
  }
}

TEST_P(IndexSelect, EachSizeIsZeroOrOne) {
  for (const int64_t outer : {0, 1, 6}) {
    for (const int64_t ids : {0, 1, 6}) {
      for (const int64_t inner : {0, 1, 6}) check_selection(GetParam(), {outer, 4, inner, ids});
    }
  }
  check_selection(GetParam(), {3, 0, 5, 0});
  check_selection(GetParam(), {3, 1, 5, 70});
  EXPECT_EQ(index_select(Queue::shared(GetParam()), {}), ROWPOOL_OK);
}

TEST_P(IndexSelect, EachSizeIsTheLargeOne) {
  // Past 65535, the most blocks that a grid has in its later dimensions.
  const int64_t large = GetParam().is_card() ? 1200007 : 66001;
  for (const int64_t small : {1, 2}) {
    check_selection(GetParam(), {large, 2, small, 1, 2});
    check_selection(GetParam(), {small, 1000, 1, large, 4, ROWPOOL_INT32});
    check_selection(GetParam(), {small, 2, large, small, 1});
    check_selection(GetParam(), {small, large, small, 50, 2});
  }
}

TEST_P(IndexSelect, BatchesThatFillTheDevice) {
  const int64_t threads = GetParam().resident_threads();
  check_selection(GetParam(), {1, 300, 8, threads + 5, 4});
  check_selection(GetParam(), {1, 300, 37, threads / 8, 1});
  check_selection(GetParam(), {1, 30, 64, threads / 16, 16});
  check_selection(GetParam(), {threads / 30, 100, 1, 131, 2});
}

// A GPU may stage a layer in shared memory, if it fits.
TEST_P(IndexSelect, ShortRowsInLayersOfGrowingSize) {
  for (const int64_t kib : {1, 4, 8, 16, 24, 32, 48, 64, 100}) {
    const int64_t rows = kib * 1024 / 8;
    const int64_t outer = GetParam().is_card() ? 150 : 3;
    for (const int64_t extra : {0, 1}) {
      Selection selection{outer, rows + extra, 1 + extra, (rows / 2) + 3, 8 >> extra};
      selection.fixed_ids = {{0, selection.rows - 1}, {1, 0}};
      check_selection(GetParam(), selection);
    }
  }
  for (const int64_t bytes : kElementSizes) {
    for (const int64_t inner : {1, 3}) {
      check_selection(GetParam(), {130, 37, inner, 41, bytes});
      check_selection(GetParam(), {9, 1001, inner, 700, bytes, ROWPOOL_INT32});
      check_selection(GetParam(), {300, 64, inner, 2, bytes});
    }
  }
}

TEST_P(IndexSelect, MisalignedPointers) {
  for (const int64_t shift : {1, 2, 4, 8, 16}) {
    for (Selection selection :
         {Selection{2, 5, 8, 7, 16}, Selection{1, 5, 1031, 4, 1}, Selection{20, 40, 1, 48, 4}}) {
      for (const auto& [input, output] : {std::pair{1, 0}, {0, 1}, {1, 3}}) {
        selection.input_shift = input * shift;
        selection.output_shift = output * shift;
        check_selection(GetParam(), selection);
      }
    }
  }
}

// Layouts in which no two elements of [outer, rows, inner] meet.
std::vector<Strides> strides_apart(int64_t outer, int64_t rows, int64_t inner) {
  return {{rows * inner, inner, 1},
          {(rows * inner) + 1, inner, 1},
          {rows * (inner + 1), inner + 1, 1},
          {(rows * (inner + 4)) + 8, inner + 4, 1},
          {rows * inner * 2, inner * 2, 2},
          {inner, outer * inner, 1},
          {rows * inner, 1, rows},
          {1, outer, outer * rows}};
}

TEST_P(IndexSelect, InputStrides) {
  size_t turn = 0;
  for (Selection selection : shapes()) {
    const int64_t inner = selection.inner;
    std::vector<Strides> all = strides_apart(selection.outer, selection.rows, inner);
    all.insert(all.end(), {{0, inner, 1}, {inner, 0, 1}, {selection.rows, 1, 0}, {1, 1, 1}});
    for (const Strides& strides : all) {
      selection.input_strides = strides;
      selection.element_bytes = kElementSizes[turn++ % 5];
      check_selection(GetParam(), selection);
    }
  }
}

TEST_P(IndexSelect, OutputStrides) {
  size_t turn = 0;
  for (Selection selection : shapes()) {
    for (const Strides& strides :
         strides_apart(selection.outer, selection.num_ids, selection.inner)) {
      selection.output_strides = strides;
      selection.element_bytes = kElementSizes[turn++ % 5];
      check_selection(GetParam(), selection);
    }
  }
}

TEST_P(IndexSelect, IdStrides) {
  for (Selection selection : shapes()) {
    for (const rowpool_dtype dtype : kIndexTypes) {
      for (const int64_t stride : {0, 3}) {
        selection.id_dtype = dtype;
        selection.id_stride = stride;
        check_selection(GetParam(), selection);
      }
    }
  }
}

// Of every shape, alignment and id type, and some of them empty.
std::vector<Selection> mixed_group(int64_t count) {
  std::vector<Selection> group;
  for (int64_t index = 1; index <= count; ++index) {
    Selection member{index % 4 == 3 ? 3 : 1,   1 + (index % 13),      index * 4 % 23, index % 11,
                     kElementSizes[index % 5], kIndexTypes[index % 2]};
    if (index % 50 == 2) member.inner = 700;
    if (index % 7 == 0) member.input_shift = index % 16;
    if (index % 9 == 0) member.output_shift = index % 16;
    if (index % 17 == 0) member.id_stride = 2;
    if (index % 19 == 0) member.input_strides = {1, member.outer, member.outer * member.rows};
    group.push_back(member);
  }
  return group;
}

TEST_P(IndexSelect, Groups) {
  for (const int64_t count : {2, 3, 8, 9, 33, 65, 256, 257, 300}) {
    check_selections(GetParam(), mixed_group(count));
  }
  check_selections(GetParam(), shapes());
  check_selections(GetParam(), std::vector<Selection>(20, {1, 30, 32, 50}));
}

TEST_P(IndexSelect, EmptyMembers) {
  const Selection empty{1, 4, 8, 0};
  const Selection full{1, 4, 8, 5};
  check_selections(GetParam(), {empty, full, {0, 4, 8, 5}, {1, 4, 0, 5}, full, empty});
  std::vector<Selection> group(256, empty);
  check_selections(GetParam(), group);
  group.push_back(full);
  check_selections(GetParam(), group);
}

TEST_P(IndexSelect, InterleavedOutputs) {
  for (const int64_t bytes : {1, 2, 4}) {
    for (const Integers& widths : {Integers{8, 16, 4}, {1, 3, 0, 130, 5}, Integers(270, 3)}) {
      int64_t columns = 1;  // The first stays unwritten.
      std::vector<Selection> group;
      for (const int64_t width : widths) {
        group.push_back({2, 6, width, 7, bytes, kIndexTypes[width % 2], 0, columns * bytes});
        columns += width;
      }
      for (Selection& member : group) member.output_strides = {7 * columns, columns, 1};
      if (bytes == 2 || group.size() < 10) check_interleaved(GetParam(), group);
    }
  }
}

TEST_P(IndexSelect, OneBadId) {
  int64_t turn = 0;
  for (Selection selection : shapes()) {
    for (const int64_t id : {int64_t{-1}, selection.rows, (int64_t{1} << 32) + 1, INT64_MIN}) {
      const bool narrow = id == static_cast<int32_t>(id) && turn % 3 != 0;
      selection.id_dtype = narrow ? ROWPOOL_INT32 : ROWPOOL_INT64;
      selection.fixed_ids = {{selection.num_ids - 1 - (turn++ % selection.num_ids), id}};
      check_selection(GetParam(), selection);
    }
  }
}

TEST_P(IndexSelect, EachBadIdCountsOnce) {
  std::vector<Selection> all = shapes();
  all.insert(all.end(), {{3, 4, 40001, 4, 1}, {9, 1001, 1, 700}, {3000, 4, 3, 4, 2}});
  for (Selection& selection : all) {
    for (int64_t at = 0; at < selection.num_ids; at += 3) {
      selection.fixed_ids[at] = selection.rows + at;
    }
    check_selection(GetParam(), selection);
  }
  check_selections(GetParam(), all);
  for (Selection& selection : all) {
    selection.output_strides = {1, selection.outer, selection.outer * selection.num_ids};
  }
  check_selections(GetParam(), all);
}

TEST_P(IndexSelect, EveryIdIsBad) {
  check_selection(GetParam(), {2, 0, 8, 5});
  check_selection(GetParam(), {50, 0, 1, 70});
  Selection repeated{2, 4, 8, 5};
  repeated.id_stride = 0;
  repeated.fixed_ids = {{0, 4}};
  check_selection(GetParam(), repeated);
}

TEST_P(IndexSelect, AFaultNamesItsMember) {
  for (const int64_t member : {0, 5, 257}) {
    std::vector<Selection> group = mixed_group(member + 3);
    group[member].fixed_ids = {{0, group[member].rows}};
    check_selections(GetParam(), group);
  }
}

}  // namespace
}  // namespace conformance
