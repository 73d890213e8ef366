#include "ops/convolution/gpu_windows.hpp"

#include <algorithm>
#include <numeric>

#include "kiln/tile/control.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;

/// The source with its channels, its spatial axes fastest first, and its images; unless the copy engine cannot address
/// it.
std::optional<ir::TensorMap> map_of_images(const GpuProduct& product) {
  const Space& whole = product.whole();
  const Space::Operand& src = whole.operand(slot::src);
  const Dims& dims = product.problem().convolution.src.dims;
  const int size = size_in_bits(src.type) / 8;
  if (size == 0 || size > 4 || !src.ties.empty() || dims[1] > ir::TensorMap::longest) return std::nullopt;
  if (src.home.offset % wide_alignment != 0 || !src.home.shifts.empty()) return std::nullopt;
  if (joint_stride(whole, slot::src, std::array{axis::group, axis::input_channel}) != 1) return std::nullopt;

  ir::TensorMap map{
      .slot = src.home.slot, .offset = src.home.offset, .element_bytes = size, .rank = 1, .extents = {ir::Product{dims[1]}}};
  const auto add = [&](int axis, const Size& extent) {
    const std::vector<Space::Digit> digits = whole.digits(slot::src, axis);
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

void for_each_pass(const GpuProduct& product, bool are_weights_grouped, const Block& corner, const Pass& pass) {
  const std::vector<Walk::Phase> phases = product.phases_at(corner);
  const GpuProduct::Pixel pixel = product.pixel_at(corner[GpuProduct::rows].origin);
  const Index& group = corner[axis::group].origin;
  for_each_tap(phases, {}, [&](const std::vector<Index>& taps) {
    Taps src{.channel = group * product.problem().inputs, .image = pixel.image};
    Index matrix = 0;
    for (size_t which = 0; which < taps.size(); ++which) {
      const Walk& walk = product.walks()[which];
      src.window[taps.size() - 1 - which] = walk.first + pixel.output[which] * walk.stride;
      src.tap[taps.size() - 1 - which] = phases[which].start - walk.first + taps[which] * walk.dilation;
      matrix = matrix * walk.whole.taps + phases[which].first_tap + taps[which] * walk.tap_step;
    }
    pass(src, {corner[GpuProduct::columns].origin, {are_weights_grouped ? group : 0, matrix}});
  });
}

}  // namespace

std::string why_not_windows(const GpuProduct& product) {
  const Problem& problem = product.problem();
  if (!map_of_images(product)) return "src is not channels-last, with its pixels at multiples of 16 bytes";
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
  std::optional<ir::TensorMap> images = map_of_images(product);
  if (!images || !weights || !tap_stride || !add_axis(weights->map, problem.taps(), *tap_stride)) return std::nullopt;

  for (const Walk& walk : product.walks()) {
    images->walks.insert(images->walks.begin(),
                         {static_cast<int>(walk.first), static_cast<int>(beyond(walk)), static_cast<int>(walk.stride)});
  }
  const Space& space = product.space();
  return PipelineFeed{
      .src = {.map = *images,
              .type = space.type(slot::src),
              .most_lines = space.extent(GpuProduct::rows),
              .length = problem.inputs},
      .weights = *weights,
      .mean_passes = static_cast<double>(problem.taps()) / static_cast<double>(space.extent(GpuProduct::phases)),
      .passes = [&product](const Block& corner) { return product.taps_at(corner); },
      .for_each_pass = std::bind_front(for_each_pass, std::cref(product), weights->is_batched)};
}

}  // namespace kiln::ops::convolution
