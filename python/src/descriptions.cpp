#include "descriptions.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "kiln/kiln.hpp"

namespace kiln::python {
namespace {

/// Each enumeration's names, in its order.
constexpr const char* names_of(MathMode) { return "strict tf32 bf16 f16 any"; }
constexpr const char* names_of(Accumulation) { return "strict relaxed any f32 s32 f16"; }
constexpr const char* names_of(Rounding) { return "nearest_even stochastic"; }
constexpr const char* names_of(ScaleRule) { return "given mx dynamic"; }
constexpr const char* names_of(Binary::Operation) { return "add sub mul div max min eq ne lt le gt ge"; }
constexpr const char* names_of(Attention::Causal) { return "none top_left bottom_right"; }
constexpr const char* names_of(Convolution::Algorithm) { return "direct winograd automatic"; }
constexpr const char* names_of(Normalization::Kind) { return "layer rms group batch"; }
constexpr const char* names_of(Pooling::Algorithm) { return "max average average_with_padding"; }
constexpr const char* names_of(Resampling::Algorithm) { return "nearest linear"; }
constexpr const char* names_of(LocalResponseNorm::Region) { return "across_channels within_channel"; }
constexpr const char* names_of(Softmax::Algorithm) { return "softmax log_softmax softmax_or_zero"; }
constexpr const char* names_of(Recurrent::Cell) { return "plain lstm gru linear_before_reset_gru"; }
constexpr const char* names_of(Recurrent::Direction) { return "left_to_right right_to_left both_joined both_summed"; }
constexpr const char* names_of(Reduction::Algorithm) {
  return "sum mean mul max min norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum";
}
constexpr const char* names_of(Eltwise::Function) {
  return "abs clip elu exp gelu_erf gelu_tanh hardsigmoid hardswish linear log logistic mish pow relu round soft_relu "
         "sqrt square swish tanh";
}

std::string class_of(nb::handle object) { return nb::cast<std::string>(object.type().attr("__name__")); }

/// A Python value that becomes whatever it is assigned to.
class Field {
 public:
  Field(nb::object value, const char* name) : value_(std::move(value)), name_(name) {}

  Field operator[](const char* name) const { return {value_.attr(name), name}; }
  bool is_given() const { return !value_.is_none(); }
  nb::handle handle() const { return value_; }

  template <class T>
  T as() const {
    T result{};
    read(result);
    return result;
  }
  template <class T>
  void operator>>(T& result) const {
    read(result);
  }

 private:
  template <class T>
  void read(T& result) const {
    if constexpr (std::is_enum_v<T>) {
      result = static_cast<T>(position_among(names_of(result), as<std::string>(), name_));
    } else if (!nb::try_cast(value_, result)) {
      if (std::is_integral_v<T> && !std::is_same_v<T, bool> && nb::isinstance<nb::int_>(value_))
        reject_value("{} is {}, which does not fit in {} bits", name_, nb::repr(value_).c_str(), 8 * sizeof(T));
      const char* const wanted = std::is_same_v<T, bool>       ? "a bool"
                                 : std::is_integral_v<T>       ? "an int"
                                 : std::is_floating_point_v<T> ? "a number"
                                                               : "a str";
      reject_type("{} is {}; it must be {}", name_, nb::repr(value_).c_str(), wanted);
    }
  }
  template <class T>
  void read(std::optional<T>& result) const {
    if (is_given()) read(result.emplace());
  }
  template <class T>
  void read(std::vector<T>& result) const {
    if (!nb::isinstance<nb::sequence>(value_))
      reject_type("{} is {}; it must be a tuple", name_, nb::repr(value_).c_str());
    for (const nb::handle each : value_) Field(nb::borrow(each), name_).read(result.emplace_back());
  }
  void read(DataType& type) const { type = type_from(from_package("kiln.tensor", "type_name")(value_, name_)); }
  void read(Tensor& tensor) const { tensor = tensor_from(value_, name_); }
  void read(Coefficients& coefficients) const {
    if (class_of(value_) != "Coefficients")
      reject_type("{} is a {}; it must be kiln.Coefficients", name_, class_of(value_));
    (*this)["tensor"] >> coefficients.tensor;
    (*this)["groups"] >> coefficients.groups;
  }
  void read(Eltwise& to) const;
  void read(PostOp& post_op) const;

