#include "input/overwrites.hpp"

#include "text.hpp"

namespace kiln::bench {

void OverwriteGuard::add_run_files(const Settings& settings) {
  settings.replay == "-" ? add_standard_input() : add_input(settings.replay);
  // --tune is no danger to the others: the library saves in no file that holds anything but tunings.
  add_input(settings.tune.value_or(tuning_file()));
  if (settings.jsonl != "-") add(settings.jsonl, outputs_, inputs_);
  add(settings.report, outputs_, inputs_);
}

void OverwriteGuard::add_tensor_files(const Settings& settings) {
  for (const TensorFile& file : settings.inputs) {
    if (!saved_tensors_.contains(file.path)) add_input(file.path);
  }
  for (const TensorFile& file : settings.outputs) {
    add(file.path, outputs_, inputs_);
    saved_tensors_.insert(file.path);
  }
}

void OverwriteGuard::add(const std::string& path, Paths& own, const Paths& others) {
  const auto identity = path.empty() ? std::nullopt : system_.identify(path);
  // A terminal or /dev/null may well be both.
  if (!identity || !identity->is_regular) return;
  own[*identity] = path;
  // A file that was removed may have left its identity to a new one.
  if (const auto other = others.find(*identity); other != others.end() && system_.identify(other->second) == identity) {
    throw UsageError(fmt::format("the run would overwrite '{}', which it reads; name another file for the output",
                                 outputs_.at(*identity)));
  }
}

}  // namespace kiln::bench
