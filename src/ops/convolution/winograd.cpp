// Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs, rather than 144. A patch of the source and a kernel are
// each turned into 36 points; each point is a matmul of patches by output channels; and 36 sums give the outputs.
//
// The error. Let S be the sum, over an output's input channels, of the magnitudes of the channel's nine weights times
// the largest magnitude in the channel's 6x6 patch, which reaches at most 3 positions beyond the output's window.
// Along one axis the transforms, taken in magnitudes, enlarge a term by at most 13.25, so along both by 176; and with
// C input channels a term is rounded at most C + 20 times. So before the bias and the post-ops, barring underflow,
//
//     |error| <= 176 (C + 20) 2^-24 S.
//
// On noise it is nearer 2^-24 S, and some 20 times that at worst; but even sums of small integers are not exact.
// A NaN or an infinity in the source can make NaN of all 16 outputs of each patch that holds it, and one in the weights
// of its whole channel. Overflow comes sooner too: a point may be 28 times an input, and a sum hundreds of times S.

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/convolution/winograd_points.hpp"
#include "ops/convolution/winograd_schedule.hpp"
#include "ops/families/multiplicand.hpp"
#include "tile/dot.hpp"
#include "tile/fold.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;
using namespace interpolation;

// The workspace's views borrow the problem's axes. Patches lie along the batch's, and a patch's points along the
// image's.
constexpr int patch = axis::batch, input = axis::input_channel, output = axis::output_channel;
constexpr int y = input + 1, x = y + 1, tap_y = x + 1, tap_x = tap_y + 1, axes = tap_x + 1;

Line line_of(const Tile& tile, int axis, int count) {
  Line line;
  for (int which = 0; which < count; ++which) line.push_back(tile.slice(axis, which));
  return line;
}

/// Applies `rule` to each of the rows, then to each column of the results, which it stores from `corner`. Unless
/// `ahead` is 0, it asks for the lines that many bytes after those.
void transform(Line (*rule)(const Line&), int rows, const std::function<Line(int)>& row, const View& to,
               const Block& corner, int64_t ahead = 0) {
  std::vector<Line> columns;
  for (int which = 0; which < rows; ++which) {
    const Line line = rule(row(which));
    columns.resize(line.size());
    for (size_t column = 0; column < line.size(); ++column) columns[column].push_back(line[column]);
  }
  const Block at = corner.with(y, Range::whole(0, static_cast<int>(columns.size())));
  for (int column = 0; column < std::ssize(columns); ++column) {
    const View own = to.from(x, column);
    if (ahead != 0) own.shifted(ahead).prefetch(at);
    own.store(at, concat(y, rule(columns[column])));
  }
}

void transform_patch(Line (*rule)(const Line&), const View& from, const View& to, const Block& corner,
                     int64_t ahead = 0) {
  const Block first_row = corner.with(x, Range::whole(0, patch_inputs));
  const auto row = [&](int which) { return line_of(from.from(y, which).load(first_row), x, patch_inputs); };
  transform(rule, patch_inputs, row, to, corner, ahead);
}

/// Asks for `count` of the floats that start at `address`, from `first`.
void prefetch_floats(const Index& address, const Index& first, int count) {
  View(address, f32, {{0, 0, 1}}).prefetch(Block(1, 0).with(0, Range::whole(first, count)));
}

Index clamp(const Index& index, const Index& low, const Index& high) { return min(max(index, low), high); }

/// One trace of the kernel.
class Tracer {
 public:
  Tracer(const Problem& problem, const Space& space, const WinogradSchedule& schedule)
      : problem_(problem), space_(space), s_(schedule) {}

  int64_t workspace_bytes() const { return sums_start_ + s_.held_sums * bytes_of_points(s_.block_patches * s_.panel); }

