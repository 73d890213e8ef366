#include "codegen/opencl/writer.hpp"

#include <algorithm>
#include <numeric>

namespace kiln::codegen::opencl {

using ir::Id;
using ir::Op;
using ir::Type;

std::string_view type_name(Type type) {
  constexpr std::array<std::string_view, 11> names{"void",   "ulong", "bool",  "float", "uint", "bool",
                                                   "double", "ulong", "ulong", "uint2", "uint4"};
  return names[static_cast<size_t>(type)];
}

Writer::Writer(Outline outline, const Source& source, Names names) : outline_(std::move(outline)), source_(source) {
  for (const auto& [id, name] : program().value_names) {
    if (outline_.forms[id] == Form::statement && !outline_.owners.contains(id)) names_.emplace(id, names.unique(name));
  }
}

std::string Writer::name(Id id) const {
  if (outline_.owners.contains(id)) return name(outline_.owners.at(id));
  if (names_.contains(id)) return names_.at(id);
  return fmt::format("{}{}", ir::is_vector(program()[id].type) ? 'v' : 'i', id);
}

Expression Writer::bits(Id id) {
  return outline_.forms[id] == Form::statement ? Expression{name(id)} : compute(*this, program()[id]);
}

Expression Writer::value(Id id) {
  const Expression expression = bits(id);
  return expression.is_signed ? cast(type_name(program()[id].type), expression) : expression;
}

Expression Writer::number(Id id) {
  const ir::Node& node = program()[id];
  if (node.type == Type::u64) return value(id);
  const bool is_long = node.type == Type::index || node.type == Type::s64;
  if (!is_long && node.type != Type::s32) return bits(id);
  if (node.op == Op::constant) {
    // The lowest value has no literal: its magnitude is of a wider type.
    const bool is_lowest = node.immediate == (is_long ? INT64_MIN : INT32_MIN);
    if (is_lowest) return {is_long ? "LONG_MIN" : "INT_MIN"};
    return integer_literal(node.immediate, is_long ? "L" : "");
  }
  if (node.op == Op::splat && outline_.forms[id] != Form::statement) {
    return cast("int", (*this)[node.arguments[0]].op == Op::thread ? Expression{"lane"} : bits(node.arguments[0]));
  }
  const Expression expression = bits(id);
  return expression.is_signed ? expression : cast(is_long ? "long" : "int", expression);
}

void Writer::define(Id id, const Expression& expression) {
  line("const {} {} = {};", type_name(program()[id].type), name(id), expression.text);
}

void Writer::make_room(const ir::Node& node) {
  // With a declaration or an access round them, most lines stay within 120 columns.
  constexpr size_t room = 56;
  std::array<size_t, 3> lengths{};
  for (size_t which = 0; which < lengths.size(); ++which) {
    const Id id = node.arguments[which];
    if (id != ir::none && outline_.forms[id] == Form::inlined) lengths[which] = bits(id).text.size();
  }
  while (std::reduce(lengths.begin(), lengths.end()) > room) {
    const size_t longest = std::ranges::max_element(lengths) - lengths.begin();
    const Id id = node.arguments[longest];
    define(id, bits(id));
    outline_.forms[id] = Form::statement;
    lengths[longest] = 0;
  }
}

std::string Writer::preamble() const {
  std::string text = "#pragma OPENCL FP_CONTRACT OFF\n";
  text += source_.needs_f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\n" : "\n";
  if (!types_.empty()) text += "// Memory has no one type: what is written as bytes may be read as words.\n";
  for (const std::string& type : types_) text += type;
  for (const std::string& definition : definitions_) text += "\n" + definition;
  return text;
}

}  // namespace kiln::codegen::opencl
