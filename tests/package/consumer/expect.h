#pragma once

#include <stdexcept>

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::logic_error(message);
}
