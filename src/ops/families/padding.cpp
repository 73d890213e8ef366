#include "ops/families/padding.hpp"

#include "core/tensor_size.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"

namespace kiln::ops {
namespace {

/// Zeroes what the destination's blocks have beyond the end of one axis.
void add_clearing(Plan::State& plan, const Tensor& dst, const Space::Homes& homes, int dim, const Target& target,
                  int thread_limit) {
  using namespace tile;
  Space space;
  for (const Size& extent : extents_of(dst, Role::src)) space.add_axis(extent);
  space.add_tensor(slot::dst, dst, first_axes(dst.rank()));
  space.move_tensors(homes);
  const std::vector<int> order = space.axes_by_stride(slot::dst);
  std::vector<int> steps(space.rank(), 1);
  steps[order.back()] = target.lanes;
  std::vector<Cut> cuts = cut_into_blocks(order, steps);
  std::erase_if(cuts, [&](const Cut& cut) { return cut.axis == dim; });
  const auto program = [&] {
    Region region = space.region(steps);
    Sweep& rest = region[dim];
    // Only its last step has padding, or those after it.
    rest.begin = rest.extent / rest.step * rest.step;
    for_each_piece(region, cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
      for_each_block(Block(space.rank(), order.back()), pick(piece, order), [&](const Block& at) {
        const Tile is_padding = at.positions(dim) >= to_tile(at[dim].count);
        space.view(slot::dst).only_where(is_padding).store(at, Tile::constant(Type::f32, 0));
      });
    });
  };
  const int threads = target.is_gpu()
                          ? groups_for(space, cuts, target)
                          : threads_for(space.elements() / static_cast<double>(space.length(dim)) * 4, thread_limit);
  plan.launches.push_back(make_launch(plan, target, {"padding", threads, program}));
}

}  // namespace

void clear_padding(Plan::State& plan, const Tensor& dst, const Space::Homes& homes, const Target& target,
                   int thread_limit) {
  for (int dim = 0; dim < dst.rank(); ++dim) {
    const int64_t block = block_product(dst.layout, dim);
    if (block > 1 && (dst.dims[dim] == run_time || dst.dims[dim] % block != 0))
      add_clearing(plan, dst, homes, dim, target, thread_limit);
  }
}

}  // namespace kiln::ops
