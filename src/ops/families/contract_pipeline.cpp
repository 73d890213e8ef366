#include "ops/families/contract_pipeline.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "ops/families/contract_gpu.hpp"
#include "runtime/plan_state.hpp"
#include "tile/pipeline.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

DotAxes axes_of(const Space& space) { return {space.axis_named('m'), space.axis_named('n'), space.axis_named('k')}; }

/// The one batch axis, or `no_axis`.
int batch_axis(const Space& space) { return space.rank() > 3 ? space.axis_named('\0') : no_axis; }
int64_t batch_count(const Space& space) { return space.rank() > 3 ? space.extent(batch_axis(space)) : 1; }

StagedOperand staged(const Space& space, int slot, int lines, int staged_lines) {
  const int depth = axes_of(space).depth;
  // The copy engine wants a valid stride even where nothing moves along the axis.
  const auto stride = [&](int axis) {
    return axis != no_axis && space.extent(axis) > 1 ? space.stride(slot, axis) : 8;
  };
  const int64_t batch_stride = stride(batch_axis(space));
  return {.slot = slot,
          .type = space.type(slot),
          .lines = space.extent(lines),
          .depth = space.extent(depth),
          .batches = batch_stride != 0 ? batch_count(space) : 1,
          .line_stride = stride(lines),
          .depth_stride = stride(depth),
          .batch_stride = batch_stride != 0 ? batch_stride : 8,
          .staged_lines = staged_lines};
}

bool can_be_copied(const Space& space, int slot, int lines) {
  for (int axis = 0; axis < space.rank(); ++axis) {
    if (space.digits(slot, axis).size() > 1) return false;
  }
  const StagedOperand operand = staged(space, slot, lines, 0);
  const auto is_valid = [](int64_t stride) { return stride > 0 && stride % 8 == 0 && stride < int64_t{1} << 39; };
  return is_valid(operand.batch_stride) && std::min(operand.line_stride, operand.depth_stride) == 1 &&
         is_valid(std::max(operand.line_stride, operand.depth_stride));
}

}  // namespace

std::string why_not_pipeline(const Space& space, const Target& target) {
  if (!target.has_pipeline) return fmt::format("{} has no asynchronous pipeline", target.name);
  if (std::string why_not = why_not_tensor_cores(space, target); !why_not.empty()) return why_not;
  if (!space.is_known()) return "a dimension is not known until run time";
  if (space.rank() > 4) return "the batch axes do not merge into one";
  for (int axis = 0; axis < space.rank(); ++axis) {
    if (space[axis].padded != space[axis].extent) return "dst has padding";
    if (space.extent(axis) == 0 || space.extent(axis) > 1 << 30) return "a dimension is 0, or over 2^30";
  }
  const DotAxes axes = axes_of(space);
  if (space.extent(axes.rows) <= team_rows / team_groups) return "one warp holds all the rows";
  const bool copies = can_be_copied(space, slot::src, axes.rows) && can_be_copied(space, slot::weights, axes.columns);
  return copies ? "" : "src and weights need plain rows or columns that start at multiples of 16 bytes";
}

PipelineSchedule schedule_pipeline(const Space& space, const Target& target) {
  const DotAxes axes = axes_of(space);
  const int64_t m = space.extent(axes.rows);
  const int64_t n = space.extent(axes.columns);
  const int column_unit = staged(space, slot::weights, axes.columns, 0).depth_stride == 1 ? 32 : 64;
  PipelineSchedule schedule;
  double best = std::numeric_limits<double>::infinity();
  for (const int rows : {2 * team_rows, team_rows}) {
    for (int columns = 256; columns > 0; columns -= column_unit) {
      const int64_t tiles = batch_count(space) * ceil_div(m, rows) * ceil_div(n, columns);
      // A tile takes the longer of its products and of fetching its lines, and some of the other. A lone team cannot
      // keep the tensor cores busy.
      const double products = std::max(rows, 96) * columns;
      const double fetches = 80.0 * static_cast<double>(std::min<int64_t>(rows, m) + columns);
      const double time =
          static_cast<double>(ceil_div(tiles, target.processors)) * (std::max(products, fetches) + fetches / 4);
      if (time >= best) continue;
      best = time;
      const auto blocks = static_cast<int>(std::min<int64_t>(tiles, target.processors));
      schedule = {rows, columns, 2048 / rows, blocks * (rows / team_rows * team_groups + 1)};
    }
  }
  return schedule;
}

