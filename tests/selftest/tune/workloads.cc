#include "selftest/tune/workloads.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

#include "rowpool/rowpool.hpp"

namespace selftest {

using conformance::Buffer;
using conformance::Bytes;

struct Site {
  conformance::Device device;
  std::shared_ptr<void> stream;
  rowpool::Context context;
};

namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Its length is odd in words, so that rows differ when it is repeated.
const Bytes& noise() {
  static const Bytes kNoise = [] {
    Bytes bytes((4 << 20) + kFloatBytes);
    std::minstd_rand random(bytes.size());
    // From 0.5 to 1 in size, both as float32 and as bfloat16.
    for (size_t at = 0; at < bytes.size(); at += 2) {
      bytes[at] = static_cast<uint8_t>(random() % 0x80);
      bytes[at + 1] = random() % 2 == 0 ? 0x3F : 0xBF;
    }
    return bytes;
  }();
  return kNoise;
}

void fill_with_noise(const Buffer& buffer) {
  const Bytes& block = noise();
  size_t at = 0;
  for (; at + block.size() <= buffer.size(); at += block.size()) {
    buffer.write(block, static_cast<int64_t>(at));
  }
  buffer.write({block.data(), block.data() + (buffer.size() - at)}, static_cast<int64_t>(at));
}

Buffer make_noise(const Site& site, int64_t bytes) {
  Buffer buffer = Buffer::zero_pages(site.device, bytes);
  fill_with_noise(buffer);
  return buffer;
}

Buffer make_zeros(const Site& site, size_t bytes) {
  return Buffer::zero_pages(site.device, static_cast<int64_t>(bytes));
}

Buffer make_integers(const Site& site, const conformance::Integers& values) {
  return {site.device, conformance::encode_integers(ROWPOOL_INT64, values)};
}

// A greater `skew` crowds them towards 0.
Buffer draw_ids(const Site& site, int64_t count, int64_t limit, int skew = 1) {
  std::mt19937 random(count);
  conformance::Integers ids(count);
  for (int64_t& id : ids) {
    const double share = std::pow(static_cast<double>(random()) * 0x1p-32, skew);
    id = static_cast<int64_t>(share * static_cast<double>(limit));
  }
  return make_integers(site, ids);
}

class Gather final : public Workload {
 public:
  Gather(const Site& site, Rows table, int64_t num_ids)
      : site_(site),
        shape_{1, table.count, table.dim},
        num_ids_(num_ids),
        rows_(make_noise(site, table.count * table.dim * kFloatBytes)),
        ids_(draw_ids(site, num_ids, table.count)) {
    result = make_zeros(site, num_ids * table.dim * kFloatBytes);
  }

  void run() const override {
    rowpool::index_select(site_.context, rows_.data<float>(), shape_,
                          {ids_.data<int64_t>(), num_ids_}, result.data<float>(),
                          {site_.stream.get()});
  }

 private:
  const Site& site_;
  rowpool::SelectionShape shape_;
  int64_t num_ids_;
  Buffer rows_, ids_;
};

class Rope final : public Workload {
 public:
  Rope(const Site& site, int64_t tokens, rowpool::HeadShape shape)
      : site_(site),
        tokens_(tokens),
        shape_(shape),
        input_(make_noise(site, tokens * shape.heads * shape.dim * kFloatBytes / 2)),
        angles_(make_noise(site, kPositions * shape.dim * kFloatBytes)),
        positions_(draw_ids(site, tokens, kPositions)) {
    result = make_zeros(site, input_.size());
  }

  void run() const override {
    rowpool::Positions positions;
    positions.values = positions_.data();
    positions.dtype = ROWPOOL_INT64;
    rowpool::rope(site_.context, {rowpool::make_rope_tensor(input_.data(), shape_, result.data())},
                  ROWPOOL_BFLOAT16, {1, tokens_},
                  rowpool::angles_from_table(angles_.data<float>(), {kPositions, shape_.dim}),
                  {ROWPOOL_PAIRING_HALVES, &positions}, {site_.stream.get()});
  }

 private:
  static constexpr int64_t kPositions = 4096;

  const Site& site_;
  int64_t tokens_;
  rowpool::HeadShape shape_;
  Buffer input_, angles_, positions_;
};

// Tables, and a batch for them.
struct Problem {
  Problem(const Site& site, const std::vector<Rows>& shapes, Bags bags, rowpool_pooling pooling,
          int skew)
      : tables(site.context, describe(shapes), pooling) {
    const int64_t num_bags = bags.count * static_cast<int64_t>(shapes.size());
    int64_t elements = 0;
    int64_t fewest_rows = INT64_MAX;
    for (const Rows& table : shapes) {
      elements += table.count * table.dim;
      fewest_rows = std::min(fewest_rows, table.count);
      output_bytes += bags.count * (pooling == ROWPOOL_POOLING_NONE ? bags.length : 1) * table.dim *
                      kFloatBytes;
    }
    conformance::Integers starts(num_bags + 1);
    for (int64_t bag = 0; bag <= num_bags; ++bag) starts[bag] = bag * bags.length;
    storage = make_noise(site, elements * kFloatBytes);
    ids = draw_ids(site, starts.back(), fewest_rows, skew);
    offsets = make_integers(site, starts);
    batch.batch_size = bags.count;
    batch.ids = ids.data();
    batch.num_ids = starts.back();
    batch.offsets = offsets.data();
    batch.id_dtype = batch.offset_dtype = ROWPOOL_INT64;
  }

