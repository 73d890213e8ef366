#include "ops/attention/problem.hpp"

#include <cmath>
#include <limits>

#include "ops/attention/checks.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "tile/convert.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;
using Causal = Attention::Causal;

Index load_between(const Index& address, int64_t least, int64_t most) {
  const Tile number = View(address, s32, {}).unchanging().load(Block(0, no_axis));
  return min(max(to_index(number), least), most);
}

Attention with_layouts(Attention attention) {
  for (Tensor* tensor : {&attention.query, &attention.key, &attention.value}) {
    if (tensor->layout.is_any()) tensor->layout = {};
  }
  for (std::optional<Tensor>* tensor : {&attention.mask, &attention.block_table}) {
    if (*tensor && (*tensor)->layout.is_any()) (*tensor)->layout = {};
  }
  attention.dst = laid_out_like(attention.dst, attention.query);
  return attention;
}

}  // namespace

Problem analyse(const Attention& attention, const Device& device, const PlanOptions& options) {
  check(attention);
  Problem problem;
  const Attention& a = problem.attention = with_layouts(attention);
  problem.attention.window = std::min<int64_t>(a.window, INT32_MAX);  // No sequence is as long.
  problem.thread_limit = thread_limit(operation, options);
  problem.deterministic = options.deterministic;
  problem.scale = a.scale ? *a.scale : 1 / std::sqrt(static_cast<double>(a.query.dims[3]));
  problem.heads_per_key = a.query.dims[1] > 0 ? a.query.dims[1] / a.key.dims[1] : 1;
  problem.page_length = a.block_table ? a.key.dims[2] : 0;
  if (a.query.type == f64 || a.key.type == f64 || a.value.type == f64 || a.dst.type == f64) problem.real = Type::f64;

  Space& space = problem.space;
  for (const int64_t extent : {a.query.dims[0], a.query.dims[1], a.query.dims[2], most_keys(a), a.query.dims[3],
                               a.value.dims[3], a.key.dims[0], a.key.dims[1]}) {
    space.add_axis(extent, false, static_cast<char>('a' + space.rank()));
  }
  Plan::State& state = problem.state = {.operation = operation, .device = device};
  const auto add = [&](int slot, const Tensor& tensor, std::vector<int> axes) {
    space.add_tensor(slot, tensor, axes);
    state.buffers |= slot::bit(slot);
    if (tensor.elements() == 0) state.workload.unread |= slot::bit(slot);
  };
  const std::vector dst_axes{axis::batch, axis::head, axis::query, axis::width};
  add(slot::query, a.query, {axis::batch, axis::head, axis::query, axis::depth});
  add(slot::key, a.key, {axis::page, axis::key_head, axis::key, axis::depth});
  add(slot::value, a.value, {axis::page, axis::key_head, axis::key, axis::width});
  add(slot::dst, a.dst, dst_axes);
  if (is_best_cleared_first(a.dst, a.post_ops)) space.drop_padding();
  if (a.mask) add(slot::mask, *a.mask, {axis::batch, axis::head, axis::query, axis::key});
  if (a.block_table) add(slot::block_table, *a.block_table, {axis::batch, axis::page});
  if (a.has_key_lengths) state.buffers |= slot::bit(slot::key_lengths);
  state.post_op_inputs = add_post_op_inputs(space, a.post_ops, a.dst, dst_axes);
  state.tensor(Role::query) = a.query;
  state.tensor(Role::key) = a.key;
  state.tensor(Role::value) = a.value;
  state.tensor(Role::dst) = a.dst;
  state.tensor(Role::mask) = a.mask;
  state.workload.threads = a.dst.elements() > 0 ? problem.thread_limit : 0;
  return problem;
}

Index Problem::key_length(const Index& batch) const {
  const int64_t most = space.extent(axis::key);
  return attention.has_key_lengths ? load_between(buffer(slot::key_lengths) + batch * size_of(s32), 0, most) : most;
}

Index Problem::page_of(const Index& batch, const Index& key) const {
  if (page_length == 0) return space.extent(axis::page) == 1 ? 0 : batch;
  const View table = space.view(slot::block_table);
  return load_between(table.from(axis::batch, batch).from(axis::page, key / page_length).address(), 0,
                      space.extent(axis::page) - 1);
}

View Problem::page(int slot, const Index& batch, const Index& key_head, const Index& key) const {
  return space.view(slot).from(axis::page, page_of(batch, key)).from(axis::key_head, key_head);
}

Index Problem::place_of(const Index& query, const Index& length) const {
  return attention.causal == Causal::bottom_right ? query + length - space.extent(axis::query) : query;
}

Keys Problem::seen_by_any(const Index& first, const Index& last, const Index& length) const {
  if (attention.causal == Causal::none) return {0, length};
  return {attention.window > 0 ? max(place_of(first, length) + 1 - attention.window, 0) : 0,
          max(min(place_of(last, length) + 1, length), 0)};
}

Keys Problem::seen_by_all(const Index& first, const Index& last, const Index& length) const {
  return {seen_by_any(last, last, length).begin, seen_by_any(first, first, length).end};
}

Tile Problem::with_mask(const Tile& scores, const Block& at) const {
  if (!attention.mask) return scores;
  const Tile mask = space.view(slot::mask).load(at);
  return attention.mask->type == boolean ? select(mask != 0, scores, -HUGE_VAL) : scores + convert_to(mask, real);
}

Tile Problem::only_seen(const Tile& scores, const Block& at, const Index& length) const {
  const Index& first_key = at[axis::key].origin;
  const Tile keys = at.positions(axis::key);
  Tile seen = keys < to_tile(length - first_key);
  if (attention.causal != Causal::none) {
    const Tile place = at.positions(axis::query) + to_tile(place_of(at[axis::query].origin, length) - first_key);
    seen = seen && keys <= place;
    if (attention.window > 0) seen = seen && place - keys < static_cast<double>(attention.window);
  }
  return select(seen, scores, -HUGE_VAL);
}

Tile Problem::result(const Tile& sums, const Tile& total, const Block& at) const {
  return apply_post_ops(attention.post_ops, space, sums * select(total == 0, 0, 1 / total), at);
}

}  // namespace kiln::ops::attention
