#include "core/target.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "core/arithmetic.hpp"
#include "core/check.hpp"

namespace kiln {
namespace {

constexpr DotInstruction fused{.a = f32, .b = f32, .accumulator = f32, .depth = 1, .chains = 10};
constexpr DotInstruction multiply_and_add{.a = s32, .b = s32, .accumulator = s32, .depth = 1, .chains = 2, .rate = 0.5};
constexpr DotInstruction halves{.a = s16, .b = s16, .accumulator = s32, .depth = 2, .chains = 4, .rate = 1};
constexpr DotInstruction fused_halves{.a = s16, .b = s16, .accumulator = s32, .depth = 2, .chains = 10};
constexpr DotInstruction bytes{.a = u8, .b = s8, .accumulator = s32, .depth = 4, .chains = 10};
constexpr DotInstruction exchanged_bytes{.a = s8, .b = u8, .accumulator = s32, .depth = 4, .chains = 10};
constexpr DotInstruction bf16_pairs{.a = bf16, .b = bf16, .accumulator = f32, .depth = 2, .chains = 12};

constexpr DotInstruction long_product(DataType type) {
  return {.a = type, .b = type, .accumulator = type, .depth = 1, .chains = 5, .rate = type == f64 ? 1 : 0.125};
}

/// Those, after the products of single numbers that every CPU has.
template <class... Deeper>
constexpr auto with(Deeper... deeper) {
  return std::array{fused, multiply_and_add, long_product(f64), long_product(s64), long_product(u64), deeper...};
}

constexpr DotInstruction on_matrices(DataType a, DataType b) {
  const bool floats = a == bf16;
  return {.a = a, .b = b, .accumulator = floats ? f32 : s32, .depth = floats ? 32 : 64, .chains = 4, .rate = 1};
}

constexpr auto single_products = with();
constexpr auto without_vnni = with(halves);
constexpr auto with_vnni = with(fused_halves, bytes, exchanged_bytes);
constexpr auto with_bf16 = with(fused_halves, bytes, exchanged_bytes, bf16_pairs);
constexpr std::array amx_dots{on_matrices(bf16, bf16), on_matrices(u8, s8), on_matrices(s8, s8), on_matrices(u8, u8),
                              on_matrices(s8, u8)};

constexpr Target x64(std::string_view name, int lanes, std::span<const DotInstruction> dots,
                     std::span<const DotInstruction> matrix_dots = {}) {
  const bool is_wide = lanes == 16;
  return {.name = name,
          .back_end = BackEnd::x64,
          .lanes = lanes,
          .lane_group = 4,
          .vector_registers = is_wide ? 32 : 16,
          .mask_registers = is_wide ? 7 : 0,
          .stores_bf16 = dots.back().a == bf16,
          .dots = dots,
          .matrix_dots = matrix_dots,
          .l1_bytes = (matrix_dots.empty() ? 32 : 48) * kib,
          .l2_bytes = (!matrix_dots.empty() ? 2048
                       : is_wide            ? 1024
                                            : 512) *
                      kib,
          .l3_bytes = (is_wide ? 32768 : 16384) * kib,
          .l3_is_far = !matrix_dots.empty()};
}

constexpr DotInstruction byte_dot(DataType a, DataType b) {
  return {.a = a, .b = b, .accumulator = s32, .depth = 4, .chains = 8};
}

constexpr DotInstruction squared(DotInstruction dot) {
  dot.depth *= 2;
  dot.side = 2;
  return dot;
}

// Neoverse cores have 256 or 512 bits of multipliers, and each instruction below runs on all of them.
constexpr DotInstruction f16_pairs{.a = f16, .b = f16, .accumulator = f16, .depth = 2, .chains = 10};
constexpr std::array arm_dots = with(f16_pairs, byte_dot(s8, s8), byte_dot(u8, u8), byte_dot(u8, s8), byte_dot(s8, u8),
                                     squared(byte_dot(s8, s8)), squared(byte_dot(u8, u8)), squared(byte_dot(u8, s8)),
                                     squared(byte_dot(s8, u8)), bf16_pairs, squared(bf16_pairs));

/// Each extension has the rows of those before it, and adds some.
constexpr size_t on_neon = single_products.size();
constexpr size_t with_fp16 = on_neon + 1;
constexpr size_t with_dotprod = with_fp16 + 2;
constexpr size_t with_i8mm = with_dotprod + 6;

/// SVE's permutes work across the whole vector.
constexpr Target a64(std::string_view name, size_t dots, int sve_bits = 0) {
  const int lanes = std::max(4, sve_bits / 32);
  return {.name = name,
          .back_end = BackEnd::a64,
          .lanes = lanes,
          .lane_group = lanes,
          .vector_registers = 32,
          .mask_registers = sve_bits > 0 ? 7 : 0,
          .stores_bf16 = dots == arm_dots.size(),
          .divides_slowly = true,
          .dots = std::span(arm_dots).first(dots),
          .l1_bytes = (dots == on_neon ? 32 : 64) * kib,
          .l2_bytes = (dots == on_neon ? 512 : 1024) * kib,
          .l3_bytes = 32768 * kib};
}

constexpr std::array targets{
    x64("amx", 16, with_bf16, amx_dots),
    x64("avx512_bf16", 16, with_bf16),
    x64("avx512_vnni", 16, with_vnni),
    x64("avx512", 16, without_vnni),
    x64("avx2_vnni", 8, with_vnni),
    x64("avx2", 8, without_vnni),
    a64("sve512", arm_dots.size(), 512),
    a64("sve256", arm_dots.size(), 256),
    a64("sve128", arm_dots.size(), 128),
    a64("neon_bf16", arm_dots.size()),
    a64("neon_i8mm", with_i8mm),
    a64("neon_dot", with_dotprod),
    a64("neon_fp16", with_fp16),
    a64("neon", on_neon),
    Target{.name = "any",
           .back_end = BackEnd::interpreter,
           .lanes = 16,
           .lane_group = 4,
           .vector_registers = 32,
           .dots = single_products,
           .l1_bytes = 32 * kib,
           .l2_bytes = 512 * kib,
           .l3_bytes = 16384 * kib},
};

}  // namespace

std::span<const Target> known_targets() { return targets; }

const Target& target_named(std::string_view name) {
  std::string names;
  for (const std::span<const Target> kind : {known_targets(), gpu_targets()}) {
    for (const Target& target : kind) {
      if (target.name == name) return target;
      names += (names.empty() ? "" : ", ") + std::string(target.name);
    }
  }
  reject("there is no target named '{}'; the targets are {}", name, names);
}

}  // namespace kiln