  nb::object value_;
  const char* name_;
};

// A macro is the one way to get a member and its name from one word.
#define KILN_READ(member) from[#member] >> to.member

void Field::read(Eltwise& to) const {
  const Field& from = *this;
  KILN_READ(function), KILN_READ(alpha), KILN_READ(beta);
}

void Field::read(PostOp& post_op) const {
  const Field& from = *this;
  const std::string kind = class_of(value_);
  if (kind == "Eltwise") {
    post_op = as<Eltwise>();
  } else if (kind == "Accumulate") {
    Accumulate& to = post_op.emplace<Accumulate>();
    KILN_READ(scale), KILN_READ(zero_point), KILN_READ(type);
  } else if (kind == "Binary") {
    post_op = Binary{from["operation"].as<Binary::Operation>(), from["operand"].as<Tensor>()};
  } else if (kind == "Select") {
    post_op = Select{from["otherwise"].as<Tensor>(), from["condition"].as<Tensor>()};
  } else if (kind == "Prelu") {
    post_op = Prelu{from["slope"].as<Tensor>()};
  } else if (kind == "Dropout") {
    Dropout& to = post_op.emplace<Dropout>();
    KILN_READ(probability), KILN_READ(seed_and_offset), KILN_READ(mask);
  } else if (kind == "Custom") {
    post_op = Custom{custom_function(from["function"].handle()), from["inputs"].as<std::vector<Tensor>>()};
  } else {
    reject_type("post_ops has a {}; each must come from kiln.post", kind);
  }
}

void read_part(const Field& from, Geometry& to) {
  KILN_READ(strides), KILN_READ(dilations), KILN_READ(padding), KILN_READ(padding_after);
}
void read_part(const Field& from, Numerics& to) { KILN_READ(math), KILN_READ(accumulation), KILN_READ(rounding); }
void read_part(const Field& from, Quantization& to) {
  KILN_READ(src_scales), KILN_READ(weights_scales), KILN_READ(dst_scales), KILN_READ(dst_scale_rule);
  KILN_READ(src_zero_points), KILN_READ(weights_zero_points), KILN_READ(dst_zero_points), KILN_READ(quantize_src);
}

template <class Product>
void read_product(const Field& from, Product& to) {
  KILN_READ(src), KILN_READ(weights), KILN_READ(bias);
  read_part(from, to.quantization);
  read_part(from, to.numerics);
}

// Each reads all but `dst` and `post_ops`.
void read_own(const Field& from, Matmul& to) { read_product(from, to); }
void read_own(const Field& from, GroupedMatmul& to) { read_product(from, to); }
void read_own(const Field& from, InnerProduct& to) { read_product(from, to); }
void read_own(const Field& from, Depthwise& to) {
  KILN_READ(weights), KILN_READ(bias), KILN_READ(weights_scales), KILN_READ(dst_scales);
  read_part(from, to.geometry);
}
template <class Description>
Description description_from(const Field& from);
void read_own(const Field& from, Convolution& to) {
  read_product(from, to);
  read_part(from, to.geometry);
  KILN_READ(transposed), KILN_READ(algorithm);
  if (from["depthwise"].is_given()) to.depthwise = description_from<Depthwise>(from["depthwise"]);
}
void read_own(const Field& from, Attention& to) {
  KILN_READ(query), KILN_READ(key), KILN_READ(value), KILN_READ(scale), KILN_READ(mask), KILN_READ(causal);
  KILN_READ(window), KILN_READ(block_table);
  to.has_key_lengths = from["key_lengths"].is_given();
}
void read_own(const Field& from, Softmax& to) {
  KILN_READ(src), KILN_READ(axis), KILN_READ(algorithm), KILN_READ(src_scales), KILN_READ(dst_scales);
}
void read_own(const Field& from, Normalization& to) {
  KILN_READ(kind), KILN_READ(src), KILN_READ(weights), KILN_READ(bias), KILN_READ(epsilon), KILN_READ(groups);
  KILN_READ(statistics_are_given), KILN_READ(src_scales), KILN_READ(dst_scales);
  from["variance"] >> to.statistics;
}
void read_own(const Field& from, Pooling& to) {
  KILN_READ(src), KILN_READ(algorithm), KILN_READ(kernel), KILN_READ(ceil_mode), KILN_READ(keeps_workspace);
  read_part(from, to.geometry);
}
void read_own(const Field& from, Resampling& to) { KILN_READ(src), KILN_READ(algorithm); }
void read_own(const Field& from, LocalResponseNorm& to) {
  KILN_READ(src), KILN_READ(region), KILN_READ(size), KILN_READ(alpha), KILN_READ(beta), KILN_READ(k);
}
void read_own(const Field& from, Reduction& to) { KILN_READ(src), KILN_READ(algorithm), KILN_READ(p), KILN_READ(eps); }
void read_own(const Field& from, Reorder& to) {
  KILN_READ(src), KILN_READ(src_scales), KILN_READ(dst_scales), KILN_READ(src_zero_points), KILN_READ(dst_zero_points);
  KILN_READ(rounding), KILN_READ(s8s8_compensation), KILN_READ(zero_point_compensation);
}
void read_own(const Field& from, UnaryOp& to) { KILN_READ(src), KILN_READ(function); }
void read_own(const Field& from, BinaryOp& to) {
  KILN_READ(src), KILN_READ(src1), KILN_READ(operation), KILN_READ(condition), KILN_READ(src_scales);
  KILN_READ(src1_scales);
}
void read_own(const Field& from, PreluOp& to) { KILN_READ(src), KILN_READ(weights); }
void read_own(const Field& from, Sum& to) { KILN_READ(sources), KILN_READ(scales); }
void read_own(const Field& from, Concat& to) { KILN_READ(sources), KILN_READ(axis), KILN_READ(scales); }
void read_own(const Field& from, Shuffle& to) { KILN_READ(src), KILN_READ(axis), KILN_READ(group_size); }
void read_own(const Field& from, Recurrent& to) {
  KILN_READ(cell), KILN_READ(direction), KILN_READ(src), KILN_READ(weights), KILN_READ(state_weights), KILN_READ(bias);
  KILN_READ(src_state), KILN_READ(dst_state), KILN_READ(src_cell), KILN_READ(dst_cell), KILN_READ(peephole_weights);
  KILN_READ(projection_weights), KILN_READ(attention), KILN_READ(activation), KILN_READ(keeps_workspace);
}
void read_own(const Field& from, Gradients& to) {
  KILN_READ(src), KILN_READ(weights), KILN_READ(bias), KILN_READ(addend), KILN_READ(query), KILN_READ(key);
  KILN_READ(value), KILN_READ(dst_state), KILN_READ(dst_cell), KILN_READ(src_state), KILN_READ(src_cell);
  KILN_READ(state_weights), KILN_READ(peephole_weights), KILN_READ(projection_weights), KILN_READ(attention);
}

template <class Description>
Description description_from(const Field& from) {
  Description to;
  read_own(from, to);
  KILN_READ(dst);
  if constexpr (requires { to.post_ops; }) KILN_READ(post_ops);
  return to;
}

template <class Forward>
Backward<Forward> backward_from(const Field& from) {
  const Field gradients = from["gradients"];
  if (class_of(gradients.handle()) != "Gradients")
    reject_type("gradients is a {}; it must be kiln.Gradients", class_of(gradients.handle()));
  Backward<Forward> to{description_from<Forward>(from["forward"]), description_from<Gradients>(gradients)};
  KILN_READ(accumulates), KILN_READ(from_dst);
  return to;
}
#undef KILN_READ

/// `from` is a `Description`, or the `Backward` of one.
template <class Description>
std::vector<Candidate> ranked(const Field& from, const Device& device, const PlanOptions& options) {
  if (class_of(from.handle()) != "Backward")
    return implementations(description_from<Description>(from), device, options);
  if constexpr (requires { implementations(Backward<Description>(), device, options); }) {
    return implementations(backward_from<Description>(from), device, options);
  } else {
    throw Error(Error::Kind::unimplemented,
                fmt::format("a {} has no backward pass", class_of(from["forward"].handle())));
  }
}

/// Strides that leave no gaps become an order, which is what kernels that choose by layout look for.
Layout layout_with(const Dims& strides, const Dims& dims) {
  if (strides.size() != dims.size() || std::ranges::count(dims, run_time) > 0) return Layout::strided(strides);
  std::vector<int> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_dense = [&] {
    int64_t next = 1;
    for (const int axis : order | std::views::reverse) {
      if (dims[axis] != 1 && strides[axis] != next) return false;
      if (__builtin_mul_overflow(next, dims[axis], &next)) return false;
    }
    return true;
  };
  if (std::ranges::count(dims, 0) > 0 || is_dense()) return {};
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return std::pair(strides[axis], dims[axis]); });
  return is_dense() ? Layout::blocked(order) : Layout::strided(strides);
}

}  // namespace

