// The devices' memory and pinned memory, and the races on them.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <cstring>

#include "simulator.h"

namespace simulator {
namespace {

// Fresh memory up to this size is filled with NaNs, so that reading it shows.
constexpr size_t MOST_SPOILT = 1 << 16;

struct Use {
  Tick tick;
  int64_t begin, end;
  bool writes;
};

struct Block {
  c10::DataPtr memory;
  size_t bytes;
  // PyTorch's allocator hands a freed block out again on this stream at once, unless it was told of
  // others.
  c10::Stream home;
  std::vector<c10::Stream> recorded;
  std::vector<Use> uses;
};

size_t capacity() { return setting("memory_mb", 2048) << 20; }

struct DeviceAllocator final : c10::DeviceAllocator {
  std::map<c10::DeviceIndex, c10::CachingAllocator::Stat> allocated;
  int64_t allocations = 0;

  c10::DataPtr allocate(size_t bytes) override {
    const std::lock_guard lock(mutex);
    const c10::Device device(c10::kCUDA, current_device());
    if (bytes == 0) return {nullptr, device};
    trace(c10::str("allocate ", bytes));
    // Memory that has run out stays short.
    const bool is_short = ++allocations >= setting("out_of_memory", INT64_MAX);
    TORCH_CHECK_WITH(OutOfMemoryError, !is_short && bytes <= getMemoryInfo(device.index()).first,
                     "CUDA out of memory. Tried to allocate ", bytes, " bytes.");
    const c10::Stream home = current_stream(device);
    // Its last owner's work may still be queued there.
    const Use earlier{latest(home), 0, static_cast<int64_t>(bytes), true};
    auto* block = new Block{c10::GetCPUAllocator()->allocate(bytes), bytes, home, {}, {earlier}};
    if (bytes <= MOST_SPOILT) std::memset(block->memory.get(), 0xFF, bytes);
    allocated[device.index()].increase(bytes);
    return {block->memory.get(), block, release, device};
  }

  static void release(void* context);

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const std::lock_guard lock(mutex);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = allocated[device];
    return stats;
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    const std::lock_guard lock(mutex);
    return {capacity() - allocated[device].current, capacity()};
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    record_stream(data, stream);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override {}
};

struct PinnedAllocator final : at::HostAllocator {
  std::map<const void*, c10::DataPtr> blocks;

  c10::DataPtr allocate(size_t bytes) override;

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

DeviceAllocator& on_device = *new DeviceAllocator;
PinnedAllocator& pinned = *new PinnedAllocator;

void DeviceAllocator::release(void* context) {
  const std::lock_guard lock(mutex);
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  on_device.allocated[block->home.device_index()].decrease(block->bytes);
  // It records an event on each of those streams. That can throw, though this is a destructor.
  if (!block->recorded.empty()) check_context();
  for (const Use& use : block->uses) {
    if (!precedes(use.tick, block->home) && !std::ranges::count(block->recorded, use.tick.stream)) {
      return trace(c10::str("race: memory is freed while ", use.tick.stream, " may use it"));
    }
  }
}

c10::DataPtr PinnedAllocator::allocate(size_t bytes) {
  const std::lock_guard lock(mutex);
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(std::max<size_t>(bytes, 1));
  void* data = memory.get();
  blocks.emplace(data, std::move(memory));
  const auto release = [](void* data) {
    const std::lock_guard lock(mutex);
    pinned.blocks.erase(data);
  };
  return {data, data, release, c10::kCPU};
}

// Above the priority of the real ones, which Python's torch brings.
const bool registered = (c10::SetAllocator(c10::kCUDA, &on_device, 1),
                         at::setHostAllocator(c10::kCUDA, &pinned, 1), true);

}  // namespace

c10::Allocator* device_allocator() { return &on_device; }

c10::Allocator* pinned_allocator() { return &pinned; }

bool is_pinned(const void* data) {
  const std::lock_guard lock(mutex);
  return pinned.blocks.contains(data);
}

c10::Storage allocate(size_t bytes, c10::Device device) {
  const c10::DeviceGuard there(device);
  return c10::Storage(c10::Storage::use_byte_size_t(), bytes, &on_device, /*resizable=*/true);
}

void touch(const at::Tensor& tensor, Tick tick, bool writes) {
  if (tensor.numel() == 0) return;
  int64_t last = tensor.storage_offset();
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.size(d) - 1) * tensor.stride(d);
  const int64_t each = tensor.element_size();
  const Use use{tick, tensor.storage_offset() * each, (last + 1) * each, writes};

  const std::lock_guard lock(mutex);
  auto& uses = static_cast<Block*>(tensor.storage().data_ptr().get_context())->uses;
  std::erase_if(uses, [](const Use& other) { return is_done(other.tick); });
  for (const Use& other : uses) {
    const bool overlaps = other.begin < use.end && use.begin < other.end;
    if (overlaps && (writes || other.writes) && !precedes(other.tick, tick.stream)) {
      trace(c10::str("race: ", tick.stream, " doesn't wait for ", other.tick.stream));
      break;
    }
  }
  uses.push_back(use);
}

void record_stream(const c10::DataPtr& data, c10::Stream stream) {
  const std::lock_guard lock(mutex);
  auto* block = static_cast<Block*>(data.get_context());
  if (block && stream != block->home) block->recorded.push_back(stream);
}

c10::Storage host_storage(const c10::Storage& storage) {
  const auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
  c10::DataPtr data(storage.mutable_data(), new c10::Storage(storage), release, c10::kCPU);
  return c10::Storage(c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(data),
                      c10::GetCPUAllocator(), /*resizable=*/true);
}

at::Tensor on_host(const at::Tensor& tensor) {
  return tensor.is_cuda() ? in_storage(host_storage(tensor.storage()), tensor) : tensor;
}

at::Tensor in_storage(c10::Storage storage, const at::Tensor& like) {
  const auto key = storage.device().is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  const at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                      like.storage_offset());
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

}  // namespace simulator
