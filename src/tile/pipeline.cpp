#include "tile/pipeline.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

// An operand's row in shared memory lies along the depth or, if that is not what is contiguous, 64 lines; then each 64
// lines are a slab of their own.
constexpr int64_t slab_bytes = int64_t{slab_rows} * box_bytes;

constexpr int result_map = 2;

ir::TensorMap map_of(const Matrices& matrices, int box_rows, bool multicast) {
  ir::TensorMap map = matrices.map;
  map.box_rows = box_rows;
  map.multicast = multicast;
  return map;
}

/// For one instruction's depth of an operand that is `offset` bytes into shared memory.
Id descriptor_of(const Matrices& operand, const Index& offset, int64_t depth) {
  return descriptor(offset + depth * (operand.is_transposed ? box_bytes : size_of(operand.type)), slab_bytes);
}

}  // namespace

int PipelineShape::left_lines(const Matrices& a) const {
  if (a.is_transposed || a.shared_taps > 1) return rows / slab_rows * a.lines_for_slab();
  // Rows past a's end are neither fetched nor stored, so their sums may be of whatever follows it.
  return static_cast<int>(std::min<int64_t>(rows, round_up(a.most_lines, pattern_rows)));
}

int64_t PipelineShape::bytes_after_stages(const Matrices& a) const {
  return std::max(int64_t{boxes} * teams * team_groups * ResultBoxes::bytes_each,
                  int64_t{rows} * box_bytes - stage_bytes(a));
}

