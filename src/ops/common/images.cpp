#include "ops/common/images.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"

namespace kiln::ops {
namespace {

// With these, no position overflows.
constexpr int64_t largest_step = int64_t{1} << 20;
constexpr int64_t longest_axis = int64_t{1} << 40;

void check_list(std::string_view operation, std::string_view name, std::span<const int64_t> list, const Tensor& src,
                int64_t least, int64_t most) {
  if (std::ssize(list) != src.rank() - 2) {
    reject("{}: {} has {} entries, but src is {}; it needs one for each of the {} spatial axes", operation, name,
           list.size(), to_string(src.dims), src.rank() - 2);
  }
  if (std::ranges::any_of(list, [&](int64_t entry) { return entry < least || entry > most; }))
    reject("{}: {} is {}; each entry must be from {} to {}", operation, name, to_string(list), least, most);
}

int64_t count_outputs(const Slide& s, Fit fit) {
  if (fit == Fit::transposed) return (s.input - 1) * s.stride + s.span() - s.before - s.after;
  const int64_t room = s.input + s.before + s.after - s.span();
  if (fit == Fit::floor) return room < 0 ? 0 : room / s.stride + 1;
  if (room <= -s.stride) return 0;
  const int64_t last = (room + s.stride - 1) / s.stride;
  return last * s.stride > room && last * s.stride >= s.before + s.input ? last : last + 1;
}

}  // namespace

void check_image(std::string_view operation, std::string_view name, const Tensor& image, int least_axes) {
  check_tensor(operation, name, image);
  if (image.rank() < 2 + least_axes || image.rank() > 5) {
    reject("{}: {} has rank {}; it must be batch x channels x {} to 3 spatial axes", operation, name, image.rank(),
           least_axes);
  }
  if (std::ranges::count(std::span(image.dims).subspan(1), run_time) > 0) {
    fail(Error::Kind::unimplemented, "{}: {} is {}; only the batch may be a run-time dimension", operation, name,
         to_string(image.dims));
  }
  if (std::ranges::any_of(std::span(image.dims).subspan(2), [](int64_t dim) { return dim > longest_axis; }))
    reject("{}: {} is {}; no spatial axis may be longer than 2^40", operation, name, to_string(image.dims));
}

std::vector<Slide> slides_of(std::string_view operation, const Tensor& src, std::span<const int64_t> kernel,
                             const Geometry& geometry, Fit fit) {
  check_list(operation, "the kernel", kernel, src, 1, longest_axis);
  const auto list = [&](std::string_view name, const Dims& given, const Dims& usual, int64_t least, int64_t most) {
    if (!given.empty()) check_list(operation, name, given, src, least, most);
    return given.empty() ? usual : given;
  };
  const Dims strides = list("strides", geometry.strides, Dims(kernel.size(), 1), 1, largest_step);
  const Dims dilations = list("dilations", geometry.dilations, Dims(kernel.size(), 1), 1, largest_step);
  const Dims before = list("padding", geometry.padding, Dims(kernel.size(), 0), -longest_axis, longest_axis);
  const Dims after = list("padding_after", geometry.padding_after, before, -longest_axis, longest_axis);

  std::vector<Slide> slides;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    Slide s{src.dims[axis + 2], 0, kernel[axis], strides[axis], dilations[axis], before[axis], after[axis]};
    s.output = count_outputs(s, fit);
    if (s.output < 1) {
      reject(
          "{}: there is no output along spatial axis {}, where src has {} positions, the kernel spans {}, the stride "
          "is "
          "{}, and the padding is {} and {}",
          operation, axis, s.input, s.span(), s.stride, s.before, s.after);
    }
    slides.push_back(s);
  }
  return slides;
}

Dims image_dims(int64_t batch, int64_t channels, std::span<const Slide> slides) {
  Dims dims{batch, channels};
  for (const Slide& slide : slides) dims.push_back(slide.output);
  return dims;
}

void check_image_dst(std::string_view operation, const Tensor& dst, const Dims& wanted) {
  check_tensor(operation, "dst", dst);
  if (dst.dims != wanted)
    reject("{}: dst is {}, but src and the geometry make it {}", operation, to_string(dst.dims), to_string(wanted));
  check_no_self_overlap(operation, "dst", dst);
}

void choose_image_layouts(Tensor& src, Tensor& dst) {
  if (src.layout.is_any() && dst.layout.is_any()) {
    std::vector<int> order = first_axes(src.rank());
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    src.layout = Layout::blocked(order);
  }
  for (const auto& [image, model] : {std::pair(&src, &dst), std::pair(&dst, &src)}) {
    if (image->layout.is_any() && !model->layout.blocks().empty()) image->layout = model->layout;
    *image = laid_out_like(*image, *model);
  }
}

void bind_batch(Plan::State& plan, const std::function<int(double results)>& threads) {
  const Tensor& src = plan.tensor(Role::src).value();
  const Tensor& dst = plan.tensor(Role::dst).value();
  // Padding gives even an empty image results.
  slot::Set unread = std::ranges::count(src.dims, 0) > 0 ? slot::bit(slot::src) : 0;
  if (src.dims[1] == 0) unread |= slot::bit(slot::weights);
  const auto workload = [=](int64_t results) {
    return results == 0 ? Workload{} : Workload{threads(static_cast<double>(results)), unread};
  };
  if (!src.has_run_time_dims()) {
    plan.workload = workload(dst.elements());
    return;
  }
  plan.bind_dims = [operation = plan.operation, src, dst, workload](const Arguments& call, Parameters& parameters) {
    const std::span<int64_t> dims = std::span(parameters).subspan(slot::dim(Role::dst, 0), dst.dims.size());
    std::ranges::copy(dst.dims, dims.begin());
    dims[0] = bind_dims(operation, Role::src, src, call.src_dims, parameters)[0];
    return workload(check_bound_dst(operation, dst, dims));
  };
}

}  // namespace kiln::ops
