#include <array>

#include "random_command.hpp"
#include "random_problem.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using std::to_string;

/// The oracles' time goes with the elements as well as the multiplications.
constexpr int64_t most_elements = 1 << 18;

/// One spatial axis, as a descriptor's keys have it.
struct Axis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, gaps = 0, before = 0, after = 0;

  int64_t span() const { return (taps - 1) * (gaps + 1) + 1; }
};

/// Half are those of real networks. The others may be dilated, cropped, or padded unevenly or beyond their span.
Axis window(kiln::Random& random) {
  Axis axis;
  axis.taps = random.pick({1, 1, 2, 3, 3, 3, 3, 4, 5, 7});
  axis.stride = random.pick({1, 1, 1, 2, 2});
  axis.before = axis.after = axis.taps / 2;
  if (random.one_in(2)) return axis;
  if (random.one_in(3)) axis.stride = random.between(1, 5);
  if (random.one_in(3)) axis.gaps = random.between(1, 4);
  for (int64_t* padding : {&axis.before, &axis.after})
    *padding = random.one_in(3) ? 0 : random.between(-2, static_cast<int>(axis.span()) + 2);
  return axis;
}

std::vector<Axis> windows(kiln::Random& random) {
  std::vector<Axis> axes(random.pick({1, 2, 2, 2, 3}));
  const bool are_alike = random.one_in(2);
  for (size_t i = 0; i < axes.size(); ++i) axes[i] = are_alike && i > 0 ? axes[0] : window(random);
  return axes;
}

/// The one kind that Winograd's algorithm takes, with any padding.
std::vector<Axis> three_by_three(kiln::Random& random) {
  std::vector<Axis> axes = {window(random), window(random)};
  for (Axis& axis : axes) axis = {.taps = 3, .before = axis.before, .after = axis.after};
  return axes;
}

/// Gives the axes about `pixels` windows in all, with more padding where there would be no output.
void stretch(Command& command, std::vector<Axis>& axes, int64_t pixels, bool transposed) {
  const Dims lengths = command.dims(static_cast<int>(axes.size()), std::max<int64_t>(pixels, 1));
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    axis.input = lengths[i] == 0 ? 0 : lengths[i] + command.random.between(0, 3);
    if (transposed) {
      axis.output = (axis.input - 1) * axis.stride + axis.span() - axis.before - axis.after;
      axis.output = std::max<int64_t>(axis.output, 1);
    } else {
      axis.output = std::max<int64_t>(axis.input + axis.before + axis.after - axis.span(), 0) / axis.stride + 1;
      axis.after = (axis.output - 1) * axis.stride + axis.span() - axis.input - axis.before;
    }
  }
}

int64_t product(const std::vector<Axis>& axes, int64_t Axis::* member) {
  int64_t result = 1;
  for (const Axis& axis : axes) result *= axis.*member;
  return result;
}

/// `leading`, then that member of each axis.
Dims extended(Dims leading, const std::vector<Axis>& axes, int64_t Axis::* member) {
  for (const Axis& axis : axes) leading.push_back(axis.*member);
  return leading;
}

/// The first `count` of the keys i, o, k, s, d and p, for every axis.
std::string keys(const std::vector<Axis>& axes, size_t count = 6) {
  std::string text;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    const std::array values = {axis.input, axis.output, axis.taps, axis.stride, axis.gaps, axis.before};
    text += '_';
    for (size_t key = 0; key < count; ++key)
      text += std::string{"ioksdp"[key], "dhw"[3 + i - axes.size()]} + to_string(values[key]);
  }
  return text;
}

/// Most problems have the layouts of real networks; the rest have any at all. The weights, if any, are the second of
/// the `tensors`.
void layouts(Command& command, const std::vector<std::pair<std::string, Dims>>& tensors) {
  kiln::Random& random = command.random;
  if (random.one_in(5)) command.option("runtime-dim-mask", "1");
  if (random.one_in(3)) {
    command.layouts(tensors, 0b111);
    return;
  }
  const auto usual = [&] { return random.pick({"axb", "axb", "axb", "axb", "abx", "abx", "aBx16b", "aBx8b", "any"}); };
  const std::string tag = usual();
  command.option(tensors.front().first, tag);
  if (tensors.size() == 3 && random.one_in(4)) command.option("wtag", command.tag(tensors[1].second));
  command.option(tensors.back().first, random.one_in(5) ? usual() : tag);
}

