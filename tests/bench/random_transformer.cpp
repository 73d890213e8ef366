#include <array>

#include "random_command.hpp"
#include "random_problem.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using std::to_string;

/// One in five commands draws from the rare types too.
Command begin(const std::string& driver, uint64_t seed) { return {"--" + driver, seed, seed % 5 == 0}; }

std::string any_type(Command& command) { return command.random.one_in(10) ? "f64" : command.type(); }

/// Often `type` again.
std::string type_like(Command& command, const std::string& type) {
  return command.random.one_in(2) ? type : any_type(command);
}

/// Often `tag` again, since the fastest kernels need that.
std::string tag_like(Command& command, const std::string& tag, const Dims& dims) {
  return command.random.one_in(2) ? tag : command.tag(dims);
}

std::string usual_tag(Command& command, const Dims& dims) {
  return command.random.one_in(3) ? command.random.pick({"abx", "axb"}) : command.tag(dims);
}

/// What a source and a destination of the same dimensions are like. Either they have tags, or strides.
struct Pair {
  std::string src_type, dst_type;
  std::string src_tag, dst_tag;
  bool is_in_place = false;

  bool has_tags() const { return !src_tag.empty(); }
};

/// Gives the options for the strides, for running in place and for run-time dimensions, and leaves the others to the
/// caller.
Pair draw_pair(Command& command, const Dims& dims, bool may_withhold, bool may_be_in_place = true) {
  Pair pair{.src_type = any_type(command)};
  pair.is_in_place = may_be_in_place && command.random.one_in(4);
  pair.dst_type = pair.is_in_place ? pair.src_type : type_like(command, pair.src_type);
  const bool withholds = may_withhold && command.random.one_in(5);
  if (withholds) command.option("runtime-dim-mask", to_string(command.mask(dims.size())));
  if (pair.is_in_place) command.option("inplace", "true");
  if (command.random.one_in(6)) {
    const std::string src = command.strides(dims, !pair.is_in_place);
    command.option("strides", src + ':' + (pair.is_in_place ? src : command.strides(dims, false)));
    return pair;
  }
  pair.src_tag = usual_tag(command, dims);
  pair.dst_tag = pair.is_in_place ? pair.src_tag : tag_like(command, pair.src_tag, dims);
  if (!withholds && command.random.one_in(4)) pair.dst_tag = "any";
  return pair;
}

void single_scales(Command& command, const std::string& first, const std::string& second) {
  if (command.random.one_in(3))
    command.option("attr-scales", command.random.pick({first, second, first + '+' + second}));
}

/// Counts from either end.
std::string axis_among(Command& command, int axis, size_t rank) {
  return to_string(command.random.one_in(4) ? axis - static_cast<int>(rank) : axis);
}

std::string eltwise(Command command, int64_t work) {
  const Dims dims = command.dims(command.rank(1), work);
  const Pair pair = draw_pair(command, dims, true);
  const std::vector<std::string> function = split(command.random.pick({"abs",
                                                                       "clip:-2:3",
                                                                       "elu:0.5",
                                                                       "exp",
                                                                       "gelu_erf",
                                                                       "gelu_tanh",
                                                                       "hardsigmoid:0.25:0.5",
                                                                       "hardswish:0.25:0.5",
                                                                       "linear:0.3:2",
                                                                       "log",
                                                                       "logistic",
                                                                       "mish",
                                                                       "pow:2:3",
                                                                       "pow:1:-0.5",
                                                                       "pow:0.5:1.3",
                                                                       "relu",
                                                                       "relu:-2",
                                                                       "round",
                                                                       "soft_relu:2",
                                                                       "soft_relu:-1",
                                                                       "sqrt",
                                                                       "square",
                                                                       "swish:1",
                                                                       "swish:-2",
                                                                       "tanh"}),
                                                  ':');
  constexpr std::array names = {"alg", "alpha", "beta"};
  for (size_t i = 0; i < function.size(); ++i) command.option(names.at(i), function[i]);
  command.option("dt", function[0] == "round" ? "f32" : pair.src_type);
  if (pair.has_tags()) command.option("tag", pair.src_tag);
  command.post_ops(dims, true);
  return command.finish(kiln::to_string(dims));
}

