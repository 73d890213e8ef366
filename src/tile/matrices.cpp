#include "tile/matrices.hpp"

#include <bit>

#include "ir/products.hpp"
#include "kiln/tile/control.hpp"

namespace kiln::tile {
namespace {

using ir::Op;

constexpr int64_t square_bytes = int64_t{4} * ir::matrix_side;  // Of one row.
constexpr int first_of_a = most_squares * most_squares;
constexpr int first_of_b = first_of_a + most_squares;

void transfer(Op op, int number, DataType type, const Index& address, const Index& stride, ir::Hint hint) {
  builder().add({.op = op,
                 .storage = type,
                 .hint = hint,
                 .arguments = {address.value(), stride.value(), ir::none},
                 .immediate = number});
}

void load_square(const Squares& operand, int which, int number, const Index& offset) {
  transfer(Op::matrix_load, number, operand.type, operand.first[which] + offset, operand.row_stride,
           operand.is_reused ? ir::Hint::normal : ir::Hint::distant);
}

/// Visits the row, the column and the register of each square of sums.
void for_each_square(const MatrixProduct& product, const std::function<void(int, int, int)>& visit) {
  const auto visit_row = [&](int row) {
    visit(row, 0, row * most_squares);
    if_(product.b.has_second, [&] { visit(row, 1, row * most_squares + 1); });
  };
  visit_row(0);
  if_(product.a.has_second, [&] { visit_row(1); });
}

void transfer_sums(const MatrixProduct& product, Op op, const Index& address) {
  constexpr int64_t stride = most_squares * square_bytes;
  for_each_square(product, [&](int row, int column, int square) {
    transfer(op, square, product.a.type == bf16 ? f32 : s32,
             address + row * stride * ir::matrix_side + column * square_bytes, stride, ir::Hint::normal);
  });
}

}  // namespace

void with_matrices(const std::function<void()>& body, int rows, int depth) {
  int64_t shapes = 0;
  for (int number = 0; number < ir::matrix_registers; ++number) {
    const bool is_of_a = number >= first_of_a && number < first_of_b;
    shapes |= ir::MatrixShape{number < first_of_b ? rows : depth, is_of_a ? depth : ir::matrix_side}.bits(number);
  }
  perform(Op::matrix_begin, shapes);
  body();
  perform(Op::matrix_end);
}

void MatrixProduct::zero() const {
  for_each_square(*this, [](int, int, int square) { perform(Op::matrix_zero, square); });
}

void MatrixProduct::load(const Index& sums) const { transfer_sums(*this, Op::matrix_load, sums); }

void MatrixProduct::store(const Index& sums) const { transfer_sums(*this, Op::matrix_store, sums); }

void MatrixProduct::add(const Index& a_offset, const Index& b_offset) const {
  // The registers are not renamed, so each is loaded as late as it can be: its last reader has had most time.
  for_each_square(*this, [&](int row, int column, int square) {
    if (column == 0) load_square(a, row, first_of_a + row, a_offset);
    if (row == 0) load_square(b, column, first_of_b + column, b_offset);
    const ir::MatrixDot product{static_cast<int16_t>(square), static_cast<int16_t>(first_of_a + row),
                                static_cast<int16_t>(first_of_b + column), a.type, b.type};
    perform(Op::matrix_dot, std::bit_cast<int64_t>(product));
  });
}

}  // namespace kiln::tile
