#include "random_problem.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "../support/random.hpp"
#include "kiln/tensor.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using std::to_string;

bool has(int mask, size_t axis) { return ((mask >> axis) & 1) != 0; }

Dims keep(Dims dims, int mask) {
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = has(mask, axis) ? dims[axis] : 1;
  return dims;
}

/// An empty axis counts as 1, since the other tensors of its problem need not be empty.
int64_t volume(const Dims& dims) {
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
    option("ctx-exe", to_string(random.pick({1, 2, 3, 7, 16})));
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
        blocks += to_string(size) + static_cast<char>('a' + axis);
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

  void post_ops(const Dims& dst, bool may_sum) {
    std::string chain;
    for (int count = random.pick({0, 0, 0, 1, 1, 2, 4}); count > 0; --count) {
      if (!chain.empty()) chain += '+';
      chain += post_op(dst, may_sum);
    }
    if (!chain.empty()) option("attr-post-ops", chain);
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
    return to_string(axes) + (random.one_in(3) ? "" : separator + tag(keep(dst, axes)));
  }

  std::string post_op(const Dims& dst, bool may_sum) {
    const int kind = random.between(may_sum ? 0 : 2, 11);
    if (kind < 2) return random.pick({"sum", "sum:0.5", "sum:-2:3"});
    if (kind == 2) return "prelu:" + to_string(mask(dst.size()));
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
    return binary + ':' + to_string(axes) + "::" + strides(keep(dst, axes), true);
  }

  std::string text_;
};

bool is_whole(const std::string& type) { return is_integer(*data_type_named(type)); }

/// A tensor that may have scales and zero points.
struct Owner {
  std::string argument;
  std::string type;
  Dims dims;
};

/// "G0xG1", of sizes that divide the last two dimensions.
std::string groups(Command& command, const Dims& dims) {
  Dims sizes;
  for (const int64_t dim : std::span(dims).last(2))
    sizes.push_back(std::gcd(dim, command.random.pick({1, 1, 1, 2, 6, 16, 32, 32, 128})));
  return kiln::to_string(sizes);
}

/// "ARG:common:VALUE" or "ARG:MASK:TYPE[:GROUPS]". Masks of the last two axes are the usual ones.
std::string coefficients(Command& command, const Owner& owner, const std::string& common, const std::string& type) {
  const size_t rank = owner.dims.size();
  const bool has_groups = command.every_format && rank >= 2 && command.random.one_in(2);
  const int mask = has_groups && !command.random.one_in(4) ? 3 << (rank - 2) : command.mask(rank);
  if (mask == 0) return owner.argument + ":common:" + common;
  return owner.argument + ':' + to_string(mask) + ':' + type + (has_groups ? ':' + groups(command, owner.dims) : "");
}

/// Draws the scales and zero points of `owners`, the last of which is the destination, and how that is rounded. Returns
/// whether it has a zero point.
bool quantization(Command& command, const std::vector<Owner>& owners, bool may_compute_scales) {
  kiln::Random& random = command.random;
  std::vector<std::string> scales;
  std::vector<std::string> zeros;
  for (const Owner& owner : owners) {
    const bool is_rare = command.every_format && random.one_in(3);
    if (may_compute_scales && owner.argument == "dst" && random.one_in(8)) {
      const std::string rule = random.pick({"dst:mx:e8m0:", "dst:dynamic_fp:f8_e4m3:", "dst:dynamic_fp:f32:"});
      scales.push_back(rule + groups(command, owner.dims));
      continue;
    }
    if (random.one_in(owner.argument == "wei" ? 2 : 3)) {
      const char* type =
          is_rare ? random.pick({"e8m0", "f8_e4m3", "f8_e5m2"}) : random.pick({"f32", "f32", "bf16", "f16"});
      scales.push_back(coefficients(command, owner, "0.25", type));
    }
    if (is_whole(owner.type) && random.one_in(3)) {
      const char* type = is_rare ? random.pick({"s4", "u4", "u2"}) : random.pick({"s32", "s8", "u8"});
      zeros.push_back(coefficients(command, owner, "3", type));
    }
  }
  command.option("attr-scales", join(scales, "+"));
  command.option("attr-zero-points", join(zeros, "+"));
  if (command.every_format && random.one_in(8))
    command.option("attr-rounding-mode", "dst:stochastic:" + to_string(random.between(0, 999)));
  return !zeros.empty() && zeros.back().starts_with("dst");
}

