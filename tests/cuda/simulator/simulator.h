// A CUDA device that computes on the CPU. Work is done at once, and vector clocks keep the order
// that a real device would promise: whatever relies on more than that is a race.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <functional>
#include <map>
#include <mutex>

namespace simulator {

// trace.cpp: what happens, for the tests to read, and what they ask to go wrong.

// Guards all that the simulator keeps.
extern std::recursive_mutex mutex;
void trace(const std::string& line);
// The number that follows `name` in SIMULATED_GPU, as in "memory_mb=4,assert=30"; else `usual`.
//   memory_mb=N      each device has that much memory
//   out_of_memory=N  allocations fail from the Nth on
//   assert=N         after the Nth launch every call fails
//   hang=N           the Nth collective never ends, even when aborted
//   nccl_start_ms=N  NCCL takes that long to start
//   rank=N           only that rank has these faults
int64_t setting(const std::string& name, int64_t usual = 0);
// From now on every call fails, as after a device-side assertion.
void lose_context();
void check_context();

// streams.cpp

// How much of each stream's work is certain to be done.
using Clock = std::map<std::pair<c10::DeviceIndex, c10::StreamId>, uint64_t>;

// A place in a stream's work.
struct Tick {
  c10::Stream stream;
  uint64_t count;
};

c10::DeviceIndex device_count();
c10::DeviceIndex current_device();
c10::Stream current_stream(c10::Device device);
c10::Stream pool_stream(c10::Device device);
Clock clock_of(c10::Stream stream);
Tick latest(c10::Stream stream);
// Queues one piece of work, and traces it as `what`.
Tick launch(c10::Stream stream, const std::string& what);
void note_upload(Tick upload);
void stream_waits(c10::Stream stream, const Clock& clock);
// Waits with nothing queued between them leave the device idle once, and count once.
void host_waits(const Clock& clock);
void host_waits(c10::Stream stream);
bool is_done(Tick tick);
bool precedes(Tick tick, c10::Stream stream);
// Runs when the host has waited for `tick`.
void when_done(Tick tick, std::function<void()> deliver);
// While `wait` runs, so does any thread that waits for `stream`.
void hold_up(c10::Stream stream, const std::function<void()>& wait);

// memory.cpp

c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);
c10::Storage allocate(size_t bytes, c10::Device device);
// Notes a use of the tensor's memory, and traces a race with any use on another stream.
void touch(const at::Tensor& tensor, Tick tick, bool writes);
void record_stream(const c10::DataPtr& data, c10::Stream stream);
// The same memory, as the CPU's.
c10::Storage host_storage(const c10::Storage& storage);
at::Tensor on_host(const at::Tensor& tensor);
// A tensor with the shape and type of `like`, in `storage`.
at::Tensor in_storage(c10::Storage storage, const at::Tensor& like);

}  // namespace simulator
