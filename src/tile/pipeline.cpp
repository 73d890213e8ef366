#include "tile/pipeline.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "tile/signature.hpp"
#include "tile/tensor_cores.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::none;
using ir::Op;

// Shared memory holds rows of 128 bytes, swizzled in patterns of 8 rows. An operand's row lies along the depth or, if
// that is not what is contiguous, 64 lines; then each 64 lines are a slab of their own.
constexpr int pattern_rows = 8;
constexpr int64_t pattern_bytes = int64_t{pattern_rows} * box_bytes;
constexpr int64_t slab_bytes = int64_t{slab_rows} * box_bytes;
constexpr int64_t result_box_bytes = int64_t{strip_rows} * box_bytes;
constexpr int instruction_bytes = 32;

constexpr int result_map = 2;

ir::TensorMap map_of(const Matrices& matrices, int box_rows, bool multicast) {
  ir::TensorMap map = matrices.map;
  map.box_rows = box_rows;
  map.multicast = multicast;
  return map;
}

Id coordinates(const Index& x, const Index& y, const Index& z) {
  const auto word = [](const Index& index) { return to_tile(index).values()[0]; };
  return join_words(std::array{word(x), word(y), word(z), word(0)});
}

/// How the tensor cores find one instruction's depth of an operand that is `offset` bytes into shared memory.
Id descriptor(const Matrices& operand, const Index& offset, int64_t depth) {
  constexpr int64_t swizzled = int64_t{1} << 62;
  // In a cluster, an address's high bits say which block it is in.
  const Index base = shared_memory() % (1 << 18) / 16;
  const Index start = offset + depth * (operand.is_transposed ? box_bytes : size_of(operand.type));
  return (base + start / 16 + (swizzled | pattern_bytes / 16 << 32 | slab_bytes / 16 << 16)).value();
}

TileLayout sums_layout(const DotAxes& axes, int columns) {
  return tensor_core_spread(axes).with_registers(axes.rows, 2).with_registers(axes.columns, columns / fragment_lines);
}

Block box_block(const DotAxes& axes, const TileLayout& spread, DataType type) {
  return Block(std::max(axes.rows, axes.columns) + 1, spread)
      .with(axes.rows, Range::whole(0, strip_rows))
      .with(axes.columns, Range::whole(0, box_bytes / size_of(type)));
}

/// A box, as a part of it sees it in which each lane stays within 16 bytes of a row, and of rows a pattern apart. The
/// swizzle moves each 16 bytes by their row's place in its pattern.
View swizzled(const Index& box, DataType type, const Block& part, const DotAxes& axes) {
  const auto position = [&](int axis) { return part[axis].origin + part.lane_offset(axis); };
  const Index chunk = position(axes.columns) * size_of(type) / 16;
  const Index moved =
      Index::of(builder().apply(Op::bit_xor, chunk.value(), (position(axes.rows) % pattern_rows).value()));
  return {box + (moved - chunk) * 16, type, {{axes.rows, 0, box_bytes / size_of(type)}, {axes.columns, 0, 1}}};
}

void wait_for(const Index& barrier, const Index& parity) {
  perform(Op::barrier_wait, 0, barrier.value(), parity.value());
}

}  // namespace

/// A place in the ring. Both roles number their steps alike, from 0, through all of a block's tiles.
class Pipeline::Cursor {
 public:
  Cursor(const Index& step, int64_t stages) : stages_(stages), stage_(step % stages), lap_(step / stages % 2) {}

  Index stage() const { return stage_; }
  /// The parity of the lap.
  Index lap() const { return lap_; }
  Index stage_before() const { return select(stage_ == 0, stages_, stage_) - 1; }
  void advance() {
    const Condition wraps = stage_ == stages_ - 1;
    lap_ = select(wraps, 1 - lap_, lap_);
    stage_ = select(wraps, 0, stage_ + 1);
  }

