#include "input/tensors.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "input/suggestion.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view axis_letters = "abcdefghijkl";

bool is_small(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool contains(std::string_view text, char letter) { return text.find(letter) != std::string_view::npos; }

/// Rewrites a named tag such as "nChw16c" in axis letters. Any other comes back as it is.
std::string rename_axes(std::string tag) {
  struct Alphabet {
    std::string_view letters;
    std::string_view required;
  };
  constexpr std::array<Alphabet, 6> alphabets = {
      {{"ncdhw", "nc"}, {"oidhw", "oi"}, {"goidhw", "goi"}, {"tnc", "tn"}, {"ldnc", "ldnc"}, {"ldigo", "ldo"}}};
  const std::string lower = lower_case(tag);
  for (const Alphabet& alphabet : alphabets) {
    const auto belongs = [&](char letter) { return is_digit(letter) || contains(alphabet.letters, letter); };
    const auto occurs = [&](char letter) { return contains(tag, letter); };
    if (!std::ranges::all_of(lower, belongs) || !std::ranges::all_of(alphabet.required, occurs)) continue;
    std::string used(alphabet.letters);
    std::erase_if(used, [&](char letter) { return !occurs(letter); });
    for (size_t i = 0; i < tag.size(); ++i) {
      if (is_digit(tag[i]) || !contains(used, lower[i])) continue;
      tag[i] = static_cast<char>((is_small(tag[i]) ? 'a' : 'A') + used.find(lower[i]));
    }
    break;
  }
  return tag;
}

/// Spells out the `x` of a rank-free tag up to the highest rank.
std::string expand_x(std::string tag) {
  const size_t place = tag.find('x');
  char last = 'b';
  for (char letter : tag) {
    if (contains(axis_letters, letter)) last = std::max(last, letter);
  }
  return tag.replace(place, 1, axis_letters.substr(last - 'a' + 1));
}

struct Blocking {
  std::vector<int> order;
  std::vector<Layout::Block> blocks;
};

std::optional<Blocking> read_letters(std::string_view tag) {
  Blocking blocking;
  uint32_t axes = 0;
  uint32_t capitals = 0;
  uint32_t blocked = 0;
  for (; !tag.empty() && !is_digit(tag[0]); tag.remove_prefix(1)) {
    const int axis = tag[0] - (is_capital(tag[0]) ? 'A' : 'a');
    if (axis < 0 || axis >= max_rank) return std::nullopt;
    blocking.order.push_back(axis);
    axes |= 1U << axis;
    if (is_capital(tag[0])) capitals |= 1U << axis;
  }
  for (int64_t product = 1; !tag.empty();) {
    const size_t digits = tag.find_first_not_of("0123456789");
    if (digits == 0 || digits > 9 || tag[0] == '0' || !contains(axis_letters, tag[digits])) return std::nullopt;
    blocking.blocks.push_back({tag[digits] - 'a', parse_integer(tag.substr(0, digits))});
    if (__builtin_mul_overflow(product, blocking.blocks.back().size, &product)) return std::nullopt;
    blocked |= 1U << blocking.blocks.back().axis;
    tag.remove_prefix(digits + 1);
  }
  const size_t rank = blocking.order.size();
  if (rank == 0 || rank > max_rank || axes != (1U << rank) - 1 || capitals != blocked) return std::nullopt;
  return blocking;
}

bool is_rank_free(std::string_view tag) { return tag != "x" && contains(tag, 'x'); }

Blocking read_tag(std::string_view tag) {
  const std::string text(tag == "x" ? "a" : tag);
  const std::optional<Blocking> blocking = read_letters(is_rank_free(tag) ? expand_x(text) : rename_axes(text));
  if (!blocking) {
    throw UsageError(fmt::format("'{}' is not a tag such as abx, acdb, aBcd16b, nhwc or any{}", tag,
                                 suggestion(tag, "any undef abx axb nchw nhwc oihw hwio")),
                     UsageError::Kind::unusable);
  }
  return *blocking;
}

/// NumPy's and PyTorch's names for types are too far from benchdnn's to be taken for slips.
std::string shortened_type_name(std::string_view text) {
  constexpr auto stems = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"bfloat", "bf"}, {"float", "f"}, {"fp", "f"}, {"uint", "u"}, {"int", "s"}, {"i", "s"}});
  std::string name = lower_case(text);
  for (const auto& [theirs, ours] : stems) {
    if (name.starts_with(theirs)) return name.replace(0, theirs.size(), ours);
  }
  return name;
}

}  // namespace

