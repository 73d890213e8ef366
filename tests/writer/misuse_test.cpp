#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

void expect_misuse(const std::string& words, const Body& statement, Where where) {
  EXPECT_THAT(statement,
              testing::AllOf(is_rejected_with(words), testing::ThrowsMessage<Error>(testing::StartsWith(
                                                          fmt::format("{}:{}: ", where.file_name(), where.line())))))
      << "line " << where.line();
}

/// The statement throws an error that starts with this file and line. A macro puts the two on one line.
#define EXPECT_MISUSE(words, ...) expect_misuse(words, [&] { static_cast<void>(__VA_ARGS__); }, Where::current())

/// Traces the body for each kind of target.
void in_kernels(const Body& body) {
  for (const char* const isa : {"avx2", "none"}) static_cast<void>(Kernel("test", Device::for_target(isa), body));
  for (const char* const target : {"opencl", "sm_80"}) source_of("test", target, body);
}

void nothing() {}

TEST(Misuse, AConditionIsAScalarMask) {
  in_kernels([] {
    const Tile row = full({1, 4}, 1);
    EXPECT_MISUSE("1x1 tile of mask, but this is 1x4", if_(row > 0, nothing));
    EXPECT_MISUSE("1x1 of f32", if_(full({}, 1), nothing));
    EXPECT_MISUSE("2x1", to_condition(full({2, 1}, 1, Type::mask)));
    EXPECT_MISUSE("1x1 tile of s32", to_index(full({}, 1)));
    if_(group_id() == 0, nothing);
    EXPECT_MISUSE("1x4", else_if(row > 0, nothing));
  });
  EXPECT_MISUSE("1x4", in_kernels([] { while_([] { return full({1, 4}, 1) > 0; }, nothing); }));
}

TEST(Misuse, ALoopNeedsItsFunctions) {
  in_kernels([] {
    EXPECT_MISUSE("empty function", while_({}, nothing));
    EXPECT_MISUSE("empty function", loop(2, {}));
    EXPECT_MISUSE("empty function", share_out(2, {}));
  });
}

TEST(Misuse, ElseFollowsAnIfDirectly) {
  in_kernels([] {
    const TensorView y = output("y", {f32, {4}});
    Var kept(full({}, 0));
    EXPECT_MISUSE("no if_", else_(nothing));
    EXPECT_MISUSE("no if_", else_if(true, nothing));
    const std::vector<Body> statements{[] { else_(nothing); },
                                       [&] { y.store({0}, kept); },
                                       [&] { y.atomic_add({0}, kept); },
                                       [&] { kept = 1; },
                                       [] { loop(2, [](const Index&) {}); },
                                       [] { barrier(); },
                                       [&] { print("", kept); },
                                       [] { IndexVar(0); },
                                       [] { if_(true, nothing, nothing); }};
    for (const Body& between : statements) {
      if_(group_id() == 0, nothing);
      between();
      EXPECT_MISUSE("no if_", else_(nothing));
    }
    if_(group_id() == 0, [&] { EXPECT_MISUSE("no if_", else_(nothing)); });
    loop(2, [](const Index& turn) { if_(turn == 0, nothing); });
    // What a load or a part does inside is no `if_` of the user's.
    transpose(y.load({group_id()}, {1, 3}));
    EXPECT_MISUSE("no if_", else_(nothing));
  });
}

