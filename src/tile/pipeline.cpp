#include "tile/pipeline.hpp"

#include <algorithm>

#include "kiln/tile/control.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::none;
using ir::Op;

// A stage holds rows of 128 bytes, swizzled in patterns of 8 rows. A row is 64 of the depth or, if that is not what is
// contiguous, 64 lines; then each 64 lines are a slab of their own.
constexpr int64_t row_bytes = 128;
constexpr int64_t pattern_bytes = 8 * row_bytes;
constexpr int64_t slab_bytes = 64 * row_bytes;
constexpr int64_t barrier_bytes = 8;
constexpr int instruction_depth = 16;
constexpr int64_t most_stages = 12;

bool is_transposed(const StagedOperand& operand) { return operand.depth_stride != 1; }

ir::TensorMap map_of(const StagedOperand& operand) {
  const int64_t size = size_of(operand.type);
  if (is_transposed(operand)) {
    return {operand.slot,
            static_cast<int>(size),
            {operand.lines, operand.depth, operand.batches},
            {operand.depth_stride * size, operand.batch_stride * size},
            stage_depth};
  }
  return {operand.slot,
          static_cast<int>(size),
          {operand.depth, operand.lines, operand.batches},
          {operand.line_stride * size, operand.batch_stride * size},
          operand.staged_lines};
}

/// How the tensor cores find one instruction's depth of an operand.
Id descriptor(const StagedOperand& operand, const Index& address, int64_t depth) {
  constexpr int64_t swizzled = int64_t{1} << 62;
  const Index start = address + depth * (is_transposed(operand) ? row_bytes : size_of(operand.type));
  return (start / 16 + (swizzled | pattern_bytes / 16 << 32 | slab_bytes / 16 << 16)).value();
}

/// Exchanges one bit of the lane's number for the choice between two registers.
void exchange(Id& low, Id& high, int bit) {
  ir::Builder& ir = builder();
  const Id is_high = ((to_tile(thread()) & bit) != 0).values()[0];
  ir::Pattern pattern{};
  for (int lane = 0; lane < target().lanes; ++lane) pattern[lane] = static_cast<int8_t>(lane ^ bit);
  const Id sent = ir.apply(Op::select, is_high, low, high);
  const Id received = ir.shuffle(sent, sent, pattern);
  low = ir.apply(Op::select, is_high, received, low);
  high = ir.apply(Op::select, is_high, high, received);
}

}  // namespace

Pipeline::Pipeline(const StagedOperand& a, const StagedOperand& b, int teams)
    : operands_{a, b},
      groups_(teams * team_groups + 1),
      stage_bytes_(a.staged_bytes() + b.staged_bytes()),
      stages_(std::min(most_stages, (target().shared_bytes - 2 * pattern_bytes) / stage_bytes_)) {
  ir::ThreadBlock& block = builder().thread_block();
  block.groups = groups_;
  block.shared_bytes = stages_ * (stage_bytes_ + 2 * barrier_bytes);
  first_map_ = std::ssize(block.maps);
  block.maps.insert(block.maps.end(), {map_of(a), map_of(b)});
  if_(is_producer(), [&] {
    for (int64_t step = 0; step < stages_; ++step) {
      perform(Op::barrier_init, 1, full(step).value());
      perform(Op::barrier_init, groups_ - 1, empty(step).value());
    }
  });
  perform(Op::block_sync, 0);
}

Index Pipeline::stage(const Index& step) const { return shared_memory() + step % stages_ * stage_bytes_; }
Index Pipeline::full(const Index& step) const {
  return shared_memory() + stages_ * stage_bytes_ + step % stages_ * barrier_bytes;
}
Index Pipeline::empty(const Index& step) const { return full(step) + stages_ * barrier_bytes; }

void Pipeline::produce(const Index& first, int64_t count, const Position& a, const Position& b) const {
  loop(count, [&](const Index& turn) {
    const Index step = first + turn;
    // On the first lap this names the phase before the first, which counts as complete.
    perform(Op::barrier_wait, 0, empty(step).value(), ((step / stages_ + 1) % 2).value());
    perform(Op::barrier_arrive, stage_bytes_, full(step).value());
    Index to = stage(step);
    for (int which = 0; which < 2; ++which) {
      const StagedOperand& operand = operands_[which];
      const Position& from = which == 0 ? a : b;
      const int box_lines = is_transposed(operand) ? slab_bytes / row_bytes : operand.staged_lines;
      for (int line = 0; line < operand.staged_lines; line += box_lines) {
        std::array<Index, 4> at{turn * stage_depth, from.line + line, operand.batches > 1 ? from.batch : 0, 0};
        if (is_transposed(operand)) std::swap(at[0], at[1]);
        std::array<Id, 4> words{};
        std::ranges::transform(at, words.begin(), [](const Index& each) { return to_tile(each).values()[0]; });
        perform(Op::load_box, first_map_ + which, to.value(), full(step).value(), join_words(words));
        to += box_lines * row_bytes;
      }
    }
  });
}

TileLayout Pipeline::spread(const DotAxes& axes) {
  return tensor_core_spread(axes).with({axes.columns, 8, Place::run});
}

Tile Pipeline::consume(const Index& first, int64_t count, const DotAxes& axes) const {
  ir::Builder& ir = builder();
  const StagedOperand& a = operands_[0];
  const StagedOperand& b = operands_[1];
  const Id sums = ir.add({.op = Op::team_sums, .type = Type::sums, .immediate = b.staged_lines});
  loop(count, [&](const Index& turn) {
    const Index step = first + turn;
    const Index own_rows = stage(step) + member() / team_groups * slab_bytes;
    std::vector<ir::Node> products;
    for (int depth = 0; depth < stage_depth; depth += instruction_depth) {
      products.push_back(
          {.op = Op::team_mma,
           .storage = a.type,
           .arguments = {sums, descriptor(a, own_rows, depth), descriptor(b, stage(step) + a.staged_bytes(), depth)},
           .immediate = (is_transposed(a) ? 1 : 0) + (is_transposed(b) ? 2 : 0)});
    }
    perform(Op::barrier_wait, 0, full(step).value(), (step / stages_ % 2).value());
    perform(Op::team_begin, 0);
    for (const ir::Node& product : products) ir.add(product);
    // This stage's products stay in flight, so the stage that is free again is the one before.
    perform(Op::team_wait, 1);
    if_(turn != 0, [&] { perform(Op::barrier_arrive, 0, empty(step - 1).value()); });
  });
  perform(Op::team_wait, 0);
  perform(Op::barrier_arrive, 0, empty(first + count - 1).value());

  // The hardware gives a lane 2 columns of each 8. Four lanes trade among 32 columns, until each has 8 in a row.
  const TileLayout layout = spread(axes).with_registers(axes.rows, 2).with_registers(axes.columns, b.staged_lines / 32);
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg) {
    const int run = layout.position(reg, axes.columns, Place::run);
    const int eighth = 4 * layout.position(reg, axes.columns) + run / 2;
    const int source = 4 * eighth + 2 * layout.position(reg, axes.rows) + run % 2;
    values[reg] = ir.add({.op = Op::team_sum, .type = Type::f32, .arguments = {sums, none, none}, .immediate = source});
    if (run < 7) continue;
    for (const int bit : {1, 2}) {
      for (int low = 0; low < 8; ++low) {
        if ((low & 2 * bit) == 0) exchange(values[reg - 7 + low], values[reg - 7 + low + 2 * bit], bit);
      }
    }
  }
  return {layout, std::move(values)};
}

}  // namespace kiln::tile
