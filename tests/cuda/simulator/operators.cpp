// Gives each of libtorch's operators its kernel for CUDA.
#include "operators.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include <set>

namespace simulator {

c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), change));
  return list;
}

c10::IValue* argument(const Operator& op, Stack* stack, const char* name) {
  const auto index = op.schema().argumentIndexWithName(name);
  return index ? &*(stack->end() - op.schema().arguments().size() + *index) : nullptr;
}

namespace {

void run_empty(const Operator& op, Stack* stack) {
  const auto given = [&](const char* name) { return *argument(op, stack, name); };
  const c10::DeviceGuard there(given("device").toDevice());
  const auto size = given("size").toIntVector();
  const auto type = c10::dtype_or_default(given("dtype").toOptional<at::ScalarType>());
  const c10::DispatchKeySet cuda(c10::DispatchKey::CUDA);
  const at::Tensor tensor =
      argument(op, stack, "stride")
          ? at::detail::empty_strided_generic(size, given("stride").toIntVector(),
                                              device_allocator(), cuda, type)
          : at::detail::empty_generic(size, device_allocator(), cuda, type,
                                      given("memory_format").toOptional<at::MemoryFormat>());
  torch::jit::drop(stack, op.schema().arguments().size());
  stack->push_back(tensor);
}

void run_record_stream(const Operator&, Stack* stack) {
  const c10::Stream stream = torch::jit::pop(stack).toStream();
  record_stream(torch::jit::pop(stack).toTensor().storage().data_ptr(), stream);
}

// The CPU's kernel only sets sizes and strides, or grows the storage with its own allocator.
void run_on_shapes(const Operator& op, Stack* stack) {
  const c10::DeviceGuard there(argument(op, stack, "self")->toTensor().device());
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

template <void (*kernel)(const Operator&, Stack*)>
void provide(const Operator& op, c10::DispatchKey key = c10::DispatchKey::CUDA) {
  new auto(c10::Dispatcher::singleton().registerImpl(
      op.operator_name(), key, c10::KernelFunction::makeFromBoxedFunction<kernel>(), std::nullopt,
      nullptr, "the simulator"));
}

void provide_for(const Operator& op) {
  using Names = std::set<std::string>;
  static const Names recurrent{"lstm", "gru", "rnn_tanh", "rnn_relu"};
  static const Names on_shapes{"set_", "resize_", "is_set_to"};
  // libtorch would choose one of CUDA's own kernels for these.
  static const Names choosing{"convolution", "convolution_backward"};

  const auto& schema = op.schema();
  const std::string name = schema.name().substr(6);
  const bool has_cpu = op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  const auto* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  const bool is_view = alias && !alias->isWrite();

  if (recurrent.contains(name)) return provide<run_recurrent>(op, c10::DispatchKey::AutogradCUDA);
  if (name == "record_stream") return provide<run_record_stream>(op);
  if (schema.overload_name().empty()) {
    if (name == "copy_") return provide<run_copy>(op);
    if (name == "_cudnn_rnn_flatten_weight") return provide<flatten_weights>(op);
    if (choosing.contains(name)) return provide<run_on_cpu>(op);
  }
  if (name.starts_with("_foreach_")) return provide<run_on_lists>(op);
  if (has_cpu && (name == "empty" || name == "empty_strided")) return provide<run_empty>(op);
  if (has_cpu && (is_view || on_shapes.contains(name))) return provide<run_on_shapes>(op);
  if (has_cpu || op.hasKernelForDispatchKey(c10::DispatchKey::CUDA)) provide<run_on_cpu>(op);
}

const bool registered = [] {
  // In Python these replace the real kernels, of which the dispatcher would warn.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silent;
  const c10::WarningUtils::WarningHandlerGuard quietly(&silent);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && name.name.starts_with("aten::")) provide_for(*op);
  }
  return true;
}();

}  // namespace
}  // namespace simulator
