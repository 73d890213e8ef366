// Reading the listings of CPU kernels.
#pragma once

#include <sstream>
#include <string>
#include <vector>

namespace kiln {

using ListingLines = std::vector<std::string>;

/// The lines, without their indentation or an instruction's words.
inline ListingLines lines_of_listing(const std::string& listing) {
  std::istringstream text(listing);
  ListingLines lines;
  for (std::string line; std::getline(text >> std::ws, line);) {
    line = line.substr(0, line.find(" ;"));
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

/// The bodies of the loops that hold no other loop or branch.
inline std::vector<ListingLines> innermost_loops(const ListingLines& lines) {
  std::vector<ListingLines> loops;
  auto opener = lines.end();
  for (auto line = lines.begin(); line != lines.end(); ++line) {
    if (*line == "}" && opener != lines.end()) loops.emplace_back(opener + 1, line);
    if (*line == "}" || line->ends_with('{')) opener = line->starts_with("loop") ? line : lines.end();
  }
  return loops;
}

}  // namespace kiln
