// Loads and calls a TorchScript module. `src/ffi.rs` mirrors every `extern "C"` declaration.

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/passes/autocast.h>
#include <torch/csrc/jit/serialization/import.h>

#include "devices.h"
#include "graphs.h"

enum class Tag : int32_t {
  Failure,
  Parameter,
  Buffer,
  Submodule,
  RequiredArgument,
  OptionalArgument,
  Traced,
  AutocastBlock,
  Unkept,
  Keyed,
  Unkeyed,
};

// Takes all that a call has to tell, its failure included. It copies what it is given.
struct Sink {
  void* items;
  void (*push)(void* items, Tag, const char* name, const char* type, const at::Tensor*);

  void put(Tag tag, const std::string& name, const std::string& type = "",
           const at::Tensor* tensor = nullptr) const {
    push(items, tag, name.c_str(), type.c_str(), tensor);
  }
};

// A buffer that the code assigns to, and so replaces, while the caller holds on to `kept`.
struct AssignedBuffer {
  jit::ObjectPtr owner;
  size_t slot;
  std::string name;
  at::Tensor kept;
};

struct Script {
  jit::Module module;
  std::vector<jit::ObjectPtr> submodules;
  std::vector<AssignedBuffer> assigned;
};

namespace {

template <class Body>
void guarded(Sink sink, Body&& body) noexcept {
  const auto fail = [&](const char* why) { sink.push(sink.items, Tag::Failure, why, "", nullptr); };
  try {
    body();
  } catch (const c10::Error& error) {
    fail(error.what_without_backtrace());
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("an unknown C++ exception");
  }
}

// Two tensors that are the same view of the same memory become one, so that it gets the gradients
// of both.
at::Tensor tied(const at::Tensor& tensor, std::multimap<const void*, at::Tensor>& seen) {
  for (auto [each, end] = seen.equal_range(tensor.const_data_ptr()); each != end; ++each) {
    const at::Tensor& other = each->second;
    if (other.is_set_to(tensor) && other.dtype() == tensor.dtype() &&
        other.requires_grad() == tensor.requires_grad()) {
      return other;
    }
  }
  // An expanded tensor, for one, can't be written to.
  if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
  return seen.emplace(tensor.const_data_ptr(), tensor)->second;
}

void list_state(Script& script, const Survey& survey, Sink sink) {
  std::multimap<const void*, at::Tensor> seen;
  for (const auto& [path, module] : script.module.named_modules()) {
    const jit::ObjectPtr owner = module._ivalue();
    const c10::ClassTypePtr type = module.type();
    script.submodules.push_back(owner);
    sink.put(Tag::Submodule, path);
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const std::string attribute = type->getAttributeName(slot);
      const std::string name = path.empty() ? attribute : path + "." + attribute;
      const c10::IValue value = owner->getSlot(slot);
      const bool is_dense = value.isTensor() && value.toTensor().defined() &&
                            value.toTensor().layout() == at::kStrided;
      const bool is_buffer = is_dense && type->is_buffer(slot);
      const bool is_assigned = survey.assigned.count({type.get(), attribute}) > 0;
      if (is_assigned && !is_buffer) sink.put(Tag::Unkept, name);
      if (!is_buffer && !(type->is_parameter(slot) && value.isTensor())) continue;
      TORCH_CHECK(is_dense, "the parameter `", name, "` is sparse");

      // Assigning to one name of a shared buffer parts it from the others.
      const at::Tensor tensor = is_buffer && is_assigned ? value.toTensor().detach().clone()
                                                         : tied(value.toTensor(), seen);
      owner->setSlot(slot, tensor);
      sink.put(is_buffer ? Tag::Buffer : Tag::Parameter, name, "", &tensor);
      if (is_buffer && is_assigned) script.assigned.push_back({owner, slot, name, tensor});
    }
  }
}

const std::vector<c10::Argument>& arguments_with_self(const jit::Module& module) {
  const jit::Function* forward = module.type()->findMethod("forward");
  TORCH_CHECK(forward, "the module has no `forward`");
  return forward->getSchema().arguments();
}

