// A launch runs a grid of groups, in any order and at the same time. A group is one call on a CPU thread, or one
// thread block of a GPU.
#pragma once

#include <functional>

#include "kiln/tile/index.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// Where this group is along one of the grid's three axes, and how long that axis is.
Index group_id(int axis = 0, Where where = Where::current());
Index group_count(int axis = 0, Where where = Where::current());

/// The elements that the device works on at once. A tile is fastest with a multiple of this many columns.
int lanes();

/// Asks that each group have up to 32 members, which all run the kernel and share its `shared` memory. Returns how
/// many it gets: that many on CUDA, where each is a warp, and one elsewhere. Call it first, or not at all.
int request_members(int wanted, Where where = Where::current());
/// Which of them this is.
Index member(Where where = Where::current());
/// Runs `body` with 0, 1, ... below `count`, each on one member.
void share_out(const Index& count, const std::function<void(const Index&)>& body, Where where = Where::current());
/// Waits until every member is here, and can see what the others have stored. All must reach it.
void barrier(Where where = Where::current());

}  // namespace kiln::tile
#pragma GCC visibility pop
