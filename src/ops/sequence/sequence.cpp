#include "ops/sequence/sequence.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "ir/inlining.hpp"
#include "kiln/matmul.hpp"
#include "kiln/reorder.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/threads.hpp"
#include "ops/matmul/problem.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

ir::Program with_homes(ir::Program program, const Target& target, const Space::Homes& homes) {
  for (ir::TensorMap& map : program.thread_block.maps) {
    if (const auto found = homes.find(map.slot); found != homes.end()) {
      map.slot = found->second.slot;
      map.offset += found->second.offset;
    }
  }
  return trace(program.name, target, [&] {
    ir::inline_program(builder(), program, [&](const ir::Node& node) {
      const auto found = node.op == ir::Op::buffer ? homes.find(static_cast<int>(node.immediate)) : homes.end();
      return found != homes.end() ? address_of({.home = found->second}).value() : ir::none;
    });
  });
}

Placement placement_within(Placement outer, Space::Homes homes) {
  for (const auto& [slot, home] : homes) {
    const auto keeps_alignment = [](const Size& shift) { return shift.is_multiple_of(wide_alignment); };
    outer.is_aligned &= keeps_alignment(home.offset) && std::ranges::all_of(home.shifts, keeps_alignment);
    outer.is_fixed &= home.shifts.empty();
  }
  outer.move = [homes = std::move(homes), further = outer.move](const ir::Program& program, const Target& target) {
    ir::Program moved = with_homes(program, target, homes);
    return further ? further(moved, target) : moved;
  };
  return outer;
}

}  // namespace

Index address_of(const Placed& placed) {
  Index address = buffer(placed.home.slot) + placed.home.offset;
  for (const Size& shift : placed.home.shifts) address += shift.index();
  return address;
}

View view_of(const Placed& placed, const std::vector<int>& axes) {
  std::vector<Digit> digits;
  const std::vector<Index> extents(placed.dims().begin(), placed.dims().end());
  for (const auto& [dim, extent, stride] : digits_of<Index>(placed.tensor.layout, extents)) {
    if (axes[dim] != no_axis && !stride.is(0)) digits.push_back({axes[dim], extent, stride});
  }
  return {address_of(placed), placed.tensor.type, std::move(digits)};
}

Placed Sequence::operator[](Role role) const {
  const auto found = redirected_.find(role);
  return found != redirected_.end() ? found->second : Placed{plan_->tensor(role).value(), {slot::of(role)}};
}

void Sequence::choose_layout(Role role, const Layout& layout) {
  std::optional<Tensor>& tensor = plan_->tensor(role);
  if (tensor && tensor->layout.is_any()) tensor->layout = layout;
}

Placed Sequence::reserve(Tensor tensor) {
  // On a GPU, even an empty one must be in a buffer.
  const int64_t bytes = round_up(std::max<int64_t>(tensor.bytes(), 1), scratch_alignment);
  const int64_t start = std::exchange(reserved_, reserved_ + bytes);
  plan_->shared_bytes = std::max(plan_->shared_bytes, reserved_);
  return {std::move(tensor), {slot::shared_scratch, start}};
}

Placed Sequence::copy_unless(bool suitable, const Placed& from, const Layout& layout) {
  if (suitable) return from;
  Placed to = reserve({from.tensor.type, from.dims(), layout});
  copy(from, to);
  return to;
}

Placed Sequence::without_blocks(const Placed& from) {
  return copy_unless(!from.has_blocks(), from, laid_out_like({f32, from.dims(), Layout::any()}, from.tensor).layout);
}

void Sequence::write_unless(bool suitable, const Placed& to, const Layout& layout,
                            const std::function<void(const Placed&)>& write) {
  if (suitable) return write(to);
  const Placed own = reserve({to.tensor.type, to.dims(), layout});
  write(own);
  copy(own, to);
}

