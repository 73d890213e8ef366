#include "ir/folding.hpp"

#include <algorithm>
#include <optional>

#include "ir/semantics.hpp"

namespace kiln::ir {
namespace {

using Folded = std::variant<Id, Node>;

Node constant(Type type, int64_t bits) { return {.op = Op::constant, .type = type, .immediate = bits}; }

std::optional<int64_t> constant_in(const Program& program, Id id) {
  if (id == none || program[id].op != Op::constant) return std::nullopt;
  return program[id].immediate;
}

std::optional<Node> evaluate(const Program& program, const Node& node) {
  std::array<Bits, 3> lanes{};
  for (size_t which = 0; which < lanes.size() && node.arguments[which] != none; ++which) {
    const std::optional<int64_t> bits = constant_in(program, node.arguments[which]);
    if (!bits) return std::nullopt;
    lanes[which] = *bits;
  }
  if (node.op == Op::splat || node.op == Op::widen) return constant(node.type, static_cast<int32_t>(lanes[0]));
  const bool divides_by_zero = node.type == Type::index && (node.op == Op::div || node.op == Op::rem) && lanes[1] == 0;
  if (node.op == Op::select || divides_by_zero) return std::nullopt;

  const Type operands = program[node.arguments[0]].type;
  Bits bits = 0;
  if (!with_lane_function(node, operands, [&](auto f) { bits = f(lanes[0], lanes[1], lanes[2]); })) return std::nullopt;
  const bool compares = node.type == Type::mask && operands != Type::mask;
  return constant(node.type, compares ? bits * program.all_lanes() : bits);
}

/// `node` with the constant `bits` as its second argument.
Folded fold_identities(const Program& program, const Node& node, int64_t bits) {
  const Id a = node.arguments[0];
  const Id b = node.arguments[1];
  if (is_float(node.type)) {
    const double number = node.type == Type::f32 ? as_float(bits) : as_double(bits);
    const bool one = number == 1;
    const bool neutral = ((node.op == Op::mul || node.op == Op::div) && one) || (node.op == Op::sub && bits == 0) ||
                         (node.op == Op::add && number == 0 && bits != 0);
    if (neutral) return a;
    if (node.op == Op::fma && one)
      return Node{.op = Op::add, .type = node.type, .arguments = {a, node.arguments[2], none}};
    return node;
  }
  const int64_t ones = node.type == Type::mask ? program.all_lanes() : node.type == Type::flag ? 1 : -1;
  switch (node.op) {
    case Op::add:
    case Op::sub:
    case Op::bit_xor: return bits == 0 ? Folded(a) : node;
    case Op::mul: return bits == 0 ? Folded(b) : bits == 1 ? Folded(a) : node;
    case Op::div: return bits == 1 ? Folded(a) : node;
    case Op::rem: return bits == 1 ? constant(node.type, 0) : node;
    case Op::bit_and: return bits == 0 ? Folded(b) : bits == ones ? Folded(a) : node;
    case Op::bit_or: return bits == 0 ? Folded(a) : bits == ones ? Folded(b) : node;
    default: return node;
  }
}

/// The value whose lanes a shuffle of shuffles puts back where they were, if there is one.
Id restored_by(const Program& program, const Node& node) {
  Id whole = none;
  for (int lane = 0; lane < program.lanes; ++lane) {
    const int8_t source = program.patterns[node.immediate][lane];
    if (source == any_lane) continue;
    const Node& inner = program[node.arguments[source / program.lanes]];
    if (inner.op != Op::shuffle) return none;
    const int8_t origin = program.patterns[inner.immediate][source % program.lanes];
    if (origin == any_lane) continue;
    const Id from = inner.arguments[origin / program.lanes];
    if (origin % program.lanes != lane || (whole != none && whole != from)) return none;
    whole = from;
  }
  return whole;
}

Folded fold_shuffle(const Program& program, const Node& node) {
  if (const Id whole = restored_by(program, node); whole != none) return whole;
  const Pattern& pattern = program.patterns[node.immediate];
  for (int which = 0; which < 2; ++which) {
    const bool uniform = program[node.arguments[which]].op == Op::constant;
    bool copies = true;
    for (int lane = 0; lane < program.lanes; ++lane) {
      const int source = pattern[lane] - which * program.lanes;
      const bool from_here = (source >= 0 && source < program.lanes) || node.arguments[0] == node.arguments[1];
      copies = copies && (pattern[lane] == any_lane || source == lane || (uniform && from_here));
    }
    if (copies) return node.arguments[which];
  }
  return node;
}

}  // namespace

Folded fold(const Program& program, Node node) {
  auto& [a, b, c] = node.arguments;
  if (a == none || node.op == Op::load_splat || is_optional(node.op) || is_for_gpus(node.op)) return node;
  if (const std::optional<Node> value = evaluate(program, node)) return *value;

  const bool a_constant = program[a].op == Op::constant;
  switch (node.op) {
    case Op::select:
      if (b == c || constant_in(program, a) == (is_vector(node.type) ? program.all_lanes() : 1)) return b;
      return constant_in(program, a) == 0 ? Folded(c) : node;
    case Op::bitcast:
      if (program[a].type == node.type) return a;
      if (program[a].op != Op::bitcast) return node;
      a = program[a].arguments[0];
      return program[a].type == node.type ? Folded(a) : node;
    case Op::unpack: return program[a].op == Op::pack ? Folded(program[a].arguments[node.immediate]) : node;
    case Op::shuffle: return fold_shuffle(program, node);
    case Op::shift_left:
    case Op::shift_right:
    case Op::shift_right_signed: return node.immediate == 0 ? Folded(a) : node;
    case Op::min:
    case Op::max:
      // With the constant first, only the second can be NaN, which is the case that hardware handles alone.
      if (constant_in(program, b)) std::swap(a, b);
      return a == b ? Folded(a) : node;
    case Op::less:
      if (program[a].op == Op::lane && constant_in(program, b)) {
        return constant(Type::mask, (int64_t{1} << std::clamp<int64_t>(program[b].immediate, 0, program.lanes)) - 1);
      }
      break;
    default: break;
  }
  // One order for the operands lets value numbering see more, and puts a constant second.
  if (info(node.op).commutative && (a_constant || (a > b && !constant_in(program, b)))) std::swap(a, b);
  const std::optional<int64_t> bits = constant_in(program, b);
  return bits ? fold_identities(program, node, *bits) : node;
}

}  // namespace kiln::ir
