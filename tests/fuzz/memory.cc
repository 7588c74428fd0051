#include "fuzz/memory.h"

#include <algorithm>
#include <cmath>

namespace fuzz {
namespace {

constexpr Extent kMostBytes = 1 << 21;
constexpr int kScratchAlignment = 16;

}  // namespace

int bytes_of(rowpool_dtype dtype) {
  if (dtype == ROWPOOL_INT64 || dtype == ROWPOOL_FLOAT64) return 8;
  if (dtype == ROWPOOL_INT32 || dtype == ROWPOOL_FLOAT32) return 4;
  return dtype == ROWPOOL_FLOAT16 || dtype == ROWPOOL_BFLOAT16 ? 2 : 1;
}

Extent matrix_extent(Extent rows, Extent columns, int64_t stride) {
  return rows == 0 ? 0 : ((rows - 1) * (stride == 0 ? columns : stride)) + columns;
}

Extent strided_extent(const std::array<int64_t, 4>& shape, const int64_t* strides) {
  const Extent elements = Extent{1} * shape[0] * shape[1] * shape[2] * shape[3];
  if (strides == nullptr || elements == 0) return elements;
  Extent extent = shape[3];
  for (int axis = 0; axis < 3; ++axis) extent += (shape[axis] - Extent{1}) * strides[axis];
  return extent;
}

Memory::Memory(Choices& choices) : choices_(choices), random_(choices.below(1 << 16)) {}

Memory::Buffer* Memory::allocate(Extent bytes, int alignment, bool is_shared) {
  if (bytes < 0 || bytes > kMostBytes || choices_.misbehaves()) return nullptr;
  const int64_t steps = choices_.one_in(4) ? 1 + choices_.below(3) : 0;
  const size_t shift = choices_.misbehaves() ? choices_.below(16) : steps * alignment;
  buffers_.push_back(
      {std::vector<std::byte>(shift + static_cast<size_t>(bytes)), {}, shift, is_shared});
  return &buffers_.back();
}

void* Memory::values(Extent count, int bytes_each) {
  Buffer* buffer = allocate(count * bytes_each, bytes_each, /*is_shared=*/true);
  if (buffer == nullptr) return nullptr;
  // Without the top bit of its exponent, a number of any type is below 2.
  constexpr uint64_t kSmall = 0xBFBFBFBFBFBFBFBF;
  const auto mask = choices_.pick<uint64_t>({kSmall, kSmall, kSmall, kSmall, 0, ~uint64_t{0}});
  std::vector<std::byte>& bytes = buffer->bytes;
  for (size_t at = 0; at < bytes.size(); at += sizeof(mask)) {
    const uint64_t word = random_() & mask;
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), bytes.size() - at));
  }
  return bytes.data() + buffer->shift;
}

void* Memory::output(Extent count, int bytes_each) {
  if (choices_.misbehaves() && count >= 0) {
    const auto skipped = choices_.below(8);
    for (auto other = buffers_.rbegin(); other != buffers_.rend(); ++other) {
      const Extent room = static_cast<Extent>(other->bytes.size() - other->shift) / bytes_each;
      if (other - buffers_.rbegin() < skipped || !other->is_shared || room < count) continue;
      const int64_t first = choices_.below(static_cast<int64_t>(room - count) + 1);
      return other->bytes.data() + other->shift + (first * bytes_each);
    }
  }
  return values(count, bytes_each);
}

void* Memory::reserved(Extent bytes, int fill) {
  Buffer* buffer = allocate(bytes, kScratchAlignment, /*is_shared=*/false);
  if (buffer == nullptr) return nullptr;
  std::fill(buffer->bytes.begin(), buffer->bytes.end(), static_cast<std::byte>(fill));
  return buffer->bytes.data() + buffer->shift;
}

size_t Memory::claim(Extent needed) {
  return choices_.number(static_cast<int64_t>(std::clamp<Extent>(needed, 0, INT64_MAX)));
}

Integers Memory::ids(Extent count, int64_t limit) {
  Integers ids(affords(count) ? static_cast<size_t>(count) : 0);
  const auto range = static_cast<uint64_t>(std::max<int64_t>(limit, 1));
  const auto distinct = choices_.pick<uint64_t>({range, range, std::min<uint64_t>(range, 3), 1});
  for (int64_t& id : ids) id = static_cast<int64_t>(range - 1 - (random_() % distinct));
  return ids;
}

