// The operations on words of several numbers and on matrix registers: what each means, and that each target's
// instructions agree with the interpreter.
#include <gmock/gmock.h>

#include "codegen/compile.hpp"
#include "support/programs.hpp"
#include "support/random.hpp"
#include "tile/block.hpp"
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
  const Op op = dot.accumulator == f16 ? Op::fma_halves : dot.side == 2 ? Op::dot_square : Op::dot;
  return lane_program(target, {.op = op, .type = sums, .storage = dot.a, .immediate = static_cast<int>(dot.b)},
                      {Type::s32, Type::s32, sums});
}

/// The same, where one factor is a word that is broadcast.
ir::Program broadcast_dot_program(const Target& target, const DotInstruction& dot, int broadcast) {
  ir::Program program = dot_program(target, dot);
  const ir::Node& node = *std::ranges::find(program.nodes, Op::dot, &ir::Node::op);
  program.nodes[node.arguments[broadcast]].op = Op::load_splat;
  return program;
}

/// Repeats neighbouring words along the lanes, as the rows of `dot_square` are. Only `wanted` lanes matter.
ir::Program neighbours_program(const Target& target, int words, int wanted) {
  return trace("neighbours", target, [&] {
    std::vector<ir::Id> splats;
    for (int word = 0; word < words; ++word)
      splats.push_back(
          access({.op = Op::load_splat, .type = Type::s32, .storage = s32}, parameter(0) + 4 * (3 + word)));
    const auto blend = [&](ir::Id a, ir::Id b, int bit) {
      ir::Pattern pattern;
      pattern.fill(ir::any_lane);
      for (int lane = 0; lane < wanted; ++lane)
        pattern[lane] = static_cast<int8_t>(lane + (lane & bit ? target.lanes : 0));
      return builder().shuffle(a, b, pattern);
    };
    const ir::Id pair = blend(splats[0], splats[1], 1);
    const ir::Id all = words == 2 ? pair : blend(pair, blend(splats[2], splats[3], 1), 2);
    access({.op = Op::store, .storage = s32, .arguments = {ir::none, first_lanes(wanted), all}}, parameter(1));
  });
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
    if (dot.depth == 1 || (dot.side == 2 && dot.a == s8 && dot.b == u8)) continue;
    programs.push_back(dot_program(target, dot));
    if (dot.accumulator == f16)
      programs.push_back(lane_program(target, {.op = Op::from_f16, .type = Type::f32}, {Type::s32}));
    for (int which = 0; which < 2 && count_of(programs.back(), Op::dot) > 0; ++which)
      programs.push_back(broadcast_dot_program(target, dot, which));
  }
  for (const int words : {2, 4}) {
    for (const int wanted : {words, target.lanes}) programs.push_back(neighbours_program(target, words, wanted));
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

TEST(Dot, ASquareHasTwoLinesOfEachFactor) {
  const Target& target = target_named("neon_i8mm");
  SignedWords input(48);
  std::ranges::copy(std::array{1, 2, 3, 4}, input.begin());
  std::ranges::copy(std::array{5, 6, 7, 8}, input.begin() + 16);
  input[33] = 100;
  const SignedWords sums = run(dot_program(target, {s8, s8, s32, 8, 1, 2, 2}), target, BackEnd::interpreter, input);
  EXPECT_THAT(std::span(sums).first(4), testing::ElementsAre(5 + 12, 107 + 16, 15 + 24, 21 + 32));
}

/// Where the words are floats, none is a NaN, whose bits are the chip's to choose. Arm's chips round sums of bf16
/// their own way and keep subnormals, so there the numbers are short, and their sums exact.
uint32_t word_for(const ir::Program& program, const Target& target, Random& random) {
  const auto bits = static_cast<uint32_t>(random.bits());
  const bool has_bf16 =
      count_of(program, Op::to_bf16) > 0 || std::ranges::count(program.nodes, bf16, &ir::Node::storage) > 0;
  if (has_bf16 && target.back_end == BackEnd::a64) {
    return count_of(program, Op::to_bf16) > 0 ? (bits & 0xbfffffff) | 0x00800000 : (bits & 0x80708070) | 0x3f803f80;
  }
  return has_bf16 || count_of(program, Op::fma_halves) + count_of(program, Op::from_f16) > 0 ? bits & 0xbfffbfff : bits;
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
        SignedWords input(1024);
        for (int32_t& word : input) word = static_cast<int32_t>(word_for(program, target, random));
        ASSERT_EQ(run(program, target, target.back_end, input), run(program, target, BackEnd::interpreter, input))
            << target.name << '\n'
            << to_string(program);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::tile
