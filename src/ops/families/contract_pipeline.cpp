#include "ops/families/contract_pipeline.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"

#include "runtime/plan_state.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// The first is the fastest.
std::vector<int> batch_axes(const Space& space) {
  std::vector<int> axes = first_axes(space.rank());
  std::erase_if(axes, [&](int axis) { return space[axis].name != 0; });
  return axes;
}
int64_t batch_count(const Space& space) { return space.volume(batch_axes(space)); }

/// About how many instructions finish each result.
int finishing_cost(const Space& space, Type sums, const Finish& finish, const Target& target) {
  const ir::Program probe = trace("finish", target, [&] {
    const Block element(space.rank(), no_axis);
    const View dst = space.view(slot::dst);
    const Tile bits = View(dst.address(), s32, {}).load(element);
    dst.store(element, finish(sums == Type::s32 ? bits : bitcast(bits), element));
  });
  return static_cast<int>(std::ranges::count_if(probe.nodes, [](const ir::Node& node) {
    return is_vector(node.type) && node.op != ir::Op::constant && node.op != ir::Op::bitcast;
  }));
}

/// Counts those of a pair of blocks as one.
int64_t joint_tiles(const Space& space, const PipelineShape& shape) {
  const DotAxes axes = dot_axes(space);
  return batch_count(space) * ceil_div(space.extent(axes.rows), int64_t{shape.rows} * shape.cluster()) *
         ceil_div(space.extent(axes.columns), shape.columns);
}

/// Whether a tile's columns all have the same inner scales, if any.
bool columns_share_scales(const Space& space, int columns) {
  return !Multiplicand(space, slot::weights).has_inner_scales() ||
         space.group(slot::weights_scales, dot_axes(space).columns) % columns == 0;
}

bool has_taps(const PipelineFeed& feed) { return feed.mean_passes * feed.src.shared_taps > 1; }

/// What it takes to fetch one of the operand's lines for a stage. One that straddles cache lines, or sectors, takes
/// more.
double cycles_per_line(const Matrices& operand) {
  const int64_t stride = operand.map.strides[0].factor * operand.map.element_bytes;
  return stride % 128 == 0 ? 2.1 : stride % 32 == 0 ? 3.3 : 3.9;
}

/// What the busiest block takes, in cycles. The constants are fitted to an H200.
double busiest_block_cycles(const Space& space, const PipelineShape& shape, const PipelineFeed& feed,
                            const Target& target, int finishing) {
  const std::array per_line{cycles_per_line(feed.src), cycles_per_line(feed.weights)};
  // For each stage. A narrow product waits for its rows to come from shared memory.
  const auto rows = static_cast<double>(std::min<int64_t>(shape.rows, space.extent(dot_axes(space).rows)));
  const double left = rows * feed.src.lines_for_slab() / slab_rows;
  const double right = shape.columns * feed.src.shared_taps;
  const double products = feed.src.shared_taps * shape.rows * std::max(shape.columns / 32.0, shape.columns / 64.0 + 1);
  const double fetches =
      std::max({left * per_line[0] + right * per_line[1] / shape.cluster(), 2.1 * (left + right), 100.0});
  const double steps =
      feed.mean_passes * static_cast<double>(ceil_div(feed.src.length * size_of(feed.src.type), box_bytes));
  // A pair starts later. But it reads less of L2, which leaves power for the clock. Teams that take turns
  // at a convolution lose more than that by waiting for the other block.
  const bool saves_power = shape.is_paired && !(shape.take_turns && has_taps(feed));
  const double start = shape.is_paired ? 1000 : 0;
  const double multiplying =
      steps * (std::max(products, fetches) + std::min(products, fetches) / 16) * (saves_power ? 0.98 : 1);

  // Stores that the copy engine does not make are worth many instructions, and most if they are scattered.
  const int boxed =
      shape.boxes > 0 ? static_cast<int>(round_down(shape.columns, box_bytes / size_of(space.type(slot::dst)))) : 0;
  const double for_row = shape.columns * finishing + boxed * (shape.boxes > 1 ? 1.0 : 20.0) +
                         (shape.columns - boxed) * (shape.boxes > 1 ? 30.0 : 100.0);
  const double instructions = rows * for_row / 128;
  // A scheduler with one warp to choose from is often idle.
  const double ending = 600 + instructions * (shape.teams == 1 || shape.take_turns ? 1.7 : 1.2);

  const auto tiles = static_cast<double>(ceil_div(joint_tiles(space, shape), target.processors / shape.cluster()));
  if (!shape.take_turns) return start + tiles * (multiplying + ending);
  return start + multiplying + ending + (tiles - 1) * std::max(multiplying, (multiplying + ending) / 2);
}

}  // namespace

