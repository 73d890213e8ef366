// What a user's kernel declares while it is traced: its arguments, the slots that they fill, and its group's memory.
#pragma once

#include <string>
#include <vector>

#include "core/target.hpp"
#include "ir/program.hpp"
#include "kiln/tensor.hpp"
#include "kiln/tile/index.hpp"
#include "kiln/tile/kernel.hpp"

namespace kiln::tile {

struct Signature {
  /// On the CPU, the first slots hold the grid's size and the group's place in it.
  static constexpr int grid_slot = 0, position_slot = 3, first_argument_slot = 6;

  struct Declaration {
    std::string name;
    Parameter::Kind kind;
    Tensor tensor;  ///< For a buffer or an image.
    Dims strides;   ///< If there are any, they replace its layout.
    bool is_written = false;
  };
  /// Where the value of a slot comes from.
  struct Slot {
    int declaration;
    Parameter::Kind kind;
    int axis = 0;
  };

  std::vector<Declaration> declarations;
  std::vector<Slot> slots;  ///< From `first_argument_slot`.

  int members = 1;
  bool members_are_fixed = false;  ///< Something already depends on their number.
  int64_t group_bytes = 0;         ///< Shared memory on a GPU, and the workspace on a CPU.
  /// The part of it through which each member moves elements between lanes.
  int64_t exchange_offset = 0, exchange_bytes = 0;

  const Slot& slot(int64_t number) const { return slots[number - first_argument_slot]; }
  bool is_scalar(int64_t number) const {
    return number >= first_argument_slot && slot(number).kind == Parameter::Kind::index;
  }
};

/// The current kernel's. A post-op has none, and may not use `feature`.
Signature& signature_for(std::string_view feature, Where where);

/// Reserves memory for the group, and returns its offset from `group_memory`.
int64_t reserve_group_memory(int64_t bytes, Where where);
Index group_memory();

/// The loads that follow come after the group's earlier stores, or the stores after all its earlier accesses, even
/// where lanes are threads.
void order_loads();
void order_stores();

/// Traces a user's kernel.
ir::Program trace_kernel(std::string name, const Target& target, const std::function<void()>& body,
                         Signature& signature);

}  // namespace kiln::tile
