#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace rowpool::emulator {

// A stack that can be left and resumed.
class Fiber {
 public:
  // Stands for whichever host thread switches away from it.
  Fiber() = default;
  // `body` never returns. The stack is kept until the process ends.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = default;

  // Called on the running fiber. Returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void start(boost::context::detail::transfer_t from);
  static void arrive(boost::context::detail::transfer_t from, void* fake_stack);

  boost::context::detail::fcontext_t context_ = nullptr;
  void (*body_)() = nullptr;
  Fiber* next_ = nullptr;
  const void* stack_ = nullptr;
  [[maybe_unused]] size_t stack_bytes_ = 0;  // Only AddressSanitizer needs it.
};

}  // namespace rowpool::emulator