int position_among(std::string_view names, std::string_view name, std::string_view field) {
  int position = 0;
  for (const auto each : std::views::split(names, ' ')) {
    if (std::string_view(each.begin(), each.end()) == name) return position;
    ++position;
  }
  reject_value("{} is '{}'; it must be one of: {}", field, name, names);
}

DataType type_from(nb::handle name) {
  if (const std::optional<DataType> type = data_type_named(Field(nb::borrow(name), "a type").as<std::string>()))
    return *type;
  std::string names;
  for (const DataType type : data_types()) names += fmt::format(" {}", name_of(type));
  reject_value("there is no type named {}; the types are:{}", nb::repr(name).c_str(), names);
}

Tensor tensor_from(nb::handle tensor, std::string_view name) {
  if (!nb::isinstance(tensor, from_package("kiln.tensor", "Tensor")))
    reject_type("{} is a {}; it must be a kiln.Tensor", name, nb::inst_name(tensor).c_str());
  Tensor result{.type = type_from(tensor.attr("type"))};
  for (const nb::handle dim : tensor.attr("dims"))
    result.dims.push_back(Field(nb::borrow(dim), "a dimension").as<std::optional<int64_t>>().value_or(run_time));
  const Field layout(tensor.attr("layout"), "layout");
  if (nb::isinstance<nb::str>(layout.handle())) {
    const auto text = layout.as<std::string>();
    result.layout = text == "any" ? Layout::any() : Layout::tag(text);
  } else if (layout.is_given()) {
    result.layout = layout_with(layout.as<Dims>(), result.dims);
  }
  return result;
}

