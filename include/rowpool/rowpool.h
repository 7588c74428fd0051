/* Rowpool's C interface.
 *
 * Every function that can fail returns a status; rowpool_last_error() then names the cause.
 * A struct that starts with `size` may gain fields: set `size` to its sizeof, and zero the fields
 * that you do not use. A later library may report statuses, operators and faults that are not here.
 *
 * On a GPU, an operator only enqueues work on `stream`. It neither waits nor allocates, so it can
 * be captured in a graph. On the CPU it ignores `stream` and returns when the work is done.
 * Pointers are to the context's device unless marked "host". Any handle may be used from several
 * threads at once; calls that run at once need their own workspaces.
 */
#ifndef ROWPOOL_ROWPOOL_H_
#define ROWPOOL_ROWPOOL_H_

#include <stddef.h>
#include <stdint.h>

/* The version of this header. A program built with it works with every later library. */
#define ROWPOOL_VERSION_MAJOR 0
#define ROWPOOL_VERSION_MINOR 1
#define ROWPOOL_VERSION_PATCH 0

#define ROWPOOL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status and types ---- */

typedef int32_t rowpool_status;
enum {
  ROWPOOL_OK = 0,
  ROWPOOL_INVALID_ARGUMENT = 1, /* Refused before any work. */
  ROWPOOL_UNSUPPORTED = 2,      /* Valid, but past a limit or missing from this build. */
  ROWPOOL_BAD_INDEX = 3,        /* CPU only: a bad id, offset or position. No table has changed. */
  ROWPOOL_OUT_OF_MEMORY = 4,
  ROWPOOL_DEVICE_ERROR = 5, /* The vendor's runtime failed. */
  ROWPOOL_INTERNAL_ERROR = 6,
  ROWPOOL_BAD_VALUE = 7 /* CPU only: a row that cannot be quantized. No table has changed. */
};

typedef int32_t rowpool_dtype;
enum {
  ROWPOOL_FLOAT32 = 1,
  ROWPOOL_FLOAT16 = 2,
  ROWPOOL_BFLOAT16 = 3,
  ROWPOOL_INT32 = 4,
  ROWPOOL_INT64 = 5,
  ROWPOOL_FLOAT64 = 6, /* For a single embedding and RoPE. It mixes with no other type. */

  /* Quantized rows. They need no alignment, and their strides count bytes. */

  /* A sign, an exponent and a fraction, with subnormals and with no infinity or NaN. */
  ROWPOOL_FLOAT8 = 7,
  /* An element is code * scale + bias. Codes are unsigned, and fill each byte from its low bits.
   * FBGEMM's rows: a float16 scale, a float16 bias, then the codes. */
  ROWPOOL_INT8_FRONT = 8,
  ROWPOOL_INT4_FRONT = 9,
  ROWPOOL_INT2_FRONT = 10,
  /* PyTorch's prepacked rows: the codes, then scale and bias, float32 for 8 bits, else float16. */
  ROWPOOL_INT8_BACK = 11,
  ROWPOOL_INT4_BACK = 12,
  ROWPOOL_INT2_BACK = 13,

  /* For a paged cache only: the Open Compute Project's FP8 types. */
  ROWPOOL_FLOAT8_E4M3 = 14, /* Up to 448. PyTorch's float8_e4m3fn. */
  ROWPOOL_FLOAT8_E5M2 = 15  /* Up to 57344. */
};

/* Which float8 is meant. Zeros mean 4 and 7. */
typedef struct rowpool_float8 {
  int16_t exponent_bits; /* From 1 to 7. */
  int16_t exponent_bias; /* From 2^exponent_bits - 127 to 119. */
} rowpool_float8;

/* The bytes of a row of `dim` elements, with its scale and bias and without padding. */
ROWPOOL_API rowpool_status rowpool_row_bytes(rowpool_dtype dtype, int64_t dim, int64_t* bytes);

/* The library's version, as "major.minor.patch". */
ROWPOOL_API const char* rowpool_version(void);

/* Why this thread's latest failed call failed. Valid until its next failure. */
ROWPOOL_API const char* rowpool_last_error(void);

/* ---- Back ends and contexts ---- */

typedef int32_t rowpool_backend;
enum {
  ROWPOOL_BACKEND_CPU = 0,
  ROWPOOL_BACKEND_GPU = 1 /* The one vendor that the library was built for. */
};

typedef struct rowpool_backend_info {
  size_t size;
  const char* name;    /* "cpu", or the vendor as ROWPOOL_GPU names it, such as "cuda". */
  const char* targets; /* The instruction sets that were compiled, separated by commas. */
  int32_t num_devices; /* 0 if the machine has no such device, or no driver. */
  int32_t reserved;    /* 0. */
} rowpool_backend_info;

/* Fills `info`, with static strings. Returns ROWPOOL_UNSUPPORTED if the back end was not built. */
ROWPOOL_API rowpool_status rowpool_backend_query(rowpool_backend backend,
                                                 rowpool_backend_info* info);

/* Runs task(task_data, i) once for each i in [0, count), in any order and on any threads, and
 * returns when all have finished. Operators that run at once may call it at once. */
typedef void (*rowpool_parallel_for)(void* pool, int64_t count,
                                     void (*task)(void* task_data, int64_t index), void* task_data);

typedef struct rowpool_context_options {
  size_t size;
  rowpool_backend backend;
  int32_t device;
  rowpool_parallel_for parallel_for; /* CPU only. NULL uses OpenMP. */
  void* pool;                        /* Passed to parallel_for, by descriptors too. */
} rowpool_context_options;

/* One device of one back end. It may be destroyed before the objects made from it. */
typedef struct rowpool_context rowpool_context;

ROWPOOL_API rowpool_status rowpool_context_create(const rowpool_context_options* options,
                                                  rowpool_context** context);
ROWPOOL_API void rowpool_context_destroy(rowpool_context* context);

/* The card's model, or the instruction set that the CPU kernels use. Lives as long as `context`. */
ROWPOOL_API const char* rowpool_context_device_name(const rowpool_context* context);

