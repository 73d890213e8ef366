#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using CustomPostOps = DeviceTest;
KILN_TEST_ON_DEVICES(CustomPostOps);

double by_column(int, int column) { return column % 5 - 1; }
double by_row(int row, int) { return row % 3 + 1; }

/// With inputs that broadcast each way, between post-ops whose own input comes later.
PostOps chain(int rows, int columns) {
  const auto function = [](const Tile& v, std::span<const Tile> inputs) {
    return select(v > inputs[0], v * inputs[1], inputs[0] - 1);
  };
  return {relu(2), custom({{s8, {1, columns}}, {f32, {rows, 1}}}, function), add({f32, {rows, 1}})};
}

double after_chain(double v, int row, int column) {
  v = v > 0 ? v : 2 * v;
  return (v > by_column(row, column) ? v * by_row(row, column) : by_column(row, column) - 1) + small(row, 0);
}

/// Runs a plan that ends in the chain.
Numbers run_chain(const Plan& plan, Shape shape, Arguments arguments, const Stream& stream) {
  const Memory first(stream, s8, tabulate({1, shape.columns}, by_column));
  const Memory second(stream, f32, tabulate({shape.rows, 1}, by_row));
  const Memory third(stream, f32, tabulate({shape.rows, 1}, small));
  const Memory dst(stream, f32, tabulate(shape, by_row));
  const std::vector<const void*> inputs{first.handle(), second.handle(), third.handle()};
  arguments.dst = dst.handle();
  arguments.post_op_inputs = inputs;
  arguments.stream = stream.handle();
  plan.run(arguments);
  return dst.read();
}

TEST_P(CustomPostOps, FollowAMatmul) {
  constexpr int depth = 128;
  std::vector<std::pair<DataType, Shape>> cases{{f32, {13, 37}}};
  // Each kind of tensor core spreads a tile over the lanes in its own way.
  if (device().kind() == Device::Kind::cuda) cases.insert(cases.end(), {{bf16, {13, 37}}, {bf16, {520, 776}}});
  for (const auto& [type, shape] : cases) {
    const auto [rows, columns] = shape;
    const Memory src(stream(), type, tabulate({rows, depth}, small));
    const Memory weights(stream(), type, tabulate({depth, columns}, small));
    const Plan plan = make_plan(Matmul{.src = {type, {rows, depth}},
                                       .weights = {type, {depth, columns}},
                                       .dst = {f32, {rows, columns}},
                                       .post_ops = chain(rows, columns)},
                                device());
    EXPECT_TRUE(same(run_chain(plan, {rows, columns}, {.src = src.handle(), .weights = weights.handle()}, stream()),
                     tabulate({rows, columns},
                              [](int row, int column) {
                                double total = 0;
                                for (int k = 0; k < depth; ++k) total += small(row, k) * small(k, column);
                                return after_chain(total, row, column);
                              })))
        << plan.name();
  }
}

TEST_P(CustomPostOps, FollowAReductionAlongEitherAxis) {
  const Memory src(stream(), f32, tabulate({19, 37}, small));
  for (const Shape shape : {Shape{19, 1}, Shape{1, 37}}) {
    const Plan plan = make_plan(Reduction{.src = {f32, {19, 37}},
                                          .dst = {f32, {shape.rows, shape.columns}},
                                          .post_ops = chain(shape.rows, shape.columns)},
                                device());
    EXPECT_TRUE(same(run_chain(plan, shape, {.src = src.handle()}, stream()),
                     tabulate(shape,
                              [&](int row, int column) {
                                double total = 0;
                                for (int at = 0; at < (shape.rows > 1 ? 37 : 19); ++at)
                                  total += shape.rows > 1 ? small(row, at) : small(at, column);
                                return after_chain(total, row, column);
                              })))
        << plan.name();
  }
}

TEST_P(CustomPostOps, FollowAReorder) {
  const Memory src(stream(), s8, tabulate({37, 19}, small));
  const Plan plan = make_plan(
      Reorder{.src = {s8, {19, 37}, Layout::tag("ba")}, .dst = {f32, {19, 37}}, .post_ops = chain(19, 37)}, device());
  EXPECT_TRUE(same(run_chain(plan, {19, 37}, {.src = src.handle()}, stream()),
                   tabulate({19, 37}, [](int r, int c) { return after_chain(small(c, r), r, c); })));
}

using Function = std::function<Tile(const Tile&)>;

Plan copy_with(const Function& function, const Device& device) {
  return make_plan(Reorder{.src = {f32, {3, 41}}, .dst = {f32, {3, 41}}, .post_ops = {custom(function)}}, device);
}

TEST_P(CustomPostOps, MayLoopBranchAndGiveIntegersOrConstants) {
  const auto expect = [&](const Function& function, const std::function<double(double)>& wanted) {
    const Memory src(stream(), f32, tabulate({3, 41}, small));
    const Memory dst(stream(), f32, tabulate({3, 41}, by_row));
    copy_with(function, device()).run({.src = src.handle(), .dst = dst.handle(), .stream = stream().handle()});
    EXPECT_TRUE(same(dst.read(), tabulate({3, 41}, [&](int row, int column) { return wanted(small(row, column)); })));
  };
  expect([](const Tile& v) { return cast(v, s32) / 2; }, [](double v) { return std::trunc(v / 2); });
  expect([](const Tile&) { return full({}, 7); }, [](double) { return 7; });
  expect(
      [](const Tile& v) {
        Var x(v);
        loop(3, [&](const Index& turn) {
          if_((turn - 1) / 2 == -1, [&] { x *= v; });
          else_if(turn == 1, [&] { x += 10; });
          else_([&] { x *= to_float(to_tile(turn)); });
        });
        return x.get();
      },
      [](double v) { return (v * v + 10) * 2; });
}

TEST_P(CustomPostOps, MustWorkElementByElement) {
  const auto expect = [](const std::string& words, const Function& function) {
    EXPECT_THAT([&] { copy_with(function, device()); }, is_rejected_with(words));
  };
  const auto expect_here = [&](const Function& function) {
    expect(__FILE__, function);
    expect("element by element", function);
  };
  expect_here([](const Tile& v) { return sum(v, Along::columns); });
  expect_here([](const Tile& v) { return transpose(v); });
  expect_here([](const Tile& v) { return v.row(0); });
  expect_here([](const Tile& v) { return select(to_tile(any(v > 0)), v, 0); });
  expect_here([](const Tile& v) { return v + to_float(to_tile(group_id())); });
  expect_here([](const Tile& v) { return v + scalar_argument("extra"); });
  expect_here([](const Tile& v) {
    return_();
    return v;
  });
  expect("1x1 tile of mask", [](const Tile& v) {
    if_(v > 0, [] {});
    return v;
  });
  expect("no if_", [](const Tile& v) {
    else_([] {});
    return v;
  });
  expect("must return", [](const Tile& v) { return v > 0; });
  expect("must return", [](const Tile& v) { return v + full({2, 1}, 1); });
  expect("must return", [](const Tile& v) {
    Tile inner = v;
    loop(2, [&](const Index&) { inner = v + 1; });
    return inner;
  });
  expect("has no function", {});
  EXPECT_THROW(copy_with([](const Tile&) -> Tile { throw std::logic_error("mine"); }, device()), std::logic_error);
  EXPECT_THAT([] { make_plan(Reorder{.src = {f32, {3, 5}}, .dst = {f32, {3, 5}}, .post_ops = chain(3, 4)}, device()); },
              is_rejected_with("the tensor of post-op 1"));
}

}  // namespace
}  // namespace kiln::tile
