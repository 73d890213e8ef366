// Local response normalisation and its backward pass, as stencils.
#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/pooling/problem.hpp"
#include "ops/sequence/backward.hpp"
#include "tile/convert.hpp"
#include "tile/math_internal.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::pooling;
using namespace tile;

/// The space, with as many of its last axes merged as every tensor allows. Longer rows waste fewer lanes.
Space with_merged_pixels(Space space) {
  while (space.rank() > channel_axis + 2) {
    Space merged = space;
    if (!merged.fuse(space.rank() - 2, space.rank() - 1) || merged.has_courses()) break;
    space = std::move(merged);
  }
  return space;
}

/// x^(-3/4) for f32 that is positive and normal, or NaN, within 4 ULP. It takes a third of the time of `pow`, or of
/// roots.
Tile inverse_three_quarters(const Tile& x) {
  const auto excess = [&](const Tile& root) { return fma(x * (root * root), root * root, -1); };
  // A quarter of the bits, negated, is within 3.2% of x^(-1/4). Newton's step and then a series correct it.
  const Tile guess = bitcast(0x4f58cae5 - (bitcast(x) >> 2));
  const Tile root = fma(guess * -0.25, excess(guess), guess);
  const Tile power = root * root * root;
  const Tile rest = excess(root);
  const Tile series = polynomial(rest, std::array{-3.0 / 4, 21.0 / 32, -77.0 / 128});
  return select(x == HUGE_VAL, 0, fma(power * rest, series, power));
}

/// dst = src * base^-beta, where the base is k plus `share` times the sum of the neighbours' squares.
struct Response {
  Response(const LocalResponseNorm& description, const Space& images)
      : norm(description),
        is_across(norm.region == LocalResponseNorm::Region::across_channels),
        share(norm.alpha / std::pow(static_cast<double>(norm.size), is_across ? 1 : norm.src.rank() - 2)),
        neighbours(is_across ? with_merged_pixels(images) : images, channel_axis) {
    for (int axis = channel_axis + (is_across ? 0 : 1); axis < (is_across ? channel_axis + 1 : norm.src.rank());
         ++axis) {
      const int64_t length = neighbours.space.extent(axis);
      const int64_t reach = std::clamp<int64_t>(length - 1, 0, (norm.size - 1) / 2);
      neighbours.add_window(axis, {{.input = length, .output = length, .taps = 2 * reach + 1, .before = reach}});
    }
  }

  /// The terms are the source's elements, or their squares.
  void sum_in(Type usual, bool squares) {
    const Type type = neighbours.type = neighbours.taps() > most_f32_terms ? Type::f64 : usual;
    neighbours.term = [=](const Tile& x, const Block&) {
      return squares ? convert_to(x, type) * convert_to(x, type) : convert_to(x, type);
    };
    neighbours.term_is_element = !squares;
  }
  Tile load(int slot, const Block& at) const {
    return convert_to(neighbours.space.view(slot).load(at), neighbours.type);
  }
  Tile base(const Tile& squares) const { return fma(squares, share, norm.k); }
  Tile power(const Tile& base) const {
    const bool is_usual =
        norm.beta == 0.75F && base.type() == Type::f32 && share >= 0 && norm.k > 0 && std::isnormal(norm.k);
    return is_usual ? inverse_three_quarters(base) : pow(base, -norm.beta);
  }

  const LocalResponseNorm& norm;
  bool is_across;
  double share;
  Stencil neighbours;
};

void add_response(Plan::State& plan, const Problem& problem, const LocalResponseNorm& norm, const Target& target) {
  Response r(norm, problem.without_padding(plan, target));
  r.sum_in(problem.floats(), true);
  r.neighbours.finish = [&](const Tile& squares, const Block& at) {
    return apply_post_ops(problem.post_ops, r.neighbours.space, r.load(slot::src, at) * r.power(r.base(squares)), at);
  };
  add_stencil(plan, "local_response_norm", r.neighbours, target, problem.thread_limit);
}

/// With u = dst's gradient * base^-beta, src's is u - 2 * beta * share * src * the neighbours' sum of u * src / base.
void add_response_gradient(Sequence& s, const LocalResponseNorm& norm) {
  choose_alike(s, {Role::src, Role::dst_gradient, Role::src_gradient}, channels_last(norm.src.rank()));
  const Placed src = s[Role::src];
  if (src.tensor.elements() == 0) return;
  const Tensor floats = laid_out_like({f32, src.dims(), Layout::any()}, src.tensor);
  const Placed direct = s.reserve(floats);
  const Placed through_base = s.reserve(floats);
  using Last = std::function<Tile(const Response&, const Tile& sum, const Block& at)>;
  const auto pass = [&](const std::map<int, Placed>& images, bool squares, const Last& last) {
    Space space;
    Space::Homes homes;
    for (const int64_t dim : src.dims()) space.add_axis(dim);
    for (const auto& [slot, image] : images) {
      space.add_tensor(slot, image.tensor, first_axes(floats.rank()));
      homes[slot] = image.home;
    }
    Response r(norm, space);
    r.sum_in(Type::f32, squares);
    r.neighbours.finish = [&](const Tile& sum, const Block& at) { return last(r, sum, at); };
    s.add_kernels(
        [&](Plan::State& plan) {
          add_stencil(plan, "local_response_norm", r.neighbours, s.target(), s.thread_limit());
        },
        std::move(homes));
  };
  pass({{slot::src, src}, {slot::src1, s[Role::dst_gradient]}, {slot::weights, direct}, {slot::dst, through_base}},
       true, [](const Response& r, const Tile& squares, const Block& at) {
         const Tile u = r.load(slot::src1, at) * r.power(r.base(squares));
         r.neighbours.space.view(slot::weights).store(at, u);
         return u * r.load(slot::src, at) / r.base(squares);
       });
  s.write_unless(!s[Role::src_gradient].has_blocks(), s[Role::src_gradient], floats.layout, [&](const Placed& to) {
    pass({{slot::src, through_base}, {slot::src1, src}, {slot::weights, direct}, {slot::dst, to}}, false,
         [](const Response& r, const Tile& sum, const Block& at) {
           return fma(sum * (-2 * r.norm.beta * r.share), r.load(slot::src1, at), r.load(slot::weights, at));
         });
  });
}

}  // namespace

std::vector<Candidate> ranked(const LocalResponseNorm& norm, const Device& device, const PlanOptions& options) {
  constexpr std::string_view operation = "local response norm";
  check_image(operation, "src", norm.src, 0);
  check_image_dst(operation, norm.dst, norm.src.dims);
  if (norm.region > LocalResponseNorm::Region::within_channel)
    reject("{}: region is {}; it must be one of LocalResponseNorm::Region", operation, static_cast<int>(norm.region));
  if (norm.size < 1) reject("{}: size is {}; it must be positive", operation, norm.size);
  return rank(
      Problem(operation, norm.src, norm.dst, norm.post_ops, device, options), "stencil", 3,
      [norm](Plan::State& plan, const Problem& own, const Target& target) { add_response(plan, own, norm, target); });
}

std::vector<Candidate> ranked(const Backward<LocalResponseNorm>& backward, const Device& device,
                              const PlanOptions& options) {
  const LocalResponseNorm& norm = backward.forward;
  ranked(norm, device, options);
  BackwardPass pass("local response norm backward", backward, device);
  if (!norm.post_ops.empty()) pass.refuse("post-ops");
  pass.reads(Role::src, norm.src);
  pass.differentiates(Role::src_gradient, norm.src);
  return std::move(pass).rank(options, [norm](Sequence& sequence) { add_response_gradient(sequence, norm); });
}

}  // namespace kiln
