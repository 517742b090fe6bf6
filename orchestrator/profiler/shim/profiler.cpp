// `src/lib.rs` mirrors these declarations.

#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "shim.h"

namespace impl = torch::profiler::impl;
namespace profiler = torch::autograd::profiler;

extern "C" {

Failure profiler_start(bool has_gpu) {
  return guarded([&] {
    const impl::ProfilerConfig config(impl::ProfilerState::KINETO, /*report_input_shapes=*/true);
    std::set activities{impl::ActivityType::CPU};
    if (has_gpu) activities.insert(impl::ActivityType::CUDA);
    profiler::prepareProfiler(config, activities);
    profiler::enableProfiler(config, activities);
  });
}

Failure profiler_stop(const char* path) {
  return guarded([&] { profiler::disableProfiler()->save(path); });
}

at::RecordFunction* profiler_open_range(const char* name) noexcept {
  auto* range = new at::RecordFunction(at::RecordScope::USER_SCOPE);
  if (range->isActive()) range->before(name);
  return range;
}

void profiler_close_range(at::RecordFunction* range) noexcept { delete range; }
}
