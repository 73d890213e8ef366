#include "ops/attention/gpu_pipeline.hpp"

#include <algorithm>

#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;
using ir::Op;

constexpr int instruction_depth = instruction_bytes / 2;
constexpr int result_boxes = 2;
/// What a processor has, for one lane of each.
constexpr int registers_of_all_teams = 512;
constexpr DotAxes score_axes{axis::query, axis::key, axis::depth};
constexpr DotAxes sum_axes{axis::query, axis::width, axis::key};

/// The tensors, in the order of their maps.
struct Mapped {
  int slot;
  std::array<int, 4> axes;  ///< Size, tokens, heads, batch.
};
constexpr std::array mapped{Mapped{slot::query, {axis::depth, axis::query, axis::head, axis::batch}},
                            Mapped{slot::key, {axis::depth, axis::key, axis::key_head, axis::page}},
                            Mapped{slot::value, {axis::width, axis::key, axis::key_head, axis::page}},
                            Mapped{slot::dst, {axis::width, axis::query, axis::head, axis::batch}}};
constexpr int query_map = 0, key_map = 1, value_map = 2, result_map = 3;

bool lies_along_size(const Problem& problem, int map) {
  return problem.space.is_contiguous(mapped[map].slot, mapped[map].axes[0]);
}

/// But for its boxes, and unless the copy engine cannot address the tensor. A broadcast head or batch has an extent
/// of 1.
std::optional<ir::TensorMap> map_of(const Problem& problem, int which) {
  const Attention& a = problem.attention;
  const Tensor& tensor = *std::array{&a.query, &a.key, &a.value, &a.dst}[which];
  const int bytes = size_in_bits(tensor.type) / 8;
  const bool along_size = lies_along_size(problem, which);
  if (bytes == 0 || bytes > 4) return std::nullopt;
  // Nothing promises that a store stops in the middle of 16 bytes.
  if (which == result_map && (!along_size || tensor.dims[3] * bytes % wide_alignment != 0)) return std::nullopt;
  ir::TensorMap map{.slot = mapped[which].slot, .element_bytes = bytes, .rank = 4};
  for (int place = 0; place < map.rank; ++place) {
    const int own = place < 2 && !along_size ? 1 - place : place;
    const std::vector<Space::Digit> digits = problem.space.digits(map.slot, mapped[which].axes[own]);
    const int64_t extent = own >= 2 && digits.empty() ? 1 : tensor.dims[3 - own];
    if (extent > ir::TensorMap::longest || (extent > 1 && digits.size() != 1)) return std::nullopt;
    const int64_t stride = extent > 1 ? digits[0].stride.nominal() : place == 0 ? 1 : wide_alignment;
    if (place == 0 ? stride != 1 : stride >= int64_t{1} << 38 || stride * bytes % wide_alignment != 0)
      return std::nullopt;
    map.extents[place].factor = extent;
    if (place > 0) map.strides[place - 1].factor = stride;
  }
  return map;
}

Panels panels_of(const Problem& problem, const PipelineSchedule& schedule, int map) {
  const DataType type = problem.attention.query.type;
  const bool along_size = lies_along_size(problem, map);
  const auto size = [&](int multiple) {
    return static_cast<int>(round_up(problem.space.extent(mapped[map].axes[0]), multiple));
  };
  if (map == value_map) return {type, size(box_bytes / size_of(type)), schedule.keys, along_size};
  return {type, map == query_map ? schedule.queries() : schedule.keys, size(instruction_depth), !along_size};
}

int64_t bytes_of_boxes(const PipelineSchedule& schedule) {
  return ResultBoxes::bytes_each * result_boxes * schedule.teams * team_groups;
}

/// Whether a step's values can include memory that is not the sequence's, where NaN would survive a weight of 0.
bool fetches_stray_values(const Problem& problem) {
  return problem.attention.has_key_lengths || problem.page_length > 0;
}

int64_t all_heads(const Problem& problem) {
  return problem.space.extent(axis::batch) * problem.space.extent(axis::head);
}

class PipelineKernel {
 public:
  PipelineKernel(const Problem& problem, const PipelineSchedule& schedule, const Parts* parts)
      : problem_(problem),
        schedule_(schedule),
        parts_(parts),
        shared_(schedule.groups()),
        queries_(ring(query_map, schedule.query_stages)),
        keys_(ring(key_map, schedule.cache_stages)),
        values_(ring(value_map, schedule.cache_stages)),
        boxes_(sum_axes, SharedSpace::take(bytes_of_boxes(schedule)), result_boxes) {
    for (int which = 0; which <= result_map; ++which) {
      std::optional<ir::TensorMap> map = map_of(problem, which);
      if (!map || (which == result_map && parts != nullptr)) continue;
      map->box_rows = which == result_map ? strip_rows : panels_of(problem, schedule, which).rows();
      if (which == key_map || which == value_map)
        map->box_rows = static_cast<int>(std::gcd(problem.page_length, map->box_rows));
      maps().push_back(*map);
    }
    shared_.synchronise();
  }

