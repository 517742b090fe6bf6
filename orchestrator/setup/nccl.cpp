// The only part that needs CUDA's headers and libraries. It is a library of its own,
// liborchestrator_nccl.so, so that one worker runs with and without them.

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

// May throw: its only caller is `collectives/shim/collectives.cpp`.
extern "C" void orchestrator_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                          int world_size, std::chrono::milliseconds timeout,
                                          c10::intrusive_ptr<c10d::Backend>* out) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  *out = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, world_size, options);
}
