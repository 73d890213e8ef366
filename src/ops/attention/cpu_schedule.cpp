#include "ops/attention/cpu_schedule.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "tile/convert.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops::attention {
namespace {

constexpr int matrix_tile = tile::most_squares * ir::matrix_side;
/// Vector instructions that turn a vector of scores into weights.
constexpr double softmax_steps = 16;

int64_t real_bytes(const Problem& problem) { return size_of(tile::storage_type(problem.real)); }
int64_t both_sizes(const Space& space) { return space.extent(axis::depth) + space.extent(axis::width); }
/// How many sums fit in the registers, beside their operands.
int accumulators(const Problem& problem, const Target& target) {
  return target.vector_registers * 3 / static_cast<int>(real_bytes(problem));
}

/// The weights become bf16, so the queries must be; and the cache must lose nothing by becoming so.
bool suits_matrices(const Problem& problem, const Target& target) {
  const auto fits = [&](int slot) {
    const DataType type = problem.space.type(slot);
    return type == bf16 || (size_in_bits(type) <= 8 && type != e8m0);
  };
  return std::ranges::count(target.matrix_dots, bf16, &DotInstruction::a) > 0 && problem.real == tile::Type::f32 &&
         problem.space.type(slot::query) == bf16 && fits(slot::key) && fits(slot::value);
}

/// Whether vectors along that axis can be loaded from any position.
bool has_plain_rows(const Space& space, int slot, int axis) {
  return space.is_contiguous(slot, axis) && space.digits(slot, axis).size() == 1 &&
         space.digits(slot, axis::key).size() <= 1 && size_in_bits(space.type(slot)) >= 8;
}

void choose_row_tiles(CpuSchedule& s, const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const int64_t run = problem.attention.key.dims[2];
  s.sums_lanes = has_plain_rows(space, slot::key, axis::depth) && space.extent(axis::depth) >= target.lanes;
  s.stages_keys = !s.sums_lanes && !(has_plain_rows(space, slot::key, axis::key) && run >= target.lanes);
  s.stages_values = !has_plain_rows(space, slot::value, axis::width);

  const int sums = accumulators(problem, target);
  s.tile_queries = static_cast<int>(even_piece(s.heads * s.queries, sums > 12 ? 6 : sums / 3));
  const int64_t across = std::min(8, sums / s.tile_queries);
  const int64_t vectors = std::min<int64_t>({across, 4, s.stages_keys ? across : run / target.lanes});
  s.tile_keys = static_cast<int>(std::bit_floor<uint64_t>(s.sums_lanes ? across : vectors * target.lanes));
  s.tile_width = static_cast<int>(even_piece(space.extent(axis::width), across * target.lanes, target.lanes));
  s.key_grain = s.key_step = target.lanes;
  // Short blocks keep the requests to memory even. Many rows have more arithmetic to share out, and a transposed
  // cache would give only a line or two from each place.
  const bool is_transposed = is_along_keys(space, slot::key) || is_along_keys(space, slot::value);
  s.key_block = is_transposed ? 256 : std::max(s.tile_keys, s.tile_queries < s.rows() ? 64 : 32);
}

void choose_block_tiles(CpuSchedule& s, const Problem& problem, const Target& target) {
  // The matrix registers load and store every sum for each block, which longer blocks make up for.
  s.key_block = (s.on_matrices ? 1024 : 512) / real_bytes(problem);
  if (s.on_matrices) {
    s.tile_queries = s.tile_keys = s.tile_width = s.key_grain = matrix_tile;
    // A step goes with each turn of the products, of which large heads have more.
    s.key_step = both_sizes(problem.space) > 256 ? 2 : 4;
    return;
  }
  // Three vectors take the fewest loads for their products, but may leave more lanes idle.
  const int sums = accumulators(problem, target);
  const auto cost = [&](int64_t vectors) {
    return static_cast<double>(round_up(problem.space.extent(axis::query), vectors * target.lanes)) *
           (1 + 0.5 / static_cast<double>(vectors));
  };
  const int vectors = sums < 12 ? 1 : std::ranges::min({3, 2, 1}, {}, cost);
  s.tile_queries = vectors * target.lanes;
  s.tile_keys = static_cast<int>(std::bit_floor<unsigned>(std::min(sums / vectors, target.lanes)));
  s.tile_width = static_cast<int>(even_piece(problem.space.extent(axis::width), std::min(sums / vectors, 12)));
  s.key_grain = target.lanes;
}

/// An estimate of what each key costs all the queries that share it, with that many heads in a tile.
double cycles_per_key(const Problem& problem, const Target& target, CpuForm form, int64_t heads = 1) {
  const bool on_matrices = form == CpuForm::blocks && suits_matrices(problem, target);
  const int unit = form == CpuForm::rows ? 1 : on_matrices ? matrix_tile : target.lanes;
  const int64_t tiles = problem.heads_per_key / heads;
  const auto rows = static_cast<double>(tiles * round_up(problem.space.extent(axis::query), unit));
  const auto sizes = static_cast<double>(both_sizes(problem.space));
  const double products = on_matrices ? sizes / 12 : form == CpuForm::rows ? 1.2 * sizes + 4 * target.lanes : sizes;
  const double reading = sizes * (form == CpuForm::rows ? 2 : on_matrices ? 12 : 5);
  const auto readings = static_cast<double>(heads > 1 ? tiles : 1);
  return (rows * (products + softmax_steps) + readings * reading) / (2 * target.lanes);
}

/// The heads that should share a tile of the matrix registers; else 1.
int64_t heads_in_tile(const Problem& problem, const Target& target, CpuForm form) {
  if (form != CpuForm::blocks || !suits_matrices(problem, target)) return 1;
  const int64_t heads =
      largest_divisor(problem.heads_per_key, matrix_tile / std::max<int64_t>(1, problem.space.extent(axis::query)));
  return cycles_per_key(problem, target, form, heads) < cycles_per_key(problem, target, form) ? heads : 1;
}

double least_cycles_per_key(const Problem& problem, const Target& target, CpuForm form) {
  return cycles_per_key(problem, target, form, heads_in_tile(problem, target, form));
}

/// How many keys a query sees, at most.
int64_t keys_in_sight(const Problem& problem) {
  const Attention& a = problem.attention;
  const int64_t keys = a.causal == Attention::Causal::top_left
                           ? std::min(problem.space.extent(axis::query), problem.space.extent(axis::key))
                           : problem.space.extent(axis::key);
  return a.window > 0 ? std::min(keys, a.window) : keys;
}

int64_t count_tasks(const CpuSchedule& s, const Space& space) {
  return space.extent(axis::batch) * (space.extent(axis::head) / s.heads) *
         ceil_div(space.extent(axis::query), s.queries) * s.parts;
}

/// Whether the threads would all be busy for most of the time.
bool is_even(const CpuSchedule& s, const Problem& problem, int threads) {
  const int64_t tasks = count_tasks(s, problem.space);
  const Attention& a = problem.attention;
  const bool differ = (a.causal != Attention::Causal::none && s.queries < problem.space.extent(axis::query)) ||
                      (a.has_key_lengths && problem.space.extent(axis::batch) > 1);
  return threads == 1 || (differ ? tasks >= int64_t{3} * threads : 8 * tasks >= 7 * round_up(tasks, threads));
}

/// Gives a task up to that many queries, of one head or of several.
void take_rows(CpuSchedule& s, const Problem& problem, int64_t rows) {
  s.queries = even_piece(problem.space.extent(axis::query), rows, s.form == CpuForm::rows ? 1 : s.tile_queries);
  s.heads = largest_divisor(problem.heads_per_key, rows / s.queries);
}

/// Smaller tasks each copy the keys again, and parts must be combined, so both are only for idle threads.
void share_among(CpuSchedule& s, const Problem& problem, int threads) {
  const int64_t most_parts = std::min<int64_t>(keys_in_sight(problem) / (2 * s.key_block), int64_t{2} * threads);
  // Parts are also a level of a very long sum. With many queries, their memory would grow as a square.
  constexpr int64_t most_blocks_in_a_sum = 1024;
  if (s.form == CpuForm::rows)
    s.parts = std::max<int64_t>(1, keys_in_sight(problem) / s.key_block / most_blocks_in_a_sum);
  const int64_t fewest_rows = (most_parts > 1 ? 3 : 1) * int64_t{s.tile_queries};
  while (s.form == CpuForm::blocks && !is_even(s, problem, threads) && s.heads * s.queries > fewest_rows)
    take_rows(s, problem, s.heads * s.queries - s.tile_queries);
  while (!is_even(s, problem, threads) && s.parts < most_parts) ++s.parts;
}

}  // namespace

