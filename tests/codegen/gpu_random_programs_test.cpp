// The random programs at 32 lanes. GPUs, too, must match the interpreter bit for bit.
#include <fmt/core.h>

#include <climits>
#include <map>

#include "codegen/program_memory.hpp"
#include "codegen/random_program.hpp"
#include "codegen/simt.hpp"
#include "support/gpus.hpp"
#include "support/programs.hpp"

namespace kiln {
namespace {

using ir::Type;
using Slot = ProgramMemory::Slot;

constexpr int block_of_groups = 4;  // A whole block on every target.
constexpr std::array buffer_slots{Slot::floats,      Slot::scratch,      Slot::f32_results,
                                  Slot::f16_results, Slot::bf16_results, Slot::integer_results};

int barriers_in(const ir::Program& program) {
  return static_cast<int>(std::ranges::count(codegen::synchronisation_points(program), true)) +
         2 * count_of(program, ir::Op::shuffle);
}

class GpuRandomPrograms : public GpuTest {
 protected:
  /// PoCL's compiler takes a twentieth of a second for each barrier, and minutes for a few hundred.
  static bool is_pocl() {
    const std::string name = GetParam().name();
    return name.starts_with("pthread") || name.starts_with("cpu");
  }

  testing::AssertionResult agrees_with_interpreter(const ir::Program& program, uint64_t seed) {
    std::string fault;
    std::string text;
    try {
      text = codegen::emit_source(program, target()).text;
      const CompiledKernel kernel(program, target(), GetParam());
      // Other inputs take other paths through the same code.
      fault = compare(kernel, 2 * seed);
      if (fault.empty()) fault = compare(kernel, 2 * seed + 1);
      if (fault.empty()) return testing::AssertionSuccess();
    } catch (const std::exception& error) {
      fault = error.what();
    }
    return testing::AssertionFailure() << "seed " << seed << ": " << fault << '\n' << to_string(program) << text;
  }

 private:
  static int64_t offset_of(int group) { return int64_t{group} * ProgramMemory::group_stride; }

  std::vector<int64_t> reset(uint64_t inputs) {
    const int64_t* const parameters = memory_.reset(inputs).parameters;
    return {parameters, parameters + Slot::first_number + ProgramMemory::numbers};
  }

  ProgramMemory::Snapshot interpret(const ir::Program& program, uint64_t inputs, int group) {
    std::vector<int64_t> parameters = reset(inputs);
    for (const Slot slot : buffer_slots) parameters[slot] -= offset_of(group);
    ir::Interpreter(program).run({.parameters = parameters.data(), .group = group, .groups = block_of_groups});
    return memory_.snapshot();
  }

  std::string compare(const CompiledKernel& kernel, uint64_t inputs) {
    std::vector<int64_t> parameters = reset(inputs);
    std::map<Slot, Buffer> buffers;
    for (const Slot slot : buffer_slots) {
      const Buffer& buffer = buffers.try_emplace(slot, GetParam(), offset_of(block_of_groups)).first->second;
      for (int group = 0; group < block_of_groups; ++group)
        buffer.write(memory_.bytes(slot), stream(), offset_of(group));
      parameters[slot] = address_of(buffer.handle());
    }
    kernel.launch(parameters.data(), block_of_groups, stream().handle());
    for (int group = 0; group < block_of_groups; ++group) {
      const ProgramMemory::Snapshot expected = interpret(kernel.program(), inputs, group);
      for (const auto& [slot, buffer] : buffers) buffer.read(memory_.bytes(slot), stream(), offset_of(group));
      const std::string difference = ProgramMemory::difference(expected, memory_.snapshot());
      if (!difference.empty()) return fmt::format("in group {}, {}", group, difference);
    }
    return "";
  }

  ProgramMemory memory_;
};
KILN_TEST_ON_GPUS(GpuRandomPrograms);

TEST_P(GpuRandomPrograms, AgreeWithTheInterpreter) {
  const std::vector<uint64_t> sample = seeds(is_pocl() ? 12 : 60);
  const int most_barriers = !is_pocl() || sample.size() == 1 ? INT_MAX : 40;
  for (const uint64_t seed : sample) {
    const ir::Program program = random_program(seed, target());
    if (barriers_in(program) > most_barriers) continue;
    ASSERT_TRUE(agrees_with_interpreter(program, seed));
  }
}

TEST_P(GpuRandomPrograms, CarryAndMergeEveryType) {
  for (const Type type : {Type::index, Type::flag, Type::f32, Type::s32, Type::mask, Type::f64}) {
    for (const uint64_t seed : seeds(1)) {
      ASSERT_TRUE(agrees_with_interpreter(crowded_program(seed, target(), type), seed)) << name_of(type);
    }
  }
}

TEST(RandomProgramsForOtherHosts, AssembleAsPtx) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not on PATH";
  for (const uint64_t seed : seeds(20)) {
    ASSERT_TRUE(assembles(random_program(seed, target_named("sm_80")))) << "seed " << seed;
  }
}

TEST(RandomProgramsForOtherHosts, BuildForIntel) {
  if (!has_ocloc()) GTEST_SKIP() << "ocloc is not on PATH";
  const Target& target = target_named("opencl");
  for (const uint64_t seed : seeds(5)) {
    const codegen::Source source = codegen::emit_source(random_program(seed, target), target);
    // Arc has no f64.
    ASSERT_TRUE(source.needs_f64 ? builds_for_intel(source.text, {"pvc"}) : builds_for_intel(source.text))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln
