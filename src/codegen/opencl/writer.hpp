// What the parts of the OpenCL emitter share: the kernel's text so far, and how each value is written in it.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "codegen/opencl/expression.hpp"
#include "codegen/opencl/outline.hpp"
#include "codegen/simt.hpp"

namespace kiln::codegen::opencl {

/// Integers are unsigned, so that their arithmetic wraps; the few signed operations cast.
std::string_view type_name(ir::Type type);

/// The most words of local memory that lanes exchange at once.
inline constexpr int most_exchanged = 16 * warp_lanes;

class Writer : public Text {
 public:
  Writer(Outline outline, const Source& source, Names names);

  const ir::Node& operator[](ir::Id id) const { return outline_.program[id]; }
  const ir::Program& program() const { return outline_.program; }
  const Outline& outline() const { return outline_; }
  const std::string& argument(int64_t slot) const { return argument_name(source_, slot); }

  /// The variable that holds the value, if it has one.
  std::string name(ir::Id id) const;
  /// The value, signed or not: for an assignment, or where only its bits matter.
  Expression bits(ir::Id id);
  /// With exactly the type that `type_name` gives.
  Expression value(ir::Id id);
  /// As an int or a long, if it is a signed integer.
  Expression number(ir::Id id);

  /// Declares the value's variable.
  void define(ir::Id id, const Expression& expression);
  /// Gives the longest of the node's inlined operands lines of their own, until the rest fit in one.
  void make_room(const ir::Node& node);

  // Each of these comes before the kernel, once.
  void require_type(std::string declaration) { types_.insert(std::move(declaration)); }
  void require(std::string_view definition) { definitions_.emplace(definition); }
  std::string preamble() const;
  /// Makes the array `exchange` at least this long.
  void exchange(int words) { exchanged_ = std::max(exchanged_, words); }
  int exchanged() const { return exchanged_; }

 private:
  Outline outline_;
  const Source& source_;
  std::map<ir::Id, std::string> names_;
  std::set<std::string> types_;
  std::set<std::string> definitions_;
  int exchanged_ = 0;
};

// values.cpp
/// Any pure node but a shuffle. It writes no statement.
Expression compute(Writer& out, const ir::Node& node);
/// The value as the operand of an operator whose other operand decides the type, so that a literal needs no suffix.
Expression beside_typed(Writer& out, ir::Id id, bool is_signed = false);
Expression convert_f16(Writer& out, ir::Op direction, const Expression& operand);

// memory.cpp
Expression load(Writer& out, const ir::Node& node);
void store(Writer& out, const ir::Node& node);
Expression atomic(Writer& out, const ir::Node& node);
Expression load_texel(Writer& out, const ir::Node& node);
void store_texel(Writer& out, const ir::Node& node);
/// Does this shuffle, and the independent ones that follow it, in one trip through local memory. Returns the last.
ir::Id shuffle_together(Writer& out, ir::Id first);
void print(Writer& out, const ir::Node& node);

}  // namespace kiln::codegen::opencl
