// The element-wise primitives, concat and shuffle, through the public API on every device.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/errors.hpp"
#include "support/formats.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/plans.hpp"
#include "support/tensors.hpp"

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Not;
using Function = Eltwise::Function;
using Operation = Binary::Operation;
using Number = long double;
using Numbers = std::vector<Number>;
using Bytes = std::vector<std::byte>;

/// A tensor and its memory.
struct Data {
  Tensor tensor;
  Bytes bytes = Bytes(tensor.bytes(), std::byte{0x55});

  static Data of(const Tensor& tensor, const std::function<Number(const Dims&)>& value) {
    Data data{tensor};
    if (!tensor.layout.blocks().empty()) std::ranges::fill(data.bytes, std::byte{0});
    for_each_index(tensor.dims, [&](const Dims& index) {
      set_code(tensor.type, data.bytes, tensor.offset(index),
               code_of(tensor.type, converted(tensor.type, value(index))));
    });
    return data;
  }
  static Data row(DataType type, const Numbers& values) {
    return of({type, {std::ssize(values)}}, [&](const Dims& index) { return values[index[0]]; });
  }

  /// It broadcasts.
  Number at(Dims index) const {
    for (int axis = 0; axis < tensor.rank(); ++axis) index[axis] %= tensor.dims[axis];
    return value_of(tensor.type, code_at(tensor.type, bytes, tensor.offset(index)));
  }
  Numbers values() const {
    Numbers all;
    for_each_index(tensor.dims, [&](const Dims& index) { all.push_back(at(index)); });
    return all;
  }
};

/// The buffers of one call. On the CPU each ends at an unmapped page.
class Call {
 public:
  explicit Call(const Device& device) : stream_(device) { arguments.stream = stream_.handle(); }

  void* place(const Data& data) {
    if (data.bytes.empty()) return nullptr;
    if (stream_.device().kind() != Device::Kind::cpu) {
      buffers_.emplace_back(stream_.device(), std::ssize(data.bytes)).write(data.bytes, stream_);
      return buffers_.back().handle();
    }
    const std::span<std::byte> end =
        pages_.emplace_back(std::make_unique<GuardedPages>(data.bytes.size()))->bytes().last(data.bytes.size());
    std::ranges::copy(data.bytes, end.begin());
    return end.data();
  }
  std::span<const void* const> place(const std::vector<Data>& list) {
    std::vector<const void*>& handles = lists_.emplace_back();
    for (const Data& data : list) handles.push_back(place(data));
    return handles;
  }

  /// `dst` is placed, unless the arguments have one already.
  Data run(const Plan& plan, Data dst) {
    if (arguments.dst == nullptr) arguments.dst = place(dst);
    plan.run(arguments);
    if (const auto buffer = std::ranges::find(buffers_, arguments.dst, &Buffer::handle); buffer != buffers_.end()) {
      buffer->read(dst.bytes, stream_);
    } else if (!dst.bytes.empty()) {
      std::memcpy(dst.bytes.data(), arguments.dst, dst.bytes.size());
    }
    return dst;
  }

  Arguments arguments;

 private:
  Stream stream_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<GuardedPages>> pages_;
  std::vector<std::vector<const void*>> lists_;
};

/// Gaps must be as they were, and padding must be zero.
testing::AssertionResult holds(const Data& got, const std::function<Number(const Dims&)>& formula) {
  const Data wanted = Data::of(got.tensor, formula);
  const DataType type = got.tensor.type;
  for (int64_t element = 0; element < std::ssize(got.bytes) * 8 / size_in_bits(type); ++element) {
    const Number have = value_of(type, code_at(type, got.bytes, element));
    const Number want = value_of(type, code_at(type, wanted.bytes, element));
    if (have != want)
      return testing::AssertionFailure() << describe(got.tensor) << " has " << have << " at offset " << element
                                         << ", not " << want;
  }
  return testing::AssertionSuccess();
}

/// Draws problems whose results are exact in any order.
class Draws : public Random {
 public:
  using Random::Random;

