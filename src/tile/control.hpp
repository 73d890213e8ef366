// Control flow. A C++ `for` unrolls; these emit loops and branches, unless constants decide them.
#pragma once

#include <functional>
#include <vector>

#include "tile/tile.hpp"

namespace kiln::tile {

/// A tile that can be assigned, and so the only way for a value to leave a loop or a branch.
class Var {
 public:
  explicit Var(const Tile& initial);
  Var(Var&& other) noexcept = default;
  Var(const Var&) = delete;
  Var& operator=(const Var&) = delete;
  ~Var();

  Tile get() const;
  /// The value must have the initial one's type, and broadcast to its layout.
  void set(const Tile& value, Where where = Where::current());

 private:
  ir::Builder& builder_;
  TileLayout layout_;
  std::vector<ir::Builder::Variable> variables_;
};

/// Runs `body` with 0, 1, ... below `turns`.
void loop(const Index& turns, const std::function<void(const Index&)>& body, Where where = Where::current());

/// Runs the body of the first condition that holds, or else `otherwise`.
struct Case {
  Condition condition;
  std::function<void()> body;
};
void branch(std::span<const Case> cases, const std::function<void()>& otherwise = nullptr,
            Where where = Where::current());

void if_(Condition condition, std::function<void()> body, const std::function<void()>& otherwise = nullptr,
         Where where = Where::current());

}  // namespace kiln::tile
