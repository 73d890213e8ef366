// Pooling, as a stencil.
#include "kiln/pooling.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "kiln/reduction.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/stencil.hpp"
#include "ops/pooling/problem.hpp"
#include "ops/pooling/winners.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::pooling;
using namespace tile;
using Algorithm = Pooling::Algorithm;

constexpr int64_t most_counted_taps = 1 << 30;

void sum_terms_in(Stencil& stencil, Type type) {
  stencil.type = type;
  stencil.term = [type](const Tile& x, const Block&) { return convert_to(x, type); };
  stencil.term_is_element = true;
}

void take_maximum(Stencil& stencil) {
  const DataType type = stencil.space.type(slot::src);
  sum_terms_in(stencil, register_type(type));
  stencil.reducer = Reducer::maximum;
  stencil.nothing = !is_integer(type) ? -HUGE_VAL : is_signed(type) ? -std::ldexp(1, size_in_bits(type) - 1) : 0;
}

Tile average(const Tile& sum, std::span<const Window> windows, const Block& at) {
  Tile count = Tile::constant(sum.type(), 1);
  double taps = 1;
  for (int which = 0; which < std::ssize(windows); ++which) {
    count = count * convert_to(count_taps(windows[which], at, channel_axis + 1 + which), sum.type());
    taps *= static_cast<double>(windows[which].taps);
  }
  int exponent = 0;
  const bool is_shift = std::frexp(taps, &exponent) == 0.5 && std::ranges::none_of(windows, &Window::leaves_input);
  return is_shift ? sum * (1 / taps) : sum / max(count, 1);
}

void add_pooling(Plan::State& plan, const Problem& problem, std::span<const Slide> slides, Algorithm algorithm,
                 const Target& target) {
  Stencil stencil(problem.without_padding(plan, target), channel_axis);
  for (int which = 0; which < std::ssize(slides); ++which)
    stencil.add_window(channel_axis + 1 + which, {slides[which]});
  const DataType src = problem.space.type(slot::src);
  // With few enough bits, an integer sum's quotient in f32 rounds to the same integer as the exact one.
  const bool is_long = is_integer(src) ? stencil.taps() * largest_value(src) > 0x1p22 : stencil.taps() > most_f32_terms;
  const Type floats = is_long ? Type::f64 : problem.floats();
  if (algorithm == Algorithm::max) {
    take_maximum(stencil);
  } else {
    sum_terms_in(stencil, is_integer(src) && !is_long ? Type::s32 : floats);
  }
  const std::vector<Window> counted = counted_windows(slides, algorithm);
  stencil.finish = [&](const Tile& total, const Block& at) {
    const Tile result = algorithm == Algorithm::max ? total : average(convert_to(total, floats), counted, at);
    return apply_post_ops(problem.post_ops, stencil.space, result, at);
  };
  add_stencil(plan, "pooling", stencil, target, problem.thread_limit);
}

}  // namespace

Dims dst_dims(const Pooling& pooling) {
  const std::vector<Slide> slides = slides_of(pooling);
  return image_dims(pooling.src.dims[0], pooling.src.dims[1], slides);
}

std::vector<Candidate> ranked(const Pooling& pooling, const Device& device, const PlanOptions& options) {
  constexpr std::string_view operation = "pooling";
  const Algorithm algorithm = pooling.algorithm;
  if (algorithm > Algorithm::average_with_padding)
    reject("{}: algorithm is {}; it must be one of Pooling::Algorithm", operation, static_cast<int>(algorithm));
  check_image_dst(operation, pooling.dst, dst_dims(pooling));
  Problem problem(operation, pooling.src, pooling.dst, pooling.post_ops, device, options);
  if (pooling.keeps_workspace && algorithm == Algorithm::max) return rank_with_winners(pooling, problem.plan, options);
  std::vector<Slide> slides = slides_of(pooling);

  // The reduce family can share one window among threads and lanes.
  const auto is_whole = [](const Slide& s) {
    return s.output == 1 && s.before == 0 && s.after >= 0 && s.taps == s.input && s.span() == s.input;
  };
  if (std::ranges::all_of(slides, is_whole) && !pooling.src.has_run_time_dims()) {
    return ranked(
        Reduction{.src = problem.plan.tensor(Role::src).value(),
                  .dst = problem.plan.tensor(Role::dst).value(),
                  .algorithm = algorithm == Algorithm::max ? Reduction::Algorithm::max : Reduction::Algorithm::mean,
                  .post_ops = pooling.post_ops},
        device, options);
  }

  double taps = 1;
  for (Slide& slide : slides) {
    if (algorithm != Algorithm::max && slide.taps > most_counted_taps) {
      fail(Error::Kind::unimplemented, "{}: the kernel is {}; an average has at most 2^30 taps along an axis",
           operation, to_string(pooling.kernel));
    }
    slide = cropped(slide);
    taps *= static_cast<double>(slide.taps);
  }
  return rank(std::move(problem), "stencil", 1 + taps / 8,
              [=](Plan::State& plan, const Problem& own, const Target& target) {
                add_pooling(plan, own, slides, algorithm, target);
              });
}

}  // namespace kiln
