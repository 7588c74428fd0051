// A descriptor, and a series of calls that share its storage, its cache and their plans.

#include <algorithm>
#include <deque>

#include "fuzz/table_shapes.h"
#include "fuzz/trial.h"

namespace fuzz {
namespace {

// Which state and settings each optimizer has.
struct Rule {
  rowpool_optimizer_kind kind;
  bool has_row_state, has_first_moment, has_second_moment;
};

constexpr Rule kRules[] = {{ROWPOOL_OPTIMIZER_SGD, false, false, false},
                           {ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD, true, false, false},
                           {ROWPOOL_OPTIMIZER_ADAGRAD, false, false, true},
                           {ROWPOOL_OPTIMIZER_ADAM, false, true, true},
                           {ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_ADAM, true, true, false},
                           {ROWPOOL_OPTIMIZER_LAMB, false, true, true},
                           {ROWPOOL_OPTIMIZER_PARTIAL_ROWWISE_LAMB, true, true, false},
                           {ROWPOOL_OPTIMIZER_LARS, false, true, false}};

struct Batch {
  rowpool_batch given{};
  rowpool_blocks blocks{};
  rowpool_tables_sizes sizes{};
  void* plan = nullptr;
  size_t plan_bytes = 0;
};

// What lies in one location.
struct Totals {
  Extent bytes = 0;
  Extent elements = 0;
};

class Tables {
 public:
  explicit Tables(Trial& trial) : trial_(trial), choose_(trial.choose), memory_(trial.memory) {}

  void run() {
    if (!create()) return;
    make_state();
    add_batch();
    forward();
    for (auto steps = choose_.below(7); steps > 0; --steps) {
      const auto step = choose_.pick({&Tables::update, &Tables::update, &Tables::gradient,
                                      &Tables::weights_gradient, &Tables::add_batch, &Tables::plan,
                                      &Tables::forward, &Tables::spoil, &Tables::use_cache});
      const bool is_refused = serves_ && step != &Tables::spoil && step != &Tables::use_cache &&
                              step != &Tables::add_batch;
      (this->*(is_refused && !choose_.one_in(8) ? &Tables::forward : step))();
    }
  }

 private:
  bool create() {
    serves_ = choose_.one_in(3);
    const bool has_host_tables = choose_.one_in(3);
    rowpool_dtype dtype = 0;
    int64_t dim = 0;
    const bool are_alike = choose_.flip();
    for (auto count = choose_.length(1, 6); count > 0; --count) {
      if (tables_.empty() || !are_alike) {
        dtype = serves_ && !choose_.one_in(4) ? choose_.quantized_type() : choose_.float_type();
        dim = choose_.length(1, 1 << 11);
      }
      const bool on_host = has_host_tables && !choose_.one_in(3);
      Totals& totals = on_host ? on_host_ : on_device_;
      rowpool_table table = choose_table(trial_, dtype, dim, totals.bytes, serves_);
      if (on_host) {
        table.location = ROWPOOL_LOCATION_HOST;
        table.cached_rows = choose_.number(choose_.below(std::min<int64_t>(table.rows, 70) + 1));
      }
      totals.bytes = std::max(totals.bytes, end_in_storage(trial_, table));
      totals.elements += Extent{1} * table.rows * table.dim;
      tables_.push_back(table);
    }

    rowpool_tables_options options{};
    options.num_tables = choose_.number(static_cast<int64_t>(tables_.size()));
    const bool is_whole = options.num_tables == static_cast<int64_t>(tables_.size());
    options.tables = is_whole ? memory_.structs(tables_) : nullptr;
    if (choose_.flip()) {
      features_.resize(choose_.length(1, 8));
      for (int32_t& table : features_) {
        table = choose_.option(static_cast<int32_t>(choose_.below(options.num_tables)));
      }
      options.feature_tables = memory_.host(features_);
      options.num_features = static_cast<int64_t>(features_.size());
    }
    if (options.feature_tables == nullptr) {
      options.num_features = choose_.number(0);
      features_.clear();
      for (size_t table = 0; table < tables_.size(); ++table) {
        features_.push_back(static_cast<int32_t>(table));
      }
    }
    options.pooling = choose_.option(static_cast<int32_t>(choose_.below(3)));
    options.bounds = choose_.option(choose_.one_in(3) ? ROWPOOL_BOUNDS_REPAIR : 0);
    pools_ = options.pooling != ROWPOOL_POOLING_NONE;
    const rowpool_tables_options* given = memory_.one(options);
    rowpool_tables* made = nullptr;
    FUZZ_CALL(trial_, {}, rowpool_tables_create, trial_.context.get(), given, &made);
    handle_.reset(made);
    return made != nullptr;
  }

