#include "tile/matrices.hpp"

#include <bit>

#include "kiln/tile/control.hpp"

namespace kiln::tile {
namespace {

using ir::Op;

constexpr int64_t square_bytes = int64_t{4} * ir::matrix_side;  // Of one row.
constexpr int first_of_a = most_squares * most_squares;
constexpr int first_of_b = first_of_a + most_squares;

void transfer(Op op, int number, DataType type, const Index& address, const Index& stride, ir::Hint hint) {
  const ir::Address split = split_address(address);
  const ir::Id start = (Index::of(split.pointer) + split.displacement).value();
  builder().add(
      {.op = op, .storage = type, .hint = hint, .arguments = {start, stride.value(), ir::none}, .immediate = number});
}

void load(const Squares& operand, int which, int number, const Index& turn) {
  transfer(Op::matrix_load, number, operand.type, operand.first[which] + turn * operand.depth_stride,
           operand.row_stride, operand.is_reused ? ir::Hint::normal : ir::Hint::distant);
}

}  // namespace

void with_matrices(const std::function<void()>& body) {
  perform(Op::matrix_begin);
  body();
  perform(Op::matrix_end);
}

void multiply_matrices(const Squares& a, const Squares& b, const Index& turns, const Index& sums,
                       const std::function<void(const Index&)>& meanwhile) {
  const auto for_each_square = [&](const auto& visit) {
    for (int row = 0; row < a.count; ++row) {
      for (int column = 0; column < b.count; ++column) visit(row, column, row * most_squares + column);
    }
  };
  for_each_square([](int, int, int square) { perform(Op::matrix_zero, square); });
  loop(turns, [&](const Index& turn) {
    // The registers are not renamed, so each is loaded as late as it can be: its last reader has had most time.
    for_each_square([&](int row, int column, int square) {
      if (column == 0) load(a, row, first_of_a + row, turn);
      if (row == 0) load(b, column, first_of_b + column, turn);
      const ir::MatrixDot product{static_cast<int16_t>(square), static_cast<int16_t>(first_of_a + row),
                                  static_cast<int16_t>(first_of_b + column), a.type, b.type};
      perform(Op::matrix_dot, std::bit_cast<int64_t>(product));
    });
    meanwhile(turn);
  });
  constexpr int64_t stride = most_squares * square_bytes;
  for_each_square([&](int row, int column, int square) {
    transfer(Op::matrix_store, square, a.type == bf16 ? f32 : s32,
             sums + row * stride * ir::matrix_side + column * square_bytes, stride, ir::Hint::normal);
  });
}

}  // namespace kiln::tile
