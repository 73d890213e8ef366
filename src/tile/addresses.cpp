#include "tile/addresses.hpp"

#include <algorithm>

#include "tile/fields.hpp"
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

/// The address, less the terms that are known to be multiples of `bytes`.
Index unaligned_part(const Index& address, int bytes) {
  constexpr int shared_alignment = 16;
  ir::Affine form = address.form();
  std::erase_if(form.terms, [&](ir::Affine::Term term) {
    const Op op = builder()[term.value].op;
    const int factor = op == Op::buffer ? target().buffer_alignment : op == Op::shared ? shared_alignment : 1;
    return term.coefficient * factor % bytes == 0;
  });
  return {std::move(form), address.scope()};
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

ir::Id access(ir::Node node, const Index& address) {
  const ir::Address split = split_address(address);
  node.arguments[0] = split.pointer;
  node.immediate = split.displacement;
  return builder().add(node);
}

Index misalignment(const Index& address, int bytes) { return split_fully(unaligned_part(address, bytes), bytes).rest; }
bool is_aligned(const Index& address, int bytes) { return unaligned_part(address, bytes).is_multiple_of(bytes); }

bool is_natural(const Index& index) {
  return index.form().constant >= 0 && std::ranges::all_of(index.form().terms, [](ir::Affine::Term term) {
           return term.coefficient > 0 && is_natural(term.value, 4);
         });
}

}  // namespace kiln::tile
