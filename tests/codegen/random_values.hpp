// The values and memory accesses of random programs.
// No expression here makes two draws whose order the compiler may choose, so a seed names the same program everywhere.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "codegen/awkward.hpp"
#include "codegen/program_memory.hpp"
#include "ir/affine.hpp"
#include "ir/builder.hpp"
#include "ir/semantics.hpp"

namespace kiln::random_values {

using ir::Id;
using ir::none;
using ir::Op;
using ir::Type;
using Slot = ProgramMemory::Slot;
using Variable = ir::Builder::Variable;

inline constexpr std::array all_types{Type::index, Type::flag, Type::f32, Type::s32,
                                      Type::mask,  Type::f64,  Type::s64, Type::u64};
inline constexpr int max_turns = 4;
inline constexpr int widest_access = 8 * ir::max_lanes;

class Source {
 public:
  Source(uint64_t seed, const Target& chip)
      : random(seed), target(chip), builder(fmt::format("random{}", seed), target.lanes) {}

 protected:
  Type type_of(Id value) const { return builder[value].type; }
  Id apply(Op op, Id a, Id b = none, Id c = none) { return builder.apply(op, a, b, c); }
  Id with(Op op, Id a, int64_t bits) { return apply(op, a, builder.constant(type_of(a), bits)); }
  Id leaf(Op op, Type type, int64_t immediate = 0) {
    return builder.add({.op = op, .type = type, .immediate = immediate});
  }
  Id parameter(Type type) {
    return leaf(Op::parameter, type, type == Type::f32 ? ProgramMemory::f32_number : ProgramMemory::s32_number);
  }
  /// On a GPU each group has its own copy of the memory, and only the start of a buffer can be passed.
  Id start_of(Slot slot) {
    if (!target.is_gpu()) return leaf(Op::buffer, Type::index, slot);
    if (slot == Slot::scratch_end) return with(Op::add, start_of(Slot::scratch), ProgramMemory::input_bytes);
    const Id offset = with(Op::mul, leaf(Op::group, Type::index), ProgramMemory::group_stride);
    return apply(Op::add, leaf(Op::buffer, Type::index, slot), offset);
  }
  int64_t all_lanes() const { return (int64_t{1} << target.lanes) - 1; }
  int64_t lane_set(int least) { return least + static_cast<int64_t>(random.bits() % (all_lanes() - least + 1)); }
  Id is_odd(Id index) { return with(Op::equal, with(Op::bit_and, index, 1), 1); }
  Id absolute(Id value) { return apply(Op::bitcast, with(Op::bit_and, apply(Op::bitcast, value), 0x7fffffff)); }
  Type any_type() { return random.one_in(3) ? favourite : random.pick(all_types); }
  Type wide_type() { return random.pick({Type::f64, Type::s64, Type::u64}); }
  Type vector_type() { return random.one_in(3) ? wide_type() : random.pick({Type::f32, Type::s32}); }

  // Values

  Id constant(Type type) {
    switch (type) {
      case Type::index:
      case Type::s64:
      case Type::u64: return builder.constant(type, awkward_integer(random));
      case Type::f64: return builder.constant(type, ir::bits_of(awkward_float(random) / 3.0));
      case Type::flag: return builder.constant(type, random.between(0, 1));
      case Type::f32: return builder.constant(type, ir::bits_of(awkward_float(random)));
      case Type::s32: return builder.constant(type, static_cast<int32_t>(awkward_integer(random)));
      default: {
        const int64_t prefix = (int64_t{1} << random.between(0, target.lanes)) - 1;
        return builder.constant(type, random.one_in(2) ? prefix : lane_set(0));
      }
    }
  }

  /// A value known only at run time, which depends on no other.
  Id fresh(Type type) {
    if (type == Type::index) {
      if (random.one_in(5)) return leaf(random.pick({Op::group, Op::groups}), type);
      return leaf(Op::parameter, type, random.between(Slot::first_number, ProgramMemory::f32_number - 1));
    }
    if (type == Type::flag) {
      const Id bits = fresh(Type::index);
      return is_odd(builder.shift(Op::shift_right, bits, random.between(0, 5)));
    }
    if (type == Type::mask) return with(Op::less, fresh(Type::f32), 0);
    if (ir::is_wide(type)) return fresh_wide(type);
    if (random.one_in(10)) return parameter(type);
    const bool is_float = type == Type::f32;
    const Id pointer = start_of(is_float ? Slot::floats : Slot::scratch);
    return builder.add({.op = Op::load,
                        .type = type,
                        .storage = is_float ? f32 : s32,
                        .arguments = {pointer, none, none},
                        .immediate = 4 * random.between(0, 500)});
  }

