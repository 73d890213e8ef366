// Control flow. A C++ `for` or `if` acts while the kernel is built; these emit loops and branches, unless constants
// decide them. Each body is a scope: what it makes cannot be used after it, except through a variable.
#pragma once

#include <concepts>
#include <forward_list>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/tile/tile.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// For Kiln's own use: the IR's variables behind a `Var` or an `IndexVar`.
class Variables {
 public:
  Variables(std::string name, std::span<const ir::Id> initial, Where where);
  Variables(Variables&& other) noexcept = default;
  Variables& operator=(Variables&& other) = delete;
  ~Variables();

  std::vector<ir::Id> read(Where where) const;
  void assign(std::span<const ir::Id> values, Where where);
  Scope scope() const { return scope_; }
  /// Errors name this line where C++ gives no way to learn the caller's.
  Where declared() const { return declared_; }

 private:
  std::string name_;
  Where declared_;
  Scope scope_;
  std::vector<int> numbers_;
};

/// A tile that can be assigned. It keeps the type and the shape of its first value; later ones must broadcast to that.
class Var {
 public:
  explicit Var(const Tile& initial, Where where = Where::current()) : Var("", initial, where) {}
  /// The name is for the emitted source.
  Var(std::string name, const Tile& initial, Where where = Where::current());
  Var(Var&& other) noexcept = default;

  Tile get(Where where = Where::current()) const;
  operator Tile() const { return get(variables_.declared()); }  // NOLINT(google-explicit-constructor)

  void set(Operand value);
  // NOLINTBEGIN(misc-unconventional-assign-operator)
  void operator=(Operand value) { set(value); }
  void operator=(const Var& other) { set({other, other.variables_.declared()}); }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(Operand value) { set({Operand(*this, value.where) + value, value.where}); }
  void operator-=(Operand value) { set({Operand(*this, value.where) - value, value.where}); }
  void operator*=(Operand value) { set({Operand(*this, value.where) * value, value.where}); }
  void operator/=(Operand value) { set({Operand(*this, value.where) / value, value.where}); }

 private:
  friend struct Operand;

  Variables variables_;
  TileLayout layout_;
  // What `Operand`s point at. One may outlast later reads: `x + f()` may take x first, and f may read it too.
  mutable std::forward_list<Tile> reads_;
};

/// An index that can be assigned.
class IndexVar {
 public:
  explicit IndexVar(const Index& initial, Where where = Where::current()) : IndexVar("", initial, where) {}
  IndexVar(std::string name, const Index& initial, Where where = Where::current());
  IndexVar(IndexVar&& other) noexcept = default;

  Index get() const;
  operator Index() const { return get(); }  // NOLINT(google-explicit-constructor)

  void set(const IndexOperand& value);
  // NOLINTBEGIN(misc-unconventional-assign-operator)
  void operator=(const IndexOperand& value) { set(value); }
  void operator=(const IndexVar& other) { set({other, other.variables_.declared()}); }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const IndexOperand& value) { set({get() + value.index, value.where}); }
  void operator-=(const IndexOperand& value) { set({get() - value.index, value.where}); }
  void operator*=(const IndexOperand& value) { set({get() * value.index, value.where}); }
  void operator/=(const IndexOperand& value) { set({get() / value, value.where}); }

 private:
  Variables variables_;
};

/// What decides a loop or a branch: a condition, a 1x1 mask, or a C++ truth value.
class Predicate {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Predicate(Condition condition) : value_(condition) {}
  Predicate(Tile mask) : value_(std::move(mask)) {}
  Predicate(const Var& mask, Where where = Where::current()) : value_(mask.get(where)) {}
  Predicate(std::same_as<bool> auto known) : value_(Index(known ? 1 : 0) != 0) {}
  // NOLINTEND(google-explicit-constructor)

  Condition condition(Where where) const;

 private:
  std::variant<Condition, Tile> value_;
};

/// An empty one does nothing.
using Body = std::function<void()>;

/// Runs `body` with 0, 1, ... below `turns`.
void loop(const Index& turns, const std::function<void(const Index&)>& body, Where where = Where::current());
/// `test` is evaluated before each turn.
void while_(const std::function<Predicate()>& test, const Body& body, Where where = Where::current());
/// As C's `for (; test; step) body`. They may use any variables.
void for_(const std::function<Predicate()>& test, const Body& step, const Body& body, Where where = Where::current());

void if_(const Predicate& predicate, const Body& body, Where where = Where::current());
// These continue the `if_` or `else_if` just before them. What was computed since, such as their predicate, is computed
// only if no earlier body ran, and cannot be used after them. No store, loop or variable may come between.
void else_if(const Predicate& predicate, const Body& body, Where where = Where::current());
void else_(const Body& body, Where where = Where::current());
/// `if_` and `else_` in one.
void if_(const Predicate& predicate, const Body& body, const Body& otherwise, Where where = Where::current());

/// Ends the kernel, for this member of this group.
void return_(Where where = Where::current());

}  // namespace kiln::tile
#pragma GCC visibility pop
