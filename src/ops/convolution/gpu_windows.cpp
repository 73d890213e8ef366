#include "ops/convolution/gpu_windows.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "kiln/tile/control.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;

constexpr int patch_side = GpuProduct::patch_side;
static_assert(patch_side == pattern_rows && patch_side * patch_side == slab_rows);

/// The source or the destination, with its channels, its spatial axes fastest first, and its images; unless the copy
/// engine cannot address it.
std::optional<ir::TensorMap> map_of_images(const GpuProduct& product, int slot) {
  const Space& whole = product.whole();
  const Space::Operand& images = whole.operand(slot);
  const Convolution& c = product.problem().convolution;
  const Dims& dims = (slot == slot::src ? c.src : c.dst).dims;
  const int size = size_in_bits(images.type) / 8;
  if (size == 0 || size > 4 || !images.ties.empty() || dims[1] > ir::TensorMap::longest) return std::nullopt;
  if (images.home.offset % wide_alignment != 0 || !images.home.shifts.empty()) return std::nullopt;
  // Nothing promises that a store stops in the middle of 16 bytes.
  if (slot == slot::dst && dims[1] * size % wide_alignment != 0) return std::nullopt;
  const int channels = slot == slot::src ? axis::input_channel : axis::output_channel;
  if (joint_stride(whole, slot, std::array{axis::group, channels}) != 1) return std::nullopt;

  ir::TensorMap map{.slot = images.home.slot,
                    .offset = images.home.offset,
                    .element_bytes = size,
                    .rank = 1,
                    .extents = {ir::Product{dims[1]}}};
  const auto add = [&](int axis, const Size& extent) {
    const std::vector<Space::Digit> digits = whole.digits(slot, axis);
    return (extent == 1 || digits.size() == 1) && add_axis(map, extent, digits.empty() ? 0 : digits[0].stride);
  };
  for (int which = product.problem().spatial_axes() - 1; which >= 0; --which) {
    if (!add(Problem::output_axis(which), dims[2 + which])) return std::nullopt;
  }
  return add(axis::batch, whole[axis::batch].extent) ? std::optional(map) : std::nullopt;
}

/// How far past the source's last position the last window starts.
int64_t beyond(const Walk& walk) { return walk.first + (walk.outputs - 1) * walk.stride - (walk.whole.input - 1); }

bool suits_copy_engine(const Walk& walk, int spatial_axes) {
  constexpr int longest_stride = 8;
  // The axes share 16 bits, for each of these numbers.
  const int64_t range = int64_t{1} << (16 / spatial_axes);
  const auto fits = [&](int64_t corner) { return corner >= -range / 2 && corner < range / 2; };
  return walk.stride <= longest_stride && fits(walk.first) && fits(beyond(walk)) && walk.reach < range;
}

/// Runs `body` for each tap of the phases from that axis on, with the taps along all the axes.
void for_each_tap(std::span<const Walk::Phase> phases, const std::vector<Index>& outer,
                  const std::function<void(const std::vector<Index>&)>& body) {
  if (outer.size() == phases.size()) return body(outer);
  loop(phases[outer.size()].taps, [&](const Index& tap) {
    std::vector<Index> taps = outer;
    taps.push_back(tap);
    for_each_tap(phases, taps, body);
  });
}

/// The weights for a tile, and for those taps of its phases.
Lines weights_at(const GpuProduct& product, const Block& corner, std::span<const Index> taps) {
  const std::vector<Walk::Phase> phases = product.phases_at(corner);
  Index matrix = 0;
  for (size_t which = 0; which < taps.size(); ++which) {
    const Walk& walk = product.walks()[which];
    matrix = matrix * walk.whole.taps + phases[which].first_tap + taps[which] * walk.tap_step;
  }
  const bool is_grouped = product.space().stride(slot::weights, axis::group) != 0;
  return {corner[GpuProduct::columns].origin, {is_grouped ? corner[axis::group].origin : 0, matrix}};
}

void pass_over_taps(const GpuProduct& product, const Block& corner, const Pass& pass) {
  const std::vector<Walk::Phase> phases = product.phases_at(corner);
  const GpuProduct::Pixel pixel = product.pixel_at(corner[GpuProduct::rows].origin);
  for_each_tap(phases, {}, [&](const std::vector<Index>& taps) {
    Taps src{.channel = corner[axis::group].origin * product.problem().inputs, .image = pixel.image};
    for (size_t which = 0; which < taps.size(); ++which) {
      const Walk& walk = product.walks()[which];
      src.window[taps.size() - 1 - which] = walk.first + pixel.output[which] * walk.stride;
      src.tap[taps.size() - 1 - which] = phases[which].start - walk.first + taps[which] * walk.dilation;
    }
    pass(src, {weights_at(product, corner, taps)});
  });
}

