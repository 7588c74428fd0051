/* Captures a pooled lookup in a CUDA graph once, and replays it with new ids. */
#include <cuda_runtime_api.h>
#include <rowpool/rowpool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRows = 100, kDim = 16, kBags = 3, kMostIds = 8, kExitSkipped = 77 };

/* The ids after the last offset are ignored, so one graph serves any number up to kMostIds. */
typedef struct Request {
  int32_t ids[kMostIds];
  int32_t offsets[kBags + 1];
} Request;

typedef struct Lookup {
  cudaStream_t stream;
  cudaGraphExec_t graph;
  rowpool_tables* tables;
  rowpool_faults* faults;
  /* On the device. */
  void* storage;
  Request* request;
  void* output;
  void* workspace;
} Lookup;

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "graph_lookup: %s\n", message);
  exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe): there is one thread. */
}

static void check(rowpool_status status) { require(status == ROWPOOL_OK, rowpool_last_error()); }

static void check_cuda(cudaError_t error) {
  require(error == cudaSuccess, cudaGetErrorString(error));
}

static void* device_alloc(size_t bytes) {
  void* data = NULL;
  if (bytes > 0) check_cuda(cudaMalloc(&data, bytes));
  return data;
}

/* Small whole numbers, so that their sums are exact. */
static float table_value(int row, int column) { return (float)((row * kDim) + column); }

static void create(Lookup* lookup) {
  const rowpool_context_options device = {.size = sizeof device, .backend = ROWPOOL_BACKEND_GPU};
  rowpool_context* context = NULL;
  check(rowpool_context_create(&device, &context));
  printf("Rowpool %s on %s\n", rowpool_version(), rowpool_context_device_name(context));

  const rowpool_table table = {
      .size = sizeof table, .rows = kRows, .dim = kDim, .dtype = ROWPOOL_FLOAT32};
  const rowpool_tables_options options = {
      .size = sizeof options, .tables = &table, .num_tables = 1, .pooling = ROWPOOL_POOLING_SUM};
  check(rowpool_tables_create(context, &options, &lookup->tables));
  check(rowpool_faults_create(context, &lookup->faults));
  rowpool_context_destroy(context);

  float rows[kRows][kDim];
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kDim; ++column) rows[row][column] = table_value(row, column);
  }
  check_cuda(cudaStreamCreate(&lookup->stream));
  lookup->storage = device_alloc(sizeof rows);
  lookup->request = device_alloc(sizeof(Request));
  lookup->output = device_alloc(sizeof(float[kBags][kDim]));
  check_cuda(cudaMemcpy(lookup->storage, rows, sizeof rows, cudaMemcpyHostToDevice));
}

static void capture(Lookup* lookup) {
  const rowpool_batch batch = {.size = sizeof batch,
                               .batch_size = kBags,
                               .ids = lookup->request->ids,
                               .num_ids = kMostIds,
                               .offsets = lookup->request->offsets,
                               .id_dtype = ROWPOOL_INT32,
                               .offset_dtype = ROWPOOL_INT32};
  rowpool_tables_sizes sizes = {.size = sizeof sizes};
  check(rowpool_tables_query_sizes(lookup->tables, &batch, &sizes));
  lookup->workspace = device_alloc(sizes.forward_workspace);
  const rowpool_forward_args args = {.size = sizeof args,
                                     .batch = &batch,
                                     .storage = lookup->storage,
                                     .storage_bytes = sizeof(float[kRows][kDim]),
                                     .output = lookup->output,
                                     .output_dtype = ROWPOOL_FLOAT32,
                                     .workspace = lookup->workspace,
                                     .workspace_bytes = sizes.forward_workspace,
                                     .faults = lookup->faults};

  cudaGraph_t graph = NULL;
  check_cuda(cudaStreamBeginCapture(lookup->stream, cudaStreamCaptureModeGlobal));
  check(rowpool_tables_forward(lookup->tables, &args, lookup->stream));
  check_cuda(cudaStreamEndCapture(lookup->stream, &graph));
  check_cuda(cudaGraphInstantiateWithFlags(&lookup->graph, graph, 0));
  check_cuda(cudaGraphDestroy(graph));
}

/* An id outside the table adds nothing. */
static float expected_sum(const Request* request, int bag, int column) {
  float sum = 0;
  for (int position = request->offsets[bag]; position < request->offsets[bag + 1]; ++position) {
    const int id = request->ids[position];
    if (id >= 0 && id < kRows) sum += table_value(id, column);
  }
  return sum;
}

/* Runs the graph on `request`, checks its output, and returns the faults so far. */
static rowpool_fault replay(const Lookup* lookup, const Request* request) {
  float output[kBags][kDim];
  check_cuda(cudaMemcpyAsync(lookup->request, request, sizeof *request, cudaMemcpyHostToDevice,
                             lookup->stream));
  check_cuda(cudaGraphLaunch(lookup->graph, lookup->stream));
  check_cuda(cudaMemcpyAsync(output, lookup->output, sizeof output, cudaMemcpyDeviceToHost,
                             lookup->stream));
  check_cuda(cudaStreamSynchronize(lookup->stream));
  for (int bag = 0; bag < kBags; ++bag) {
    for (int column = 0; column < kDim; ++column) {
      require(output[bag][column] == expected_sum(request, bag, column), "a sum is wrong");
    }
  }

  rowpool_fault fault = {.size = sizeof fault};
  check(rowpool_faults_poll(lookup->faults, &fault));
  printf("%d ids: the sums are right; %s\n", request->offsets[kBags],
         fault.count == 0 ? "no fault" : fault.message);
  return fault;
}

static void destroy(const Lookup* lookup) {
  check_cuda(cudaGraphExecDestroy(lookup->graph));
  check_cuda(cudaStreamDestroy(lookup->stream));
  check_cuda(cudaFree(lookup->storage));
  check_cuda(cudaFree(lookup->request));
  check_cuda(cudaFree(lookup->output));
  check_cuda(cudaFree(lookup->workspace));
  rowpool_faults_destroy(lookup->faults);
  rowpool_tables_destroy(lookup->tables);
}

int main(void) {
  rowpool_backend_info gpu = {.size = sizeof gpu};
  check(rowpool_backend_query(ROWPOOL_BACKEND_GPU, &gpu));
  if (gpu.num_devices == 0) {
    fputs("graph_lookup: skipped, because no GPU was found\n", stderr);
    return kExitSkipped;
  }

  Lookup lookup = {0};
  create(&lookup);
  capture(&lookup);

  const Request full = {.ids = {1, 2, 3, 99, 0, 7, 7, 42}, .offsets = {0, 3, 4, 8}};
  const Request shorter = {.ids = {50, ROWPOOL_PRUNED_ID, 60}, .offsets = {0, 2, 2, 3}};
  const Request bad = {.ids = {5, 6, kRows, 8}, .offsets = {0, 1, 3, 4}};
  require(replay(&lookup, &full).count == 0, "good ids were reported as a fault");
  require(replay(&lookup, &shorter).count == 0, "good ids were reported as a fault");
  const rowpool_fault fault = replay(&lookup, &bad);
  require(fault.count > 0 && fault.kind == ROWPOOL_FAULT_ID && fault.position == 2 &&
              fault.value == kRows,
          "the bad id was not reported");

  destroy(&lookup);
  return EXIT_SUCCESS;
}
