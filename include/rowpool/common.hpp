// What all of the C++ interface shares: errors, contexts and plain arguments. Include rowpool.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "rowpool/rowpool.h"

namespace rowpool {
// Keeps these names apart from the library's own when it is linked statically.
inline namespace api {

class Error : public std::runtime_error {
 public:
  Error(rowpool_status status, const char* message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] rowpool_status status() const noexcept { return status_; }

 private:
  rowpool_status status_;
};

// Throws the failure of the C call that this thread just made.
inline void check(rowpool_status status) {
  if (status != ROWPOOL_OK) throw Error(status, rowpool_last_error());
}

namespace detail {

// A C struct that starts with its `size` set and its other fields zero.
template <class Struct>
struct Sized : Struct {
  Sized() : Struct{} { this->size = sizeof(Struct); }
};

// Owns a C handle. It can be moved but not copied.
template <class Object, void (*kDestroy)(Object*)>
class Handle {
 public:
  [[nodiscard]] Object* get() const noexcept { return object_.get(); }

 protected:
  template <class Create, class... Args>
  explicit Handle(Create create, Args... args) {
    Object* object = nullptr;
    check(create(args..., &object));
    object_.reset(object);
  }

 private:
  struct Destroy {
    void operator()(Object* object) const noexcept { kDestroy(object); }
  };

  std::unique_ptr<Object, Destroy> object_;
};

// A stride is in elements, or in bytes for quantized rows, and 0 means no gap.
template <class Void, class Float, class Double>
struct TypedRows {
  // NOLINTBEGIN(google-explicit-constructor): a typed pointer says all there is to say.
  TypedRows(Float* first) : TypedRows(first, ROWPOOL_FLOAT32) {}
  TypedRows(Double* first) : TypedRows(first, ROWPOOL_FLOAT64) {}
  template <class Writable>
  TypedRows(const TypedRows<Writable, float, double>& rows)
      : TypedRows(rows.data, rows.dtype, rows.stride) {}
  // NOLINTEND(google-explicit-constructor)
  TypedRows(Void* first, rowpool_dtype type, int64_t step = 0)
      : data(first), dtype(type), stride(step) {}

  Void* data;
  rowpool_dtype dtype;
  int64_t stride;
};

}  // namespace detail

using BackendInfo = detail::Sized<rowpool_backend_info>;
using ContextOptions = detail::Sized<rowpool_context_options>;
using Fault = detail::Sized<rowpool_fault>;

[[nodiscard]] inline const char* version() noexcept { return rowpool_version(); }

[[nodiscard]] inline BackendInfo query_backend(rowpool_backend backend) {
  BackendInfo info;
  check(rowpool_backend_query(backend, &info));
  return info;
}

class Context : public detail::Handle<rowpool_context, rowpool_context_destroy> {
 public:
  explicit Context(const rowpool_context_options& options)
      : Handle(rowpool_context_create, &options) {}
  explicit Context(rowpool_backend backend, int32_t device = 0)
      : Context(options_for(backend, device)) {}

  [[nodiscard]] const char* device_name() const noexcept {
    return rowpool_context_device_name(get());
  }

  // Null restores the built-in rules.
  void load_profile(const char* path) { check(rowpool_context_load_profile(get(), path)); }

 private:
  static ContextOptions options_for(rowpool_backend backend, int32_t device) {
    ContextOptions options;
    options.backend = backend;
    options.device = device;
    return options;
  }
};

class Faults : public detail::Handle<rowpool_faults, rowpool_faults_destroy> {
 public:
  explicit Faults(const Context& context) : Handle(rowpool_faults_create, context.get()) {}

  [[nodiscard]] Fault poll() const {
    Fault fault;
    check(rowpool_faults_poll(get(), &fault));
    return fault;
  }

  Fault take() {
    Fault fault;
    check(rowpool_faults_take(get(), &fault));
    return fault;
  }
};

// A float or double pointer, {pointer, dtype} or {pointer, dtype, stride}.
using Rows = detail::TypedRows<void, float, double>;
using ConstRows = detail::TypedRows<const void, const float, const double>;

// Ids or offsets.
struct Indices {
  // A length is of any integer type, so that a container's size() does not narrow in braces.
  template <class Length>
  Indices(const int32_t* first, Length length)
      : data(first), count(static_cast<int64_t>(length)), dtype(ROWPOOL_INT32) {}
  template <class Length>
  Indices(const int64_t* first, Length length)
      : data(first), count(static_cast<int64_t>(length)), dtype(ROWPOOL_INT64) {}

  const void* data;
  int64_t count;
  rowpool_dtype dtype;
};

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

// For a GPU. `faults` comes from Faults::get().
struct Launch {
  void* stream = nullptr;
  rowpool_faults* faults = nullptr;
};

}  // namespace api
}  // namespace rowpool
