#pragma once

#include <string>
#include <vector>

#include "core/target.hpp"
#include "ir/program.hpp"

namespace kiln::codegen {

/// A kernel as text for a GPU's driver: PTX, or OpenCL C 1.2. It is launched over one dimension.
struct Source {
  struct Argument {
    int slot;        ///< In the parameter array.
    bool is_buffer;  ///< A pointer to global memory; otherwise a 64-bit integer.
  };

  std::string text;
  std::string entry;
  std::vector<Argument> arguments;  ///< In the order that the kernel takes them.
  /// A thread block, or work-group, is this many of the program's groups, each of `Target::lanes` threads.
  int groups_per_block = 1;
  int64_t shared_bytes = 0;         ///< Dynamic shared memory for each block.
  std::vector<ir::TensorMap> maps;  ///< Each is passed by value, after the arguments.
};

/// Works for any GPU target, on any host. A GPU needs each element that is read or written to be aligned to its size.
Source emit_source(const ir::Program& program, const Target& target);

}  // namespace kiln::codegen