TEST(Misuse, ShapesMustAgree) {
  in_kernels([] {
    const Tile a = full({2, 3}, 1);
    for (const Shape other : {Shape{3, 3}, Shape{2, 4}, Shape{2, 3 + lanes()}}) {
      const Tile b = full(other, 1);
      Var kept(a);
      const Var wrong(b);
      EXPECT_MISUSE("cannot broadcast", a + b);
      EXPECT_MISUSE("cannot broadcast", b >= a);
      EXPECT_MISUSE("cannot broadcast", to_int(a) / to_int(b));
      EXPECT_MISUSE("cannot broadcast", to_int(a) << to_int(b));
      EXPECT_MISUSE("cannot broadcast", select(a > 0, b, 0));
      EXPECT_MISUSE("cannot broadcast", clamp(a, 0, b));
      EXPECT_MISUSE("cannot broadcast", clamp(0, a, b));
      EXPECT_MISUSE("cannot broadcast", broadcast(a, other));
      EXPECT_MISUSE("cannot broadcast", kept = b);
      EXPECT_MISUSE("cannot broadcast", kept += b);
      EXPECT_MISUSE("cannot broadcast", dot(a, full({3, 3}, 1), b));
      EXPECT_THAT([&] { kept = wrong; }, is_rejected_with(__FILE__));
    }
    EXPECT_MISUSE("inner extents", dot(a, a));
    EXPECT_MISUSE("inner extents", dot(a, a, Transposed::both));
    EXPECT_MISUSE("cannot join", concat(Along::rows, {a, full({2, 4}, 1)}));
    EXPECT_MISUSE("cannot join", concat(Along::columns, {a, a > 0}));
    EXPECT_MISUSE("at least one", concat(Along::rows, {}));
    EXPECT_MISUSE("not inside", a.row(2));
    EXPECT_MISUSE("not inside", a.column(-1));
    EXPECT_MISUSE("not inside", a.part(1, 1, {1, 3}));
    EXPECT_MISUSE("not inside", a.with(1, 0, a));
    EXPECT_MISUSE("cannot be 0x3", full({0, 3}, 1));
    EXPECT_MISUSE("cannot be 1x-1", iota(Along::columns, -1));
    EXPECT_MISUSE("loop over more", full({1 << 16, 1 << 16}, 1));
    EXPECT_MISUSE("loop over more", dot(full({300, 1}, 1), full({1, 300}, 1)));
    EXPECT_MISUSE("as long", constant({{1, 2}, {3}}));
    EXPECT_MISUSE("cannot be 0x0", constant({}));
  });
}

TEST(Misuse, TypesMustSuitTheOperation) {
  in_kernels([] {
    const Tile real = full({1, 3}, 1);
    const Tile integer = full({1, 3}, 1, Type::s32);
    const Tile mask = real > 0;
    Var kept(real);
    EXPECT_MISUSE("mixes f32 with s32", real + integer);
    EXPECT_MISUSE("mixes", real / integer);
    EXPECT_MISUSE("not a 32-bit integer", integer * 0.5);
    EXPECT_MISUSE("not a 32-bit integer", integer + not_a_number);
    EXPECT_MISUSE("not a 32-bit integer", constant({{1e10}}, Type::s32));
    EXPECT_MISUSE("u64 or mask", full({}, 1, Type::index));
    EXPECT_MISUSE("does not take f32", real & real);
    EXPECT_MISUSE("does not take f32", real % 2);
    EXPECT_MISUSE("does not take f32", ~real);
    EXPECT_MISUSE("does not take f32", real << integer);
    EXPECT_MISUSE("does not take f32", any(real));
    EXPECT_MISUSE("does not take s32", !integer);
    EXPECT_MISUSE("does not take s32", floor(integer));
    EXPECT_MISUSE("does not take s32", dot(real, real, integer, Transposed::a));
    EXPECT_MISUSE("does not take mask", -mask);
    EXPECT_MISUSE("does not take mask", sum(mask, Along::rows));
    EXPECT_MISUSE("between 0 and 31", integer << 32);
    EXPECT_MISUSE("needs a mask", select(real, 1, 2));
    EXPECT_MISUSE("two tiles of one numeric type", dot(real, integer, Transposed::b));
    EXPECT_MISUSE("cannot hold", kept = integer);
    EXPECT_MISUSE("cannot hold", real.with(0, 0, integer));
    EXPECT_MISUSE("must be positive", group_id() / 0);
    EXPECT_MISUSE("must be positive", group_id() % -1);
    EXPECT_MISUSE("must be positive", ceil_div(group_id(), 0));
    EXPECT_MISUSE("null character", print(std::string(1, '\0'), real));
  });
}

/// One of each kind of value, kept for longer than it may be used.
struct Leftovers {
  Index index = group_id() * group_id(1) + group_id(2);
  Tile tile = to_float(to_tile(index));
  Tile integer = to_tile(index);
  Tile mask = tile > 0;
  Condition condition = index < 3;

