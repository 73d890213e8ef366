// A convolution as a product for a GPU's main loops. Its rows are the pixels of all the images, its columns one group's
// output channels, and its depth the taps and the input channels. The left operand is never written out: each block of
// it is gathered from the source.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ops/convolution/problem.hpp"
#include "ops/families/contract_staged.hpp"

namespace kiln::ops::convolution {

/// How windows move along one spatial axis of the source. The outputs of a deconvolution that are a stride apart use
/// the same taps, and are a convolution of their own: a phase. So no product is spent on the gaps between its inputs.
class Walk {
 public:
  Walk(const Slide& slide, bool transposed);

  /// Its tap t of output o reads position `start + o * stride + t * dilation`.
  struct Phase {
    tile::Index taps, start;
    tile::Index first_tap;  ///< In the weights, where the others follow `tap_step` apart.
  };
  Phase phase(const tile::Index& which) const;

  /// Whether every phase has a tap.
  bool is_dense() const { return !transposed_ || (period_ == whole.stride && whole.taps >= period_); }
  /// Whether some of `outputs` lie past the end.
  bool is_ragged() const { return outputs * phases > whole.output; }

  Slide whole;
  int64_t phases = 1;
  int64_t outputs, taps;  ///< The most that a phase has.
  int64_t stride, dilation, tap_step = 1;
  /// No tap of a phase's first output reads before `first`, or more than `reach` further on.
  int64_t first, reach;

 private:
  bool transposed_;
  int64_t period_ = 1;  // Taps this far apart are in one phase.
};

std::vector<Walk> walks_of(const Problem& problem);

/// The one stride of a tensor along axes that are taken as one, slowest first, if it has one.
std::optional<Size> joint_stride(const Space& space, int slot, std::span<const int> axes);

/// Joins what `gather` gives for each of the block's registers along the rows, which have no runs.
tile::Tile gather_rows(const tile::Block& at, const std::function<tile::Tile(const tile::Block&)>& gather);

/// It refers to the problem.
class GpuProduct {
 public:
  /// The axes of `space`. The channels and the groups keep their numbers, which ties name.
  static constexpr int rows = axis::batch, columns = axis::output_channel, depth = axis::input_channel, phases = 4;

  enum class Form : uint8_t {
    all_taps,
    one_tap,  ///< The depth is the channels alone, and the main loop makes a pass for each tap.
    patches,  ///< The same, but the rows go through one small square of pixels after another.
  };
  static constexpr int patch_side = 8;

  /// `whole` is the problem's space.
  GpuProduct(const Problem& problem, Space whole, Form form);
  // The space's courses refer to it.
  GpuProduct(const GpuProduct&) = delete;
  GpuProduct& operator=(const GpuProduct&) = delete;

  Form form() const { return form_; }
  const Problem& problem() const { return problem_; }
  const Space& whole() const { return whole_; }
  const std::vector<Walk>& walks() const { return walks_; }
  /// It does not say where the source's elements are; nor the weights', if they have no one stride along the depth.
  const Space& space() const { return space_; }
  std::array<Grain, 2> grains(const GpuArithmetic& arithmetic) const;
  /// It refers to this.
  GpuAccess access(Finish finish) const;

  // Inside a kernel. Spatial axes are listed slowest first.
  struct Pixel {
    tile::Index image;
    std::array<tile::Index, 3> output;  ///< Among those of its phase.
  };
  Pixel pixel_at(const tile::Index& row) const;
  std::vector<Walk::Phase> phases_at(const tile::Block& at) const;
  /// The product of their counts.
  tile::Index taps_at(const tile::Block& at) const;
  /// The mask of the block's taps that are inside the source. It has one register along the rows.
  tile::Tile taps_inside(const tile::Block& at) const;

 private:
  /// A position along the depth.
  struct Term {
    tile::Index channel;
    std::array<tile::Index, 3> tap;  ///< Among those of its phase.
  };

  void add_operand(Space::Operand operand);
  void follow_rows(Space::Operand& operand) const;
  void follow_depth(Space::Operand& operand) const;
  std::optional<Size> weights_stride() const;

  /// Where a row of that phase lies in the destination, which may be past its end.
  Pixel result_at(const tile::Index& row, const tile::Index& phase) const;
  std::array<tile::Index, 3> split_phase(tile::Index phase) const;
  Term term_at(const tile::Block& at, std::span<const Walk::Phase> own, const tile::Index& position) const;
  tile::View src_view(const tile::Block& at) const;
  tile::View weights_view(const tile::Block& at) const;
  tile::View dst_view(const tile::Block& at) const;

  const Problem& problem_;
  Space whole_;
  std::vector<Walk> walks_;
  Form form_;
  Space space_;
};

}  // namespace kiln::ops::convolution
