#include "cpu/rope.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/log.h"
#include "cpu/faults.h"
#include "cpu/targets.h"
#include "cpu/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rope.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/heads-inl.h"
#include "cpu/rotation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

template <class Scalar>
class TileWalker {
 public:
  TileWalker(const RopeProblem& problem, const Tiling& tiling, std::byte* scratch)
      : problem_(problem),
        tiling_(tiling),
        row_(reinterpret_cast<Scalar*>(scratch)),
        angles_{reinterpret_cast<Scalar*>(scratch + tiling.row_bytes),
                tiling.angle_bytes / int64_t{sizeof(Scalar)}},
        process_(visit_format<Scalar>(
            problem.type, [](auto format) { return &process_run<decltype(format), Scalar>; })) {}

  void walk(Range tokens) const {
    while (tokens.begin < tokens.end) {
      const Tile tile = decode_tile(tokens);
      for (int index = 0; index < problem_.num_tensors; ++index) {
        const RopeTensor& tensor = problem_.tensors[index];
        if (tile.count > 1 && is_head_major(tensor)) {
          walk_by_head(tensor, tile);
        } else {
          walk_by_token(tensor, tile);
        }
      }
      tokens.begin += tile.count;
    }
  }

 private:
  struct Tile {
    Token first;
    int32_t count;
    bool is_rotated;  // All of its tokens are, or none.

    [[nodiscard]] Token token(int32_t at) const {
      return {first.number + at, first.sequence, first.index + at};
    }
  };

  [[nodiscard]] Tile decode_tile(Range tokens) const {
    const TokenRules& rules = problem_.rules;
    Tile tile{token_at(rules, tokens.begin), 0, false};
    const int64_t most = std::min(
        {tiling_.tokens, tokens.end - tokens.begin, int64_t{rules.length} - tile.first.index});
    for (; tile.count < most; ++tile.count) {
      const Token token = tile.token(tile.count);
      const Position position = rules.positions.of(token);
      const bool is_rotated = position.is_set && rules.angles.pairs > 0;
      if (tile.count > 0 && is_rotated != tile.is_rotated) break;
      tile.is_rotated = is_rotated;
      if (is_rotated) decode_angles(rules, token, position.value, angles_[tile.count], row_);
    }
    return tile;
  }

  // Without the cache.
  [[nodiscard]] HeadRun<Scalar> heads_of(const RopeTensor& tensor, const Tile& tile,
                                         int32_t at) const {
    const Token token = tile.token(at);
    const int64_t from = tensor.from.offset(token.sequence, token.index, 0);
    const int64_t to = tensor.to.offset(token.sequence, token.index, 0);
    return {tensor.heads,
            problem_.rules.adjacent_pairs,
            {tile.is_rotated && tensor.rotary_dim > 0 ? angles_[at] : nullptr, 0},
            {tensor.input + from, tensor.from.head},
            {tensor.output == nullptr ? nullptr : tensor.output + to, tensor.to.head},
            {}};
  }

  void walk_by_token(const RopeTensor& tensor, const Tile& tile) const {
    const Slots& slots = problem_.rules.slots;
    for (int32_t at = 0; at < tile.count; ++at) {
      HeadRun<Scalar> run = heads_of(tensor, tile, at);
      const Token token = tile.token(at);
      if (tensor.cache.data != nullptr && slots.holds(slots.values[token.number])) {
        const auto slot = static_cast<uint32_t>(slots.values[token.number]);
        const HeadStrides& strides = tensor.cache.strides;
        run.cache = {
            tensor.cache.data + strides.offset(slot / slots.page_size, slot % slots.page_size, 0),
            strides.head};
      }
      if (token.index + 1 < problem_.rules.length) {
        look_ahead(run, tensor.from.token, tensor.to.token);
      }
      process_(tensor, run, row_);
    }
  }