std::string binary(Command command, int64_t work) {
  const Dims dst = command.dims(command.rank(1), work);
  const int src_axes = command.random.one_in(3) ? command.mask(dst.size()) : -1;
  const Dims src = keep(dst, src_axes);
  const Dims src1 = keep(dst, command.random.one_in(3) ? -1 : command.mask(dst.size()) | ~src_axes);
  const bool is_in_place = src == dst && command.random.one_in(4);
  const std::string type = any_type(command);
  command.option("sdt", type + ':' + type_like(command, type));
  command.option("ddt", is_in_place ? type : type_like(command, type));
  command.option("alg", command.random.pick({"add", "add", "sub", "mul", "div", "max", "min", "eq", "ne", "lt", "le",
                                             "gt", "ge", "select"}));
  if (is_in_place) command.option("inplace", "true");
  if (command.random.one_in(6)) {
    std::string strides = command.strides(src, !is_in_place);
    strides += ':' + command.strides(src1, true);
    command.option("strides", strides + ':' + command.strides(dst, false));
  } else {
    const std::string tag = usual_tag(command, dst);
    const bool withholds = command.random.one_in(5);
    if (withholds) command.option("runtime-dim-mask", to_string(command.mask(dst.size())));
    command.option("stag", tag + ':' + (!withholds && command.random.one_in(4) ? "any" : tag_like(command, tag, src1)));
    if (withholds || command.random.one_in(2)) command.option("dtag", is_in_place ? tag : tag_like(command, tag, dst));
  }
  single_scales(command, "src:common:0.5", "src1:common:3");
  command.post_ops(dst, src == dst && !is_in_place);
  return command.finish(kiln::to_string(src) + ':' + kiln::to_string(src1));
}

std::string prelu(Command command, int64_t work) {
  const Dims dims = command.dims(command.rank(1), work);
  const Dims weights = keep(dims, command.mask(dims.size()));
  const Pair pair = draw_pair(command, dims, true);
  command.option("sdt", pair.src_type + ':' + pair.dst_type);
  if (pair.has_tags())
    command.option("stag", pair.src_tag + ':' + (pair.dst_tag == "any" ? "any" : command.tag(weights)));
  command.post_ops(dims, true);
  return command.finish(kiln::to_string(dims) + ':' + kiln::to_string(weights));
}

/// The types, layouts and post-ops of a sum or a concatenation.
void many_to_one(Command& command, const std::vector<Dims>& sources, const Dims& dst, bool is_in_place) {
  const std::string type = any_type(command);
  const std::string tag = usual_tag(command, dst);
  const bool is_mixed = command.random.one_in(2);
  std::vector<std::string> types;
  std::vector<std::string> tags;
  std::vector<std::string> strides;
  for (const Dims& dims : sources) {
    const bool follows = !is_mixed || types.empty();
    types.push_back(follows ? type : type_like(command, type));
    tags.push_back(follows ? tag : tag_like(command, tag, dims));
    strides.push_back(!follows && command.random.one_in(5) ? command.strides(dims, true) : "");
  }
  strides.push_back(!is_in_place && command.random.one_in(8) ? command.strides(dst, false) : "");
  command.option("sdt", join(types, ":"));
  command.option("stag", join(tags, ":"));
  command.option("strides", join(strides, ":"));
  command.option("ddt", is_in_place ? type : type_like(command, type));
  command.option("dtag", command.random.one_in(4) ? "any" : is_in_place ? tag : tag_like(command, tag, dst));
  command.post_ops(dst, true);
}

std::string sum(Command command, int64_t work) {
  const int count = command.random.pick({1, 2, 2, 3, 5, 9});
  const Dims dims = command.dims(command.rank(1), work / count + 1);
  const bool is_in_place = command.random.one_in(4);
  if (is_in_place) command.option("inplace", "true");
  many_to_one(command, std::vector(count, dims), dims, is_in_place);
  std::vector<std::string> scales(count);
  for (std::string& scale : scales) scale = command.random.pick({"1", "0.25", "-2", "0.3"});
  if (command.random.one_in(2)) command.option("scales", join(scales, ":"));
  return command.finish(kiln::to_string(dims));
}

std::string concat(Command command, int64_t work) {
  const int count = command.random.pick({1, 2, 2, 3, 5, 9});
  const Dims usual = command.dims(command.rank(1), work / count + 1);
  const int axis = command.random.between(0, static_cast<int>(usual.size()) - 1);
  std::vector sources(count, usual);
  std::vector<std::string> texts;
  Dims dst = usual;
  dst[axis] = 0;
  for (Dims& dims : sources) {
    if (command.random.one_in(2)) dims[axis] = command.random.between(0, static_cast<int>(usual[axis]) + 1);
    dst[axis] += dims[axis];
    texts.push_back(kiln::to_string(dims));
  }
  command.option("axis", axis_among(command, axis, dst.size()));
  many_to_one(command, sources, dst, false);
  single_scales(command, "msrc0:common:1.5", "msrc" + to_string(count - 1) + ":common:0.25");
  return command.finish(join(texts, ":"));
}

