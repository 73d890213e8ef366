#include "ops/correlation/stages_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "tile/dot.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops {
namespace {

using Schedule = CorrelationSchedule;

constexpr int64_t word_bytes = 4;
/// Adding more stages than this into one total would cost accuracy.
constexpr int64_t most_stages_of_part = 2048;
/// Deterministic sums are cut as if for this many threads. More would leave few threads many totals to add up.
constexpr int nominal_correlating_threads = 16;

double as_real(int64_t number) { return static_cast<double>(number); }

void choose_instruction(Schedule& s, const Correlation& c, const Target& target) {
  s.instruction = *tile::find_dot(target, f32, f32);
  if (c.image.tensor.type != bf16 || c.outputs.tensor.type != bf16) return;
  const auto filled = [](int64_t count) { return as_real(count) / as_real(round_up(count, 2)); };
  const bool pairs_samples = filled(c.batch()) >= filled(c.slides[2].output);
  const double share = filled(pairs_samples ? c.batch() : c.slides[2].output);
  for (const DotInstruction& dot : target.dots) {
    if (dot.a == bf16 && dot.side == 1 && dot.depth * dot.rate * share > s.instruction.rate) s.instruction = dot;
  }
  const auto matrices = std::ranges::find(target.matrix_dots, bf16, &DotInstruction::a);
  s.on_matrices = matrices != target.matrix_dots.end() && c.output_channels() >= 8;
  if (s.on_matrices) s.instruction = *matrices;
  if (s.instruction.a == bf16) (pairs_samples ? s.samples_per_word : s.columns_per_word) = 2;
}

/// Stages are deep enough to hide the update of the totals, and have several rows for taps to share.
void shape_stages(Schedule& s, const Correlation& c) {
  const auto& [deep, down, across] = c.slides;
  const int64_t wanted = s.on_matrices ? 448 : 256;
  const int64_t samples = ceil_div(c.batch(), s.samples_per_word);
  const int64_t columns = ceil_div(across.output, s.columns_per_word);
  s.stage_columns = even_piece(columns, wanted / std::min<int64_t>(down.output, s.taps_down > 1 ? 2 : 1));
  // The rows that fill the last stage are multiplied too.
  const auto cost = [&](int64_t rows) { return as_real(ceil_div(down.output, rows) * (rows * s.stage_columns + 24)); };
  for (int64_t rows = 2; rows <= std::min(down.output, 5 * wanted / 4 / s.stage_columns); ++rows)
    s.stage_rows = cost(rows) < cost(s.stage_rows) ? rows : s.stage_rows;
  s.stage_samples = largest_divisor(samples, 5 * wanted / 4 / s.stage_rows / s.stage_columns);
  s.stages = samples / s.stage_samples * deep.output * ceil_div(down.output, s.stage_rows) *
             ceil_div(columns, s.stage_columns);
  s.depth_step = static_cast<int>(s.on_matrices ? even_piece(s.depth(), ir::matrix_side) : 4);
}

void shape_tile(Schedule& s, const Correlation& c, const Target& target) {
  if (s.on_matrices) {
    s.tile_rows = s.tile_columns = tile::most_squares * ir::matrix_side;
    return;
  }
  const int64_t vectors = ceil_div(s.columns(), target.lanes);
  const auto widest = [&](int rows) { return (target.vector_registers - 1) / (rows + 1); };
  const auto filled = [&](int64_t count) { return as_real(count) / as_real(round_up(count, target.lanes)); };
  s.has_lanes_along_rows = s.inputs % target.lanes != 0 && filled(c.output_channels()) > 1.1 * filled(s.columns());
  if (s.has_lanes_along_rows) {
    const int64_t wide = std::min<int64_t>(ceil_div(c.output_channels(), target.lanes), 2);
    s.tile_rows = static_cast<int>(wide) * target.lanes;
    s.tile_columns = static_cast<int>(even_piece(s.columns(), (target.vector_registers - 2) / wide - 1));
    return;
  }
  // The rows divide a vector, since gradients are copied in panels of one.
  s.tile_rows = std::min(target.lanes, vectors == 1 ? 8 : target.vector_registers / 4);
  s.tile_columns = static_cast<int>(even_piece(vectors, widest(s.tile_rows))) * target.lanes;
}

/// What the slowest thread should take, in cycles.
double estimate(const Schedule& s, const Correlation& c, const Target& target, int64_t blocks, int threads) {
  const double lanes = target.lanes;
  const double width = as_real(round_up(s.columns(), s.on_matrices            ? ir::matrix_side
                                                     : s.has_lanes_along_rows ? 1
                                                                              : target.lanes)) /
                       lanes;
  const double totals = as_real(s.outputs * s.taps_down) * width;
  const double products = totals * (as_real(s.depth()) + (s.on_matrices ? 64 : 8)) / s.instruction.rate;
  const double rows = as_real(planes_of(s, c.slides[1]) * plane_rows(s, c.slides[1]) * s.row_words());
  // Each vector comes from beyond L2 once, and is stored for each tap.
  const double copies = rows * as_real(ceil_div(s.inputs, target.lanes)) * (lanes / 2 + 1.5 * as_real(s.taps_across)) +
                        6 * rows +
                        as_real(s.depth()) * as_real(s.outputs) / lanes * (lanes / 2 + (s.on_matrices ? 6 : 1.5));
  const bool totals_leave = totals * lanes * word_bytes > as_real(target.l2_bytes) / 4;
  const double stage = products + copies + (totals_leave ? totals * lanes / 4 : 0);
  const double task = as_real(ceil_div(s.stages, s.parts)) * stage + totals * (2 + lanes / 4);
  const double adding = s.parts > 1 ? as_real(s.parts * c.result.tensor.elements()) / 2 / threads + 6000 : 0;
  return std::ceil(as_real(blocks * s.parts) / threads) * task + adding;
}

}  // namespace

