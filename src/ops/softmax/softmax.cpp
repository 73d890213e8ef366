#include "kiln/softmax.hpp"

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/candidates.hpp"
#include "ops/families/normalize.hpp"
#include "tile/math_internal.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;
using Algorithm = Softmax::Algorithm;

constexpr std::string_view operation = "softmax";

/// Subtracting the largest element keeps exp() in range. It is finite, so a stretch of -infinity adds 0 and not NaN.
Field top_of(Lines& lines, const Field& x) {
  return [top = lines.fold(Reducer::top, x)](const Block& at) { return max(top(at), lowest_finite(top(at).type())); };
}

Statistics merge(Lines& lines, const Statistics& parts, const Field& /*lengths*/) {
  const Field top = lines.fold(Reducer::top, parts.center);
  return {top, lines.fold(Reducer::sum,
                          [&](const Block& at) { return parts.spread(at) * quick_exp(parts.center(at) - top(at)); })};
}

Recipe softmax_recipe(bool zero_for_empty_rows) {
  return {.center = top_of,
          .deviation = [](const Tile& x, const Tile& top) { return quick_exp(x - top); },
          .spread = [](Lines& lines, const Field& powers) { return lines.fold(Reducer::sum, powers); },
          .merge = merge,
          .result =
              [=](const Tile& power, const Tile& total, const Space&, const Block&) {
                return power * (zero_for_empty_rows ? select(total == 0, 0, 1 / total) : 1 / total);
              },
          .deviation_is_costly = true,
          .cycles = 1};
}

Recipe log_softmax_recipe() {
  return {.center = top_of,
          .deviation = [](const Tile& x, const Tile& top) { return x - top; },
          .spread =
              [](Lines& lines, const Field& gaps) {
                return lines.fold(Reducer::sum,
                                  map_field(gaps, [](const Tile& gap, const Block&) { return quick_exp(gap); }));
              },
          .merge = merge,
          .result = [](const Tile& gap, const Tile& total, const Space&, const Block&) { return gap - log(total); },
          .cycles = 1};
}

}  // namespace

std::vector<Candidate> ranked(const Softmax& softmax, const Device& device, const PlanOptions& options) {
  if (softmax.algorithm > Algorithm::softmax_or_zero)
    reject("softmax: algorithm is {}; it must be one of Softmax::Algorithm", static_cast<int>(softmax.algorithm));
  Normalize normalize{.operation = operation,
                      .src = softmax.src,
                      .dst = softmax.dst,
                      .kept = first_axes(softmax.src.rank()),
                      .src_scales = softmax.src_scales,
                      .dst_scales = softmax.dst_scales,
                      .post_ops = softmax.post_ops,
                      .recipe = softmax.algorithm == Algorithm::log_softmax
                                    ? log_softmax_recipe()
                                    : softmax_recipe(softmax.algorithm == Algorithm::softmax_or_zero)};
  check_normalize(normalize);
  std::erase(normalize.kept, check_axis(operation, softmax.axis, "src", softmax.src));
  return rank_normalize(std::move(normalize), device, options);
}

}  // namespace kiln
