// Indices as the primitives, and the language itself, use them: what a call is given, and addresses.
#pragma once

#include "ir/affine.hpp"
#include "kiln/tile/index.hpp"

namespace kiln::tile {

/// Entry `slot` of the kernel's parameter array.
Index parameter(int slot);
/// The same, for the address of a buffer.
Index buffer(int slot);
/// On a GPU, the lane's number. No loop or branch may depend on it.
Index thread();
/// Which of the launch's groups this is, and how many there are.
Index group();
Index groups();
/// On a CPU, the address of scratch memory that no other running group shares.
Index workspace();
/// On a GPU, the address of the thread block's shared memory, and which block this is along an axis of the grid.
Index shared_memory();
Index block_position(int axis);
Index block_count(int axis);

bool is_in_shared_memory(const Index& address);
/// A pointer and a displacement, for a memory operation.
ir::Address split_address(const Index& address);
/// Records a memory operation at that address.
ir::Id access(ir::Node node, const Index& address);
/// How far the address is past a multiple of `bytes`, a power of two. It is a constant wherever that can be seen.
Index misalignment(const Index& address, int bytes);
/// Whether it can be seen to be 0.
bool is_aligned(const Index& address, int bytes);

/// Whether it can be seen not to be negative.
bool is_natural(const Index& index);

}  // namespace kiln::tile
