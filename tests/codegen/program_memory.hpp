#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/program.hpp"
#include "support/guarded_pages.hpp"

namespace kiln {

/// The parameters of a random program, and the memory behind them.
class ProgramMemory {
 public:
  /// The parameter slots. Numbers follow the addresses.
  enum Slot : uint8_t {
    floats,  ///< f32 inputs, most of them moderate.
    /// Any bytes, read and written, and compared exactly. It is the workspace too, and lies between unmapped pages.
    scratch,
    scratch_end,
    /// Results, which are never read. In the first three, one NaN is as good as another.
    f32_results,
    f16_results,
    bf16_results,
    integer_results,
    first_number,
  };
  static constexpr int numbers = 10;
  /// On a GPU a slot has one type. The numbers before these two are indices.
  static constexpr int f32_number = first_number + numbers - 2;
  static constexpr int s32_number = f32_number + 1;
  /// The least size of the inputs and of the scratch memory, and the size of each kind of results.
  static constexpr int input_bytes = 4096;
  static constexpr int result_bytes = 128 * 1024;
  /// On a GPU, how far apart the groups' copies of a slot's memory lie in its buffer.
  static constexpr int group_stride = result_bytes;

  using Snapshot = std::vector<std::byte>;

  /// Puts everything in the state that the seed decides.
  ir::Invocation reset(uint64_t seed);
  /// The memory that starts at an address slot; none at `scratch_end`.
  std::span<std::byte> bytes(Slot slot) const;
  /// All that a program may write, with NaN results made alike.
  Snapshot snapshot() const;
  /// Says where two snapshots first differ. It is empty if they do not.
  static std::string difference(const Snapshot& expected, const Snapshot& got);

 private:
  static constexpr int result_kinds = first_number - f32_results;

  GuardedPages floats_{input_bytes};
  GuardedPages scratch_{input_bytes};
  GuardedPages results_{size_t{result_kinds} * result_bytes};
  std::array<int64_t, first_number + numbers> parameters_{};
};

}  // namespace kiln