 private:
  int64_t stages_;
  IndexVar stage_, lap_;
};

Pipeline::Pipeline(const PipelineShape& shape, const DotAxes& axes, const Matrices& a, const Matrices& b,
                   const std::optional<Matrices>& result)
    : shape_(shape),
      axes_(axes),
      operands_{a, b},

      // Rows past a's end are neither fetched nor stored, so their sums may be of whatever follows it.
      staged_lines_{a.is_transposed
                        ? shape.rows
                        : static_cast<int>(std::min<int64_t>(shape.rows, round_up(a.most_lines, pattern_rows))),
                    shape.columns},
      stage_depth_(box_bytes / size_of(a.type)),
      steps_(kiln::ceil_div(a.length, stage_depth_)),
      stage_bytes_(int64_t{staged_lines_[0] + staged_lines_[1]} * box_bytes) {
  const int64_t boxes = int64_t{shape.boxes} * shape.teams * team_groups * result_box_bytes;
  const int64_t after_stages = std::max(boxes, int64_t{shape.rows} * box_bytes - stage_bytes_);
  // About 100 KiB in flight keep memory busy. What is left lets the stream's next kernel move in early.
  stages_ = std::min(std::clamp<int64_t>(100 * int64_t{1024} / stage_bytes_, 8, 32),
                     (target().shared_bytes - after_stages - pattern_bytes) / stage_bytes_);
  expect(stages_ > 1, "the ring has a stage to fill while another is in use");
  barriers_ = stages_ * stage_bytes_ + after_stages;

  ir::ThreadBlock& block = builder().thread_block();
  block = {.groups = shape.groups(), .shared_bytes = barriers_ + pattern_bytes, .cluster = shape.cluster()};
  for (int which = 0; which < 2; ++which) {
    const bool is_paired = shape.is_paired && which == 1;
    const int rows = operands_[which].is_transposed ? stage_depth_ : staged_lines_[which];
    block.maps.push_back(map_of(operands_[which], is_paired ? rows / 2 : rows, is_paired));
    block.maps.back().rounds_to_tf32 = operands_[which].type == f32;
  }
  if (result) block.maps.push_back(map_of(*result, strip_rows, false));

  if_(member() == 0, [&] {
    const int readers = (shape.take_turns ? 1 : shape.teams) * team_groups;
    for (int64_t stage = 0; stage < stages_; ++stage) {
      perform(Op::barrier_init, 1, full(stage).value());
      perform(Op::barrier_init, int64_t{readers} * shape.cluster(), empty(stage).value());
    }
    for (int team = 0; team < shape.teams && shape.take_turns; ++team)
      perform(Op::barrier_init, team_groups, turn(team).value());
  });
  perform(Op::block_sync);
}

void Pipeline::run(const Work& work) {
  if_(team() == shape_.teams, [&] { produce(work); }, [&] { consume(work); });
}

void Pipeline::fetch(int which, const Index& line, const Index& batch, const Index& step, const Index& stage) const {
  const Matrices& operand = operands_[which];
  const ir::TensorMap& map = builder().thread_block().maps[which];
  const Index own_rows = map.multicast ? block_position(0) % 2 * map.box_rows : 0;
  const Index to = shared_memory() + stage * stage_bytes_ + (which * staged_lines_[0] + own_rows) * box_bytes;
  const Index depth = step * stage_depth_;
  const Index matrix = operand.is_batched ? batch : 0;
  for (int first = 0; first < staged_lines_[which]; first += operand.is_transposed ? slab_rows : staged_lines_[which]) {
    const Id from = operand.is_transposed ? coordinates(line + first, depth + own_rows, matrix)
                                          : coordinates(depth, line + own_rows, matrix);
    perform(Op::load_box, which, (to + int64_t{first} * box_bytes).value(), full(stage).value(), from);
  }
}

