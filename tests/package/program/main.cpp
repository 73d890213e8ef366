// A user's program: it knows only the public headers and the shared library.

#include <iostream>
#include <kiln/kiln.hpp>
#include <vector>

namespace {

bool describes_a_tensor() {
  const kiln::Tensor image{kiln::f32, {1, 3, 8, 8}, kiln::Layout::tag("aBcd16b")};
  return image.bytes() == 4096 && to_string(image.layout) == "aBcd16b";
}

bool multiplies_matrices() {
  const kiln::Tensor square{kiln::f32, {2, 2}};
  const kiln::Plan plan = make_plan(kiln::Matmul{.src = square, .weights = square, .dst = square}, kiln::Device::cpu());
  const std::vector<float> matrix{1, 2, 3, 4};
  std::vector<float> product(4);
  plan.run({.src = matrix.data(), .weights = matrix.data(), .dst = product.data()});
  return product == std::vector<float>{7, 10, 15, 22};
}

bool catches_an_error() {
  try {
    kiln::Layout::tag("aB");
  } catch (const kiln::Error& error) {
    return error.kind() == kiln::Error::Kind::invalid_argument;
  }
  return false;
}

}  // namespace

int main() {
  const bool works = describes_a_tensor() && multiplies_matrices() && catches_an_error();
  std::cout << (works ? "Kiln works\n" : "Kiln gave a wrong answer\n");
  return works ? 0 : 1;
}
