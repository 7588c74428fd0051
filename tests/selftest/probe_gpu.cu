#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>

#include "gpu/vendor/vendor.h"
#include "selftest/probe.h"

namespace selftest {
namespace {

using namespace rowpool;
using namespace rowpool::gpu;

// As many as any of the library's blocks has.
constexpr int kThreads = 256;

// The inputs come through memory, so that the compiler cannot work the answers out.
struct Findings {
  Word128 words{1, 2, 3, 4};
  float subnormal = 0x1p-140F;
  float factor = 0x1p40F;
  float ties[2] = {1 + 0x1p-11F, 1 + 0x3p-11F};
  double fine = 1 + 0x1p-40;

  uint32_t lanes = 0;
  uint32_t threads = 0;
  uint32_t good_shuffles = 0;
  uint32_t good_votes = 0;
  uint32_t halves = 0;
  uint32_t loaded = 0;
};

struct ProbeArgs {
  Findings* findings;
};

template <bool kTriesDouble>
ROWPOOL_KERNEL(kThreads, 1)
void probe(const ProbeArgs args) {
  Findings& found = *args.findings;
  const int thread = thread_index();
  const int last = warp_size() - 1;
  const int lane = thread & last;
  const uint32_t fetched = shuffle(static_cast<uint32_t>(thread), last - lane);
  const bool sees_last = any_in_warp(lane == last);
  const bool sees_others = any_in_warp(thread == kThreads - 1);
  const Peers peers = peers_of(lane & 1);
  const int threads = count_in_block(true);
  const int shuffles = count_in_block(fetched == static_cast<uint32_t>(thread ^ last));
  const int votes = count_in_block(sees_last && sees_others == (thread >= kThreads - warp_size()) &&
                                   static_cast<int>(peers.count) == warp_size() / 2 &&
                                   static_cast<int>(peers.before) == lane / 2);
  if (thread != 0) return;
  found.lanes = warp_size();
  found.threads = threads;
  found.good_shuffles = shuffles;
  found.good_votes = votes;
  found.halves = pack_float16(found.ties[0], found.ties[1]);
  found.subnormal *= found.factor;
  if constexpr (kTriesDouble) found.fine -= 1;
}

template <int kBytes>
ROWPOOL_KERNEL(kThreads, 1)
void probe_load(const ProbeArgs args) {
  Findings& found = *args.findings;
  if (thread_index() != 0) return;
  if constexpr (kBytes == sizeof(Word128)) {
    const Word128 words = load_read_only(&found.words);
    found.loaded = words.x == 1 && words.y == 2 && words.z == 3 && words.w == 4 ? kBytes : 0;
  } else {
    found.loaded = load_read_only(&found.words.x) == 1 ? kBytes : 0;
  }
  fence_for_host();
}

void check(RuntimeStatus status) {
  if (status == ROWPOOL_RUNTIME(Success)) return;
  throw std::runtime_error(ROWPOOL_RUNTIME(GetErrorString)(status));
}

DeviceProperties properties_of(int device) {
  DeviceProperties properties{};
  check(ROWPOOL_RUNTIME(GetDeviceProperties)(&properties, device));
  return properties;
}

void launch_load(Findings* findings) {
  visit_trait<&VendorTraits::widest_load>([&](auto bytes) {
    check(launch_kernel(probe_load<decltype(bytes)::value>, 1, kThreads, false, nullptr,
                        ProbeArgs{findings}));
  });
}

void copy(void* to, const void* from) {
  check(ROWPOOL_RUNTIME(MemcpyAsync)(to, from, sizeof(Findings), ROWPOOL_RUNTIME(MemcpyDefault),
                                     nullptr));
  check(ROWPOOL_RUNTIME(StreamSynchronize)(nullptr));
}

Findings run_probes() {
  void* memory = nullptr;
  check(ROWPOOL_RUNTIME(Malloc)(&memory, sizeof(Findings)));
  const std::shared_ptr<void> owner(memory, [](void* at) { (void)ROWPOOL_RUNTIME(Free)(at); });
  auto* const on_device = static_cast<Findings*>(memory);
  Findings findings;
  copy(on_device, &findings);
  visit_trait<&VendorTraits::has_double>([&](auto has_double) {
    check(launch_kernel(probe<decltype(has_double)::value>, 1, kThreads, false, nullptr,
                        ProbeArgs{on_device}));
  });
  launch_load(on_device);
  copy(&findings, on_device);
  return findings;
}

bool writes_host_memory() {
  void* memory = nullptr;
  void* on_device = nullptr;
  if (allocate_mapped(&memory, sizeof(Findings)) != ROWPOOL_RUNTIME(Success)) return false;
  const std::shared_ptr<void> owner(memory, [](void* at) { (void)free_mapped(at); });
  const RuntimeStatus status = ROWPOOL_RUNTIME(HostGetDevicePointer)(&on_device, memory, 0);
  if (status != ROWPOOL_RUNTIME(Success) || on_device != memory) return false;
  auto* const findings = new (memory) Findings;
  launch_load(findings);
  check(ROWPOOL_RUNTIME(StreamSynchronize)(nullptr));
  return findings->loaded != 0;
}

Probe count(const char* trait, int64_t compiled, int64_t found) {
  return {trait, std::to_string(compiled), std::to_string(found), compiled == found};
}

// To have more than the kernels rely on does no harm.
Probe ability(const char* trait, bool is_relied_on, std::optional<bool> is_found) {
  const char* found = is_found.value_or(false) ? "yes" : "no";
  return {trait, is_relied_on ? "yes" : "not used", is_found ? found : "not tried",
          is_found.value_or(false) || !is_relied_on};
}

}  // namespace

std::vector<Probe> probe_traits(int device) {
  check(ROWPOOL_RUNTIME(SetDevice)(device));
  const Findings found = run_probes();
  return {count("lanes of a warp", found.lanes, properties_of(device).warpSize),
          count("threads of a block", kThreads, found.threads),
          count("bytes of a load", kVendor.widest_load, found.loaded),
          ability("shuffles span a warp", true, found.good_shuffles == kThreads),
          ability("votes span a warp", true, found.good_votes == kThreads),
          ability("fp16 ties round to even", true, found.halves == 0x3C023C00),
          ability("subnormals", kVendor.keeps_subnormals, found.subnormal == 0x1p-100F),
          ability("double", kVendor.has_double,
                  kVendor.has_double ? std::optional(found.fine == 0x1p-40) : std::nullopt),
          ability("kernels write host memory", kVendor.has_system_fence, writes_host_memory())};
}

Capacity capacity_of(int device) {
  const DeviceProperties properties = properties_of(device);
  return {properties.multiProcessorCount, properties.maxThreadsPerMultiProcessor};
}

}  // namespace selftest