/* Replaces the launch settings of a GPU context, and of all that is or was made from it, with those
 * of a profile that `rowpool-selftest --tune` wrote. NULL restores the built-in rules. No result or
 * workspace changes, and a captured graph keeps its launches. A profile that is damaged, or is for
 * another device, is refused and changes nothing. A new GPU context loads the file that the
 * environment variable ROWPOOL_PROFILE names, unless that is empty. */
ROWPOOL_API rowpool_status rowpool_context_load_profile(rowpool_context* context, const char* path);

/* ---- Fault records ---- */

typedef int32_t rowpool_operator;
enum {
  ROWPOOL_OPERATOR_TABLES_FORWARD = 1,
  ROWPOOL_OPERATOR_TABLES_PLAN = 2,
  ROWPOOL_OPERATOR_INDEX_SELECT = 3,
  ROWPOOL_OPERATOR_EMBEDDING = 4,
  ROWPOOL_OPERATOR_TABLES_UPDATE = 5,
  ROWPOOL_OPERATOR_QUANTIZE = 6,
  ROWPOOL_OPERATOR_ROPE = 7
};

typedef int32_t rowpool_fault_kind;
enum {
  ROWPOOL_FAULT_ID = 1,
  ROWPOOL_FAULT_OFFSET = 2,
  ROWPOOL_FAULT_PLAN = 3,      /* Made for other tables or sizes. `position` is the piece. */
  ROWPOOL_FAULT_REMAPPING = 4, /* The id is in range, but is remapped to no row of the table. */
  /* Row `position` of the values to quantize holds NaN or infinity, or is too large to store. */
  ROWPOOL_FAULT_NOT_FINITE = 5,
  ROWPOOL_FAULT_RANGE = 6,
  ROWPOOL_FAULT_BLOCK = 7, /* Block `position` of a rowpool_blocks has bad bags or a bad place. */
  /* For these two, `position` is the token, counted through the batch. */
  ROWPOOL_FAULT_POSITION = 8, /* `table` is the axis. */
  ROWPOOL_FAULT_SLOT = 9,
  ROWPOOL_FAULT_START = 10 /* Entry `position` of a rowpool_ragged's starts. */
};

typedef struct rowpool_fault {
  size_t size;
  int64_t count; /* Faults since the record was cleared. If 0, the fields below are empty. */
  rowpool_operator op;
  rowpool_fault_kind kind;
  int64_t table;    /* For index_select, the member of the group. */
  int64_t position; /* In the ids or the offsets. */
  int64_t value;
  char message[256]; /* The fields above as a sentence. */
} rowpool_fault;

/* Where a GPU reports bad ids and offsets: a count, and one of the faults. A past fault never
 * stops later work. A CPU returns an error instead, and records only what it repairs. */
typedef struct rowpool_faults rowpool_faults;

ROWPOOL_API rowpool_status rowpool_faults_create(const rowpool_context* context,
                                                 rowpool_faults** faults);
/* The work and the graphs that use the record must have finished. */
ROWPOOL_API void rowpool_faults_destroy(rowpool_faults* faults);

/* Reports the faults of the work that has run so far, without waiting for any. An empty record
 * costs one read of host memory. */
ROWPOOL_API rowpool_status rowpool_faults_poll(rowpool_faults* faults, rowpool_fault* fault);

/* As rowpool_faults_poll, and clears what it reports. Later faults go to the next report. */
ROWPOOL_API rowpool_status rowpool_faults_take(rowpool_faults* faults, rowpool_fault* fault);

/* ---- Table-batched embeddings: the descriptor ---- */

/* The most rows in all the tables of a descriptor. */
#define ROWPOOL_MAX_ROWS INT64_C(4294967294)
/* The most columns in a table. */
#define ROWPOOL_MAX_DIM INT64_C(1048576)
/* The most tables or features in a descriptor, and selections in a group. */
#define ROWPOOL_MAX_FEATURES INT64_C(1048576)
/* The most ids in a call (in all the pieces of an update), bags in a batch and output columns. */
#define ROWPOOL_MAX_COUNT INT64_C(2147418112)

/* An id that adds nothing and trains nothing, but counts in a mean's divisor. */
#define ROWPOOL_PRUNED_ID (-1)

typedef int32_t rowpool_pooling;
enum {
  ROWPOOL_POOLING_SUM = 0,
  ROWPOOL_POOLING_MEAN = 1,
  ROWPOOL_POOLING_NONE = 2, /* For table-batched embeddings only. */
  ROWPOOL_POOLING_MAX = 3   /* For a single embedding only. */
};

typedef int32_t rowpool_location;
enum {
  ROWPOOL_LOCATION_DEVICE = 0,
  ROWPOOL_LOCATION_HOST = 1 /* In the storage of a rowpool_host_tables. For descriptors only. */
};

/* A table is `rows` rows of `dim` elements, inside the storage that each call passes. */
typedef struct rowpool_table {
  size_t size;
  int64_t rows;
  int64_t dim;
  int64_t storage_offset; /* In bytes. A multiple of 16 is fastest. Tables must not overlap. */
  rowpool_dtype dtype;    /* float32, float16, bfloat16 or a quantized type. */
  rowpool_float8 float8;
  /* Bytes from one row to the next; 0 means no gap. The last row has its gap too. */
  int64_t row_stride;
  /* If remapping_size is not 0, ids run up to it, and id i names the row
   * remapping[remapping_offset + i] of the call's remapping, or is pruned if that is -1. */
  int64_t remapping_offset;
  int64_t remapping_size;
  int32_t frozen; /* If not 0, its rows get no gradient, and updates leave them alone. */
  rowpool_location location;
  /* For a host table: the rows that it adds to the cache, up to its own. Tables with the same dim
   * and row stride share theirs. They count towards ROWPOOL_MAX_ROWS. A CPU has no cache. */
  int64_t cached_rows;
} rowpool_table;

typedef int32_t rowpool_bounds;
enum {
  ROWPOOL_BOUNDS_STRICT = 0,
  /* FBGEMM's repairs, made as the inputs are read. A bad id, or a bad entry of the remapping, is
   * taken as 0. The first offset need not be 0, the last is taken as num_ids, and the others are
   * clamped to the ids. Each repair is recorded as a fault, on the CPU too, where the call then
   * succeeds. A falling offset is raised to the one before it on the CPU; on a GPU it leaves the
   * output's values unspecified, and the update changes nothing. */
  ROWPOOL_BOUNDS_REPAIR = 1
};

