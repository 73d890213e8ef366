// A product, and the kernels before and after it that do what the main loops do not. They pass tensors to each other
// through scratch memory.
#pragma once

#include <functional>

#include <vector>

#include "ops/matmul/problem.hpp"
#include "ops/matmul/steps.hpp"

namespace kiln::ops::matmul {

/// The names of a device's main loops, and their offers.
std::span<const std::string_view> kernels_of(const Device& device);
std::vector<Offer> main_loop_offers(Problem problem, const Target& target);

/// `step`, with each of its programs passed to `around`, which is traced in its place and inlines it.
Step enclosed(Step step, std::function<void(const ir::Program&)> around);

class Composition {
 public:
  using ProductOffers = std::function<std::vector<Offer>(Problem, const Target&)>;

  Composition(const Device& device, const Target& target, int thread_limit)
      : scratch_{.device = device}, steps_{&target, thread_limit} {}

  /// The tensor in that slot starts this many bytes later.
  void shift(int slot, const Size& bytes);
  /// The product reads `copy`, which is made from the caller's tensor in that slot. `groups` are as for
  /// `Space::add_tensor`, and run-time dimensions are the source's.
  void copy_first(int slot, const Tensor& given, const Tensor& copy, const Dims& groups = {});

  /// The product updates `copy`, which is made from the caller's destination and then copied back.
  void copy_dst(const Tensor& given, const Tensor& copy);
  /// Only the first rows of a matrix get results, so later kernels must leave the others alone. They find how many with
  /// `count`.
  void limit_rows(std::function<tile::Index()> count) { count_rows_ = std::move(count); }

  /// The plan for `matmul`, which has passed `check`, with an offer for each main loop.
  Offers offers(const Matmul& matmul, const ProductOffers& product_offers = main_loop_offers) &&;

 private:
  Placed in_slot(int slot, const Tensor& tensor) const;
  /// Finds room for a dense tensor, which is from now on the one in `slot`.
  Placed reserve(int slot, const Tensor& tensor, Role role);
  /// Each adds its steps, and returns the product that is left to do.
  Matmul quantize_src_first(const Matmul& matmul);
  Matmul store_results_later(const Matmul& matmul);
  /// For a step whose extent is in `slot::rows`, if the rows are limited.
  Step with_rows_counted(Step step) const;

  Plan::State scratch_;  // Only its device and its scratch memory.
  Steps steps_;
  Space::Homes homes_;
  std::function<tile::Index()> count_rows_;
  std::vector<Step> before_, after_;
};

}  // namespace kiln::ops::matmul
