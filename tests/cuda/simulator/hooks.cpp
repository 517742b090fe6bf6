// How libtorch learns that there is CUDA. The devices draw from the CPU's generator.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "simulator.h"

namespace simulator {
namespace {

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool hasCUDA() const override { return device_count() > 0; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasCUDA(); }
  int getNumGPUs() const override { return device_count(); }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex current_device() const override { return simulator::current_device(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }

  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }

  // Only recurrent layers are modelled. With this version, libtorch keeps batch norm from cuDNN.
  bool compiledWithCuDNN() const override { return true; }
  bool hasCuDNN() const override { return true; }
  long versionCuDNN() const override { return 0; }
  long versionRuntimeCuDNN() const override { return 0; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
};

const auto make = [](at::CUDAHooksArgs) { return std::make_unique<Hooks>(); };
// Preferred to the real ones, which Python's torch brings.
const bool registered =
    (at::CUDAHooksRegistry()->Register("CUDAHooks", make, c10::REGISTRY_PREFERRED), true);

}  // namespace
}  // namespace simulator
