#include "ops/recurrent/problem.hpp"

#include <algorithm>
#include <map>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/sequence/backward.hpp"

namespace kiln::ops::recurrent {
namespace {

using Cell = Recurrent::Cell;

void check_parts(const Recurrent& r) {
  if (r.cell > Cell::linear_before_reset_gru)
    reject("{}: cell is {}; it must be one of Recurrent::Cell", operation, static_cast<int>(r.cell));
  if (r.direction > Recurrent::Direction::both_summed)
    reject("{}: direction is {}; it must be one of Recurrent::Direction", operation, static_cast<int>(r.direction));
  if (r.cell != Cell::lstm && (r.src_cell || r.dst_cell || r.peephole_weights || r.projection_weights))
    reject("{}: src_cell, dst_cell, peephole_weights and projection_weights are only for an LSTM", operation);
  if (r.attention && r.cell < Cell::gru) reject("{}: attention is only for a GRU", operation);
  if (r.activation.function > Eltwise::Function::tanh)
    reject("{}: activation is {}; it must be one of Eltwise::Function", operation,
           static_cast<int>(r.activation.function));
  check_post_ops(operation, {r.activation}, r.dst);
  const auto check_rank = [](std::string_view name, const Tensor& tensor, int rank, std::string_view axes) {
    if (tensor.rank() != rank) reject("{}: {} is {}; it must be {}", operation, name, to_string(tensor.dims), axes);
  };
  check_rank("src", r.src, 3, "steps x batch x inputs");
  check_rank("weights", r.weights, 5, "layers x directions x inputs x gates x units");
  check_rank("state_weights", r.state_weights, 5, "layers x directions x outputs x gates x units");
  if (r.projection_weights)
    check_rank("projection_weights", *r.projection_weights, 4, "layers x directions x units x outputs");
}

}  // namespace

Problem::Problem(Recurrent description) : layers(std::move(description)) {
  const Recurrent& r = layers;
  for (const auto& [role, tensor] : tensors()) {
    if (tensor) check_trainable(operation, name_of(role), *tensor);
  }
  check_parts(r);
  std::tie(steps, batch, depth, units) = std::tie(r.src.dims[0], r.src.dims[1], r.weights.dims[0], r.weights.dims[4]);
  directions = r.direction >= Recurrent::Direction::both_joined ? 2 : 1;
  gates = is(Cell::plain) ? 1 : is(Cell::lstm) ? 4 : 3;
  outputs = r.projection_weights ? r.projection_weights->dims[3] : units;
  state_width = steps == 1 && r.cell <= Cell::lstm ? r.state_weights.dims[2] : outputs;
  if (std::min({steps, depth, units, outputs, state_width, r.src.dims[2]}) == 0)
    reject("{}: src is {} and weights is {}; only the batch may be empty", operation, to_string(r.src.dims),
           to_string(r.weights.dims));
  if (depth > 1 && r.src.dims[2] != outputs)
    reject("{}: src has {} inputs, and a layer has {} outputs; with several layers they must be equal", operation,
           r.src.dims[2], outputs);

  const std::map<Role, Dims> wanted{
      {Role::src, r.src.dims},
      {Role::weights, {depth, directions, r.src.dims[2], gates, units}},
      {Role::state_weights, {depth, directions, state_width, gates, units}},
      {Role::bias, {depth, directions, gates + (is(Cell::linear_before_reset_gru) ? 1 : 0), units}},
      {Role::dst, {steps, batch, outputs * (r.direction == Recurrent::Direction::both_joined ? 2 : 1)}},
      {Role::src_state, {depth, directions, batch, state_width}},
      {Role::dst_state, {depth, directions, batch, outputs}},
      {Role::src_cell, {depth, directions, batch, units}},
      {Role::dst_cell, {depth, directions, batch, units}},
      {Role::peephole_weights, {depth, directions, 3, units}},
      {Role::projection_weights, {depth, directions, units, outputs}},
      {Role::attention, {steps, batch, 1}}};
  for (const auto& [role, tensor] : tensors()) {
    if (!tensor) continue;
    if (tensor->dims != wanted.at(role)) {
      reject("{}: {} is {}; with this cell and direction, and a src of {}, it must be {}", operation, name_of(role),
             to_string(tensor->dims), to_string(r.src.dims), to_string(wanted.at(role)));
    }
    if (name_of(role).starts_with("dst")) check_no_self_overlap(operation, name_of(role), *tensor);
  }
  check_tensor(operation, "the gates of all the steps",
               {f64, {depth, directions, steps + 1, gates + 2, batch, std::max({units, outputs, state_width}) + 64}});
}

std::vector<std::pair<Role, std::optional<Tensor>>> Problem::tensors() const {
  const Recurrent& r = layers;
  return {{Role::src, r.src},
          {Role::weights, r.weights},
          {Role::state_weights, r.state_weights},
          {Role::bias, r.bias},
          {Role::dst, r.dst},
          {Role::src_state, r.src_state},
          {Role::dst_state, r.dst_state},
          {Role::src_cell, r.src_cell},
          {Role::dst_cell, r.dst_cell},
          {Role::peephole_weights, r.peephole_weights},
          {Role::projection_weights, r.projection_weights},
          {Role::attention, r.attention}};
}

Saved Problem::saved(bool is_read) const {
  const Dims kinds{static_cast<int>(layers.cell),     static_cast<int>(layers.direction),
                   static_cast<int>(layers.src.type), layers.peephole_weights ? 1 : 0,
                   layers.projection_weights ? 1 : 0, layers.attention ? 1 : 0};
  return {saved_histories(*this).second,
          mark_of(operation, {layers.src.dims, layers.state_weights.dims, {outputs}, kinds}), is_read};
}

Placed Problem::share_of(const Placed& dst, int64_t direction) const {
  return dst.narrowed(2, layers.direction == Recurrent::Direction::both_joined ? direction * outputs : 0, outputs);
}

History::History(const Problem& p, int64_t direction, const std::function<Placed(Tensor)>& place) {
  // Rows start on a cache line, so each step does too.
  const auto rows = [&](DataType type, Dims dims) {
    const int64_t width = dims.back();
    dims.back() = round_up(width, 64 / size_of(type));
    return place({type, dims}).narrowed(static_cast<int>(dims.size()) - 1, 0, width);
  };
  const auto before_and_after = [&](DataType type, int64_t before, int64_t after) {
    const Placed all = rows(type, {p.steps + 1, p.batch, std::max(before, after)});
    const int first = p.runs_backwards(direction) ? 1 : 0;
    return std::pair(all.narrowed(0, first, p.steps).narrowed(2, 0, before),
                     all.narrowed(0, 1 - first, p.steps).narrowed(2, 0, after));
  };
  const DataType type = p.layers.src.type;
  gates = rows(f32, {p.steps, p.batch, p.gates, p.units}).swapped(1, 2);
  std::tie(state_before, state_after) = before_and_after(type, p.state_width, p.outputs);
  if (p.is(Cell::lstm)) std::tie(cell_before, cell_after) = before_and_after(f32, p.units, p.units);
  if (p.layers.projection_weights || p.layers.cell >= Cell::gru)
    inner = rows(p.is(Cell::linear_before_reset_gru) ? f32 : type, {p.steps, p.batch, p.units});
}

std::pair<std::vector<History>, int64_t> saved_histories(const Problem& p) {
  std::vector<History> histories;
  int64_t bytes = 0;
  const auto place = [&](Tensor tensor) -> Placed {
    const int64_t start = std::exchange(bytes, bytes + tensor.bytes());
    return {std::move(tensor), {slot::saved, start}};
  };
  for (int64_t which = 0; which < p.directions * p.depth; ++which) histories.emplace_back(p, which / p.depth, place);
  return {std::move(histories), bytes};
}

Placed at_turn(const Placed& tensor, const Size& turn, bool backwards) {
  return backwards ? tensor.narrowed(0, tensor.dims()[0] - 1, 1)[turn * -1] : tensor[turn];
}

}  // namespace kiln::ops::recurrent
