// What the CPU's kernels share: a task's place in the problem, its way through the cache, and the online softmax.
#pragma once

#include <functional>

#include "kiln/tile/control.hpp"
#include "ops/attention/cpu_schedule.hpp"
#include "ops/attention/parts.hpp"
#include "tile/dot.hpp"

namespace kiln::ops::attention {

/// Keys or values that lie in one page. Positions along `axis::key` count from the first of them.
struct Run {
  tile::View page;
  tile::Index skipped;  ///< How many of the page's come before them.
  tile::Index first;    ///< Where they start in their sequence.
  tile::Sweep keys;
};

/// The contiguous stretches of memory that a page's share of a block is made of.
struct Strips {
  int64_t bytes, stride;
};

class Task {
 public:
  /// Sets `workspace_bytes` to what it reserves. `parts` is null unless the schedule has several.
  Task(const Problem& problem, const CpuSchedule& schedule, const Parts* parts, const tile::Index& number,
       int64_t& workspace_bytes);

  const Problem& problem() const { return problem_; }
  const CpuSchedule& schedule() const { return s_; }
  const tile::Sweep& heads() const { return heads_; }
  const tile::Sweep& queries() const { return queries_; }
  /// One element of its sequence.
  tile::Block corner(int lane_axis) const;
  /// A view of new memory, with `elements` of that type.
  tile::View reserve(DataType type, int64_t elements, std::vector<tile::Digit> digits);
  /// The same for keys or values, contiguous along the keys or along their `size`.
  tile::View reserve_tokens(int slot, int64_t keys, int64_t size, bool along_keys);
  /// The view whose first element is the task's first head's first query's.
  tile::View placed(const tile::View& view) const;

  /// Copies its queries times `factor`, with zeros up to `depth`, and to the end of a tile that only one head has.
  void stage_queries(const tile::View& to, int64_t depth, double factor) const;

  /// Each block starts at a multiple of the schedule's, and has a key.
  void for_each_key_block(const std::function<void(const Keys&)>& body) const;
  /// The grains that hold a block, and those in which one of these queries sees a key.
  tile::Sweep grains_of(const Keys& block) const;
  tile::Sweep grains_for(const tile::Range& queries, const Keys& block) const;
  /// The keys start at a multiple of `span`, and are no more than that many.
  void for_each_run(int slot, const Keys& keys, int64_t span, const std::function<void(const Run&)>& body) const;
  /// Copies such keys to the start of a view, with zeros up to a whole grain of them and up to `size`.
  void stage(int slot, const Keys& keys, int64_t span, const tile::View& to, int64_t size) const;
  /// Where that key or value is, or the last that the sequence has.
  tile::Index address_of(int slot, const tile::Index& key) const;
  /// Unless the layout has none that are worth asking for.
  std::optional<Strips> strips_of(int slot) const;

  /// Applies the scale that the products left, and every mask, to those queries' scores.
  void mask(const tile::Block& rows, const tile::Sweep& keys, const tile::View& scores) const;
  /// One step of the online softmax. It writes the weights, and `corrections`. Other work may go on `meanwhile`: that
  /// is given a function which weighs the next few keys, if any are left.
  void weigh(const tile::Block& rows, const tile::Sweep& keys, const tile::View& scores, const tile::View& weights,
             const std::function<void(const tile::Body&)>& meanwhile = {}) const;
  /// What the sums of the earlier blocks must be multiplied by.
  const tile::View& corrections() const { return corrections_; }

  /// Writes the results, or the part's. `sums` is contiguous along `lane_axis`.
  void finish(const tile::View& sums, int lane_axis) const;

 private:
  /// The factor that scores still lack once they are masked.
  double deferred_scale() const;
  tile::Tile weight_of(const tile::Tile& difference) const;
  tile::View reserve_for_rows();

  const Problem& problem_;
  const CpuSchedule& s_;
  const Parts* parts_;
  int64_t& reserved_;
  tile::Index part_;
  tile::Sweep queries_, heads_, batch_;
  tile::Index key_head_, length_;
  tile::View tops_, totals_, corrections_;
};

/// A whole axis that has no padding.
inline tile::Sweep sweep_of(int axis, const tile::Index& extent, int step = 1) {
  return tile::Sweep::whole(axis, extent, extent, step);
}
/// Fills that many elements from the view's address.
void fill(const tile::View& view, int64_t elements, const tile::Tile& value);
/// One tile of a matrix product, over the whole sweep. Each step begins with `beside`, if there is one.
tile::Tile product(const tile::Block& at, const tile::Sweep& depth, const tile::DotOperand& a,
                   const tile::DotOperand& b, const tile::DotAxes& axes, tile::Type type,
                   const std::function<void(const tile::Block&)>& beside = {});
/// The loads of a view, as that type.
tile::DotOperand reader(const tile::View& view, tile::Type type);

// The two forms.
void run_in_rows(Task& task);
void run_in_blocks(Task& task);

}  // namespace kiln::ops::attention
