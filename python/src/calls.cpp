// The path of every call on arrays. kiln/dispatch.py works out what to run, once for each recipe and each mix of
// types, shapes and strides; from then on a call is a lookup.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "arrays.hpp"
#include "kiln/executor.hpp"
#include "slots.hpp"

namespace kiln::python {
namespace {

/// `kiln.Workspace`. Forward calls give it its memory.
struct OwnedWorkspace {
  std::optional<Buffer> memory;
  Workspace state;
};

/// A `dispatch.Allocator`.
using Allocator = std::pair<nb::object, nb::object>;

/// What `dispatch.prepare` gave.
struct Prepared {
  std::vector<int64_t> signature;
  std::vector<nb::object> options;

  Plan plan;
  std::vector<Slot> slots;
  std::vector<Allocator> results;
  Dims src_dims, weights_dims;
  std::string result_name;
  bool fills_workspace;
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

/// The main result comes first, and is None until it is allocated. Any others come last.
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

  nb::object run(nb::handle workspace) {
    const Recent::Entry prepared = find(read());
    const std::vector<Allocator>& results = prepared->results;
    const size_t given = arrays_.size();
    const auto position = [&](size_t result) { return result == 0 ? 0 : given + result - 1; };
    for (size_t which = 0; which < results.size(); ++which) {
      if (which > 0) arrays_.emplace_back(), operands_.emplace_back();
      arrays_[position(which)] = results[which].first();
      operands_[position(which)].emplace(arrays_[position(which)], "the result");
    }
    workspace.is_none() && !prepared->fills_workspace ? launch(*prepared, nullptr) : launch_with(*prepared, workspace);

    const auto finished = [&](size_t which) {
      const nb::object& array = arrays_[position(which)];
      return results.empty() || results[which].second.is_none() ? array : results[which].second(array);
    };
    if (results.size() <= 1) return finished(0);
    nb::list all;
    for (size_t which = 0; which < results.size(); ++which) all.append(finished(which));
    return nb::tuple(all);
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
                      .results = nb::cast<std::vector<Allocator>>(made.attr("results")),
                      .src_dims = nb::cast<Dims>(made.attr("src_dims")),
                      .weights_dims = nb::cast<Dims>(made.attr("weights_dims")),
                      .result_name = nb::cast<std::string>(made.attr("result_name")),
                      .fills_workspace = nb::cast<bool>(made.attr("fills_workspace"))};
    for (const auto& [name, position, is_written] :
         nb::cast<std::vector<std::tuple<std::string, size_t, bool>>>(made.attr("slots")))
      prepared.slots.push_back(slot_named(name, position, is_written));
    return recent_calls().add(hash, std::make_shared<const Prepared>(std::move(prepared)));
  }

  void launch_with(const Prepared& prepared, nb::handle workspace) {
    if (workspace.is_none()) reject_value("the plan keeps a workspace, but was given none; pass a kiln.Workspace");
    if (!nb::isinstance<OwnedWorkspace>(workspace))
      reject_type("workspace is a {}; it must be a kiln.Workspace", nb::inst_name(workspace).c_str());
    auto& owned = nb::cast<OwnedWorkspace&>(workspace);
    OwnedWorkspace own = owned;  // Another thread may replace its memory while the GIL is released.
    const Device device = operands_[0].value().device();
    const bool is_elsewhere = own.memory && own.memory->device().driver() != device.driver();
    const int64_t bytes = prepared.plan.workspace_bytes();
    if (prepared.fills_workspace && (is_elsewhere || own.state.bytes < bytes)) {
      own.memory.emplace(device, bytes);
      own.state = {own.memory->handle(), bytes};
    } else if (is_elsewhere && bytes > 0) {
      reject_value("the workspace was filled on {}, but the arrays are on {}", own.memory->device().isa(),
                   device.isa());
    }
    if (own.state.filled_for == 0 && !prepared.fills_workspace && bytes > 0)
      reject_value("no forward call has filled the workspace; pass it to one that keeps a workspace first");
    launch(prepared, &own.state);
    if (prepared.fills_workspace) owned = own;
  }

  void launch(const Prepared& prepared, Workspace* workspace) {
    Arguments arguments{.workspace = workspace, .src_dims = prepared.src_dims, .weights_dims = prepared.weights_dims};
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
  nb::class_<OwnedWorkspace>(
      module, "Workspace", "What a forward call leaves for its backward call. It grows to fit the call that fills it.")
      .def(nb::init<>())
      .def_prop_ro("bytes", [](const OwnedWorkspace& workspace) { return workspace.state.bytes; });
  module.def(
      "call",
      [](nb::handle recipe, nb::handle type, nb::handle post_ops, nb::handle out, const nb::args& arrays,
         nb::handle workspace) { return Call(recipe, type, post_ops, out, arrays).run(workspace); },
      "recipe"_a, "dtype"_a.none(), "post_ops"_a.none(), "out"_a.none(), "arrays"_a, "workspace"_a = nb::none());
  module.def("forget_calls", [] { recent_calls().clear(); });
  nb::module_::import_("atexit").attr("register")(module.attr("forget_calls"));
}

}  // namespace kiln::python