std::string shuffle(Command command, int64_t work) {
  const int group = command.random.pick({1, 2, 2, 3, 4, 7, 16, 24});
  Dims dims = command.dims(command.rank(1), work / group + 1);
  const int axis = command.random.between(0, static_cast<int>(dims.size()) - 1);
  dims[axis] *= group;
  const Pair pair = draw_pair(command, dims, false, false);
  command.option("dt", pair.src_type);
  if (pair.has_tags()) command.option("tag", pair.src_tag);
  command.option("group", to_string(group));
  command.option("axis", axis_among(command, axis, dims.size()));
  command.post_ops(dims, true);
  return command.finish(kiln::to_string(dims));
}

/// "mb2ic8ih3iw4"
std::string keyed(const Dims& dims) {
  std::string text = "mb" + to_string(dims[0]) + "ic" + to_string(dims[1]);
  for (size_t axis = 2; axis < dims.size(); ++axis)
    text += std::string{'i', "dhw"[3 + axis - dims.size()]} + to_string(dims[axis]);
  return text;
}

/// The layouts of an attention's query, transposed key, value and destination. Most are those of real networks.
void attention_layouts(Command& command, const std::array<Dims, 4>& dims) {
  constexpr std::array names = {"qtag", "ktag", "vtag", "dtag"};
  const bool is_usual = !command.random.one_in(3);
  std::vector<std::string> strides(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (is_usual) {
      command.option(names[i], i == 1 ? command.random.pick({"abdc", "abdc", "adbc", "abcd"})
                                      : command.random.pick({"abcd", "abcd", "acbd", "any"}));
    } else if (command.random.one_in(3)) {
      strides[i] = command.strides(dims[i], i == 0);
    } else {
      command.option(names[i], command.tag(dims[i]));
    }
  }
  command.option("strides", join(strides, ":"));
}

void attention_masks(Command& command, int64_t batch, int64_t keys) {
  kiln::Random& random = command.random;
  if (random.one_in(3)) {
    command.option("mask", random.pick({"buffer", "buffer_1d", "buffer_2d"}));
    command.option("mdt", random.pick({"f32", "bf16", "f16", "boolean"}));
    command.option("mtag", random.pick({"abcd", "abcd", "abdc", "any"}));
  }
  if (random.one_in(2)) {
    command.option("causal", random.pick({"top_left", "bottom_right"}));
    if (random.one_in(2))
      command.option("window", to_string(random.between(1, random.pick({10, static_cast<int>(keys) + 2}))));
  }
  if (random.one_in(2)) return;
  std::vector<std::string> lengths(std::max<int64_t>(batch, 1));
  for (std::string& length : lengths)
    length = to_string(random.one_in(8) ? random.pick<int64_t>({-1, 0, 1, keys, keys + 1000})
                                        : random.between(0, static_cast<int>(keys)));
  command.option("key-lengths", join(lengths, ":"));
}

}  // namespace

std::string random_map(uint64_t seed, int64_t work) {
  switch (seed / 5 % 8) {
    case 0:
    case 1: return eltwise(begin("eltwise", seed), work);
    case 2: return prelu(begin("prelu", seed), work);
    case 3: return sum(begin("sum", seed), work);
    case 4: return concat(begin("concat", seed), work);
    case 5: return shuffle(begin("shuffle", seed), work);
    default: return binary(begin("binary", seed), work);
  }
}

std::string random_softmax(uint64_t seed, int64_t work) {
  Command command = begin("softmax", seed);
  const Dims dims = command.dims(command.random.one_in(2) ? 2 : command.rank(1), work);
  const Pair pair = draw_pair(command, dims, true);
  command.option("sdt", pair.src_type);
  command.option("ddt", pair.dst_type);
  if (pair.has_tags()) {
    command.option("stag", pair.src_tag);
    command.option("dtag", pair.dst_tag);
  }
  command.option("alg", command.random.pick({"softmax", "softmax", "logsoftmax", "softmax_inf_as_zero"}));
  command.option("axis",
                 axis_among(command, command.random.between(0, static_cast<int>(dims.size()) - 1), dims.size()));
  single_scales(command, "src:common:64", "dst:common:0.125");
  command.post_ops(dims, true);
  return command.finish(kiln::to_string(dims));
}

