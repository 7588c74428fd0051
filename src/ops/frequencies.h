#pragma once

#include <cstdint>

#include "rowpool/rowpool.h"

// RoPE's frequencies and tables, built on the host. Each checks its arguments before it writes.
namespace rowpool {

int32_t check_rotary_dim(int64_t rotary_dim, const char* name);

// Also gives an amplitude of 0 its meaning.
double check_amplitude(double amplitude, const char* name);

// Returns the amplitude.
double build_frequencies(const rowpool_frequency_rule& rule, uint64_t* frequencies);

void build_table(const uint64_t* frequencies, int64_t rotary_dim, double amplitude, int64_t rows,
                 rowpool_dtype dtype, void* table);

}  // namespace rowpool
