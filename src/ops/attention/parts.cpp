#include "ops/attention/parts.hpp"

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/math_internal.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;

constexpr std::array row_axes{axis::batch, axis::head, axis::query};

}  // namespace

Parts::Parts(Plan::State& plan, const Problem& problem, int64_t count)
    : problem_(problem),
      count_(count),
      rows_(round_up(problem.space.volume(row_axes), 4)),
      offset_(round_up(plan.shared_bytes, scratch_alignment)) {
  plan.shared_bytes =
      offset_ + count * rows_ * (2 + problem.space.length(axis::width)) * size_of(storage_type(problem.real));
}

View Parts::view(int64_t first, bool has_width) const {
  const int64_t width = has_width ? problem_.space.length(axis::width) : 1;
  std::vector<Digit> digits{{axis::key, 0, rows_ * width}};
  if (has_width) digits.push_back({axis::width, 0, 1});
  int64_t stride = problem_.space.volume(row_axes) * width;
  for (const int axis : row_axes) digits.push_back({axis, 0, stride /= problem_.space.length(axis)});
  const DataType type = storage_type(problem_.real);
  return {buffer(slot::shared_scratch) + offset_ + first * size_of(type), type, std::move(digits)};
}

View Parts::sums() const { return view(2 * rows_ * count_, true); }

void Parts::combine(const Block& row, const Sweep& columns) const {
  const Sweep parts = Sweep::whole(axis::key, count_, count_, target().has_warps ? 64 : target().is_gpu() ? 16 : 1);
  const auto over_parts = [&](Reducer reducer, const Block& at, const std::function<Tile(const Block&)>& term) {
    return fold({reducer, problem_.real}, at, {&parts, 1}, term);
  };
  const Block one = row.with_spread({});
  const Tile top = over_parts(Reducer::top, one, [&](const Block& at) { return tops().load(at); });
  const auto weighted = [&](const View& view) {
    return [&, view](const Block& at) { return view.load(at) * quick_exp(tops().load(at) - top); };
  };
  const Tile total = over_parts(Reducer::sum, one, weighted(totals()));
  for_each_block(row, columns, [&](const Block& at) {
    const Tile all = over_parts(Reducer::sum, at, weighted(sums()));
    problem_.space.view(slot::dst).store(at, problem_.result(all, total, at));
  });
}

void Parts::add_combining(Plan::State& plan, const Target& target) const {
  const Space& space = problem_.space;
  std::vector<int> steps(axis::count, 1);
  steps[axis::width] = (target.is_gpu() ? 1 : 4) * target.lanes;
  std::vector<Cut> cuts = cut_into_blocks(row_axes, steps);
  if (target.is_gpu()) cuts.push_back({axis::width, steps[axis::width]});
  const double bytes = 4.0 * static_cast<double>(count_ * rows_ * space.length(axis::width));
  const int threads =
      target.is_gpu() ? groups_for(space, cuts, target) : threads_for(cycles_to_move(bytes), problem_.thread_limit);
  const auto program = [&] {
    for_each_piece(space.region(steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
      for_each_block(Block(axis::count, axis::width), pick(piece, row_axes),
                     [&](const Block& row) { combine(row, piece[axis::width]); });
    });
  };
  plan.launches.push_back(make_launch(plan, target, {"parts", threads, program}));
}

}  // namespace kiln::ops::attention