std::string random_normalization(uint64_t seed, int64_t work) {
  const std::string driver = std::array{"lnorm", "lnorm", "gnorm", "bnorm"}[seed / 5 % 4];
  const bool is_layer = driver == "lnorm";
  Command command = begin(driver, seed);
  kiln::Random& random = command.random;
  const int groups = driver == "gnorm" ? random.pick({1, 2, 3, 8, 32}) : 1;
  Dims dims =
      command.dims(is_layer ? (random.one_in(2) ? 2 : command.rank(1)) : random.between(2, 5), work / groups + 1);
  if (!is_layer) dims[1] *= groups;

  const Pair pair = draw_pair(command, dims, is_layer);
  command.option("dt", driver == "bnorm" ? pair.src_type : pair.src_type + ':' + pair.dst_type);
  if (pair.has_tags()) command.option("tag", driver == "bnorm" ? pair.src_tag : pair.src_tag + ':' + pair.dst_tag);
  command.option("dir", random.pick({"FWD_D", "FWD_I"}));
  std::string flags = random.pick({"", "C", "H", "CH", "CH"});
  if (random.one_in(4)) flags += 'G';
  if (driver != "gnorm" && random.one_in(3)) flags += is_layer ? 'M' : random.pick({'R', 'A'});
  command.option("flags", flags);
  if (is_layer) {
    command.option("ss_dt", command.float_type());
    // Only statistics that are given may have blocks.
    const std::string tag = dims.size() == 1 ? "any" : command.tag({dims.begin(), dims.end() - 1});
    if (flags.find('G') != std::string::npos || tag == lower_case(tag)) command.option("stat_tag", tag);
  }
  single_scales(command, "src:common:16", "dst:common:0.5");
  command.post_ops(dims, true);
  if (is_layer) return command.finish(kiln::to_string(dims));
  const std::string epsilon = random.pick({"", "eps1e-5"});
  return command.finish((driver == "gnorm" ? 'g' + to_string(groups) : "") + keyed(dims) + epsilon);
}

std::string random_attention(uint64_t seed, int64_t work) {
  Command command = begin("sdpa", seed);
  kiln::Random& random = command.random;
  const auto head_size = [&] {
    return random.one_in(2) ? random.pick({16, 32, 64, 64, 80, 128, 256})
                            : random.between(1, random.pick({8, 70, 256}));
  };
  const int64_t size = head_size();
  const int64_t width = random.one_in(4) ? head_size() : size;
  const int64_t batch = random.one_in(40) ? 0 : random.pick({1, 1, 2, 3});
  const int64_t key_heads = random.pick({1, 1, 2, 3});
  const int64_t heads = key_heads * random.pick({1, 1, 2, 4, 7});
  const int64_t sequences = random.one_in(8) ? 1 : batch;
  const int64_t pairs = work / std::max(size, width) / std::max<int64_t>(batch * heads, 1) + 4;
  // A few queries, as in decoding; as many as keys; or any number. The cache stays small, for the oracle's sake.
  Dims tokens = command.dims(2, pairs);
  if (const int form = random.between(0, 2); form < 2) {
    tokens[0] = form == 0 ? random.pick({1, 1, 2, 5}) : static_cast<int64_t>(std::sqrt(pairs));
    tokens[1] = pairs / tokens[0];
  }
  for (int64_t& count : tokens)
    count = std::min(count, (1 << 20) / std::max(size, width) / std::max<int64_t>(batch * heads, 1));

  const std::string type = random.one_in(4) ? any_type(command) : command.float_type();
  const std::string cache = random.one_in(5) ? any_type(command) : type;
  const std::string result = random.one_in(4) ? any_type(command) : type;
  command.option("dt", join({type, cache, cache, result}, ":"));
  command.option("scale", random.pick({"library", "library", "mul", "0.1", "-0.125"}));
  attention_masks(command, batch, tokens[1]);

  const std::array<Dims, 4> dims = {{{batch, heads, tokens[0], size},
                                     {sequences, key_heads, size, tokens[1]},
                                     {sequences, key_heads, tokens[1], width},
                                     {batch, heads, tokens[0], width}}};
  std::array<Dims, 4> stored = dims;
  if (random.one_in(3)) {
    const int64_t page = random.pick({1, 5, 16, 16, 64, 100, 256});
    command.option("page-size", to_string(page));
    stored[1][0] = stored[2][0] = sequences * ((tokens[1] + page - 1) / page) + 1;
    stored[1][3] = stored[2][2] = page;
  }
  attention_layouts(command, stored);
  command.post_ops(dims[3], true);
  return command.finish(join({kiln::to_string(dims[0]), kiln::to_string(dims[1]), kiln::to_string(dims[2])}, ":"));
}

}  // namespace kiln::bench