  void run() {
    const int teams = schedule_.teams;
    const auto set_registers = [&](int count) {
      if (teams > 1) perform(Op::team_registers, count);
    };
    // The team that fetches needs few registers. The others share out the rest of those that all started with.
    const auto all = static_cast<int>(round_down(registers_of_all_teams / (teams + 1), 8)) * (teams + 1);
    const int producer = teams > 2 ? 32 : 40;
    if_(
        team() == teams,
        [&] {
          set_registers(producer);
          if_(block_member() % team_groups == query_map, [&] { fetch_queries(); });
          if_(block_member() % team_groups == key_map, [&] { fetch_cache(keys_, key_map); });
          if_(block_member() % team_groups == value_map, [&] { fetch_cache(values_, value_map); });
        },
        [&] {
          set_registers(static_cast<int>(round_down((all - producer) / teams, 8)));
          for_each_tile([&](const Work& work) { consume(work); });
          boxes_.drain();
        });
  }

 private:
  struct Work {
    Index turn;
    Index batch, head, query, part;
    KeySteps steps;
    Index count;  ///< Of steps. Without keys there is still one, which is all hidden.
    Index item;   ///< Of its first step, in the rings.
  };

  static Index team() { return block_member() / team_groups; }
  static std::vector<ir::TensorMap>& maps() { return builder().thread_block().maps; }
  DataType type() const { return problem_.attention.query.type; }
  Ring ring(int map, int stages) {
    return {shared_, panels_of(problem_, schedule_, map), stages, schedule_.teams * team_groups};
  }

  /// Later queries may see more keys. So that every block gets as much work, sections take their tiles by falling and
  /// by rising query in turn, ending on the shortest, and the blocks take theirs forwards and backwards in turn.
  void for_each_tile(const std::function<void(const Work&)>& body) const {
    const int64_t down = ceil_div(problem_.space.extent(axis::query), schedule_.queries());
    const int64_t lines = all_heads(problem_) * schedule_.parts;
    const int64_t blocks = schedule_.blocks;
    const int64_t last = (lines - 1) / schedule_.section;
    const auto place = [&](const Index& turn) {
      return select(turn % 2 == 0, block_position(0), blocks - 1 - block_position(0));
    };
    const int64_t rounds = lines * down / blocks;
    IndexVar item(0);
    loop(select(place(rounds) < lines * down % blocks, rounds + 1, rounds), [&](const Index& turn) {
      const Index number = turn * blocks + place(turn);
      const Index section = number / (schedule_.section * down);
      const Index within = number % (schedule_.section * down);
      const int64_t rest = lines - last * schedule_.section;
      const Index rank = select(section == last, within / rest, within / schedule_.section);
      const Index line =
          section * schedule_.section + select(section == last, within % rest, within % schedule_.section);
      const Index query = select((section + last) % 2 == 0, down - 1 - rank, rank) * schedule_.queries();
      const int64_t heads = problem_.space.extent(axis::head);
      const Index batch = line / heads / schedule_.parts;
      const Index part = line / heads % schedule_.parts;
      const KeySteps steps(problem_, batch, query, schedule_.queries(), schedule_.keys, part, schedule_.parts);
      const Index count = max(steps.count, 1);
      body({turn, batch, line % heads, query, part, steps, count, item.get()});
      item += count;
    });
  }

  static Coordinates coordinates(int map, const Index& first, const Index& second, const Index& head,
                                 const Index& batch) {
    const auto unless_broadcast = [&](int place, const Index& at) {
      return maps()[map].extents[place].factor > 1 ? at : 0;
    };
    return {first, second, unless_broadcast(2, head), unless_broadcast(3, batch)};
  }