  void expect_unusable(const std::string& words) const {
    const TensorView y = output("y", {f32, {4, 4}});
    Var kept(full({}, 0));
    IndexVar counter(0);
    EXPECT_MISUSE(words, tile + 1);
    EXPECT_MISUSE(words, -tile);
    EXPECT_MISUSE(words, -integer);
    EXPECT_MISUSE(words, abs(integer));
    EXPECT_MISUSE(words, cast(tile, s8));
    EXPECT_MISUSE(words, tile.row(0));
    EXPECT_MISUSE(words, transpose(tile));
    EXPECT_MISUSE(words, sum(tile, Along::rows));
    EXPECT_MISUSE(words, dot(kept, tile));
    EXPECT_MISUSE(words, concat(Along::rows, {kept, tile}));
    EXPECT_MISUSE(words, named("", tile));
    EXPECT_MISUSE(words, Var(tile));
    EXPECT_MISUSE(words, kept = tile);
    EXPECT_MISUSE(words, y.store({0, 0}, tile));
    EXPECT_MISUSE(words, y.load({integer, 0}));
    EXPECT_MISUSE(words, if_(mask, nothing));
    EXPECT_MISUSE(words, y.load({0, index}));
    EXPECT_MISUSE(words, y.load({0, max(index * index / 3, 1) % (index + 1)}));
    EXPECT_MISUSE(words, loop(index + 1, [](const Index&) {}));
    EXPECT_MISUSE(words, share_out(index, [](const Index&) {}));
    EXPECT_MISUSE(words, to_tile(index));
    EXPECT_MISUSE(words, counter += index);
    EXPECT_MISUSE(words, if_(index == 0, nothing));
    EXPECT_MISUSE(words, if_(condition, nothing));
    EXPECT_MISUSE(words, if_(!condition && group_id() == 0, nothing));
    EXPECT_MISUSE(words, to_tile(select(condition, 1, 2)));
  }
};

TEST(Misuse, AValueEndsWithItsBody) {
  const std::vector<std::function<void(const Body&)>> scopes{
      [](const Body& body) { if_(group_id() == 0, body); }, [](const Body& body) { if_(true, body); },
      [](const Body& body) { loop(group_id(), [&](const Index&) { body(); }); },
      [](const Body& body) { loop(1, [&](const Index&) { body(); }); }};
  for (const auto& scope : scopes) {
    in_kernels([&] {
      std::optional<Leftovers> values;
      std::optional<Var> variable;
      std::optional<IndexVar> counter;
      scope([&] {
        variable.emplace(values.emplace().tile);
        counter.emplace(0);
      });
      values->expect_unusable("has ended");
      EXPECT_MISUSE("has ended", *variable + 1);
      EXPECT_MISUSE("has ended", *variable = 1);
      EXPECT_MISUSE("has ended", to_tile(*counter));
      EXPECT_MISUSE("has ended", *counter = 1);
      EXPECT_THAT([&] { transpose(*variable); }, is_rejected_with("has ended"));
    });
  }
}

TEST(Misuse, AValueMadeBeforeAnElseEndsWithIt) {
  in_kernels([] {
    if_(index_argument("n") == 0, nothing);
    const Leftovers values;
    else_(nothing);
    values.expect_unusable("between an if_ and its else");
  });
}

TEST(Misuse, AValueBelongsToItsKernel) {
  std::optional<Leftovers> values;
  std::optional<TensorView> view;
  const Body make = [&] {
    values.emplace();
    view = input("x", {f32, {4}});
  };
  const Body use = [&] {
    values->expect_unusable("another kernel");
    EXPECT_MISUSE("another kernel", view->load({0}));
  };
  in_kernels(make);
  in_kernels(use);
  in_kernels([&] {
    make();
    in_kernels(use);
  });
  in_kernels([&] {
    in_kernels(make);
    use();
  });
  EXPECT_THAT([&] { values->tile + 1; }, is_rejected_with("only inside the body of a kernel"));
  EXPECT_THAT([] { group_id(); }, is_rejected_with("only inside the body of a kernel"));
}

