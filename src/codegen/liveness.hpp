#pragma once

#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "codegen/machine.hpp"

namespace kiln::codegen {

/// Where each value is needed, and what each loop asks of the registers. Positions number the instructions.
/// A value that a loop uses but does not define counts as used at the loop's end too, since the next turn needs it.
class Liveness {
 public:
  static constexpr int never = std::numeric_limits<int>::max();

  struct Invariant {
    Value value;
    float weight;  ///< Its uses, with those in inner loops counting for more.
  };
  struct Region {
    int middle = 0;  ///< A branch's `else_`.
    int end = 0;
    // For loops alone.
    std::vector<Invariant> invariants;  ///< Heaviest first.
    PerBank<int> pressure{};            ///< The most values of its own that are live at once.
    bool innermost = true;
  };

  explicit Liveness(const Code& code);

  /// By `Instruction::joins`.
  const Region& region(int joins) const { return regions_[joins]; }
  int definition(Value value) const { return definition_[value]; }
  int last_use(Value value) const { return uses(value).empty() ? definition(value) : uses(value).back(); }

  /// The first use after `position`, but for those in the `skipped` ranges, which exclude their start.
  int next_use(Value value, int position, std::span<const std::pair<int, int>> skipped) const;

 private:
  std::span<const int> uses(Value value) const {
    return std::span(uses_).subspan(first_use_[value], first_use_[value + 1] - first_use_[value]);
  }
  std::vector<std::pair<Value, int>> find_uses(const Code& code);
  void measure_pressure(const Code& code, int begin);

  std::vector<Region> regions_;
  std::vector<int> definition_;
  std::vector<int> uses_;  // Grouped by value.
  std::vector<int> first_use_;
};

}  // namespace kiln::codegen
