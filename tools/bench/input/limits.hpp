#pragma once

// Input past these is refused, so that a mistake cannot take all the time or memory. docs/bench.md states them.

#include <cstddef>
#include <cstdint>

namespace kiln::bench {

/// The limits on a whole run. A fuzzer lowers them, so that it reaches them.
struct RunLimits {
  /// Repeats count, and so do the cases that --match drops.
  int64_t cases = 10'000'000;
  // A file counts as often as it is included.
  size_t batch_bytes = size_t{256} << 20;
  int64_t batch_files = 100'000;
};

inline constexpr size_t deepest_batch_nesting = 64;
/// Each is searched for every new name.
inline constexpr size_t most_batch_folders = 256;
/// It also bounds a logged call and a .npy header.
inline constexpr size_t longest_token = size_t{64} << 10;
inline constexpr size_t longest_piped_line = size_t{1} << 20;
/// An application's own output shares the log, and its progress bars end no line.
inline constexpr size_t longest_log_line = size_t{64} << 20;
/// Its length times the count of each repetition, which regcomp() writes out.
inline constexpr size_t largest_pattern = 10'000;

}  // namespace kiln::bench
