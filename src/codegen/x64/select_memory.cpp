// Instruction selection for loads and stores. Elements cross memory packed in the low bytes of a register, and are
// widened after, or narrowed before. With no mask registers, a partial vector moves in pieces of 16, 8, 4, 2 and 1
// bytes, and one whose lanes are known only at run time moves under vmaskmovps or lane by lane.
#include <algorithm>
#include <bit>

#include "codegen/x64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::Type;
using enum Opcode;

class Access {
 public:
  Access(Selector& s, const ir::Node& node)
      : s_(s),
        node_(node),
        mask_(node.arguments[1]),
        type_(node.op == ir::Op::store ? s[node.arguments[2]].type : node.type),
        size_(size_of(node.storage)),
        whole_bytes_(size_ * s.target().lanes) {
    const std::optional<uint64_t> lanes = mask_ == ir::none ? s.program().all_lanes() : s.constant_in(mask_);
    if (lanes && std::has_single_bit(*lanes + 1)) prefix_bytes_ = size_ * std::countr_one(*lanes);
  }

  Operand load_splat() {
    const Opcode opcode = size_ == 4 ? vbroadcastss : size_ == 2 ? vpbroadcastw : vpbroadcastb;
    return widen(packing(s_.compute(opcode, type_, {s_.memory(node_, size_)})));
  }

  Operand load() {
    if (size_ < 4 && prefix_bytes_ == whole_bytes_) return widen(s_.memory(node_, whole_bytes_));
    if (moves_in_one_piece()) return widen(load_piece(prefix_bytes_));
    if (s_.has_mask_registers()) {
      const Operand loaded = packing(s_.compute(masked_move(), type_, {s_.memory(node_, whole_bytes_)}));
      s_.last().operands[Instruction::predicate] = s_.reg(mask_);
      s_.last().zeroes = true;
      return widen(loaded);
    }
    if (size_ == 4) return s_.compute(vmaskmovps, type_, {s_.reg(mask_), s_.memory(node_, whole_bytes_)});

    int done = prefix_bytes_ >= 4 ? static_cast<int>(std::bit_floor<unsigned>(prefix_bytes_)) : 0;
    Operand loaded = done > 0 ? load_piece(done) : packed(s_.constant(Type::s32, 0));
    for_each_piece(done, 4, [&](int offset, int bytes) {
      const Opcode opcode = bytes == 4 ? vpinsrd : bytes == 2 ? vpinsrw : vpinsrb;
      loaded = packing(s_.update(opcode, type_, {loaded, s_.memory(node_, bytes, offset), immediate(offset / bytes)}));
    });
    return widen(loaded);
  }

  void store() {
    Operand value = narrow(s_.reg(node_.arguments[2]));
    if (moves_in_one_piece()) return store_piece(value, 0, prefix_bytes_);
    if (s_.has_mask_registers()) {
      s_.perform(masked_move(), {s_.memory(node_, whole_bytes_), value});
      s_.last().operands[Instruction::predicate] = s_.reg(mask_);
      return;
    }
    if (size_ == 4 && prefix_bytes_ < 0)
      return s_.perform(vmaskmovps, {s_.memory(node_, whole_bytes_), s_.reg(mask_), value});
    for_each_piece(0, 16, [&](int offset, int bytes) {
      if (offset == 16) value = upper_half(value);
      store_piece(value, offset, bytes);
    });
  }

 private:
  bool moves_in_one_piece() const { return prefix_bytes_ >= 4 && std::has_single_bit<unsigned>(prefix_bytes_); }
  Opcode masked_move() const { return size_ == 4 ? vmovups : size_ == 2 ? vmovdqu16 : vmovdqu8; }

  /// The part of a register that holds `bytes` of packed elements.
  Operand packed(const Operand& operand, int bytes = 0) const {
    return part(operand, std::max(16, bytes > 0 ? bytes : whole_bytes_), node_.storage);
  }
  /// Makes the last instruction write no more than that.
  Operand packing(const Operand& result, int bytes = 0) { return s_.last().operands[0] = packed(result, bytes); }

