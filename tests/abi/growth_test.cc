// A later library, whose struct has grown, called by a program with the first header.

#include <gtest/gtest.h>

#include <array>

#include "ops/sized_structs.h"

namespace {

struct First {
  size_t size;
  int32_t value;
  int32_t reserved;
};

struct Later {
  size_t size;
  int32_t value;
  int32_t once_reserved;
  int64_t added;
  int32_t added_too;
  int32_t reserved;
};

}  // namespace

template <>
inline constexpr size_t rowpool::kFirstBytes<Later> = sizeof(First);

namespace {

using rowpool::read_struct;
using rowpool::write_struct;

TEST(Growth, AnArrayOfFirstStructsIsReadWithZerosForTheNewFields) {
  const std::array<First, 2> given{{{sizeof(First), 5, 0}, {sizeof(First), 6, 0}}};
  for (const int index : {0, 1}) {
    const Later read = read_struct(reinterpret_cast<const Later*>(given.data()), "given", index);
    EXPECT_EQ(read.value, 5 + index);
    EXPECT_EQ(read.once_reserved, 0);
    EXPECT_EQ(read.added, 0);
    EXPECT_EQ(read.added_too, 0);
  }
}

TEST(Growth, AFirstStructIsFilledUpToItsSize) {
  std::array<First, 2> given{{{sizeof(First), 0, 0}, {77, 88, 99}}};
  write_struct(reinterpret_cast<Later*>(given.data()), "given", {0, 5, 0, 6, 7, 0});
  EXPECT_EQ(given[0].size, sizeof(First));
  EXPECT_EQ(given[0].value, 5);
  EXPECT_EQ(given[1].size, 77);
  EXPECT_EQ(given[1].value, 88);
}

TEST(Growth, TheLaterStructIsReadWhole) {
  const Later given{sizeof(Later), 5, 6, 7, 8, 0};
  const Later read = read_struct(&given, "given");
  EXPECT_EQ(read.once_reserved, 6);
  EXPECT_EQ(read.added, 7);
  EXPECT_EQ(read.added_too, 8);
}

TEST(Growth, ASizeBelowTheFirstOrInsideAFieldIsRefused) {
  for (const size_t size : {sizeof(First) - 8, sizeof(First) + 4}) {
    Later given{size, 0, 0, 0, 0, 0};
    EXPECT_THROW(read_struct(&given, "given"), rowpool::Error);
    EXPECT_THROW(write_struct(&given, "given", {}), rowpool::Error);
  }
}

}  // namespace