typedef struct rowpool_tables_options {
  size_t size;
  const rowpool_table* tables; /* Host. */
  int64_t num_tables;
  /* Host. The table of each feature, in any order. NULL gives each table one feature. */
  const int32_t* feature_tables;
  int64_t num_features; /* The length of feature_tables. */
  rowpool_pooling pooling;
  rowpool_bounds bounds;
} rowpool_tables_options;

/* The shapes of a set of tables. It holds no rows and no address of yours, and never changes.
 * With quantized rows or a remapping, it serves forward only. */
typedef struct rowpool_tables rowpool_tables;

ROWPOOL_API rowpool_status rowpool_tables_create(const rowpool_context* context,
                                                 const rowpool_tables_options* options,
                                                 rowpool_tables** tables);
/* The work and the graphs that use the descriptor must have finished. */
ROWPOOL_API void rowpool_tables_destroy(rowpool_tables* tables);

/* A batch size for each feature, for pooled lookups with a floating-point output. Each feature's
 * bags are cut into `parts` blocks, such as one for each rank; block f * parts + p is part p of
 * feature f. The output and its gradient are flat, and their stride is 0. A block's results lie
 * there as one [its bags, its dim] matrix, and elements outside the blocks are left alone.
 * A bad block is treated as bad offsets are, but its results are not written, and bad first_bags
 * may leave other blocks unwritten too. Blocks that overlap in the output are not found, and leave
 * its values there unspecified. On a GPU, blocks that go bad between a plan and its update are a
 * fault, and leave the rows that were looked up unspecified. */
typedef struct rowpool_blocks {
  size_t size;
  int64_t num_bags; /* Of all the features. */
  int64_t parts;
  /* features * parts + 1 of them: they start at 0, never fall and end at num_bags. */
  const int64_t* first_bags;
  const int64_t* output_offsets; /* features * parts of them, in elements. */
  int64_t output_size;           /* In elements. */
} rowpool_blocks;

/* Bag b of feature f is ids[offsets[f * batch_size + b] : offsets[f * batch_size + b + 1]].
 * The offsets start at 0 and never fall. Ids from the last offset on are ignored, so a replayed
 * graph may use any number of ids up to num_ids. */
typedef struct rowpool_batch {
  size_t size;
  int64_t batch_size;
  const void* ids;
  int64_t num_ids;
  const void* offsets; /* features * batch_size + 1 of them. */
  rowpool_dtype id_dtype;
  rowpool_dtype offset_dtype;
  /* One per id, or NULL. Needs pooling. A mean divides by the bag's length. */
  const float* weights;
  /* Host, or NULL. With blocks, batch_size is 0 and there are num_bags + 1 offsets. */
  const rowpool_blocks* blocks;
} rowpool_batch;

/* The bytes that the calls on one batch need. A buffer of 0 bytes may be NULL. Workspaces and
 * plans must be aligned to 16 bytes, and need no initial value. */
typedef struct rowpool_tables_sizes {
  size_t size;
  size_t forward_workspace;
  size_t plan;
  size_t plan_workspace;
  size_t int8_forward_workspace; /* In place of forward_workspace, for an int8 output. */
} rowpool_tables_sizes;

/* Reads the batch's sizes only: its device pointers may be NULL. */
ROWPOOL_API rowpool_status rowpool_tables_query_sizes(const rowpool_tables* tables,
                                                      const rowpool_batch* batch,
                                                      rowpool_tables_sizes* sizes);

/* ---- Tables in host memory, and their cache ---- */

/* What a descriptor's host tables need. A GPU reads and trains their rows in place, or in the cache
 * while they are there, with the same bits as on the device. Every call on one cache takes the same
 * fields, but forward and the weights' gradient ignore the moments. */
typedef struct rowpool_host_tables {
  size_t size;
  /* On a GPU these three are pinned host memory that it can reach at the same address. */
  void* storage;
  size_t storage_bytes;
  /* As in rowpool_optimizer, for the host tables alone. NULL if the rule lacks it. */
  float* first_moment;
  size_t first_moment_bytes;
  float* second_moment;
  size_t second_moment_bytes;
  /* Device memory, aligned to 16 bytes and all zeros at first. It starts with a
   * rowpool_cache_counts, and is not a format to store. */
  void* cache;
  size_t cache_bytes;
  int32_t caches_moments; /* If 0, the moments are always used in place. */
  int32_t reserved;       /* 0. */
} rowpool_host_tables;

/* Prefetches count each distinct row of a batch once, as one of the first three. The caller may
 * read these, and zero them between calls. */
typedef struct rowpool_cache_counts {
  uint64_t hits;
  uint64_t misses;      /* Brought in. */
  uint64_t overflows;   /* Left on the host. */
  uint64_t write_backs; /* Changed rows that gave up their slot to a miss. */
} rowpool_cache_counts;

/* In these two, `num_moments` counts the moments that are cached: from 0 to 2. */
ROWPOOL_API rowpool_status rowpool_tables_query_cache(const rowpool_tables* tables,
                                                      int32_t num_moments, size_t* bytes);
ROWPOOL_API rowpool_status rowpool_tables_query_prefetch_workspace(const rowpool_tables* tables,
                                                                   int32_t num_moments,
                                                                   int64_t num_ids, size_t* bytes);

/* The most that locked_batches may be. */
#define ROWPOOL_MAX_LOCKED_BATCHES INT64_C(1048576)

typedef struct rowpool_prefetch_args {
  size_t size;
  const rowpool_batch* batch;      /* Host. Its weights and its output's places are not read. */
  const rowpool_host_tables* host; /* Host. */
  const int32_t* remapping;        /* These two are as in rowpool_forward_args. */
  size_t remapping_bytes;
  void* workspace;
  size_t workspace_bytes;
  /* The rows of so many of the latest prefetches stay where they are, so the calls on those batches
   * may run beside this one. Every other call on the cache must come wholly before it or after. */
  int64_t locked_batches;
} rowpool_prefetch_args;

