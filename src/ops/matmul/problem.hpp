#pragma once

#include <array>
#include <memory>

#include "kiln/matmul.hpp"
#include "ops/common/ranking.hpp"
#include "ops/families/contract.hpp"

namespace kiln::ops::matmul {

/// A product as loops, for one target.
struct Problem {
  Matmul matmul;  ///< With every layout chosen.
  int thread_limit;
  Space space;
  Plan::State state;

  Finish finish() const { return finish_of(space, matmul.post_ops); }
};

/// What products with these dimensions are worth, given how many results they have.
Workload workload(std::span<const int64_t> src, std::span<const int64_t> dst, int64_t results, const Target& target,
                  int thread_limit);

/// The same, but its source is what `quantize_src` makes: dense, and with a scale for each row.
Matmul with_quantized_src(Matmul matmul);

/// The layout for weights that leave it to Kiln.
Layout weights_layout(const Matmul& matmul, const Target& target);

/// `matmul` has passed `check`.
Problem analyse(Matmul matmul, const Device& device, const Target& target, int thread_limit);

// Each kind of device has its kernels, best first, and a file that offers them. That also chooses the layout for
// weights that leave it to Kiln, which does not depend on M.
inline constexpr std::array<std::string_view, 3> cpu_kernels{"dot", "direct", "packed"};
Layout cpu_weights_layout(const Matmul& matmul, const Target& target);
std::vector<Offer> cpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target);
inline constexpr std::array<std::string_view, 4> gpu_kernels{"pipeline", "staged", "tensor", "direct"};
Layout gpu_weights_layout(const Matmul& matmul, const Target& target);
std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target);

}  // namespace kiln::ops::matmul
