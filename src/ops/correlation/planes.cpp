// With few channels, lanes lie along the pixels. Each channel of both images is copied to one long line, with zeros
// between its rows and a line for each phase of the strides. A tap is then a shift, and its sum a dot product.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "ops/correlation/correlation.hpp"

namespace kiln::ops {
namespace {

/// Each takes a kernel to copy.
constexpr double most_planes = 16;
/// So much of each line stays in the caches for all the taps.
constexpr int64_t longest_part = 2048;
/// About what the last cache holds.
constexpr int64_t most_near_bytes = int64_t{32} << 20;

/// Along one axis, tap t reads plane t % `planes`, after t / `planes` shifts.
struct Phases {
  explicit Phases(const Slide& slide)
      : planes(std::min(slide.taps, slide.stride / std::gcd(slide.stride, slide.dilation))),
        shifts(ceil_div(slide.taps, planes)),
        shift(planes * slide.dilation / slide.stride),
        slots(slide.output + (shifts - 1) * shift) {}

  int64_t planes, shifts;
  int64_t shift, slots;  ///< In positions of a plane.
};

using AllPhases = std::array<Phases, 3>;

AllPhases phases_of(const Correlation& c) { return {Phases(c.slides[0]), Phases(c.slides[1]), Phases(c.slides[2])}; }

int64_t product_of(const AllPhases& phases, int64_t Phases::* member) {
  return phases[0].*member * phases[1].*member * phases[2].*member;
}

/// One plane of groups x channels x planes x positions, as an image.
Placed plane_as_image(const Placed& lines, int64_t plane, int64_t batch, const AllPhases& phases) {
  const auto& [deep, high, wide] = phases;
  const Dims strides = lines.strides();
  return lines.narrowed(2, plane, 1)
      .strided({batch, lines.dims()[0], lines.dims()[1], deep.slots, high.slots, wide.slots},
               {product_of(phases, &Phases::slots), strides[0], strides[1], high.slots * wide.slots, wide.slots, 1});
}

void copy_plane(Sequence& s, const Correlation& c, const AllPhases& phases, int64_t plane, const Placed& lines) {
  Placed from = c.image;
  Placed to = plane_as_image(lines, plane, c.batch(), phases);
  for (int which = 2; which >= 0; plane /= phases[which--].planes) {
    const Slide& slide = c.slides[which];
    const int64_t start = plane % phases[which].planes * slide.dilation - slide.before;
    const auto slots_before = [&](int64_t position) {
      return std::min(ceil_div(std::max<int64_t>(position - start, 0), slide.stride), phases[which].slots);
    };
    const int64_t first = slots_before(0);
    const int64_t count = slots_before(slide.input) - first;
    if (count == 0) return;
    to = to.narrowed(3 + which, first, count);
    from = from.narrowed(3 + which, start + first * slide.stride, count);
    Dims strides = from.strides();
    strides[3 + which] *= slide.stride;
    from = from.strided(from.dims(), std::move(strides));
  }
  s.copy(from, to);
}

}  // namespace

bool suits_planes(const Correlation& c, const Target& target) {
  double planes = 1;
  double waste = 1;
  for (const Slide& slide : c.slides) {
    planes *= static_cast<double>(Phases(slide).planes);
    waste *= static_cast<double>(Phases(slide).slots) / static_cast<double>(slide.output);
  }
  if (target.is_gpu() || planes > most_planes || waste > target.lanes) return false;
  // With a stride, each element is copied by itself.
  const bool is_dense = c.slides[2].stride == 1;
  if (is_depthwise(c)) return is_dense && 2 * c.groups() <= target.lanes;
  const int64_t outputs = c.output_channels();
  if (outputs <= target.lanes && c.input_channels() * outputs <= 2 * target.lanes) return true;
  // Many inputs fill the other kernel's lanes, but it copies them for each tap. That costs less than a trip to memory.
  const bool stays_near = c.image.tensor.elements() <= most_near_bytes / size_of(f32);
  return is_dense && c.slides[2].taps > 1 && 4 * outputs <= target.lanes && waste < 2 && stays_near;
}

void correlate_by_planes(Sequence& s, const Correlation& c) {
  const AllPhases phases = phases_of(c);
  const auto& [deep, high, wide] = phases;
  const int64_t used = c.batch() * product_of(phases, &Phases::slots);
  // Each part has a sum for every tap, which must not take more room than the lines do.
  const int64_t taps = c.slides[0].taps * c.slides[1].taps * c.slides[2].taps;
  const int64_t part = even_piece(used, std::max(longest_part, taps), s.target().lanes);
  const int64_t parts = ceil_div(used, part);
  const std::array shifts{deep.shift * high.slots * wide.slots, high.shift * wide.slots, wide.shift};
  int64_t length = parts * part;
  for (int which = 0; which < 3; ++which) length += (phases[which].shifts - 1) * shifts[which];
  // An odd number of cache lines keeps the channels out of each other's sets.
  const int64_t line = s.target().cache_line / size_of(f32);
  length = (ceil_div(length, line) | 1) * line;

  const int64_t planes = product_of(phases, &Phases::planes);
  const int64_t of_image = c.input_channels() * planes;
  const Placed lines = s.reserve({f32, {c.groups(), of_image + c.output_channels(), length}});
  const Placed image = lines.narrowed(1, 0, of_image).split(1, c.input_channels());
  const Placed outputs = lines.narrowed(1, of_image, c.output_channels()).with_axes(2);
  s.clear(lines);
  for (int64_t plane = 0; plane < planes; ++plane) copy_plane(s, c, phases, plane, image);
  const Placed padded = plane_as_image(outputs, 0, c.batch(), phases);
  s.copy(c.outputs, padded.strided(c.outputs.dims(), padded.strides()));

  // A plane's last shift may serve taps that the kernel lacks.
  Dims dims{parts, c.groups(), c.output_channels(), c.input_channels()};
  for (const Phases& own : phases) dims.push_back(own.shifts * own.planes);
  Placed sums = s.reserve({f32, dims});
  // The batches of the product are the parts, the groups, the inputs, and then the shifts and planes but for the last.
  const int64_t group = lines.strides()[0];
  s.multiply(
      outputs.strided({parts, c.groups(), 1, 1, 1, 1, 1, 1, c.output_channels(), part},
                      {part, group, 0, 0, 0, 0, 0, 0, length, 1}),
      image.strided({parts, c.groups(), c.input_channels(), deep.shifts, deep.planes, high.shifts, high.planes,
                     wide.planes, part, wide.shifts},
                    {part, group, planes * length, shifts[0], high.planes * wide.planes * length, shifts[1],
                     wide.planes * length, length, 1, shifts[2]}),
      sums.split(6, wide.shifts).split(5, high.shifts).split(4, deep.shifts).permuted({0, 1, 3, 4, 5, 6, 7, 9, 2, 8}));
  for (int which = 0; which < 3; ++which) sums = sums.narrowed(4 + which, 0, c.slides[which].taps);
  add_up_parts(s, sums, c.result);
}

}  // namespace kiln::ops
