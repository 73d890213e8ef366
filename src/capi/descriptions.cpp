// From each C description to a plan.
#include "capi/handle.hpp"
#include "capi/parts.hpp"

namespace kiln::capi {
namespace {

Device device_of(const kiln_options& options) {
  switch (enumerator<Device::Kind::opencl, KILN_OPENCL>(options.device, "device")) {
    case Device::Kind::cpu: return Device::cpu();
    case Device::Kind::cuda: return Device::cuda(options.cuda_index);
    default:
      if (options.opencl_context == nullptr || options.opencl_device == nullptr)
        reject("the device is KILN_OPENCL, but opencl_context or opencl_device is null");
      return Device::opencl(options.opencl_context, options.opencl_device);
  }
}

template <class Forward, class Given>
Plan plan_of(const Forward& forward, const Given& given, const kiln_options& options) {
  const Device device = device_of(options);
  const PlanOptions own{options.threads, options.deterministic};
  if constexpr (requires { given.gradients; }) {
    if (const kiln_gradients* const gradients = given.gradients) {
      if constexpr (requires(const Backward<Forward>& backward) { implementations(backward, device); })
        return make_plan(Backward<Forward>{forward, from_c(*gradients), gradients->accumulates, gradients->from_dst},
                         device, own);
      reject("a matmul takes no gradients; they are matmuls of transposed views");
    }
  }
  return make_plan(forward, device, own);
}

template <class Given, class Describe>
kiln_status make(const Given* given, const kiln_options* options, kiln_plan** plan, const Describe& describe) {
  return guarded([&] {
    required(plan, "plan") = nullptr;
    const Given& own = required(given, "the description");
    *plan = new kiln_plan(plan_of(describe(own), own, options != nullptr ? *options : kiln_options{}));
  });
}

template <class Product>
Product product_of(const kiln_product& d) {
  return {from_c(d.src),      from_c(d.weights),      from_c(d.bias),    from_c(d.dst),
          from_c(d.post_ops), from_c(d.quantization), from_c(d.numerics)};
}

template <class Join>
Join join_of(const kiln_join& d) {
  Join join{.dst = from_c(d.dst), .post_ops = from_c(d.post_ops)};
  for (const kiln_tensor& source : list_of(d.sources, d.count, "sources")) join.sources.push_back(from_c(source));
  if (d.scales != nullptr) join.scales.assign(d.scales, d.scales + d.count);
  if constexpr (requires { join.axis; }) join.axis = d.axis;
  return join;
}

std::optional<Depthwise> depthwise_of(const kiln_depthwise* d) {
  if (d == nullptr) return std::nullopt;
  return Depthwise{from_c(d->weights),  from_c(d->bias),           from_c(d->dst),       from_c(d->geometry, d->dst),
                   from_c(d->post_ops), from_c(d->weights_scales), from_c(d->dst_scales)};
}

}  // namespace
}  // namespace kiln::capi

using namespace kiln;
using namespace kiln::capi;

kiln_status kiln_plan_matmul(const kiln_product* matmul, const kiln_options* options, kiln_plan** plan) {
  return make(matmul, options, plan, product_of<Matmul>);
}

kiln_status kiln_plan_grouped_matmul(const kiln_product* matmul, const kiln_options* options, kiln_plan** plan) {
  return make(matmul, options, plan, product_of<GroupedMatmul>);
}

kiln_status kiln_plan_inner_product(const kiln_product* layer, const kiln_options* options, kiln_plan** plan) {
  return make(layer, options, plan, product_of<InnerProduct>);
}

