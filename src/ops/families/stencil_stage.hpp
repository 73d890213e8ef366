// What a stencil keeps in a CPU thread's workspace: the terms and the weights of one piece, as its tiles want them.
#pragma once

#include <vector>

#include "kiln/tile/control.hpp"
#include "ops/families/stencil_schedule.hpp"

namespace kiln::ops {

/// The terms along a strip: so many words from the one that it starts in.
using Strip = std::function<tile::Tile(int64_t word)>;

/// Terms, with a border of `Stencil::nothing` along the lanes and the strip, so that no tile meets an edge there. Along
/// the other axes it is a ring, of as many positions as a window spans. A row is sorted into the phases of its stride,
/// so each tap is one plain load.
class Stage {
 public:
  /// 0 if the schedule has none.
  static int64_t bytes(const Stencil& stencil, const StencilSchedule& schedule, const Target& target);

  Stage(const Stencil& stencil, const StencilSchedule& schedule, const Target& target);

  // Inside a kernel.
  /// Writes the borders that are the same for every piece.
  void prepare() const;
  /// Copies the terms of the piece's results at that place along the other axes. Along the march, those of the place
  /// before it are there already.
  void fill(const tile::Region& piece, const tile::Block& at) const;
  /// The block is at a position of the source.
  Strip strip(const tile::Region& piece, const tile::Block& at) const;

 private:
  /// The source positions that a box needs along the lanes or the strip, counted from those of its first result.
  struct Reach {
    Reach(const Stencil& stencil, int axis, int64_t results, int natural_unit, int copied);

    /// In units: where the stage starts in the source.
    tile::Index first(const tile::Region& piece) const;
    /// Visits the positions that are both in the stage and in the source.
    void for_each_range(const tile::Region& piece, const std::function<void(const tile::Range&)>& body) const;

    int axis;
    Window window;
    bool is_whole;  ///< The box has all of the axis.
    int unit, step;
    int64_t lowest, highest, first_unit, units;
  };
  struct Ring {
    int axis;
    int64_t positions, bytes_apart;
  };

  int64_t row_bytes() const { return across_.units * across_.unit * size_; }
  int64_t slab_bytes() const { return along_.units * along_.unit / schedule_.fields * row_bytes(); }
  tile::Index slab(const tile::Block& at) const;
  /// Of the word at the block's position along the strip.
  tile::Index row(const tile::Region& piece, const tile::Block& at) const;
  void write(const tile::Index& address, ir::Id value) const;
  void clear(const tile::Index& address, const tile::Index& bytes) const;
  void fill_rings(const tile::Region& piece, const tile::Block& at, size_t ring) const;
  void fill_slab(const tile::Region& piece, const tile::Block& at) const;
  void clear_border(const tile::Region& piece, const tile::Block& at) const;
  void copy(const tile::Region& piece, const tile::Block& at) const;

  const Stencil& stencil_;
  const StencilSchedule& schedule_;
  int size_;
  Reach across_, along_;
  std::vector<Ring> rings_;
  /// The axis of a group's inputs. They may share cache lines, so they are copied together.
  int inputs_;
  int64_t bytes_;
};

/// The weights of some channels, converted a vector at a time. It lies after the stage. Where terms share words, entry
/// i along the strip's taps is the word that ends with tap i, with zeros for taps that there are not.
class WeightTable {
 public:
  /// 0 if there are no weights.
  static int64_t bytes(const Stencil& stencil, const StencilSchedule& schedule, const Target& target);

  // Inside a kernel.
  WeightTable(const Stencil& stencil, const StencilSchedule& schedule) : stencil_(stencil), schedule_(schedule) {}
  /// The table, once it has the piece's channels. It is filled only if the piece before had others.
  tile::View for_piece(const tile::Region& piece);

 private:
  void fill(const tile::View& table, const tile::Sweep& channels) const;

  const Stencil& stencil_;
  const StencilSchedule& schedule_;
  tile::IndexVar held_{-1};
};

}  // namespace kiln::ops
