#include "random_problem.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "random_command.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using std::to_string;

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
