/* Checks that an inference-only build has no CPU back end, and refuses to train. */
#include <rowpool/rowpool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __has_include("core/error.h")
#error "Rowpool's private headers are on the parent's include path"
#endif

enum { kExitSkipped = 77 };

static void expect(int condition, const char* claim) {
  if (condition) return;
  fprintf(stderr, "serve: expected that %s. The last error: %s\n", claim, rowpool_last_error());
  exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe): there is one thread. */
}

static void expect_no_training(const rowpool_context* context) {
  const rowpool_table table = {.size = sizeof table, .rows = 9, .dim = 4, .dtype = ROWPOOL_FLOAT32};
  const rowpool_tables_options options = {
      .size = sizeof options, .tables = &table, .num_tables = 1};
  rowpool_tables* tables = NULL;
  expect(rowpool_tables_create(context, &options, &tables) == ROWPOOL_OK, "tables can be made");

  const rowpool_batch batch = {.size = sizeof batch, .batch_size = 2, .num_ids = 3};
  rowpool_tables_sizes sizes = {.size = sizeof sizes};
  expect(rowpool_tables_query_sizes(tables, &batch, &sizes) == ROWPOOL_OK, "forward is served");

  size_t bytes = 0;
  expect(rowpool_tables_query_update_workspace(tables, 1, 3, &bytes) == ROWPOOL_UNSUPPORTED &&
             strstr(rowpool_last_error(), "ROWPOOL_GPU_TRAINING") != NULL,
         "the update is refused, naming the option");
  rowpool_tables_destroy(tables);
}

int main(void) {
  rowpool_backend_info info = {.size = sizeof info};
  expect(rowpool_backend_query(ROWPOOL_BACKEND_CPU, &info) == ROWPOOL_UNSUPPORTED,
         "there is no CPU back end");
  expect(rowpool_backend_query(ROWPOOL_BACKEND_GPU, &info) == ROWPOOL_OK,
         "there is a GPU back end");
  printf("%s, built for %s: %d devices\n", info.name, info.targets, info.num_devices);
  if (info.num_devices == 0) return kExitSkipped;

  const rowpool_context_options device = {.size = sizeof device, .backend = ROWPOOL_BACKEND_GPU};
  rowpool_context* context = NULL;
  expect(rowpool_context_create(&device, &context) == ROWPOOL_OK, "the device opens");
  expect_no_training(context);
  rowpool_context_destroy(context);
  return EXIT_SUCCESS;
}