/* Brings a batch's rows into the cache, in place of those that have gone unused the longest. A row
 * that finds no slot, or that a locked batch uses on the host, stays there. No result depends on
 * whether a batch was prefetched. It passes over bad ids and offsets, which forward reports. */
ROWPOOL_API rowpool_status rowpool_tables_prefetch(const rowpool_tables* tables,
                                                   const rowpool_prefetch_args* args, void* stream);

typedef int32_t rowpool_flush_mode;
enum {
  ROWPOOL_FLUSH_WRITE_BACK = 0, /* Makes the host's rows and moments current, for reading. */
  ROWPOOL_FLUSH_EVICT = 1,      /* Also empties the cache, so that they may be written. */
  ROWPOOL_FLUSH_DISCARD = 2     /* Only empties it, and so loses the updates that it held. */
};

/* No other call on the cache may run beside it. Rows that were locked stay so. */
ROWPOOL_API rowpool_status rowpool_tables_flush(const rowpool_tables* tables,
                                                const rowpool_host_tables* host,
                                                rowpool_flush_mode mode, void* stream);

/* ---- Forward ---- */

typedef struct rowpool_forward_args {
  size_t size;
  const rowpool_batch* batch; /* Host. */
  const void* storage;
  size_t storage_bytes;
  /* Pooled: [batch_size, the sum of the features' dims]. Otherwise [num_ids, the widest dim], where
   * zeros follow a narrower row. */
  void* output;
  int64_t output_stride; /* Elements from one row to the next; 0 means no gap. */
  /* float32, float16, bfloat16 or ROWPOOL_INT8_BACK. With that, each result is quantized on its own
   * and takes dim + 8 bytes. One that cannot be has a scale and a bias of NaN. Without pooling it
   * needs tables of one dim. */
  rowpool_dtype output_dtype;
  void* workspace;
  size_t workspace_bytes;
  rowpool_faults* faults;   /* NULL leaves faults harmless but unreported. */
  const int32_t* remapping; /* NULL if no table has one. */
  size_t remapping_bytes;
  /* NULL, or where to plan the batch too. On a GPU that may overlap the lookup, and is quicker
   * than rowpool_tables_plan after it. The workspace is then the sum of the two calls'. */
  void* plan;
  size_t plan_bytes;
  const rowpool_host_tables* host; /* Host. NULL if all the tables are on the device. */
} rowpool_forward_args;

/* Looks up and pools every bag, and writes every output element. On a GPU a bad id reads as zeros,
 * and bad offsets leave the output's values unspecified. */
ROWPOOL_API rowpool_status rowpool_tables_forward(const rowpool_tables* tables,
                                                  const rowpool_forward_args* args, void* stream);

/* ---- Backward: plan, then update ---- */

typedef struct rowpool_plan_args {
  size_t size;
  const rowpool_batch* batch; /* Host. Its weights are not read. */
  void* plan;
  size_t plan_bytes;
  void* workspace;
  size_t workspace_bytes;
  rowpool_faults* faults; /* NULL leaves faults harmless but unreported. */
} rowpool_plan_args;

/* Groups a batch's equal ids into `plan`, which updates then only read. It needs no rows and no
 * gradient, so it can run early, on another stream. A plan is not a format to store. */
ROWPOOL_API rowpool_status rowpool_tables_plan(const rowpool_tables* tables,
                                               const rowpool_plan_args* args, void* stream);

/* In the rules, w is a row and g the sum of its gradients; mean() and norm() run along the row. lr
 * is the learning rate, wd the weight decay, and k the step, counting this update. A quotient whose
 * divisor is 0 is taken as 0. */
typedef int32_t rowpool_optimizer_kind;
enum {
  /* w -= lr * g. */
  ROWPOOL_OPTIMIZER_SGD = 1,
  /* s += mean(g * g); w -= lr * g / (sqrt(s) + epsilon), where s is the row_state. First, wd * w is
   * added to g, or with decoupled_decay, lr * wd * w is taken from w. Last, a row whose norm is
   * above max_norm is scaled down to it. */
  ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD = 2,
  /* v += g * g; w -= lr * g / (sqrt(v) + epsilon), where v is the second_moment. */
  ROWPOOL_OPTIMIZER_ADAGRAD = 3,
  /* m = beta1 * m + (1 - beta1) * g; v = beta2 * v + (1 - beta2) * g * g; w -= lr * u, where m and
   * v are the moments, and u = m / (1 - beta1^k) / (sqrt(v / (1 - beta2^k)) + epsilon) + wd * w. */
  ROWPOOL_OPTIMIZER_ADAM = 4,
  /* Adam, with mean(g * g) in v, which is the row_state. */
  ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM = 5,
  /* These two, with u scaled by norm(w) / norm(u) unless either is 0. */
  ROWPOOL_OPTIMIZER_LAMB = 6,
  ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB = 7,
  /* m = momentum * m + lr * t * (g + wd * w); w -= m, where m is the first_moment, and
   * t = trust * norm(w) / (norm(g) + wd * norm(w)), or 1 if norm(w) is 0. */
  ROWPOOL_OPTIMIZER_LARS = 8
};

typedef int32_t rowpool_rounding;
enum { ROWPOOL_ROUNDING_STOCHASTIC = 0, ROWPOOL_ROUNDING_NEAREST = 1 };

/* What may change between steps is in device memory, so that a replayed graph follows it. */
typedef struct rowpool_optimizer {
  size_t size;
  rowpool_optimizer_kind kind;
  rowpool_rounding rounding; /* How 16-bit rows are stored. */
  const float* learning_rate;
  int64_t* step;       /* Each update adds 1. */
  const int64_t* seed; /* Rounding noise is a function of seed, step, table, row and column. */

  /* The state, which is 0 at first. It runs table after table with no gaps, frozen tables too, but
   * the moments leave out host tables. What the rule lacks is ignored. */
  float* row_state; /* A value for each row. */
  size_t row_state_bytes;
  float* first_moment; /* A value for each element. Aligned to 16 bytes is fastest. */
  size_t first_moment_bytes;
  float* second_moment; /* The same. */
  size_t second_moment_bytes;

  /* None is negative, and those that the rule lacks must be 0. */
  double epsilon;
  double beta1; /* Both are below 1. */
  double beta2;
  double momentum;
  double trust;
  double weight_decay;
  double max_norm; /* 0 means no limit. */
  int32_t decoupled_decay;
  int32_t reserved; /* 0. */
} rowpool_optimizer;

