// Making layouts, and reading and writing their tags.

#include <algorithm>
#include <charconv>
#include <string>
#include <utility>

#include "core/check.hpp"
#include "kiln/tensor.hpp"

namespace kiln {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_small(char c) { return c >= 'a' && c < 'a' + max_rank; }
bool is_capital(char c) { return c >= 'A' && c < 'A' + max_rank; }
char small_letter(int axis) { return static_cast<char>('a' + axis); }
char capital_letter(int axis) { return static_cast<char>('A' + axis); }

bool has_block(std::span<const Layout::Block> blocks, int axis) {
  return std::ranges::find(blocks, axis, &Layout::Block::axis) != blocks.end();
}

// Reads the letters that come before the first block.
std::vector<int> parse_order(std::string_view tag, std::string_view letters) {
  if (letters.empty()) reject("layout tag \"{}\" must start with one letter for each axis, as in \"acdb\"", tag);
  std::vector<int> order;
  for (const char letter : letters) {
    if (!is_small(letter) && !is_capital(letter)) {
      reject("layout tag \"{}\": '{}' names no axis; use the letters a to {}", tag, letter, small_letter(max_rank - 1));
    }
    const int axis = letter - (is_small(letter) ? 'a' : 'A');
    if (std::ranges::count(order, axis) != 0) {
      reject("layout tag \"{}\" names axis {} twice; each axis comes once", tag, small_letter(axis));
    }
    order.push_back(axis);
  }
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    if (std::ranges::count(order, axis) == 0) {
      reject("layout tag \"{}\" lacks axis {}; use the first {} letters", tag, small_letter(axis), order.size());
    }
  }
  return order;
}

// Removes one block, such as "16b", from the front of `rest`.
Layout::Block parse_block(std::string_view tag, std::string_view& rest) {
  if (!is_digit(rest.front())) {
    reject("layout tag \"{}\": '{}' has no size; after the first block come only blocks, such as 16b", tag, rest[0]);
  }
  int64_t size = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
  const std::string_view digits = rest.substr(0, end - rest.data());
  if (error != std::errc() || size == 0) {
    reject("layout tag \"{}\": a block's size is {}; it must be positive and below 2^63", tag, digits);
  }
  rest.remove_prefix(digits.size());
  if (rest.empty() || !is_small(rest.front())) {
    reject("layout tag \"{}\": the size {} must be followed by the small letter of an axis", tag, digits);
  }
  const Layout::Block block{.axis = rest.front() - 'a', .size = size};
  rest.remove_prefix(1);
  return block;
}

void check_order(std::span<const int> order) {
  const auto rank = std::ssize(order);
  if (rank > max_rank) reject("layout: the order has {} axes; the most is {}", rank, max_rank);
  for (const int axis : order) {
    if (axis < 0 || axis >= rank) reject("layout: the order names axis {}; its axes are 0 to {}", axis, rank - 1);
    if (std::ranges::count(order, axis) > 1) reject("layout: the order names axis {} twice; each comes once", axis);
  }
}

void check_blocks(std::span<const Layout::Block> blocks, int rank) {
  int64_t product = 1;
  for (const auto [axis, size] : blocks) {
    if (axis < 0 || axis >= rank) reject("layout: a block splits axis {}, but the order has {} axes", axis, rank);
    if (size <= 0) reject("layout: a block of axis {} has size {}; it must be positive", axis, size);
    if (__builtin_mul_overflow(product, size, &product)) {
      reject("layout: the product of the block sizes must be below 2^63");
    }
  }
}

}  // namespace

Layout Layout::any() {
  Layout layout;
  layout.any_ = true;
  return layout;
}

Layout Layout::tag(std::string_view text) {
  const std::string_view letters = text.substr(0, text.find_first_of("0123456789"));
  std::vector<int> order = parse_order(text, letters);

  std::vector<Block> blocks;
  for (std::string_view rest = text.substr(letters.size()); !rest.empty();) {
    blocks.push_back(parse_block(text, rest));
    const int axis = blocks.back().axis;
    if (letters.find(capital_letter(axis)) == std::string_view::npos) {
      reject("layout tag \"{}\" has a block of {} but no capital {}; a capital marks each axis that has blocks", text,
             small_letter(axis), capital_letter(axis));
    }
  }
  for (const char letter : letters) {
    if (is_capital(letter) && !has_block(blocks, letter - 'A')) {
      reject("layout tag \"{0}\" has a capital {1} but no block of {2}; add one, such as 16{2}, or write {2}", text,
             letter, small_letter(letter - 'A'));
    }
  }
  return blocked(std::move(order), std::move(blocks));
}

Layout Layout::blocked(std::vector<int> order, std::vector<Block> blocks) {
  check_order(order);
  check_blocks(blocks, static_cast<int>(order.size()));
  Layout layout;
  layout.order_ = std::move(order);
  layout.blocks_ = std::move(blocks);
  return layout;
}

Layout Layout::strided(Dims strides) {
  if (strides.size() > max_rank) reject("layout: there are {} strides; the most is {}", strides.size(), max_rank);
  if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    reject("layout: the strides are {}; each must be a known number, 0 or more", to_string(strides));
  }
  Layout layout;
  layout.strides_ = std::move(strides);
  return layout;
}

std::string to_string(const Layout& layout) {
  if (layout.is_any()) return "any";
  if (!layout.strides().empty()) return "strides " + to_string(layout.strides());
  if (layout.order().empty()) return "row-major";
  std::string tag;
  for (const int axis : layout.order()) {
    tag += has_block(layout.blocks(), axis) ? capital_letter(axis) : small_letter(axis);
  }
  for (const auto [axis, size] : layout.blocks()) tag += std::to_string(size) + small_letter(axis);
  return tag;
}

}  // namespace kiln
