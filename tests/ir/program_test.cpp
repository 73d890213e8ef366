// The printer and the verifier, on one program that has every kind of region.
#include "ir/program.hpp"

#include <gmock/gmock.h>

#include <functional>

#include "ir/semantics.hpp"
#include "ir/verifier.hpp"
#include "support/errors.hpp"

namespace kiln::ir {
namespace {

/// The example's nodes, in order.
enum Name : uint8_t {
  pointer,
  half,
  low_lanes,
  counter,
  carried,
  loaded,
  sum,
  loop_end,
  total,
  halved,
  condition,
  first_region,
  shuffled,
  second_region,
  root,
  branch_end,
  merged,
  stored,
};

Node node(Op op, Type type, Id a = none, Id b = none, Id c = none) {
  return {.op = op, .type = type, .arguments = {a, b, c}};
}

Program example() {
  Program program{
      .name = "example",
      .lanes = 4,
      .nodes = {node(Op::parameter, Type::index), node(Op::constant, Type::f32), node(Op::constant, Type::mask),
                node(Op::loop, Type::index, pointer), node(Op::carry, Type::f32, half, sum),
                node(Op::load, Type::f32, pointer, low_lanes), node(Op::add, Type::f32, carried, loaded),
                node(Op::end_loop, Type::nothing, counter), node(Op::result, Type::f32, carried),
                node(Op::shift_right, Type::index, pointer), node(Op::less, Type::flag, halved, pointer),
                node(Op::if_, Type::nothing, condition), node(Op::shuffle, Type::f32, total, half),
                node(Op::else_, Type::nothing, first_region), node(Op::sqrt, Type::f32, total),
                node(Op::end_if, Type::nothing, second_region), node(Op::merge, Type::f32, shuffled, root),
                node(Op::store, Type::nothing, pointer, none, merged)},
      .patterns = {{3, any_lane, 4, 0}}};
  program.nodes[half].immediate = bits_of(0.5F);
  program.nodes[low_lanes].immediate = 0b0111;
  program.nodes[loaded].storage = f16;
  program.nodes[loaded].immediate = -8;
  program.nodes[halved].immediate = 1;
  program.nodes[stored].hint = Hint::distant;
  return program;
}

TEST(Printer, ShowsRegionsTypesAndImmediates) {
  EXPECT_EQ(to_string(example()), R"(kernel example (4 lanes)
  %0:index = parameter 0
  %1:f32 = constant 0.5
  %2:mask = constant 0x7
  %3:index = loop %0
    %4:f32 = carry %1 %6
    %5:f32 = load.f16 %0 %2 -8
    %6:f32 = add %4 %5
  end_loop
  %8:f32 = result %4
  %9:index = shift_right %0 1
  %10:flag = less %9 %0
  if %10
    %12:f32 = shuffle %8 %1 [3 _ 4 0]
  else
    %14:f32 = sqrt %8
  end_if
  %16:f32 = merge %12 %14
  store.f32.distant %0 %16 +0
)");
}

TEST(AsComment, KeepsPlainText) {
  EXPECT_EQ(as_comment(""), "");
  EXPECT_EQ(as_comment("is x[0] > {y} * 2? ~100%"), "is x[0] > {y} * 2? ~100%");
}

TEST(AsComment, EscapesWhatWouldEndTheLineOrJoinTheNext) {
  EXPECT_EQ(as_comment(std::string_view("a\n\r\0b", 5)), R"(a\x0a\x0d\x00b)");
  EXPECT_EQ(as_comment("é\x7f"), R"(\xc3\xa9\x7f)");
  EXPECT_EQ(as_comment("end\\"), R"(end\x5c)");
  EXPECT_EQ(as_comment("?\?\?/"), R"(?\x3f?/)");
}

void expect_fault(const std::string& words, const std::function<void(Program&)>& damage) {
  Program program = example();
  damage(program);
  EXPECT_THAT([&] { verify(program); }, fails_with(Error::Kind::internal, words));
}

auto argument(Name user, int which, Id value) {
  return [=](Program& program) { program.nodes[user].arguments[which] = value; };
}

template <class Field, class Value>
auto field(Name owner, Field Node::* member, Value value) {
  return [=](Program& program) { program.nodes[owner].*member = value; };
}

auto replacement(Name replaced, const Node& with) {
  return [=](Program& program) { program.nodes[replaced] = with; };
}

TEST(Verifier, AcceptsASoundProgram) { EXPECT_NO_THROW(verify(example())); }

TEST(Verifier, NamesTheKernelAndTheNode) { expect_fault("kernel example at %6", argument(sum, 1, pointer)); }

TEST(Verifier, RejectsWrongTypes) {
  expect_fault("wrong result type", field(root, &Node::type, Type::s32));
  expect_fault("wrong argument type", argument(sum, 0, pointer));
  expect_fault("wrong argument type", argument(counter, 0, half));
  expect_fault("wrong argument type", argument(condition, 1, half));
  expect_fault("wrong argument type", argument(first_region, 0, low_lanes));
  expect_fault("wrong argument type", argument(loaded, 1, half));
  expect_fault("wrong argument type", argument(stored, 2, low_lanes));
  expect_fault("wrong argument type", argument(carried, 1, counter));
  expect_fault("wrong argument type", replacement(root, node(Op::select, Type::f32, condition, half, total)));
}

TEST(Verifier, RejectsWrongNumbersOfArguments) {
  expect_fault("an argument is missing", argument(sum, 1, none));
  expect_fault("an argument is missing", argument(sum, 0, 1000));
  expect_fault("too many arguments", argument(root, 1, half));
}

TEST(Verifier, RejectsStorageThatTheValueCannotHave) {
  for (const DataType storage : {bf16, s32, s8, u8}) {
    expect_fault("value and storage do not match", field(loaded, &Node::storage, storage));
  }
  expect_fault("value and storage do not match", field(stored, &Node::storage, u8));
}

TEST(Verifier, RejectsImmediatesOutOfRange) {
  expect_fault("the shift is out of range", field(halved, &Node::immediate, 64));
  expect_fault("the shift is out of range", field(halved, &Node::immediate, -1));
  expect_fault("the displacement is out of range", field(loaded, &Node::immediate, 1 << 30));
  expect_fault("the displacement is out of range", field(stored, &Node::immediate, -(1 << 30)));
  expect_fault("no such pattern", field(shuffled, &Node::immediate, 1));
  expect_fault("a lane that does not exist", [](Program& program) { program.patterns[0][0] = 8; });
}

TEST(Verifier, RejectsValuesOutOfScope) {
  expect_fault("a value is out of scope", argument(sum, 1, sum));
  expect_fault("a value is out of scope", argument(sum, 1, total));
  expect_fault("a value is out of scope", argument(stored, 2, carried));
  expect_fault("a value is out of scope", argument(halved, 0, counter));
  expect_fault("a value is out of scope", argument(root, 0, shuffled));
  expect_fault("a carry's next value is out of scope", argument(carried, 1, total));
  expect_fault("start outside", argument(carried, 0, loaded));
  expect_fault("a merged value is out of scope", argument(merged, 0, root));
  expect_fault("a merged value is out of scope", argument(merged, 1, shuffled));
  expect_fault("a merged value is out of scope", argument(merged, 1, sum));
}

TEST(Verifier, RejectsMisplacedCarriesResultsAndMerges) {
  expect_fault("a carry must follow its loop", replacement(sum, node(Op::carry, Type::f32, half, half)));
  expect_fault("a result must follow", replacement(root, node(Op::result, Type::f32, carried)));
  expect_fault("a result must follow", argument(total, 0, sum));
  expect_fault("a merge must follow its branch", replacement(total, node(Op::merge, Type::f32, half, half)));
}

/// The example, with a loop that tests a flag. The flag takes the place of the mask.
void make_loop_test(Program& program) {
  program.nodes[low_lanes].type = Type::flag;
  program.nodes[loaded].arguments[1] = none;
  program.nodes[counter].arguments[0] = low_lanes;
  program.nodes[loop_end].arguments[1] = low_lanes;
}

TEST(Verifier, WantsALoopToCountOrToTestAtBothEnds) {
  Program testing_loop = example();
  make_loop_test(testing_loop);
  EXPECT_NO_THROW(verify(testing_loop));
  const auto then = [](const auto& damage) {
    return [=](Program& program) {
      make_loop_test(program);
      damage(program);
    };
  };
  expect_fault("at both ends", then(argument(loop_end, 1, none)));
  expect_fault("at both ends", then(argument(counter, 0, pointer)));
  expect_fault("wrong argument type", then(argument(loop_end, 1, pointer)));
  expect_fault("a loop's condition is out of scope", then(argument(loop_end, 1, condition)));
}

/// Adds a last node. The program has one text.
auto appended(Node last, int64_t immediate = 0) {
  last.immediate = immediate;
  return [=](Program& program) {
    program.texts = {"text"};
    program.nodes.push_back(last);
  };
}

TEST(Verifier, KnowsTheLimitsOfTextsAxesAndAtomics) {
  const auto expect_limit = [](const Node& last, int64_t limit, const std::string& words) {
    Program program = example();
    appended(last, limit - 1)(program);
    EXPECT_NO_THROW(verify(program)) << words;
    expect_fault(words, appended(last, limit));
    expect_fault(words, appended(last, -1));
  };
  expect_limit(node(Op::comment, Type::nothing), 1, "no such text");
  expect_limit(node(Op::print, Type::nothing, half, pointer), 1, "no such text");
  expect_limit(node(Op::block_position, Type::index), 3, "no such axis");
  expect_limit(node(Op::block_count, Type::index), 3, "no such axis");
  expect_limit(node(Op::atomic, Type::f32, pointer, low_lanes, half), static_cast<int>(Atomic::add) + 1,
               "no such atomic");
}

TEST(Verifier, RejectsWrongTypesInAKernelsOwnOperations) {
  expect_fault("wrong result type", appended(node(Op::parameter, Type::mask)));
  expect_fault("wrong result type", appended(node(Op::exit, Type::index)));
  expect_fault("wrong argument type", appended(node(Op::widen, Type::index, half)));
  expect_fault("wrong argument type", appended(node(Op::compare_exchange, Type::index, pointer, pointer, half)));
  expect_fault("wrong argument type", appended(node(Op::atomic, Type::s32, pointer, none, half)));
  expect_fault("wrong argument type", appended(node(Op::print, Type::nothing, low_lanes, pointer)));
  expect_fault("wrong argument type", appended(node(Op::load_texel, Type::quad, pointer)));
}

TEST(Verifier, RejectsRegionsThatDoNotNest) {
  expect_fault("regions do not nest", argument(branch_end, 0, first_region));
  expect_fault("regions do not nest", argument(second_region, 0, counter));
  expect_fault("regions do not nest", field(loop_end, &Node::op, Op::end_if));
  expect_fault("a region is still open", [](Program& program) { program.nodes.resize(loop_end); });
}

}  // namespace
}  // namespace kiln::ir
