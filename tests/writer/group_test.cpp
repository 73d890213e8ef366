#include <thread>

#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using Groups = DeviceTest;
KILN_TEST_ON_DEVICES(Groups);

TEST_P(Groups, EachGroupOfAGridRunsOnce) {
  const Kernel kernel = compile([] {
    const TensorView y = output("y", {s32, {run_time, run_time, run_time}});
    const TensorView::Positions at{group_id(2), group_id(1), group_id(0)};
    y.store(at, y.load(at) + to_tile(group_count(0) * 10000 + group_count(1) * 100 + group_count(2)));
  });
  for (const Grid grid : {Grid{1, 1, 1}, Grid{5, 3, 2}, Grid{1, 7, 1}, Grid{67, 29, 11}, Grid{4, 0, 2}}) {
    // One more along each axis shows a group that should not be there.
    const Dims dims{grid.z + 1, grid.y + 1, grid.x + 1};
    const Shape flat{static_cast<int>(dims[0] * dims[1]), static_cast<int>(dims[2])};
    const Memory y(stream(), s32, tabulate(flat, [](int, int) { return 0; }));
    kernel.launch(grid, {{y.handle(), dims}}, stream());
    EXPECT_TRUE(same(y.read(), tabulate(flat,
                                        [&](int row, int x) {
                                          return row / dims[1] < grid.z && row % dims[1] < grid.y && x < grid.x
                                                     ? grid.x * 10000 + grid.y * 100 + grid.z
                                                     : 0;
                                        })))
        << to_string(dims);
  }
}

TEST_P(Groups, ShareOutGivesEachTurnToOneMember) {
  int members = 0;
  const Kernel kernel = compile([&] {
    members = request_members(3);
    const TensorView y = output("y", {s32, {2, 2, 2, 12}});
    const TensorView present = output("present", {s32, {4}});
    present.atomic_add({member()}, full({}, 1, Type::s32));
    share_out(index_argument("count"), [&](const Index& turn) {
      y.atomic_add({group_id(2), group_id(1), group_id(0), turn}, full({}, 1, Type::s32));
    });
  });
  EXPECT_EQ(members, device().kind() == Device::Kind::cuda ? 3 : 1);
  for (const int count : {-4, 0, 1, 3, 11}) {
    const Memory y(stream(), s32, Numbers(96));
    const Memory present(stream(), s32, Numbers(4));
    kernel.launch({2, 2, 2}, {y.handle(), present.handle(), count}, stream());
    EXPECT_TRUE(same(y.read(), tabulate({8, 12}, [&](int, int turn) { return turn < count; }))) << count;
    EXPECT_TRUE(same(present.read(), tabulate({1, 4}, [&](int, int which) { return which < members ? 8 : 0; })));
  }
}

TEST_P(Groups, MembersMeetInSharedMemoryAtABarrier) {
  constexpr int groups = 40, rows = 7, columns = 33;
  const auto element = [](int row, int column) { return (row * 7 + column * 3) % 101; };
  const Memory x(stream(), f32, tabulate({groups * rows, columns}, element));
  const Memory y(stream(), f32, Numbers(size_t{groups} * rows * columns));
  compile([&] {
    request_members(4);
    const TensorView in = input("x", {f32, {groups, rows, columns}});
    const TensorView out = output("y", {f32, {groups, rows, columns}});
    const TensorView first = shared("first", {u8, {rows, 1}});
    const TensorView staged = shared("staged", {f16, {rows, columns}, Layout::tag("ba")});
    share_out(rows, [&](const Index& row) {
      // Taking a column uses memory too, which must be neither another member's nor the user's.
      const Tile line = in.load({group_id(), row, 0}, {1, columns});
      first.store({row, 0}, line.column(1));
      staged.store({row, 0}, line);
    });
    barrier();
    share_out(rows, [&](const Index& row) {
      out.store({group_id(), row, 0},
                staged.load({rows - 1 - row, 1}, {1, columns}) + to_float(first.load({(row + 1) % rows, 0})));
    });
  }).launch({groups}, {x.handle(), y.handle()}, stream());
  EXPECT_TRUE(same(y.read(), tabulate({groups * rows, columns}, [&](int row, int column) {
                     const int first = row / rows * rows;
                     return (column + 1 < columns ? element(first + rows - 1 - row % rows, column + 1) : 0) +
                            element(first + (row + 1) % rows, 1);
                   })));
}

TEST_P(Groups, AtomicsReturnTheOldElementsAndSkipThoseOutside) {
  for (const DataType type : {f32, s32}) {
    const Type held = type == f32 ? Type::f32 : Type::s32;
    const auto old = [](int row, int column) { return (column * 5 + row) % 9 - 4; };
    const auto given = [](int, int column) { return column % 7 - 3; };
    const Memory x(stream(), type, tabulate({4, 34}, old));
    const Memory y(stream(), type, Numbers(size_t{4} * 36, 99));
    compile([&] {
      const TensorView view = output("x", {type, {4, 34}}).with_border(Border::clamp).with_fill(3);
      const TensorView out = output("y", {type, {4, 36}});
      const Index first = index_argument("first");
      const Tile value = constant({tabulate({1, 36}, given)}, held);
      out.store({0, 0},
                concat(Along::rows, {view.atomic_add({0, first}, value), view.atomic_min({1, first}, value),
                                     view.atomic_max({2, first}, value), view.atomic_exchange({3, first}, value)}));
    }).launch({}, {x.handle(), y.handle(), -1}, stream());
    EXPECT_TRUE(same(
        y.read(),
        tabulate({4, 36}, [&](int row, int column) { return column >= 1 && column <= 34 ? old(row, column - 1) : 0; })))
        << name_of(type);
    EXPECT_TRUE(
        same(x.read(), tabulate({4, 34},
                                [&](int row, int column) {
                                  const int a = old(row, column);
                                  const int b = given(0, column + 1);
                                  return row == 0 ? a + b : row == 1 ? std::min(a, b) : row == 2 ? std::max(a, b) : b;
                                })))
        << name_of(type);
  }
}

