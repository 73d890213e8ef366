// The path of every call on arrays. kiln/dispatch.py works out what to run, once for each recipe and each mix of
// types, shapes and strides; from then on a call is a lookup.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <memory_resource>
#include <unordered_map>

#include "arrays.hpp"
#include "kiln/executor.hpp"
#include "kiln/plan.hpp"

namespace kiln::python {
namespace {

/// Where one of a call's arrays goes. Those that are neither read nor written through a member are in a list.
struct Slot {
  std::string name;
  size_t position = 0;
  const void* Arguments::* read = nullptr;
  void* Arguments::* written = nullptr;
  bool must_be_writable = false;
};

Slot slot_named(const std::string& name, size_t position, bool is_written) {
#define KILN_SLOT(member) {#member, &Arguments::member}
  static const std::map<std::string, const void * Arguments::*> read{KILN_SLOT(src),
                                                                     KILN_SLOT(weights),
                                                                     KILN_SLOT(bias),
                                                                     KILN_SLOT(src_scales),
                                                                     KILN_SLOT(weights_scales),
                                                                     KILN_SLOT(dst_scales),
                                                                     KILN_SLOT(src_zero_points),
                                                                     KILN_SLOT(weights_zero_points),
                                                                     KILN_SLOT(dst_zero_points),
                                                                     KILN_SLOT(rounding_seed),
                                                                     KILN_SLOT(group_ends),
                                                                     KILN_SLOT(src1),
                                                                     KILN_SLOT(src1_scales),
                                                                     KILN_SLOT(condition),
                                                                     KILN_SLOT(query),
                                                                     KILN_SLOT(key),
                                                                     KILN_SLOT(value),
                                                                     KILN_SLOT(mask),
                                                                     KILN_SLOT(key_lengths),
                                                                     KILN_SLOT(block_table),
                                                                     KILN_SLOT(depthwise_weights),
                                                                     KILN_SLOT(depthwise_bias),
                                                                     KILN_SLOT(depthwise_weights_scales),
                                                                     KILN_SLOT(depthwise_dst_scales),
                                                                     {"sources", nullptr},
                                                                     {"post_op_inputs", nullptr}};
  static const std::map<std::string, void * Arguments::*> written{
      KILN_SLOT(dst),  KILN_SLOT(computed_scales), KILN_SLOT(s8s8_compensation), KILN_SLOT(zero_point_compensation),
      KILN_SLOT(mean), KILN_SLOT(variance)};
#undef KILN_SLOT
  if (written.contains(name)) return {name, position, nullptr, written.at(name), is_written};
  return {name, position, read.at(name)};
}

/// A `dispatch.Extent`.
struct Extent {
  std::string name;
  size_t position;
  uintptr_t bytes;
  bool may_be_result;
};

/// What `dispatch.prepare` gave.
struct Prepared {
  std::vector<int64_t> signature;
  std::vector<nb::object> options;

  Plan plan;
  std::vector<Slot> slots;
  nb::object allocate, finish;
  Dims src_dims, weights_dims;
  std::vector<Extent> extents;
  std::string result_name;
};

/// The names of the fields of one class of post-op.
struct PostOpFields {
  std::vector<nb::handle> options, arrays, lists;
};

const PostOpFields& fields_of(nb::handle post_op) {
  static std::unordered_map<PyObject*, PostOpFields> classes;
  if (const auto found = classes.find(post_op.type().ptr()); found != classes.end()) return found->second;
  const nb::handle names = from_package("kiln.dispatch", "post_op_fields")(post_op).release();
  const auto part = [&](int which) { return nb::cast<std::vector<nb::handle>>(names[which]); };
  return classes.try_emplace(post_op.type().inc_ref().ptr(), PostOpFields{part(0), part(1), part(2)}).first->second;
}

/// It keeps what has been used since it was last half full.
class Recent {
 public:
  using Entry = std::shared_ptr<const Prepared>;

