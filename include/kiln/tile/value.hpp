// What the tile language's values are made of. Programs that use the language need none of it by name but `Type`.
#pragma once

#include <cstdint>
#include <source_location>
#include <vector>

#pragma GCC visibility push(default)
namespace kiln::ir {

/// A node's position in its program, which also names its value.
using Id = int32_t;
inline constexpr Id none = -1;

enum class Type : uint8_t {
  nothing,
  index,  ///< One signed 64-bit integer: a size, a counter or an address.
  flag,   ///< One truth value.
  f32,    ///< A float in each lane.
  s32,    ///< A 32-bit integer in each lane.
  mask,   ///< A truth value in each lane.
  f64,    ///< A double in each lane. These three have as many lanes as the others.
  s64,    ///< A signed 64-bit integer in each lane.
  u64,    ///< An unsigned one.
  pair,   ///< Two 32-bit words in each lane.
  quad,   ///< Four.
  sums,   ///< The accumulators of asynchronous products, which only the `team_` operations may touch.
};

/// An index as constant + sum of coefficient x term.
struct Affine {
  struct Term {
    Id value;
    int64_t coefficient;
    bool operator==(const Term&) const = default;
  };

  int64_t constant = 0;
  std::vector<Term> terms;  // Sorted by value; no coefficient is zero.

  /// Adds `other` times `factor`.
  Affine& add(const Affine& other, int64_t factor = 1);
  bool operator==(const Affine&) const = default;
};

}  // namespace kiln::ir

namespace kiln::tile {

/// A tile holds `Type::f32`, `Type::f64`, `Type::s32`, `Type::s64`, `Type::u64` or `Type::mask`.
using ir::Type;

/// The line that an error will name. It defaults to the caller's.
using Where = std::source_location;

/// The body of a kernel, loop or branch that a value was made in. Later ones have higher numbers.
using Scope = uint64_t;
inline constexpr Scope any_scope = 0;

}  // namespace kiln::tile
#pragma GCC visibility pop