/* A planned batch, and the gradient of its forward's output. */
typedef struct rowpool_update_piece {
  size_t size;
  const rowpool_batch* batch; /* Host. The batch that was planned, with the same bags. */
  const void* plan;
  size_t plan_bytes;
  const void* gradient;
  int64_t gradient_stride;      /* Elements from one row to the next; 0 means no gap. */
  rowpool_dtype gradient_dtype; /* The same in every piece. */
  int32_t reserved;             /* 0. */
} rowpool_update_piece;

typedef struct rowpool_update_args {
  size_t size;
  const rowpool_update_piece* pieces; /* Host. */
  int64_t num_pieces;
  const rowpool_optimizer* optimizer; /* Host. */
  void* storage;
  size_t storage_bytes;
  void* workspace;
  size_t workspace_bytes;
  rowpool_faults* faults; /* For a plan that does not fit its piece. May be NULL. */
  /* If not 0, each element of the pieces' gradients is first clamped to this magnitude. */
  double max_gradient;
  const rowpool_host_tables* host; /* As in rowpool_forward_args. */
} rowpool_update_args;

/* The workspace for an update or a gradient of `num_pieces` batches, with `num_ids` ids in all. */
ROWPOOL_API rowpool_status rowpool_tables_query_update_workspace(const rowpool_tables* tables,
                                                                 int64_t num_pieces,
                                                                 int64_t num_ids, size_t* bytes);

/* Sums each row's gradients over all the pieces in a fixed order, and applies the optimizer once
 * to each row that was looked up. Bad ids train nothing. If a piece was planned from bad offsets,
 * or for other tables or sizes, nothing changes, not even the step. */
ROWPOOL_API rowpool_status rowpool_tables_update(const rowpool_tables* tables,
                                                 const rowpool_update_args* args, void* stream);

typedef struct rowpool_gradient_args {
  size_t size;
  const rowpool_update_piece* pieces; /* Host. */
  int64_t num_pieces;
  /* Dense: laid out as the storage is, with zeros in its gaps. Sparse: [the pieces' num_ids, dim],
   * contiguous; the tables must then have one dim and one type. */
  void* output;
  size_t output_bytes;
  /* NULL for a dense gradient. Else [the pieces' num_ids]: the row that each row of the output
   * belongs to, counted through all the tables. A row's sum is in one entry; spare entries hold
   * zeros and repeat a row that has one, or else name row 0. */
  int64_t* sparse_rows;
  void* workspace;
  size_t workspace_bytes;
  rowpool_faults* faults; /* These two are as in rowpool_update_args. */
  double max_gradient;
} rowpool_gradient_args;

/* In place of an update: writes the rows' summed gradients, in their tables' types. Where the
 * update would change nothing, a GPU writes zeros. It does not take host tables. */
ROWPOOL_API rowpool_status rowpool_tables_gradient(const rowpool_tables* tables,
                                                   const rowpool_gradient_args* args, void* stream);

typedef struct rowpool_weights_gradient_args {
  size_t size;
  const rowpool_update_piece* piece; /* Host. Its plan and its batch's weights are not read. */
  const void* storage;
  size_t storage_bytes;
  float* output;       /* [num_ids]. */
  double max_gradient; /* These two are as in rowpool_update_args. */
  const rowpool_host_tables* host;
} rowpool_weights_gradient_args;

/* The gradient of a pooled batch's weights: each id's row times its bag's gradient, over the bag's
 * length for a mean, or 0 if the id added nothing. Call it before the update changes the rows. It
 * records no faults, since forward has. On a GPU bad offsets leave its values unspecified. */
ROWPOOL_API rowpool_status rowpool_tables_weights_gradient(
    const rowpool_tables* tables, const rowpool_weights_gradient_args* args, void* stream);

/* ---- Quantizing ---- */

typedef int32_t rowpool_recipe;
enum {
  /* Codes follow from the scale and bias as they are stored. The bytes are those of PyTorch's
   * prepack operators, of TorchRec, and of FBGEMM but for ROWPOOL_INT8_FRONT. */
  ROWPOOL_RECIPE_DEFAULT = 0,
  /* For ROWPOOL_INT8_FRONT only: scale and bias are rounded after the codes are chosen, as by
   * FBGEMM's quantize_embs. It is less accurate. */
  ROWPOOL_RECIPE_ROUND_LAST = 1
};

typedef struct rowpool_quantize_args {
  size_t size;
  const rowpool_table* table; /* Host. Of any type that a descriptor takes. */
  void* storage;
  size_t storage_bytes;
  const void* values;           /* [count, dim]. */
  int64_t count;                /* Without ids, the table's rows. */
  const int64_t* value_strides; /* Host. Two, in elements and at least 0, or NULL if contiguous. */
  rowpool_dtype value_dtype;    /* float32, float16 or bfloat16. */
  rowpool_recipe recipe;
  /* NULL, or [count]: the id whose row each row of values replaces. Of several that name one row,
   * the last counts. Pruned ids are passed over. */
  const void* ids;
  rowpool_dtype id_dtype;   /* 0 without ids. If it is set, ids may be NULL only if count is 0. */
  const int32_t* remapping; /* Read only with ids. */
  size_t remapping_bytes;
  void* workspace; /* Needed only with ids. */
  size_t workspace_bytes;
  rowpool_faults* faults; /* NULL leaves faults harmless but unreported. */
} rowpool_quantize_args;

/* The workspace for replacing the rows of `count` ids. */
ROWPOOL_API rowpool_status rowpool_quantize_query_workspace(const rowpool_context* context,
                                                            const rowpool_table* table,
                                                            int64_t count, size_t* bytes);