void Pipeline::produce(const Work& work) const {
  Cursor at(0, stages_);
  // On the first lap this names the phase before the first, which counts as complete.
  const auto wait_until_free = [&] { wait_for(empty(at.stage()), 1 - at.lap()); };
  loop(work.tiles, [&](const Index& tile) {
    const Corner corner = work.corner_of(tile);
    loop(steps_, [&](const Index& step) {
      wait_until_free();
      perform(Op::barrier_arrive, stage_bytes_, full(at.stage()).value());
      fetch(0, corner.row, corner.batch, step, at.stage());
      fetch(1, corner.column, corner.batch, step, at.stage());
      at.advance();
    });
  });
  // A block must outlast the arrivals that its partner sends it.
  loop(shape_.is_paired ? stages_ : 0, [&](const Index&) {
    wait_until_free();
    at.advance();
  });
}

void Pipeline::consume(const Work& work) {
  const int takers = shape_.take_turns ? shape_.teams : 1;
  const Index first_tile = shape_.take_turns ? team() : 0;
  const Index first_row =
      (shape_.take_turns ? 0 : team() * shape_.slabs() * slab_rows) + member() % team_groups * strip_rows;
  loop((work.tiles + (takers - 1) - first_tile) / takers, [&](const Index& own) {
    const Index tile = first_tile + own * takers;
    const Corner corner = work.corner_of(tile);
    const auto strip = [&](int64_t slab) {
      return Corner{corner.batch, corner.row + first_row + slab * slab_rows, corner.column};
    };
    for (int slab = 0; slab < shape_.slabs(); ++slab) work.prepare(strip(slab));
    if (shape_.take_turns) wait_for(turn(team()), (own + team() + 1) % 2);
    const auto scales = [&](const Index& step) { return work.scales(strip(0), step * stage_depth_); };
    const std::vector<Tile> sums = shape_.promotes ? std::vector{multiply_by_stages(tile, scales)} : multiply(tile);
    boxes_stored_ = 0;
    for (int slab = 0; slab < shape_.slabs(); ++slab) work.finish({strip(slab), sums[slab]});
  });
  if (boxes_stored_ > 0) perform(Op::boxes_read, 0);
}

Id Pipeline::new_sums() const {
  return builder().add({.op = Op::team_sums, .type = Type::sums, .immediate = shape_.columns});
}

void Pipeline::start_products(std::span<const Id> sums, const Cursor& at) const {
  const Index stage = at.stage();
  const auto& [a, b] = operands_;
  const Index first_slab = shape_.take_turns ? 0 : team() * shape_.slabs();
  std::vector<ir::Node> products;
  for (int depth = 0; depth < stage_depth_; depth += instruction_bytes / size_of(a.type)) {
    const ir::TeamProduct product{b.type, a.is_transposed, b.is_transposed, shape_.promotes && depth == 0};
    for (int slab = 0; slab < shape_.slabs(); ++slab) {
      const Id left = descriptor(a, stage * stage_bytes_ + (first_slab + slab) * slab_bytes, depth);
      const Id right = descriptor(b, stage * stage_bytes_ + int64_t{staged_lines_[0]} * box_bytes, depth);
      products.push_back({.op = Op::team_mma,
                          .storage = a.type,
                          .arguments = {sums[slab], left, right},
                          .immediate = std::bit_cast<int64_t>(product)});
    }
  }
  wait_for(full(stage), at.lap());
  perform(Op::team_begin);
  for (const ir::Node& product : products) builder().add(product);
  perform(Op::team_end);
}

Tile Pipeline::read(Id sums) const {
  const TileLayout layout = sums_layout(axes_, shape_.columns);
  const Type type = is_integer(operands_[0].type) ? Type::s32 : Type::f32;
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg) {
    const int source = 4 * layout.position(reg, axes_.columns) + 2 * layout.position(reg, axes_.rows) +
                       layout.position(reg, axes_.columns, Place::run);
    values[reg] =
        builder().add({.op = Op::team_sum, .type = type, .arguments = {sums, none, none}, .immediate = source});
  }
  return {layout, std::move(values)};
}

