// A kernel is the CPU's, on the same memory, with the checks that CUDA's would make.
#include <ATen/Context.h>

#include <cstring>

#include "operators.h"

namespace simulator {
namespace {

// One call's tensors, on both sides.
class Call {
 public:
  std::optional<c10::Device> device;

  void compute_on(c10::Device other) {
    other = current_stream(other).device();
    TORCH_CHECK(!device || *device == other, MIXED, *device, " and ", other, "!");
    device = other;
  }

  at::Tensor to_host(const at::Tensor& tensor, bool is_written, bool may_be_on_host) {
    if (!tensor.is_cuda()) {
      has_stranger_ |= !may_be_on_host;
      return tensor;
    }
    compute_on(tensor.device());
    for (Pair& pair : pairs_) {
      if (pair.device.is_same(tensor)) return pair.is_written |= is_written, pair.host;
    }
    const auto* owner = tensor.storage().unsafeGetStorageImpl();
    if (!on_host_.contains(owner)) link(tensor.storage(), host_storage(tensor.storage()));
    pairs_.push_back({tensor, in_storage(on_host_[owner], tensor), is_written});
    return pairs_.back().host;
  }

  void check_devices() const { TORCH_CHECK(!has_stranger_, MIXED, *device, " and cpu!"); }

  // An `out` argument may have been resized.
  void write_back(Tick tick) const {
    for (const auto& [tensor, host, is_written] : pairs_) {
      if (is_written && host.storage().data() != tensor.storage().data()) {
        const c10::Storage grown = copied(host.storage());
        tensor.storage().set_data_ptr_noswap(std::move(grown.mutable_data_ptr()));
        tensor.storage().set_nbytes(grown.nbytes());
      }
      if (host.sizes() != tensor.sizes() || host.strides() != tensor.strides()) {
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides());
      }
      touch(tensor, tick, is_written);
    }
  }

  at::Tensor to_device(const at::Tensor& result, Tick tick) {
    for (const Pair& pair : pairs_) {
      if (pair.host.is_same(result)) return pair.device;
    }
    const auto* owner = result.storage().unsafeGetStorageImpl();
    const bool is_new = !on_device_.contains(owner);
    if (is_new) link(copied(result.storage()), result.storage());
    const at::Tensor tensor = in_storage(on_device_[owner], result);
    touch(tensor, tick, is_new);
    return tensor;
  }

 private:
  static constexpr const char* MIXED =
      "Expected all tensors to be on the same device, but found at least two devices, ";

  struct Pair {
    at::Tensor device, host;
    bool is_written;
  };

  void link(const c10::Storage& on_device, const c10::Storage& on_host) {
    on_host_[on_device.unsafeGetStorageImpl()] = on_host;
    on_device_[on_host.unsafeGetStorageImpl()] = on_device;
  }

  c10::Storage copied(const c10::Storage& host) const {
    c10::Storage storage = allocate(host.nbytes(), *device);
    if (host.nbytes() > 0) std::memcpy(storage.mutable_data(), host.data(), host.nbytes());
    return storage;
  }

  std::vector<Pair> pairs_;
  std::map<const c10::StorageImpl*, c10::Storage> on_host_, on_device_;
  bool has_stranger_ = false;
};

// Whether the host needs its result, or its result's size.
bool is_awaited(const Operator& op, Stack* stack) {
  if (op.schema().name() != "aten::index") {
    return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  }
  bool has_mask = false;
  map_tensors(*argument(op, stack, "indices"), [&](const at::Tensor& index) {
    return has_mask |= index.scalar_type() == at::kBool, index;
  });
  return has_mask;
}

// What the CPU's kernel refuses for the values that it meets, CUDA's finds out on the device.
bool is_assertion(const std::string& message) {
  for (const char* words : {"out of bounds", "index out of range", "between 0 and 1"}) {
    if (message.find(words) != std::string::npos) return true;
  }
  return false;
}

// Where CUDA's kernel takes or needs more than the CPU's.
void allow_for_cuda(const Operator& op, Stack* stack, c10::Device device) {
  const auto tensor = [&](const char* name) { return argument(op, stack, name)->toTensor(); };
  if (auto* widens = argument(op, stack, "half_to_float"); widens && widens->toBool()) {
    *argument(op, stack, "self") = tensor("self").to(at::kFloat);
    *widens = false;
  }
  if (op.schema().name() == "aten::_cdist_backward") {
    allocate(tensor("x1").nbytes() * tensor("x2").size(-2), device);
  }
}

std::string label(const std::string& name) {
  const auto& context = at::globalContext();
  const bool is_tf32 = name.ends_with("mm") && context.allowTF32CuBLAS();
  const bool is_tuned = name.ends_with("convolution") && context.benchmarkCuDNN();
  return "kernel " + name.substr(6) + (is_tf32 ? " tf32" : "") + (is_tuned ? " tuned" : "");
}

}  // namespace

void run_on_cpu(const Operator& op, Stack* stack) {
  const auto& schema = op.schema();
  const bool waits = is_awaited(op, stack);
  Call call;
  auto value = stack->end() - schema.arguments().size();
  for (const c10::Argument& each : schema.arguments()) {
    const bool is_written = each.alias_info() && each.alias_info()->isWrite();
    const bool is_index = value->isList() && each.name() == "indices";
    if (value->isDevice()) {
      call.compute_on(value->toDevice());
      *value = c10::Device(c10::kCPU);
    }
    *value = map_tensors(*value, [&](const at::Tensor& tensor) {
      const bool is_number = value->isTensor() && tensor.dim() == 0 && !is_written;
      return call.to_host(tensor, is_written, is_number || is_index);
    });
    ++value;
  }
  call.check_devices();

  const Tick tick = launch(current_stream(*call.device), label(schema.name()));
  try {
    const BelowAutograd plainly;
    allow_for_cuda(op, stack, *call.device);
    op.callBoxed(stack);
  } catch (const c10::Error& error) {
    if (is_assertion(error.msg())) lose_context();
    check_context();
    throw;
  }
  call.write_back(tick);
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); ++result) {
    *result = map_tensors(*result, [&](const at::Tensor& it) { return call.to_device(it, tick); });
  }
  if (waits) host_waits(tick.stream);
}

// One launch serves lists of one type on one device, whose tensors are laid out alike. Any others
// take libtorch's loop, with a launch for each tensor.
void run_on_lists(const Operator& op, Stack* stack) {
  std::vector<at::Tensor> first;
  bool are_alike = true;
  for (const c10::IValue& value : torch::jit::last(stack, op.schema().arguments().size())) {
    if (!value.isTensorList()) continue;
    const auto list = value.toTensorVector();
    if (first.empty()) first = list;
    for (size_t i = 0; i < list.size() && i < first.size(); ++i) {
      are_alike &= list[i].device() == first[0].device() && list[i].dtype() == list[0].dtype() &&
                   list[i].is_non_overlapping_and_dense();
      for (int64_t d = 0; d < std::min(list[i].dim(), first[i].dim()); ++d) {
        are_alike &= list[i].size(d) == 1 || list[i].stride(d) == first[i].stride(d);
      }
    }
  }
  if (are_alike && first.at(0).is_cuda()) return run_on_cpu(op, stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

}  // namespace simulator
