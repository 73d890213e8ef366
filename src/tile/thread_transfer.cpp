#include "tile/thread_transfer.hpp"

#include <algorithm>
#include <map>

#include "tile/convert.hpp"
#include "tile/fields.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

constexpr int widest_access = 128;  // In bits.

Id unpack(Id word, const Index& which, DataType type) { return field_of(as_tile(word), which, type).values()[0]; }

Id pack(std::span<const Id> elements, DataType type) {
  if (builder()[elements[0]].type == Type::f32) return builder().apply(Op::to_bf16, elements.front(), elements.back());
  if (elements.size() == 1) return elements[0];
  std::vector<Tile> fields;
  for (const Id element : elements) fields.push_back(as_tile(element));
  return word_of_fields(fields, type).values()[0];
}

/// The words that hold neighbouring elements.
std::vector<Id> words_of(std::span<const Id> elements, DataType type) {
  std::vector<Id> words;
  if (size_in_bits(type) == 64) {
    for (const Id element : elements)
      words.insert(words.end(), {builder().unpack(element, 0), builder().unpack(element, 1)});
    return words;
  }
  const size_t per_word = std::min<size_t>(elements.size(), 32 / size_in_bits(type));
  for (size_t first = 0; first < elements.size(); first += per_word)
    words.push_back(pack(elements.subspan(first, per_word), type));
  return words;
}

}  // namespace

std::vector<Tile> unstack(const Tile& tile, int axis) {
  const TileLayout& from = tile.layout();
  const TileLayout to = from.without(axis);
  const int run = from.factor(axis, Place::run).extent;
  std::vector values(from.registers() / to.registers(), std::vector<Id>(to.registers()));
  for (int reg = 0; reg < from.registers(); ++reg) {
    const int position = from.position(reg, axis) * run + from.position(reg, axis, Place::run);
    values[position][to.register_for(from, reg)] = tile.values()[reg];
  }
  std::vector<Tile> tiles;
  tiles.reserve(values.size());
  for (std::vector<Id>& own : values) tiles.emplace_back(to, std::move(own));
  return tiles;
}

Id pack_word(std::span<const Id> elements) {
  return pack(elements, elements.size() == 2 ? u16 : elements.size() == 4 ? u8 : elements.size() == 8 ? u4 : u2);
}

Id join_words(std::span<const Id> words) {
  if (words.size() == 1) return words[0];
  const Id low = join_words(words.first(words.size() / 2));
  return builder().apply(Op::join, low, join_words(words.last(words.size() / 2)));
}

Id word_at(Id words, int which) {
  if (builder()[words].type == Type::s32) return words;
  return builder().add(
      {.op = Op::word, .type = Type::s32, .arguments = {words, ir::none, ir::none}, .immediate = which});
}

ThreadTransfer::ThreadTransfer(const View& view, const Block& block, Index Range::* length)
    : view_(view), block_(block), length_(length), bits_(size_in_bits(view.type())), layout_(block.layout()) {
  for (int axis = 0; axis < block.axes(); ++axis) {
    if (!view.varies_along(axis)) layout_ = layout_.without(axis);
  }
  const Tile mask = view.mask().broadcast(layout_);
  masks_.assign(mask.values().begin(), mask.values().end());
  elements_.assign(layout_.registers(), view.skipped());
  for (int axis = 0; axis < block.axes(); ++axis) {
    if (!view.varies_along(axis)) continue;
    const Index first = block.lane_offset(axis);
    std::map<int, Index> offsets;
    for (int reg = 0; reg < layout_.registers(); ++reg) {
      const auto [entry, is_new] = offsets.try_emplace(layout_.first_position(reg, axis));
      if (is_new) entry->second = view.elements_to(axis, block[axis].position(first + entry->first));
      elements_[reg] += entry->second;
    }
  }
  for (const Index& element : elements_) {
    const Split split = bits_ < 8 ? split_fully(element, 8 / bits_) : Split{element * (bits_ / 8), 0};
    addresses_.push_back(view.address() + split.whole);
    phases_.push_back(split.rest);
  }
}

bool ThreadTransfer::fits(Grouping grouping, int axis) const {
  // A group must be wholly inside the length, or wholly outside.
  if (!(block_[axis].*length_).is_multiple_of(grouping.width)) return false;
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    const bool leads = reg / grouping.stride % grouping.width == 0;
    if (leads ? !phases_[reg].is(0) || !is_aligned(addresses_[reg], grouping.width * bits_ / 8)
              : !(elements_[reg] - elements_[reg - grouping.stride]).is(1) ||
                    masks_[reg] != masks_[reg - grouping.stride]) {
      return false;
    }
  }
  return true;
}

ThreadTransfer::Grouping ThreadTransfer::choose_grouping() const {
  const int narrowest = bits_ < 8 ? 8 : 32;
  for (int width = widest_access / bits_; width > 1 && width * bits_ >= narrowest; width /= 2) {
    for (const Factor& factor : layout_.factors()) {
      const bool holds_neighbours =
          factor.place == Place::run || (factor.place == Place::reg && block_.unit(factor.axis) == 1);
      const Grouping grouping{width, layout_.stride(factor.axis, factor.place)};
      if (holds_neighbours && factor.extent % width == 0 && fits(grouping, factor.axis)) return grouping;
    }
  }
  return {};
}

Id ThreadTransfer::mask_of(int reg) const {
  Id mask = masks_[reg];
  for (int axis = 0; axis < block_.axes(); ++axis) {
    if (!view_.varies_along(axis)) continue;
    const Id along = block_.lanes_within(axis, block_[axis].*length_ - layout_.first_position(reg, axis));
    mask = builder().apply(Op::bit_and, mask, along);
  }
  return mask;
}

