#include "ops/sequence/backward.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/post_ops.hpp"

namespace kiln::ops {
namespace {

struct GradientMember {
  Role role;
  std::optional<Tensor> Gradients::* member;
  bool is_of_parameters = false;
};

constexpr auto gradient_members = std::to_array<GradientMember>({
    {Role::src_gradient, &Gradients::src},
    {Role::weights_gradient, &Gradients::weights, true},
    {Role::bias_gradient, &Gradients::bias, true},
    {Role::addend_gradient, &Gradients::addend},
    {Role::query_gradient, &Gradients::query},
    {Role::key_gradient, &Gradients::key},
    {Role::value_gradient, &Gradients::value},
    {Role::src_state_gradient, &Gradients::src_state},
    {Role::src_cell_gradient, &Gradients::src_cell},
    {Role::dst_state_gradient, &Gradients::dst_state},
    {Role::dst_cell_gradient, &Gradients::dst_cell},
    {Role::state_weights_gradient, &Gradients::state_weights, true},
    {Role::peephole_weights_gradient, &Gradients::peephole_weights, true},
    {Role::projection_weights_gradient, &Gradients::projection_weights, true},
    {Role::attention_gradient, &Gradients::attention},
});

bool is_given(Role gradient) {
  return gradient == Role::dst_gradient || gradient == Role::dst_state_gradient || gradient == Role::dst_cell_gradient;
}

/// The parts write the parameters' gradients to scratch memory, from which they are added.
void add_accumulating(Sequence& sequence, const std::function<void(Sequence&)>& add_parts) {
  std::vector<std::pair<Placed, Placed>> additions;
  for (const auto& [role, member, is_of_parameters] : gradient_members) {
    if (!is_of_parameters || !sequence.has(role)) continue;
    sequence.choose_layout(role, {});
    const Placed total = sequence[role];
    const Placed own = sequence.reserve(laid_out_like({f32, total.dims(), Layout::any()}, total.tensor));
    sequence.redirect(role, own);
    additions.emplace_back(own, total);
  }
  add_parts(sequence);
  for (const auto& [own, total] : additions) sequence.copy(own, total, {Accumulate{}});
}

}  // namespace

void check_trainable(std::string_view operation, std::string_view name, const Tensor& tensor) {
  check_tensor(operation, name, tensor);
  if (tensor.type != f32 && tensor.type != bf16 && tensor.type != f16)
    fail(Error::Kind::unimplemented, "{}: {} is {}; it must be f32, bf16 or f16", operation, name,
         name_of(tensor.type));
  if (tensor.has_run_time_dims())
    fail(Error::Kind::unimplemented, "{}: {} is {}; its dimensions must be known", operation, name,
         to_string(tensor.dims));
}

uint64_t mark_of(std::string_view kind, const std::vector<Dims>& numbers) {
  std::string text(kind);
  for (const Dims& list : numbers) text += ' ' + to_string(list);
  return std::hash<std::string>()(text) | 1;
}

void BackwardPass::refuse(std::string_view what) const {
  fail(Error::Kind::unimplemented, "{}: the description has {}, which this pass cannot take", plan_.operation, what);
}

void BackwardPass::reads(Role role, const std::optional<Tensor>& tensor) {
  if (!tensor) return;
  (only_moves_ || role == Role::mask ? check_tensor : check_trainable)(plan_.operation, name_of(role), *tensor);
  plan_.tensor(role) = tensor;
  plan_.buffers |= slot::bit(slot::of(role));
}

bool BackwardPass::differentiates(Role gradient, const std::optional<Tensor>& tensor) {
  const std::optional<Tensor> own =
      gradient == Role::dst_gradient
          ? gradients_.dst
          : gradients_.*std::ranges::find(gradient_members, gradient, &GradientMember::role)->member;
  if (!own || !tensor) return false;
  const std::string_view name = name_of(gradient);
  reads(gradient, own);
  if (tensor->has_run_time_dims()) refuse("dimensions that are left to run time");
  if (own->dims != tensor->dims) {
    reject("{}: {} is {}, but {} is {}; their dimensions must be equal", plan_.operation, name, to_string(own->dims),
           name.substr(0, name.rfind('_')), to_string(tensor->dims));
  }
  if (!is_given(gradient)) check_no_self_overlap(plan_.operation, name, *own);
  return true;
}

std::vector<Candidate> BackwardPass::rank(const PlanOptions& options, std::function<void(Sequence&)> add_parts) && {
  bool writes = false;
  for (const auto& [role, member, is_of_parameters] : gradient_members) {
    const std::string_view name = name_of(role);
    if (gradients_.*member && !plan_.tensor(role))
      reject("{}: {} is described, but the forward pass has no {}", plan_.operation, name,
             name.substr(0, name.rfind('_')));
    writes |= plan_.tensor(role) && !is_given(role);
  }
  if (!writes) reject("{}: no gradient is described for it to write", plan_.operation);
  if (accumulates_) add_parts = [inner = std::move(add_parts)](Sequence& own) { add_accumulating(own, inner); };
  return rank_sequence(std::move(plan_), "backward", options, std::move(add_parts));
}

void choose_alike(Sequence& sequence, std::initializer_list<Role> roles, const Layout& usual) {
  Layout layout = usual;
  for (const Role role : roles) {
    if (!sequence.has(role) || sequence[role].tensor.layout.is_any()) continue;
    const Placed model = sequence[role];
    layout = model.has_blocks() ? model.tensor.layout
                                : laid_out_like({f32, model.dims(), Layout::any()}, model.tensor).layout;
    break;
  }
  for (const Role role : roles) sequence.choose_layout(role, layout);
}

Layout channels_last(int rank) {
  std::vector<int> order = first_axes(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return Layout::blocked(order);
}

bool has_channels_last(const Placed& image) {
  return !image.has_blocks() && (image.dims()[1] == 1 || image.strides()[1] == 1);
}

}  // namespace kiln::ops
