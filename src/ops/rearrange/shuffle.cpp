#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "core/tensor_size.hpp"
#include "kiln/rearrange.hpp"
#include "ops/common/candidates.hpp"
#include "ops/families/map_plan.hpp"

namespace kiln {
namespace {

using namespace ops;

constexpr std::string_view shuffle_operation = "shuffle";

int check_shuffle(const Shuffle& shuffle) {
  check_tensor(shuffle_operation, "src", shuffle.src);
  check_tensor(shuffle_operation, "dst", shuffle.dst);
  check_same_dims(shuffle_operation, shuffle.src, shuffle.dst);
  const int axis = check_axis(shuffle_operation, shuffle.axis, "src", shuffle.src);
  const Dims& dims = shuffle.src.dims;
  if (shuffle.src.has_run_time_dims())
    fail(Error::Kind::unimplemented, "shuffle: src is {}; its dimensions must be known", to_string(dims));
  if (shuffle.group_size < 1 || dims[axis] % shuffle.group_size != 0) {
    reject("shuffle: group_size is {}, but src is {}; it must be a positive divisor of axis {}, which is {}",
           shuffle.group_size, to_string(dims), shuffle.axis, dims[axis]);
  }
  return axis;
}

/// Where no tensor has blocks along the axis, a shuffle is a transposition of the groups with their members.
Space as_transposition(const Space& whole, int axis, int64_t group_size) {
  Space space = whole;
  space.split(axis, whole.extent(axis) / group_size);
  const int groups = space.rank() - 1;
  const Size stride = whole.stride(slot::src, axis);
  space.set_stride(slot::src, axis, stride);
  space.set_stride(slot::src, groups, stride * group_size);
  return space;
}

/// Otherwise each position of the destination finds its own source. A CPU takes the axis a block at a time, so that
/// those are constants.
std::vector<Space> as_gathers(Space whole, int axis, int64_t group_size, int64_t block, bool is_cpu) {
  const int64_t length = whole.extent(axis);
  const int64_t groups = length / group_size;
  whole.redirect(slot::src, axis, [=](const tile::Index& at) { return at % groups * group_size + at / groups; });
  constexpr int64_t most_parts = 64;
  const int64_t width =
      is_cpu ? round_up(std::max<int64_t>(block >= 8 ? block : 32, ceil_div(length, most_parts)), block) : length;
  std::vector<Space> spaces;
  for (int64_t first = 0; first < length; first += width)
    spaces.emplace_back(whole).keep(axis, first, std::min(width, length - first));
  return spaces;
}

}  // namespace

std::vector<Candidate> ranked(const Shuffle& shuffle, const Device& device, const PlanOptions& options) {
  const int axis = check_shuffle(shuffle);
  Tensor src = shuffle.src;
  Tensor dst = shuffle.dst;
  choose_layouts(dst, std::array{&src});
  MapProblem problem(shuffle_operation, dst, shuffle.post_ops, device, options);
  problem.add_input(Role::src, slot::src, src);

  const Space& whole = problem.space;
  const auto has_blocks = [&](const Space::Operand& operand) { return whole.digits(operand.slot, axis).size() > 1; };
  std::vector<Space> spaces{whole};
  if (shuffle.group_size > 1 && shuffle.group_size < src.dims[axis]) {
    spaces = std::ranges::any_of(whole.operands(), has_blocks)
                 ? as_gathers(whole, axis, shuffle.group_size, block_product(dst.layout, axis),
                              device.kind() == Device::Kind::cpu)
                 : std::vector{as_transposition(whole, axis, shuffle.group_size)};
  }
  const bool only_moves = src.type == dst.type && shuffle.post_ops.empty();
  for (Space& space : spaces) {
    problem.parts.push_back({std::move(space), problem.finished([](const Elements& x) { return x[slot::src]; })});
    if (only_moves) problem.parts.back().raw = {slot::src, slot::dst};
  }
  return rank_map(std::move(problem));
}

}  // namespace kiln
