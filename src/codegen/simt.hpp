// What the PTX and OpenCL emitters share. Both make a group one warp, and a vector one scalar in each of its threads.
#pragma once

#include <fmt/core.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codegen/source.hpp"

namespace kiln::codegen {

inline constexpr int warp_lanes = 32;

/// Lines of source, indented by the regions that are open.
class Text {
 public:
  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    append_line(format, fmt::make_format_args(values...));
  }
  void indent() { ++depth_; }
  void outdent() { --depth_; }
  const std::string& string() const { return text_; }

 private:
  void append_line(fmt::string_view format, fmt::format_args arguments);

  std::string text_;
  int depth_ = 1;
};

/// The letters and digits of a user's name, with underscores for the rest.
std::string as_identifier(std::string_view name);

/// Turns users' names into identifiers: "sum_0", "sum_1". No keyword, built-in or name of an emitter's own ends in an
/// underscore and a number, so nothing can clash.
class Names {
 public:
  std::string unique(std::string_view wanted);

 private:
  std::map<std::string, int> uses_;
};

const std::string& argument_name(const Source& source, int64_t slot);

std::vector<ir::Id> carries_of(const ir::Program& program, ir::Id loop);
/// `part` is the branch's `if_`, `else_` or `end_if`.
std::vector<ir::Id> merges_of(const ir::Program& program, ir::Id part);

/// A shuffle in which lane i takes lane i ^ `distance` of one value.
struct Butterfly {
  ir::Id source;
  int distance;
};
std::optional<Butterfly> as_butterfly(const ir::Program& program, const ir::Node& shuffle);
/// The shuffle's source for each lane, from 0 to 63, between commas.
std::string source_lanes(const ir::Program& program, const ir::Node& shuffle);

/// For each node, whether the lanes must wait for each other before it, to keep `load`, `load_splat`, `store` and
/// the runs that `order` marks in program order.
std::vector<bool> synchronisation_points(const ir::Program& program);

/// The values that a `store` of s32 saturates to, where `storage` is narrower.
struct Range {
  int low, high;
};
Range range_of(DataType storage);

}  // namespace kiln::codegen
