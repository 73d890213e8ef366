#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/target.hpp"
#include "ir/program.hpp"

namespace kiln::codegen {

/// What register allocation could not avoid.
struct Spills {
  int total = 0;  ///< Stores to the stack, and uses of what was stored.
  int hot = 0;    ///< Those of vectors, in loops that hold no other loop and carry a vector.
};

/// Position-independent code for a function that takes the fields of `ir::Invocation`, in order.
struct Binary {
  std::vector<uint8_t> bytes;  ///< To be mapped at the start of a page.
  int64_t entry = 0;
  Spills spills;
};

// Both work for any target with a back end, on any host.
Binary compile(const ir::Program& program, const Target& target);
/// The instructions after register allocation, with registers as `name.offset:type`.
std::string listing(const ir::Program& program, const Target& target);

}  // namespace kiln::codegen
