#include "input/batch.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view white_space = " \t\v\f\r\n";

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

}  // namespace

std::vector<Token> tokenize(std::string_view text, const std::string& file) {
  if (text.find('\0') != std::string_view::npos) {
    throw UsageError(fmt::format("{}: has zero bytes, as UTF-16 does; save it as UTF-8 or ASCII", file));
  }
  text = without_prefix(text, byte_order_mark);

  std::vector<Token> tokens;
  bool glue = false;
  int line = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (white_space.find(text[0]) != std::string_view::npos) {
      if (text[0] == '\n' || (text[0] == '\r' && !text.starts_with("\r\n"))) ++line;
    } else if (text[0] == '#') {
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else {
      length = std::min(text.find_first_of(white_space), text.size());
      const std::string_view word = text.substr(0, length);
      if (!glue && (word != "\\" || tokens.empty())) tokens.push_back({"", fmt::format("{}:{}", file, line)});
      glue = word.ends_with('\\');
      tokens.back().text += word.substr(0, length - (glue ? 1 : 0));
    }
    text.remove_prefix(length);
  }
  std::erase_if(tokens, [](const Token& token) { return token.text.empty(); });
  return tokens;
}

std::string BatchFinder::find(const std::string& name, std::string_view driver) {
  if (name.empty()) throw UsageError("--batch needs a file name");
  std::vector<std::string> paths = {name};
  if (!name.starts_with('/')) {
    for (const std::string& folder : folders_) paths.push_back(folder + name);
    for (const char* inputs : {"inputs/", "../inputs/"}) {
      paths.push_back(fmt::format("{}{}{}/{}", program_folder(), inputs, driver, name));
    }
  }
  for (const std::string& path : paths) {
    if (access(path.c_str(), F_OK) != 0) continue;
    const std::string folder = folder_of(path);
    if (!folder.empty() && std::ranges::find(folders_, folder) == folders_.end()) folders_.push_back(folder);
    return path;
  }
  throw UsageError(fmt::format("cannot find the batch file '{}'; tried {}", name, join(paths, ", ")));
}

std::string program_folder() {
  std::array<char, PATH_MAX> path{};
  return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? folder_of(path.data()) : "./";
}

}  // namespace kiln::bench
