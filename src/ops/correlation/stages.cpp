// The kernel for CPUs, as `CorrelationSchedule` describes it.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/correlation/stages_schedule.hpp"
#include "ops/families/spread.hpp"
#include "tile/dot.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

class StagedCorrelation {
 public:
  StagedCorrelation(const Correlation& c, const CorrelationSchedule& s, const Target& target)
      : c_(c),
        s_(s),
        lanes_(target.lanes),
        padded_depth_(s.on_matrices ? round_up(s.depth(), s.depth_step) : s.depth()) {
    const Slide& down = c.slides[1];
    slots_ = planes_of(s, down) * plane_rows(s, down) * s.row_words();
    // Where the inputs are not whole vectors, each tap's store runs over into the next one's place.
    width_ = round_up(s.columns(), s.tile_columns);
    panel_ = s.inputs % lanes_ != 0 ? width_ + lanes_ : s.tile_columns;
    panel_rows_ = (slots_ + padded_depth_ - s.depth()) | 1;
    gradient_rows_ = round_up(padded_depth_, lanes_) | 1;
    const auto reserve = [&](int64_t words) { return std::exchange(bytes_, bytes_ + round_up(words, 16) * word); };
    zeros_ = reserve(std::max(s.inputs, s.outputs) + lanes_);
    band_ = reserve(round_up(width_, panel_) * panel_rows_);
    gradients_ = reserve(s.outputs * gradient_rows_);
    transposed_ = reserve(s.on_matrices ? s.outputs * transposed_pitch() : 0);
    totals_ = reserve(s.outputs * s.taps_down * width_);
    bias_ = reserve(s.outputs);
  }

  int64_t workspace_bytes() const { return bytes_; }

  /// `results` and `biases` have a first axis for the parts.
  void run(const Placed& results, const std::optional<Placed>& biases) const {
    Space space;
    for (const int64_t dim : results.dims()) space.add_axis(dim);
    const std::array<Cut, 7> cuts{{{part, 1},
                                   {group, 1},
                                   {deep_tap, 1},
                                   {down_tap, s_.taps_down},
                                   {across_tap, s_.taps_across},
                                   {output, s_.outputs},
                                   {input, s_.inputs}}};
    std::vector<int> steps(space.rank(), 1);
    std::tie(steps[output], steps[input]) = std::pair(s_.outputs, s_.inputs);

    clear(zeros_, band_ - zeros_);
    if (s_.on_matrices) clear_ends();
    for_each_piece(space.region(steps), cuts, cuts.size(), [&](const Region& task) {
      const Index first = task[part].begin * s_.stages / s_.parts;
      const Condition sums_bias =
          task[input].begin + task[deep_tap].begin + task[down_tap].begin + task[across_tap].begin == 0;
      if (biases) clear(bias_, s_.outputs * word);
      if (!s_.on_matrices) clear(totals_, bias_ - totals_);
      loop((task[part].begin + 1) * s_.stages / s_.parts - first, [&](const Index& turn) {
        const Corner corner = corner_of(first + turn);
        for_each_block(line(input), task[input], [&](const Block& channels) { copy_band(task, corner, channels); });
        for_each_block(line(output), task[output],
                       [&](const Block& channels) { copy_gradients(task, corner, channels); });
        if (biases) if_(sums_bias, [&] { add_to_bias(); });
        s_.on_matrices ? multiply_matrices(turn == 0) : multiply_vectors();
      });
      store_totals(task, view_of(results, first_axes(space.rank())));
      if (biases) if_(sums_bias, [&] { store_bias(task, view_of(*biases, {part, group, output})); });
    });
  }

 private:
  // The parts, the result's axes, and those of the product.
  enum Axis : uint8_t { part, group, output, input, deep_tap, down_tap, across_tap, column, depth, axes };
  static constexpr int64_t word = 4;

  /// A stage's first output.
  struct Corner {
    Index sample, plane, row, column;
  };

