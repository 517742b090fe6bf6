// GPUs, through libtorch's device-neutral interface: none of this needs CUDA's headers.

#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "shim.h"

extern "C" {

Failure shim_cuda_start(int gpu, bool deterministic) noexcept {
  return guarded([&] {
    TORCH_CHECK(dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL), dlerror());
    auto& context = at::globalContext();
    context.lazyInitDevice(at::kCUDA);
    c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(at::Device(at::kCUDA, gpu));
    if (!deterministic) return;
    context.setDeterministicAlgorithms(true, false);
    context.setDeterministicCuDNN(true);
    // It would cost a kernel for every allocation.
    context.setDeterministicFillUninitializedMemory(false);
  });
}

Failure shim_cuda_try(int gpu) noexcept {
  return guarded([&] { at::ones({1}, at::Device(at::kCUDA, gpu)).item<float>(); });
}

Failure shim_cuda_wait(int gpu) noexcept {
  return guarded([&] {
    const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
    cuda.getDefaultStream(at::Device(at::kCUDA, gpu)).synchronize();
  });
}

Failure shim_cuda_upload(const at::Tensor* tensor, int gpu, at::Tensor** out) noexcept {
  return guarded([&] {
    const at::Device device(at::kCUDA, gpu);
    const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
    // Always the same stream, since the allocator keeps freed memory apart for each.
    thread_local std::optional<c10::Stream> side;
    if (!side || side->device() != device) side = cuda.getStreamFromGlobalPool(device, false);
    const c10::Stream main = cuda.getStream(device);

    at::Tensor copy;
    c10::Event copied(at::kCUDA);
    {
      const c10::StreamGuard on_side(*side);
      // An expanded tensor can't be pinned.
      const auto dense = tensor->is_non_overlapping_and_dense() ? *tensor : tensor->contiguous();
      copy = dense.pin_memory().to(device, /*non_blocking=*/true);
      copied.record(*side);
    }
    copied.block(main);
    copy.record_stream(main);
    *out = new at::Tensor(std::move(copy));
  });
}

}  // extern "C"
