#include "ops/entry/log_entry.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "ops/common/space.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

/// A layout as the log spells it. Strides are left out where the tag says as much.
struct Spelling {
  explicit Spelling(const Tensor& tensor) {
    const Layout& layout = tensor.layout;
    if (layout.is_any() || !layout.blocks().empty()) {
      tag = to_string(layout);
      return;
    }
    std::vector<int> order = layout.order().empty() ? first_axes(tensor.rank()) : layout.order();
    std::erase_if(order, [&](int axis) { return tensor.dims[axis] == 1; });
    if (const Dims& given = layout.strides(); !given.empty()) {
      std::ranges::stable_sort(order, std::greater(), [&](int axis) { return given[axis]; });
      int64_t dense = 1;
      for (auto axis = order.rbegin(); axis != order.rend() && strides.empty(); ++axis) {
        if (tensor.dims[*axis] == run_time || given[*axis] != dense) strides = to_string(given);
        dense *= strides.empty() ? tensor.dims[*axis] : 1;
      }
    }
    // An axis of 1 could be anywhere, so it keeps its row-major place.
    auto next = order.begin();
    for (int axis = 0; axis < tensor.rank(); ++axis)
      tag += static_cast<char>('a' + (tensor.dims[axis] == 1 ? axis : *next++));
    if (tag.empty()) tag = "a";
  }

  std::string tag, strides;
};

/// TYPE, MASK and TAG, which a plain layout with gaps only comes near.
std::string operand_words(const Tensor& tensor, char separator) {
  return fmt::format("{1}{0}{2}{0}{3}", separator, name_of(tensor.type), varying_axes(tensor.dims),
                     Spelling(tensor).tag);
}

struct PostOpWords {
  std::string operator()(const Accumulate& sum) const {
    return fmt::format("sum:{}:{}{}{}", sum.scale, sum.zero_point, sum.type ? ":" : "",
                       sum.type ? name_of(*sum.type) : "");
  }
  std::string operator()(const Eltwise& op) const {
    return fmt::format("{}:{}:{}", log_name(op.function), op.alpha, op.beta);
  }
  std::string operator()(const Binary& op) const {
    const std::string strides = Spelling(op.operand).strides;
    if (strides.empty()) return fmt::format("{}:{}", log_name(op.operation), operand_words(op.operand, ':'));
    return fmt::format("{}:{}:{}::{}", log_name(op.operation), name_of(op.operand.type), varying_axes(op.operand.dims),
                       strides);
  }
  std::string operator()(const Select& op) const {
    return fmt::format("binary_select:{}:{}.{}", operand_words(op.otherwise, '.'), varying_axes(op.condition.dims),
                       Spelling(op.condition).tag);
  }
  std::string operator()(const Prelu& op) const { return fmt::format("prelu:{}", varying_axes(op.slope.dims)); }
  std::string operator()(const Custom& /*op*/) const { return "custom"; }
  std::string operator()(const Dropout& /*op*/) const { return ""; }
};

/// ARG:MASK:TYPE[:G0xG1]
std::string coefficient_words(std::string_view argument, const Coefficients& coefficients) {
  const auto& [tensor, groups] = coefficients;
  Dims last_two{1, 1};
  for (int back = 1; back <= std::min({2, static_cast<int>(groups.size()), tensor.rank()}); ++back) {
    if (tensor.dims.end()[-back] != 1) last_two.end()[-back] = groups.end()[-back];
  }
  return fmt::format("{}:{}:{}{}", argument, varying_axes(tensor.dims), name_of(tensor.type),
                     last_two == Dims{1, 1} ? "" : ":" + to_string(last_two));
}

uint32_t axes_where(const Dims& dims, bool (*holds)(int64_t)) {
  uint32_t mask = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) mask |= holds(dims[axis]) ? 1U << axis : 0;
  return mask;
}

}  // namespace

uint32_t varying_axes(const Dims& dims) {
  return axes_where(dims, [](int64_t size) { return size != 1; });
}

uint32_t run_time_axes(const Dims& dims) {
  return axes_where(dims, [](int64_t size) { return size == run_time; });
}

std::string_view word_at(std::string_view words, size_t place) {
  for (; place > 0; --place) words.remove_prefix(words.find(' ') + 1);
  return words.substr(0, words.find(' '));
}

std::string log_name(Eltwise::Function function) {
  return fmt::format("eltwise_{}", word_at("abs clip elu exp gelu_erf gelu_tanh hardsigmoid hardswish linear log "
                                           "logistic mish pow relu round soft_relu sqrt square swish tanh",
                                           static_cast<size_t>(function)));
}

std::string log_name(Binary::Operation operation) {
  return fmt::format("binary_{}", word_at("add sub mul div max min eq ne lt le gt ge", static_cast<size_t>(operation)));
}

Outline& Outline::tensor(std::string_view role, const Tensor& tensor, std::string suffix) {
  tensors_.push_back({std::string(role), &tensor, std::move(suffix)});
  return *this;
}

