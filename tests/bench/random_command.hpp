// What the generators of random problems draw their shapes, layouts and post-ops from.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "../support/random.hpp"
#include "kiln/tensor.hpp"

namespace kiln::bench {

inline bool has(int mask, size_t axis) { return ((mask >> axis) & 1) != 0; }

inline Dims keep(Dims dims, int mask) {
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = has(mask, axis) ? dims[axis] : 1;
  return dims;
}

/// An empty axis counts as 1, since the other tensors of its problem need not be empty.
inline int64_t volume(const Dims& dims) {
  int64_t product = 1;
  for (const int64_t dim : dims) product *= std::max<int64_t>(dim, 1);
  return product;
}

/// A command line in the making. Each statement draws once at most, so the order of the draws is defined.
class Command {
 public:
  Command(std::string driver, uint64_t seed, bool every_format = false)
      : random(seed), every_format(every_format), text_(std::move(driver)) {}

  kiln::Random random;
  /// Whether to draw from every type of 32 bits or fewer, and from the attributes about them.
  bool every_format;

  void option(const std::string& name, const std::string& value) { text_ += " --" + name + "=" + value; }

  std::string finish(const std::string& problem) {
    option("ctx-exe", std::to_string(random.pick({1, 2, 3, 7, 16})));
    if (random.one_in(4)) option("attr-deterministic", "true");
    if (random.one_in(2)) option("attr-scratchpad", "user");
    return text_ + " " + problem;
  }

  int rank(int least) { return std::max(least, random.one_in(6) ? random.between(6, max_rank) : random.between(1, 5)); }
  int mask(size_t rank) { return random.between(0, (1 << rank) - 1); }
  std::string type() {
    if (every_format && random.one_in(2))
      return random.pick({"f8_e5m2", "f8_e4m3", "f4_e2m1", "e8m0", "s16", "u16", "s4", "u4", "s2", "u2", "boolean"});
    return random.pick({"f32", "f32", "f32", "bf16", "f16", "s32", "s8", "u8"});
  }
  std::string float_type() { return random.pick({"f32", "f32", "bf16", "f16"}); }

  /// Sizes whose product is at most `work`. Many are at, or next to, a multiple of the vectors and blocks.
  Dims dims(int rank, int64_t work) {
    Dims dims(rank);
    int left = rank;
    for (const int axis : permutation(rank)) {
      const double share = left == 1 ? 1 : std::min(1.0, double{random.uniform(0, 2.2)} / left);
      auto size = static_cast<int64_t>(std::pow(static_cast<double>(work), share));
      const int64_t unit = random.pick({1, 1, 4, 8, 16, 64});
      if (size > unit) size = size / unit * unit + random.pick({0, 0, 0, 1, -1});
      dims[axis] = std::clamp<int64_t>(size, 1, work);
      work /= dims[axis];
      --left;
    }
    if (random.one_in(25)) dims[random.between(0, rank - 1)] = 0;
    return dims;
  }

  /// Row-major, permuted or blocked. The padding is bounded.
  std::string tag(const Dims& dims) {
    if (random.one_in(4)) return "abx";
    const auto rank = static_cast<int>(dims.size());
    std::string blocks;
    Dims products(rank, 1);
    for (int count = random.pick({0, 0, 0, 1, 1, 2, 3}); count > 0; --count) {
      const int axis = random.between(0, rank - 1);
      const int size = random.pick({2, 3, 4, 8, 8, 16, 16, 24, 64});
      products[axis] *= size;
      if (padded_volume(dims, products) > 4 * volume(dims) + 50000) {
        products[axis] /= size;
      } else {
        blocks += std::to_string(size) + static_cast<char>('a' + axis);
      }
    }
    std::string letters;
    for (const int axis : order(rank)) letters += static_cast<char>((products[axis] > 1 ? 'A' : 'a') + axis);
    return letters + blocks;
  }

