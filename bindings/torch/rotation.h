#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "call.h"

namespace rowpool::binding {

using PairAxes = std::optional<std::vector<int64_t>>;

void check_turns(const Tensor& turns, double amplitude);

enum class Result { kFresh, kInPlace, kNone };

// One call of rowpool_rope, put together piece by piece. Its structs point into it.
class Rotation {
 public:
  Rotation(int64_t fault_record, bool poll, const Tensor& q, bool interleaved, bool inverse);
  Rotation(const Rotation&) = delete;
  Rotation& operator=(const Rotation&) = delete;

  // With an amplitude, `angles` holds turns. Else it is the table, or with `sines` its cosines.
  void set_angles(const Tensor& angles, const OptionalTensor& sines,
                  std::optional<double> amplitude);

  // With `starts`, `positions` holds each sequence's offset.
  void set_positions(const OptionalTensor& positions, const OptionalTensor& starts,
                     const PairAxes& axes);

  // The calls of `normalize` and `cache` that follow are for this tensor. Returns its output.
  OptionalTensor add(const char* name, const Tensor& input, std::optional<int64_t> rotary_offset,
                     Result result);
  void normalize(const char* name, const OptionalTensor& weights, double epsilon);
  void set_slots(const Tensor& slots);
  void cache(const char* name, const Tensor& pages, const char* scale_name,
             const OptionalTensor& scale);
  void run() const;

 private:
  struct Operand {
    const char* name = nullptr;
    ThreeStrides from{};
    ThreeStrides to{};
    rowpool_head_norm norm{};
    rowpool_paged_cache cache{};
    OptionalTensor staged;  // A copy of an input whose last stride is not 1.
  };

  void check_device(const Tensor& tensor, const char* name) const;
  void check_like_q(const Tensor& tensor, const char* name) const;
  rowpool_dtype integer_dtype(const Tensor& tensor, const char* name) const;

  // Of a table or of weights.
  rowpool_dtype factor_dtype(const Tensor& tensor, const char* name) const;
  rowpool_dtype cache_dtype(ScalarType type, const char* name) const;
  const void* contiguous_data(const Tensor& tensor);
  void set_table(const Tensor& table, const OptionalTensor& sines);
  void set_ragged(const Tensor& starts, const OptionalTensor& offsets);
  void set_axes(const std::vector<int64_t>& axes, int64_t count);

  Call call_;
  const Tensor& q_;
  ScalarType type_;
  rowpool_rope_args args_ = sized<rowpool_rope_args>();
  rowpool_angles angles_ = sized<rowpool_angles>();
  rowpool_positions positions_ = sized<rowpool_positions>();
  rowpool_ragged ragged_ = sized<rowpool_ragged>();
  rowpool_paged_slots slots_ = sized<rowpool_paged_slots>();
  ThreeStrides position_strides_{};
  std::vector<uint8_t> pair_axes_;
  std::array<rowpool_rope_tensor, 3> tensors_{};
  std::array<Operand, 3> operands_;
  std::vector<Tensor> copies_;
};

}  // namespace rowpool::binding
