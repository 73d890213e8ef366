#include "ir/verifier.hpp"

#include <algorithm>

#include "core/check.hpp"

namespace kiln::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), region_(program.nodes.size(), none), closed_(program.nodes.size(), false) {}

  void run() {
    for (id_ = 0; id_ < program_.size(); ++id_) {
      const Node& node = program_[id_];
      check_types(node);
      check_immediate(node);
      check_structure(node);
    }
    require(open_.empty(), "a region is still open");
  }

 private:
  void require(bool holds, std::string_view fault) const {
    if (!holds) fail(Error::Kind::internal, "invalid IR in kernel {} at %{}: {}", program_.name, id_, fault);
  }

  bool is(Id id, Op op) const { return id >= 0 && id < program_.size() && program_[id].op == op; }
  bool visible(Id value) const { return value < id_ && (region_[value] == none || !closed_[region_[value]]); }

  bool accepts(char letter, const Node& node, Type type) const {
    const Type first = program_[node.arguments[0]].type;
    const bool number_vector = type == Type::f32 || type == Type::s32 || is_wide(type);
    switch (letter) {
      case 't': return type == node.type;
      case 'i': return type == Type::index;
      case 'f': return type == Type::f32;
      case 's': return type == Type::s32;
      case 'v': return number_vector;
      case 'n': return type == first && (is_vector(node.type) ? number_vector : type == Type::index);
      case 'c': return type == (is_vector(node.type) ? Type::mask : Type::flag);
      case 'w': return type == Type::s32 || type == Type::pair || type == Type::quad;
      case 'p': return type == Type::pair;
      case 'q': return type == Type::quad;
      case 'x': return type == Type::index || type == Type::quad;
      case 'u': return type == Type::sums;
      case 'm': return type == Type::mask;
      case 'o': return type == Type::flag;
      case 'l': return type == Type::index || type == Type::flag;
      default: return true;
    }
  }

  void check_types(const Node& node) const {
    const OpInfo& op = info(node.op);
    require(op.results.find("-ibfsmdllpqu"[static_cast<int>(node.type)]) != std::string_view::npos,
            "wrong result type");
    for (size_t which = 0; which < node.arguments.size(); ++which) {
      const Id argument = node.arguments[which];
      if (which >= op.arguments.size()) {
        require(argument == none, "too many arguments");
      } else if (argument != none || (op.arguments[which] != 'm' && op.arguments[which] != 'o')) {
        require(argument >= 0 && argument < program_.size(), "an argument is missing");
        require(accepts(op.arguments[which], node, program_[argument].type), "wrong argument type");
      }
    }
    if (node.op == Op::join) {
      const Type half = node.type == Type::quad ? Type::pair : Type::s32;
      require(program_[node.arguments[0]].type == half && program_[node.arguments[1]].type == half, "wrong halves");
    }
    if (node.op >= Op::bitcast && node.op <= Op::unpack) {
      const Type source = program_[node.arguments[0]].type;
      require((is_wide(source) == is_wide(node.type)) == (node.op == Op::bitcast), "wrong width");
      require(node.op != Op::convert || is_float(source), "only floats are converted");
    }
    if (node.op >= Op::load && node.op <= Op::store) check_storage(node);
  }

  void check_storage(const Node& node) const {
    const Type type = node.op == Op::store ? program_[node.arguments[2]].type : node.type;
    const bool converts = node.storage == f16 || (node.storage == bf16 && node.op == Op::store);
    require(type == Type::f32 ? node.storage == f32 || converts : node.storage != f32,
            "value and storage do not match");
    require(size_in_bits(node.storage) >= 8, "an element takes whole bytes");
    require((size_in_bits(node.storage) == 64) == is_wide(type), "value and storage do not match");
  }

  void check_immediate(const Node& node) const {
    const auto below = [&](int64_t limit) { return node.immediate >= 0 && node.immediate < limit; };
    if (node.op == Op::shuffle) {
      require(below(std::ssize(program_.patterns)), "no such pattern");
      const Pattern& pattern = program_.patterns[node.immediate];
      require(std::ranges::all_of(pattern, [&](int lane) { return lane >= any_lane && lane < 2 * program_.lanes; }),
              "a pattern names a lane that does not exist");
    } else if (node.op >= Op::shift_left && node.op <= Op::shift_right_signed) {
      require(below(node.type == Type::s32 ? 32 : 64), "the shift is out of range");
    } else if (node.op >= Op::matrix_zero && node.op <= Op::matrix_store) {
      require(below(matrix_registers), "no such matrix register");
    } else if (node.op == Op::unpack) {
      require(below(2), "no such word");
    } else if (node.op == Op::word) {
      const Type whole = program_[node.arguments[0]].type;
      require(below(whole == Type::quad ? 4 : whole == Type::pair ? 2 : 0), "no such word");
    } else if (node.op == Op::comment || node.op == Op::print) {
      require(below(std::ssize(program_.texts)), "no such text");
    } else if (node.op == Op::block_position || node.op == Op::block_count) {
      require(below(3), "no such axis");
    } else if (node.op == Op::atomic) {
      require(below(node.type == Type::f32 ? 1 : static_cast<int>(Atomic::exchange) + 1), "no such atomic operation");
    } else if (moves_box(node.op)) {
      require(below(std::ssize(program_.thread_block.maps)), "no such map");
    } else if (node.op == Op::team_sum || node.op == Op::team_set) {
      require(below(program_[node.arguments[0]].immediate / 2), "no such sum");
    } else if (has_address(node.op)) {
      require(node.immediate > -(1 << 30) && node.immediate < 1 << 30, "the displacement is out of range");
    }
  }

  /// The node before the run of nodes like the current one.
  Id leader() const {
    Id id = id_;
    while (is(id, program_[id_].op)) --id;
    return id;
  }

  void close(Id opener, Op expected) {
    require(!open_.empty() && open_.back() == opener && is(opener, expected), "regions do not nest");
    closed_[opener] = true;
    open_.pop_back();
  }

  void check_structure(const Node& node) {
    const Id a = node.arguments[0];
    const Id b = node.arguments[1];
    switch (node.op) {
      case Op::carry:
        require(is(leader(), Op::loop) && a < leader() && visible(a),
                "a carry must follow its loop, and start outside");
        break;
      case Op::end_loop:
        for (Id carry = a + 1; is(carry, Op::carry); ++carry) {
          require(visible(program_[carry].arguments[1]), "a carry's next value is out of scope");
        }
        require(b == none || visible(b), "a loop's condition is out of scope");
        close(a, Op::loop);
        require((b != none) == (program_[program_[a].arguments[0]].type == Type::flag),
                "a loop counts or tests, at both ends");
        break;
      case Op::result:
        require(is(leader(), Op::end_loop) && is(a, Op::carry) && region_[a] == program_[leader()].arguments[0] &&
                    program_[a].type == node.type,
                "a result must follow its carry's loop");
        break;
      case Op::else_: close(a, Op::if_); break;
      case Op::end_if: close(a, Op::else_); break;
      case Op::merge: {
        require(is(leader(), Op::end_if), "a merge must follow its branch");
        const Id second = program_[leader()].arguments[0];
        const Id first = program_[second].arguments[0];
        require(
            (region_[a] == first || (a < first && visible(a))) && (region_[b] == second || (b < first && visible(b))),
            "a merged value is out of scope");
        break;
      }
      default:
        for (const Id argument : node.arguments)
          require(argument == none || visible(argument), "a value is out of scope");
    }
    if (node.op == Op::loop || node.op == Op::if_ || node.op == Op::else_) open_.push_back(id_);
    region_[id_] = open_.empty() ? none : open_.back();
  }

  const Program& program_;
  std::vector<Id> region_;  // The opener of the region that each value belongs to.
  std::vector<bool> closed_;
  std::vector<Id> open_;
  Id id_ = 0;
};

}  // namespace

void verify(const Program& program) { Verifier(program).run(); }

void reject_gpu_operations(const Program& program, std::string_view runner) {
  const auto found = std::ranges::find_if(program.nodes, is_for_gpus, &Node::op);
  if (found == program.nodes.end()) return;
  fail(Error::Kind::unimplemented, "kernel {} uses {}, which {} cannot run; it needs a GPU", program.name,
       info(found->op).name, runner);
}

}  // namespace kiln::ir