  /// With gaps. An input may also repeat its elements.
  std::string strides(const Dims& dims, bool is_input) {
    Dims strides(dims.size());
    int64_t stride = random.pick({1, 1, 1, 2, 3});
    const std::vector<int> axes = order(static_cast<int>(dims.size()));
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if ((is_input || dims[*axis] == 1) && random.one_in(6)) continue;
      strides[*axis] = stride;
      stride *= std::max<int64_t>(dims[*axis], 1);
      if (random.one_in(2) && stride > 16) stride += random.pick({1, 3, 16});
    }
    return kiln::to_string(strides);
  }

  /// Gives each tensor a tag or strides. The last is the destination; those in `may_be_any` may be left to Kiln.
  void layouts(const std::vector<std::pair<std::string, Dims>>& tensors, int may_be_any) {
    std::string all_strides;
    for (size_t which = 0; which < tensors.size(); ++which) {
      const auto& [name, dims] = tensors[which];
      if (which > 0) all_strides += ':';
      if (random.one_in(5)) {
        all_strides += strides(dims, which + 1 < tensors.size());
      } else {
        option(name, has(may_be_any, which) && random.one_in(4) ? "any" : tag(dims));
      }
    }
    if (all_strides.size() >= tensors.size()) option("strides", all_strides);
  }

  /// A value of --attr-post-ops, which is often empty.
  std::string post_op_chain(const Dims& dst, bool may_sum) {
    std::string chain;
    for (int count = random.pick({0, 0, 0, 1, 1, 2, 4}); count > 0; --count) {
      if (!chain.empty()) chain += '+';
      chain += post_op(dst, may_sum);
    }
    return chain;
  }

  void post_ops(const Dims& dst, bool may_sum) {
    if (const std::string chain = post_op_chain(dst, may_sum); !chain.empty()) option("attr-post-ops", chain);
  }

 private:
  static int64_t padded_volume(Dims dims, const Dims& blocks) {
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      dims[axis] = (std::max<int64_t>(dims[axis], 1) + blocks[axis] - 1) / blocks[axis] * blocks[axis];
    }
    return volume(dims);
  }

  std::vector<int> permutation(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int last = rank - 1; last > 0; --last) std::swap(axes[last], axes[random.between(0, last)]);
    return axes;
  }

  std::vector<int> order(int rank) {
    std::vector<int> axes = permutation(rank);
    if (random.one_in(3)) std::ranges::sort(axes);
    return axes;
  }

  /// "MASK" or "MASK, TAG" of a tensor that broadcasts to `dst`.
  std::string broadcast(const Dims& dst, char separator) {
    const int axes = mask(dst.size());
    return std::to_string(axes) + (random.one_in(3) ? "" : separator + tag(keep(dst, axes)));
  }

  std::string post_op(const Dims& dst, bool may_sum) {
    const int kind = random.between(may_sum ? 0 : 2, 11);
    if (kind < 2) return random.pick({"sum", "sum:0.5", "sum:-2:3"});
    if (kind == 2) return "prelu:" + std::to_string(mask(dst.size()));
    if (kind < 6) {
      return random.pick({"abs",
                          "clip:-2:5",
                          "elu:0.5",
                          "exp",
                          "gelu_erf",
                          "gelu_tanh",
                          "hardsigmoid:0.25:0.5",
                          "hardswish:0.25:0.5",
                          "linear:0.5:3",
                          "abs+log",
                          "logistic",
                          "mish",
                          "pow:2:3",
                          "relu",
                          "relu:0.25",
                          "round",
                          "soft_relu:2",
                          "abs+sqrt",
                          "square",
                          "swish:1",
                          "tanh"});
    }
    if (kind == 6) {
      std::string select = "select:" + type();
      select += '.' + broadcast(dst, '.');
      return select + ':' + broadcast(dst, '.');
    }
    std::string binary = random.pick(
        {"add", "add", "sub", "sub", "mul", "mul", "div", "max", "min", "eq", "ne", "lt", "le", "gt", "ge"});
    binary += ':' + type();
    if (!random.one_in(5)) return binary + ':' + broadcast(dst, ':');
    const int axes = mask(dst.size());
    return binary + ':' + std::to_string(axes) + "::" + strides(keep(dst, axes), true);
  }

  std::string text_;
};

}  // namespace kiln::bench