bool add_axis(ir::TensorMap& map, const Size& extent, const Size& stride) {
  const std::optional<ir::Product> length = extent.product();
  const std::optional<ir::Product> step = (extent == 1 ? wide_alignment : stride).product();
  if (!length || !step || length->factor == 0 || length->factor > ir::TensorMap::longest) return false;
  if (step->factor == 0 || step->factor >= int64_t{1} << 38 || step->factor * map.element_bytes % wide_alignment != 0)
    return false;
  map.strides[map.rank - 1] = *step;
  map.extents[map.rank++] = *length;
  return true;
}

std::optional<Matrices> matrices_in(const Space& space, int slot) {
  const DotAxes axes = dot_axes(space);
  const int lines = slot == slot::weights ? axes.columns : axes.rows;
  const int length = slot == slot::dst ? axes.columns : axes.depth;
  const int batch = space.rank() > 3 ? batch_axes(space).front() : no_axis;
  const auto moves = [&](int axis) { return axis != no_axis && space[axis].extent != 1; };
  const bool is_transposed = moves(length) && !space.is_contiguous(slot, length);
  const bool is_batched = moves(batch) && space.stride(slot, batch) != 0;
  const std::array order{is_transposed ? lines : length, is_transposed ? length : lines, is_batched ? batch : no_axis};
  if (is_transposed && (slot == slot::dst || (moves(lines) && !space.is_contiguous(slot, lines)))) return std::nullopt;

  const Space::Operand& operand = space.operand(slot);
  const int size = size_in_bits(operand.type) / 8;
  if (size == 0 || size > 4 || (is_transposed && size != 2) || !operand.courses.empty()) return std::nullopt;
  if (operand.home.offset % wide_alignment != 0 || !operand.home.shifts.empty()) return std::nullopt;
  // Nothing promises that a store stops in the middle of 16 bytes.
  if (slot == slot::dst && space.extent(length) * size % wide_alignment != 0) return std::nullopt;
  if (std::ranges::any_of(order, [&](int axis) { return moves(axis) && space.digits(slot, axis).size() != 1; }))
    return std::nullopt;
  const std::optional<ir::Product> contiguous = space[order[0]].extent.product();
  if (!contiguous) return std::nullopt;
  ir::TensorMap map{.slot = operand.home.slot,
                    .offset = operand.home.offset,
                    .element_bytes = size,
                    .rank = 1,
                    .extents = {*contiguous}};
  for (const int axis : {order[1], order[2]}) {
    if (!(moves(axis) ? add_axis(map, space[axis].extent, space.digits(slot, axis)[0].stride) : add_axis(map, 1, 0)))
      return std::nullopt;
  }
  return Matrices{std::move(map), operand.type, is_transposed, is_batched, space.extent(lines), space.extent(length)};
}

PipelineFeed plain_feed(const Space& space, const Matrices& src, const Matrices& weights) {
  const DotAxes axes = dot_axes(space);
  const auto batch_at = [&space](const Block& at) {
    return space.rank() > 3 ? at[batch_axes(space).front()].origin : 0;
  };
  const auto for_each_pass = [=, is_batched = std::array{src.is_batched, weights.is_batched}](const Block& corner,
                                                                                              const Pass& pass) {
    const auto lines = [&](int slot, int axis) {
      return Lines{corner[axis].origin, {is_batched[slot] ? batch_at(corner) : 0}};
    };
    pass(lines(slot::src, axes.rows), {lines(slot::weights, axes.columns)});
  };
  return {
      .src = src,
      .weights = weights,
      .dst = matrices_in(space, slot::dst),
      .passes = [](const Block&) { return 1; },
      .for_each_pass = for_each_pass,
      .place_in_dst =
          [=](const Block& at) { return Coordinates{at[axes.columns].origin, at[axes.rows].origin, batch_at(at)}; }};
}

std::string why_not_pipeline(const Space& space, const GpuArithmetic& arithmetic, const Target& target) {
  if (!target.has_pipeline) return fmt::format("{} has no asynchronous pipeline", target.name);
  if (arithmetic.tensor_cores == nullptr) return why_not_tensor_cores(space, target);
  if (space.has_padding()) return "dst has padding";
  for (int axis = 0; axis < space.rank(); ++axis) {
    if (!space[axis].extent.known() && space[axis].name != 'm')
      return "a dimension other than M is not known until run time";
    if (space.extent(axis) == 0 || space.extent(axis) > ir::TensorMap::longest) return "a dimension is 0, or over 2^30";
  }
  return "";
}

