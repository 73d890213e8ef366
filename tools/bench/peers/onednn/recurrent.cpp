// Recurrent layers. oneDNN has a function for each cell, which takes the tensors that the cell has.
#include <array>
#include <tuple>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

/// Keeps descriptors until the call that takes them has been made.
class Descriptors {
 public:
  const_dnnl_memory_desc_t operator()(const std::optional<Tensor>& tensor) {
    return tensor ? all_.emplace_back(describe(*tensor)).get() : nullptr;
  }

 private:
  std::vector<MemoryDescriptor> all_;
};

/// Calls a creation function with the members of some tuples.
template <class Function, class... Tuples>
PrimitiveDescriptor create_from(Function function, const Tuples&... tuples) {
  return std::apply([&](auto... parameters) { return create<PrimitiveDescriptor>(function, engine(), parameters...); },
                    std::tuple_cat(tuples...));
}

dnnl_rnn_direction_t direction_of(const Recurrent& r) {
  constexpr std::array directions{dnnl_unidirectional_left2right, dnnl_unidirectional_right2left,
                                  dnnl_bidirectional_concat, dnnl_bidirectional_sum};
  return directions.at(static_cast<size_t>(r.direction));
}

// These take a description or its gradients, which have the same names.
auto plain_tensors(Descriptors& d, const auto& x) {
  return std::tuple(d(x.src), d(x.src_state), d(x.weights), d(x.state_weights), d(x.bias), d(x.dst), d(x.dst_state));
}
auto lstm_tensors(Descriptors& d, const auto& x) {
  return std::tuple(d(x.src), d(x.src_state), d(x.src_cell), d(x.weights), d(x.state_weights), d(x.peephole_weights),
                    d(x.projection_weights), d(x.bias), d(x.dst), d(x.dst_state), d(x.dst_cell));
}

}  // namespace

PrimitiveDescriptor describe(const Recurrent& r, dnnl_primitive_attr_t attributes) {
  Descriptors d;
  const dnnl_prop_kind_t kind = r.keeps_workspace ? dnnl_forward_training : dnnl_forward_inference;
  const std::tuple first(kind, direction_of(r));
  const std::tuple last(0U, attributes);
  const bool is_linear = r.cell == Recurrent::Cell::linear_before_reset_gru;
  if (r.cell == Recurrent::Cell::plain) {
    return create_from(dnnl_vanilla_rnn_forward_primitive_desc_create,
                       std::tuple(kind, algorithm_of(r.activation.function), direction_of(r)), plain_tensors(d, r),
                       std::tuple(0U, r.activation.alpha, r.activation.beta, attributes));
  }
  if (r.cell == Recurrent::Cell::lstm)
    return create_from(dnnl_lstm_forward_primitive_desc_create, first, lstm_tensors(d, r), last);
  if (r.attention) {
    return create_from(
        is_linear ? dnnl_lbr_augru_forward_primitive_desc_create : dnnl_augru_forward_primitive_desc_create, first,
        std::tuple(d(r.src), d(r.src_state), d(r.attention), d(r.weights), d(r.state_weights), d(r.bias), d(r.dst),
                   d(r.dst_state)),
        last);
  }
  return create_from(is_linear ? dnnl_lbr_gru_forward_primitive_desc_create : dnnl_gru_forward_primitive_desc_create,
                     first, plain_tensors(d, r), last);
}

PrimitiveDescriptor describe(const Backward<Recurrent>& backward, dnnl_primitive_attr_t attributes) {
  const auto& [r, gradients] = std::tie(backward.forward, backward.gradients);
  if (!gradients.src || !gradients.weights || !gradients.state_weights)
    throw PeerDeclined("it always makes the gradients of the inputs and the weights");
  if (r.attention) throw PeerDeclined("its gradients of a GRU with attention disagree with finite differences");
  Descriptors d;
  const PrimitiveDescriptor hint = describe(r, attributes);
  const unsigned flags = backward.accumulates ? dnnl_rnn_flags_undef : dnnl_rnn_flags_diff_weights_overwrite;
  const std::tuple first(dnnl_backward, direction_of(r));
  const std::tuple last(flags, hint.get(), attributes);
  const bool is_linear = r.cell == Recurrent::Cell::linear_before_reset_gru;
  if (r.cell == Recurrent::Cell::plain) {
    return create_from(dnnl_vanilla_rnn_backward_primitive_desc_create,
                       std::tuple(dnnl_backward, algorithm_of(r.activation.function), direction_of(r)),
                       plain_tensors(d, r), plain_tensors(d, gradients),
                       std::tuple(flags, r.activation.alpha, r.activation.beta, hint.get(), attributes));
  }
  if (r.cell == Recurrent::Cell::lstm) {
    return create_from(dnnl_lstm_backward_primitive_desc_create, first, lstm_tensors(d, r), lstm_tensors(d, gradients),
                       last);
  }
  return create_from(is_linear ? dnnl_lbr_gru_backward_primitive_desc_create : dnnl_gru_backward_primitive_desc_create,
                     first, plain_tensors(d, r), plain_tensors(d, gradients), last);
}

}  // namespace kiln::bench::onednn
