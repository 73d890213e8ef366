// Every number format, through reorder, reduction and users' kernels, on every device.
#include "support/formats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "kiln/tile.hpp"
#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/paper_gpu.hpp"
#include "support/plans.hpp"
#include "support/tensors.hpp"

namespace kiln {
namespace {

using Bytes = std::vector<std::byte>;
using Values = std::vector<long double>;

constexpr std::array narrow_types{bf16, f16, s8, u8, f8_e5m2, f8_e4m3, f4_e2m1, e8m0,
                                  s16,  u16, s4, u4, s2,      u2,      boolean};
constexpr std::array packed_types{s4, u4, f4_e2m1, s2, u2};
constexpr std::byte filler{0x6d};

/// Where each element of a vector or a matrix lies, in row-major order.
std::vector<int64_t> offsets_of(const Tensor& tensor) {
  std::vector<int64_t> offsets(tensor.elements());
  std::iota(offsets.begin(), offsets.end(), 0);
  if (tensor.layout == Layout()) return offsets;
  const int64_t columns = tensor.dims[1];
  for (int64_t column = 0; column < columns && !offsets.empty(); ++column)
    offsets[column] = tensor.offset(Dims{0, column});
  for (int64_t row = 1; row < tensor.dims[0]; ++row) {
    const int64_t start = tensor.offset(Dims{row, 0});
    for (int64_t column = 0; column < columns; ++column) offsets[row * columns + column] = start + offsets[column];
  }
  return offsets;
}

/// The buffer of a tensor with these values, converted. Gaps hold the filler, and block padding zeros.
Bytes buffer_of(const Tensor& tensor, const Values& values) {
  Bytes bytes(tensor.bytes(), filler);
  const int64_t padded = tensor.layout.blocks().empty() ? 0 : Tensor{u8, tensor.dims, tensor.layout}.bytes();
  for (int64_t at = 0; at < padded; ++at) set_code(tensor.type, bytes, at, 0);
  size_t next = 0;
  for (const int64_t offset : offsets_of(tensor)) {
    set_code(tensor.type, bytes, offset, code_of(tensor.type, converted(tensor.type, values[next++])));
  }
  return bytes;
}

Values values_in(const Tensor& tensor, const Bytes& bytes) {
  Values values;
  for (const int64_t offset : offsets_of(tensor))
    values.push_back(value_of(tensor.type, code_at(tensor.type, bytes, offset)));
  return values;
}

/// Values of the type: any of a narrow one but NaN, or else halves near 0.
Values random_values(const Tensor& tensor, Random& random) {
  const int bits = size_in_bits(tensor.type);
  Values values(tensor.elements());
  for (long double& value : values) {
    value = bits <= 8 ? value_of(tensor.type, random.bits() >> (64 - bits)) : random.between(-300, 300) / 2.0L;
    value = converted(tensor.type, std::isfinite(value) ? value : 1);
  }
  return values;
}

Bytes every_code(DataType type) {
  const int64_t count = int64_t{1} << size_in_bits(type);
  Bytes bytes(Tensor{type, {count}}.bytes());
  for (int64_t code = 0; code < count; ++code) set_code(type, bytes, code, code);
  return bytes;
}

/// Each value of a narrow type, the points halfway to the next and past the ends, and their neighbours in `wide`.
Values boundaries(DataType type, DataType wide) {
  Values own = values_in({type, {int64_t{1} << size_in_bits(type)}}, every_code(type));
  std::erase_if(own, [](long double value) { return !std::isfinite(value); });
  std::ranges::sort(own);
  own.push_back(2 * own.back() - own[own.size() - 2]);
  own.insert(own.begin(), 2 * own[0] - own[1]);
  Values values{not_a_number, -not_a_number, infinity, -infinity, -0.0L, 1e30L, -1e30L, 3e9L, -3e9L};
  for (size_t at = 0; at + 1 < own.size(); ++at) {
    for (const long double point : {own[at], (own[at] + own[at + 1]) / 2}) {
      const uint64_t code = code_of(wide, converted(wide, point));
      for (const uint64_t near : {code, code + 1, code - (point != 0 ? 1 : 0)}) values.push_back(value_of(wide, near));
    }
  }
  // Hardware may flush these on their way to bf16.
  if (type == bf16) std::erase_if(values, [](long double value) { return std::fabs(value) < 0x1p-126L; });
  for (long double& value : values) value = converted(wide, value);
  return values;
}

testing::AssertionResult same_numbers(const Values& got, DataType type, const Values& from) {
  for (size_t at = 0; at < from.size(); ++at) {
    if (is_same_number(got[at], converted(type, from[at]))) continue;
    return testing::AssertionFailure() << fmt::format("element {}: {:a} became {:a} in {}, not {:a}", at, from[at],
                                                      got[at], name_of(type), converted(type, from[at]));
  }
  return testing::AssertionSuccess();
}

/// Bytes on a device. On the CPU, one end of them touches a page that faults.
class Memory {
 public:
  Memory(const Stream& stream, const Bytes& bytes, bool guards_start = false) : stream_(stream) {
    if (stream.device().kind() != Device::Kind::cpu) {
      buffer_.emplace(stream.device(), bytes.size()).write(bytes, stream);
      return;
    }
    const std::span<std::byte> pages = pages_.emplace(bytes.size() + 1).bytes();
    on_host_ = guards_start ? pages.first(bytes.size()) : pages.last(bytes.size());
    std::ranges::copy(bytes, on_host_.begin());
  }