/* Stores rows in the table's type, and leaves the gaps between rows alone. float8 saturates below
 * its top exponent: by default at 240. A row with NaN or infinity, or one that overflows its scale,
 * its bias or a 16-bit type, is a fault. On a GPU such a row becomes zeros, or with ids stays as it
 * was. Work on another stream may see a row half replaced. */
ROWPOOL_API rowpool_status rowpool_quantize(const rowpool_context* context,
                                            const rowpool_quantize_args* args, void* stream);

typedef struct rowpool_dequantize_args {
  size_t size;
  const rowpool_table* table; /* Host. Its remapping is ignored. */
  const void* storage;
  size_t storage_bytes;
  void* output;               /* [rows, dim]. */
  int64_t output_stride;      /* Elements from one row to the next; 0 means no gap. */
  rowpool_dtype output_dtype; /* float32, float16 or bfloat16. */
  int32_t reserved;           /* 0. */
} rowpool_dequantize_args;

ROWPOOL_API rowpool_status rowpool_dequantize(const rowpool_context* context,
                                              const rowpool_dequantize_args* args, void* stream);

/* ---- index_select ---- */

/* output[o][k][i] = input[o][ids[k]][i]. Any tensor is [outer, rows, inner] around one dimension.
 * Elements are moved as bytes, so they may be of any type. Strides are in elements, and at least 0.
 * The gradient is that of a rowpool_embedding with `outer` layers. */
typedef struct rowpool_selection {
  size_t size;
  int64_t outer;
  int64_t rows;
  int64_t inner;
  int64_t element_bytes; /* 1, 2, 4, 8 or 16. The pointers need no alignment. */
  const void* input;
  const int64_t* input_strides; /* Host. Three of them, or NULL if contiguous. */
  const void* ids;
  int64_t num_ids;
  const int64_t* id_stride; /* Host. NULL means 1. */
  rowpool_dtype id_dtype;
  void* output;
  const int64_t* output_strides; /* Host. Three of them, or NULL if contiguous. */
} rowpool_selection;

/* Runs `count` selections (a host array), on NVIDIA in one launch for every 256. Their outputs may
 * interleave, but no output may share a byte with anything else in the call; that is checked only
 * within each selection. On a GPU an id outside [0, rows) gives zeros. `faults` may be NULL. */
ROWPOOL_API rowpool_status rowpool_index_select(const rowpool_context* context,
                                                const rowpool_selection* selections, int64_t count,
                                                rowpool_faults* faults, void* stream);

/* ---- A single embedding, with PyTorch's rules. It needs no descriptor. ---- */

/* The most columns in a single embedding. */
#define ROWPOOL_MAX_EMBEDDING_DIM INT64_C(134217728)

typedef struct rowpool_bags {
  size_t size;
  rowpool_pooling pooling; /* Sum, mean or max. An empty bag gives zeros. */
  rowpool_dtype offset_dtype;
  int64_t count;
  /* With count + 1 offsets, ids from the last on are ignored. With count, the last bag runs to the
   * end. With none, the bags share the ids equally. */
  const void* offsets;
  int64_t num_offsets;
  /* Sum only: one for each id, or NULL. float64 if the table is, and otherwise float32. */
  const void* weights;
  /* Max only: [count, dim]. Forward writes the position in the ids of each column's first greatest
   * value, or -1, and backward reads it. NaN is the greatest. May be NULL if there is no backward.
   */
  int32_t* winners;
} rowpool_bags;

/* A table's shape, and what is looked up in it. Here id -1 is a fault like any other. */
typedef struct rowpool_embedding {
  size_t size;
  int64_t rows;
  int64_t dim;
  rowpool_dtype dtype; /* A quantized type serves forward only, without max pooling or `outer`. */
  rowpool_dtype id_dtype;
  const void* ids;
  int64_t num_ids;
  const rowpool_bags* bags; /* Host. NULL gives an output row for each id. */
  /* Host, or NULL. This id gets no gradient, and bags leave it out, of a mean's divisor too. */
  const int64_t* padding_id;

  /* The rest is for lookups without bags. */

  /* Host, or NULL. The table is the part of a vocabulary that starts at this id. Ids outside it
   * give zeros and no fault. */
  const int64_t* first_id;
  const double* scale; /* Host, or NULL. Multiplies the output before it is rounded. */
  /* Host, or NULL. The table is [outer, rows, dim] and the output [outer, num_ids, dim]. */
  const int64_t* outer;

  rowpool_float8 float8;
  int32_t reserved; /* 0. */
} rowpool_embedding;

typedef int32_t rowpool_embedding_call;
enum {
  ROWPOOL_EMBEDDING_FORWARD = 1, /* Without bags, it needs no workspace. */
  ROWPOOL_EMBEDDING_BACKWARD = 2,
  ROWPOOL_EMBEDDING_RENORM = 3
};

/* The embedding's device pointers are not read, and may be NULL. */
ROWPOOL_API rowpool_status rowpool_embedding_query_workspace(const rowpool_context* context,
                                                             const rowpool_embedding* embedding,
                                                             rowpool_embedding_call call,
                                                             size_t* bytes);

/* Each stride below is the elements from one row to the next; 0 means no gap. A table's rows
 * must be less than 4 GiB apart. */
typedef struct rowpool_embedding_forward_args {
  size_t size;
  const rowpool_embedding* embedding; /* Host. */
  const void* table;
  int64_t table_stride;
  void* output; /* A row of `dim` for each bag, or for each id. */
  int64_t output_stride;
  rowpool_dtype output_dtype;
  void* workspace;
  size_t workspace_bytes;
  rowpool_faults* faults; /* NULL leaves faults harmless but unreported. */
} rowpool_embedding_forward_args;

ROWPOOL_API rowpool_status rowpool_embedding_forward(const rowpool_context* context,
                                                     const rowpool_embedding_forward_args* args,
                                                     void* stream);