  void make_state() {
    memory_.claim_values(storage_, storage_bytes_, on_device_.bytes, 4);
    remapping_ = choose_remapping(trial_, tables_);
    const Rule& rule = kRules[choose_.below(std::size(kRules))];
    make_optimizer(rule);
    if (std::none_of(tables_.begin(), tables_.end(), [](const rowpool_table& table) {
          return table.location == ROWPOOL_LOCATION_HOST;
        })) {
      return;
    }
    has_host_ = true;
    memory_.claim_values(host_.storage, host_.storage_bytes, on_host_.bytes, 4);
    make_moments(rule, on_host_, host_);
    host_.caches_moments = choose_.option(choose_.flip() ? 1 : 0);
    host_.reserved = choose_.option(0);
    for (const float* moment : {host_.first_moment, host_.second_moment}) {
      if (moment != nullptr && host_.caches_moments != 0) ++cached_moments_;
    }
    size_t bytes = 0;
    const int32_t moments = choose_.option(cached_moments_);
    FUZZ_CALL(trial_, {}, rowpool_tables_query_cache, handle_.get(), moments, &bytes);
    host_.cache_bytes = memory_.claim(bytes);
    host_.cache = memory_.reserved(host_.cache_bytes, 0);
  }

  template <class Owner>
  void make_moments(const Rule& rule, const Totals& totals, Owner& owner) {
    const Extent bytes = totals.elements * sizeof(float);
    if (rule.has_first_moment) {
      memory_.claim_values(owner.first_moment, owner.first_moment_bytes, bytes, sizeof(float));
    }
    if (rule.has_second_moment) {
      memory_.claim_values(owner.second_moment, owner.second_moment_bytes, bytes, sizeof(float));
    }
  }

  void make_optimizer(const Rule& rule) {
    rowpool_optimizer& made = optimizer_;
    made.kind = choose_.option(rule.kind);
    made.rounding = choose_.option(choose_.flip() ? ROWPOOL_ROUNDING_NEAREST : 0);
    made.learning_rate = static_cast<float*>(memory_.values(1, sizeof(float)));
    made.step = static_cast<int64_t*>(memory_.indices({choose_.below(3)}, ROWPOOL_INT64));
    made.seed = static_cast<int64_t*>(memory_.values(1, sizeof(int64_t)));
    Extent rows = 0;
    for (const rowpool_table& table : tables_) rows += table.rows;
    if (rule.has_row_state) {
      memory_.claim_values(made.row_state, made.row_state_bytes, rows * 4, sizeof(float));
    }
    make_moments(rule, on_device_, made);
    const auto setting = [&](bool is_taken) {
      return choose_.real(is_taken ? choose_.pick({0.5, 0.0, 1e-8, 0.999}) : 0);
    };
    const bool is_lars = rule.kind == ROWPOOL_OPTIMIZER_LARS;
    const bool is_rowwise_adagrad = rule.kind == ROWPOOL_OPTIMIZER_ROWWISE_ADAGRAD;
    made.epsilon = setting(rule.has_row_state || rule.has_second_moment);
    made.beta1 = setting(rule.has_first_moment && !is_lars);
    made.beta2 = setting(rule.has_first_moment && !is_lars);
    made.momentum = setting(is_lars);
    made.trust = setting(is_lars);
    made.weight_decay = setting(rule.has_first_moment || is_rowwise_adagrad);
    made.max_norm = setting(is_rowwise_adagrad);
    made.decoupled_decay = choose_.option(is_rowwise_adagrad && choose_.flip() ? 1 : 0);
    made.reserved = choose_.option(0);
  }