  Dims dims() {
    Dims drawn(between(1, 4));
    do {
      for (int64_t& dim : drawn) dim = pick({1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 49, 64, 70, 200});
    } while (Tensor{f32, drawn}.elements() > 6000);
    return drawn;
  }
  Dims broadcast(Dims dims) {
    for (int64_t& dim : dims) dim = one_in(2) ? 1 : dim;
    return dims;
  }
  DataType type() { return one_in(4) ? pick({f64, s64, f8_e4m3, s4, s16, u8}) : pick({f32, f32, bf16, f16, s32, s8}); }

  Layout layout(const Dims& dims) {
    const int rank = static_cast<int>(dims.size());
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    if (one_in(2)) std::swap(order[between(0, rank - 1)], order.back());
    if (!one_in(3)) return Layout::blocked(order);
    if (!one_in(3)) return Layout::blocked(order, {{between(0, rank - 1), pick({4, 8, 16})}});
    Dims strides(rank);
    int64_t stride = pick({1, 1, 2});
    for (int at = rank - 1; at >= 0; --at)
      strides[order[at]] = std::exchange(stride, stride * dims[order[at]] + between(0, 2));
    return Layout::strided(strides);
  }
  /// Most tensors of a problem are alike.
  Tensor like(const Tensor& model, const Dims& dims) {
    const bool keeps_layout = model.layout.strides().empty() && !one_in(3);
    return {one_in(4) ? type() : model.type, dims, keeps_layout ? model.layout : layout(dims)};
  }
  Tensor tensor(const Dims& dims) { return {type(), dims, layout(dims)}; }
  Data data(const Tensor& tensor) {
    return Data::of(tensor, [&](const Dims&) { return between(-7, 7); });
  }

  /// Sometimes a post-op, which adds a tensor.
  std::vector<Data> addends(const Tensor& dst, PostOps& post_ops) {
    if (!one_in(3)) return {};
    std::vector<Data> inputs{data(like(dst, broadcast(dst.dims)))};
    post_ops = {add(inputs[0].tensor)};
    return inputs;
  }
};

Number total_at(const std::vector<Data>& list, const Dims& index) {
  return std::accumulate(list.begin(), list.end(), Number{0},
                         [&](Number total, const Data& data) { return total + data.at(index); });
}

Number apply(Operation operation, Number a, Number b) {
  const auto truth = [](bool holds) { return Number{holds ? 1.0 : 0.0}; };
  const std::array results{a + b,         a - b,         a * b,        a / b,         std::max(a, b), std::min(a, b),
                           truth(a == b), truth(a != b), truth(a < b), truth(a <= b), truth(a > b),   truth(a >= b)};
  return results[static_cast<int>(operation)];
}