Outline& Outline::tensor(std::string_view role, const std::optional<Tensor>& tensor) {
  return tensor ? this->tensor(role, *tensor) : *this;
}

Outline& Outline::attribute(std::string_view name, std::string_view value) {
  const auto found = std::ranges::find(attributes_, name, &Pairs::value_type::first);
  if (found == attributes_.end()) {
    attributes_.emplace_back(name, value);
  } else {
    (found->second += '+') += value;
  }
  return *this;
}

Outline& Outline::scales(std::string_view argument, const std::optional<Coefficients>& scales, std::string_view rule) {
  return scales ? attribute("scales", coefficient_words(argument, *scales).append(rule)) : *this;
}

Outline& Outline::zero_points(std::string_view argument, const std::optional<Coefficients>& zero_points) {
  return zero_points ? attribute("zero-points", coefficient_words(argument, *zero_points)) : *this;
}

Outline& Outline::post_ops(const PostOps& post_ops) {
  for (const PostOp& post_op : post_ops) {
    if (const auto* dropout = std::get_if<Dropout>(&post_op)) {
      attribute("dropout",
                fmt::format("{:f}:0:{}", dropout->probability, dropout->mask ? Spelling(*dropout->mask).tag : "undef"));
    } else {
      attribute("post-ops", std::visit(PostOpWords(), post_op));
    }
  }
  return *this;
}

Outline& Outline::parameter(std::string_view name, std::string_view value) {
  parameters_.emplace_back(name, value);
  return *this;
}

Outline& Outline::number(std::string_view name, double value) {
  return parameter(name, fmt::format("{}", static_cast<float>(value)));
}

Outline& Outline::text(std::string_view text) {
  problem_ += text;
  return *this;
}

Outline& Outline::size(std::string_view key, int64_t size, Role role, int axis) {
  if (size == run_time) slots_.push_back(slot::dim(role, axis));
  return text(key).text(size == run_time ? "*" : std::to_string(size));
}

Outline& Outline::dims(const Dims& dims, Role role) {
  if (!problem_.empty()) text(":");
  for (int axis = 0; axis < std::ssize(dims); ++axis) size(axis > 0 ? "x" : "", dims[axis], role, axis);
  return dims.empty() ? text("1") : *this;
}

Outline& Outline::backward(const Gradients& gradients, bool accumulates, bool from_dst) {
  using Member = std::optional<Tensor> Gradients::*;
  constexpr auto members = std::to_array<std::pair<std::string_view, Member>>({{"src", &Gradients::src},
                                                                               {"wei", &Gradients::weights},
                                                                               {"bia", &Gradients::bias},
                                                                               {"query", &Gradients::query},
                                                                               {"key", &Gradients::key},
                                                                               {"value", &Gradients::value},
                                                                               {"src_layer", &Gradients::src},
                                                                               {"wei_layer", &Gradients::weights},
                                                                               {"bias", &Gradients::bias}});
  for (Entry& entry : tensors_) {
    const auto* found = std::ranges::find(members, entry.role, [](const auto& member) { return member.first; });
    const Tensor* gradient = entry.role == "dst" || entry.role == "dst_layer"     ? &gradients.dst
                             : found != members.end() && gradients.*found->second ? &*(gradients.*found->second)
                                                                                  : nullptr;
    if (gradient != nullptr) entry = {"diff_" + entry.role, gradient, entry.suffix};
  }
  const bool has_parameters = gradients.weights || gradients.bias;
  pass_ = kind_ == "rnn" || (has_parameters && gradients.src) ? "backward"
          : has_parameters                                    ? "backward_weights"
                                                              : "backward_data";
  if (from_dst) parameters_.front().second += parameters_.front().second == "eltwise_clip" ? "_v2_dst" : "_dst";
  return accumulates ? parameter("accumulates", "true") : *this;
}

LogEntry Outline::log_entry(const PlanOptions& options) const {
  std::string columns = fmt::format("{},", pass_);
  const auto add_word = [&](const std::string& word) { (columns += columns.ends_with(',') ? "" : " ") += word; };
  for (const auto& [role, tensor, suffix] : tensors_) {
    const Spelling layout(*tensor);
    add_word(fmt::format("{}:{}:{}:{}:{}:f0{}", role, name_of(tensor->type),
                         tensor->layout.is_any() ? "a:any" : ":blocked", layout.tag, layout.strides, suffix));
  }
  columns += ',';
  if (options.deterministic) add_word("attr-deterministic:true");
  for (const auto& [name, value] : attributes_) add_word(fmt::format("attr-{}:{}", name, value));
  columns += ',';
  for (const auto& [name, value] : parameters_) add_word(fmt::format("{}:{}", name, value));
  if (options.threads > 0) add_word(fmt::format("threads:{}", options.threads));
  return {kind_, fmt::format("{},{}", columns, problem_), slots_};
}

}  // namespace kiln::ops