  // Returns each feature's first bag, and one past the last.
  Integers add_blocks(Batch& batch) {
    rowpool_blocks& blocks = batch.blocks;
    blocks.num_bags = choose_.number(choose_.length(0, trial_.most_items()));
    blocks.parts = choose_.number(choose_.length(1, 4));
    const Extent count = Extent{1} * blocks.parts * features_.size();
    Integers first_bags = memory_.offsets(count + 1, blocks.num_bags);
    Integers places;
    Integers of_features;
    int64_t size = 0;
    if (first_bags.size() > 1 && Memory::affords(blocks.num_bags)) {
      first_bags.back() = blocks.num_bags;
      for (size_t block = 0; block + 1 < first_bags.size(); ++block) {
        if (block % blocks.parts == 0) of_features.push_back(first_bags[block]);
        places.push_back(size + static_cast<int64_t>(block % 3));
        const int64_t dim = tables_[features_[block / blocks.parts]].dim;
        size = places.back() + ((first_bags[block + 1] - first_bags[block]) * dim);
      }
      of_features.push_back(blocks.num_bags);
    }
    blocks.first_bags = static_cast<int64_t*>(memory_.indices(first_bags, ROWPOOL_INT64));
    blocks.output_offsets = static_cast<int64_t*>(memory_.indices(places, ROWPOOL_INT64));
    blocks.output_size = choose_.number(size);
    batch.given.blocks = memory_.one(blocks);
    return of_features;
  }

  void add_batch() {
    Batch& batch = batches_.emplace_back();
    rowpool_batch& given = batch.given;
    Integers first_bags;
    if (pools_ && choose_.one_in(4)) first_bags = add_blocks(batch);
    const bool has_blocks = given.blocks != nullptr;
    given.batch_size = choose_.number(has_blocks ? 0 : choose_.length(0, trial_.most_items() / 4));
    const Extent bags =
        has_blocks ? batch.blocks.num_bags : Extent{1} * given.batch_size * features_.size();
    if (!has_blocks && Memory::affords(bags)) {
      first_bags.resize(features_.size() + 1);
      for (size_t at = 0; at < first_bags.size(); ++at) {
        first_bags[at] = static_cast<int64_t>(at) * given.batch_size;
      }
    }
    given.num_ids = choose_.number(choose_.length(0, trial_.most_items()));
    const Integers offsets = memory_.offsets(bags + 1, given.num_ids);
    Integers ids = memory_.ids(given.num_ids, INT64_MAX);
    for (size_t feature = 0; feature + 1 < first_bags.size() && !ids.empty(); ++feature) {
      if (offsets.empty()) break;
      const int64_t limit = std::max<int64_t>(count_ids(tables_[features_[feature]]), 1);
      std::for_each(ids.begin() + offsets[first_bags[feature]],
                    ids.begin() + offsets[first_bags[feature + 1]],
                    [&](int64_t& id) { id %= limit; });
    }
    given.id_dtype = choose_.index_type();
    given.offset_dtype = choose_.index_type();
    given.ids = memory_.indices(ids, given.id_dtype);
    given.offsets = memory_.indices(offsets, given.offset_dtype);
    if (choose_.option(pools_ && choose_.one_in(3) ? 1 : 0) != 0) {
      given.weights = static_cast<float*>(memory_.values(given.num_ids, sizeof(float)));
    }

    const rowpool_batch* shape = memory_.one(given);
    rowpool_tables_sizes* sizes = memory_.one(rowpool_tables_sizes{});
    if (FUZZ_CALL(trial_, Writes{{sizes}}, rowpool_tables_query_sizes, handle_.get(), shape,
                  sizes)) {
      batch.sizes = *sizes;
    }
    batch.plan_bytes = memory_.claim(batch.sizes.plan);
    batch.plan = memory_.reserved(batch.plan_bytes, choose_.byte());
    if (!choose_.one_in(8)) plan();
  }

  // The batch may have been planned already.
  void spoil() {
    const Batch& batch = batches_.back();
    if (choose_.flip()) memory_.spoil(batch.given.offsets, batch.given.offset_dtype);
    if (choose_.flip()) memory_.spoil(batch.given.ids, batch.given.id_dtype);
    if (choose_.flip()) memory_.spoil(batch.blocks.first_bags, ROWPOOL_INT64);
    if (choose_.flip()) memory_.spoil(batch.blocks.output_offsets, ROWPOOL_INT64);
  }

