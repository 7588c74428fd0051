// What rowpool_rope refuses.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "api/refusals.h"

namespace conformance {
namespace {

using Three = std::array<int64_t, 3>;

template <class Struct>
Struct blank() {
  Struct value{};
  value.size = sizeof(value);
  return value;
}

// A sound call on 2 sequences of 3 tokens, with heads of 8. q has 4 heads. k has 2, a norm and an
// FP8 cache.
class RopeArguments : public OnEveryDevice {
 protected:
  RopeArguments() {
    q = k = blank<rowpool_rope_tensor>();
    q.heads = 4;
    k.heads = 2;
    q.dim = k.dim = 8;
    q.input = q_input.data();
    q.output = q_output.data();
    k.input = k_input.data();
    k.output = k_output.data();
    k.norm = &norm;
    k.cache = &cache;
  }

  void TearDown() override { GetParam().wait(); }

  [[nodiscard]] rowpool_status run(const rowpool_rope_args* given) const {
    return rowpool_rope(queue.context.get(), given, queue.stream.get());
  }

  void use_frequencies() {
    angles = {sizeof(angles), 4, turns.data<uint64_t>(), 0, nullptr, nullptr, 0, 0, 0, 0};
  }

  void use_ragged() {
    positions = blank<rowpool_positions>();
    positions.ragged = &ragged;
    args.batch_size = 1;
    args.length = 6;
  }

  void expect_nothing_happened() const {
    for (const Buffer* written : {&q_output, &k_output, &pages}) {
      EXPECT_EQ(written->read(), Bytes(written->size(), Buffer::kSentinel));
    }
  }

  void expect_count(const std::string& name, int64_t& count, int64_t least, int64_t most) const {
    EXPECT_INVALID(with(count, least - 1, rope), name, " is ", least - 1, "; it must be at least ",
                   least);
    for (const int64_t value : {most + 1, INT64_MAX}) {
      EXPECT_UNSUPPORTED(with(count, value, rope), name, " is ", value, "; the limit is ", most);
    }
  }

  void expect_index_type(const std::string& name, rowpool_dtype& dtype) const {
    for (const rowpool_dtype bad : {0, int{ROWPOOL_FLOAT32}}) {
      EXPECT_INVALID(with(dtype, bad, rope), name, " is ", bad, "; it must be int32 or int64");
    }
  }

  // Of a table or of weights.
  void expect_factor_type(const std::string& name, rowpool_dtype& dtype) {
    for (const rowpool_dtype bad : {0, int{ROWPOOL_INT32}, int{ROWPOOL_FLOAT8_E4M3}}) {
      EXPECT_INVALID(with(dtype, bad, rope), name, " is ", bad, "; it must be a floating-point");
    }
    EXPECT_INVALID(with(dtype, ROWPOOL_FLOAT64, rope), name,
                   " is float64; it must be the data's type, float32");
    args.dtype = ROWPOOL_BFLOAT16;
    EXPECT_INVALID(with(dtype, ROWPOOL_FLOAT16, rope), name,
                   " is float16; it must be the data's type, bfloat16, or float32");
    args.dtype = ROWPOOL_FLOAT32;
  }

  void expect_strides(const std::string& name, const std::string& strides_name,
                      const int64_t*& field, const Three& valid) const {
    for (size_t axis = 0; axis < valid.size(); ++axis) {
      Three strides = valid;
      strides[axis] = -1;
      EXPECT_INVALID(with(field, strides.data(), rope), strides_name, '[', axis, "] is -1");
      strides[axis] = INT64_MAX;
      EXPECT_UNSUPPORTED(with(field, strides.data(), rope), name, " spans ");
    }
  }

  // Larger than the call needs, so that one laid on another reaches no third.
  [[nodiscard]] static Buffer zeros() { return {GetParam(), Bytes(2048)}; }
  [[nodiscard]] static Buffer unwritten() { return {GetParam(), 2048}; }