  Id fresh_wide(Type type) {
    // On a GPU, no slot holds an f64.
    if (random.one_in(10) && !(type == Type::f64 && target.is_gpu()))
      return leaf(Op::parameter, type, Slot::first_number);
    if (type == Type::f64) return apply(Op::convert, fresh(Type::f32));
    return access_memory(Op::load, type, s64, {start_of(Slot::scratch), int64_t{8} * random.between(0, 250)});
  }

  Id operand(Type type) {
    if (random.one_in(8)) return constant(type);
    std::vector<Id> candidates;
    if (random.one_in(3)) {
      for (const Variable variable : variables_of(type)) candidates.push_back(builder.read(variable));
    }
    if (candidates.empty()) {
      for (auto value = values.rbegin(); value != values.rend() && std::ssize(candidates) < reach; ++value) {
        if (type_of(*value) == type) candidates.push_back(*value);
      }
    }
    if (candidates.empty() || random.one_in(6)) return fresh(type);
    const Id chosen = random.pick(candidates);
    used.insert(chosen);
    return chosen;
  }

  Id on_operands(Op op, Type type, int count) {
    std::array<Id, 3> arguments{none, none, none};
    for (int which = 0; which < count; ++which) arguments[which] = operand(type);
    return apply(op, arguments[0], arguments[1], arguments[2]);
  }

  Id logic(Type type) { return on_operands(random.pick({Op::bit_and, Op::bit_or, Op::bit_xor}), type, 2); }

  Id comparison(Type compared) {
    return on_operands(random.pick({Op::equal, Op::not_equal, Op::less, Op::less_equal}), compared, 2);
  }

  Id selection(Type type) {
    const Id condition = operand(is_vector(type) ? Type::mask : Type::flag);
    const Id first = operand(type);
    return apply(Op::select, condition, first, operand(type));
  }

  Id integer_arithmetic(Type type) {
    switch (random.between(0, 5)) {
      case 0: return logic(type);
      case 1: return selection(type);
      case 2: {
        const Op op = random.pick({Op::shift_left, Op::shift_right, Op::shift_right_signed});
        const int bits = random.between(1, random.one_in(2) ? 4 : type == Type::s32 ? 31 : 63);
        return builder.shift(op, operand(type), bits);
      }
      default:
        if (type == Type::s32 && random.one_in(7)) return on_operands(Op::mul_high, type, 2);
        return on_operands(random.pick({Op::add, Op::add, Op::sub, Op::mul, Op::min, Op::max}), type, 2);
    }
  }

  Id not_negative() {
    const int bits = random.pick({1, 1, 20, 32, 55});
    const Id value = operand(Type::index);
    return random.one_in(4) ? with(Op::max, value, 0) : builder.shift(Op::shift_right, value, bits);
  }

  Id division() {
    const Op op = random.pick({Op::div, Op::rem});
    const Id dividend = not_negative();
    if (random.one_in(2)) return apply(op, dividend, with(Op::max, not_negative(), 1));
    return with(op, dividend, std::max<int64_t>(awkward_integer(random) & INT64_MAX, 2));
  }

  /// The value with any NaN replaced, so that its bits are defined.
  Id without_nan(Id value) {
    if (!ir::is_float(type_of(value))) return value;
    const float number = random.uniform(-4, 4);
    const Id replacement = builder.constant(
        type_of(value), type_of(value) == Type::f32 ? ir::bits_of(number) : ir::bits_of(double{number}));
    return apply(Op::select, apply(Op::equal, value, value), value, replacement);
  }

  Id rounded_to_integer() {
    const Id value = operand(Type::f32);
    const Id in_range = with(Op::less, absolute(value), ir::bits_of(0x1p31F));
    const Id converted = apply(Op::to_int, value);
    return apply(Op::select, in_range, converted, operand(Type::s32));
  }

