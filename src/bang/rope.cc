#include "bang/rope.h"

#include <cmath>

#include "bang/angles.h"
#include "bang/faults.h"
#include "bang/pipeline.h"

namespace rowpool::bang {
namespace {

struct RopeArgs {
  RopeProblem problem;
  FaultLog* faults;
  int tile_elements;
  // The host rounds these, since a core has no float64.
  float amplitude;
  float epsilons[ROWPOOL_MAX_ROPE_TENSORS];
};

constexpr int kMostWidth = 2048;
static_assert(kMostWidth / 2 <= kMostTileAngles &&
              ROWPOOL_MAX_MULTI_AXIS_DIM / 2 * ROWPOOL_MAX_POSITION_AXES <= kMostTileAngles);

// Some heads of some tokens of one tensor. The tokens are all rotated, or none is.
struct Block {
  const RopeTensor* tensor;
  float epsilon;
  uint32_t first_token;
  int tokens;
  int first_head;
  int heads;

  [[nodiscard]] ROWPOOL_CORE int rows() const { return tokens * heads; }
};

// Columns of a head, which lie side by side in NRAM.
struct Piece {
  enum Work : uint8_t { kMeasure, kPass, kRotate };

  Work work;
  int width;
  int first;
  int second;  // Where its second half starts. 0 if it is in one part.

  // Calls visit(column in the head, column in the piece, columns) for each part.
  template <class Visitor>
  ROWPOOL_CORE void for_each_part(const Visitor& visit) const {
    visit(first, 0, second == 0 ? width : width / 2);
    if (second != 0) visit(second, width / 2, width / 2);
  }
};

// A tile is one piece of each head of a block. A norm reads the block once more, beforehand.
class RotateHeads {
 public:
  ROWPOOL_CORE explicit RotateHeads(const RopeArgs& args)
      : angles_(args.problem.rules, args.amplitude),
        faults_(args.faults),
        args_(args),
        rules_(args.problem.rules),
        type_(args.problem.type) {}

  ROWPOOL_CORE void run() {
    check_tokens();
    for (int index = 0; index < args_.problem.num_tensors; ++index) {
      visit_tensor(args_.problem.tensors[index], args_.epsilons[index]);
    }
    pipeline_.drain(*this);
  }

  struct Tile {
    alignas(kVectorAlignment) std::byte data[kRopeTileElements * sizeof(float)];
    alignas(kVectorAlignment) std::byte weights[kMostWidth * sizeof(float)];
    std::byte codes[kRopeTileElements];
    AngleRows angles;
    Block block;
    Piece piece;
  };

  ROWPOOL_CORE void load_tile(Tile& tile) const {
    const RopeTensor& tensor = *tile.block.tensor;
    for (int at = 0; at < tile.block.tokens; ++at) {
      const Token token = token_at(tile.block.first_token + at);
      const std::byte* heads =
          tensor.input + tensor.from.offset(token.sequence, token.index, tile.block.first_head);
      for_each_run(tile, at, element_bytes(type_), [&](int64_t far, int64_t near, Runs runs) {
        runs.from_stride = tensor.from.head;
        start_load(tile.data + near, heads + far, runs);
      });
    }
    if (tile.piece.work == Piece::kRotate) angles_.start_loading(tile.angles);
    if (tile.piece.work == Piece::kMeasure || tensor.norm.weights == nullptr) return;
    const int64_t each = element_bytes(tensor.norm.type);
    tile.piece.for_each_part([&](int in_head, int in_piece, int columns) {
      start_load(tile.weights + (in_piece * each), tensor.norm.weights + (in_head * each),
                 {columns * each});
    });
  }

