#include "tile/texels.hpp"

#include "kiln/tile/cast.hpp"
#include "kiln/tile/shape.hpp"
#include "tile/sheet.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;

constexpr int channels = 4;

Id place_of(Id texel_column, const Index& row) {
  return join_words(std::array{texel_column, to_tile(row).values()[0]});
}

}  // namespace

Tile load_from_image(int slot, DataType type, const Index& row, const Tile& columns) {
  std::vector<Id> values;
  for (const Id id : columns.values()) {
    const Tile column({}, {id});
    const Id texel = builder().add({.op = ir::Op::load_texel,
                                    .type = Type::quad,
                                    .storage = type,
                                    .arguments = {place_of((column >> 2).values()[0], row), ir::none, ir::none},
                                    .immediate = slot});
    Tile element({}, {word_at(texel, 0)});
    for (int channel = 1; channel < channels; ++channel) {
      element = select((column & (channels - 1)) == channel, Tile({}, {word_at(texel, channel)}), element);
    }
    values.push_back((is_integer(type) ? element : bitcast(element)).values()[0]);
  }
  return {columns.layout(), std::move(values)};
}

void store_to_image(int slot, DataType type, const Index& row, const Index& column, const Tile& value, const Tile& mask,
                    Where where) {
  // An image may round towards zero, so it is given values that it holds exactly.
  const Tile bits = is_integer(type) ? saturating_cast(value, type) : bitcast(cast(value, type));
  const Sheet sheet(concat(Along::rows, {bits, cast(mask, s32)}), where);
  const Shape texels{1, value.columns() / channels};
  std::vector<Tile> by_channel;
  by_channel.reserve(channels);
  for (int channel = 0; channel < channels; ++channel) by_channel.push_back(sheet.read(0, channel, texels, channels));
  const Tile places = to_tile(column / channels) + iota(Along::columns, texels.columns);
  const Tile written = sheet.read(1, 0, texels, channels) != 0 && iota(Along::columns, texels.columns) < texels.columns;
  for (size_t reg = 0; reg < places.values().size(); ++reg) {
    std::array<Id, channels> words{};
    for (int channel = 0; channel < channels; ++channel) words[channel] = by_channel[channel].values()[reg];
    builder().add({.op = ir::Op::store_texel,
                   .storage = type,
                   .arguments = {place_of(places.values()[reg], row), written.values()[reg], join_words(words)},
                   .immediate = slot});
  }
}

}  // namespace kiln::tile
