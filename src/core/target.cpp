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

constexpr DotInstruction widening(DataType type) {
  return {.a = type, .b = type, .accumulator = f32, .depth = 1, .chains = 4};
}
constexpr DotInstruction tensor_core(DataType type) {
  return {.a = type, .b = type, .accumulator = f32, .depth = 16, .chains = 4};
}
constexpr std::array widening_fma{widening(f32), widening(bf16), widening(f16)};
constexpr std::array tensor_cores{widening(f32), tensor_core(bf16), tensor_core(f16)};

constexpr Target gpu(std::string_view name, BackEnd back_end, std::span<const DotInstruction> dots,
                     int buffer_alignment) {
  return {.name = name,
          .back_end = back_end,
          .lanes = 32,
          .lane_group = 1,
          .vector_registers = 255,
          .dots = dots,
          .processors = 108,
          .buffer_alignment = buffer_alignment,
          .packs_bf16 = back_end == BackEnd::ptx,
          .has_exp2 = back_end == BackEnd::ptx,
          .has_images = back_end == BackEnd::opencl,
          .has_warps = back_end == BackEnd::ptx,
          .shared_bytes = back_end == BackEnd::ptx ? 99 * kib : 29 * kib,
          .cache_line = 128};
}
constexpr Target with_pipeline(Target target, int64_t shared_bytes) {
  target.has_pipeline = true;
  target.shared_bytes = shared_bytes;
  return target;
}
constexpr std::array gpus{with_pipeline(gpu("sm_90a", BackEnd::ptx, tensor_cores, 1), 227 * kib),
                          gpu("sm_80", BackEnd::ptx, tensor_cores, 1),
                          gpu("opencl", BackEnd::opencl, widening_fma, 16)};

}  // namespace

std::span<const Target> known_targets() { return targets; }
std::span<const Target> gpu_targets() { return gpus; }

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
