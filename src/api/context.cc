#include <cstdlib>

#include "api/boundary.h"
#include "core/log.h"
#include "ops/arguments.h"
#include "ops/profile.h"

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

void load_profile(const rowpool_context& context, const char* path) {
  const char* backend = find_backend(context.backend).name;
  Tuning* tuning = context.device->tuning();
  if (tuning == nullptr) {
    fail(ROWPOOL_UNSUPPORTED, "the ", backend, " back end has no settings, so it takes no profile");
  }
  const Settings& settings = tuning->settings();
  tuning->choose(path == nullptr ? Choices(settings.size(), kByRule)
                                 : read_profile(path, {backend, context.device->name(), settings}));
  log_line(backend, " device ", context.index, " follows ", path == nullptr ? "the rules" : path);
}

void load_profile_of_environment(const rowpool_context& context) {
  const char* path = std::getenv("ROWPOOL_PROFILE");
  if (path == nullptr || *path == '\0' || context.device->tuning() == nullptr) return;
  within([&] { load_profile(context, path); }, "ROWPOOL_PROFILE");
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
    const rowpool_context opened{given.backend, given.device, backend.open(given)};
    load_profile_of_environment(opened);
    *context = new rowpool_context(opened);
  });
}

void rowpool_context_destroy(rowpool_context* context) { delete context; }

const char* rowpool_context_device_name(const rowpool_context* context) {
  return context == nullptr ? "" : context->device->name().c_str();
}

rowpool_status rowpool_context_load_profile(rowpool_context* context, const char* path) {
  return guarded(__func__, [&] { load_profile(deref(context, "context"), path); });
}