class Maps : public testing::TestWithParam<Device> {
 protected:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }
  static bool is_cpu() { return GetParam().kind() == Device::Kind::cpu; }
  /// How many problems to draw. A GPU's driver compiles slowly, and the interpreter runs slowly.
  static int draws() { return (!is_cpu() ? 2 : GetParam().isa() == "none" ? 15 : 50) * (full_tests() ? 20 : 1); }

  template <class Description>
  static Plan plan_for(const Description& description) {
    return make_plan(description, GetParam(), {.threads = 3});
  }

  static Numbers unary(const Data& src, const Eltwise& function, DataType type) {
    const Tensor dst{type, src.tensor.dims};
    Call call(GetParam());
    call.arguments.src = call.place(src);
    return call.run(plan_for(UnaryOp{src.tensor, dst, function}), {dst}).values();
  }

  static Data binary(const Data& a, Operation operation, const Data& b, const Tensor& dst) {
    Call call(GetParam());
    call.arguments.src = call.place(a);
    call.arguments.src1 = call.place(b);
    return call.run(plan_for(BinaryOp{a.tensor, b.tensor, dst, operation}), {dst});
  }

  /// For a sum or a concat.
  template <class Description>
  static Data gather(Description description, const std::vector<Data>& sources, const std::vector<Data>& addends = {}) {
    for (const Data& source : sources) description.sources.push_back(source.tensor);
    Call call(GetParam());
    call.arguments.sources = call.place(sources);
    call.arguments.post_op_inputs = call.place(addends);
    return call.run(plan_for(description), {description.dst});
  }

  static void expect_concat(const Concat& concat, const std::vector<Data>& sources,
                            const std::vector<Data>& addends = {}) {
    EXPECT_TRUE(holds(gather(concat, sources, addends),
                      [&](const Dims& index) {
                        Dims own = index;
                        size_t which = 0;
                        for (; own[concat.axis] >= sources[which].tensor.dims[concat.axis]; ++which)
                          own[concat.axis] -= sources[which].tensor.dims[concat.axis];
                        return sources[which].at(own) * (concat.scales.empty() ? 1 : concat.scales[which]) +
                               total_at(addends, index);
                      }))
        << "along axis " << concat.axis << " from " << describe(sources[0].tensor) << " and " << sources.size() - 1
        << " more";
  }

  static void expect_shuffle(const Shuffle& shuffle, const Data& src, const std::vector<Data>& addends = {}) {
    Call call(GetParam());
    call.arguments.src = call.place(src);
    call.arguments.post_op_inputs = call.place(addends);
    const int64_t groups = src.tensor.dims[shuffle.axis] / shuffle.group_size;
    EXPECT_TRUE(holds(call.run(plan_for(shuffle), {shuffle.dst}),
                      [&](const Dims& index) {
                        Dims own = index;
                        own[shuffle.axis] =
                            index[shuffle.axis] % groups * shuffle.group_size + index[shuffle.axis] / groups;
                        return src.at(own) + total_at(addends, index);
                      }))
        << describe(src.tensor) << " along axis " << shuffle.axis << " in groups of " << shuffle.group_size;
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, Maps, testing::ValuesIn(every_device()), name_of_instance);

TEST_P(Maps, FunctionsPropagateNanAndTakeTheirLimits) {
  const Data ends = Data::row(f32, {NAN, INFINITY, -INFINITY});
  EXPECT_THAT(unary(Data::row(f32, {NAN, -1, 0, 1, INFINITY}), {Function::relu}, f32),
              ElementsAre(IsNan(), 0, 0, 1, INFINITY));
  for (const Function function : {Function::gelu_erf, Function::exp, Function::elu})
    EXPECT_THAT(unary(ends, {function}, f32), ElementsAre(IsNan(), INFINITY, 0));
  EXPECT_THAT(unary(Data::row(f16, {5, 6, 9, 12}), {Function::tanh}, f16), Each(1));
}

TEST_P(Maps, F64HasItsOwnAccuracy) {
  const Data x = Data::row(f64, {1e-9, 0.3, 2, 500});
  const Numbers exps = unary(x, {Function::exp}, f64);
  const Numbers gelus = unary(x, {Function::gelu_erf}, f64);
  for (int64_t at = 0; at < 4; ++at) {
    const Number value = x.at({at});
    EXPECT_LT(std::fabs(exps[at] / std::exp(value) - 1), 5e-16);
    EXPECT_LT(std::fabs(gelus[at] / (value * std::erfc(-value / std::sqrt(2.0L)) / 2) - 1), 1e-15);
  }
}

TEST_P(Maps, FunctionsOfIntegersAreExactAndSaturate) {
  const Data x = Data::row(s32, {-0x1p31, -16777217, 46341, 0x1p31 - 3});
  EXPECT_THAT(unary(x, {Function::abs}, s32), ElementsAre(0x1p31 - 1, 16777217, 46341, 0x1p31 - 3));
  EXPECT_THAT(unary(x, {Function::linear, 1, 5}, s32), ElementsAre(5 - 0x1p31, -16777212, 46346, 0x1p31 - 1));
  if (!is_cpu()) return;
  EXPECT_THAT(unary(x, {Function::relu}, s32), ElementsAre(0, 0, 46341, 0x1p31 - 3));
  EXPECT_THAT(unary(x, {Function::relu, 0.5}, s32), ElementsAre(-0x1p30, -8388608, 46341, 0x1p31 - 3));
  EXPECT_THAT(unary(x, {Function::square}, s32), Each(0x1p31 - 1));
  EXPECT_THAT(unary(x, {Function::clip, -2e7, INFINITY}, s64), ElementsAre(-2e7, -16777217, 46341, 0x1p31 - 3));
  EXPECT_THAT(unary(Data::row(u64, {0x1p64L - 1}), {Function::abs}, u64), ElementsAre(0x1p64L - 1));
}