  void run() const {
    const Index patches = space_[axis::batch].extent.index() * (down_ * across_);
    const Index tiles = ceil_div(patches, s_.tile_rows);
    const Index blocks = max(s_.patch_blocks, ceil_div(tiles, s_.block_patches / s_.tile_rows));
    const Sweep outputs = Sweep::whole(output, problem_.outputs, problem_.outputs);
    const Index output_blocks = outputs.pieces(s_.block_outputs);
    const Index tasks = blocks * output_blocks * problem_.groups;
    const Index first = tasks * group() / groups();
    loop(tasks * (group() + 1) / groups() - first, [&](const Index& turn) {
      const Index block = (first + turn) % blocks;
      const Index rest = (first + turn) / blocks;
      run_task({.group = rest / output_blocks,
                .begin = tiles * block / blocks * s_.tile_rows,
                .end = min(patches, tiles * (block + 1) / blocks * s_.tile_rows),
                .outputs = outputs.piece(rest % output_blocks, s_.block_outputs),
                .lacks_weights = Index(s_.keeps_weights ? min(turn, block) : 0) == 0});
    });
  }

 private:
  struct Task {
    Index group;
    Index begin, end;  ///< Patches, counted through the whole batch.
    Sweep outputs;
    Condition lacks_weights;
  };

  /// The weights of one stage of one panel.
  struct Slab {
    Sweep depth, columns;
    View points;
  };

  /// Some channels of a few patches' pixels in one row: as many cache lines as a line has floats, `stride` bytes apart.
  struct Square {
    Index address, stride;
  };

  /// Where a strip is: its first patch among the task's, how many it has, and its first output.
  struct Place {
    Index first, patches;
    Block corner;
  };

  /// An odd number of cache lines, so that a patch's points fall in different sets.
  int64_t point_stride(int64_t elements) const { return (ceil_div(elements, line_) | 1) * line_; }
  int64_t bytes_of_points(int64_t elements) const { return patch_points * point_stride(elements) * size_of(f32); }
  static int64_t bytes_of(const Strip& strip) {
    return round_up(int64_t{patch_inputs} * strip.width * strip.channels * size_of(f32), scratch_alignment);
  }

  /// A matrix for each point; the `which`-th such buffer from `start`.
  View points(int64_t start, const Index& which, int row_axis, int64_t rows, int column_axis, int64_t columns) const {
    const int64_t stride = point_stride(rows * columns);
    return {workspace() + start + which * bytes_of_points(rows * columns),
            f32,
            {{column_axis, 0, 1}, {row_axis, 0, columns}, {y, 0, stride}, {x, 0, patch_inputs * stride}}};
  }

  static View view_of(const Strip& strip, int channel) {
    return {workspace(), f32, {{channel, 0, 1}, {x, 0, strip.channels}, {y, 0, int64_t{strip.width} * strip.channels}}};
  }

  static Block vector_along(int channel, const Index& origin) {
    return Block(axes, channel).with(channel, Range::whole(origin, target().lanes));
  }

  void run_task(const Task& task) const {
    const Sweep inputs = Sweep::whole(input, problem_.inputs, problem_.inputs);
    const Index panels = task.outputs.pieces(s_.panel);
    const Index count = inputs.pieces(s_.stage) * panels;
    const auto slab = [&](const Index& which) {
      return Slab{inputs.piece(which / panels, s_.stage), task.outputs.piece(which % panels, s_.panel),
                  points(weights_start_, s_.keeps_weights ? which : which % 2, input, s_.stage, output, s_.panel)};
    };
    const View src = points(src_start_, 0, patch, s_.block_patches, input, s_.stage);
    const Index tiles = ceil_div(task.end - task.begin, s_.tile_rows);
    if_(task.lacks_weights, [&] {
      const Slab first = slab(0);
      loop(kernels_in(first), [&](const Index& which) { transform_weights(task, first, which); });
    });
    loop(count, [&](const Index& which) {
      const Slab own = slab(which);
      const Slab next = slab(min(which + 1, count - 1));
      const Index panel = which % panels;
      const View sums = points(sums_start_, s_.held_sums > 1 ? panel : 0, patch, s_.block_patches, output, s_.panel);
      if_(panel == 0, [&] { transform_src(task, own.depth, src); });
      // The next slab is transformed a little after each tile, so that its stores reach L2 during the products.
      const Index kernels = select(task.lacks_weights && which + 1 < count, kernels_in(next), 0);
      const Index share = ceil_div(kernels, tiles * patch_points);
      loop(patch_points, [&](const Index& point) {
        loop(tiles, [&](const Index& tile) {
          const Index first = (point * tiles + tile) * share;
          loop(clamp(kernels - first, 0, share),
               [&](const Index& turn) { transform_weights(task, next, first + turn); });
          multiply(src, own, sums, point, tile, squares_for(task, own, tiles * patch_points, point * tiles + tile));
        });
      });
      if_(own.depth.end == problem_.inputs, [&] { transform_sums(task, own.columns, sums); });
    });
  }

