// Every row of AArch64's table, with many operands, against GNU's assembler.
#include "codegen/a64/encodings.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "codegen/a64/back_end.hpp"
#include "codegen/selector.hpp"
#include "support/errors.hpp"
#include "support/random.hpp"

namespace kiln::codegen::a64 {
namespace {

using Kind = Operand::Kind;

Instruction instruction_of(Opcode opcode, std::initializer_list<Operand> operands) {
  Instruction instruction{.opcode = static_cast<uint16_t>(opcode)};
  std::ranges::copy(operands, instruction.operands.begin());
  return instruction;
}

/// One row with operands of its own, as an instruction and as the assembler's text.
class Example {
 public:
  /// The first two turns have the least and the greatest numbers.
  Example(Opcode opcode, int turn, Random& random)
      : instruction(instruction_of(opcode, {})), row_(encoding_of(opcode)), turn_(turn), random_(random) {
    if (!row_.sizes.empty()) size_ = std::string_view("bhsdq").find(row_.sizes[turn % row_.sizes.size()]);
    std::map<std::string_view, std::string> texts;
    const Field* field = row_.fields.data();
    std::string_view rest = row_.syntax;
    for (size_t open = 0; (open = rest.find('<')) != std::string_view::npos; rest.remove_prefix(rest.find('>') + 1)) {
      const std::string_view name = rest.substr(open, rest.find('>') - open);
      text += rest.substr(0, open);
      if (!texts.contains(name)) texts[name] = fill(*field++, rest);
      text += texts[name];
    }
    text += rest;
    instruction.operands[0].element = std::array{s8, s16, s32, s64, s64}[size_];
  }

  Instruction instruction;
  std::string text;

 private:
  int64_t draw(int64_t least, int64_t count) {
    return least + (turn_ == 0 ? 0 : turn_ == 1 ? count - 1 : static_cast<int64_t>(random_.bits() % count));
  }
  int64_t draw_for(const Field& field) {
    const int64_t count = int64_t{1} << field.width();
    return draw(std::string_view("SBsj").find(field.kind) != std::string_view::npos ? -count / 2 : 0, count);
  }
  Operand& last() { return instruction.operands[count_ - 1]; }
  std::string add(const Operand& operand, int64_t number) {
    instruction.operands[count_++] = operand;
    return std::to_string(number);
  }
  std::string add(int64_t number) { return add(immediate(number), number); }

  /// The assembler warns of some registers that are named twice, so each operand has its own.
  std::string add_register(const Field& field) {
    const Bank bank = field.prefix == 'p'                                                 ? Bank::mask
                      : field.prefix == 'x' || field.prefix == 'w' || field.prefix == '[' ? Bank::general
                                                                                          : Bank::vector;
    const int count = bank == Bank::mask ? all_true + 1 : bank == Bank::general ? stack_pointer : 32;
    const int id = (first_register_ + 7 * (1 + turn_ % 3) * count_ + count_) % count;
    const int number = bank == Bank::mask ? id : bank == Bank::general ? general_registers[id] : vector_register(id);
    return add(
        {.kind = field.prefix == '[' ? Kind::memory : Kind::reg, .bank = bank, .bytes = memory_bytes(), .id = id},
        number);
  }

  /// What the manual says that the displacement counts in.
  uint8_t memory_bytes() const {
    const std::map<std::string_view, uint8_t> sizes{
        {"ld1rb", 1}, {"ld1rsb", 1}, {"ld1rh", 2}, {"ld1rw", 4}, {"ld1rqw", 16}};
    if (!row_.sizes.empty()) return 1 << size_;
    return sizes.contains(row_.mnemonic()) ? sizes.at(row_.mnemonic()) : 8;
  }

  std::string fill(const Field& field, std::string_view rest) {
    constexpr std::array conditions{"eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"};
    switch (field.kind) {
      case 'g': {
        const auto id = static_cast<int>(draw(0, 8));
        if (id != all_true)
          instruction.operands[Instruction::predicate] = {.kind = Kind::reg, .bank = Bank::mask, .id = id};
        return std::to_string(id);
      }
      case 'T':
      case 't':
        if (row_.syntax.find(" v<") != std::string_view::npos) return std::array{"16b", "8h", "4s", "2d"}[size_];
        [[fallthrough]];
      case 'V': return std::string(1, "bhsdq"[size_]);
      case 'e': return std::to_string(last().offset = static_cast<uint8_t>(draw_for(field)));
      case 'B': return std::to_string(last().number = draw_for(field));
      case 'U':
      case 'S': {
        const int64_t units = draw_for(field);
        last().number = units * last().bytes;
        return std::to_string(rest.ends_with("mul vl]") ? units : last().number);
      }
      case 'c': add(draw(0, conditions.size())); return conditions[last().number];
      case 'j': return add(4 * draw_for(field));
      case 'l': return add(draw(0, 8 << size_));
      case 'r': return add(draw(1, 8 << size_));
      case 'u':
      case 's': return add(draw_for(field));
      default: return add_register(field);
    }
  }

