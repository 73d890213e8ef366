// What the examples of the tile language share: moving vectors to and from a device, comparing, and a command line.
#pragma once

#include <array>
#include <cmath>
#include <iostream>
#include <kiln/tile.hpp>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace harness {

/// From -1 to 1, and the same in every run.
inline std::vector<float> random_floats(int64_t count, unsigned seed) {
  std::mt19937 bits(seed);
  std::uniform_real_distribution<float> draw(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = draw(bits);
  return values;
}

template <class Element>
kiln::Buffer upload(const std::vector<Element>& values, const kiln::Stream& stream) {
  kiln::Buffer buffer(stream.device(), std::ssize(values) * sizeof(Element));
  buffer.write(std::as_bytes(std::span(values)), stream);
  return buffer;
}

template <class Element>
std::vector<Element> download(const kiln::Buffer& buffer, const kiln::Stream& stream) {
  std::vector<Element> values(buffer.bytes() / sizeof(Element));
  buffer.read(std::as_writable_bytes(std::span(values)), stream);
  return values;
}

/// Reports the first element that is off by more than tolerance * (1 + |expected|).
inline bool matches(const std::vector<float>& got, const std::vector<double>& expected, double tolerance) {
  for (size_t which = 0; which < expected.size(); ++which) {
    if (std::abs(got.at(which) - expected[which]) <= tolerance * (1 + std::abs(expected[which]))) continue;
    std::cerr << "element " << which << " is " << got[which] << ", not " << expected[which] << '\n';
    return false;
  }
  return true;
}

/// The parameters come after the text, as comments.
inline void print(const kiln::tile::KernelSource& source) {
  using Kind = kiln::tile::Parameter::Kind;
  constexpr std::array kinds{"buffer", "image", "extent", "stride", "index", "f32", "s32"};
  std::cout << source.text << "\n// " << source.entry << " takes " << source.threads_per_group << " threads and "
            << source.dynamic_shared_bytes << " bytes of dynamic shared memory for each group, and:\n";
  for (const auto& [kind, argument, axis] : source.parameters) {
    std::cout << "//   " << argument << ": " << kinds.at(static_cast<size_t>(kind));
    if (kind == Kind::extent || kind == Kind::stride) std::cout << " of axis " << axis;
    std::cout << '\n';
  }
}

using Check = bool (*)(const kiln::tile::Kernel&, const kiln::Stream&);

/// Compiles `body` for every device, and gives each kernel to `check`. With `--source=TARGET`, it prints the source
/// instead. Returns the program's exit status.
inline int run(int argc, char** argv, const std::string& name, void (*body)(), Check check) try {
  constexpr std::string_view option = "--source=";
  if (argc == 2 && std::string_view(argv[1]).starts_with(option)) {
    print(kiln::tile::source_of(name, argv[1] + option.size(), body));
    return 0;
  }
  if (argc > 1) {
    std::cerr << "usage: " << argv[0] << " [--source=opencl|sm_80|sm_90a]\n";
    return 2;
  }
  int status = 0;
  for (const kiln::Device& device : kiln::Device::all()) {
    const bool is_right = check(kiln::tile::Kernel(name, device, body), kiln::Stream(device));
    std::cout << name << " on " << device.name() << " (" << device.isa() << "): " << (is_right ? "right" : "WRONG")
              << '\n';
    if (!is_right) status = 1;
  }
  return status;
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace harness
