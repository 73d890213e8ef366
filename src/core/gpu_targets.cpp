#include <array>

#include "core/arithmetic.hpp"
#include "core/target.hpp"

namespace kiln {
namespace {

/// Each is 32 bytes deep, and f32 stands for tf32.
constexpr DotInstruction tensor_core(DataType a, DataType b, DataType sums, int depth) {
  return {.a = a, .b = b, .accumulator = sums, .depth = depth, .chains = 4};
}
constexpr std::array hopper_dots{tensor_core(bf16, bf16, f32, 16),       tensor_core(f16, f16, f32, 16),
                                 tensor_core(f32, f32, f32, 8),          tensor_core(s8, s8, s32, 32),
                                 tensor_core(s8, u8, s32, 32),           tensor_core(u8, s8, s32, 32),
                                 tensor_core(u8, u8, s32, 32),           tensor_core(f8_e4m3, f8_e4m3, f32, 32),
                                 tensor_core(f8_e4m3, f8_e5m2, f32, 32), tensor_core(f8_e5m2, f8_e4m3, f32, 32),
                                 tensor_core(f8_e5m2, f8_e5m2, f32, 32)};
/// It has none for fp8.
constexpr std::span ampere_dots = std::span(hopper_dots).first<7>();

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
constexpr std::array gpus{with_pipeline(gpu("sm_90a", BackEnd::ptx, hopper_dots, 1), 227 * kib),
                          gpu("sm_80", BackEnd::ptx, ampere_dots, 1), gpu("opencl", BackEnd::opencl, {}, 16)};

}  // namespace

std::span<const Target> gpu_targets() { return gpus; }

}  // namespace kiln
