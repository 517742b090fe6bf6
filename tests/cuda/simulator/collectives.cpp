// A stand-in for NCCL, and Gloo's sum of tensors on a GPU. Both have Gloo work on the same memory.
#include <cstdio>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "simulator.h"

using Gloo = c10d::ProcessGroupGloo;
using List = std::vector<at::Tensor>;
using Milliseconds = std::chrono::milliseconds;

namespace c10d {
// Its header needs Gloo's own, which libtorch doesn't ship.
TORCH_DECLARE_TYPED_REGISTRY(GlooAllreduceRegistry, c10::DeviceType, Gloo::AsyncWork,
                             c10::intrusive_ptr, std::shared_ptr<gloo::Context>, List&, ReduceOp,
                             uint32_t, uint64_t, Milliseconds);
}  // namespace c10d

namespace simulator {
namespace {

// As NCCL's: with a dead peer it goes on until it is aborted, and `wait` holds up only a stream.
class Collective final : public c10d::Work {
 public:
  // Without `sum` it never ends, even when aborted.
  Collective(c10::intrusive_ptr<c10d::Work> sum, Clock clock, c10::Device device,
             std::shared_ptr<std::atomic<bool>> is_aborted)
      : sum_(sum), clock_(clock), device_(device), is_aborted_(is_aborted) {}

  bool isCompleted() override { return has_ended() && (host_waits(clock_), true); }

  std::exception_ptr exception() const override {
    if (!*is_aborted_) return nullptr;
    return std::make_exception_ptr(std::runtime_error("NCCL communicator was aborted"));
  }

  bool wait(Milliseconds) override {
    const c10::Stream stream = current_stream(device_);
    hold_up(stream, [&] {
      while (!has_ended()) std::this_thread::sleep_for(std::chrono::microseconds(100));
    });
    stream_waits(stream, clock_);
    if (exception()) std::rethrow_exception(exception());
    return true;
  }

 private:
  bool has_ended() const {
    return sum_ && (*is_aborted_ || (sum_->isCompleted() && !sum_->exception()));
  }

  c10::intrusive_ptr<c10d::Work> sum_;
  Clock clock_;
  c10::Device device_;
  std::shared_ptr<std::atomic<bool>> is_aborted_;
};

class Nccl final : public c10d::Backend {
 public:
  Nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, Milliseconds timeout)
      : Backend(rank, size), stream_(pool_stream(c10::kCUDA)) {
    auto options = Gloo::Options::create(timeout);
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
    options->threads = 1;
    gloo_ = c10::make_intrusive<Gloo>(store, rank, size, options);
    std::this_thread::sleep_for(Milliseconds(setting("nccl_start_ms")));
    if (std::getenv("NCCL_DEBUG")) std::printf("rank %d nranks %d - Init COMPLETE\n", rank, size);
  }

  c10::intrusive_ptr<c10d::Work> allreduce(List& tensors,
                                           const c10d::AllreduceOptions& options) override {
    // A ring sends all but one rank's part, twice.
    return start({tensors.at(0)}, 2 * to_others(tensors[0]),
                 [&](List& host) { return gloo_->allreduce(host, options); });
  }

  c10::intrusive_ptr<c10d::Work> broadcast(List& tensors,
                                           const c10d::BroadcastOptions& options) override {
    return start({tensors.at(0)}, tensors[0].nbytes(),
                 [&](List& host) { return gloo_->broadcast(host, options); });
  }

  c10::intrusive_ptr<c10d::Work> alltoall_base(at::Tensor& output, at::Tensor& input,
                                               std::vector<int64_t>& from, std::vector<int64_t>& to,
                                               const c10d::AllToAllOptions&) override {
    return start({output, input}, to_others(input),
                 [&](List& host) { return gloo_->alltoall_base(host[0], host[1], from, to); });
  }

  c10::intrusive_ptr<c10d::Work> _allgather_base(at::Tensor& output, at::Tensor& input,
                                                 const c10d::AllgatherOptions&) override {
    return start({output, input}, to_others(output),
                 [&](List& host) { return gloo_->_allgather_base(host[0], host[1]); });
  }

  void abort() override {
    trace("abort");
    *is_aborted_ = true;
  }

 private:
  size_t to_others(const at::Tensor& tensor) const {
    return tensor.nbytes() * (getSize() - 1) / getSize();
  }

  // The first tensor is written. The trace has the bytes that this rank sends.
  template <class Start>
  c10::intrusive_ptr<c10d::Work> start(const List& tensors, size_t sent, Start start_on_host) {
    stream_waits(stream_, clock_of(current_stream(stream_.device())));
    const Tick tick = launch(stream_, c10::str("collective ", sent));
    List host;
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK(tensor.device() == stream_.device(), "NCCL got a tensor on ", tensor.device());
      TORCH_CHECK(tensor.is_non_overlapping_and_dense(), "NCCL's tensors must be dense");
      touch(tensor, tick, host.empty());
      // c10d keeps the memory from being used again meanwhile.
      record_stream(tensor.storage().data_ptr(), stream_);
      host.push_back(on_host(tensor));
    }
    c10::intrusive_ptr<c10d::Work> sum;
    if (++started_ < setting("hang", INT64_MAX)) sum = start_on_host(host);
    return c10::make_intrusive<Collective>(sum, clock_of(stream_), stream_.device(), is_aborted_);
  }

  c10::Stream stream_;
  c10::intrusive_ptr<Gloo> gloo_;
  std::shared_ptr<std::atomic<bool>> is_aborted_ = std::make_shared<std::atomic<bool>>(false);
  int64_t started_ = 0;
};

// libtorch has this in its CUDA half, where it goes through the host as well.
c10::intrusive_ptr<Gloo::AsyncWork> sum_over_gloo(std::shared_ptr<gloo::Context> context,
                                                  List& tensors, c10d::ReduceOp op, uint32_t tag,
                                                  uint64_t number, Milliseconds timeout) {
  const c10::Stream stream = current_stream(tensors.at(0).device());
  touch(tensors[0], launch(stream, c10::str("collective ", tensors[0].nbytes())), true);
  host_waits(stream);
  List host{on_host(tensors[0])};
  return c10d::GlooAllreduceRegistry()->Create(c10::kCPU, context, host, op, tag, number, timeout);
}

const bool registered =
    (c10d::GlooAllreduceRegistry()->Register(c10::kCUDA, sum_over_gloo, c10::REGISTRY_PREFERRED),
     true);

}  // namespace
}  // namespace simulator

// As in `orchestrator/setup/nccl.cpp`.
extern "C" void orchestrator_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int world_size, Milliseconds timeout,
                                          c10::intrusive_ptr<c10d::Backend>* out) {
  *out = c10::make_intrusive<simulator::Nccl>(store, rank, world_size, timeout);
}