  ROWPOOL_CORE void compute_tile(Tile& tile) {
    const RopeTensor& tensor = *tile.block.tensor;
    const bool changes = tensor.norm.is_set || tile.piece.work == Piece::kRotate;
    if (!changes && !has_codes(tensor)) return;
    const int elements = tile.block.rows() * padded(tile.piece.width);
    float* values = widen(tile.data, type_, elements, floats_);
    if (tile.piece.work == Piece::kMeasure) {
      measure(tile, values);
      return;
    }
    if (tensor.norm.is_set) normalize(tile, values);
    if (tile.piece.work == Piece::kRotate) rotate(tile, values);
    if (has_codes(tensor)) encode(tile, values);
    if (changes) narrow(tile.data, type_, values, elements);
  }

  ROWPOOL_CORE void store_tile(const Tile& tile) const {
    const RopeTensor& tensor = *tile.block.tensor;
    if (tile.piece.work == Piece::kMeasure) return;
    const bool is_current =
        tensor.output == tensor.input && !tensor.norm.is_set && tile.piece.work == Piece::kPass;
    for (int at = 0; at < tile.block.tokens; ++at) {
      const auto store_heads = [&](std::byte* to, const HeadStrides& strides, uint32_t outer,
                                   uint32_t inner, bool as_codes) {
        std::byte* heads = to + strides.offset(outer, inner, tile.block.first_head);
        for_each_run(tile, at, as_codes ? 1 : element_bytes(type_),
                     [&](int64_t far, int64_t near, Runs runs) {
                       runs.to_stride = strides.head;
                       start_store(heads + far, (as_codes ? tile.codes : tile.data) + near, runs);
                     });
      };
      const Token token = token_at(tile.block.first_token + at);
      if (tensor.output != nullptr && !is_current) {
        store_heads(tensor.output, tensor.to, token.sequence, token.index, false);
      }
      if (tensor.cache.data == nullptr) continue;
      const Slots& slots = rules_.slots;
      const int64_t slot = slots.values[token.number];
      if (!slots.holds(slot)) continue;
      store_heads(tensor.cache.data, tensor.cache.strides, slot / slots.page_size,
                  slot % slots.page_size, has_codes(tensor));
    }
  }

 private:
  ROWPOOL_CORE static bool has_codes(const RopeTensor& tensor) {
    return tensor.cache.data != nullptr && tensor.cache.codes != CacheCodes::kNone;
  }

  // Calls visit(bytes into a head, bytes into the tile, runs) for the parts of a token's heads.
  // Both strides of the runs are the tile's.
  template <class Visitor>
  ROWPOOL_CORE static void for_each_run(const Tile& tile, int token, int64_t each,
                                        const Visitor& visit) {
    const int64_t pitch = padded(tile.piece.width) * each;
    const int64_t heads = tile.block.heads;
    tile.piece.for_each_part([&](int in_head, int in_piece, int columns) {
      visit(in_head * each, (token * heads * pitch) + (in_piece * each),
            Runs{columns * each, heads, pitch, pitch});
    });
  }

  [[nodiscard]] ROWPOOL_CORE Token token_at(int64_t number) const {
    const auto narrow_number = static_cast<uint32_t>(number);
    return {narrow_number, narrow_number / rules_.length, narrow_number % rules_.length};
  }

  ROWPOOL_CORE void check_tokens() {
    if (!faults_.is_heard()) return;
    const auto report = [&](const Fault& fault) { faults_.report(fault); };
    const Range starts = my_share(rules_.count_starts());
    for (int64_t index = starts.begin; index < starts.end; ++index) {
      rules_.check_start(static_cast<uint32_t>(index), report);
    }
    const Range tokens = my_share(rules_.tokens);
    for (int64_t number = tokens.begin; number < tokens.end; ++number) {
      rules_.check_token(token_at(number), report);
    }
    faults_.flush();
  }

