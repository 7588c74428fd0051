// Rotary position embedding, alone and fused.
#include <optional>
#include <string>

#include "overloads.h"
#include "rotation.h"

namespace rowpool::binding {
namespace {

// An operator that works in place returns nothing. The others always return two tensors, since the
// compiler and vmap take no optional one: an empty tensor stands for a missing k.
template <Result kResult>
auto results(const Tensor& q, const OptionalTensor& new_q, const OptionalTensor& new_k) {
  if constexpr (kResult == Result::kFresh) {
    const auto or_empty = [&](const OptionalTensor& output) {
      return output ? *output : allocate_like("the output", {0}, q);
    };
    return TensorPair(or_empty(new_q), or_empty(new_k));
  }
}

template <Result kResult>
auto rope(int64_t fault_record, bool poll, const Tensor& q, const OptionalTensor& k,
          const OptionalTensor& positions, const OptionalTensor& starts,
          const OptionalTensor& angles, const OptionalTensor& sines,
          std::optional<double> amplitude, const PairAxes& axes, int64_t q_offset, int64_t k_offset,
          bool interleaved, bool inverse) {
  if (!angles) throw std::invalid_argument("cos_sin is None; only fused_rope can do without it");
  Rotation rotation(fault_record, poll, q, interleaved, inverse);
  rotation.set_angles(*angles, sines, amplitude);
  rotation.set_positions(positions, starts, axes);
  const OptionalTensor new_q = rotation.add("q", q, q_offset, kResult);
  const OptionalTensor new_k = k ? rotation.add("k", *k, k_offset, kResult) : std::nullopt;
  rotation.run();
  return results<kResult>(q, new_q, new_k);
}

template <Result kResult>
auto fused_rope(int64_t fault_record, bool poll, const Tensor& q, const OptionalTensor& k,
                const OptionalTensor& positions, const OptionalTensor& starts,
                const OptionalTensor& angles, const OptionalTensor& sines,
                std::optional<double> amplitude, const PairAxes& axes, int64_t q_offset,
                int64_t k_offset, bool interleaved, bool return_k, const OptionalTensor& v,
                const OptionalTensor& q_weight, const OptionalTensor& k_weight, double eps,
                const OptionalTensor& slots, const OptionalTensor& k_cache,
                const OptionalTensor& v_cache, const OptionalTensor& k_scale,
                const OptionalTensor& v_scale) {
  require(angles || !positions, "cos_sin is None, so positions must be None too");
  require(slots || !(k_cache || v_cache), "cache is given, but slots is None");
  require(k_cache || v_cache || !slots, "slots is given, but cache is None");
  require(k || !(k_weight || k_cache), "k is None, but norm.k_weight or cache.k is given");
  require(v || !v_cache, "v is None, but cache.v is given");
  require(k_cache || return_k || !k, "return_k is False, but k has no cache to go to");
  require((k_cache || !k_scale) && (v_cache || !v_scale), "a scale is given without its cache");

  Rotation rotation(fault_record, poll, q, interleaved, /*inverse=*/false);
  if (angles) rotation.set_angles(*angles, sines, amplitude);
  rotation.set_positions(positions, starts, axes);
  if (slots) rotation.set_slots(*slots);
  const OptionalTensor new_q = rotation.add("q", q, q_offset, kResult);
  rotation.normalize("norm.q_weight", q_weight, eps);
  OptionalTensor new_k;
  if (k) {
    const bool is_only_cached = kResult == Result::kInPlace && k_cache && !angles && !k_weight;
    new_k = rotation.add("k", *k, k_offset, return_k && !is_only_cached ? kResult : Result::kNone);
    rotation.normalize("norm.k_weight", k_weight, eps);
    if (k_cache) rotation.cache("cache.k", *k_cache, "cache.k_scale", k_scale);
  }
  if (v && v_cache) {
    rotation.add("v", *v, std::nullopt, Result::kNone);
    rotation.cache("cache.v", *v_cache, "cache.v_scale", v_scale);
  }
  rotation.run();
  return results<kResult>(q, new_q, new_k);
}

template <class Library>
void implement(Library& library) {
  implement_lookup(library, "rope", TORCH_BOX(&rope<Result::kFresh>));
  implement_lookup(library, "rope_in_place", TORCH_BOX(&rope<Result::kInPlace>));
  implement_lookup(library, "fused_rope", TORCH_BOX(&fused_rope<Result::kFresh>));
  implement_lookup(library, "fused_rope_in_place", TORCH_BOX(&fused_rope<Result::kInPlace>));
}

template <class Library>
void define_both_ways(Library& library, const std::string& name, const char* own_arguments) {
  const std::string rest = concat(
      "Tensor? positions, Tensor? starts, Tensor? angles, Tensor? sines, float? amplitude, "
      "int[]? axes, int q_offset, int k_offset, bool interleaved, ",
      own_arguments);
  define_lookup(library, name, "Tensor q, Tensor? k, " + rest + ") -> (Tensor, Tensor)");
  define_lookup(library, name + "_in_place", "Tensor(a!) q, Tensor(b!)? k, " + rest + ") -> ()");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rowpool, library) {
  define_both_ways(library, "rope", "bool inverse");
  define_both_ways(library, "fused_rope",
                   "bool return_k, Tensor? v, Tensor? q_weight, Tensor? k_weight, float eps, "
                   "Tensor? slots, Tensor(c!)? k_cache, Tensor(d!)? v_cache, Tensor? k_scale, "
                   "Tensor? v_scale");
}

ROWPOOL_IMPLEMENT_ON_DEVICES(implement)

}  // namespace rowpool::binding
