#pragma once

#include <rowpool/rowpool.hpp>
#include <stdexcept>
#include <string>

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::logic_error(message);
}

template <class Call>
void expect_error(rowpool_status status, const char* cause, const Call& call) {
  try {
    call();
  } catch (const rowpool::Error& error) {
    expect(error.status() == status, error.what());
    expect(std::string(error.what()).find(cause) != std::string::npos, error.what());
    return;
  }
  expect(false, "bad input was accepted");
}