typedef struct rowpool_embedding_backward_args {
  size_t size;
  const rowpool_embedding* embedding; /* Host. As in forward. */
  const void* gradient;               /* Of the output. */
  int64_t gradient_stride;
  rowpool_dtype gradient_dtype;
  int32_t scale_by_frequency; /* If not 0, a row's gradient is divided by its number of ids. */
  /* NULL, or contiguous and of the table's type. Dense: the table's shape. Sparse: [num_ids, dim].
   */
  void* table_gradient;
  /* NULL for a dense gradient. Else [num_ids]: the row that each row of table_gradient belongs to.
   * A row's sum is in one entry; spare entries hold zeros and repeat a row that has one, or else
   * name the padding row or row 0. Not with `outer`. */
  int64_t* sparse_rows;
  void* weights_gradient; /* NULL, or like the bags' weights. It needs the table. */
  const void* table;
  int64_t table_stride;
  void* workspace;
  size_t workspace_bytes;
} rowpool_embedding_backward_args;

/* Writes every element of the gradients, each summed in a fixed order. On a GPU it records no
 * faults, since forward has: bad ids get no gradient, and bad offsets give a table_gradient of 0.
 */
ROWPOOL_API rowpool_status rowpool_embedding_backward(const rowpool_context* context,
                                                      const rowpool_embedding_backward_args* args,
                                                      void* stream);

typedef struct rowpool_embedding_renorm_args {
  size_t size;
  const rowpool_embedding* embedding; /* Host. Not with `outer`. */
  void* table;
  int64_t table_stride;
  double max_norm;
  double norm_type; /* The p of the norm: from 0 to infinity. */
  void* workspace;
  size_t workspace_bytes;
} rowpool_embedding_renorm_args;

/* Scales each row that is looked up, the padding row too, by max_norm / (norm + 1e-7) if its norm
 * is above max_norm, once however often it occurs. On a GPU it passes over bad ids, and bad offsets
 * change nothing. */
ROWPOOL_API rowpool_status rowpool_embedding_renorm(const rowpool_context* context,
                                                    const rowpool_embedding_renorm_args* args,
                                                    void* stream);

/* ---- Rotary position embedding (RoPE) ---- */

/* The most tensors in a call, heads in a tensor and elements in a head. */
#define ROWPOOL_MAX_ROPE_TENSORS 4
#define ROWPOOL_MAX_HEADS 32768
#define ROWPOOL_MAX_HEAD_DIM 65536
/* The most axes of a position, and the greatest rotary_dim if there are several. */
#define ROWPOOL_MAX_POSITION_AXES 4
#define ROWPOOL_MAX_MULTI_AXIS_DIM 1024

/* With R for rotary_dim, pair i < R / 2 has the frequency f = theta^(-2i / R), in radians for each
 * position, which these rules then change. s is the factor, and L the original_length. */
typedef int32_t rowpool_rope_scaling;
enum {
  ROWPOOL_ROPE_SCALING_NONE = 0,
  /* f / s. */
  ROWPOOL_ROPE_SCALING_LINEAR = 1,
  /* theta is multiplied by s^(R / (R - 2)). */
  ROWPOOL_ROPE_SCALING_NTK = 2,
  /* The same, with s * max(length, L) / L - (s - 1) in place of s. */
  ROWPOOL_ROPE_SCALING_DYNAMIC_NTK = 3,
  /* A pair that turns more than fast_turns times in L positions keeps f, and one that turns fewer
   * than slow_turns times gets f / s. Between them the blend is linear in i, and its ends are
   * rounded outwards unless exact_blend is set, and kept from 0 to R - 1. The amplitude is
   * 1 + ln(s) / 10 if s is above 1. */
  ROWPOOL_ROPE_SCALING_YARN = 4,
  /* The same, but the blend is linear in the number of turns, and the amplitude is 1. */
  ROWPOOL_ROPE_SCALING_LLAMA3 = 5,
  /* f / long_factors[i] if length is above L, else f / short_factors[i]. The amplitude is
   * sqrt(1 + ln(s) / ln(L)) if s is above 1. */
  ROWPOOL_ROPE_SCALING_LONGROPE = 6
};

/* What the rule lacks must be 0. */
typedef struct rowpool_frequency_rule {
  size_t size;
  int64_t rotary_dim;
  double theta;
  rowpool_rope_scaling scaling;
  int32_t exact_blend;
  double factor;
  int64_t original_length; /* The context that the model was first trained on. */
  int64_t length;          /* The longest sequence that will be rotated. */
  /* 0 means 32 and 1 for YaRN (beta_fast and beta_slow), and 4 and 1 for Llama 3 (high_freq_factor
   * and low_freq_factor). */
  double fast_turns;
  double slow_turns;
  const double* short_factors; /* Host. One for each pair. */
  const double* long_factors;
  double amplitude; /* For any rule. If not 0, it replaces the rule's own. */
} rowpool_frequency_rule;

/* Writes rotary_dim / 2 frequencies, and the amplitude of their cosines and sines. A frequency
 * counts 2^-64 of a turn for each position, so that its product with any position is exact. All
 * pointers are to the host. */
ROWPOOL_API rowpool_status rowpool_rope_frequencies(const rowpool_frequency_rule* rule,
                                                    uint64_t* frequencies, double* amplitude);

/* Fills `table`, [rows, rotary_dim] of float32 or float64, with each position's cosines and then
 * its sines, times the amplitude (0 means 1). Both pointers are to the host. */
ROWPOOL_API rowpool_status rowpool_rope_table(const uint64_t* frequencies, int64_t rotary_dim,
                                              double amplitude, int64_t rows, rowpool_dtype dtype,
                                              void* table);

/* Either frequencies or a table. The other's fields are 0. */
typedef struct rowpool_angles {
  size_t size;
  int64_t rotary_dim; /* Even, and at least 2. */

  /* rotary_dim / 2 of them, as rowpool_rope_frequencies writes them. Any position is then valid, a
   * negative one too. */
  const uint64_t* frequencies;
  double amplitude; /* Not negative. 0 means 1. */

  const void* cosines; /* [rows, rotary_dim / 2]. */
  const void* sines;   /* The same, or NULL if each row's sines follow its cosines. */
  int64_t rows;
  int64_t stride;      /* Elements from one row to the next, in both; 0 means no gap. */
  rowpool_dtype dtype; /* The data's type, or float32 unless that is float64. */
  int32_t reserved;    /* 0. */
} rowpool_angles;

