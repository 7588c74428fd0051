#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "conformance/harness/queue.h"

// Some devices cannot reach tables in host memory. A test of the API checks how they refuse them.
namespace conformance {

// The status of making a descriptor for one.
rowpool_status try_host_table(const Device& device);

// As the library tells it.
std::vector<Device> devices_with_host_tables();

// NOLINTBEGIN(bugprone-macro-parentheses): Suite is a name.
#define ROWPOOL_WHERE_HOST_TABLES_ARE(Suite)                                       \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(devices_with_host_tables()), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace conformance