  void* handle() const { return buffer_ ? buffer_->handle() : on_host_.data(); }
  Bytes read() const {
    if (!buffer_) return {on_host_.begin(), on_host_.end()};
    Bytes bytes(buffer_->bytes());
    buffer_->read(bytes, stream_);
    return bytes;
  }

 private:
  Stream stream_;
  std::optional<Buffer> buffer_;
  std::optional<GuardedPages> pages_;
  std::span<std::byte> on_host_;
};

class Formats : public testing::TestWithParam<Device> {
 protected:
  static bool is_cpu() { return GetParam().kind() == Device::Kind::cpu; }
  static bool is_opencl() { return GetParam().kind() == Device::Kind::opencl; }
  /// Thins out a list of five or more cases. A GPU's driver takes up to seconds for each kernel, and PoCL is so slow
  /// that OpenCL gets only one case.
  bool skips(int one_in_on_gpu, int one_in_on_cpu = 1) {
    if (full_tests()) return false;
    if (is_opencl()) return cases_++ != std::max(one_in_on_gpu - 1, 4);
    return cases_++ % (is_cpu() ? one_in_on_cpu : one_in_on_gpu) != 0;
  }
  const Stream& stream() const { return stream_; }
  Random& random() { return random_; }

  /// Of the best kernel, or on a CPU of either.
  template <class Description>
  Plan plan_for(const Description& description, int threads = 0) {
    std::vector<Candidate> all = implementations(description, GetParam(), {.threads = threads});
    std::erase_if(all, [](const Candidate& candidate) { return !candidate.applies(); });
    return all[is_cpu() && all.size() > 2 && random_.one_in(4) ? 1 : 0].compile();
  }

  /// Returns the destination, which starts full of the filler.
  Bytes run(const Plan& plan, const Bytes& src, Arguments arguments = {}, int64_t dst_bytes = -1) {
    const bool guards_start = random_.one_in(4);
    const Memory from(stream_, src, guards_start);
    const Memory to(stream_, Bytes(dst_bytes < 0 ? plan.tensor(Role::dst).bytes() : dst_bytes, filler), guards_start);
    arguments.src = from.handle();
    arguments.dst = to.handle();
    arguments.stream = stream_.handle();
    plan.run(arguments);
    return to.read();
  }

