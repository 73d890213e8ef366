#include "ops/pooling/pixels.hpp"

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "ops/pooling/problem.hpp"

namespace kiln::ops::pooling {

using namespace tile;

void launch_over_pixels(Sequence& sequence, std::string_view name, const Placed& result, double cycles_per_element,
                        const std::function<void(const Block&)>& body) {
  if (result.tensor.elements() == 0) return;
  const Target& target = sequence.target();
  Space space;
  std::vector<int> order = first_axes(result.tensor.rank());
  for (const int64_t dim : result.dims()) space.add_axis(dim);
  std::rotate(order.begin() + channel_axis, order.begin() + first_spatial_axis, order.end());

  // A CPU has room for two tiles, and for what goes into them.
  std::vector<int> steps(space.rank(), 1);
  const int vectors = target.is_gpu() ? 4 : target.vector_registers / 4;
  steps[channel_axis] =
      static_cast<int>(even_piece(space.extent(channel_axis), int64_t{vectors} * target.lanes, target.lanes));
  int threads = threads_for(space.elements() * cycles_per_element, sequence.thread_limit());
  const std::vector<Cut> cuts =
      target.is_gpu() ? cut_into_blocks(order, steps)
                      : share_out(space, order, std::vector<int64_t>(steps.begin(), steps.end()), threads).cuts;
  if (target.is_gpu()) threads = groups_for(space, cuts, target);
  sequence.launch({name, threads, [&] {
                     for_each_piece(space.region(steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
                       for_each_block(Block(space.rank(), channel_axis), pick(piece, order), body);
                     });
                   }});
}

void for_each_within(const Block& at, std::span<const Reach> reaches, const std::function<void(const Block&)>& body) {
  if (reaches.empty()) return body(at);
  const int axis = at.axes() - static_cast<int>(reaches.size());
  const Reach& reach = reaches.front();
  loop(max(reach.end - reach.begin, 0), [&](const Index& turn) {
    for_each_within(at.with(axis, {.origin = reach.begin + turn}), reaches.subspan(1), body);
  });
}

}  // namespace kiln::ops::pooling
