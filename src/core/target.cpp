#include "core/target.hpp"

#include <array>
#include <string>

#include "core/check.hpp"

namespace kiln {
namespace {

constexpr int64_t kib = 1024;
constexpr std::array fma_only{DotInstruction{.a = f32, .b = f32, .accumulator = f32, .depth = 1, .chains = 10}};

constexpr std::array targets{
    Target{.name = "avx512",
           .back_end = BackEnd::x64,
           .lanes = 16,
           .lane_group = 4,
           .vector_registers = 32,
           .mask_registers = 7,
           .dots = fma_only,
           .l1_bytes = 32 * kib,
           .l2_bytes = 1024 * kib,
           .l3_bytes = 32768 * kib},
    Target{.name = "avx2",
           .back_end = BackEnd::x64,
           .lanes = 8,
           .lane_group = 4,
           .vector_registers = 16,
           .dots = fma_only,
           .l1_bytes = 32 * kib,
           .l2_bytes = 512 * kib,
           .l3_bytes = 16384 * kib},
    Target{.name = "any",
           .back_end = BackEnd::interpreter,
           .lanes = 16,
           .lane_group = 4,
           .vector_registers = 32,
           .dots = fma_only,
           .l1_bytes = 32 * kib,
           .l2_bytes = 512 * kib,
           .l3_bytes = 16384 * kib},
};

}  // namespace

std::span<const Target> known_targets() { return targets; }

const Target& target_named(std::string_view name) {
  std::string names;
  for (const Target& target : targets) {
    if (target.name == name) return target;
    names += (names.empty() ? "" : ", ") + std::string(target.name);
  }
  reject("there is no target named '{}'; the targets are {}", name, names);
}

}  // namespace kiln
