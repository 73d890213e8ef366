#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/program.hpp"
#include "kiln/tile/index.hpp"

namespace kiln::ops {

/// An extent or a stride while a plan is being made: a number times any run-time dimensions. Dense layouts need
/// nothing more, and equal products compare equal, so axes merge whether their sizes are known or not.
class Size {
 public:
  Size(int64_t number = 0) : factor_(number) {}  // NOLINT(google-explicit-constructor)
  /// `dim`, or else the parameter in `slot` if it is `run_time`.
  static Size of(int64_t dim, int slot);

  std::optional<int64_t> known() const { return symbols_.empty() ? std::optional(factor_) : std::nullopt; }
  /// For schedules: each run-time dimension is taken to be fairly large.
  int64_t nominal() const;
  /// Inside a kernel.
  tile::Index index() const;

  /// For the host, unless it depends on more than plain dimensions.
  std::optional<ir::Product> product() const;

  /// These two are for a number or a single dimension. The first is how many blocks cover it; the second is 0 where
  /// it is 1, and otherwise 1.
  Size blocks(int64_t block) const;
  Size varies() const;

  /// Whether it is a product of run-time dimensions alone, and so may turn out to be 1.
  bool may_be_one() const;
  /// What it is where those of such a product are all 1.
  Size given_ones(const Size& product) const;

  /// Whatever the run-time dimensions turn out to be.
  bool is_multiple_of(int64_t number) const { return factor_ % number == 0; }
  /// For a number that it is a multiple of.
  Size divided_by(int64_t number) const;

  friend Size ceil_div(const Size& size, int64_t block) { return size.blocks(block); }
  friend Size operator*(Size a, const Size& b);
  bool operator==(const Size&) const = default;

 private:
  struct Symbol {
    int slot;
    int64_t block;  // 0 stands for `varies`.
    auto operator<=>(const Symbol&) const = default;
  };

  int64_t factor_;
  std::vector<Symbol> symbols_;  // Sorted.
};

}  // namespace kiln::ops
