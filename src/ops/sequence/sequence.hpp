// A plan that is made of other primitives and of small kernels, which pass tensors through its scratch memory. Each
// part is traced as if it were alone, and its buffers are then moved to where its tensors are.
#pragma once

#include <functional>
#include <vector>

#include "kiln/post_ops.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/placed.hpp"
#include "ops/common/ranking.hpp"

namespace kiln::ops {

/// An input of a formula. It has the result's rank, and is broadcast along an axis of 1.
struct Term {
  Term(Placed tensor, Dims shared = {})  // NOLINT(google-explicit-constructor)
      : placed(std::move(tensor)), groups(std::move(shared)) {}

  Placed placed;
  Dims groups;  ///< As for `Space::add_tensor`.
};

/// Gives the elements of an input, by its place among them, as f32.
using Terms = std::function<tile::Tile(size_t)>;
using Formula = std::function<tile::Tile(const Terms&)>;

/// A copy of a sequence adds to the same plan. The scratch memory that it reserves is free again once it has gone.
class Sequence {
 public:
  Sequence(Plan::State& plan, const Target& target, int thread_limit, bool deterministic)
      : plan_(&plan), target_(&target), options_{thread_limit, deterministic}, loops_(plan.placement.loops) {}

  const Target& target() const { return *target_; }
  int thread_limit() const { return options_.threads; }
  bool is_deterministic() const { return options_.deterministic; }

  // The plan's own tensors.
  bool has(Role role) const { return plan_->tensor(role).has_value(); }
  Placed operator[](Role role) const;
  /// If its layout is `any`, it gets that one.
  void choose_layout(Role role, const Layout& layout);
  /// Makes a role that of a tensor elsewhere, for the parts that are added from now on.
  void redirect(Role role, const Placed& to) { redirected_.insert_or_assign(role, to); }

  Placed reserve(Tensor tensor);
  /// `from` itself if it is `suitable`; otherwise a copy, with that layout.
  Placed copy_unless(bool suitable, const Placed& from, const Layout& layout = {});
  Placed without_blocks(const Placed& from);
  /// Lets `write` fill `to` if it is `suitable`; otherwise scratch memory with that layout, which is then copied.
  void write_unless(bool suitable, const Placed& to, const Layout& layout,
                    const std::function<void(const Placed&)>& write);

  /// Adds a primitive whose buffers have those homes. Returns its own plan, without the launches.
  template <class Description>
  Plan::State add(const Description& description, Space::Homes homes) {
    return add_best(ranked(description, plan_->device, options_), std::move(homes));
  }
  /// The same for any kernels.
  Plan::State add_kernels(const std::function<void(Plan::State&)>& add, Space::Homes homes = {});
  /// A kernel that takes its views from `view_of`, and needs that much of each thread's workspace.
  void launch(const Program& program, int64_t workspace_bytes = 0, int groups_per_thread = 1);
  /// Runs what `body` adds that many times. Homes may be shifted by multiples of the turn that it is given.
  void repeat(int64_t turns, const std::function<void(const Size& turn)>& body);

  void copy(const Placed& from, const Placed& to, const PostOps& post_ops = {});
  void clear(const Placed& to);
  /// to = post_ops(a x b). `inputs` are the post-ops' tensors.
  void multiply(const Placed& a, const Placed& b, const Placed& to, const PostOps& post_ops = {},
                const std::vector<Placed>& inputs = {}, MathMode math = MathMode::strict);
  /// The layout that is fastest for that `b`, with an `a` of that type.
  Layout packed_layout(DataType a, const Tensor& b) const;

  // In formulas.cpp. The first input, and a second if it is as large, are those that the schedules are made for.
  void map(const Placed& to, const std::vector<Term>& inputs, const Formula& formula);
  /// The sums of each formula over the axes that are 1 in `dims`, in scratch memory.
  std::vector<Placed> sum(const Dims& dims, const std::vector<Term>& inputs, const std::vector<Formula>& formulas);
  /// A map whose inputs are followed by the sums of one or two formulas along an axis.
  void map_with_sums(const Placed& to, int axis, std::vector<Term> inputs, const std::vector<Formula>& summed,
                     const Formula& formula);

 private:
  Plan::State add_best(const std::vector<Candidate>& candidates, Space::Homes homes);

  Plan::State* plan_;
  const Target* target_;
  PlanOptions options_;
  std::map<Role, Placed> redirected_;
  int64_t reserved_ = 0;
  int loops_;
};

/// Inside a kernel: the address of a tensor's first element, and the tensor with its dimension i along `axes[i]`.
tile::Index address_of(const Placed& placed);
tile::View view_of(const Placed& placed, const std::vector<int>& axes);

/// The ranked list of a plan that is one sequence. `blank` has its tensors.
std::vector<Candidate> rank_sequence(Plan::State blank, std::string_view kernel, const PlanOptions& options,
                                     std::function<void(Sequence&)> add_parts);

}  // namespace kiln::ops
