#include "ops/attention/problem.hpp"

namespace kiln::ops::attention {

std::span<const std::string_view> gpu_kernels() {
  static constexpr std::array<std::string_view, 1> kernels{"blocks"};
  return kernels;
}

std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>&, const Target&) {
  return {{"attention has no kernel for this device"}};
}

}  // namespace kiln::ops::attention
