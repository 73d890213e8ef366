#include "ops/families/feed.hpp"

#include <algorithm>

#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/fields.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// `value` in each field of a word.
uint32_t repeated(uint32_t value, int bits) { return value * (0xffffffffU / ((1U << bits) - 1)); }

/// The number that a field of a word holds, as its type's registers do.
Tile number_in(const Tile& word, int which, DataType type) {
  if (type == bf16) return bitcast(which == 0 ? word << 16 : word & 0xffff0000);
  return decode(field_of(word, Index(which), type), type);
}

}  // namespace

Feed::Feed(const Space& space, const Multiplicand& operand, const Arithmetic& arithmetic, bool lanes_cross_lines)
    : space_(&space),
      operand_(operand),
      arithmetic_(arithmetic),
      lines_(space.axis_named(operand.slot() == slot::src ? 'm' : 'n')),
      depth_axis_(space.axis_named('k')),
      depth_(arithmetic.depth()),
      per_word_(32 / size_in_bits(operand.type())) {
  if (arithmetic.words() > 1 || !lies_in_words()) return;
  const int slot = operand.slot();
  const DataType type = operand_.type();
  const bool keeps_bits = arithmetic.corrects_sums() || (type == arithmetic.type(slot) && operand_.is_plain());
  if (per_word_ == depth_ && keeps_bits) access_ = Access::words;
  // The other operand is interleaved a word's worth at a time, and a tail of that must not span two vectors.
  const bool has_short_tails = per_word_ <= arithmetic.lanes || space[depth_axis_].extent.is_multiple_of(per_word_);
  const bool can_interleave = !arithmetic.widens_in_place(operand_) || (per_word_ <= 8 && has_short_tails);
  if (per_word_ > depth_ && lanes_cross_lines && space.stride(slot, lines_) == per_word_ && type != f16 &&
      can_interleave)
    access_ = Access::fields;
}

bool Feed::lies_in_words() const {
  const int slot = operand_.slot();
  if (per_word_ <= 1 || operand_.type() == boolean || !space_->is_contiguous(slot, depth_axis_)) return false;
  if (!space_->operand(slot).ties.empty() || !space_->operand(slot).courses.empty()) return false;
  const std::vector<Space::Digit>& digits = space_->operand(slot).digits;
  const auto run = std::ranges::find(digits, depth_axis_, &Space::Digit::axis);
  const bool are_aligned = std::ranges::all_of(digits, [&](const Space::Digit& digit) {
    return &digit == &*run ? digit.extent % per_word_ == 0 : digit.stride.is_multiple_of(per_word_);
  });
  // Padding that had an offset added would no longer be zero.
  const bool is_whole = arithmetic_.offset(operand_) != 0 ? (*space_)[depth_axis_].extent.is_multiple_of(per_word_)
                                                          : is_padded_to(per_word_);
  return are_aligned && is_whole && operand_.group() % per_word_ == 0;
}

bool Feed::is_padded_to(int64_t unit) const {
  int64_t block = 1;
  for (const Space::Digit& digit : space_->digits(operand_.slot(), depth_axis_))
    block *= std::max<int64_t>(digit.extent, 1);
  return (*space_)[depth_axis_].extent.is_multiple_of(unit) || block % unit == 0;
}

bool Feed::is_native() const {
  if (depth_ > 1) return access_ == Access::words && arithmetic_.offset(operand_) == 0;
  return operand_.type() == arithmetic_.type(operand_.slot()) && operand_.is_plain();
}

bool Feed::is_paired() const {
  const int slot = operand_.slot();
  return access_ == Access::words && space_->stride(slot, lines_) == int64_t{2} * per_word_ &&
         space_->digits(slot, depth_axis_).front().extent == int64_t{2} * per_word_;
}

int64_t Feed::panel(const Target& target) const {
  const int slot = operand_.slot();
  if (space_->stride(slot, lines_) != run()) return 0;
  const int64_t width = space_->digits(slot, lines_).front().extent;
  return width % target.lanes == 0 ? width : 0;
}