  Corner corner_of(Index stage) const {
    const auto next = [&](int64_t outputs, int64_t each) {
      const int64_t count = ceil_div(outputs, each);
      return std::exchange(stage, stage / count) % count * each;
    };
    const Index first_column = next(c_.slides[2].output, s_.stage_columns * s_.columns_per_word);
    const Index row = next(c_.slides[1].output, s_.stage_rows);
    const Index plane = next(c_.slides[0].output, 1);
    return {stage * s_.stage_samples * s_.samples_per_word, plane, row, first_column};
  }

  Block line(int axis) const { return {axes, axis}; }
  Block vector(int axis, const Index& origin = 0) const { return line(axis).with(axis, Range::whole(origin, lanes_)); }
  DataType word_type() const { return s_.per_word() == 1 ? f32 : s32; }
  int64_t transposed_pitch() const { return round_up(padded_depth_, 2 * lanes_) + lanes_; }

  View band() const {
    return {
        workspace() + band_, word_type(), {{column, panel_, 1}, {column, 0, panel_ * panel_rows_}, {depth, 0, panel_}}};
  }
  View gradients() const {
    return {workspace() + gradients_,
            word_type(),
            {{output, lanes_, 1}, {output, 0, lanes_ * gradient_rows_}, {depth, 0, lanes_}}};
  }
  /// Tile after tile.
  View totals() const {
    if (s_.has_lanes_along_rows)
      return {
          workspace() + totals_, f32, {{output, 0, 1}, {column, 0, s_.outputs}, {down_tap, 0, s_.outputs * width_}}};
    const int64_t tile = int64_t{s_.tile_rows} * s_.tile_columns;
    return {workspace() + totals_,
            f32,
            {{column, s_.tile_columns, 1},
             {column, 0, tile * s_.taps_down},
             {down_tap, 0, tile},
             {output, s_.tile_rows, s_.tile_columns},
             {output, 0, s_.tile_rows * s_.taps_down * width_}}};
  }

  void clear(int64_t offset, int64_t bytes) const {
    loop(bytes / word / lanes_, [&](const Index& turn) {
      View(workspace() + offset, s32, {{column, 0, 1}})
          .store(vector(column, turn * lanes_), Tile::constant(Type::s32, 0));
    });
  }

  /// Matrix registers take whole squares of the depth.
  void clear_ends() const {
    const auto clear_rows = [&](const View& view, int axis, int64_t width, int64_t first, int64_t end) {
      loop(width / lanes_, [&](const Index& turn) {
        loop(end - first, [&](const Index& row) {
          view.store(vector(axis, turn * lanes_).with(depth, {.origin = first + row}), Tile::constant(Type::s32, 0));
        });
      });
    };
    clear_rows(band(), column, width_, slots_, panel_rows_);
    clear_rows(gradients(), output, s_.outputs, s_.depth(), gradient_rows_);
  }

  /// The vectors of words whose first pixel is `at`, of an image with those spatial extents. A pixel that is outside it
  /// is read from a line of zeros, so that no edge needs a branch. `skip` is how far along the row a second pixel is.
  std::function<Tile(int)> words_at(const Placed& image, const Index& which_group, const Corner& at, int64_t skip,
                                    const Block& channels, bool may_be_outside) const {
    const Dims& dims = image.dims();
    const Dims strides = image.strides();
    const int axis = channels.lane_axis();
    std::vector<View> halves;
    for (int half = 0; half < s_.per_word(); ++half) {
      const Index sample = at.sample + (s_.samples_per_word - 1) * half;
      const Index x = at.column + (s_.columns_per_word - 1) * half * skip;
      const auto within = [](const Index& position, int64_t extent) { return position >= 0 && position < extent; };
      const Condition is_inside =
          (sample < dims[0] && within(at.plane, dims[3]) && within(at.row, dims[4])) && within(x, dims[5]);
      const Index address =
          address_of(image) +
          size_of(image.tensor.type) * (sample * strides[0] + which_group * strides[1] + channels[axis].origin +
                                        at.plane * strides[3] + at.row * strides[4] + x * strides[5]);
      halves.emplace_back(may_be_outside ? select(is_inside, address, workspace() + zeros_) : address,
                          image.tensor.type, std::vector<Digit>{{axis, 0, 1}});
    }
    Range range = channels[axis];
    range.origin = 0;
    return [halves, axis, first = channels.with(axis, range)](int reg) {
      const Block own = first.slice(axis, reg);
      return halves.size() == 1 ? halves[0].load(own) : halves[0].bits().load(own) | halves[1].bits().load(own) << 16;
    };
  }

