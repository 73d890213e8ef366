// --pool, --resampling and --lrn, each of whose results comes from a few neighbours.

#include <algorithm>
#include <array>
#include <utility>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "oracle/neighbours.hpp"
#include "oracle/post_ops.hpp"
#include "oracle/windows.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// Values up to `magnitude`, or an 8-bit integer's whole range. Every third channel is negative, where padding that is
/// taken for 0 changes a maximum. Extremes are so rare that most windows of `taps` have none.
Fill image_fill(DataType type, const Dims& dims, int64_t taps, Purpose purpose, double magnitude) {
  if (purpose == Purpose::timing) return timing_fill(type);
  const double rarity = purpose == Purpose::check && count_of(dims) >= 32 ? 0.1 / static_cast<double>(taps) : 0;
  return [=, format = format_of(type), plane = count_of(spatial_dims(dims))](int64_t position, Random& random) {
    const double sign = !format.is_signed() ? 1 : position / plane % 3 == 1 ? -1 : random.sign();
    if (random.chance(rarity)) {
      constexpr std::array edges = {0.0, double{NAN}, HUGE_VAL};
      return sign * (format.is_integer() ? random.whole(0, 0x1p30) : edges[random.below(edges.size())]);
    }
    if (format.is_integer()) return sign * random.whole(1, std::min(format.highest, 255.0));
    return sign * random.real(0x1p-6, 1) * std::min(magnitude, format.highest);
  };
}

/// Reads the tags and the strides, and adds the operands.
Ends add_images(Problem& problem, const Case& bench_case, Purpose purpose, std::string_view src_type,
                std::string_view dst_type, Dims dst_dims, int64_t taps, double magnitude = 4) {
  require_defaults(bench_case, "attr-scales");
  const Tensor src = make_tensor(src_type, source_dims(bench_case), bench_case["tag"], bench_case.field("strides", 0));
  dst_dims[0] = src.dims[0];
  return add_ends(problem, bench_case, purpose,
                  {Slot::src, src, image_fill(src.type, src.dims, taps, purpose, magnitude)},
                  make_tensor(dst_type, dst_dims, bench_case["dtag"], bench_case.field("strides", 1)));
}

std::vector<Option> options_with(const std::vector<Option>& types, const Option& algorithm,
                                 const std::vector<Option>& own = {}) {
  std::vector<Option> options = {direction_option()};
  options.insert(options.end(), types.begin(), types.end());
  options.insert(
      options.end(),
      {{"tag", "abx", parse_tag}, {"dtag", "any", parse_tag}, strides_option("tag:dtag"), algorithm, batch_option()});
  options.insert(options.end(), own.begin(), own.end());
  return with_common_options(std::move(options), {run_time_option()});
}

/// The results, where `result(first, pixel)` is that of a pixel in the channel whose source starts at `first`.
std::vector<Bounds> for_each_pixel(const Inputs& inputs, const PostOps& post_ops,
                                   const std::function<Bounds(int64_t first, int64_t pixel)>& result) {
  const Dims& dims = inputs.problem().dst().tensor.dims;
  const int64_t outputs = count_of(spatial_dims(dims));
  const int64_t plane = count_of(spatial_dims(inputs[Slot::src].dims));
  std::vector<Bounds> results(count_of(dims));
#pragma omp parallel for if (results.size() > 1 << 12)
  for (int64_t i = 0; i < std::ssize(results); ++i) results[i] = result(i / outputs * plane, i % outputs);
  return finished(std::move(results), post_ops, inputs);
}

/// An element that is only chosen. From one integer type to another it must not go through f32.
Bounds chosen(double value, const Problem& problem, const Precision& precision) {
  const bool is_whole = is_integer(problem.operands[0].tensor.type) && is_integer(problem.dst().tensor.type);
  return is_whole ? exactly(value) : precision.loaded(value);
}

namespace pooling {

std::string parse_algorithm(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "pooling_avg_include_padding") return "avg_p";
  if (word == "pooling_avg_exclude_padding") return "avg_np";
  return parse_word(word == "pooling_max" ? "max" : word, "max avg_np avg_p");
}

