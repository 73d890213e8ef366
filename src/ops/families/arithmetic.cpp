#include "ops/families/arithmetic.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"

#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

bool is_valid(const Arithmetic& arithmetic, const Space& space, const Numerics& numerics, const Target& target) {
  const DotInstruction& instruction = arithmetic.instruction;
  if (instruction.depth == 1) return arithmetic.accumulator() == arithmetic.sums;
  // Shorter groups would spend more time on corrections than on products.
  const bool groups_fit = common_group(space) % std::max(16, instruction.depth) == 0;
  return std::ranges::all_of(std::array{slot::src, slot::weights}, [&](int slot) {
    const DataType type = space.type(slot);
    if (instruction.a == bf16) {
      return target.stores_bf16 && arithmetic.sums == tile::Type::f32 &&
             Multiplicand(space, slot).may_narrow_to(bf16, numerics.math);
    }
    if (instruction.accumulator == f16) {
      const bool may_round = numerics.accumulation == Accumulation::f16 || numerics.accumulation == Accumulation::any;
      return may_round && arithmetic.sums == tile::Type::f32 && type == f16 && Multiplicand(space, slot).is_plain();
    }
    // Only sums that stay integers may wrap. Those of a group of bytes cannot.
    const bool cannot_wrap =
        size_in_bits(type) <= 8 && common_group(space) <= 8192 && numerics.accumulation != Accumulation::f32;
    return is_integer(type) && (size_in_bits(type) <= 8 || type == instruction.a) && groups_fit &&
           (arithmetic.sums == tile::Type::s32 || cannot_wrap);
  });
}

/// An estimate of the cycles that it takes to multiply one pair of matrices.
double cycles_for(const Arithmetic& arithmetic, const Space& space, const Target& target) {
  const int64_t side = arithmetic.on_matrices ? ir::matrix_side : 1;
  const auto padded = [&](char name, int64_t unit) {
    return static_cast<double>(round_up(std::max<int64_t>(1, space.extent(space.axis_named(name))), unit));
  };
  const double m = padded('m', side * arithmetic.side());
  const double n = padded('n', side);
  const double k = padded('k', arithmetic.instruction.depth);
  const double products = m * n * k / arithmetic.products_per_cycle();

  // In vectors. Operands in another type are converted, and matrix registers are filled and emptied through memory.
  const auto preparing = [&](int slot, double lines) {
    const Multiplicand operand(space, slot);
    const double words = lines * k / arithmetic.depth() / target.lanes;
    if (operand.type() == arithmetic.type(slot)) return arithmetic.on_matrices ? words : 0;
    const bool can_wait = slot == slot::weights && operand.group() % 32 == 0;
    const bool keeps_words = arithmetic.widens_in_place(can_wait ? operand.without_inner_scales() : operand) ||
                             size_in_bits(operand.type()) == 32;
    return keeps_words ? words * (arithmetic.on_matrices ? 2 : 1)
                       : words * arithmetic.depth() * (arithmetic.depth() > 1 ? 2.5 : 0.75);
  };
  // An offset in one operand needs the sums of the other's lines.
  const auto summing = [&](int slot, double other_lines) {
    return arithmetic.offset(Multiplicand(space, slot)) != 0 ? other_lines * k / arithmetic.depth() / target.lanes : 0;
  };
  const double moving = arithmetic.on_matrices ? 200 + 2 * m * n / target.lanes : 0;

  return products + preparing(slot::src, m) + preparing(slot::weights, n) +
         1.1 * (summing(slot::src, n) + summing(slot::weights, m)) + moving;
}

}  // namespace

DataType Arithmetic::type(int slot) const { return slot == slot::src ? instruction.a : instruction.b; }

bool Arithmetic::widens_in_place(const Multiplicand& operand) const {
  return corrects_sums() || (instruction.a == bf16 && size_in_bits(operand.type()) == 4 && operand.is_plain());
}

int Arithmetic::offset(const Multiplicand& operand) const {
  const DataType stored = operand.type();
  if (!corrects_sums()) return 0;
  // Fields of a few bits are cheapest to take out of a word as unsigned ones.
  if (size_in_bits(stored) < 8) return is_signed(stored) ? 1 << (size_in_bits(stored) - 1) : 0;
  const DataType taken = type(operand.slot());
  return stored == s8 && taken == u8 ? 128 : stored == u8 && taken == s8 ? -128 : 0;
}

std::vector<Arithmetic> arithmetics(const Space& space, const Numerics& numerics, const Target& target) {
  return arithmetics(space, numerics, target, [&](const Arithmetic& own) { return cycles_for(own, space, target); });
}

std::vector<Arithmetic> arithmetics(const Space& space, const Numerics& numerics, const Target& target,
                                    const std::function<double(const Arithmetic&)>& cycles) {
  std::vector<std::pair<double, Arithmetic>> timed;
  const tile::Type sums = sum_type(space, numerics.accumulation);
  for (const bool on_matrices : {false, true}) {
    for (const DotInstruction& instruction : on_matrices ? target.matrix_dots : target.dots) {
      const Arithmetic arithmetic{instruction, on_matrices, sums, target.lanes};
      if (is_valid(arithmetic, space, numerics, target)) timed.emplace_back(cycles(arithmetic), arithmetic);
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<double, Arithmetic>::first);
  std::vector<Arithmetic> ranked;
  for (const auto& [time, arithmetic] : timed) {
    ranked.push_back(arithmetic);
    if (arithmetic.instruction.depth == 1) break;
  }
  return ranked;
}

int64_t common_group(const Space& space) {
  return std::gcd(Multiplicand(space, slot::src).group(), Multiplicand(space, slot::weights).group());
}

}  // namespace kiln::ops