  Id shuffle(Type type) {
    const Id first = operand(type);
    const Id second = random.one_in(4) ? first : operand(type);
    ir::Pattern lanes = awkward_pattern(random, target);
    if (!random.one_in(4)) return builder.shuffle(first, second, lanes);
    const int64_t defined = lane_set(1);
    for (int lane = 0; lane < target.lanes; ++lane) {
      if ((defined >> lane & 1) == 0) lanes[lane] = ir::any_lane;
    }
    const Id shuffled = builder.shuffle(first, second, lanes);
    return apply(Op::select, builder.constant(Type::mask, defined), shuffled, first);
  }

  /// A 64-bit number with the bits of another, or of two words.
  Id from_other_bits(Type type) {
    if (random.one_in(2)) {
      return builder.add(
          {.op = Op::bitcast, .type = type, .arguments = {without_nan(operand(wide_type())), none, none}});
    }
    const Id low = operand(Type::s32);
    return builder.pack(type, low, operand(Type::s32));
  }

  Id compute_float(Type type) {
    switch (random.between(0, 11)) {
      case 0: return selection(type);
      case 1: return shuffle(type);
      case 2:
      case 3: return load(type);
      case 4:
        if (random.one_in(3)) return on_operands(Op::convert, type == Type::f32 ? Type::f64 : Type::f32, 1);
        if (type == Type::f64) return from_other_bits(type);
        return on_operands(random.pick({Op::to_float, Op::to_float, Op::bitcast}), Type::s32, 1);
      case 5: return on_operands(random.pick({Op::round, Op::sqrt}), type, 1);
      case 6:
      case 7: return on_operands(Op::fma, type, 3);
      default: {
        const Op op = random.pick({Op::add, Op::sub, Op::mul, Op::div, Op::min, Op::max});
        const Id result = on_operands(op, type, 2);
        // Adding zero hides which of -0 and +0 was chosen.
        return (op == Op::min || op == Op::max) && target.back_end == BackEnd::a64 ? with(Op::add, result, 0) : result;
      }
    }
  }

  Id compute_wide_integer(Type type) {
    switch (random.between(0, 9)) {
      case 0: return shuffle(type);
      case 1:
      case 2: return load(type);
      case 3: return from_other_bits(type);
      default: return integer_arithmetic(type);
    }
  }

  Id compute_integer() {
    switch (random.between(0, 11)) {
      case 0: return shuffle(Type::s32);
      case 1:
      case 2: return load(Type::s32);
      case 3: return rounded_to_integer();
      case 4: return apply(Op::bitcast, without_nan(operand(Type::f32)));
      case 5: return random.one_in(3) ? leaf(Op::lane, Type::s32) : on_operands(Op::splat, Type::index, 1);
      case 6: {
        const Id number = without_nan(operand(wide_type()));
        return builder.unpack(number, random.between(0, 1));
      }
      default: return integer_arithmetic(Type::s32);
    }
  }

  /// An s32 or a mask that may become an index. On a GPU each lane would get its own, so all must be the same.
  Id widenable(Type type) {
    if (!target.is_gpu()) return operand(type);
    const Id number = on_operands(Op::splat, Type::index, 1);
    if (type == Type::s32) return apply(random.pick({Op::add, Op::max}), number, parameter(type));
    return apply(Op::less, apply(Op::to_float, number), parameter(Type::f32));
  }

  /// A flag from a mask, or a mask from a flag, as the tile language makes them; or something that only looks like it.
  Id converted_truth(Type type) {
    const Type number = type == Type::flag ? Type::s32 : Type::index;
    const Id truth = type == Type::flag ? widenable(Type::mask) : operand(Type::flag);
    const Id if_true = builder.constant(number, random.pick({1, 1, 1, 0}));
    const Id chosen = apply(Op::select, truth, if_true, builder.constant(number, random.pick({0, 0, 0, 1})));
    return with(Op::not_equal, apply(type == Type::flag ? Op::widen : Op::splat, chosen), random.pick({0, 0, 0, 1}));
  }

  Id compute(Type type) {
    if (type == Type::index && random.one_in(8)) return apply(Op::widen, widenable(Type::s32));
    if ((type == Type::flag || type == Type::mask) && random.one_in(8)) return converted_truth(type);
    switch (type) {
      case Type::index: return random.one_in(5) ? division() : integer_arithmetic(type);
      case Type::flag: return random.one_in(3) ? logic(type) : comparison(Type::index);
      case Type::f32:
      case Type::f64: return compute_float(type);
      case Type::s64:
      case Type::u64: return compute_wide_integer(type);
      case Type::s32: return compute_integer();
      default: return random.one_in(3) ? logic(type) : comparison(vector_type());
    }
  }