/// In ceil mode both ends have the same padding, and the output follows from that.
Geometry geometry_for(const Case& bench_case) {
  Geometry geometry = geometry_of(bench_case.descriptor(), Mapping::pooling);
  if (!bench_case.is_default("ceil-mode")) geometry.padding_after = geometry.padding;
  return geometry;
}

Dims dims_in_ceil_mode(Dims dims, const Dims& kernel, const Geometry& geometry) {
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t end = dims[axis + 2] + geometry.padding[axis];
    const int64_t stride = geometry.strides[axis];
    const int64_t room = end + geometry.padding_after[axis] - (kernel[axis] - 1) * geometry.dilations[axis] - 1;
    const int64_t inside = room < 0 ? 0 : room / stride + 1;
    const bool has_extra = room > (inside - 1) * stride && inside * stride < end;
    dims[axis + 2] = inside + (has_extra ? 1 : 0);
  }
  return dims;
}

std::string_view why_invalid(const Case& bench_case, std::string_view /*engine*/) {
  if (bench_case["alg"] != "avg_np") return "";
  const Geometry geometry = geometry_for(bench_case);
  const Dims kernel = spatial_keys(bench_case.descriptor(), 'k');
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (std::max(geometry.padding[axis], geometry.padding_after[axis]) >= kernel[axis])
      return "an average without the padding, where that is as wide as the kernel";
  }
  return "";
}

Problem describe(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  const Descriptor& descriptor = bench_case.descriptor();
  const Dims kernel = spatial_keys(descriptor, 'k');
  const Geometry geometry = geometry_for(bench_case);
  const bool ceil_mode = !bench_case.is_default("ceil-mode");
  Problem problem;
  const Ends ends = add_images(
      problem, bench_case, purpose, bench_case.field("dt", 0), bench_case.field("dt", 1),
      ceil_mode ? dims_in_ceil_mode(descriptor.tensors[0], kernel, geometry) : descriptor.tensors[1], count_of(kernel));
  problem.description = Pooling{.src = ends.src,
                                .dst = ends.dst,
                                .algorithm = enumerator<Pooling::Algorithm>(bench_case["alg"], "max avg_np avg_p"),
                                .kernel = kernel,
                                .geometry = geometry,
                                .ceil_mode = ceil_mode,
                                .post_ops = ends.post_ops};
  auto& pool = std::get<Pooling>(problem.description);
  const bool is_max = pool.algorithm == Pooling::Algorithm::max;
  const bool can_train = is_one_of(bench_case.field("dt", 0), "f32 bf16 f16") && ends.withheld == 0;
  pool.keeps_workspace = is_max && can_train && bench_case["dir"] != "FWD_I";
  if (!is_backward(bench_case)) return problem;
  // Only the forward pass reads the source, so the backward plan chooses no layout for it.
  const bool is_open = pool.src.layout.is_any();
  const Layout layout = is_open ? layout_of("axb", pool.src.rank()) : pool.src.layout;
  turn_backward<Pooling>(problem, purpose, is_max ? std::vector{Slot::src} : std::vector<Slot>()).forward.src.layout =
      layout;
  if (is_max) problem.operands[1].tensor.layout = layout;
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  const auto& pool = std::get<Pooling>(problem.description);
  const Array& src = inputs[Slot::src];
  const Dims& dims = problem.dst().tensor.dims;
  const Precision precision = precision_of(problem);
  const Windows windows(src.dims, dims, pool.kernel, pool.geometry);
  if (pool.algorithm == Pooling::Algorithm::max) {
    const double lowest = is_integer(pool.src.type) ? format_of(pool.src.type).lowest : -HUGE_VAL;
    return for_each_pixel(inputs, pool.post_ops, [&](int64_t first, int64_t pixel) {
      double top = lowest;
      windows.for_each_tap(pixel, [&](const Windows::Tap& tap) {
        const double x = src.values[first + tap.pixel];
        if (std::isnan(x) || x > top) top = x;
      });
      return chosen(top, problem, precision);
    });
  }

  const Windows counted = counted_windows(pool, src.dims, dims);
  const double quantum = quantum_of(src.values);
  return for_each_pixel(inputs, pool.post_ops, [&](int64_t first, int64_t pixel) {
    double count = 0;
    counted.for_each_tap(pixel, [&](const Windows::Tap&) { ++count; });
    double total = 0;
    double reach = 0;
    windows.for_each_tap(pixel, [&](const Windows::Tap& tap) {
      total += src.values[first + tap.pixel];
      reach += std::abs(src.values[first + tap.pixel]);
    });
    return count == 0 ? exactly(0)
                      : precision.quotient(float_sum(precision.type, total, windows.taps, reach, quantum), count);
  });
}

}  // namespace pooling

