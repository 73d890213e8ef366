#include "kiln/tile/group.hpp"

#include "kiln/tile/control.hpp"
#include "tile/addresses.hpp"
#include "tile/signature.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

Index from_grid(std::string_view name, int axis, Index (*on_gpu)(int), int first_slot, Where where) {
  signature_for(name, where);
  if (axis < 0 || axis > 2) misuse(where, "{}: the axis is {}; a grid has axes 0, 1 and 2", name, axis);
  Index value = target().is_gpu() ? on_gpu(axis) : parameter(first_slot + axis);
  builder().name_value(value.value(), fmt::format("{}{}", name, axis));
  return value;
}

}  // namespace

Index group_id(int axis, Where where) {
  return from_grid("group_id", axis, block_position, Signature::position_slot, where);
}
Index group_count(int axis, Where where) {
  return from_grid("group_count", axis, block_count, Signature::grid_slot, where);
}

int lanes() { return target().lanes; }

int request_members(int wanted, Where where) {
  Signature& signature = signature_for("members", where);
  if (wanted < 1 || wanted > 32) misuse(where, "request_members asks for {}; a group has from 1 to 32", wanted);
  if (!is_outermost_scope() || std::exchange(signature.members_are_fixed, true)) {
    misuse(where, "request_members must come once, at the start of the kernel");
  }
  return signature.members = target().has_warps ? wanted : 1;
}

Index member(Where where) {
  Signature& signature = signature_for("members", where);
  signature.members_are_fixed = true;
  return signature.members > 1 ? group() % signature.members : 0;
}

void share_out(const Index& count, const std::function<void(const Index&)>& body, Where where) {
  if (!body) misuse(where, "the body of this loop is an empty function");
  const Index first = member(where);
  const int members = current_signature()->members;
  loop(
      members > 1 ? ceil_div(count - first, members) : count, [&](const Index& turn) { body(first + turn * members); },
      where);
}

void barrier(Where where) {
  signature_for("a barrier", where);
  if (target().is_gpu()) perform(ir::Op::block_sync);
  end_statement();
}

}  // namespace kiln::tile
