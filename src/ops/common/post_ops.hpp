#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kiln/post_ops.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops {

/// The tensors that they read, in order.
std::vector<const Tensor*> post_op_inputs(const PostOps& post_ops);

/// Rejects a tensor that does not broadcast to `dst`.
void check_broadcast(std::string_view operation, std::string_view name, const Tensor& tensor, const Tensor& dst);
void check_post_ops(std::string_view operation, const PostOps& post_ops, const Tensor& dst);

/// `tensor`, with `any` replaced by a plain layout whose axes are in the order of `model`'s.
Tensor laid_out_like(Tensor tensor, const Tensor& model);

/// Adds the tensors that the post-ops read to the space, and returns them with their layouts chosen.
std::vector<Tensor> add_post_op_inputs(Space& space, const PostOps& post_ops, const Tensor& dst,
                                       std::span<const int> axes);

/// Applies the post-ops to a few registers' worth of results. With none, the tile keeps its type.
tile::Tile apply_post_ops(const PostOps& post_ops, const Space& space, tile::Tile value, const tile::Block& at);
/// The same, where `input` has a better way to the elements of the tensor in a slot than to load them.
tile::Tile apply_post_ops(const PostOps& post_ops, const Space& space, tile::Tile value, const tile::Block& at,
                          const std::function<tile::Tile(int slot)>& input);

/// Comparisons give 1 or 0, as f32.
tile::Tile evaluate(Binary::Operation operation, const tile::Tile& v, const tile::Tile& y);

}  // namespace kiln::ops