  Entry find(size_t hash) {
    if (const auto found = newer_.find(hash); found != newer_.end()) return found->second;
    const auto found = older_.find(hash);
    return found != older_.end() ? add(hash, found->second) : nullptr;
  }
  Entry add(size_t hash, Entry entry) {
    // Dropping an entry may run Python code, and so other calls. That waits until the maps are in order.
    Map dropped;
    if (newer_.size() >= half) dropped = std::exchange(older_, std::exchange(newer_, {}));
    const Entry replaced = std::exchange(newer_[hash], entry);
    return entry;
  }
  void clear() { const std::array dropped{std::exchange(newer_, {}), std::exchange(older_, {})}; }

 private:
  using Map = std::unordered_map<size_t, Entry>;
  static constexpr size_t half = 1024;

  Map newer_, older_;
};

Recent& recent_calls() {
  static auto* const recent = new Recent;  // Python has gone by the time that a static would be destroyed.
  return *recent;
}

/// The result comes first, and is None until it is allocated.
class Call {
 public:
  Call(nb::handle recipe, nb::handle type, nb::handle post_ops, nb::handle out, const nb::args& arrays)
      : recipe_(recipe), type_(type), post_ops_(post_ops) {
    arrays_.reserve(arrays.size() + 4);
    arrays_.push_back(nb::borrow(out));
    for (const nb::handle array : arrays) arrays_.push_back(nb::borrow(array));
    if (!nb::isinstance<nb::list>(post_ops) && !nb::isinstance<nb::tuple>(post_ops))
      reject_type("post_ops is a {}; it must be a list of those in kiln.post", nb::inst_name(post_ops).c_str());
    options_.reserve(16);
    options_.insert(options_.end(), {nb::borrow(recipe), nb::borrow(type)});
    for (Py_ssize_t which = 0; which < PySequence_Fast_GET_SIZE(post_ops.ptr()); ++which)
      add_post_op(nb::borrow(PySequence_Fast_GET_ITEM(post_ops.ptr(), which)));
  }

  nb::object run() {
    const Recent::Entry prepared = find(read());
    nb::object result = arrays_[0];
    if (result.is_none()) {
      result = prepared->allocate();
      operands_[0].emplace(result, "the result");
    } else {
      check_overlaps(*prepared);
    }
    launch(*prepared);
    return arrays_[0].is_none() && !prepared->finish.is_none() ? prepared->finish(result) : result;
  }

 private:
  void add_post_op(const nb::object& post_op) {
    const PostOpFields& fields = fields_of(post_op);
    options_.push_back(nb::borrow(post_op.type()));
    for (const nb::handle name : fields.options) options_.push_back(nb::getattr(post_op, name));
    for (const nb::handle name : fields.arrays) arrays_.push_back(nb::getattr(post_op, name));
    for (const nb::handle name : fields.lists) {
      for (const nb::handle array : nb::getattr(post_op, name)) arrays_.push_back(nb::borrow(array));
      options_.push_back(nb::int_(arrays_.size()));
    }
  }

  /// Finds the arrays, and gives the hash of the options.
  size_t read() {
    operands_.resize(arrays_.size());
    options_.push_back(nb::borrow(arrays_[arrays_.size() > 1 ? 1 : 0].type()));  // The result's kind.
    try {
      for (size_t which = 0; which < arrays_.size(); ++which) {
        if (!arrays_[which].is_none()) operands_[which].emplace(arrays_[which], "an array");
      }
      size_t hash = 0;
      for (const nb::handle option : options_) hash = 1000003 * hash + nb::hash(option);
      return hash;
    } catch (const std::exception&) {
      prepare();  // It meets the same fault, and knows the argument's name.
      throw;
    }
  }

  nb::object prepare() const {
    nb::list arrays;
    for (const nb::handle array : arrays_) arrays.append(array);
    return from_package("kiln.dispatch", "prepare")(recipe_, type_, post_ops_, arrays);
  }

