#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/affine.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {

/// A 64-bit integer that the whole group shares: a size, a position or an address. Code written over indices serves
/// static and run-time shapes alike, because arithmetic on constants records nothing.
class Index {
 public:
  Index(int64_t constant = 0) : form_{.constant = constant} {}  // NOLINT(google-explicit-constructor)
  explicit Index(ir::Affine form) : form_(std::move(form)) {}
  static Index of(ir::Id value) { return Index(ir::Affine::of(builder(), value)); }

  std::optional<int64_t> constant() const { return form_.terms.empty() ? std::optional(form_.constant) : std::nullopt; }
  /// Whether it is known, now, to be that.
  bool is(const Index& other) const { return form_ == other.form_; }

  const ir::Affine& form() const { return form_; }
  ir::Id value(Where where = Where::current()) const;
  ir::Address address(Where where = Where::current()) const;

  Index& operator+=(const Index& other);
  Index& operator-=(const Index& other);

 private:
  ir::Affine form_;
};

Index operator+(Index a, const Index& b);
Index operator-(Index a, const Index& b);
Index operator*(const Index& a, const Index& b);
// Division needs a dividend that is not negative, and a positive divisor.
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index ceil_div(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);

/// A truth value that the whole group shares.
struct Condition {
  ir::Id value;
};

Condition operator==(const Index& a, const Index& b);
Condition operator!=(const Index& a, const Index& b);
Condition operator<(const Index& a, const Index& b);
Condition operator<=(const Index& a, const Index& b);
inline Condition operator>(const Index& a, const Index& b) { return b < a; }
inline Condition operator>=(const Index& a, const Index& b) { return b <= a; }
Condition operator&(Condition a, Condition b);
Condition operator|(Condition a, Condition b);
Index select(Condition condition, const Index& if_true, const Index& if_false);

/// Entry `slot` of the kernel's parameter array.
Index parameter(int slot);
/// The same, for the address of a buffer.
Index buffer(int slot);
/// On a GPU, the lane's number. It is for the language's own use: no loop or branch may depend on it.
Index thread();
/// Which of the launch's groups this is, and how many there are.
Index group();
Index groups();
/// The address of scratch memory that no other running group shares.
Index workspace();

}  // namespace kiln::tile
