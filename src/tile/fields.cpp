#include "tile/fields.hpp"

#include <bit>
#include <optional>

#include "tile/convert.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

Tile top_field(const Tile& word, DataType type) {
  const int below = 32 - size_in_bits(type);
  return extends_sign(type) ? word >> below : shift_right_unsigned(word, below);
}

/// The word that the fields were only just taken out of, if there is one.
std::optional<ir::Id> source_word_of(std::span<const Tile> fields, size_t reg, DataType type) {
  const ir::Node top = builder()[fields.back().values()[reg]];
  if (top.op != (extends_sign(type) ? ir::Op::shift_right_signed : ir::Op::shift_right)) return std::nullopt;
  for (int which = 0; which < std::ssize(fields); ++which) {
    const Tile field = field_of({{}, {top.arguments[0]}}, which, type);
    if (fields[which].values()[reg] != field.values()[0]) return std::nullopt;
  }
  return top.arguments[0];
}

}  // namespace

Split split_visibly(const Index& number, int count) {
  const int64_t low = number.form().constant & (count - 1);
  ir::Affine whole{.constant = (number.form().constant - low) / count};
  ir::Affine rest{.constant = low};
  for (const ir::Affine::Term& term : number.form().terms) {
    if (term.coefficient % count == 0) {
      whole.terms.push_back({term.value, term.coefficient / count});
    } else {
      rest.terms.push_back(term);
    }
  }
  return {{std::move(whole), number.scope()}, {std::move(rest), number.scope()}};
}

Split split_fully(const Index& number, int count) {
  Split split = split_visibly(number, count);
  if (split.rest.constant()) return split;
  ir::Builder& ir = builder();
  const ir::Id rest = split.rest.value();
  const ir::Id carried = ir.shift(ir::Op::shift_right_signed, rest, std::countr_zero<unsigned>(count));
  return {split.whole + Index::of(carried), Index::of(ir.apply(ir::Op::bit_and, rest, ir.index(count - 1)))};
}

Tile field_of(const Tile& word, const Index& which, DataType type) {
  const std::optional<int64_t> known = which.constant();
  if (!known) return field_of(word, to_tile(which), type);
  const int bits = size_in_bits(type);
  const int below = static_cast<int>(*known) * bits;
  if (extends_sign(type) || below + bits == 32) return top_field(word << (32 - bits - below), type);
  return shift_right_unsigned(word, below) & ((1 << bits) - 1);
}

Tile field_of(const Tile& word, const Tile& which, DataType type) {
  const int bits = size_in_bits(type);
  return top_field(shifted_left(word, (32 - bits) - (which << std::countr_zero<unsigned>(bits))), type);
}

Tile join_fields(std::span<const Tile> fields, int bits) {
  const int last = static_cast<int>(fields.size()) - 1;
  Tile word = fields[last] << (last * bits);
  for (int which = 0; which < last; ++which) word = word | ((fields[which] & ((1 << bits) - 1)) << (which * bits));
  return word;
}

Tile word_of_fields(std::span<const Tile> fields, DataType type) {
  Tile joined = join_fields(fields, size_in_bits(type));
  std::vector<ir::Id> words(joined.values().begin(), joined.values().end());
  if (std::ssize(fields) * size_in_bits(type) < 32) return joined;
  for (size_t reg = 0; reg < words.size(); ++reg) words[reg] = source_word_of(fields, reg, type).value_or(words[reg]);
  return {joined.layout(), std::move(words)};
}

// The IR shifts by constants alone. The power of two usually leaves the loop.
Tile shifted_left(const Tile& value, const Tile& count) { return value * to_int(bitcast((count + 127) << 23)); }

}  // namespace kiln::tile
