// GPUs, through libtorch's device-neutral interface: none of this needs CUDA's headers.
#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "shim.h"

struct CudaOptions {
  bool deterministic, tf32, cudnn_benchmark;
};

struct CudaMemory {
  uint64_t allocated, peak, reserved;
};

namespace {

c10::Stream current_stream(int gpu) {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(at::Device(at::kCUDA, gpu));
}

// Always the same one, since the allocator keeps freed memory apart for each stream.
c10::Stream upload_stream(int gpu) {
  thread_local std::optional<c10::Stream> stream;
  if (!stream || stream->device_index() != gpu) {
    const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
    stream = cuda.getStreamFromGlobalPool(at::Device(at::kCUDA, gpu), false);
  }
  return *stream;
}

}  // namespace

extern "C" {

Failure shim_cuda_start(int gpu, CudaOptions options) noexcept {
  return guarded([&] {
    TORCH_CHECK(dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL), dlerror());
    auto& context = at::globalContext();
    context.lazyInitDevice(at::kCUDA);
    c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(at::Device(at::kCUDA, gpu));
    if (options.tf32) context.setAllowTF32CuBLAS(true);
    if (options.cudnn_benchmark) context.setBenchmarkCuDNN(true);
    if (!options.deterministic) return;
    context.setDeterministicAlgorithms(true, false);
    context.setDeterministicCuDNN(true);
    // It would cost a kernel for every allocation.
    context.setDeterministicFillUninitializedMemory(false);
  });
}

Failure shim_cuda_try(int gpu) noexcept {
  return guarded([&] {
    // cuBLAS takes its workspaces now, so that they aren't taken for the first samples' memory.
    const auto square = at::ones({16, 16}, at::Device(at::kCUDA, gpu));
    square[0].addmm(square, square.mm(square))[0][0].item<float>();
  });
}

Failure shim_cuda_wait(int gpu) noexcept {
  return guarded([&] { current_stream(gpu).synchronize(); });
}

Failure shim_cuda_upload(const at::Tensor* tensor, int gpu, at::Tensor** out) noexcept {
  return guarded([&] {
    const c10::Stream main = current_stream(gpu);
    const c10::StreamGuard aside(upload_stream(gpu));
    // An expanded tensor can't be pinned.
    const auto dense = tensor->is_non_overlapping_and_dense() ? *tensor : tensor->contiguous();
    at::Tensor copy = dense.pin_memory().to(main.device(), /*non_blocking=*/true);
    copy.record_stream(main);
    *out = new at::Tensor(std::move(copy));
  });
}

Failure shim_cuda_follow_uploads(int gpu) noexcept {
  return guarded([&] {
    c10::Event copied(at::kCUDA);
    copied.record(upload_stream(gpu));
    copied.block(current_stream(gpu));
  });
}

Failure shim_cuda_memory(int gpu, CudaMemory* out) noexcept {
  return guarded([&] {
    const auto stats = c10::getDeviceAllocator(at::kCUDA)->getDeviceStats(gpu);
    const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    out->allocated = stats.allocated_bytes[all].current;
    out->peak = stats.allocated_bytes[all].peak;
    out->reserved = stats.reserved_bytes[all].current;
  });
}

Failure shim_cuda_free_bytes(int gpu, uint64_t* out) noexcept {
  return guarded([&] { *out = c10::getDeviceAllocator(at::kCUDA)->getMemoryInfo(gpu).first; });
}

void shim_before_terminate(void (*handler)()) noexcept {
  static void (*const first)() = handler;
  static const std::terminate_handler usual = std::set_terminate([] {
    first();
    usual();
  });
}

}  // extern "C"
