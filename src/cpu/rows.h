#pragma once

#include <cstdint>
#include <type_traits>

#include "core/types.h"

// Vector code for one row, for callers that are compiled for no particular instruction set.
// Of two types, both are float64 or neither is.
namespace rowpool::cpu {

template <class Scalar>
constexpr FloatType kScalarType =
    std::is_same_v<Scalar, double> ? FloatType::kFloat64 : FloatType::kFloat32;

// Decodes, scales and rounds to nearest. It may work in place.
using ConvertRow = void (*)(const void* from, void* to, int32_t dim, double scale);
ConvertRow row_converter(FloatType from, FloatType to);

// The dot product, once the elements of `right` are clamped to the magnitude `limit`.
using MultiplyRows = double (*)(const void* left, const void* right, int32_t dim, float limit);
MultiplyRows row_multiplier(FloatType left, FloatType right);

}  // namespace rowpool::cpu
