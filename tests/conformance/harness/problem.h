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
  bool frozen = false;
  bool on_host = false;
  int64_t cached_rows = 0;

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
    return std::any_of(tables.begin(), tables.end(), [](const Table& table) {
      return is_quantized(table.dtype) || !table.remapping.empty();
    });
  }

  [[nodiscard]] bool has_host_tables() const {
    return std::any_of(tables.begin(), tables.end(),
                       [](const Table& table) { return table.on_host; });
  }

  [[nodiscard]] bool has_one_dim() const {
    return std::all_of(tables.begin(), tables.end(),
                       [&](const Table& table) { return table.dim == tables[0].dim; });
  }

  [[nodiscard]] bool can_be_sparse() const {
    return has_one_dim() && std::all_of(tables.begin(), tables.end(), [&](const Table& table) {
             return table.dtype == tables[0].dtype;
           });
  }

  [[nodiscard]] bool is_pooled() const { return pooling != ROWPOOL_POOLING_NONE; }

  [[nodiscard]] int64_t num_features() const {
    return static_cast<int64_t>(feature_tables.empty() ? tables.size() : feature_tables.size());
  }

  [[nodiscard]] int64_t table_of(int64_t feature) const {
    return feature_tables.empty() ? feature : feature_tables[feature];
  }

  [[nodiscard]] int64_t dim_of(int64_t feature) const { return tables[table_of(feature)].dim; }

  // In each row of the output.
  [[nodiscard]] int64_t num_results() const { return is_pooled() ? num_features() : 1; }

  [[nodiscard]] int64_t columns() const {
    int64_t columns = 0;
    if (is_pooled()) {
      for (int64_t feature = 0; feature < num_features(); ++feature) columns += dim_of(feature);
    } else {
      for (const Table& table : tables) columns = std::max(columns, table.dim);
    }
    return columns;
  }
};

struct Blocks {
  int64_t parts;
  Integers first_bags;
  Integers output_offsets;
  int64_t output_size;

  [[nodiscard]] int64_t count() const { return static_cast<int64_t>(output_offsets.size()); }
  [[nodiscard]] int64_t bags_in(int64_t block) const {
    return first_bags[block + 1] - first_bags[block];
  }
};

struct Batch {
  Integers ids;
  Integers offsets;
  Values gradient = {};  // Of the output, without gaps. If empty, it is left unset.
  Values weights = {};   // Empty means none.
  std::optional<Blocks> blocks = {};

  [[nodiscard]] int64_t num_ids() const { return static_cast<int64_t>(ids.size()); }
  [[nodiscard]] int64_t num_bags() const { return static_cast<int64_t>(offsets.size()) - 1; }
  [[nodiscard]] int64_t size(const Model& model) const {
    return blocks ? 0 : num_bags() / model.num_features();
  }

  // The blocks must be sound.
  [[nodiscard]] int64_t feature_of(const Model& model, int64_t bag) const {
    if (!blocks) return bag / size(model);
    const Integers& firsts = blocks->first_bags;
    return (std::upper_bound(firsts.begin(), firsts.end(), bag) - firsts.begin() - 1) /
           blocks->parts;
  }

  // A flat output is one row.
  [[nodiscard]] int64_t output_rows(const Model& model) const {
    if (blocks) return 1;
    return model.is_pooled() ? size(model) : num_ids();
  }

  [[nodiscard]] int64_t output_size(const Model& model) const {
    return blocks ? blocks->output_size : output_rows(model) * model.columns();
  }
};

// The library is given only the settings and the state that the rule has.
struct Optimizer {
  rowpool_optimizer_kind kind = ROWPOOL_OPTIMIZER_SGD;
  float learning_rate = 0.125F;
  double epsilon = 0.01;
  rowpool_rounding rounding = ROWPOOL_ROUNDING_STOCHASTIC;
  int64_t seed = 1;
  int64_t first_step = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double momentum = 0.9;
  double trust = 0.3;
  double weight_decay = 0;
  bool decoupled_decay = false;
  double max_norm = 0;
  double max_gradient = 0;

  [[nodiscard]] bool is_rowwise_adagrad() const {
    return kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD;
  }
  [[nodiscard]] bool is_adagrad() const {
    return kind == ROWPOOL_OPTIMIZER_ADAGRAD || is_rowwise_adagrad();
  }
  [[nodiscard]] bool is_lamb() const {
    return kind == ROWPOOL_OPTIMIZER_LAMB || kind == ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB;
  }
  [[nodiscard]] bool is_lars() const { return kind == ROWPOOL_OPTIMIZER_LARS; }
  [[nodiscard]] bool has_betas() const {
    return kind == ROWPOOL_OPTIMIZER_ADAM || kind == ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
           is_lamb();
  }
  [[nodiscard]] bool has_epsilon() const { return is_adagrad() || has_betas(); }
  [[nodiscard]] bool has_weight_decay() const { return is_rowwise_adagrad() || has_first_moment(); }
  [[nodiscard]] bool has_row_state() const {
    return is_rowwise_adagrad() || kind == ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
           kind == ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB;
  }
  [[nodiscard]] bool has_first_moment() const { return has_betas() || is_lars(); }
  [[nodiscard]] bool has_second_moment() const { return has_epsilon() && !has_row_state(); }
};

// Everything that an update may change.
struct Parameters {
  std::vector<Values> tables;
  Values row_state;
  int64_t step = 0;
  Values first_moment = {};
  Values second_moment = {};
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
  int64_t first_moment_shift = 0;
  int64_t second_moment_shift = 0;
  bool plans_in_forward = false;
  int64_t host_shift = 0;  // Of the host's storage and moments, in place of the other shifts.
  bool caches_moments = false;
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
                                                  ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD,
                                                  ROWPOOL_OPTIMIZER_ADAGRAD,
                                                  ROWPOOL_OPTIMIZER_ADAM,
                                                  ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM,
                                                  ROWPOOL_OPTIMIZER_LAMB,
                                                  ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB,
                                                  ROWPOOL_OPTIMIZER_LARS};

}  // namespace conformance
