// Gradients, autocast and the floating-point mode; and how failures reach Rust.

#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdlib>

#include "shim.h"

// Declared here because their headers bring in most of libtorch, which is slow to
// compile. The linker still checks the parameters.
namespace at::autocast {
bool is_autocast_enabled(at::DeviceType);
void set_autocast_enabled(at::DeviceType, bool);
at::ScalarType get_autocast_dtype(at::DeviceType);
void set_autocast_dtype(at::DeviceType, at::ScalarType);
void clear_cache();
}  // namespace at::autocast
namespace torch::autograd {
using List = std::vector<at::Tensor>;
List grad(const List& outputs, const List& inputs, const List& grad_outputs,
          std::optional<bool> retain_graph, bool create_graph, bool allow_unused);
}  // namespace torch::autograd

namespace {

const char NO_MEMORY[] = "out of memory";

Failure copy_of(const char* message) noexcept {
  const char* copy = strdup(message);
  return copy ? copy : NO_MEMORY;
}

// Otherwise a GPU's backward pass has a thread of its own. Waking it costs time, and it may still
// hold the gradients when the pass returns, so that they would look shared and be copied.
struct OnThisThread {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool before = state.get_multithreading_enabled();

  OnThisThread() { state.set_multithreading_enabled(false); }
  ~OnThisThread() { state.set_multithreading_enabled(before); }
};

// Autograd may hand back one tensor for two parameters, a broadcast, or a sparse tensor.
at::Tensor owned_like(const at::Tensor& gradient, const at::Tensor& parameter) {
  const bool usable = gradient.storage().use_count() == 1 && gradient.storage_offset() == 0 &&
                      gradient.is_non_overlapping_and_dense() && same_layout(gradient, parameter);
  if (!usable) return at::empty_like(parameter).copy_(gradient);
  if (gradient.strides() == parameter.strides()) return gradient;
  return gradient.as_strided(parameter.sizes(), parameter.strides()).variable_data();
}

}  // namespace

Failure current_failure() noexcept {
  try {
    throw;
  } catch (const c10::Error& error) {
    return copy_of(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return copy_of(error.what());
  } catch (...) {
    return copy_of("an unknown C++ exception");
  }
}

struct AutocastMode {
  bool cuda;
  bool enabled;
  int8_t dtype;
};

extern "C" {

void shim_free_failure(Failure failure) noexcept {
  if (failure != NO_MEMORY) std::free(const_cast<char*>(failure));
}

// `out` has one null slot per parameter; the caller owns what is put there, even after a failure.
Failure shim_gradients(TensorRefs terms, const double* factors, TensorRefs parameters,
                       bool keep_graph, at::Tensor** out) noexcept {
  return guarded([&] {
    std::vector<at::Tensor> outputs, seeds;
    for (size_t i = 0; i < terms.count; ++i) {
      const at::Tensor& values = *terms.data[i];
      TORCH_CHECK(values.defined(), "the loss is undefined");
      if (!values.requires_grad()) continue;
      outputs.push_back(values);
      seeds.push_back(at::empty_like(values).fill_(factors[i]));
    }
    std::vector<at::Tensor> inputs;
    std::vector<size_t> slots;
    for (size_t i = 0; i < parameters.count; ++i) {
      if (!parameters.data[i]->requires_grad()) continue;
      inputs.push_back(*parameters.data[i]);
      slots.push_back(i);
    }
    if (outputs.empty() || inputs.empty()) return;

    // The backward pass must keep the types that the forward pass chose.
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const OnThisThread here;
    auto gradients = torch::autograd::grad(outputs, inputs, seeds, keep_graph, false, true);

    c10::NoGradGuard no_grad;
    // A view keeps its base alive. Without that link, the storage's count shows real sharing, and
    // a linear layer's gradient (a transposed view) needs no copy.
    for (auto& gradient : gradients) {
      if (!gradient.defined()) continue;
      gradient = (gradient.layout() == at::kStrided ? gradient : gradient.to_dense()).variable_data();
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      const at::Tensor gradient = std::move(gradients[i]);
      if (gradient.defined()) out[slots[i]] = new at::Tensor(owned_like(gradient, inputs[i]));
    }
  });
}

Failure shim_prefer_deterministic() noexcept {
  return guarded([] {
    auto& context = at::globalContext();
    context.setDeterministicAlgorithms(true, /*warn_only=*/true);
    context.setDeterministicCuDNN(true);
    // It would cost a kernel for every allocation.
    context.setDeterministicFillUninitializedMemory(false);
  });
}

bool shim_set_flush_denormal(bool on) noexcept { return at::globalContext().setFlushDenormal(on); }

// Sets this thread's mode, and leaves the previous one in its place.
Failure shim_swap_autocast(AutocastMode* mode) noexcept {
  return guarded([&] {
    using namespace at::autocast;
    const auto device = mode->cuda ? at::kCUDA : at::kCPU;
    const AutocastMode previous{mode->cuda, is_autocast_enabled(device),
                                static_cast<int8_t>(get_autocast_dtype(device))};
    set_autocast_enabled(device, mode->enabled);
    set_autocast_dtype(device, static_cast<at::ScalarType>(mode->dtype));
    clear_cache();
    *mode = previous;
  });
}

}  // extern "C"
