#include "bang/plan.h"
#include "bang/row_summer.h"
#include "bang/tables.h"
#include "core/norm.h"

namespace rowpool::bang {
namespace {

using Limit = BasicNormLimit<float>;  // A core has no float64.

// The job that finds a row's norm in one pass, and scales it in another.
class NormLimiter {
 public:
  static constexpr int kPasses = 2;

  struct Target {
    std::byte* place;
    Slice slice;
  };

  using Buffers = TileRows;

  ROWPOOL_CORE explicit NormLimiter(const Limit& limit) : limit_(limit) {}

  template <class Tile>
  ROWPOOL_CORE static void load(Tile& /*tile*/) {}

  template <class Tile>
  ROWPOOL_CORE void compute(Tile& tile, float* rows) {
    for (int index = 0; index < tile.num_sums; ++index) {
      const Target& target = tile.targets[index];
      float* row = tile.row(rows, index);
      if (target.slice.first_pass == 0) measure(row, target.slice);
      const float factor = target.slice.end_pass == kPasses ? limit_.factor(joined_) : 1;
      if (factor != 1) multiply(row, row, factor, tile.shape.width);
      tile.buffers.place(index, factor != 1 ? target.place : nullptr);
    }
    narrow(tile.buffers.data, tile.shape.result_type, rows, tile.elements());
  }

  template <class Tile>
  ROWPOOL_CORE static void store(Tile& tile) {
    tile.buffers.start_storing(tile.num_sums, tile.result_bytes(), tile.result_pitch());
  }

 private:
  ROWPOOL_CORE void measure(const float* row, const Slice& slice) {
    float joined = 0;
    for (int at = 0; at < slice.width(); ++at) joined = limit_.join(joined, limit_.term(row[at]));
    joined_ = slice.begins_row() ? joined : limit_.join(joined_, joined);
  }

  const Limit& limit_;
  float joined_ = 0;  // Of the slices so far.
};

struct RenormArgs {
  Table table;
  Plan plan;
  std::byte* storage;
  Limit limit;
};

class LimitNorms {
 public:
  ROWPOOL_CORE explicit LimitNorms(const RenormArgs& args)
      : summer_(args.limit),
        lookups_(args.plan.lookups, args.plan.is_usable() ? args.plan.stamp.num_ids : 0,
                 args.table.rows),
        args_(args) {}

  ROWPOOL_CORE void run() {
    const Table& table = args_.table;
    lookups_.for_each_run(my_share(lookups_.count()), [&](uint32_t key, Range /*run*/) {
      std::byte* row = args_.storage + table.row_offset(key);
      for_each_slice(table.dim, NormLimiter::kPasses, [&](const Slice& slice) {
        summer_.set_shape({slice.width(), table.type, table.type});
        summer_.add(row, slice);
        summer_.end_sum({row + slice.bytes_before(table.type), slice});
      });
    });
    summer_.finish();
  }

 private:
  RowSummer<NormLimiter> summer_;
  RunReader<Lookup> lookups_;
  const RenormArgs& args_;
};

}  // namespace

void CardTables::renorm(const RenormProblem& problem, void* stream) const {
  const Limit limit{static_cast<float>(problem.limit.max_norm),
                    static_cast<float>(problem.limit.p)};
  Queue(card_, stream)
      .launch<LimitNorms>("limit_norms", RenormArgs{layout_.tables[0],
                                                    Plan::in(problem.plan, problem.batch, on_card_),
                                                    problem.storage, limit});
}

}  // namespace rowpool::bang
