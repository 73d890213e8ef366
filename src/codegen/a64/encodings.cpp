#include "codegen/a64/encodings.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

#include "codegen/a64/back_end.hpp"
#include "core/check.hpp"

namespace kiln::codegen::a64 {
namespace {

constexpr bool is_among(char kind, std::string_view kinds) { return kinds.find(kind) != std::string_view::npos; }

/// `text` is what stands between the angle brackets.
constexpr Field parse_field(std::string_view text, char prefix) {
  Field field{.kind = text[0], .prefix = prefix};
  if (is_among(field.kind, "dDnam"))
    field.pieces[0] = {field.kind == 'n' ? 5 : field.kind == 'a' ? 10 : field.kind == 'm' ? 16 : 0, 5};
  if (field.kind == 'g') field.pieces[0] = {10, 3};
  if (field.kind == 'T') field.pieces[0] = {22, 2};
  int which = 0;
  for (const char letter : text.substr(1)) {
    if (letter == ':' || letter == ',') {
      ++which;
    } else {
      int& number = which % 2 == 0 ? field.pieces[which / 2].low : field.pieces[which / 2].width;
      number = 10 * number + (letter - '0');
    }
  }
  return field;
}

constexpr Encoding parse(Encoding encoding) {
  const std::string_view syntax = encoding.syntax;
  auto next = encoding.fields.begin();
  for (size_t open = syntax.find('<'); open != std::string_view::npos; open = syntax.find('<', open + 1)) {
    const char prefix = syntax.substr(open - 2, 2) == "[x" ? '[' : syntax[open - 1];
    const Field field = parse_field(syntax.substr(open + 1, syntax.find('>', open) - open - 1), prefix);
    const bool is_repeated =
        is_among(field.kind, "DTtV") && std::ranges::count(encoding.fields, field.kind, &Field::kind) > 0;
    if (!is_repeated) *next++ = field;
    encoding.in_place = encoding.in_place || field.kind == 'D';
  }
  return encoding;
}

#define KILN_ROW(name, bits, sizes, syntax) parse({#name, bits, sizes, syntax}),
constexpr std::array table{KILN_A64_OPCODES(KILN_ROW)};
#undef KILN_ROW

/// What the field holds for a number, if it can.
std::optional<uint64_t> fitted(const Field& field, int64_t number, int unit = 1) {
  const int64_t least = is_among(field.kind, "SBsj") ? -(int64_t{1} << (field.width() - 1)) : 0;
  const int64_t units = number / unit;
  if (number % unit != 0 || units < least || units - least >= int64_t{1} << field.width()) return std::nullopt;
  return static_cast<uint64_t>(units);
}

std::optional<uint64_t> displacement(const Field& field, const Operand& memory) {
  return fitted(field, memory.number, field.kind == 'B' ? 1 : memory.bytes);
}

std::optional<uint64_t> register_number(const Field& field, const Operand& operand) {
  if (field.prefix == '[') {
    if (!operand.in_memory()) return std::nullopt;
    const bool is_own = operand.kind == Operand::Kind::memory;
    return general_registers.at(is_own ? operand.id : operand.kind == Operand::Kind::pool ? pool_base : stack_pointer);
  }
  const Bank bank = is_among(field.prefix, "xw") ? Bank::general : field.prefix == 'p' ? Bank::mask : Bank::vector;
  const int count = bank == Bank::general ? general_registers.size() : bank == Bank::mask ? all_true + 1 : 32;
  if (operand.kind != Operand::Kind::reg || operand.bank != bank || operand.id < 0 || operand.id >= count)
    return std::nullopt;
  return bank == Bank::general ? general_registers[operand.id]
         : bank == Bank::mask  ? operand.id
                               : vector_register(operand.id);
}

/// Takes an instruction's operands field by field.
class Fields {
 public:
  explicit Fields(const Instruction& instruction) : instruction_(instruction) {}

