#include "input/tokens.hpp"

#include <algorithm>

#include "input/limits.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view white_space = " \t\v\f\r\n";
constexpr size_t longest_quoted_token = 200;

}  // namespace

std::string Token::place() const {
  const std::string shown = printable(text, longest_quoted_token);
  return file.empty() ? shown : fmt::format("{}:{}: {}", printable(file), line, shown);
}

void Tokenizer::read(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    throw UsageError("has zero bytes, as UTF-16 does; save it as UTF-8 or ASCII").at(printable(held_.file));
  }
  while (!text.empty()) {
    size_t length = 1;
    if (white_space.find(text[0]) != std::string_view::npos) {
      if (text[0] == '\n' || (text[0] == '\r' && !text.starts_with("\r\n"))) ++line_;
    } else if (text.starts_with(byte_order_mark)) {
      length = byte_order_mark.size();  // Files that were joined have marks in the middle too.
    } else if (text[0] == '#') {
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else {
      length = std::min(text.substr(0, longest_token + 2).find_first_of(white_space), text.size());
      add_word(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
}

void Tokenizer::add_word(std::string_view word) {
  if (!is_glued_ && word != "\\") flush();
  if (held_.text.empty()) held_.line = line_;
  is_glued_ = word.ends_with('\\');
  word.remove_suffix(is_glued_ ? 1 : 0);
  held_.text += word.substr(0, longest_token + 1);
  if (held_.text.size() > longest_token) {
    throw UsageError(fmt::format("a token may have at most {}", size_text(longest_token))).at(held_.place());
  }
}

void Tokenizer::flush() {
  if (held_.text.empty()) return;
  try {
    visit_(held_);
  } catch (const UsageError& error) {
    throw error.at(held_.place());
  }
  held_.text.clear();
}

void for_each_token(std::string_view text, std::string_view file, Tokenizer::Visit visit) {
  Tokenizer tokenizer(file, std::move(visit));
  tokenizer.read(text);
  tokenizer.flush();
}

}  // namespace kiln::bench