Plan::State Sequence::add_kernels(const std::function<void(Plan::State&)>& add, Space::Homes homes) {
  homes[slot::shared_scratch] = {slot::shared_scratch, reserved_};
  Plan::State part{.operation = plan_->operation,
                   .device = plan_->device,
                   .placement = placement_within(plan_->placement, std::move(homes))};
  part.placement.loops = loops_;
  add(part);
  expect(!part.bind_dims, "a part's dimensions are known");
  for (Launch& launch : std::exchange(part.launches, {})) {
    if (!target_->is_gpu() && part.workload.threads > 0)
      launch.threads = std::min(launch.threads, part.workload.threads);
    plan_->launches.push_back(std::move(launch));
  }
  plan_->shared_bytes = std::max(plan_->shared_bytes, reserved_ + part.shared_bytes);
  plan_->workspace_bytes = std::max(plan_->workspace_bytes, part.workspace_bytes);
  return part;
}

Plan::State Sequence::add_best(const std::vector<Candidate>& candidates, Space::Homes homes) {
  const std::string ending = fmt::format(":{}", target_->name);
  const auto best = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
    return candidate.applies() && candidate.name().ends_with(ending);
  });
  if (best == candidates.end())
    fail(Error::Kind::unimplemented, "{}: {}", plan_->operation, candidates.back().why_not());
  return add_kernels([&](Plan::State& part) { best->fill(part); }, std::move(homes));
}

void Sequence::launch(const Program& program, int64_t workspace_bytes, int groups_per_thread) {
  plan_->launches.push_back(make_launch(*plan_, *target_, program));
  plan_->launches.back().groups_per_thread = groups_per_thread;
  plan_->workspace_bytes = std::max(plan_->workspace_bytes, workspace_bytes);
}

void Sequence::repeat(int64_t turns, const std::function<void(const Size&)>& body) {
  if (turns == 0) return;
  if (turns == 1) return body(0);
  expect(loops_ < slot::most_loops, "each loop has a slot");
  const size_t first = plan_->launches.size();
  const int counter = slot::first_turn + loops_++;
  body(Size::of(run_time, counter));
  --loops_;
  if (const size_t length = plan_->launches.size() - first; length > 0)
    plan_->launches.back().ends.push_back({counter, turns, length});
}

void Sequence::copy(const Placed& from, const Placed& to, const PostOps& post_ops) {
  add(Reorder{.src = from.tensor, .dst = to.tensor, .post_ops = post_ops},
      {{slot::src, from.home}, {slot::dst, to.home}});
}

void Sequence::clear(const Placed& to) {
  map(to, {to}, [](const Terms&) { return Tile::constant(Type::f32, 0); });
}

void Sequence::multiply(const Placed& a, const Placed& b, const Placed& to, const PostOps& post_ops,
                        const std::vector<Placed>& inputs, MathMode math) {
  Space::Homes homes{{slot::src, a.home}, {slot::weights, b.home}, {slot::dst, to.home}};
  for (int which = 0; which < std::ssize(inputs); ++which)
    homes[slot::first_post_op_input + which] = inputs[which].home;
  add(Matmul{.src = a.tensor, .weights = b.tensor, .dst = to.tensor, .post_ops = post_ops, .numerics = {math}},
      std::move(homes));
}

Layout Sequence::packed_layout(DataType a, const Tensor& b) const {
  Matmul product{.src = {a, b.dims}, .weights = b, .dst = {f32, b.dims}};
  product.src.dims.back() = b.dims[b.rank() - 2];
  return matmul::weights_layout(product, *target_);
}

std::vector<Candidate> rank_sequence(Plan::State blank, std::string_view kernel, const PlanOptions& options,
                                     std::function<void(Sequence&)> add_parts) {
  const int threads = thread_limit(blank.operation, options);
  blank.workload.threads = threads;
  for (int role = 0; role < slot::roles; ++role) {
    const std::optional<Tensor>& tensor = blank.tensors[role];
    if (!tensor || std::ranges::count(tensor->dims, 0) == 0) continue;
    blank.workload.unread |= slot::bit(slot::of(static_cast<Role>(role)));
    if (static_cast<Role>(role) == Role::statistics) blank.workload.unread |= slot::bit(slot::mean);
  }
  return rank({&kernel, 1}, blank.device, [&](const Target& target) -> Offers {
    const auto add_kernels = [&target, threads, deterministic = options.deterministic, add_parts](Plan::State& plan) {
      Sequence sequence(plan, target, threads, deterministic);
      add_parts(sequence);
    };
    return {blank, {{"", add_kernels}}};
  });
}

}  // namespace kiln::ops