  /// Where a patch's first output is.
  Block corner_of(const Task& task, const Index& which) const {
    const Index row = which / across_;
    return Block(axes, no_axis)
        .with(axis::batch, {.origin = row / down_})
        .with(axis::group, {.origin = task.group})
        .with(y, {.origin = row % down_ * patch_outputs})
        .with(x, {.origin = which % across_ * patch_outputs});
  }

  /// What to fetch during a slab's `turn`-th tile: some of the next stage's source, and of the results that are due.
  std::vector<Square> squares_for(const Task& task, const Slab& slab, const Index& turns, const Index& turn) const {
    if (!s_.fetches_images) return {};
    const int64_t patches = line_ / patch_outputs;
    const auto square = [&](int slot, const Strip& strip, const Sweep& channels, const Index& first, Index which) {
      const int64_t lines = ceil_div(channels.axis == input ? s_.stage : s_.panel, line_);
      which = min(which, ceil_div(task.end - task.begin, patches) * patch_outputs * lines - 1);
      Block at = corner_of(task, first + which / (lines * patch_outputs) * patches)
                     .with(channels.axis, {.origin = channels.begin + which % lines * line_});
      at = at.with(y, {.origin = at[y].origin + which / lines % patch_outputs});
      // The halo before a patch came with its neighbours.
      for (int side = 0; side < 2 && slot == slot::src; ++side)
        at = at.with(y + side, {.origin = max(0, first_input(side, at[y + side].origin + halo))});
      const View view = space_.view(slot);
      return Square{view.address_of(at), view.offset(strip.lanes_along_row ? channels.axis : x, 1)};
    };
    const Condition is_last = slab.depth.end == problem_.inputs;
    const Index earlier = (slab.columns.begin - task.outputs.begin) / s_.panel * turns;
    return {square(slot::src, s_.src_strip, {.axis = input, .begin = select(is_last, 0, slab.depth.end)},
                   select(is_last, task.end, task.begin), earlier + turn),
            square(slot::dst, s_.dst_strip, slab.columns, task.begin, select(is_last, turn, 0))};
  }

  void for_each_strip(const Task& task, const Strip& strip, const std::function<void(const Place&)>& body) const {
    IndexVar next(task.begin);
    while_([&] { return next < task.end; },
           [&] {
             const Index first = next;
             const Index patches = min(min(task.end - first, across_ - first % across_), strip.patches);
             body({first - task.begin, patches, corner_of(task, first)});
             next += patches;
           });
  }

  /// Visits `count` pixels of a row from `first`, with each block of the tensor and the whole vectors of the strip
  /// that hold it. Those are counted from the first of the pixels and of the channels.
  static void for_each_pixel(const Strip& strip, const Block& first, const Index& count, const Sweep& channels,
                             const std::function<void(const Block&, const Block&)>& body) {
    const int lanes = target().lanes;
    const int step = strip.lanes_along_row ? lanes : 1;
    const int lane_axis = strip.lanes_along_row ? x : channels.axis;
    for_each_block(first.with_lane_axis(channels.axis), channels.with_step(strip.channels), [&](const Block& at) {
      Range own = at[channels.axis];
      own.size = static_cast<int>(round_up(own.size, lanes));
      loop(ceil_div(count, step), [&](const Index& turn) {
        const Index pixels = step == 1 ? 1 : min(step, count - turn * step);
        body(at.with_lane_axis(lane_axis)
                 .with(channels.axis, own)
                 .with(x, {first[x].origin + turn * step, step, pixels, pixels}),
             Block(axes, lane_axis)
                 .with(channels.axis, Range::whole(0, own.size))
                 .with(x, Range::whole(turn * step, step)));
      });
    });
  }

  /// Where the window of an output starts. A deconvolution is a convolution with its taps reversed.
  Index first_input(int which, const Index& position) const {
    const Slide& slide = problem_.slides[which];
    return position - (problem_.convolution.transposed ? slide.taps - 1 - slide.before : slide.before);
  }

