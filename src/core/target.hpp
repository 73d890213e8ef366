#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kiln/data_type.hpp"

namespace kiln {

/// The code generator that serves a target.
enum class BackEnd : uint8_t { interpreter, x64, a64, ptx, opencl };

/// A multiply-accumulate instruction: each lane of the accumulator gains `depth` products. One that sums in f16 keeps a
/// sum in each half of the lane.
struct DotInstruction {
  DataType a, b, accumulator;
  int depth;
  /// Independent accumulators that keep every unit busy: latency times units.
  int chains;
  /// How many a core starts in a cycle.
  double rate = 2;
  /// If 2, it takes two words of depth from each of two rows and two columns, in each four lanes: `Op::dot_square`.
  int side = 1;
};

/// A chip as plain data. Schedules are formulas over these numbers.
struct Target {
  std::string_view name;
  BackEnd back_end = BackEnd::interpreter;

  int lanes = 0;       ///< 32-bit lanes in a vector.
  int lane_group = 0;  ///< Shuffles are cheapest inside, or between, aligned groups of this many lanes.
  int vector_registers = 0;
  int mask_registers = 0;       ///< Zero where masks are held in vector registers.
  bool stores_bf16 = false;     ///< One instruction rounds f32 to bf16, and `Op::to_bf16` is there.
  bool divides_slowly = false;  ///< A vector division takes as long as twenty multiplications.
  std::span<const DotInstruction> dots;
  /// Those that work on a CPU's matrix registers, if it has any. They give `ir::matrix_side` vectors of sums.
  std::span<const DotInstruction> matrix_dots;

  // A GPU's lanes are the threads of a warp, and a group is one warp.
  bool is_gpu() const { return back_end == BackEnd::ptx || back_end == BackEnd::opencl; }
  int processors = 1;        ///< Multiprocessors, or compute units.
  int buffer_alignment = 1;  ///< What every buffer's address is a multiple of.

  bool packs_bf16 = false;    ///< One instruction rounds two f32 to bf16.
  bool has_exp2 = false;      ///< One instruction comes close to it.
  bool has_pipeline = false;  ///< A copy engine, and tensor cores that read shared memory.
  bool has_images = false;
  /// A group's lanes can wait for each other without the rest of their thread block, as a shuffle needs.
  bool has_warps = false;
  int64_t shared_bytes = 0;  ///< The most that a thread block may have.

  int64_t cache_line = 64;
  int64_t l1_bytes = 0;  ///< Per core.
  int64_t l2_bytes = 0;  ///< Per core.
  int64_t l3_bytes = 0;  ///< Shared.
  /// A core reads L3 little faster than memory, as across a server's mesh; so keeping a result there gains little.
  bool l3_is_far = false;
};

/// Every CPU target, with typical cache sizes: x86-64's, then AArch64's, each best first. The last is the
/// interpreter's, "any".
std::span<const Target> known_targets();
/// "sm_90a", "sm_80" and "opencl", with a typical count of processors.
std::span<const Target> gpu_targets();
/// Of either kind.
const Target& target_named(std::string_view name);

}  // namespace kiln
