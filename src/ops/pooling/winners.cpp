#include "ops/pooling/winners.hpp"

#include <cmath>

#include "core/check.hpp"
#include "core/tensor_size.hpp"
#include "kiln/tile/control.hpp"
#include "ops/pooling/pixels.hpp"
#include "ops/pooling/problem.hpp"
#include "ops/sequence/backward.hpp"

namespace kiln::ops::pooling {

using namespace tile;

namespace {

/// So few channels would leave lanes empty, so those of all the samples count as one sample's. The workspace follows
/// that, whatever the target.
bool joins_samples(const Dims& image) { return image[0] > 1 && image[channel_axis] < 16; }

/// The samples and the channels are fastest.
Layout layout_to_join(int rank) {
  std::vector<int> order = first_axes(rank);
  std::rotate(order.begin(), order.begin() + first_spatial_axis, order.end());
  return Layout::blocked(order);
}

}  // namespace

Placed read_like_winners(Sequence& sequence, const Placed& image) {
  const int rank = image.tensor.rank();
  if (!joins_samples(image.dims())) return sequence.copy_unless(has_channels_last(image), image, channels_last(rank));
  return sequence.copy_unless(false, image, layout_to_join(rank)).merged(0).with_axes(0);
}

void write_like_winners(Sequence& sequence, const Placed& image, const std::function<void(const Placed&)>& write) {
  if (!joins_samples(image.dims())) return write(image);
  sequence.write_unless(!image.has_blocks() && image.can_merge(0), image, layout_to_join(image.tensor.rank()),
                        [&](const Placed& joinable) { write(joinable.merged(0).with_axes(0)); });
}

Tensor winners_of(const Pooling& pooling) {
  const int64_t taps = checked_elements(pooling.kernel).value_or(INT64_MAX);
  if (taps > INT32_MAX)
    fail(Error::Kind::unimplemented, "pooling: the kernel is {}; to train, it must have under 2^31 taps",
         to_string(pooling.kernel));
  Dims dims = pooling.dst.dims;
  if (joins_samples(dims)) dims[channel_axis] *= std::exchange(dims[0], 1);
  return {taps <= 256 ? u8 : s32, dims, channels_last(pooling.dst.rank())};
}

Saved saved_by(const Pooling& pooling, bool is_read) {
  std::vector<Dims> numbers{pooling.src.dims};
  for (const Slide& s : slides_of(pooling))
    numbers.push_back({s.output, s.taps, s.stride, s.dilation, s.before, cropped(s).input});
  return {winners_of(pooling).bytes(), mark_of("pooling", numbers), is_read};
}

void find_winners(Sequence sequence, const Pooling& pooling, const Placed& winners, const std::optional<Placed>& dst) {
  const Placed given = sequence[Role::src];
  const std::vector<int> axes = first_axes(given.tensor.rank());
  const Placed src = read_like_winners(sequence, given);
  std::vector<Slide> slides = slides_of(pooling);
  std::ranges::transform(slides, slides.begin(), cropped);

  const double cycles = static_cast<double>(checked_elements(pooling.kernel).value()) / 4;
  launch_over_pixels(
      sequence, "winners", dst ? std::vector{winners, *dst} : std::vector{winners}, cycles, [&](const Block& at) {
        std::vector<Reach> taps;
        Index first = 0;
        for (const Slide& s : slides) {
          const Index start = at[first_spatial_axis + static_cast<int>(taps.size())].origin * s.stride - s.before;
          taps.push_back(s.leaves_input() ? Reach{ceil_div(max(0 - start, 0), s.dilation),
                                                  min(ceil_div(max(s.input - start, 0), s.dilation), s.taps)}
                                          : Reach{0, s.taps});
          first = first * s.taps + taps.back().begin;
        }
        Var top(Tile::constant(Type::f32, -HUGE_VAL).broadcast(at.layout()));
        Var winner(to_tile(first).broadcast(at.layout()));
        for_each_within(at, taps, [&](const Block& tap) {
          Block place = at;
          Index number = 0;
          for (int axis = first_spatial_axis; axis < at.axes(); ++axis) {
            const Slide& s = slides[axis - first_spatial_axis];
            place = place.with(axis, {.origin = at[axis].origin * s.stride - s.before + tap[axis].origin * s.dilation});
            number = number * s.taps + tap[axis].origin;
          }
          const Tile x = view_of(src, axes).load(place);
          const Tile stays = x <= top || is_nan(top);
          winner = select(stays, winner, to_tile(number));
          top = select(stays, top, x);
        });
        return dst ? std::vector<Tile>{winner, top} : std::vector<Tile>{winner};
      });
}

std::vector<Candidate> rank_with_winners(Pooling pooling, Plan::State plan, const PlanOptions& options) {
  pooling.src = plan.tensor(Role::src).value();
  pooling.dst = plan.tensor(Role::dst).value();
  check_trainable(plan.operation, "src", pooling.src);
  plan.saved = saved_by(pooling, false);
  pooling.keeps_workspace = false;
  return rank_sequence(std::move(plan), "winners", options, [pooling](Sequence& s) {
    const Placed winners{winners_of(pooling), {slot::saved}};
    if (pooling.post_ops.empty())
      return write_like_winners(s, s[Role::dst], [&](const Placed& dst) { find_winners(s, pooling, winners, dst); });
    find_winners(s, pooling, winners, std::nullopt);
    s.add(pooling, {});
  });
}

}  // namespace kiln::ops::pooling
