#include <dlfcn.h>

#include "input/batch.hpp"
#include "peers/peer.hpp"
#include "text.hpp"

namespace kiln::bench {

const Peer& load_peer(const std::string& name) {
  const std::string path = fmt::format("{}kiln-peer-{}.so", program_folder(), name);
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "kiln_bench_peer") : nullptr;
  if (entry == nullptr) {
    throw UsageError(fmt::format(
        "cannot load the peer ({}); in the checkout, run `make peers demo` and use build/kiln-bench", dlerror()));
  }
  return *reinterpret_cast<decltype(&kiln_bench_peer)>(entry)();
}

}  // namespace kiln::bench
