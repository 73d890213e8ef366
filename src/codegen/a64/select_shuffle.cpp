// Instruction selection for shuffles: the cheapest instruction that fits the pattern, or tables.
#include <algorithm>

#include "codegen/a64/selector.hpp"

namespace kiln::codegen::a64 {
namespace {

using enum Opcode;
using ir::Id;

/// Element i of the result, of n, is element `source(i, n)` of the first operand followed by the second.
struct Permutation {
  Opcode opcode;
  int (*source)(int, int);
};
constexpr std::array permutations{
    Permutation{zip1, [](int i, int n) { return i % 2 * n + i / 2; }},
    Permutation{zip2, [](int i, int n) { return i % 2 * n + (n + i) / 2; }},
    Permutation{uzp1, [](int i, int) { return 2 * i; }},
    Permutation{uzp2, [](int i, int) { return 2 * i + 1; }},
    Permutation{trn1, [](int i, int n) { return i % 2 * (n - 1) + i; }},
    Permutation{trn2, [](int i, int n) { return i % 2 * (n - 1) + i + 1; }},
};

class Shuffle {
 public:
  Shuffle(Selector& s, Id id) : s_(s), id_(id) {}

  void select() {
    if (const std::optional<Operand> loaded = load_neighbours()) return s_.bind(id_, *loaded);
    const int8_t first = *std::ranges::max_element(pattern_.begin(), pattern_.begin() + lanes_);
    if (first >= 0 && every([&](int, int from) { return from == first; }))
      return s_.bind_element(id_, s_.reg(sources_[first / lanes_]), first % lanes_);
    for (const auto& [a, b] : {std::pair(0, 1), std::pair(1, 0)}) {
      if (const std::optional<Operand> result = in_one_instruction(sources_[a], sources_[a]))
        return s_.bind(id_, *result);
      if (const std::optional<Operand> result = in_one_instruction(sources_[a], sources_[b]))
        return s_.bind(id_, *result);
    }
    s_.bind(id_, in_general());
  }

 private:
  /// Whether `holds(lane, source lane)` for each lane that matters.
  template <class Predicate>
  bool every(const Predicate& holds) const {
    for (int lane = 0; lane < lanes_; ++lane) {
      if (pattern_[lane] != ir::any_lane && !holds(lane, pattern_[lane])) return false;
    }
    return true;
  }
  /// Whether each lane is lane `source(lane)` of `a` followed by `b`.
  template <class Source>
  bool matches(Id a, Id b, const Source& source) const {
    return every([&](int lane, int from) {
      const int wanted = source(lane);
      return from % lanes_ == wanted % lanes_ && sources_[from / lanes_] == (wanted < lanes_ ? a : b);
    });
  }

  /// What a lane comes from, through shuffles; or none if it does not matter.
  Id origin(Id id, int lane) const {
    for (int depth = 0; depth < 2 && s_[id].op == ir::Op::shuffle; ++depth) {
      const int8_t from = s_.program().patterns[s_[id].immediate][lane];
      if (from == ir::any_lane) return ir::none;
      id = s_[id].arguments[from / lanes_];
      lane = from % lanes_;
    }
    return id;
  }

  /// Two or four words that lie together in memory, were loaded one by one, and are to repeat, are one load.
  std::optional<Operand> load_neighbours() {
    const Id start = origin(id_, 0);
    if (start == ir::none) return std::nullopt;
    const ir::Node& first = s_[start];
    for (const int words : {2, 4}) {
      bool fits = true;
      int needed = 0;
      for (int lane = 0; lane < lanes_ && fits; ++lane) {
        const Id id = origin(id_, lane);
        if (id == ir::none) continue;
        needed |= 1 << lane;
        fits = s_[id].op == ir::Op::load_splat && size_of(s_[id].storage) == 4 && s_.is_unchanged(id, id_) &&
               s_[id].arguments[0] == first.arguments[0] &&
               s_[id].immediate == first.immediate + int64_t{4} * (lane % words);
      }
      if (!fits || (needed >> (words - 1) & 1) == 0) continue;
      const Operand memory = s_.memory(first, 4 * words);
      if (needed < 1 << words) return s_.load_piece(memory);
      if (!s_.is_long()) return s_.vector(dup_d, s64, {s_.load_piece(memory)});
      const Opcode opcode = words == 2 ? z_ld1rd : z_ld1rqw;
      return s_.vector(opcode, element_, {s_.reached(opcode, memory)});
    }
    return std::nullopt;
  }

  std::optional<Operand> in_one_instruction(Id a, Id b) {
    if (matches(a, b, [](int lane) { return lane; })) return s_.reg(a);
    for (const int words : {1, 2}) {
      for (const Permutation& each : permutations) {
        if (matches(a, b, [&](int lane) { return each.source(lane / words, lanes_ / words) * words + lane % words; }))
          return s_.vector(each.opcode, words == 1 ? element_ : s64, {s_.reg(a), s_.reg(b)});
      }
    }
    if (matches(a, b, [](int lane) { return lane ^ 1; })) return s_.vector(rev64, element_, {s_.reg(a)});
    for (int shift = 1; shift < lanes_; ++shift) {
      if (matches(a, b, [&](int lane) { return lane + shift; }))
        return s_.vector(ext, element_, {s_.reg(a), s_.reg(b), immediate(int64_t{4} * shift)});
    }
    for (int place = 0; place < 4 * 4 && !s_.is_long(); ++place) {
      const auto [to, from] = std::div(place, 4);
      if (!matches(a, b, [to = to, from = from](int lane) { return lane == to ? 4 + from : lane; })) continue;
      Operand source = s_.reg(b);
      source.offset = static_cast<uint8_t>(from);
      const Operand result = s_.vector(ins, element_, {s_.reg(a), source});
      s_.last().operands[0].offset = static_cast<uint8_t>(to);
      return result;
    }
    return std::nullopt;
  }

  /// The lanes that come from `source`, in their places. NEON's table counts bytes.
  Operand placed(Id source) {
    if (every([&](int lane, int from) { return sources_[from / lanes_] != source || from % lanes_ == lane; }))
      return s_.reg(source);
    std::vector<int32_t> places(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) {
      const int from = std::max<int>(pattern_[lane], 0) % lanes_;
      places[lane] = s_.is_long() ? from : 0x03020100 + from * 0x04040404;
    }
    return s_.vector(tbl, element_, {s_.reg(source), s_.constant(places)});
  }

  Operand in_general() {
    for (const Id only : sources_) {
      if (every([&](int, int from) { return sources_[from / lanes_] == only; })) return placed(only);
    }
    int64_t from_second = 0;
    for (int lane = 0; lane < lanes_; ++lane) from_second |= pattern_[lane] >= lanes_ ? 1 << lane : 0;
    const Operand first = placed(sources_[0]);
    return s_.blend(s_.constant(ir::Type::mask, from_second), placed(sources_[1]), first, 2);
  }

  Selector& s_;
  Id id_;
  std::array<Id, 2> sources_{s_[id_].arguments[0], s_[id_].arguments[1]};
  DataType element_ = storage_type(s_[id_].type);
  int lanes_ = s_.target().lanes;
  const ir::Pattern& pattern_ = s_.program().patterns[s_[id_].immediate];
};

}  // namespace

void select_shuffle(Selector& selector, Id id) { Shuffle(selector, id).select(); }

}  // namespace kiln::codegen::a64
