#include "cpu/threads.h"

namespace rowpool::cpu {

void Threads::run_workers(int count, void (*work)(void* data, int64_t worker), void* data) const {
  if (parallel_for_ != nullptr) {
    parallel_for_(pool_, count, work, data);
    return;
  }
#pragma omp parallel for
  for (int worker = 0; worker < count; ++worker) work(data, worker);
}

}  // namespace rowpool::cpu