// About 100 KiB in flight keep memory busy. What is left lets the stream's next kernel move in early.
int64_t PipelineShape::stages(const Matrices& a, const Target& target) const {
  return std::min(std::clamp<int64_t>(100 * int64_t{1024} / stage_bytes(a), 8, 32),
                  (target.shared_bytes - bytes_after_stages(a) - pattern_bytes) / stage_bytes(a));
}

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
      staged_lines_{shape.left_lines(a), shape.columns},
      stage_depth_(box_bytes / size_of(a.type)),
      steps_(kiln::ceil_div(a.length, stage_depth_)),
      stage_bytes_(shape.stage_bytes(a)),
      stages_(shape.stages(a, target())),
      barriers_(stages_ * stage_bytes_ + shape.bytes_after_stages(a)) {
  expect(stages_ > 1, "the ring has a stage to fill while another is in use");
  boxes_ = {axes, stages_ * stage_bytes_, shape.boxes};

  ir::ThreadBlock& block = builder().thread_block();
  block = {.groups = shape.groups(), .shared_bytes = barriers_ + pattern_bytes, .cluster = shape.cluster()};
  for (int which = 0; which < 2; ++which) {
    const bool is_paired = shape.is_paired && which == 1;
    const int rows = operands_[which].is_transposed     ? stage_depth_
                     : operands_[which].shared_taps > 1 ? pattern_rows
                                                        : staged_lines_[which];
    block.maps.push_back(map_of(operands_[which], is_paired ? rows / 2 : rows, is_paired));
    block.maps.back().rounds_to_tf32 = operands_[which].type == f32;
  }
  if (result) block.maps.push_back(map_of(*result, strip_rows / result->map.box_planes, false));

  if_(block_member() == 0, [&] {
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

void Pipeline::fetch(int which, const Lines& lines, const Index& depth, const Index& to, const Index& barrier) const {
  const Matrices& operand = operands_[which];
  const ir::TensorMap& map = builder().thread_block().maps[which];
  const Index own_rows = map.multicast ? block_position(0) % 2 * map.box_rows : 0;
  const auto& [line, matrix] = lines;
  for (int first = 0; first < staged_lines_[which]; first += operand.is_transposed ? slab_rows : staged_lines_[which]) {
    const Coordinates from = operand.is_transposed ? Coordinates{line + first, depth + own_rows, matrix[0], matrix[1]}
                                                   : Coordinates{depth, line + own_rows, matrix[0], matrix[1]};
    load_box(which, from, to + (own_rows + first) * box_bytes, barrier);
  }
}

void Pipeline::fetch(int which, Taps taps, const Index& depth, const Index& to, const Index& barrier) {
  taps.channel += depth;
  load_taps(which, taps, to, barrier);
}

void Pipeline::fetch(int which, const Patches& patches, const Index& depth, const Index& to,
                     const Index& barrier) const {
  for (int64_t slab = 0; slab < std::ssize(patches); ++slab) {
    Coordinates from = patches[slab];
    from[0] += depth;
    load_box(which, from, to + slab * operands_[which].lines_for_slab() * box_bytes, barrier);
  }
}

void Pipeline::produce(const Work& work) const {
  Cursor at(0, stages_);
  // On the first lap this names the phase before the first, which counts as complete.
  const auto wait_until_free = [&] { wait_for(empty(at.stage()), 1 - at.lap()); };
  const Pass pass = [&](const std::variant<Lines, Taps, Patches>& a, const std::vector<Lines>& b) {
    loop(steps_, [&](const Index& step) {
      wait_until_free();
      const Index stage = at.stage();
      const Index depth = step * stage_depth_;
      perform(Op::barrier_arrive, stage_bytes_, full(stage).value());
      std::visit(
          [&](const auto& start) { fetch(0, start, depth, shared_memory() + stage * stage_bytes_, full(stage)); }, a);
      for (int tap = 0; tap < std::ssize(b); ++tap)
        fetch(1, b[tap], depth, shared_memory() + right_offset(stage, tap), full(stage));
      at.advance();
    });
  };
  loop(work.tiles, [&](const Index& tile) { work.for_each_pass(work.corner_of(tile), pass); });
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
      (shape_.take_turns ? 0 : team() * shape_.slabs() * slab_rows) + block_member() % team_groups * strip_rows;
  const auto steps_of = [&](const Index& tile) { return work.passes(work.corner_of(tile)) * steps_; };
  // Those of the earlier tiles, which need counting only if they differ.
  IndexVar earlier_steps(first_tile * steps_of(0));
  loop((work.tiles + (takers - 1) - first_tile) / takers, [&](const Index& own) {
    const Index tile = first_tile + own * takers;
    const Corner corner = work.corner_of(tile);
    const auto strip = [&](int64_t slab) {
      return Corner{corner.batch, corner.row + first_row + slab * slab_rows, corner.column};
    };
    for (int slab = 0; slab < shape_.slabs(); ++slab) work.prepare(strip(slab));
    if (shape_.take_turns) wait_for(turn(team()), (own + team() + 1) % 2);
    const auto scales = [&](const Index& step) { return work.scales(strip(0), step * stage_depth_); };
    const Index steps = steps_of(tile);
    const Index first = steps.constant() ? tile * steps : earlier_steps.get();
    earlier_steps += shape_.take_turns ? steps + steps_of(tile + 1) : steps;
    const std::vector<Tile> sums =
        shape_.promotes ? std::vector{multiply_by_stages(first, steps, scales)} : multiply(first, steps);
    boxes_.start_tile();
    for (int slab = 0; slab < shape_.slabs(); ++slab) work.finish({strip(slab), sums[slab]});
  });
  boxes_.drain();
}

void Pipeline::start_products(std::span<const TeamSums> sums, const Cursor& at) const {
  const Index stage = at.stage();
  const auto& [a, b] = operands_;
  const Index first_slab = shape_.take_turns ? 0 : team() * shape_.slabs();
  std::vector<ir::Node> products;
  for (int tap = 0; tap < a.shared_taps; ++tap) {
    for (int depth = 0; depth < std::min<int64_t>(stage_depth_, a.length);
         depth += instruction_bytes / size_of(a.type)) {
      const ir::TeamProduct product{b.type, a.is_transposed, b.is_transposed, shape_.promotes && depth == 0};
      for (int slab = 0; slab < shape_.slabs(); ++slab) {
        const Index line = (first_slab + slab) * a.lines_for_slab() + int64_t{tap} * a.tap_lines;
        const Id left = descriptor_of(a, stage * stage_bytes_ + line * box_bytes, depth);
        products.push_back(sums[slab].product(left, descriptor_of(b, right_offset(stage, tap), depth), product));
      }
    }
  }
  wait_for(full(stage), at.lap());
  start_batch(products);
}

Tile Pipeline::multiply_by_stages(const Index& first, const Index& steps,
                                  const std::function<Scales(const Index&)>& scales) const {
  expect(shape_.slabs() == 1 && !shape_.take_turns, "one team's products hide the other's additions");
  expect(operands_[0].shared_taps == 1, "a stage's sums are short");
  const TeamSums sums = new_sums();
  Cursor at(first, stages_);
  Var totals(Tile::constant(Type::f32, 0).broadcast(sums.layout()));
  // Scales are loaded a stage before their use, or the assembler would wait for each in turn.
  wait_for(full(at.stage()), at.lap());
  const Scales at_start = scales(0);
  Var left(at_start[0]);
  Var right(at_start[1]);
  loop(steps, [&](const Index& step) {
    start_products({&sums, 1}, at);
    perform(Op::team_wait, 0);
    perform(Op::barrier_release, 0, empty(at.stage()).value());
    totals.set(fma(to_float(sums.get()), left.get() * right.get(), totals.get()));
    const Scales next = scales(min(step + 1, steps - 1));
    left.set(next[0]);
    right.set(next[1]);
    at.advance();
  });
  return totals.get();
}

std::vector<Tile> Pipeline::multiply(const Index& first, const Index& steps) const {
  std::vector<TeamSums> sums;
  while (std::ssize(sums) < shape_.slabs()) sums.push_back(new_sums());
  Cursor at(first, stages_);
  const auto release_last_stage = [&] { perform(Op::barrier_release, 0, empty(at.stage_before()).value()); };
  loop(steps, [&](const Index& step) {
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
  tiles.reserve(sums.size());
  for (const TeamSums& each : sums) tiles.push_back(each.get());
  return tiles;
}

void Pipeline::store(const Coordinates& to, const Tile& results, DataType type) {
  boxes_.store(result_map, to, results, type);
}

}  // namespace kiln::tile