  const Queue& queue = Queue::shared(GetParam());
  Buffer q_input = zeros(), k_input = zeros(), table = zeros(), sines = zeros(), turns = zeros();
  Buffer places = zeros(), starts = zeros(), weights = zeros(), scales = zeros();
  Buffer q_output = unwritten(), k_output = unwritten(), pages = unwritten();
  Buffer slot_values = zeros();
  rowpool_angles angles{sizeof(angles),  4, nullptr, 0, table.data(), nullptr, 5, 0,
                        ROWPOOL_FLOAT32, 0};
  rowpool_ragged ragged{sizeof(ragged), 2, starts.data(), places.data(), ROWPOOL_INT32,
                        ROWPOOL_INT64};
  rowpool_positions positions{sizeof(positions), places.data(), nullptr, ROWPOOL_INT64, 0,
                              nullptr,           nullptr};
  rowpool_head_norm norm{sizeof(norm), 1e-6, weights.data(), ROWPOOL_FLOAT32, 0};
  rowpool_paged_slots slots{sizeof(slots), slot_values.data(), 2, 4, ROWPOOL_INT64, 0};
  rowpool_paged_cache cache{
      sizeof(cache), pages.data(), nullptr, scales.data<float>(), 2, ROWPOOL_FLOAT8_E4M3, 0};
  std::array<rowpool_rope_tensor, 2> tensors{};
  rowpool_rope_tensor& q = tensors[0];
  rowpool_rope_tensor& k = tensors[1];
  rowpool_rope_args args{
      sizeof(args), tensors.data(), 2,       2, 3, ROWPOOL_FLOAT32, ROWPOOL_PAIRING_HALVES, &angles,
      &positions,   &slots,         nullptr, 0, 0};
  Call rope = [this] { return run(&args); };
};

INSTANTIATE_TEST_SUITE_P(, RopeArguments, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(RopeArguments, Structs) {
  EXPECT_INVALID(rowpool_rope(nullptr, &args, nullptr), "rowpool_rope: context is NULL");
  expect_sized_input("args", args, [&](const rowpool_rope_args* given) { return run(given); });
  const auto expect_field = [&](const char* name, auto*& field) {
    expect_struct_size(name, *field, [&](auto given) { return with(field, given, rope); });
  };
  const auto expect_reserved = [&](const char* name, auto& given) {
    EXPECT_UNSUPPORTED(with(given.reserved, 1, rope), lacks_field(name, given));
  };
  expect_field("angles", args.angles);
  expect_field("positions", args.positions);
  expect_field("slots", args.slots);
  expect_field("tensors[1]: norm", k.norm);
  expect_field("tensors[1]: cache", k.cache);
  expect_reserved("args", args);
  expect_reserved("angles", angles);
  expect_reserved("slots", slots);
  expect_reserved("norm", norm);
  expect_reserved("cache", cache);
  use_ragged();
  expect_field("positions.ragged", positions.ragged);

  EXPECT_INVALID(with(k.size, 8, rope), "tensors[1].size is 8");
  std::array grown = {Grown(q), Grown(k)};
  grown[1].known.heads = -3;
  EXPECT_INVALID(with(args.tensors, &grown[0].known, rope), "tensors[1]: heads is -3");
  args.num_tensors = 1;
  expect_sized_input("tensors", k, [&](auto given) { return with(args.tensors, given, rope); });
}

TEST_P(RopeArguments, TheCall) {
  expect_count("num_tensors", args.num_tensors, 1, ROWPOOL_MAX_ROPE_TENSORS);
  expect_count("batch_size", args.batch_size, 0, ROWPOOL_MAX_COUNT);
  expect_count("length", args.length, 0, ROWPOOL_MAX_COUNT);
  EXPECT_UNSUPPORTED(with(args.length, 1 << 30, rope), "batch_size * length is 2147483648");
  for (const rowpool_dtype dtype : {0, int{ROWPOOL_INT64}, int{ROWPOOL_FLOAT8_E5M2}}) {
    EXPECT_INVALID(with(args.dtype, dtype, rope), "dtype is ", dtype, "; it must be a floating");
  }
  for (const rowpool_pairing pairing : {-1, 2}) {
    EXPECT_INVALID(with(args.pairing, pairing, rope), "pairing is ", pairing);
  }
  EXPECT_INVALID(with(args.angles, nullptr, rope), "positions is set, but angles is NULL");
  EXPECT_INVALID(with(args.slots, nullptr, rope), "tensors[1]: cache is set, but slots is NULL");
  EXPECT_INVALID(with(k.cache, nullptr, rope), "slots is set, but no tensor has a cache");
  args.positions = nullptr;
  EXPECT_INVALID(with(args.angles, nullptr, rope), "tensors[0]: it is rotated, but angles is NULL");
  for (const Device& other : all_devices()) {
    if (other.backend == GetParam().backend && other.index == GetParam().index) continue;
    EXPECT_INVALID(with(args.faults, Queue::shared(other).faults.get(), rope),
                   "faults belongs to device ", other.index);
  }
  expect_nothing_happened();
}

TEST_P(RopeArguments, EmptyTensorsNeedNoPointers) {
  q.input = k.input = positions.values = slots.values = nullptr;
  q.output = k.output = nullptr;
  EXPECT_EQ(with(args.batch_size, 0, rope), ROWPOOL_OK) << rowpool_last_error();
  EXPECT_EQ(with(args.length, 0, rope), ROWPOOL_OK) << rowpool_last_error();
  positions.values = places.data();
  slots.values = slot_values.data();
  q.heads = k.dim = 0;
  k.rotary_offset = ROWPOOL_NOT_ROTATED;
  EXPECT_EQ(rope(), ROWPOOL_OK) << rowpool_last_error();
  expect_nothing_happened();
}

TEST_P(RopeArguments, ATable) {
  expect_count("angles.rotary_dim", angles.rotary_dim, 2, ROWPOOL_MAX_HEAD_DIM);
  EXPECT_INVALID(with(angles.rotary_dim, 3, rope), "angles.rotary_dim is 3; it must be even");
  EXPECT_INVALID(with(angles.amplitude, 2, rope), "angles.amplitude is 2, but it goes with freq");
  expect_count("angles.rows", angles.rows, 0, ROWPOOL_MAX_COUNT);
  expect_count("angles.stride", angles.stride, 4, UINT32_MAX / 4);
  expect_factor_type("angles.dtype", angles.dtype);
  EXPECT_INVALID(with(args.dtype, ROWPOOL_FLOAT64, rope),
                 "angles.dtype is float32; it must be the data's type, float64");
  expect_array("angles.cosines", angles.cosines, 4, rope);
  angles.sines = sines.data();
  expect_aligned("angles.sines", angles.sines, 4, rope);
  expect_count("angles.stride", angles.stride, 2, UINT32_MAX / 4);
  expect_nothing_happened();
}

TEST_P(RopeArguments, Frequencies) {
  use_frequencies();
  const char* both = "angles has both frequencies and a table";
  EXPECT_INVALID(with(angles.cosines, table.data(), rope), both);
  EXPECT_INVALID(with(angles.sines, table.data(), rope), both);
  EXPECT_INVALID(with(angles.rows, 1, rope), both);
  EXPECT_INVALID(with(angles.stride, 4, rope), both);
  EXPECT_INVALID(with(angles.dtype, ROWPOOL_FLOAT32, rope), both);
  for (const double amplitude : {double{NAN}, double{INFINITY}, -1.0, 1e39}) {
    EXPECT_INVALID(with(angles.amplitude, amplitude, rope), "angles.amplitude is ", amplitude);
  }
  expect_aligned("angles.frequencies", angles.frequencies, 8, rope);
  expect_nothing_happened();
}

TEST_P(RopeArguments, Positions) {
  expect_index_type("positions.dtype", positions.dtype);
  expect_array("positions.values", positions.values, 8, rope);
  EXPECT_INVALID(with(positions.axes, -1, rope), "positions.axes is -1");
  EXPECT_UNSUPPORTED(with(positions.axes, 5, rope), "positions.axes is 5; the limit is 4");
  positions.axes = 3;
  EXPECT_INVALID(rope(), "positions.pair_axes is NULL, but there are 3 axes");
  Bytes pair_axes(ROWPOOL_MAX_MULTI_AXIS_DIM);
  positions.pair_axes = pair_axes.data();
  expect_strides("positions.values", "positions.strides", positions.strides, {6, 3, 1});
  EXPECT_INVALID(with(pair_axes[1], 3, rope), "positions.pair_axes[1] is 3, but there are 3 axes");
  use_frequencies();
  EXPECT_UNSUPPORTED(with(angles.rotary_dim, 1026, rope),
                     "with pair_axes, angles.rotary_dim is 1026; the limit is 1024");
  expect_nothing_happened();
}

TEST_P(RopeArguments, RaggedPositions) {
  use_ragged();
  const char* alone = "positions.ragged is set, so its other fields must be 0";
  const Three strides{};
  const uint8_t pair_axes[2] = {};
  EXPECT_INVALID(with(positions.values, places.data(), rope), alone);
  EXPECT_INVALID(with(positions.strides, strides.data(), rope), alone);
  EXPECT_INVALID(with(positions.dtype, ROWPOOL_INT32, rope), alone);
  EXPECT_INVALID(with(positions.axes, 1, rope), alone);
  EXPECT_INVALID(with(positions.pair_axes, pair_axes, rope), alone);
  EXPECT_INVALID(with(args.batch_size, 2, rope), "batch_size is 2; with ragged positions it must");
  expect_count("ragged.count", ragged.count, 0, ROWPOOL_MAX_COUNT);
  expect_index_type("ragged.start_dtype", ragged.start_dtype);
  expect_index_type("ragged.offset_dtype", ragged.offset_dtype);
  expect_array("ragged.starts", ragged.starts, 4, rope);
  expect_array("ragged.offsets", ragged.offsets, 8, rope);
  expect_nothing_happened();
}

TEST_P(RopeArguments, ATensor) {
  expect_count("tensors[0]: heads", q.heads, 0, ROWPOOL_MAX_HEADS);
  expect_count("tensors[1]: dim", k.dim, 0, ROWPOOL_MAX_HEAD_DIM);
  for (const int64_t offset : {int64_t{-2}, int64_t{5}, INT64_MAX}) {
    EXPECT_INVALID(with(q.rotary_offset, offset, rope), "tensors[0]: rotary_offset is ", offset,
                   " and rotary_dim is 4, which do not fit in a head of dim 8");
  }
  EXPECT_INVALID(with(q.dim, 3, rope), "do not fit in a head of dim 3");
  expect_array("tensors[0]: input", q.input, 4, rope);
  expect_array("tensors[0]: output", q.output, 4, rope);
  expect_strides("input", "input_strides", q.input_strides, {96, 32, 8});
  expect_strides("output", "output_strides", q.output_strides, {96, 32, 8});
  for (const auto& [strides, culprit] :
       {std::pair{Three{0, 32, 8}, 0}, {{95, 32, 8}, 95}, {{96, 31, 8}, 31}, {{96, 32, 7}, 7}}) {
    EXPECT_INVALID(with(q.output_strides, strides.data(), rope), "output_strides has ", culprit);
  }
  expect_nothing_happened();
}

TEST_P(RopeArguments, ANorm) {
  for (const double epsilon : {-1.0F, NAN, INFINITY}) {
    EXPECT_INVALID(with(norm.epsilon, epsilon, rope), "tensors[1]: norm.epsilon is ", epsilon,
                   "; it must be finite and at least 0");
  }
  expect_factor_type("norm.dtype", norm.dtype);
  expect_array("norm.weights", norm.weights, 4, rope);
  expect_nothing_happened();
}

TEST_P(RopeArguments, Slots) {
  expect_index_type("slots.dtype", slots.dtype);
  expect_array("slots.values", slots.values, 8, rope);
  expect_count("slots.pages", slots.pages, 0, ROWPOOL_MAX_COUNT);
  expect_count("slots.page_size", slots.page_size, 1, ROWPOOL_MAX_COUNT);
  EXPECT_UNSUPPORTED(with(slots.pages, 1 << 29, rope),
                     "slots.pages * slots.page_size is 2147483648");
  expect_nothing_happened();
}

TEST_P(RopeArguments, ACache) {
  for (const rowpool_dtype dtype : {0, int{ROWPOOL_FLOAT16}, int{ROWPOOL_FLOAT8}, 16}) {
    EXPECT_INVALID(with(cache.dtype, dtype, rope), "tensors[1]: cache.dtype is ", dtype,
                   "; it must be the data's type, float32, or an FP8 type");
  }
  for (const int64_t count : {-1, 3}) {
    EXPECT_INVALID(with(cache.num_scales, count, rope), "cache.num_scales is ", count,
                   "; it must be 0, 1 or the 2 heads");
  }
  EXPECT_INVALID(with(cache.dtype, ROWPOOL_FLOAT32, rope), "is 2, but the cache is not FP8");
  EXPECT_INVALID(with(cache.num_scales, 0, rope), "cache.scales is set, but num_scales is 0");
  expect_array("cache.scales", cache.scales, 4, rope);
  expect_strides("cache.data", "cache.strides", cache.strides, {64, 16, 8});
  const Three crowded = {63, 16, 8};
  EXPECT_INVALID(with(cache.strides, crowded.data(), rope),
                 "cache.strides has 63 for a length of 2");
  args.dtype = angles.dtype = norm.dtype = ROWPOOL_FLOAT64;
  EXPECT_INVALID(rope(), "cache.dtype is 14; it must be the data's type, float64");
  cache = {sizeof(cache), pages.data(), nullptr, nullptr, 0, ROWPOOL_FLOAT64, 0};
  expect_array("cache.data", cache.data, 8, rope);
  expect_nothing_happened();
}

TEST_P(RopeArguments, NothingWrittenMayOverlapAnythingElse) {
  const auto expect_apart_from =
      [&](const std::vector<std::pair<const char*, const Buffer*>>& read) {
        expect_apart("output", q.output, read, rope);
        expect_apart("cache.data", cache.data, read, rope);
      };
  angles.sines = sines.data();
  expect_apart_from({{"k's input", &k_input},
                     {"k's output", &k_output},
                     {"cosines", &table},
                     {"sines", &sines},
                     {"positions", &places},
                     {"slots", &slot_values},
                     {"weights", &weights},
                     {"scales", &scales}});
  use_frequencies();
  use_ragged();
  expect_apart_from({{"frequencies", &turns}, {"starts", &starts}, {"offsets", &places}});
  expect_apart("cache.data", cache.data, {{"q's output", &q_output}}, rope);
  EXPECT_INVALID(with(k.input, q.output, rope), "tensors[0]: output (768 bytes at ", q.output,
                 ") overlaps input (384 bytes at ", q.output, ") of tensors[1]");

  // In place takes the same address and the same strides.
  EXPECT_INVALID(with(q.input, shifted(q.output, 4), rope), ") overlaps input (");
  q.input = q.output;
  const Three transposed = {0, 8, 48};
  EXPECT_INVALID(with(q.input_strides, transposed.data(), rope), ") overlaps input (");
  expect_nothing_happened();
  const Three same = {5, 32, 8};  // The stride of a length of 1 means nothing.
  EXPECT_EQ(with(q.input_strides, same.data(), rope), ROWPOOL_OK) << rowpool_last_error();
}

// Tensors that interleave in one buffer.
class RopeSlices : public RopeArguments {
 protected:
  static constexpr int64_t kBytes = 1 << 16;

  struct Slice {
    int64_t first;  // In bytes.
    int64_t element_bytes;
    std::array<int64_t, 4> shape;
    Three strides;

    [[nodiscard]] std::vector<int64_t> list_bytes() const {
      std::vector<int64_t> bytes;
      for (int64_t head = 0; head < shape[0] * shape[1] * shape[2]; ++head) {
        const int64_t start = (head / shape[2] / shape[1] * strides[0]) +
                              (head / shape[2] % shape[1] * strides[1]) +
                              (head % shape[2] * strides[2]);
        for (int64_t byte = 0; byte < shape[3] * element_bytes; ++byte) {
          bytes.push_back(first + (start * element_bytes) + byte);
        }
      }
      std::sort(bytes.begin(), bytes.end());
      return bytes;
    }
  };

  RopeSlices() {
    args.dtype = ROWPOOL_FLOAT16;
    args.angles = nullptr;
    args.positions = nullptr;
    q.rotary_offset = k.rotary_offset = ROWPOOL_NOT_ROTATED;
    k.norm = nullptr;
    cache.scales = nullptr;
    cache.num_scales = 0;
  }

  int64_t draw(int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  }

  // Its axes nest in any order, with gaps. One that is only read may also overlap itself.
  Slice draw_slice(const std::array<int64_t, 4>& shape, int64_t element_bytes, bool is_written) {
    Slice slice{draw(0, 24) * element_bytes, element_bytes, shape, {}};
    std::array order = {0, 1, 2};
    std::shuffle(order.begin(), order.end(), random);
    int64_t extent = shape[3];
    for (const int axis : order) {
      slice.strides[axis] = draw(is_written ? extent : 0, extent + 12);
      extent += (shape[axis] - 1) * slice.strides[axis];
    }
    return slice;
  }

  // Returns whether they share a byte.
  [[nodiscard]] bool expect_refused_if_shared(const Slice& one, const Slice& other) const {
    const std::vector<int64_t> ones = one.list_bytes();
    const std::vector<int64_t> others = other.list_bytes();
    const bool is_shared = std::any_of(ones.begin(), ones.end(), [&](int64_t byte) {
      return std::binary_search(others.begin(), others.end(), byte);
    });
    if (is_shared) {
      EXPECT_INVALID(rope(), " overlaps ");
    } else {
      EXPECT_EQ(rope(), ROWPOOL_OK) << rowpool_last_error();
    }
    return is_shared;
  }

  Buffer memory{GetParam(), Bytes(kBytes)};
  std::byte* base = memory.data<std::byte>();
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

INSTANTIATE_TEST_SUITE_P(, RopeSlices, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(RopeSlices, AreRefusedExactlyIfTheyShareAByte) {
  constexpr int kTrials = 1000;
  int shared = 0;
  int interleaved = 0;
  k.output = nullptr;
  for (int trial = 0; trial < kTrials && !HasFailure(); ++trial) {
    SCOPED_TRACE(text("trial ", trial));
    for (int64_t* size : {&args.batch_size, &args.length, &slots.pages, &slots.page_size, &q.heads,
                          &k.heads, &q.dim, &k.dim}) {
      *size = draw(1, 3);
    }
    // q's output meets k's input, or k's cache of single bytes.
    const bool is_cache = trial % 2 == 0;
    const Slice one = draw_slice({args.batch_size, args.length, q.heads, q.dim}, 2, true);
    const Slice other = is_cache
                            ? draw_slice({slots.pages, slots.page_size, k.heads, k.dim}, 1, true)
                            : draw_slice({args.batch_size, args.length, k.heads, k.dim}, 2, false);
    q.output = base + one.first;
    q.output_strides = one.strides.data();
    k.input = is_cache ? k_input.data() : base + other.first;
    k.input_strides = is_cache ? nullptr : other.strides.data();
    cache.data = is_cache ? base + other.first : pages.data();
    cache.strides = is_cache ? other.strides.data() : nullptr;
    if (expect_refused_if_shared(one, other)) {
      ++shared;
    } else if (one.first < other.list_bytes().back() && other.first < one.list_bytes().back()) {
      ++interleaved;
    }
  }
  EXPECT_GT(shared, kTrials / 10);
  EXPECT_GT(interleaved, kTrials / 10);
}

TEST_P(RopeSlices, OfAPackedQkvMayTouch) {
  k.cache = nullptr;
  args.slots = nullptr;
  // Rows of all q's heads, then k's, then v's; and a q, a k and a v for each head.
  for (const auto& [strides, q_elements] : {std::pair{Three{192, 64, 8}, 32}, {{288, 96, 24}, 8}}) {
    q.input_strides = q.output_strides = k.input_strides = k.output_strides = strides.data();
    q.input = q.output = base;
    k.input = k.output = base + (2 * int64_t{q_elements});
    EXPECT_EQ(rope(), ROWPOOL_OK) << rowpool_last_error();
    k.input = k.output = shifted(k.output, -2);
    EXPECT_INVALID(rope(), ") overlaps output (");
  }
}

// Only padding is passed, so the cache need not be there.
TEST_P(RopeSlices, OfAnMlaCacheMayTouchWhateverItsSize) {
  slot_values.write(Bytes(slot_values.size(), 0xFF));
  const Three strides = {64 * 576, 576, 0};
  rowpool_paged_cache latent = cache;
  q.heads = k.heads = 1;
  q.dim = 512;
  k.dim = 64;
  q.input = base;
  q.output = k.output = nullptr;
  q.cache = &latent;
  latent.strides = cache.strides = strides.data();
  slots.page_size = 64;
  for (const int64_t num_pages : {1, 1 << 24}) {
    slots.pages = num_pages;
    latent.data = reinterpret_cast<void*>(uintptr_t{1} << 60);
    cache.data = shifted(latent.data, 512);
    EXPECT_EQ(rope(), ROWPOOL_OK) << rowpool_last_error();
    for (const int first : {511, 513}) {
      EXPECT_EQ(with(cache.data, shifted(latent.data, first), rope), ROWPOOL_INVALID_ARGUMENT);
    }
  }
  // These are apart too, but only a search of all their pages could show it.
  const Three wider = {2 * strides[0], 576, 0};
  EXPECT_UNSUPPORTED(with(cache.strides, wider.data(), rope), "too unlike to tell whether");
}

}  // namespace
}  // namespace conformance
