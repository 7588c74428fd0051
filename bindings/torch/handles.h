#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "layout.h"
#include "rowpool/rowpool.h"
#include "tensors.h"

// The C library's handles, each made on first use. None is ever destroyed: a captured graph may
// use one after its module has gone, and at exit the GPU's runtime may have gone first.
namespace rowpool::binding {

rowpool_context* find_context(Device device);
const Tables& find_tables(Device device, std::string_view layout, rowpool_dtype dtype);

// Fault records go by number, and a number has one record on each device that has used it.
// Null for a negative number, and on the CPU, which raises at once unless the call `repairs`.
rowpool_faults* find_faults(Device device, int64_t record, bool repairs = false);
// For a CPU call that raises its own repairs, which no other thread's call must see.
rowpool_faults* cpu_faults_of_this_thread();
std::vector<rowpool_faults*> faults_on_every_device(int64_t record);
std::vector<int64_t> gpus_with_fault_records();

}  // namespace rowpool::binding