  // The cores share the tokens, and the heads too if there are few tokens.
  ROWPOOL_CORE void visit_tensor(const RopeTensor& tensor, float epsilon) {
    const int rows = larger(args_.tile_elements / padded(smaller<int>(tensor.dim, kMostWidth)), 1);
    const int64_t tokens = rules_.tokens;
    // A piece in two parts holds one head, so that their copies do not interleave in NRAM.
    const bool is_cut = tensor.rotary_dim > kMostWidth && !rules_.adjacent_pairs;
    const int heads = even_piece(tensor.heads, tokens, is_cut ? 1 : rows);
    const int angles = rules_.positions.axes * smaller<int>(tensor.rotary_dim, kMostWidth) / 2;
    const int most_tokens =
        smaller(smaller<int>(rows / heads, kMostTileTokens), kMostTileAngles / larger(angles, 1));
    const Range mine = my_share(ceil_div(tensor.heads, heads) * tokens);
    for (int64_t next = mine.begin; next < mine.end;) {
      const int first_head = static_cast<int>(next / tokens) * heads;
      Block block{&tensor, epsilon,    static_cast<uint32_t>(next % tokens),
                  0,       first_head, smaller(heads, tensor.heads - first_head)};
      const int64_t left = smaller(mine.end - next, tokens - block.first_token);
      const bool is_rotated = take_tokens(block, smaller<int64_t>(most_tokens, left));
      visit_block(block, is_rotated);
      next += block.tokens;
    }
  }

  // Also notes their positions. Returns whether they are rotated.
  ROWPOOL_CORE bool take_tokens(Block& block, int64_t most) {
    if (block.tensor->rotary_dim == 0) {
      block.tokens = static_cast<int>(most);
      return false;
    }
    const int axes = rules_.positions.axes;
    bool is_rotated = false;
    for (int row = 0; block.tokens < most; ++block.tokens) {
      for (int axis = 0; axis < axes; ++axis) {
        const Position position =
            rules_.positions.of(token_at(block.first_token + block.tokens), axis);
        if (block.tokens > 0 && position.is_set != is_rotated) return is_rotated;
        is_rotated = position.is_set;
        positions_[row++] = position.value;
      }
    }
    return is_rotated;
  }

  ROWPOOL_CORE void visit_block(const Block& block, bool is_rotated) {
    const RopeTensor& tensor = *block.tensor;
    if (tensor.norm.is_set) push_columns(block, Piece::kMeasure, 0, tensor.dim);
    const int first = is_rotated ? tensor.rotary_offset : 0;
    const int pairs = is_rotated ? tensor.rotary_dim / 2 : 0;
    for (int pair = 0; pair < pairs; pair += kMostWidth / 2) {
      AngleRows& angles = pipeline_.next().angles;
      angles.tokens = block.tokens;
      angles.first_pair = pair;
      angles.pairs = smaller(pairs - pair, kMostWidth / 2);
      for (int row = 0; row < block.tokens * rules_.positions.axes; ++row) {
        angles.positions[row] = positions_[row];
      }
      const int width = 2 * angles.pairs;
      const bool is_whole = rules_.adjacent_pairs || angles.pairs == pairs;
      push(block, is_whole ? Piece{Piece::kRotate, width, first + (2 * pair), 0}
                           : Piece{Piece::kRotate, width, first + pair, first + pairs + pair});
    }
    if (tensor.output == tensor.input && !tensor.norm.is_set && tensor.cache.data == nullptr) {
      return;
    }
    push_columns(block, Piece::kPass, 0, first);
    push_columns(block, Piece::kPass, first + (2 * pairs), tensor.dim);
  }

  ROWPOOL_CORE void push_columns(const Block& block, Piece::Work work, int begin, int end) {
    for (int first = begin; first < end; first += kMostWidth) {
      push(block, {work, smaller<int>(end - first, kMostWidth), first, 0});
    }
  }

  ROWPOOL_CORE void push(const Block& block, const Piece& piece) {
    pipeline_.next().block = block;
    pipeline_.next().piece = piece;
    pipeline_.push(*this);
  }

  ROWPOOL_CORE void measure(const Tile& tile, float* values) {
    const int64_t pitch = padded(tile.piece.width);
    multiply(values, values, values, static_cast<int>(tile.block.rows() * pitch));
    for (int row = 0; row < tile.block.rows(); ++row) {
      const float earlier = tile.piece.first == 0 ? 0 : squares_[row];
      squares_[row] = earlier + sum_of(values + (row * pitch), tile.piece.width);
    }
  }

