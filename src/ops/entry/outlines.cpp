// What the log says of each primitive. Problems are benchdnn's descriptors.

#include "core/check.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/entry/log_entry.hpp"

namespace kiln::ops {
namespace {

constexpr std::string_view inference = "forward_inference";
constexpr std::string_view training = "forward_training";

template <class Enum>
std::string_view word_for(Enum value, std::string_view words) {
  return word_at(words, static_cast<size_t>(value));
}

std::string mask_suffix(const Tensor& tensor) { return fmt::format("_mask{}", varying_axes(tensor.dims)); }

Outline& add_run_time_axes(Outline& outline, const Tensor& src) {
  return src.has_run_time_dims() ? outline.number("runtime_dims_mask", run_time_axes(src.dims)) : outline;
}

Outline one_to_one(std::string_view kind, std::string_view pass, const Tensor& src, const Tensor& dst,
                   const PostOps& post_ops) {
  return Outline(kind, pass).tensor("src", src).tensor("dst", dst).post_ops(post_ops);
}

/// benchdnn's computed scales vary along every axis, so one that a whole axis shares has that for its group.
Coefficients with_whole_groups(Coefficients scales, const Tensor& dst) {
  scales.groups = groups_at_rank(scales, dst.rank());
  for (int axis = 0; axis < dst.rank(); ++axis) {
    if ((scales.tensor.rank() == 0 || scales.tensor.dims[axis] == 1) && dst.dims[axis] > 0)
      scales.groups[axis] = dst.dims[axis];
  }
  scales.tensor.dims = dst.dims;
  return scales;
}

Outline& add_numerics(Outline& outline, const Tensor& dst, const Quantization& q, const Numerics& numerics) {
  constexpr std::array rules{"", ":dynamic_mx", ":dynamic_fp"};
  if (numerics.math != MathMode::strict)
    outline.attribute("fpmath", word_for(numerics.math, "strict tf32 bf16 f16 any"));
  if (numerics.accumulation != Accumulation::strict)
    outline.attribute("acc-mode", word_for(numerics.accumulation, "strict relaxed any f32 s32 f16"));
  if (numerics.rounding == Rounding::stochastic) outline.attribute("rounding-mode", "dst:stochastic");
  if (q.quantize_src) outline.parameter("quantize_src", name_of(*q.quantize_src));
  outline.scales("src0", q.src_scales).scales("wei", q.weights_scales);
  outline.scales("dst",
                 q.dst_scale_rule == ScaleRule::given ? q.dst_scales : with_whole_groups(q.dst_scales.value(), dst),
                 rules[static_cast<size_t>(q.dst_scale_rule)]);
  outline.zero_points("src0", q.src_zero_points).zero_points("wei", q.weights_zero_points);
  return outline.zero_points("dst", q.dst_zero_points);
}

template <class Product>
Outline product_outline(std::string_view kind, std::string_view pass, const Product& product, const Tensor& dst) {
  Outline outline(kind, pass);
  outline.tensor("src", product.src).tensor("wei", product.weights);
  if (product.bias) outline.tensor("bia", *product.bias, kind == "matmul" ? mask_suffix(*product.bias) : "");
  outline.tensor("dst", dst).post_ops(product.post_ops);
  return add_numerics(outline, dst, product.quantization, product.numerics);
}

/// The letter of a spatial axis of an image of that rank.
char letter_of(int axis, int rank) { return "whd"[rank - 1 - axis]; }

Outline& add_batch(Outline& outline, const Tensor& src) {
  return add_run_time_axes(outline, src).size("mb", src.dims[0]).size("ic", src.dims[1]);
}

/// The sizes of the spatial axes, under a key such as `i` or `o`.
Outline& add_image(Outline& outline, char key, const Tensor& image) {
  for (int axis = 2; axis < image.rank(); ++axis)
    outline.size(std::string{key, letter_of(axis, image.rank())}, image.dims[axis]);
  return outline;
}

int64_t entry_or(const Dims& list, size_t place, int64_t usual) { return list.empty() ? usual : list[place]; }

Outline& add_windows(Outline& outline, const Tensor& src, const Tensor& dst, std::span<const int64_t> kernel,
                     const Geometry& geometry) {
  for (int axis = 2; axis < src.rank(); ++axis) {
    const size_t place = axis - 2;
    outline.text(fmt::format("_i{0}{1}o{0}{2}k{0}{3}s{0}{4}d{0}{5}p{0}{6}", letter_of(axis, src.rank()), src.dims[axis],
                             dst.dims[axis], kernel[place], entry_or(geometry.strides, place, 1),
                             entry_or(geometry.dilations, place, 1) - 1, entry_or(geometry.padding, place, 0)));
  }
  return outline;
}

Outline many_to_one(std::string_view kind, const std::vector<Tensor>& sources, const Tensor& dst,
                    const PostOps& post_ops) {
  Outline outline(kind);
  for (const Tensor& source : sources) outline.tensor("src", source);
  return outline.tensor("dst", dst).post_ops(post_ops);
}

int from_first(int axis, const Tensor& tensor) { return axis < 0 ? axis + tensor.rank() : axis; }

}  // namespace

Outline outline_of(const Reduction& r) {
  constexpr std::string_view names =
      "sum mean mul max min norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum";
  Outline outline = one_to_one("reduction", "undef", r.src, r.dst, r.post_ops);
  outline.parameter("alg", fmt::format("reduction_{}", word_for(r.algorithm, names)));
  if (r.algorithm >= Reduction::Algorithm::norm_lp_max) outline.number("p", r.p).number("eps", r.eps);
  return outline.dims(r.src.dims).dims(r.dst.dims);
}

Outline outline_of(const Reorder& r) {
  std::string extras;
  if (r.s8s8_compensation) extras += fmt::format(":s8m{}", varying_axes(r.s8s8_compensation->dims));
  if (r.zero_point_compensation) extras += fmt::format(":zpm{}", varying_axes(r.zero_point_compensation->dims));
  Outline outline("reorder");
  outline.tensor("src", r.src).tensor("dst", r.dst, extras).post_ops(r.post_ops);
  add_numerics(outline, r.dst,
               {.src_scales = r.src_scales,
                .dst_scales = r.dst_scales,
                .src_zero_points = r.src_zero_points,
                .dst_zero_points = r.dst_zero_points},
               {.rounding = r.rounding});
  return add_run_time_axes(outline, r.src).dims(r.src.dims);
}

Outline outline_of(const Matmul& m) {
  Outline outline = product_outline("matmul", "undef", m, m.dst);
  if (m.src.has_run_time_dims() || m.weights.has_run_time_dims()) {
    outline.parameter("runtime_dims_masks",
                      fmt::format("{}:{}", run_time_axes(m.src.dims), run_time_axes(m.weights.dims)));
  }
  return outline.dims(m.src.dims).dims(m.weights.dims, Role::weights);
}

Outline outline_of(const GroupedMatmul& m) {
  Outline outline = product_outline("grouped_matmul", "undef", m, m.dst);
  if (m.src.has_run_time_dims()) outline.parameter("runtime_dims_masks", "1:0");
  return outline.dims(m.src.dims).dims(m.weights.dims);
}

Outline outline_of(const InnerProduct& p) {
  Outline outline = product_outline("inner_product", inference, p, p.dst);
  // A descriptor has no more than three spatial axes.
  if (p.src.rank() > 5) return outline.dims(p.src.dims).dims(p.weights.dims);
  return add_image(add_batch(outline, p.src), 'i', p.src).size("oc", p.dst.dims[1]);
}

Outline outline_of(const UnaryOp& u) {
  Outline outline = one_to_one("eltwise", inference, u.src, u.dst, u.post_ops);
  outline.parameter("alg", log_name(u.function.function)).number("alpha", u.function.alpha);
  return add_run_time_axes(outline.number("beta", u.function.beta), u.src).dims(u.src.dims);
}

Outline outline_of(const BinaryOp& b) {
  Outline outline("binary");
  outline.tensor("src", b.src).tensor("src", b.src1).tensor("src", b.condition).tensor("dst", b.dst);
  outline.post_ops(b.post_ops).scales("src0", b.src_scales).scales("src1", b.src1_scales);
  outline.parameter("alg", b.condition ? "binary_select" : log_name(b.operation));
  return add_run_time_axes(outline, b.src).dims(b.src.dims).dims(b.src1.dims);
}

Outline outline_of(const PreluOp& p) {
  Outline outline("prelu", inference);
  outline.tensor("src", p.src).tensor("wei", p.weights).tensor("dst", p.dst).post_ops(p.post_ops);
  return add_run_time_axes(outline, p.src).dims(p.src.dims).dims(p.weights.dims);
}

Outline outline_of(const Sum& sum) { return many_to_one("sum", sum.sources, sum.dst, sum.post_ops).dims(sum.dst.dims); }

Outline outline_of(const Concat& c) {
  Outline outline = many_to_one("concat", c.sources, c.dst, c.post_ops);
  for (const Tensor& source : c.sources) outline.dims(source.dims);
  return outline.number("axis", from_first(c.axis, c.dst));
}

Outline outline_of(const Shuffle& s) {
  Outline outline = one_to_one("shuffle", inference, s.src, s.dst, s.post_ops);
  outline.number("axis", from_first(s.axis, s.src)).parameter("group", std::to_string(s.group_size));
  return outline.dims(s.src.dims);
}

Outline outline_of(const Softmax& s) {
  Outline outline = one_to_one("softmax", inference, s.src, s.dst, s.post_ops);
  outline.scales("src0", s.src_scales).scales("dst", s.dst_scales);
  outline.parameter("alg", word_for(s.algorithm, "softmax_accurate softmax_log softmax_accurate_inf_as_zero"));
  return add_run_time_axes(outline.number("axis", from_first(s.axis, s.src)), s.src).dims(s.src.dims);
}

Outline outline_of(const Normalization& n) {
  using Kind = Normalization::Kind;
  Outline outline =
      one_to_one(word_for(n.kind, "layer_normalization layer_normalization group_normalization batch_normalization"),
                 n.statistics && !n.statistics_are_given ? training : inference, n.src, n.dst, n.post_ops);
  outline.tensor("wei", n.weights).tensor("bia", n.bias).scales("src0", n.src_scales).scales("dst", n.dst_scales);
  outline.parameter("flags", fmt::format("{}{}{}{}", n.statistics_are_given ? "G" : "", n.weights ? "C" : "",
                                         n.bias ? "H" : "", n.kind == Kind::rms ? "M" : ""));
  if (n.kind <= Kind::rms || n.src.rank() > 5) return add_run_time_axes(outline, n.src).dims(n.src.dims);
  if (n.kind == Kind::group) outline.size("g", n.groups);
  return add_image(add_batch(outline, n.src), 'i', n.src);
}

Outline outline_of(const Attention& a) {
  Outline outline("sdpa", inference);
  outline.tensor("query", a.query).tensor("key", a.key).tensor("value", a.value);
  if (a.mask) outline.tensor("mask", *a.mask, mask_suffix(*a.mask));
  outline.tensor("dst", a.dst).post_ops(a.post_ops);
  if (a.causal != Attention::Causal::none)
    outline.parameter("causal", word_for(a.causal, "none top_left bottom_right"));
  if (a.window > 0) outline.parameter("window", std::to_string(a.window));
  if (a.has_key_lengths) outline.parameter("key_lengths", "true");
  // The problem has the most keys that a sequence may have, wherever they are kept.
  Dims key = a.key.dims;
  if (a.block_table) {
    outline.parameter("page_size", std::to_string(key[2]));
    key[0] = a.query.dims[0];
    key[2] *= a.block_table->dims[1];
  }
  return outline.dims(a.query.dims)
      .dims({key[0], key[1], key[3], key[2]})
      .dims({key[0], key[1], key[2], a.value.dims[3]});
}

Outline outline_of(const Convolution& c) {
  const std::string_view kind = c.transposed ? "deconvolution" : "convolution";
  Outline outline = product_outline(kind, inference, c, c.dst);
  if (const std::optional<Depthwise>& d = c.depthwise) {
    outline.tensor("dw_dst", d->dst);
    outline.attribute("post-ops",
                      fmt::format("dw:k{}s{}p{}:{}", d->weights.dims.back(), entry_or(d->geometry.strides, 0, 1),
                                  entry_or(d->geometry.padding, 0, 0), name_of(d->dst.type)));
    outline.post_ops(d->post_ops).scales("attr_post_op_dw_wei", d->weights_scales);
    outline.scales("attr_post_op_dw_dst", d->dst_scales);
  }
  outline.parameter("alg", fmt::format("{}_{}", kind, word_for(c.algorithm, "direct winograd auto")));
  if (c.weights.rank() > c.src.rank()) outline.size("g", c.weights.dims[0]);
  add_batch(outline, c.src).size("oc", c.dst.dims[1]);
  return add_windows(outline, c.src, c.dst, std::span(c.weights.dims).last(c.src.rank() - 2), c.geometry);
}

Outline outline_of(const Pooling& p) {
  Outline outline = one_to_one("pooling", p.keeps_workspace ? training : inference, p.src, p.dst, p.post_ops);
  outline.parameter("alg",
                    word_for(p.algorithm, "pooling_max pooling_avg_exclude_padding pooling_avg_include_padding"));
  if (p.ceil_mode) outline.parameter("ceil_mode", "true");
  return add_windows(add_batch(outline, p.src), p.src, p.dst, p.kernel, p.geometry);
}

Outline outline_of(const Resampling& r) {
  Outline outline = one_to_one("resampling", inference, r.src, r.dst, r.post_ops);
  outline.parameter("alg", word_for(r.algorithm, "resampling_nearest resampling_linear"));
  return add_image(add_image(add_batch(outline, r.src), 'i', r.src), 'o', r.dst);
}

Outline outline_of(const LocalResponseNorm& n) {
  Outline outline = one_to_one("lrn", inference, n.src, n.dst, n.post_ops);
  outline.parameter("alg", word_for(n.region, "lrn_across_channels lrn_within_channel"));
  return add_image(add_batch(outline, n.src), 'i', n.src).size("ls", n.size).text(fmt::format("beta{:f}", n.beta));
}

Outline outline_of(const Recurrent& layers) {
  Outline outline("rnn", layers.keeps_workspace ? training : inference);
  outline.tensor("src_layer", layers.src).tensor("src_iter", layers.src_state).tensor("src_iter_c", layers.src_cell);
  outline.tensor("wei_layer", layers.weights).tensor("wei_iter", layers.state_weights);
  outline.tensor("wei_peephole", layers.peephole_weights)
      .tensor("wei_proj", layers.projection_weights)
      .tensor("bias", layers.bias);
  outline.tensor("dst_layer", layers.dst).tensor("dst_iter", layers.dst_state).tensor("dst_iter_c", layers.dst_cell);
  outline.parameter("alg", word_for(layers.cell, layers.attention ? "- - vanilla_augru lbr_augru"
                                                                  : "vanilla_rnn vanilla_lstm vanilla_gru lbr_gru"));
  outline.parameter("direction", word_for(layers.direction,
                                          "unidirectional_left2right unidirectional_right2left "
                                          "bidirectional_concat bidirectional_sum"));
  if (layers.cell == Recurrent::Cell::plain) outline.parameter("activation", log_name(layers.activation.function));
  const int64_t units = layers.weights.dims[4];
  outline.size("l", layers.weights.dims[0]).size("t", layers.src.dims[0]).size("mb", layers.src.dims[1]);
  outline.size("sic", layers.state_weights.dims[2]).size("slc", layers.src.dims[2]).size("dhc", units);
  return outline.size("dic", layers.projection_weights ? layers.projection_weights->dims[3] : units);
}

}  // namespace kiln::ops
