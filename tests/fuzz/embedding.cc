// A single embedding's forward, backward and renorm, and index_select.

#include "fuzz/table_shapes.h"
#include "fuzz/trial.h"

namespace fuzz {
namespace {

class Embedding {
 public:
  explicit Embedding(Trial& trial) : trial_(trial), choose_(trial.choose), memory_(trial.memory) {}

  void run() {
    describe();
    const int each = bytes_of(given_.dtype);
    const int64_t columns = row_bytes(trial_, given_.dtype, given_.dim) / each;
    table_stride_ = choose_.stride(columns);
    table_ = memory_.values(matrix_extent(layers_ * given_.rows, columns, table_stride_), each);
    forward();
    if (choose_.one_in(6)) memory_.spoil(bags_.winners, ROWPOOL_INT32);
    if (choose_.one_in(8)) memory_.spoil(bags_.offsets, bags_.offset_dtype);
    if (!choose_.one_in(4)) backward();
    if (choose_.one_in(3)) renorm();
  }

 private:
  void describe() {
    given_.rows = choose_.number(choose_.one_in(32) ? 0 : choose_.length(1, 512));
    given_.dim = choose_.number(choose_.length(1, 1 << 11));
    is_double_ = choose_.one_in(6);
    given_.dtype = choose_.one_in(5) ? choose_.quantized_type() : result_type();
    given_.float8 = choose_.float8(given_.dtype);
    given_.num_ids = choose_.number(choose_.length(0, trial_.most_items()));
    const bool has_bags = choose_.flip();
    if (has_bags) add_bags();
    given_.id_dtype = choose_.index_type();
    given_.ids = memory_.indices(memory_.ids(given_.num_ids, given_.rows), given_.id_dtype);
    const auto takes_option = [&] { return has_bags ? choose_.misbehaves() : choose_.one_in(4); };
    const auto pointer_to = [&](int64_t value) {
      return memory_.host(Integers{choose_.number(value)});
    };
    if (choose_.one_in(3)) given_.padding_id = pointer_to(choose_.below(given_.rows));
    if (takes_option()) given_.first_id = pointer_to(choose_.below(9));
    if (takes_option()) given_.scale = memory_.host(std::vector{choose_.real(0.5)});
    if (takes_option()) given_.outer = pointer_to(choose_.length(0, 16));
    if (given_.outer != nullptr) layers_ = *given_.outer;
    given_.reserved = choose_.option(0);
  }

  void add_bags() {
    bags_.pooling = choose_.option(
        choose_.pick({ROWPOOL_POOLING_SUM, ROWPOOL_POOLING_MEAN, ROWPOOL_POOLING_MAX}));
    const int64_t count = choose_.length(0, trial_.most_items() / 4);
    bags_.count = choose_.number(count);
    bags_.num_offsets = choose_.number(choose_.pick<int64_t>({count + 1, count, 0}));
    if (bags_.num_offsets == 0 && count > 0) given_.num_ids -= given_.num_ids % count;
    bags_.offset_dtype = choose_.index_type();
    bags_.offsets =
        memory_.indices(memory_.offsets(bags_.num_offsets, given_.num_ids), bags_.offset_dtype);
    if (bags_.pooling == ROWPOOL_POOLING_SUM ? choose_.flip() : choose_.misbehaves()) {
      bags_.weights = memory_.values(given_.num_ids, weight_bytes());
    }
    if (bags_.pooling == ROWPOOL_POOLING_MAX ? !choose_.one_in(8) : choose_.misbehaves()) {
      bags_.winners =
          static_cast<int32_t*>(memory_.output(Extent{1} * bags_.count * given_.dim, 4));
    }
    given_.bags = memory_.one(bags_);
  }

  [[nodiscard]] int weight_bytes() const { return given_.dtype == ROWPOOL_FLOAT64 ? 8 : 4; }
  rowpool_dtype result_type() { return is_double_ ? ROWPOOL_FLOAT64 : choose_.float_type(); }

  // An output or its gradient.
  void* choose_results(rowpool_dtype& dtype, int64_t& stride) {
    dtype = result_type();
    stride = choose_.stride(given_.dim);
    const Extent rows = given_.bags == nullptr ? layers_ * given_.num_ids : bags_.count;
    return memory_.output(matrix_extent(rows, given_.dim, stride), bytes_of(dtype));
  }

  // Fills in what all three calls share.
  template <class Args>
  Args begin(rowpool_embedding_call call) {
    Args args{};
    args.embedding = memory_.one(given_);
    args.table = table_;
    args.table_stride = table_stride_;
    size_t bytes = 0;
    call = choose_.option(call);
    FUZZ_CALL(trial_, {}, rowpool_embedding_query_workspace, trial_.context.get(), args.embedding,
              call, &bytes);
    memory_.claim_workspace(args, bytes);
    return args;
  }

