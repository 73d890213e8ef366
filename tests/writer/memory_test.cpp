#include <array>
#include <numeric>

#include "support/errors.hpp"
#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using Tensors = DeviceTest;
KILN_TEST_ON_DEVICES(Tensors);

double numbered_in_tens(int row, int column) { return 10 * row + column + 1; }

TEST_P(Tensors, BordersFillOrClampAlongEachAxis) {
  const Memory x(stream(), f32, tabulate({2, 2}, numbered_in_tens));
  const Memory y(stream(), f32, Numbers(16));
  compile([] {
    const TensorView in = input("x", {f32, {2, 2}}).with_fill(-1);
    const auto around = [](const TensorView& view) { return view.load({dilated(-1, 2), -1}, {2, 4}); };
    output("y", {f32, {4, 4}})
        .store({0, 0}, concat(Along::rows,
                              {around(in.with_border(0, Border::clamp)), around(in.with_border(1, Border::clamp))}));
  }).launch({}, {x.handle(), y.handle()}, stream());
  EXPECT_TRUE(same(y.read(), {-1, 1, 2, -1, -1, 11, 12, -1, -1, -1, -1, -1, 11, 11, 12, 12}));
}

/// A tensor of any kind, and a way to reach a tile of it.
struct Access {
  struct Axis {
    Border border = Border::fill;
    int dilation = 1;
    bool has_known_origin = false;
    int64_t origin = 0;
  };

  Tensor tensor;
  Dims declared_dims, declared_strides;
  int swapped_with_last = 0;
  Dims extents;  // After the swap, as are the axes.
  std::vector<Axis> axes;
  Shape shape;
  double fill = 0;
  bool has_indirect_rows = false;
  Numbers rows;

  explicit Access(Random& random) {
    const int rank = random.pick({1, 2, 2, 2, 3, 3, 4});
    tensor.type = random.pick({f32, f32, bf16, f16, s32, s8, u8});
    for (int axis = 0; axis < rank; ++axis) {
      tensor.dims.push_back(random.one_in(25) ? 0
                                              : random.between(1, axis == rank - 1   ? 80
                                                                  : axis == rank - 2 ? 20
                                                                                     : 3));
      declared_dims.push_back(random.one_in(2) ? run_time : tensor.dims.back());
    }
    choose_layout(random);
    swapped_with_last = random.one_in(4) ? random.between(0, rank - 1) : rank - 1;
    extents = tensor.dims;
    std::swap(extents[swapped_with_last], extents.back());
    shape = {rank > 1 ? random.pick({1, 2, 3, 9}) : 1, random.pick({1, 2, 3, 8, 16, 33})};
    fill = random.one_in(2) ? 0 : 7;
    has_indirect_rows = rank > 1 && random.one_in(4);
    rows.resize(shape.rows);
    for (int axis = 0; axis < rank; ++axis) {
      axes.push_back({.dilation = axis >= rank - 2 ? random.pick({1, 1, 1, 1, 1, 2, 2, 3, 1 << 24}) : 1});
      axes[axis].border = static_cast<Border>(random.between(0, span(axis) <= extents[axis] ? 2 : 1));
    }
    move(random);
    for (Axis& axis : axes) axis.has_known_origin = random.one_in(4);
  }

  int rank() const { return tensor.rank(); }
  int span(int axis) const {
    return ((axis == rank() - 1 ? shape.columns : axis == rank() - 2 ? shape.rows : 1) - 1) * axes[axis].dilation + 1;
  }

  void choose_layout(Random& random) {
    std::vector<int> order(rank());
    std::iota(order.begin(), order.end(), 0);
    if (random.one_in(2)) std::swap(order[random.between(0, rank() - 1)], order.back());
    if (!random.one_in(3)) {
      std::vector<Layout::Block> blocks;
      while (blocks.size() < 2 && random.one_in(3))
        blocks.push_back({random.between(0, rank() - 1), random.pick({2, 3, 8, 16})});
      tensor.layout = Layout::blocked(order, blocks);
      return;
    }
    Dims strides(rank());
    int64_t stride = random.pick({1, 1, 2});
    for (int place = rank() - 1; place >= 0; --place) {
      strides[order[place]] = stride;
      stride = stride * std::max<int64_t>(tensor.dims[order[place]], 1) + random.between(0, 3);
    }
    tensor.layout = Layout::strided(strides);
    for (const int64_t each : strides) declared_strides.push_back(random.one_in(2) ? run_time : each);
  }

