// Check data for products: multiples of powers of two, whose products add up exactly in any order and survive every
// narrowing that is allowed. At even depths the source has as many bits as that leaves room for, and at odd depths the
// weights, so that a kernel that narrows either one without leave is caught.

#include "drivers/product_data.hpp"

#include <algorithm>
#include <cmath>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "oracle/factor.hpp"

namespace kiln::bench {
namespace {

bool is_made_up(const Operand* coefficients) { return coefficients != nullptr && coefficients->mask != 0; }

/// The value of coefficients that the command line gives.
double given_value(const Operand& coefficients) {
  Random unused(0);
  return coefficients.fill(0, unused);
}

/// The size of scales that the command line gives, or else 1.
double given_scale(const Operand* scales) {
  return scales == nullptr || is_made_up(scales) || given_value(*scales) == 0 ? 1 : given_value(*scales);
}

/// How large one factor's numbers are, in quanta.
struct Side {
  explicit Side(const Factor& of) : factor(of), format(format_of(of.type)) {
    if (const Operand* zeros = factor.zero_points) {
      const Format& held = format_of(zeros->tensor.type);
      zero = is_made_up(zeros) ? std::min(std::max(held.highest, -held.lowest), largest_zero_point)
                               : std::abs(given_value(*zeros));
    }
    most = factor.type == f4_e2m1 ? 12 : std::min(format.whole_range(), format.bits == 64 ? 0x1p26 : 0x1p13);
    for (const DataType narrowing : factor.narrowings) {
      most = std::clamp(whole_range_of_narrowing(narrowing) - zero, 1.0, most);
    }
    has_odd_scales = factor.narrowings.empty() || format.bits <= 4;
    if (factor.has_inner_scales) scale = has_odd_scales ? 6 : 4;
  }

  const Factor& factor;
  const Format& format;
  double zero = 0;   // The largest zero point.
  double scale = 1;  // The largest inner scale.
  bool has_odd_scales;
  /// The largest element: that there could be, at the depths that favour this side, and at the others.
  double most, wide = 1, narrow = 1;
  double element_quantum = 1, scale_quantum = 1;
};

/// Shares out `room`, the largest product of two centred elements.
void choose_amplitudes(Side& src, Side& weights, double room, bool has_whole_sums) {
  for (Side* side : {&src, &weights}) {
    // Sums of integers have room for whole ranges, at which 16-bit sums of pairs would saturate.
    const double wanted = has_whole_sums           ? std::floor(std::sqrt(room)) - side->zero
                          : side->format.bits <= 4 ? side->most
                                                   : 3;
    side->narrow = std::clamp(wanted, 1.0, side->most);
  }
  for (const auto& [side, other] : {std::pair{&src, &weights}, {&weights, &src}}) {
    const double least = side->format.bits <= 4 ? side->narrow : 1;
    side->wide = std::clamp(std::floor(room / (other->narrow + other->zero)) - side->zero, least, side->most);
  }
}

/// A power of two that the data is free to choose, and the range in which its type holds the values.
struct Knob {
  double* quantum;
  double least, most;
};

std::vector<Knob> knobs_of(Side& src, Side& weights) {
  std::vector<Knob> knobs;
  for (Side* side : {&src, &weights}) {
    const Format& format = format_of(side->factor.elements->tensor.type);
    if (!format.is_integer() && side->factor.zero_points == nullptr) {
      knobs.push_back({&side->element_quantum, format.least(), power_of_two_below(format.highest / side->most)});
    }
    if (is_made_up(side->factor.scales)) {
      const Format& held = format_of(side->factor.scales->tensor.type);
      knobs.push_back({&side->scale_quantum, held.least() * (side->factor.has_inner_scales ? 1 : 4),
                       power_of_two_below(held.highest / 6)});
    }
  }
  // Those with the least freedom go first, and the others make up for them.
  std::ranges::sort(knobs, {}, [](const Knob& knob) { return -knob.least; });
  return knobs;
}

/// Finds the depth of an element, or in a convolution its channel of the source.
struct Depths {
  Depths(const Problem& problem, const Factor& factor, int64_t depth) : count(depth) {
    const Dims& dims = factor.elements->tensor.dims;
    const bool is_src = factor.elements->slot == Slot::src;
    if (const auto* convolution = std::get_if<Convolution>(&problem.description)) {
      const auto kernel = dims.end() - (convolution->src.rank() - 2);
      run = count_of({kernel, dims.end()});
      count = kernel[-1];
      if (!is_src) group = count_of({kernel - 2, dims.end()});
    } else if (!is_src && !std::holds_alternative<InnerProduct>(problem.description)) {
      run = dims.back();
    }
  }

