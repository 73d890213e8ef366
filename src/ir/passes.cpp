#include "ir/passes.hpp"

#include <utility>

namespace kiln::ir {

void reorder_nodes(Program& program, std::span<const Id> order) {
  std::vector<Id> renamed(program.nodes.size(), none);
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const Id id : order) {
    renamed[id] = static_cast<Id>(nodes.size());
    nodes.push_back(program[id]);
  }
  for (Node& node : nodes) {
    for (Id& argument : node.arguments) {
      if (argument != none) argument = renamed[argument];
    }
  }
  program.nodes = std::move(nodes);
  for (auto& [id, name] : std::exchange(program.value_names, {})) {
    if (renamed[id] != none) program.value_names.emplace(renamed[id], std::move(name));
  }
}

void bypass_constant_carries(Program& program) {
  std::vector<Id> source(program.nodes.size());
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    const Id first = node.arguments[0];
    const bool constant_carry = node.op == Op::carry && node.arguments[1] == id;
    const bool its_result = node.op == Op::result && source[first] != first;
    source[id] = constant_carry || its_result ? source[first] : id;
  }
  for (Node& node : program.nodes) {
    if (node.op == Op::result) continue;
    for (Id& argument : node.arguments) {
      if (argument != none) argument = source[argument];
    }
  }
}

void remove_dead_code(Program& program) {
  // Besides its arguments, a node needs the closer of its region, and through that the opener. A merge needs its
  // branch in the same way.
  std::vector<Id> region(program.nodes.size(), none);
  std::vector<Id> closer(program.nodes.size(), none);
  std::vector<Id> open;
  std::vector<Id> pending;
  Id last_branch = none;
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    if (node.op == Op::end_loop || node.op == Op::end_if) {
      last_branch = open.back();
      closer[last_branch] = id;
      open.pop_back();
    }
    region[id] = node.op == Op::merge ? last_branch : open.empty() ? none : open.back();
    if (node.op == Op::loop || node.op == Op::if_) open.push_back(id);
    if (info(node.op).effect == Effect::writes) pending.push_back(id);
  }

  std::vector<uint8_t> live(program.nodes.size(), 0);
  const auto need = [&](Id id) {
    if (id != none && live[id] == 0) {
      live[id] = 1;
      pending.push_back(id);
    }
  };
  for (const Id id : pending) live[id] = 1;
  while (!pending.empty()) {
    const Id id = pending.back();
    pending.pop_back();
    for (const Id argument : program[id].arguments) need(argument);
    if (region[id] != none) need(closer[region[id]]);
  }

  std::vector<Id> order;
  for (Id id = 0; id < program.size(); ++id) {
    if (live[id] != 0) order.push_back(id);
  }
  reorder_nodes(program, order);
}

}  // namespace kiln::ir
