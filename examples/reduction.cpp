// The mean of each colour of an image, from interleaved bytes to floats.

#include <cstdint>
#include <iostream>
#include <kiln/kiln.hpp>
#include <vector>

int main() {
  using namespace kiln;
  constexpr int64_t height = 64;
  constexpr int64_t width = 128;
  std::vector<uint8_t> pixels;
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    pixels.insert(pixels.end(), {255, static_cast<uint8_t>(pixel % width), 10});
  }

  // The axes are colour, row and column; the tag puts the colour fastest in memory. Axes that are 1 in dst are reduced.
  const Reduction colour_means{.src = {u8, {3, height, width}, Layout::tag("bca")},
                               .dst = {f32, {3, 1, 1}},
                               .algorithm = Reduction::Algorithm::mean};
  std::vector<float> means(3);
  make_plan(colour_means, Device::cpu()).run({.src = pixels.data(), .dst = means.data()});

  std::cout << "red " << means[0] << ", green " << means[1] << ", blue " << means[2] << '\n';
  return means == std::vector<float>{255, 63.5, 10} ? 0 : 1;
}
