#include "bang/gradient_terms.h"
#include "bang/sort.h"
#include "bang/tables.h"

namespace rowpool::bang {
namespace {

struct UpdateWorkspace {
  uint32_t* is_stopped;
  Sort<GradientTerm> sort;
  ChunkSums chunks;

  UpdateWorkspace(Arena& arena, const TableLayout& layout, int64_t num_pieces, int64_t num_ids)
      : is_stopped(arena.take<uint32_t>(1)),
        sort{arena.take<GradientTerm>(num_ids),
             arena.take<GradientTerm>(num_pieces > 1 ? num_ids : 0), num_ids},
        chunks(arena, layout.layers == 1 ? num_ids : 0, layout.widest_dim) {}
};

struct PieceArgs {
  CardLayout layout;
  Batch batch;
  Plan plan;
  Matrix<const std::byte> gradient;
  GradientTerm* terms;
  uint32_t* is_stopped;
  FaultLog* faults;
  int32_t index;
};

// Turns one piece's lookups into terms.
class ListTerms {
 public:
  ROWPOOL_CORE explicit ListTerms(const PieceArgs& args)
      : faults_(args.faults),
        lookups_(args.plan.lookups, args.batch.num_ids),
        reader_(args.layout, args.batch, /*in_order=*/false),
        args_(args) {}

  ROWPOOL_CORE void run() {
    constexpr rowpool_operator kOperator = ROWPOOL_OPERATOR_TABLES_UPDATE;
    const bool is_usable = args_.plan.is_usable();
    if (core_index() == 0 && !args_.plan.fits()) {
      faults_.report({kOperator, ROWPOOL_FAULT_PLAN, 0, args_.index, 0, 0});
    }
    if (!is_usable || !args_.layout.check_blocks(args_.batch, kOperator, faults_)) {
      *args_.is_stopped = 1;
    }
    faults_.flush();
    const Range mine = my_share(args_.batch.num_ids);
    terms_.write(args_.terms, mine.begin, mine.end, [&](int64_t index) {
      return term_of(is_usable ? lookups_[index] : Lookup{args_.layout.total_rows, 0, 0});
    });
  }

 private:
  ROWPOOL_CORE GradientTerm term_of(const Lookup& lookup) {
    const Matrix<const std::byte>& gradient = args_.gradient;
    if (lookup.key >= args_.layout.total_rows) return {lookup.key, 0, nullptr};
    if (args_.layout.pooling == Pooling::kNone) {
      return {lookup.key, 1, gradient.at(lookup.position, 0)};
    }
    reader_.go_to_bag(lookup.bag);
    const int64_t offset = reader_.result_offset(gradient.stride);
    // Blocks that changed since the plan may have given the bag to a narrower table.
    if (offset == kInBadBlock || lookup.key - reader_.table().first_key >= reader_.table().rows) {
      return {lookup.key, 0, nullptr};
    }
    return {lookup.key, reader_.weight_at(lookup.position) / static_cast<float>(reader_.divisor()),
            gradient.data + (offset * element_bytes(gradient.type))};
  }

  FaultReporter faults_;
  ListReader<Lookup> lookups_;
  BatchReader reader_;
  ListWriter<GradientTerm> terms_;
  const PieceArgs& args_;
};

class SumGradientChunks {
 public:
  ROWPOOL_CORE explicit SumGradientChunks(const GradientSums& sums) : rows_(sums), sums_(sums) {}

  ROWPOOL_CORE void run() {
    const Range mine = my_share(rows_.terms.count() / ChunkSums::kTerms);
    for (int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
      const Range terms = ChunkSums::terms_of(chunk);
      const uint32_t key = sums_.terms[terms.begin].key;
      if (sums_.terms[terms.end - 1].key != key) continue;
      const int32_t dim = rows_.find_row(key).table.dim;
      sums_.chunks.write(rows_.summer, chunk, dim, rows_.shape(),
                         [&](Range part, const Slice& slice) { rows_.add_terms(part, slice); });
    }
    rows_.summer.finish();
  }

 private:
  GradientSummer<SumWriter> rows_;
  const GradientSums& sums_;
};

struct GradientArgs {
  GradientSums sums;
  std::byte* output;
  int64_t* sparse_rows;
  uint32_t idle_row;
  float scale;
  bool by_frequency;
  int64_t layers;
  int64_t layer_bytes;
  int64_t output_layer_bytes;
};

// The output holds zeros already.
class WriteGradient {
 public:
  ROWPOOL_CORE explicit WriteGradient(const GradientArgs& args)
      : rows_(args.sums, args.scale), args_(args) {}

