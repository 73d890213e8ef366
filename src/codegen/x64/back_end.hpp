// x86-64 with AVX2, FMA and F16C, or with AVX-512 F, DQ, BW and VL. Kernels follow the System V ABI.
#pragma once

#include <array>
#include <string>

#include "codegen/machine.hpp"

namespace kiln::codegen::x64 {

/// The hardware number of each general register that the allocator may use: the four arguments, the other
/// caller-saved ones, then the callee-saved. rax is left out, as scratch for the encoder.
inline constexpr std::array general_registers{7, 6, 2, 1, 8, 9, 10, 11, 3, 5, 12, 13, 14, 15};
inline constexpr int first_callee_saved = 8;
/// k0 cannot be a predicate.
inline constexpr int first_mask_register = 1;

inline PerBank<int> registers(const Target& target) {
  return {general_registers.size(), target.vector_registers, target.mask_registers};
}

Code select_instructions(const ir::Program& program, const Target& target);
Binary encode(const AllocatedCode& code);
std::string print(const AllocatedCode& code);

}  // namespace kiln::codegen::x64