TEST_P(Maps, OperationsOnIntegersAreExactAndSaturate) {
  const Numbers ends{-0x1p63L, -0x1p31L, -3, 0, 0x1p24L + 1, 0x1p31L - 1, 0x1p63L - 2, 0x1p63L - 1, 0x1p64L - 1};
  const int64_t count = std::ssize(ends);
  Draws draw(1);
  for (int turn = 0; turn < draws(); ++turn) {
    const auto type = [&] { return draw.pick({s8, u16, s32, s32, u32, s64, u64}); };
    const Data a = Data::of({type(), {count, 1}}, [&](const Dims& index) { return ends[index[0]]; });
    const Data b = Data::of({type(), {1, count}}, [&](const Dims& index) { return ends[index[1]]; });
    const Operation operation =
        draw.pick({Operation::add, Operation::sub, Operation::mul, Operation::max, Operation::eq, Operation::lt});
    EXPECT_TRUE(holds(binary(a, operation, b, {type(), {count, count}}),
                      [&](const Dims& index) { return apply(operation, a.at(index), b.at(index)); }))
        << describe(a.tensor) << ", operation " << static_cast<int>(operation) << ", " << describe(b.tensor);
  }
}

TEST_P(Maps, BinaryTakesAnyTypesLayoutsAndBroadcasts) {
  Draws draw(2);
  for (int turn = 0; turn < 2 * draws(); ++turn) {
    const Tensor dst = draw.tensor(draw.dims());
    const Data a = draw.data(draw.like(dst, draw.one_in(4) ? draw.broadcast(dst.dims) : dst.dims));
    Dims dims = draw.one_in(3) ? dst.dims : draw.broadcast(dst.dims);
    for (int axis = 0; axis < dst.rank(); ++axis) dims[axis] = a.tensor.dims[axis] == 1 ? dst.dims[axis] : dims[axis];
    const Data b = draw.data(draw.like(dst, dims));
    const Data condition = draw.data(draw.like(dst, draw.broadcast(dst.dims)));
    const Data scales = draw.data({f32, draw.broadcast(dims)});
    BinaryOp op{a.tensor, b.tensor, dst, static_cast<Operation>(draw.between(0, 11))};
    if (op.operation == Operation::div) op.condition = condition.tensor;
    if (draw.one_in(5)) op.src1_scales = {scales.tensor};
    const std::vector<Data> addends = draw.addends(dst, op.post_ops);

    Call call(GetParam());
    call.arguments.src = call.place(a);
    call.arguments.src1 = call.place(b);
    call.arguments.condition = call.place(condition);
    call.arguments.src1_scales = call.place(scales);
    call.arguments.post_op_inputs = call.place(addends);
    EXPECT_TRUE(holds(call.run(plan_for(op), {dst}),
                      [&](const Dims& index) {
                        const Number x = a.at(index);
                        const Number y = b.at(index) * (op.src1_scales ? scales.at(index) : 1);
                        return (op.condition ? (condition.at(index) != 0 ? x : y) : apply(op.operation, x, y)) +
                               total_at(addends, index);
                      }))
        << "turn " << turn << ": " << describe(a.tensor) << " with " << describe(b.tensor);
  }
}

