#include "drivers/driver.hpp"

#include <algorithm>

#include "input/attributes.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view benchdnn_drivers =
    "binary bnorm brgemm concat conv deconv eltwise gnorm graph ip lnorm lrn matmul pool prelu reduction reorder "
    "resampling rnn sdpa self shuffle softmax sum zeropad";

/// Where a post-op keeps its tensors, in the order of their buffers.
std::vector<Tensor*> tensors_of(PostOp& op) {
  if (auto* binary = std::get_if<Binary>(&op)) return {&binary->operand};
  if (auto* select = std::get_if<Select>(&op)) return {&select->otherwise, &select->condition};
  if (auto* prelu = std::get_if<Prelu>(&op)) return {&prelu->slope};
  return {};
}

Dropout add_dropout(Problem& problem, const Case& bench_case, const Tensor& dst, uint32_t withheld) {
  std::vector<std::string> fields = split(bench_case["attr-dropout"], ':');
  const std::vector<std::string> usual{"", "0", "any", "0"};
  while (fields.size() < usual.size()) fields.push_back(usual[fields.size()]);
  Dropout dropout{parse_real(fields[0])};
  problem.dropout = dropout.probability;
  const std::array numbers{parse_integer(fields[1], INT64_MIN), parse_integer(fields[3])};
  problem.operands.push_back({Slot::dropout_seed, dropout.seed_and_offset,
                              [numbers](int64_t which, Random&) { return static_cast<double>(numbers.at(which)); }});
  if (fields[2] == "undef") return dropout;
  const Tensor mask = make_tensor("u8", dst.dims, fields[2]);
  problem.operands.push_back({Slot::dropout_mask, mask});
  dropout.mask = withhold_dims(mask, withheld);
  return dropout;
}

}  // namespace

const std::vector<Driver>& drivers() {
  static const std::vector<Driver> all = {
      binary_driver(),     batch_norm_driver(), concat_driver(),        convolution_driver(), deconvolution_driver(),
      eltwise_driver(),    group_norm_driver(), inner_product_driver(), layer_norm_driver(),  response_norm_driver(),
      matmul_driver(),     pooling_driver(),    prelu_driver(),         reduction_driver(),   reorder_driver(),
      resampling_driver(), recurrent_driver(),  attention_driver(),     shuffle_driver(),     softmax_driver(),
      sum_driver()};
  return all;
}

const Driver* find_driver(std::string_view name) {
  std::string known;
  for (const Driver& driver : drivers()) {
    if (driver.name == name) return &driver;
    known += fmt::format(" --{}", driver.name);
  }
  if (is_one_of(name, benchdnn_drivers))
    throw UsageError(fmt::format("Kiln does not implement this driver; it has{}", known));
  return nullptr;
}

void require_defaults(const Case& bench_case, std::string_view options) {
  for (const std::string& option : split(options, ' ')) {
    if (bench_case.is_default(option)) continue;
    throw Error(Error::Kind::unimplemented, fmt::format("Kiln has no --{} for this primitive", option));
  }
}

void require_full_precision(const Case& bench_case) {
  // --attr-fpmath and the other accumulation modes only permit less precision, so full precision satisfies them.
  require_defaults(bench_case, "attr-precomputed-reductions");
  if (is_one_of(bench_case["attr-acc-mode"], "s32 f16")) require_defaults(bench_case, "attr-acc-mode");
}

PostOps add_outputs(Problem& problem, const Case& bench_case, Purpose purpose, const Tensor& dst, uint32_t withheld) {
  PostOps post_ops;
  Fill old_dst;
  if (!bench_case.is_default("attr-dropout")) post_ops.emplace_back(add_dropout(problem, bench_case, dst, withheld));
  size_t operand_count = std::ranges::count_if(problem.operands, [](const Operand& operand) {
    return operand.slot == Slot::post_op || operand.slot == Slot::dropout_seed || operand.slot == Slot::dropout_mask;
  });
  for (const PostOpEntry& entry : parse_post_ops(bench_case["attr-post-ops"])) {
    if (!entry.op) throw Error(Error::Kind::unimplemented, "only a convolution can have a dw post-op, and only one");
    PostOp& op = post_ops.emplace_back(*entry.op);
    if (auto* sum = std::get_if<Accumulate>(&op)) {
      if (!entry.sum_type.empty()) problem.sum_type = sum->type = type_named(entry.sum_type);
      old_dst = operand_fill(problem.sum_type.value_or(dst.type));
    }
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      const PostOpInput& input = entry.inputs[i];
      const Tensor tensor = make_tensor(input.type, masked_dims(dst.dims, input.mask), input.tag, input.strides);
      const bool is_condition = std::holds_alternative<Select>(op) && i == 1;
      problem.operands.push_back(
          {Slot::post_op, tensor, is_condition ? condition_fill(purpose) : operand_fill(tensor.type), operand_count++});
      *tensors_of(op)[i] = withhold_dims(tensor, withheld & input.mask);
    }
  }
  problem.operands.push_back({Slot::dst, dst, old_dst});
  return post_ops;
}

}  // namespace kiln::bench