/// Source, weights and destination.
std::vector<std::string> convolution_types(Command& command) {
  kiln::Random& random = command.random;
  std::vector<std::string> types =
      split(random.pick({"f32:f32:f32", "f32:f32:f32", "f32:f32:f32", "bf16:bf16:bf16", "bf16:bf16:bf16", "f16:f16:f16",
                         "u8:s8:u8", "u8:s8:s32", "s8:s8:s8", "s8:s8:f32", "u8:u8:f32", "bf16:s8:bf16", "f32:s4:f32",
                         "f8_e4m3:f8_e4m3:bf16", "f8_e5m2:f8_e4m3:f8_e4m3"}),
            ':');
  if (random.one_in(3)) types[2] = command.type();
  for (size_t factor = 0; command.every_format && factor < 2; ++factor) {
    if (random.one_in(3)) types[factor] = command.type();
  }
  if (command.every_format && random.one_in(10)) types.assign(3, "f64");
  return types;
}

/// Scales and zero points, which may vary along the first `axes` of each tensor. A source's zero point may lie outside
/// its type's range.
void convolution_quantization(Command& command, const std::vector<std::string>& types,
                              const std::array<size_t, 3>& axes, bool has_depthwise) {
  kiln::Random& random = command.random;
  const auto entry = [&](const std::string& argument, size_t rank, const char* common, const char* type) {
    const int mask = random.one_in(4) ? command.mask(rank) : 0;
    if (mask != 0) return argument + ':' + to_string(mask) + ':' + type;
    const bool is_per_channel = random.one_in(argument.ends_with("wei") ? 2 : 6);
    return argument + (is_per_channel ? std::string(":per_oc:") + type : std::string(":common:") + common);
  };
  std::vector<std::string> scales;
  std::vector<std::string> zeros;
  for (size_t which = 0; which < types.size(); ++which) {
    const char* argument = std::array{"src", "wei", "dst"}[which];
    const bool is_whole = is_integer(*data_type_named(types[which]));
    if (random.one_in(is_whole ? 2 : 6))
      scales.push_back(entry(argument, axes[which], "0.25", random.pick({"f32", "f32", "bf16"})));
    if (!is_whole || !random.one_in(which == 1 ? 5 : 2)) continue;
    const char* value = which == 0 ? random.pick({"3", "128", "-7", "300", "-200"}) : "3";
    zeros.push_back(entry(argument, axes[which], value, random.pick({"s32", "s32", "s8", "u8"})));
  }
  for (const char* argument : {"attr_post_op_dw_wei", "attr_post_op_dw_dst"}) {
    if (has_depthwise && random.one_in(2)) scales.push_back(entry(argument, 2, "0.5", "f32"));
  }
  if (!scales.empty()) command.option("attr-scales", join(scales, "+"));
  if (!zeros.empty()) command.option("attr-zero-points", join(zeros, "+"));
}

/// Adds a dw post-op between two chains, and returns the dimensions of its result.
Dims add_depthwise(Command& command, Dims dims, const std::string& type) {
  const Axis axis = window(command.random);
  std::vector<std::string> chain = {command.post_op_chain(dims, false)};
  chain.push_back(fmt::format("dw:k{}s{}p{}:{}", std::min<int64_t>(axis.taps, 5), axis.stride,
                              std::max<int64_t>(axis.before, 0), command.random.one_in(2) ? type : command.type()));
  for (size_t i = 2; i < dims.size(); ++i) dims[i] = (dims[i] + axis.stride - 1) / axis.stride;
  chain.push_back(command.post_op_chain(dims, true));
  std::erase(chain, "");
  command.option("attr-post-ops", join(chain, "+"));
  return dims;
}

