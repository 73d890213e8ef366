// What the batch and log targets share.

#include "input/script.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {

std::string saved_otherwise(std::string_view text) {
  const bool has_final_newline = text.ends_with('\n');
  text.remove_suffix(has_final_newline ? 1 : 0);
  std::string saved = "\xEF\xBB\xBF";
  for (const char letter : text) {
    if (letter == '\n' && saved.back() != '\r') saved += '\r';
    saved += letter == ' ' ? '\t' : letter;
  }
  return has_final_newline ? saved : saved + "\r\n";
}

void require_reproducible(const Driver& driver, const Case& bench_case) {
  for (const bool canonical : {false, true}) {
    const std::string command = fmt::format("--{} {}", driver.name, bench_case.text(canonical));
    int count = 0;
    const auto compare = [&](const Case& again) {
      ++count;
      require(again.text(true) == bench_case.text(true) &&
                  again.descriptor().tensors == bench_case.descriptor().tensors &&
                  again.descriptor().keys == bench_case.descriptor().keys,
              "a reproducer gives its case", command);
    };
    try {
      Script({}, nullptr).run(split(command, ' '), {.on_case = compare});
    } catch (const UsageError& error) {
      require(false, "a reproducer is well formed", command + ": " + error.what());
    }
    require(count == 1, "a reproducer gives one case", command);
  }
}

}  // namespace kiln::bench::fuzz
