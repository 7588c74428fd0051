#include "selftest/tune/classes.h"

#include "bang/settings.h"
#include "gpu/tuning/settings.h"
#include "gpu/tuning/vendor_traits.h"
#include "selftest/probe.h"

namespace selftest {
namespace {

// On a card, tables and large outputs exceed the caches. An emulator gets the least work that is
// in each class.
class ClassList {
 public:
  explicit ClassList(bool is_card) : is_card_(is_card) {}

  [[nodiscard]] int64_t card_or_least(int64_t on_a_card, int64_t least) const {
    return is_card_ ? on_a_card : least;
  }

  [[nodiscard]] Rows table(int64_t dim) const { return {card_or_least((1 << 26) / dim, 512), dim}; }

  void gather(const char* name, int64_t dim, int64_t ids) {
    const Rows rows = table(dim);
    all.push_back({name, [=](const Site& site) { return make_gather(site, rows, ids); }});
  }

  void rope(const char* name, int64_t dim, int64_t tokens) {
    all.push_back({name, [=](const Site& site) { return make_rope(site, tokens, kHeads, dim); }});
  }

  void lookup(const char* name, const std::vector<Rows>& tables, Bags bags,
              rowpool_pooling pooling = ROWPOOL_POOLING_SUM) {
    all.push_back(
        {name, [=](const Site& site) { return make_lookup(site, tables, bags, pooling); }});
  }

  void update(const char* name, int64_t dim, int64_t ids) {
    const Rows rows = table(dim);
    all.push_back({name, [=](const Site& site) { return make_update(site, rows, {ids / 8, 8}); }});
  }

  static constexpr int64_t kHeads = 32;
  std::vector<ShapeClass> all;

 private:
  bool is_card_;
};

// gpu/tuning/settings.h has the classes' bounds.
void add_gpu_classes(ClassList& list, Capacity capacity) {
  const int64_t threads = capacity.processors * capacity.threads_each;

  const int64_t filling_ids = threads / 16;  // A thread for each 16 bytes.
  list.gather("gather.small", 64, filling_ids / 4);
  list.gather("gather.medium", 64, filling_ids * 3);
  list.gather("gather.large", 64, filling_ids * list.card_or_least(32, 9));

  const int64_t filling_tokens = threads / 2 / (ClassList::kHeads * 8);  // One for each 32 bytes.
  list.rope("rope.small", 128, (filling_tokens / 8) + 1);
  list.rope("rope.medium", 128, filling_tokens * 3);
  list.rope("rope.large", 128, filling_tokens * list.card_or_least(32, 9));

  // A sample has 32 lanes in wide rows, and 32 in narrow ones.
  const Rows wide = list.table(128);
  const Rows narrow{wide.count, 32};
  const std::vector<Rows> mixed = {wide, narrow, narrow, narrow, narrow};
  const int64_t samples = (threads / 64 * list.card_or_least(8, 1)) + 1;
  list.lookup("pool.single", mixed, {samples, 1});
  list.lookup("pool.short", mixed, {samples, 6});
  list.lookup("pool.long", mixed, {samples, list.card_or_least(20, 13)});

  list.lookup("copy.narrow", {list.table(16), list.table(16)},
              {threads / 4 * list.card_or_least(4, 1), 4}, ROWPOOL_POOLING_NONE);
  list.lookup("copy.wide", {wide, wide}, {threads / 32 * list.card_or_least(4, 1), 4},
              ROWPOOL_POOLING_NONE);

  const int64_t a_tile_each = capacity.processors * rowpool::gpu::VendorTraits{}.tile_entries;
  const int64_t dim = list.card_or_least(128, 16);
  list.update("update.small", dim, a_tile_each / 2);
  list.update("update.large", dim,
              a_tile_each * list.card_or_least(16, rowpool::gpu::kMostSmallTiles + 1));
}

void add_cambricon_classes(ClassList& list, Capacity capacity) {
  constexpr int64_t kNarrow = rowpool::bang::kNarrowColumns / 2;
  constexpr int64_t kWide = rowpool::bang::kNarrowColumns * 4;
  // Many tiles for each core, or on the model one of the largest.
  const int64_t elements = capacity.processors * list.card_or_least(1 << 19, 1 << 14);
  list.gather("gather.narrow", kNarrow, elements / kNarrow);
  list.gather("gather.wide", kWide, elements / kWide);
  list.rope("rope.narrow", kNarrow, elements / kNarrow / ClassList::kHeads);
  list.rope("rope.wide", kWide, elements / kWide / ClassList::kHeads);
  list.lookup("pool.narrow", {list.table(kNarrow)}, {elements / kNarrow / 8, 8});
  list.lookup("pool.wide", {list.table(kWide)}, {elements / kWide / 8, 8});
  list.update("update.narrow", kNarrow, elements / kNarrow / 4);
  list.update("update.wide", kWide, elements / kWide / 4);
}

}  // namespace

std::vector<size_t> ShapeClass::select(const rowpool::Settings& settings) const {
  std::vector<size_t> own;
  for (size_t index = 0; index < settings.size(); ++index) {
    if (settings[index].name.rfind(name + '.', 0) == 0) own.push_back(index);
  }
  return own;
}

rowpool::Settings settings_of(const conformance::Device& device) {
  return device.is_bang() ? rowpool::bang::list_settings() : rowpool::gpu::list_settings();
}

std::vector<ShapeClass> classes_of(const conformance::Device& device) {
  ClassList list(device.is_card());
  const Capacity capacity = capacity_of(device.index);
  device.is_bang() ? add_cambricon_classes(list, capacity) : add_gpu_classes(list, capacity);
  return list.all;
}

}  // namespace selftest
