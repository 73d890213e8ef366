#include "codegen/simt.hpp"

#include <algorithm>
#include <iterator>

namespace kiln::codegen {
namespace {

using ir::Id;
using ir::Op;

std::vector<Id> run_after(const ir::Program& program, Id leader, Op op) {
  std::vector<Id> run;
  for (Id id = leader + 1; id < program.size() && program[id].op == op; ++id) run.push_back(id);
  return run;
}

/// The kinds of access that some lane may still be making.
struct Pending {
  bool reads = false;
  bool writes = false;

  Pending operator|(const Pending& other) const { return {reads || other.reads, writes || other.writes}; }
};

Pending access_of(const ir::Node& node) {
  if (node.op == Op::order) return {.reads = node.immediate == 0, .writes = node.immediate != 0};
  const bool reads = (node.op == Op::load || node.op == Op::load_splat) && node.hint != ir::Hint::unchanging;
  return {.reads = reads, .writes = node.op == Op::store};
}

Pending accesses_in_loop(const ir::Program& program, Id loop) {
  Pending all;
  for (Id id = loop; program[id].op != Op::end_loop || program[id].arguments[0] != loop; ++id) {
    all = all | access_of(program[id]);
  }
  return all;
}

/// Whether `store` lies wholly above `earlier`, as the stores of one tile do.
bool lies_above(const ir::Node& store, const ir::Node& earlier) {
  return store.arguments[0] == earlier.arguments[0] &&
         store.immediate >= earlier.immediate + warp_lanes * size_of(earlier.storage);
}

}  // namespace

void Text::append_line(fmt::string_view format, fmt::format_args arguments) {
  text_.append(2 * static_cast<size_t>(depth_), ' ');
  fmt::vformat_to(std::back_inserter(text_), format, arguments);
  text_ += '\n';
}

std::string as_identifier(std::string_view name) {
  constexpr size_t longest = 56;  // Some drivers name a file after the kernel.
  std::string identifier;
  for (const char letter : name.substr(0, longest)) {
    const bool is_plain =
        (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
    identifier += is_plain ? letter : '_';
  }
  return identifier;
}

std::string Names::unique(std::string_view wanted) {
  std::string stem = as_identifier(wanted);
  // Macros and the implementation's own names start otherwise.
  if (stem.empty() || stem[0] < 'a' || stem[0] > 'z') stem.insert(0, "v_");
  return fmt::format("{}_{}", stem, uses_[stem]++);
}

const std::string& argument_name(const Source& source, int64_t slot) {
  return std::ranges::find(source.arguments, slot, &Source::Argument::slot)->name;
}

std::vector<Id> carries_of(const ir::Program& program, Id loop) { return run_after(program, loop, Op::carry); }

std::vector<Id> merges_of(const ir::Program& program, Id part) {
  for (Id id = part + 1; program[part].op != Op::end_if; ++id) {
    const ir::Node& node = program[id];
    if ((node.op == Op::else_ || node.op == Op::end_if) && node.arguments[0] == part) part = id;
  }
  return run_after(program, part, Op::merge);
}

std::optional<Butterfly> as_butterfly(const ir::Program& program, const ir::Node& shuffle) {
  std::optional<Butterfly> found;
  for (int lane = 0; lane < warp_lanes; ++lane) {
    const int8_t source = program.patterns[shuffle.immediate][lane];
    if (source == ir::any_lane) continue;
    const Butterfly own{.source = shuffle.arguments[source / warp_lanes], .distance = (source % warp_lanes) ^ lane};
    if (found && (found->source != own.source || found->distance != own.distance)) return std::nullopt;
    found = own;
  }
  return found;
}

std::string source_lanes(const ir::Program& program, const ir::Node& shuffle) {
  std::string text;
  for (const int8_t source : program.patterns[shuffle.immediate]) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", std::max<int>(source, 0));
  }
  return text;
}

std::vector<bool> synchronisation_points(const ir::Program& program) {
  std::vector<bool> waits(program.nodes.size(), false);
  if (!uses(program, Op::store) && !uses(program, Op::order)) return waits;
  Pending pending;
  std::vector<Pending> other_paths;  // For each open region, what is pending if it does not run.
  Id highest = ir::none;             // Set while all that is pending is a rising run of stores.
  for (Id id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (node.op == Op::loop || node.op == Op::if_) other_paths.push_back(pending);
    if (node.op == Op::loop) pending = pending | accesses_in_loop(program, id);
    if (node.op == Op::else_) std::swap(pending, other_paths.back());
    if (node.op == Op::end_loop || node.op == Op::end_if) {
      pending = pending | other_paths.back();
      other_paths.pop_back();
    }
    const Pending access = access_of(node);
    if (node.op == Op::block_sync) pending = {};
    const bool continues_run = node.op == Op::store && highest != ir::none && lies_above(node, program[highest]);
    waits[id] = access.writes ? (pending.reads || pending.writes) && !continues_run : access.reads && pending.writes;
    if (access.writes) highest = node.op == Op::store ? id : ir::none;
    if (access.reads || info(node.op).effect == ir::Effect::control) highest = ir::none;
    pending = waits[id] ? access : pending | access;
  }
  return waits;
}

Range range_of(DataType storage) {
  return storage == s8 ? Range{-128, 127} : Range{0, (1 << 8 * size_of(storage)) - 1};
}

}  // namespace kiln::codegen
