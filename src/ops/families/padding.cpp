// The last blocks of an axis are stretches of memory, whatever the layout. Lanes go along those, work out where their
// elements lie on the axis, and write back the ones that are not padding.
#include "ops/families/padding.hpp"

#include <bit>
#include <ranges>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_size.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "tile/integer_division.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {
namespace {

enum PaddingAxis : uint8_t { stretches, blocks_of_axis, stretch };

/// Of a number that is not negative, and is below `bound`.
tile::Tile quotient_by(const tile::Tile& number, int64_t bound, int64_t divisor) {
  using namespace tile;
  const auto bits = static_cast<uint64_t>(divisor);
  if (std::has_single_bit(bits)) return number >> std::countr_zero(bits);
  constexpr int64_t one = int64_t{1} << 32;
  if (bound * divisor >= one) return integer_quotient(number, Tile::constant(Type::s32, static_cast<double>(divisor)));
  return for_each_register({.op = ir::Op::mul_high, .type = Type::s32},
                           {number, Tile::constant(Type::s32, static_cast<double>(ceil_div(one, divisor)))});
}

/// How far into its block of the dimension each element lies.
tile::Tile place_in_block(const Layout& layout, int dim, const tile::Block& at) {
  using namespace tile;
  Tile place = Tile::constant(Type::s32, 0);
  int64_t stride = 1;
  int64_t weight = 1;
  for (const auto& [axis, size] : std::views::reverse(layout.blocks())) {
    if (axis == dim) {
      Tile digit = to_tile(at[stretch].origin / stride % size);
      if (stride % target().lanes != 0) {
        const int64_t bound = stride * size + target().lanes;
        digit = quotient_by(to_tile(at[stretch].origin % (stride * size)) + at.positions(stretch), bound, stride);
        digit = digit - quotient_by(digit, bound, size) * static_cast<double>(size);
      }
      place = place + digit * static_cast<double>(weight);
      weight *= size;
    }
    stride *= size;
  }
  return place;
}

using Test = std::function<tile::Condition()>;
using VectorBody = std::function<void(const tile::Block&)>;

/// `program` is given a loop over the vectors of all the stretches.
void launch_over_stretches(Plan::State& plan, const Space& space, const Target& target, int thread_limit,
                           const std::function<void(const std::function<void(const VectorBody&)>&)>& program) {
  using namespace tile;
  const std::vector<Cut> cuts{{stretches, 1}, {stretch, target.is_gpu() ? target.lanes : 4096}};
  const auto for_each_vector = [&](const VectorBody& body) {
    for_each_piece(space.region(std::array{1, 1, target.lanes}), cuts, 2, [&](const Region& piece) {
      for_each_block(Block(space.rank(), stretch), pick(piece, std::array<int, 2>{stretches, stretch}), body);
    });
  };
  const int threads = target.is_gpu()     ? groups_for(space, cuts, target)
                      : !space.is_known() ? thread_limit
                                          : threads_for(space.elements() / 4, thread_limit);
  plan.launches.push_back(make_launch(plan, target, {"padding", threads, [&] { program(for_each_vector); }}));
}

/// Zeroes what the destination's blocks have beyond the end of one dimension.
void clear_end(Plan::State& plan, const Placed& dst, Role role, int dim, const Target& target, int thread_limit,
               const Test& is_wanted) {
  using namespace tile;
  const Layout& layout = dst.tensor.layout;
  const std::vector<Size> extents = extents_of(dst.tensor, role);
  int64_t elements = 1;
  for (const Layout::Block& block : layout.blocks()) elements *= block.size;
  if (elements > 1 << 30)
    fail(Error::Kind::unimplemented, "{}: dst's blocks have padding and over 2^30 elements", plan.operation);
  std::array<Size, 3> sizes{1, 1, elements};
  for (int side = stretches; const int axis : layout.order()) {
    Size& size = sizes[axis == dim ? blocks_of_axis : side];
    size = size * extents[axis].blocks(block_product(layout, axis));
    if (axis == dim) side = stretch;
  }
  Space space;
  for (const Size& size : {sizes[stretches], Size(1), sizes[stretch]}) space.add_axis(size);
  space.add(
      {slot::dst,
       dst.tensor.type,
       {{stretch, 0, 1}, {blocks_of_axis, 0, sizes[stretch]}, {stretches, 0, sizes[blocks_of_axis] * sizes[stretch]}},
       dst.home});

  const int64_t block = block_product(layout, dim);
  launch_over_stretches(plan, space, target, thread_limit, [&](const auto& for_each_vector) {
    const Index used = extents[dim].index() % block;
    const View memory = space.view(slot::dst).from(blocks_of_axis, extents[dim].index() / block).bits();
    if_(used != 0 && is_wanted(), [&] {
      for_each_vector([&](const Block& at) {
        memory.store(at, select(place_in_block(layout, dim, at) < to_tile(used), memory.load(at), 0));
      });
    });
  });
}

void clear_ends(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit,
                const Test& is_wanted) {
  for (int dim = 0; dim < dst.tensor.rank(); ++dim) {
    const int64_t block = block_product(dst.tensor.layout, dim);
    if (block > 1 && (dst.dims()[dim] == run_time || dst.dims()[dim] % block != 0))
      clear_end(plan, dst, role, dim, target, thread_limit, is_wanted);
  }
}

Size padded_size(const Tensor& tensor, Role role) {
  Size size = 1;
  for (int dim = 0; const Size& extent : extents_of(tensor, role)) {
    const int64_t block = block_product(tensor.layout, dim++);
    size = size * extent.blocks(block) * block;
  }
  return size;
}

void clear_whole(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit,
                 const Test& is_wanted) {
  const Size size = padded_size(dst.tensor, role);
  // Words are the fastest to store.
  const int per_word = 32 / size_in_bits(dst.tensor.type);
  const bool has_words = !target.is_gpu() && per_word > 1 && size.is_multiple_of(per_word);
  Space space;
  for (const Size& own : {Size(1), Size(1), has_words ? size.divided_by(per_word) : size}) space.add_axis(own);
  space.add({slot::dst, has_words ? s32 : dst.tensor.type, {{stretch, 0, 1}}, dst.home});
  launch_over_stretches(plan, space, target, thread_limit, [&](const auto& for_each_vector) {
    tile::if_(is_wanted(), [&] {
      for_each_vector(
          [&](const tile::Block& at) { space.view(slot::dst).store(at, tile::Tile::constant(tile::Type::f32, 0)); });
    });
  });
}

/// Only by its known dimensions.
bool is_mostly_padding(const Tensor& dst) {
  double waste = 1;
  for (int dim = 0; dim < dst.rank(); ++dim) {
    if (const int64_t length = dst.dims[dim]; length > 0)
      waste *= static_cast<double>(round_up(length, block_product(dst.layout, dim))) / static_cast<double>(length);
  }
  return waste >= 2;
}

bool has_run_time_blocks(const Tensor& dst) {
  return std::ranges::any_of(dst.layout.blocks(), [&](const Layout::Block& block) {
    return block.size > 1 && dst.dims[block.axis] == run_time;
  });
}

bool may_be_read(const Tensor& dst, const PostOps& post_ops, std::span<const Tensor> sources) {
  const auto may_be_dst = [&](const Tensor& input) { return input.layout == dst.layout; };
  return std::ranges::any_of(sources, may_be_dst) ||
         std::ranges::any_of(post_op_inputs(post_ops), [&](const Tensor* input) { return may_be_dst(*input); }) ||
         std::ranges::any_of(post_ops, [](const PostOp& op) { return std::holds_alternative<Accumulate>(op); });
}

}  // namespace