  // An output or its gradient. Also chooses the stride.
  Extent choose_results(const Batch& batch, rowpool_dtype dtype, int64_t& stride) {
    if (batch.given.blocks != nullptr) {
      stride = choose_.number(0);
      return batch.blocks.output_size;
    }
    const int scales = dtype == ROWPOOL_INT8_BACK ? 8 : 0;
    int64_t columns = 0;
    if (pools_) {
      for (const int32_t table : features_) columns += tables_[table].dim + scales;
    } else {
      for (const rowpool_table& table : tables_) columns = std::max(columns, table.dim + scales);
    }
    stride = choose_.stride(columns);
    return matrix_extent(pools_ ? batch.given.batch_size : batch.given.num_ids, columns, stride);
  }

  const rowpool_host_tables* host() { return has_host_ ? memory_.one(host_) : nullptr; }

  [[nodiscard]] Pointers host_state() const {
    return {host_.storage, host_.first_moment, host_.second_moment, host_.cache};
  }

  void forward() {
    const Batch& batch = batches_.back();
    rowpool_forward_args args{};
    args.batch = memory_.one(batch.given);
    args.storage = storage_;
    args.storage_bytes = storage_bytes_;
    const bool is_int8 = choose_.one_in(5);
    args.output_dtype = is_int8 ? ROWPOOL_INT8_BACK : choose_.float_type();
    args.output = memory_.output(choose_results(batch, args.output_dtype, args.output_stride),
                                 bytes_of(args.output_dtype));
    if (choose_.one_in(serves_ ? 32 : 2)) {
      args.plan = batch.plan;
      args.plan_bytes = batch.plan_bytes;
    }
    const rowpool_tables_sizes& sizes = batch.sizes;
    memory_.claim_workspace(args,
                            (is_int8 ? sizes.int8_forward_workspace : sizes.forward_workspace) +
                                (args.plan == nullptr ? 0 : sizes.plan_workspace));
    args.faults = trial_.faults.get();
    args.remapping = remapping_.entries;
    args.remapping_bytes = remapping_.bytes;
    args.host = host();
    const rowpool_forward_args* given = memory_.one(args);
    const Writes writes{{args.output, args.workspace, args.plan}};
    FUZZ_CALL(trial_, writes, rowpool_tables_forward, handle_.get(), given, nullptr);
  }

  void plan() {
    const Batch& batch = batches_.back();
    rowpool_plan_args args{0, memory_.one(batch.given), batch.plan, batch.plan_bytes, nullptr,
                           0, trial_.faults.get()};
    memory_.claim_workspace(args, batch.sizes.plan_workspace);
    const rowpool_plan_args* given = memory_.one(args);
    const Writes writes{{args.plan, args.workspace}};
    FUZZ_CALL(trial_, writes, rowpool_tables_plan, handle_.get(), given, nullptr);
  }

  const Batch& some_batch() {
    return batches_.rbegin()[choose_.below(static_cast<int64_t>(batches_.size()))];
  }

  rowpool_update_piece piece_of(const Batch& batch, rowpool_dtype dtype) {
    const Batch& planned = choose_.one_in(16) ? some_batch() : batch;
    rowpool_update_piece piece{};
    piece.batch = memory_.one(batch.given);
    piece.plan = planned.plan;
    piece.plan_bytes = planned.plan_bytes;
    piece.gradient_dtype = choose_.option(dtype);
    piece.gradient = memory_.values(choose_results(batch, dtype, piece.gradient_stride),
                                    bytes_of(piece.gradient_dtype));
    piece.reserved = choose_.option(0);
    return piece;
  }

  // Fills in what an update and a gradient share. Returns the pieces' ids.
  template <class Args>
  Extent add_pieces(Args& args) {
    args.num_pieces = choose_.number(choose_.pick({1, 1, 2, 3}));
    const rowpool_dtype dtype = choose_.float_type();
    std::vector<rowpool_update_piece> pieces;
    Extent ids = 0;
    for (int64_t index = 0; index < args.num_pieces && args.num_pieces < 20; ++index) {
      const Batch& batch = some_batch();
      pieces.push_back(piece_of(batch, dtype));
      ids += batch.given.num_ids;
    }
    args.pieces = memory_.structs(pieces);
    size_t bytes = 0;
    const auto claimed_ids = static_cast<int64_t>(memory_.claim(ids));
    FUZZ_CALL(trial_, {}, rowpool_tables_query_update_workspace, handle_.get(), args.num_pieces,
              claimed_ids, &bytes);
    memory_.claim_workspace(args, bytes);
    args.faults = trial_.faults.get();
    args.max_gradient = choose_.real(choose_.one_in(4) ? 0.5 : 0);
    return ids;
  }