TEST_P(Maps, ShortRowsAreRightToTheirEnds) {
  Draws draw(3);
  for (int turn = 0; turn < draws(); ++turn) {
    const Tensor dst{draw.pick({f32, bf16, s8}), {draw.between(1, 300), draw.pick({2, 3, 5, 6, 12, 49, 66})}};
    const Data a = draw.data(dst);
    const Data b = draw.data({dst.type, draw.broadcast(dst.dims)});
    EXPECT_TRUE(holds(binary(a, Operation::sub, b, dst), [&](const Dims& index) { return a.at(index) - b.at(index); }))
        << describe(b.tensor);
  }
}

TEST_P(Maps, PairsOfBf16RoundToEvenAndKeepNan) {
  const Numbers values{256, 258, -256, NAN, INFINITY, 0x1.fep127, 1};
  const Tensor tensor{bf16, {130}};
  const Data a = Data::of(tensor, [&](const Dims& index) { return values[index[0] % values.size()]; });
  const Data sums = binary(a, Operation::add, Data::row(bf16, {1}), tensor);
  for (int64_t at = 0; at < 130; ++at)
    EXPECT_TRUE(is_same_number(sums.at({at}), converted(bf16, a.at({at}) + 1))) << at;
}

TEST_P(Maps, PreluRunsInPlaceAtRunTimeDimensions) {
  const Tensor described{f32, {run_time, run_time, 3}};
  const Plan plan = plan_for(PreluOp{described, {f32, {1, 1, 3}}, described});
  Draws draw(4);
  const Data weights = draw.data({f32, {1, 1, 3}});
  for (const Dims& dims : {Dims{1, 1, 3}, Dims{0, 4, 3}, Dims{5, 7, 3}, Dims{301, 41, 3}}) {
    const Data src = draw.data({f32, dims});
    Call call(GetParam());
    call.arguments.src = call.arguments.dst = call.place(src);
    call.arguments.weights = call.place(weights);
    call.arguments.src_dims = dims;
    EXPECT_TRUE(holds(call.run(plan, src),
                      [&](const Dims& index) { return src.at(index) * (src.at(index) > 0 ? 1 : weights.at(index)); }));
  }
}

TEST_P(Maps, ASourceIsBroadcastBesideRunTimeDimensions) {
  const Plan plan = plan_for(BinaryOp{{f32, {run_time, 1}}, {f32, {1, 5}}, {f32, {run_time, 5}}, Operation::mul});
  Draws draw(5);
  const Data a = draw.data({f32, {37, 1}});
  const Data b = draw.data({f32, {1, 5}});
  Call call(GetParam());
  call.arguments.src = call.place(a);
  call.arguments.src1 = call.place(b);
  call.arguments.src_dims = a.tensor.dims;
  EXPECT_TRUE(holds(call.run(plan, {{f32, {37, 5}}}), [&](const Dims& index) { return a.at(index) * b.at(index); }));
}

TEST_P(Maps, SumTakesAnyTypesAndLayouts) {
  Draws draw(6);
  for (int turn = 0; turn < draws(); ++turn) {
    Sum sum{.dst = draw.tensor(draw.dims())};
    std::vector<Data> sources;
    for (int count = draw.between(1, 4); count > 0; --count) {
      sources.push_back(draw.data(draw.like(sum.dst, sum.dst.dims)));
      sum.scales.push_back(draw.pick({1.0F, 1.0F, -2.0F, 0.25F}));
    }
    const std::vector<Data> addends = draw.addends(sum.dst, sum.post_ops);
    EXPECT_TRUE(holds(gather(sum, sources, addends),
                      [&](const Dims& index) {
                        Number total = total_at(addends, index);
                        for (size_t which = 0; which < sources.size(); ++which)
                          total += sum.scales[which] * sources[which].at(index);
                        return total;
                      }))
        << "turn " << turn;
  }
}

TEST_P(Maps, SumAndConcatTake256Sources) {
  Draws draw(7);
  std::vector<Data> sources;
  while (sources.size() < 256) sources.push_back(draw.data({f32, {1, 5}}));
  EXPECT_TRUE(
      holds(gather(Sum{.dst = {f32, {1, 5}}}, sources), [&](const Dims& index) { return total_at(sources, index); }));
  expect_concat({.dst = {f32, {256, 5}}}, sources);
}

