#include "conformance/harness/selection.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <sstream>

#include "conformance/harness/tester.h"

namespace conformance {
namespace {

using Random = std::mt19937_64;

int64_t offset_of(const Strides& strides, int64_t layer, int64_t row, int64_t column) {
  return (layer * strides[0]) + (row * strides[1]) + (column * strides[2]);
}

std::string describe(const Selection& member) {
  using testing::PrintToString;
  std::ostringstream text;
  text << '[' << member.outer << ", " << member.rows << ", " << member.inner << "] of "
       << member.element_bytes << " bytes; " << member.num_ids << ' ' << name_of(member.id_dtype)
       << " ids, stride " << member.id_stride.value_or(1) << "; input shift " << member.input_shift
       << ", strides " << PrintToString(member.input_strides) << "; output shift "
       << member.output_shift << ", strides " << PrintToString(member.output_strides);
  return text.str();
}

// One member's inputs, on the host and on the device.
struct Inputs {
  Inputs(const Device& device, const Selection& member, Random& random)
      : id_stride(member.id_stride.value_or(1)),
        bytes(member.input_bytes()),
        // Between the ids lie bad ones.
        stored_ids(member.num_ids == 0 ? 0 : ((member.num_ids - 1) * id_stride) + 1, -3) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&bytes[at], &word, std::min(sizeof(word), bytes.size() - at));
    }
    for (int64_t position = 0; position < member.num_ids; ++position) {
      stored_ids[position * id_stride] =
          static_cast<int64_t>(random() % std::max<int64_t>(member.rows, 1));
    }
    for (const auto [position, id] : member.fixed_ids) stored_ids.at(position * id_stride) = id;
    input = Buffer(device, bytes, member.input_shift);
    ids = Buffer(device, encode_integers(member.id_dtype, stored_ids),
                 member.input_shift % 4 * bytes_of(member.id_dtype));
  }

  [[nodiscard]] int64_t id(int64_t position) const { return stored_ids[position * id_stride]; }

  int64_t id_stride;
  Bytes bytes;
  Integers stored_ids;
  Buffer input, ids;
};

// Does the selection on the host, and lists its bad ids.
void reference_select(const Selection& member, int64_t index, const Inputs& inputs, uint8_t* output,
                      Faults& faults) {
  for (int64_t position = 0; position < member.num_ids && member.output_bytes() > 0; ++position) {
    const int64_t id = inputs.id(position);
    const bool is_bad = id < 0 || id >= member.rows;
    if (is_bad) {
      faults.push_back(
          {0, 0, ROWPOOL_OPERATOR_INDEX_SELECT, ROWPOOL_FAULT_ID, index, position, id, {}});
    }
    for (int64_t layer = 0; layer < member.outer; ++layer) {
      for (int64_t column = 0; column < member.inner; ++column) {
        uint8_t* to = output + member.output_at(layer, position, column);
        if (is_bad) {
          std::fill_n(to, member.element_bytes, 0);
        } else {
          std::copy_n(&inputs.bytes[member.input_at(layer, id, column)], member.element_bytes, to);
        }
      }
    }
  }
}

// `outputs` has a buffer for each member, or one for all.
void check_group(const Device& device, const std::vector<Selection>& group,
                 const std::vector<Buffer>& outputs) {
  const bool shared = outputs.size() < group.size();
  std::vector<Bytes> expected;
  expected.reserve(outputs.size());
  for (const Buffer& output : outputs) expected.emplace_back(output.size(), Buffer::kSentinel);
  Random random(group.size() + outputs.at(0).size());
  std::vector<Inputs> inputs;
  std::vector<rowpool_selection> selections;
  Faults faults;
  for (const Selection& member : group) {
    const auto index = static_cast<int64_t>(inputs.size());
    const int64_t buffer = shared ? 0 : index;
    const int64_t start = shared ? member.output_shift : 0;
    const Inputs& made = inputs.emplace_back(device, member, random);
    selections.push_back(
        member.on(made.input.data(), made.ids.data(), outputs[buffer].data<uint8_t>() + start));
    reference_select(member, index, made, expected[buffer].data() + start, faults);
  }

  const Queue& queue = Queue::shared(device);
  ASSERT_TRUE(reports_one_of(queue, faults, index_select(queue, selections)));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (device.is_cpu() && !faults.empty()) {
      std::fill(expected[index].begin(), expected[index].end(), Buffer::kSentinel);
    }
    ASSERT_TRUE(same_bytes(outputs[index].read(), expected[index]))
        << "in output " << index << ": " << describe(group[index]);
  }
}

std::string describe(const std::vector<Selection>& group) {
  return "a group of " + std::to_string(group.size()) + " that starts with " +
         describe(group.at(0));
}

}  // namespace

int64_t Selection::input_at(int64_t layer, int64_t row, int64_t column) const {
  return element_bytes *
         offset_of(input_strides.value_or(Strides{rows * inner, inner, 1}), layer, row, column);
}

int64_t Selection::output_at(int64_t layer, int64_t position, int64_t column) const {
  return element_bytes * offset_of(output_strides.value_or(Strides{num_ids * inner, inner, 1}),
                                   layer, position, column);
}

int64_t Selection::input_bytes() const {
  return outer * rows * inner == 0 ? 0 : input_at(outer - 1, rows - 1, inner - 1) + element_bytes;
}

int64_t Selection::output_bytes() const {
  if (outer * num_ids * inner == 0) return 0;
  return output_at(outer - 1, num_ids - 1, inner - 1) + element_bytes;
}

rowpool_selection Selection::on(const void* input, const void* ids, void* output) const {
  return {sizeof(rowpool_selection),
          outer,
          rows,
          inner,
          element_bytes,
          input,
          input_strides ? input_strides->data() : nullptr,
          ids,
          num_ids,
          pointer_to(id_stride),
          id_dtype,
          output,
          output_strides ? output_strides->data() : nullptr};
}

rowpool_status index_select(const Queue& queue, const std::vector<rowpool_selection>& selections) {
  return noted(rowpool_index_select(queue.context.get(), selections.data(),
                                    static_cast<int64_t>(selections.size()), queue.faults.get(),
                                    queue.stream.get()));
}

void check_selections(const Device& device, const std::vector<Selection>& group) {
  check_problem(describe(group), [&] {
    std::vector<Buffer> outputs;
    outputs.reserve(group.size());
    for (const Selection& member : group) {
      outputs.emplace_back(device, member.output_bytes(), member.output_shift);
    }
    check_group(device, group, outputs);
  });
}

void check_interleaved(const Device& device, const std::vector<Selection>& group) {
  int64_t bytes = 0;
  for (const Selection& member : group) {
    bytes = std::max(bytes, member.output_shift + member.output_bytes());
  }
  check_problem(describe(group), [&] { check_group(device, group, {Buffer(device, bytes)}); });
}

}  // namespace conformance