  void update() {
    rowpool_update_args args{};
    add_pieces(args);
    args.optimizer = memory_.one(optimizer_);
    args.storage = storage_;
    args.storage_bytes = storage_bytes_;
    args.host = host();
    const rowpool_update_args* given = memory_.one(args);
    Writes writes{{args.workspace}, host_state()};
    writes.state.insert(writes.state.end(), {storage_, optimizer_.step, optimizer_.row_state,
                                             optimizer_.first_moment, optimizer_.second_moment});
    FUZZ_CALL(trial_, writes, rowpool_tables_update, handle_.get(), given, nullptr);
  }

  void gradient() {
    rowpool_gradient_args args{};
    const Extent ids = add_pieces(args);
    if (choose_.flip()) args.sparse_rows = static_cast<int64_t*>(memory_.output(ids, 8));
    const int64_t each = row_bytes(trial_, tables_[0].dtype, tables_[0].dim);
    args.output_bytes = memory_.claim(args.sparse_rows == nullptr ? on_device_.bytes : ids * each);
    args.output = memory_.output(Extent{1} * args.output_bytes / 4, 4);
    const rowpool_gradient_args* given = memory_.one(args);
    const Writes writes{{args.workspace}, {args.output, args.sparse_rows}};
    FUZZ_CALL(trial_, writes, rowpool_tables_gradient, handle_.get(), given, nullptr);
  }

  void weights_gradient() {
    const Batch& batch = some_batch();
    rowpool_weights_gradient_args args{};
    args.piece = memory_.one(piece_of(batch, choose_.float_type()));
    args.storage = storage_;
    args.storage_bytes = storage_bytes_;
    args.output = static_cast<float*>(memory_.output(batch.given.num_ids, sizeof(float)));
    args.max_gradient = choose_.real(choose_.one_in(4) ? 0.5 : 0);
    args.host = host();
    const rowpool_weights_gradient_args* given = memory_.one(args);
    FUZZ_CALL(trial_, Writes{{args.output}}, rowpool_tables_weights_gradient, handle_.get(), given,
              nullptr);
  }

  void use_cache() {
    const Batch& batch = some_batch();
    rowpool_prefetch_args args{};
    args.batch = memory_.one(batch.given);
    args.host = host();
    args.remapping = remapping_.entries;
    args.remapping_bytes = remapping_.bytes;
    size_t bytes = 0;
    FUZZ_CALL(trial_, {}, rowpool_tables_query_prefetch_workspace, handle_.get(), cached_moments_,
              batch.given.num_ids, &bytes);
    memory_.claim_workspace(args, bytes);
    args.locked_batches = choose_.number(choose_.below(3));
    const rowpool_prefetch_args* given = memory_.one(args);
    const Writes writes{{args.workspace}, host_state()};
    FUZZ_CALL(trial_, writes, rowpool_tables_prefetch, handle_.get(), given, nullptr);
    if (!choose_.one_in(3)) return;
    const rowpool_flush_mode mode = choose_.option(static_cast<int32_t>(choose_.below(3)));
    FUZZ_CALL(trial_, writes, rowpool_tables_flush, handle_.get(), args.host, mode, nullptr);
  }

  Trial& trial_;
  Choices& choose_;
  Memory& memory_;
  std::vector<rowpool_table> tables_;
  std::vector<int32_t> features_;
  bool serves_ = false;
  bool pools_ = false;
  Totals on_device_;
  Totals on_host_;
  Owned<rowpool_tables> handle_{nullptr, rowpool_tables_destroy};
  void* storage_ = nullptr;
  size_t storage_bytes_ = 0;
  Remapping remapping_{};
  rowpool_optimizer optimizer_{};
  bool has_host_ = false;
  rowpool_host_tables host_{};
  int32_t cached_moments_ = 0;
  std::deque<Batch> batches_;
};

}  // namespace

void try_tables(Trial& trial) { Tables(trial).run(); }

}  // namespace fuzz
