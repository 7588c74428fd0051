#include "emulator/fiber.h"

#include <boost/context/protected_fixedsize_stack.hpp>

#ifdef ROWPOOL_ANNOTATE_FIBERS
#include <sanitizer/common_interface_defs.h>
#endif

namespace rowpool::emulator {
namespace {

// Room for a sanitizer's report on top of a kernel's frames.
constexpr size_t kStackBytes = size_t{256} << 10;

// Stacks that start at the same place in a page would fight over a few cache sets.
size_t next_stagger() {
  static size_t made = 0;
  return (made++ % 64) * 320;
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body), stack_bytes_(kStackBytes) {
  auto* top =
      static_cast<std::byte*>(boost::context::protected_fixedsize_stack(kStackBytes).allocate().sp);
  stack_ = top - kStackBytes;
  const size_t stagger = next_stagger();
  context_ = boost::context::detail::make_fcontext(top - stagger, kStackBytes - stagger, start);
}

void Fiber::switch_to(Fiber& next) {
  if (&next == this) return;
  next_ = &next;
  void* fake_stack = nullptr;
#ifdef ROWPOOL_ANNOTATE_FIBERS
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
#endif
  const auto from = boost::context::detail::jump_fcontext(next.context_, this);
  arrive(from, fake_stack);
}

void Fiber::start(boost::context::detail::transfer_t from) {
  arrive(from, nullptr);
  static_cast<Fiber*>(from.data)->next_->body_();
}

void Fiber::arrive(boost::context::detail::transfer_t from, [[maybe_unused]] void* fake_stack) {
  Fiber& previous = *static_cast<Fiber*>(from.data);
  previous.context_ = from.fctx;
#ifdef ROWPOOL_ANNOTATE_FIBERS
  __sanitizer_finish_switch_fiber(fake_stack, &previous.stack_, &previous.stack_bytes_);
#endif
}

}  // namespace rowpool::emulator