bool Feed::has_even_steps() const {
  const std::vector<Space::Digit> lines = space_->digits(operand_.slot(), lines_);
  const std::vector<Space::Digit> digits = space_->digits(operand_.slot(), depth_axis_);
  if (lines.empty() || lines.front().extent == 0) return false;
  Size next = lines.front().stride * lines.front().extent;
  for (const Space::Digit& digit : std::span(digits).subspan(access_ == Access::elements ? 0 : 1)) {
    if (digit.stride != std::exchange(next, digit.stride * digit.extent)) return false;
  }
  return true;
}

View Feed::view() const {
  if (access_ == Access::elements) return operand_.view();
  std::vector<Digit> digits;
  if (steps_per_word() > 1) digits.push_back({depth_axis_, steps_per_word(), 0});
  std::optional<size_t> last;  // The depth's slowest digit so far.
  bool is_run = true;
  for (const Space::Digit& digit : space_->operand(operand_.slot()).digits) {
    const bool counts_elements = digit.axis == depth_axis_ && std::exchange(is_run, false);
    const Digit words = counts_elements ? Digit{digit.axis, digit.extent / per_word_, 1}
                                        : Digit{digit.axis, digit.extent, digit.stride.divided_by(per_word_).index()};
    if (words.extent == 1) continue;
    // Blocks that only pad the depth would put divisions into the main loop.
    if (digit.axis == depth_axis_ && last && words.stride.is(digits[*last].stride * digits[*last].extent)) {
      digits[*last].extent *= words.extent;
      continue;
    }
    if (digit.axis == depth_axis_) last = digits.size();
    digits.push_back(words);
  }
  return {operand_.view().address(), s32, std::move(digits)};
}

Block Feed::in_elements(const Block& at) const {
  const Range& steps = at[depth_axis_];
  return at.with(depth_axis_, {steps.origin * depth_, steps.size * depth_, steps.count * depth_, steps.reach * depth_});
}

Index Feed::address(const Block& at) const {
  return view().address_of(access_ == Access::elements ? in_elements(at) : at);
}

// A field in a float's fraction, under the exponent that makes its lowest bit 1, is that float less a power of two.
// With every exponent bit set beforehand, one mask picks both, and no shift or conversion is needed.
bool Feed::adds_exponents() const {
  const DataType type = operand_.type();
  return access_ == Access::fields && arithmetic_.accumulator() == Type::f32 && depth_ == 1 && is_integer(type) &&
         size_in_bits(type) == 4 && target().lanes < 16;
}

Tile Feed::fetch(const Block& at, int step) const {
  const Tile word = view().load(at);
  const int bits = size_in_bits(operand_.type());
  const uint32_t signs = is_signed(operand_.type()) ? repeated(1U << (bits - 1), bits) : 0;
  if (adds_exponents()) {
    const Tile half = step < steps_per_fetch() ? word & 0xffff : shift_right_unsigned(word, 16);
    return half ^ (0x7f800000 | (signs & 0xffff));
  }
  return arithmetic_.offset(operand_) != 0 ? word ^ repeated(1U << (bits - 1), bits) : word;
}

Tile Feed::element(const Tile& fetched, int which) const {
  const DataType type = operand_.type();
  const int bits = size_in_bits(type);
  if (adds_exponents()) {
    const int shift = which * bits % 16;
    const Tile biased = bitcast(fetched & ((150 - shift) << 23 | ((1 << bits) - 1) << shift));
    return biased - ((1 << (23 - shift)) + (is_signed(type) ? 1 << (bits - 1) : 0));
  }
  if (1 << bits > target().lanes || arithmetic_.accumulator() != Type::f32) return number_in(fetched, which, type);

  return for_each_register({.op = ir::Op::lookup, .type = Type::f32},
                           {to_float(number_in(lane_numbers(), 0, type)), shift_right_unsigned(fetched, which * bits)});
}