kiln_status kiln_plan_reduction(const kiln_reduction* reduction, const kiln_options* options, kiln_plan** plan) {
  return make(reduction, options, plan, [](const kiln_reduction& d) {
    return Reduction{from_c(d.src),
                     from_c(d.dst),
                     enumerator<Reduction::Algorithm::norm_lp_power_p_sum, KILN_REDUCE_NORM_LP_POWER_P_SUM>(
                         d.algorithm, "algorithm"),
                     d.p,
                     d.eps,
                     from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_reorder(const kiln_reorder* reorder, const kiln_options* options, kiln_plan** plan) {
  return make(reorder, options, plan, [](const kiln_reorder& d) {
    return Reorder{from_c(d.src),
                   from_c(d.dst),
                   from_c(d.src_scales),
                   from_c(d.dst_scales),
                   from_c(d.src_zero_points),
                   from_c(d.dst_zero_points),
                   from_c(d.post_ops),
                   from_c(d.rounding),
                   from_c(d.s8s8_compensation),
                   from_c(d.zero_point_compensation)};
  });
}

kiln_status kiln_plan_unary(const kiln_unary* unary, const kiln_options* options, kiln_plan** plan) {
  return make(unary, options, plan, [](const kiln_unary& d) {
    return UnaryOp{from_c(d.src), from_c(d.dst), from_c(d.function), from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_binary(const kiln_binary* binary, const kiln_options* options, kiln_plan** plan) {
  return make(binary, options, plan, [](const kiln_binary& d) {
    return BinaryOp{from_c(d.src),       from_c(d.src1),       from_c(d.dst),         from_c(d.operation),
                    from_c(d.condition), from_c(d.src_scales), from_c(d.src1_scales), from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_prelu(const kiln_prelu* prelu, const kiln_options* options, kiln_plan** plan) {
  return make(prelu, options, plan, [](const kiln_prelu& d) {
    return PreluOp{from_c(d.src), from_c(d.weights), from_c(d.dst), from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_sum(const kiln_join* sum, const kiln_options* options, kiln_plan** plan) {
  return make(sum, options, plan, join_of<Sum>);
}

kiln_status kiln_plan_concat(const kiln_join* concat, const kiln_options* options, kiln_plan** plan) {
  return make(concat, options, plan, join_of<Concat>);
}

kiln_status kiln_plan_shuffle(const kiln_shuffle* shuffle, const kiln_options* options, kiln_plan** plan) {
  return make(shuffle, options, plan, [](const kiln_shuffle& d) {
    return Shuffle{from_c(d.src), from_c(d.dst), d.axis, d.group_size, from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_softmax(const kiln_softmax* softmax, const kiln_options* options, kiln_plan** plan) {
  return make(softmax, options, plan, [](const kiln_softmax& d) {
    return Softmax{from_c(d.src),
                   from_c(d.dst),
                   d.axis,
                   enumerator<Softmax::Algorithm::softmax_or_zero, KILN_SOFTMAX_OR_ZERO>(d.algorithm, "algorithm"),
                   from_c(d.src_scales),
                   from_c(d.dst_scales),
                   from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_normalization(const kiln_normalization* norm, const kiln_options* options, kiln_plan** plan) {
  return make(norm, options, plan, [](const kiln_normalization& d) {
    return Normalization{enumerator<Normalization::Kind::batch, KILN_BATCH_NORM>(d.kind, "kind"),
                         from_c(d.src),
                         from_c(d.dst),
                         from_c(d.weights),
                         from_c(d.bias),
                         d.epsilon,
                         d.kind == KILN_GROUP_NORM ? d.groups : 1,
                         from_c(d.statistics),
                         d.statistics_are_given,
                         from_c(d.src_scales),
                         from_c(d.dst_scales),
                         from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_attention(const kiln_attention* attention, const kiln_options* options, kiln_plan** plan) {
  return make(attention, options, plan, [](const kiln_attention& d) {
    return Attention{from_c(d.query),
                     from_c(d.key),
                     from_c(d.value),
                     from_c(d.dst),
                     d.scale != nullptr ? std::optional(*d.scale) : std::nullopt,
                     from_c(d.mask),
                     enumerator<Attention::Causal::bottom_right, KILN_CAUSAL_BOTTOM_RIGHT>(d.causal, "causal"),
                     d.window,
                     d.has_key_lengths,
                     from_c(d.block_table),
                     from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_convolution(const kiln_convolution* layer, const kiln_options* options, kiln_plan** plan) {
  return make(layer, options, plan, [](const kiln_convolution& d) {
    return Convolution{from_c(d.src),
                       from_c(d.weights),
                       from_c(d.bias),
                       from_c(d.dst),
                       from_c(d.geometry, d.src),
                       d.transposed,
                       enumerator<Convolution::Algorithm::automatic, KILN_DIRECT_OR_WINOGRAD>(d.algorithm, "algorithm"),
                       from_c(d.post_ops),
                       from_c(d.quantization),
                       from_c(d.numerics),
                       depthwise_of(d.depthwise)};
  });
}

kiln_status kiln_plan_pooling(const kiln_pooling* pooling, const kiln_options* options, kiln_plan** plan) {
  return make(pooling, options, plan, [](const kiln_pooling& d) {
    return Pooling{
        from_c(d.src),
        from_c(d.dst),
        enumerator<Pooling::Algorithm::average_with_padding, KILN_POOL_AVERAGE_WITH_PADDING>(d.algorithm, "algorithm"),
        per_axis(d.kernel, d.src),
        from_c(d.geometry, d.src),
        d.ceil_mode,
        from_c(d.post_ops),
        d.keeps_workspace};
  });
}

kiln_status kiln_plan_resampling(const kiln_resampling* resampling, const kiln_options* options, kiln_plan** plan) {
  return make(resampling, options, plan, [](const kiln_resampling& d) {
    return Resampling{from_c(d.src), from_c(d.dst),
                      enumerator<Resampling::Algorithm::linear, KILN_RESAMPLE_LINEAR>(d.algorithm, "algorithm"),
                      from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_local_response_norm(const kiln_local_response_norm* norm, const kiln_options* options,
                                          kiln_plan** plan) {
  return make(norm, options, plan, [](const kiln_local_response_norm& d) {
    return LocalResponseNorm{
        from_c(d.src),
        from_c(d.dst),
        enumerator<LocalResponseNorm::Region::within_channel, KILN_WITHIN_CHANNEL>(d.region, "region"),
        d.size,
        d.alpha,
        d.beta,
        d.k,
        from_c(d.post_ops)};
  });
}

kiln_status kiln_plan_recurrent(const kiln_recurrent* layers, const kiln_options* options, kiln_plan** plan) {
  return make(layers, options, plan, [](const kiln_recurrent& d) {
    return Recurrent{enumerator<Recurrent::Cell::linear_before_reset_gru, KILN_LINEAR_BEFORE_RESET_GRU>(d.cell, "cell"),
                     enumerator<Recurrent::Direction::both_summed, KILN_BOTH_SUMMED>(d.direction, "direction"),
                     from_c(d.src),
                     from_c(d.weights),
                     from_c(d.state_weights),
                     from_c(d.bias),
                     from_c(d.dst),
                     from_c(d.src_state),
                     from_c(d.dst_state),
                     from_c(d.src_cell),
                     from_c(d.dst_cell),
                     from_c(d.peephole_weights),
                     from_c(d.projection_weights),
                     from_c(d.attention),
                     from_c(d.activation).value_or(Recurrent().activation),
                     d.keeps_workspace};
  });
}
