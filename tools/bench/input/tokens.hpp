#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace kiln::bench {

/// An option or a problem descriptor.
struct Token {
  std::string text;
  std::string_view file;  ///< Empty on the command line.
  int64_t line = 0;

  /// "FILE:LINE: TEXT", for an error.
  std::string place() const;
};

/// Splits the text of a batch file at white space, drops comments, and glues across backslashes. It holds one token.
class Tokenizer {
 public:
  using Visit = std::function<void(const Token&)>;

  /// A UsageError from `visit` is given the token's place.
  Tokenizer(std::string_view file, Visit visit) : held_{.file = file}, visit_(std::move(visit)) {}

  /// Takes whole lines. It holds their last token back, since a backslash may follow.
  void read(std::string_view text);
  /// Whether the text so far ends in a backslash, so that its last token goes on.
  bool is_glued() const { return is_glued_; }
  /// Visits the token that is held back.
  void flush();

 private:
  void add_word(std::string_view word);

  Token held_;
  Visit visit_;
  int64_t line_ = 1;
  bool is_glued_ = false;
};

/// Visits the tokens of a whole file.
void for_each_token(std::string_view text, std::string_view file, Tokenizer::Visit visit);

}  // namespace kiln::bench
