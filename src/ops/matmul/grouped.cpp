// A grouped matmul is the kernel for one expert's product, with a run-time M, inside a loop over the experts. The host
// never sees the routing.
#include <algorithm>
#include <limits>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ir/inlining.hpp"
#include "kiln/matmul.hpp"
#include "kiln/tile/control.hpp"

#include "ops/common/candidates.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/common/threads.hpp"
#include "ops/matmul/checks.hpp"
#include "ops/matmul/one_expert.hpp"
#include "tile/fold.hpp"
#include "tile/shuffles.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;
using matmul::Composition;
using matmul::Problem;

constexpr std::string_view grouped_operation = "grouped matmul";
constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();

void check_grouped(const GroupedMatmul& grouped) {
  const auto& [src, weights, bias, dst, post_ops, quantization, numerics] = grouped;
  check_tensor(grouped_operation, "src", src);
  check_tensor(grouped_operation, "weights", weights);
  check_tensor(grouped_operation, "dst", dst);
  if (src.rank() != 2 || weights.rank() != 3 || src.dims[1] != weights.dims[1]) {
    reject("grouped matmul: src is {} and weights is {}; they must be MxK and GxKxN", to_string(src.dims),
           to_string(weights.dims));
  }
  if (weights.has_run_time_dims()) {
    fail(Error::Kind::unimplemented, "grouped matmul: weights is {}; only M may be a run-time dimension",
         to_string(weights.dims));
  }
  if (const Dims expected{src.dims[0], weights.dims[2]}; dst.dims != expected) {
    reject("grouped matmul: dst is {}, but src is {} and weights is {}; it must be {}", to_string(dst.dims),
           to_string(src.dims), to_string(weights.dims), to_string(expected));
  }
  check_no_self_overlap(grouped_operation, "dst", dst);
  if (bias) {
    check_tensor(grouped_operation, "bias", *bias);
    const Dims full{weights.dims[0], weights.dims[2]};
    if (!std::ranges::equal(bias->dims, full, [](int64_t own, int64_t all) { return own == all || own == 1; })) {
      reject("grouped matmul: bias is {}, but weights is {}; it must be {}, with 1 for any axis that shares one value",
             to_string(bias->dims), to_string(weights.dims), to_string(full));
    }
  }
  if (std::ranges::any_of(post_ops, [](const PostOp& op) { return std::holds_alternative<Dropout>(op); }))
    fail(Error::Kind::unimplemented, "{}: a post-op is a dropout; apply it in a call of its own", grouped_operation);
  matmul::check_attributes(grouped_operation, {src, weights, {}, dst, post_ops, quantization, numerics}, 1,
                           std::array{1});
  if (quantization.dst_scale_rule != ScaleRule::given) {
    const Layout& layout = quantization.dst_scales.value().tensor.layout;
    if (block_product(layout, 0) > 1) {
      fail(Error::Kind::unimplemented,
           "grouped matmul: the layout of dst_scales is {}; computed ones need one with no blocks of rows",
           to_string(layout));
    }
  }
}

/// The experts that one launch serves: those with from `least` to `most` rows.
struct Served {
  int64_t experts;
  Size all_rows;
  int64_t least, most;
};

/// Runs one expert's program. Its first piece of work would always fall to the same group, so the groups are turned:
/// by the golden ratio for each `earlier` expert, which spreads any number of them evenly.
void run_for_expert(const ir::Program& program, const Index& expert, const Index& first_row, const Index& rows,
                    const Index& earlier) {
  const bool is_gpu = target().is_gpu();
  const Index block = is_gpu ? block_position(0) : group();
  const Index blocks = is_gpu ? block_count(0) : groups();
  const Index ahead = block + earlier * 40503 % 65536 * blocks / 65536;
  const Index turned = select(ahead < blocks, ahead, ahead - blocks);
  const ir::Id own_block = turned.value();
  const ir::Id own_group = is_gpu ? (group() + (turned - block) * (groups() / blocks)).value() : own_block;
  const std::array found{expert.value(), first_row.value(), rows.value()};
  ir::inline_program(builder(), program, [&](const ir::Node& node) {
    if (node.op == ir::Op::group) return own_group;
    if (node.op == ir::Op::block_position && node.immediate == 0) return own_block;
    return node.op == ir::Op::parameter && node.immediate >= slot::expert ? found[node.immediate - slot::expert]
                                                                          : ir::none;
  });
  // The next expert reuses the block's shared memory.
  if (uses(program, ir::Op::block_sync)) perform(ir::Op::block_sync);
}

