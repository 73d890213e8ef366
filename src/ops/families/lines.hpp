// Passes over lines. The schedule decides where a line waits between them: in registers, in near memory, or in the
// source.
#pragma once

#include <functional>

#include "ops/families/lines_schedule.hpp"
#include "runtime/plan_state.hpp"
#include "tile/fold.hpp"

namespace kiln::ops {

/// A value at each element of some lines.
using Field = std::function<tile::Tile(const tile::Block&)>;

/// `function` of each element, a few registers at a time.
Field map_field(Field field, std::function<tile::Tile(const tile::Tile&, const tile::Block&)> function);

/// One block of lines, or of their parts.
class Lines {
 public:
  Lines(const Space& space, const LineSchedule& schedule, const tile::Region& piece, const tile::Block& at);
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;

  /// The elements of a tensor, as the schedule's real type.
  Field read(int slot) const;
  /// The source's, for a program that passes over them again.
  Field source();
  /// The same for another tensor, which has no room of its own.
  Field companion(int slot);
  /// The same field, but computed only once if there is room. The next pass must use it, and no later one may use a
  /// field that was kept before.
  Field keep(const Field& field);
  /// The same field, whose pass also fetches the lines that come next, and if it is to be written the destination.
  Field prefetching(const Field& field, bool will_write) const;

  // The passes.
  Field fold(tile::Reducer reducer, const Field& field);
  void write(const Field& field);
  int folds() const { return passes_; }

  // For fields that are constant along each line.
  Field per_line(const tile::Tile& values) const;
  Field load(int slot) const;
  /// The source's first element, or 0 if that is missing or not finite. In a long line it is the smaller of the first
  /// two, since one may be an outlier.
  Field sample() const;
  void store(const tile::View& view, const Field& statistic) const;
  tile::Tile length() const;
  /// Which part of its lines this is.
  tile::Index part() const;

 private:
  Field slices_of(const tile::Tile& tile, const tile::Block& whole) const;
  Field hold(const Field& field, bool has_room);
  tile::View room() const;
  /// Runs `body` on the stretch that has no room, if there is one, and then on the rest.
  void for_each_stretch(const std::function<void(std::vector<tile::Sweep>)>& body);
  tile::Tile fold_across_team(tile::Reducer reducer, const tile::Tile& own) const;

  const Space& space_;
  const LineSchedule& s_;
  const tile::Region& piece_;
  tile::Block at_;    // One position along the reduced axes; or with the lines in registers, all of the share.
  tile::Block ends_;  // Always one, and no lanes along them.
  tile::Index member_;
  tile::Region share_;  // Without what is left out of the room.
  std::optional<tile::Sweep> left_out_;
  int passes_ = 0;
  bool is_left_out_ = false;
};

/// Runs `body` for each block of lines. On a CPU it needs `room_bytes` of workspace.
void for_each_line(const Space& space, const LineSchedule& schedule, const std::function<void(Lines&)>& body);

/// Adds that kernel, and the scratch memory that it needs, to a plan.
void add_lines(Plan::State& plan, const Target& target, std::string_view name, const Space& space,
               LineSchedule schedule, const std::function<void(Lines&)>& body);
/// The same with `schedule_whole_lines`, and with another schedule for the calls that would leave its lanes empty.
void add_whole_lines(Plan::State& plan, const Target& target, std::string_view name, const Space& space,
                     const LineWork& work, const std::function<void(Lines&)>& body);

}  // namespace kiln::ops