TEST_P(Maps, ConcatTakesAnyTypesLayoutsAndBoundaries) {
  Draws draw(8);
  for (int turn = 0; turn < 2 * draws(); ++turn) {
    Concat concat{.dst = draw.tensor(draw.dims())};
    const std::vector<Layout::Block> blocks = concat.dst.layout.blocks();
    concat.axis = blocks.empty() ? draw.between(0, concat.dst.rank() - 1) : blocks[0].axis;
    std::vector<Data> sources;
    const bool is_scaled = draw.one_in(4);
    for (int64_t rest = concat.dst.dims[concat.axis]; rest > 0;) {
      Dims dims = concat.dst.dims;
      rest -= dims[concat.axis] = draw.between(0, static_cast<int>(rest));
      sources.push_back(draw.data(draw.like(concat.dst, dims)));
      if (is_scaled) concat.scales.push_back(draw.pick({1.0F, -3.0F, 0.5F}));
    }
    const std::vector<Data> addends = draw.addends(concat.dst, concat.post_ops);
    expect_concat(concat, sources, addends);
  }
}

TEST_P(Maps, ConcatWeavesShortRows) {
  Draws draw(9);
  for (int turn = 0; turn < draws(); ++turn) {
    Concat concat{.dst = {draw.type(), {draw.between(1, 100), 0, draw.pick({1, 1, 2, 3})}}, .axis = 1};
    std::vector<Data> sources;
    for (int count = draw.between(2, 4); count > 0; --count) {
      Tensor source = concat.dst;
      concat.dst.dims[1] += source.dims[1] = draw.pick({1, 1, 2, 3, 8, 29});
      sources.push_back(draw.data(source));
    }
    const std::vector<Data> addends = draw.addends(concat.dst, concat.post_ops);
    expect_concat(concat, sources, addends);
  }
}

TEST_P(Maps, ShuffleTakesAnyTypesLayoutsAndGroups) {
  Draws draw(10);
  for (int turn = 0; turn < 2 * draws(); ++turn) {
    Shuffle shuffle{.dst = draw.tensor(draw.dims())};
    const Dims& dims = shuffle.dst.dims;
    const std::vector<Layout::Block> blocks = shuffle.dst.layout.blocks();
    shuffle.axis = blocks.empty() ? draw.between(0, shuffle.dst.rank() - 1) : blocks[0].axis;
    shuffle.group_size = std::gcd(dims[shuffle.axis], draw.pick({2, 4, 6, 21, 35}));
    shuffle.src = draw.like(shuffle.dst, dims);
    const std::vector<Data> addends = draw.addends(shuffle.dst, shuffle.post_ops);
    expect_shuffle(shuffle, draw.data(shuffle.src), addends);
  }
}

TEST_P(Maps, ElementsThatOnlyMoveKeepTheirBits) {
  Data nans{{f16, {6}}};
  for (int at = 0; at < 6; ++at) set_code(f16, nans.bytes, at, 0x7c01);
  const Data joined = gather(Concat{.dst = {f16, {12}}}, {nans, nans});
  EXPECT_EQ(code_at(f16, joined.bytes, 11), 0x7c01);

  Call call(GetParam());
  call.arguments.src = call.arguments.src1 = call.arguments.condition = call.place(nans);
  EXPECT_EQ(call.run(plan_for(Shuffle{nans.tensor, nans.tensor, -1, 2}), {nans.tensor}).bytes, nans.bytes);
  EXPECT_EQ(call.run(plan_for(BinaryOp{nans.tensor, nans.tensor, nans.tensor, {}, nans.tensor}), {nans.tensor}).bytes,
            nans.bytes);
}

TEST_P(Maps, NarrowElementsMoveToAndFromAnyAddress) {
  Draws draw(11);
  expect_concat({.dst = {f16, {9}}}, {draw.data({f16, {1}}), draw.data({f16, {8}})});
  if (GetParam().kind() == Device::Kind::opencl) return;  // It has no handle for the middle of a buffer.
  const Tensor bytes{u8, {64}};
  const Data src = draw.data({u8, {65}});
  Call call(GetParam());
  const void* const second = static_cast<const char*>(call.place(src)) + 1;
  call.arguments.sources = {&second, 1};
  EXPECT_TRUE(
      holds(call.run(plan_for(Concat{{bytes}, bytes}), {bytes}), [&](const Dims& at) { return src.at({at[0] + 1}); }));
}