  /// Draws again all that the kernel learns at run time.
  void move(Random& random) {
    const auto draw = [&](int axis, int length) -> int64_t {
      const int extent = static_cast<int>(extents[axis]);
      if (axes[axis].border == Border::trusted || (length <= extent && random.one_in(2)))
        return random.between(0, extent - length);
      return random.one_in(12) ? random.pick({lowest_s32, highest_s32}) : random.between(-length, extent);
    };
    for (int axis = 0; axis < rank(); ++axis) {
      if (!axes[axis].has_known_origin) axes[axis].origin = draw(axis, span(axis));
    }
    for (double& row : rows) row = has_indirect_rows ? draw(rank() - 2, 1) : 0;
  }

  /// Where an element of the tile lies, unless the borders leave it out.
  std::optional<int64_t> offset(int row, int column, bool is_load) const {
    Dims at;
    for (int axis = 0; axis < rank(); ++axis) {
      const int step = axis == rank() - 1 ? column : axis == rank() - 2 ? row : 0;
      int64_t position = has_indirect_rows && axis == rank() - 2 ? static_cast<int64_t>(rows[row])
                                                                 : axes[axis].origin + step * axes[axis].dilation;
      if (is_load && axes[axis].border == Border::clamp)
        position = std::min(std::max<int64_t>(position, 0), extents[axis] - 1);
      if (position < 0 || position >= extents[axis]) return std::nullopt;
      at.push_back(position);
    }
    std::swap(at[swapped_with_last], at.back());
    return tensor.offset(at);
  }

  /// Copies the tile to `seen`, and puts `written` in its place.
  void record(const Numbers& written) const {
    TensorView view = declared_strides.empty() ? output("x", {tensor.type, declared_dims, tensor.layout})
                                               : output("x", tensor.type, declared_dims, declared_strides);
    view = view.with_axes_swapped(swapped_with_last, rank() - 1).with_fill(fill);
    const TensorView seen = output("seen", {f32, {shape.rows, shape.columns}});
    const Tile each = input("rows", {s32, {shape.rows, 1}}).load({0, 0}, {shape.rows, 1});
    TensorView::Positions at;
    for (int axis = 0; axis < rank(); ++axis) {
      const Index given = index_argument(fmt::format("origin{}", axis));
      view = view.with_border(axis, axes[axis].border);
      at.push_back(has_indirect_rows && axis == rank() - 2
                       ? each
                       : dilated(axes[axis].has_known_origin ? axes[axis].origin : given, axes[axis].dilation));
    }
    seen.store({0, 0}, view.load(at, shape));
    view.store(at, constant({written}) + to_float(iota(Along::rows, shape.rows)));
  }
};

TEST_P(Tensors, RandomWindowsLoadAndStoreWhatTheirBordersSay) {
  for (int seed = 0; seed < sample(400, 16); ++seed) {
    Random random(seed);
    Access access(random);
    const Shape shape = access.shape;
    const Tensor& tensor = access.tensor;
    const Numbers written = tabulate({1, shape.columns}, [](int, int column) { return 80 + column; });
    const Kernel kernel = compile([&] { access.record(written); });
    Numbers before(tensor.bytes() / size_of(tensor.type));
    for (double& number : before) number = random.between(tensor.type == u8 ? 1 : -79, 79);
    for (int turn = 0; turn < 12; ++turn) {
      SCOPED_TRACE(fmt::format("seed {}, turn {}: {}x{} of {} {}, {}", seed, turn, shape.rows, shape.columns,
                               name_of(tensor.type), to_string(tensor.dims), to_string(tensor.layout)));
      access.move(random);
      const Memory x(stream(), tensor.type, before, turn % 2 == 0 ? Memory::Guard::after : Memory::Guard::before);
      const Memory seen(stream(), f32, tabulate(shape, numbered_in_tens));
      const Memory rows(stream(), s32, access.rows);
      std::vector<Argument> arguments{{x.handle(), tensor.dims, tensor.layout.strides()}, seen.handle(), rows.handle()};
      for (const Access::Axis& axis : access.axes) arguments.emplace_back(axis.origin);
      kernel.launch({}, arguments, stream());
      Numbers after = before;
      const Numbers loaded = tabulate(shape, [&](int row, int column) {
        if (const std::optional<int64_t> to = access.offset(row, column, false)) after[*to] = written[column] + row;
        const std::optional<int64_t> from = access.offset(row, column, true);
        return from ? before[*from] : access.fill;
      });
      ASSERT_TRUE(same(seen.read(), loaded));
      ASSERT_TRUE(same(x.read(), after));
    }
  }
}