  ROWPOOL_CORE void normalize(Tile& tile, float* values) {
    const RopeTensor& tensor = *tile.block.tensor;
    const int width = tile.piece.width;
    for (int row = 0; row < tile.block.rows(); ++row) {
      const float mean = squares_[row] / static_cast<float>(tensor.dim);
      float* head = values + (int64_t{row} * padded(width));
      multiply(head, head, 1 / sqrtf(mean + tile.block.epsilon), width);
    }
    if (tensor.norm.weights == nullptr) return;
    multiply_rows(values, widen(tile.weights, tensor.norm.type, width, own_factors_),
                  tile.block.rows(), width);
  }

  // Each element becomes itself times a cosine, plus its partner times a signed sine.
  ROWPOOL_CORE void rotate(Tile& tile, float* values) {
    constexpr int64_t kBytes = sizeof(float);
    const int width = tile.piece.width;
    const int pitch = padded(width);
    const int elements = tile.block.rows() * pitch;
    const int apart = rules_.adjacent_pairs ? 1 : width / 2;
    const int step = rules_.adjacent_pairs ? 2 : pitch;
    const Runs runs{apart * kBytes, elements / step, step * kBytes, step * kBytes};
    move(partners_, values + apart, runs);
    move(partners_ + apart, values, runs);
    angles_.decode(tile.angles);
    for (int token = 0; token < tile.block.tokens; ++token) {
      const int first = token * tile.block.heads * pitch;
      angles_.spread(tile.angles, token, own_factors_, partner_factors_);
      multiply_rows(values + first, own_factors_, tile.block.heads, width);
      multiply_rows(partners_ + first, partner_factors_, tile.block.heads, width);
    }
    add(values, values, partners_, elements);
  }

  ROWPOOL_CORE static void encode(Tile& tile, const float* values) {
    const HeadCache& cache = tile.block.tensor->cache;
    for (int row = 0; row < tile.block.rows(); ++row) {
      const int64_t head = tile.block.first_head + (row % tile.block.heads);
      const float factor =
          cache.scales == nullptr ? 1 : 1 / cache.scales[head * cache.scale_stride];
      const int first = row * padded(tile.piece.width);
      for (int at = first; at < first + tile.piece.width; ++at) {
        const float value = values[at] * factor;
        tile.codes[at] = static_cast<std::byte>(cache.codes == CacheCodes::kE4M3
                                                    ? encode_for_cache<CacheCodes::kE4M3>(value)
                                                    : encode_for_cache<CacheCodes::kE5M2>(value));
      }
    }
  }

  Pipeline<Tile> pipeline_;
  alignas(kVectorAlignment) float floats_[kRopeTileElements];
  alignas(kVectorAlignment) float partners_[kRopeTileElements];
  alignas(kVectorAlignment) float own_factors_[kMostWidth];
  alignas(kVectorAlignment) float partner_factors_[kMostWidth];
  AngleDecoder angles_;
  FaultReporter faults_;
  float squares_[kRopeTileElements / kLanes];  // Of each head of the block that is being computed.
  int64_t positions_[AngleRows::kRows];        // Of the block that is being loaded.
  const RopeArgs& args_;
  const TokenRules& rules_;
  FloatType type_;
};

}  // namespace

void launch_rope(const RopeProblem& problem, const Queue& queue) {
  refuse_float64(problem.type);
  RopeArgs args{problem,
                problem.rules.can_be_wrong() ? CardFaultRecord::log_of(problem.faults) : nullptr,
                queue.tile_size(Knob::kRopeTile, problem.tensors[0].dim, kRopeTileElements),
                static_cast<float>(problem.rules.angles.amplitude),
                {}};
  for (int index = 0; index < problem.num_tensors; ++index) {
    args.epsilons[index] = static_cast<float>(problem.tensors[index].norm.epsilon);
  }
  queue.launch<RotateHeads>("rotate_heads", args);
}

}  // namespace rowpool::bang
