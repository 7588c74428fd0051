#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/vendor/vendor.h"

// Moves a lane's share of a row in the widest accesses that its address and length allow. A lane
// holds the same columns whatever the alignment, so alignment never changes the order of a sum.
namespace rowpool::gpu {

// A lane's share of a row, as stored.
template <int kCount>
struct Words {
  uint32_t at[kCount];
};

template <int kCount>
constexpr int kWideBytes = kCount < 4 ? 4 * kCount : 16;

// Memory that nothing writes while the kernel runs.
struct ReadOnly {
  template <class Word>
  ROWPOOL_DEVICE static Word load(const std::byte* at) {
    return load_read_only(reinterpret_cast<const Word*>(at));
  }
};

// Memory that the kernel reads and writes.
struct Mutable {
  template <class Word>
  ROWPOOL_DEVICE static Word load(const std::byte* at) {
    return load_mutable(reinterpret_cast<const Word*>(at));
  }
  template <class Word>
  ROWPOOL_DEVICE static void store(std::byte* at, Word word) {
    *reinterpret_cast<Word*>(at) = word;
  }
};

// Output, which should not push rows out of the caches.
struct WriteOnce {
  template <class Word>
  ROWPOOL_DEVICE static void store(std::byte* at, Word word) {
    store_streaming(reinterpret_cast<Word*>(at), word);
  }
};

// Whether both the address and the length are multiples of `unit`, a power of two.
ROWPOOL_DEVICE bool is_multiple(const void* at, int bytes, int unit) {
  return ((reinterpret_cast<uintptr_t>(at) | static_cast<uintptr_t>(bytes)) & (unit - 1)) == 0;
}

// For an address that may never be used, such as that of an absent row, or of a table with no rows.
ROWPOOL_DEVICE const std::byte* offset_by(const std::byte* at, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(at) + bytes);
}

// All the words, from an address that is aligned to kWideBytes.
template <class Memory, int kCount>
ROWPOOL_DEVICE Words<kCount> load_wide(const std::byte* at) {
  Words<kCount> words;
  if constexpr (kCount == 1) {
    words = {{Memory::template load<uint32_t>(at)}};
  } else if (kWidestLoad < kWideBytes<kCount>) {
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      words.at[i] = Memory::template load<uint32_t>(at + (i * sizeof(uint32_t)));
    }
  } else if constexpr (kCount == 2) {
    const auto wide = Memory::template load<Word64>(at);
    words = {{wide.x, wide.y}};
  } else {
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      const auto wide = Memory::template load<Word128>(at + (i * sizeof(uint32_t)));
      words.at[i] = wide.x;
      words.at[i + 1] = wide.y;
      words.at[i + 2] = wide.z;
      words.at[i + 3] = wide.w;
    }
  }
  return words;
}

// As many of the words as lie within `bytes`, a Unit at a time; the rest are zero.
template <class Memory, int kCount, class Unit>
ROWPOOL_DEVICE Words<kCount> load_units(const std::byte* at, int bytes) {
  Words<kCount> words{};
  ROWPOOL_UNROLL
  for (int byte = 0; byte < 4 * kCount; byte += sizeof(Unit)) {
    const uint32_t unit = byte < bytes ? Memory::template load<Unit>(at + byte) : 0;
    words.at[byte / 4] |= unit << (8 * (byte % 4));
  }
  return words;
}

// The same in the widest units that the address and `bytes` allow, which may be any even number.
template <class Memory, int kCount, int kElementBytes>
ROWPOOL_DEVICE Words<kCount> load_words(const std::byte* at, int bytes) {
  if (bytes >= 4 * kCount && is_multiple(at, 0, kWideBytes<kCount>)) {
    return load_wide<Memory, kCount>(at);
  }
  if (kElementBytes >= 4 || is_multiple(at, bytes, 4)) {
    return load_units<Memory, kCount, uint32_t>(at, bytes);
  }
  return load_units<Memory, kCount, uint16_t>(at, bytes);
}

// The same for up to kBytes bytes of quantized rows, which may lie anywhere.
template <int kBytes>
ROWPOOL_DEVICE Words<(kBytes + 3) / 4> load_bytes(const std::byte* at, int bytes) {
  Words<(kBytes + 3) / 4> words{};
  ROWPOOL_UNROLL
  for (int byte = 0; byte < kBytes; ++byte) {
    const uint32_t value = byte < bytes ? ReadOnly::load<uint8_t>(at + byte) : 0;
    words.at[byte / 4] |= value << (8 * (byte % 4));
  }
  return words;
}

// The low `bytes` of `packed`, to any address.
template <class Memory>
ROWPOOL_DEVICE void store_bytes(std::byte* at, int bytes, uint64_t packed) {
  if (is_multiple(at, bytes, 4)) {
    if (bytes > 0) Memory::store(at, static_cast<uint32_t>(packed));
    if (bytes > 4) Memory::store(at + 4, static_cast<uint32_t>(packed >> 32));
    return;
  }
  ROWPOOL_NO_UNROLL
  for (int byte = 0; byte < bytes; ++byte) {
    Memory::store(at + byte, static_cast<uint8_t>(packed >> (8 * byte)));
  }
}

// All the words, to an address that is aligned to kWideBytes.
template <class Memory, int kCount>
ROWPOOL_DEVICE void store_wide(std::byte* at, const Words<kCount>& words) {
  if constexpr (kCount == 2) {
    Memory::store(at, Word64{words.at[0], words.at[1]});
  } else {
    ROWPOOL_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      Memory::store(at + (i * sizeof(uint32_t)),
                    Word128{words.at[i], words.at[i + 1], words.at[i + 2], words.at[i + 3]});
    }
  }
}

// Stores as many of the words as lie within `bytes`.
template <class Memory, int kCount, int kElementBytes>
ROWPOOL_DEVICE void store_words(std::byte* at, int bytes, const Words<kCount>& words) {
  if (bytes >= 4 * kCount && is_multiple(at, 0, kWideBytes<kCount>)) {
    store_wide<Memory>(at, words);
  } else if (kElementBytes >= 4 || is_multiple(at, bytes, 4)) {
    ROWPOOL_UNROLL
    for (int byte = 0; byte < 4 * kCount; byte += 4) {
      if (byte < bytes) Memory::store(at + byte, words.at[byte / 4]);
    }
  } else {
    ROWPOOL_UNROLL
    for (int byte = 0; byte < 4 * kCount; byte += 2) {
      const auto half = static_cast<uint16_t>(words.at[byte / 4] >> (8 * (byte % 4)));
      if (byte < bytes) Memory::store(at + byte, half);
    }
  }
}

}  // namespace rowpool::gpu
