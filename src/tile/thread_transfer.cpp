#include "tile/thread_transfer.hpp"

#include <algorithm>
#include <map>

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

constexpr int widest_access = 16;

Id masked(Id value, int bits) {
  return builder().apply(Op::bit_and, value, builder().constant(Type::s32, (1 << bits) - 1));
}

/// Field `which` of a word.
Id unpack(Id word, int which, int bits, bool is_signed) {
  ir::Builder& ir = builder();
  if (is_signed)
    return ir.shift(Op::shift_right_signed, ir.shift(Op::shift_left, word, 32 - (which + 1) * bits), 32 - bits);
  const Id shifted = ir.shift(Op::shift_right, word, which * bits);
  return (which + 1) * bits == 32 ? shifted : masked(shifted, bits);
}

bool is_aligned(const Index& address, int bytes) {
  return address.form().constant % bytes == 0 && std::ranges::all_of(address.form().terms, [&](ir::Affine::Term term) {
           const Op op = builder()[term.value].op;
           return term.coefficient *
                      (op == Op::buffer   ? target().buffer_alignment
                       : op == Op::shared ? widest_access
                                          : 1) %
                      bytes ==
                  0;
         });
}

}  // namespace

Id pack_word(std::span<const Id> elements) {
  ir::Builder& ir = builder();
  if (ir[elements[0]].type == Type::f32) return ir.apply(Op::to_bf16, elements.front(), elements.back());
  if (elements.size() == 1) return elements[0];
  const int bits = 32 / static_cast<int>(elements.size());
  // Fields that were only just taken out of a word are that word.
  const ir::Node top = ir[elements.back()];
  bool is_intact = top.op == Op::shift_right;
  for (int which = 0; is_intact && which < std::ssize(elements); ++which) {
    is_intact = elements[which] == unpack(top.arguments[0], which, bits, false);
  }
  if (is_intact) return top.arguments[0];

  Id word = ir.shift(Op::shift_left, elements.back(), 32 - bits);
  for (int which = 0; which + 1 < std::ssize(elements); ++which) {
    word = ir.apply(Op::bit_or, word, ir.shift(Op::shift_left, masked(elements[which], bits), which * bits));
  }
  return word;
}

Id join_words(std::span<const Id> words) {
  if (words.size() == 1) return words[0];
  const Id low = join_words(words.first(words.size() / 2));
  return builder().apply(Op::join, low, join_words(words.last(words.size() / 2)));
}

Id word_of(Id words, int which) {
  if (builder()[words].type == Type::s32) return words;
  return builder().add(
      {.op = Op::word, .type = Type::s32, .arguments = {words, ir::none, ir::none}, .immediate = which});
}

ThreadTransfer::ThreadTransfer(const View& view, const Block& block, Index Range::* length)
    : view_(view), block_(block), length_(length), size_(size_of(view.type())), layout_(block.layout()) {
  for (int axis = 0; axis < block.axes(); ++axis) {
    if (!view.varies_along(axis)) layout_ = layout_.without(axis);
  }
  const Tile mask = view.mask().broadcast(layout_);
  masks_.assign(mask.values().begin(), mask.values().end());
  addresses_.assign(layout_.registers(), view.address());
  for (int axis = 0; axis < block.axes(); ++axis) {
    if (!view.varies_along(axis)) continue;
    const Index first = block.lane_offset(axis);
    std::map<int, Index> offsets;
    for (int reg = 0; reg < layout_.registers(); ++reg) {
      const auto [entry, is_new] = offsets.try_emplace(layout_.first_position(reg, axis));
      if (is_new) entry->second = view.offset(axis, block[axis].position(first + entry->first));
      addresses_[reg] += entry->second;
    }
  }
}