/// Groups, then one group's inputs and outputs, and the pixels.
Dims channels_and_pixels(Command& command, int64_t work) {
  kiln::Random& random = command.random;
  const int kind = random.between(0, 9);
  Dims sizes;
  do {
    if (kind < 3) {  // Depthwise, perhaps with a multiplier.
      const int64_t multiplier = kind == 0 ? random.between(2, 4) : 1;
      const Dims two = command.dims(2, std::clamp<int64_t>(work / multiplier, 1, most_elements / 4));
      sizes = {std::max<int64_t>(two[0], 1), 1, multiplier, two[1]};
    } else {
      const int64_t groups = kind < 5 ? random.between(2, 5) : 1;
      sizes = command.dims(3, std::max<int64_t>(work / groups, 1));
      sizes.insert(sizes.begin(), groups);
      if (kind == 9) sizes[1] = random.between(1, 4);  // A first layer.
    }
  } while (sizes[0] * std::max(sizes[1], sizes[2]) > 1200 ||
           sizes[0] * (sizes[1] + sizes[2]) * sizes[3] > most_elements || sizes[1] * sizes[2] > most_elements / 8);
  return sizes;
}

int64_t batch_size(kiln::Random& random) { return random.one_in(40) ? 0 : random.pick({1, 1, 2, 3, 5}); }

/// Draws the channels, and returns the pixels that leave the source about `work` elements.
int64_t add_channels(Command& command, Dims& leading, int64_t work) {
  leading = {batch_size(command.random)};
  const Dims sizes = command.dims(2, std::clamp<int64_t>(work / volume(leading), 1, most_elements / 4));
  leading.push_back(std::min<int64_t>(sizes[0], 1200));
  return sizes[1];
}

/// The types of the source and the destination, which is often the same.
std::array<std::string, 2> image_types(Command& command) {
  const std::string type = command.random.one_in(15) ? "f64" : command.type();
  return {type, command.random.one_in(3) ? command.type() : type};
}

std::string finish_images(Command& command, const Dims& src, const Dims& dst, const std::string& rest) {
  layouts(command, {{"tag", src}, {"dtag", dst}});
  command.post_ops(dst, true);
  return command.finish(fmt::format("mb{}ic{}{}", src[0], src[1], rest));
}

std::string pooling(Command command, int64_t work) {
  kiln::Random& random = command.random;
  std::vector<Axis> axes = windows(random);
  Dims leading;
  stretch(command, axes, add_channels(command, leading, work * 4 / product(axes, &Axis::taps)), false);
  const bool ceil_mode = random.one_in(4) && std::ranges::all_of(axes, [](const Axis& axis) {
                           return axis.input + 2 * axis.before >= axis.span();
                         });
  const std::string problem = keys(axes);
  for (Axis& axis : std::span(axes).first(ceil_mode ? axes.size() : 0)) {
    axis.after = axis.before;
    const int64_t room = axis.input + 2 * axis.before - axis.span();
    axis.output = room / axis.stride + 1;
    if (room % axis.stride != 0 && axis.output * axis.stride < axis.before + axis.input) ++axis.output;
  }
  if (ceil_mode) command.option("ceil-mode", "true");
  const bool is_narrow =
      std::ranges::all_of(axes, [](const Axis& axis) { return std::max(axis.before, axis.after) < axis.taps; });
  command.option("alg",
                 random.pick({"max", "max", "avg_p", is_narrow ? "avg_np" : "avg_p", is_narrow ? "avg_np" : "max"}));
  const auto [from, to] = image_types(command);
  command.option("dt", from + ':' + to);
  if (!random.one_in(4)) command.option("dir", "FWD_I");
  return finish_images(command, extended(leading, axes, &Axis::input), extended(leading, axes, &Axis::output), problem);
}

std::string resampling(Command command, int64_t work) {
  kiln::Random& random = command.random;
  std::vector<Axis> axes(random.between(1, 3));
  Dims leading;
  const int64_t pixels = std::max<int64_t>(add_channels(command, leading, work >> axes.size()), 1);
  const Dims lengths = command.dims(static_cast<int>(axes.size()), pixels);
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto length = static_cast<int>(std::max<int64_t>(lengths[i], 1));
    axes[i].input = length;
    axes[i].output = random.one_in(2) ? random.between(1, 2 * length + 3)
                                      : random.pick({length, 2 * length, 2 * length, 3 * length, (length + 1) / 2});
  }
  command.option("alg", random.pick({"nearest", "linear"}));
  const auto [from, to] = image_types(command);
  command.option("sdt", from);
  command.option("ddt", to);
  return finish_images(command, extended(leading, axes, &Axis::input), extended(leading, axes, &Axis::output),
                       keys(axes, 2));
}