TEST_P(Tensors, AnOriginAtEitherEndOfTheIndicesIsOutside) {
  const Kernel kernel = compile([] {
    const TensorView x = output("x", {f32, {4, 40}});
    const TensorView y = output("y", {f32, {2, 8}});
    const Index row = index_argument("row");
    const Index column = index_argument("column");
    y.store({0, 0}, x.with_fill(5).load({row, dilated(column, 3)}, {2, 8}));
    x.store({row, column}, full({2, 8}, 9));
  });
  using Limits = std::numeric_limits<int64_t>;
  const Memory x(stream(), f32, Numbers(160, 1), Memory::Guard::before);
  for (const int64_t far :
       {Limits::max(), Limits::max() - 3, int64_t{1} << 32, Limits::min(), Limits::min() + 2, Limits::min() + 41}) {
    for (const auto& [row, column] : {std::pair<int64_t, int64_t>(far, 0), {0, far}}) {
      const Memory y(stream(), f32, Numbers(16));
      kernel.launch({}, {x.handle(), y.handle(), row, column}, stream());
      EXPECT_TRUE(same(y.read(), Numbers(16, 5))) << row << ", " << column;
    }
  }
  EXPECT_TRUE(same(x.read(), Numbers(160, 1)));
}

TEST_P(Tensors, ARowOfPositionsGathersFromAnInputWithARepeatingStride) {
  const Memory x(stream(), f32, {1, 2, 3});
  const Memory picks(stream(), s32, {2, -1, 0, 3});
  const Memory y(stream(), f32, Numbers(8, -1));
  compile([] {
    const TensorView in = input("x", f32, {3, 2}, {1, run_time});
    const Var rows(input("picks", {s32, {4}}).load({0}, {1, 4}));
    output("y", {f32, {4, 2}}).store({0, 0}, in.load({rows, 0}, {4, 2}));
  }).launch({}, {{x.handle(), {}, {1, 0}}, picks.handle(), y.handle()}, stream());
  EXPECT_TRUE(same(y.read(), {3, 3, 0, 0, 1, 1, 0, 0}));
}

TEST_P(Tensors, AMembersAccessesKeepTheirOrder) {
  Numbers numbers = tabulate({1, 48}, numbered_in_tens);
  const Memory x(stream(), f32, numbers);
  compile([] {
    const TensorView view = output("x", {f32, {48}});
    // Each load reads what other lanes stored, and each store covers what other lanes loaded or stored.
    loop(index_argument("turns"), [&](const Index& turn) {
      view.store({1}, view.load({0}, {1, 40}) + view.load({5}));
      view.store({turn + 3}, full({1, 2}, -1));
    });
  }).launch({}, {x.handle(), 4}, stream());
  for (int turn = 0; turn < 4; ++turn) {
    const Numbers old = numbers;
    for (int at = 0; at < 40; ++at) numbers[at + 1] = old[at] + old[5];
    numbers[turn + 3] = numbers[turn + 4] = -1;
  }
  EXPECT_TRUE(same(x.read(), numbers));
}

TEST_P(Tensors, AnInputMayBeAnOutputToo) {
  const Memory x(stream(), f32, {1, 0, 0, 0, 0});
  compile([] {
    const TensorView in = input("in", {f32, {5}});
    const TensorView out = output("out", {f32, {5}});
    loop(index_argument("turns"), [&](const Index&) { out.store({1}, in.load({0}, {1, 4}) + in.load({1})); });
  }).launch({}, {x.handle(), x.handle(), 3}, stream());
  EXPECT_TRUE(same(x.read(), {1, 3, 4, 4, 3}));
}

TEST_P(Tensors, ScalarsAndExtentsArriveWhole) {
  const Kernel kernel = compile([] {
    const Tile real = scalar_argument("real");
    scalar_argument("unused");
    const Index index = index_argument("index");
    const Tile integer = scalar_argument("integer", s32);
    const TensorView y = output("y", {s32, {run_time, 1}});
    y.store({0, 0}, concat(Along::rows, {to_int(real * 4), integer, to_tile(index / (int64_t{1} << 32)),
                                         to_tile(to_index(integer) / 0x10000), to_tile(y.extent(0))}));
  });
  const Memory y(stream(), s32, Numbers(6));
  kernel.launch({}, {-2.25, 0, int64_t{-3} << 40, std::numeric_limits<int32_t>::min(), {y.handle(), {6, 1}}}, stream());
  EXPECT_TRUE(same(y.read(), {-9, lowest_s32, -768, -32768, 6, 0}));
  kernel.launch({}, {3, 0.5F, 1, 65536U, {y.handle(), {5, 1}}}, stream());
  EXPECT_TRUE(same(y.read(), {12, 65536, 0, 1, 5, 0}));
}

