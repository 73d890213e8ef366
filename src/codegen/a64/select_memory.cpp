// Instruction selection for loads and stores. SVE widens and narrows as it moves, under a predicate. With NEON,
// elements cross memory packed in the low bytes of a register; a partial vector moves in pieces of 8, 4, 2 and 1 bytes,
// and one whose lanes are known only at run time moves lane by lane.
#include <algorithm>
#include <bit>

#include "codegen/a64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::a64 {
namespace {

using enum Opcode;
using ir::Id;
using ir::Type;

/// From elements packed in the low bytes, to lanes.
Operand unpacked(Selector& s, const Operand& packed, Type type) {
  if (size_of(packed.element) >= 4) return packed;
  if (type == Type::f32) return s.vector(fcvtl_h, f32, {packed});
  if (packed.element == s8) return s.vector(sxtl_h, s32, {s.vector(sxtl_b, s16, {packed})});
  return s.vector(uxtl_h, s32, {size_of(packed.element) == 1 ? s.vector(uxtl_b, u16, {packed}) : packed});
}

/// After SVE has loaded elements into the low bits of lanes.
Operand as_lanes(Selector& s, const Operand& loaded, Type type) {
  return type == Type::f32 && loaded.element == f16 ? s.vector(z_fcvt_sh, f32, {loaded}) : loaded;
}

/// Moves one register: all the lanes of a node, or half of them if they have 64 bits.
class Access {
 public:
  Access(Selector& s, const ir::Node& node, Type type, int half) : s_(s), node_(node), type_(type), half_(half) {
    const std::optional<uint64_t> all = mask_ == ir::none ? s.program().all_lanes() : s.constant_in(mask_);
    is_known_ = all.has_value();
    possible_ = all.value_or(~uint64_t{0}) >> half * lanes_ & ((uint64_t{1} << lanes_) - 1);
    if (is_known_ && std::has_single_bit(possible_ + 1)) prefix_bytes_ = size_ * std::countr_one(possible_);
  }

  Operand load(Id id) {
    if (prefix_bytes_ == 0) return s_.constant(type_, 0);
    if (takes_sve()) {
      const Opcode opcode = is_plain()            ? z_ldr
                            : node_.storage == s8 ? z_ld1sb
                                                  : by_size({z_ld1b, z_ld1h, z_ld1w, z_ld1d});
      const Operand lanes = predicate();
      const Operand loaded = s_.vector(opcode, node_.storage, {s_.reached(opcode, memory(lanes_ * size_))});
      s_.govern(lanes);
      return as_lanes(s_, loaded, type_);
    }
    const int done = first_piece();
    Operand loaded = done > 0 ? s_.load_piece(memory(done)) : as(s_.constant(Type::s32, 0), node_.storage);
    for_each_piece(done, [&](const Operand& place, int position) {
      const Opcode opcode = by_size({ld1_b, ld1_h, ld1_s, ld1_d}, place.bytes);
      loaded = s_.vector(opcode, node_.storage, {loaded, s_.reached(opcode, place)});
      s_.last().operands[0].offset = static_cast<uint8_t>(position);
    });
    if (size_ == 2) s_.note_narrow_source(id, loaded);
    return unpacked(s_, loaded, type_);
  }

  void store() {
    if (prefix_bytes_ == 0) return;
    expect(type_ != Type::f32 || node_.storage != bf16 || s_.target().stores_bf16,
           "floats are stored as bf16 only where the target can");
    Operand value = s_.reg(node_.arguments[2], half_);
    if (takes_sve()) {
      const Opcode opcode = is_plain() ? z_str : by_size({z_st1b, z_st1h, z_st1w, z_st1d});
      const Operand lanes = predicate();
      s_.perform(opcode, {in_low_bits(value), s_.reached(opcode, memory(lanes_ * size_))});
      return s_.govern(lanes);
    }
    value = packed(value);
    const int done = first_piece();
    if (done > 0) s_.store_piece(value, memory(done));
    for_each_piece(done, [&](const Operand& place, int position) {
      const Opcode opcode = by_size({st1_b, st1_h, st1_s, st1_d}, place.bytes);
      value.offset = static_cast<uint8_t>(position);
      s_.perform(opcode, {value, s_.reached(opcode, place)});
    });
  }