  /// Visits each word of that many rows, with its row, its first output without the row, and its place in the depth.
  void for_each_word(const Corner& corner, int64_t rows,
                     const std::function<void(const Index&, const Corner&, const Index&)>& visit) const {
    loop(s_.stage_samples, [&](const Index& sample) {
      loop(rows, [&](const Index& row) {
        loop(s_.stage_columns, [&](const Index& x) {
          visit(row,
                {corner.sample + sample * s_.samples_per_word, corner.plane, corner.row,
                 corner.column + x * s_.columns_per_word},
                (row * s_.stage_samples + sample) * s_.stage_columns + x);
        });
      });
    });
  }

  /// Whether stages stick out of the outputs.
  bool has_ragged_stages() const {
    return c_.batch() % s_.samples_per_word != 0 || c_.slides[1].output % s_.stage_rows != 0 ||
           c_.slides[2].output % (s_.stage_columns * s_.columns_per_word) != 0;
  }

  void copy_band(const Region& task, const Corner& corner, const Block& channels) const {
    const Slide& deep = c_.slides[0];
    const Slide& down = c_.slides[1];
    const Slide& across = c_.slides[2];
    const int64_t rows = plane_rows(s_, down);
    const bool may_be_outside = has_ragged_stages() || std::ranges::any_of(c_.slides, &Slide::leaves_input) ||
                                s_.taps_down % planes_of(s_, down) != 0;
    const auto start = [&](const Slide& slide, const Index& position, int tap) {
      return position * slide.stride - slide.before + task[tap].begin * slide.dilation;
    };
    for_each_word(corner, planes_of(s_, down) * rows, [&](const Index& row, const Corner& at, const Index& slot) {
      for (int64_t tap = 0; tap < s_.taps_across; ++tap) {
        const Corner read{at.sample, start(deep, at.plane, deep_tap),
                          start(down, at.row + row % rows, down_tap) + row / rows,
                          start(across, at.column, across_tap) + tap * across.dilation};
        const auto words = words_at(c_.image, task[group].begin, read, across.stride, channels, may_be_outside);
        for (int reg = 0; reg < channels.registers(input); ++reg)
          band().store(vector(column, tap * s_.inputs + reg * lanes_).with(depth, {.origin = slot}),
                       words(reg).as(vector(column).layout()));
      }
    });
  }

  void copy_gradients(const Region& task, const Corner& corner, const Block& channels) const {
    for_each_word(corner, s_.stage_rows, [&](const Index& row, const Corner& at, const Index& slot) {
      const auto words = words_at(c_.outputs, task[group].begin, {at.sample, at.plane, at.row + row, at.column}, 1,
                                  channels, has_ragged_stages());
      for (int reg = 0; reg < channels.registers(output); ++reg)
        gradients().store(vector(output, reg * lanes_).with(depth, {.origin = slot}), words(reg));
    });
  }

  View bias() const { return {workspace() + bias_, f32, {{output, 0, 1}}}; }

  void add_to_bias() const {
    const Sweep words = Sweep::whole(depth, s_.depth(), s_.depth(), 4);
    loop(s_.outputs / lanes_, [&](const Index& turn) {
      const Block at = vector(output, turn * lanes_);
      const Tile sum = fold({.chains = 4}, at, {&words, 1}, [&](const Block& some) {
        const Tile own = gradients().load(some);
        return s_.per_word() == 1 ? own : bitcast(own << 16) + bitcast(own & 0xffff0000);
      });
      bias().store(at, bias().load(at) + sum);
    });
  }

  /// Where in the band's depth a tap starts.
  Index shift_of(const Index& tap) const {
    const Slide& down = c_.slides[1];
    return (tap % down.stride * plane_rows(s_, down) + tap / down.stride) * s_.row_words();
  }