  /// Copies the patches' inputs to the strip, with zeros for the padding.
  void fill_strip(const Place& place, const Sweep& channels) const {
    const Strip& strip = s_.src_strip;
    const Index width = place.patches * patch_outputs + halo;
    const Index left = first_input(1, place.corner[x].origin);
    const Index begin = clamp(-left, 0, width);
    const Index end = clamp(problem_.slides[1].input - left, begin, width);
    loop(patch_inputs, [&](const Index& row) {
      const View to = view_of(strip, input).from(y, row);
      const Index top = first_input(0, place.corner[y].origin) + row;
      const Index count = select(top >= 0 && top < problem_.slides[0].input, end - begin, 0);
      const Block first = place.corner.with(y, {.origin = max(top, 0)}).with(x, {.origin = max(left, 0)});
      for_each_pixel(strip, first, count, channels, [&](const Block& at, const Block& held) {
        to.from(x, begin).store(held, Multiplicand(space_, slot::src).load(at, Type::f32));
      });
      loop(width - count, [&](const Index& which) {
        const Block pixel = Block(axes, input).with(input, Range::whole(0, strip.channels));
        to.from(x, select(which < begin, which, which + count)).store(pixel, Tile::constant(Type::f32, 0));
      });
    });
  }

  void transform_src(const Task& task, const Sweep& depth, const View& to) const {
    const Strip& strip = s_.src_strip;
    const int lanes = target().lanes;
    for_each_strip(task, strip, [&](const Place& place) {
      loop(depth.pieces(strip.channels), [&](const Index& piece) {
        const Sweep channels = depth.piece(piece, strip.channels);
        fill_strip(place, channels);
        loop(place.patches, [&](const Index& which) {
          loop(ceil_div(channels.end - channels.begin, lanes), [&](const Index& vector) {
            transform_patch(points_of_inputs, view_of(strip, input).from(x, which * patch_outputs),
                            to.from(patch, place.first + which).from(input, channels.begin - depth.begin),
                            vector_along(input, vector * lanes), 2 * target().cache_line);
          });
        });
      });
    });
    // What fills the last tile is never stored, but stale subnormals would slow it.
    const Index patches = task.end - task.begin;
    loop(ceil_div(patches, s_.tile_rows) * s_.tile_rows - patches, [&](const Index& which) {
      loop(patch_points, [&](const Index& point) {
        const Block row = Block(axes, input).with(input, Range::whole(0, static_cast<int>(s_.stage)));
        to.from(y, point).from(patch, patches + which).store(row, Tile::constant(Type::f32, 0));
      });
    });
  }

  /// In vectors.
  Index kernels_in(const Slab& slab) const { return (slab.depth.end - slab.depth.begin) * (s_.panel / target().lanes); }

  /// Transposes the slab's kernels for a vector's worth of input channels, so that the outputs lie along the lanes.
  void gather_weights(const Block& first, const Slab& slab, const Index& piece, const View& to) const {
    const int lanes = target().lanes;
    const Multiplicand weights(space_, slot::weights);
    const Sweep depth = slab.depth.piece(piece, lanes);
    const bool by_inputs = space_.is_contiguous(slot::weights, input);
    // The last digit of an axis has no bound, so one row can run through all nine taps.
    const bool is_one_row = space_.digits(slot::weights, tap_x).size() == 1 &&
                            space_.digits(slot::weights, tap_y).size() == 1 &&
                            space_.stride(slot::weights, tap_y) == 3 * space_.stride(slot::weights, tap_x);
    const int rows = is_one_row ? 1 : 3;
    const std::array sweeps{slab.columns.with_step(lanes), Sweep::whole(tap_y, rows, rows),
                            Sweep::whole(tap_x, 9 / rows, 9 / rows, by_inputs ? 1 : 9 / rows),
                            depth.with_step(by_inputs ? lanes : 1)};
    for_each_block(first, sweeps, [&](const Block& at) {
      to.placed_at(output, slab.columns.begin)
          .placed_at(input, depth.begin)
          .store(at.with(output, Range::whole(at[output].origin, lanes)), weights.load(at, Type::f32));
      if (by_inputs) weights.view().prefetch(at.with(input, {.origin = at[input].origin + lanes}), ir::Hint::distant);
    });
  }