Integers Memory::offsets(Extent count, int64_t last) {
  Integers offsets = ids(count, last == INT64_MAX ? last : last + 1);
  std::sort(offsets.begin(), offsets.end());
  if (offsets.empty()) return offsets;
  if (!choices_.one_in(4)) offsets.back() = last;
  offsets.front() = 0;
  return offsets;
}

void* Memory::indices(const Integers& integers, rowpool_dtype dtype) {
  const int each = bytes_of(dtype);
  if (integers.empty()) return nullptr;
  Buffer* buffer = allocate(integers.size() * each, each, /*is_shared=*/true);
  if (buffer == nullptr) return nullptr;
  std::byte* data = buffer->bytes.data() + buffer->shift;
  for (size_t at = 0; at < integers.size(); ++at) {
    std::memcpy(data + (at * each), &integers[at], each);
  }
  if (choices_.one_in(6)) spoil(data, dtype);
  return data;
}

void Memory::spoil(const void* data, rowpool_dtype dtype) {
  const int each = bytes_of(dtype);
  for (Buffer& buffer : buffers_) {
    if (!buffer.holds(data)) continue;
    std::byte* first = buffer.bytes.data() + buffer.shift;
    const auto count = static_cast<int64_t>(buffer.bytes.size() - buffer.shift) / each;
    const auto entry = [&](int64_t at) { return first + ((at % count) * each); };
    const int64_t start = choices_.one_in(4) ? count - 1 : choices_.below(count);
    for (int64_t step = choices_.one_in(8) ? std::min<int64_t>(count, 40) : 1 + choices_.below(2);
         step-- > 0;) {
      int64_t value = 0;
      std::memcpy(&value, entry(choices_.flip() ? start + step : choices_.below(count)), each);
      if (choices_.flip()) value = choices_.flip() ? choices_.wild(value) : -1;
      std::memcpy(entry(start + step), &value, each);
    }
  }
}

const int64_t* Memory::strides(const std::array<int64_t, 4>& shape, bool is_input) {
  if (!choices_.flip()) return nullptr;
  std::array<int, 3> order{0, 1, 2};
  for (auto turns = choices_.below(6); turns > 0; --turns) {
    std::next_permutation(order.begin(), order.end());
  }
  Integers strides(3);
  uint64_t span = shape[3];
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (choices_.one_in(3)) span += choices_.below(9);
    const bool repeats = is_input && choices_.one_in(8);
    strides[*axis] = choices_.number(repeats ? 0 : static_cast<int64_t>(span));
    span *= shape[*axis];
  }
  return host(strides);
}

void* Memory::copy(const void* data, size_t bytes) {
  if (bytes == 0 || choices_.misbehaves()) return nullptr;
  const auto* first = static_cast<const std::byte*>(data);
  buffers_.push_back({{first, first + bytes}, {}, 0, /*is_shared=*/false});
  return buffers_.back().bytes.data();
}

void* Memory::copy_structs(const void* data, size_t count, size_t bytes_each) {
  size_t size = bytes_each + (choices_.one_in(16) ? 8 * choices_.below(4) : 0);
  if (choices_.misbehaves()) {
    size = choices_.pick<size_t>({0, 8, size - 8, size - 1, size + 1, 5000});
  }
  const size_t room = std::max(size, sizeof(size));
  std::vector<std::byte> bytes(count * room);
  for (size_t index = 0; index < count; ++index) {
    std::byte* element = &bytes[index * room];
    std::memcpy(element, static_cast<const std::byte*>(data) + (index * bytes_each),
                std::min(room, bytes_each));
    std::memcpy(element, &size, sizeof(size));
    if (room > bytes_each && choices_.misbehaves()) element[room - 1] = std::byte{1};
    if (index > 0 && choices_.misbehaves()) element[0] ^= std::byte{8};
  }
  return copy(bytes.data(), bytes.size());
}

void Memory::remember_contents() {
  for (Buffer& buffer : buffers_) buffer.remembered = buffer.bytes;
}

bool Memory::has_changed_outside(const Pointers& written) const {
  return std::any_of(buffers_.begin(), buffers_.end(), [&](const Buffer& buffer) {
    return !buffer.bytes.empty() &&
           std::none_of(written.begin(), written.end(),
                        [&](const void* pointer) { return buffer.holds(pointer); }) &&
           std::memcmp(buffer.bytes.data(), buffer.remembered.data(), buffer.bytes.size()) != 0;
  });
}

}  // namespace fuzz