namespace resampling {

// Along each axis: the two weights, their products and the sum.
constexpr double roundings_per_axis = 5;

std::string parse_algorithm(std::string_view text) {
  return parse_word(without_prefix(lower_case(text), "resampling_"), "nearest linear");
}

Problem describe(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  const auto algorithm = enumerator<Resampling::Algorithm>(bench_case["alg"], "nearest linear");
  const Dims& dims = bench_case.descriptor().tensors[1];
  Problem problem;
  const Ends ends = add_images(problem, bench_case, purpose, bench_case["sdt"], bench_case["ddt"], dims,
                               algorithm == Resampling::Algorithm::linear ? 1 << (dims.size() - 2) : 1);
  problem.description = Resampling{ends.src, ends.dst, algorithm, ends.post_ops};
  if (is_backward(bench_case)) turn_backward<Resampling>(problem, purpose, {});
  return problem;
}

/// A weight is out by a rounding of 1, however small it is, so the error is relative to the largest neighbour.
Bounds blend(const double* plane, const Dims& lengths, std::span<const Place> places, const Precision& precision) {
  double total = 0;
  double peak = 0;
  bool may_be_nan = false;
  for (size_t corner = 0; corner < size_t{1} << places.size(); ++corner) {
    int64_t pixel = 0;
    double weight = 1;
    for (size_t axis = 0; axis < places.size(); ++axis) {
      pixel = pixel * lengths[axis] + places[axis].neighbours[corner >> axis & 1];
      weight *= places[axis].weights[corner >> axis & 1];
    }
    if (weight == 0) {
      may_be_nan |= !std::isfinite(plane[pixel]);  // A kernel may multiply by it all the same.
      continue;
    }
    total += weight * plane[pixel];
    peak = std::max(peak, std::abs(plane[pixel]));
  }
  const double error = roundings_per_axis * static_cast<double>(places.size()) * precision.unit() * peak;
  Bounds result = precision.rounded(around(total, error));
  result.nan |= may_be_nan;
  return result;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  const auto& resampling = std::get<Resampling>(problem.description);
  const Array& src = inputs[Slot::src];
  const Dims from = spatial_dims(src.dims);
  const Dims to = spatial_dims(resampling.dst.dims);
  const Precision precision = precision_of(problem);
  return for_each_pixel(inputs, resampling.post_ops, [&](int64_t first, int64_t pixel) {
    const Dims coordinates = coordinates_of(to, pixel);
    std::vector<Place> places;
    int64_t nearest = 0;
    for (size_t axis = 0; axis < to.size(); ++axis)
      nearest = nearest * from[axis] + places.emplace_back(coordinates[axis], from[axis], to[axis]).nearest;
    return resampling.algorithm == Resampling::Algorithm::linear
               ? blend(&src.values[first], from, places, precision)
               : chosen(src.values[first + nearest], problem, precision);
  });
}

}  // namespace resampling

