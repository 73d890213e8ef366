// The backward pass takes a block of queries at a time, for a few heads, and works out its scores again. A block has
// whole rows of them, so it needs nothing from the forward pass, and scratch memory grows only with the keys.
//
// With P the softmax of the scores: value's gradient gains P^T x dst's. The scores' is that of a softmax whose result
// has the gradient dst's x value^T. It gives the query's through the keys, and adds to the key's through the queries.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/attention/checks.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;

class AttentionGradient {
 public:
  AttentionGradient(Sequence& sequence, const Attention& attention)
      : s_(sequence),
        a_(attention),
        queries_(attention.query.dims[2]),
        keys_(attention.key.dims[2]),
        scale_(
            attention.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(attention.query.dims[3]))))) {
  }

  void add() {
    for (const Role role : {Role::query, Role::key, Role::value, Role::mask, Role::dst_gradient, Role::query_gradient,
                            Role::key_gradient, Role::value_gradient})
      s_.choose_layout(role, {});
    std::vector<std::pair<Placed, Placed>> copies;
    const bool is_empty = keys_ == 0 || a_.dst.elements() == 0;
    for (const Role role : {Role::query_gradient, Role::key_gradient, Role::value_gradient}) {
      if (!s_.has(role)) continue;
      if (is_empty) s_.clear(s_[role]);
      if (is_empty || !s_[role].has_blocks()) continue;
      copies.emplace_back(s_.reserve({s_[role].tensor.type, s_[role].dims()}), s_[role]);
      s_.redirect(role, copies.back().first);
    }
    if (is_empty) return;
    for (const Role role : {Role::query, Role::key, Role::value, Role::dst_gradient})
      s_.redirect(role, s_.without_blocks(s_[role]));
    if (s_.has(Role::mask)) s_.redirect(Role::mask, whole_mask());
    if (a_.causal != Attention::Causal::none) count_positions();
    choose_blocks();

    // Sequences that share their keys add to one gradient.
    const int64_t sharing = a_.query.dims[0] / a_.key.dims[0];
    s_.repeat(a_.key.dims[0] / sequences_, [&](const Size& sequence) {
      s_.repeat(a_.key.dims[1] / heads_, [&](const Size& head) {
        const Pick pick{sequence * sequences_, head * heads_};
        const Cache cache = begin_heads(pick);
        s_.repeat(sharing,
                  [&](const Size& sharer) { add_queries(cache, {sharing > 1 ? sharer : pick.sequence, pick.head}); });
        for (const auto& [role, total] : cache.totals) s_.copy(total, of_keys(role, pick));
      });
    });
    for (const auto& [from, to] : copies) s_.copy(from, to);
  }

 private:
  /// The first of the sequences and of the key heads that are taken together.
  struct Pick {
    Size sequence, head;
  };
  /// Sequences x key heads x keys x size: copies of the keys and the values, and the totals of their gradients.
  struct Cache {
    Placed key, value;
    std::map<Role, Placed> totals;
  };

  int64_t heads_per_key() const { return a_.query.dims[1] / a_.key.dims[1]; }

  Placed whole_mask() {
    const Placed given = s_[Role::mask];
    Placed mask = s_.without_blocks(given);
    if (size_in_bits(given.tensor.type) < 8) s_.copy(given, mask = s_.reserve({f32, given.dims()}));
    const Dims scores{a_.query.dims[0], a_.query.dims[1], queries_, keys_};
    for (int axis = 0; axis < 4; ++axis) mask = mask.dims()[axis] == 1 ? mask.repeated(axis, scores[axis]) : mask;
    return mask;
  }

  /// 0, 1, 2...
  void count_positions() {
    positions_ = s_.reserve({f32, {std::max(queries_, keys_)}});
    const Sweep all = Sweep::whole(0, positions_.dims()[0], positions_.dims()[0], s_.target().lanes);
    s_.launch({"count", 1, [&] {
                 if_(group() == 0, [&] {
                   for_each_block(Block(1, 0), all, [&](const Block& at) {
                     view_of(positions_, {0}).store(at, at.positions(0) + to_tile(at[0].origin));
                   });
                 });
               }});
  }

  /// A block's scores stay in the caches. It has enough queries to be the depth of a product, and then more heads.
  void choose_blocks() {
    const Target& target = s_.target();
    const int64_t room = target.is_gpu() ? int64_t{8} << 20
                                         : std::max<int64_t>(target.l2_bytes / 8, 1 << 17) *
                                               (s_.is_deterministic() ? 1 : s_.thread_limit());
    const int64_t row = heads_per_key() * keys_;
    block_ =
        std::min(queries_, even_piece(queries_, std::clamp<int64_t>(room / row, 64, target.is_gpu() ? 512 : 256), 16));
    heads_ = largest_divisor(a_.key.dims[1], room / row / block_);
    sequences_ = largest_divisor(a_.key.dims[0], room / row / block_ / heads_);
  }

  Placed of_keys(Role role, const Pick& pick) const {
    return s_[role].narrowed(0, pick.sequence, sequences_).narrowed(1, pick.head, heads_);
  }

  Cache begin_heads(const Pick& pick) {
    Cache cache{s_.copy_unless(false, of_keys(Role::key, pick)), s_.copy_unless(false, of_keys(Role::value, pick))};
    for (const Role role : {Role::key_gradient, Role::value_gradient}) {
      if (s_.has(role)) s_.clear(cache.totals[role] = s_.reserve({f32, of_keys(role, pick).dims()}));
    }
    return cache;
  }

  /// How far the key at a query's own place is beyond the query.
  int64_t lead() const { return a_.causal == Attention::Causal::bottom_right ? keys_ - queries_ : 0; }

  /// Causal queries go in a few stretches, each of which takes only the keys that it sees.
  void add_queries(const Cache& cache, const Pick& pick) {
    const bool is_causal = a_.causal != Attention::Causal::none;
    const int64_t stretch = round_up(ceil_div(queries_, is_causal ? 4 : 1), block_);
    for (int64_t first = 0; first < queries_;) {
      const int64_t rows = std::min(block_, queries_ - first);
      const int64_t turns = std::min(stretch, queries_ - first) / rows;
      const int64_t end =
          is_causal ? std::clamp<int64_t>(round_up(std::max<int64_t>(first + turns * rows + lead(), 1), 16), 1, keys_)
                    : keys_;
      const int64_t begin =
          a_.window > 0
              ? round_down(std::clamp<int64_t>(first + lead() - std::min(a_.window, keys_ + queries_) + 1, 0, end - 1),
                           16)
              : 0;
      s_.repeat(turns, [&](const Size& turn) {
        const auto of_queries = [&](const Placed& whole, int axis) {
          return whole.narrowed(axis, first, rows).narrowed(axis, turn * rows, rows);
        };
        add_block(s_, cache, pick, of_queries, begin, end - begin);
      });
      first += turns * rows;
    }
  }

  void add_block(Sequence s, const Cache& cache, const Pick& pick,
                 const std::function<Placed(const Placed&, int)>& of_queries, int64_t first_key, int64_t keys) const {
    // Sequences x key heads x the query heads of each x queries x size.
    const auto part_of = [&](Role role) {
      return of_queries(
          s[role].narrowed(0, pick.sequence, sequences_).split(1, a_.key.dims[1]).narrowed(1, pick.head, heads_), 3);
    };
    const auto seen = [&](const Placed& whole) { return whole.narrowed(2, first_key, keys); };
    const Placed query = s.copy_unless(false, part_of(Role::query)).merged(2);
    const Placed given = s.copy_unless(false, part_of(Role::dst_gradient)).merged(2);
    const Dims dims{sequences_, heads_, query.dims()[2], keys};
    const Placed scores = s.reserve({f32, dims});
    const Placed weights = s.reserve({f32, dims});
    const auto by_heads = [&](const Placed& x) { return x.split(2, heads_per_key()); };

    s.multiply(query, seen(cache.key).swapped(2, 3), scores, {Eltwise{Eltwise::Function::linear, scale_}});
    std::vector<Term> inputs{by_heads(scores)};
    if (s.has(Role::mask)) inputs.emplace_back(part_of(Role::mask).narrowed(4, first_key, keys));
    if (a_.causal != Attention::Causal::none) {
      inputs.emplace_back(of_queries(positions_, 0).with_axes(0, 3).with_axes(4));
      inputs.emplace_back(positions_.narrowed(0, first_key, keys).with_axes(0, 4));
    }
    if (inputs.size() > 1) s.map(by_heads(scores), inputs, [&](const Terms& x) { return masked(x); });
    s.add(Softmax{.src = scores.tensor, .dst = weights.tensor, .algorithm = Softmax::Algorithm::softmax_or_zero},
          {{slot::src, scores.home}, {slot::dst, weights.home}});

    // Products are fastest with operands of one type.
    const auto as = [&](DataType type) { return type == f32 ? scores : s.reserve({type, dims}); };
    if (s.has(Role::value_gradient)) {
      const Placed own = given.tensor.type == f32 ? weights : as(given.tensor.type);
      if (given.tensor.type != f32) s.copy(weights, own);
      s.multiply(own.swapped(2, 3), given, seen(cache.totals.at(Role::value_gradient)), {Accumulate{}});
    }
    if (!s.has(Role::query_gradient) && !s.has(Role::key_gradient)) return;
    s.multiply(given, seen(cache.value).swapped(2, 3), scores);
    const Placed gradient = as(query.tensor.type);
    s.map_with_sums(gradient, 3, {weights, scores}, {[](const Terms& x) { return x(0) * x(1); }},
                    [&](const Terms& x) { return x(0) * (x(1) - x(2)) * scale_; });
    if (s.has(Role::key_gradient))
      s.multiply(gradient.swapped(2, 3), query, seen(cache.totals.at(Role::key_gradient)), {Accumulate{}});
    if (!s.has(Role::query_gradient)) return;
    const Placed result = s.reserve({f32, query.dims()});
    s.multiply(gradient, seen(cache.key), result);
    s.copy(by_heads(result), part_of(Role::query_gradient));
  }

  /// From the scores, the mask if there is one, and the queries' and the keys' positions.
  Tile masked(const Terms& x) const {
    Tile scores = x(0);
    if (a_.mask) scores = a_.mask->type == boolean ? select(x(1) != 0, scores, -HUGE_VAL) : scores + x(1);
    if (a_.causal == Attention::Causal::none) return scores;
    const size_t query = a_.mask ? 2 : 1;
    const Tile behind = x(query) + static_cast<double>(lead()) - x(query + 1);
    return select(a_.window > 0 ? behind >= 0 && behind < static_cast<double>(a_.window) : behind >= 0, scores,
                  -HUGE_VAL);
  }

  Sequence& s_;
  const Attention& a_;
  int64_t queries_, keys_;
  float scale_;
  Placed positions_;
  int64_t sequences_ = 1, heads_ = 1, block_ = 1;  // That are taken together.
};

}  // namespace

std::vector<Candidate> ranked(const Backward<Attention>& backward, const Device& device, const PlanOptions& options) {
  const Attention& a = backward.forward;
  attention::check(a);
  BackwardPass pass("attention backward", backward, device);
  if (!a.post_ops.empty() || a.has_key_lengths || a.block_table) pass.refuse("post-ops, key lengths or pages");
  if (std::max(a.query.dims[2], a.key.dims[2]) > 1 << 23) pass.refuse("over 2^23 tokens");
  pass.reads(Role::query, a.query);
  pass.reads(Role::key, a.key);
  pass.reads(Role::value, a.value);
  pass.reads(Role::mask, a.mask);
  pass.differentiates(Role::query_gradient, a.query);
  pass.differentiates(Role::key_gradient, a.key);
  pass.differentiates(Role::value_gradient, a.value);
  return std::move(pass).rank(options, [a](Sequence& sequence) { AttentionGradient(sequence, a).add(); });
}

}  // namespace kiln