/// Lanes that the view does not tell apart hold the same element, which only the first of them writes.
Id ThreadTransfer::writers() const {
  Index first_alike = 0;
  int distinct = 1;
  for (const Factor& factor : layout_.factors()) {
    if (factor.place != Place::lane) continue;
    first_alike += thread() / factor.spacing % factor.extent * factor.spacing;
    distinct *= factor.extent;
  }
  if (distinct == target().lanes || distinct == 1) return first_lanes(distinct);
  return (to_tile(thread()) == to_tile(first_alike)).values()[0];
}

Id ThreadTransfer::access(ir::Node node, int reg, Id mask) const {
  if (view_.is_streaming() && node.op == Op::load_own) node.hint = ir::Hint::distant;
  if (is_in_shared_memory(view_.address())) node.hint = ir::Hint::shared;
  node.arguments[1] = mask;
  return tile::access(node, addresses_[reg]);
}

DataType ThreadTransfer::storage(int width) const {
  if (width * bits_ >= 32) return s32;
  return bits_ >= 8 ? view_.type() : width * bits_ == 16 ? u16 : u8;
}

std::vector<Id> ThreadTransfer::load(Type type) const {
  ir::Builder& ir = builder();
  const auto [width, stride] = choose_grouping();
  const Type loaded = width * bits_ == 128 ? Type::quad : width * bits_ == 64 ? Type::pair : Type::s32;
  const int per_word = 32 / bits_;
  std::vector<Id> values(layout_.registers(), ir.constant(type, 0));
  // Registers may share a group's scale, or a byte.
  std::map<std::tuple<Id, int64_t, Id>, Id> earlier;
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    if (reg / stride % width != 0) continue;
    const Id mask = mask_of(reg);
    if (ir.constant_value(mask) == 0) continue;
    const ir::Address address = split_address(addresses_[reg]);
    const auto [words, is_new] = earlier.try_emplace({address.pointer, address.displacement, mask});
    if (is_new) words->second = access({.op = Op::load_own, .type = loaded, .storage = storage(width)}, reg, mask);
    for (int which = 0; which < width; ++which) {
      if (bits_ == 64) {
        const Id low = word_at(words->second, 2 * which);
        values[reg + which * stride] = ir.pack(type, low, word_at(words->second, 2 * which + 1));
        continue;
      }
      Id value = word_at(words->second, which / per_word);
      if (bits_ < 8 || (width > 1 && bits_ < 32)) value = unpack(value, phases_[reg] + which % per_word, view_.type());
      if (type == Type::f32) value = ir.apply(bits_ == 32 ? Op::bitcast : Op::from_f16, value);
      values[reg + which * stride] = value;
    }
  }
  return values;
}

Id ThreadTransfer::atomic(ir::Atomic operation, const Index& address, Id mask, Id value) const {
  return builder().add({.op = Op::atomic,
                        .type = builder()[value].type,
                        .hint = is_in_shared_memory(view_.address()) ? ir::Hint::shared : ir::Hint::normal,
                        .arguments = {address.value(), mask, value},
                        .immediate = static_cast<int>(operation)});
}

std::vector<Id> ThreadTransfer::update(ir::Atomic operation, std::span<const Id> values) const {
  std::vector<Id> old(values.size());
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    old[reg] = atomic(operation, addresses_[reg], builder().apply(Op::bit_and, writers(), mask_of(reg)), values[reg]);
  }
  return old;
}

/// Adds to the aligned word around the element the difference that turns the old one into the new.
void ThreadTransfer::store_field(int reg, Id mask, Id value) const {
  if (builder().constant_value(mask) == 0) return;
  const Id byte = access({.op = Op::load_own, .type = Type::s32, .storage = u8}, reg, mask);
  const Tile old = field_of(as_tile(byte), phases_[reg], bits_ == 4 ? u4 : u2);
  const Index before = misalignment(addresses_[reg], 4);
  const Tile change =
      shifted_left((as_tile(value) & ((1 << bits_) - 1)) - old, to_tile(before * 8 + phases_[reg] * bits_));
  atomic(ir::Atomic::add, addresses_[reg] - before, mask, change.values()[0]);
}

void ThreadTransfer::prefetch() const {
  const auto [width, stride] = choose_grouping();
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    if (reg / stride % width != 0 || mask_of(reg) != first_lanes(target().lanes)) continue;
    access({.op = Op::prefetch, .hint = ir::Hint::unchanging}, reg, ir::none);
  }
}

void ThreadTransfer::store(std::span<const Id> values) const {
  ir::Builder& ir = builder();
  const auto bits_of = [&](Id value) {
    if (ir[value].type == Type::f32 && view_.type() == bf16) return value;
    if (ir[value].type == Type::f32) return ir.apply(bits_ == 32 ? Op::bitcast : Op::to_f16, value);
    const bool saturates = view_.converts() && (view_.type() == s8 || view_.type() == u8);
    return saturates ? saturate(as_tile(value), view_.type()).values()[0] : value;
  };
  const Id writing = writers();
  const auto [width, stride] = choose_grouping();
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    if (reg / stride % width != 0) continue;
    const Id mask = ir.apply(Op::bit_and, writing, mask_of(reg));
    if (width * bits_ < 8) {
      store_field(reg, mask, values[reg]);
      continue;
    }
    std::vector<Id> elements(width);
    for (int which = 0; which < width; ++which) elements[which] = bits_of(values[reg + which * stride]);
    const std::vector<Id> words = words_of(elements, view_.type());
    access({.op = Op::store_own, .storage = storage(width), .arguments = {ir::none, ir::none, join_words(words)}}, reg,
           mask);
  }
}

}  // namespace kiln::tile
