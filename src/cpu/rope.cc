#include "cpu/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/log.h"
#include "core/quantization.h"
#include "cpu/bags.h"
#include "cpu/rows.h"
#include "cpu/targets.h"

#ifndef ROWPOOL_CPU_ROPE_ONCE_
#define ROWPOOL_CPU_ROPE_ONCE_
namespace rowpool::cpu {
namespace {

constexpr int32_t kMostTileTokens = 32;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kStackScratchBytes = 36 << 10;

// Whether a head's tokens lie closer together than a token's heads.
bool is_head_major(const RopeTensor& tensor) { return tensor.from.head > tensor.from.token; }

Token token_at(const TokenRules& rules, int64_t number) {
  const auto narrow = static_cast<uint32_t>(number);
  return {narrow, narrow / rules.length, narrow % rules.length};
}

// The working memory of a task, in bytes: a row for one head, and the angles of a tile of tokens.
struct Scratch {
  int64_t row_bytes = 0;
  int64_t token_bytes;
  int64_t tile_tokens = 1;

  explicit Scratch(const RopeProblem& problem) {
    const auto bytes_of = [&](int64_t numbers) {
      return round_up(numbers * scalar_bytes(problem.type), kLineBytes);
    };
    const int64_t pairs = problem.rules.angles.pairs;
    token_bytes = bytes_of(pairs * (problem.rules.adjacent_pairs ? 4 : 2));
    row_bytes = bytes_of(2 * pairs);
    bool has_tiles = false;
    for (int index = 0; index < problem.num_tensors; ++index) {
      row_bytes = larger(row_bytes, bytes_of(problem.tensors[index].dim));
      has_tiles |= is_head_major(problem.tensors[index]);
    }
    if (!has_tiles) return;
    tile_tokens = std::clamp<int64_t>(
        (kStackScratchBytes - row_bytes) / larger<int64_t>(token_bytes, 1), 1, kMostTileTokens);
  }

  [[nodiscard]] int64_t bytes() const { return row_bytes + (tile_tokens * token_bytes); }
};

}  // namespace
}  // namespace rowpool::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rope.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/formats-inl.h"
#include "cpu/rotation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowpool::cpu::HWY_NAMESPACE {
namespace {

// Where one head is, or a token's first.
template <class Scalar>
struct Head {
  const std::byte* input;
  std::byte* output;     // Null if there is none.
  std::byte* cache;      // Null if there is none, or for padding.
  const Scalar* angles;  // Null if it is not rotated.
};

template <class Scalar>
void normalize(const HeadNorm& norm, int32_t dim, Scalar* row) {
  const Tag<Scalar> tag;
  Vector<Scalar> squares = hn::Zero(tag);
  for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
    const auto values = load<Wide<Scalar>>(row, column, count);
    squares = hn::MulAdd(values, values, squares);
  });
  const Scalar mean = hn::ReduceSum(tag, squares) / static_cast<Scalar>(dim);
  const auto factor = hn::Set(tag, 1 / std::sqrt(mean + static_cast<Scalar>(norm.epsilon)));
  visit_format<Scalar>(norm.type, [&](auto format) ROWPOOL_CPU_INLINE_LAMBDA {
    for_each_vector<Scalar>(dim, [&](int32_t column, auto count) ROWPOOL_CPU_INLINE_LAMBDA {
      auto values = load<Wide<Scalar>>(row, column, count) * factor;
      if (norm.weights != nullptr) values *= load<decltype(format)>(norm.weights, column, count);
      store<Wide<Scalar>>(values, row, column, count);
    });
  });
}

template <CacheCodes kCodes>
void encode_row(const float* HWY_RESTRICT row, int32_t dim, float factor, std::byte* codes) {
  for (int32_t column = 0; column < dim; ++column) {
    codes[column] = static_cast<std::byte>(encode_for_cache<kCodes>(row[column] * factor));
  }
}