void pipeline_program(const Space& space, const PipelineSchedule& schedule,
                      const std::function<Tile(const Tile&, const Block&)>& finish) {
  const DotAxes axes = axes_of(space);
  const Pipeline pipeline(staged(space, slot::src, axes.rows, schedule.tile_rows),
                          staged(space, slot::weights, axes.columns, schedule.tile_columns),
                          schedule.tile_rows / team_rows);
  const int64_t down = ceil_div(space.extent(axes.rows), schedule.tile_rows);
  const int64_t across = ceil_div(space.extent(axes.columns), schedule.tile_columns);
  const int64_t steps = ceil_div(space.extent(axes.depth), stage_depth);

  struct Job {
    Index first_step, batch, row, column;  // The last two count tiles.
  };
  const auto for_each_job = [&](const std::function<void(const Job&)>& body) {
    loop(ceil_div(batch_count(space) * down * across - pipeline.block(), pipeline.blocks()), [&](const Index& turn) {
      const Index tile = pipeline.block() + turn * pipeline.blocks();
      const Index in_batch = tile % (down * across);
      const Index top = in_batch / (schedule.band * across) * schedule.band;
      const Index height = down % schedule.band == 0 ? schedule.band : min(schedule.band, down - top);
      const Index in_band = in_batch % (schedule.band * across);
      body({turn * steps, tile / (down * across), top + in_band % height, in_band / height});
    });
  };

  const auto produce = [&](const Job& job) {
    pipeline.produce(job.first_step, steps, {job.row * schedule.tile_rows, job.batch},
                     {job.column * schedule.tile_columns, job.batch});
  };
  const auto consume = [&](const Job& job) {
    constexpr int own_rows = team_rows / team_groups;
    const Region all = space.region(std::vector(space.rank(), 1));
    const Index strip = job.row * (schedule.tile_rows / own_rows) + pipeline.member();
    const std::array sweeps{
        all[axes.rows].with_step(own_rows).piece(strip, own_rows),
        all[axes.columns].with_step(schedule.tile_columns).piece(job.column, schedule.tile_columns)};
    Block batch(space.rank(), Pipeline::spread(axes));
    if (batch_axis(space) != no_axis) batch = batch.with(batch_axis(space), {.origin = job.batch});
    const auto with_own_tile = [&](const std::function<void(const Block&)>& body) {
      if_(strip * own_rows < space.extent(axes.rows), [&] { for_each_block(batch, sweeps, body); });
    };
    // The tensor cores are idle while a tile is finished, so what that reads should be in L2 by then.
    for (int slot = slot::first_post_op_input; space.has(slot); ++slot) {
      with_own_tile([&](const Block& tile) { space.view(slot).prefetch(tile); });
    }
    const Tile sums = pipeline.consume(job.first_step, steps, axes);
    with_own_tile([&](const Block& tile) {
      // A little at a time, so that the results need no registers beside the sums.
      for (int reg = 0; reg < tile.registers(axes.columns); ++reg) {
        const Block part = tile.slice(axes.columns, reg);
        const Tile own = sums.slice(axes.columns, reg).slice(axes.rows, 0, tile.registers(axes.rows));
        space.view(slot::dst).store(part, map(own, part, finish));
      }
    });
  };
  if_(pipeline.is_producer(), [&] { for_each_job(produce); }, [&] { for_each_job(consume); });
}

}  // namespace kiln::ops