  void forward() {
    auto args = begin<rowpool_embedding_forward_args>(ROWPOOL_EMBEDDING_FORWARD);
    args.output = choose_results(args.output_dtype, args.output_stride);
    args.faults = trial_.faults.get();
    const auto* given = memory_.one(args);
    const Writes writes{{args.output, args.workspace, bags_.winners}};
    FUZZ_CALL(trial_, writes, rowpool_embedding_forward, trial_.context.get(), given, nullptr);
  }

  void backward() {
    auto args = begin<rowpool_embedding_backward_args>(ROWPOOL_EMBEDDING_BACKWARD);
    args.gradient = choose_results(args.gradient_dtype, args.gradient_stride);
    args.scale_by_frequency = choose_.option(choose_.one_in(4) ? 1 : 0);
    if (choose_.one_in(3)) {
      args.sparse_rows = static_cast<int64_t*>(memory_.output(given_.num_ids, sizeof(int64_t)));
    }
    const Extent rows = args.sparse_rows == nullptr ? layers_ * given_.rows : given_.num_ids;
    if (!choose_.one_in(8)) {
      args.table_gradient = memory_.output(rows * given_.dim, bytes_of(given_.dtype));
    }
    if (bags_.weights == nullptr ? choose_.misbehaves() : choose_.flip()) {
      args.weights_gradient = memory_.output(given_.num_ids, weight_bytes());
    }
    const auto* given = memory_.one(args);
    const Writes writes{{args.workspace, args.weights_gradient},
                        {args.table_gradient, args.sparse_rows}};
    FUZZ_CALL(trial_, writes, rowpool_embedding_backward, trial_.context.get(), given, nullptr);
  }

  void renorm() {
    auto args = begin<rowpool_embedding_renorm_args>(ROWPOOL_EMBEDDING_RENORM);
    args.max_norm = choose_.real(0.5);
    args.norm_type = choose_.real(choose_.pick<double>({2, 1, 0, 0.3, INFINITY}));
    const auto* given = memory_.one(args);
    const Writes writes{{args.workspace}, {table_}};
    FUZZ_CALL(trial_, writes, rowpool_embedding_renorm, trial_.context.get(), given, nullptr);
  }

  Trial& trial_;
  Choices& choose_;
  Memory& memory_;
  rowpool_embedding given_{};
  rowpool_bags bags_{};
  bool is_double_ = false;
  Extent layers_ = 1;
  void* table_ = nullptr;
  int64_t table_stride_ = 0;
};

rowpool_selection choose_selection(Trial& trial) {
  Choices& choose = trial.choose;
  Memory& memory = trial.memory;
  rowpool_selection made{};
  made.outer = choose.number(choose.flip() ? choose.length(0, 64) : 1);
  made.rows = choose.number(choose.length(0, 256));
  made.inner = choose.number(choose.flip() ? choose.length(0, 1 << 11) : 1);
  made.num_ids = choose.number(choose.length(0, trial.most_items()));
  made.element_bytes = choose.number(1 << choose.below(5));
  if (choose.one_in(4)) made.id_stride = memory.host(Integers{choose.number(choose.below(4))});
  const Extent step = made.id_stride == nullptr ? 1 : *made.id_stride;
  made.id_dtype = choose.index_type();
  made.ids = memory.indices(
      memory.ids(made.num_ids == 0 ? 0 : ((made.num_ids - Extent{1}) * step) + 1, made.rows),
      made.id_dtype);

  const std::array<int64_t, 4> from{made.outer, made.rows, made.inner, 1};
  const std::array<int64_t, 4> to{made.outer, made.num_ids, made.inner, 1};
  made.input_strides = memory.strides(from, /*is_input=*/true);
  made.output_strides = memory.strides(to, /*is_input=*/false);
  made.input = memory.values(strided_extent(from, made.input_strides) * made.element_bytes, 1);
  made.output = memory.output(strided_extent(to, made.output_strides) * made.element_bytes, 1);
  return made;
}

}  // namespace

void try_embedding(Trial& trial) { Embedding(trial).run(); }

void try_index_select(Trial& trial) {
  const int64_t count = trial.choose.number(trial.choose.pick({1, 1, 0, 2, 5}));
  std::vector<rowpool_selection> selections;
  Writes writes;
  for (int64_t index = 0; index < count && count < 20; ++index) {
    selections.push_back(choose_selection(trial));
    writes.state.push_back(selections.back().output);
  }
  const rowpool_selection* given = trial.memory.structs(selections);
  FUZZ_CALL(trial, writes, rowpool_index_select, trial.context.get(), given, count,
            trial.faults.get(), nullptr);
}

}  // namespace fuzz