  ROWPOOL_CORE void run() {
    const int64_t count = rows_.terms.count();
    if (args_.sparse_rows != nullptr) {
      const Range mine = my_share(args_.sums.num_terms);
      names_.write(args_.sparse_rows, mine.begin, mine.end, [&](int64_t entry) {
        return count == 0 ? args_.idle_row : rows_.terms[smaller(entry, count - 1)].key;
      });
    }
    const Range mine = my_share(args_.layers * count);
    for (int64_t next = mine.begin; next < mine.end;) {
      const int64_t layer = next / count;
      const Range share{next % count, smaller(mine.end - (layer * count), count)};
      rows_.terms.for_each_run(share, [&](uint32_t key, Range run) { write(layer, key, run); });
      next += share.end - share.begin;
    }
    rows_.summer.finish();
  }

 private:
  ROWPOOL_CORE void write(int64_t layer, uint32_t key, Range run) {
    const KeyedRow& row = rows_.find_row(key);
    std::byte* to = args_.output + (layer * args_.output_layer_bytes) +
                    (args_.sparse_rows == nullptr ? row.table.row_offset(row.row())
                                                  : run.begin * row.table.row_bytes());
    for_each_slice(row.table.dim, 1, [&](const Slice& slice) {
      rows_.add_run(run, slice, layer * args_.layer_bytes);
      rows_.summer.end_sum(to + slice.bytes_before(row.table.type),
                           args_.by_frequency ? static_cast<uint32_t>(run.end - run.begin) : 1);
    });
  }

  GradientSummer<SumWriter> rows_;
  ListWriter<int64_t> names_;
  const GradientArgs& args_;
};

void launch_gradient(const TableLayout& layout, const GradientSums& sums,
                     const UpdateProblem& problem, const GradientOutput& options,
                     const Queue& queue) {
  const UpdatePiece& piece = problem.pieces[0];
  queue.fill_with_zeros(problem.storage,
                        options.sparse_rows == nullptr
                            ? layout.layers * layout.storage_bytes
                            : int64_t{problem.num_ids} * layout.tables[0].row_bytes());
  const int64_t layer_bytes =
      layout.layers > 1 ? piece.batch.num_ids * piece.gradient.stride * element_bytes(sums.type)
                        : 0;
  queue.launch<WriteGradient>(
      "write_gradient",
      GradientArgs{sums, problem.storage, options.sparse_rows, piece.batch.rule.idle_row(),
                   static_cast<float>(options.scale), options.by_frequency, layout.layers,
                   layer_bytes, layout.storage_bytes});
}

}  // namespace

size_t CardTables::update_workspace_bytes(int64_t num_pieces, int64_t num_ids) const {
  return bytes_of<UpdateWorkspace>(layout_, num_pieces, num_ids);
}

void CardTables::update(const UpdateProblem& problem, void* stream) const {
  const Queue queue(card_, stream);
  const auto num_pieces = static_cast<int32_t>(problem.pieces.size());
  Arena arena(problem.workspace);
  const UpdateWorkspace workspace(arena, layout_, num_pieces, problem.num_ids);
  queue.fill_with_zeros(workspace.is_stopped, sizeof(uint32_t));
  GradientTerm* terms = num_pieces == 1 ? workspace.sort.sorted : workspace.sort.input();
  for (int32_t index = 0; index < num_pieces; ++index) {
    const auto& [batch, plan, gradient] = problem.pieces[index];
    queue.launch<ListTerms>(
        "list_terms",
        PieceArgs{on_card_, batch, Plan::in(plan, batch, on_card_), gradient, terms,
                  workspace.is_stopped, CardFaultRecord::log_of(problem.faults), index});
    terms += batch.num_ids;
  }
  if (num_pieces > 1) workspace.sort.run(queue, layout_.total_rows);

  const UpdatePiece& first = problem.pieces[0];
  const GradientSums sums{on_card_,
                          workspace.sort.sorted,
                          problem.num_ids,
                          workspace.is_stopped,
                          workspace.chunks,
                          first.gradient.type,
                          problem.max_gradient,
                          layout_.pooling == Pooling::kMax ? first.batch.winners : nullptr,
                          Plan::in(first.plan, first.batch, on_card_).lookups,
                          queue.tile_size(Knob::kUpdateTile, layout_.widest_dim, kTileElements)};
  if (sums.chunks.sums != nullptr) queue.launch<SumGradientChunks>("sum_gradient_chunks", sums);
  if (problem.gradient_output) {
    launch_gradient(layout_, sums, problem, *problem.gradient_output, queue);
  } else {
    launch_training(sums, problem, queue);
  }
}

}  // namespace rowpool::bang