PipelineSchedule schedule_pipeline(const Space& space, const GpuArithmetic& arithmetic, const PipelineFeed& feed,
                                   const Finish& finish, const Target& target) {
  const Matrices& weights = feed.weights;
  const int finishing = finishing_cost(space, arithmetic.sums, finish, target);
  // Regrouped results give each lane the address of every row, which takes too many registers if they follow a course.
  const DotAxes axes = dot_axes(space);
  const bool regroups = space.is_contiguous(slot::dst, axes.columns) && space.course(slot::dst, axes.rows) == nullptr;
  const int boxes = size_of(space.type(slot::dst)) > 4 ? 0 : feed.dst ? 2 : regroups ? 1 : 0;
  std::vector forms{
      PipelineShape{.rows = 2 * slab_rows, .columns = 256, .teams = 2, .boxes = boxes},
      PipelineShape{.rows = 2 * slab_rows, .columns = 128, .teams = 2, .take_turns = true, .boxes = boxes},
      PipelineShape{.rows = slab_rows, .columns = 256, .teams = 1, .boxes = boxes},
      PipelineShape{.rows = slab_rows, .columns = 256, .teams = 2, .take_turns = true, .boxes = boxes}};
  // Few columns over many taps wait for L2, unless many rows share the weights.
  if (has_taps(feed)) {
    forms.push_back({.rows = 4 * slab_rows, .columns = 128, .teams = 2, .boxes = boxes});
    forms.push_back({.rows = 4 * slab_rows, .columns = 64, .teams = 2, .take_turns = true, .boxes = boxes});
  }
  PipelineSchedule best{.cycles = std::numeric_limits<double>::infinity()};
  const int column_step = weights.is_transposed ? 64 : is_integer(weights.type) ? 16 : 8;
  for (PipelineShape shape : forms) {
    shape.promotes = arithmetic.scales_sums || (has_short_sums(*arithmetic.tensor_cores) && !arithmetic.is_relaxed);
    if (shape.promotes && (shape.take_turns || shape.rows > 2 * slab_rows || feed.src.shared_taps > 1)) continue;
    if (shape.promotes) shape.columns /= 2;
    for (; shape.columns > 0; shape.columns -= column_step) {
      // A scale for each column takes registers too.
      if (shape.columns > 96 && !columns_share_scales(space, shape.columns)) continue;
      if (shape.stages(feed.src, target) < 3) continue;
      for (const bool is_paired : {false, true}) {
        shape.is_paired = is_paired;
        const double cycles = busiest_block_cycles(space, shape, feed, target, finishing);
        // Each block of a pair fetches whole patterns of lines, and a box starts at a multiple of 16 bytes.
        const bool is_valid = shape.columns % (8 * shape.cluster()) == 0 &&
                              shape.columns * size_of(space.type(slot::dst)) % wide_alignment == 0;
        if (is_valid && cycles < best.cycles) best = {.shape = shape, .cycles = cycles};
      }
    }
  }

  if (best.shape.rows == 0) return best;
  best.feed = feed;
  const int64_t clusters = target.processors / best.shape.cluster();
  best.blocks = static_cast<int>(space.is_known() ? std::min(clusters, joint_tiles(space, best.shape)) : clusters) *
                best.shape.cluster();
  best.band = 2048 / best.shape.rows / best.shape.cluster();
  return best;
}

