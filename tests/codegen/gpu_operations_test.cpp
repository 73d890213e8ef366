// The operations that only GPUs have, which the interpreter cannot check, against plain loops.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "codegen/awkward.hpp"
#include "ir/builder.hpp"
#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/programs.hpp"

namespace kiln {
namespace {

using ir::Id;
using ir::none;
using ir::Op;
using ir::Type;
using Words = std::vector<uint32_t>;

constexpr int lanes = 32;
constexpr int groups = 8;
constexpr int threads = groups * lanes;
constexpr int active_lanes = 21;
constexpr uint32_t untouched = 0x5a5a5a5a;

/// Writes a program in which each thread reads a record from one buffer, and writes a record to another.
class Writer : public ir::Builder {
 public:
  static constexpr int input_slot = 1;
  static constexpr int output_slot = 3;

  explicit Writer(std::string name = "test") : Builder(std::move(name), kiln::lanes) {}

  Id leaf(Op op, int64_t immediate = 0) { return add({.op = op, .type = Type::index, .immediate = immediate}); }
  Id with(Op op, Id a, int64_t bits) { return apply(op, a, constant((*this)[a].type, bits)); }
  Id global_thread() { return apply(Op::add, with(Op::mul, leaf(Op::group), kiln::lanes), leaf(Op::thread)); }
  Id first_lanes() { return with(Op::less, apply(Op::splat, leaf(Op::thread)), active_lanes); }
  Id word(Id whole, int which) {
    return add({.op = Op::word, .type = Type::s32, .arguments = {whole, none, none}, .immediate = which});
  }

  Id input(int bytes) { return record(input_slot, bytes); }
  Id output(int bytes) { return record(output_slot, bytes); }
  Id load(Type type, DataType storage, Id address, int offset = 0, Id mask = none) {
    return add({.op = Op::load_own,
                .type = type,
                .storage = storage,
                .arguments = {address, mask, none},
                .immediate = offset});
  }
  void store(Id value, DataType storage, Id address, int offset = 0, Id mask = none) {
    add({.op = Op::store_own, .storage = storage, .arguments = {address, mask, value}, .immediate = offset});
  }
  ir::Program program() { return std::move(*this).finish(); }

