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

/// The factor of a gradient that goes to a pixel, if there is `any`.
struct Share {
  Condition any = Index(0) == 0;
  Tile numerator = Tile::constant(Type::f32, 1), denominator = Tile::constant(Type::f32, 1);
};

/// How one spatial axis of the source gathers from that of the outputs.
struct Way {
  double outputs;  ///< That read one position, on average.
  /// Those that may read a position.
  std::function<Reach(const Index& position)> reach;
  /// What it gets of the gradient at one of them, which is along `axis` of the block. It is not used for a maximum.
  std::function<Share(const Index& position, const Block& output, int axis)> share;
};

using Sharer = std::function<Tile(const Block& pixel, const Block& output, const Tile& gradient)>;

void gather(Sequence s, const Placed& from, const Placed& to, std::span<const Way> ways, const Sharer& share) {
  const std::vector<int> axes = first_axes(to.tensor.rank());
  const Placed given = s.copy_unless(has_channels_last(from), from, channels_last(to.tensor.rank()));
  double outputs = 1;
  for (const Way& way : ways) outputs *= way.outputs;
  launch_over_pixels(s, "gather", {to}, 0.25 * (1 + outputs), [&](const Block& at) {
    std::vector<Reach> reaches;
    for (int axis = first_spatial_axis; axis < at.axes(); ++axis)
      reaches.push_back(ways[reaches.size()].reach(at[axis].origin));
    Var total(Tile::constant(Type::f32, 0).broadcast(at.layout()));
    for_each_within(at, reaches, [&](const Block& output) {
      total = map(total, output, [&](const Tile& sum, const Block& part) {
        return sum + share(at, part, view_of(given, axes).load(part));
      });
    });
    return std::vector<Tile>{total};
  });
}

void gather_shares(const Sequence& s, const Placed& from, const Placed& to, std::span<const Way> ways) {
  gather(s, from, to, ways, [&](const Block& pixel, const Block& output, const Tile& gradient) {
    Share all;
    for (int axis = first_spatial_axis; axis < pixel.axes(); ++axis) {
      const Share own = ways[axis - first_spatial_axis].share(pixel[axis].origin, output, axis);
      all = {all.any && own.any, all.numerator * own.numerator, all.denominator * own.denominator};
    }
    return select(to_tile(all.any), gradient * (all.numerator / all.denominator), 0);
  });
}

/// Channels that would leave most lanes empty gather along one axis at a time, and all the others stand in for them.
void gather_linearly(Sequence& s, std::span<const Way> ways) {
  Placed from = s[Role::dst_gradient];
  const Placed to = s[Role::src_gradient];
  if (2 * to.dims()[channel_axis] > s.target().lanes || from.tensor.elements() == 0 || to.tensor.elements() == 0)
    return gather_shares(s, from, to, ways);
  for (int axis = to.tensor.rank() - 1; axis >= first_spatial_axis; --axis) {
    // In this order, each copy moves rows or transposes long axes, whether the channels are first or last.
    std::vector<int> order = swapped_axes(to.tensor.rank(), 0, channel_axis);
    std::ranges::stable_partition(order, [&](int other) { return other == axis; });
    const Layout layout = Layout::blocked(order);
    Dims dims = from.dims();
    dims[axis] = to.dims()[axis];
    const auto as_line = [&](const Placed& dense) {
      const int64_t others = dense.tensor.elements() / dense.dims()[axis];
      return dense.strided({1, others, dense.dims()[axis]}, {0, 1, others});
    };
    const Placed next = s.reserve({f32, dims, layout});
    Sequence own = s;
    const Placed lines = as_line(own.copy_unless(false, from, layout));
    gather_shares(own, lines, as_line(next), ways.subspan(axis - first_spatial_axis, 1));
    from = next;
  }
  s.copy(from, to);
}

