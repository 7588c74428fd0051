#include "api/boundary.h"
#include "ops/arguments.h"

using namespace rowpool;

namespace {

const Backend& find_backend(rowpool_backend backend) {
  require(backend == ROWPOOL_BACKEND_CPU || backend == ROWPOOL_BACKEND_GPU, "backend is ", backend,
          "; it must be CPU or GPU");
#ifdef ROWPOOL_WITH_CPU
  if (backend == ROWPOOL_BACKEND_CPU) return cpu::backend();
#endif
#ifdef ROWPOOL_WITH_GPU
  if (backend == ROWPOOL_BACKEND_GPU) return gpu::backend();
#endif
  fail(ROWPOOL_UNSUPPORTED, "this build of Rowpool has no ",
       backend == ROWPOOL_BACKEND_CPU ? "CPU" : "GPU", " back end");
}

}  // namespace

rowpool_status rowpool_backend_query(rowpool_backend backend, rowpool_backend_info* info) {
  return guarded(__func__, [&] {
    const Backend& found = find_backend(backend);
    write_struct(info, "info", {0, found.name, found.targets, found.count_devices(), 0});
  });
}

rowpool_status rowpool_context_create(const rowpool_context_options* options,
                                      rowpool_context** context) {
  return guarded(__func__, [&] {
    deref(context, "context") = nullptr;
    const rowpool_context_options given = read_struct(options, "options");
    const Backend& backend = find_backend(given.backend);
    const int devices = backend.count_devices();
    require(given.device >= 0 && given.device < devices, "device is ", given.device, ", but ",
            devices, ' ', backend.name, " devices were found");
    *context = new rowpool_context{given.backend, given.device, backend.open(given)};
  });
}

void rowpool_context_destroy(rowpool_context* context) { delete context; }

const char* rowpool_context_device_name(const rowpool_context* context) {
  return context == nullptr ? "" : context->device->name().c_str();
}