std::string response_norm(Command command, int64_t work) {
  kiln::Random& random = command.random;
  std::vector<Axis> axes(random.pick({0, 1, 2, 2, 3}));
  Dims leading;
  const int64_t pixels = std::max<int64_t>(add_channels(command, leading, work / 2), 1);
  const Dims lengths = axes.empty() ? Dims() : command.dims(static_cast<int>(axes.size()), pixels);
  for (size_t i = 0; i < axes.size(); ++i) axes[i].input = lengths[i];
  command.option("alg", random.pick({"across", "across", "within"}));
  const auto [from, to] = image_types(command);
  command.option("dt", from);
  command.option("ddt", to);
  std::string problem = keys(axes, 1) + "ls" + random.pick({"1", "2", "3", "4", "5", "5", "5", "7", "11"});
  problem += random.pick({"", "alpha0.5", "alpha1e-4k2"});
  problem += random.pick({"", "", "beta1", "beta0.5", "beta0.6"});
  const Dims dims = extended(leading, axes, &Axis::input);
  return finish_images(command, dims, dims, problem);
}

}  // namespace

std::string random_convolution(uint64_t seed, int64_t work) {
  const bool transposed = seed % 4 == 0;
  Command command(transposed ? "--deconv" : "--conv", seed, seed % 5 == 0);
  kiln::Random& random = command.random;
  const bool is_winograd = random.one_in(10);
  std::vector<Axis> axes = is_winograd ? three_by_three(random) : windows(random);
  const int64_t batch = batch_size(random);
  const Dims sizes = channels_and_pixels(command, work / std::max<int64_t>(batch, 1) / product(axes, &Axis::taps));
  stretch(command, axes, sizes[3] / (transposed ? product(axes, &Axis::stride) : 1), transposed);
  const bool has_groups = sizes[0] > 1 || random.one_in(5);
  const Dims src = extended({batch, sizes[0] * sizes[1]}, axes, &Axis::input);
  Dims weights = extended({sizes[2], sizes[1]}, axes, &Axis::taps);
  if (has_groups) weights.insert(weights.begin(), sizes[0]);
  Dims dst = extended({batch, sizes[0] * sizes[2]}, axes, &Axis::output);

  std::vector<std::string> types = convolution_types(command);
  if (is_winograd) types[0] = types[1] = "f32";
  command.option("dt", join(types, ":"));
  command.option("dir", random.pick({"FWD_B", "FWD_I"}));
  if (random.one_in(3)) command.option("bia-dt", command.type());
  command.option("alg", is_winograd ? "wino" : !transposed && random.one_in(3) ? "auto" : "direct");
  if (random.one_in(10)) command.option("attr-fpmath", random.pick({"tf32", "bf16", "f16", "any"}));
  const bool has_depthwise = dst[1] > 0 && random.one_in(8);
  convolution_quantization(command, types, {2, weights.size() - axes.size(), has_depthwise ? 2 : dst.size()},
                           has_depthwise);
  if (has_depthwise) {
    dst = add_depthwise(command, dst, types[2]);
  } else {
    command.post_ops(dst, true);
  }
  layouts(command, {{"stag", src}, {"wtag", weights}, {"dtag", dst}});
  return command.finish(
      fmt::format("{}mb{}ic{}oc{}{}", has_groups ? "g" + to_string(sizes[0]) : "", batch, src[1], dst[1], keys(axes)));
}

std::string random_pooling(uint64_t seed, int64_t work) {
  const bool every_format = seed % 5 == 0;
  if (seed % 4 == 0) return resampling({"--resampling", seed, every_format}, work);
  if (seed % 4 == 1) return response_norm({"--lrn", seed, every_format}, work);
  return pooling({"--pool", seed, every_format}, work);
}

}  // namespace kiln::bench
