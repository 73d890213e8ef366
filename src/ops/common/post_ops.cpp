#include "ops/common/post_ops.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/dropout.hpp"
#include "ops/common/eltwise.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;

std::vector<const Tensor*> inputs_of(const PostOp& post_op) {
  if (const auto* binary = std::get_if<Binary>(&post_op)) return {&binary->operand};
  if (const auto* select = std::get_if<Select>(&post_op)) return {&select->otherwise, &select->condition};
  if (const auto* prelu = std::get_if<Prelu>(&post_op)) return {&prelu->slope};
  std::vector<const Tensor*> inputs;
  if (const auto* dropout = std::get_if<Dropout>(&post_op)) {
    inputs.push_back(&dropout->seed_and_offset);
    if (dropout->mask) inputs.push_back(&*dropout->mask);
  }
  if (const auto* custom = std::get_if<Custom>(&post_op)) {
    for (const Tensor& input : custom->inputs) inputs.push_back(&input);
  }
  return inputs;
}

/// Each call gives the value after one post-op, and takes that post-op's inputs in turn.
struct Chain {
  const Space& space;
  const tile::Block& at;
  const std::function<Tile(int)>& load;
  Tile v;
  int next_slot = slot::first_post_op_input;

  Tile input() { return to_float(load(next_slot++)); }

  Tile operator()(const Accumulate& sum) const {
    const Tile old = to_float(space.view(slot::dst).as(sum.type.value_or(space.type(slot::dst))).load(at));
    return fma(old - sum.zero_point, sum.scale, v);
  }
  Tile operator()(const Eltwise& eltwise) const { return ops::evaluate(eltwise, v); }
  Tile operator()(const Binary& binary) { return evaluate(binary.operation, v, input()); }
  Tile operator()(const Select&) {
    const Tile otherwise = input();
    return select(input() != 0, v, otherwise);
  }
  Tile operator()(const Prelu&) { return select(v > 0, v, v * input()); }
  Tile operator()(const Dropout& dropout) {
    const Tile kept = kept_by(dropout, space, next_slot++, at);
    if (dropout.mask) {
      const Tile flags = select(kept, Tile::constant(tile::Type::s32, 1), 0);
      space.view(next_slot++).store(at.without_padding(), flags);
    }
    return select(kept, v * (1 / (1.0 - dropout.probability)), 0);
  }

  Tile operator()(const Custom& custom) {
    // Along an axis that is neither rows nor columns, the tiles show nothing of the schedule that could be relied on.
    constexpr int elements = 2;
    const tile::TileLayout own = at.layout();
    const auto flat =
        tile::TileLayout().with_lanes(elements, tile::target().lanes).with_registers(elements, own.registers());
    std::vector<Tile> inputs;
    while (inputs.size() < custom.inputs.size()) inputs.push_back(input().broadcast(own).as(flat));
    const Tile result = tile::run_users_code([&] { return custom.function(v.broadcast(own).as(flat), inputs); });
    if (!tile::is_open(result.scope()) || result.type() == tile::Type::mask ||
        tile::TileLayout::common(flat, result.layout()) != flat) {
      reject(
          "a custom post-op must return a tile of numbers, made in its own body, with one element for each that it "
          "is given");
    }
    return to_float(result).broadcast(flat).as(own);
  }
};

}  // namespace

Tile evaluate(Binary::Operation operation, const Tile& v, const Tile& y) {
  using enum Binary::Operation;
  switch (operation) {
    case add: return v + y;
    case sub: return v - y;
    case mul: return v * y;
    case div: return v / y;
    case max: return tile::max(v, y);
    case min: return tile::min(v, y);
    case eq: return select(v == y, 1, 0);
    case ne: return select(v != y, 1, 0);
    case lt: return select(v < y, 1, 0);
    case le: return select(v <= y, 1, 0);
    case gt: return select(v > y, 1, 0);
    case ge: return select(v >= y, 1, 0);
  }
  reject("{} is not a binary operation", static_cast<int>(operation));
}

std::vector<const Tensor*> post_op_inputs(const PostOps& post_ops) {
  std::vector<const Tensor*> inputs;
  for (const PostOp& post_op : post_ops) std::ranges::copy(inputs_of(post_op), std::back_inserter(inputs));
  return inputs;
}