 private:
  Id record(int slot, int bytes) {
    return apply(Op::add, leaf(Op::buffer, slot), with(Op::mul, global_thread(), bytes));
  }
};

// The programs

ir::Program identities(const std::string& name) {
  Writer w(name);
  int offset = 0;
  for (const Op op : {Op::thread, Op::group, Op::groups}) {
    w.store(w.apply(Op::splat, w.leaf(op)), s32, w.output(12), 4 * offset++);
  }
  return w.program();
}

constexpr std::array storages{s8, u8, bf16, f16, s32, f32};

/// The lanes outside the mask point far from any buffer.
ir::Program widening() {
  Writer w;
  const Id active = w.with(Op::less, w.leaf(Op::thread), active_lanes);
  const Id address = w.apply(Op::select, active, w.input(4), w.index(64));
  int offset = 0;
  for (const DataType storage : storages) {
    w.store(w.load(Type::s32, storage, address, 0, w.first_lanes()), s32, w.output(4 * storages.size()), 4 * offset++);
  }
  return w.program();
}

ir::Program narrowing() {
  Writer w;
  const Id value = w.load(Type::s32, s32, w.input(4));
  int offset = 0;
  for (const DataType storage : storages) {
    w.store(value, storage, w.output(4 * storages.size()), 4 * offset++, w.first_lanes());
  }
  return w.program();
}

/// From the words a b c d e f, it writes d 7 e a, c f, and a masked copy of e f.
ir::Program regrouping() {
  Writer w;
  const Id quad = w.load(Type::quad, s32, w.input(32), 0, w.first_lanes());
  const Id pair = w.load(Type::pair, s32, w.input(32), 16);
  const Id low = w.apply(Op::join, w.word(quad, 3), w.constant(Type::s32, 7));
  const Id high = w.apply(Op::join, w.word(pair, 0), w.word(quad, 0));
  w.store(w.apply(Op::join, low, high), s32, w.output(32));
  w.store(w.apply(Op::join, w.word(quad, 2), w.word(pair, 1)), s32, w.output(32), 16);
  w.store(pair, s32, w.output(32), 24, w.first_lanes());
  return w.program();
}

ir::Program conversion(Op op) {
  Writer w;
  const Id bits = w.load(Type::s32, s32, w.input(4));
  const Id result =
      op == Op::from_f16 ? w.apply(Op::bitcast, w.apply(op, bits)) : w.apply(op, w.apply(Op::bitcast, bits));
  w.store(result, s32, w.output(4));
  return w.program();
}

/// Each lane gets the sum of all.
ir::Program butterflies() {
  Writer w;
  Id sum = w.load(Type::s32, s32, w.input(4));
  for (int distance = 1; distance < lanes; distance *= 2) {
    ir::Pattern pattern{};
    for (int lane = 0; lane < lanes; ++lane) pattern[lane] = static_cast<int8_t>(lane ^ distance);
    sum = w.apply(Op::add, sum, w.shuffle(sum, sum, pattern));
  }
  w.store(sum, s32, w.output(4));
  return w.program();
}

constexpr std::array<int64_t, 5> divisors{3, 7, 64, 1000003, (int64_t{1} << 40) + 1};

/// Divides the indices just below 2^63, where a reciprocal is least exact.
ir::Program divisions() {
  Writer w;
  const Id dividend = w.apply(Op::sub, w.index(INT64_MAX), w.global_thread());
  int offset = 0;
  for (const int64_t divisor : divisors) {
    for (const Op op : {Op::div, Op::rem}) {
      w.store(w.apply(Op::splat, w.with(op, dividend, divisor)), s32, w.output(8 * divisors.size()), 4 * offset++);
    }
  }
  return w.program();
}

/// A record is the words of a, of c, and of b, then two unused.
ir::Program product(DataType storage) {
  Writer w;
  const Id a = w.load(Type::quad, s32, w.input(48));
  const Id c = w.load(Type::quad, s32, w.input(48), 16);
  const Id b = w.load(Type::pair, s32, w.input(48), 32);
  w.store(w.add({.op = Op::mma,
                 .type = Type::quad,
                 .storage = storage,
                 .arguments = {a, b, c},
                 .immediate = static_cast<int>(storage)}),
          s32, w.output(16));
  return w.program();
}

constexpr int block_groups = 4;
constexpr int block_threads = block_groups * lanes;
constexpr int relay_turns = 3;
constexpr int relay_distance = lanes + 5;

/// On each turn a thread puts its value in shared memory, then triples it and adds that of a thread in another group.
ir::Program relay() {
  Writer w;
  w.thread_block() = {.groups = block_groups, .shared_bytes = 4 * block_threads};
  const auto place = [&](int distance) {
    const Id thread = w.with(Op::rem, w.with(Op::add, w.global_thread(), distance), block_threads);
    return w.apply(Op::add, w.leaf(Op::shared), w.with(Op::mul, thread, 4));
  };
  const Writer::Variable value = w.declare(w.load(Type::s32, s32, w.input(4)));
  w.begin_loop(w.index(relay_turns));
  w.add({.op = Op::store_own, .storage = s32, .hint = ir::Hint::shared, .arguments = {place(0), none, w.read(value)}});
  w.add({.op = Op::block_sync});
  const Id other = w.add({.op = Op::load_own,
                          .type = Type::s32,
                          .storage = s32,
                          .hint = ir::Hint::shared,
                          .arguments = {place(relay_distance), none, none}});
  w.assign(value, w.apply(Op::add, w.with(Op::mul, w.read(value), 3), other));
  w.add({.op = Op::block_sync});
  w.end_loop();
  w.store(w.read(value), s32, w.output(4));
  return w.program();
}

// The tests

Words random_words(int count) {
  Random random(count);
  Words words(count);
  for (uint32_t& word : words) word = static_cast<uint32_t>(random.bits());
  return words;
}

bool is_active(int thread) { return thread % lanes < active_lanes; }
uint32_t low_bytes(DataType storage) { return UINT32_MAX >> (32 - 8 * size_of(storage)); }

/// As the interpreter converts them.
std::vector<uint16_t> encoded(const std::vector<float>& values, DataType storage) {
  return ArrayFunction(target_named("any"), std::identity(), f32, storage).operator()<uint16_t>(values);
}

class GpuOperations : public GpuTest {
 protected:
  Words run(const ir::Program& program, const Words& input, int words_per_thread, int launched = groups) const {
    Words output(static_cast<size_t>(launched) * lanes * words_per_thread, untouched);
    const Buffer from(GetParam(), 4 * std::ssize(input));
    const Buffer to(GetParam(), 4 * std::ssize(output));
    from.write(std::as_bytes(std::span(input)), stream());
    to.write(std::as_bytes(std::span(output)), stream());
    std::array<int64_t, Writer::output_slot + 1> parameters{};
    parameters[Writer::input_slot] = address_of(from.handle());
    parameters[Writer::output_slot] = address_of(to.handle());
    const CompiledKernel kernel(program, target(), GetParam());
    kernel.launch(parameters.data(), launched, stream().handle());
    to.read(std::as_writable_bytes(std::span(output)), stream());
    return output;
  }
};
KILN_TEST_ON_GPUS(GpuOperations);

TEST_P(GpuOperations, ThreadsKnowWhereTheyAreWhateverTheKernelIsCalled) {
  Words expected;
  for (uint32_t thread = 0; thread < threads; ++thread) {
    expected.insert(expected.end(), {thread % lanes, thread / lanes, groups});
  }
  for (const std::string& name :
       {std::string("kernel"), std::string(), "1 */ \"é\n#error {}" + std::string(500, 'x')}) {
    EXPECT_EQ(run(identities(name), {0}, 3), expected) << name;
  }
}

TEST_P(GpuOperations, LoadOwnWidensAndMaskedLanesReadNothing) {
  const Words input = random_words(threads);
  Words expected;
  for (int thread = 0; thread < threads; ++thread) {
    for (const DataType storage : storages) {
      const uint32_t bits = is_active(thread) ? input[thread] & low_bytes(storage) : 0;
      expected.push_back(storage == s8 ? (bits ^ 0x80) - 0x80 : bits);
    }
  }
  EXPECT_EQ(run(widening(), input, storages.size()), expected);
}

TEST_P(GpuOperations, StoreOwnWritesLowBitsAndNothingElse) {
  const Words input = random_words(threads);
  Words expected;
  for (int thread = 0; thread < threads; ++thread) {
    for (const DataType storage : storages) {
      const uint32_t written = is_active(thread) ? low_bytes(storage) : 0;
      expected.push_back((input[thread] & written) | (untouched & ~written));
    }
  }
  EXPECT_EQ(run(narrowing(), input, storages.size()), expected);
}

TEST_P(GpuOperations, PairsAndQuadsSplitAndJoin) {
  const Words input = random_words(8 * threads);
  Words expected;
  for (int thread = 0; thread < threads; ++thread) {
    const auto word = [&](int which) { return input[8 * thread + which]; };
    const auto masked = [&](int which, uint32_t otherwise) { return is_active(thread) ? word(which) : otherwise; };
    expected.insert(expected.end(), {masked(3, 0), 7, word(4), masked(0, 0), masked(2, 0), word(5),
                                     masked(4, untouched), masked(5, untouched)});
  }
  EXPECT_EQ(run(regrouping(), input, 8), expected);
}

TEST_P(GpuOperations, EveryF16WidensExactlyWhateverLiesAboveIt) {
  std::vector<uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  Words input = random_words(1 << 16);
  for (const uint16_t half : halves) input[half] = input[half] << 16 | half;
  const std::vector<float> expected = ArrayFunction(target_named("any"), std::identity(), f16, f32)(halves);
  const Words got = run(conversion(Op::from_f16), input, 1, (1 << 16) / lanes);
  for (const uint16_t half : halves) {
    if (std::isnan(expected[half])) {
      ASSERT_TRUE(std::isnan(std::bit_cast<float>(got[half]))) << half;
    } else {
      ASSERT_EQ(got[half], std::bit_cast<uint32_t>(expected[half])) << half;
    }
  }
}

TEST_P(GpuOperations, FloatsRoundToTheNearestEvenF16) {
  Random random(0);
  std::vector<float> values(1 << 14);
  for (float& value : values) value = awkward_float(random);
  Words input(values.size());
  std::memcpy(input.data(), values.data(), 4 * values.size());
  const std::vector<uint16_t> expected = encoded(values, f16);
  const Words got = run(conversion(Op::to_f16), input, 1, (1 << 14) / lanes);
  for (size_t at = 0; at < values.size(); ++at) {
    if (std::isnan(values[at])) {
      ASSERT_THAT(got[at] & ~0x8000U, testing::AllOf(testing::Gt(0x7c00U), testing::Le(0x7fffU)));
    } else {
      ASSERT_EQ(got[at], expected[at]) << values[at];
    }
  }
}

TEST_P(GpuOperations, ButterfliesSumEachGroupApart) {
  const Words input = random_words(threads);
  Words expected;
  for (auto group = input.begin(); group != input.end(); group += lanes) {
    expected.insert(expected.end(), lanes, std::accumulate(group, group + lanes, 0U));
  }
  EXPECT_EQ(run(butterflies(), input, 1), expected);
}

TEST_P(GpuOperations, EachThreadDividesItsOwnIndex) {
  Words expected;
  for (int thread = 0; thread < threads; ++thread) {
    for (const int64_t divisor : divisors) {
      expected.push_back(static_cast<uint32_t>((INT64_MAX - thread) / divisor));
      expected.push_back(static_cast<uint32_t>((INT64_MAX - thread) % divisor));
    }
  }
  EXPECT_EQ(run(divisions(), {0}, 2 * divisors.size()), expected);
}

TEST_P(GpuOperations, TheGroupsOfABlockPassValuesThroughSharedMemory) {
  const Words input = random_words(threads);
  Words expected = input;
  for (int turn = 0; turn < relay_turns; ++turn) {
    const Words before = expected;
    for (int thread = 0; thread < threads; ++thread) {
      const int other = thread / block_threads * block_threads + (thread + relay_distance) % block_threads;
      expected[thread] = 3 * before[thread] + before[other];
    }
  }
  EXPECT_EQ(run(relay(), input, 1), expected);
}

TEST_P(GpuOperations, MmaMultipliesMatrices) {
  if (target().back_end != BackEnd::ptx) GTEST_SKIP() << "only PTX has mma";
  // Small integers, so that the order of the sums does not matter. Each matrix has 16 columns; b and c use 8.
  Random random(0);
  std::array<std::vector<float>, 3> matrices;
  for (std::vector<float>& matrix : matrices) {
    for (int element = 0; element < 16 * 16; ++element) matrix.push_back(static_cast<float>(random.between(-9, 9)));
  }
  const auto& [a, b, c] = matrices;
  for (const DataType storage : {f16, bf16}) {
    const std::vector<uint16_t> a_bits = encoded(a, storage);
    const std::vector<uint16_t> b_bits = encoded(b, storage);
    Words input;
    Words expected;
    for (int thread = 0; thread < threads; ++thread) {
      const int quarter = thread % lanes / 4;
      const int within = 2 * (thread % 4);
      for (int word = 0; word < 4; ++word) {
        const int at = 16 * (quarter + 8 * (word % 2)) + within + 8 * (word / 2);
        input.push_back(a_bits[at] | uint32_t{a_bits[at + 1]} << 16);
      }
      for (int word = 0; word < 4; ++word) {
        const int row = quarter + 8 * (word / 2);
        const int column = within + word % 2;
        float sum = c[16 * row + column];
        input.push_back(std::bit_cast<uint32_t>(sum));
        for (int depth = 0; depth < 16; ++depth) sum += a[16 * row + depth] * b[16 * depth + column];
        expected.push_back(std::bit_cast<uint32_t>(sum));
      }
      for (int word = 0; word < 2; ++word) {
        const int at = 16 * (within + 8 * word) + quarter;
        input.push_back(b_bits[at] | uint32_t{b_bits[at + 16]} << 16);
      }
      input.insert(input.end(), 2, 0);
    }
    EXPECT_EQ(run(product(storage), input, 4), expected) << name_of(storage);
  }
}

TEST(GpuOperationsForOtherHosts, AssembleAsPtx) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not on PATH";
  for (const ir::Program& program :
       {identities("1 */ \n"), widening(), narrowing(), regrouping(), conversion(Op::from_f16), conversion(Op::to_f16),
        butterflies(), divisions(), relay(), product(f16), product(bf16), Writer().program()}) {
    EXPECT_TRUE(assembles(program));
  }
}

TEST(GpuOperationsForOtherHosts, BuildForIntel) {
  if (!has_ocloc()) GTEST_SKIP() << "ocloc is not on PATH";
  for (const ir::Program& program : {regrouping(), divisions(), relay()}) {
    EXPECT_TRUE(builds_for_intel(codegen::emit_source(program, target_named("opencl")).text));
  }
}

TEST(GpuSource, TakesOnlyTheSlotsThatItUsesInTheirOrder) {
  Writer w;
  w.leaf(Op::parameter, 0);
  const Id last = w.leaf(Op::parameter, 5);
  w.store(w.apply(Op::splat, w.apply(Op::add, last, w.leaf(Op::parameter, 2))), s32, w.output(4));
  const ir::Program program = w.program();
  for (const Target& target : gpu_targets()) {
    using testing::FieldsAre;
    using enum codegen::Source::Argument::Kind;
    EXPECT_THAT(codegen::emit_source(program, target).arguments,
                testing::ElementsAre(FieldsAre(2, index, "parameter2"),
                                     FieldsAre(Writer::output_slot, buffer, testing::StartsWith("buffer")),
                                     FieldsAre(5, index, "parameter5")));
  }
}

TEST(GpuSource, NamesWhatATargetLacks) {
  const auto is_unimplemented = [](const char* words) { return fails_with(Error::Kind::unimplemented, words); };
  const auto storing = [](Op op, int slot) {
    Writer w;
    w.store(w.apply(Op::splat, w.leaf(op, slot)), s32, w.output(4));
    return w.program();
  };
  for (const Target& target : gpu_targets()) {
    EXPECT_THAT([&] { codegen::emit_source(storing(Op::workspace, 0), target); }, is_unimplemented("workspace"));
    EXPECT_THAT([&] { codegen::emit_source(storing(Op::parameter, Writer::output_slot), target); },
                is_rejected_with("as two kinds of argument"));
  }
  EXPECT_THAT([] { codegen::emit_source(product(f16), target_named("opencl")); }, is_unimplemented("tensor cores"));
  EXPECT_THAT([] { codegen::emit_source(widening(), target_named("avx2")); }, is_rejected_with("not a GPU"));
}

TEST(GpuOperationsOnTheCpu, AreRefused) {
  for (const Target& target : known_targets()) {
    ir::Program program = narrowing();
    program.lanes = target.lanes;
    EXPECT_THAT([&] { const CompiledKernel kernel(program, target); },
                fails_with(Error::Kind::unimplemented, "needs a GPU"));
  }
}

}  // namespace
}  // namespace kiln
