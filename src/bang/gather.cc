#include "bang/gather.h"

#include "bang/faults.h"
#include "bang/lists.h"
#include "bang/pipeline.h"

namespace rowpool::bang {
namespace {

struct SelectArgs {
  Selection selection;
  IdRule rule;
  bool converts;
  FloatType from;
  FloatType to;
  float scale;
  FaultLog* faults;
  rowpool_operator op;
  int64_t member;
  int tile_bytes;
};

// A selection is [layers, ids, runs], where a run is adjacent elements. A tile goes along the
// longest of these axes: by a gather along the ids, and by a strided copy along the others.
class SelectRows {
 public:
  ROWPOOL_CORE explicit SelectRows(const SelectArgs& args)
      : faults_(args.faults),
        ids_(args.selection.ids, args.selection.num_ids, args.selection.id_stride),
        args_(args),
        selection_(args.selection),
        to_bytes_(args.converts ? element_bytes(args.to) : selection_.element_bytes) {
    for (int index = 0; index < Pipeline<Tile>::kTiles; ++index) {
      pipeline_.tile(index).first_id = -1;
    }
  }

  ROWPOOL_CORE void run() {
    check_ids();
    if (selection_.outer == 0 || selection_.num_ids == 0 || selection_.inner == 0) return;
    choose_tiles();
    int64_t steps[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) {
      steps[axis] = ceil_div<int64_t>(lengths_[axis], step_along(axis));
    }
    // The ids change slowest, so that their offsets serve many tiles.
    const Range mine = my_share(steps[kIds] * steps[kLayers] * steps[kRuns]);
    for (int64_t number = mine.begin; number < mine.end; ++number) {
      int64_t first[kAxes];
      first[kRuns] = number % steps[kRuns];
      first[kLayers] = number / steps[kRuns] % steps[kLayers];
      first[kIds] = number / steps[kRuns] / steps[kLayers];
      for (int axis = 0; axis < kAxes; ++axis) first[axis] *= step_along(axis);
      describe(first, pipeline_.next());
      pipeline_.push(*this);
    }
    pipeline_.drain(*this);
  }

  static constexpr int kTileBytes = kGatherTileBytes;
  static constexpr int kMostIds = 2048;

  struct Tile {
    alignas(kVectorAlignment) std::byte data[kTileBytes];
    // From `shift` bytes before row `lowest`.
    alignas(kVectorAlignment) uint32_t offsets[kMostIds];
    uint32_t rows[kMostIds];
    const std::byte* from;  // In row 0.
    std::byte* to;
    int64_t first_id;  // The position of rows[0].
    int count;
    int width;  // Of a run, in elements.
    int shift;
    uint32_t lowest;
    bool has_holes;
    bool is_in_reach;
  };

  ROWPOOL_CORE void load_tile(Tile& tile) const {
    const int64_t bytes = int64_t{tile.width} * selection_.element_bytes;
    if (!is_row(tile.lowest)) return;
    const std::byte* lowest = tile.from + (tile.lowest * selection_.from.row);
    if (along_ != kIds) {
      start_load(tile.data, lowest, {bytes, tile.count, bytes, stride_along(selection_.from)});
    } else if (tile.is_in_reach) {
      const auto shift = static_cast<int>(address_of(lowest) % kGatherAlignment);
      if (shift != tile.shift) add(tile.offsets, tile.offsets, shift - tile.shift, tile.count);
      tile.shift = shift;
      wait_for_vectors();
      start_gather(tile.data, lowest - shift, tile.offsets, {bytes, tile.count, bytes});
    } else {
      for (int run = 0; run < tile.count; ++run) {
        if (!is_row(tile.rows[run])) continue;
        start_load(tile.data + (run * bytes), tile.from + (tile.rows[run] * selection_.from.row),
                   {bytes});
      }
    }
  }

  ROWPOOL_CORE void compute_tile(Tile& tile) {
    if (args_.converts) {
      const int elements = tile.count * tile.width;
      multiply(floats_, widen(tile.data, args_.from, elements, floats_), args_.scale, elements);
      narrow(tile.data, args_.to, floats_, elements);
    }
    const int64_t bytes = int64_t{tile.width} * to_bytes_;
    if (!is_row(tile.lowest)) {
      zeros_.clear(tile.data, tile.count * bytes);
      return;
    }
    for (int run = 0; tile.has_holes && run < tile.count; ++run) {
      if (!is_row(tile.rows[run])) zeros_.clear(tile.data + (run * bytes), bytes);
    }
  }

  ROWPOOL_CORE void store_tile(const Tile& tile) const {
    const int64_t bytes = int64_t{tile.width} * to_bytes_;
    start_store(tile.to, tile.data, {bytes, tile.count, stride_along(selection_.to), bytes});
  }

 private:
  enum Axis : uint8_t { kIds, kLayers, kRuns, kAxes };

  static constexpr int kLeastCopyBytes = 512;  // Shorter copies from GDRAM are less efficient.

  ROWPOOL_CORE void check_ids() {
    if (!faults_.is_heard()) return;
    const Range mine = my_share(selection_.num_ids);
    for (int64_t position = mine.begin; position < mine.end; ++position) {
      const int64_t id = ids_[position];
      if (args_.rule.row_of(id, selection_.rows) != kBadRow) continue;
      faults_.report({args_.op, ROWPOOL_FAULT_ID, args_.member, position, id, selection_.rows});
    }
    faults_.flush();
  }

  ROWPOOL_CORE void choose_tiles() {
    const int capacity = args_.tile_bytes / (args_.converts ? 4 : selection_.element_bytes);
    const bool is_dense =
        selection_.from.inner == selection_.element_bytes && selection_.to.inner == to_bytes_;
    width_ = is_dense ? even_piece(selection_.inner, selection_.outer * selection_.num_ids,
                                   capacity, ceil_div(kLeastCopyBytes, selection_.element_bytes))
                      : 1;
    lengths_[kIds] = selection_.num_ids;
    lengths_[kLayers] = selection_.outer;
    lengths_[kRuns] = ceil_div<int64_t>(selection_.inner, width_);
    along_ = lengths_[kLayers] > lengths_[kIds] ? kLayers : kIds;
    if (!is_dense && lengths_[kRuns] > lengths_[along_]) along_ = kRuns;
    const int64_t runs = lengths_[kIds] * lengths_[kLayers] * lengths_[kRuns];
    const int most = smaller(capacity / width_, along_ == kIds ? int{kMostIds} : capacity);
    per_tile_ = even_piece(lengths_[along_], runs / lengths_[along_], most);
  }

  [[nodiscard]] ROWPOOL_CORE int step_along(int axis) const {
    return axis == along_ ? per_tile_ : 1;
  }

  [[nodiscard]] ROWPOOL_CORE int64_t stride_along(const Strides& strides) const {
    if (along_ == kIds) return strides.row;
    return along_ == kLayers ? strides.outer : strides.inner;
  }

  ROWPOOL_CORE void describe(const int64_t (&first)[kAxes], Tile& tile) {
    const Strides& from = selection_.from;
    const Strides& to = selection_.to;
    const int64_t column = first[kRuns] * width_;
    tile.count = static_cast<int>(smaller<int64_t>(per_tile_, lengths_[along_] - first[along_]));
    tile.width = static_cast<int>(smaller<int64_t>(width_, selection_.inner - column));
    tile.from = selection_.rows == 0
                    ? nullptr
                    : selection_.input + (first[kLayers] * from.outer) + (column * from.inner);
    tile.to = selection_.output + (first[kLayers] * to.outer) + (first[kIds] * to.row) +
              (column * to.inner);
    if (tile.first_id != first[kIds]) find_rows(first[kIds], along_ == kIds ? tile.count : 1, tile);
  }

  ROWPOOL_CORE void find_rows(int64_t first_id, int count, Tile& tile) {
    uint32_t highest = 0;
    tile.first_id = first_id;
    tile.lowest = kNoRow;
    tile.has_holes = false;
    for (int run = 0; run < count; ++run) {
      const uint32_t row = args_.rule.row_of(ids_[first_id + run], selection_.rows);
      tile.rows[run] = row;
      tile.lowest = smaller(tile.lowest, row);
      tile.has_holes |= !is_row(row);
      if (is_row(row)) highest = larger(highest, row);
    }
    if (!is_row(tile.lowest)) return;
    const auto offset_of = [&](uint32_t row) { return (row - tile.lowest) * selection_.from.row; };
    const int64_t run_bytes = int64_t{width_} * selection_.element_bytes;
    tile.is_in_reach = offset_of(highest) + run_bytes + kGatherAlignment <= kGatherReach;
    tile.shift = 0;
    for (int run = 0; tile.is_in_reach && run < count; ++run) {
      const uint32_t row = tile.rows[run];
      tile.offsets[run] = is_row(row) ? static_cast<uint32_t>(offset_of(row)) : 0;
    }
  }

  Pipeline<Tile> pipeline_;
  alignas(kVectorAlignment) float floats_[kTileBytes / sizeof(float)];
  Zeros zeros_;
  FaultReporter faults_;
  IndexReader ids_;
  const SelectArgs& args_;
  const Selection& selection_;
  int to_bytes_;
  int64_t lengths_[kAxes] = {};
  int along_ = kIds;
  int per_tile_ = 0;
  int width_ = 0;
};

}  // namespace

void launch_gather(const GatherProblem& problem, const Queue& queue) {
  const Conversion conversion =
      problem.conversion.value_or(Conversion{FloatType::kFloat32, FloatType::kFloat32, 1});
  refuse_float64(conversion.from);
  for (int64_t member = 0; member < problem.count; ++member) {
    if (problem.selections[member].num_ids == 0) continue;
    queue.launch<SelectRows>(
        "select_rows",
        SelectArgs{problem.selections[member], problem.rule, problem.conversion.has_value(),
                   conversion.from, conversion.to, static_cast<float>(conversion.scale),
                   CardFaultRecord::log_of(problem.faults), problem.op, member,
                   queue.tile_size(Knob::kGatherTile, problem.selections[member].inner,
                                   kGatherTileBytes)});
  }
}

}  // namespace rowpool::bang