  /// A box for each panel, from that token on.
  void fetch(const Ring& ring, int map, const Index& to, const Index& barrier, const Index& token, const Index& head,
             const Index& batch) const {
    const Panels& panels = ring.panels();
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      const int64_t column = panel * panels.row_length();
      load_box(map,
               lies_along_size(problem_, map) ? coordinates(map, column, token, head, batch)
                                              : coordinates(map, token + column, 0, head, batch),
               shared_memory() + to + panel * panels.panel_bytes(), barrier);
    }
  }

  void fetch_queries() const {
    for_each_tile([&](const Work& work) {
      const Index barrier = queries_.claim(work.turn);
      fetch(queries_, query_map, queries_.offset(work.turn), barrier, work.query, work.head, work.batch);
    });
  }

  void fetch_cache(const Ring& ring, int map) const {
    const int64_t page = problem_.page_length;
    const int64_t rows = std::gcd(page, schedule_.keys);
    for_each_tile([&](const Work& work) {
      loop(work.count, [&](const Index& step) {
        const auto key = [&](int64_t box) { return work.steps.key(step) + box * rows; };
        // The table is read while the stage is still in use.
        std::vector<Index> pages;
        while (std::ssize(pages) * rows < schedule_.keys)
          pages.push_back(
              problem_.page_of(work.batch, min(key(std::ssize(pages)), problem_.space.extent(axis::key) - 1)));
        const Index barrier = ring.claim(work.item + step);
        for (int64_t box = 0; box < std::ssize(pages); ++box) {
          fetch(ring, map, ring.offset(work.item + step) + box * rows * box_bytes, barrier,
                page > 0 ? key(box) % page : key(box), work.head / problem_.heads_per_key, pages[box]);
        }
      });
    });
  }

  void start_scores(const TeamSums& scores, const Work& work, const Index& step) const {
    std::vector<ir::Node> products;
    for (int depth = 0; depth < keys_.panels().depth; depth += instruction_depth) {
      const ir::Id left = queries_.panels().descriptor_at(queries_.offset(work.turn), team(), depth);
      const ir::Id right = keys_.panels().descriptor_at(keys_.offset(work.item + step), 0, depth);
      products.push_back(scores.product(
          left, right, {type(), queries_.panels().is_transposed, keys_.panels().is_transposed, depth == 0}));
    }
    start_batch(products);
  }

  void start_sums(const TeamSums& sums, const Tile& words, const Index& item) const {
    const Fragments weights = to_fragments(words);
    std::vector<ir::Node> products;
    for (int key = 0; key < schedule_.keys; key += instruction_depth) {
      const ir::Id left = left_fragment(weights, 0, key / fragment_lines);
      const ir::Id right = values_.panels().descriptor_at(values_.offset(item), 0, key);
      products.push_back(sums.product(left, right, {type(), false, values_.panels().is_transposed, false}));
    }
    start_batch(products);
  }

  Tile packed(const Tile& weights) const { return to_words(fragments_of(weights, axis::query, axis::key, type())); }

  void consume(const Work& work) {
    const Space& space = problem_.space;
    const Range queries = Range::clipped(work.query + block_member() * strip_rows, strip_rows,
                                         space.extent(axis::query), schedule_.queries());
    const Block rows = Block(axis::count, tensor_core_spread(score_axes))
                           .with(axis::batch, {.origin = work.batch})
                           .with(axis::head, {.origin = work.head})
                           .with(axis::query, queries);
    RunningSoftmax softmax(problem_, rows);
    const TeamSums products(score_axes, schedule_.keys, type());
    const TeamSums sums(sum_axes, values_.panels().lines, type());
    const auto weigh = [&](const Index& step) {
      keys_.release(work.item + step);
      return softmax.add(products.get(), work.steps, step, work.steps.is_edge(step, queries));
    };

    queries_.await(work.turn);
    keys_.await(work.item);
    start_scores(products, work, 0);
    perform(Op::team_wait, 0);
    Var weights(packed(weigh(0).weights));
    values_.await(work.item);
    loop(work.count - 1, [&](const Index& step) {
      keys_.await(work.item + step + 1);

      start_scores(products, work, step + 1);
      start_sums(sums, weights.get(), work.item + step);
      perform(Op::team_wait, 1);
      const RunningSoftmax::Step next = weigh(step + 1);
      // This wait is a loop, which keeps the assembler from moving the next one up, above the softmax.
      values_.await(work.item + step + 1);
      perform(Op::team_wait, 0);
      values_.release(work.item + step);
      weights.set(packed(next.weights));
      sums.set(sums.get() * next.shrink);
    });
    queries_.release(work.turn);

    const Index last = work.item + work.count - 1;
    if (fetches_stray_values(problem_))
      values_.clear_rows(last, max(work.steps.length - work.steps.key(work.count - 1), 0));
    start_sums(sums, weights.get(), last);
    perform(Op::team_wait, 0);
    values_.release(last);
    const int64_t width = space.extent(axis::width);
    const Block at =
        rows.with_spread(tensor_core_spread(sum_axes)).with(axis::width, {0, values_.panels().lines, width, width});
    parts_ != nullptr ? softmax.store_part(*parts_, work.part, sums.get(), at) : store(sums.get(), softmax.total(), at);
  }

  void store(const Tile& sums, const Tile& total, const Block& whole) {
    const View dst = problem_.space.view(slot::dst);
    const bool has_boxes = std::ssize(maps()) > result_map;
    const int each = has_boxes ? box_bytes / size_of(dst.type()) / fragment_lines : 4;
    boxes_.start_tile();
    for (int reg = 0; int64_t{reg} * fragment_lines < problem_.space.extent(axis::width); reg += each) {
      const int count = std::min(each, whole.registers(axis::width) - reg);
      const Block at = whole.slice(axis::width, reg, count);
      const Tile results = problem_.result(sums.slice(axis::width, reg, count), total, at);
      if (has_boxes && count == each) {
        boxes_.store(result_map,
                     coordinates(result_map, at[axis::width].origin, at[axis::query].origin, at[axis::head].origin,
                                 at[axis::batch].origin),
                     results, dst.type());
      } else {
        dst.store(at, results);
      }
    }
  }

  const Problem& problem_;
  const PipelineSchedule& schedule_;
  const Parts* parts_;
  SharedSpace shared_;
  Ring queries_, keys_, values_;
  ResultBoxes boxes_;
};

}  // namespace

