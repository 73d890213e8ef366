#include "ir/builder.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "core/check.hpp"
#include "ir/folding.hpp"
#include "ir/passes.hpp"
#include "ir/verifier.hpp"

namespace kiln::ir {

namespace {

bool is_positive(const Program& program, Id id) {
  const Node& node = program[id];
  return node.op == Op::max ? is_positive(program, node.arguments[0]) : node.op == Op::constant && node.immediate > 0;
}

}  // namespace

Builder::Builder(std::string name, int lanes)
    : program_{.name = std::move(name), .lanes = lanes}, regions_(1), stack_{0}, numbering_(1024, none) {
  expect(lanes > 0 && lanes <= max_lanes, "a vector has between 1 and max_lanes lanes");
}

std::optional<int64_t> Builder::constant_value(Id id) const {
  return program_[id].op == Op::constant ? std::optional(program_[id].immediate) : std::nullopt;
}

Id Builder::create(const Node& node, int region) {
  program_.nodes.push_back(node);
  region_of_.push_back(region);
  return program_.size() - 1;
}

// An inner region joins its parent's body only when it closes, so appending to an outer body puts a node before it.
Id Builder::append(const Node& node, int depth) {
  const Id id = create(node, stack_[depth]);
  regions_[stack_[depth]].body.push_back(id);
  return id;
}

Id& Builder::numbering_slot(const Node& node) {
  const size_t last = numbering_.size() - 1;
  size_t slot = hash(node) & last;
  while (numbering_[slot] != none && program_[numbering_[slot]] != node) slot = (slot + 1) & last;
  return numbering_[slot];
}

Id Builder::add(Node node) {
  if (info(node.op).effect != Effect::pure && !(node.op == Op::load_splat && node.hint == Hint::unchanging)) {
    const Id mask = has_address(node.op) ? node.arguments[1] : none;
    if (mask != none && constant_value(mask) == program_.all_lanes()) node.arguments[1] = none;
    if (mask != none && constant_value(mask) == 0) {
      if (node.type == Type::nothing) return none;
      if (node.type < Type::pair) return constant(node.type, 0);
    }
    return append(node);
  }
  const std::variant<Id, Node> folded = fold(program_, node);
  if (const Id* existing = std::get_if<Id>(&folded)) return *existing;
  node = std::get<Node>(folded);

  if (2 * numbered_ > numbering_.size()) {
    for (const Id id : std::exchange(numbering_, std::vector<Id>(4 * numbering_.size(), none))) {
      if (id != none) numbering_slot(program_[id]) = id;
    }
  }
  Id& slot = numbering_slot(node);
  if (slot != none && in_scope(slot)) return slot;
  if (slot == none) ++numbered_;

  int depth = node.arguments[0] == none ? 0 : current().floor;
  for (const Id argument : node.arguments) {
    if (argument != none) depth = std::max(depth, depth_of(argument));
  }
  // A loop that never turns may be all that keeps a divisor of zero from being used.
  const bool may_trap = node.type == Type::index && (node.op == Op::div || node.op == Op::rem) &&
                        !is_positive(program_, node.arguments[1]);
  slot = append(node, may_trap ? current().depth : std::min(depth, current().depth));
  return slot;
}

Id Builder::apply(Op op, Id a, Id b, Id c) {
  Type type = program_[op == Op::select ? b : a].type;
  if (op >= Op::equal && op <= Op::less_equal) type = is_vector(type) ? Type::mask : Type::flag;
  if (op == Op::join) type = type == Type::pair ? Type::quad : Type::pair;
  if (op == Op::to_float || op == Op::from_f16) type = Type::f32;
  if (op == Op::to_int || op == Op::to_f16 || op == Op::to_bf16 || op == Op::pack_f16 || op == Op::splat)
    type = Type::s32;
  if (op == Op::widen) type = Type::index;
  if (op == Op::convert) type = type == Type::f32 ? Type::f64 : Type::f32;
  if (op == Op::bitcast && is_wide(type)) type = type == Type::f64 ? Type::s64 : Type::f64;
  if (op == Op::bitcast && !is_wide(type)) type = type == Type::f32 ? Type::s32 : Type::f32;
  return add({.op = op, .type = type, .arguments = {a, b, c}});
}

Id Builder::shift(Op op, Id a, int bits) {
  return add({.op = op, .type = program_[a].type, .arguments = {a, none, none}, .immediate = bits});
}

Id Builder::pack(Type type, Id low, Id high) {
  return add({.op = Op::pack, .type = type, .arguments = {low, high, none}});
}

Id Builder::unpack(Id number, int word) {
  return add({.op = Op::unpack, .type = Type::s32, .arguments = {number, none, none}, .immediate = word});
}

Id Builder::shuffle(Id a, Id b, const Pattern& pattern) {
  // Folding keeps a network of shuffles in words from its start to its end.
  if (const Type type = program_[a].type; is_wide(type)) {
    const std::array words{unpack(a, 0), unpack(b, 0), unpack(a, 1), unpack(b, 1)};
    const Id low = shuffle(words[0], words[1], pattern);
    return pack(type, low, shuffle(words[2], words[3], pattern));
  }
  const int64_t position = std::ranges::find(program_.patterns, pattern) - program_.patterns.begin();
  if (position == std::ssize(program_.patterns)) program_.patterns.push_back(pattern);
  return add({.op = Op::shuffle, .type = program_[a].type, .arguments = {a, b, none}, .immediate = position});
}

int64_t Builder::add_text(std::string text) {
  program_.texts.push_back(std::move(text));
  return std::ssize(program_.texts) - 1;
}

Builder::Region& Builder::open(const Node& opener) {
  const int depth = current().depth + 1;
  const int floor = opener.op == Op::loop ? current().floor : depth;
  stack_.push_back(static_cast<int>(regions_.size()));
  const Id id = create(opener, stack_.back());
  Region& region = regions_.emplace_back(Region{.opener = id, .depth = depth, .floor = floor, .head = {id}});
  for (Variable variable = 0; variable < std::ssize(variables_); ++variable) {
    const Id value = variables_[variable];
    if (value != none && in_scope(value)) region.tracked.push_back({variable, value, value});
  }
  return region;
}

Builder::Region& Builder::close() {
  Region& region = current();
  region.open = false;
  stack_.pop_back();
  std::vector<Id>& body = current().body;
  body.insert(body.end(), region.head.begin(), region.head.end());
  body.insert(body.end(), region.body.begin(), region.body.end());
  std::erase_if(region.tracked, [&](const Tracked& tracked) {
    if (variables_[tracked.variable] != none) return false;
    if (program_[region.opener].op == Op::loop) program_.nodes[tracked.inside].arguments[1] = tracked.inside;
    return true;
  });
  return region;
}

Id Builder::begin_loop(Id turns) {
  Region& region = open({.op = Op::loop, .type = Type::index, .arguments = {turns, none, none}});
  for (Tracked& tracked : region.tracked) {
    const Node carry{.op = Op::carry, .type = program_[tracked.before].type, .arguments = {tracked.before, none, none}};
    tracked.inside = variables_[tracked.variable] = region.head.emplace_back(create(carry, stack_.back()));
  }
  return region.opener;
}

void Builder::end_loop(Id again) {
  expect(current_loop() != none, "end_loop closes a loop");
  for (const Id carry : current().inductions) {
    const Id next =
        append({.op = Op::add, .type = Type::index, .arguments = {carry, program_[carry].arguments[1], none}});
    program_.nodes[carry].arguments[1] = next;
  }
  const Region& region = close();
  append({.op = Op::end_loop, .arguments = {region.opener, again, none}});
  for (const auto& [variable, before, carry] : region.tracked) {
    program_.nodes[carry].arguments[1] = variables_[variable];
    variables_[variable] =
        variables_[variable] == carry
            ? before
            : append({.op = Op::result, .type = program_[carry].type, .arguments = {carry, none, none}});
  }
}

void Builder::begin_if(Id condition) { open({.op = Op::if_, .arguments = {condition, none, none}}); }

void Builder::begin_else() {
  expect(stack_.size() > 1 && program_[current().opener].op == Op::if_, "begin_else follows begin_if");
  const std::ptrdiff_t start = std::ssize(regions_[stack_[stack_.size() - 2]].body);
  Region& first = close();
  // The first region waits for the second, so that nodes which rise out of the second still land before the branch.
  std::vector<Id>& outer = current().body;
  const std::vector<Id> waiting(outer.begin() + start, outer.end());
  outer.resize(start);
  std::vector<Tracked> tracked = std::move(first.tracked);
  for (Tracked& each : tracked) each.inside = std::exchange(variables_[each.variable], each.before);
  Region& second = open({.op = Op::else_, .arguments = {first.opener, none, none}});
  second.head.insert(second.head.begin(), waiting.begin(), waiting.end());
  second.tracked = std::move(tracked);
}

Builder::EndedBranch Builder::end_if() {
  if (stack_.size() == 1 || program_[current().opener].op != Op::else_) begin_else();
  const int second = stack_.back();
  const std::ptrdiff_t from = std::ssize(regions_[stack_[stack_.size() - 2]].body);
  const Region& region = close();
  append({.op = Op::end_if, .arguments = {region.opener, none, none}});
  for (const auto& [variable, before, first] : region.tracked) {
    Id& value = variables_[variable];
    if (value != first)
      value = append({.op = Op::merge, .type = program_[first].type, .arguments = {first, value, none}});
  }
  return {second, from, std::ssize(current().body), program_.size()};
}

void Builder::reopen(const EndedBranch& branch) {
  std::vector<Id>& outer = current().body;
  Region& second = regions_[branch.second];
  expect(!second.open && second.depth == current().depth + 1 && std::ssize(outer) >= branch.to,
         "a branch is reopened from the region that holds it");
  // The branch's merges are dropped. In the second region each stands for its second value.
  Id first_merge = branch.next_node;
  while (program_[first_merge - 1].op == Op::merge) {
    region_of_[--first_merge] = region_of_[program_[second.opener].arguments[0]];
  }
  const auto unmerge = [&](Id& id) {
    if (id >= first_merge && id < branch.next_node) id = program_[id].arguments[1];
  };
  for (Id id = branch.next_node; id < program_.size(); ++id)
    std::ranges::for_each(program_.nodes[id].arguments, unmerge);
  std::ranges::for_each(variables_, unmerge);

  for (const Id id : std::span(outer).subspan(branch.to)) {
    if (in_scope(id)) region_of_[id] = branch.second;  // The others are in loops and branches that have ended.
    second.body.push_back(id);
  }
  outer.resize(branch.from);
  second.open = true;
  stack_.push_back(branch.second);
}

Builder::Variable Builder::declare(Id value) {
  // Only at the top is it certain that no open region still tracks a forgotten variable's number.
  while (stack_.size() == 1 && !variables_.empty() && variables_.back() == none) variables_.pop_back();
  variables_.push_back(value);
  return static_cast<Variable>(variables_.size()) - 1;
}

Id Builder::current_loop() const {
  const Id opener = regions_[stack_.back()].opener;
  return opener != none && program_[opener].op == Op::loop ? opener : none;
}

Id Builder::induction(Id first, Id step) {
  const Node carry{.op = Op::carry, .type = Type::index, .arguments = {first, step, none}};
  for (const Id existing : current().inductions) {
    if (program_[existing] == carry) return existing;
  }
  const Id id = create(carry, stack_.back());
  current().head.push_back(id);
  current().inductions.push_back(id);
  return id;
}

Program Builder::finish() && {
  expect(stack_.size() == 1, "every region is closed before the program is finished");
  reorder_nodes(program_, regions_[0].body);
  bypass_constant_carries(program_);
  remove_dead_code(program_);
  verify(program_);
  return std::move(program_);
}

}  // namespace kiln::ir
