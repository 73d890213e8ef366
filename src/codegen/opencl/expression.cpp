#include "codegen/opencl/expression.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>

namespace kiln::codegen::opencl {
namespace {

Binding binding_of(std::string_view symbol) {
  if (symbol == "*" || symbol == "/" || symbol == "%") return Binding::product;
  if (symbol == "+" || symbol == "-") return Binding::sum;
  if (symbol == "==" || symbol == "!=" || symbol == "<" || symbol == "<=") return Binding::comparison;
  return symbol == "&&" ? Binding::conjunction : symbol == "||" ? Binding::disjunction : Binding::bits;
}

Binding loosest_operand_of(Binding binding) {
  if (binding == Binding::sum) return Binding::product;
  if (binding == Binding::comparison) return Binding::sum;
  return binding >= Binding::conjunction ? Binding::comparison : Binding::prefix;
}

Expression number(std::string text) {
  const Binding binding = text.starts_with('-') ? Binding::prefix : Binding::primary;
  return {std::move(text), binding};
}

}  // namespace

std::string within(Binding loosest, const Expression& expression) {
  return expression.binding > loosest ? "(" + expression.text + ")" : expression.text;
}

Expression prefix(std::string_view symbol, const Expression& operand) {
  return {std::string(symbol) + within(Binding::prefix, operand), Binding::prefix};
}

Expression cast(std::string_view type, const Expression& operand) {
  return {fmt::format("({}){}", type, within(Binding::prefix, operand)), Binding::prefix,
          type == "int" || type == "long"};
}

Expression infix(const Expression& a, std::string_view symbol, const Expression& b) {
  const Binding binding = binding_of(symbol);
  const Binding loosest = loosest_operand_of(binding);
  const bool continues = a.binding == binding && binding != Binding::comparison && binding != Binding::bits;
  const bool associates = b.binding == binding && binding >= Binding::conjunction;
  return {fmt::format("{} {} {}", continues ? a.text : within(loosest, a), symbol,
                      associates ? b.text : within(loosest, b)),
          binding};
}

Expression choice(const Expression& condition, const Expression& if_true, const Expression& if_false) {
  return {fmt::format("{} ? {} : {}", within(Binding::disjunction, condition), within(Binding::sum, if_true),
                      within(Binding::sum, if_false)),
          Binding::choice};
}

Expression integer_literal(int64_t value, std::string_view suffix) {
  return number(fmt::format("{}{}", value, suffix));
}

Expression float_literal(float value) {
  if (std::isinf(value)) return number(value < 0 ? "-INFINITY" : "INFINITY");
  if (std::isnan(value)) return {fmt::format("as_float({:#x}U)", std::bit_cast<uint32_t>(value))};
  const std::string digits = fmt::format("{}", value);
  return number(digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f"));
}

Expression double_literal(double value) {
  if (!std::isfinite(value)) return {fmt::format("as_double({:#x}UL)", std::bit_cast<uint64_t>(value))};
  const std::string digits = fmt::format("{}", value);
  return number(digits + (digits.find_first_of(".e") == std::string::npos ? ".0" : ""));
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '\\' && letter != '"' && letter != '?';
    literal += is_plain ? std::string(1, letter) : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  return literal + '"';
}

}  // namespace kiln::codegen::opencl