  // Memory

  struct Access {
    Id pointer = none;
    int64_t displacement = 0;
    Id mask = none;
  };

  Id lanes_below(Id count) {
    const Id lane = leaf(Op::lane, Type::s32);
    return apply(Op::less, lane, apply(Op::splat, count));
  }

  /// `first` bytes into the memory of `slot`, plus up to `max_turns - 1` steps that depend on the run.
  Access inside(Slot slot, int first, int step) {
    const bool as_workspace = slot == Slot::scratch && !target.is_gpu() && random.one_in(4);
    ir::Affine form = ir::form_of(builder, as_workspace ? leaf(Op::workspace, Type::index) : start_of(slot));
    if (!counters.empty() && !random.one_in(4)) {
      form.add(ir::form_of(builder, random.one_in(2) ? counters.back() : random.pick(counters)), step);
    } else if (random.one_in(3)) {
      form.add(ir::form_of(builder, with(Op::bit_and, operand(Type::index), max_turns - 1)), step);
    }
    const auto [pointer, displacement] = ir::address(builder, form.add({.constant = first}));
    Access access{pointer, displacement};
    if (random.one_in(6)) {
      const int64_t far = random.pick({-(1 << 30) + 1, -8193, -129, -128, 127, 128, 8128, 8192, (1 << 30) - 1});
      access.pointer = with(Op::add, access.pointer, access.displacement - far);
      access.displacement = far;
    }
    if (random.one_in(3)) access.mask = operand(Type::mask);
    return access;
  }

  /// The lanes outside the mask lie on an unmapped page.
  Access against_a_guard(DataType storage) {
    const Id count = random.one_in(2) ? builder.index(random.between(0, target.lanes))
                                      : with(Op::rem, not_negative(), target.lanes + 1);
    const bool at_end = !random.one_in(4);
    const Id edge = start_of(at_end ? Slot::scratch_end : Slot::scratch);
    Access access{.pointer = apply(Op::sub, edge, with(Op::mul, count, size_of(storage))), .mask = lanes_below(count)};
    if (!at_end) access.mask = with(Op::bit_xor, access.mask, all_lanes());
    if (random.one_in(4)) access.mask = apply(Op::bit_and, access.mask, operand(Type::mask));
    return access;
  }

  /// The range is short, so that loads and stores often overlap and their order shows.
  Access in_scratch(DataType storage) {
    if (random.one_in(4)) return against_a_guard(storage);
    const int alignment = target.is_gpu() ? size_of(storage) : 1;
    const int first = random.between(0, 2 * widest_access) / alignment * alignment;
    return inside(Slot::scratch, first, random.pick({alignment, std::max(alignment, 4), widest_access}));
  }

  Id access_memory(Op op, Type type, DataType storage, const Access& access, Id value = none,
                   ir::Hint hint = ir::Hint::normal) {
    const bool maskable = op == Op::load || op == Op::store;
    return builder.add({.op = op,
                        .type = type,
                        .storage = storage,
                        .hint = hint,
                        .arguments = {access.pointer, maskable ? access.mask : none, value},
                        .immediate = access.displacement});
  }

  Id load(Type type) {
    const DataType storage = type == Type::f32 ? random.pick({f32, f32, f16}) : storage_for(type);
    const int unit = std::max(size_of(storage), 4);
    if (random.one_in(4)) {
      const Access last_element{.pointer = start_of(Slot::scratch_end), .displacement = -size_of(storage)};
      const Slot slot = storage == f32 ? Slot::floats : Slot::scratch;
      return access_memory(Op::load_splat, type, storage,
                           random.one_in(4) ? last_element : inside(slot, unit * random.between(0, 40), unit));
    }
    const bool moderate = storage == f32 && !random.one_in(3);
    return access_memory(Op::load, type, storage,
                         moderate ? inside(Slot::floats, 4 * random.between(0, 500), 36) : in_scratch(storage));
  }

