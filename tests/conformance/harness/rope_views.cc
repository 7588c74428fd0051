#include "conformance/harness/rope_views.h"

#include <algorithm>
#include <map>

namespace conformance {
namespace {

// Sets the strides of views that share a buffer, and returns its length.
int64_t arrange(const std::vector<View*>& views, const Placement& placement) {
  int inner_ranks = 0;  // The axes inside the packed one.
  while (inner_ranks < 3 && placement.order[2 - inner_ranks] != placement.packed_axis) {
    ++inner_ranks;
  }
  int64_t packed_extent = 0;
  std::array<int64_t, 3> longest = {};
  for (View* view : views) {
    int64_t stride = view->shape[3];
    for (int rank = 2; rank > 2 - inner_ranks; --rank) {
      const int axis = placement.order[rank];
      view->strides[axis] = stride + placement.gaps[axis];
      stride = view->strides[axis] * view->shape[axis];
    }
    view->first = std::exchange(packed_extent, packed_extent + stride);
    for (int axis = 0; axis < 3; ++axis) longest[axis] = std::max(longest[axis], view->shape[axis]);
  }
  for (int rank = 2 - inner_ranks; rank >= 0; --rank) {
    const int axis = placement.order[rank];
    for (View* view : views) view->strides[axis] = packed_extent + placement.gaps[axis];
    packed_extent = (packed_extent + placement.gaps[axis]) * longest[axis];
  }
  int64_t end = 0;
  for (View* view : views) {
    if (placement.repeated_axis >= 0) view->strides[placement.repeated_axis] = 0;
    int64_t last = view->first + view->shape[3];
    for (int axis = 0; axis < 3; ++axis) last += (view->shape[axis] - 1) * view->strides[axis];
    end = std::max(end, last);
  }
  return end;
}

}  // namespace

void View::write(const Bytes& bytes) const {
  if (bytes.size() != static_cast<size_t>(count() * bytes_of(dtype))) {
    throw std::length_error("the contents do not fit their tensor");
  }
  const bool by_head = is_huge(buffer.size());
  Bytes image = by_head ? Bytes() : buffer.read();
  for_each_head(*this, [&](int64_t at, int64_t from, int64_t length) {
    if (by_head) {
      buffer.write({&bytes[from], &bytes[from] + length}, at);
    } else {
      std::copy_n(&bytes[from], length, &image[at]);
    }
  });
  buffer.write(image);
}

Bytes View::read() const {
  const bool by_head = is_huge(buffer.size());
  Bytes image = by_head ? Bytes() : buffer.read();
  Bytes bytes(count() * bytes_of(dtype));
  for_each_head(*this, [&](int64_t at, int64_t to, int64_t length) {
    if (by_head) image = buffer.read(at, length);
    std::copy_n(&image[by_head ? 0 : at], length, &bytes[to]);
  });
  return bytes;
}

void* View::data() const {
  return count() == 0 ? nullptr : buffer.data<uint8_t>() + (first * bytes_of(dtype));
}

const int64_t* View::strides_or_null() const {
  const int64_t token = shape[2] * shape[3];
  const bool is_contiguous = strides == std::array{shape[1] * token, token, shape[3]};
  return is_contiguous || count() == 0 ? nullptr : strides.data();
}

void share_buffer(const Device& device, const std::vector<View*>& views,
                  const Placement& placement) {
  const int64_t each = bytes_of(views[0]->dtype);
  const int64_t bytes = arrange(views, placement) * each;
  const Buffer buffer = is_huge(bytes) ? Buffer::zero_pages(device, bytes)
                                       : Buffer(device, bytes, placement.shift * each);
  for (View* view : views) view->buffer = buffer;
}

void place(const Device& device, std::vector<View>& views, const Placement& placement) {
  std::map<rowpool_dtype, std::vector<View*>> packs;
  for (View& view : views) {
    if (view.count() == 0) continue;
    if (placement.only_tensor >= 0 && placement.only_tensor != &view - views.data()) {
      share_buffer(device, {&view}, {});
    } else if (placement.packed_axis < 0) {
      share_buffer(device, {&view}, placement);
    } else {
      packs[view.dtype].push_back(&view);
    }
  }
  for (const auto& [dtype, pack] : packs) share_buffer(device, pack, placement);
}

std::array<int64_t, 4> shape_of_positions(const RopeProblem& problem) {
  return {problem.axes, problem.batch_size, problem.length, 1};
}

View index_view(const RopeProblem& problem) {
  View view{ROWPOOL_FLOAT8, shape_of_positions(problem)};
  arrange({&view}, problem.of_positions);
  return view;
}

}  // namespace conformance
