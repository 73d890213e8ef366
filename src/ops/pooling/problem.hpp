// What pooling, resampling and local response normalisation share: one image in, one out, and one kernel.
#pragma once

#include <functional>
#include <vector>

#include <numeric>
#include "core/arithmetic.hpp"
#include "kiln/pooling.hpp"
#include "kiln/post_ops.hpp"
#include "ops/common/images.hpp"
#include "ops/common/space.hpp"
#include "ops/families/stencil.hpp"

namespace kiln::ops::pooling {

inline constexpr int channel_axis = 1;

/// Longer sums are kept in f64, so that they do not stall.
inline constexpr double most_f32_terms = 4096;

std::vector<Slide> slides_of(const Pooling& pooling);
/// Negative padding crops even a window that sticks out.
Slide cropped(Slide slide);
/// The windows whose taps inside their input are those that an average counts.
std::vector<Window> counted_windows(std::span<const Slide> slides, Pooling::Algorithm algorithm);

/// An axis that resampling changes the length of. Output y lies at (y * step + first) / unit; the nearest element is
/// that, rounded down.
struct Scale {
  Scale(int dim, int64_t from, int64_t to, bool is_linear)
      : axis(dim),
        input(from),
        step(2 * from / std::gcd(from, to)),
        unit(2 * to / std::gcd(from, to)),
        first(step / 2 - (is_linear ? unit / 2 : 0)) {}

  /// The elements that a vector of neighbouring outputs may need.
  int64_t span(int lanes) const { return std::min(input, ceil_div((lanes - 1) * step, unit) + 2); }
  /// Whether 32-bit lanes can pick them from a few vectors.
  bool suits_lanes(int lanes) const { return step <= 8 * unit && unit * 8 * lanes < 1 << 30; }

  int axis;
  int64_t input, step, unit, first;
};

struct Problem {
  /// The images have been checked. It chooses their layouts, and checks the post-ops.
  Problem(std::string_view operation, Tensor src, Tensor dst, PostOps chain, const Device& device,
          const PlanOptions& options);

  /// What results are computed in, unless they are only moved.
  tile::Type floats() const;

  /// The space, for a kernel that leaves the destination's padding to others, which this adds to `state`.
  Space without_padding(Plan::State& state, const Target& target) const;

  Plan::State plan;
  PostOps post_ops;
  int thread_limit;
  /// An axis for each of the destination's dimensions. A position along one is each tensor's own.
  Space space;
};

using AddKernel = std::function<void(Plan::State&, const Problem&, const Target&)>;

/// The ranked list. Each result takes about `cycles`.
std::vector<Candidate> rank(Problem problem, std::string_view kernel, double cycles, const AddKernel& add_kernel);

}  // namespace kiln::ops::pooling