TEST_P(Tensors, AShortenedAxisHasItsBorderAtItsNewEnd) {
  check([](Probe& probe) {
    const TensorView row = shared("row", {f32, {8}});
    row.store({0}, probe.given({1, 2, 3, 4, 5, 6, 7, 8}));
    const TensorView three = row.with_extent(0, probe.given_index(3));
    probe.expect(three.with_fill(-1).load({1}, {1, 4}), {2, 3, -1, -1});
    probe.expect(three.with_border(Border::clamp).load({1}, {1, 4}), {2, 3, 3, 3});
    three.store({2}, full({1, 4}, 9));
    probe.expect(row.with_extent(0, probe.given_index(99)).load({1}, {1, 9}), {2, 9, 4, 5, 6, 7, 8, 0, 0});
    probe.expect(row.with_extent(0, probe.given_index(-5)).load({0}), {0});
  });
}

TEST_P(Tensors, ImagesOfEachTypeKeepTheBorderRules) {
  if (device().kind() != Device::Kind::opencl) {
    EXPECT_THAT([] { Image(device(), {f32, {1, 4}}); }, fails_with(Error::Kind::unimplemented, "has no images"));
    EXPECT_THAT([] { Kernel("test", device(), [] { input_image("x", {f32, {1, 4}}); }); },
                is_rejected_with("has none; use a buffer"));
    return;
  }
  try {
    static_cast<void>(Image(device(), {f32, {1, 4}}));
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unimplemented) throw;
    GTEST_SKIP() << error.what();
  }
  for (const DataType type : {f32, f16, s32, s8, u8}) {
    const Image x(device(), {type, {3, 8}});
    const Image y(device(), {type, {2, 12}});
    x.write(bytes_of(type, tabulate({3, 8}, numbered_in_tens)), stream());
    const Kernel kernel = compile([&] {
      const TensorView in = input_image("x", {type, {run_time, run_time}}).with_fill(99).with_border(1, Border::clamp);
      const TensorView out = output_image("y", {type, {2, 12}});
      const Index shift = index_argument("shift");
      out.store({shift, shift * 4}, in.load({dilated(shift, 2), shift - 1}, {2, 12}) * 3 - 10);
    });
    for (const int shift : {0, 1, -1}) {
      std::vector<std::byte> bytes = bytes_of(type, Numbers(24, 5));
      y.write(bytes, stream());
      kernel.launch({}, {x, y, shift}, stream());
      y.read(bytes, stream());
      EXPECT_TRUE(same(
          numbers_in(type, bytes),
          tabulate({2, 12},
                   [&](int row, int column) {
                     const int r = row - shift;
                     const int c = column - shift * 4;
                     if (r < 0 || r >= 2 || c < 0 || c >= 12) return 5.0;
                     const int from = shift + 2 * r;
                     const double value =
                         (from < 0 || from >= 3 ? 99 : numbered_in_tens(from, std::clamp(shift - 1 + c, 0, 7))) * 3 -
                         10;
                     return type == u8 ? std::clamp(value, 0.0, 255.0) : type == s8 ? std::min(value, 127.0) : value;
                   })))
          << name_of(type) << ", " << shift;
    }
    const Buffer buffer(device(), 96);
    EXPECT_THAT([&] { kernel.launch({}, {{buffer, {3, 8}}, y, 0}); }, is_rejected_with("x must be an image"));
    EXPECT_THAT([&] { kernel.launch({}, {x, x, 0}); }, is_rejected_with("y is declared with the dimensions"));
    EXPECT_THAT([&] { kernel.launch({}, {Image(device(), {type == f32 ? s32 : f32, {3, 8}}), y, 0}); },
                is_rejected_with("x must be an image of"));
    EXPECT_THAT([&] { x.write({}, stream()); }, is_rejected_with("0 bytes are given"));
  }
}

}  // namespace
}  // namespace kiln::tile
