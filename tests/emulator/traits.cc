#include "emulator/traits.h"

#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <string_view>

namespace rowpool::emulator {
namespace {

const gpu::VendorTraits& find_traits() {
  const char* setting = std::getenv("ROWPOOL_EMULATOR_VENDOR");
  const std::string_view name = setting == nullptr ? "" : setting;
  for (size_t index = 0; index < std::size(kVendors); ++index) {
    if (name == kVendorNames[index]) return kVendors[index];
  }
  // This runs before main(), and perhaps before std::cerr exists.
  std::fprintf(stderr, "emulator: ROWPOOL_EMULATOR_VENDOR is '%s'; use one of:", setting);
  for (const char* known : kVendorNames) std::fprintf(stderr, " %s", known);
  std::fputc('\n', stderr);
  std::abort();
}

}  // namespace

const gpu::VendorTraits& traits() {
  static const gpu::VendorTraits& chosen = find_traits();
  return chosen;
}

}  // namespace rowpool::emulator
