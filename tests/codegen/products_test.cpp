// The operations on words of several numbers and on matrix registers: what each means, and that each target's
// instructions agree with the interpreter.
#include <gmock/gmock.h>

#include "codegen/compile.hpp"
#include "support/programs.hpp"
#include "support/random.hpp"
#include "tile/matrices.hpp"

namespace kiln::tile {
namespace {

using ir::Op;
using SignedWords = std::vector<int32_t>;

/// Applies the node to as many vectors of the input as it takes, and writes one.
ir::Program lane_program(const Target& target, ir::Node node, std::initializer_list<Type> arguments) {
  return trace("fields", target, [&] {
    int64_t which = 0;
    for (const Type type : arguments) {
      node.arguments[which] = load_registers(parameter(0) + 64 * which, {}, type == Type::f32 ? f32 : s32).values()[0];
      ++which;
    }
    store_registers(parameter(1), {{}, {builder().add(node)}}, node.type == Type::f32 ? f32 : s32);
  });
}

ir::Program dot_program(const Target& target, const DotInstruction& dot) {
  const Type sums = dot.accumulator == f32 ? Type::f32 : Type::s32;
  return lane_program(target, {.op = Op::dot, .type = sums, .storage = dot.a, .immediate = static_cast<int>(dot.b)},
                      {Type::s32, Type::s32, sums});
}

/// Adds the product of two squares of the input to a third.
ir::Program matrix_program(const Target& target, const DotInstruction& dot, int rows = 16, int depth = 16) {
  return trace("matrices", target, [&] {
    const auto square = [](const Index& address, DataType type) {
      return Squares{{address, address}, Index(0) != 0, 64, 0, type, type != s8};
    };
    const MatrixProduct product{square(parameter(0), dot.a), square(parameter(0) + 1024, dot.b)};
    with_matrices(
        [&] {
          product.load(parameter(0) + 2048);
          product.add(0);
          product.store(parameter(1));
        },
        rows, depth);
  });
}

std::vector<ir::Program> programs_for(const Target& target) {
  std::vector<ir::Program> programs{
      lane_program(target, {.op = Op::lookup, .type = Type::f32}, {Type::f32, Type::s32})};
  for (const int which : {0, 1}) {
    for (const DataType type : {s8, u8})
      programs.push_back(lane_program(
          target, {.op = Op::widen_fields, .type = Type::s32, .storage = type, .immediate = which}, {Type::s32}));
  }
  if (target.stores_bf16)
    programs.push_back(lane_program(target, {.op = Op::to_bf16, .type = Type::s32}, {Type::f32, Type::f32}));
  for (const DataType type : {s4, u4, f4_e2m1}) {
    for (int which = 0; which < 4 && target.stores_bf16; ++which)
      programs.push_back(lane_program(
          target, {.op = Op::widen_fields, .type = Type::s32, .storage = type, .immediate = which}, {Type::s32}));
  }
  for (const DotInstruction& dot : target.dots) {
    if (dot.depth > 1) programs.push_back(dot_program(target, dot));
  }
  // Matrix registers add floats in an order of their own.
  for (const DotInstruction& dot : target.matrix_dots) {
    if (dot.accumulator != s32) continue;
    programs.push_back(matrix_program(target, dot));
    programs.push_back(matrix_program(target, dot, 13, 7));
  }
  return programs;
}

SignedWords run(const ir::Program& program, Target target, BackEnd back_end, SignedWords input) {
  target.back_end = back_end;
  input.resize(1024);
  SignedWords output(512);
  const std::array parameters{address_of(input.data()), address_of(output.data())};
  CompiledKernel(program, target).run({parameters.data()});
  return output;
}

int32_t first_lane_of_dot(DataType a, DataType b, uint32_t left, uint32_t right, int32_t sum) {
  const Target& target = target_named("avx512_bf16");
  SignedWords input(48);
  std::tie(input[0], input[16], input[32]) = std::tuple(left, right, sum);
  return run(dot_program(target, {a, b, a == bf16 ? f32 : s32, 2, 1}), target, BackEnd::interpreter, input)[0];
}

TEST(Dot, AddsTheProductsOfAWordsFields) {
  EXPECT_EQ(first_lane_of_dot(u8, s8, 0xff020304, 0x80ff0501, 7), 7 + 255 * -128 - 2 + 15 + 4);
  EXPECT_EQ(first_lane_of_dot(s8, u8, 0xff020304, 0x80ff0501, 7), 7 - 128 + 2 * 255 + 15 + 4);
  EXPECT_EQ(first_lane_of_dot(s16, s16, 0xfffe0003, 0x01008000, 1), 1 - 512 - 3 * 32768);
  // 2 * -1.5 + 3 * 0.5 + 1
  EXPECT_EQ(first_lane_of_dot(bf16, bf16, 0x40004040, 0xbfc03f00, 0x3f800000), std::bit_cast<int32_t>(-0.5F));
}

TEST(Products, EveryTargetEncodesAndListsItsOwn) {
  for (const Target& target : known_targets().first(known_targets().size() - 1)) {
    for (const ir::Program& program : programs_for(target))
      EXPECT_FALSE(codegen::compile(program, target).bytes.empty());
  }
  const Target& amx = target_named("amx");
  EXPECT_THAT(codegen::listing(matrix_program(amx, amx.matrix_dots[0]), amx),
              testing::ContainsRegex("ldtilecfg.*tdpbf16ps tmm0.0:f32, tmm4.0:bf16, tmm6.0:bf16.*tilerelease"));
}

TEST(Products, TheHostsInstructionsAgreeWithTheInterpreter) {
  Random random(1);
  for (const Target& target : host_targets().first(host_targets().size() - 1)) {
    for (const ir::Program& program : programs_for(target)) {
      for (int turn = 0; turn < 50; ++turn) {
        // Where the words are floats, none is a NaN, whose bits are the chip's to choose.
        const bool has_floats =
            count_of(program, Op::to_bf16) > 0 || std::ranges::count(program.nodes, bf16, &ir::Node::storage) > 0;
        SignedWords input(1024);
        for (int32_t& word : input) word = static_cast<int32_t>(random.bits() & (has_floats ? 0xbfffbfff : 0xffffffff));
        ASSERT_EQ(run(program, target, target.back_end, input), run(program, target, BackEnd::interpreter, input))
            << target.name << '\n'
            << to_string(program);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::tile