  static std::vector<rowpool::Table> describe(const std::vector<Rows>& shapes) {
    std::vector<rowpool::Table> tables;
    int64_t offset = 0;
    for (const Rows& shape : shapes) {
      rowpool::Table& table = tables.emplace_back();
      table.rows = shape.count;
      table.dim = shape.dim;
      table.dtype = ROWPOOL_FLOAT32;
      table.storage_offset = offset;
      offset += shape.count * shape.dim * kFloatBytes;
    }
    return tables;
  }

  rowpool::Tables tables;
  Buffer storage, ids, offsets;
  rowpool::Batch batch;
  int64_t output_bytes = 0;
};

class Lookup final : public Workload {
 public:
  Lookup(const Site& site, const std::vector<Rows>& tables, Bags bags, rowpool_pooling pooling)
      : site_(site),
        problem_(site, tables, bags, pooling, /*skew=*/1),
        workspace_(
            make_zeros(site, problem_.tables.query_sizes(problem_.batch).forward_workspace)) {
    result = make_zeros(site, problem_.output_bytes);
  }

  void run() const override {
    rowpool::ForwardArgs args;
    args.batch = &problem_.batch;
    args.storage = problem_.storage.data();
    args.storage_bytes = problem_.storage.size();
    args.output = result.data();
    args.output_dtype = ROWPOOL_FLOAT32;
    args.workspace = workspace_.data();
    args.workspace_bytes = workspace_.size();
    problem_.tables.forward(args, site_.stream.get());
  }

 private:
  const Site& site_;
  Problem problem_;
  Buffer workspace_;
};

// SGD, which has no state but the rows.
class Update final : public Workload {
 public:
  Update(const Site& site, Rows table, Bags bags)
      : site_(site),
        problem_(site, {table}, bags, ROWPOOL_POOLING_SUM, /*skew=*/4),
        gradient_(make_noise(site, problem_.output_bytes)),
        plan_(make_zeros(site, problem_.tables.query_sizes(problem_.batch).plan)),
        workspace_(
            make_zeros(site, problem_.tables.query_update_workspace(1, problem_.batch.num_ids))),
        learning_rate_(site.device, conformance::encode(ROWPOOL_FLOAT32, {0.125})),
        step_(make_integers(site, {0})),
        seed_(make_integers(site, {0})) {
    result = problem_.storage;
    const Buffer scratch =
        make_zeros(site, problem_.tables.query_sizes(problem_.batch).plan_workspace);
    rowpool::PlanArgs args;
    args.batch = &problem_.batch;
    args.plan = plan_.data();
    args.plan_bytes = plan_.size();
    args.workspace = scratch.data();
    args.workspace_bytes = scratch.size();
    problem_.tables.plan(args, site.stream.get());
    site.device.wait();
  }

  void run() const override {
    rowpool::UpdatePiece piece;
    piece.batch = &problem_.batch;
    piece.plan = plan_.data();
    piece.plan_bytes = plan_.size();
    piece.gradient = gradient_.data();
    piece.gradient_dtype = ROWPOOL_FLOAT32;
    rowpool::Optimizer optimizer;
    optimizer.kind = ROWPOOL_OPTIMIZER_SGD;
    optimizer.learning_rate = learning_rate_.data<float>();
    optimizer.step = step_.data<int64_t>();
    optimizer.seed = seed_.data<int64_t>();
    rowpool::UpdateArgs args;
    args.pieces = &piece;
    args.num_pieces = 1;
    args.optimizer = &optimizer;
    args.storage = result.data();
    args.storage_bytes = result.size();
    args.workspace = workspace_.data();
    args.workspace_bytes = workspace_.size();
    problem_.tables.update(args, site_.stream.get());
  }

 private:
  const Site& site_;
  Problem problem_;
  Buffer gradient_, plan_, workspace_, learning_rate_, step_, seed_;
};

}  // namespace

std::shared_ptr<Site> open_site(const conformance::Device& device) {
  return std::make_shared<Site>(
      Site{device, device.make_stream(), rowpool::Context(device.backend, device.index)});
}

rowpool_context* context_of(const Site& site) { return site.context.get(); }

void* stream_of(const Site& site) { return site.stream.get(); }

size_t Workload::fingerprint() const {
  constexpr int64_t kBytesAtOnce = 1 << 22;
  fill_with_noise(result);
  run();
  const auto size = static_cast<int64_t>(result.size());
  size_t hash = 0;
  for (int64_t at = 0; at < size; at += kBytesAtOnce) {
    const Bytes bytes = result.read(at, std::min(size - at, kBytesAtOnce));
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    hash = (hash * 31) + std::hash<std::string_view>{}(text);
  }
  return hash;
}

std::unique_ptr<Workload> make_gather(const Site& site, Rows table, int64_t num_ids) {
  return std::make_unique<Gather>(site, table, num_ids);
}

std::unique_ptr<Workload> make_rope(const Site& site, int64_t tokens, int64_t heads, int64_t dim) {
  return std::make_unique<Rope>(site, tokens, rowpool::HeadShape{heads, dim});
}

std::unique_ptr<Workload> make_lookup(const Site& site, const std::vector<Rows>& tables, Bags bags,
                                      rowpool_pooling pooling) {
  return std::make_unique<Lookup>(site, tables, bags, pooling);
}

std::unique_ptr<Workload> make_update(const Site& site, Rows table, Bags bags) {
  return std::make_unique<Update>(site, table, bags);
}

}  // namespace selftest