std::string why_not(const Problem& problem, CpuForm form, const Target& target) {
  if (form == CpuForm::blocks) return "";
  const int64_t queries = problem.space.extent(axis::query);
  if (queries < int64_t{2} * target.lanes &&
      least_cycles_per_key(problem, target, form) < least_cycles_per_key(problem, target, CpuForm::blocks)) {
    return "";
  }
  return fmt::format("{} queries in each of {} heads are enough to lie along the lanes", queries,
                     problem.heads_per_key);
}

CpuSchedule schedule_for_cpu(const Problem& problem, CpuForm form, const Target& target) {
  const Space& space = problem.space;
  CpuSchedule s{.form = form, .on_matrices = form == CpuForm::blocks && suits_matrices(problem, target)};
  if (form == CpuForm::rows) {
    take_rows(s, problem, 64);
    choose_row_tiles(s, problem, target);
  } else if (const int64_t heads = heads_in_tile(problem, target, form); heads > 1) {
    choose_block_tiles(s, problem, target);
    s.shares_tile = true;
    s.heads = heads;
    s.queries = space.extent(axis::query);
  } else {
    choose_block_tiles(s, problem, target);
    const int64_t fitting = target.l2_bytes / 2 / (both_sizes(space) * real_bytes(problem));
    take_rows(s, problem, std::min<int64_t>(fitting, 1024));
  }
  s.key_block = std::min(s.key_block, round_up(std::max<int64_t>(space.extent(axis::key), 1), s.key_grain));

  const double cycles = least_cycles_per_key(problem, target, form) * static_cast<double>(keys_in_sight(problem) + 16) *
                        static_cast<double>(space.extent(axis::batch) * space.extent(axis::key_head));
  // The parts decide the order of the sums, so the same bits need the same cuts.
  constexpr int usual_threads = 16;
  share_among(s, problem, threads_for(cycles, problem.deterministic ? usual_threads : problem.thread_limit));
  s.tasks = count_tasks(s, space);
  s.threads = static_cast<int>(std::min<int64_t>(threads_for(cycles, problem.thread_limit), s.tasks));
  s.groups_per_thread = groups_per_thread(cycles, static_cast<double>(s.tasks), s.threads);
  return s;
}

}  // namespace kiln::ops::attention
