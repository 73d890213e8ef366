// Rotary position embedding, in place on bf16. Elements i and i + half of each head are a point in the plane, which
// turns through the angle position * base^(-i / half).

#include <bit>
#include <cstdint>

#include "harness.hpp"

namespace {

using namespace kiln;
using namespace kiln::tile;

constexpr int head_size = 64;
constexpr int half = head_size / 2;

/// C++ runs while the kernel is built, so these become constants in it.
std::vector<double> frequencies() {
  constexpr double base = 10000;
  std::vector<double> all(half);
  for (int i = 0; i < half; ++i) all[i] = std::pow(base, -static_cast<double>(i) / half);
  return all;
}

void rotary() {
  const TensorView positions = input("positions", {s32, {run_time}});
  const TensorView x = output("x", {bf16, {run_time, run_time, head_size}});  // Tokens, heads, elements.
  const Index token = group_id();

  comment("All the heads of a token turn through the same angles.");
  const Tile angle = named("angle", to_float(positions.load({token})) * constant({frequencies()}));
  const Tile cosine = named("cosine", cos(angle));
  const Tile sine = named("sine", sin(angle));

  loop(x.extent(1), [&](const Index& head) {
    const Tile a = named("a", x.load({token, head, 0}, {1, half}));
    const Tile b = named("b", x.load({token, head, half}, {1, half}));
    x.store({token, head, 0}, a * cosine - b * sine);
    x.store({token, head, half}, a * sine + b * cosine);
  });
}

// A bf16 is the high half of an f32.
uint16_t truncated(float value) { return std::bit_cast<uint32_t>(value) >> 16; }
float widened(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

std::vector<double> reference(const std::vector<int32_t>& positions, const std::vector<uint16_t>& x, int64_t heads) {
  const std::vector<double> frequency = frequencies();
  std::vector<double> y(x.size());
  for (int64_t row = 0; row < std::ssize(positions) * heads; ++row) {
    for (int i = 0; i < half; ++i) {
      // The angle is an f32 product, as in the usual implementations. Near a million it is a multiple of 1/16.
      const double angle = static_cast<float>(positions[row / heads]) * static_cast<float>(frequency[i]);
      const int64_t at = row * head_size + i;
      const double a = widened(x[at]);
      const double b = widened(x[at + half]);
      y[at] = a * std::cos(angle) - b * std::sin(angle);
      y[at + half] = a * std::sin(angle) + b * std::cos(angle);
    }
  }
  return y;
}

bool check(const Kernel& kernel, const Stream& stream) {
  const std::vector<int32_t> position_values{0, 1, 2, 77, 4095, 131'071, 1'000'000, 10'000'000};
  const int64_t tokens = std::ssize(position_values);
  constexpr int64_t heads = 3;
  std::vector<uint16_t> x_values;
  for (const float value : harness::random_floats(tokens * heads * head_size, 1)) x_values.push_back(truncated(value));
  const Buffer positions = harness::upload(position_values, stream);
  const Buffer x = harness::upload(x_values, stream);

  kernel.launch({tokens}, {{positions, {tokens}}, {x, {tokens, heads, head_size}}}, stream);

  std::vector<float> got;
  for (const uint16_t bits : harness::download<uint16_t>(x, stream)) got.push_back(widened(bits));
  return harness::matches(got, reference(position_values, x_values, heads), 0x1p-8);
}

}  // namespace

int main(int argc, char** argv) { return harness::run(argc, argv, "rotary", rotary, check); }