TEST(Misuse, AnAccessMustSuitItsTensor) {
  in_kernels([] {
    const TensorView x = input("x", {f32, {4, 4, 4}});
    const TensorView y = output("y", {s8, {4}});
    const Tile one = full({}, 1);
    const Tile rows = iota(Along::rows, 2);
    EXPECT_MISUSE("x is an input", x.store({0, 0, 0}, one));
    EXPECT_MISUSE("x is an input", x.atomic_add({0, 0, 0}, one));
    EXPECT_MISUSE("gives 2 positions", x.load({0, 0}));
    EXPECT_MISUSE("too few", y.load({0}, {2, 2}));
    EXPECT_MISUSE("cannot be 1x0", y.load({0}, {1, 0}));
    EXPECT_MISUSE("only the rows", x.load({0, 0, rows}, {2, 2}));
    EXPECT_MISUSE("3x1 or 1x3", x.load({0, rows, 0}, {3, 2}));
    EXPECT_MISUSE("of s32", x.load({0, one, 0}));
    EXPECT_MISUSE("dilation of 0", x.load({0, 0, dilated(0, 0)}));
    EXPECT_MISUSE("dilation of 2", x.load({dilated(0, 2), 0, 0}));
    EXPECT_MISUSE("no axis 3", x.extent(3));
    EXPECT_MISUSE("no axis -1", x.with_border(-1, Border::clamp));
    EXPECT_MISUSE("no axis 3", x.with_axes_swapped(0, 3));
    EXPECT_MISUSE("cast it", y.store({0}, one > 0));
    EXPECT_MISUSE("f32 or s32", y.atomic_max({0}, to_int(one)));
    EXPECT_MISUSE("the tile is f32", output("z", {s32, {}}).atomic_add({}, one));
    EXPECT_MISUSE("not a 32-bit integer", y.with_fill(0.5).load({0}));
    EXPECT_MISUSE("not a 32-bit integer", y.with_fill(0.5).load({group_id()}));
  });
}

TEST(Misuse, DeclarationsAreChecked) {
  in_kernels([] {
    EXPECT_MISUSE("from 1 to 32", request_members(33));
    request_members(2);
    EXPECT_MISUSE("once", request_members(2));
    input("x", {f32, {4}});
    EXPECT_MISUSE("already has an argument named x", index_argument("x"));
    EXPECT_MISUSE("negative", input("negative", {f32, {-4}}));
    EXPECT_MISUSE("is any", input("free", {f32, {4}, Layout::any()}));
    EXPECT_MISUSE("each axis needs one", input("strided", f32, {4, 4}, {1}));
    EXPECT_MISUSE("each axis needs one", input("strided", f32, {4}, {-1}));
    EXPECT_MISUSE("f32, f64, s32, s64 or u64", scalar_argument("byte", u8));
    EXPECT_MISUSE("known dimensions", shared("open", {f32, {run_time}}));
    EXPECT_MISUSE("bytes of shared memory", shared("vast", {f32, {1 << 30}}));
    EXPECT_MISUSE("folded", shared("folded", {f32, {4, 4}, Layout::strided({1, 1})}));
    EXPECT_MISUSE("axes 0, 1 and 2", group_id(3));
    if_(group_id() == 0, [&] { EXPECT_MISUSE("kernel's own body", output("late", {f32, {4}})); });
  });
  EXPECT_THAT([] { in_kernels({}); }, is_rejected_with("the body is empty"));
}

TEST(Misuse, ATargetSaysWhatItLacks) {
  source_of("test", "sm_90a", [] { EXPECT_MISUSE("target sm_90a has none", output_image("y", {f32, {1, 4}})); });
  source_of("test", "opencl", [] {
    const TensorView x = input_image("x", {f32, {2, 8}});
    const TensorView y = output_image("y", {f32, {2, 8}});
    const Tile texel = full({1, 4}, 1);
    EXPECT_MISUSE("multiple of 4", input_image("odd", {f32, {2, 6}}));
    EXPECT_MISUSE("of f32, f16, s32, s8 or u8", input_image("short", {bf16, {2, 8}}));
    EXPECT_MISUSE("x is an input", x.store({0, 0}, texel));
    EXPECT_MISUSE("cannot be swapped", x.with_axes_swapped(0, 1));
    EXPECT_MISUSE("cannot be loaded", y.load({0, 0}));
    EXPECT_MISUSE("whole texels", y.store({0, group_id()}, texel));
    EXPECT_MISUSE("whole texels", y.store({0, 0}, full({1, 3}, 1)));
    EXPECT_MISUSE("an image", y.atomic_add({0, 0}, texel));
    EXPECT_MISUSE("bytes of shared memory", transpose(full({128, 128}, 1)));
    shared("first", {f32, {5000}});
    EXPECT_MISUSE("bytes of shared memory", shared("second", {f32, {5000}}));
  });
}

TEST(Misuse, AnExceptionInABodyEndsTheKernel) {
  const Body throwing = [] {
    Var kept(full({}, 0));
    loop(group_id(), [](const Index&) { throw std::logic_error("mine"); });
  };
  EXPECT_THROW(in_kernels(throwing), std::logic_error);
  EXPECT_THAT([&] { in_kernels([&] { EXPECT_THROW(throwing(), std::logic_error); }); },
              is_rejected_with("an exception left"));
  EXPECT_THAT([&] { in_kernels([&] { if_(group_id() == 0, [&] { EXPECT_THROW(throwing(), std::logic_error); }); }); },
              is_rejected_with("an exception left"));
}