bool ThreadTransfer::fits(Grouping grouping, int axis) const {
  // A group must be wholly inside the length, or wholly outside.
  if (!(block_[axis].*length_).is_multiple_of(grouping.width)) return false;
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    const bool leads = reg / grouping.stride % grouping.width == 0;
    if (leads ? !is_aligned(addresses_[reg], grouping.width * size_)
              : !(addresses_[reg] - addresses_[reg - grouping.stride]).is(size_) ||
                    masks_[reg] != masks_[reg - grouping.stride]) {
      return false;
    }
  }
  return true;
}

ThreadTransfer::Grouping ThreadTransfer::choose_grouping() const {
  for (int width = widest_access / size_; width > 1 && width * size_ >= 4; width /= 2) {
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
  const ir::Address address = split_address(addresses_[reg]);
  if (view_.is_streaming() && node.op == Op::load_own) node.hint = ir::Hint::distant;
  if (is_in_shared_memory(view_.address())) node.hint = ir::Hint::shared;
  node.arguments[0] = address.pointer;
  node.arguments[1] = mask;
  node.immediate = address.displacement;
  return builder().add(node);
}

std::vector<Id> ThreadTransfer::load(Type type) const {
  ir::Builder& ir = builder();
  const auto [width, stride] = choose_grouping();
  const int bytes = width * size_;
  const Type loaded = bytes == 16 ? Type::quad : bytes == 8 ? Type::pair : Type::s32;
  const int per_word = 4 / size_;
  std::vector<Id> values(layout_.registers(), ir.constant(type, 0));
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    if (reg / stride % width != 0) continue;
    const Id mask = mask_of(reg);
    if (ir.constant_value(mask) == 0) continue;
    const Id words =
        access({.op = Op::load_own, .type = loaded, .storage = bytes >= 4 ? s32 : view_.type()}, reg, mask);
    for (int which = 0; which < width; ++which) {
      Id value = word_of(words, which / per_word);
      if (width > 1 && size_ < 4) value = unpack(value, which % per_word, 8 * size_, view_.type() == s8);
      if (type == Type::f32) value = ir.apply(size_ == 4 ? Op::bitcast : Op::from_f16, value);
      values[reg + which * stride] = value;
    }
  }
  return values;
}

std::vector<Id> ThreadTransfer::update(ir::Atomic operation, std::span<const Id> values) const {
  ir::Builder& ir = builder();
  std::vector<Id> old(values.size());
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    old[reg] =
        ir.add({.op = Op::atomic,
                .type = ir[values[reg]].type,
                .hint = is_in_shared_memory(view_.address()) ? ir::Hint::shared : ir::Hint::normal,
                .arguments = {addresses_[reg].value(), ir.apply(Op::bit_and, writers(), mask_of(reg)), values[reg]},
                .immediate = static_cast<int>(operation)});
  }
  return old;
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
    if (ir[value].type == Type::f32) return ir.apply(size_ == 4 ? Op::bitcast : Op::to_f16, value);
    if (size_ != 1 || !view_.converts()) return value;
    return clamp(Tile({}, {value}), view_.type() == s8 ? -128 : 0, view_.type() == s8 ? 127 : 255).values()[0];
  };
  const Id writing = writers();
  const auto [width, stride] = choose_grouping();
  for (int reg = 0; reg < layout_.registers(); ++reg) {
    if (reg / stride % width != 0) continue;
    std::vector<Id> elements(width);
    for (int which = 0; which < width; ++which) elements[which] = bits_of(values[reg + which * stride]);
    const int per_word = std::min(width, 4 / size_);
    std::vector<Id> words(width / per_word);
    for (size_t which = 0; which < words.size(); ++which)
      words[which] = pack_word(std::span(elements).subspan(which * per_word, per_word));
    access({.op = Op::store_own,
            .storage = width * size_ >= 4 ? s32 : view_.type(),
            .arguments = {ir::none, ir::none, join_words(words)}},
           reg, ir.apply(Op::bit_and, writing, mask_of(reg)));
  }
}

}  // namespace kiln::tile
