// Compiled GPU kernels, kept between processes: a driver takes far longer to compile than Kiln takes to emit source.
#pragma once

#include <filesystem>
#include <memory>

#include "runtime/gpu.hpp"
#include "runtime/private_files.hpp"

namespace kiln {

/// As the environment now has it. Empty if the cache is off.
std::filesystem::path disk_cache_folder();

/// The kernel from its entry on disk, or else compiled and stored. No state of the folder makes this fail.
/// A folder or an entry that another user could have written is passed over, with one warning for the process.
std::unique_ptr<GpuKernel> load_or_compile(Gpu& gpu, const codegen::Source& source);

}  // namespace kiln
