#include "drivers/quantization.hpp"

#include <algorithm>
#include <array>

#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// A tensor that may have scales and zero points, and where those go.
struct Owner {
  std::string_view argument;
  Slot slot, scales_slot, zero_points_slot;
  uint32_t Withheld::* withheld;
  std::optional<Coefficients> Quantization::* scales;
  std::optional<Coefficients> Quantization::* zero_points;
};

constexpr auto owners = std::to_array<Owner>({
    {"src", Slot::src, Slot::src_scales, Slot::src_zero_points, &Withheld::src, &Quantization::src_scales,
     &Quantization::src_zero_points},
    {"wei", Slot::weights, Slot::weights_scales, Slot::weights_zero_points, &Withheld::weights,
     &Quantization::weights_scales, &Quantization::weights_zero_points},
    // A binary operation's second source takes the place of the weights, and has no zero points.
    {"src1", Slot::src1, Slot::src1_scales, Slot::weights_zero_points, &Withheld::weights,
     &Quantization::weights_scales, &Quantization::weights_zero_points},
    {"dst", Slot::dst, Slot::dst_scales, Slot::dst_zero_points, &Withheld::dst, &Quantization::dst_scales,
     &Quantization::dst_zero_points},
});

const Owner& owner_of(const Problem& problem, const QuantizationEntry& entry) {
  const auto* owner = std::ranges::find(owners, entry.argument, &Owner::argument);
  if (owner == owners.end() || problem.find(owner->slot) == nullptr) {
    throw Error(Error::Kind::invalid_argument, fmt::format("this primitive has no argument {}", entry.argument));
  }
  return *owner;
}

ScaleRule rule_of(const QuantizationEntry& entry) {
  return entry.policy == "mx" ? ScaleRule::mx : entry.policy == "dynamic_fp" ? ScaleRule::dynamic : ScaleRule::given;
}

/// Groups that do not fit the owner are passed on for the library to reject.
Operand coefficients_for(const Dims& owner, const QuantizationEntry& entry, uint32_t mask, Slot slot) {
  mask &= (1U << owner.size()) - 1;
  Operand operand{
      .slot = slot, .tensor = {type_named(entry.type), masked_dims(owner, mask)}, .mask = mask, .groups = entry.groups};
  for (size_t back = 1; back <= std::min(owner.size(), operand.groups.size()); ++back) {
    const size_t axis = owner.size() - back;
    int64_t& group = operand.groups[operand.groups.size() - back];
    if ((mask >> axis & 1) == 0) group = 1;
    if (group > 0) operand.tensor.dims[axis] /= group;
  }
  return operand;
}

}  // namespace

Quantization add_quantization(Problem& problem, const Case& bench_case, MaskOf mask_of, const Withheld& withheld) {
  const auto add = [&](const QuantizationEntry& entry, const Owner& owner, Slot slot, const Fill& made_up) {
    const Tensor& tensor = problem.find(owner.slot)->tensor;
    Operand operand = coefficients_for(tensor.dims, entry, mask_of(entry, tensor.rank()), slot);
    if (slot != Slot::computed_scales) {
      if (rule_of(entry) != ScaleRule::given) {
        throw Error(Error::Kind::invalid_argument, fmt::format("only the scales of dst can be {}", entry.policy));
      }
      operand.fill = entry.value ? constant_fill(*entry.value) : made_up;
    }
    problem.operands.push_back(operand);
    return Coefficients{withhold_dims(operand.tensor, withheld.*owner.withheld & operand.mask), operand.groups};
  };

  Quantization quantization;
  for (const QuantizationEntry& entry : parse_scales(bench_case["attr-scales"])) {
    const Owner& owner = owner_of(problem, entry);
    const bool is_computed = owner.slot == Slot::dst && rule_of(entry) != ScaleRule::given;
    if (is_computed) problem.scale_rule = quantization.dst_scale_rule = rule_of(entry);
    quantization.*owner.scales =
        add(entry, owner, is_computed ? Slot::computed_scales : owner.scales_slot, scale_fill(type_named(entry.type)));
  }
  for (const QuantizationEntry& entry : parse_zero_points(bench_case["attr-zero-points"])) {
    const Owner& owner = owner_of(problem, entry);
    quantization.*owner.zero_points =
        add(entry, owner, owner.zero_points_slot, zero_point_fill(type_named(entry.type)));
  }
  return quantization;
}

Numerics add_numerics(Problem& problem, const Case& bench_case) {
  const std::optional<int32_t> seed = stochastic_seed(bench_case["attr-rounding-mode"]);
  if (seed) problem.operands.push_back({Slot::rounding_seed, {s32, {1}}, constant_fill(*seed)});
  // Kiln multiplies floats by integers without being asked, so the maths mode's second field changes nothing.
  return {enumerator<MathMode>(bench_case.field("attr-fpmath", 0), "strict tf32 bf16 f16 any"),
          enumerator<Accumulation>(bench_case["attr-acc-mode"], "strict relaxed any f32 s32 f16"),
          seed ? Rounding::stochastic : Rounding::nearest_even};
}

}  // namespace kiln::bench