// Rotates a head, and copies the bits of its other elements.
template <class Format, class Scalar>
HWY_INLINE void rotate_and_copy(const RopeTensor& tensor, bool adjacent_pairs, const Scalar* angles,
                                const std::byte* from, std::byte* to) {
  constexpr int64_t kBytes = sizeof(typename Format::Element);
  const int64_t first = tensor.rotary_offset * kBytes;
  int64_t rest = 0;
  if (angles != nullptr) {
    rotate<Format>(from + first, to + first, angles, tensor.rotary_dim / 2, adjacent_pairs);
    if (from != to && first > 0) std::memcpy(to, from, first);
    rest = first + (tensor.rotary_dim * kBytes);
  }
  const int64_t rest_bytes = (tensor.dim * kBytes) - rest;
  if (from != to && rest_bytes > 0) std::memcpy(to + rest, from + rest, rest_bytes);
}

// Leaves a head's results in `row`, before they are rounded.
template <class Scalar>
HWY_NOINLINE void finish_row(const RopeTensor& tensor, bool adjacent_pairs, const Scalar* angles,
                             Scalar* row) {
  if (tensor.norm.is_set) normalize(tensor.norm, tensor.dim, row);
  if (angles == nullptr) return;
  Scalar* rotated = row + tensor.rotary_offset;
  rotate<Wide<Scalar>>(rotated, rotated, angles, tensor.rotary_dim / 2, adjacent_pairs);
}

void store_codes(const RopeTensor& tensor, int32_t head, const float* row, std::byte* codes) {
  const HeadCache& cache = tensor.cache;
  const float factor =
      cache.scales == nullptr ? 1 : 1 / cache.scales[int64_t{head} * cache.scale_stride];
  const auto encode = cache.codes == CacheCodes::kE4M3 ? encode_row<CacheCodes::kE4M3>
                                                       : encode_row<CacheCodes::kE5M2>;
  encode(row, tensor.dim, factor, codes);
}

template <class Format, class Scalar>
HWY_INLINE void process_head(const RopeTensor& tensor, bool adjacent_pairs, int32_t index,
                             Head<Scalar> head, Scalar* row) {
  const bool has_codes = head.cache != nullptr && tensor.cache.codes != CacheCodes::kNone;
  if (tensor.norm.is_set || has_codes) {
    convert_row<Format, Wide<Scalar>>(head.input, row, tensor.dim, 1);
    finish_row(tensor, adjacent_pairs, head.angles, row);
  }
  if constexpr (std::is_same_v<Scalar, float>) {
    if (has_codes) store_codes(tensor, index, row, std::exchange(head.cache, nullptr));
  }
  std::byte* to = head.output != nullptr ? head.output : std::exchange(head.cache, nullptr);
  if (to == nullptr) return;
  if (tensor.norm.is_set) {
    convert_row<Wide<Scalar>, Format>(row, to, tensor.dim, 1);
  } else {
    rotate_and_copy<Format>(tensor, adjacent_pairs, head.angles, head.input, to);
  }
  if (head.cache != nullptr) {
    std::memcpy(head.cache, to, tensor.dim * sizeof(typename Format::Element));
  }
}

// Visits the heads of `count` tokens in the order of the input's memory.
template <class Format, class Scalar>
void process_tile(const RopeTensor& given, bool adjacent_pairs, const Head<Scalar>* firsts,
                  int32_t count, Scalar* row) {
  const RopeTensor tensor = given;  // The writes cannot alias it.
  const bool by_head = is_head_major(tensor) && count > 1;
  for (int32_t outer = 0; outer < (by_head ? tensor.heads : count); ++outer) {
    for (int32_t inner = 0; inner < (by_head ? count : tensor.heads); ++inner) {
      const int32_t index = by_head ? outer : inner;
      Head<Scalar> head = firsts[by_head ? inner : outer];
      head.input += index * tensor.from.head;
      if (head.output != nullptr) head.output += index * tensor.to.head;
      if (head.cache != nullptr) head.cache += index * tensor.cache.strides.head;
      process_head<Format>(given, adjacent_pairs, index, head, row);
    }
  }
}

template <class Scalar>
Head<Scalar> first_head(const RopeTensor& tensor, const Slots& slots, const Token& token,
                        const Scalar* angles) {
  Head<Scalar> head{tensor.input + tensor.from.offset(token.sequence, token.index, 0), nullptr,
                    nullptr, tensor.rotary_dim == 0 ? nullptr : angles};
  if (tensor.output != nullptr) {
    head.output = tensor.output + tensor.to.offset(token.sequence, token.index, 0);
  }
  if (tensor.cache.data != nullptr && slots.holds(slots.values[token.number])) {
    const auto slot = static_cast<uint32_t>(slots.values[token.number]);
    head.cache = tensor.cache.data +
                 tensor.cache.strides.offset(slot / slots.page_size, slot % slots.page_size, 0);
  }
  return head;
}