/// The types of a product, and with `every_format` its attributes. Most pairs are those of real networks.
void product_formats(Command& command, const Dims& src, const Dims& weights, const Dims& dst, bool may_quantize_src) {
  kiln::Random& random = command.random;
  std::string pair = "f32:f32";
  if (command.every_format) {
    pair = random.pick({"f32:f32", "bf16:bf16",    "bf16:bf16",       "f16:f16",         "u8:s8",          "u8:s8",
                        "s8:s8",   "s8:u8",        "u8:u8",           "s8:s4",           "bf16:s4",        "bf16:u4",
                        "bf16:s8", "f16:u4",       "f16:u8",          "f32:s4",          "f32:s8",         "bf16:u2",
                        "f32:s2",  "bf16:f8_e4m3", "f8_e4m3:f8_e4m3", "f8_e5m2:f8_e4m3", "f4_e2m1:f4_e2m1"});
    if (random.one_in(5)) pair = command.type() + pair.substr(pair.find(':'));
    if (random.one_in(5)) pair = pair.substr(0, pair.find(':') + 1) + command.type();
  }
  const std::string result = random.one_in(command.every_format ? 2 : 3) ? command.type() : "f32";
  command.option("dt", pair + ':' + result);
  if (!command.every_format) return;

  const std::vector<std::string> types = split(pair, ':');
  std::vector<Owner> owners = {{"src", types[0], src}, {"wei", types[1], weights}, {"dst", result, dst}};
  if (may_quantize_src && is_one_of(types[0], "f32 bf16 f16") && random.one_in(5)) {
    command.option("quantize-src", random.pick({"s8", "s8", "f8_e4m3"}));
    owners.erase(owners.begin());
  }
  if (!random.one_in(4)) quantization(command, owners, true);
  if (random.one_in(3)) command.option("attr-fpmath", random.pick({"tf32", "bf16:true", "f16:true", "any"}));
  if (random.one_in(8)) command.option("attr-acc-mode", random.pick({"f32", "f32", "relaxed"}));
}

/// Rows, depth and columns, for each of `matrices` products.
Dims product_sizes(Command& command, int64_t work, int64_t matrices) {
  // A thin product has few multiplications for each element, and the oracle's time goes with the elements.
  Dims sizes;
  do {
    sizes = command.dims(3, std::max<int64_t>(1, work / matrices));
    if (command.random.one_in(3)) sizes[command.random.between(0, 2)] = command.random.between(1, 9);
    // Groups must divide the depth.
    if (command.every_format && sizes[1] > 16 && command.random.one_in(2)) sizes[1] = (sizes[1] + 31) / 32 * 32;
  } while (matrices * (sizes[0] * sizes[1] + sizes[1] * sizes[2] + sizes[0] * sizes[2]) > 1 << 20);
  return sizes;
}

std::string reorder(Command command, int64_t work) {
  const Dims dims = command.dims(command.rank(1), work);
  const std::string from = command.type();
  const std::string to = command.random.one_in(3) ? from : command.type();
  command.option("sdt", from);
  command.option("ddt", to);
  command.layouts({{"stag", dims}, {"dtag", dims}}, 0);
  const bool withholds = command.random.one_in(3);
  if (withholds) command.option("runtime-dim-mask", to_string(command.mask(dims.size())));
  if (command.random.one_in(2)) {
    const bool has_dst_zero_point = quantization(command, {{"src", from, dims}, {"dst", to, dims}}, false);
    command.post_ops(dims, !has_dst_zero_point);
  }
  // Compensation needs dimensions that are known.
  if (command.every_format && to == "s8" && !withholds) {
    const std::string first = "s8s8_comp:" + to_string(command.mask(dims.size()));
    const std::string second = "zp_comp:" + to_string(command.mask(dims.size()));
    command.option("oflag", command.random.pick({first, second, first + '+' + second}));
  }
  return command.finish(kiln::to_string(dims));
}

std::string matmul(Command command, int64_t work) {
  const int batches = command.rank(2) - 2;
  const Dims batch = batches > 0 ? command.dims(batches, command.random.pick({4, 12, 48})) : Dims();
  const int src_batches = command.mask(batches);
  const int weights_batches = command.mask(batches) | ~src_batches;
  const Dims sizes = product_sizes(command, work, volume(batch));
  const auto matrices = [](Dims dims, int64_t rows, int64_t columns) {
    dims.insert(dims.end(), {rows, columns});
    return dims;
  };
  const Dims src = matrices(keep(batch, src_batches), sizes[0], sizes[1]);
  const Dims weights = matrices(keep(batch, weights_batches), sizes[1], sizes[2]);
  const Dims dst = matrices(batch, sizes[0], sizes[2]);

  int may_be_any = 0b111;
  if (command.random.one_in(3)) {
    const int withheld = command.random.one_in(2) ? command.mask(batches) : 0;
    const int mkn = command.mask(3);
    const int src_mask = withheld | (mkn & 3) << batches;
    const int weights_mask = withheld | (mkn >> 1) << batches;
    command.option("runtime_dims_masks", to_string(src_mask) + ':' + to_string(weights_mask));
    may_be_any = weights_mask == 0 ? 0b010 : 0;
  }
  product_formats(command, src, weights, dst, true);
  command.layouts({{"stag", src}, {"wtag", weights}, {"dtag", dst}}, may_be_any);
  if (command.random.one_in(2)) {
    command.option("bia-dt", command.type());
    command.option("bia_mask", to_string(command.mask(dst.size())));
  }
  command.post_ops(dst, true);
  return command.finish(kiln::to_string(src) + ':' + kiln::to_string(weights));
}

}  // namespace

