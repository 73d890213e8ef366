// Tensors of more than 2^32 elements, on real GPUs. Their values have a period that does not divide 2^32, so an offset
// that wraps finds the wrong one.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "kiln/kiln.hpp"

namespace kiln {
namespace {

struct LargeGpu {
  Device device;
};
void PrintTo(const LargeGpu& gpu, std::ostream* out) { *out << gpu.device.name(); }

constexpr int64_t side = int64_t{1} << 16;
constexpr int64_t boundary = side * side;
constexpr int64_t rows = side + 70;
constexpr int64_t columns = side + 8;
constexpr int64_t elements = rows * columns;
constexpr int64_t period = 251;
constexpr int64_t window = 2048;
constexpr std::array window_starts{int64_t{0}, boundary / 4 - window / 2, boundary / 2 - window / 2,
                                   boundary - window / 2, elements - window};

/// For whole numbers up to 256, which are exact.
uint16_t to_bf16(int64_t value) { return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16; }

template <class Function>
auto tabulated(int64_t first, int64_t count, const Function& function) {
  std::vector<decltype(function(first))> values(count);
  for (int64_t at = 0; at < count; ++at) values[at] = function(first + at);
  return values;
}

/// PoCL is left out: on a CPU these would take minutes.
std::vector<LargeGpu> real_gpus() {
  std::vector<LargeGpu> found;
  for (const Device& device : Device::all()) {
    const bool is_pocl = device.name().starts_with("pthread") || device.name().starts_with("cpu");
    if (device.kind() != Device::Kind::cpu && !is_pocl) found.push_back({device});
  }
  return found;
}

class LargeTensors : public testing::TestWithParam<LargeGpu> {
 protected:
  void SetUp() override {
    try {
      bytes = Buffer(device, elements);
      halves = Buffer(device, 2 * elements);
      // Some drivers allocate only at the first use.
      for (const Buffer& buffer : {bytes, halves}) write(buffer, 0, std::vector<uint8_t>(1));
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  template <class Element>
  void write(const Buffer& buffer, int64_t first, const std::vector<Element>& values) const {
    buffer.write(std::as_bytes(std::span(values)), stream, first * int64_t{sizeof(Element)});
  }

  template <class Element>
  std::vector<Element> read(const Buffer& buffer, int64_t first, int64_t count) const {
    std::vector<Element> values(count);
    buffer.read(std::as_writable_bytes(std::span(values)), stream, first * int64_t{sizeof(Element)});
    return values;
  }

  template <class Element>
  Buffer upload(const std::vector<Element>& values) const {
    Buffer buffer(device, std::ssize(std::as_bytes(std::span(values))));
    write(buffer, 0, values);
    return buffer;
  }

  /// Element i of `bytes` becomes i % `period`.
  void fill_bytes() const {
    std::vector<uint8_t> piece = tabulated(0, period << 17, [](int64_t at) -> uint8_t { return at % period; });
    for (int64_t first = 0; first < elements; first += std::ssize(piece)) {
      piece.resize(std::min(std::ssize(piece), elements - first));
      write(bytes, first, piece);
    }
  }

  template <class Description>
  std::vector<Plan> plans_for(const Description& description) const {
    std::vector<Plan> plans;
    for (const Candidate& candidate : implementations(description, device)) {
      if (candidate.applies()) plans.push_back(candidate.compile());
    }
    EXPECT_FALSE(plans.empty());
    return plans;
  }

  /// Runs every implementation into `halves`. `expected` gives the value at an offset.
  template <class Description, class Function>
  void expect_windows(const Description& description, Arguments arguments, const Function& expected) const {
    arguments.dst = halves.handle();
    arguments.stream = stream.handle();
    for (const Plan& plan : plans_for(description)) {
      for (const int64_t first : window_starts) write(halves, first, std::vector<uint16_t>(window, UINT16_MAX));
      plan.run(arguments);
      for (const int64_t first : window_starts) {
        EXPECT_EQ(read<uint16_t>(halves, first, window),
                  tabulated(first, window, [&](int64_t at) { return to_bf16(expected(at)); }))
            << plan.name() << ", from element " << first;
      }
    }
  }

  /// Runs every implementation on `bytes`.
  void expect_results(const Reduction& reduction, const std::vector<float>& expected) const {
    for (const Plan& plan : plans_for(reduction)) {
      const Buffer dst = upload(std::vector<float>(expected.size(), -1));
      plan.run({.src = bytes.handle(), .dst = dst.handle(), .stream = stream.handle()});
      EXPECT_EQ(read<float>(dst, 0, std::ssize(expected)), expected)
          << plan.name() << " to " << to_string(reduction.dst.dims);
    }
  }

  const Device device = GetParam().device;
  Buffer bytes{device, 0};
  Buffer halves{device, 0};
  const Stream stream{device};  // It waits for its work before the buffers go.
};
INSTANTIATE_TEST_SUITE_P(Gpus, LargeTensors, testing::ValuesIn(real_gpus()), [](const auto& instance) {
  return std::string(instance.param.device.isa()) + "_" + std::to_string(instance.index);
});
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(LargeTensors);

TEST_P(LargeTensors, DoNotWrapInAReorder) {
  fill_bytes();
  const Tensor src{u8, {rows, columns}};
  expect_windows(Reorder{src, {bf16, src.dims}}, {.src = bytes.handle()}, [](int64_t at) { return at % period; });
  expect_windows(Reorder{src, {bf16, src.dims, Layout::tag("ba")}}, {.src = bytes.handle()},
                 [](int64_t at) { return (at % rows * columns + at / rows) % period; });
}

TEST_P(LargeTensors, DoNotWrapInAReduction) {
  fill_bytes();
  // A line's sum depends only on its first value, and is below 2^24, so it is exact.
  const auto sums = [](int64_t lines, int64_t between_lines, int64_t length, int64_t step) {
    std::array<float, period> by_first{};
    for (int64_t first = 0; first < period; ++first) {
      for (int64_t at = 0; at < length; ++at) by_first[first] += static_cast<float>((first + at * step) % period);
    }
    return tabulated(0, lines, [&](int64_t line) { return by_first[line * between_lines % period]; });
  };
  const Tensor src{u8, {rows, columns}};
  expect_results({src, {f32, {rows, 1}}}, sums(rows, columns, columns, 1));
  expect_results({src, {f32, {1, columns}}}, sums(columns, 1, rows, columns));

  write(bytes, elements - 1, std::vector<uint8_t>{UINT8_MAX});
  expect_results({{u8, {elements}}, {f32, {1}}, Reduction::Algorithm::max}, {UINT8_MAX});
}

TEST_P(LargeTensors, DoNotWrapInAMatmul) {
  constexpr int64_t depth = 16;
  const auto left = [](int64_t at) { return at % period % 7 - 3; };
  const auto right = [](int64_t at) { return at % period % 9 - 4; };
  const Buffer src = upload(tabulated(0, rows * depth, [&](int64_t at) { return to_bf16(left(at)); }));
  const Buffer weights = upload(tabulated(0, depth * columns, [&](int64_t at) { return to_bf16(right(at)); }));
  const Matmul matmul{
      .src = {bf16, {rows, depth}}, .weights = {bf16, {depth, columns}}, .dst = {bf16, {rows, columns}}};
  expect_windows(matmul, {.src = src.handle(), .weights = weights.handle()}, [&](int64_t at) {
    int64_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += left(at / columns * depth + k) * right(k * columns + at % columns);
    return sum;
  });
}

}  // namespace
}  // namespace kiln
