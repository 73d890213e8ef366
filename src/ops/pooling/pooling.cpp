// Pooling and local response normalisation, as stencils.
#include "kiln/pooling.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "kiln/reduction.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/stencil.hpp"
#include "ops/pooling/problem.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::pooling;
using namespace tile;
using Algorithm = Pooling::Algorithm;

constexpr std::string_view kernel = "stencil";
/// Longer sums are kept in f64, so that they do not stall.
constexpr double most_f32_terms = 4096;
constexpr int64_t most_counted_taps = 1 << 30;

std::vector<Slide> slides_of(const Pooling& pooling) {
  check_image("pooling", "src", pooling.src);
  return ops::slides_of("pooling", pooling.src, pooling.kernel, pooling.geometry,
                        pooling.ceil_mode ? Fit::ceil : Fit::floor);
}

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

/// The windows whose taps inside their input are those that an average counts.
std::vector<Window> counted_windows(std::span<const Slide> slides, Algorithm algorithm) {
  std::vector<Window> windows;
  for (const Slide& slide : slides) {
    Window& window = windows.emplace_back(Window{slide});
    if (algorithm == Algorithm::average) continue;
    window.input += std::exchange(window.before, 0) + std::max<int64_t>(slide.after, 0);
  }
  return windows;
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

/// The space, with as many of its last axes merged as every tensor allows. Longer rows waste fewer lanes.
Space with_merged_pixels(Space space) {
  while (space.rank() > channel_axis + 2) {
    Space merged = space;
    if (!merged.fuse(space.rank() - 2, space.rank() - 1) || merged.has_courses()) break;
    space = std::move(merged);
  }
  return space;
}

/// x^(-3/4) for f32 that is positive and normal, or NaN, within 4 ULP. It takes a third of the time of `pow`, or of
/// roots.
Tile inverse_three_quarters(const Tile& x) {
  const auto excess = [&](const Tile& root) { return fma(x * (root * root), root * root, -1); };
  // A quarter of the bits, negated, is within 3.2% of x^(-1/4). Newton's step and then a series correct it.
  const Tile guess = bitcast(0x4f58cae5 - (bitcast(x) >> 2));
  const Tile root = fma(guess * -0.25, excess(guess), guess);
  const Tile power = root * root * root;
  const Tile rest = excess(root);
  const Tile series = polynomial(rest, std::array{-3.0 / 4, 21.0 / 32, -77.0 / 128});
  return select(x == HUGE_VAL, 0, fma(power * rest, series, power));
}

void add_norm(Plan::State& plan, const Problem& problem, const LocalResponseNorm& norm, const Target& target) {
  const bool is_across = norm.region == LocalResponseNorm::Region::across_channels;
  const Space bare = problem.without_padding(plan, target);
  Stencil stencil(is_across ? with_merged_pixels(bare) : bare, channel_axis);
  const Space& space = stencil.space;
  const int first = is_across ? channel_axis : channel_axis + 1;
  const int end = is_across ? channel_axis + 1 : norm.src.rank();
  for (int axis = first; axis < end; ++axis) {
    const int64_t length = space.extent(axis);
    const int64_t reach = std::clamp<int64_t>(length - 1, 0, (norm.size - 1) / 2);
    stencil.add_window(axis, {{.input = length, .output = length, .taps = 2 * reach + 1, .before = reach}});
  }
  const Type type = stencil.type = stencil.taps() > most_f32_terms ? Type::f64 : problem.floats();
  stencil.term = [type](const Tile& x, const Block&) { return convert_to(x, type) * convert_to(x, type); };
  const double factor = norm.alpha / std::pow(static_cast<double>(norm.size), end - first);
  stencil.finish = [&](const Tile& squares, const Block& at) {
    const Tile x = convert_to(space.view(slot::src).load(at), type);
    const Tile base = fma(squares, factor, norm.k);
    const bool is_usual = norm.beta == 0.75F && type == Type::f32 && factor >= 0 && norm.k > 0 && std::isnormal(norm.k);
    return apply_post_ops(problem.post_ops, space,
                          x * (is_usual ? inverse_three_quarters(base) : pow(base, -norm.beta)), at);
  };
  add_stencil(plan, "local_response_norm", stencil, target, problem.thread_limit);
}

}  // namespace

Dims dst_dims(const Pooling& pooling) {
  const std::vector<Slide> slides = slides_of(pooling);
  return image_dims(pooling.src.dims[0], pooling.src.dims[1], slides);
}

std::vector<Candidate> implementations(const Pooling& pooling, const Device& device, const PlanOptions& options) {
  constexpr std::string_view operation = "pooling";
  const Algorithm algorithm = pooling.algorithm;
  if (algorithm > Algorithm::average_with_padding)
    reject("{}: algorithm is {}; it must be one of Pooling::Algorithm", operation, static_cast<int>(algorithm));
  check_image_dst(operation, pooling.dst, dst_dims(pooling));
  Problem problem(operation, pooling.src, pooling.dst, pooling.post_ops, device, options);
  std::vector<Slide> slides = slides_of(pooling);

  // The reduce family can share one window among threads and lanes.
  const auto is_whole = [](const Slide& s) {
    return s.output == 1 && s.before == 0 && s.after >= 0 && s.taps == s.input && s.span() == s.input;
  };
  if (std::ranges::all_of(slides, is_whole) && !pooling.src.has_run_time_dims()) {
    return implementations(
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
    // Negative padding crops even a window that sticks out.
    slide.input = std::clamp<int64_t>(slide.input + slide.after, 0, slide.input);
    taps *= static_cast<double>(slide.taps);
  }
  return rank(std::move(problem), kernel, 1 + taps / 8,
              [=](Plan::State& plan, const Problem& own, const Target& target) {
                add_pooling(plan, own, slides, algorithm, target);
              });
}

std::vector<Candidate> implementations(const LocalResponseNorm& norm, const Device& device,
                                       const PlanOptions& options) {
  constexpr std::string_view operation = "local response norm";
  check_image(operation, "src", norm.src, 0);
  check_image_dst(operation, norm.dst, norm.src.dims);
  if (norm.region > LocalResponseNorm::Region::within_channel)
    reject("{}: region is {}; it must be one of LocalResponseNorm::Region", operation, static_cast<int>(norm.region));
  if (norm.size < 1) reject("{}: size is {}; it must be positive", operation, norm.size);
  return rank(
      Problem(operation, norm.src, norm.dst, norm.post_ops, device, options), kernel, 3,
      [norm](Plan::State& plan, const Problem& own, const Target& target) { add_norm(plan, own, norm, target); });
}

}  // namespace kiln
