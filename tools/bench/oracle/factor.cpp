#include "oracle/factor.hpp"

#include "data/indexing.hpp"
#include "data/numbers.hpp"

namespace kiln::bench {
namespace {

bool varies_along(const std::optional<Coefficients>& coefficients, uint32_t axes) {
  if (!coefficients) return false;
  const Dims& dims = coefficients->tensor.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if ((axes >> axis & 1) != 0 && dims[axis] != 1) return true;
  }
  return false;
}

/// The maths mode covers f32 and all that is dequantised. Small weights may also take a 16-bit source's type.
std::vector<DataType> narrowings_of(const Factor& factor, const Matmul& matmul) {
  const MathMode math = matmul.numerics.math;
  const bool is_small = format_of(factor.type).bits <= 8;
  std::vector<DataType> narrowings;
  for (const auto& [narrow, mode] : {std::pair{bf16, MathMode::bf16}, {f16, MathMode::f16}, {f32, MathMode::tf32}}) {
    // tf32 has the range of bf16 and the precision of f16, so leave for either covers it.
    const bool has_leave = math == mode || math == MathMode::any || (narrow == f32 && math != MathMode::strict);
    const bool is_covered = is_small || factor.type == f32 || factor.type == narrow ||
                            (narrow == f32 && (factor.type == bf16 || factor.type == f16));
    const bool follows_src =
        factor.elements->slot == Slot::weights && is_small && narrow != f32 && matmul.src.type == narrow;
    if ((has_leave && is_covered) || follows_src) narrowings.push_back(narrow);
  }
  return narrowings;
}

DataType sum_type(const Product& product) {
  const Accumulation accumulation = product.described.numerics.accumulation;
  const auto is_whole = [](const Factor& factor) { return is_integer(factor.type) && !factor.has_inner_scales; };
  if (is_whole(product.src) && is_whole(product.weights) && accumulation != Accumulation::f32) return s32;

  const bool is_double = product.src.type == f64 || product.weights.type == f64;
  DataType sums = is_double && accumulation != Accumulation::f32 ? f64 : f32;
  const auto allow = [&](DataType type) {
    const Format& format = format_of(type);
    if (!format.is_integer() && format.bits >= 16 && format.fraction_bits < format_of(sums).fraction_bits) sums = type;
  };
  if (accumulation == Accumulation::f16 || accumulation == Accumulation::any) allow(f16);
  if (accumulation == Accumulation::relaxed || accumulation == Accumulation::any) {
    allow(product.described.src.type);
    allow(product.described.dst.type);
  }
  return sums;
}

std::optional<Matmul> as_matmul(const Description& description) {
  if (const auto* layer = std::get_if<InnerProduct>(&description)) return product_as<Matmul>(*layer);
  if (const auto* grouped = std::get_if<GroupedMatmul>(&description)) return product_as<Matmul>(*grouped);
  if (const auto* convolution = std::get_if<Convolution>(&description)) return product_as<Matmul>(*convolution);
  if (const auto* matmul = std::get_if<Matmul>(&description)) return *matmul;
  return std::nullopt;
}

}  // namespace

std::optional<Product> product_of(const Problem& problem) {
  const std::optional<Matmul> matmul = as_matmul(problem.description);
  if (!matmul) return std::nullopt;
  // A layer sums over all of the source's axes but the first, and over as many of the weights' last.
  const bool is_layer = std::holds_alternative<InnerProduct>(problem.description) ||
                        std::holds_alternative<Convolution>(problem.description);
  const int summed = is_layer ? matmul->src.rank() - 1 : 1;
  const int first_of_weights = matmul->weights.rank() - (is_layer ? summed : 2);
  const uint32_t axes = (1U << summed) - 1;
  Product product{*matmul,
                  {problem.find(Slot::src), problem.find(Slot::src_scales), problem.find(Slot::src_zero_points),
                   axes << (matmul->src.rank() - summed)},
                  {problem.find(Slot::weights), problem.find(Slot::weights_scales),
                   problem.find(Slot::weights_zero_points), axes << first_of_weights}};

  const Quantization& quantization = matmul->quantization;
  product.src.type = quantization.quantize_src.value_or(matmul->src.type);
  product.weights.type = matmul->weights.type;
  product.src.has_inner_scales = varies_along(quantization.src_scales, product.src.depth_axes);
  product.weights.has_inner_scales = varies_along(quantization.weights_scales, product.weights.depth_axes);
  for (Factor* factor : {&product.src, &product.weights}) factor->narrowings = narrowings_of(*factor, *matmul);
  const Dims& dims = (is_layer ? product.weights : product.src).elements->tensor.dims;
  product.depth = count_of({dims.end() - summed, dims.end()});
  product.sums = sum_type(product);
  return product;
}

double whole_range_of_narrowing(DataType narrowing) {
  return format_of(narrowing == f32 ? f16 : narrowing).whole_range();
}

}  // namespace kiln::bench
