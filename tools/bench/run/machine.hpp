#pragma once

// What the machine has, and how fast it can go.

#include <cstdint>

#include "kiln/tensor.hpp"

namespace kiln::bench {

int64_t physical_memory_bytes();
/// A working set this large leaves nothing useful in any cache from one pass to the next.
int64_t uncached_bytes();

/// The best rate of f32 multiply-adds seen in about `budget_ms`, with the instructions that Kiln may use. In GFLOP/s.
double probe_arithmetic(int threads, double budget_ms);
/// The best rate of reading `bytes` again and again, in GB/s.
double probe_bandwidth(int threads, int64_t bytes);

/// About how many cache lines hold any of its elements.
double cache_lines_of(const Tensor& tensor);

}  // namespace kiln::bench
