// Pieces of C, put together with the brackets that they need, and those that a reader wants.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::codegen::opencl {

/// From the tightest to the loosest. Shifts and bit operations are one level, which is always bracketed.
enum class Binding : uint8_t { primary, prefix, product, sum, comparison, bits, conjunction, disjunction, choice };

struct Expression {
  std::string text;
  Binding binding = Binding::primary;
  bool is_signed = false;  ///< It is an int or a long.
};

/// Its text, in brackets if it is looser than `loosest`.
std::string within(Binding loosest, const Expression& expression);

Expression prefix(std::string_view symbol, const Expression& operand);
Expression cast(std::string_view type, const Expression& operand);
Expression infix(const Expression& a, std::string_view symbol, const Expression& b);
Expression choice(const Expression& condition, const Expression& if_true, const Expression& if_false);

Expression integer_literal(int64_t value, std::string_view suffix = "");
Expression float_literal(float value);
Expression double_literal(double value);
std::string string_literal(std::string_view text);

}  // namespace kiln::codegen::opencl