  std::optional<uint64_t> next(const Field& field) {
    const Operand& first = instruction_.operands[0];
    switch (field.kind) {
      case 'g': {
        const Operand& predicate = instruction_.operands[Instruction::predicate];
        return predicate.kind == Operand::Kind::none ? all_true : register_number(field, predicate);
      }
      case 'T': return size_code(size_of(first.element), std::bit_xor());
      case 't': return size_code(size_of(first.element), [](int, int) { return 0; });
      case 'V': return size_code(memory().bytes, std::minus());
      case 'e': return fitted(field, operand().offset);
      case 'U':
      case 'S':
      case 'B': return displacement(field, operand());
      default: ++taken_;
    }
    if (is_among(field.kind, "dDnam")) return register_number(field, operand());
    if (operand().kind != Operand::Kind::immediate) return std::nullopt;
    const int64_t number = operand().number;
    const int64_t bits = size_in_bits(first.element);
    if (field.kind == 'l') return number >= 0 && number < bits ? fitted(field, bits + number) : std::nullopt;
    if (field.kind == 'r') return number > 0 && number <= bits ? fitted(field, 2 * bits - number) : std::nullopt;
    return fitted(field, number, field.kind == 'j' ? 4 : 1);
  }

  /// Whether nothing is left over: no operand, and no displacement that lacks a field.
  bool are_complete() const {
    return (taken_ == Instruction::predicate || instruction_.operands[taken_].kind == Operand::Kind::none) &&
           (!memory().in_memory() || reaches(opcode_of(instruction_), memory()));
  }

 private:
  const Operand& operand() const { return instruction_.operands[taken_ - 1]; }
  /// The operand in memory, or else one that is not.
  const Operand& memory() const {
    return *std::find_if(instruction_.operands.begin(), instruction_.operands.end() - 1,
                         std::mem_fn(&Operand::in_memory));
  }

  /// How a size differs from the row's first.
  std::optional<uint64_t> size_code(unsigned bytes, const auto& difference) const {
    constexpr std::string_view letters = "bhsdq";
    const std::string_view sizes = encoding_of(opcode_of(instruction_)).sizes;
    const int size = std::countr_zero(bytes);
    if (!std::has_single_bit(bytes) || bytes > 16 || !is_among(letters[size], sizes)) return std::nullopt;
    return difference(size, static_cast<int>(letters.find(sizes[0])));
  }

  const Instruction& instruction_;
  int taken_ = 0;
};

}  // namespace

std::span<const Encoding> encodings() { return table; }

Opcode in_sve(Opcode opcode) {
  const size_t next = static_cast<size_t>(opcode) + 1;
  const bool is_twin =
      next < table.size() && table[next].name.starts_with("z_") && table[next].name.substr(2) == table[next - 1].name;
  return is_twin ? static_cast<Opcode>(next) : opcode;
}

bool reaches(Opcode opcode, const Operand& memory) {
  for (const Field& field : encoding_of(opcode).fields) {
    if (is_among(field.kind, "USB")) return displacement(field, memory).has_value();
  }
  return memory.number == 0;
}

uint32_t word_of(const Instruction& instruction) {
  const Encoding& encoding = encoding_of(opcode_of(instruction));
  Fields fields(instruction);
  uint32_t word = encoding.bits;
  for (const Field& field : encoding.fields) {
    if (field.kind == 0) break;
    std::optional<uint64_t> value = fields.next(field);
    if (!value)
      fail(Error::Kind::internal, "an operand does not fit field {} of AArch64's {}", field.kind, encoding.syntax);
    for (const auto [low, width] : field.pieces) {
      word ^= static_cast<uint32_t>(*value & ((1U << width) - 1)) << low;
      *value >>= width;
    }
  }
  if (!fields.are_complete()) fail(Error::Kind::internal, "an operand has no field in AArch64's {}", encoding.syntax);
  return word;
}

SmallSum::SmallSum(int64_t number)
    : of_pages(number < 0 ? Opcode::sub_pages : Opcode::add_pages),
      of_rest(number < 0 ? Opcode::sub_small : Opcode::add_small),
      pages(std::abs(number) >> 12),
      rest(std::abs(number) & 4095) {}

}  // namespace kiln::codegen::a64
