#include "ops/strided.h"

#include <algorithm>
#include <initializer_list>

namespace rowpool {
namespace {

int64_t checked_product(int64_t a, int64_t b, const char* name) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMostElements) {
    fail(ROWPOOL_UNSUPPORTED, name, " spans ", a, " x ", b, " elements; the limit is ",
         kMostElements);
  }
  return product;
}

// Counted from the first byte of one tensor and the last of another, the two share a byte if
// multiples of their strides add up to the distance between those.
class StrideSums {
 public:
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    reach_ += stride * most;
    Term* const end = terms_.data() + count_;
    Term* const place =
        std::find_if(terms_.data(), end, [&](const Term& term) { return term.stride <= stride; });
    if (place != end && place->stride == stride) {
      place->most += most;
      return;
    }
    std::move_backward(place, end, end + 1);
    *place = {stride, most};
    ++count_;
  }

  // Also true if the search gives up. For slices of one tensor it takes a few steps.
  bool may_equal(int64_t distance) { return search(0, distance, reach_); }
  [[nodiscard]] bool gave_up() const { return steps_left_ < 0; }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
  };

  bool search(size_t index, int64_t distance, int64_t reach) {  // NOLINT(misc-no-recursion)
    if (index == count_) return distance == 0;
    const auto [stride, most] = terms_[index];
    reach -= stride * most;
    for (int64_t times = std::min(most, distance / stride); times >= 0; --times) {
      const int64_t rest = distance - (times * stride);
      if (rest > reach) break;
      if (--steps_left_ < 0 || search(index + 1, rest, reach)) return true;
    }
    return false;
  }

  std::array<Term, 9> terms_;  // By falling stride.
  size_t count_ = 0;
  int64_t reach_ = 0;
  int64_t steps_left_ = 1 << 20;
};

}  // namespace

Axes check_axes(TensorNames names, const std::array<int64_t, 4>& lengths, const int64_t* strides) {
  Axes axes;
  int64_t contiguous = 1;
  for (size_t axis = axes.size(); axis-- > 0;) {
    axes[axis] = {lengths[axis], contiguous};
    contiguous = checked_product(lengths[axis], contiguous, names.data);
  }
  for (size_t axis = 0; strides != nullptr && axis < 3; ++axis) {
    require(strides[axis] >= 0, names.strides, '[', axis, "] is ", strides[axis],
            "; it must be at least 0");
    if (lengths[axis] <= 1) continue;
    checked_product(lengths[axis] - 1, strides[axis], names.data);
    axes[axis].stride = strides[axis];
  }
  return axes;
}

StridedRegion check_strided(const char* name, const void* data, const Axes& axes,
                            int64_t element_bytes, size_t alignment) {
  int64_t extent = 1;
  for (const Axis& axis : axes) {
    if (axis.length == 0) return {{name, data, 0}, axes, element_bytes};
    extent += checked_product(axis.length - 1, axis.stride, name);
  }
  return {check_region(name, data, extent * element_bytes, alignment), axes, element_bytes};
}

void check_axes_nest(const StridedRegion& written, const char* strides_name) {
  if (written.span.bytes == 0) return;
  Axes axes = written.axes;
  std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.stride < b.stride; });
  int64_t extent = 1;
  for (const Axis& axis : axes) {
    require(axis.length == 1 || axis.stride >= extent, strides_name, " has ", axis.stride,
            " for a length of ", axis.length, ", less than the ", extent,
            " elements that its smaller strides span, so it may overlap itself");
    extent += (axis.length - 1) * axis.stride;
  }
}

void check_no_shared_bytes(const StridedRegion& written, const StridedRegion& other) {
  if (are_apart(written.span, other.span)) return;
  StrideSums sums;
  for (const StridedRegion* region : {&written, &other}) {
    for (const Axis& axis : region->axes) {
      sums.add(axis.stride * region->element_bytes, axis.length - 1);
    }
    sums.add(1, region->element_bytes - 1);
  }
  const auto first = reinterpret_cast<uintptr_t>(written.span.data);
  const auto last = reinterpret_cast<uintptr_t>(other.span.data) + other.span.bytes - 1;
  if (!sums.may_equal(static_cast<int64_t>(last - first))) return;
  if (!sums.gave_up()) refuse_overlap(written.span, other.span);
  fail(ROWPOOL_UNSUPPORTED, "the strides are too unlike to tell whether ", written.span.name,
       " overlaps ", other.span.name);
}

}  // namespace rowpool