void add_maximum_gradient(Sequence& s, const Pooling& pooling, std::span<const Slide> slides,
                          std::span<const Way> ways) {
  Placed winners{winners_of(pooling), {slot::saved}};
  if (s.has(Role::src)) {
    winners = s.reserve(winners.tensor);
    find_winners(s, pooling, winners, std::nullopt);
  }
  const auto share = [&](const Block& pixel, const Block& output, const Tile& gradient) {
    Index tap = 0;
    Condition is_tap = Index(0) == 0;
    for (int axis = first_spatial_axis; axis < pixel.axes(); ++axis) {
      const Slide& slide = slides[axis - first_spatial_axis];
      const Index distance = pixel[axis].origin + slide.before - output[axis].origin * slide.stride;
      is_tap = is_tap && distance % slide.dilation == 0;
      tap = tap * slide.taps + distance / slide.dilation;
    }
    const Tile winner = view_of(winners, first_axes(pixel.axes())).load(output);
    return select(winner == to_tile(select(is_tap, tap, -1)), gradient, 0);
  };
  const Placed given = read_like_winners(s, s[Role::dst_gradient]);
  write_like_winners(s, s[Role::src_gradient], [&](const Placed& to) { gather(s, given, to, ways, share); });
}

void add_pooling_gradient(Sequence& s, const Pooling& pooling) {
  choose_alike(s, {Role::src, Role::dst_gradient, Role::src_gradient}, channels_last(pooling.src.rank()));
  std::vector<Slide> slides = slides_of(pooling);
  std::ranges::transform(slides, slides.begin(), cropped);
  const std::vector<Window> counted = counted_windows(slides, pooling.algorithm);
  std::vector<Way> ways;
  for (const Slide& slide : slides) {
    const auto reach = [slide](const Index& position) -> Reach {
      const Index padded = position + slide.before;
      const Index end = min(max(padded + slide.stride, 0) / slide.stride, slide.output);
      return {ceil_div(max(padded - slide.span() + 1, 0), slide.stride),
              slide.after < 0 ? select(position < slide.input, end, 0) : end};
    };
    const auto share = [slide, &counted, which = ways.size()](const Index& position, const Block& output, int axis) {
      return Share{.any = (position + slide.before - output[axis].origin * slide.stride) % slide.dilation == 0,
                   .denominator = to_float(count_taps(counted[which], output, axis))};
    };
    ways.push_back({static_cast<double>(slide.span()) / static_cast<double>(slide.stride), reach, share});
  }
  if (pooling.algorithm == Pooling::Algorithm::max) return add_maximum_gradient(s, pooling, slides, ways);
  gather_linearly(s, ways);
}

void add_resampling_gradient(Sequence& s, const Resampling& resampling) {
  const auto& [src, dst] = std::tie(resampling.src.dims, resampling.dst.dims);
  choose_alike(s, {Role::dst_gradient, Role::src_gradient}, channels_last(resampling.src.rank()));
  if (std::ranges::count(dst, 0) > 0) return s.clear(s[Role::src_gradient]);
  const bool is_linear = resampling.algorithm == Resampling::Algorithm::linear;
  std::vector<Way> ways;
  for (int dim = first_spatial_axis; dim < std::ssize(src); ++dim) {
    const Scale scale(dim, src[dim], dst[dim], is_linear);
    const auto reach = [scale, is_linear, length = dst[dim]](const Index& position) -> Reach {
      const auto first_at = [&](const Index& place) { return ceil_div(max(place - scale.first, 0), scale.step); };
      return {first_at(is_linear ? (position - 1) * scale.unit + 1 : position * scale.unit),
              min(first_at((position + 1) * scale.unit), length)};
    };
    const auto share = [scale, is_linear](const Index& position, const Block& output, int axis) {
      if (!is_linear) return Share();
      const Index place = min(max(output[axis].origin * scale.step + scale.first, 0), (scale.input - 1) * scale.unit);
      const Index gap = place - position * scale.unit;
      return Share{.numerator =
                       to_float(to_tile(scale.unit - max(gap, 0 - gap))) * (1 / static_cast<double>(scale.unit))};
    };
    ways.push_back({(is_linear ? 2 : 1) * static_cast<double>(dst[dim]) / static_cast<double>(src[dim]), reach, share});
  }
  gather_linearly(s, ways);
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
