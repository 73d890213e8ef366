#include "tile/convert.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "support/programs.hpp"
#include "support/random.hpp"

namespace kiln::tile {
namespace {

using testing::Each;
using testing::ElementsAre;

/// A 16-bit float format, by its definition.
struct Format {
  DataType storage;
  int fraction_bits;

  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
  bool is_nan(uint16_t bits) const { return (bits & 0x7fff) > infinity(); }
  /// Takes infinity's bits as the next power of two, which is how rounding sees them.
  double magnitude(int bits) const {
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const int exponent = bits >> fraction_bits;
    const int significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
};
constexpr std::array formats{Format{bf16, 7}, Format{f16, 10}};

template <class Element>
std::vector<Element> every_value() {
  std::vector<Element> values(size_t{1} << 8 * sizeof(Element));
  std::iota(values.begin(), values.end(), std::numeric_limits<Element>::min());
  return values;
}

class Convert : public TargetTest {
 protected:
  template <class Out, class In>
  std::vector<Out> convert(DataType from, DataType to, const std::vector<In>& values) const {
    return ArrayFunction(GetParam(), std::identity(), from, to).operator()<Out>(values);
  }

  template <class Element>
  void expect_bytes_to_round_and_saturate(DataType storage) const {
    using Limits = std::numeric_limits<Element>;
    std::vector<float> inputs{1e10F, -1e10F, INFINITY, -INFINITY, 0x1p31F, 65536, -65536};
    for (int whole = -300; whole <= 300; ++whole) {
      const float tie = static_cast<float>(whole) + 0.5F;
      inputs.insert(inputs.end(), {tie - 0.5F, std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    const std::vector<Element> got = convert<Element>(f32, storage, inputs);
    for (size_t which = 0; which < inputs.size(); ++which) {
      ASSERT_EQ(got[which], std::clamp<float>(std::nearbyint(inputs[which]), Limits::min(), Limits::max()))
          << inputs[which];
    }
    EXPECT_THAT((convert<Element, float>(f32, storage, {NAN, -NAN})), Each(0));
  }

  template <class Element>
  void expect_bytes_to_widen(DataType storage) const {
    const std::vector<Element> bytes = every_value<Element>();
    EXPECT_EQ(convert<int32_t>(storage, s32, bytes), std::vector<int32_t>(bytes.begin(), bytes.end()));
    EXPECT_EQ(convert<float>(storage, f32, bytes), std::vector<float>(bytes.begin(), bytes.end()));
    EXPECT_EQ(convert<Element>(storage, storage, bytes), bytes);
  }
};
KILN_TEST_ON_HOST_TARGETS(Convert);

TEST_P(Convert, EverySixteenBitFloatDecodesExactly) {
  for (const Format& format : formats) {
    const std::vector<float> got = convert<float>(format.storage, f32, every_value<uint16_t>());
    for (int bits = 0; bits < 0x10000; ++bits) {
      ASSERT_EQ(std::isnan(got[bits]), format.is_nan(bits)) << name_of(format.storage) << ' ' << bits;
      if (format.is_nan(bits)) continue;
      const double magnitude = (bits & 0x7fff) == format.infinity() ? INFINITY : format.magnitude(bits & 0x7fff);
      ASSERT_EQ(std::fabs(got[bits]), magnitude) << name_of(format.storage) << ' ' << bits;
      ASSERT_EQ(std::signbit(got[bits]), bits >= 0x8000) << name_of(format.storage) << ' ' << bits;
    }
  }
}

TEST_P(Convert, SixteenBitFloatsRoundToNearestEvenAtEveryBoundary) {
  for (const Format& format : formats) {
    const bool flushes = format.storage == bf16 && GetParam().stores_bf16 && GetParam().back_end == BackEnd::x64;
    std::vector<float> inputs;
    std::vector<int> expected;
    const auto add = [&](float input, int bits) {
      if (flushes && std::fpclassify(input) == FP_SUBNORMAL) bits = 0;
      inputs.insert(inputs.end(), {input, -input});
      expected.insert(expected.end(), {bits, bits | 0x8000});
    };
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      add(static_cast<float>(format.magnitude(bits)), bits);
      add(std::nextafter(tie, 0.0F), bits);
      add(tie, bits + bits % 2);
      add(std::nextafter(tie, INFINITY), bits + 1);
    }
    add(std::numeric_limits<float>::max(), format.infinity());
    add(INFINITY, format.infinity());
    const std::vector<uint16_t> got = convert<uint16_t>(f32, format.storage, inputs);
    for (size_t which = 0; which < inputs.size(); ++which) {
      ASSERT_EQ(got[which], expected[which]) << name_of(format.storage) << ' ' << inputs[which];
    }
  }
}

TEST_P(Convert, NanStaysNanWhateverItsPayload) {
  const std::vector<uint32_t> nans{0x7fc00000, 0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff, 0x7f808000};
  for (const Format& format : formats) {
    for (const uint16_t bits : convert<uint16_t>(f32, format.storage, nans)) {
      EXPECT_TRUE(format.is_nan(bits)) << name_of(format.storage) << ' ' << bits;
    }
  }
}

TEST_P(Convert, EveryByteWidensExactly) {
  expect_bytes_to_widen<int8_t>(s8);
  expect_bytes_to_widen<uint8_t>(u8);
}

TEST_P(Convert, FloatsRoundAndSaturateToBytes) {
  expect_bytes_to_round_and_saturate<int8_t>(s8);
  expect_bytes_to_round_and_saturate<uint8_t>(u8);
}

TEST_P(Convert, IntegersSaturateToBytes) {
  const std::vector<int32_t> inputs{INT32_MIN, -65536, -129, -128, -1, 127, 128, 255, 256, 40000, 65536, INT32_MAX};
  EXPECT_THAT(convert<int8_t>(s32, s8, inputs),
              ElementsAre(-128, -128, -128, -128, -1, 127, 127, 127, 127, 127, 127, 127));
  EXPECT_THAT(convert<uint8_t>(s32, u8, inputs), ElementsAre(0, 0, 0, 0, 0, 127, 128, 255, 255, 255, 255, 255));
}

TEST_P(Convert, FloatsRoundAndSaturateToS32) {
  EXPECT_THAT((convert<int32_t, float>(f32, s32, {NAN, 0.5, 1.5, -2.5, 2147483520.0F, -2147483520.0F})),
              ElementsAre(0, 0, 2, -2, 2147483520, -2147483520));
  EXPECT_THAT((convert<int32_t, float>(f32, s32, {0x1p31F, 1e20F, INFINITY})), Each(INT32_MAX));
  EXPECT_THAT((convert<int32_t, float>(f32, s32, {-0x1p31F, -1e20F, -INFINITY})), Each(INT32_MIN));
}

TEST_P(Convert, S32NeverPassesThroughF32) {
  const std::vector<int32_t> inputs{INT32_MIN + 1, 16777217, INT32_MAX - 1};
  EXPECT_EQ(convert<int32_t>(s32, s32, inputs), inputs);
}

TEST_P(Convert, AWideIntegerIsRecoveredFromARoughEstimate) {
  Random random(1);
  std::vector<int64_t> exact{0, -1, INT32_MAX, INT32_MIN, int64_t{INT32_MAX} + 1, int64_t{INT32_MIN} - 1, 1LL << 32};
  while (exact.size() < 512) exact.push_back(static_cast<int64_t>(random.bits()) >> (16 + exact.size() % 30));
  std::vector<int32_t> lows;
  std::vector<float> estimates;
  for (const int64_t value : exact) {
    lows.push_back(static_cast<int32_t>(value));
    estimates.push_back(static_cast<float>(value) + random.uniform(-2e9, 2e9));
  }
  const Target& chip = GetParam();
  const CompiledKernel kernel(trace("wide", chip,
                                    [&] {
                                      const TileLayout vector = TileLayout().with_lanes(0, chip.lanes);
                                      const WideInteger wide{load_registers(parameter(0), vector, s32),
                                                             load_registers(parameter(1), vector, f32)};
                                      store_registers(parameter(2), wide.saturated(), s32);
                                      store_registers(parameter(3), wide.to_float(), f32);
                                    }),
                              chip);
  std::vector<int32_t> saturated(exact.size());
  std::vector<float> floats(exact.size());
  for (size_t at = 0; at < exact.size(); at += chip.lanes) {
    const std::array parameters{address_of(&lows[at]), address_of(&estimates[at]), address_of(&saturated[at]),
                                address_of(&floats[at])};
    kernel.run({.parameters = parameters.data()});
  }
  for (size_t at = 0; at < exact.size(); ++at) {
    const auto value = static_cast<double>(exact[at]);
    EXPECT_EQ(saturated[at], std::clamp<int64_t>(exact[at], INT32_MIN, INT32_MAX));
    // The low part is rounded, and then the sum.
    EXPECT_NEAR(floats[at], value, std::fabs(value) * 0x1p-23);
  }
}

}  // namespace
}  // namespace kiln::tile
