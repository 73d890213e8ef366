#include "ops/reorder/compensation.hpp"

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/families/reduce.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;

struct Compensation {
  std::string_view name;
  int slot;
  int factor;
  const Tensor* tensor;
};

std::vector<Compensation> compensations_of(const Reorder& reorder) {
  std::vector<Compensation> all;
  if (reorder.s8s8_compensation)
    all.push_back({"s8s8_compensation", slot::s8s8_compensation, -128, &*reorder.s8s8_compensation});
  if (reorder.zero_point_compensation) {
    all.push_back({"zero_point_compensation", slot::zero_point_compensation, -1, &*reorder.zero_point_compensation});
  }
  return all;
}

}  // namespace

void check_compensations(const Reorder& reorder) {
  const Tensor& dst = reorder.dst;
  for (const auto& [name, slot, factor, tensor] : compensations_of(reorder)) {
    check_broadcast("reorder", name, *tensor, dst);
    if (tensor->type != s32) reject("reorder: {} is of {}; it must be of s32", name, name_of(tensor->type));
    if (tensor->layout.is_any()) reject("reorder: the layout of {} is any; name one", name);
    if (!is_integer(dst.type)) reject("reorder: dst is of {}; {} needs an integer type", name_of(dst.type), name);
    if (dst.has_run_time_dims()) {
      fail(Error::Kind::unimplemented, "reorder: dst is {}; {} needs dimensions that are known", to_string(dst.dims),
           name);
    }
    check_no_self_overlap("reorder", name, *tensor);
  }
}

slot::Set compensation_buffers(const Reorder& reorder) {
  slot::Set buffers = 0;
  for (const Compensation& each : compensations_of(reorder))
    buffers |= each.tensor->elements() > 0 ? slot::bit(each.slot) : 0;
  return buffers;
}

void add_compensations(Plan::State& plan, const Reorder& reorder, const Target& target, int thread_limit) {
  for (const Compensation& each : compensations_of(reorder)) {
    if (each.tensor->elements() == 0) continue;
    Space space;
    add_reduced_tensors(space, reorder.dst, *each.tensor);
    space.move_tensor(slot::src, {slot::dst, 0});
    space.move_tensor(slot::dst, {each.slot, 0});
    simplify_reduction(space, !target.is_gpu());
    const Reduce reduce{{{tile::Reducer::sum, tile::Type::s32, [](const Tile& x) { return x; }}},
                        [&](std::span<const Tile> totals, const tile::Block&) { return totals[0] * each.factor; }};
    const ReduceLanes lanes = why_not_rows(space, target).empty() ? ReduceLanes::rows : ReduceLanes::columns;
    add_reduce(plan, each.name, reduce, space, schedule_reduce(space, lanes, target, thread_limit, false), target);
  }
}

}  // namespace kiln::ops