  /// Makes the points of one vector of kernels. A slab's are made in order.
  void transform_weights(const Task& task, const Slab& slab, const Index& which) const {
    const int lanes = target().lanes;
    const int vectors = s_.panel / lanes;
    const Index channel = which / vectors;
    // A panel that sticks out repeats the last vector.
    Index vector = slab.columns.begin / lanes + which % vectors;
    if (problem_.outputs % s_.panel != 0) vector = min(vector, (problem_.outputs - 1) / lanes);
    const Index count = problem_.outputs % lanes == 0 ? lanes : min(lanes, problem_.outputs - vector * lanes);
    const Block first = Block(axes, output).with(axis::group, {.origin = task.group});
    const Block at = first.with(output, {vector * lanes, lanes, count, count})
                         .with(input, {.origin = slab.depth.begin + channel})
                         .with(tap_y, Range::whole(0, 3))
                         .with(tap_x, Range::whole(0, 3));
    const auto load = [&] {
      if (space_.is_contiguous(slot::weights, output)) {
        constexpr int channels_ahead = 4;
        space_.view(slot::weights).prefetch(at.with(input, {.origin = at[input].origin + channels_ahead}));
        return Multiplicand(space_, slot::weights).load(at, Type::f32).broadcast(at.layout());
      }
      // The strip's memory is free from a slab's first kernel to its last.
      const View gathered(workspace(), f32,
                          {{output, 0, 1}, {tap_x, 0, s_.panel}, {tap_y, 0, 3 * s_.panel}, {input, 0, 9 * s_.panel}});
      if_(which % s_.panel == 0, [&] { gather_weights(first, slab, channel / lanes, gathered); });
      return gathered.load(at.with(output, Range::whole(vector * lanes - slab.columns.begin, lanes))
                               .with(input, {.origin = channel % lanes}));
    };
    const Tile taps = load();
    const bool reverses = problem_.convolution.transposed;
    const auto row = [&](int down) {
      Line line = line_of(taps.slice(tap_y, reverses ? 2 - down : down), tap_x, 3);
      if (reverses) std::swap(line[0], line[2]);
      return line;
    };
    transform(points_of_taps, 3, row, slab.points, vector_along(output, which * lanes));
  }

  /// Adds a stage to one tile of one point's sums.
  void multiply(const View& src, const Slab& slab, const View& sums, const Index& point, const Index& which,
                std::span<const Square> squares) const {
    const Sweep steps = slab.depth.with_step(4);
    const View a = src.placed_at(input, steps.begin);
    const View b = slab.points.placed_at(input, steps.begin);
    const Block tile = Block(axes, output)
                           .with(y, {.origin = point})
                           .with(patch, Range::whole(which * s_.tile_rows, s_.tile_rows))
                           .with(output, Range::whole(0, s_.panel));
    const Tile total = accumulate({}, tile, {&steps, 1}, [&](const Tile& so_far, const Block& at) {
      const Index done = at[input].origin - steps.begin;
      if ((done % steps.step).is(0)) {
        // This tile's sums and the next one's points are in L2.
        const auto share = static_cast<int>(ceil_div(int64_t{s_.tile_rows} * s_.panel, s_.stage));
        prefetch_floats(sums.address_of(tile), done * share, steps.step * share);
        prefetch_floats(src.from(patch, s_.tile_rows).address_of(tile), done * s_.tile_rows, steps.step * s_.tile_rows);
        const auto lines = static_cast<int>(ceil_div(line_ * steps.step, s_.stage));
        for (const Square& square : squares) {
          View(square.address, u8, {{0, 0, square.stride}})
              .prefetch(Block(1, no_axis).with(0, Range::whole(done / steps.step * lines, lines)), ir::Hint::distant);
        }
      }
      return dot(
          so_far, [&](const Block& part) { return a.load(part); }, [&](const Block& part) { return b.load(part); }, at,
          {patch, output, input});
    });
    if_(steps.begin == 0, [&] { sums.store(tile, total); });
    else_([&] {
      for (int row = 0; row < s_.tile_rows; ++row)
        sums.store(tile.slice(patch, row), total.slice(patch, row) + sums.load(tile.slice(patch, row)));
    });
  }

