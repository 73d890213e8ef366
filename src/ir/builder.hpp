#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/program.hpp"

namespace kiln::ir {

/// Builds a program. Each pure node is folded, shared with an equal one, and placed outside every loop that it does
/// not depend on, as it is made. Mutable variables become carries and merges.
class Builder {
 public:
  using Variable = int;

  /// Where a branch ended, so that it can be reopened.
  struct EndedBranch {
    int second;               // Its second region.
    std::ptrdiff_t from, to;  // Its place in the body around it, merges included.
    Id next_node;
  };

  Builder(std::string name, int lanes);

  int lanes() const { return program_.lanes; }
  ThreadBlock& thread_block() { return program_.thread_block; }
  const Node& operator[](Id id) const { return program_[id]; }
  std::optional<int64_t> constant_value(Id id) const;
  /// False once the region that made `id` has closed.
  bool in_scope(Id id) const { return regions_[region_of_[id]].open; }

  /// Adds any node but a control one.
  Id add(Node node);
  Id constant(Type type, int64_t bits) { return add({.op = Op::constant, .type = type, .immediate = bits}); }
  Id index(int64_t value) { return constant(Type::index, value); }
  /// Adds a node whose type follows from its arguments.
  Id apply(Op op, Id a, Id b = none, Id c = none);
  Id shift(Op op, Id a, int bits);
  Id pack(Type type, Id low, Id high);
  Id unpack(Id number, int word);
  /// Takes 64-bit lanes too, and moves them as words.
  Id shuffle(Id a, Id b, const Pattern& pattern);

  /// Returns its number in `Program::texts`.
  int64_t add_text(std::string text);
  /// A value keeps its first name.
  void name_value(Id id, std::string_view name) { program_.value_names.try_emplace(id, name); }
  void name_slot(int slot, std::string name) { program_.slot_names[slot] = std::move(name); }

  /// Takes the turns, or a flag for the first. Returns the counter.
  Id begin_loop(Id turns);
  void end_loop(Id again = none);
  void begin_if(Id condition);
  void begin_else();
  /// Supplies an empty second region if there was none.
  EndedBranch end_if();
  /// Goes back into the second region of the last branch of this one. What was built since moves there.
  void reopen(const EndedBranch& branch);

  Variable declare(Id value);
  Id read(Variable variable) const { return variables_[variable]; }
  void assign(Variable variable, Id value) { variables_[variable] = value; }
  /// Spares later regions the work of tracking it.
  void forget(Variable variable) { variables_[variable] = none; }

  /// The counter of the loop whose own region is being built, or `none`.
  Id current_loop() const;
  /// How many regions enclose the value.
  int depth_of(Id id) const { return regions_[region_of_[id]].depth; }
  /// An index that starts at `first` and grows by `step` each turn of the current loop. Both come from outside it.
  Id induction(Id first, Id step);

  /// The program, cleaned up and verified.
  Program finish() &&;

 private:
  struct Tracked {
    Variable variable;
    Id before;
    Id inside;  // Its carry, or its value at the end of a branch's first region.
  };
  struct Region {
    Id opener = none;
    int depth = 0;
    int floor = 0;  // Pure nodes rise no higher than this depth: they do not leave a branch.
    bool open = true;
    std::vector<Id> head;  // The opener and a loop's carries. An `else_` comes after its branch's first region.
    std::vector<Id> body;
    std::vector<Tracked> tracked;
    std::vector<Id> inductions;  // Until the loop closes, their second argument is the step.
  };

  Region& current() { return regions_[stack_.back()]; }
  Id create(const Node& node, int region);
  Id append(const Node& node, int depth);
  Id append(const Node& node) { return append(node, current().depth); }
  Id& numbering_slot(const Node& node);
  Region& open(const Node& opener);
  Region& close();

  Program program_;
  std::vector<int> region_of_;
  std::vector<Region> regions_;
  std::vector<int> stack_;
  std::vector<Id> variables_;
  std::vector<Id> numbering_;  // An open-addressed set of the pure nodes.
  size_t numbered_ = 0;
};

}  // namespace kiln::ir