nb::object to_python(const Tensor& tensor) {
  const auto tuple_of = [](const Dims& numbers) {
    nb::list list;
    for (const int64_t number : numbers) number == run_time ? list.append(nb::none()) : list.append(number);
    return nb::tuple(list);
  };
  const Layout& layout = tensor.layout;
  const nb::object own = !layout.strides().empty() ? tuple_of(layout.strides())
                         : layout == Layout()      ? nb::none()
                                                   : nb::cast(to_string(layout));
  return from_package("kiln.tensor", "Tensor")(name_of(tensor.type), tuple_of(tensor.dims), own);
}

Dims strides_of(const Tensor& tensor) {
  if (!tensor.layout.strides().empty()) return tensor.layout.strides();
  Dims strides(tensor.rank());
  int64_t next = 1;
  for (int place = tensor.rank() - 1; place >= 0; --place) {
    const int axis = tensor.layout.order().empty() ? place : tensor.layout.order()[place];
    strides[axis] = std::exchange(next, next * std::max<int64_t>(tensor.dims[axis], 1));
  }
  return strides;
}

std::vector<Candidate> candidates_for(nb::handle description, const Device& device, const PlanOptions& options) {
  static const std::map<std::string, decltype(&ranked<Matmul>)> primitives{
      {"Attention", ranked<Attention>},
      {"BinaryOp", ranked<BinaryOp>},
      {"Concat", ranked<Concat>},
      {"Convolution", ranked<Convolution>},
      {"GroupedMatmul", ranked<GroupedMatmul>},
      {"InnerProduct", ranked<InnerProduct>},
      {"LocalResponseNorm", ranked<LocalResponseNorm>},
      {"Matmul", ranked<Matmul>},
      {"Normalization", ranked<Normalization>},
      {"Pooling", ranked<Pooling>},
      {"PreluOp", ranked<PreluOp>},
      {"Recurrent", ranked<Recurrent>},
      {"Reduction", ranked<Reduction>},
      {"Reorder", ranked<Reorder>},
      {"Resampling", ranked<Resampling>},
      {"Shuffle", ranked<Shuffle>},
      {"Softmax", ranked<Softmax>},
      {"Sum", ranked<Sum>},
      {"UnaryOp", ranked<UnaryOp>},
  };
  std::string kind = class_of(description);
  if (kind == "Backward") kind = class_of(description.attr("forward"));
  const auto found = primitives.find(kind);
  if (found == primitives.end()) reject_type("a {} describes no primitive", kind);
  return found->second({nb::borrow(description), "the description"}, device, options);
}

nb::object result_dims(nb::handle description) {
  const Field from(nb::borrow(description), "the description");
  const Dims dims = class_of(description) == "Pooling" ? dst_dims(description_from<Pooling>(from))
                                                       : dst_dims(description_from<Convolution>(from));
  return to_python({.dims = dims}).attr("dims");
}

}  // namespace kiln::python
