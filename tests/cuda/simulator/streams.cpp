// Devices, streams and events, and what the host has waited for.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <set>
#include <thread>

#include "simulator.h"

namespace simulator {
namespace {

constexpr int INSTALLED = 4;
constexpr int POOL_STREAMS = 32;

Clock::key_type key(c10::Stream stream) { return {stream.device_index(), stream.id()}; }

struct Order {
  std::map<Clock::key_type, Clock> streams;
  Clock host;
  bool has_queued = false;
  int64_t launches = 0;
  std::optional<Tick> upload;
  std::vector<std::pair<Tick, std::function<void()>>> deliveries;
  std::multiset<Clock::key_type> held_up;
};

// Never destroyed, since tensors are freed until the process ends.
Order& order = *new Order;
thread_local c10::DeviceIndex this_device = 0;
thread_local std::map<c10::DeviceIndex, c10::StreamId> these_streams;

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, count] : other) clock[stream] = std::max(clock[stream], count);
}

bool covers(const Clock& clock, Tick tick) {
  const auto found = clock.find(key(tick.stream));
  return (found == clock.end() ? 0 : found->second) >= tick.count;
}

c10::Device resolved(c10::Device device) {
  return {c10::kCUDA, device.has_index() ? device.index() : this_device};
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {c10::kCUDA, this_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    this_device = resolved(device).index();
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < device_count(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, resolved(device));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return pool_stream(device);
  }
  c10::Stream getNewStream(c10::Device device, int) const override { return pool_stream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = current_stream(stream.device());
    these_streams[stream.device_index()] = stream.id();
    return before;
  }
  void synchronizeStream(const c10::Stream& stream) const override { host_waits(stream); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data, stream);
  }

  // An event is the clock of its stream, as it was.
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag) const override {
    check_context();
    destroyEvent(*event, 0);
    *event = new Clock(clock_of(stream));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event) stream_waits(stream, *static_cast<Clock*>(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event) host_waits(*static_cast<Clock*>(event));
  }
  bool queryEvent(void* event) const override { return synchronizeEvent(event), true; }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Clock*>(event);
  }
};

const c10::impl::DeviceGuardImplRegistrar registered(c10::kCUDA, new Guard);

}  // namespace

c10::DeviceIndex device_count() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return INSTALLED;
  const std::string list(visible), valid = list.substr(0, list.find(",-"));
  return valid.empty() ? 0 : std::ranges::count(valid, ',') + 1;
}

c10::DeviceIndex current_device() { return this_device; }

c10::Stream current_stream(c10::Device device) {
  device = resolved(device);
  return c10::Stream(c10::Stream::UNSAFE, device, these_streams[device.index()]);
}

c10::Stream pool_stream(c10::Device device) {
  static std::atomic<int> taken = 0;
  return c10::Stream(c10::Stream::UNSAFE, resolved(device), 1 + taken++ % POOL_STREAMS);
}

Clock clock_of(c10::Stream stream) {
  const std::lock_guard lock(mutex);
  return order.streams[key(stream)];
}

Tick latest(c10::Stream stream) {
  const std::lock_guard lock(mutex);
  return {stream, order.streams[key(stream)][key(stream)]};
}

Tick launch(c10::Stream stream, const std::string& what) {
  check_context();
  const std::lock_guard lock(mutex);
  const bool is_beside = order.upload && !precedes(*order.upload, stream);
  trace(c10::str(what, " on ", stream.device(), is_beside ? " beside an upload" : ""));
  order.has_queued = true;
  // As on a real device, it is a later call that fails.
  if (++order.launches == setting("assert")) lose_context();
  return {stream, ++order.streams[key(stream)][key(stream)]};
}

void note_upload(Tick upload) {
  const std::lock_guard lock(mutex);
  order.upload = upload;
}

void stream_waits(c10::Stream stream, const Clock& clock) {
  check_context();
  const std::lock_guard lock(mutex);
  join(order.streams[key(stream)], clock);
}

void host_waits(const Clock& clock) {
  check_context();
  const std::lock_guard lock(mutex);
  if (std::exchange(order.has_queued, false)) trace("wait");
  join(order.host, clock);
  for (auto& [tick, deliver] : std::exchange(order.deliveries, {})) when_done(tick, deliver);
}

void host_waits(c10::Stream stream) {
  const auto is_held_up = [&] {
    const std::lock_guard lock(mutex);
    return order.held_up.contains(key(stream));
  };
  while (is_held_up()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  host_waits(clock_of(stream));
}

bool is_done(Tick tick) {
  const std::lock_guard lock(mutex);
  return covers(order.host, tick);
}

bool precedes(Tick tick, c10::Stream stream) {
  const std::lock_guard lock(mutex);
  return is_done(tick) || covers(order.streams[key(stream)], tick);
}

void when_done(Tick tick, std::function<void()> deliver) {
  const std::lock_guard lock(mutex);
  if (is_done(tick)) return deliver();
  order.deliveries.emplace_back(tick, std::move(deliver));
}

void hold_up(c10::Stream stream, const std::function<void()>& wait) {
  std::unique_lock lock(mutex);
  const auto entry = order.held_up.insert(key(stream));
  lock.unlock();
  wait();
  lock.lock();
  order.held_up.erase(entry);
}

}  // namespace simulator