Tile Feed::extract(const Tile& fetched, int step) const {
  if (access_ == Access::words) return fetched;
  if (depth_ == 1)
    return arithmetic_.accumulator() == Type::f32 ? to_float(element(fetched, step)) : element(fetched, step);
  const int bits = size_in_bits(operand_.type());
  if (bits < 8 && arithmetic_.corrects_sums())
    return shift_right_unsigned(fetched, step * bits) & repeated((1U << bits) - 1, 32 / depth_);
  return for_each_register(
      {.op = ir::Op::widen_fields, .type = Type::s32, .storage = operand_.type(), .immediate = step}, {fetched});
}

Tile Feed::numbers(const Block& elements) const {
  if (arithmetic_.corrects_sums()) return operand_.view().load(elements) + arithmetic_.offset(operand_);
  return operand_.load(elements, arithmetic_.accumulator());
}

/// Makes each `depth_` registers along the depth one word. An s32 tile holds bits, and an f32 one goes to bf16.
Tile Feed::join(const Tile& numbers, const Block& elements) const {
  if (depth_ == 1) return numbers.broadcast(elements.layout());
  const Tile all = numbers.broadcast(elements.layout());
  const int bits = 32 / depth_;
  std::vector<Tile> steps;
  for (int first = 0; first < elements[depth_axis_].size; first += depth_) {
    const auto part = [&](int which) { return all.slice(depth_axis_, first + which); };
    if (all.type() == Type::s32) {
      const bool may_be_negative = arithmetic_.corrects_sums() && is_signed(arithmetic_.type(operand_.slot()));
      Tile word = part(depth_ - 1) << (32 - bits);
      for (int which = 0; which + 1 < depth_; ++which)
        word = word | (may_be_negative ? part(which) & ((1 << bits) - 1) : part(which)) << (which * bits);
      steps.push_back(word);
    } else if (operand_.fits(bf16)) {
      // Only a NaN can have bits below those of a bf16.
      const bool is_clean = is_integer(operand_.type()) && !operand_.has_inner_scales();
      steps.push_back(shift_right_unsigned(bitcast(part(0)), 16) |
                      (is_clean ? bitcast(part(1)) : bitcast(part(1)) & 0xffff0000));
    } else {
      steps.push_back(for_each_register({.op = ir::Op::to_bf16, .type = Type::s32}, {part(0), part(1)}));
    }
  }
  return concat(depth_axis_, steps);
}

Tile Feed::steps_of(const Block& elements, int interleave) const {
  const bool keeps_bits = depth_ > 1 && !arithmetic_.corrects_sums() &&
                          operand_.type() == arithmetic_.type(operand_.slot()) && operand_.is_plain();
  Tile loaded = keeps_bits ? operand_.view().bits().load(elements) : numbers(elements);
  const Range& range = elements[depth_axis_];
  if (depth_ == 1) return loaded;
  if (!range.count.is(range.size)) loaded = select(elements.inside(), loaded, 0);
  if (interleave == 1) return join(loaded, elements);
  const Tile all = loaded.broadcast(elements.layout());
  std::vector<Tile> ordered;
  for (int place = 0; place < range.size; ++place)
    ordered.push_back(all.slice(depth_axis_, interleaved_from(place, interleave, depth_)));
  return join(concat(depth_axis_, ordered), elements);
}

Tile Feed::read(const Block& at, std::optional<int> count) const {
  if (access_ == Access::words) return fetch(at, 0);
  Block elements = in_elements(at);
  if (access_ == Access::elements) {
    if (count) elements = elements.with(depth_axis_, {elements[depth_axis_].origin, depth_, *count, *count});
    return steps_of(elements);
  }

  // The block is one word deep.
  std::vector<Tile> parts;
  const int length = interleaves() ? steps_per_word() : per_word_;
  const int per_fetch = adds_exponents() ? length / 2 : length;
  for (int first = 0; first < length; first += per_fetch) {
    const Tile fetched = fetch(at.slice(depth_axis_, 0), first);
    for (int which = first; which < first + per_fetch; ++which)
      parts.push_back(interleaves() ? extract(fetched, which) : element(fetched, which));
  }
  if (interleaves()) return concat(depth_axis_, parts);
  return join(
      operand_.dequantize(concat(depth_axis_, parts), elements.slice(depth_axis_, 0), arithmetic_.accumulator()),
      elements);
}

}  // namespace kiln::ops
