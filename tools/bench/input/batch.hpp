#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::bench {

/// An option or a problem descriptor.
struct Token {
  std::string text;
  std::string origin;  ///< "FILE:LINE", or empty on the command line.
};

/// Splits the text of a batch file at white space, drops comments, and glues across backslashes.
std::vector<Token> tokenize(std::string_view text, const std::string& file);

/// Finds batch files. It remembers the folders of those it has seen, so that a file can name its siblings.
class BatchFinder {
 public:
  /// Throws UsageError, with the places that were tried, if there is no such file.
  std::string find(const std::string& name, std::string_view driver);

 private:
  std::vector<std::string> folders_;
};

/// The folder of the running program, ending in a slash.
std::string program_folder();

}  // namespace kiln::bench