  const Encoding& row_;
  int turn_;
  Random& random_;
  int first_register_ = random_.between(0, 31);
  size_t size_ = 2;
  int count_ = 0;
};

std::vector<uint32_t> assembled(const std::vector<Example>& examples) {
  std::string folder = testing::TempDir() + "kiln-as-XXXXXX";
  EXPECT_NE(mkdtemp(folder.data()), nullptr);
  {
    std::ofstream source(folder + "/all.s");
    for (const Example& example : examples) source << example.text << '\n';
  }
  const std::string command = fmt::format(
      "cd '{}' && aarch64-linux-gnu-as -march=armv8.6-a+sve+fp16 all.s -o all.o && "
      "aarch64-linux-gnu-objcopy -O binary all.o all.bin",
      folder);
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
  std::vector<uint32_t> words(examples.size());
  std::ifstream(folder + "/all.bin").read(reinterpret_cast<char*>(words.data()), 4 * std::ssize(words));
  std::filesystem::remove_all(folder);
  return words;
}

TEST(A64Encodings, AgreeWithGnuBinutils) {
  if (std::system("command -v aarch64-linux-gnu-as > /dev/null") != 0)
    GTEST_SKIP() << "aarch64-linux-gnu-as is not on PATH";
  Random random(1);
  std::vector<Example> examples;
  for (size_t row = 0; row < encodings().size(); ++row) {
    for (int turn = 0; turn < 24; ++turn) examples.emplace_back(static_cast<Opcode>(row), turn, random);
  }
  const std::vector<uint32_t> words = assembled(examples);
  for (size_t which = 0; which < examples.size(); ++which)
    ASSERT_EQ(word_of(examples[which].instruction), words[which]) << examples[which].text;
}

TEST(A64Encodings, AnOperandThatDoesNotFitIsAnError) {
  using enum Opcode;
  const Operand x{.kind = Kind::reg, .id = 1};
  const Operand v{.kind = Kind::reg, .bank = Bank::vector, .element = f32, .bytes = 16, .id = 1};
  const auto at = [](int64_t offset) { return Operand{.kind = Kind::memory, .bytes = 16, .id = 1, .number = offset}; };
  Operand fifth_lane = v;
  fifth_lane.offset = 4;
  Operand no_register = v;
  no_register.id = 32;
  for (const Instruction& wrong : {
           instruction_of(add_small, {x, x, immediate(4096)}),
           instruction_of(add_small, {x, x, immediate(-1)}),
           instruction_of(add_small, {x, x, x}),
           instruction_of(add_x, {x, x, v}),
           instruction_of(add_x, {x, x}),
           instruction_of(mov_x, {x, x, x}),
           instruction_of(ldr, {v, at(8)}),
           instruction_of(ldr, {v, at(-16)}),
           instruction_of(ldr, {v, at(65536)}),
           instruction_of(ldur, {v, at(256)}),
           instruction_of(ldp, {v, v, at(-1040)}),
           instruction_of(ldp, {v, v, part(at(0), 2)}),
           instruction_of(z_ld1w, {v, at(128)}),
           instruction_of(ld1_s, {v, at(4)}),
           instruction_of(fmla_by, {v, v, fifth_lane}),
           instruction_of(fadd, {v, v, no_register}),
           instruction_of(mul, {as(v, s64), v, v}),
           instruction_of(shl, {v, v, immediate(32)}),
           instruction_of(ushr, {v, v, immediate(0)}),
           instruction_of(b_if, {immediate(0), immediate(1 << 20)}),
           instruction_of(b, {immediate(2)}),
       }) {
    const std::string syntax(encoding_of(opcode_of(wrong)).syntax);
    EXPECT_THAT([&] { word_of(wrong); }, fails_with(Error::Kind::internal, syntax));
  }
}

}  // namespace
}  // namespace kiln::codegen::a64