void list_outputs(const c10::IValue& result, Sink sink) {
  const auto put = [&](Tag tag, const std::string& key, const c10::IValue& value) {
    const bool is_tensor = value.isTensor();
    sink.put(tag, key, is_tensor ? "Tensor" : value.type()->repr_str(),
             is_tensor ? &value.toTensor() : nullptr);
  };
  if (result.isGenericDict()) {
    for (const auto& entry : result.toGenericDict()) {
      const c10::IValue key = entry.key();
      put(Tag::Keyed, key.isString() ? key.toStringRef() : c10::str(key), entry.value());
    }
  } else if (result.isTuple()) {
    const auto& elements = result.toTupleRef().elements();
    const auto fields = result.toTupleRef().type()->schema();
    for (size_t i = 0; i < elements.size(); ++i) {
      put(fields ? Tag::Keyed : Tag::Unkeyed, fields ? fields->arguments()[i].name() : "",
          elements[i]);
    }
  } else if (result.isList()) {
    for (const c10::IValue& element : result.toListRef()) put(Tag::Unkeyed, "", element);
  } else {
    put(Tag::Unkeyed, "", result);
  }
}

}  // namespace

extern "C" {

// `gpu` is negative for the CPU. Gives null after a failure.
Script* script_load(const char* path, int32_t gpu, Sink sink) noexcept {
  Script* loaded = nullptr;
  guarded(sink, [&] {
    const auto device = gpu < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, gpu);
    auto script = std::make_unique<Script>();
    script->module = jit::load(std::string(path), device);

    const auto& arguments = arguments_with_self(script->module);
    for (size_t i = 1; i < arguments.size(); ++i) {
      const auto tag = arguments[i].default_value() ? Tag::OptionalArgument : Tag::RequiredArgument;
      sink.put(tag, arguments[i].name(), arguments[i].type()->repr_str());
    }

    Survey survey;
    std::set<c10::ClassTypePtr> types;
    for (const jit::Module& module : script->module.modules()) types.insert(module.type());
    for (const c10::ClassTypePtr& type : types) {
      for (jit::Function* method : type->methods()) {
        if (method->name() == "__setstate__") continue;
        survey.add(*method);
        jit::Graph& graph = *jit::toGraphFunction(*method).graph();
        move_traced_code(graph, device);
        if (device.is_cuda()) differentiate_recurrent_layers(graph);
      }
      spare_single_values(type);
    }
    if (survey.has_traced_code) sink.put(Tag::Traced, "");
    if (survey.has_autocast_block) sink.put(Tag::AutocastBlock, "");
    // The ordinary autocast acts on a script as it does on Python code. TorchScript's own, a pass
    // over the graph, is needed only where the code itself switches autocast on.
    jit::setAutocastMode(survey.has_autocast_block);

    list_state(*script, survey, sink);
    for (const jit::Module& module : script->module.modules()) flatten_recurrent_weights(module);
    loaded = script.release();
  });
  return loaded;
}

void script_free(Script* script) noexcept { delete script; }

// `modes` has an entry for each submodule, in the order in which they were listed.
void script_set_training(Script* script, const bool* modes, Sink sink) noexcept {
  guarded(sink, [&] {
    // A submodule may have two names. It trains only if both say so.
    for (const bool mode : {true, false}) {
      for (size_t i = 0; i < script->submodules.size(); ++i) {
        const jit::ObjectPtr& module = script->submodules[i];
        const auto slot = module->type()->findAttributeSlot("training");
        if (slot && modes[i] == mode) module->setSlot(*slot, mode);
      }
    }
  });
}

// `given` has an entry for each argument: null for its default.
void script_call(Script* script, const at::Tensor* const* given, Sink sink) noexcept {
  guarded(sink, [&] {
    const auto& arguments = arguments_with_self(script->module);
    std::vector<c10::IValue> values;
    for (size_t i = 1; i < arguments.size(); ++i) {
      const auto& fallback = arguments[i].default_value();
      TORCH_CHECK(given[i - 1] || fallback, "`", arguments[i].name(), "` has no default");
      values.push_back(given[i - 1] ? c10::IValue(*given[i - 1]) : *fallback);
    }
    // The code gets copies, as the backward pass may need the old values.
    for (const auto& buffer : script->assigned) {
      buffer.owner->setSlot(buffer.slot, buffer.kept.clone());
    }

    // The optimiser rewrites the graph after its first calls, so a resumed run would round
    // differently from one that never stopped.
    const jit::GraphOptimizerEnabledGuard unoptimised(false);
    const c10::IValue result = script->module(std::move(values));

    const c10::NoGradGuard no_grad;
    for (const auto& buffer : script->assigned) {
      const c10::IValue now = buffer.owner->getSlot(buffer.slot);
      TORCH_CHECK(now.isTensor() && now.toTensor().sizes() == buffer.kept.sizes(),
                  "the buffer `", buffer.name, "` must keep its shape, ", buffer.kept.sizes());
      buffer.kept.copy_(now.toTensor());
    }
    list_outputs(result, sink);
  });
}

}  // extern "C"
