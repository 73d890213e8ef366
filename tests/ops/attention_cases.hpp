// Attentions with inputs, and the results that their definition gives in f64.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "kiln/kiln.hpp"
#include "support/random.hpp"

namespace kiln {

/// Any mix of masks, heads, sizes, layouts, types, lengths, pages and post-ops. It is small enough to interpret.
Attention random_attention(Random& random);

class AttentionCase {
 public:
  using Bytes = std::vector<std::byte>;

  /// Draws the inputs, and the key lengths unless they are given. All that must not be read is NaN, where the type has
  /// one. No layout may be `any`, and the post-ops are among `add`, `relu` and `Accumulate`.
  AttentionCase(Attention attention, uint64_t seed, std::vector<int32_t> lengths = {});

  const Attention& attention() const { return attention_; }
  /// The destination's memory after a call. On a CPU each buffer starts or ends at an unmapped page, and scratch memory
  /// starts as NaN.
  Bytes run(const Plan& plan, const Device& device = Device::cpu()) const;
  /// Whether each result is within the error that rounding explains, padding is zero, and gaps are untouched.
  testing::AssertionResult is_right(const Bytes& dst) const;
  testing::AssertionResult passes(const Plan& plan, const Device& device = Device::cpu()) const {
    return is_right(run(plan, device)) << "\nfrom " << plan.name();
  }

 private:
  /// A tensor's numbers in row-major order, and its memory.
  struct Filled {
    Filled() = default;
    Filled(const Tensor& tensor, const std::function<double(const Dims&)>& draw);
    /// It broadcasts.
    double at(const Dims& index) const;

    Dims dims;
    std::vector<double> numbers;
    Bytes bytes;
  };

  int64_t most_keys() const;
  int64_t length_of(int64_t batch) const;
  /// Where the cache holds that key: its page, and its place there.
  std::pair<int64_t, int64_t> place_of(int64_t batch, int64_t key) const;
  void fill_cache(Random& random);
  void fill_mask(Random& random);
  void add_row(int64_t batch, int64_t head, int64_t query);
  std::string description() const;

  Attention attention_;
  uint64_t seed_;
  std::vector<int32_t> lengths_;
  Filled query_, key_, value_, mask_, table_, old_dst_;
  std::vector<Filled> operands_;
  std::vector<double> expected_, errors_;
};

}  // namespace kiln
