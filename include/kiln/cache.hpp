#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace kiln {

// Compiled kernels are shared between plans through one cache, which drops the least recently used first.
// A plan keeps its own kernels alive, whatever the cache does. GPU kernels are also kept on disk, under
// `KILN_CACHE_DIR`; nothing here affects those files.

struct CacheStatistics {
  int64_t budget_bytes = 0;
  int64_t used_bytes = 0;
  int64_t kernels = 0;
  int64_t hits = 0;
  int64_t misses = 0;
};

/// The default is 64 MiB. Zero turns the cache off.
void set_cache_budget(int64_t bytes);
void clear_cache();
CacheStatistics cache_statistics();

}  // namespace kiln
#pragma GCC visibility pop