/* Sequences that lie end to end in a batch of 1. Token t of sequence s, where starts[s] <= t <
 * starts[s + 1], is at position offsets[s] + t - starts[s]. Tokens in no sequence are not rotated:
 * without a norm they keep their bits. The starts lie between 0 and the number of tokens, and never
 * fall. */
typedef struct rowpool_ragged {
  size_t size;
  int64_t count;
  const void* starts;  /* count + 1 of them. */
  const void* offsets; /* count of them, or NULL for zeros. */
  rowpool_dtype start_dtype;
  rowpool_dtype offset_dtype; /* 0 without offsets. */
} rowpool_ragged;

/* Token t of sequence b is at values[axis * strides[0] + b * strides[1] + t * strides[2]]. Without
 * values, it is at that index itself, and without strides either, at t. */
typedef struct rowpool_positions {
  size_t size;
  const void* values;
  /* Host. In elements, and at least 0: a batch stride of 0 shares the positions. NULL if they are a
   * contiguous [axes, batch_size, length]. */
  const int64_t* strides;
  rowpool_dtype dtype; /* 0 without values. */
  int32_t axes;        /* 0 means 1. */
  /* Host. With several axes (M-RoPE), the one that each pair follows. */
  const uint8_t* pair_axes;
  const rowpool_ragged* ragged; /* Host, or NULL. If it is set, the other fields are 0. */
} rowpool_positions;

/* x becomes x / sqrt(mean(x * x) + epsilon) * weights, along each whole head. */
typedef struct rowpool_head_norm {
  size_t size;
  double epsilon;      /* 0 is no default: a head of zeros then gives NaN. */
  const void* weights; /* [dim], or NULL for ones. */
  rowpool_dtype dtype; /* Of the weights, as for a table of angles; 0 without them. */
  int32_t reserved;    /* 0. */
} rowpool_head_norm;

/* Where the tokens go in the caches. Slot s is in page s / page_size, at s % page_size. A negative
 * slot marks padding: the token is not cached, and a position outside the table is no fault, but
 * has cosines and sines of 0. If two tokens share a slot, its values are unspecified. */
typedef struct rowpool_paged_slots {
  size_t size;
  const void* values; /* [batch_size, length], contiguous. */
  int64_t pages;      /* There are at most ROWPOOL_MAX_COUNT slots in all. */
  int64_t page_size;
  rowpool_dtype dtype;
  int32_t reserved; /* 0. */
} rowpool_paged_slots;

/* One tensor's paged cache: [pages, page_size, heads, dim]. */
typedef struct rowpool_paged_cache {
  size_t size;
  void* data;
  /* Host. Of a page, a slot and a head, in elements and at least 0, or NULL if contiguous. */
  const int64_t* strides;
  /* FP8 only. Results are multiplied by 1 / scale, and saturate. NaN stays NaN. */
  const float* scales;
  int64_t num_scales;  /* 0, 1, or one for each head. */
  rowpool_dtype dtype; /* The data's type, or FP8 unless that is float64. */
  int32_t reserved;    /* 0. */
} rowpool_paged_cache;

#define ROWPOOL_NOT_ROTATED (-1)

/* A tensor such as q, k or v: [batch_size, length, heads, dim]. Its heads are normalized, rotated,
 * and rounded once into the output, the cache or both. A head's elements are adjacent. */
typedef struct rowpool_rope_tensor {
  size_t size;
  int64_t heads;
  int64_t dim;
  /* Where the rotary_dim elements that are rotated start in a head, or ROWPOOL_NOT_ROTATED. */
  int64_t rotary_offset;
  const void* input;
  /* Host. Of a sequence, a token and a head, in elements and at least 0, or NULL if contiguous. */
  const int64_t* input_strides;
  /* With the input's address and strides, the call works in place. With a cache, it may be NULL. */
  void* output;
  const int64_t* output_strides;
  const rowpool_head_norm* norm;    /* Host, or NULL. */
  const rowpool_paged_cache* cache; /* Host, or NULL. */
} rowpool_rope_tensor;

typedef int32_t rowpool_pairing;
enum {
  ROWPOOL_PAIRING_HALVES = 0,  /* NeoX's: pair i is elements i and i + rotary_dim / 2. */
  ROWPOOL_PAIRING_ADJACENT = 1 /* GPT-J's: elements 2i and 2i + 1. */
};

typedef struct rowpool_rope_args {
  size_t size;
  const rowpool_rope_tensor* tensors; /* Host. */
  int64_t num_tensors;
  int64_t batch_size;
  int64_t length;      /* The tokens of each sequence. At most ROWPOOL_MAX_COUNT in all. */
  rowpool_dtype dtype; /* Of every input and output. */
  rowpool_pairing pairing;
  const rowpool_angles* angles; /* Host. May be NULL if no tensor is rotated. */
  /* Host. NULL puts each token at its index in its sequence. */
  const rowpool_positions* positions;
  const rowpool_paged_slots* slots; /* Host. Set if, and only if, a tensor has a cache. */
  rowpool_faults* faults;           /* NULL leaves faults harmless but unreported. */
  /* If not 0, the sines are negated. Without a norm, that turns an output's gradient into its
   * input's. */
  int32_t inverse;
  int32_t reserved; /* 0. */
} rowpool_rope_args;

/* Turns each pair (u, v) into (u cos - v sin, v cos + u sin), in one launch for all the tensors.
 * Tensors may interleave, as the slices of a packed QKV do, but nothing that is written may share a
 * byte with anything else, other than an output with its own input. The axes of what is written
 * must nest: each stride is at least the span of the smaller ones.
 *
 * On a GPU, a position outside the table has cosines and sines of 0, a slot past the cache is not
 * written, and bad starts leave the results' values unspecified. On the CPU, each of these returns
 * ROWPOOL_BAD_INDEX before anything is written. */
ROWPOOL_API rowpool_status rowpool_rope(const rowpool_context* context,
                                        const rowpool_rope_args* args, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* ROWPOOL_ROWPOOL_H_ */