Tile Pipeline::multiply_by_stages(const Index& tile, const std::function<Scales(const Index&)>& scales) const {
  expect(shape_.slabs() == 1 && !shape_.take_turns, "one team's products hide the other's additions");
  const Id sums = new_sums();
  Cursor at(tile * steps_, stages_);
  Var totals(Tile::constant(Type::f32, 0).broadcast(sums_layout(axes_, shape_.columns)));
  // Scales are loaded a stage before their use, or the assembler would wait for each in turn.
  wait_for(full(at.stage()), at.lap());
  const Scales first = scales(0);
  Var left(first[0]);
  Var right(first[1]);
  loop(steps_, [&](const Index& step) {
    start_products({&sums, 1}, at);
    perform(Op::team_wait, 0);
    perform(Op::barrier_release, 0, empty(at.stage()).value());
    totals.set(fma(to_float(read(sums)), left.get() * right.get(), totals.get()));
    const Scales next = scales(min(step + 1, steps_ - 1));
    left.set(next[0]);
    right.set(next[1]);
    at.advance();
  });
  return totals.get();
}

std::vector<Tile> Pipeline::multiply(const Index& tile) const {
  std::vector<Id> sums(shape_.slabs());
  for (Id& each : sums) each = new_sums();
  Cursor at(tile * steps_, stages_);
  const auto release_last_stage = [&] { perform(Op::barrier_release, 0, empty(at.stage_before()).value()); };
  loop(steps_, [&](const Index& step) {
    start_products(sums, at);
    // This stage's products stay in flight, so the stage that is free again is the one before.
    perform(Op::team_wait, 1);
    if_(step != 0, release_last_stage);
    at.advance();
  });
  if (shape_.take_turns) perform(Op::barrier_arrive, 0, turn(1 - team()).value());
  perform(Op::team_wait, 0);
  release_last_stage();
  std::vector<Tile> tiles;
  for (const Id each : sums) tiles.push_back(read(each));
  return tiles;
}

Index Pipeline::box(int number) const {
  return shared_memory() + stages_ * stage_bytes_ + (member() * shape_.boxes + number) * result_box_bytes;
}

void Pipeline::fill_box(const Index& box, const Tile& results, DataType type) const {
  const Block whole = box_block(axes_, tensor_core_spread(axes_), type);
  for (int reg = 0; reg < whole.registers(axes_.columns); ++reg) {
    const Block part = whole.slice(axes_.columns, reg);
    swizzled(box, type, part, axes_).store(part, results.slice(axes_.columns, reg));
  }
}

void Pipeline::store(const Corner& corner, const Tile& results, DataType type) {
  expect((corner.column * size_of(type)).is_multiple_of(16), "a box starts at a multiple of 16 bytes");
  const int number = boxes_stored_++;
  if (number == 0 || number >= shape_.boxes) perform(Op::boxes_read, number == 0 ? 0 : shape_.boxes - 1);
  const Index memory = box(number % shape_.boxes);
  fill_box(memory, results, type);
  perform(Op::store_box, result_map, memory.value(), coordinates(corner.column, corner.row, corner.batch));
}

Tile Pipeline::regroup(const Tile& results, DataType type) const {
  order_stores();
  fill_box(box(0), results, type);
  order_loads();
  const Block whole = box_block(axes_, TileLayout().with_lanes(axes_.columns, target().lanes), type);
  std::vector<Id> values;
  for (int row = 0; row < strip_rows; ++row) {
    for (int reg = 0; reg < whole.registers(axes_.columns); ++reg) {
      const Block part = whole.slice(axes_.rows, row).slice(axes_.columns, reg);
      values.push_back(swizzled(box(0), type, part, axes_).bits().load(part).values()[0]);
    }
  }
  return {whole.layout(), std::move(values)};
}

}  // namespace kiln::tile
