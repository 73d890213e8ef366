#include "report/jsonl.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace kiln::bench {
namespace {

using Json = nlohmann::ordered_json;

/// Null for a blocked layout. One that is left open counts as row-major.
Json strides_of(const Tensor& tensor) {
  const Layout& layout = tensor.layout;
  if (!layout.blocks().empty()) return {};
  if (!layout.strides().empty()) return layout.strides();
  Dims strides(tensor.dims.size());
  uint64_t stride = 1;  // It may wrap: tensors that Kiln refused as too large come here too.
  for (int place = tensor.rank(); place-- > 0;) {
    const int axis = layout.order().empty() ? place : layout.order()[place];
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(tensor.dims[axis], 1);
  }
  return strides;
}

}  // namespace

std::string json_line(const Outcome& outcome, bool has_peer) {
  const auto median = [](const std::optional<Timing>& timing) { return timing ? Json(timing->median) : Json(); };
  Json object;
  object["repro"] = outcome.repro;
  object["status"] = std::string(name_of(outcome.status));
  object["reason"] = outcome.reason;
  object["impl"] = outcome.impl;
  object["ms"] = median(outcome.timing);
  object["create_ms"] = outcome.impl.empty() ? Json() : Json(outcome.phases.create());
  if (has_peer) {
    const PeerOutcome peer = outcome.peer.value_or(PeerOutcome());
    object["peer_impl"] = peer.impl;
    object["peer_ms"] = median(peer.timing);
    object["peer_create_ms"] = peer.impl.empty() ? Json() : Json(peer.create_ms);
    object["speedup"] = outcome.speedup() ? Json(*outcome.speedup()) : Json();
  }
  object["operations"] = outcome.operations;
  object["bytes"] = outcome.input_bytes + outcome.output_bytes;
  object["tensors"] = Json::object();
  for (const auto& [name, tensor] : outcome.tensors) {
    object["tensors"][name] = {
        {"type", std::string(name_of(tensor.type))}, {"dims", tensor.dims}, {"strides", strides_of(tensor)}};
  }
  // A problem's name may be in any encoding.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln::bench
