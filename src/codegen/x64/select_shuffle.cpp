// Instruction selection for shuffles: the cheapest instruction that fits the pattern, or permutes and a blend.
#include <array>
#include <utility>

#include "codegen/x64/selector.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::any_lane;
using enum Opcode;

constexpr int group = 4;  // Lanes in 128 bits.

class Shuffle {
 public:
  Shuffle(Selector& s, const ir::Node& node)
      : s_(s), type_(node.type), lanes_(s.target().lanes), pattern_(s.program().patterns[node.immediate]) {
    sources_ = {node.arguments[0], node.arguments[1]};
    // If one source is all that is read, let it stand for both.
    for (int which = 0; which < 2; ++which) {
      if (every([&](int, int from) { return sources_[from / lanes_] == sources_[which]; }))
        sources_.fill(sources_[which]);
    }
  }

  Operand select() {
    if (every([&](int lane, int from) { return from % lanes_ == lane; })) {
      return blend(s_.reg(sources_[0]), s_.reg_or_memory(sources_[1]), lanes_from_second());
    }
    if (const std::optional<Operand> result = interleave()) return *result;
    if (const std::optional<Operand> result = within_groups()) return *result;
    if (const std::optional<Operand> result = whole_groups()) return *result;
    if (sources_[0] == sources_[1]) return permute(s_.reg_or_memory(sources_[0]));
    if (s_.has_mask_registers()) {
      return s_.update(vpermt2ps, type_, {s_.reg(sources_[0]), indices(), s_.reg_or_memory(sources_[1])});
    }
    std::array<Operand, 2> moved{};
    for (int which = 0; which < 2; ++which) {
      const bool in_place = every([&](int lane, int from) { return from / lanes_ != which || from % lanes_ == lane; });
      moved[which] = in_place ? s_.reg(sources_[which]) : permute(s_.reg_or_memory(sources_[which]));
    }
    return blend(moved[0], moved[1], lanes_from_second());
  }

 private:
  /// Whether `holds(lane, source lane)` for each lane that matters.
  template <class Predicate>
  bool every(const Predicate& holds) const {
    for (int lane = 0; lane < lanes_; ++lane) {
      if (pattern_[lane] != any_lane && !holds(lane, pattern_[lane])) return false;
    }
    return true;
  }
  bool reads(int from, int which) const { return sources_[from / lanes_] == sources_[which]; }

  /// The immediate with `bits` bits for each field, if `field_of(lane, source lane)` never gives one field two values,
  /// nor a negative one.
  template <class Field>
  std::optional<int> pack_fields(int bits, const Field& field_of) const {
    std::array fields{-1, -1, -1, -1};
    const bool fits = every([&](int lane, int from) {
      const auto [field, value] = field_of(lane, from);
      const int before = std::exchange(fields[field], value);
      return value >= 0 && (before == -1 || before == value);
    });
    int packed = 0;
    for (int field = 0; field < 4; ++field) {
      if (fields[field] > 0) packed |= fields[field] << (bits * field);
    }
    return fits ? std::optional(packed) : std::nullopt;
  }

  Operand of_both(Opcode opcode, int control) {
    return s_.compute(opcode, type_, {s_.reg(sources_[0]), s_.reg_or_memory(sources_[1]), immediate(control)});
  }

  std::optional<Operand> interleave() {
    for (const int half : {0, 2}) {
      if (every([&](int lane, int from) {
            return reads(from, lane % 2) && from % lanes_ == lane / group * group + half + lane % group / 2;
          })) {
        return s_.compute(half == 0 ? vunpcklps : vunpckhps, type_,
                          {s_.reg(sources_[0]), s_.reg_or_memory(sources_[1])});
      }
    }
    return std::nullopt;
  }

  std::optional<Operand> within_groups() {
    const std::optional<int> control = pack_fields(2, [&](int lane, int from) {
      const bool fits = reads(from, lane % group / 2) && from % lanes_ / group == lane / group;
      return std::pair(lane % group, fits ? from % group : -1);
    });
    return control ? std::optional(of_both(vshufps, *control)) : std::nullopt;
  }

  std::optional<Operand> whole_groups() {
    const bool four_groups = lanes_ == 4 * group;
    const std::optional<int> control = pack_fields(four_groups ? 2 : 4, [&](int lane, int from) {
      const bool fits = from % group == lane % group && (!four_groups || reads(from, lane / (2 * group)));
      return std::pair(lane / group, fits ? (four_groups ? from % lanes_ : from) / group : -1);
    });
    if (!control) return std::nullopt;
    if (four_groups) return of_both(vshuff32x4, *control);
    if (*control != 0x20) return of_both(vperm2f128, *control);
    return s_.compute(vinsertf128, type_, {s_.reg(sources_[0]), part(s_.reg_or_memory(sources_[1]), 16), immediate(1)});
  }

  Operand indices() { return s_.constant(std::vector<int32_t>(pattern_.begin(), pattern_.begin() + lanes_)); }
  Operand permute(const Operand& source) { return s_.compute(vpermps, type_, {indices(), source}); }

  int lanes_from_second() const {
    int bits = 0;
    for (int lane = 0; lane < lanes_; ++lane) bits |= pattern_[lane] >= lanes_ ? 1 << lane : 0;
    return bits;
  }

  Operand blend(const Operand& first, const Operand& second, int from_second) {
    if (!s_.has_mask_registers()) return s_.compute(vblendps, type_, {first, second, immediate(from_second)});
    const Operand result = s_.compute(vblendmps, type_, {first, second});
    s_.last().operands[Instruction::predicate] = s_.constant(ir::Type::mask, from_second);
    return result;
  }

  Selector& s_;
  ir::Type type_;
  int lanes_;
  const ir::Pattern& pattern_;
  std::array<ir::Id, 2> sources_{};
};

}  // namespace

Operand select_shuffle(Selector& selector, const ir::Node& node) { return Shuffle(selector, node).select(); }

}  // namespace kiln::codegen::x64