  void multiply_vectors() const {
    const int64_t rows =
        round_up(std::min(s_.outputs, c_.output_channels()), s_.has_lanes_along_rows ? lanes_ : s_.tile_rows);
    const int64_t columns = round_up(s_.columns(), s_.has_lanes_along_rows ? 1 : lanes_);
    const std::array tiles{Sweep::whole(output, rows, rows, s_.tile_rows),
                           Sweep::whole(column, columns, columns, s_.tile_columns),
                           Sweep::whole(down_tap, s_.taps_down, s_.taps_down)};
    const Sweep words = Sweep::whole(depth, s_.depth(), s_.depth(), s_.depth_step);
    const DotAxes dot_axes = s_.has_lanes_along_rows ? DotAxes{column, output, depth} : DotAxes{output, column, depth};
    for_each_block(line(s_.has_lanes_along_rows ? output : column), tiles, [&](const Block& tile) {
      View a = gradients();
      View b = band().from(depth, shift_of(tile[down_tap].origin));
      if (s_.has_lanes_along_rows) std::swap(a, b);
      const Tile sums =
          accumulate_products({}, tile, {&words, 1}, dot_axes, s_.instruction, [&](const Tile& total, const Block& at) {
            return dot(
                total, [&](const Block& own) { return a.load(own); }, [&](const Block& own) { return b.load(own); }, at,
                dot_axes, &s_.instruction);
          });
      totals().store(tile, map(sums, tile, [&](const Tile& sum, const Block& at) { return sum + totals().load(at); }));
    });
  }

  void multiply_matrices(Condition is_first) const {
    constexpr int side = ir::matrix_side;
    const View rows(workspace() + transposed_, s32, {{depth, 0, 1}, {output, 0, transposed_pitch()}});
    const Condition always = Index(0) == 0;
    loop(s_.outputs / s_.tile_rows, [&](const Index& down) {
      const Index first = down * s_.tile_rows;
      loop(most_squares, [&](const Index& square) {
        loop(ceil_div(padded_depth_, lanes_), [&](const Index& turn) {
          const Block at = vector(depth, turn * lanes_).with(output, Range::whole(first + square * side, side));
          rows.store(at.with(output, Range::whole(square * side, side)), gradients().load(at));
        });
      });
      const Squares a{{rows.address(), rows.address() + rows.offset(output, side)},
                      always,
                      rows.offset(output, 1),
                      s_.depth_step * word,
                      bf16,
                      true};
      loop(width_ / s_.tile_columns, [&](const Index& across) {
        loop(s_.taps_down, [&](const Index& tap) {
          const Block tile =
              vector(column, across * s_.tile_columns).with(output, {.origin = first}).with(down_tap, {.origin = tap});
          const Index start = band().address_of(tile.with(depth, {.origin = shift_of(tap)}));
          const MatrixProduct product{
              a,
              {{start, start + side * word},
               across * s_.tile_columns + side < s_.columns() || Index(s_.columns() % s_.tile_columns) == 0,
               panel_ * word,
               s_.depth_step * panel_ * word,
               bf16,
               false}};
          if_(is_first, [&] { product.zero(); }, [&] { product.load(totals().address_of(tile)); });
          loop(padded_depth_ / s_.depth_step, [&](const Index& turn) { product.add(turn); });
          product.store(totals().address_of(tile));
        });
      });
    });
  }

  static Block corner_block(const Region& task, int lane_axis) {
    Block block(axes, lane_axis);
    for (const Sweep& sweep : task) block = block.with(sweep.axis, {.origin = sweep.begin});
    return block;
  }

  void store_totals(const Region& task, const View& results) const {
    const std::array sweeps{task[input], task[output].with_step(1), task[down_tap]};
    for_each_block(corner_block(task, input), sweeps, [&](const Block& at) {
      const Block row = line(column)
                            .with(output, {.origin = at[output].origin - task[output].begin})
                            .with(down_tap, {.origin = at[down_tap].origin - task[down_tap].begin});
      for (int64_t tap = 0; tap < s_.taps_across; ++tap) {
        for (int reg = 0; reg < at.registers(input); ++reg) {
          const Block to = at.slice(input, reg).with(across_tap, {.origin = task[across_tap].begin + tap});
          Range from = to[input];
          from.origin = tap * s_.inputs + reg * lanes_;
          results.store(to, totals().load(row.with(column, from)).as(to.layout()));
        }
      }
    });
  }