/// How many experts in a row, from `first`, have no end past `done`; but no more than the lanes.
Index count_empty(const View& ends, const Index& first, int64_t experts, const Index& done) {
  // Without warps, lanes cannot meet unless their group is the whole thread block.
  if (target().is_gpu() && !target().has_warps) return 1;
  const int lanes = target().lanes;
  const Index count = min(experts - first, lanes);
  const Block next = Block(1, 0).with(0, {first, lanes, count, count});
  const Tile has_rows = next.inside() & (ends.load(next) > to_tile(done));
  return to_index(reduce(Reducer::minimum, select(has_rows, lane_numbers().as(next.layout()), lanes), 0));
}

/// Gives `body` the number, the first row and the end of each expert that has rows. Returns the last end. Whatever the
/// caller's ends are, these lie inside the tensors and do not overlap.
Index for_each_expert(int64_t experts, const Size& all_rows,
                      const std::function<void(const Index&, const Index&, const Index&)>& body) {
  const View ends(buffer(slot::group_ends), s32, {{0, 0, 1}});
  IndexVar expert(0);
  IndexVar done(0);
  while_([&] { return expert.get() < experts && done.get() < all_rows.index(); },
         [&] {
           const Index given = to_index(ends.load(Block(1, no_axis).with(0, {.origin = expert})));
           const Index end = min(given, all_rows.index());
           // Every group does this, and while a model decodes nearly all experts are empty.
           if_(end <= done, [&] { expert += count_empty(ends, expert, experts, done); });
           else_([&] {
             if (body) body(expert, done, end);
             done = end;
             expert += 1;
           });
         });
  return done;
}

void run_for_served(const ir::Program& program, const Served& served) {
  IndexVar earlier(0);
  for_each_expert(served.experts, served.all_rows, [&](const Index& expert, const Index& first, const Index& end) {
    if_(end - first >= served.least && end - first <= served.most, [&] {
      run_for_expert(program, expert, first, end - first, earlier);
      earlier += 1;
    });
  });
}

/// Adds the kernel that main loop `best` or a later one has for experts of that many rows.
void add_launch(Plan::State& plan, Problem problem, size_t best, const Served& served, int64_t usual_rows,
                const Target& target) {
  problem.space = problem.space.assuming(dot_axes(problem.space).rows, usual_rows);
  const std::vector<Offer> offers = matmul::main_loop_offers(std::move(problem), target);
  const auto around = [&](const ir::Program& program) {
    expect(program.thread_block.maps.empty(), "the host describes no tensor whose place only the kernel knows");
    run_for_served(program, served);
  };
  // Experts run at the same time, so none can have launches that pass anything on.
  const auto adds_one_launch = [&](const Offer& offer) {
    if (!offer.why_not.empty()) return false;
    Plan::State tried = plan;
    matmul::enclosed(offer.add_kernels, around)(tried);
    if (tried.launches.size() != plan.launches.size() + 1) return false;
    plan = std::move(tried);
    return true;
  };
  expect(std::ranges::any_of(std::span(offers).subspan(best), adds_one_launch), "the last main loop is one kernel");

  if (const std::optional<ir::Product> rows = served.all_rows.product(); rows && served.least > 1)
    plan.launches.back().only_for = {*rows, served.least, unbounded};
}

