#include "ops/pooling/pixels.hpp"

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/images.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/spread.hpp"
#include "ops/pooling/problem.hpp"
#include "ops/sequence/backward.hpp"

namespace kiln::ops::pooling {

using namespace tile;

namespace {

/// The pixels of a row that wait in L1, to be transposed in squares.
constexpr int64_t waiting_pixels = 64;

}  // namespace

void launch_over_pixels(Sequence sequence, std::string_view name, const std::vector<Placed>& results,
                        double cycles_per_element, const std::function<std::vector<Tile>(const Block&)>& body) {
  const Tensor& shape = results.front().tensor;
  if (shape.elements() == 0) return;
  const Target& target = sequence.target();
  Space space;
  const std::vector<int> axes = first_axes(shape.rank());
  const int row = axes.back();
  std::vector<int> order = axes;
  for (const int64_t dim : shape.dims) space.add_axis(dim);
  std::rotate(order.begin() + channel_axis, order.begin() + first_spatial_axis, order.end());

  // Only the last result may be other than channels-last. A CPU turns it on the way, if its rows are contiguous.
  Placed last = results.back();
  const bool turns = !has_channels_last(last) && !target.is_gpu() && !last.has_blocks() && last.strides()[row] == 1;
  const bool is_copied = !has_channels_last(last) && !turns;
  if (is_copied) last = sequence.reserve({last.tensor.type, shape.dims, channels_last(shape.rank())});
  if (turns) std::rotate(order.begin() + 1, order.end() - 1, order.end());

  // A CPU has room for two tiles, and for what goes into them.
  std::vector<int> steps(space.rank(), 1);
  const int vectors = target.is_gpu() ? 4 : target.vector_registers / 4;
  const int channels =
      static_cast<int>(even_piece(space.extent(channel_axis), int64_t{vectors} * target.lanes, target.lanes));
  steps[channel_axis] = channels;
  std::vector<int64_t> units(steps.begin(), steps.end());
  if (turns) units[row] = waiting_pixels;
  int threads = threads_for(space.elements() * cycles_per_element, sequence.thread_limit());
  const std::vector<Cut> cuts =
      target.is_gpu() ? cut_into_blocks(order, steps) : share_out(space, order, units, threads).cuts;
  if (target.is_gpu()) threads = groups_for(space, cuts, target);

  const auto make = [&](const Block& at, const View& to) {
    const std::vector<Tile> tiles = body(at);
    for (size_t which = 0; which < tiles.size(); ++which)
      (which + 1 < tiles.size() ? view_of(results[which], axes) : to).store(at, tiles[which]);
  };
  const auto make_row = [&](const Block& line, const Sweep& whole) {
    loop(whole.pieces(waiting_pixels), [&](const Index& turn) {
      const Sweep part = whole.piece(turn, waiting_pixels);
      const View room = View(workspace(), f32, {{channel_axis, 0, 1}, {row, 0, channels}})
                            .placed_at(channel_axis, line[channel_axis].origin)
                            .placed_at(row, part.begin);
      for_each_block(line, part, [&](const Block& at) { make(at, room); });
      for (int reg = 0; reg < line.registers(channel_axis); ++reg) {
        for_each_block(line.slice(channel_axis, reg).with_spread(TileLayout().with_lanes(row, target.lanes)),
                       part.with_step(target.lanes),
                       [&](const Block& at) { view_of(last, axes).store(at, room.load(at)); });
      }
    });
  };
  const auto program = [&] {
    for_each_piece(space.region(steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
      for_each_block(Block(space.rank(), channel_axis),
                     pick(piece, std::span(order).first(order.size() - (turns ? 1 : 0))),
                     [&](const Block& at) { turns ? make_row(at, piece[row]) : make(at, view_of(last, axes)); });
    });
  };
  sequence.launch({name, threads, program}, turns ? waiting_pixels * channels * size_of(f32) : 0);
  if (is_copied) sequence.copy(last, results.back());
}

void for_each_within(const Block& at, std::span<const Reach> reaches, const std::function<void(const Block&)>& body) {
  if (reaches.empty()) return body(at);
  const int axis = at.axes() - static_cast<int>(reaches.size());
  const Reach& reach = reaches.front();
  loop(max(reach.end - reach.begin, 0), [&](const Index& turn) {
    for_each_within(at.with(axis, {.origin = reach.begin + turn}), reaches.subspan(1), body);
  });
}

}  // namespace kiln::ops::pooling