void pipeline_program(const Space& space, const PipelineSchedule& schedule, const GpuAccess& access) {
  const PipelineFeed& feed = schedule.feed;
  const PipelineShape& shape = schedule.shape;
  const DotAxes axes = dot_axes(space);
  Pipeline pipeline(shape, axes, feed.src, feed.weights, feed.dst);
  const Index m = space[axes.rows].extent.index();
  const int64_t n = space.extent(axes.columns);
  const int joint_rows = shape.rows * shape.cluster();
  const Index down = ceil_div(m, joint_rows);
  const int64_t across = ceil_div(n, shape.columns);
  const Index first = block_position(0) / shape.cluster();
  const int64_t clusters = schedule.blocks / shape.cluster();

  const auto corner_of = [&](const Index& turn) {
    const Index tile = first + turn * clusters;
    const Index in_batch = batch_count(space) > 1 ? tile % (down * across) : tile;
    const int64_t band = std::min<int64_t>(schedule.band, down.constant().value_or(schedule.band));
    const Index top = in_batch / (band * across) * band;
    const Index height = down.is_multiple_of(band) ? band : min(band, down - top);
    const Index in_band = in_batch % (band * across);
    const Index partner = block_position(0) % shape.cluster();
    return Pipeline::Corner{batch_count(space) > 1 ? tile / (down * across) : 0,
                            (top + in_band % height) * joint_rows + partner * shape.rows,
                            in_band / height * shape.columns};
  };
  const auto block_at = [&](const Pipeline::Corner& corner, const TileLayout& spread, const Range& rows,
                            const Range& columns) {
    Block block = Block(space.rank(), spread).with(axes.rows, rows).with(axes.columns, columns);
    Index rest = corner.batch;
    const std::vector<int> batches = batch_axes(space);
    for (const int axis : batches) {
      block = block.with(axis, {.origin = axis == batches.back() ? rest : rest % space.extent(axis)});
      rest = rest / space.extent(axis);
    }
    return block;
  };
  const auto tile_at = [&](const Pipeline::Corner& corner) {
    return block_at(corner, {}, Range::whole(corner.row, shape.rows), {.origin = corner.column});
  };
  const auto passes = [&](const Pipeline::Corner& corner) { return feed.passes(tile_at(corner)); };
  const auto for_each_pass = [&](const Pipeline::Corner& corner, const Pass& pass) {
    feed.for_each_pass(tile_at(corner), pass);
  };

  // What the post-ops read should be in L2 by the time that they run. Each lane asks for its own cache lines.
  const auto prepare = [&](const Pipeline::Corner& corner) {
    const TileLayout spread =
        TileLayout().with({axes.columns, 2, Place::lane}).with({axes.rows, strip_rows, Place::lane, 2});
    for (int slot = slot::first_post_op_input; space.has(slot); ++slot) {
      const int bits = size_in_bits(space.type(slot));
      const int line = static_cast<int>(target().cache_line) * 8 / bits;
      if (bits < 8 || !space.is_contiguous(slot, axes.columns) || shape.columns < 2 * line) continue;
      if (space.operand(slot).is_counter) continue;
      Range lines = Range::whole(corner.column, shape.columns / line / 2 * 2);
      lines.dilation = line;
      if_(corner.row + strip_rows <= m && corner.column + shape.columns <= n,
          [&] { space.view(slot).prefetch(block_at(corner, spread, Range::whole(corner.row, strip_rows), lines)); });
    }
  };
  const auto strip_at = [&](const Pipeline::Corner& corner) {
    return block_at(corner, tensor_core_spread(axes), Range::clipped(corner.row, strip_rows, m, joint_rows),
                    Range::clipped(corner.column, shape.columns, n, shape.columns));
  };
  const auto scales = [&](const Pipeline::Corner& corner, const Index& depth) {
    const Block strip = strip_at(corner).with(axes.depth, {.origin = depth});
    const Block first_column =
        strip.with_spread(strip.spread().without(axes.columns)).with(axes.columns, {.origin = corner.column});
    return inner_scales(space, columns_share_scales(space, shape.columns) ? first_column : strip);
  };
  const auto finish_strip = [&](const Pipeline::Strip& strip) {
    const Block whole = strip_at(strip.corner);
    // A little at a time, so that the results need few registers beside the sums.
    const DataType type = space.type(slot::dst);
    const int width = box_bytes / size_of(type) / whole.unit(axes.columns);
    for (int reg = 0; reg < whole.registers(axes.columns); reg += width) {
      const int count = std::min(width, whole.registers(axes.columns) - reg);
      const Block part = whole.slice(axes.columns, reg, count);
      const Tile results = map(strip.sums.slice(axes.columns, reg, count), part, access.finish);
      if (shape.boxes == 0 || count < width) {
        access.dst(part).store(part, results);
      } else if (feed.dst) {
        pipeline.store(feed.place_in_dst(part), results, type);
      } else {
        const Block rows = part.with_spread(TileLayout().with_lanes(axes.columns, target().lanes));
        access.dst(rows).bits().store(rows, pipeline.regroup(results, type));
      }
    }
  };
  pipeline.run({ceil_div(batch_count(space) * down * across - first, clusters), corner_of, passes, for_each_pass,
                prepare, finish_strip, scales});
}

}  // namespace kiln::ops