TEST_P(Maps, EmptyTensorsNeedNoBuffers) {
  const Tensor empty{f32, {3, 0}};
  EXPECT_NO_THROW(plan_for(UnaryOp{empty, empty}).run({}));
  EXPECT_NO_THROW(plan_for(BinaryOp{{f32, {3, 1}}, empty, empty}).run({}));
  EXPECT_NO_THROW(plan_for(Sum{{empty, empty}, empty}).run({}));
  EXPECT_NO_THROW(plan_for(Concat{{empty, empty}, {f32, {6, 0}}}).run({}));
  EXPECT_NO_THROW(plan_for(Shuffle{empty, empty, 0, 3}).run({}));
}

TEST(MapPlans, AnyFollowsTheTensorsThatHaveLayouts) {
  const Tensor blocked{f32, {2, 20, 5}, Layout::tag("aBc16b")};
  const Tensor open{f32, {2, 20, 5}, Layout::any()};
  const Plan binary = make_plan(BinaryOp{{f32, {1, 20, 1}}, blocked, open}, Device::cpu());
  EXPECT_EQ(binary.tensor(Role::dst), blocked);
  const Plan prelu =
      make_plan(PreluOp{open, {f32, {1, 20, 5}, Layout::any()}, {f32, open.dims, Layout::tag("acb")}}, Device::cpu());
  EXPECT_EQ(prelu.tensor(Role::src).layout, Layout::tag("acb"));
  EXPECT_EQ(prelu.tensor(Role::weights).layout, Layout::tag("acb"));
  const Plan concat = make_plan(Concat{{open, blocked}, {f32, {2, 40, 5}, Layout::any()}, 1}, Device::cpu());
  EXPECT_EQ(concat.source(0), blocked);
  EXPECT_EQ(concat.tensor(Role::dst).layout, blocked.layout);
}

TEST(MapPlans, ThreadsFollowTheArithmetic) {
  RecordedParts parts(8);
  const Tensor tensor{f32, {16384}};
  const Floats src(16384);
  const auto calls_for = [&](const UnaryOp& unary) {
    result_of(make_plan(unary, Device::cpu()), {.src = src.data()});
    return parts.take();
  };
  EXPECT_THAT(calls_for({tensor, tensor, {Function::relu}}), ElementsAre());
  EXPECT_THAT(calls_for({tensor, tensor, {Function::pow, 1, 2.7F}, {gelu_erf()}}), ElementsAre(testing::Gt(2)));
}

TEST(MapPlans, LargeResultsAreRightAtAnyAlignmentAndInPlace) {
  for (const int64_t width : {8, 49}) {
    const Tensor rows{f32, {5'000'000 / width, width}};
    const Plan plan = make_plan(BinaryOp{rows, {f32, {1, width}}, rows}, Device::cpu(), {.filter = is_fast});
    const Floats row = whole_numbers(width);
    const Floats src(rows.elements(), 100);
    const GuardedPages pages(rows.bytes() + 4);
    for (const int skipped : {0, 1}) {
      float* const dst = std::bit_cast<float*>(pages.bytes().data()) + skipped;
      plan.run({.src = src.data(), .dst = dst, .src1 = row.data()});
      plan.run({.src = dst, .dst = dst, .src1 = row.data()});
      int64_t wrong = 0;
      for (size_t at = 0; at < src.size(); ++at) wrong += dst[at] == 100 + 2 * row[at % width] ? 0 : 1;
      EXPECT_EQ(wrong, 0) << width << " wide, from element " << skipped;
    }
  }
}

