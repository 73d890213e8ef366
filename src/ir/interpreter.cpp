#include "ir/interpreter.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <span>

#include "core/check.hpp"
#include "core/thread_scratch.hpp"
#include "ir/products.hpp"
#include "ir/semantics.hpp"
#include "ir/verifier.hpp"

namespace kiln::ir {
namespace {

using Value = std::array<Bits, max_lanes>;

template <class Element>
Element read(int64_t address) {
  Element element;
  std::memcpy(&element, std::bit_cast<const void*>(address), sizeof element);
  return element;
}

template <class Element>
void write_saturated(int64_t address, Bits value) {
  using Limits = std::numeric_limits<Element>;
  const auto element = static_cast<Element>(std::clamp<Bits>(value, Limits::min(), Limits::max()));
  std::memcpy(std::bit_cast<void*>(address), &element, sizeof element);
}

Bits load_element(int64_t address, DataType storage, Type type) {
  if (storage == s8) return static_cast<Bits>(read<uint8_t>(address) ^ 0x80) - 0x80;
  if (size_of(storage) == 1) return read<uint8_t>(address);
  if (size_of(storage) == 8) return read<int64_t>(address);
  if (size_of(storage) == 4) return read<int32_t>(address);
  return type == Type::f32 ? bits_of(from_f16(read<uint16_t>(address))) : read<uint16_t>(address);
}

void store_element(int64_t address, DataType storage, Type type, Bits value) {
  if (type == Type::f32 && storage == f16) value = to_f16(as_float(value));
  if (type == Type::f32 && storage == bf16) value = to_bf16(as_float(value));
  if (storage == s8) return write_saturated<int8_t>(address, value);
  if (size_of(storage) == 1) return write_saturated<uint8_t>(address, value);
  if (size_of(storage) == 2) return write_saturated<uint16_t>(address, value);
  if (size_of(storage) == 8) return write_saturated<int64_t>(address, value);
  write_saturated<int32_t>(address, value);
}

template <class Element>
Bits compare_exchange(int64_t address, Bits expected, Bits desired) {
  auto found = static_cast<Element>(expected);
  std::atomic_ref(*std::bit_cast<Element*>(address)).compare_exchange_strong(found, static_cast<Element>(desired));
  return found;
}

std::string text_of(Type type, Bits lane) {
  if (is_float(type)) return fmt::format("{:g}", type == Type::f32 ? as_float(lane) : as_double(lane));
  return type == Type::u64 ? std::to_string(static_cast<uint64_t>(lane)) : std::to_string(lane);
}

void print(std::string line, Type type, std::span<const Bits> lanes) {
  for (const Bits lane : lanes) line += " " + text_of(type, lane);
  std::puts(line.c_str());
  std::fflush(stdout);  // So that it comes before whatever another language prints next.
}

class Execution {
 public:
  Execution(const Program& program, const std::vector<Id>& closer, const Invocation& invocation, Value* values)
      : program_(program), closer_(closer), invocation_(invocation), values_(values) {}

  /// Runs the nodes from `id` up to `end`.
  void run(Id id, Id end) {
    while (id < end && !has_ended_) {
      const Op op = program_[id].op;
      if (op == Op::loop) {
        id = run_loop(id);
      } else if (op == Op::if_) {
        id = run_branch(id);
      } else if (is_for_matrices(op)) {
        matrices_.run(program_[id], argument(program_[id], 0)[0], argument(program_[id], 1)[0]);
        ++id;
      } else if (op == Op::exit) {
        has_ended_ = true;
      } else {
        evaluate(program_[id], values_[id]);
        ++id;
      }
    }
  }

 private:
  bool is(Id id, Op op) const { return id < program_.size() && program_[id].op == op; }
  const Value& argument(const Node& node, int which) const { return values_[std::max(node.arguments[which], 0)]; }

  Id run_loop(Id loop) {
    Id body = loop + 1;
    for (; is(body, Op::carry); ++body) values_[body] = argument(program_[body], 0);
    // Carries change all at once, through the spare values past the program's own.
    Value* const next = values_ + program_.size();
    const Id again = program_[closer_[loop]].arguments[1];
    int64_t turns = argument(program_[loop], 0)[0];
    for (int64_t turn = 0; turn < turns && !has_ended_; ++turn) {
      values_[loop][0] = turn;
      run(body, closer_[loop]);
      if (again != none) turns += values_[again][0];
      for (Id carry = loop + 1; carry < body; ++carry) next[carry] = argument(program_[carry], 1);
      for (Id carry = loop + 1; carry < body; ++carry) values_[carry] = next[carry];
    }
    return closer_[loop] + 1;
  }

