// The backward passes of pooling and resampling. Each pixel of the source gathers from the outputs that read it, so
// nothing is cleared first, and no two threads add to one place.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "ops/pooling/pixels.hpp"
#include "ops/pooling/problem.hpp"
#include "ops/pooling/winners.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::pooling;
using namespace tile;

struct Gathering {
  double outputs;  ///< That read one pixel, on average.
  /// Along a spatial axis, those that may read a position.
  std::function<Reach(size_t axis, const Index& position)> reach;
  /// What a pixel gets of the gradient at one of them.
  std::function<Tile(const Block& pixel, const Block& output, const Tile& gradient)> share;
};

void gather(Sequence& s, const Gathering& gathering) {
  const Placed to = s[Role::src_gradient];
  const std::vector<int> axes = first_axes(to.tensor.rank());
  const Layout layout = channels_last(to.tensor.rank());
  const Placed given = s.copy_unless(has_channels_last(s[Role::dst_gradient]), s[Role::dst_gradient], layout);
  launch_over_pixels(s, "gather", {to}, 0.25 * (1 + gathering.outputs), [&](const Block& at) {
    std::vector<Reach> reaches;
    for (int axis = first_spatial_axis; axis < at.axes(); ++axis)
      reaches.push_back(gathering.reach(reaches.size(), at[axis].origin));
    Var total(Tile::constant(Type::f32, 0).broadcast(at.layout()));
    for_each_within(at, reaches, [&](const Block& output) {
      total = map(total, output, [&](const Tile& sum, const Block& part) {
        return sum + gathering.share(at, part, view_of(given, axes).load(part));
      });
    });
    return std::vector<Tile>{total};
  });
}

void add_pooling_gradient(Sequence& s, const Pooling& pooling) {
  choose_alike(s, {Role::src, Role::dst_gradient, Role::src_gradient}, channels_last(pooling.src.rank()));
  const bool is_max = pooling.algorithm == Pooling::Algorithm::max;
  Placed winners{is_max ? winners_of(pooling) : Tensor(), {slot::saved}};
  if (s.has(Role::src)) {
    winners = s.reserve(winners.tensor);
    find_winners(s, pooling, winners, std::nullopt);
  }
  std::vector<Slide> slides = slides_of(pooling);
  std::ranges::transform(slides, slides.begin(), cropped);
  const std::vector<Window> counted = counted_windows(slides, pooling.algorithm);

  Gathering gathering{1};
  for (const Slide& slide : slides)
    gathering.outputs *= static_cast<double>(slide.span()) / static_cast<double>(slide.stride);
  gathering.reach = [&](size_t axis, const Index& position) -> Reach {
    const Slide& slide = slides[axis];
    const Index padded = position + slide.before;
    const Index end = min(max(padded + slide.stride, 0) / slide.stride, slide.output);
    return {ceil_div(max(padded - slide.span() + 1, 0), slide.stride),
            slide.after < 0 ? select(position < slide.input, end, 0) : end};
  };
  gathering.share = [&](const Block& pixel, const Block& output, const Tile& gradient) {
    Index tap = 0;
    Condition is_tap = Index(0) == 0;
    Tile count = Tile::constant(Type::f32, 1);
    for (int axis = first_spatial_axis; axis < pixel.axes(); ++axis) {
      const Slide& slide = slides[axis - first_spatial_axis];
      const Index distance = pixel[axis].origin + slide.before - output[axis].origin * slide.stride;
      is_tap = is_tap && distance % slide.dilation == 0;
      tap = tap * slide.taps + distance / slide.dilation;
      if (!is_max) count = count * to_float(count_taps(counted[axis - first_spatial_axis], output, axis));
    }
    if (!is_max) return select(to_tile(is_tap), gradient * (1 / count), 0);
    const Tile winner = view_of(winners, first_axes(pixel.axes())).load(output);
    return select(winner == to_tile(select(is_tap, tap, -1)), gradient, 0);
  };
  gather(s, gathering);
}

void add_resampling_gradient(Sequence& s, const Resampling& resampling) {
  const auto& [src, dst] = std::tie(resampling.src.dims, resampling.dst.dims);
  choose_alike(s, {Role::dst_gradient, Role::src_gradient}, channels_last(resampling.src.rank()));
  if (std::ranges::count(dst, 0) > 0) return s.clear(s[Role::src_gradient]);
  const bool is_linear = resampling.algorithm == Resampling::Algorithm::linear;
  std::vector<Scale> scales;
  Gathering gathering{1};
  for (int dim = first_spatial_axis; dim < std::ssize(src); ++dim) {
    scales.emplace_back(dim, src[dim], dst[dim], is_linear);
    gathering.outputs *= (is_linear ? 2 : 1) * static_cast<double>(dst[dim]) / static_cast<double>(src[dim]);
  }
  gathering.reach = [&](size_t axis, const Index& position) -> Reach {
    const Scale& scale = scales[axis];
    const auto first_at = [&](const Index& place) { return ceil_div(max(place - scale.first, 0), scale.step); };
    return {first_at(is_linear ? (position - 1) * scale.unit + 1 : position * scale.unit),
            min(first_at((position + 1) * scale.unit), dst[scale.axis])};
  };
  gathering.share = [&](const Block& pixel, const Block& output, const Tile& gradient) {
    if (!is_linear) return gradient;
    Tile weight = Tile::constant(Type::f32, 1);
    for (const Scale& scale : scales) {
      const Index place =
          min(max(output[scale.axis].origin * scale.step + scale.first, 0), (scale.input - 1) * scale.unit);
      const Index gap = place - pixel[scale.axis].origin * scale.unit;
      weight = weight * (to_float(to_tile(scale.unit - max(gap, 0 - gap))) * (1 / static_cast<double>(scale.unit)));
    }
    return gradient * weight;
  };
  gather(s, gathering);
}

}  // namespace

std::vector<Candidate> ranked(const Backward<Pooling>& backward, const Device& device, const PlanOptions& options) {
  const Pooling& pooling = backward.forward;
  ranked(pooling, device, options);
  BackwardPass pass("pooling backward", backward, device);
  if (!pooling.post_ops.empty()) pass.refuse("post-ops");
  pass.differentiates(Role::src_gradient, pooling.src);
  if (pooling.algorithm == Pooling::Algorithm::max) {
    if (pooling.keeps_workspace) pass.plan().saved = saved_by(pooling, true);
    if (!pooling.keeps_workspace) pass.reads(Role::src, pooling.src);
  }
  return std::move(pass).rank(options, [pooling](Sequence& sequence) { add_pooling_gradient(sequence, pooling); });
}

std::vector<Candidate> ranked(const Backward<Resampling>& backward, const Device& device, const PlanOptions& options) {
  const Resampling& resampling = backward.forward;
  ranked(resampling, device, options);
  BackwardPass pass("resampling backward", backward, device);
  if (!resampling.post_ops.empty()) pass.refuse("post-ops");
  if (std::ranges::max(std::span(resampling.dst.dims).subspan(first_spatial_axis)) >= 1 << 30)
    pass.refuse("a spatial axis of 2^30 outputs or more");
  pass.differentiates(Role::src_gradient, resampling.src);
  return std::move(pass).rank(options,
                              [resampling](Sequence& sequence) { add_resampling_gradient(sequence, resampling); });
}

}  // namespace kiln
