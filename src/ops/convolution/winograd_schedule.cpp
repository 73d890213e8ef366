#include "ops/convolution/winograd_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.hpp"
#include "ops/common/threads.hpp"
#include "tile/dot.hpp"

namespace kiln::ops::convolution {
namespace {

// Cycles for a vector of channels of one patch or kernel, which are mostly those of moving its points to or from L2.
constexpr double src_cycles = 330, weights_cycles = 180, dst_cycles = 200;
constexpr double hidden_weights_cycles = 80;  // Between tiles.
constexpr double transposing_cycles = 6;      // For each vector of a strip.

double real(int64_t number) { return static_cast<double>(number); }

int64_t images(const Problem& problem) {
  const int64_t batch = problem.convolution.src.dims[0];
  return batch == run_time ? 1 : batch;
}

bool has_contiguous_rows(const Tensor& image) {
  const Layout& layout = image.layout;
  if (!layout.strides().empty()) return layout.strides()[3] == 1 && layout.strides()[1] != 1;
  return layout.blocks().empty() && (layout.order().empty() || layout.order().back() == 3);
}

/// `margin` is how many more rows and columns it has than its patches have outputs.
Strip strip_for(const Tensor& image, int64_t channels, int margin, const Target& target) {
  const bool along_row = has_contiguous_rows(image);
  int64_t held = int64_t{along_row ? 1 : 4} * target.lanes;
  while (channels % held != 0) held -= target.lanes;
  const int64_t pixels = target.l1_bytes / 4 / (held * (patch_outputs + margin) * size_of(f32));
  const auto patches = static_cast<int>(std::max<int64_t>(1, (pixels - margin) / patch_outputs));
  return {patches, static_cast<int>(held), along_row,
          patches * patch_outputs + margin + (along_row ? target.lanes : 0)};
}

/// Tries blocks, and keeps the fastest.
class Search {
 public:
  Search(const Problem& problem, const Target& target)
      : problem_(problem),
        target_(target),
        rate_(tile::find_dot(target, f32, f32)->rate),
        panel_(winograd_panel(problem, target)),
        panels_(std::max<int64_t>(1, ceil_div(problem.outputs, panel_))),
        most_rows_(std::min(14, (target.vector_registers - 1) / (panel_ / target.lanes) - 1)),
        patches_(images(problem) * ceil_div(problem.slides[0].output, patch_outputs) *
                 ceil_div(problem.slides[1].output, patch_outputs)) {}

  WinogradSchedule run() {
    const Convolution& c = problem_.convolution;
    const double work = real(problem_.groups) * real(patches_) * real(panels_ * panel_) / target_.lanes *
                        (dst_cycles + real(problem_.inputs) * patch_points / rate_);
    WinogradSchedule s{.panel = panel_, .threads = threads_for(work, problem_.thread_limit)};
    const double pixels = real(patches_) * patch_outputs * patch_outputs;
    const double bytes = pixels * real(problem_.groups * (problem_.inputs + problem_.outputs)) * size_of(f32);
    s.fetches_images = bytes > real(target_.l2_bytes) * s.threads / 2 || c.src.dims[0] == run_time;
    s.dst_strip = strip_for(c.dst, panel_, 0, target_);
    // The stage sets the order of the sums, so it does not depend on the threads. Two slabs take a third of L2 at most.
    const int64_t fitting = target_.l2_bytes / 3 / (int64_t{2} * patch_points * panel_ * size_of(f32));
    s.stage = even_piece(problem_.inputs, std::clamp<int64_t>(fitting, 16, 64), target_.lanes);
    s.src_strip = strip_for(c.src, s.stage, halo, target_);
    // Each length of block once, and no more of them than matter.
    for (int64_t panels = std::min<int64_t>(panels_, 64); panels > 0; panels = panels * 7 / 8) {
      panels = even_piece(panels_, panels);
      s.block_outputs = panels * panel_;
      for (const bool keeps : {false, true}) {
        s.keeps_weights = keeps;
        try_patch_blocks(s);
      }
    }
    if (c.src.dims[0] == run_time) {
      best_.threads = problem_.thread_limit;
      if (!best_.keeps_weights)
        best_.block_patches = std::max(best_.block_patches, round_down(fitting_patches(best_), best_.tile_rows));
    }
    return best_;
  }

 private:
  int64_t stages(const WinogradSchedule& s) const { return std::max<int64_t>(1, ceil_div(problem_.inputs, s.stage)); }

  /// The most that leave a block's points in L2.
  int64_t fitting_patches(const WinogradSchedule& s) const {
    const int64_t room = target_.l2_bytes * 3 / 4 / size_of(f32) / patch_points;
    return (room - s.held_weights * s.stage * panel_) / (s.stage + s.held_sums * panel_);
  }