std::string why_not_pipeline(const Problem& problem, const Target& target) {
  const Attention& a = problem.attention;
  if (!target.has_pipeline) return fmt::format("{} has no asynchronous pipeline", target.name);
  if (factor_type(problem) != a.query.type || a.key.type != a.query.type || a.value.type != a.query.type)
    return "query, key and value are not all bf16 or all f16, or dst is f64";
  if (a.query.dims[2] <= strip_rows)
    return fmt::format("{} queries or fewer would leave most of a tile empty", strip_rows);
  if (problem.space.extent(axis::key) == 0) return "there are no keys";
  for (const int map : {query_map, key_map, value_map}) {
    if (!map_of(problem, map)) return "query, key or value is not made of contiguous lines at multiples of 16 bytes";
  }
  if (fetches_stray_values(problem) && !lies_along_size(problem, value_map))
    return "with key lengths or pages, each value must be contiguous";
  if (problem.page_length % pattern_rows != 0 || (problem.page_length > 0 && !lies_along_size(problem, key_map)))
    return fmt::format("a page must hold a multiple of {} keys, each of them contiguous", pattern_rows);
  return "";
}

PipelineSchedule schedule_pipeline(const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const int64_t queries = space.extent(axis::query);
  const int64_t size = std::max(space.extent(axis::depth), space.extent(axis::width));
  // Small heads spend more on the softmax than on products, and leave registers for a third team to hide that.
  const bool suits_three = size <= 64 && !problem.attention.mask && queries >= 16 * int64_t{slab_rows};
  PipelineSchedule s{.teams = suits_three ? 3 : queries > slab_rows ? 2 : 1};
  // A lane holds a step's scores and weights beside its sums.
  s.keys = size > 128 || space.extent(axis::key) <= 64 ? 64 : 128;
  const int64_t query_bytes = panels_of(problem, s, query_map).bytes();
  const int64_t step_bytes = panels_of(problem, s, key_map).bytes() + panels_of(problem, s, value_map).bytes();
  const int64_t room = target.shared_bytes - SharedSpace::barrier_bytes - bytes_of_boxes(s);
  s.query_stages = 2 * query_bytes + 2 * step_bytes <= room ? 2 : 1;
  s.cache_stages = s.query_stages * query_bytes + 4 * step_bytes <= room ? 4 : 2;

  const int64_t tiles = all_heads(problem) * ceil_div(queries, s.queries());
  s.parts = choose_parts(problem, tiles, target.processors, s.keys);
  s.blocks = static_cast<int>(std::min<int64_t>(tiles * s.parts, target.processors));
  // Just under two tiles for each block even out the work, and keep few heads in L2 at a time.
  const int64_t sections = std::max<int64_t>(1, tiles * s.parts * 10 / (19 * int64_t{s.blocks}));
  s.section = ceil_div(all_heads(problem) * s.parts, sections);
  return s;
}

void pipeline_program(const Problem& problem, const PipelineSchedule& schedule, const Parts* parts) {
  PipelineKernel(problem, schedule, parts).run();
}

}  // namespace kiln::ops::attention