 private:
  Operand memory(int bytes, int offset = 0) { return s_.memory(node_, bytes, half_ * lanes_ * size_ + offset); }
  Opcode by_size(const std::array<Opcode, 4>& opcodes, int bytes = 0) const {
    return opcodes.at(std::countr_zero<unsigned>(bytes > 0 ? bytes : size_));
  }
  bool is_whole() const { return prefix_bytes_ == lanes_ * size_; }
  bool is_plain() const { return is_whole() && size_ >= 4; }
  /// NEON's loads and stores reach further, and come in pairs.
  bool takes_sve() const {
    return s_.has_mask_registers() && !(size_ >= 4 && prefix_bytes_ <= 16 && first_piece() == prefix_bytes_);
  }
  int first_piece() const { return static_cast<int>(std::bit_floor<unsigned>(std::max(prefix_bytes_, 0))); }
  Operand predicate() {
    if (is_whole()) return {};
    return size_ == 8 ? half_of_mask(s_, mask_, half_) : s_.reg(mask_);
  }

  /// Visits what is left of the known prefix after `offset` bytes, in aligned pieces; or each lane, with its
  /// instruction guarded if the mask is not known. A piece's position counts in its own size.
  template <class Visit>
  void for_each_piece(int offset, const Visit& visit) {
    if (prefix_bytes_ >= 0) {
      for (int bytes = 8; bytes > 0; bytes /= 2) {
        for (; prefix_bytes_ - offset >= bytes; offset += bytes) visit(memory(bytes, offset), offset / bytes);
      }
      return;
    }
    Operand guard = is_known_ ? Operand{} : s_.bits_of_mask(mask_);
    for (int lane = 0; lane < lanes_; ++lane) {
      if ((possible_ >> lane & 1) == 0) continue;
      visit(memory(size_, lane * size_), lane);
      guard.offset = static_cast<uint8_t>(16 * (half_ * lanes_ + lane));
      s_.govern(guard);
    }
  }

  Operand packed(const Operand& value) {
    const DataType storage = node_.storage;
    if (size_ >= 4) return value;
    if (type_ == Type::f32) return s_.vector(storage == f16 ? fcvtn_s : bfcvtn, storage, {value});
    if (size_ == 2) return s_.vector(sqxtun_s, storage, {value});
    return s_.vector(storage == s8 ? sqxtn_h : sqxtun_h, storage, {s_.vector(sqxtn_s, s16, {value})});
  }

  Operand in_low_bits(const Operand& value) {
    const DataType storage = node_.storage;
    if (size_ >= 4) return value;
    if (type_ == Type::f32) return s_.vector(storage == f16 ? z_fcvt_hs : z_bfcvt, storage, {value});
    const int64_t least = storage == s8 ? -128 : 0;
    const Operand raised = s_.vector(smax, s32, {value, s_.constant(Type::s32, least)});
    return s_.vector(smin, s32, {raised, s_.constant(Type::s32, least + (1 << 8 * size_) - 1)});
  }

  Selector& s_;
  const ir::Node& node_;
  Type type_;
  int half_;
  Id mask_ = node_.arguments[1];
  int size_ = size_of(node_.storage);
  int lanes_ = s_.target().lanes / (size_ == 8 ? 2 : 1);
  bool is_known_;          // Whether the mask is a constant.
  uint64_t possible_;      // This register's lanes that may be in it.
  int prefix_bytes_ = -1;  // If they are known to be the first few, or all of them.
};

}  // namespace

void select_access(Selector& s, Id id) {
  const ir::Node& node = s[id];
  const Id value = node.op == ir::Op::store ? node.arguments[2] : id;
  for (int half = 0; half < s.halves(value); ++half) {
    Access access(s, node, s[value].type, half);
    if (node.op == ir::Op::store) {
      access.store();
    } else {
      s.bind(id, half, access.load(id));
    }
  }
}

void select_splat(Selector& s, Id id, const Operand& memory) {
  const Type type = s[id].type;
  if (s.is_long()) {
    const Opcode opcode = memory.element == s8
                              ? z_ld1rsb
                              : std::array{z_ld1rb, z_ld1rh, z_ld1rw, z_ld1rd}[std::countr_zero(memory.bytes)];
    return s.bind(id, as_lanes(s, s.vector(opcode, memory.element, {s.reached(opcode, memory)}), type));
  }
  const Operand loaded = s.load_piece(memory);
  if (memory.bytes == 8) return s.bind(id, s.vector(dup_d, memory.element, {loaded}));
  // The load has cleared the rest of the first lane.
  const bool is_complete = type == Type::s32 && memory.element != s8;
  s.bind_element(id, as(is_complete ? loaded : unpacked(s, loaded, type), storage_type(type)), 0);
}

}  // namespace kiln::codegen::a64
