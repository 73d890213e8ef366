#include "report/jsonl.hpp"

#include <nlohmann/json.hpp>

#include "input/tensors.hpp"

namespace kiln::bench {
namespace {

using Json = nlohmann::ordered_json;

}  // namespace

std::string json_line(const Outcome& outcome, bool has_peer) {
  const auto median = [](const std::optional<Timing>& timing) { return timing ? Json(timing->median) : Json(); };
  Json object;
  object["repro"] = outcome.repro;
  object["status"] = std::string(name_of(outcome.status));
  object["reason"] = outcome.reason;
  object["impl"] = outcome.impl;
  object["ms"] = median(outcome.timing);
  object["fastest_ms"] = outcome.timing ? Json(outcome.timing->fastest) : Json();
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
  object["cache_lines"] = outcome.impl.empty() ? Json() : Json(outcome.cache_lines);
  object["tensors"] = Json::object();
  for (const auto& [name, tensor] : outcome.tensors) {
    object["tensors"][name] = {{"type", std::string(name_of(tensor.type))},
                               {"dims", tensor.dims},
                               {"strides", tensor.layout.blocks().empty() ? Json(strides_of(tensor)) : Json()}};
  }
  // A problem's name may be in any encoding.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln::bench