std::string random_reduction(uint64_t seed, int64_t work) {
  Command command("--reduction", seed);
  const Dims src = command.dims(command.rank(1), work);
  const Dims dst = keep(src, command.mask(src.size()));
  const std::string algorithm = command.random.pick({"sum", "sum", "sum", "mean", "mul", "max", "min", "norm_lp_max",
                                                     "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum"});
  const bool is_norm = algorithm.starts_with("norm");
  command.option("alg", algorithm);
  if (is_norm) {
    // The oracle is slow at other powers.
    command.option("p", work > 100000 ? command.random.pick({"1", "2"}) : command.random.pick({"1", "2", "3", "1.5"}));
    command.option("eps", command.random.pick({"0", "0.5"}));
  }
  command.option("sdt", is_norm ? command.float_type() : command.type());
  command.option("ddt", command.type());
  command.option("stag", command.tag(src));
  command.option("dtag", command.random.one_in(4) ? "any" : command.tag(dst));
  command.post_ops(dst, true);
  return command.finish(kiln::to_string(src) + ':' + kiln::to_string(dst));
}

std::string random_reorder(uint64_t seed, int64_t work) { return reorder({"--reorder", seed}, work); }
std::string random_matmul(uint64_t seed, int64_t work) { return matmul({"--matmul", seed}, work); }
std::string random_quantized_reorder(uint64_t seed, int64_t work) { return reorder({"--reorder", seed, true}, work); }
std::string random_quantized_matmul(uint64_t seed, int64_t work) { return matmul({"--matmul", seed, true}, work); }

std::string random_grouped_matmul(uint64_t seed, int64_t work) {
  Command command("--matmul", seed, true);
  const int experts = command.random.between(1, 6);
  const Dims sizes = product_sizes(command, work, experts);
  int64_t rows = 0;
  std::vector<std::string> counts;
  for (int expert = 0; expert < experts; ++expert) {
    const int count = command.random.one_in(4) ? 0 : command.random.between(0, static_cast<int>(sizes[0]));
    counts.push_back(to_string(count));
    rows += count;
  }
  const Dims src = {rows, sizes[1]};
  const Dims weights = {experts, sizes[1], sizes[2]};
  const Dims dst = {rows, sizes[2]};
  command.option("grouped", "0:" + to_string(experts) + ':' + join(counts, "+"));
  product_formats(command, src, weights, dst, true);
  command.option("stag", "ab");
  command.option("wtag", command.random.pick({"any", "abc", "acb"}));
  command.option("dtag", "ab");
  if (command.random.one_in(3)) command.option("runtime_dims_masks", "1:0");
  if (command.random.one_in(2)) command.option("bia-dt", command.type());
  command.post_ops(dst, true);
  return command.finish(kiln::to_string(src) + ':' + kiln::to_string(weights));
}

std::string random_inner_product(uint64_t seed, int64_t work) {
  Command command("--ip", seed, true);
  const Dims sizes = product_sizes(command, work, 1);
  const Dims summed = command.dims(command.random.pick({1, 1, 2, 3, 3, 4}), std::max<int64_t>(sizes[1], 1));
  std::string problem = "mb" + to_string(sizes[0]) + "ic" + to_string(summed[0]);
  for (size_t axis = 1; axis < summed.size(); ++axis)
    problem += std::string{'i', "dhw"[3 + axis - summed.size()]} + to_string(summed[axis]);
  const auto rows_of = [&](int64_t rows) {
    Dims dims = summed;
    dims.insert(dims.begin(), rows);
    return dims;
  };
  const Dims src = rows_of(sizes[0]);
  const Dims weights = rows_of(sizes[2]);
  const Dims dst = {sizes[0], sizes[2]};
  command.option("dir", command.random.pick({"FWD_B", "FWD_D", "FWD_I"}));
  if (command.random.one_in(3)) command.option("bia-dt", command.type());
  product_formats(command, src, weights, dst, false);
  for (const auto& [name, dims] : {std::pair{"stag", src}, {"wtag", weights}, {"dtag", dst}}) {
    command.option(name, command.random.one_in(3) ? "any" : command.tag(dims));
  }
  command.post_ops(dst, true);
  return command.finish(problem + "oc" + to_string(sizes[2]));
}

}  // namespace kiln::bench