std::vector<Offer> expert_offers(Problem problem, int64_t experts, const Target& target) {
  Space& space = problem.space;
  const int m = dot_axes(space).rows;
  const Size all_rows = space[m].extent;
  space.narrow(m, Size::of(run_time, slot::first_row), Size::of(run_time, slot::rows));
  problem.matmul.src.dims[0] = problem.matmul.dst.dims[0] = run_time;
  // A CPU's kernel for a run-time M has its own branches for few rows. On a GPU each range is a launch.
  std::vector<int64_t> ranges = target.is_gpu() ? std::vector<int64_t>{1, 16, 256} : std::vector<int64_t>{1024};
  const int64_t most = std::max<int64_t>(all_rows.known().value_or(unbounded), 1);
  while (ranges.size() > 1 && ranges[ranges.size() - 2] >= most) ranges.pop_back();
  ranges.back() = std::min(ranges.back(), most);

  Problem largest = problem;
  largest.space = space.assuming(m, ranges.back());
  std::vector<Offer> offers = matmul::main_loop_offers(std::move(largest), target);
  const auto shared = std::make_shared<const Problem>(std::move(problem));
  for (size_t which = 0; which < offers.size(); ++which) {
    offers[which].add_kernels = [=, &target](Plan::State& plan) {
      int64_t least = 1;
      for (const int64_t rows : ranges) {
        const Served served{experts, all_rows, std::exchange(least, rows + 1),
                            rows == ranges.back() ? unbounded : rows};
        add_launch(plan, *shared, which, served, rows, target);
      }
    };
  }
  return offers;
}

/// As if the rows were spread evenly, which reads the most weights.
Workload grouped_workload(const Dims& weights, int64_t rows, const Target& target, int thread_limit) {
  const int64_t busy = std::min(weights[0], rows);
  if (busy == 0) return {};
  const int64_t each = rows / busy;
  return matmul::workload(std::array{each, weights[1]}, std::array{each, weights[2]}, busy * each * weights[2], target,
                          thread_limit);
}

Offers offers_for(GroupedMatmul grouped, const Device& device, const Target& target, int thread_limit) {
  Composition composition(device, target, thread_limit);
  std::vector<Tensor> post_op_inputs;
  const Matmul product = matmul::one_expert(grouped, post_op_inputs, composition, target);
  composition.limit_rows([experts = grouped.weights.dims[0], all_rows = extents_of(grouped.dst, Role::dst)[0]] {
    return for_each_expert(experts, all_rows, {});
  });
  Offers offers = std::move(composition).offers(product, [&](Problem problem, const Target& chip) {
    return expert_offers(std::move(problem), grouped.weights.dims[0], chip);
  });
  Plan::State& plan = offers.plan;
  plan.operation = grouped_operation;
  plan.buffers |= slot::bit(slot::group_ends);
  plan.tensors = {grouped.src, grouped.weights, grouped.bias, grouped.dst};
  plan.post_op_inputs = std::move(post_op_inputs);
  if (!plan.bind_dims) {
    plan.workload = grouped_workload(grouped.weights.dims, grouped.src.dims[0], target, thread_limit);
    return offers;
  }
  plan.bind_dims = [src = grouped.src, dst = grouped.dst, weights = grouped.weights.dims,
                    quantization = grouped.quantization, &target,
                    thread_limit](const Arguments& call, Parameters& parameters) {
    const int64_t rows = bind_dims(grouped_operation, Role::src, src, call.src_dims, parameters)[0];
    parameters[slot::dim(Role::dst, 0)] = rows;
    const std::array dst_dims{rows, weights[2]};
    Quantized::of(slot::src, quantization).check_groups(grouped_operation, std::array{rows, weights[1]});
    Quantized::of(slot::dst, quantization).check_groups(grouped_operation, dst_dims);
    check_bound_dst(grouped_operation, dst, dst_dims);
    return grouped_workload(weights, rows, target, thread_limit);
  };
  return offers;
}

}  // namespace

std::vector<Candidate> ranked(const GroupedMatmul& matmul, const Device& device, const PlanOptions& options) {
  check_grouped(matmul);
  const int threads = thread_limit(grouped_operation, options);
  return rank(ops::matmul::kernels_of(device), device,
              [&](const Target& target) { return offers_for(matmul, device, target, threads); });
}

}  // namespace kiln