TEST(MapPlans, AConcatWakesItsThreadsOnce) {
  RecordedParts parts(3);
  const Floats src = noise(100 * 1001);
  const std::vector<const void*> sources(20, src.data());
  const Plan plan = make_plan(Concat{std::vector(20, Tensor{f32, {100, 1001}}), {f32, {2000, 1001}}}, Device::cpu());
  const Floats joined = result_of(plan, {.sources = sources});
  EXPECT_THAT(parts.take(), ElementsAre(3));
  for (int which = 0; which < 20; ++which)
    EXPECT_TRUE(std::equal(src.begin(), src.end(), joined.begin() + which * std::ssize(src)));
}

TEST(MapPlans, ShortRowsAreStoredAsWholeVectors) {
  const auto expect_whole = [](const auto& description) {
    const std::string assembly = make_plan(description, Device::for_target("avx2")).listing(Listing::assembly);
    EXPECT_THAT(assembly, HasSubstr("ymm"));
    for (const char* partial : {"vextractf128", "vpextrd"}) EXPECT_THAT(assembly, Not(HasSubstr(partial)));
  };
  const Tensor rows{f32, {1600, 3}};
  const Tensor column{f32, {1600, 1}};
  const Tensor longer{f32, {1600, 6}};
  expect_whole(BinaryOp{rows, {f32, {1, 3}}, rows});
  expect_whole(BinaryOp{rows, column, rows});
  expect_whole(Concat{{column, column, column}, rows, 1});
  expect_whole(Shuffle{longer, longer, 1, 2});
}

TEST(MapPlans, ErrorsNameTheAxisOrTheShapes) {
  const auto planning = [](const auto& description) { return [=] { make_plan(description, Device::cpu()); }; };
  const Tensor a{f32, {2, 6}};
  const Tensor b{f32, {4, 6}};
  EXPECT_THAT(planning(UnaryOp{a, b}), is_rejected_with("eltwise: src is 2x6 but dst is 4x6"));
  EXPECT_THAT(planning(UnaryOp{a, a, {Function::clip, 2, 1}}), is_rejected_with("clips to [2, 1]"));
  EXPECT_THAT(planning(BinaryOp{a, b, b}),
              is_rejected_with("src is 2x6 and src1 is 4x6, which do not broadcast; along axis 0"));
  EXPECT_THAT(planning(BinaryOp{a, {f32, {6}}, a}), is_rejected_with("give them one rank"));
  EXPECT_THAT(planning(BinaryOp{a, {f32, {1, 1}}, b}), is_rejected_with("so dst must be 2x6; it is 4x6"));
  EXPECT_THAT(planning(BinaryOp{{f32, {1}}, {f32, {run_time}}, {f32, {run_time}}}),
              is_rejected_with("only where src does"));
  EXPECT_THAT(planning(BinaryOp{a, a, a, {}, b}), is_rejected_with("condition is 4x6 but dst is 2x6"));
  EXPECT_THAT(planning(PreluOp{a, b, a}), is_rejected_with("weights is 4x6 but dst is 2x6"));
  EXPECT_THAT(planning(Sum{{a, b}, a}), is_rejected_with("sources[1] is 4x6 but dst is 2x6"));
  EXPECT_THAT(planning(Sum{{a, a}, a, {1}}), is_rejected_with("1 scales for 2 sources"));
  EXPECT_THAT(planning(Sum{std::vector(257, a), a}), is_rejected_with("257 sources; give from 1 to 256"));
  EXPECT_THAT(planning(Concat{{a, a}, b, 2}), is_rejected_with("axis is 2, but dst is 4x6"));
  EXPECT_THAT(planning(Concat{{a, a}, b, 1}), is_rejected_with("may differ only along axis 1"));
  EXPECT_THAT(planning(Concat{{a}, b, 0}), is_rejected_with("along axis 0 the sources add up to 2"));
  EXPECT_THAT(planning(Shuffle{a, a, -3}), is_rejected_with("axis is -3"));
  EXPECT_THAT(planning(Shuffle{a, a, 1, 4}), is_rejected_with("divisor of axis 1, which is 6"));
}

}  // namespace
}  // namespace kiln
