// What the primitives of the map family share: their checks, their choice of layouts, and their ranked list.
#pragma once

#include "kiln/post_ops.hpp"
#include "ops/families/map.hpp"

namespace kiln::ops {

/// Rejects a list of sources that is empty or too long, or whose scales are not one for each.
void check_sources(std::string_view operation, std::span<const Tensor> sources, std::span<const float> scales);

/// Replaces `any` in tensors of one rank. Each follows `dst`, or else the largest source that has a layout. One that is
/// broadcast gets the order of the axes without the blocks; `joined` is an axis along which they may differ without
/// that.
void choose_layouts(Tensor& dst, std::span<Tensor* const> sources, int joined = tile::no_axis);
std::vector<Tensor*> addresses_of(std::span<Tensor> tensors);

/// An axis for each dimension, and `dst`. Run-time dimensions are the source's.
Space space_of(const Tensor& dst);

/// Part of the destination, and how it is computed.
struct MapPart {
  Space space;
  MapFunction function;
  /// The tensors whose bits are only moved, so that even a NaN keeps them. The destination is one, if there are any.
  std::vector<int> raw;
  bool waits = false;  ///< It reads what the parts before it write.
};

struct MapProblem {
  /// Checks the destination and the post-ops.
  MapProblem(std::string_view operation, const Tensor& dst, PostOps post_ops, const Device& device,
             const PlanOptions& options);

  /// Adds a tensor to `space`, and has each call give its buffer.
  void add_input(Role role, int slot, const Tensor& tensor);
  /// The function, and then the post-ops.
  MapFunction finished(MapFunction function) const;
  /// Does nothing unless `src` has run-time dimensions. `check` is given those of each call.
  void bind_dims_of(const Tensor& src, const std::function<void(std::span<const int64_t>)>& check = {});

  Plan::State state;
  PostOps post_ops;
  int thread_limit;
  Space space;  ///< At first, the destination and the post-ops' tensors.
  std::vector<MapPart> parts;
  /// If there is one, it binds a call's dimensions, and returns the count of the destination's elements.
  std::function<int64_t(const Arguments&, Parameters&)> bind_dims;
  std::function<void(Plan::State&, const Target&)> add_later_kernels;
};

/// On a CPU all the parts are one kernel, so its threads are woken once.
std::vector<Candidate> rank_map(MapProblem problem);

}  // namespace kiln::ops
