// The only part that needs CUDA's headers and libraries. It is a library of its own,
// liborchestrator_nccl.so, so that one worker runs with and without them.

#include <torch/headeronly/version.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

// Since 2.15 PyTorch calls this backend `nccl-legacy`, and defaults to `c10d::nccl2`. A crash costs
// no work only while three things hold, which `tests/gpu/crashes.py` checks on a GPU:
// - `Work::isCompleted` and `Work::wait` never block the host (`Group::await`);
// - another thread can `abort`, and the process lives on;
// - the `TORCH_NCCL_*` variables in `supervisor/src/devices.rs` switch the watchdogs off.
static_assert(TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 15,
              "NCCL's backend has not been checked against this libtorch");

// May throw: its only caller is `collectives/shim/collectives.cpp`.
extern "C" void orchestrator_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int world_size, std::chrono::milliseconds timeout,
                                          c10::intrusive_ptr<c10d::Backend>* out) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  *out = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, world_size, options);
}