std::string parse_type_name(std::string_view text) {
  const std::string_view name = without_prefix(text, "dnnl_");
  if (name == "undef" || data_type_named(name)) return std::string(name);
  std::string names;
  for (const DataType type : data_types()) names += fmt::format("{} ", name_of(type));
  names += "undef";
  throw UsageError(
      fmt::format("'{}' is not one of the types: {}{}", text, names, suggestion(shortened_type_name(name), names)),
      UsageError::Kind::unusable);
}

bool is_integer_type_name(std::string_view name) { return name != "undef" && is_integer(type_named(name)); }

DataType type_named(std::string_view name) {
  const std::optional<DataType> type = data_type_named(name);
  if (!type) throw UsageError(fmt::format("a tensor cannot have the type {}", name), UsageError::Kind::unusable);
  return *type;
}

Dims parse_dims(std::string_view text) {
  Dims dims;
  for (const std::string& size : split(text, 'x')) dims.push_back(parse_integer(size));
  if (dims.size() > max_rank) throw UsageError(fmt::format("{} has more than {} dimensions", text, max_rank));
  return dims;
}

std::string parse_tag(std::string_view tag) {
  if (tag != "any" && tag != "undef") read_tag(tag);
  return std::string(tag);
}

Layout layout_of(std::string_view tag, int rank) {
  if (tag == "any") return Layout::any();
  if (tag == "undef") throw Error(Error::Kind::invalid_argument, "the tag undef describes no tensor");
  Blocking blocking = read_tag(tag);
  if (is_rank_free(tag)) {
    std::erase_if(blocking.order, [&](int axis) { return axis >= rank; });
    std::erase_if(blocking.blocks, [&](const Layout::Block& block) { return block.axis >= rank; });
  }
  if (std::ssize(blocking.order) != rank) {
    throw UsageError(
        fmt::format("the tag {} has rank {}, but its tensor has rank {}", tag, blocking.order.size(), rank),
        UsageError::Kind::unusable);
  }
  return Layout::blocked(blocking.order, blocking.blocks);
}

Tensor make_tensor(std::string_view type, const Dims& dims, std::string_view tag, std::string_view strides) {
  const Layout layout =
      strides.empty() ? layout_of(tag, static_cast<int>(dims.size())) : Layout::strided(parse_dims(strides));
  if (!strides.empty() && layout.strides().size() != dims.size()) {
    throw UsageError(fmt::format("the strides {} are not one for each dimension of {}", strides, to_string(dims)),
                     UsageError::Kind::unusable);
  }
  return {type_named(type), dims, layout};
}

Dims masked_dims(Dims dims, uint32_t mask) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if ((mask >> axis & 1) == 0) dims[axis] = 1;
  }
  return dims;
}

Tensor withhold_dims(Tensor tensor, uint32_t mask) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if ((mask >> axis & 1) != 0) tensor.dims[axis] = run_time;
  }
  return tensor;
}

Dims strides_of(const Tensor& tensor) {
  const Layout& layout = tensor.layout;
  if (!layout.strides().empty()) return layout.strides();
  Dims strides(tensor.dims.size());
  uint64_t stride = 1;  // It may wrap: tensors that Kiln refused as too large come here too.
  for (int place = tensor.rank(); place-- > 0;) {
    const int axis = layout.order().empty() ? place : layout.order()[place];
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(tensor.dims[axis], 1);
  }
  return strides;
}

}  // namespace kiln::bench
