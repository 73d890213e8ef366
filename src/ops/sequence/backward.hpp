// What every backward pass shares: its checks, its layouts, and gradients that accumulate.
#pragma once

#include <string_view>

#include "kiln/backward.hpp"
#include "ops/sequence/sequence.hpp"

namespace kiln::ops {

/// Rejects a tensor that is not of f32, bf16 or f16, or has run-time dimensions.
void check_trainable(std::string_view operation, std::string_view name, const Tensor& tensor);

/// A number other than 0 for `Saved::mark`, from all that decides what a workspace holds.
uint64_t mark_of(std::string_view kind, const std::vector<Dims>& numbers);

class BackwardPass {
 public:
  /// The forward description has passed its own checks.
  template <class Forward>
  BackwardPass(std::string_view operation, const Backward<Forward>& backward, const Device& device)
      : plan_{.operation = operation, .device = device},
        gradients_(backward.gradients),
        accumulates_(backward.accumulates),
        only_moves_(std::is_same_v<Forward, Shuffle>) {
    if (backward.from_dst && !std::is_same_v<Forward, UnaryOp>) refuse("from_dst");
    differentiates(Role::dst_gradient, backward.forward.dst);
  }

  /// Throws for something in the description that the pass cannot take.
  [[noreturn]] void refuse(std::string_view what) const;
  /// A call gives this tensor of the forward pass, if there is one.
  void reads(Role role, const std::optional<Tensor>& tensor);
  /// The gradient in that role may be described, if the forward pass has this tensor. Returns whether it is.
  bool differentiates(Role gradient, const std::optional<Tensor>& tensor);

  Plan::State& plan() { return plan_; }
  /// The parts choose any layout that is still `any`. They write each gradient whole.
  std::vector<Candidate> rank(const PlanOptions& options, std::function<void(Sequence&)> add_parts) &&;

 private:
  Plan::State plan_;
  Gradients gradients_;
  bool accumulates_;
  bool only_moves_;
};

/// Replaces `any` in tensors of one rank: by the layout of the first that has one, or else by `usual`.
void choose_alike(Sequence& sequence, std::initializer_list<Role> roles, const Layout& usual = {});

/// For an image of that rank.
Layout channels_last(int rank);
/// Whether it has no blocks, and neighbouring channels are neighbours.
bool has_channels_last(const Placed& image);

}  // namespace kiln::ops
