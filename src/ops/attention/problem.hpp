// An attention, checked and laid over axes, and what every kernel for it has in common.
#pragma once

#include <memory>

#include "kiln/attention.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/space.hpp"

namespace kiln::ops::attention {

/// The space's axes, which are never merged. Key and value lie along `page`, `key_head`, `key`, and `depth` or `width`.
namespace axis {
inline constexpr int batch = 0, head = 1, query = 2, key = 3, depth = 4, width = 5, page = 6, key_head = 7;
inline constexpr int count = 8;
}  // namespace axis

/// Keys from `begin` up to `end`. There are none if that is no later.
struct Keys {
  tile::Index begin, end;
};

struct Problem {
  Attention attention;  ///< With its layouts chosen.
  Space space;          ///< The extent of `axis::key` is the most keys that a sequence can have.
  Plan::State state;
  int thread_limit = 1;
  bool deterministic = false;
  double scale = 1;
  int64_t heads_per_key = 1;
  int64_t page_length = 0;            ///< 0 unless the cache is paged.
  tile::Type real = tile::Type::f32;  ///< What scores and sums are kept in.

  // Inside a kernel.
  tile::Index key_length(const tile::Index& batch) const;
  /// The page that holds that key of the sequence; without pages, the sequence itself.
  tile::Index page_of(const tile::Index& batch, const tile::Index& key) const;
  /// The keys or the values of one head in that page.
  tile::View page(int slot, const tile::Index& batch, const tile::Index& key_head, const tile::Index& key) const;

  /// Of a sequence with `length` keys, those that some query from `first` to `last` sees, and those that all do. An
  /// added mask is not taken into account.
  Keys seen_by_any(const tile::Index& first, const tile::Index& last, const tile::Index& length) const;
  Keys seen_by_all(const tile::Index& first, const tile::Index& last, const tile::Index& length) const;
  /// Scaled scores, with the mask applied.
  tile::Tile with_mask(const tile::Tile& scores, const tile::Block& at) const;
  /// Scores, with -infinity for the keys that their queries do not see.
  tile::Tile only_seen(const tile::Tile& scores, const tile::Block& at, const tile::Index& length) const;
  /// What to store, from the weighted sums of the values and the total of the weights.
  tile::Tile result(const tile::Tile& sums, const tile::Tile& total, const tile::Block& at) const;

 private:
  tile::Index place_of(const tile::Index& query, const tile::Index& length) const;
};

/// Throws for a description that is not valid.
Problem analyse(const Attention& attention, const Device& device, const PlanOptions& options);

// Each kind of device has its own kernels, best first.
std::span<const std::string_view> cpu_kernels();
std::vector<Offer> cpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target);
std::span<const std::string_view> gpu_kernels();
std::vector<Offer> gpu_offers(const std::shared_ptr<const Problem>& problem, const Target& target);
/// The target's, each with the clearing of any padding that the space leaves out.
std::vector<Offer> offers_for(const std::shared_ptr<const Problem>& problem, const Target& target);

}  // namespace kiln::ops::attention