template <class Scalar>
void process_tokens_as(const RopeProblem& problem, const Scratch& scratch, std::byte* memory,
                       Range range) {
  const TokenRules& rules = problem.rules;
  const auto process = visit_format<Scalar>(
      problem.type, [](auto format) { return &process_tile<decltype(format), Scalar>; });
  auto* row = reinterpret_cast<Scalar*>(memory);
  std::array<std::array<Head<Scalar>, kMostTileTokens>, ROWPOOL_MAX_ROPE_TENSORS> firsts;
  for (int64_t first = range.begin; first < range.end; first += scratch.tile_tokens) {
    const auto count = static_cast<int32_t>(smaller(scratch.tile_tokens, range.end - first));
    for (int32_t at = 0; at < count; ++at) {
      const Token token = token_at(rules, first + at);
      auto* angles =
          reinterpret_cast<Scalar*>(memory + scratch.row_bytes + (at * scratch.token_bytes));
      if (!decode_angles(rules, token, angles, row)) angles = nullptr;
      for (int index = 0; index < problem.num_tensors; ++index) {
        firsts[index][at] = first_head(problem.tensors[index], rules.slots, token, angles);
      }
    }
    for (int index = 0; index < problem.num_tensors; ++index) {
      process(problem.tensors[index], rules.adjacent_pairs, firsts[index].data(), count, row);
    }
  }
}

void process_tokens(const RopeProblem& problem, const Scratch& scratch, std::byte* memory,
                    Range range) {
  const auto process =
      problem.type == FloatType::kFloat64 ? process_tokens_as<double> : process_tokens_as<float>;
  process(problem, scratch, memory, range);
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
  std::mutex mutex;
  std::optional<Fault> first;
  threads.share(count, kLeastChecksPerTask, [&](Range share) {
    std::optional<Fault> found;
    for (int64_t index = share.begin; index < share.end && !found; ++index) {
      check(index, [&](const Fault& fault) { found = found.value_or(fault); });
    }
    if (!found) return;
    const std::scoped_lock lock(mutex);
    if (!first || found->position < first->position) first = found;
  });
  if (first) throw_fault(*first);
}

}  // namespace

void rotate_heads(const Threads& threads, const RopeProblem& problem) {
  const TokenRules& rules = problem.rules;
  throw_first_of(threads, rules.count_starts(), [&](int64_t index, const auto& report) {
    rules.check_start(static_cast<uint32_t>(index), report);
  });
  throw_first_of(threads, rules.tokens, [&](int64_t number, const auto& report) {
    rules.check_token(token_at(rules, number), report);
  });
  if (problem.num_tensors == 0) return;

  int64_t elements = 0;
  for (int index = 0; index < problem.num_tensors; ++index) {
    elements += int64_t{problem.tensors[index].heads} * problem.tensors[index].dim;
  }
  int tasks = count_tasks(rules.tokens, ceil_div(kLeastElementsPerTask, elements));
  const Scratch scratch(problem);
  std::vector<std::byte> heap;  // Only for heads of thousands of elements.
  if (scratch.bytes() > kStackScratchBytes) {
    tasks = static_cast<int>(smaller<int64_t>(tasks, kMostHeapScratchBytes / scratch.bytes()));
    heap.resize(tasks * scratch.bytes());
  }
  log_line("cpu rope: ", tasks, " tasks, tiles of ", scratch.tile_tokens, " tokens");
  threads.run(tasks, [&](int task) {
    alignas(kLineBytes) std::array<std::byte, kStackScratchBytes> stack;
    HWY_DYNAMIC_DISPATCH(process_tokens)(
        problem, scratch, heap.empty() ? stack.data() : &heap[task * scratch.bytes()],
        Range{share_start(rules.tokens, tasks, task), share_start(rules.tokens, tasks, task + 1)});
  });
}

}  // namespace rowpool::cpu
#endif