namespace response {

std::string parse_algorithm(std::string_view text) { return parse_word(text, "across within"); }

Problem describe(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D");
  purpose = finite_if_backward(bench_case, purpose);
  const auto& keys = bench_case.descriptor().keys;
  const auto real = [&](const char* key, float usual) { return keys.contains(key) ? parse_real(keys.at(key)) : usual; };
  LocalResponseNorm norm{.region = enumerator<LocalResponseNorm::Region>(bench_case["alg"], "across within"),
                         .size = keys.contains("ls") ? parse_integer(keys.at("ls")) : 5,
                         .alpha = real("alpha", 0x1p-13F),
                         .beta = real("beta", 0.75F),
                         .k = real("k", 1)};
  const Dims& dims = bench_case.descriptor().tensors[0];
  const bool is_across = norm.region == LocalResponseNorm::Region::across_channels;
  // The squares outweigh k, so that a wrong neighbour shows.
  const double magnitude = norm.alpha > 0 && norm.k > 0 ? 4 * std::sqrt(norm.k / norm.alpha) : 4;
  Problem problem;
  const Ends ends = add_images(problem, bench_case, purpose, bench_case["dt"],
                               bench_case[bench_case.is_default("ddt") ? "dt" : "ddt"], dims,
                               count_of(Dims(is_across ? 1 : dims.size() - 2, norm.size)), std::min(magnitude, 0x1p12));
  norm.src = ends.src;
  norm.dst = ends.dst;
  norm.post_ops = ends.post_ops;
  problem.description = norm;
  if (is_backward(bench_case)) turn_backward<LocalResponseNorm>(problem, purpose, {Slot::src});
  return problem;
}

std::vector<Bounds> oracle(const Inputs& inputs) {
  const auto& norm = std::get<LocalResponseNorm>(inputs.problem().description);
  const Array& src = inputs[Slot::src];
  const Precision precision = precision_of(inputs.problem());
  const Neighbourhood neighbourhood(norm, src.dims);
  const Windows& windows = neighbourhood.windows;
  // Besides the sum's: an element's, which squaring doubles, the square's, the factor's two and the product's.
  const double error = (precision.depth_of_sum(windows.taps) + 6) * precision.unit();

  return for_each_pixel(inputs, norm.post_ops, [&](int64_t first, int64_t pixel) {
    const int64_t position = first + pixel;
    const int64_t own = position % windows.outputs;
    const double* image = &src.values[position - own];
    double squares = 0;
    windows.for_each_tap(own, [&](const Windows::Tap& tap) { squares += image[tap.pixel] * image[tap.pixel]; });
    const double share = norm.alpha * squares / neighbourhood.count;
    const Bounds base = precision.sum(exactly(norm.k), around(share, error * std::abs(share)));
    const Bounds factor = evaluate(Eltwise{Eltwise::Function::pow, 1, -norm.beta}, base, precision);
    return precision.product(precision.loaded(src.values[position]), factor);
  });
}

}  // namespace response
}  // namespace

Driver pooling_driver() {
  return {.name = "pool",
          .form = "[mbN]icN, and for each axis X of d h w: iXN[oXN]kXN[sXN][pXN][dXN]",
          .options = options_with({{"dt", "f32:f32", parse_types<2>}}, {"alg", "max", pooling::parse_algorithm},
                                  {{"ceil-mode", "false", parse_flag}}),
          .csv_columns = "%dir%,%sdt%,%tag%,%alg%",
          .why_invalid = pooling::why_invalid,
          .describe = pooling::describe,
          .oracle = pooling::oracle,
          .parse_descriptor = [](std::string_view text, std::string_view form) {
            return parse_images(text, form, Mapping::pooling);
          }};
}

Driver resampling_driver() {
  return {.name = "resampling",
          .form = "[mbN]icN, and for each axis X of d h w: iXNoXN",
          .options = options_with({{"sdt", "f32", parse_type_name}, {"ddt", "f32", parse_type_name}},
                                  {"alg", "nearest", resampling::parse_algorithm}),
          .csv_columns = "%dir%,%sdt%,%ddt%,%tag%,%alg%",
          .why_invalid = never_invalid,
          .describe = resampling::describe,
          .oracle = resampling::oracle,
          .parse_descriptor = [](std::string_view text, std::string_view form) {
            return parse_images(text, form, Mapping::resampling);
          }};
}

Driver response_norm_driver() {
  return {.name = "lrn",
          .form = "[mbN]icN[idN][ihN][iwN][lsN][alphaN][betaN][kN]",
          .options = options_with({{"dt", "f32", parse_type_name}, {"ddt", "undef", parse_type_name}},
                                  {"alg", "across", response::parse_algorithm}),
          .csv_columns = "%dir%,%dt%,%tag%,%alg%",
          .why_invalid = never_invalid,
          .describe = response::describe,
          .oracle = response::oracle,
          .parse_descriptor = parse_keyed};
}

}  // namespace kiln::bench
