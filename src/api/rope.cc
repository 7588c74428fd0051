#include "ops/rope.h"

#include "api/boundary.h"
#include "ops/arguments.h"
#include "ops/frequencies.h"

using namespace rowpool;

rowpool_status rowpool_rope_frequencies(const rowpool_frequency_rule* rule, uint64_t* frequencies,
                                        double* amplitude) {
  return guarded(__func__, [&] {
    double& destination = deref(amplitude, "amplitude");
    destination = build_frequencies(read_struct(rule, "rule"), frequencies);
  });
}

rowpool_status rowpool_rope_table(const uint64_t* frequencies, int64_t rotary_dim, double amplitude,
                                  int64_t rows, rowpool_dtype dtype, void* table) {
  return guarded(__func__,
                 [&] { build_table(frequencies, rotary_dim, amplitude, rows, dtype, table); });
}

rowpool_status rowpool_rope(const rowpool_context* context, const rowpool_rope_args* args,
                            void* stream) {
  return guarded(__func__, [&] {
    const Device& device = *deref(context, "context").device;
    const rowpool_rope_args given = read_struct(args, "args");
    const RopeProblem problem = check_rope(given, check_faults(given.faults, *context));
    if (problem.rules.tokens > 0) device.rope(problem, stream);
  });
}