using Launch = DeviceTest;
KILN_TEST_ON_DEVICES(Launch);

TEST_P(Launch, ChecksEachArgument) {
  const Kernel kernel = compile([] {
    input("x", {f32, {run_time, 4}});
    output("y", f32, {2, 4}, {run_time, 1});
    index_argument("index");
    scalar_argument("integer", s32);
    scalar_argument("real");
  });
  const Buffer buffer(device(), 32);
  const std::vector<Argument> good{{buffer, {2, 4}}, {buffer, {}, {4, 1}}, 1, 2, 3.5};
  const auto with = [&](size_t which, const Argument& argument) {
    std::vector<Argument> arguments = good;
    arguments[which] = argument;
    return [&, arguments] { kernel.launch({}, arguments, stream()); };
  };
  EXPECT_NO_THROW(with(0, {nullptr, {0, 4}})());
  EXPECT_THAT([&] { kernel.launch({}, {buffer}); },
              is_rejected_with("gives 1 arguments, but the kernel declares 5: x, y,"));
  EXPECT_THAT(with(0, buffer), is_rejected_with("x is declared with the dimensions"));
  EXPECT_THAT(with(0, {buffer, {2, 3}}), is_rejected_with("x is declared with the dimensions"));
  EXPECT_THAT(with(0, {buffer, {-1, 4}}), is_rejected_with("0 or more"));
  EXPECT_THAT(with(0, {buffer, {2, 4}, {4, 1}}), is_rejected_with("x is declared with the strides"));
  EXPECT_THAT(with(0, {buffer, {3, 4}}), is_rejected_with("takes 48 bytes, but its buffer has 32"));
  EXPECT_THAT(with(0, {buffer, {int64_t{1} << 62, 4}}), is_rejected_with("x"));
  EXPECT_THAT(with(0, {nullptr, {2, 4}}), is_rejected_with("x is null"));
  EXPECT_THAT(with(0, 7), is_rejected_with("x must be a buffer"));
  EXPECT_THAT(with(1, {buffer, {}, {5, 1}}), is_rejected_with("takes 36 bytes"));
  EXPECT_THAT(with(1, {buffer, {}, {2, 1}}), is_rejected_with("y"));
  EXPECT_THAT(with(2, 1.5), is_rejected_with("index must be an integer"));
  EXPECT_THAT(with(3, int64_t{1} << 31), is_rejected_with("integer must be a 32-bit integer"));
  EXPECT_THAT(with(4, buffer), is_rejected_with("real must be a number"));
  EXPECT_THAT([&] { kernel.launch({1, -1}, good); }, is_rejected_with("the grid is"));
  EXPECT_THAT([&] { kernel.launch({int64_t{1} << 32, int64_t{1} << 32}, good); }, is_rejected_with("the grid is"));
  if (device().kind() != Device::Kind::opencl) {
    EXPECT_THAT(with(0, {static_cast<const char*>(buffer.handle()) + 1, {1, 4}}),
                is_rejected_with("aligned to 4 bytes"));
  }
  for (const Device& other : Device::all()) {
    if (other.kind() == device().kind()) continue;
    EXPECT_THAT(with(0, {Buffer(other, 32), {2, 4}}), is_rejected_with("x is on " + other.name()));
    EXPECT_THAT([&] { kernel.launch({}, good, Stream(other)); }, is_rejected_with("the stream is on"));
  }
}

TEST(Misuse, AnImageIsARowMajorMatrixOfWholeTexels) {
  for (const Tensor& matrix : {Tensor{f32, {4}}, Tensor{f32, {0, 4}}, Tensor{f32, {2, 6}}, Tensor{bf16, {2, 4}},
                               Tensor{s4, {2, 4}}, Tensor{f8_e4m3, {2, 4}}, Tensor{u16, {2, 4}}, Tensor{f64, {2, 4}},
                               Tensor{f32, {run_time, 4}}, Tensor{f32, {4, 4}, Layout::tag("ba")}}) {
    EXPECT_THAT([&] { Image(Device::cpu(), matrix); }, is_rejected_with("Image: the matrix is"));
  }
}

}  // namespace
}  // namespace kiln::tile