int64_t planes_of(const Schedule& s, const Slide& down) { return std::min(s.taps_down, down.stride); }

int64_t plane_rows(const Schedule& s, const Slide& down) { return s.stage_rows + (s.taps_down - 1) / down.stride; }

Schedule schedule_correlation(const Correlation& c, const Target& target, int thread_limit, bool deterministic) {
  const auto& [deep, down, across] = c.slides;
  Schedule s{.taps_down = down.dilation == 1 ? largest_divisor(down.taps, 8) : 1,
             .taps_across = largest_divisor(across.taps, 8)};
  choose_instruction(s, c, target);
  shape_stages(s, c);

  const double cycles =
      as_real(c.result.tensor.elements()) * as_real(s.stages * s.depth()) / target.lanes / s.instruction.rate +
      cycles_to_move(as_real(c.image.tensor.bytes() + c.outputs.tensor.bytes()));
  const int sharing = threads_for(cycles, deterministic ? nominal_correlating_threads : thread_limit);
  const int64_t slots = planes_of(s, down) * plane_rows(s, down) * s.row_words();
  const int64_t unit = s.on_matrices ? tile::most_squares * ir::matrix_side : target.lanes;
  const int64_t most_inputs = std::min<int64_t>(target.l2_bytes * 3 / 8 / word_bytes / slots, 512) / s.taps_across;
  const int64_t most_outputs =
      std::min<int64_t>(target.l2_bytes / (s.on_matrices ? 8 : 4) / word_bytes / s.depth(), 512);

  const bool takes_all = c.input_channels() < (s.taps_across == 1 ? most_joined_inputs : target.lanes) &&
                         c.input_channels() % target.lanes != 0;

  Schedule best;
  double soonest = std::numeric_limits<double>::infinity();
  const int64_t fewest = ceil_div(s.stages, most_stages_of_part);
  for (int64_t inputs = std::max(most_inputs, unit); inputs >= unit; inputs = std::min(inputs * 3 / 4, s.inputs - 1)) {
    s.inputs = takes_all ? c.input_channels() : even_piece(c.input_channels(), inputs, target.lanes);
    shape_tile(s, c, target);
    for (int64_t outputs = std::max(most_outputs, unit); outputs >= unit; outputs = s.outputs / 2) {
      s.outputs = even_piece(c.output_channels(), outputs, unit);
      const int64_t blocks = c.groups() * deep.taps * (down.taps / s.taps_down) * (across.taps / s.taps_across) *
                             ceil_div(c.input_channels(), s.inputs) * ceil_div(c.output_channels(), s.outputs);
      for (s.parts = fewest; s.parts <= std::min(s.stages, fewest + sharing - 1); ++s.parts) {
        const double time = estimate(s, c, target, blocks, sharing);
        if (time >= soonest) continue;
        std::tie(best, soonest) = std::pair(s, time);
        best.threads = static_cast<int>(std::min<int64_t>(threads_for(cycles, thread_limit), blocks * s.parts));
        best.groups_per_thread = groups_per_thread(cycles, as_real(blocks * s.parts), best.threads);
      }
    }
  }
  return best;
}

}  // namespace kiln::ops
