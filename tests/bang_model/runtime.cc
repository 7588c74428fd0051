#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cnrt.h"
#include "core.h"

namespace bang_model {
namespace {

constexpr size_t kAllocationAlignment = 256;

std::mutex device_mutex;
Watch* watch = nullptr;
thread_local cnrtRet_t last_error = cnrtSuccess;
thread_local std::string broken_rule;

cnrtRet_t refuse(const char* rule) {
  broken_rule = rule;
  return last_error = cnrtErrorInModel;
}

uint32_t seed() {
  const char* setting = std::getenv("ROWPOOL_EMULATOR_SEED");
  return setting == nullptr ? 1 : static_cast<uint32_t>(std::strtoul(setting, nullptr, 10));
}

// A cluster's memory core takes the id of its first core.
std::vector<Task> tasks_of(cnrtDim3_t dim, cnrtFunctionType_t type) {
  const bool is_union = type == cnrtFuncTypeUnion1;
  const auto count = static_cast<int>(dim.x * dim.y * dim.z);
  if (count == 0 || (is_union && dim.x % kCoresPerCluster != 0)) {
    throw BrokenRule("a launch has no tasks, or is a Union of part of a cluster");
  }
  std::vector<Task> tasks;
  for (int id = 0; id < count; ++id) {
    tasks.push_back({id, count, /*is_memory_core=*/false});
    if (is_union && id % kCoresPerCluster == 0) tasks.push_back({id, count, true});
  }
  return tasks;
}

}  // namespace

Watch::Watch(int clusters) : clusters(clusters) { watch = this; }
Watch::~Watch() { watch = nullptr; }

void launch(cnrtDim3_t dim, cnrtFunctionType_t type, cnrtQueue_t /*queue*/, Nram nram,
            const std::function<void()>& kernel) {
  const std::scoped_lock lock(device_mutex);
  static std::minstd_rand random(seed());
  try {
    std::vector<Task> tasks = tasks_of(dim, type);
    std::shuffle(tasks.begin(), tasks.end(), random);
    std::vector<Work> work(tasks[0].count);
    for (const Task& task : tasks) {
      const Work done = run_task(task, nram, kernel);
      if (!task.is_memory_core) work[task.id] = done;
    }
    if (watch != nullptr) watch->launches.push_back(std::move(work));
  } catch (const BrokenRule& rule) {
    refuse(rule.what());
  }
}

}  // namespace bang_model

// NOLINTBEGIN(readability-identifier-naming)
using namespace bang_model;

cnrtRet_t cnrtGetLastError() { return std::exchange(last_error, cnrtSuccess); }

const char* cnrtGetErrorStr(cnrtRet_t status) {
  if (status == cnrtErrorInModel) return broken_rule.c_str();
  if (status == cnrtSuccess) return "no error";
  return status == cnrtErrorNoMem ? "out of memory" : "no such device";
}

cnrtRet_t cnrtGetDeviceCount(unsigned* count) {
  *count = 1;
  return cnrtSuccess;
}

cnrtRet_t cnrtGetDevice(int* device) {
  *device = 0;
  return cnrtSuccess;
}

cnrtRet_t cnrtSetDevice(int device) { return device == 0 ? cnrtSuccess : cnrtErrorNoDevice; }

cnrtRet_t cnrtDeviceGetAttribute(int* value, cnrtDeviceAttr_t attribute, int device) {
  const int values[] = {watch == nullptr ? kClusters : watch->clusters, kCoresPerCluster,
                        kNramBytes};
  *value = values[attribute];
  return device == 0 ? cnrtSuccess : cnrtErrorNoDevice;
}

cnrtRet_t cnrtMalloc(void** pointer, size_t bytes) {
  if (posix_memalign(pointer, kAllocationAlignment, bytes) != 0) return cnrtErrorNoMem;
  std::memset(*pointer, 0xCD, bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtFree(void* pointer) {
  std::free(pointer);
  return cnrtSuccess;
}

cnrtRet_t cnrtMemcpy(void* dst, void* src, size_t bytes, cnrtMemTransDir_t /*dir*/) {
  const std::scoped_lock lock(device_mutex);
  std::memcpy(dst, src, bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtMemsetAsync(void* pointer, int value, size_t bytes, cnrtQueue_t /*queue*/) {
  std::memset(pointer, value, bytes);
  return cnrtSuccess;
}

cnrtRet_t cnrtQueueSync(cnrtQueue_t /*queue*/) { return refuse("the library waited for a queue"); }
cnrtRet_t cnrtSyncDevice() { return refuse("the library waited for every queue"); }
// NOLINTEND(readability-identifier-naming)
