// Asking the processor what it is and what it has.
#pragma once

#include <string>
#include <vector>

#include "core/target.hpp"

namespace kiln {

/// The back end that serves the architecture that Kiln is built for.
#if defined(__x86_64__)
inline constexpr BackEnd host_back_end = BackEnd::x64;
#elif defined(__aarch64__)
inline constexpr BackEnd host_back_end = BackEnd::a64;
#else
inline constexpr BackEnd host_back_end = BackEnd::interpreter;
#endif

/// The targets whose code the chip and the operating system can run, best first, with what is particular to the chip.
std::vector<Target> processor_targets();
std::string processor_name();

/// Linux lends a process the matrix registers only once it has asked. That makes every signal frame larger for good.
bool request_matrix_registers();

struct ArmFeatures {
  bool fp16 = false, dot = false, i8mm = false, bf16 = false;  ///< Of NEON.
  int sve_bits = 0;
  bool sve_i8mm = false, sve_bf16 = false;
};

/// What `processor_targets` gives on such a chip. SVE code serves only the vector length that it was made for.
std::vector<Target> arm_targets(const ArmFeatures& features);

}  // namespace kiln