  DataType integer_storage() { return random.pick({s32, s32, bf16, f16, s8, u8}); }
  DataType storage_for(Type type) {
    if (ir::is_wide(type)) return type == Type::f64 ? f64 : s64;
    return type == Type::f32 ? random.pick({f32, f32, f16, target.stores_bf16 ? bf16 : f32}) : integer_storage();
  }

  /// A part of the results that no other store has, until they run out.
  int next_result() {
    constexpr int size = max_turns * widest_access;
    return results_used++ % (ProgramMemory::result_bytes / size) * size;
  }

  /// The results of f64 lie among the integers, where NaNs are told apart.
  Id defined_for_results(Id value) { return type_of(value) == Type::f64 ? without_nan(value) : value; }

  void store(Id value) {
    const bool is_float = type_of(value) == Type::f32;
    const DataType storage = storage_for(type_of(value));
    if (is_float && storage == bf16 && target.back_end == BackEnd::a64) {
      const Id is_subnormal = with(Op::less, absolute(value), ir::bits_of(0x1p-126F));
      value = apply(Op::select, is_subnormal, builder.constant(Type::f32, 0), value);
    }
    if (random.one_in(2)) {
      const Id defined = without_nan(value);
      access_memory(Op::store, Type::nothing, storage, in_scratch(storage), defined);
      return;
    }
    const Slot slot = !is_float        ? Slot::integer_results
                      : storage == f32 ? Slot::f32_results
                      : storage == f16 ? Slot::f16_results
                                       : Slot::bf16_results;
    const Access access = inside(slot, next_result(), widest_access);
    const Id defined = defined_for_results(value);
    access_memory(Op::store, Type::nothing, storage, access, defined, any_hint());
  }

  ir::Hint any_hint() { return random.one_in(3) ? ir::Hint::distant : ir::Hint::normal; }

  void prefetch() {
    const Access anywhere{.pointer = operand(Type::index), .displacement = random.between(-4096, 4096)};
    access_memory(Op::prefetch, Type::nothing, f32, anywhere, none, any_hint());
  }

  /// About half of them find what they expect.
  Id compare_exchange() {
    const DataType storage = random.one_in(2) ? s32 : u8;
    const Access access = inside(Slot::scratch, size_of(storage) * random.between(0, 40), size_of(storage));
    const Id expected = random.one_in(2) ? operand(Type::index)
                                         : apply(Op::widen, access_memory(Op::load_splat, Type::s32, storage, access));
    const Id address = with(Op::add, access.pointer, access.displacement);
    return builder.add({.op = Op::compare_exchange,
                        .type = Type::index,
                        .storage = storage,
                        .arguments = {address, expected, operand(Type::index)}});
  }

  /// Writes every bit of the value to the results.
  void observe(Id value) {
    const Type type = type_of(value);
    if (type == Type::index) {
      observe(apply(Op::splat, value));
      observe(apply(Op::splat, builder.shift(Op::shift_right, value, 32)));
    } else if (type == Type::flag || type == Type::mask) {
      const Id one = builder.constant(type == Type::flag ? Type::index : Type::s32, 1);
      const Id number = apply(Op::select, value, one, builder.constant(type_of(one), 2));
      observe(type == Type::flag ? apply(Op::splat, number) : number);
    } else {
      const Id results = start_of(type == Type::f32 ? Slot::f32_results : Slot::integer_results);
      const Id pointer =
          counters.empty() ? results : apply(Op::add, results, with(Op::mul, counters.back(), widest_access));
      access_memory(Op::store, Type::nothing,
                    type == Type::f32   ? f32
                    : type == Type::s32 ? s32
                                        : s64,
                    {pointer, next_result()}, defined_for_results(value));
    }
  }

  std::vector<Variable> variables_of(Type type) const {
    std::vector<Variable> found = variables;
    std::erase_if(found, [&](Variable variable) { return type_of(builder.read(variable)) != type; });
    return found;
  }

  Random random;
  const Target& target;
  ir::Builder builder;

  int reach = 0;  // How many of the latest values an operand is chosen from.
  Type favourite = Type::f32;

  int results_used = 0;
  std::vector<Id> values;  // Those in scope.
  std::unordered_set<Id> used;
  std::vector<Variable> variables;
  std::vector<Id> counters;  // Of the open loops.
};

}  // namespace kiln::random_values
