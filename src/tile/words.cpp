#include "tile/words.hpp"

#include <algorithm>

#include "tile/convert.hpp"
#include "tile/fields.hpp"
#include "tile/shuffles.hpp"

namespace kiln::tile {
namespace {

/// A block of a view, with each `count` neighbours along `axis` taken as one element.
struct Words {
  int axis, count;
  View view;
  Block block;
};

std::optional<Words> join(const View& view, const Block& block, int axis, int count, Index Range::* length) {
  const Range& range = block[axis];
  std::optional<View> joined = view.joined(axis, count);
  if (!joined || range.dilation != 1 || !range.origin.is_multiple_of(count)) return std::nullopt;
  // A load may take in the rest of a block of the layout, which is part of the tensor.
  const bool may_overrun = length == &Range::count && view.fastest_digit(axis)->extent > 0;
  if (!may_overrun && !(range.*length).is_multiple_of(count)) return std::nullopt;
  const Index words = ceil_div(range.*length, count);
  const Block own = block.with(axis, {range.origin / count, (range.size + count - 1) / count, words, words});
  return Words{axis, count, std::move(*joined), own};
}

std::optional<Words> join_registers(const View& view, const Block& block, Index Range::* length) {
  const int bits = size_in_bits(view.type());
  // Only loads and stores convert f16.
  if (bits >= 32 || (view.type() == f16 && view.converts())) return std::nullopt;
  const Digit* const lanes = view.fastest_digit(block.lane_axis());
  const bool packed = is_packed(view.type());
  if (!packed && (lanes == nullptr || !lanes->stride.is(32 / bits))) return std::nullopt;
  for (int width = 32; width >= (packed ? 8 : 32); width /= 2) {
    for (int axis = 0; axis < block.axes(); ++axis) {
      if (axis == block.lane_axis() || block[axis].size == 1) continue;
      if (std::optional<Words> words = join(view, block, axis, width / bits, length)) return words;
    }
  }
  return std::nullopt;
}

/// The word of some encoded elements, as a store of `carrier` takes it.
Tile word_of(std::vector<Tile> fields, const View& view, DataType carrier) {
  if (fields[0].type() == Type::f32) {
    std::vector<ir::Id> pairs(fields[0].values().size());
    for (size_t reg = 0; reg < pairs.size(); ++reg) {
      const ir::Id low = fields[0].values()[reg];
      const ir::Id high = fields[1].values()[reg];
      pairs[reg] = target().stores_bf16 ? builder().apply(ir::Op::to_bf16, low, high)
                                        : to_bf16_pair({{}, {low}}, {{}, {high}}).values()[0];
    }
    return {fields[0].layout(), std::move(pairs)};
  }
  if (view.converts() && (view.type() == s8 || view.type() == u8)) {
    for (Tile& field : fields) field = saturate(field, view.type());
  }
  const Tile word = word_of_fields(fields, view.type());
  return carrier == u16 ? word & 0xffff : word;
}

/// Halves the registers along the lanes, whose fields are then twice as wide.
Tile join_lanes(const Tile& fields, int axis, int bits) {
  const int registers = fields.layout().registers_along(axis);
  const auto combine = [&](ir::Id low, ir::Id high) {
    return join_fields(std::array{Tile({}, {low}), Tile({}, {high})}, bits).values()[0];
  };
  std::vector<Tile> joined;
  for (int first = 0; first < registers; first += 2) {
    const Tile a = fields.slice(axis, first);
    const Tile b = fields.slice(axis, std::min(first + 1, registers - 1));
    std::vector<ir::Id> values(a.values().size());
    for (size_t reg = 0; reg < values.size(); ++reg) {
      values[reg] = combine_neighbours(a.values()[reg], b.values()[reg], combine);
    }
    joined.emplace_back(a.layout(), std::move(values));
  }
  return concat(axis, joined);
}

}  // namespace

std::optional<Tile> load_as_words(const View& view, const Block& block) {
  const std::optional<Words> words = join_registers(view, block, &Range::count);
  if (!words) return std::nullopt;
  const Tile loaded = words->view.load(words->block);
  std::vector<Tile> fields;
  for (int position = 0; position < block[words->axis].size; ++position) {
    fields.push_back(
        field_of(loaded.slice(words->axis, position / words->count), position % words->count, view.type()));
  }
  return concat(words->axis, fields);
}

bool store_as_words(const View& view, const Block& block, const Tile& encoded) {
  if (const std::optional<Words> words = join_registers(view, block, &Range::reach)) {
    const int size = block[words->axis].size;
    std::vector<Tile> joined;
    for (int first = 0; first < size; first += words->count) {
      std::vector<Tile> fields;
      for (int position = first; position < first + words->count; ++position) {
        fields.push_back(encoded.slice(words->axis, std::min(position, size - 1)));
      }
      joined.push_back(word_of(std::move(fields), view, words->view.type()));
    }
    words->view.store(words->block, concat(words->axis, joined));
    return true;
  }
  const int axis = block.lane_axis();
  if (!is_packed(view.type()) || axis == no_axis) return false;
  const std::optional<Words> bytes = join(view, block, axis, 8 / size_in_bits(view.type()), &Range::reach);
  if (!bytes) return false;
  Tile fields = encoded;
  for (int bits = size_in_bits(view.type()); bits < 8; bits *= 2) fields = join_lanes(fields, axis, bits);
  bytes->view.store(bytes->block, fields);
  return true;
}

}  // namespace kiln::tile
