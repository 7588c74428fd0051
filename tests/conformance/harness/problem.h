#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "conformance/harness/numbers.h"
#include "rowpool/rowpool.h"

// A problem as the tests state it, on the host.
namespace conformance {

struct Table {
  int64_t rows;
  int64_t dim;
  rowpool_dtype dtype = ROWPOOL_FLOAT32;
  rowpool_float8 float8 = {};
  Integers remapping = {};  // Empty means none.

  [[nodiscard]] int64_t id_limit() const {
    return remapping.empty() ? rows : static_cast<int64_t>(remapping.size());
  }
};

struct Model {
  std::vector<Table> tables;
  rowpool_pooling pooling = ROWPOOL_POOLING_SUM;
  std::vector<int32_t> feature_tables = {};  // Empty gives each table one feature.
  rowpool_bounds bounds = ROWPOOL_BOUNDS_STRICT;

  [[nodiscard]] bool repairs() const { return bounds == ROWPOOL_BOUNDS_REPAIR; }

  [[nodiscard]] bool only_serves() const {
    return repairs() || std::any_of(tables.begin(), tables.end(), [](const Table& table) {
             return is_quantized(table.dtype) || !table.remapping.empty();
           });
  }

  [[nodiscard]] bool is_pooled() const { return pooling != ROWPOOL_POOLING_NONE; }

  [[nodiscard]] int64_t num_features() const {
    return static_cast<int64_t>(feature_tables.empty() ? tables.size() : feature_tables.size());
  }

  [[nodiscard]] int64_t table_of(int64_t feature) const {
    return feature_tables.empty() ? feature : feature_tables[feature];
  }

  // In each row of the output.
  [[nodiscard]] int64_t num_results() const { return is_pooled() ? num_features() : 1; }

  [[nodiscard]] int64_t columns() const {
    if (!is_pooled()) return tables[0].dim;
    int64_t columns = 0;
    for (int64_t feature = 0; feature < num_features(); ++feature) {
      columns += tables[table_of(feature)].dim;
    }
    return columns;
  }
};

struct Batch {
  Integers ids;
  Integers offsets;
  Values gradient = {};  // Of the output, without gaps. If empty, it is left unset.
  Values weights = {};   // Empty means none.

  [[nodiscard]] int64_t num_ids() const { return static_cast<int64_t>(ids.size()); }
  [[nodiscard]] int64_t num_bags() const { return static_cast<int64_t>(offsets.size()) - 1; }
  [[nodiscard]] int64_t size(const Model& model) const { return num_bags() / model.num_features(); }

  [[nodiscard]] int64_t output_rows(const Model& model) const {
    return model.is_pooled() ? size(model) : num_ids();
  }
};

struct Optimizer {
  rowpool_optimizer_kind kind = ROWPOOL_OPTIMIZER_SGD;
  float learning_rate = 0.125F;
  float epsilon = 0.01F;
  rowpool_rounding rounding = ROWPOOL_ROUNDING_STOCHASTIC;
  int64_t seed = 1;

  [[nodiscard]] bool has_state() const { return kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD; }
};

// Everything that an update may change.
struct Parameters {
  std::vector<Values> tables;
  Values row_state;
  int64_t step = 0;
  std::vector<Values> biases = {};  // As in Rows.
};

// What a workspace holds at first. Each fools another kind of reader.
enum class Garbage { kOnes, kSmallCounts, kRandom, kZeros };

// How the caller holds the data. Only the two floating-point types may change a result.
struct Layout {
  rowpool_dtype output_dtype = ROWPOOL_FLOAT32;
  rowpool_dtype gradient_dtype = ROWPOOL_FLOAT32;
  rowpool_dtype id_dtype = ROWPOOL_INT64;
  rowpool_dtype offset_dtype = ROWPOOL_INT64;
  // Shifts and gaps count elements. A table starts `table_gap` past a multiple of 16 bytes;
  // a single embedding has that gap after each row instead.
  int64_t storage_shift = 0;
  int64_t table_gap = 0;
  bool tables_reversed = false;
  int64_t matrix_shift = 0;  // Of the output and the gradient.
  int64_t matrix_gap = 0;
  int64_t batch_shift = 0;  // Of the ids, offsets and weights.
  bool is_huge = false;     // Storage, output and gradient start as untouched zero pages.
  // A descriptor's rows are padded to a multiple of so many bytes, and then have this gap.
  int64_t row_alignment = 1;
  int64_t row_gap = 0;
  std::optional<Garbage> workspace = {};  // Of forward. By default the kinds take turns.
};

// Which of a batch's offsets a single embedding is given.
enum class OffsetForm { kWithLast, kWithoutLast, kEqualBags };

// What only a single embedding has.
struct EmbeddingOptions {
  OffsetForm offset_form = OffsetForm::kWithLast;
  std::optional<int64_t> padding_id = {};
  std::optional<int64_t> first_id = {};
  std::optional<double> scale = {};
  std::optional<int64_t> outer = {};
  bool by_frequency = false;

  [[nodiscard]] int64_t layers() const { return outer.value_or(1); }
};

// Without bags, its batch is one bag that holds all the ids.
struct Embedding {
  Table table;
  rowpool_pooling pooling = ROWPOOL_POOLING_NONE;
  EmbeddingOptions options = {};

  [[nodiscard]] bool has_bags() const { return pooling != ROWPOOL_POOLING_NONE; }

  [[nodiscard]] int64_t output_rows(const Batch& batch) const {
    return has_bags() ? batch.num_bags() : options.layers() * batch.num_ids();
  }
};

constexpr rowpool_pooling kBagPoolings[] = {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN,
                                            ROWPOOL_POOLING_MAX};
constexpr rowpool_pooling kEmbeddingPoolings[] = {ROWPOOL_POOLING_NONE, ROWPOOL_POOLING_SUM,
                                                  ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_MAX};
constexpr OffsetForm kOffsetForms[] = {OffsetForm::kWithLast, OffsetForm::kWithoutLast,
                                       OffsetForm::kEqualBags};
constexpr rowpool_pooling kPoolings[] = {ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN,
                                         ROWPOOL_POOLING_NONE};
constexpr rowpool_optimizer_kind kOptimizers[] = {ROWPOOL_OPTIMIZER_SGD,
                                                  ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD};

}  // namespace conformance
