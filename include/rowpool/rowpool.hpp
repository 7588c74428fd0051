// Rowpool's C++17 interface: handles that free themselves, and exceptions in place of statuses.
// rowpool.h documents every struct and call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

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

}  // namespace detail

using BackendInfo = detail::Sized<rowpool_backend_info>;
using ContextOptions = detail::Sized<rowpool_context_options>;
using Fault = detail::Sized<rowpool_fault>;
using Table = detail::Sized<rowpool_table>;
using TablesOptions = detail::Sized<rowpool_tables_options>;
using Batch = detail::Sized<rowpool_batch>;
using TablesSizes = detail::Sized<rowpool_tables_sizes>;
using ForwardArgs = detail::Sized<rowpool_forward_args>;
using PlanArgs = detail::Sized<rowpool_plan_args>;
using Optimizer = detail::Sized<rowpool_optimizer>;
using UpdatePiece = detail::Sized<rowpool_update_piece>;
using UpdateArgs = detail::Sized<rowpool_update_args>;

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

class Tables : public detail::Handle<rowpool_tables, rowpool_tables_destroy> {
 public:
  Tables(const Context& context, const rowpool_tables_options& options)
      : Handle(rowpool_tables_create, context.get(), &options) {}
  // Without `feature_tables`, each table has one feature.
  Tables(const Context& context, const std::vector<Table>& tables, rowpool_pooling pooling,
         const std::vector<int32_t>& feature_tables = {})
      : Tables(context, options_for(tables, pooling, feature_tables)) {}

  [[nodiscard]] TablesSizes query_sizes(const rowpool_batch& batch) const {
    TablesSizes sizes;
    check(rowpool_tables_query_sizes(get(), &batch, &sizes));
    return sizes;
  }

  [[nodiscard]] size_t query_update_workspace(int64_t num_pieces, int64_t num_ids) const {
    size_t bytes = 0;
    check(rowpool_tables_query_update_workspace(get(), num_pieces, num_ids, &bytes));
    return bytes;
  }

  void forward(const rowpool_forward_args& args, void* stream = nullptr) const {
    check(rowpool_tables_forward(get(), &args, stream));
  }

  void plan(const rowpool_plan_args& args, void* stream = nullptr) const {
    check(rowpool_tables_plan(get(), &args, stream));
  }

  void update(const rowpool_update_args& args, void* stream = nullptr) const {
    check(rowpool_tables_update(get(), &args, stream));
  }

 private:
  static TablesOptions options_for(const std::vector<Table>& tables, rowpool_pooling pooling,
                                   const std::vector<int32_t>& feature_tables) {
    TablesOptions options;
    options.tables = tables.data();
    options.num_tables = static_cast<int64_t>(tables.size());
    options.feature_tables = feature_tables.empty() ? nullptr : feature_tables.data();
    options.num_features = static_cast<int64_t>(feature_tables.size());
    options.pooling = pooling;
    return options;
  }
};

}  // namespace api
}  // namespace rowpool