  void store_bias(const Region& task, const View& biases) const {
    for_each_block(corner_block(task, output), task[output].with_step(lanes_),
                   [&](const Block& at) { biases.store(at, bias().placed_at(output, task[output].begin).load(at)); });
  }

  const Correlation& c_;
  const CorrelationSchedule& s_;
  int lanes_;
  int64_t padded_depth_;
  int64_t slots_;  // The band's words for one column.
  int64_t width_;  // The columns, in whole tiles.
  int64_t panel_,
      panel_rows_;  // The band is in panels of this size. Odd counts keep them out of each other's cache sets.
  int64_t gradient_rows_;
  int64_t bytes_ = 0, zeros_, band_, gradients_, transposed_, totals_, bias_;  // Offsets into the workspace.
};

/// In a padded copy of the image, the few channels of a row of taps are one run, which takes far fewer loads.
void correlate_by_rows_of_taps(Sequence& sequence, const Correlation& given) {
  const Slide& across = given.slides[2];
  std::array<Slide, 3> padding{Slide(), Slide(), across};
  for (int axis = 0; axis < 2; ++axis) padding[axis].input = padding[axis].output = given.slides[axis].input;
  const Placed padded = reserve_padded(sequence, given.image, padding);
  copy_inside(sequence, given.image, padding, padded);

  Correlation c = given;
  Dims dims = padded.dims();
  Dims strides = padded.strides();
  std::tie(dims[2], strides[2]) = std::pair(across.taps * given.input_channels(), 1);
  std::tie(dims[5], strides[5]) = std::pair(across.output, across.stride * given.input_channels());
  c.image = padded.strided(dims, strides);
  c.slides[2] = {.input = across.output, .output = across.output};
  const Placed& to = given.result;
  const Placed total = sequence.reserve({to.tensor.type, to.permuted({0, 1, 3, 4, 5, 2}).dims()});
  c.result = total.merged(4).with_axes(5).permuted({0, 1, 4, 2, 3, 5});
  correlate_in_stages(sequence, c);
  sequence.copy(total.permuted({0, 1, 5, 2, 3, 4}), to);
}

}  // namespace

void correlate_in_stages(Sequence& sequence, const Correlation& given) {
  const Slide& across = given.slides[2];
  if (given.groups() == 1 && across.taps > 1 && across.dilation == 1 &&
      2 * given.input_channels() <= sequence.target().lanes &&
      across.taps * given.input_channels() < most_joined_inputs)
    return correlate_by_rows_of_taps(sequence, given);
  Correlation c = given;
  c.image = with_contiguous(sequence, given.image, 2);
  c.outputs = with_contiguous(sequence, given.outputs, 2);
  const CorrelationSchedule s =
      schedule_correlation(c, sequence.target(), sequence.thread_limit(), sequence.is_deterministic());

  const auto with_parts = [&](const Placed& whole, const Layout& layout) {
    Dims dims = whole.dims();
    dims.insert(dims.begin(), s.parts);
    return sequence.reserve({s.parts == 1 ? whole.tensor.type : f32, dims, layout});
  };
  const bool is_direct = s.parts == 1 && (c.input_channels() == 1 || c.result.strides()[2] == 1);
  const Placed results =
      is_direct ? c.result.with_axes(0) : with_parts(c.result, Layout::blocked({0, 1, 2, 4, 5, 6, 3}));
  std::optional<Placed> biases;
  if (c.bias) biases = s.parts == 1 ? c.bias->with_axes(0) : with_parts(*c.bias, {});

  const StagedCorrelation kernel(c, s, sequence.target());
  const auto program = [&] { kernel.run(results, biases); };
  sequence.launch(
      {"stages", s.threads, [&] { s.on_matrices ? with_matrices(program, ir::matrix_side, s.depth_step) : program(); }},
      kernel.workspace_bytes(), s.groups_per_thread);
  if (!is_direct) add_up_parts(sequence, results, c.result);
  if (c.bias && s.parts > 1) add_up_parts(sequence, *biases, *c.bias);
}

}  // namespace kiln::ops