void pass_over_patches(const GpuProduct& product, const Block& corner, const Pass& pass) {
  const Walk& down = product.walks()[0];
  const Walk& across = product.walks()[1];
  const Range& rows = corner[GpuProduct::rows];
  loop(across.taps, [&](const Index& tap) {
    Patches patches;
    for (int row = 0; row < rows.size; row += slab_rows) {
      const auto [image, output] = product.pixel_at(rows.origin + row);
      patches.push_back({0, across.first + output[1] + tap * across.dilation, down.first + output[0], image});
    }
    std::vector<Lines> weights;
    while (std::ssize(weights) < down.taps)
      weights.push_back(weights_at(product, corner, std::array<Index, 2>{std::ssize(weights), tap}));
    pass(patches, weights);
  });
}

void fetch_taps(PipelineFeed& feed, const GpuProduct& product) {
  for (const Walk& walk : std::views::reverse(product.walks())) {
    feed.src.map.walks.push_back(
        {static_cast<int>(walk.first), static_cast<int>(beyond(walk)), static_cast<int>(walk.stride)});
  }
  feed.mean_passes =
      static_cast<double>(product.problem().taps()) / static_cast<double>(product.space().extent(GpuProduct::phases));
  feed.passes = [&product](const Block& corner) { return product.taps_at(corner); };
  feed.for_each_pass = std::bind_front(pass_over_taps, std::cref(product));
}

void move_patches(PipelineFeed& feed, const GpuProduct& product) {
  const Walk& down = product.walks()[0];
  const int64_t passes = product.walks()[1].taps;
  feed.src.shared_taps = static_cast<int>(down.taps);
  feed.src.tap_lines = static_cast<int>(down.dilation) * patch_side;
  feed.src.map.box_planes = feed.src.lines_for_slab() / patch_side;
  feed.mean_passes = static_cast<double>(passes);
  feed.passes = [passes](const Block&) { return passes; };
  feed.for_each_pass = std::bind_front(pass_over_patches, std::cref(product));
  if (std::optional<ir::TensorMap> map = map_of_images(product, slot::dst)) {
    map->box_planes = strip_rows / patch_side;
    feed.dst = Matrices{.map = *std::move(map)};
  }
  feed.place_in_dst = [&product](const Block& at) {
    const auto [image, output] = product.pixel_at(at[GpuProduct::rows].origin);
    return Coordinates{at[GpuProduct::columns].origin, output[1], output[0], image};
  };
}

}  // namespace

bool suits_patches(const Problem& problem) {
  const std::vector<Walk> walks = walks_of(problem);
  return walks.size() == 2 && problem.groups == 1 && walks[0].taps > 1 && walks[0].reach <= patch_side &&
         std::ranges::all_of(problem.slides, [](const Slide& slide) { return slide.stride == 1; });
}

std::string why_not_windows(const GpuProduct& product) {
  const Problem& problem = product.problem();
  if (!map_of_images(product, slot::src)) return "src is not channels-last, with its pixels at multiples of 16 bytes";
  const int64_t bytes = problem.inputs * size_of(problem.convolution.src.type);
  if (bytes < instruction_bytes) return "the channels are so few that it is faster to take several taps at once";
  // Zeros fill a box past the last channel, but another group's channels must not be multiplied.
  if (problem.groups > 1 && bytes % (bytes < box_bytes ? instruction_bytes : box_bytes) != 0)
    return "a group's channels do not fill whole steps of the depth";
  for (const Walk& walk : product.walks()) {
    if (!walk.is_dense()) return "some outputs have no tap";
    if (!suits_copy_engine(walk, problem.spatial_axes())) return "the stride, the padding or the kernel is too large";
  }
  return "";
}

std::optional<PipelineFeed> feed_of_windows(const GpuProduct& product) {
  const Problem& problem = product.problem();
  std::vector<int> tap_axes(problem.spatial_axes());
  std::iota(tap_axes.begin(), tap_axes.end(), problem.tap_axis(0));
  const std::optional<Size> tap_stride = joint_stride(product.whole(), slot::weights, tap_axes);
  std::optional<Matrices> weights = matrices_in(product.space(), slot::weights);
  const std::optional<ir::TensorMap> images = map_of_images(product, slot::src);
  if (!images || !weights || !tap_stride || !add_axis(weights->map, problem.taps(), *tap_stride)) return std::nullopt;

  const Space& space = product.space();
  const Matrices src{.map = *images,
                     .type = space.type(slot::src),
                     .most_lines = space.extent(GpuProduct::rows),
                     .length = problem.inputs};
  PipelineFeed feed = plain_feed(space, src, *weights);
  product.form() == GpuProduct::Form::patches ? move_patches(feed, product) : fetch_taps(feed, product);
  return feed;
}

}  // namespace kiln::ops::convolution