void check_broadcast(std::string_view operation, std::string_view name, const Tensor& tensor, const Tensor& dst) {
  check_tensor(operation, name, tensor);
  if (!std::ranges::equal(tensor.dims, dst.dims, [](int64_t own, int64_t full) { return own == full || own == 1; })) {
    reject("{}: {} is {} but dst is {}; it needs dst's rank, and each dimension must be dst's or 1", operation, name,
           to_string(tensor.dims), to_string(dst.dims));
  }
}

void check_post_ops(std::string_view operation, const PostOps& post_ops, const Tensor& dst) {
  int inputs = 0;
  for (size_t position = 0; position < post_ops.size(); ++position) {
    const PostOp& post_op = post_ops[position];
    const auto* dropout = std::get_if<Dropout>(&post_op);
    if (dropout != nullptr) check_dropout(operation, *dropout, dst);
    for (const Tensor* input : inputs_of(post_op)) {
      if (dropout == nullptr)
        check_broadcast(operation, fmt::format("the tensor of post-op {}", position), *input, dst);
      ++inputs;
    }
    const auto* sum = std::get_if<Accumulate>(&post_op);
    if (sum != nullptr && sum->type && size_in_bits(*sum->type) != size_in_bits(dst.type)) {
      reject("{}: post-op {} reads dst, which is {}, as {}; the two types must have the same size", operation, position,
             name_of(dst.type), name_of(*sum->type));
    }
    const auto* custom = std::get_if<Custom>(&post_op);
    if (custom != nullptr && !custom->function)
      reject("{}: post-op {} is custom, but has no function", operation, position);
    const auto* eltwise = std::get_if<Eltwise>(&post_op);
    if (eltwise != nullptr && eltwise->function == Eltwise::Function::clip && eltwise->beta < eltwise->alpha) {
      reject("{}: post-op {} clips to [{}, {}]; the lower bound must come first", operation, position, eltwise->alpha,
             eltwise->beta);
    }
  }
  if (inputs > slot::most_post_op_inputs) {
    reject("{}: the post-ops name {} tensors; the most is {}", operation, inputs, slot::most_post_op_inputs);
  }
}

Tensor laid_out_like(Tensor tensor, const Tensor& model) {
  if (!tensor.layout.is_any()) return tensor;
  std::vector<int> order = model.layout.order().empty() ? first_axes(model.rank()) : model.layout.order();
  const Dims& strides = model.layout.strides();
  if (!strides.empty()) std::ranges::stable_sort(order, std::greater(), [&](int axis) { return strides[axis]; });
  tensor.layout = std::ranges::is_sorted(order) ? Layout() : Layout::blocked(order);
  return tensor;
}

std::vector<Tensor> add_post_op_inputs(Space& space, const PostOps& post_ops, const Tensor& dst,
                                       std::span<const int> axes) {
  std::vector<Tensor> inputs;
  for (const PostOp& post_op : post_ops) {
    const auto* dropout = std::get_if<Dropout>(&post_op);
    for (const Tensor* input : inputs_of(post_op)) {
      const int slot = slot::first_post_op_input + static_cast<int>(inputs.size());
      const Tensor& chosen = inputs.emplace_back(laid_out_like(*input, dst));
      const bool is_seed = dropout != nullptr && input == &dropout->seed_and_offset;
      is_seed ? space.add_counter(slot, axes) : space.add_tensor(slot, chosen, axes);
    }
  }
  return inputs;
}

Tile apply_post_ops(const PostOps& post_ops, const Space& space, Tile value, const tile::Block& at) {
  return apply_post_ops(post_ops, space, std::move(value), at, [&](int slot) { return space.view(slot).load(at); });
}

Tile apply_post_ops(const PostOps& post_ops, const Space& space, Tile value, const tile::Block& at,
                    const std::function<Tile(int slot)>& input) {
  if (post_ops.empty()) return value;
  Chain chain{space, at, input, to_float(value)};
  for (const PostOp& post_op : post_ops) chain.v = std::visit(chain, post_op);
  return chain.v;
}

}  // namespace kiln::ops

kiln::PostOp kiln::custom(std::function<tile::Tile(const tile::Tile&)> function) {
  if (!function) return Custom{};
  return custom(
      {}, [function = std::move(function)](const tile::Tile& v, std::span<const tile::Tile>) { return function(v); });
}
