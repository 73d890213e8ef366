#pragma once

#include <string>
#include <vector>

#include "core/target.hpp"
#include "ir/program.hpp"

namespace kiln::codegen {

/// A kernel as text for a GPU's driver: PTX, or OpenCL C 1.2.
struct Source {
  struct Argument {
    enum class Kind : uint8_t { buffer, index, f32, s32, f64, image_to_read, image_to_write };

    int slot;  ///< In the parameter array.
    Kind kind;
    std::string name;  ///< In the text.

    size_t bytes() const { return kind == Kind::f32 || kind == Kind::s32 ? 4 : 8; }
  };

  std::string text;
  std::string entry;
  std::vector<Argument> arguments;  ///< In the order that the kernel takes them.
  /// A thread block, or work-group, is this many of the program's groups, each of `Target::lanes` threads.
  int groups_per_block = 1;
  int64_t shared_bytes = 0;         ///< Dynamic shared memory for each block.
  std::vector<ir::TensorMap> maps;  ///< Each is passed by value, after the arguments.
  /// It may start before the stream's last kernel has ended, because it waits for that before it touches a buffer.
  bool starts_early = false;
  bool needs_f64 = false;  ///< Which an OpenCL device may lack.
};

/// Works for any GPU target, on any host. A GPU needs each element that is read or written to be aligned to its size.
Source emit_source(const ir::Program& program, const Target& target);

}  // namespace kiln::codegen
