// What a primitive hands to the runtime: kernels to launch in order, and how to turn a call into their parameters.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/plan.hpp"
#include "runtime/compiled_kernel.hpp"
#include "runtime/overlap.hpp"
#include "runtime/verbose.hpp"

namespace kiln {

/// The entries of a kernel's parameter array. The buffers come first, in the order of `Arguments`.
namespace slot {
inline constexpr int src = 0, weights = 1, bias = 2, dst = 3;
inline constexpr int src_scales = 4, weights_scales = 5, dst_scales = 6;
inline constexpr int src_zero_points = 7, weights_zero_points = 8, dst_zero_points = 9;
inline constexpr int computed_scales = 10, rounding_seed = 11, group_ends = 12;
inline constexpr int s8s8_compensation = 13, zero_point_compensation = 14;
inline constexpr int src1 = 15, src1_scales = 16, condition = 17, mean = 18, variance = 19;
inline constexpr int query = 20, key = 21, value = 22, mask = 23, key_lengths = 24, block_table = 25;
inline constexpr int depthwise_weights = 26, depthwise_bias = 27;
inline constexpr int depthwise_weights_scales = 28, depthwise_dst_scales = 29;
/// The roles from `Role::src_state` on have slots in their own order.
inline constexpr int first_of_training = 30;
inline constexpr int roles = static_cast<int>(Role::attention_gradient) + 1;
/// `Arguments::workspace`'s memory.
inline constexpr int saved = first_of_training + roles - static_cast<int>(Role::src_state);
inline constexpr int shared_scratch = saved + 1;

constexpr int of(Role role) {
  constexpr std::array first{src,  weights,           bias,          dst, src1, condition, variance, query, key, value,
                             mask, depthwise_weights, depthwise_bias};
  const auto number = static_cast<size_t>(role);
  return number < first.size() ? first[number] : first_of_training + static_cast<int>(number - first.size());
}

/// Some of the buffers' slots.
using Set = uint64_t;
constexpr Set bit(int buffer) { return Set{1} << buffer; }

/// Dimension `axis` of a tensor with run-time dimensions, for the roles up to `dst`.
constexpr int dim(Role role, int axis) { return shared_scratch + 1 + static_cast<int>(role) * max_rank + axis; }
inline constexpr int first_post_op_input = dim(Role::dst, max_rank);
inline constexpr int most_post_op_inputs = 64;
inline constexpr int first_source = first_post_op_input + most_post_op_inputs;
inline constexpr int most_sources = 256;
/// Where an entry of `Plan::State::temporaries` is: its address, or on OpenCL how many `scratch_alignment`s it is from
/// the start of the shared scratch memory.
inline constexpr int first_temporary = first_source + most_sources;
inline constexpr int most_temporaries = 8;
/// Which turn each of the nested loops over launches is at.
inline constexpr int first_turn = first_temporary + most_temporaries;
inline constexpr int most_loops = 4;
inline constexpr int count = first_turn + most_loops;
/// The host never knows these. A kernel finds them for itself, and binds them in the program that it encloses.
inline constexpr int expert = count, first_row = count + 1, rows = count + 2;
}  // namespace slot

using Parameters = std::array<int64_t, slot::count>;

/// The widest access of a GPU's lane.
inline constexpr int wide_alignment = 16;
/// Two cache lines, since chips fetch them in pairs.
inline constexpr int64_t scratch_alignment = 128;

struct Launch {
  std::shared_ptr<const CompiledKernel> kernel;
  int threads = 1;  ///< On a GPU, the groups that it has work for; more or fewer give the same result.
  /// With more than one, a thread that has run its own groups takes those that others have not begun. That is worth
  /// its cost only for long launches, where it keeps one slow core from holding up the rest.
  int groups_per_thread = 1;
  /// If there is one, it runs instead unless every buffer is aligned to `wide_alignment`.
  std::shared_ptr<const CompiledKernel> unaligned;
  int unaligned_threads = 0;

  /// It runs only if this run-time size is in the range. The others have launches of their own.
  struct Range {
    ir::Product size;
    int64_t least = 0, most = 0;
  };
  Range only_for;

  /// It ends a loop that began `length` launches before the next, and whose turns are counted in `slot`.
  struct Loop {
    int slot;
    int64_t turns;
    size_t length;
  };
  std::vector<Loop> ends;  ///< Innermost first.
};

/// Where a primitive's buffers are, if it is part of another's plan.
struct Placement {
  /// Gives a program that uses that plan's slots.
  std::function<ir::Program(const ir::Program&, const Target&)> move;
  bool is_aligned = true;  ///< Each is a multiple of `wide_alignment` into one of those.
  bool is_fixed = true;    ///< None moves with a loop's turns.
  int loops = 0;           ///< That it is inside.
};

/// What passes through `Arguments::workspace`.
struct Saved {
  int64_t bytes = 0;
  uint64_t mark = 0;  ///< Of all that decides its contents' meaning. 0 if there is none.
  bool is_read = false;
};

/// What depends on the sizes of one call.
struct Workload {
  int threads = 0;       ///< The most that are worth waking. Zero if there is nothing to write.
  slot::Set unread = 0;  ///< A bit for each buffer slot that may be null.
};

struct Plan::State {
  std::string name;
  std::string_view operation;
  std::array<std::optional<Tensor>, slot::roles> tensors;  ///< By role.
  std::vector<Tensor> post_op_inputs;
  std::vector<Tensor> sources;
  Device device = Device::cpu();
  slot::Set buffers = 0;  ///< A bit for each buffer slot that the kernels use.

  Workload workload;
  /// With run-time dimensions, replaces `workload`: checks the call's, and writes them to their slots.
  std::function<Workload(const Arguments&, Parameters&)> bind_dims;

  std::vector<Launch> launches;
  int64_t shared_bytes = 0;     ///< Scratch memory that passes from one launch to the next.
  int64_t workspace_bytes = 0;  ///< Scratch memory for each thread.
  /// More of what is shared: the bytes of each tensor whose size depends on the call.
  std::vector<ir::Product> temporaries;

  /// While kernels are being added: if there is one, `make_launch` compiles what this makes of each program.
  std::function<ir::Program(const ir::Program&, const Target&)> enclose;

  Placement placement;
  Saved saved;

  // Only a caller's plan has these, and a part of one does not.
  BufferRegions regions;
  Tuning tuning;
  std::string tuned_problem;                  ///< Its name in a tuning file, if the caller gave the tuning.
  std::shared_ptr<const LogEntry> log_entry;  ///< If its calls are logged.

  std::optional<Tensor>& tensor(Role role) { return tensors[static_cast<size_t>(role)]; }
  const std::optional<Tensor>& tensor(Role role) const { return tensors[static_cast<size_t>(role)]; }
};

std::string_view name_of(Role role);
/// The field of `Arguments` for a slot below `slot::saved`.
std::string_view name_of_buffer(int slot);

}  // namespace kiln
