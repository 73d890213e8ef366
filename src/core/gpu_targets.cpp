#include <array>

#include "core/target.hpp"

namespace kiln {
namespace {

constexpr int64_t kib = 1024;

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

std::span<const Target> gpu_targets() { return gpus; }

}  // namespace kiln
