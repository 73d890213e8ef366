#include "tile/addresses.hpp"

#include <algorithm>

#include "tile/signature.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Op;

Index builtin(Op op, int immediate = 0) {
  return Index::of(builder().add({.op = op, .type = Type::index, .immediate = immediate}));
}

/// It looks no more than `depth` nodes deep.
bool is_natural(ir::Id id, int depth) {
  const ir::Node& node = builder()[id];
  const auto argument = [&](int which) { return depth > 0 && is_natural(node.arguments[which], depth - 1); };
  switch (node.op) {
    case Op::constant: return node.immediate >= 0;
    case Op::parameter: return current_signature() == nullptr || !current_signature()->is_scalar(node.immediate);
    case Op::group:
    case Op::groups:
    case Op::block_position:
    case Op::block_count:
    case Op::thread:
    case Op::loop:
    case Op::div:
    case Op::rem: return true;
    case Op::add:
    case Op::mul:
    case Op::min: return argument(0) && argument(1);
    case Op::max: return argument(0) || argument(1);
    default: return false;
  }
}

}  // namespace

Index parameter(int slot) { return builtin(Op::parameter, slot); }
Index buffer(int slot) { return builtin(Op::buffer, slot); }
Index thread() { return builtin(Op::thread); }
Index group() { return builtin(Op::group); }
Index groups() { return builtin(Op::groups); }
Index workspace() { return builtin(Op::workspace); }
Index shared_memory() { return builtin(Op::shared); }
Index block_position(int axis) { return builtin(Op::block_position, axis); }
Index block_count(int axis) { return builtin(Op::block_count, axis); }

bool is_in_shared_memory(const Index& address) {
  return std::ranges::any_of(address.form().terms,
                             [](ir::Affine::Term term) { return builder()[term.value].op == Op::shared; });
}

ir::Address split_address(const Index& address) {
  require_in_scope(address, Where::current());
  return ir::address(builder(), address.form());
}

bool is_natural(const Index& index) {
  return index.form().constant >= 0 && std::ranges::all_of(index.form().terms, [](ir::Affine::Term term) {
           return term.coefficient > 0 && is_natural(term.value, 4);
         });
}

}  // namespace kiln::tile