bool is_best_cleared_first(const Tensor& dst, const PostOps& post_ops, std::span<const Tensor> sources) {
  return has_run_time_blocks(dst) || (is_mostly_padding(dst) && !may_be_read(dst, post_ops, sources));
}

void clear_padding(Plan::State& plan, const Placed& dst, Role role, const Target& target, int thread_limit,
                   const PostOps& post_ops, std::span<const Tensor> sources) {
  const Test always = [] { return tile::Index(0) == 0; };
  const bool is_unread = !may_be_read(dst.tensor, post_ops, sources);
  if (is_unread && is_mostly_padding(dst.tensor)) return clear_whole(plan, dst, role, target, thread_limit, always);
  if (!is_unread || !has_run_time_blocks(dst.tensor)) return clear_ends(plan, dst, role, target, thread_limit, always);

  const Test is_mostly_padding_now = [&] {
    tile::Index elements = 1;
    for (const Size& extent : extents_of(dst.tensor, role)) elements = elements * extent.index();
    return padded_size(dst.tensor, role).index() / 2 >= elements;
  };
  clear_whole(plan, dst, role, target, thread_limit, is_mostly_padding_now);
  clear_ends(plan, dst, role, target, thread_limit, [&] { return !is_mostly_padding_now(); });
}

}  // namespace kiln::ops
