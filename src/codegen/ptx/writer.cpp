#include "codegen/ptx/writer.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Type;

struct Bank {
  std::string_view prefix;
  std::string_view type;
};
constexpr std::array banks{Bank{"%i", "b64"}, Bank{"%v", "b32"}, Bank{"%p", "pred"}};

int bank_of(Type type) {
  return type == Type::index || ir::is_wide(type) ? 0 : type == Type::flag || type == Type::mask ? 2 : 1;
}

}  // namespace

std::string_view bits_type(Type type) { return banks[bank_of(type)].type; }

std::string Writer::whole(ir::Id id) const {
  if (values_[id].size() == 1) return operand(id);
  std::string text;
  for (const Operand& word : values_[id]) text += (text.empty() ? "{" : ", ") + word;
  return text + "}";
}

Operand Writer::fresh(Type type) {
  const auto given = program_.value_names.find(subject_);
  if (given == program_.value_names.end() || program_[subject_].type != type) {
    return fmt::format("{}{}", banks[bank_of(type)].prefix, numbered_[bank_of(type)]++);
  }
  Operand name = "%" + names_.unique(given->second);
  named_.line(".reg .{} {};", bits_type(type), name);
  return name;
}

void Writer::allocate(ir::Id id) {
  work_on(id);
  const Type type = program_[id].type;
  values_[id].resize(type == Type::quad ? 4 : type == Type::pair ? 2 : 1);
  for (Operand& word : values_[id]) word = fresh(type);
}

void Writer::move(Type type, const Operand& to, const Operand& from) {
  if (to != from) line("mov.{} {}, {};", bits_type(type), to, from);
}

Operand Writer::copy(Type type, const Operand& from) {
  return compute(type, fmt::format("mov.{}", bits_type(type)), from);
}

std::string Writer::globals() const {
  std::string text;
  for (const auto& [name, declaration] : globals_) text += declaration + "\n\n";
  return text;
}

std::string Writer::registers() const {
  Text text;
  for (size_t bank = 0; bank < banks.size(); ++bank) {
    if (numbered_[bank] > 0) text.line(".reg .{} {}<{}>;", banks[bank].type, banks[bank].prefix, numbered_[bank]);
  }
  text.line(".reg .b32 %lane;");
  text.line(".reg .b16 %half;");
  return text.string() + named_.string();
}

}  // namespace kiln::codegen::ptx