  /// Visits the known prefix from byte `offset` in aligned pieces; or each lane, with its instruction guarded by the
  /// lane's bit of the mask.
  template <class Visit>
  void for_each_piece(int offset, int largest, const Visit& visit) {
    if (prefix_bytes_ >= 0) {
      for (int bytes = largest; bytes > 0; bytes /= 2) {
        for (; prefix_bytes_ - offset >= bytes; offset += bytes) visit(offset, bytes);
      }
      return;
    }
    Operand guard = s_.compute_as_given(vmovmskps, Type::index, {s_.reg(mask_)});
    for (int lane = 0; lane < s_.target().lanes; ++lane) {
      visit(lane * size_, size_);
      guard.offset = static_cast<uint8_t>(lane);
      s_.last().operands[Instruction::predicate] = guard;
    }
  }

  Operand load_piece(int bytes) {
    return packing(s_.compute(bytes >= 16  ? vmovups
                              : bytes == 8 ? vmovq
                                           : vmovd,
                              type_, {s_.memory(node_, bytes)}),
                   bytes);
  }

  /// `value` holds the 16 bytes, or more, that the piece lies in.
  void store_piece(const Operand& value, int offset, int bytes) {
    const Operand memory = s_.memory(node_, bytes, offset);
    Operand source = packed(value, bytes);
    source.offset = static_cast<uint8_t>(offset % 16 / size_);
    if (bytes >= 16) {
      s_.perform(node_.hint == ir::Hint::distant && bytes == whole_bytes_ ? vmovntps : vmovups, {memory, source});
    } else if (bytes >= 4 && source.offset == 0) {
      s_.perform(bytes == 8 ? vmovq : vmovd, {memory, source});
    } else {
      s_.perform(bytes == 4   ? vpextrd
                 : bytes == 2 ? vpextrw
                              : vpextrb,
                 {memory, source, immediate(offset % 16 / bytes)});
    }
  }

  Operand upper_half(Operand value) {
    value.offset = 4;
    const Operand half = part(s_.compute_as_given(vextractf128, type_, {value, immediate(1)}), 16);
    return s_.last().operands[0] = half;
  }

  Operand widen(const Operand& source) {
    if (size_ == 4) return source;
    const Opcode opcode = type_ == Type::f32    ? vcvtph2ps
                          : size_ == 2          ? vpmovzxwd
                          : node_.storage == s8 ? vpmovsxbd
                                                : vpmovzxbd;
    // A short piece has zeroed the rest of its register, which the instruction reads too.
    return s_.compute_as_given(opcode, type_, {source.in_memory() ? source : packed(source)});
  }

  Operand narrow(const Operand& value) {
    if (size_ == 4) return value;
    const auto convert = [&](Opcode opcode, std::initializer_list<Operand> sources) {
      return packing(s_.compute_as_given(opcode, type_, sources));
    };
    if (type_ == Type::f32 && node_.storage == f16) return convert(vcvtps2ph, {value, immediate(0)});
    if (type_ == Type::f32) {
      expect(s_.target().stores_bf16, "floats are stored as bf16 only where the target can");
      return convert(vcvtneps2bf16, {value});
    }
    if (s_.has_mask_registers()) {
      if (node_.storage == s8) return convert(vpmovsdb, {value});
      return convert(size_ == 2 ? vpmovusdw : vpmovusdb, {s_.compute(vpmaxsd, type_, {value, s_.constant(type_, 0)})});
    }
    const Operand words = convert(size_ == 2 ? vpackusdw : vpackssdw, {part(value, 16), upper_half(value)});
    return size_ == 2 ? words : convert(node_.storage == s8 ? vpacksswb : vpackuswb, {words, words});
  }

  Selector& s_;
  const ir::Node& node_;
  ir::Id mask_;
  Type type_;
  int size_;
  int whole_bytes_;
  int prefix_bytes_ = -1;  // If the mask is known to be the first few lanes, or all of them.
};

}  // namespace

Operand select_load(Selector& selector, const ir::Node& node) {
  Access access(selector, node);
  return node.op == ir::Op::load ? access.load() : access.load_splat();
}

void select_store(Selector& selector, const ir::Node& node) { Access(selector, node).store(); }

}  // namespace kiln::codegen::x64
