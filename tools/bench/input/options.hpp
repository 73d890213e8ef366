#pragma once

// A driver's options are a table. Values are kept as text in their usual spelling, so one piece of code checks lists,
// multiplies them into cases and prints reproducers for every driver.

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/geometry.hpp"
#include "kiln/tensor.hpp"

namespace kiln::bench {

struct Option {
  /// Checks one element of a list and returns its usual spelling. Throws UsageError.
  using Parser = std::string (*)(std::string_view);

  std::string_view name;
  std::string_view default_value;
  Parser parse;
  /// Appears in reproducers even at its default.
  bool always_printed = false;
  /// Means nothing, and multiplies no cases, while this earlier option is at its default.
  std::string_view needs;
  std::string_view old_name;
  /// For --strides: the tag option that each of its parts replaces, joined by colons.
  std::string_view replaces;

  bool is_attribute() const { return name.starts_with("attr-"); }
};

/// The options of a driver, in nesting order, slowest first: `before`, the attributes, `after`, and the thread limits.
std::vector<Option> with_common_options(std::vector<Option> before, const std::vector<Option>& after = {});

/// Parses `count` fields joined by colons. If `one_for_all`, a single field stands for them all.
std::string parse_fields(std::string_view text, size_t count, Option::Parser parse, bool one_for_all = false);
/// One part of --strides, which may be empty.
std::string parse_strides(std::string_view text);
std::string parse_flag(std::string_view text);
std::string parse_bit_mask(std::string_view text);
std::string parse_number(std::string_view text);

/// The sizes of a problem, as in `8x64:64x32n"name"`.
struct Descriptor {
  std::vector<Dims> tensors;
  std::string text;  ///< The usual spelling, without the name.
  std::string name;
  /// The numbers of a keyed descriptor.
  std::map<std::string, std::string> keys;
};

/// Reads dimension lists, as many as `form` ("SRC:DST") has parts. Later ones are extended with trailing ones.
Descriptor parse_dimension_lists(std::string_view text, std::string_view form);

/// Reads keys and numbers, as in `mb2ic16ih7`. `form` lists the keys in their usual order, each before an N, and the
/// optional ones in brackets. The one tensor is mb x ic x the spatial sizes.
Descriptor parse_keyed(std::string_view text, std::string_view form);

/// What leads from one image to another.
enum class Mapping : uint8_t { convolution, deconvolution, pooling, resampling };

/// Reads a keyed descriptor with an input and an output size for each spatial axis, and derives the keys that it leaves
/// out. The two tensors are the source and the destination.
Descriptor parse_images(std::string_view text, std::string_view form, Mapping mapping);
/// Its keys that begin with `letter`, one for each spatial axis.
Dims spatial_keys(const Descriptor& descriptor, char letter);
/// Its strides, dilations and paddings, with every list full.
Geometry geometry_of(const Descriptor& descriptor, Mapping mapping);

/// A descriptor, with one value for each option.
class Case {
 public:
  Case(const std::vector<Option>& options, Descriptor descriptor);

  const Descriptor& descriptor() const { return descriptor_; }
  bool has(std::string_view option) const;
  const std::string& operator[](std::string_view option) const;
  /// One colon-separated part of an option's value.
  std::string field(std::string_view option, size_t index) const;
  bool is_default(std::string_view option) const;
  void set(std::string_view option, std::string value);

  Case without_attributes() const;
  /// The limit that --ctx-exe or else --ctx-init sets, or 0.
  int threads() const;
  /// "--attr-post-ops=relu", and so on.
  std::string attribute_text() const;
  /// The options and the descriptor, as a command line has them. `canonical` includes those at their defaults.
  std::string text(bool canonical) const;

 private:
  size_t index_of(std::string_view option) const;
  std::vector<std::string> words(bool attributes, bool canonical) const;

  const std::vector<Option>* options_;
  std::vector<std::string> values_;
  Descriptor descriptor_;
};

/// The list that each option of a driver holds at present.
class OptionLists {
 public:
  explicit OptionLists(const std::vector<Option>& options);

  /// The option that has or had this name, or null.
  const Option* find(std::string_view name) const;
  /// An empty `list` restores the default.
  void set(const Option& option, std::string_view list);
  /// The size of the Cartesian product of the lists, which may be beyond any integer.
  double count_cases() const;
  /// Visits the Cartesian product of the lists.
  void for_each_case(const Descriptor& descriptor, const std::function<void(const Case&)>& visit) const;

 private:
  void expand(Case& partial, size_t level, const std::function<void(const Case&)>& visit) const;

  const std::vector<Option>* options_;
  std::vector<std::vector<std::string>> lists_;
};

}  // namespace kiln::bench