TEST_P(Groups, AtomicsLoseNothingAmongManyGroups) {
  constexpr int groups = 3000;
  const Memory counter(stream(), s32, {0});
  const Memory tickets(stream(), s32, Numbers(size_t{groups} * 3));
  const Memory totals(stream(), f32, {0, 0, 0, infinity, infinity, infinity, -infinity, -infinity, -infinity});
  compile([] {
    const TensorView next = output("counter", {s32, {}});
    const TensorView taken = output("tickets", {s32, {groups, 3}});
    const TensorView out = output("totals", {f32, {3, 3}});
    taken.store({group_id(), 0}, broadcast(next.atomic_add({}, full({}, 1, Type::s32)), {1, 3}));
    const Tile value = to_float(to_tile(group_id())) + constant({{1, -1000, -5000}});
    out.atomic_add({0, 0}, value);
    out.atomic_min({1, 0}, value);
    out.atomic_max({2, 0}, value);
  }).launch({groups}, {counter.handle(), tickets.handle(), totals.handle()}, stream());
  Numbers sorted = tickets.read();
  std::ranges::sort(sorted);
  EXPECT_TRUE(same(sorted, tabulate({groups, 3}, [](int ticket, int) { return ticket; })));
  EXPECT_TRUE(same(totals.read(), {4501500, 1498500, -10501500, 1, -1000, -5000, 3000, 1999, -2001}));
}

TEST_P(Groups, AHistogramInSharedMemoryCountsRepeatedRows) {
  constexpr int groups = 20, turns = 9, bins = 5;
  const Numbers keys =
      tabulate({groups * turns, 2}, [](int row, int column) { return (row * row + column * row) % 7 - 1; });
  const Memory x(stream(), s32, keys);
  const Memory y(stream(), f32, Numbers(size_t{bins} * 2));
  compile([] {
    request_members(8);
    const TensorView in = input("x", {s32, {groups, turns, 2, 1}});
    const TensorView out = output("y", {f32, {bins, 2}});
    const TensorView counts = shared("counts", {f32, {bins, 2}});
    if_(member() == 0, [&] { counts.store({0, 0}, full({bins, 2}, 0)); });
    barrier();
    share_out(turns, [&](const Index& turn) {
      counts.atomic_add({in.load({group_id(), turn, 0, 0}, {2, 1}), 0}, constant({{1, 0.5}, {1, 0.5}}));
    });
    barrier();
    share_out(bins, [&](const Index& bin) { out.atomic_add({bin, 0}, counts.load({bin, 0}, {1, 2})); });
  }).launch({groups}, {x.handle(), y.handle()}, stream());
  EXPECT_TRUE(same(y.read(), tabulate({bins, 2}, [&](int bin, int column) {
                     return std::ranges::count(keys, bin) / (column + 1.0);
                   })));
}

TEST_P(Groups, ThreadsLaunchOneKernelAtOnce) {
  constexpr int rows = 64;
  const Kernel kernel = compile([] {
    const TensorView y = output("y", {f32, {rows, 3}});
    const Tile step = scalar_argument("step");
    loop(index_argument("turns"),
         [&](const Index&) { y.store({group_id(), 0}, transpose(transpose(y.load({group_id(), 0}, {1, 3})) + step)); });
  });
  std::vector<Numbers> results(4);
  {
    std::vector<std::jthread> threads;
    for (int which = 0; which < std::ssize(results); ++which) {
      threads.emplace_back([&, which, own = Stream(device())] {
        const Memory y(own, f32, Numbers(size_t{rows} * 3));
        for (int launch = 0; launch < 20; ++launch) kernel.launch({rows}, {y.handle(), which + 1, 2}, own);
        results[which] = y.read();
      });
    }
  }
  for (int which = 0; which < std::ssize(results); ++which)
    EXPECT_TRUE(same(results[which], Numbers(size_t{rows} * 3, 40 * (which + 1)))) << which;
}

TEST_P(Groups, AKernelTakesBuffersOnTheDefaultStream) {
  const Stream standard(device(), nullptr);
  const Buffer y(device(), 12);
  compile([] { output("y", {f32, {run_time}}).store({0}, constant({{1, 2, 3, 4}})); }).launch({}, {{y, {3}}});
  std::vector<std::byte> bytes(12);
  y.read(bytes, standard);
  EXPECT_TRUE(same(numbers_in(f32, bytes), {1, 2, 3}));
}

}  // namespace
}  // namespace kiln::tile