  void try_patch_blocks(WinogradSchedule s) {
    const int64_t panels = s.block_outputs / panel_;
    s.held_sums = stages(s) > 1 ? panels : 1;
    s.held_weights = s.keeps_weights ? panels * stages(s) : std::min<int64_t>(2, panels * stages(s));
    int64_t most = fitting_patches(s);
    // Some block must be taken, however small the cache.
    const bool is_smallest = panels == 1 && !s.keeps_weights && best_.cycles == HUGE_VAL;
    if (most < std::min<int64_t>(most_rows_ / 2, patches_) && !is_smallest) return;
    // Longer blocks would only push the image out of the cache.
    if (s.keeps_weights) most = std::min<int64_t>(most, most_rows_);
    const int64_t others = problem_.groups * ceil_div(panels_, panels);
    for (int rows = most_rows_; rows >= most_rows_ * 2 / 3; --rows) {
      const int64_t fewest = ceil_div(patches_, most < rows ? std::max<int64_t>(most, 1) : round_down(most, rows));
      for (const int64_t blocks : {fewest, round_up(fewest, s.threads / std::gcd<int64_t>(others, s.threads))}) {
        s.tile_rows = static_cast<int>(even_piece(ceil_div(patches_, blocks), rows));
        const int64_t tiles = ceil_div(patches_, s.tile_rows);
        s.patch_blocks = std::min(blocks, tiles);
        s.block_patches = ceil_div(tiles, s.patch_blocks) * s.tile_rows;
        estimate(s, tiles, real(others) * real(s.patch_blocks));
        if (s.cycles < best_.cycles) best_ = s;
      }
    }
  }

  void estimate(WinogradSchedule& s, int64_t tiles, double tasks) const {
    const double lanes = target_.lanes;
    const double inputs = real(problem_.inputs);
    const double vectors = panel_ / lanes;
    const double sums = s.tile_rows * vectors;
    // A step waits for its products, for its loads, or for the step before; and the loop has its own cost.
    const double step = std::max({sums / rate_, (s.tile_rows + vectors) / 1.5, 4.0}) * 1.05 + 0.3;
    const double tile = patch_points * (inputs * step + real(stages(s)) * (20 + 1.5 * sums));
    const auto transposing = [](const Strip& strip, int rows) {
      return strip.lanes_along_row ? transposing_cycles * patch_outputs * rows : 0;
    };
    const double src = std::ceil(inputs / lanes) * (src_cycles + transposing(s.src_strip, patch_inputs));
    const double dst = vectors * (dst_cycles + transposing(s.dst_strip, patch_outputs));
    const double panels = real(s.block_outputs / panel_);
    // The shorter a block, the less of the weights' cost do its products hide.
    const double hidden = std::max(hidden_weights_cycles, weights_cycles - 5 * real(s.block_patches - 3));
    const double weights = vectors * (panels * inputs * hidden + real(s.stage) * (weights_cycles - hidden));

    const double own_tasks = std::ceil(tasks / s.threads);
    const double own_tiles = std::ceil(own_tasks * real(tiles) / real(s.patch_blocks));
    const double transforms = s.keeps_weights ? std::ceil(own_tasks / real(s.patch_blocks)) : own_tasks;
    s.cycles = own_tiles * (panels * tile + s.tile_rows * (src + panels * dst)) + transforms * weights;
    // Each group transforms its weights anew.
    const double pieces = s.keeps_weights ? std::min(tasks, s.cycles * s.threads / (50 * weights + 1)) : tasks;
    s.groups_per_thread = groups_per_thread(s.cycles * s.threads, pieces, s.threads);
  }

  const Problem& problem_;
  const Target& target_;
  double rate_;
  int panel_;
  int64_t panels_;
  int most_rows_;
  int64_t patches_;
  WinogradSchedule best_{.cycles = HUGE_VAL};
};

}  // namespace

int winograd_panel(const Problem& problem, const Target& target) {
  // A narrow panel has few weights to hold, but one of a single vector needs a load for each product.
  const int64_t vectors = ceil_div(problem.outputs, target.lanes);
  return target.lanes * (vectors <= 1 ? 1 : round_up(vectors, 3) < round_up(vectors, 2) ? 3 : 2);
}

WinogradSchedule schedule_winograd(const Problem& problem, const Target& target) {
  return Search(problem, target).run();
}

bool has_winograd_shape(const Problem& problem) {
  const auto fits = [](const Slide& s) { return s.taps == 3 && s.stride == 1 && s.dilation == 1; };
  return problem.spatial_axes() == 2 && std::ranges::all_of(problem.slides, fits);
}

bool is_too_thin_for_winograd(const Problem& problem) {
  const Convolution& c = problem.convolution;
  return c.src.type == f32 && c.weights.type == f32 && has_winograd_shape(problem) &&
         std::min(problem.inputs, problem.outputs) <= 2;
}

bool winograd_pays(const Problem& problem, const Target& target) {
  double products = real(images(problem)) * real(problem.groups) * real(problem.inputs) * real(problem.outputs);
  for (const Slide& slide : problem.slides) {
    const int64_t before = problem.convolution.transposed ? slide.taps - 1 - slide.before : slide.before;
    int64_t inside = 0;
    for (int64_t first = -before; first < slide.taps - before; ++first)
      inside += std::max<int64_t>(0, std::min(slide.input, first + slide.output) - std::max<int64_t>(first, 0));
    products *= real(inside);
  }
  const double cycles = products / (0.9 * tile::find_dot(target, f32, f32)->rate * target.lanes);
  // The choice changes the bits. With few threads, neither kernel's way of sharing out its work decides it.
  Problem own = problem;
  if (problem.deterministic) own.thread_limit = 1;
  return products > 0 && schedule_winograd(own, target).cycles < cycles / threads_for(cycles, own.thread_limit);
}

}  // namespace kiln::ops::convolution