  void expect_conversion(DataType from, DataType to, const Bytes& src, int64_t count) {
    const Reorder reorder{{from, {count}}, {to, {count}}};
    const Values got = values_in(reorder.dst, run(plan_for(reorder), src));
    EXPECT_TRUE(same_numbers(got, to, values_in(reorder.src, src))) << "from " << name_of(from);
  }
  void expect_conversion(DataType from, DataType to, const Values& values) {
    expect_conversion(from, to, buffer_of({from, {std::ssize(values)}}, values), std::ssize(values));
  }

  /// Compares every bit of the destination's buffer.
  void expect_reorder(const Tensor& src, const Tensor& dst, bool at_run_time = false) {
    SCOPED_TRACE(describe(src) + " to " + describe(dst) + (at_run_time ? " at run time" : ""));
    Reorder reorder{src, dst};
    if (at_run_time) reorder.src.dims = reorder.dst.dims = Dims(src.rank(), run_time);
    const Values values = random_values(src, random_);
    EXPECT_TRUE(run(plan_for(reorder), buffer_of(src, values), {.src_dims = src.dims}, dst.bytes()) ==
                buffer_of(dst, values));
  }

 private:
  Stream stream_{GetParam()};
  Random random_{1};
  int cases_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Devices, Formats, testing::ValuesIn(every_device()), name_of_instance);

TEST_P(Formats, EveryValueOfANarrowTypeIsReadExactly) {
  for (const DataType type : narrow_types) {
    if (!skips(1)) expect_conversion(type, f32, every_code(type), 1 << size_in_bits(type));
  }
}

TEST_P(Formats, FloatsRoundAndSaturateAtEveryBoundary) {
  for (const DataType type : narrow_types) {
    if (!skips(1)) expect_conversion(f32, type, boundaries(type, f32));
  }
}

TEST_P(Formats, IntegersRoundOnceAndSaturate) {
  Values values{-0x1p31L};
  for (int power = 0; power < 31; ++power) {
    for (int near = -3; near <= 3; ++near) {
      for (const int sign : {-1, 1}) values.push_back(sign * (std::ldexp(1.0L, power) + near));
    }
  }
  for (const DataType type : narrow_types) {
    if (!skips(4)) expect_conversion(s32, type, values);
  }
}

TEST_P(Formats, DoublesRoundOnceAtEveryBoundary) {
  for (const DataType type : narrow_types) {
    if ((size_in_bits(type) < 16 || full_tests()) && !skips(6)) expect_conversion(f64, type, boundaries(type, f64));
  }
}

TEST_P(Formats, LongTypesConvertExactlyOrToTheNearest) {
  Values values{0, -0.0L, not_a_number, infinity, -infinity, 0x1p-1074L, 0x1.fffffffffffffp1023L};
  for (int power = -155; power <= 130; ++power) {
    for (const int place : {1, 2, 23, 24, 25, 31, 32, 33, 52, 53, 54, 63}) {
      for (const long double nudge : {0.0L, 0x1p-63L, -0x1p-63L, 0x1p-52L, std::ldexp(1.0L, 1 - place)}) {
        const long double near = random().one_in(4) ? 2 - std::ldexp(1.0L, -place) : 1 + std::ldexp(1.0L, -place);
        values.push_back(std::ldexp(near + nudge, power) * random().pick({1, 1, -1}));
      }
    }
  }
  for (const DataType from : {f64, s64, u64, u32, f32, s32}) {
    for (const DataType to : {f64, s64, u64, u32, f32, s32}) {
      if (!skips(7)) expect_conversion(from, to, values);
    }
  }
}

TEST_P(Formats, AnyTypeMovesBetweenAnyLayoutsAndLeavesTheGapsAlone) {
  for (int trial = 0; trial < (is_cpu()                       ? 200
                               : is_opencl() && !full_tests() ? 2
                                                              : 8) *
                                  (full_tests() ? 20 : 1);
       ++trial) {
    const auto length = [&] { return random().one_in(3) ? random().pick({2, 4, 16, 64}) : random().between(1, 70); };
    const Dims dims{length(), length()};
    const auto tensor = [&](DataType type) -> Tensor {
      const int step = random().pick({1, 1, 2, 3});
      const int gap = random().between(0, 3);
      if (random().one_in(6)) return {type, dims, Layout::strided({dims[1] * step + gap, step})};
      if (random().one_in(6)) return {type, dims, Layout::strided({step, dims[0] * step + gap})};
      return {type, dims,
              Layout::tag(random().pick({"ab", "ab", "ba", "Ab8a", "aB3b", "BA16b2a", "BA4a8b4a", "BA16b16a"}))};
    };
    const auto type = [&] { return random().one_in(2) ? random().pick(packed_types) : random().pick(data_types()); };
    const Tensor src = tensor(type());
    expect_reorder(src, tensor(random().one_in(3) ? src.type : type()), random().one_in(5));
  }
}

TEST_P(Formats, WeightsPackIntoWordsAndUnpackAgain) {
  const std::array<std::pair<DataType, const char*>, 7> packings{{{bf16, "BA16a32b2a"},
                                                                  {f16, "BA16b2a"},
                                                                  {s8, "BA16a32b4a"},
                                                                  {f8_e4m3, "BA64b4a"},
                                                                  {u4, "BA64b8a"},
                                                                  {s4, "BA16a32b8a"},
                                                                  {s2, "BA32b16a"}}};
  for (const auto& [type, tag] : packings) {
    for (const Dims& dims : {Dims{128, 128}, Dims{72, 80}, Dims{67, 41}}) {
      for (const char* const plain : {"ab", "ba", "Ab8a"}) {
        for (const DataType other : {type, f32}) {
          if (skips(31, 5)) continue;
          expect_reorder({other, dims, Layout::tag(plain)}, {type, dims, Layout::tag(tag)});
          expect_reorder({type, dims, Layout::tag(tag)}, {other, dims, Layout::tag(plain)});
        }
      }
    }
  }
}

TEST_P(Formats, ThreadsThatShareBytesLoseNoElement) {
  // Each column is a third or two thirds of a byte from the next, and threads take different ones.
  const Dims dims{40001, 3};
  const Reorder reorder{{s8, dims, Layout::tag("ba")}, {s2, dims, Layout::strided({5, 1})}};
  const Values values = random_values(reorder.src, random());
  EXPECT_TRUE(run(plan_for(reorder, 3), buffer_of(reorder.src, values)) == buffer_of(reorder.dst, values));
}

TEST_P(Formats, ScalesAndZeroPointsServeGroups) {
  const Tensor src{u4, {96, 96}};
  const Values values = random_values(src, random());
  for (const Dims& groups : {Dims{32, 1}, Dims{1, 32}, Dims{3, 24}}) {
    for (const bool at_run_time : {false, true}) {
      if (skips(3)) continue;
      const Tensor scales{e8m0, {96 / groups[0], 96 / groups[1]}};
      const Tensor zero_points{u4, scales.dims};
      const Values shifts = random_values(zero_points, random());
      Values factors = random_values(zero_points, random());
      for (long double& factor : factors) factor = std::ldexp(1.0L, static_cast<int>(factor) - 8);
      Values expected;
      for (int64_t at = 0; at < src.elements(); ++at) {
        const int64_t group = at / 96 / groups[0] * scales.dims[1] + at % 96 / groups[1];
        expected.push_back((values[at] - shifts[group]) * factors[group]);
      }
      const auto described = [&](const Tensor& tensor) {
        return at_run_time ? Tensor{tensor.type, {run_time, run_time}} : tensor;
      };
      const Tensor dst{f32, src.dims};
      const Plan plan = plan_for(Reorder{.src = described(src),
                                         .dst = described(dst),
                                         .src_scales = Coefficients{described(scales), groups},
                                         .src_zero_points = Coefficients{described(zero_points), groups}});
      const Memory scale_memory(stream(), buffer_of(scales, factors));
      const Memory shift_memory(stream(), buffer_of(zero_points, shifts));
      Arguments arguments{
          .src_scales = scale_memory.handle(), .src_zero_points = shift_memory.handle(), .src_dims = src.dims};
      EXPECT_TRUE(
          same_numbers(values_in(dst, run(plan, buffer_of(src, values), arguments, dst.bytes())), f32, expected))
          << to_string(groups);
      if (!at_run_time) continue;
      const Dims uneven{95, 95};
      arguments.src_dims = uneven;
      EXPECT_THAT([&] { plan.run(arguments); }, is_rejected_with("does not divide 95"));
    }
  }
}

TEST_P(Formats, StochasticRoundingKeepsTheMeanAndDependsOnTheSeedAndTheIndexAlone) {
  struct Case {
    DataType type;
    long double near, far;
  };
  const Tensor src{f32, {100, 160}};
  for (const auto& [type, near, far] : std::to_array<Case>({{f8_e4m3, -20, -22},
                                                            {s4, -3, -2},
                                                            {bf16, 256, 258},
                                                            {f16, 0, 0x1p-24L},
                                                            {f8_e5m2, 0x1p-16L, 0x1p-15L},
                                                            {f4_e2m1, 4, 6},
                                                            {e8m0, 4, 8},
                                                            {u8, 254, 255},
                                                            {s32, 1000, 1001}})) {
    if (skips(4)) continue;
    SCOPED_TRACE(name_of(type));
    const Bytes input = buffer_of(src, Values(src.elements(), near + (far - near) / 4));
    const auto rounded = [&, type = type](const char* tag, int seed) {
      const Reorder reorder{.src = src, .dst = {type, src.dims, Layout::tag(tag)}, .rounding = Rounding::stochastic};
      const Memory memory(stream(), buffer_of({s32, {1}}, {static_cast<long double>(seed)}));
      return values_in(reorder.dst, run(plan_for(reorder), input, {.rounding_seed = memory.handle()}));
    };
    const Values got = rounded("BA16b4a", 7);
    const auto went_far = std::ranges::count(got, far);
    EXPECT_EQ(went_far + std::ranges::count(got, near), src.elements());
    EXPECT_NEAR(went_far, 4000, 4 * 55);  // Four standard deviations.
    EXPECT_TRUE(got != rounded("BA16b4a", 8));

    const Reorder plain{.src = src, .dst = {type, src.dims}, .rounding = Rounding::stochastic};
    const int32_t seed = 7;
    const Plan interpreted = all_plans(plain, {.threads = 1}).back();
    const Bytes expected = result_of<std::byte>(interpreted, {.src = input.data(), .rounding_seed = &seed}, filler);
    EXPECT_TRUE(got == values_in(plain.dst, expected));
  }
}

TEST_P(Formats, StochasticRoundingLeavesTheTypesOwnValuesAlone) {
  const Memory seed(stream(), buffer_of({s32, {1}}, {0}));
  for (const DataType type : {f8_e4m3, f8_e5m2, f4_e2m1, f16, e8m0, s8}) {
    if (skips(6)) continue;
    const Tensor tensor{type, {1 << size_in_bits(type)}};
    const Plan plan = plan_for(Reorder{.src = tensor, .dst = tensor, .rounding = Rounding::stochastic});
    const Values values = values_in(tensor, every_code(type));
    const Values got = values_in(tensor, run(plan, every_code(type), {.rounding_seed = seed.handle()}));
    EXPECT_TRUE(same_numbers(got, type, values));
  }
}

TEST_P(Formats, CompensationsSumTheConvertedValues) {
  for (const int64_t rows : {37, 0}) {
    const Reorder reorder{.src = {f32, {rows, 21}},
                          .dst = {s8, {rows, 21}, Layout::tag("BA16b4a")},
                          .s8s8_compensation = Tensor{s32, {1, 21}},
                          .zero_point_compensation = Tensor{s32, {rows, 1}}};
    const Values values = random_values(reorder.src, random());
    Values by_column(21);
    Values by_row(rows);
    for (size_t at = 0; at < values.size(); ++at) {
      by_column[at % 21] -= 128 * converted(s8, values[at]);
      by_row[at / 21] -= converted(s8, values[at]);
    }
    if (rows == 0 && !is_cpu()) continue;
    const Memory columns(stream(), Bytes(21 * sizeof(int32_t), filler));
    const Memory sums(stream(), Bytes(rows * sizeof(int32_t), filler));
    run(plan_for(reorder), buffer_of(reorder.src, values),
        {.s8s8_compensation = columns.handle(), .zero_point_compensation = sums.handle()});
    EXPECT_TRUE(same_numbers(values_in({s32, {21}}, columns.read()), s32, by_column));
    EXPECT_TRUE(same_numbers(values_in({s32, {rows}}, sums.read()), s32, by_row));
  }
}

TEST_P(Formats, ReductionsReadAndWriteNarrowTypes) {
  for (const auto& [from, to] : {std::pair(s4, s16), {u2, f8_e4m3}, {f4_e2m1, s4}, {s16, s32}, {boolean, u4}}) {
    for (const Dims& kept : {Dims{19, 1}, Dims{1, 45}, Dims{1, 1}}) {
      if (skips(7)) continue;
      const Reduction reduction{.src = {from, {19, 45}}, .dst = {to, kept}};
      const Values values = random_values(reduction.src, random());
      Values sums(reduction.dst.elements());
      for (int64_t at = 0; at < std::ssize(values); ++at) sums[at / 45 % kept[0] + at % 45 % kept[1]] += values[at];
      EXPECT_TRUE(run(plan_for(reduction), buffer_of(reduction.src, values)) == buffer_of(reduction.dst, sums))
          << describe(reduction.src) << " to " << describe(reduction.dst);
    }
  }
}

TEST_P(Formats, AKernelMovesPackedTilesFromAnyOriginAndOverTheBorders) {
  constexpr tile::Shape shape{2, 21};
  for (const DataType type : {s4, u2, f4_e2m1, f8_e5m2}) {
    for (const Layout& layout : {Layout(), Layout::strided({2, 11})}) {
      if (skips(5)) continue;
      const Tensor tensor{type, {5, 37}, layout};
      const tile::Kernel kernel("move", GetParam(), [&] {
        const tile::TensorView in = tile::input("in", tensor);
        const tile::TensorView out = tile::output("out", tensor);
        const tile::Index row = tile::index_argument("row");
        const tile::Index column = tile::index_argument("column");
        out.store({row, column}, in.load({row, column + 1}, shape));
      });
      EXPECT_THAT(kernel.listing(Listing::ir), testing::HasSubstr(std::string(name_of(type))));
      const Values values = random_values(tensor, random());
      const Values before = random_values(tensor, random());
      for (const auto& [row, column] : {std::pair(0, 0), {1, 2}, {2, 5}, {3, 15}, {4, 30}, {-1, -4}, {0, -3}}) {
        const Memory in(stream(), buffer_of(tensor, values), column < 0);
        const Memory out(stream(), buffer_of(tensor, before), column < 0);
        kernel.launch({}, {in.handle(), out.handle(), row, column}, stream());
        Values expected = before;
        for (int at = 0; at < std::ssize(values); ++at) {
          if (at / 37 < row || at / 37 >= row + shape.rows || at % 37 < column || at % 37 >= column + shape.columns)
            continue;
          expected[at] = at % 37 < 36 ? values[at + 1] : 0;
        }
        EXPECT_TRUE(out.read() == buffer_of(tensor, expected)) << describe(tensor) << " at " << row << ", " << column;
      }
    }
  }
}

TEST_P(Formats, CastsGiveTheValuesOfTheType) {
  const Values values{0.3L, -2.5L, 5.5L, 9, -9, 460, 7e4L, not_a_number};
  const Tensor row{f32, {1, std::ssize(values)}};
  const Tensor rows{f32, {2 * std::ssize(narrow_types), std::ssize(values)}};
  const tile::Kernel kernel("casts", GetParam(), [&] {
    const tile::Tile x = tile::input("in", row).load({0, 0}, {1, static_cast<int>(values.size())});
    std::vector<tile::Tile> results;
    for (const DataType type : narrow_types) {
      results.push_back(to_float(cast(x, type)));
      results.push_back(to_float(saturating_cast(x, type)));
    }
    tile::output("out", rows).store({0, 0}, concat(tile::Along::rows, results));
  });
  Values expected;
  for (const DataType type : narrow_types) {
    for (const long double value : values) {
      const bool wraps = is_integer(type) && type != boolean && !std::isnan(value);
      const uint64_t low_bits = wraps ? static_cast<int64_t>(value) & ((1 << size_in_bits(type)) - 1) : 0;
      expected.push_back(wraps ? value_of(type, low_bits) : converted(type, value));
    }
    for (const long double value : values)
      expected.push_back(std::min<long double>(converted(type, value), largest_value(type)));
  }
  const Memory in(stream(), buffer_of(row, values));
  const Memory out(stream(), Bytes(rows.bytes()));
  kernel.launch({}, {in.handle(), out.handle()}, stream());
  EXPECT_TRUE(same_numbers(values_in(rows, out.read()), f32, expected));
}

TEST_P(Formats, LongTypesAreScaledAndShiftedWithoutLoss) {
  const Values values{0x1p63L - 1, 0x1p63L - 600, -0x1p63L, 0x1p64L - 1, 0x1p53L + 1, 0x1p31L - 1, 1, 0, -5, 0.1L};
  const int64_t count = std::ssize(values);
  const Coefficients one_integer{{s32, {1}}};
  for (const auto& [from, to] : {std::pair(s64, u64), {s64, s64}, {u64, s64}, {u64, u64}, {s32, s64}, {s64, u32}}) {
    for (const long double shift : {605, -7}) {
      if (skips(12)) continue;
      const Reorder reorder{.src = {from, {count}}, .dst = {to, {count}}, .dst_zero_points = one_integer};
      const Memory zero_point(stream(), buffer_of(one_integer.tensor, {shift}));
      Values expected;
      for (const long double value : values) expected.push_back(converted(from, value) + shift);
      const Bytes got =
          run(plan_for(reorder), buffer_of(reorder.src, values), {.dst_zero_points = zero_point.handle()});
      EXPECT_TRUE(same_numbers(values_in(reorder.dst, got), to, expected)) << "from " << name_of(from);
    }
  }
  Reorder scaled{.src = {f64, {count}}, .dst = {f64, {count}}, .dst_scales = Coefficients{{f32, {1}}}};
  const Memory scale(stream(), buffer_of({f32, {1}}, {3}));
  const auto result = [&] {
    return values_in(scaled.dst, run(plan_for(scaled), buffer_of(scaled.src, values), {.dst_scales = scale.handle()}));
  };
  Values thirds;
  for (const long double value : values) thirds.push_back(static_cast<double>(value) / 3);
  EXPECT_TRUE(same_numbers(result(), f64, thirds));

  scaled.post_ops = {relu()};
  for (size_t at = 0; at < values.size(); ++at) thirds[at] = std::max(static_cast<float>(values[at]), 0.0F) / 3;
  if (is_cpu()) {
    EXPECT_TRUE(same_numbers(result(), f64, thirds));
  }
}

TEST_P(Formats, ReductionsOfLongTypesAreExactOrSaturate) {
  using enum Reduction::Algorithm;
  struct Case {
    DataType from, to;
    Reduction::Algorithm algorithm;
    int power;  // Of the largest values.
  };
  for (const auto& [from, to, algorithm, power] : std::to_array<Case>({{f64, f64, sum, 34},
                                                                       {s64, s64, sum, 57},
                                                                       {u64, u64, max, 63},
                                                                       {s64, f64, min, 62},
                                                                       {s32, s64, sum, 30},
                                                                       {u64, s64, sum, 59},
                                                                       {u32, u64, sum, 31},
                                                                       {f64, f64, norm_lp_sum, 17}})) {
    for (const Dims& kept : {Dims{1, 1}, Dims{203, 1}, Dims{1, 245}}) {
      if (skips(13)) continue;
      const Reduction reduction{.src = {from, {203, 245}}, .dst = {to, kept}, .algorithm = algorithm};
      Values values(reduction.src.elements());
      Values totals(reduction.dst.elements(), algorithm == min ? infinity : 0);
      for (int64_t at = 0; at < std::ssize(values); ++at) {
        values[at] =
            converted(from, static_cast<long double>(random().bits() >> (63 - power)) - std::ldexp(0.75L, power));
        long double& total = totals[at / 245 % kept[0] + at % 245 % kept[1]];
        total = algorithm == max   ? std::max(total, values[at])
                : algorithm == min ? std::min(total, values[at])
                                   : total + (algorithm == sum ? values[at] : values[at] * values[at]);
      }
      for (long double& total : totals)
        total = algorithm == norm_lp_sum ? std::sqrt(static_cast<double>(total)) : total;
      const Bytes got = run(plan_for(reduction, 3), buffer_of(reduction.src, values));
      EXPECT_TRUE(same_numbers(values_in(reduction.dst, got), to, totals))
          << describe(reduction.src) << " to " << describe(reduction.dst);
    }
  }
}

TEST_P(Formats, WhatLongTypesLackIsUnimplemented) {
  const Tensor tensor{f64, {4, 8}};
  const Reduction norm{.src = tensor, .dst = {f64, {4, 1}}, .algorithm = Reduction::Algorithm::norm_lp_sum, .p = 3};
  EXPECT_THAT([&] { plan_for(norm); }, fails_with(Error::Kind::unimplemented, "a norm of f64 needs 1 or 2"));
  const Reorder shifted{.src = tensor, .dst = tensor, .src_zero_points = Coefficients{{s64, {1, 1}}}};
  EXPECT_THAT([&] { plan_for(shifted); }, fails_with(Error::Kind::unimplemented, "src_zero_points are s64"));
}

TEST(FormatsOnCuda, KernelsAssemble) {
  if (!has_ptxas()) GTEST_SKIP() << "there is no ptxas";
  setenv("KILN_CACHE_DIR", "", 1);
  PaperGpu gpu(typical_gpu("sm_80"));
  const auto matrix = [](DataType type, int64_t side, const char* tag) {
    return Tensor{type, {side, side}, Layout::tag(tag)};
  };
  make_plan(Reorder{matrix(f8_e4m3, 64, "ab"), matrix(s4, 64, "BA64b8a")}, Device(gpu));
  make_plan(Reorder{.src = matrix(u2, 33, "ab"), .dst = matrix(f4_e2m1, 33, "ba"), .rounding = Rounding::stochastic},
            Device(gpu));
  make_plan(Reorder{matrix(s64, 8, "ab"), matrix(f64, 8, "ab")}, Device(gpu));
  make_plan(Reorder{matrix(f64, 256, "ab"), matrix(u64, 256, "ba")}, Device(gpu));
  make_plan(Reduction{.src = matrix(u64, 256, "ab"), .dst = matrix(f64, 1, "ab")}, Device(gpu));
  EXPECT_FALSE(gpu.compiled.empty());
  for (const codegen::Source& source : gpu.compiled) EXPECT_TRUE(assembles(source.text, "sm_80"));
  clear_cache();
}

TEST(Compensation, BadDescriptionsAreRejectedWithTheirCause) {
  const auto plan = [](DataType dst, const Tensor& sums) {
    return [=] { all_plans(Reorder{.src = {f32, {4, 8}}, .dst = {dst, {4, 8}}, .s8s8_compensation = sums}); };
  };
  EXPECT_THAT(plan(s8, {s32, {2, 8}}), is_rejected_with("s8s8_compensation is 2x8 but dst is 4x8"));
  EXPECT_THAT(plan(s8, {f32, {1, 8}}), is_rejected_with("it must be of s32"));
  EXPECT_THAT(plan(f16, {s32, {1, 8}}), is_rejected_with("needs an integer type"));
}

}  // namespace
}  // namespace kiln
