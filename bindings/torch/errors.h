#pragma once

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

#include "rowpool/rowpool.h"

// Python sees std::out_of_range as IndexError. It sees std::invalid_argument as ValueError and
// std::bad_alloc as MemoryError, except that PyTorch 2.16 makes both a RuntimeError.
namespace rowpool::binding {

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it copies without throwing.
};

// An earlier lookup's fault is waiting. Python knows this by its message, since not every PyTorch
// keeps an exception's type, and decides whether to raise the fault now.
class PastFault : public std::runtime_error {
 public:
  PastFault() : std::runtime_error("an earlier lookup had a fault: call rowpool.check()") {}
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Operators that stand in for PyTorch's call this directly, to raise the types that it does.
template <class Error = std::runtime_error, class... Parts>
void expect(bool condition, const Parts&... message) {
  if (!condition) throw Error(concat(message...));
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  expect<std::invalid_argument>(condition, message...);
}

inline void check(rowpool_status status) {
  switch (status) {
    case ROWPOOL_OK:
      return;
    case ROWPOOL_INVALID_ARGUMENT:
    case ROWPOOL_UNSUPPORTED:
    case ROWPOOL_BAD_VALUE:
      throw std::invalid_argument(rowpool_last_error());
    case ROWPOOL_BAD_INDEX:
      throw std::out_of_range(rowpool_last_error());
    case ROWPOOL_OUT_OF_MEMORY:
      throw OutOfMemory(rowpool_last_error());
    default:
      throw std::runtime_error(rowpool_last_error());
  }
}

// A struct of the C interface, with its size set and its other fields zero.
template <class Struct>
Struct sized() {
  Struct value{};
  value.size = sizeof(Struct);
  return value;
}

// Throws PastFault if there is a record, and it is not empty.
inline void poll_faults(rowpool_faults* faults) {
  if (faults == nullptr) return;
  auto fault = sized<rowpool_fault>();
  check(rowpool_faults_poll(faults, &fault));
  if (fault.count > 0) throw PastFault();
}

// Clears the record, and throws one of its faults as a bad index.
inline void raise_faults(rowpool_faults* faults) {
  auto fault = sized<rowpool_fault>();
  check(rowpool_faults_take(faults, &fault));
  if (fault.count > 0) throw std::out_of_range(fault.message);
}

}  // namespace rowpool::binding
