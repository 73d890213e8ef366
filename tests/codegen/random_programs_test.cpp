// The interpreter defines the IR, and every back end must match it bit for bit.
// `KILN_TEST_SEED=N` runs one seed alone; `KILN_TEST_FULL=1` runs many more than usual.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <set>

#include "codegen/program_memory.hpp"
#include "codegen/random_program.hpp"
#include "kiln/tile/control.hpp"
#include "support/programs.hpp"

namespace kiln {
namespace {

using ir::Op;
using ir::Type;

constexpr int usual_programs = 400;
constexpr std::array value_types{Type::index, Type::flag, Type::f32, Type::s32, Type::mask, Type::f64, Type::s64};

std::vector<Target> with_back_ends(std::span<const Target> targets) {
  std::vector<Target> found(targets.begin(), targets.end());
  std::erase_if(found, [](const Target& target) { return target.back_end == BackEnd::interpreter; });
  return found;
}

sigjmp_buf after_fault;

/// Returns the signal that stopped the kernel, or 0. A crash would take the seed with it.
int run_catching_faults(const CompiledKernel& kernel, const ir::Invocation& call) {
  constexpr std::array faults{SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  struct sigaction jump{};
  jump.sa_handler = [](int fault) { siglongjmp(after_fault, fault); };
  std::array<struct sigaction, faults.size()> before{};
  for (size_t which = 0; which < faults.size(); ++which) sigaction(faults[which], &jump, &before[which]);
  const int fault = sigsetjmp(after_fault, 1);
  if (fault == 0) kernel.run(call);
  for (size_t which = 0; which < faults.size(); ++which) sigaction(faults[which], &before[which], nullptr);
  return fault;
}

class RandomPrograms : public TargetTest {
 protected:
  testing::AssertionResult agrees_with_interpreter(const ir::Program& program, uint64_t seed) {
    std::string fault;
    std::string listing;
    try {
      const CompiledKernel kernel(program, GetParam());
      spills_ = kernel.spills();
      fault = compare(kernel, program, seed);
      if (fault.empty()) return testing::AssertionSuccess();
      listing = codegen::listing(program, GetParam());
    } catch (const std::exception& error) {
      fault += error.what();
    }
    return testing::AssertionFailure() << to_string(program) << listing << "seed " << seed << ": " << fault;
  }

  /// Of the last program.
  const codegen::Spills& spills() const { return spills_; }

 private:
  std::string compare(const CompiledKernel& kernel, const ir::Program& program, uint64_t seed) {
    // Other inputs take other paths through the same code.
    for (const uint64_t inputs : {2 * seed, 2 * seed + 1}) {
      ir::Interpreter(program).run(memory_.reset(inputs));
      const ProgramMemory::Snapshot expected = memory_.snapshot();
      if (const int fault = run_catching_faults(kernel, memory_.reset(inputs))) return strsignal(fault);
      std::string difference = ProgramMemory::difference(expected, memory_.snapshot());
      if (!difference.empty()) return difference;
    }
    return "";
  }

  ProgramMemory memory_;
  codegen::Spills spills_;
};
INSTANTIATE_TEST_SUITE_P(Host, RandomPrograms, testing::ValuesIn(with_back_ends(sampled_host_targets())),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RandomPrograms);

TEST_P(RandomPrograms, AgreeWithTheInterpreter) {
  // AArch64 has more targets to a host, and is often emulated.
  for (const uint64_t seed : seeds(usual_programs / (GetParam().back_end == BackEnd::a64 ? 4 : 1))) {
    ASSERT_TRUE(agrees_with_interpreter(random_program(seed, GetParam()), seed));
  }
}

TEST_P(RandomPrograms, SpillEveryTypeAndStillAgree) {
  for (const Type type : value_types) {
    for (const uint64_t seed : seeds(8)) {
      ASSERT_TRUE(agrees_with_interpreter(crowded_program(seed, GetParam(), type), seed)) << name_of(type);
      ASSERT_GT(spills().total, 0) << name_of(type) << ", seed " << seed;
    }
  }
}

TEST_P(RandomPrograms, KeepTheCallersRegisters) {
  ProgramMemory memory;
  for (const Type type : {Type::index, Type::f32}) {
    const CompiledKernel kernel(crowded_program(1, GetParam(), type), GetParam());
    const ir::Invocation call = memory.reset(1);
    // The compiler cannot work these out again after the call, so it keeps what it can in callee-saved registers.
    volatile double real = 0.5;
    volatile int64_t whole = 3;
    const double a = real + 1, b = real + 2, c = real + 3, d = real + 4, e = real + 5, f = real + 6, g = real + 7,
                 h = real + 8;
    const int64_t i = whole + 1, j = whole + 2, k = whole + 3, l = whole + 4, m = whole + 5, n = whole + 6;
    kernel.run(call);
    EXPECT_EQ(((a * real + b) * real + c) * real + ((d * real + e) * real + f) * real + (g * real + h), 20);
    EXPECT_EQ(((((i * whole + j) * whole + k) * whole + l) * whole + m) * whole + n, 1635);
  }
}

TEST_P(RandomPrograms, JumpsCrossAMegabyteOfCode) {
  if (!full_tests()) GTEST_SKIP() << "it is slow under emulation";
  const ir::Program program = tile::trace("long", GetParam(), [] {
    const tile::Index results = tile::buffer(ProgramMemory::f32_results);
    tile::loop(3, [&](const tile::Index& turn) {
      tile::if_(turn != 1, [&] {
        tile::Tile x = load_registers(tile::buffer(ProgramMemory::floats) + 4 * turn, {}, f32);
        for (int count = 0; count < 300'000; ++count) x = x + 0.25;
        store_registers(results + 256 * turn, x, f32);
      });
    });
  });
  EXPECT_GT(codegen::compile(program, GetParam()).bytes.size(), 1U << 20);
  EXPECT_TRUE(agrees_with_interpreter(program, 0));
}

TEST(RandomProgramsForOtherHosts, CompileAndList) {
  for (const Target& target : with_back_ends(known_targets())) {
    for (const uint64_t seed : seeds(usual_programs / 4)) {
      const ir::Program program = random_program(seed, target);
      ASSERT_NO_THROW({
        const codegen::Binary binary = codegen::compile(program, target);
        EXPECT_LT(binary.entry, std::ssize(binary.bytes));
        EXPECT_NE(codegen::listing(program, target), "");
      }) << to_string(program)
         << target.name << ", seed " << seed;
    }
  }
}

/// What tells one kind of node from another for a back end, such as "less f32" or "masked store s32 u8".
std::string kind_of(const ir::Program& program, const ir::Node& node) {
  const bool compares = node.op >= Op::equal && node.op <= Op::less_equal;
  const Type type = compares               ? program[node.arguments[0]].type
                    : node.op == Op::store ? program[node.arguments[2]].type
                                           : node.type;
  std::string kind = fmt::format("{} {}", info(node.op).name, name_of(type));
  if (node.op < Op::load || node.op > Op::store) return kind;
  const char* const manner = node.arguments[1] != ir::none    ? "masked "
                             : node.hint == ir::Hint::distant ? "distant "
                                                              : "";
  return fmt::format("{}{} {}", manner, kind, name_of(node.storage));
}

std::vector<std::string> kinds_that_the_verifier_allows(Op op) {
  const ir::OpInfo& row = info(op);
  std::vector<std::string> kinds;
  if (op >= Op::load && op <= Op::store) {
    for (const std::string_view types : {"f32 f32", "f32 f16", "f32 bf16", "s32 s32", "s32 f16", "s32 bf16", "s32 s8",
                                         "s32 u8", "f64 f64", "s64 s64"}) {
      if (types == "f32 bf16" && op != Op::store) continue;
      kinds.push_back(fmt::format("{} {}", row.name, types));
      if (op != Op::load_splat) kinds.push_back(fmt::format("masked {} {}", row.name, types));
      if (op == Op::store) kinds.push_back(fmt::format("distant {} {}", row.name, types));
    }
    return kinds;
  }
  for (const char letter : row.arguments == "nn" ? "ifsdl" : row.results) {
    const auto type = static_cast<Type>(std::string_view("-ibfsmdl").find(letter));
    kinds.push_back(fmt::format("{} {}", row.name, name_of(type)));
  }
  return kinds;
}

TEST(RandomProgramGenerator, UsesEveryOperationOnEveryType) {
  Target target = target_named("any");
  target.stores_bf16 = true;
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < usual_programs; ++seed) {
    const ir::Program program = random_program(seed, target);
    for (const ir::Node& node : program.nodes) seen.insert(kind_of(program, node));
  }
  for (int op = 0; op <= static_cast<int>(Op::merge); ++op) {
    // A kernel that prints is interpreted, so no back end for a CPU meets one.
    if (is_for_gpus(static_cast<Op>(op)) || is_optional(static_cast<Op>(op)) || static_cast<Op>(op) == Op::print)
      continue;
    for (const std::string& kind : kinds_that_the_verifier_allows(static_cast<Op>(op))) {
      EXPECT_TRUE(seen.contains(kind)) << kind;
    }
  }
}

TEST(RandomProgramGenerator, EndsLoopsOnEveryKindOfCondition) {
  for (const char* const target : {"any", "opencl"}) {
    std::set<Op> conditions;
    for (uint64_t seed = 0; seed < 100; ++seed) {
      const ir::Program program = random_program(seed, target_named(target));
      for (const ir::Node& node : program.nodes) {
        if (node.op == Op::end_loop && node.arguments[1] != ir::none) conditions.insert(program[node.arguments[1]].op);
      }
    }
    EXPECT_THAT(conditions, testing::IsSupersetOf({Op::carry, Op::less, Op::bit_and})) << target;
  }
}

TEST(RandomProgramGenerator, ShowsAWrongOperationInMemory) {
  ProgramMemory memory;
  const auto result_of = [&](const ir::Program& program) {
    ir::Interpreter(program).run(memory.reset(0));
    return memory.snapshot();
  };
  int planted = 0;
  int shown = 0;
  for (uint64_t seed = 0; planted < 50; ++seed) {
    const ir::Program right = random_program(seed, target_named("any"));
    ir::Program wrong = right;
    for (ir::Node& node : wrong.nodes) {
      if (node.op == Op::fma) std::swap(node.arguments[0], node.arguments[2]);
    }
    if (wrong == right) continue;
    ++planted;
    if (!ProgramMemory::difference(result_of(right), result_of(wrong)).empty()) ++shown;
  }
  // Some lie in a branch that is not taken, or in a loop that never turns.
  EXPECT_GT(shown, planted / 2);
}

}  // namespace
}  // namespace kiln