  void walk_by_head(const RopeTensor& tensor, const Tile& tile) const {
    const HeadRun<Scalar> firsts = heads_of(tensor, tile, 0);
    for (int32_t head = 0; head < tensor.heads; ++head) {
      HeadRun<Scalar> run{
          tile.count,
          firsts.adjacent_pairs,
          {firsts.angles.first, angles_.stride},
          {firsts.input[head], tensor.from.token},
          {firsts.output.first == nullptr ? nullptr : firsts.output[head], tensor.to.token},
          {}};
      if (head + 1 < tensor.heads) look_ahead(run, tensor.from.head, tensor.to.head);
      process_(tensor, run, row_);
    }
  }

  void look_ahead(HeadRun<Scalar>& run, int64_t in_input, int64_t in_output) const {
    if (!tiling_.prefetches) return;
    run.input_ahead = in_input;
    if (run.output.first != nullptr && run.output.first != run.input.first) {
      run.output_ahead = in_output;
    }
  }

  const RopeProblem& problem_;
  const Tiling& tiling_;
  Scalar* row_;
  Spaced<Scalar> angles_;
  void (*process_)(const RopeTensor&, const HeadRun<Scalar>&, Scalar*);
};

void process_tokens(const RopeProblem& problem, const Tiling& tiling, std::byte* scratch,
                    Range tokens) {
  if (problem.type == FloatType::kFloat64) {
    TileWalker<double>(problem, tiling, scratch).walk(tokens);
  } else {
    TileWalker<float>(problem, tiling, scratch).walk(tokens);
  }
}

}  // namespace
}  // namespace rowpool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowpool::cpu {
namespace {

HWY_EXPORT(process_tokens);

constexpr int64_t kLeastChecksPerTask = 1 << 13;
constexpr int64_t kLeastElementsPerTask = 1 << 18;
constexpr int64_t kMostHeapScratchBytes = 32 << 20;

// Calls check(index, report) for the indices below `count`.
template <class Check>
void throw_first_of(const Threads& threads, int64_t count, const Check& check) {
  FirstFault first;
  threads.share(count, kLeastChecksPerTask, [&](Range share) {
    bool found = false;
    for (int64_t index = share.begin; index < share.end && !found; ++index) {
      check(index, [&](const Fault& fault) {
        first.add(fault);
        found = true;
      });
    }
  });
  first.throw_if_any();
}

}  // namespace

void rotate_heads(const Threads& threads, const RopeProblem& problem) {
  const TokenRules& rules = problem.rules;
  throw_first_of(threads, rules.count_starts(), [&](int64_t index, const auto& report) {
    rules.check_start(static_cast<uint32_t>(index), report);
  });
  throw_first_of(threads, rules.can_be_wrong() ? rules.tokens : 0,
                 [&](int64_t number, const auto& report) {
                   rules.check_token(token_at(rules, number), report);
                 });
  if (problem.num_tensors == 0) return;

  const Tiling tiling(problem);
  int tasks = count_tasks(rules.tokens, ceil_div(kLeastElementsPerTask, tiling.token_elements));
  const int64_t bytes = tiling.scratch_bytes();
  std::vector<std::byte> heap;  // Made here, since a task must not throw.
  if (bytes > Tiling::kUsualScratchBytes) {
    tasks = static_cast<int>(smaller<int64_t>(tasks, kMostHeapScratchBytes / bytes));
    heap.resize(tasks * bytes);
  }
  log_line("cpu rope: ", tasks, " tasks, tiles of ", tiling.tokens, " tokens");
  threads.run(tasks, [&](int task) {
    alignas(Tiling::kAlignment) std::array<std::byte, Tiling::kUsualScratchBytes> stack;
    HWY_DYNAMIC_DISPATCH(process_tokens)(
        problem, tiling, heap.empty() ? stack.data() : &heap[task * bytes],
        Range{share_start(rules.tokens, tasks, task), share_start(rules.tokens, tasks, task + 1)});
  });
}

}  // namespace rowpool::cpu
#endif
