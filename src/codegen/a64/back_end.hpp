// AArch64 with NEON, or with SVE at one vector length. Kernels follow AAPCS64.
#pragma once

#include <array>
#include <string>

#include "codegen/machine.hpp"

namespace kiln::codegen::a64 {

/// The hardware number of each general register. The allocator has the caller-saved ones, the arguments first, and
/// then the callee-saved. The last four are the encoder's.
inline constexpr std::array general_registers{0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14,
                                              19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 15, 16, 17, 31};
inline constexpr int first_callee_saved = 15;
inline constexpr int pool_base = 25;
inline constexpr int spare_data = 26;
inline constexpr int spare_address = 27;
inline constexpr int stack_pointer = 28;

/// A function must keep the low halves of v8 to v15, so they come last.
inline constexpr int first_callee_saved_vector = 24;
constexpr int vector_register(int id) { return id < 8 ? id : id < first_callee_saved_vector ? id + 8 : id - 16; }

/// Only p0 to p7 can govern an instruction, and the last of them stays all true.
inline constexpr int all_true = 7;

inline PerBank<int> registers(const Target& target) {
  return {pool_base, target.vector_registers, target.mask_registers};
}

Code select_instructions(const ir::Program& program, const Target& target);
/// Joins allocated loads and stores into pairs, and with the steps of their pointers.
void combine_accesses(AllocatedCode& code);
/// If there are `starts`, they get where each instruction begins, and where the last ends.
Binary encode(const AllocatedCode& code, const Target& target, std::vector<int64_t>* starts = nullptr);
/// Each line ends with its instructions' words.
std::string print(const AllocatedCode& code, const Target& target);

}  // namespace kiln::codegen::a64