  Recent::Entry find(size_t hash) {
    std::pmr::vector<int64_t> signature(&memory_);
    signature.reserve(12 * operands_.size());
    signature.push_back(current_executor().threads());
    for (const std::optional<Operand>& operand : operands_)
      operand ? operand->sign(signature) : signature.push_back(-1);
    hash ^= std::hash<std::string_view>()({reinterpret_cast<const char*>(signature.data()), 8 * signature.size()});

    const auto same = [](nb::handle a, nb::handle b) { return a.is(b) || a.equal(b); };
    Recent::Entry found = recent_calls().find(hash);
    if (found && std::ranges::equal(found->signature, signature) && std::ranges::equal(found->options, options_, same))
      return found;

    const nb::object made = prepare();
    Prepared prepared{.signature = {signature.begin(), signature.end()},
                      .options = {options_.begin(), options_.end()},
                      .plan = nb::cast<Plan>(made.attr("plan")),
                      .allocate = made.attr("allocate"),
                      .finish = made.attr("finish"),
                      .src_dims = nb::cast<Dims>(made.attr("src_dims")),
                      .weights_dims = nb::cast<Dims>(made.attr("weights_dims")),
                      .result_name = nb::cast<std::string>(made.attr("result_name"))};
    for (const auto& [name, position, is_written] :
         nb::cast<std::vector<std::tuple<std::string, size_t, bool>>>(made.attr("slots")))
      prepared.slots.push_back(slot_named(name, position, is_written));
    for (const auto& [name, position, bytes, may_be_result] :
         nb::cast<std::vector<std::tuple<std::string, size_t, uintptr_t, bool>>>(made.attr("extents")))
      prepared.extents.push_back({name, position, bytes, may_be_result});
    return recent_calls().add(hash, std::make_shared<const Prepared>(std::move(prepared)));
  }

  void check_overlaps(const Prepared& prepared) const {
    if (prepared.extents.empty()) return;
    const auto start = [&](const Extent& extent) {
      return reinterpret_cast<uintptr_t>(operands_.at(extent.position).value().data());
    };
    const Extent& result = prepared.extents[0];
    for (const Extent& other : std::span(prepared.extents).subspan(1)) {
      if (other.may_be_result && start(other) == start(result)) continue;
      if (start(other) < start(result) + result.bytes && start(result) < start(other) + other.bytes)
        reject_value("{} overlaps {}, which would change before it is read; pass a copy", result.name, other.name);
    }
  }

  void launch(const Prepared& prepared) {
    Arguments arguments{.src_dims = prepared.src_dims, .weights_dims = prepared.weights_dims};
    std::pmr::vector<const void*> sources(&memory_);
    std::pmr::vector<const void*> inputs(&memory_);
    for (const Slot& slot : prepared.slots) {
      const Operand& operand = operands_.at(slot.position).value();
      if (slot.must_be_writable && !operand.is_writable())
        reject_value("{} is read-only", slot.position == 0 ? prepared.result_name : slot.name);
      if (slot.written != nullptr) {
        arguments.*slot.written = operand.data();
      } else if (slot.read != nullptr) {
        arguments.*slot.read = operand.data();
      } else {
        (slot.name == "sources" ? sources : inputs).push_back(operand.data());
      }
    }
    arguments.sources = sources;
    arguments.post_op_inputs = inputs;
    for (const std::optional<Operand>& operand : operands_) {
      const std::optional<void*> stream = operand ? operand->stream() : std::nullopt;
      if (!stream) continue;
      arguments.stream = *stream;
      break;
    }
    const nb::gil_scoped_release unlocked;
    prepared.plan.run(arguments);
  }

  nb::handle recipe_, type_, post_ops_;
  std::array<std::byte, 8192> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<nb::object> arrays_{&memory_};
  std::pmr::vector<nb::object> options_{&memory_};  // All else that decides the plan.
  std::pmr::vector<std::optional<Operand>> operands_{&memory_};
};

}  // namespace

void bind_calls(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "call",
      [](nb::handle recipe, nb::handle type, nb::handle post_ops, nb::handle out, const nb::args& arrays) {
        return Call(recipe, type, post_ops, out, arrays).run();
      },
      "recipe"_a, "dtype"_a.none(), "post_ops"_a.none(), "out"_a.none(), "arrays"_a);
  module.def("forget_calls", [] { recent_calls().clear(); });
  nb::module_::import_("atexit").attr("register")(module.attr("forget_calls"));
}

}  // namespace kiln::python