  /// Finishes the strip's outputs that lie in the image, and stores them.
  void drain_strip(const Place& place, const Sweep& channels) const {
    const Finish finish = finish_of(space_, problem_.convolution.post_ops);
    const Index top = place.corner[y].origin;
    const Index count = min(place.patches * patch_outputs, problem_.slides[1].output - place.corner[x].origin);
    loop(min(patch_outputs, problem_.slides[0].output - top), [&](const Index& row) {
      const View from = view_of(s_.dst_strip, output).from(y, row);
      const Block first = place.corner.with(y, {.origin = top + row});
      for_each_pixel(s_.dst_strip, first, count, channels, [&](const Block& at, const Block& held) {
        space_.view(slot::dst).store(at, map(from.load(held), at, finish));
      });
    });
  }

  void transform_sums(const Task& task, const Sweep& columns, const View& sums) const {
    const Strip& strip = s_.dst_strip;
    const int lanes = target().lanes;
    for_each_strip(task, strip, [&](const Place& place) {
      loop(columns.pieces(strip.channels), [&](const Index& piece) {
        const Sweep channels = columns.piece(piece, strip.channels);
        loop(place.patches, [&](const Index& which) {
          loop(ceil_div(channels.end - channels.begin, lanes), [&](const Index& vector) {
            transform_patch(
                outputs_of_points, sums.from(patch, place.first + which).from(output, channels.begin - columns.begin),
                view_of(strip, output).from(x, which * patch_outputs), vector_along(output, vector * lanes));
          });
        });
        drain_strip(place, channels);
      });
    });
  }

  const Problem& problem_;
  const Space& space_;
  const WinogradSchedule& s_;
  int64_t down_ = ceil_div(problem_.slides[0].output, patch_outputs);
  int64_t across_ = ceil_div(problem_.slides[1].output, patch_outputs);
  int64_t line_ = target().cache_line / size_of(f32);
  // The workspace holds a strip or some gathered weights, and then these points.
  int64_t gathered_bytes_ = int64_t{9} * s_.panel * size_of(f32) * target().lanes;
  int64_t src_start_ = std::max({bytes_of(s_.src_strip), bytes_of(s_.dst_strip), gathered_bytes_});
  int64_t weights_start_ = src_start_ + bytes_of_points(s_.block_patches * s_.stage);
  int64_t sums_start_ = weights_start_ + s_.held_weights * bytes_of_points(s_.stage * s_.panel);
};

std::string why_not_winograd(const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  if (c.algorithm == Convolution::Algorithm::direct) return "the algorithm is direct";
  if (c.src.type != f32 || c.weights.type != f32)
    return fmt::format("src is {} and weights is {}; winograd needs f32", name_of(c.src.type), name_of(c.weights.type));
  if (!has_winograd_shape(problem)) return "winograd needs a 3x3 kernel, with strides and dilations of 1";
  if (is_too_thin_for_winograd(problem)) return "with so few channels, a direct kernel is faster and more exact";
  if (c.algorithm == Convolution::Algorithm::winograd) return "";
  if (!target.matrix_dots.empty() && (c.numerics.math == MathMode::bf16 || c.numerics.math == MathMode::any))
    return "the maths mode lets a direct kernel use the matrix registers";
  return winograd_pays(problem, target) ? "" : "a direct kernel is as fast";
}

/// A stage of a panel is one stretch of memory.
Layout layout_for_winograd(const Problem& problem, const Target& target) {
  return Layout::blocked(first_axes(problem.convolution.weights.rank()),
                         {{problem.names_groups() ? 1 : 0, winograd_panel(problem, target)}});
}

void add_winograd(Plan::State& plan, const Problem& problem, const Target& target) {
  const Space space = problem.space();
  const WinogradSchedule schedule = schedule_winograd(problem, target);
  const auto program = [&] {
    const Tracer tracer(problem, space, schedule);
    plan.workspace_bytes = std::max(plan.workspace_bytes, tracer.workspace_bytes());
    tracer.run();
  };
  plan.launches.push_back(make_launch(plan, target, {"winograd", schedule.threads, program}));
  plan.launches.back().groups_per_thread = schedule.groups_per_thread;
}

}  // namespace

const Kernel winograd{"winograd", why_not_winograd, layout_for_winograd, add_winograd};

}  // namespace kiln::ops::convolution