  int64_t of(int64_t position) const { return position / run % count + position / group * count; }

  int64_t count, run = 1, group = INT64_MAX;
};

Fill factor_element_fill(const Side& side, const Depths& depths) {
  return [=, format = side.format, wide = side.wide, narrow = side.narrow, quantum = side.element_quantum,
          parity = side.factor.elements->slot == Slot::src ? 0 : 1](int64_t position, Random& random) {
    const double amplitude = depths.of(position) % 2 == parity ? wide : narrow;
    if (format.is_integer() && amplitude == format.highest) return random.whole(format.lowest, format.highest);
    return random.whole(1, amplitude) * quantum * (format.is_signed() ? random.sign() : 1);
  };
}

/// For a source that Kiln quantises: rows of different magnitudes, with elements anywhere between the steps.
Fill unquantized_fill(const Side& side, int64_t depth) {
  return [depth, peak = side.most * side.element_quantum](int64_t position, Random& random) {
    return random.real(-peak, peak) * Random(position / depth).real(0.25, 1);
  };
}

Fill fitted_scale_fill(const Side& side) {
  if (!side.factor.has_inner_scales) return scale_fill(side.factor.scales->tensor.type, side.scale_quantum);
  return [is_odd = side.has_odd_scales, quantum = side.scale_quantum](int64_t, Random& random) {
    return (is_odd ? random.whole(1, 6) : std::exp2(random.whole(0, 2))) * quantum;
  };
}

/// Sizes the sides so that sums are exact, and results are of a magnitude that the destination resolves.
void fit(Side& src, Side& weights, const Product& product, const Problem& problem) {
  const double depth = std::max(static_cast<double>(product.depth), 1.0);
  // A typical sum over its largest term.
  const double growth = src.format.is_signed() || weights.format.is_signed() ? std::sqrt(depth) / 3 : depth / 4;
  const DataType dst = problem.dst().tensor.type;
  const double gain = given_scale(product.src.scales) * given_scale(product.weights.scales) /
                      given_scale(problem.find(Slot::dst_scales));
  const std::vector<Knob> knobs = knobs_of(src, weights);

  const double exact = product.sums == s32 ? 0x1p31 : format_of(product.sums).whole_range() / 4;
  double room = exact / depth / src.scale / weights.scale;
  if (knobs.empty()) room = std::min(room, format_of(dst).highest / 2 / gain / growth);
  choose_amplitudes(src, weights, room, product.sums == s32);
  if (product.described.quantization.quantize_src) src.wide = src.narrow = src.most;

  const auto term = [](const Side& wide, const Side& narrow) {
    return (wide.wide + wide.zero / 2) * (narrow.narrow + narrow.zero / 2);
  };
  const double typical =
      std::max(term(src, weights), term(weights, src)) * growth * gain * (src.scale + 1) / 2 * (weights.scale + 1) / 2;
  double wanted = telling_magnitude(dst) / typical;
  for (size_t i = 0; i < knobs.size(); ++i) {
    const double share = power_of_two_below(std::pow(wanted, 1 / static_cast<double>(knobs.size() - i)));
    *knobs[i].quantum = std::max(std::min(share, knobs[i].most), knobs[i].least);
    wanted /= *knobs[i].quantum;
  }
}

}  // namespace

void choose_product_data(Problem& problem, Purpose purpose) {
  const auto set = [&](const Operand* operand, Fill fill) {
    problem.operands[operand - problem.operands.data()].fill = std::move(fill);
  };
  const Product product = *product_of(problem);
  if (purpose == Purpose::timing) {
    for (const Operand* operand : {product.src.elements, product.weights.elements})
      set(operand, timing_fill(operand->tensor.type));
    return;
  }
  Side src(product.src);
  Side weights(product.weights);
  // Without VNNI, other libraries add pairs of products in 16 bits.
  if (purpose == Purpose::compare && product.sums == s32) weights.most = std::min(weights.most, 63.0);
  fit(src, weights, product, problem);

  const int64_t depth = std::max<int64_t>(product.depth, 1);
  for (const Side* side : {&src, &weights}) {
    const bool is_unquantized = side == &src && product.described.quantization.quantize_src;
    set(side->factor.elements,
        is_unquantized ? unquantized_fill(src, depth) : factor_element_fill(*side, {problem, side->factor, depth}));
    if (is_made_up(side->factor.scales)) set(side->factor.scales, fitted_scale_fill(*side));
  }
}

}  // namespace kiln::bench
