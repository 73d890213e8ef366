#include <cstdlib>

namespace {

/// No test reads or writes the user's kernels. Those that need a disk cache choose a folder of their own.
[[gnu::constructor]] void turn_disk_cache_off() { setenv("KILN_CACHE_DIR", "", 1); }

}  // namespace
