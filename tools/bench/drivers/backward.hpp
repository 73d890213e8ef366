// A backward case is described as its forward one, whose types and tags then serve the gradients in the same places.
#pragma once

#include <vector>

#include "input/options.hpp"
#include "problem.hpp"

namespace kiln::bench {

bool is_backward(const Case& bench_case);
/// Throws Error::Kind::invalid_argument unless --dir is forward, or one of these.
void require_direction(const Case& bench_case, std::string_view directions);
/// A check's data, less NaN and infinities, for a backward case.
Purpose finite_if_backward(const Case& bench_case, Purpose purpose);

/// Replaces the operands by the results' gradients, those that are `kept`, and the gradients of those that are
/// `differentiated`. Slots that the problem lacks are passed over.
Gradients add_gradients(Problem& problem, Purpose purpose, const std::vector<Slot>& kept,
                        const std::vector<Slot>& differentiated);

template <class Forward>
Backward<Forward>& turn_backward(Problem& problem, Purpose purpose, const std::vector<Slot>& kept,
                                 const std::vector<Slot>& differentiated = {Slot::src}) {
  Backward<Forward> backward{std::get<Forward>(problem.description),
                             add_gradients(problem, purpose, kept, differentiated)};
  return problem.description.emplace<Backward<Forward>>(std::move(backward));
}

/// Gives the parameters' gradients old values, for a pass that adds to them.
void fill_accumulated(Problem& problem);
/// Gives a backward problem's gradients the type and the tag of --gradients, and has it add to the parameters'.
void vary_gradients(Problem& problem, const Case& bench_case);

/// For a convolution or an inner product, as --dir says.
struct ProductRoles {
  explicit ProductRoles(const Case& bench_case);
  std::vector<Slot> kept, differentiated;
};
/// Gives its factors as many bits as leave every sum exact.
void choose_gradient_data(Problem& problem, Purpose purpose);

template <class Forward>
void turn_product_backward(Problem& problem, const Case& bench_case, Purpose purpose) {
  const ProductRoles roles(bench_case);
  turn_backward<Forward>(problem, purpose, roles.kept, roles.differentiated);
  problem.operations *= static_cast<double>(roles.kept.size());
  choose_gradient_data(problem, purpose);
}

}  // namespace kiln::bench