  Id run_branch(Id branch) {
    const bool taken = argument(program_[branch], 0)[0] != 0;
    const Id opener = taken ? branch : closer_[branch];
    run(opener + 1, closer_[opener]);
    Id id = closer_[closer_[branch]] + 1;
    for (; is(id, Op::merge); ++id) values_[id] = argument(program_[id], taken ? 0 : 1);
    return id;
  }

  void evaluate(const Node& node, Value& out) const {
    const Value& a = argument(node, 0);
    const Value& b = argument(node, 1);
    const Value& c = argument(node, 2);
    const int lanes = node.op == Op::store || is_vector(node.type) ? program_.lanes : 1;
    const auto fill = [&](auto lane_value) {
      for (int lane = 0; lane < lanes; ++lane) out[lane] = lane_value(lane);
    };
    const auto active = [&](int lane) { return node.arguments[1] == none || b[lane] != 0; };
    const auto address = [&](int64_t lane) { return a[0] + node.immediate + lane * size_of(node.storage); };

    switch (node.op) {
      case Op::constant:
        return fill([&](int lane) { return node.type == Type::mask ? (node.immediate >> lane) & 1 : node.immediate; });
      case Op::buffer:
      case Op::parameter: {
        const int64_t entry = invocation_.parameters[node.immediate];
        return out.fill(is_vector(node.type) && !is_wide(node.type) ? static_cast<int32_t>(entry) : entry);
      }
      case Op::group: return out.fill(invocation_.group);
      case Op::groups: return out.fill(invocation_.groups);
      case Op::workspace: return out.fill(std::bit_cast<Bits>(invocation_.workspace));
      case Op::lane: return fill([](int lane) { return lane; });
      case Op::widen:
      case Op::splat: return out.fill(static_cast<int32_t>(a[0]));
      case Op::shuffle:
        return fill([&](int lane) {
          const int source = std::max<int>(program_.patterns[node.immediate][lane], 0);
          return source < lanes ? a[source] : b[source - lanes];
        });
      case Op::load:
        return fill([&](int lane) { return active(lane) ? load_element(address(lane), node.storage, node.type) : 0; });
      case Op::load_splat: return out.fill(load_element(address(0), node.storage, node.type));
      case Op::store:
        for (int lane = 0; lane < lanes; ++lane) {
          if (active(lane)) store_element(address(lane), node.storage, program_[node.arguments[2]].type, c[lane]);
        }
        return;
      case Op::to_bf16:
      case Op::dot:
      case Op::fma_halves:
      case Op::from_f16:
      case Op::top:
      case Op::widen_fields: return fill([&](int lane) { return evaluate_fields(node, a[lane], b[lane], c[lane]); });
      case Op::dot_square:
        return fill([&](int lane) {
          const int row = lane / 2 * 2;
          const int column = lane / 4 * 4 + lane % 2 * 2;
          return evaluate_fields(node, a[row + 1], b[column + 1], evaluate_fields(node, a[row], b[column], c[lane]));
        });
      case Op::lookup: return fill([&](int lane) { return a[b[lane] & (lanes - 1)]; });
      case Op::compare_exchange:
        return out.fill((node.storage == u8 ? compare_exchange<uint8_t> : compare_exchange<int32_t>)(a[0], b[0], c[0]));
      case Op::print:
        return print(program_.texts[node.immediate], program_[node.arguments[0]].type, std::span(a).first(b[0]));
      case Op::prefetch:
      case Op::comment:
      case Op::order: return;
      case Op::result: return fill([&](int lane) { return a[lane]; });
      default:
        expect(with_lane_function(node, program_[node.arguments[0]].type,
                                  [&](auto f) { fill([&](int lane) { return f(a[lane], b[lane], c[lane]); }); }),
               "every other operation works lane by lane");
    }
  }

  const Program& program_;
  const std::vector<Id>& closer_;
  const Invocation& invocation_;
  Value* values_;
  Matrices matrices_;
  bool has_ended_ = false;
};

}  // namespace

Interpreter::Interpreter(const Program& program) : program_(program), closer_(program.nodes.size(), none) {
  reject_gpu_operations(program, "the interpreter");
  for (Id id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    if (node.op == Op::end_loop || node.op == Op::else_ || node.op == Op::end_if) closer_[node.arguments[0]] = id;
  }
}

int64_t Interpreter::memory_bytes() const { return (2 * int64_t{program_.size()} + 1) * int64_t{sizeof(Value)}; }

void Interpreter::run(const Invocation& invocation, void* memory) const {
  const ThreadScratch own(memory == nullptr ? memory_bytes() : 0);
  Execution(program_, closer_, invocation, static_cast<Value*>(memory != nullptr ? memory : own.data()))
      .run(0, program_.size());
}

}  // namespace kiln::ir
